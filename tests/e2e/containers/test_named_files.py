"""Backing files, data files, extents and parents."""

import json
import os
import re
import signal
import socket
import struct
from pathlib import Path

import pytest

from harness import KIB, MIB, wire
from harness.containers import (KINDS, SIZE_BYTES, assert_qemu_agrees, convert, has_ended,
                                make_plain, overlay, qemu_of, wrap)
from harness.refusal import BUSY, DAMAGED, DENIED, UNSUPPORTED, USAGE, refused
from harness.tools import assert_same, noise, patch, require, sha256, tool, wait_until

FOLLOW = "--follow-backing"

pytestmark = pytest.mark.untrusted


def describe(*lines, newline="\n"):
    Path("disk").write_bytes(newline.join(
        ["# Disk DescriptorFile", "version=1", "CID=12345678", "parentCID=ffffffff",
         'createType="monolithicFlat"', *lines, ""]).encode())


def name_as(how, name):
    if how == "backing file":
        overlay("disk", name, "raw", 512)
    elif how == "data file":
        tool("qemu-img", "create", "-f", "qcow2", "-o", "data_file=data,data_file_raw=on", "disk",
             512)
        tool("qemu-img", "amend", "-o", "data_file=" + name.replace(",", ",,"), "disk")
    elif how == "extent":
        describe(f'RW 1 FLAT "{name}" 0')
    elif how == "inner extent":
        describe(f'RW 1 FLAT "{name}" 0')
        header = struct.pack("<4sIIQQQQ", b"KDMV", 1, 0, 0, 128, 1, 20).ljust(512, b"\0")
        Path("disk").write_bytes(header + Path("disk").read_bytes())
    else:
        tool("qemu-img", "create", "-f", "vmdk", "disk", 512)
        patch("disk", 512, f'CID=1\nparentCID=2\nparentFileNameHint="{name}"\n\0'.encode())


@pytest.mark.unsanitized
@pytest.mark.parametrize("how", ["backing file", "data file", "extent", "inner extent", "parent"])
def test_an_image_that_names_the_key_file(lamina, how):
    Path("the.key").write_bytes(noise(512))
    name_as(how, "the.key")
    for command in "read", "check":
        refused(lamina, USAGE, "'the.key'; if you trust", command, "disk")
    refused(lamina, USAGE, FOLLOW, "write", "disk", input=b"x")
    refused(lamina, USAGE, "same file as --key-file", "read", "disk", FOLLOW,
            "--key-file", "the.key")
    info = lamina.run("info", "disk", "--json",
                      wrapper=[require("strace"), "-f", "-e", "trace=%file"])
    assert [file["name"] for file in json.loads(info.text)["layers"][0]["files"]] == ["the.key"]
    assert "the.key" not in info.stderr
    if how != "parent":
        assert_same(lamina.run("read", "disk", FOLLOW).stdout, noise(512))


@pytest.mark.parametrize("how", ["backing file", "data file", "extent"])
@pytest.mark.parametrize("form", ["nbd:unix:%s", "nbd+unix:///?socket=%s",
                                  "json:{'driver':'nbd','path':'%s'}"])
def test_no_protocol_is_followed(lamina, how, form):
    name_as(how, form % os.path.abspath("trap"))
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as trap:
        trap.bind("trap")
        trap.listen()
        refused(lamina, UNSUPPORTED, "only local files", "read", "disk", FOLLOW)
        with pytest.raises(BlockingIOError):
            trap.accept()


@pytest.mark.parametrize("kind", ["qcow2", "vmdk", "vhdx", "vhd", "vhd-fixed", "vdi"])
def test_a_chain_is_read_and_only_its_top_written(lamina, kind):
    expected = make_plain()
    os.makedirs("a/b")
    before = sha256(wrap("plain", "a/b/base", kind))
    overlay("a/middle", "b/base", KINDS[kind][1])
    overlay("a/top", "middle")
    lamina.run("write", "a/top", FOLLOW, input=b"new")
    assert_same(lamina.run("read", "a/top", FOLLOW).stdout, b"new" + expected[3:])
    assert_qemu_agrees("a/top", "qcow2", b"new" + expected[3:])
    assert sha256("a/b/base") == before


def test_backing_files_are_locked_and_never_the_output(lamina):
    make_plain()
    overlay("disk", "plain", "raw")
    refused(lamina, USAGE, "same file", "read", "disk", FOLLOW, "--output", "plain")
    with lamina.serve("disk", FOLLOW):
        refused(lamina, BUSY, "in use", "write", "plain", "--stack", "raw", input=b"x")
        lamina.run("read", "plain", "--stack", "raw")


