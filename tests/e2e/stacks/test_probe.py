"""Saying what an image holds."""

import json
import os
import struct
from pathlib import Path

import pytest

from harness import GIB, KIB, MIB
from harness.btrfs import make_btrfs
from harness.contents import (KEY, NEW_LUKS, add_lvm_label, add_md_superblock, make_ext4, make_fat,
                              make_key, make_table)
from harness.ext4 import IMAGE
from harness.images import make_luks, make_sparse
from harness.refusal import DAMAGED, DENIED, UNSUPPORTED, USAGE, refused
from harness.tools import noise, patch, tool
from harness.vdo import make_vdo
from harness.xfs import make_xfs

# A superblock's checksum, which is wrong, its sector, its version and its magic.
BCACHE = struct.pack("<QQQ", 1, 8, 1) + bytes.fromhex("c68573f64e1a45ca8265f57f48ba6d81")


def assert_named(lamina, path, name, **options):
    for words in ["info"], ["read", "--stack", "luks"], ["read", "--stack", "vdo"]:
        message = lamina.run(*words, path, status=UNSUPPORTED, **options).stderr
        assert name in message and "--header" not in message


@pytest.mark.parametrize("kind, options, name", [
    ("qcow2", [], "qcow2"), ("vmdk", [], "VMDK"), ("vdi", [], "VDI"), ("vpc", [], "VHD"),
    ("vhdx", ["-o", "log_size=1M,block_size=1M"], "VHDX"),
    ("vpc", ["-o", "subformat=fixed"], "VHD"),
    ("vmdk", ["-o", "subformat=monolithicFlat"], "VMDK")])
def test_containers_are_named(lamina, kind, options, name):
    tool("qemu-img", "create", "-f", kind, *options, "disk", "1M")
    for stack in "luks", "vdo":
        refused(lamina, UNSUPPORTED, name, "read", "disk", "--stack", stack)


@pytest.mark.parametrize("name, start", [
    ("QED", b"QED\0"),
    ("BitLocker", b"\xeb\x58\x90-FVE-FS-"), ("ntfs", b"\xeb\x52\x90NTFS    ")],
    ids=lambda value: value if isinstance(value, str) else "")
def test_signatures_are_named(lamina, name, start):
    Path("disk").write_bytes(start)
    assert_named(lamina, "disk", name)


def test_file_systems_members_and_trees_are_named(lamina):
    assert_named(lamina, make_ext4("ext4"), "ext4")
    assert_named(lamina, make_fat("fat"), "vfat")
    add_lvm_label(make_sparse("lvm", MIB))
    assert_named(lamina, "lvm", "LVM")
    tool("veritysetup", "format", "ext4", "tree")
    assert_named(lamina, "tree", "--hash-device")
    assert "--header" in lamina.run("info", make_sparse("blank", MIB), status=UNSUPPORTED).stderr


@pytest.mark.parametrize("kind, make, label_offset", [
    ("ext4", lambda: make_ext4(IMAGE), KIB + 120),
    ("xfs", make_xfs, 108),
    ("btrfs", lambda: make_btrfs(top=None), 64 * KIB + 299),
    ("erofs", lambda: tool("mkfs.erofs", IMAGE, "tree"), KIB + 64)],
    ids=["ext4", "xfs", "btrfs", "erofs"])
def test_a_superblock_that_fails_its_checksum_is_named(lamina, kind, make, label_offset):
    Path("tree").mkdir()
    make()
    patch(IMAGE, label_offset, b"changed")
    assert_named(lamina, IMAGE, kind)
    assert "changed" in lamina.run("scan", IMAGE, status=None).text


def test_a_sound_superblock_wins_over_a_stale_one_that_fails_its_checksum(lamina):
    make_ext4("disk")
    patch("disk", 0, b"mpoolDev")
    assert_named(lamina, "disk", "ext4")


@pytest.mark.parametrize("name, damage", [
    ("LUKS", lambda: [make_luks("disk"), patch("disk", 24, b"a"), patch("disk", 16408, b"a")]),
    ("LVM", lambda: add_lvm_label("disk")),
    ("md RAID", lambda: add_md_superblock("disk", "1.2")),
    ("md RAID", lambda: add_md_superblock("disk", "1.0")),
    ("bcache", lambda: patch("disk", 4 * KIB, BCACHE))],
    ids=["luks2", "lvm", "md-1.2", "md-1.0", "bcache"])
def test_a_header_that_fails_its_checksum_is_not_overwritten(lamina, name, damage):
    make_sparse("disk", 8 * MIB)
    damage()
    refused(lamina, USAGE, name, "write", "disk", "--stack", "raw", input=b"new")


def test_a_gpt_that_fails_both_checksums_is_named(lamina):
    make_table("disk")
    for header in 512, 8 * MIB - 512:
        patch("disk", header + 16, b"bad!")
    refused(lamina, DAMAGED, "both copies of the GPT", "read", "disk")


