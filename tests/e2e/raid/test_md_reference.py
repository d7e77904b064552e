"""The md arrays among the reference images. test_disk_reference.py reads their bytes directly."""

import hashlib

import pytest

from harness.cases import cases


@pytest.mark.parametrize("case", cases(
    "disks", lambda case: case.name.startswith("md-") and case.expect != "refuse"
    and (case.path != "-" or "," not in case.layers)))
def test_array_reads_as_in_linux(lamina, case):
    """A file by its path, and an array through its table."""
    images = case.unpack_disks()
    if case.path == "-":
        result = lamina.run("read", "--table", "-", input=lamina.run("table", *images).stdout)
    else:
        name = [] if case.volume == "-" else ["--volume", case.volume]
        key = [] if case.secret == "-" else ["--key-file", case.unpack(case.secret)]
        result = lamina.run("read", *images, *name, *key, "--path", case.path)
    assert f"sha256:{hashlib.sha256(result.stdout).hexdigest()}" == case.expect
