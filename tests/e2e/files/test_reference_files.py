"""Files of the reference disks, against what Linux read from them."""

import hashlib

import pytest

from harness.cases import cases
from harness.tools import tool


@pytest.mark.parametrize("case", cases("disks", lambda case: case.path != "-"))
def test_a_file_is_what_linux_read(lamina, case):
    tool("tar", "--extract", "--file", case.folder / case.archive)
    arguments = [*case.images.split(), "--path", case.path]
    if case.secret != "-":
        arguments += ["--key-file", case.unpack(case.secret)]
    if case.volume != "-":
        arguments += ["--volume", case.volume]
    data = lamina.run("read", *arguments).stdout
    assert (len(data), f"sha256:{hashlib.sha256(data).hexdigest()}") == (int(case.size), case.expect)
