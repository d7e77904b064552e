"""The logical partitions of Android's super partition."""

import json
import shutil
from pathlib import Path

import pytest

from harness.android import (BLOCK, DATA_START, DISABLED, FIRST_SLOT, SLOT_BYTES, SUFFIXED,
                             pack_super, super_slot, write_super)
from harness.contents import make_ext4
from harness.refusal import DAMAGED, DENIED, UNSUPPORTED, USAGE
from harness.tools import assert_same, noise, patch, tool
from harness.verity import flip

SIZE = 64 * BLOCK
DATA = noise(SIZE)
CONTENTS = {"system_a": noise(5 * BLOCK, 1), "vendor_b": noise(3 * BLOCK, 2)}


def blocks(first, count, device=0):
    return device, first * BLOCK, count * BLOCK


def make_super(*slots, devices={"super": SIZE}, **options):
    return write_super("super.img", [super_slot(slot, devices, **options) for slot in slots], DATA)


def read(lamina, name, *arguments, **options):
    return lamina.run("read", *(arguments or ["super.img"]), "--volume", f"super={name}", **options)


def names(lamina, *images):
    volumes = json.loads(lamina.run("scan", *images, "--json").stdout)["volumes"]
    return [volume["name"] for volume in volumes if "super=" in volume["name"]]


@pytest.mark.parametrize("minor", [0, 2])
def test_extents_are_joined_in_order(lamina, minor):
    make_super({"odm": (0, [blocks(20, 2), blocks(0, 1, None), blocks(10, 3)])}, minor=minor)
    expected = DATA[20 * BLOCK:22 * BLOCK] + bytes(BLOCK) + DATA[10 * BLOCK:13 * BLOCK]
    assert_same(read(lamina, "odm").stdout, expected)
    assert lamina.run("table", "super.img", "--stack", "super=odm").text.splitlines() == [
        "odm: 0 16 linear super.img 160", "odm: 16 8 zero", "odm: 24 24 linear super.img 80"]


def test_a_split_sparse_super_image_opens_in_one_command(lamina):
    pack_super("raw.img", {**CONTENTS, "odm_a": Path(make_ext4("fs")).read_bytes()})
    tool("img2simg", "raw.img", "super.img")
    tool("simg2simg", "super.img", "piece", 12 * BLOCK)
    pieces = list(Path().glob("piece.*"))
    assert names(lamina, *pieces) == ["super=system_a", "super=odm_a", "super=vendor_b"]
    assert_same(read(lamina, "vendor_b", *pieces).stdout, CONTENTS["vendor_b"])
    assert_same(lamina.run("read", *pieces, "--stack", "sparse,super=system_a").stdout,
                CONTENTS["system_a"])
    assert "lost+found" in lamina.run("ls", "super.img").text
    listed = json.loads(lamina.run("info", "super.img", "--json").stdout)["logical_partitions"]
    assert (listed[0]["name"], listed[0]["size_bytes"]) == ("system_a", 5 * BLOCK)


def test_each_name_comes_from_its_own_slot(lamina):
    """After an update, the other slot's metadata still has the old places."""
    make_super({"odm_a": (0, [blocks(10, 1)]), "odm_b": (0, [blocks(11, 1)]), "empty_a": (0, [])},
               {"odm_a": (0, [blocks(12, 1)]), "odm_b": (0, [blocks(13, 1)]),
                "scratch": (0, [blocks(14, 1)]), "off_b": (DISABLED, [blocks(15, 1)])})
    assert names(lamina, "super.img") == ["super=odm_a", "super=odm_b", "super=scratch"]
    for name, block, *slot in ("odm_a", 10), ("odm_b", 13), ("odm_b", 11, "--super-slot=0"):
        assert_same(read(lamina, name, "super.img", *slot).stdout, DATA[block * BLOCK:][:BLOCK])
    for name, cause in ("empty_a", "empty"), ("off_b", "disabled"), ("odm", "odm_a, odm_b"):
        assert cause in lamina.run("read", "super.img", "--stack", f"super={name}",
                                   status=UNSUPPORTED).stderr
    assert "last slot" in read(lamina, "odm_a", "super.img", "--super-slot=2", status=USAGE).stderr


def test_an_update_that_may_be_unmerged_is_told(lamina):
    make_super({"odm_a": (0, [blocks(10, 1)]), "odm_a-cow": (0, [blocks(11, 1)])})
    assert "out of date" in read(lamina, "odm_a").stderr


