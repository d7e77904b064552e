"""Reading md arrays: every shape, and members that must not be believed."""

import copy
import itertools
import json
import os
import struct
from pathlib import Path

import pytest

from harness import KIB, MIB, md, wire
from harness.images import make_luks
from harness.md import make_array
from harness.tools import assert_same, noise, require, tool

PARITY_SHAPES = [(4, 0), *((5, layout) for layout in md.RAID5_LAYOUTS),
                 *((6, layout) for layout in md.RAID6_LAYOUTS)]


def read(lamina, *arguments):
    return lamina.run("read", *arguments).stdout


def refusal(lamina, *arguments, status=6):
    result = lamina.run("read", *arguments, status=status)
    assert not result.stdout
    return result.stderr


@pytest.mark.parametrize("version", ["0.90", "1.0", "1.1", "1.2"])
@pytest.mark.parametrize("level", [md.LINEAR, 0, 1, 5])
def test_members_come_in_any_order(lamina, version, level):
    array = make_array(level, 3, version=version)
    assert_same(read(lamina, "data2", "data0", "data1", "--stack", "md"), array.data)


@pytest.mark.datapath
@pytest.mark.parametrize("level, layout", PARITY_SHAPES)
def test_parity_stands_in_for_any_members(lamina, level, layout):
    array = make_array(level, 5, layout)
    for missing in [(), (0,), (4,), *([(0, 1), (1, 3), (3, 4)] if level == 6 else [])]:
        assert_same(read(lamina, *array.without(*missing)), array.data)
    assert "too few" in refusal(lamina, *array.without(*range(2 + (level == 6))))


@pytest.mark.datapath
@pytest.mark.parametrize("chunk_bytes", [4 * KIB, 256 * KIB])
def test_degraded_array_serves_any_range(lamina, chunk_bytes):
    array = make_array(6, 6, 2, chunk_bytes, 768 * KIB)
    with lamina.serve(*array.without(1, 2), "--read-only") as server, \
            wire.connect(server) as client:
        for offset, length in itertools.product([0, 1, 4095, 250000, MIB + 512],
                                                [1, 512, 9000, 128 * KIB, 700001]):
            assert_same(client.read(offset, length), array.data[offset:offset + length])


@pytest.mark.parametrize("count, layout", [(4, md.NEAR), (3, md.NEAR), (3, md.FAR), (4, 0x301),
                                           (3, md.OFFSET)])
def test_raid10_needs_one_copy_of_everything(lamina, count, layout):
    array = make_array(10, count, layout)
    for missing in [(), *((number,) for number in range(count))]:
        assert_same(read(lamina, *array.without(*missing)), array.data)
    assert "too few" in refusal(lamina, *array.without(*range(2 + (layout == 0x301))))


def unequal_raid0(layout, **fields):
    """Members of 1, 3 and 3 chunks. The second zone starts with the odd chunk 3."""
    array = make_array(0, 3, layout, member_bytes=48 * KIB, **fields)
    chunks = [array.data[at:at + 16 * KIB] for at in range(0, 112 * KIB, 16 * KIB)]
    shares = [[0], [1, 4, 6], [2, 3, 5]] if layout == 1 else [[0], [1, 3, 5], [2, 4, 6]]
    for member, share in zip(array.members, shares):
        member.save(data=b"".join(chunks[number] for number in share) + bytes(4 * KIB))
    return md.Array(b"".join(chunks), array.members)


@pytest.mark.parametrize("layout, word", [(1, "original"), (2, "alternate")])
def test_raid0_of_unequal_members_needs_its_layout(lamina, layout, word):
    array = unequal_raid0(layout, features=md.RAID0_LAYOUT)
    assert_same(lamina.contents(array), array.data)
    array = unequal_raid0(layout)
    assert "--raid0-layout" in refusal(lamina, *array.arguments, status=4)
    assert_same(read(lamina, *array.arguments, "--raid0-layout", word), array.data)


