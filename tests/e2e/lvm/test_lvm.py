"""Finding a logical volume: labels, copies of the metadata, and which disks belong together."""

import itertools
import json
import os
import shutil

import pytest

from harness import KIB, wire
from harness.images import make_sparse
from harness.lvm import IGNORED, Group, linear, segment, striped
from harness.refusal import DAMAGED, UNSUPPORTED, USAGE, refused
from harness.tools import assert_same, noise

EXTENT = 64 * KIB


def one_disk(name="vg", path="disk", seed=0, **options):
    group = Group(name, seed=seed)
    root = group.add_volume("root", linear(group.add_pv(path, **options), 2, 3))
    group.write()
    return group, group.pvs[0], root, root.fill()


def three_disks(**options):
    group = Group("my-vg")
    a, b, c = group.add_pv("a"), group.add_pv("b", **options), group.add_pv("c", **options)
    volumes = [
        group.add_volume("on-a", linear(a, 9, 2), linear(a, 0, 1)),
        group.add_volume("on-b", linear(b, 0, 2)),
        group.add_volume("mixed", striped([(c, 0), (a, 1), (b, 2)], 6, 4 * KIB), linear(c, 7, 1),
                         striped([(b, 8), (c, 8)], 2, 32 * KIB)),
    ]
    group.write()
    return group, volumes, [volume.fill() for volume in volumes]


def findings(lamina, *arguments):
    result = lamina.run("check", *arguments, "--json", status=DAMAGED)
    return [finding["message"] for finding in json.loads(result.text)["findings"]]


@pytest.mark.parametrize("areas", [0, 1, 2])
def test_disks_in_any_order(lamina, areas):
    _, volumes, contents = three_disks(areas=areas)
    for order in itertools.permutations("abc"):
        assert_same(lamina.run("read", *order, *volumes[2].stack).stdout, contents[2])
    lamina.run("check", *volumes[2].arguments)


@pytest.mark.datapath
def test_writing_changes_only_the_volume(lamina):
    group, volumes, contents = three_disks(areas=2)
    data = noise(volumes[2].size_bytes)
    before = [pv.path.read_bytes() for pv in group.pvs]
    lamina.run("write", *volumes[2].arguments, input=data)
    assert_same(volumes[2].read(), data)
    volumes[2].write(contents[2])
    assert [pv.path.read_bytes() for pv in group.pvs] == before


def test_table_has_the_names_and_lines_of_lvm2(lamina):
    _, volumes, contents = three_disks()
    table = lamina.run("table", "a", "b", "c", *volumes[2].stack)
    assert table.text.splitlines() == ["my--vg-mixed: 0 768 striped 3 8 c 128 a 256 b 384",
                                       "my--vg-mixed: 768 128 linear c 1024",
                                       "my--vg-mixed: 896 256 striped 2 64 b 1152 c 1152"]
    assert_same(lamina.run("read", "--table", "-", input=table.stdout).stdout, contents[2])


def test_info(lamina):
    group, volumes, _ = three_disks()
    [layer] = json.loads(lamina.run("info", "a", "c", *volumes[0].stack, "--json").text)["layers"]
    assert (layer["name"], layer["group"], layer["group_uuid"], layer["size_bytes"]) == (
        "on-a", "my-vg", group.uuid, 3 * EXTENT)
    assert [pv["image"] for pv in layer["physical_volumes"]] == ["a", None, "c"]


def test_zero_and_error_segments(lamina):
    group = Group()
    volume = group.add_volume("v", linear(group.add_pv("disk"), 0, 1), segment("zero", 1),
                              segment("error", 1))
    group.write()
    with lamina.serve(*volume.arguments) as server, wire.connect(server) as client:
        client.do(wire.write(0, noise(2 * EXTENT)))
        assert_same(client.read(0, 2 * EXTENT), noise(2 * EXTENT)[:EXTENT] + bytes(EXTENT))
        assert client.ask(wire.read(2 * EXTENT, 512)).error == wire.Error.EIO


@pytest.mark.parametrize("sector", [0, 3])
def test_label_in_any_of_the_first_sectors(lamina, sector):
    _, pv, root, contents = one_disk()
    pv.write_label(sector)
    assert_same(lamina.contents(root), contents)


@pytest.mark.parametrize("head_bytes", [1, 100, None])
def test_text_that_wraps_round_the_ring(lamina, head_bytes):
    group, pv, root, contents = one_disk()
    pv.write_area(0, group.text(), pv.area_bytes - (head_bytes or len(group.text())))
    assert_same(lamina.contents(root), contents)


def test_text_as_people_and_old_versions_lay_it_out(lamina):
    group, pv, root, contents = one_disk()
    group.section["description"] = 'a "quoted" \\ # {'
    text = group.text().replace(b" = ", b"=").replace(b"\n", b" # a } comment\r\n\t")
    pv.write_area(0, b"# first\nratio = 0.5 below = -1 bare = word none = []\n" + text)
    assert_same(lamina.contents(root), contents)


