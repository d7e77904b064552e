"""Saying what an image holds."""

import json
import os
from pathlib import Path

import pytest

from harness import GIB, KIB, MIB
from harness.contents import (KEY, NEW_LUKS, add_lvm_label, add_md_superblock, make_ext4, make_fat,
                              make_key, make_table)
from harness.images import make_luks, make_sparse
from harness.refusal import DAMAGED, DENIED, UNSUPPORTED, USAGE, refused
from harness.tools import noise, patch, tool
from harness.vdo import make_vdo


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
