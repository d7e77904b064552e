"""Nothing overwrites a volume's header by accident."""

import os
import shutil
from pathlib import Path

import pytest

from harness import KIB, MIB
from harness.contents import (KEY, NEW_LUKS, PLAIN, add_lvm_label, add_md_superblock, make_ext4,
                              make_key, make_table)
from harness.images import make_sparse
from harness.refusal import USAGE, refused
from harness.terminal import Terminal
from harness.tools import assert_same, noise, patch, tool
from harness.vdo import make_vdo

DATA = noise(64 * KIB)
WRITE = ["write", "disk", "--input", "data"]
SERVE = ["serve", "disk", "--run", "true"]


@pytest.fixture(autouse=True)
def files(lamina):
    make_key()
    Path("data").write_bytes(DATA)


def make_luks(lamina, path, *words):
    lamina.run("create", path, "--stack", "luks", *NEW_LUKS, *(words or ["--size", "1M"]))


def make_volume(lamina, name):
    if "LUKS" in name:
        make_luks(lamina, "disk")
        if "second" in name:
            patch("disk", 0, bytes(4 * KIB))
    elif name == "VDO":
        make_vdo("disk", slabs=1)
    elif name == "BitLocker":
        patch(make_sparse("disk", MIB), 3, b"-FVE-FS-")
    elif name == "LVM":
        add_lvm_label(make_sparse("disk", MIB))
    elif name == "md":
        add_md_superblock(make_ext4("disk"), "1.0")
    else:
        tool("qemu-img", "create", "-f", "qcow2", "disk", "1M")


@pytest.mark.parametrize("name", ["LUKS", "second LUKS", "VDO", "BitLocker", "LVM", "md", "qcow2"])
def test_a_header_is_overwritten_only_by_force(lamina, name):
    make_volume(lamina, name)
    shutil.copy("disk", "copy")
    for words in [*WRITE, "--stack", "raw"], ["read", "data", "--stack", "raw", "--output", "copy"]:
        assert "--force" in refused(lamina, USAGE, name.split()[-1], *words).stderr
        lamina.run(*words, "--force")
    assert_same(Path("disk").read_bytes()[:len(DATA)], DATA)
    assert_same(Path("copy").read_bytes(), DATA)


def test_a_file_system_or_a_table_needs_no_force(lamina):
    for make in make_ext4, make_table:
        make("disk")
        lamina.run(*WRITE, "--stack", "raw")
        os.remove("disk")
        lamina.run("read", "data", "--stack", "raw", "--output", make("disk"))
        os.remove("disk")


def test_a_volume_in_a_partition_counts_if_the_write_reaches_it(lamina):
    make_table("disk")
    lamina.run("create", "disk", "--stack", "partition=1,luks", *NEW_LUKS, "--force")
    Path("long").write_bytes(noise(MIB + 512))
    for stack in "partition=1", "offset=1M", "offset=1028K", "offset=1020K":
        refused(lamina, USAGE, "LUKS", *WRITE, "--stack", stack)
    for words in (["write", "disk", "--stack", "raw", "--input", "long"], [*SERVE, *PLAIN],
                  ["read", "data", "--stack", "raw", "--output", "disk"]):
        refused(lamina, USAGE, "partition 1 of disk holds a LUKS", *words)
    refused(lamina, USAGE, "partition 1", "write", "disk", "--stack", "raw", input=noise(2 * MIB))
    lamina.run(*WRITE, "--stack", "raw")


@pytest.mark.parametrize("outer, inner", [("luks", "vdo"), ("vdo", "luks"), ("luks", "luks")])
def test_a_writable_open_must_say_which_of_two_layers_it_means(lamina, outer, inner):
    key = KEY if outer == "luks" else []
    make_vdo("inner", slabs=1) if inner == "vdo" else make_luks(lamina, "inner")
    if outer == "luks":
        make_luks(lamina, "disk", "--from", "inner")
    else:
        make_vdo("disk")
        lamina.run("write", "disk", "--input", "inner")
    before = lamina.run("read", "disk", *key).stdout
    for words in WRITE, [*WRITE, "--force"], SERVE, ["resize", "disk", "--size", "1G"]:
        message = lamina.run(*words, *key, status=USAGE).stderr
        assert f"--stack {outer},{inner} " in message and f"--stack {outer} " in message
    assert "--force" in lamina.run(*WRITE, *key, "--stack", outer, status=USAGE).stderr
    lamina.run(*SERVE, *key, "--read-only")
    lamina.run(*SERVE, *key, "--stack", outer)
    assert_same(lamina.run("read", "disk", *key).stdout, before)
    lamina.run(*WRITE, *key, "--stack", outer, "--force")


