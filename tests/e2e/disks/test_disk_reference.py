"""Disks that Linux wrote, opened by name, with the answers that it gave."""

import hashlib

import pytest

from harness.cases import cases
from harness.refusal import DAMAGED, IO, UNSUPPORTED


@pytest.mark.parametrize("case", cases(
    "disks", lambda case: case.path == "-" and case.name.startswith(("install-", "lvm-", "md-"))))
def test_reference(lamina, case):
    key = [] if case.secret == "-" else ["--key-file", case.unpack(case.secret)]
    name = [] if case.volume == "-" else ["--volume", case.volume]
    result = lamina.run("read", *case.unpack_disks(), *key, *name, status=None)
    if case.expect.startswith("sha256:"):
        assert result.status == 0, result.stderr
        assert f"sha256:{hashlib.sha256(result.stdout).hexdigest()}" == case.expect
    else:
        assert result.status in ([IO] if case.expect == "ioerror" else [UNSUPPORTED, DAMAGED])
