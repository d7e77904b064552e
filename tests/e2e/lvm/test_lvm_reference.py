"""Volumes that lvm2 and Linux wrote, with the answers that they gave."""

import hashlib

import pytest

from harness.cases import cases
from harness.refusal import IO, UNSUPPORTED


@pytest.mark.parametrize("case", cases(
    "disks", lambda case: case.name.startswith("lvm-") and case.path == "-"))
def test_reference(lamina, case):
    below = "partition=1," if case.layers.startswith("gpt") else ""
    status = {"refuse": UNSUPPORTED, "ioerror": IO}.get(case.expect, 0)
    result = lamina.run("read", *case.unpack_disks(), "--stack", f"{below}lvm={case.volume}",
                        status=status)
    assert status or f"sha256:{hashlib.sha256(result.stdout).hexdigest()}" == case.expect