def test_a_large_cramfs_is_named(lamina):
    Path("tree").mkdir()
    Path("tree/file").write_bytes(noise(100 * KIB))
    tool("mkfs.cramfs", "tree", "disk")
    assert_named(lamina, "disk", "cramfs")


def assert_taken_for_raid(lamina, path, **options):
    """It has only the magic, so the md layer that is picked for it fails."""
    assert "md superblock" in lamina.run("info", path, status=None, **options).stderr
    assert "md RAID" in lamina.run("read", "--stack", "luks", path, status=UNSUPPORTED,
                                   **options).stderr


@pytest.mark.parametrize("version", ["0.90", "1.0", "1.1", "1.2"])
def test_raid_wins_over_the_file_system_that_it_mirrors(lamina, version):
    os.truncate(make_ext4("disk"), 4 * MIB + 70 * KIB + 512)
    add_md_superblock("disk", version)
    assert_taken_for_raid(lamina, "disk")


def test_a_huge_image_is_probed_under_a_limit_on_file_size(lamina):
    limit = {"wrapper": ["prlimit", f"--fsize={MIB}"]}
    os.truncate(make_ext4("disk"), 8192 * GIB)
    assert_named(lamina, "disk", "ext4")
    assert_named(lamina, "disk", "ext4", **limit)
    add_md_superblock("disk", "1.0")
    assert_taken_for_raid(lamina, "disk", **limit)


@pytest.mark.unsanitized
def test_opening_a_volume_does_not_load_libblkid(lamina):
    image = make_luks()
    for words in image.arguments, [make_vdo().path]:
        result = lamina.run("serve", *words, "--run", "true", env={"LD_DEBUG": "files"})
        assert "libblkid" not in result.stderr


@pytest.mark.parametrize("label, scheme", [("gpt", "gpt"), ("dos", "mbr")])
@pytest.mark.parametrize("luks", ["luks1", "luks2"])
def test_a_partition_table_wins_over_the_luks_header_below_it(lamina, label, scheme, luks):
    make_luks("disk", 6 * MIB, type=luks)
    assert make_table("disk", label).read_bytes().startswith(b"LUKS")
    assert json.loads(lamina.run("info", "disk", "--json").text)["partition_table"] == scheme
    assert "whole disk" in lamina.run("read", "disk", status=UNSUPPORTED).stderr


def test_a_file_system_wins_over_a_second_luks_header(lamina):
    image = make_luks("disk")
    patch("disk", 0, bytes(4 * KIB))
    assert json.loads(lamina.run("info", "disk", "--json").text)["layers"][0]["layer"] == "luks"
    patch("disk", 0, make_ext4("ext4").read_bytes()[:8 * KIB])
    refused(lamina, UNSUPPORTED, "ext4", "read", *image.arguments)
    patch("disk", 20 * KIB, noise(KIB))
    assert_named(lamina, "disk", "ext4")


def check(lamina, *words, status=0):
    return json.loads(lamina.run("check", "disk", "--json", *words, status=status).text)


def damaged_vdo():
    volume = make_vdo()
    patch(volume.path, 33, b"\xff")
    return volume.path


def test_check_goes_into_luks(lamina):
    make_key()
    lamina.run("create", "disk", "--stack", "luks", *NEW_LUKS, "--from", make_vdo().path)
    assert check(lamina, *KEY) == {"findings": [], "skipped": [], "verified": True,
                                   "status": "clean"}
    lamina.run("write", "disk", "--stack", "luks", *KEY, "--input", damaged_vdo(), "--force")
    [finding] = check(lamina, *KEY, status=DAMAGED)["findings"]
    assert (finding["layer"], finding["stack"], finding["part"]) == ("vdo", "luks,vdo", "header")
    assert check(lamina, "--stack", "luks", *KEY)["status"] == "clean"


def test_check_says_where_it_stopped(lamina):
    make_key()
    make_vdo("disk")
    lamina.run("check", "disk", *KEY, status=USAGE)
    lamina.run("create", "inner", "--stack", "luks", *NEW_LUKS, "--size", "1M")
    lamina.run("write", "disk", "--input", "inner")
    [skipped] = check(lamina)["skipped"]
    assert "stopped at vdo,luks" in skipped["message"]
    assert "stopped" in lamina.run("check", "disk").text
    Path("wrong").write_text("wrong")
    lamina.run("check", "disk", "--key-file", "wrong", status=DENIED)


def test_check_goes_through_a_whole_disk(lamina):
    make_key()
    make_table("disk", size_bytes=28 * MIB)
    assert check(lamina)["status"] == "clean"
    lamina.run("create", "disk", "--stack", "partition=1,luks", *NEW_LUKS, "--force",
               "--from", damaged_vdo())
    assert "partition=1,luks" in check(lamina)["skipped"][0]["message"]
    [finding] = check(lamina, *KEY, status=DAMAGED)["findings"]
    assert finding["stack"] == "partition=1,luks,vdo"
