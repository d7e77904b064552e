"""Metadata that lvm2 would never write. A volume that is refused does not hide the others."""

import pytest

from harness import KIB, MIB
from harness.lvm import Group, linear, segment, striped
from harness.refusal import DAMAGED, UNSUPPORTED, refused
from harness.tools import assert_same

pytestmark = pytest.mark.untrusted


def chain(group, pv, length):
    below = pv
    for number in range(length - 1):
        below = group.add_part(f"link{number}", linear(below, 0, 1))
    return [linear(below, 0, 1)]


def overlapping(group, pv):
    group.add_volume("other", linear(pv, 0, 8))
    group.add_volume("small", linear(pv, 1, 1))
    return [linear(pv, 7, 2)]


def twins_in_a_pool(group, pv):
    group.add_volume("pool", segment(
        "thin-pool", 1, chunk_size=128, metadata=group.add_part("meta", linear(pv, 0, 1)),
        pool=group.add_part("data", linear(pv, 1, 1))))
    group.add_volume("twin", segment("thin", 1, thin_pool="pool", device_id=1))
    return [segment("thin", 1, thin_pool="pool", device_id=1)]


def over_the_second_area(group, pv):
    pv.section["pe_count"] += 1
    return [linear(pv, 32, 1)]


BAD_VOLUMES = {
    "self": (lambda group, pv: [linear("bad", 0, 1)], "form a loop"),
    "loop": (lambda group, pv: [linear(group.add_part("x", linear("bad", 1, 1)), 0, 1),
                                linear(pv, 0, 1)], "form a loop"),
    "deep": (lambda group, pv: chain(group, pv, 17), "more than 16 deep"),
    "overlap": (overlapping, "overlaps one of other"),
    "own-overlap": (lambda group, pv: [striped([(pv, 0), (pv, 1)], 4)], "overlaps one of bad"),
    "device-id": (twins_in_a_pool, "overlaps one of twin"),
    "beyond": (lambda group, pv: [linear(pv, 31, 2)], "beyond the last extent"),
    "beyond-part": (lambda group, pv: [linear(group.add_part("x", linear(pv, 0, 1)), 1, 1)],
                    "beyond the end of x"),
    "metadata": (over_the_second_area, "lies over the metadata"),
    "huge": (lambda group, pv: [linear(pv, 0, 2**63)], "extent_count is 9223372036854775808"),
    "huger": (lambda group, pv: [linear(pv, 0, 2**70)], "not a whole number"),
    "far": (lambda group, pv: [linear(pv, 2**64 - 1, 1)], "not a name and an extent"),
    "stripes": (lambda group, pv: [{**linear(pv, 0, 1), "stripe_count": 2**31}], "stripe_count"),
    "uneven": (lambda group, pv: [striped([(pv, 0), (pv, 4)], 3)], "divide evenly"),
    "gap": (lambda group, pv: [{**linear(pv, 0, 1), "start_extent": 1}], "leave a gap"),
    "unknown-pv": (lambda group, pv: [linear("pv9", 0, 1)], "'pv9', which is not in the group"),
    "no-pool": (lambda group, pv: [segment("thin", 1, device_id=1, thin_pool=group.add_part(
        "x", linear(pv, 0, 1)))], "uses x, which is of the type striped"),
    "empty": (lambda group, pv: [], "there are 0 segments"),
}


def beside_a_good_one(lamina, make, status, cause):
    group = Group()
    pv = group.add_pv("disk", areas=2)
    good = group.add_volume("good", linear(pv, 20, 2))
    bad = group.add_volume("bad", *make(group, pv))
    group.write()
    contents = good.fill()
    refused(lamina, status, cause, "write", *bad.arguments, input=b"x")
    assert_same(lamina.contents(good), contents)
    return good


@pytest.mark.parametrize("name", BAD_VOLUMES)
def test_damaged_volume(lamina, name):
    make, cause = BAD_VOLUMES[name]
    good = beside_a_good_one(lamina, make, DAMAGED, cause)
    assert cause in lamina.run("check", *good.arguments, status=DAMAGED).text


@pytest.mark.parametrize("type", ["free", "striped+NEW_FLAG", "raid7"])
def test_unsupported_type_is_named(lamina, type):
    beside_a_good_one(lamina, lambda group, pv: [{**linear(pv, 0, 1), "type": type}], UNSUPPORTED,
                      f"the segment type '{type}' is not supported")


def test_deepest_nesting_opens(lamina):
    group = Group()
    pv = group.add_pv("disk")
    volume = group.add_volume("top", *chain(group, pv, 16))
    group.write()
    pv.put(pv.start_bytes, b"deep")
    assert lamina.contents(volume).startswith(b"deep")


@pytest.mark.parametrize("start_sector", [0, 8])
def test_extents_over_the_label_or_the_first_area(lamina, start_sector):
    group = Group(extent_bytes=512)
    volume = group.add_volume("v", linear(group.add_pv("disk"), 0, 1))
    group.pvs[0].section["pe_start"] = start_sector
    group.write()
    refused(lamina, DAMAGED, "lies over the metadata", "write", *volume.arguments, input=b"x")


BAD_TEXTS = {
    "nested": (lambda text: b"a{" * 100000, DAMAGED, "nested more than 16 deep"),
    "cut": (lambda text: text[:text.index(b"logical")], DAMAGED, "a word is missing"),
    "quote": (lambda text: b'vg { id = "\\', DAMAGED, "a quote is not closed"),
    "name": (lambda text: b"\x1b[2J" + text, DAMAGED, "does not allow the name"),
    "extent": (lambda text: text.replace(b"extent_size = 128", b"extent_size = 0"), DAMAGED,
               "extent_size is 0"),
    "values": (lambda text: b"a=[" + b"1," * 2000000 + b"]", UNSUPPORTED, "2000000 values"),
    "volumes": (lambda text: text.replace(b"logical_volumes {",
                                          b"logical_volumes {" + b"a{}" * 65537),
                UNSUPPORTED, "more than 65536 logical volumes"),
    "long": (lambda text: text.ljust(32 * MIB + 1), UNSUPPORTED, "the limit is 32 MiB"),
}


@pytest.mark.parametrize("name", BAD_TEXTS)
def test_damaged_text(lamina, name):
    spoil, status, cause = BAD_TEXTS[name]
    group = Group()
    pv = group.add_pv("disk", area_bytes=len(spoil(group.text())) // KIB * KIB + 60 * KIB)
    group.write()
    pv.write_area(0, spoil(group.text()))
    refused(lamina, status, cause, "read", "disk", "--stack", "lvm=vg/root")


def test_long_entry_is_not_searched_for_each_of_its_users(lamina):
    """That would take many minutes."""
    group = Group()
    pv = group.add_pv("disk", area_bytes=16 * MIB)
    long = group.add_volume("long", linear(pv, 0, 1), status=[0] * 1000000 + ["VISIBLE"])
    for number in range(400):
        group.add_volume(f"user{number}", segment("raid1", 1, device_count=253, region_size=8,
                                                  raids=[long] * 506))
    good = group.add_volume("good", linear(pv, 1, 1))
    group.write()
    assert_same(good.fill(), lamina.contents(good))
