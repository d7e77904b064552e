"""LVM's arrays, with each leg on a disk of its own."""

import itertools
import os
from pathlib import Path

import pytest

from harness import KIB, md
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


def make_array(type):
    """Its disks are leg0, leg1 and so on."""
    level, layout, count, _ = TYPES[type]
    group, parts = Group(), []
    shares = md.lay_out(level, layout, count, CHUNK, DATA)
    for leg, share in enumerate(shares):
        pv = group.add_pv(f"leg{leg}", 1 + len(share) // EXTENT)
        parts += [group.add_part(f"array_rmeta_{leg}", linear(pv, 0, 1)),
                  group.add_part(f"array_rimage_{leg}", linear(pv, 1, len(share) // EXTENT))]
        md.write_raid_metadata("metadata", leg, count, len(DATA), level, layout, CHUNK)
        parts[-2].write(Path("metadata").read_bytes())
        parts[-1].write(share)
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