@pytest.mark.parametrize("level", [1, 5])
@pytest.mark.parametrize("changes, others_roles, words", [
    ({"events": 8}, [0, 1, 2], "is stale"),
    ({"events": 9}, [md.FAULTY, 1, 2], "is stale"),
    ({"features": md.REBUILDING}, [0, 1, 2], "partly rebuilt"),
    ({"events": 9, "roles": [0, md.FAULTY, md.FAULTY]}, [md.FAULTY, 1, 2], "used apart"),
    ({"events": 20, "roles": [md.SPARE, 1, 2]}, [md.SPARE, 1, 2], ""),
], ids=["behind", "failed", "rebuilding", "diverged", "spare"])
def test_member_that_is_out_of_date_is_not_believed(lamina, level, changes, others_roles, words):
    array = make_array(level, 3)
    for member in array.members[1:]:
        member.save(roles=others_roles)
    array.members[0].spoil(**changes)
    result = lamina.run("read", *array.arguments)
    assert_same(result.stdout, array.data)
    assert words in result.stderr


def test_member_one_event_behind_has_missed_nothing(lamina):
    array = make_array(5, 3)
    array.members[0].save(events=9)
    assert_same(read(lamina, *array.without(1)), array.data)


@pytest.mark.untrusted
@pytest.mark.parametrize("version", ["0.90", "1.2"])
def test_member_with_a_wrong_checksum_is_left_out(lamina, version):
    array = make_array(1, 2, version=version)
    member = array.members[0]
    member.spoil()
    with open(member.path, "r+b") as file:
        file.seek(member.superblock_offset + 230)
        file.write(b"\1")
    assert_same(lamina.contents(array), array.data)
    assert "checksum" in refusal(lamina, *array.without(1))


def test_member_that_is_cut_short_is_left_out(lamina):
    array = make_array(5, 3)
    os.truncate("data1", 100 * KIB)
    assert_same(lamina.contents(array), array.data)


@pytest.mark.parametrize("level, count, missing, columns", [
    (1, 2, [0], 1), (1, 2, [], 1), (0, 2, [], 2), (5, 3, [1], 2)])
def test_salvage_uses_members_as_far_as_they_go(lamina, level, count, missing, columns):
    array = make_array(level, count)
    for member in array.members:
        os.truncate(member.path, member.data_offset + 64 * KIB)
    lamina.run("read", *array.without(*missing), status=6)
    result = lamina.run("read", *array.without(*missing), "--salvage", status=6)
    assert_same(result.stdout, array.data[:columns * 64 * KIB].ljust(len(array.data), b"\0"))


def test_old_superblock_of_a_big_endian_machine(lamina):
    array = make_array(5, 3, version="0.90")
    for member in array.members:
        image = bytearray(Path(member.path).read_bytes())
        words = list(struct.unpack_from("<1024I", image, member.superblock_offset))
        words[39], words[40] = words[40], words[39]
        struct.pack_into(">1024I", image, member.superblock_offset, *words)
        Path(member.path).write_bytes(image)
    assert_same(read(lamina, *array.without(0)), array.data)


def test_replacement_counts_only_when_it_is_finished(lamina):
    array = make_array(5, 3)
    for member in array.members:
        member.save(roles=[0, 1, 2, 0])
    new = copy.copy(array.members[0])
    new.save(path="new", number=3, features=md.REPLACEMENT)
    assert_same(read(lamina, "new", *array.without(0, 1)), array.data)
    new.spoil(features=md.REPLACEMENT | md.REBUILDING)
    assert_same(read(lamina, "new", *array.without(1)), array.data)


def test_two_copies_of_a_member_are_refused_unless_one_is_newer(lamina):
    array = make_array(1, 2)
    twin = copy.copy(array.members[0])
    twin.spoil(path="twin")
    assert "twin and data0 are the same member" in refusal(lamina, "twin", *array.arguments)
    twin.save(events=9)
    assert_same(read(lamina, "twin", *array.arguments), array.data)


def test_split_brain_with_no_newer_side_is_refused(lamina):
    array = make_array(1, 2)
    array.members[0].save(roles=[0, md.FAULTY])
    array.members[1].spoil(roles=[md.FAULTY, 1])
    assert "split brain" in refusal(lamina, *array.arguments)
    assert_same(read(lamina, *array.without(1)), array.data)


@pytest.mark.datapath
@pytest.mark.parametrize("level, layout", [(1, 0), (5, 2), (6, 2), (10, md.FAR)])
def test_bad_blocks_on_every_member_are_made_good_sector_by_sector(lamina, level, layout):
    array = make_array(level, 4, layout)
    for member in array.members:
        start = 3 + 5 * member.number
        data = bytearray(member.data)
        data[start * 512:(start + 4) * 512] = noise(2048)
        member.save(data=bytes(data), bad_sectors=[(start + 1, 3), (start, 2)])
    assert_same(lamina.contents(array), array.data)


