"""`read --salvage` on a stack that knows nothing of it. test_vdo_damage.py has more."""

import os
from pathlib import Path

import pytest

from harness import MIB
from harness.tools import assert_same, noise


def test_blocks_that_fail_verification_become_zeros_and_are_listed(lamina):
    contents = bytearray(noise(MIB))
    Path("data").write_bytes(contents)
    stack = ["data", "--stack", "verity", "--hash-device", "hashes"]
    root_hash = lamina.run("create", *stack).text.strip()
    with open("data", "r+b") as file:
        for offset in (4096, 8192, MIB - 4096):
            file.seek(offset + 100)
            file.write(b"damage")
            contents[offset:offset + 4096] = bytes(4096)

    result = lamina.run("read", *stack, "--root-hash", root_hash, "--salvage", "--output", "copy",
                        status=6)
    assert [line for line in result.stderr.splitlines() if "unreadable:" in line] == [
        "lamina: unreadable: 8192 bytes at offset 4096",
        f"lamina: unreadable: 4096 bytes at offset {MIB - 4096}"]
    assert_same(Path("copy").read_bytes(), contents)


def cut(path, count):
    os.truncate(path, Path(path).stat().st_size - count)


@pytest.mark.parametrize("name, count, has_fec, kept_bytes", [
    ("data", 1000, False, MIB - 4096), ("data", 1000, True, MIB), ("hashes", 1000, True, MIB),
    ("data", MIB // 2 + 1, True, MIB // 2 - 4096), ("hashes", 1000, False, MIB // 2),
    ("fec", 1000, True, MIB)])
def test_verity_with_a_file_that_is_cut_short(lamina, name, count, has_fec, kept_bytes):
    contents = noise(MIB)
    Path("data").write_bytes(contents)
    stack = ["data", "--stack", "verity", "--hash-device", "hashes", "--root-hash-file", "root",
             *["--fec-device", "fec"] * has_fec]
    lamina.run("create", *stack)
    cut(name, count)
    assert "too small" in lamina.run("read", *stack, status=6).stderr
    copy = lamina.run("read", *stack, "--salvage", status=6).stdout
    assert_same(copy, contents[:kept_bytes] + bytes(MIB - kept_bytes if name == "hashes" else 0))


@pytest.mark.parametrize("table, lost_bytes", [
    ("0 2048 linear data 0", 1024),
    ("0 2047 linear data 0\n2047 1 linear data 2047", 1024),
    ("0 2048 striped 2 8 data 0 data 1024", 1024),
    (f"0 2048 crypt aes-xts-plain64 {bytes(range(32)).hex()} 0 data 0 1 sector_size:4096", 4096)])
def test_a_table_on_an_image_that_is_cut_short(lamina, table, lost_bytes):
    Path("data").write_bytes(noise(MIB))
    Path("table").write_text(table)
    contents = lamina.run("read", "--table", "table").stdout
    cut("data", 1000)
    result = lamina.run("read", "--table", "table", "--salvage", status=6)
    assert f"unreadable: {lost_bytes} bytes at offset {MIB - lost_bytes}" in result.stderr
    assert result.stderr.count("too small") == 1
    assert_same(result.stdout, contents[:-lost_bytes] + bytes(lost_bytes))