def test_a_guests_header_in_a_raw_backing_file(lamina):
    Path("secret").write_bytes(noise(512))
    overlay("base", "secret", "raw")
    overlay("disk", "base", "raw")
    assert lamina.run("read", "disk", FOLLOW).stdout.startswith(Path("base").read_bytes())

    # Old programs did not record the format.
    patch("disk", Path("disk").read_bytes().index(b"\xe2\x79\x2a\xca"), b"\x12")
    refused(lamina, UNSUPPORTED, "does not name the format", "read", "disk", FOLLOW)
    expected = make_plain("base")
    assert_same(lamina.run("read", "disk", FOLLOW).stdout, expected)
    convert("base", "new").rename("base")
    assert_same(lamina.run("read", "disk", FOLLOW).stdout, expected)


def test_loops_and_things_that_are_no_disks(lamina):
    overlay("disk", "a")
    overlay("a", "b")
    refused(lamina, UNSUPPORTED, "backing file of a", "read", "disk", FOLLOW)
    overlay("b", "a")
    refused(lamina, UNSUPPORTED, "loop", "read", "disk", FOLLOW)
    os.mkfifo("pipe")
    overlay("disk", "pipe", "raw")
    refused(lamina, UNSUPPORTED, "pipe", "read", "disk", FOLLOW)
    overlay("disk", "a", "vvfat")
    refused(lamina, UNSUPPORTED, "vvfat", "read", "disk", FOLLOW)


@pytest.mark.parametrize("driver, options", [
    ("qcow2", "data_file=data"), ("vmdk", "subformat=monolithicFlat"),
    ("vmdk", "subformat=twoGbMaxExtentSparse")])
def test_data_in_other_files(lamina, driver, options):
    expected = make_plain()
    convert("plain", "disk", driver, options)
    assert_same(lamina.run("read", "disk", FOLLOW).stdout, expected)
    lamina.run("write", "disk", FOLLOW, input=noise(3 * MIB))
    assert_qemu_agrees("disk", driver, noise(3 * MIB) + expected[3 * MIB:])


@pytest.mark.parametrize("subformat", ["monolithicSparse", "twoGbMaxExtentSparse"])
def test_a_vmdk_notices_that_its_parent_has_changed(lamina, subformat):
    expected = make_plain()
    convert("plain", "base.vmdk", "vmdk", f"subformat={subformat}")
    tool("qemu-img", "create", "-f", "vmdk", "-o", f"subformat={subformat}", "-b", "base.vmdk",
         "-F", "vmdk", "disk")
    lamina.run("write", "disk", FOLLOW, input=b"new")
    lamina.run("serve", "base.vmdk", FOLLOW, "--run", "true")
    assert_same(lamina.run("read", "disk", FOLLOW).stdout, b"new" + expected[3:])
    assert_qemu_agrees("disk", "vmdk", b"new" + expected[3:])
    with lamina.serve("base.vmdk", FOLLOW, status=-signal.SIGKILL) as server, \
            wire.connect(server) as client:
        qemu = qemu_of(server.process)
        client.do(wire.write(0, b"other"))
        server.stop(signal.SIGKILL)
    wait_until(lambda: has_ended(qemu), "qemu-nbd to end")
    refused(lamina, DAMAGED, "has been changed", "read", "disk", FOLLOW)


def test_extents_that_qemu_would_skip_or_pad(lamina):
    data = noise(4 * KIB)
    Path("a b").write_bytes(data)
    describe(' RW 2 FLAT "a b" 1 ', "", "RW 3 ZERO", 'rdonly\t1 vmfs "a b"', newline="\r\n")
    assert_same(lamina.run("read", "disk", FOLLOW).stdout,
                data[512:1536] + bytes(1536) + data[:512])
    refused(lamina, DENIED, "read-only", "write", "disk", FOLLOW, input=b"x")
    describe('RW 9 FLAT "a b" 0')
    refused(lamina, DAMAGED, "too short", "read", "disk", FOLLOW)


def test_an_extent_cannot_name_another(lamina):
    Path("secret").write_bytes(noise(512))
    name_as("inner extent", "secret")
    os.rename("disk", "extent")
    describe('RW 1 SPARSE "extent"')
    refused(lamina, DAMAGED, "not a sparse extent", "read", "disk", FOLLOW)


def test_many_extents(lamina):
    Path("data").write_bytes(noise(SIZE_BYTES))
    describe(*(f'RW 16 FLAT "data" {16 * i}' for i in range(128)))
    assert re.search(r"and \d+ more", refused(lamina, USAGE, FOLLOW, "read", "disk").stderr)
    assert_same(lamina.run("read", "disk", FOLLOW).stdout, noise(SIZE_BYTES)[:MIB])
    describe(*['RW 1 FLAT "data" 0'] * 4097)
    refused(lamina, UNSUPPORTED, "limit is 4096", "read", "disk", FOLLOW)