def test_a_detached_header_must_be_the_volumes_own(lamina):
    make_luks(lamina, "disk")
    make_luks(lamina, "other", "--size", "1M", "--header", "other.header")
    shutil.copy("disk", "backup")
    for words in WRITE, SERVE:
        refused(lamina, USAGE, "another volume", *words, *KEY, "--header", "other.header")
        lamina.run(*words, *KEY, "--header", "backup")
    lamina.run(*SERVE, *KEY, "--header", "other.header", "--read-only")
    lamina.run(*SERVE, *KEY, "--header", "other.header", "--force")


def test_plain_mode_keeps_off_a_header(lamina):
    make_luks(lamina, "disk")
    for words in WRITE, SERVE:
        for offset in 0, 2040:
            refused(lamina, USAGE, "LUKS", *words, *PLAIN, "--offset", offset)
        lamina.run(*words, *PLAIN, "--offset", 2048)
    lamina.run(*SERVE, *PLAIN, "--read-only")
    lamina.run(*WRITE, *PLAIN, "--force")
    assert not Path("disk").read_bytes().startswith(b"LUKS")


def test_plain_mode_keeps_off_a_header_below_an_offset(lamina):
    make_luks(lamina, "disk")
    for words in WRITE, SERVE:
        refused(lamina, USAGE, "LUKS", *words, *PLAIN, "--stack", "offset=32K,plain")
        lamina.run(*words, *PLAIN, "--stack", "offset=1M,plain")


CRYPT = "crypt aes-xts-plain64 " + bytes(range(32)).hex() + " 0"


@pytest.mark.parametrize("table, is_hidden", [
    (f"0 256 {CRYPT} disk AT", True),
    (f"a: 0 8 zero\na: 8 256 linear disk AT\nb: 0 128 {CRYPT} a 8", True),
    ("0 256 linear disk AT", False),
    ("0 8 zero\n8 256 linear disk AT", False),
    ("0 256 striped 2 8 disk 3000 disk AT", False)])
def test_a_table_keeps_off_a_header(lamina, table, is_hidden):
    make_luks(lamina, "disk")
    write = ["write", "--table", "table", "--input", "data"]
    serve = ["serve", "--table", "table", "--run", "true"]
    for sector in 0, 2040:
        Path("table").write_text(table.replace("AT", str(sector)))
        refused(lamina, USAGE, "holds a LUKS", *write)
        lamina.run(*serve, status=USAGE if is_hidden else 0)
        lamina.run(*serve, "--read-only")
    lamina.run(*write, "--force")
    Path("table").write_text(table.replace("AT", "2048"))
    lamina.run(*write)


def test_a_table_may_pass_a_header_that_the_write_does_not_reach(lamina):
    make_table("disk")
    lamina.run("create", "disk", "--stack", "partition=1,luks", *NEW_LUKS, "--force")
    printed = lamina.run("table", "disk", "--stack", "partition=1,luks", *KEY, "--showkeys").text
    for table in printed, "0 128 zero\n128 8 linear disk 2048":
        Path("table").write_text(table)
        lamina.run("write", "--table", "table", "--input", "data")
    assert_same(lamina.run("read", "disk", "--stack", "partition=1,luks", *KEY).stdout[:len(DATA)],
                DATA)


def test_read_keeps_the_file_of_its_passphrase(lamina):
    make_luks(lamina, "disk")
    for words in [], ["--key-file", "-"], ["--force"]:
        with open("key", "rb") as key:
            refused(lamina, USAGE, "same file", "read", "disk", "--output", "key", *words,
                    stdin=key)


def test_read_looks_at_what_standard_output_would_overwrite(lamina):
    make_luks(lamina, "disk")
    with open("disk", "r+b") as disk:
        refused(lamina, USAGE, "LUKS", "read", "data", "--stack", "raw", stdout=disk)


@pytest.mark.parametrize("words", [[], ["--output", "/dev/tty"]])
def test_read_refuses_a_terminal(lamina, words):
    with Terminal(lamina, "read", "data", "--stack", "raw", *words) as terminal:
        assert terminal.wait() == USAGE
        assert "is a terminal" in terminal.shown and terminal.shown.count("\n") == 1


def test_resize_says_what_it_grew(lamina):
    make_luks(lamina, "disk")
    assert lamina.run("resize", "disk", "--size", "2M").stderr.splitlines() == [
        "lamina: grew disk to 3.0 MiB (3145728 bytes)",
        "lamina: grew the luks layer, which now offers 2.0 MiB (2097152 bytes)"]
    assert "nothing grew" in lamina.run("resize", "disk", *KEY, "--size", "2M").stderr
    assert lamina.run("resize", make_vdo().path, "--size", "1G").stderr == (
        "lamina: grew the vdo layer, which now offers 1.0 GiB (1073741824 bytes)\n")
