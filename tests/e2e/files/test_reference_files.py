"""Files of the reference disks, against what Linux read from them."""

import hashlib

import pytest

from harness.cases import cases


@pytest.mark.parametrize("case", cases("disks", lambda case: case.path != "-"))
def test_a_file_is_what_linux_read(lamina, case):
    arguments = [*case.unpack_disks(), "--path", case.path]
    if case.secret != "-":
        arguments += ["--key-file", case.unpack(case.secret)]
    if case.volume != "-":
        arguments += ["--volume", case.volume]
    data = lamina.run("read", *arguments).stdout
    assert len(data) == int(case.size)
    assert f"sha256:{hashlib.sha256(data).hexdigest()}" == case.expect
