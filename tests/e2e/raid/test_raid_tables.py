"""The raid and mirror lines of a table, and what their metadata devices say."""

import struct
from pathlib import Path

import pytest

from harness import KIB, md, wire
from harness.tools import assert_same, noise, patch

SIZE = 192 * KIB
DATA = noise(SIZE)
CHUNK = 16 * KIB


def table(line):
    Path("table").write_text(f"0 {SIZE // 512} {line}\n")
    return "--table", "table"


def read(lamina, line, *options, status=0):
    return lamina.run("read", *table(line), *options, status=status)


def make_legs(count, level=1, layout=0, **fields):
    for leg, share in enumerate(md.lay_out(level, layout, count, CHUNK, DATA)):
        Path(f"d{leg}").write_bytes(bytes(fields.get("data_offset", 0)) + share)
        md.write_raid_metadata(f"m{leg}", leg, count, SIZE, level, layout, CHUNK, **fields)


RAID1 = "raid raid1 1 0 2 m0 d0 m1 d1"
RAID5 = "raid raid5_ls 1 32 3 m0 d0 m1 d1 m2 d2"


@pytest.mark.parametrize("line", [
    "raid raid0 1 32 2 - d0 - d1",
    "raid raid1 8 0 nosync rebuild 0 write_mostly 1 region_size 128 2 - d0 - d1",
    "raid raid6_nc 1 32 4 - - - d1 - - - d3",
    "raid raid10 6 32 raid10_copies 2 raid10_format offset raid10_use_near_sets 2 - d0 - d1",
    "mirror core 2 128 nosync 2 d0 0 d1 8",
    "mirror disk 2 m0 128 2 d0 0 d1 0 2 handle_errors keep_log",
    "unstriped 2 8 1 d0 16"])
def test_line_prints_as_it_was_written(lamina, line):
    for name in "d0", "d1", "d3", "m0":
        Path(name).write_bytes(bytes(3 * SIZE))
    assert lamina.run("table", *table(line)).text.endswith(f" 384 {line}\n")


@pytest.mark.untrusted
@pytest.mark.parametrize("line, words", [
    ("raid raid7 1 32 2 - d0 - d1", "RAID type"),
    ("raid raid5_ls 1 24 2 - d0 - d1", "power of two"),
    ("raid raid6_zr 1 32 3 - d0 - d1 - -", "members"),
    ("raid raid5_ls 1 256 3 - d0 - d1 - -", "multiple of 512"),
    ("raid raid1 2 0 rebuild 1 2 - d0 - d1", "between an option and its value"),
    ("raid raid1 3 0 rebuild 2 2 - d0 - d1", "count of legs"),
    ("raid raid1 1 0 2 m0 - - d1", "no data device"),
    ("raid raid5_ls 3 32 delta_disks 1 2 - d0 - d1", "reshape"),
    ("raid raid0 1 32 2 - d0 - -", "too few"),
    ("raid raid5_ls 1 32 2 m0 d0 m1 d1", "superblock has level 1"),
    ("mirror userspace 1 8 2 d0 0 d1 0", "neither core nor disk"),
    ("mirror core 1 9 2 d0 0 d1 0", "power of two")])
def test_bad_line_is_refused(lamina, line, words):
    make_legs(2)
    result = read(lamina, line, status=None)
    assert result.status and words in result.stderr


@pytest.mark.parametrize("own, others, words", [
    ({"events": 9}, {"failed": 1}, "is stale"), ({"events": 5}, {}, "is stale"),
    ({"rebuilt": 8}, {}, "partly rebuilt"), ({"events": 9, "failed": 6}, {"failed": 1}, "apart"),
    (None, {}, "no superblock")])
@pytest.mark.parametrize("line, level, layout", [
    ("raid raid1 1 0 3 m0 d0 m1 d1 m2 d2", 1, 0), (RAID5, 5, 2)])
def test_superblocks_show_which_leg_not_to_believe(lamina, line, level, layout, own, others, words):
    make_legs(3, level, layout, **others)
    Path("d0").write_bytes(noise(SIZE, seed=1))
    Path("m0").write_bytes(bytes(64 * KIB))
    if own:
        md.write_raid_metadata("m0", 0, 3, SIZE, level, layout, CHUNK, **own)
    result = read(lamina, line)
    assert_same(result.stdout, DATA)
    assert words in result.stderr
    assert words in lamina.run("check", *table(line), status=6).text


def test_data_starts_where_a_reshape_has_left_it(lamina):
    make_legs(3, 5, 2, data_offset=32 * KIB)
    assert_same(read(lamina, RAID5.replace("m1 d1", "- -")).stdout, DATA)


def test_unsafe_parity_arrays_are_refused(lamina):
    make_legs(3, 5, 2)
    assert "is leg 1" in read(lamina, "raid raid5_ls 1 32 3 m1 d1 m0 d0 m2 d2", status=6).stderr
    make_legs(3, 5, 2, flags=1)
    assert "reshape" in read(lamina, RAID5, status=4).stderr
    make_legs(3, 5, 2, synced=0)
    degraded = RAID5.replace("m1 d1", "- -")
    assert "dirty and degraded" in read(lamina, degraded, status=6).stderr
    assert_same(read(lamina, degraded, "--salvage", status=6).stdout, DATA)


