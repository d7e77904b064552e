"""The md arrays among the reference images. test_disk_reference.py reads their bytes directly."""

import hashlib

import pytest

from harness.cases import cases


@pytest.mark.parametrize("case", cases(
    "disks", lambda case: case.name.startswith("md-") and case.expect != "refuse"
    and case.path == "-" and "," not in case.layers))
def test_array_reads_through_its_table(lamina, case):
    table = lamina.run("table", *case.unpack_disks()).stdout
    result = lamina.run("read", "--table", "-", input=table)
    assert f"sha256:{hashlib.sha256(result.stdout).hexdigest()}" == case.expect