def test_block_that_is_bad_everywhere_fails_alone(lamina):
    array = make_array(1, 2, bad_sectors=[(8, 8)])
    lamina.run("read", *array.arguments, status=7)
    assert_same(lamina.run("read", *array.arguments, "--salvage", status=6).stdout,
                array.data[:4096] + bytes(4096) + array.data[8192:])


@pytest.mark.parametrize("version", ["0.90", "1.2"])
def test_reshape_is_refused_by_name(lamina, version):
    array = make_array(5, 3, version=version, features=md.RESHAPING)
    assert "reshape" in refusal(lamina, *array.arguments, status=4)


def test_dirty_parity_is_used_only_for_salvage(lamina):
    array = make_array(5, 3, synced=0)
    assert_same(lamina.contents(array), array.data)
    assert "dirty and degraded" in refusal(lamina, *array.without(1))
    salvaged = lamina.run("read", *array.without(1), "--salvage", status=6)
    assert_same(salvaged.stdout, array.data)
    array.members[1].save(bad_sectors=[(0, 1)])
    lamina.run("read", *array.arguments, status=7)


@pytest.mark.parametrize("source", [0, 1])
def test_dirty_mirror_reads_as_the_source_of_its_resync(lamina, source):
    array = make_array(1, 2, synced=0)
    array.members[1 - source].spoil(is_write_mostly=source == 1)
    assert_same(read(lamina, "data1", "data0", "--stack", "md"), array.data)


def test_journal_must_be_there_and_applied(lamina):
    array = make_array(5, 3, layout=5, features=md.HAS_JOURNAL)
    for member in array.members:
        member.save(roles=[0, 1, 2, md.JOURNAL])
    assert "journal is missing" in refusal(lamina, *array.arguments)

    def log(page, parity):
        items = struct.pack("<HHIQI", 0, 0, 8, 0, 0) + struct.pack("<HHIQI", 1, 0, 8, 0, 0)
        record = struct.pack("<4I2Q", 0x6433c509, 0, 1, 52 + 20 * bool(parity), 7, 0) + items
        ring = (record.ljust(4096, b"\0") + page + parity).ljust(MIB, b"\0")
        copy.copy(array.members[0]).save(path="log", number=3, data=ring)

    page, parity = array.data[:4096], array.members[2].data[:4096]
    log(page, parity)
    assert_same(read(lamina, "log", *array.without(0)), array.data)
    for pending in (noise(4096), parity), (page, noise(4096)), (page, b""):
        log(*pending)
        assert "yet to replay" in refusal(lamina, "log", *array.arguments)


def test_arrays_are_told_apart_by_name_or_uuid(lamina):
    home, root = make_array(1, 2, name="home"), make_array(0, 2, name="root")
    images = "root1", "home0", "root0", "home1"
    assert "md=root, md=home" in refusal(lamina, *images, "--stack", "md", status=1)
    assert "no md array called" in refusal(lamina, *images, "--stack", "md=swap", status=4)
    uuid = root.members[0].uuid.hex(":", 4)
    for name, array in ("home", home), ("host:root", root), (uuid, root):
        assert_same(read(lamina, *images, "--stack", f"md={name}"), array.data)
    for name in "md=home", "md=host:home":
        assert_same(read(lamina, *images, "--volume", name), home.data)


def test_members_that_start_like_their_contents_are_still_members(lamina):
    image = make_luks()
    array = make_array(1, 2, version="1.0", data=image.path.read_bytes())
    array.members[0].save(data=array.data[:-512] + noise(512), events=2)
    assert_same(read(lamina, "data0", "data1"), array.data)
    assert_same(read(lamina, "data0", "data1", "--volume", "md=data", *image.arguments[1:]),
                lamina.contents(image))


@pytest.mark.parametrize("outer, inner", [("1.0", "1.2"), ("1.2", "0.90"), ("0.90", "1.1")])
def test_array_inside_an_array_is_not_taken_for_the_outer_one(lamina, outer, inner):
    array = make_array(1, 1, version=inner, name="inner")
    wrapper = make_array(1, 2, version=outer, data=Path("inner0").read_bytes())
    assert_same(lamina.contents(wrapper), wrapper.data)
    assert_same(read(lamina, "data0", "data1", "--stack", "md,md"), array.data)