@pytest.mark.parametrize("offset, copy", [
    (4096, "primary copy of the geometry"), (8192 + 41, "backup copy of the geometry"),
    (FIRST_SLOT + 130, "primary copy of slot 0"), (FIRST_SLOT + 300, "primary copy of slot 0"),
    (FIRST_SLOT + 3 * SLOT_BYTES + 300, "backup copy of slot 1")])
def test_one_damaged_copy_loses_nothing(lamina, offset, copy):
    flip(pack_super("super.img", CONTENTS), offset)
    result = read(lamina, "system_a")
    assert_same(result.stdout, CONTENTS["system_a"])
    assert copy in result.stderr
    report = json.loads(lamina.run("check", "super.img", "--json", status=DAMAGED).stdout)
    [finding] = report["findings"]
    assert report["status"] == "repairable" and copy in finding["message"]


def test_a_lost_slot_does_not_take_the_other_with_it(lamina):
    pack_super("super.img", CONTENTS)
    for copy in 0, 2:
        flip("super.img", FIRST_SLOT + copy * SLOT_BYTES + 300)
    assert "--super-slot 1" in lamina.run("read", "super.img", "--stack", "super=system_a",
                                          status=DAMAGED).stderr
    assert_same(read(lamina, "vendor_b").stdout, CONTENTS["vendor_b"])


@pytest.mark.untrusted
@pytest.mark.parametrize("extent", [blocks(3, 1), blocks(63, 2), blocks(10, 1, 1), blocks(10, 0)])
def test_an_extent_in_the_wrong_place_is_damage(lamina, extent):
    make_super({"odm": (0, [extent])})
    assert "extent" in read(lamina, "odm", status=DAMAGED).stderr


def test_only_a_partition_that_is_not_marked_read_only_takes_writes(lamina):
    before = Path(pack_super("super.img", CONTENTS)).read_bytes()
    arguments = "write", "super.img", "--volume", "super=system_a"
    lamina.run(*arguments, input=b"x", status=DENIED)
    assert_same(Path("super.img").read_bytes(), before)
    pack_super("super.img", CONTENTS, attributes=0)
    lamina.run(*arguments, input=noise(5 * BLOCK, 7))
    assert_same(read(lamina, "system_a").stdout, noise(5 * BLOCK, 7))
    assert_same(read(lamina, "vendor_b").stdout, CONTENTS["vendor_b"])


def make_three_devices():
    """As on a phone that got logical partitions with an upgrade. Returns the partition's bytes."""
    slot = {"odm": (SUFFIXED, [blocks(9, 1), blocks(9, 2, 2), blocks(9, 1, 1)])}
    make_super(slot, slot, devices=dict.fromkeys(["system", "vendor", "product"], SIZE),
               device_flags=1)
    others = [bytes(DATA_START) + noise(SIZE - DATA_START, seed) for seed in (1, 2)]
    for name, data in zip(["super_vendor.img", "super_product.img"], others):
        Path(name).write_bytes(data)
    at = 9 * BLOCK
    return DATA[at:][:BLOCK] + others[1][at:][:2 * BLOCK] + others[0][at:][:BLOCK]


def test_further_devices_are_found_by_name_or_by_size(lamina):
    expected = make_three_devices()
    images = "super_product.img", "super.img", "super_vendor.img"
    assert names(lamina, *images) == ["super=odm_a"]
    assert_same(read(lamina, "odm_a", *images).stdout, expected)
    assert "vendor_a" in read(lamina, "odm_a", *images[:2], status=UNSUPPORTED).stderr
    shutil.copy(images[0], "one")
    shutil.copy(images[2], "two")
    assert_same(lamina.run("read", *images[:2], "two", "--stack", "super=odm_a").stdout, expected)
    read(lamina, "odm_a", "super.img", "one", "two", status=UNSUPPORTED)


def test_further_devices_are_found_among_a_disks_partitions(lamina):
    expected = make_three_devices()
    files = {"vendor_b": "super_vendor.img", "system_b": "super.img",
             "product_b": "super_product.img"}
    Path("disk").write_bytes(bytes(5 * SIZE))
    tool("sfdisk", "disk", input="label: gpt\nfirst-lba: 34\n" + "".join(
        f"start={(i + 1) * SIZE // 512}, size={SIZE // 512}, name={name}\n"
        for i, name in enumerate(files)))
    for i, path in enumerate(files.values()):
        patch("disk", (i + 1) * SIZE, Path(path).read_bytes())
    assert_same(read(lamina, "odm_b", "disk").stdout, expected)
