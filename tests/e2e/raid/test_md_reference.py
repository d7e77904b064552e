"""The md arrays among the reference images."""

import hashlib

import pytest

from harness.cases import cases
from harness.tools import tool


def is_bare_array(case):
    return case.layers.startswith("md-") and "," not in case.layers


@pytest.mark.parametrize("case", cases("disks", is_bare_array))
def test_array_reads_as_in_linux(lamina, case):
    tool("tar", "-xf", case.folder / case.archive)
    arguments = [*case.images.split(), "--stack", "md"]
    if case.expect == "refuse":
        assert "too few" in lamina.run("read", *arguments, status=6).stderr
        return
    table = lamina.run("table", *arguments).stdout
    for result in lamina.run("read", *arguments), lamina.run("read", "--table", "-", input=table):
        assert f"sha256:{hashlib.sha256(result.stdout).hexdigest()}" == case.expect
