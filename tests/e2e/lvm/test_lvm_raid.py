"""LVM's arrays, with each leg on a disk of its own."""

import itertools
import os
from pathlib import Path

import pytest

from harness import KIB, md
from harness.integrity import Layout, make_integrity
from harness.lvm import Group, linear, segment
from harness.refusal import DAMAGED, UNSUPPORTED, refused
from harness.tools import assert_same, noise

EXTENT = 64 * KIB
CHUNK = 16 * KIB
DATA = noise(6 * EXTENT)
STACK = "--stack", "lvm=vg/array"
# md's level and layout, the count of legs, and how many of them it can always do without.
TYPES = {
    "raid0_meta": (0, 0, 3, 0), "raid1": (1, 0, 2, 1), "raid10": (10, md.NEAR, 4, 1),
    "raid4": (5, 4, 3, 1), "raid5": (5, 2, 4, 1), "raid5_n": (5, 5, 3, 1),
    "raid6": (6, 8, 5, 2), "raid6_nc": (6, 10, 4, 2), "raid6_n_6": (6, 5, 5, 2),
    "raid6_rs_6": (6, 19, 5, 2),
}


def add_checked_leg(lamina, group, pv, name, share, is_new):
    """As --raidintegrity y makes one. Its data starts at the second extent."""
    extents = len(share) // EXTENT
    origin = group.add_part(f"{name}_iorig", linear(pv, 1, extents))
    tags = group.add_part(f"{name}_imeta", linear(pv, 1 + extents, 2))
    origin.write(share)
    if not is_new:
        image = make_integrity(lamina, name=name, data=share)
        whole = image.path.read_bytes()
        tags.write(whole[:9] + b"\0" + whole[10:min(Layout(image).data, tags.size_bytes)])
    return group.add_part(name, segment(
        "integrity", extents, origin=origin, data_sectors=len(share) // 512, mode="J", tag_size=4,
        block_size=512, internal_hash="crc32c", meta_dev=tags, recalculate=int(is_new)))


def make_array(type, lamina=None, is_new=False):
    """Its disks are leg0, leg1 and so on. With `lamina`, they have integrity."""
    level, layout, count, _ = TYPES[type]
    group, parts = Group(), []
    shares = md.lay_out(level, layout, count, CHUNK, DATA)
    for leg, share in enumerate(shares):
        pv = group.add_pv(f"leg{leg}", (3 if lamina else 1) + len(share) // EXTENT)
        parts.append(group.add_part(f"array_rmeta_{leg}", linear(pv, 0, 1)))
        name = f"array_rimage_{leg}"
        if lamina:
            parts.append(add_checked_leg(lamina, group, pv, name, share, is_new))
        else:
            parts.append(group.add_part(name, linear(pv, 1, len(share) // EXTENT)))
            parts[-1].write(share)
        md.write_raid_metadata("metadata", leg, count, len(DATA), level, layout, CHUNK)
        parts[-2].write(Path("metadata").read_bytes())
    group.add_volume("array", segment(type, len(DATA) // EXTENT, device_count=count,
                                      stripe_size=CHUNK // 512, region_size=128, raids=parts))
    group.write()
    return group, [pv.path for pv in group.pvs]


@pytest.mark.parametrize("type", TYPES)
def test_whole_and_degraded(lamina, type):
    _, disks = make_array(type)
    needed = len(disks) - TYPES[type][3]
    for given in {tuple(disks), *itertools.combinations(disks, needed)}:
        assert_same(lamina.run("read", *reversed(given), *STACK).stdout, DATA)
    lamina.run("check", *disks, *STACK)
    if needed > 1:
        refused(lamina, UNSUPPORTED, "is missing", "read", *disks[1 - needed:][-2:], *STACK)


@pytest.mark.parametrize("type", ["raid1", "raid5"])
def test_leg_with_a_wrong_tag_is_made_up_for(lamina, type):
    group, disks = make_array(type, lamina)
    lamina.run("check", *disks, *STACK)
    for leg, pv in enumerate(group.pvs):
        pv.put(pv.start_bytes + EXTENT + 512 * leg, b"rot")
    assert_same(lamina.run("read", *disks, *STACK).stdout, DATA)
    lamina.run("check", *disks, *STACK, status=DAMAGED)
    lamina.run("read", *disks[1:], *STACK, status=DAMAGED)
    if type == "raid1":
        lamina.run("write", *disks, *STACK, input=DATA[::-1])
        lamina.run("check", *disks, *STACK)
        assert_same(lamina.run("read", *disks[1:], *STACK).stdout, DATA[::-1])


def test_integrity_that_linux_has_yet_to_format(lamina):
    _, disks = make_array("raid1", lamina, is_new=True)
    assert_same(lamina.run("read", *disks, *STACK).stdout, DATA)


def test_raid10_needs_one_leg_of_each_pair(lamina):
    _, disks = make_array("raid10")
    assert_same(lamina.run("read", *disks[1:3], *STACK).stdout, DATA)
    refused(lamina, UNSUPPORTED, "is missing", "read", *disks[:2], *STACK)


def test_leg_that_was_away_needs_a_witness(lamina):
    group, disks = make_array("raid1")
    third = group.add_pv("third").path
    group.pvs[0].section["flags"] = ["MISSING"]
    group.write(group.pvs[1:])
    assert_same(lamina.run("read", *disks, *STACK).stdout, DATA)
    refused(lamina, UNSUPPORTED, "is missing", "read", disks[0], third, *STACK)
    assert not lamina.run("read", disks[0], third, *STACK, "--salvage", status=DAMAGED).stdout


@pytest.mark.parametrize("type, given, extents", [
    ("raid1", 1, 1), ("raid5", 3, 3), ("raid0_meta", 3, 3)])
def test_salvage_of_legs_that_are_cut_short(lamina, type, given, extents):
    group, disks = make_array(type)
    for pv in group.pvs:
        os.truncate(pv.path, pv.start_bytes + 2 * EXTENT)
    refused(lamina, DAMAGED, "--salvage", "read", *disks[:given], *STACK)
    result = lamina.run("read", *disks[:given], *STACK, "--salvage", status=DAMAGED)
    assert_same(result.stdout, DATA[:extents * EXTENT].ljust(len(DATA), b"\0"))