def test_newest_copy_wins_and_check_names_the_old(lamina):
    group, volumes, contents = three_disks()
    logical = group.section["logical_volumes"]
    logical["on-a"], logical["on-b"] = logical["on-b"], logical["on-a"]
    group.write([group.pvs[1]])
    for order in "abc", "bca", "cab":
        assert_same(lamina.run("read", *order, *volumes[0].stack).stdout, contents[1])
    assert [message[:20] for message in findings(lamina, *"abc", *volumes[0].stack)] == [
        "a has old metadata o", "c has old metadata o"]


def test_ignored_area_does_not_count(lamina):
    group, pv, root, contents = one_disk(areas=2)
    group.section.update(seqno=9, logical_volumes={})
    pv.write_area(0, group.text(), flags=IGNORED)
    assert_same(lamina.contents(root), contents)
    lamina.run("check", *root.arguments)


@pytest.mark.untrusted
@pytest.mark.parametrize("area", [0, 1])
@pytest.mark.parametrize("offset_bytes", [30, 520], ids=["header", "text"])
def test_one_sound_copy_is_enough(lamina, area, offset_bytes):
    _, pv, root, contents = one_disk(areas=2)
    pv.put(pv.areas[area] + offset_bytes, b"\xff")
    assert_same(lamina.contents(root), contents)
    lamina.run("write", *root.arguments, input=contents)
    [message] = findings(lamina, *root.arguments)
    assert f"offset {pv.areas[area]} " in message and "fails its checksum" in message
    pv.put(pv.areas[1 - area] + offset_bytes, b"\xff")
    refused(lamina, DAMAGED, "fails its checksum", "read", *root.arguments)


def test_older_copy_is_not_written_through_if_the_newer_is_damaged(lamina):
    group, pv, root, contents = one_disk(areas=2)
    group.section["seqno"] += 1
    pv.write_area(0, group.text())
    pv.put(pv.areas[0] + 520, b"\xff")
    assert_same(lamina.contents(root), contents)
    assert "may be newer" in lamina.run("write", *root.arguments, input=b"x", status=None).stderr
    assert_same(root.read(), contents)


def test_copies_that_disagree_are_refused(lamina):
    group, volumes, _ = three_disks()
    del group.section["logical_volumes"]["on-b"]
    group.pvs[0].write_area(0, group.text())
    for order in "abc", "cba":
        refused(lamina, DAMAGED, "have different metadata", "read", *order, *volumes[0].stack)


def test_missing_disks_stop_only_what_needs_them(lamina):
    group, volumes, contents = three_disks()
    assert_same(lamina.run("read", "a", *volumes[0].stack).stdout, contents[0])
    lamina.run("write", "b", *volumes[1].stack, input=contents[1])
    message = refused(lamina, UNSUPPORTED, "is missing", "read", "a", *volumes[2].stack).stderr
    assert [pv.uuid in message for pv in group.pvs] == [False, True, True]


def test_disk_with_a_damaged_label_counts_as_missing(lamina):
    group, volumes, contents = three_disks()
    group.pvs[1].put(600, b"\xff")
    result = lamina.run("read", *volumes[0].arguments)
    assert result.stdout == contents[0] and "label fails its checksum" in result.stderr
    lamina.run("read", *volumes[1].arguments, status=UNSUPPORTED)


def test_disk_that_is_cut_short(lamina):
    group, volumes, contents = three_disks()
    with open("b", "r+b") as file:
        file.truncate(group.pvs[1].start_bytes + 2 * EXTENT)
    assert_same(lamina.contents(volumes[1]), contents[1])
    refused(lamina, DAMAGED, "b is cut short", "read", *volumes[2].arguments)


@pytest.mark.parametrize("images", ["abc", "ac"], ids=["cut", "missing"])
def test_salvage_gives_the_extents_that_are_there(lamina, images):
    group, volumes, contents = three_disks()
    b = group.pvs[1]
    start_bytes = b.start_bytes + (3 * EXTENT if "b" in images else 0)
    b.put(start_bytes, bytes(b.size_bytes - start_bytes))
    expected = volumes[2].read()
    os.truncate("b", start_bytes)
    assert "--salvage" in lamina.run("read", *images, *volumes[2].stack, status=None).stderr
    result = lamina.run("read", *images, "--volume", "my-vg/mixed", "--salvage", status=DAMAGED)
    assert_same(result.stdout, expected)
    assert f"unreadable: {32 * KIB} bytes at offset {7 * EXTENT}" in result.stderr
    assert_same(lamina.run("read", *images, *volumes[0].stack, "--salvage").stdout, contents[0])
    refused(lamina, UNSUPPORTED, "is missing", "read", *"ac", *volumes[1].stack, "--salvage")


def test_two_copies_of_a_disk_are_refused(lamina):
    _, volumes, contents = three_disks()
    shutil.copy("b", "clone")
    refused(lamina, USAGE, "b and clone are both", "read", *"abc", "clone", *volumes[1].stack)
    assert_same(lamina.run("read", *"abc", "clone", *volumes[0].stack).stdout, contents[0])


