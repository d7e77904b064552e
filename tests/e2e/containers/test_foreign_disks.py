"""VMDKs and VHDs as ESXi, VirtualBox and others make them, which QEMU alone would get wrong."""

import json
import os
import struct
from pathlib import Path

import pytest

from harness import KIB, MIB, wire
from harness.containers import assert_qemu_agrees, qemu_reads, wrap
from harness.contents import make_table
from harness.refusal import DAMAGED, DENIED, UNSUPPORTED, refused
from harness.tools import assert_same, noise, patch, sha256, tool

FOLLOW = "--follow-backing"
GRAIN = 64 * KIB
VHD_BLOCK = 2 * MIB


def describe(path, *lines, version=1, parent="ffffffff"):
    Path(path).write_text("\n".join(["# Disk DescriptorFile", f"version={version}", "CID=12345678",
                                     f"parentCID={parent}", 'createType="vmfs"', *lines, ""]))


def make_snapshot(data, *extents):
    Path("flat").write_bytes(data)
    describe("base", f'RW {len(data) // 512} VMFS "flat"')
    describe("disk", 'parentFileNameHint="base"', *extents, parent="12345678")


def make_sparse(path, size_bytes):
    tool("qemu-img", "create", "-f", "vmdk", path, size_bytes)


def edit_inner_descriptor(path, old, new):
    text = Path(path).read_bytes()[512:][:10 * KIB].rstrip(b"\0")
    assert old in text
    patch(path, 512, text.replace(old, new).ljust(10 * KIB, b"\0"))


def assert_only_read(lamina, cause, expected):
    refused(lamina, DENIED, cause, "write", "disk", FOLLOW, input=b"x")
    assert_same(lamina.run("read", "disk", FOLLOW).stdout, expected)


def cowd(data):
    """It has the disk's second 4 KiB, and one table of two."""
    header = b"COWD" + struct.pack("<7I", 1, 3, 8192, 1, 4, 2, 45)
    table = struct.pack("<32x8I", *range(37, 45))
    return (header.ljust(2 * KIB, b"\0") + struct.pack("<I508x", 5) + table.ljust(16 * KIB, b"\0") +
            data)


def sesparse(data):
    """The same data, in its grain number 1."""
    header = struct.pack("<6Q32x2Q32x4Q32x2Q304x", 0xcafebabe, 0x200000001, 8192, 8, 64, 0,
                         1, 1, 2, 1, 3, 64, 67, 16)
    table = struct.pack("<2Q", 0, 0x3001 << 48)
    return (header + struct.pack("<Q504xQ504x", 0xcafecafe, 1 << 60) +
            table.ljust(36 * KIB, b"\0") + data)


@pytest.mark.parametrize("word, make", [("VMFSSPARSE", cowd), ("SESPARSE", sesparse)])
def test_an_esxi_snapshot_is_only_read_and_only_if_whole(lamina, word, make):
    old, new = noise(4 * MIB), noise(4 * KIB, 1)
    make_snapshot(old, f'RW 8192 {word} "delta"')
    Path("delta").write_bytes(make(new))
    assert_only_read(lamina, "read-only", old[:4 * KIB] + new + old[8 * KIB:])
    refused(lamina, UNSUPPORTED, "that names it", "read", "delta", "--stack", "vmdk")
    for length in len(make(new)) - 512, 8 * KIB, KIB:
        os.truncate("delta", length)
        refused(lamina, DAMAGED, "cut short", "read", "disk", FOLLOW)


@pytest.mark.parametrize("field", [48, 56], ids=["second directory", "directory"])
def test_a_vmdk_that_lacks_a_grain_table_is_only_read(lamina, field):
    make_sparse("disk", MIB)
    [sector] = struct.unpack_from("<Q", Path("disk").read_bytes(), field)
    patch("disk", sector * 512, bytes(4))
    assert_only_read(lamina, "lacks a grain table", bytes(MIB))


def test_small_writes_to_a_split_snapshot_keep_the_rest_of_each_grain(lamina):
    expected = bytearray(noise(2 * MIB))
    make_snapshot(expected, 'RW 2048 SPARSE "a"', 'RW 2048 SPARSE "b"')
    make_sparse("a", MIB)
    make_sparse("b", MIB)
    writes = {MIB - 3: b"across", len(expected) - 3: b"end",
              **{MIB + GRAIN + 9 * KIB * i: noise(4 * KIB, i + 1) for i in range(20)}}
    with lamina.serve("disk", FOLLOW) as server, wire.connect(server, True) as client:
        client.do(*(wire.write(offset, data) for offset, data in writes.items()),
                  wire.zero(MIB + 6 * GRAIN + 512, 2 * GRAIN))
        client.do(wire.trim(MIB + 12 * GRAIN + 512, 4 * KIB))
        assert client.do(wire.block_status(GRAIN, GRAIN))[0].extents == [(GRAIN, 0)]
    for offset, data in {**writes, MIB + 6 * GRAIN + 512: bytes(2 * GRAIN)}.items():
        expected[offset:offset + len(data)] = data
    assert_same(lamina.run("read", "disk", FOLLOW).stdout, expected)
    assert_qemu_agrees("disk", "vmdk", expected)


