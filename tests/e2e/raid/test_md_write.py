"""Writing md arrays, and refusing to."""

import signal
from pathlib import Path

import pytest

from harness import KIB, md, wire
from harness.images import make_luks
from harness.md import make_array
from harness.tools import assert_same, noise, tool


def snapshot(array):
    return [Path(member.path).read_bytes() for member in array.members]


@pytest.mark.datapath
@pytest.mark.parametrize("level, version",
                         [(md.LINEAR, "1.2"), (0, "1.0"), (1, "0.90"), (1, "1.1")])
def test_write_lands_where_the_layout_says(lamina, level, version):
    array = make_array(level, 3, version=version)
    data = noise(len(array.data), seed=5)
    lamina.run("write", *array.arguments, input=data)
    for member, share in zip(array.members, md.lay_out(level, 0, 3, 16 * KIB, data)):
        assert_same(member.stored_data(), share)
    assert_same(lamina.contents(array), data)


@pytest.mark.datapath
@pytest.mark.parametrize("version", ["0.90", "1.0", "1.2"])
def test_mirror_is_dirty_from_its_first_write_until_it_is_closed(lamina, version):
    array = make_array(1, 2, version=version, features=md.BITMAP)
    before = snapshot(array)

    def states():
        return {(*member.stored_state(), image[member.bitmap_offset + 256] & 7)
                for member, image in zip(array.members, snapshot(array))}

    with lamina.serve(*array.arguments) as server, wire.connect(server) as client:
        client.do(wire.read(0, 512))
        client.do(wire.flush())
        assert snapshot(array) == before
        client.do(wire.write(100, b"new"))
        client.do(wire.zero(4096, 8192))
        assert states() == {(11, False, 7)}
    assert states() == {(12, True, 0)}
    expected = array.data[:100] + b"new" + array.data[103:4096] + bytes(8192) + array.data[12288:]
    for number in 0, 1:
        assert_same(lamina.run("read", *array.without(number)).stdout, expected)


def test_copy_of_a_member_from_before_a_write_is_stale(lamina):
    array = make_array(1, 2)
    lamina.run("write", *array.arguments, input=b"new")
    array.members[0].save()
    assert_same(lamina.contents(array), b"new" + array.data[3:])


def test_mirror_that_was_left_dirty_takes_writes_after_a_repair(lamina):
    array = make_array(1, 2, features=md.BITMAP)
    with lamina.serve(*array.arguments, status=-signal.SIGKILL) as server, \
            wire.connect(server) as client:
        client.do(wire.write(0, b"new"))
        server.stop(signal.SIGKILL)
    with open("data1", "r+b") as file:
        file.seek(md.RESERVED)
        file.write(b"old")
    assert "dirty" in lamina.run("write", *array.arguments, input=b"x", status=2).stderr
    lamina.run("check", *array.arguments, status=6)
    lamina.run("check", *array.arguments, "--repair")
    assert_same(array.members[1].stored_data(), b"new" + array.data[3:])
    lamina.run("write", *array.arguments, input=b"x")


@pytest.mark.parametrize("level, layout, missing, fields, words", [
    (1, 0, (0,), {}, "degraded"),
    (1, 0, (), {"synced": 0}, "dirty"),
    (1, 0, (), {"bad_sectors": [(300, 1)]}, "bad blocks"),
    (5, 2, (), {}, "writes only"),
    (10, md.NEAR, (), {}, "writes only")])
def test_other_arrays_are_read_only_and_say_why(lamina, level, layout, missing, fields, words):
    array = make_array(level, 4, layout, **fields)
    before = snapshot(array)
    assert words in lamina.run("write", *array.without(*missing), input=b"x", status=2).stderr
    with lamina.serve(*array.without(*missing)) as server:
        assert words in server.stderr
    assert snapshot(array) == before


@pytest.mark.parametrize("version", ["0.90", "1.0", "1.2"])
def test_writing_inside_one_member_needs_force(lamina, version):
    image = make_luks()
    array = make_array(1, 2, version=version, data=image.path.read_bytes())
    before = snapshot(array)
    offset = "offset=64K," if version == "1.2" else ""
    Path("table").write_text("0 8 linear data0 256")
    inside = ["data0", "--stack", f"{offset}luks", *image.arguments[1:]]
    ways = [inside, ["data0", "--stack", "offset=128K"], ["--table", "table"]]
    for way in ways + ([] if offset else [["data0", *image.arguments[1:]]]):
        for command in ["write"], ["serve", "--run", "true"]:
            assert "md RAID" in lamina.run(*command, *way, input=b"x", status=1).stderr
    lamina.run("write", "data0", "--stack", "raw", input=b"x", status=1)
    assert snapshot(array) == before
    lamina.run("serve", *inside, "--read-only", "--run", "true")
    lamina.run("write", *inside, "--force", input=b"x")
    assert snapshot(array) != before


def test_last_partition_being_a_member_does_not_bar_the_others(lamina):
    make_array(1, 2, version="0.90")
    Path("disk").write_bytes(bytes(128 * KIB) + Path("data0").read_bytes())
    tool("sfdisk", "disk", input="start=128 size=128\nstart=256 size=512\n")
    lamina.run("write", "disk", "--stack", "partition=1", input=b"x")
    lamina.run("write", "disk", "--stack", "partition=2,offset=4K", input=b"x", status=1)