def mark_regions(bits):
    for name in "m0", "m1", "m2":
        patch(name, 4 * KIB + 256, bytes([bits]))


def test_parity_of_a_region_that_was_being_written_is_not_used(lamina):
    """A crash leaves dm-raid's superblocks clean. Only its bitmap tells."""
    make_legs(3, 5, 2)
    mark_regions(0b10)
    degraded = RAID5.replace("m1 d1", "- -")
    assert_same(read(lamina, RAID5).stdout, DATA)
    with lamina.serve(*table(degraded), "--read-only") as server, wire.connect(server) as client:
        failed = set()
        for start in range(0, SIZE, CHUNK):
            reply = client.ask(wire.read(start, CHUNK))
            assert reply.error or reply.data == DATA[start:start + CHUNK]
            failed |= {start // 2 // md.REGION} if reply.error else set()
        assert failed == {1} and "--salvage" in server.stderr
    assert_same(read(lamina, degraded, "--salvage", status=6).stdout, DATA)
    assert "being written" in lamina.run("check", *table(degraded), status=6).text
    Path("m1").write_bytes(bytes(md.RESERVED))
    assert "being written" in read(lamina, RAID5, status=7).stderr


@pytest.mark.parametrize("bits, failed", [(0xff, 0b10), (0b11111100, 0)],
                         ids=["ran degraded", "past the end"])
def test_bits_that_linux_keeps_for_other_reasons_are_ignored(lamina, bits, failed):
    make_legs(3, 5, 2, failed=failed)
    mark_regions(bits)
    result = read(lamina, RAID5.replace("m1 d1", "- -"))
    assert (result.stdout, result.stderr) == (DATA, "")


@pytest.mark.datapath
def test_raid1_is_marked_while_it_is_written(lamina):
    def states():
        return {struct.unpack_from("<16xQ16xQ4072xQ224xB", Path(name).read_bytes())
                for name in ("m0", "m1")}

    make_legs(2)
    with lamina.serve(*table(RAID1)) as server, wire.connect(server) as client:
        client.do(wire.write(0, b"new"))
        assert states() == {(11, 0, 11, 255)}
    assert states() == {(12, md.CLEAN, 12, 0)}
    assert Path("d0").read_bytes() == Path("d1").read_bytes() == b"new" + DATA[3:]


def test_raid0_is_written_in_stripes(lamina):
    make_legs(3, 0)
    data = noise(SIZE, seed=1)
    lamina.run("write", *table("raid raid0 1 32 3 - d0 - d1 - d2"), input=data)
    assert [Path(f"d{leg}").read_bytes() for leg in range(3)] == md.lay_out(0, 0, 3, CHUNK, data)


@pytest.mark.parametrize("line, fields, words", [
    (RAID1, {"synced": 0}, "dirty"), (RAID1, {"failed": 2}, "stale"),
    ("raid raid1 1 0 2 m0 d0 - -", {}, "missing"),
    ("mirror disk 2 log 128 2 d0 0 d1 0", {}, "out of sync"),
    ("mirror core 1 128 2 d0 0 - 0", {}, "missing")])
def test_mirror_that_is_not_whole_and_clean_is_read_only(lamina, line, fields, words):
    make_legs(2, **fields)
    md.write_mirror_log("log", 3, 0b101)
    assert words in lamina.run("write", *table(line), input=b"x", status=2).stderr
    assert Path("d0").read_bytes() == DATA


def test_mirror_believes_other_legs_only_where_they_are_in_sync(lamina):
    make_legs(2)
    Path("d1").write_bytes(DATA[:64 * KIB] + noise(64 * KIB, seed=1) + DATA[128 * KIB:])
    md.write_mirror_log("log", 3, 0b101)

    def with_failing_region(number):
        lines = (f"first: {128 * region} 128 "
                 + ("error" if region == number else f"linear d0 {128 * region}")
                 for region in range(3))
        Path("table").write_text("\n".join([*lines, "0 384 mirror disk 2 log 128 2 first 0 d1 0"]))
        return lamina.run("read", "--table", "table", status=None)

    assert_same(with_failing_region(0).stdout, DATA)
    assert with_failing_region(1).status == 7
    for log in "disk 2 log 128", "core 1 128", "disk 2 - 128":
        assert "first leg is missing" in read(lamina, f"mirror {log} 2 - 0 d1 0", status=6).stderr
    lamina.run("check", *table("mirror disk 2 log 128 2 d0 0 d1 0"), "--repair")
    assert_same(read(lamina, "mirror disk 2 log 128 2 - 0 d1 0").stdout, DATA)


@pytest.mark.datapath
def test_mirror_logs_its_writes(lamina):
    make_legs(2)
    md.write_mirror_log("log", 3, 0b111)
    with lamina.serve(*table("mirror disk 2 log 128 2 d0 0 d1 0")) as server, \
            wire.connect(server) as client:
        client.do(wire.write(0, b"new"))
        assert Path("log").read_bytes()[1024] & 1 == 0
    assert Path("log").read_bytes()[1024] & 7 == 7
    assert Path("d0").read_bytes() == Path("d1").read_bytes() == b"new" + DATA[3:]