@pytest.mark.parametrize("level, layout, missing", [
    (0, 0, ()), (1, 0, (0,)), (5, 2, (1,)), (6, 2, (0, 3)), (10, md.FAR, (2,)),
    (10, md.OFFSET, ())])
def test_holes_in_the_members_are_holes_in_the_array(lamina, level, layout, missing):
    size = {1: 4, 5: 12, 0: 16}.get(level, 8) * MIB
    data = bytes(size // 2) + noise(4096) + bytes(size // 2 - 4096)
    array = make_array(level, 4, layout, data=data)
    for member in array.members:
        tool("fallocate", "--dig-holes", member.path)
    with lamina.serve(*array.without(*missing), "--read-only") as server:
        runs = json.loads(tool("nbdinfo", "--map", "--json", server.uri).stdout)
    [run] = [run for run in runs if run["type"] != 3]
    assert run["offset"] <= size // 2 < run["offset"] + run["length"] <= size // 2 + 128 * KIB
    assert run["length"] <= 128 * KIB


@pytest.mark.parametrize("level, layout, missing", [
    (md.LINEAR, 0, ()), (0, 0, ()), (1, 0, (0,)), (4, 0, (1,)), (10, md.FAR, (0,)),
    (10, md.OFFSET, (1,)), (10, md.NEAR, (4,)), (6, 2, (0, 1)), (6, 0, (2, 4)), (6, 4, (3,))])
def test_table_gives_the_same_bytes(lamina, level, layout, missing):
    array = make_array(level, 5, layout)
    table = lamina.run("table", *array.without(*missing)).stdout
    assert_same(lamina.run("read", "--table", "-", input=table).stdout, array.data)


@pytest.mark.unsanitized
def test_table_of_a_wide_raid6_names_its_thousands_of_lines_in_little_memory(lamina):
    array = make_array(6, 48, 2, 4 * KIB, 192 * KIB)
    result = lamina.run("table", *array.arguments, wrapper=[require("time"), "-f", "%M"])
    names = [line.partition(":")[0] for line in result.text.splitlines()]
    assert len(set(names)) == len(names) > 4000
    assert int(result.stderr.split()[-1]) * KIB < 100 * MIB


def test_info_lists_the_members(lamina):
    array = make_array(5, 3, 2)
    array.members[1].save(events=3)
    [layer] = json.loads(lamina.run("info", *array.arguments, "--json").stdout)["layers"]
    assert (layer["level"], layer["name"], layer["missing_devices"]) == ("raid5", "host:data", 1)
    assert layer["size_bytes"] == len(array.data)
    assert [(member["device"], member["role"], member["state"]) for member in layer["members"]] == [
        ("data0", 0, "active"), ("data1", 1, "stale"), ("data2", 2, "active")]


def findings(lamina, *arguments):
    return json.loads(lamina.run("check", *arguments, "--json", status=6).stdout)["findings"]


@pytest.mark.parametrize("level, layout, missing, part", [
    (1, 0, (), "copies"), (10, md.NEAR, (), "copies"), (5, 2, (), "parity"), (6, 8, (), "parity"),
    (6, 2, (2,), "parity")])
def test_check_finds_what_disagrees(lamina, level, layout, missing, part):
    array = make_array(level, 4, layout)
    lamina.run("check", *array.arguments)
    member = array.members[1]
    member.save(data=b"wrong" + member.data[5:])
    found = findings(lamina, *array.without(*missing))
    assert [finding["part"] for finding in found] == ["member"] * len(missing) + [part]
    assert found[-1]["offset_bytes"] == 0 and found[-1]["length_bytes"] <= 128 * KIB


def test_check_names_stale_missing_and_unreadable_members(lamina):
    array = make_array(6, 5, 2)
    array.members[0].spoil(events=2)
    array.members[1].save(bad_sectors=[(40, 1)])
    stale, missing, unreadable = findings(lamina, *array.arguments)
    assert "stale" in stale["message"] and stale["file"] == "data0"
    assert "role 0 is missing" in missing["message"]
    assert "cannot be read" in unreadable["message"] and unreadable["repairable"]
