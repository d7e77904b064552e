"""Volumes with integrity that Linux wrote, with the answers that it gave."""

import hashlib

import pytest

from harness.cases import cases
from harness.refusal import DAMAGED


def assert_as_expected(lamina, case, *arguments):
    if case.expect == "ioerror":
        lamina.run("read", *arguments, status=DAMAGED)
        lamina.run("check", *arguments, status=DAMAGED)
        salvaged = lamina.run("read", *arguments, "--salvage", status=None).stdout
        assert len(salvaged) == int(case.size)
        return
    contents = lamina.run("read", *arguments).stdout
    assert f"sha256:{hashlib.sha256(contents).hexdigest()}" == case.expect
    lamina.run("check", *arguments)
    lamina.run("write", *arguments, input=b"new")
    assert lamina.run("read", *arguments).stdout == b"new" + contents[3:]


@pytest.mark.parametrize("case", cases("disks", lambda case: "integrity" in case.layers))
def test_disks(lamina, case):
    option = "--key-file" if "luks2" in case.layers else "--integrity-key-file"
    key = [] if case.secret == "-" else [option, case.unpack(case.secret)]
    assert_as_expected(lamina, case, *case.unpack_disks(), *key)


@pytest.mark.parametrize("case", cases("luks2-extended", lambda case: "integrity" in case.name))
def test_luks2(lamina, case):
    assert_as_expected(lamina, case, case.unpack(case.image), "--key-file",
                       case.unpack(case.secret))