def test_split_vmdks_with_a_part_of_a_grain(lamina):
    data = noise(MIB + 512)
    make_sparse("a", MIB)
    make_sparse("b", 512)
    make_snapshot(data, 'RW 2048 SPARSE "a"', 'RW 1 SPARSE "b"')
    assert_only_read(lamina, "split snapshot", data)
    for first in 'RW 1 SPARSE "b"', 'RW 2047 SPARSE "a"':
        describe("disk", first, 'RW 1 FLAT "flat" 0')
        refused(lamina, UNSUPPORTED, "ends within a grain", "read", "disk", FOLLOW)
    describe("disk", 'RW 1920 SPARSE "a"')
    refused(lamina, DAMAGED, "of the size", "read", "disk", FOLLOW)


def test_a_virtualbox_snapshot_is_refused_and_its_base_is_not(lamina):
    make_sparse("disk", MIB)
    edit_inner_descriptor("disk", b"#DDB",
                          b'ddb.uuid.parent="00000000-0000-0000-0000-000000000000"')
    assert_same(lamina.run("read", "disk").stdout, bytes(MIB))
    edit_inner_descriptor("disk", b'0000"', b'000a"')
    refused(lamina, UNSUPPORTED, "differencing VMDK", "read", "disk")
    describe("split", 'RW 2048 SPARSE "disk"',
             'ddb.uuid.parent = "7d1e2a3b-1111-4222-8333-444455556666"')
    refused(lamina, UNSUPPORTED, "differencing VMDK", "read", "split", FOLLOW)


@pytest.mark.parametrize("is_split", [False, True])
def test_virtualbox_rounds_the_capacity_up_to_a_grain(lamina, is_split):
    data = noise(2000 * 512)
    if is_split:
        make_sparse("extent", MIB)
        describe("disk", 'RW 2000 SPARSE "extent"')
    else:
        make_sparse("disk", MIB)
        edit_inner_descriptor("disk", b"RW 2048", b"RW 2000")
    [layer] = json.loads(lamina.run("info", "disk", "--json").text)["layers"]
    assert layer["size_bytes"] == len(data)
    lamina.run("write", "disk", FOLLOW, input=data)
    assert_same(lamina.run("read", "disk", FOLLOW).stdout, data)
    assert_qemu_agrees("disk", "vmdk", data)


@pytest.mark.parametrize("version, line", [(3, ""), (1, 'changeTrackPath="disk-ctk.vmdk"')])
def test_a_flat_vmdk_with_change_tracking_is_only_read(lamina, version, line):
    Path("flat").write_bytes(noise(KIB))
    describe("disk", 'RW 2 VMFS "flat"', line, version=version)
    assert_only_read(lamina, "tracks its changed blocks", noise(KIB))


def make_vhd(tail, with_footer=True):
    """Its first block has data. Returns the disk's bytes and the footer."""
    data = noise(KIB).ljust(3 * VHD_BLOCK, b"\0")
    Path("plain").write_bytes(data)
    image = wrap("plain", "disk", "vhd").read_bytes()
    Path("disk").write_bytes(image[:-512] + tail + image[-512:] * with_footer)
    return data, image[-512:]


@pytest.mark.parametrize("tail_bytes, with_footer", [
    (2 * KIB, True), (VHD_BLOCK + 512, True), (VHD_BLOCK + 4 * KIB, True), (512, False),
    (100 * KIB + 1, False)],
    ids=["padding", "unlisted block", "more", "killed after bitmap", "killed within block"])
def test_what_follows_a_vhds_last_block_never_becomes_data(lamina, tail_bytes, with_footer):
    data, footer = make_vhd(b"\xff" * tail_bytes, with_footer)
    expected, before = bytearray(data), sha256("disk")
    assert_same(lamina.run("read", "disk").stdout, expected)
    assert sha256("disk") == before
    with lamina.serve("disk") as server, wire.connect(server) as client:
        for offset in VHD_BLOCK, 2 * VHD_BLOCK:
            assert Path("disk").read_bytes().endswith(footer)
            client.do(wire.write(offset, b"new"))
            expected[offset:offset + 3] = b"new"
    assert Path("disk").read_bytes().endswith(footer)
    assert_qemu_agrees("disk", "vpc", expected)


@pytest.mark.parametrize("kind", ["vhd", "vdi"])
def test_a_container_is_mended_for_a_volume_that_is_found_by_name(lamina, kind):
    make_table("plain")
    image = wrap("plain", "disk", kind).read_bytes()
    if kind == "vhd":
        Path("disk").write_bytes(image[:-512] + bytes(KIB) + image[-512:])
    else:
        patch("disk", 388, bytes(4))
    lamina.run("write", "disk", "--volume", "partition=1", input=b"new")
    patch("plain", MIB, b"new")
    assert_same(qemu_reads("disk", "vpc" if kind == "vhd" else kind), Path("plain").read_bytes())


def test_vhds_whose_tail_may_matter_are_only_read(lamina):
    assert_only_read(lamina, "after its last block", make_vhd(bytes(5 * VHD_BLOCK))[0])
    assert_only_read(lamina, "may have lost", make_vhd(b"\xff" * 512 + noise(VHD_BLOCK))[0])
    assert_only_read(lamina, "Xen's map", make_vhd(b"tdbatmap".ljust(KIB, b"\0"))[0])
    data, _ = make_vhd(bytes(KIB))
    patch("disk", 512 + 1000, b"\1")
    assert_only_read(lamina, "wrong checksum", data)