def test_disk_that_has_left_for_another_group_is_not_used(lamina):
    group, volumes, _ = three_disks()
    _, _, root, contents = one_disk("other", "b", uuid=group.pvs[1].uuid)
    refused(lamina, UNSUPPORTED, "now belongs to the group other", "read", *volumes[1].arguments)
    assert_same(lamina.run("read", *"abc", *root.stack).stdout, contents)


def test_disk_without_metadata_that_two_groups_claim(lamina):
    group, volumes, _ = three_disks(areas=0)
    other = Group("other")
    other.add_pv("d")
    other.add_pv("unused", uuid=group.pvs[1].uuid)
    other.write()
    refused(lamina, USAGE, "b is both my-vg/pv1 and other/pv1", "read", *"abcd", *volumes[1].stack)


def test_two_groups_of_one_name(lamina):
    made = [one_disk(path=path, seed=path) for path in "ab"]
    message = refused(lamina, USAGE, "more than one group", "read", *"ab", "--stack", "lvm=vg/root")
    for group, pv, _, contents in made:
        name = f"lvm={group.uuid}/root"
        assert f"{name} (on {pv.path.name})" in message.stderr
        assert_same(lamina.run("read", *"ab", "--stack", name).stdout, contents)
    refused(lamina, USAGE, "vg/root", "read", *"ab", "--volume", "vg/root")
    listed = json.loads(lamina.run("scan", *"ab", "--json").text)["volumes"][2:]
    assert {lamina.run("read", *"ab", "--volume", volume["name"]).stdout for volume in listed} == {
        contents for *_, contents in made}


def test_check_of_whole_disks_reports_each_thing_once(lamina):
    group, _, _ = three_disks()
    group.write(group.pvs[:1])
    assert [message.split()[:3] for message in findings(lamina, "a", "b")] == [
        ["b", "has", "old"], ["the", "physical", "volume"], ["my-vg/mixed", "cannot", "be"]]


def test_wrong_names_and_disks(lamina):
    one_disk()
    for name in "vg/nothing", "v/root":
        refused(lamina, UNSUPPORTED, f"no logical volume {name}; the volumes are vg/root",
                "read", "disk", "--stack", f"lvm={name}")
    refused(lamina, USAGE, "VG/LV", "read", "disk", "--stack", "lvm=root")
    one_disk(path="bare", areas=0)
    make_sparse("blank", 1000)
    for image, cause in ("bare", "with no metadata"), ("blank", "not an LVM physical volume"):
        refused(lamina, UNSUPPORTED, cause, "read", image, "--stack", "lvm=vg/root")


@pytest.mark.parametrize("status, flags, reason", [
    (["READ", "VISIBLE"], [], "LVM marks it read-only"),
    (["READ", "WRITE"], [], "a hidden part"),
    (["READ", "WRITE", "VISIBLE"], ["MISSING"], "marked as missing"),
])
def test_volumes_that_open_read_only(lamina, status, flags, reason):
    group, pv, root, contents = one_disk()
    root.section["status"], pv.section["flags"] = status, flags
    group.write()
    result = lamina.run("write", *root.arguments, input=b"x", status=None)
    assert result.status and reason in result.stderr
    with lamina.serve(*root.arguments) as server, wire.connect(server) as client:
        assert client.ask(wire.write(0, b"x")).error == wire.Error.EPERM
        assert_same(client.read(0, len(contents)), contents)
        assert reason in server.stderr


def test_exported_group_that_has_an_owner_is_writable(lamina):
    group, _, root, _ = one_disk()
    group.section.update(status=["EXPORTED", "READ"], flags=["WRITE_LOCKED"], system_id="host")
    root.section.update(status=["READ", "VISIBLE"], flags=["WRITE_LOCKED", "FROM_THE_FUTURE"])
    group.write()
    lamina.run("write", *root.arguments, input=b"written")
    assert root.read().startswith(b"written")


def test_pvmove_in_progress_uses_the_side_that_has_the_data(lamina):
    group = Group()
    a, b = group.add_pv("a"), group.add_pv("b")
    move = group.add_volume("pvmove0", *(
        segment("mirror", 2, mirror_count=2, extents_moved=moved, mirrors=[a, at, b, at])
        for at, moved in [(0, 2), (2, 1), (4, 0)]), status=["READ", "WRITE", "PVMOVE", "LOCKED"])
    root = group.add_volume("root", linear(move, 0, 2), linear(move, 2, 4),
                            status=["READ", "WRITE", "VISIBLE", "LOCKED"])
    group.write()
    lamina.run("write", *root.arguments, input=noise(6 * EXTENT))
    assert_same(b.get(b.start_bytes, 2 * EXTENT) + a.get(a.start_bytes + 2 * EXTENT, 4 * EXTENT),
                noise(6 * EXTENT))


def test_many_volumes_and_segments(lamina):
    group = Group(extent_bytes=4 * KIB)
    pv = group.add_pv("disk", 4000, area_bytes=1020 * KIB)
    for number in range(2000):
        group.add_volume(f"v{number}", linear(pv, 2 * number, 1))
    between = group.add_volume("between", *(linear(pv, at, 1) for at in range(3999, 0, -2)))
    group.write()
    contents = between.fill()
    assert_same(lamina.contents(between), contents)
