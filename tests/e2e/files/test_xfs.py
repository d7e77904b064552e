"""XFS, as xfsprogs makes it."""

import re
import struct
from pathlib import Path

import pytest

from harness import KIB, MIB
from harness.ext4 import IMAGE, overwrite
from harness.samples import cat
from harness.tools import assert_same, noise
from harness.trees import tar_tree
from harness.xfs import add_features, make_xfs, number_of, offset_of, xfs_db

SECTOR = 512
INDEX_BLOCK = 32 * 2 ** 30 // 4096


def folder_of(count):
    return {f"name-{number}" + "x" * (number % 40): b"%d" % (number % 7) for number in range(count)}


def rescue(lamina, *options):
    """The names that come out of a damaged image, and the complaints."""
    result = lamina.run("extract", IMAGE, "--output", "out", *options, status=6)
    return {str(path.relative_to("out")) for path in Path("out").rglob("*")}, result.stderr


@pytest.mark.datapath
@pytest.mark.parametrize("options", [
    "-b size=4096",
    "-b size=1024 -n size=4096 -i nrext64=1 -m rmapbt=1",
    "-b size=65536 -i size=2048",
    "-s size=4096 -i sparse=0 -m bigtime=0,reflink=0 -l su=64k",
])
def test_every_form_of_folder_is_listed_and_searched(lamina, options):
    folders = {f"of-{count}": folder_of(count) for count in (0, 3, 40, 300, 700)}
    data = noise(300 * KIB + 1)
    make_xfs(*options.split(), size_mib=1024 if "65536" in options else 256,
             contents={**folders, "data": data, "link": "data"})
    assert set(tar_tree(lamina, [IMAGE])) == {b"data", b"link", *(
        f"{folder}/{name}".rstrip("/").encode() for folder in folders
        for name in ["", *folders[folder]])}
    for folder, files in folders.items():
        for name in list(files)[::len(files) // 2 + 1]:
            assert cat(lamina, f"/{folder}/{name}").stdout == files[name]
        cat(lamina, f"/{folder}/absent", status=4)
    for name in "data", "link":
        assert_same(cat(lamina, name).stdout, data)


def test_a_name_is_found_without_reading_the_other_blocks_of_its_folder(lamina):
    files = folder_of(700)
    make_xfs(contents={"big": files})
    overwrite(offset_of("path /big", "dblock 1") + 100, b"damage")
    last = list(files)[-1]
    assert cat(lamina, f"/big/{last}").stdout == files[last]
    cat(lamina, "/big/absent", status=4)


def test_case_is_ignored_only_if_the_file_system_says_so(lamina):
    contents = {"Big": {**folder_of(300), "Name": b"found"}}
    make_xfs("-n", "version=ci", contents=contents)
    assert cat(lamina, "/BIG/nAME").text == "found"
    make_xfs(contents=contents)
    cat(lamina, "/Big/nAME", status=4)


def test_a_changed_uuid_is_followed(lamina):
    make_xfs(contents={"big": folder_of(40)})
    xfs_db("uuid generate")
    assert cat(lamina, "/big/name-0").text == "0"


@pytest.mark.untrusted
@pytest.mark.parametrize("options, bits, name", [
    (["-m", "crc=0"], 0, "version 4"), ([], 0x10, "needsrepair"), ([], 0x200, "zoned"),
    ([], 0x40000000, "0x40000000")])
def test_what_cannot_be_read_is_refused_by_name(lamina, options, bits, name):
    make_xfs(*options)
    if bits:
        add_features(bits)
    stderr = lamina.run("ls", IMAGE, status=4).stderr
    assert name in stderr and "lamina read" in stderr


def test_a_realtime_file_is_reported_and_not_copied(lamina):
    make_xfs(contents={"plain": b"text", "elsewhere": b"noise"})
    xfs_db("path /elsewhere", "write core.realtime 1")
    assert "realtime" in cat(lamina, "/elsewhere", status=4).stderr
    names, stderr = rescue(lamina, "--salvage")
    assert names == {"plain"} and "realtime" in stderr


def test_an_external_log_needs_salvage(lamina):
    Path("log").write_bytes(bytes(16 * MIB))
    make_xfs("-l", "logdev=log", contents={"file": b"text"})
    assert "another device" in cat(lamina, "/file", status=4).stderr
    assert cat(lamina, "/file", "--salvage", status=6).text == "text"


class Log:
    """Writes a log that has gone round, and ends in records that a test chooses."""

    UNMOUNT = [(0x20, struct.pack("<Q", 0x556e))]

    def __init__(self, head):
        self.offset = offset_of("sb 0", "addr logstart")
        self.sectors = number_of("logblocks", "sb 0") * 4096 // SECTOR
        self.uuid = Path(IMAGE).read_bytes()[32:48]
        self.at = 5 * self.sectors + head  # Counted through all the cycles.
        overwrite(self.offset, b"".join(
            struct.pack(">I", 5 if sector < head else 4).ljust(SECTOR, b"\0")
            for sector in range(self.sectors)))

    @staticmethod
    def transaction(sector):
        """It changes the metadata at that sector of the disk."""
        return [(1, b""), (0, struct.pack("<IIII", 0x5452414e, 40, 0, 2)),
                (0, struct.pack("<HHHHqII", 0x123c, 2, 0, 1, sector, 1, 1)), (0, noise(640)),
                (2, b"")]

    def append(self, operations, tail=None, lost=None):
        """Returns the record's place. Its sector number `lost` does not reach the disk."""
        start = self.at
        data = b"".join(struct.pack(">IIBBH", 1, len(region), 0x69, flags, 0) + region
                        for flags, region in operations)
        body = [data[at:at + SECTOR] for at in range(0, len(data), SECTOR)]
        header = struct.pack(
            ">IIIIIIIIIII256sI16sI", 0xfeedbabe, start // self.sectors, 2, len(data),
            *divmod(start, self.sectors), *divmod(tail or start, self.sectors), 0, 0,
            len(operations), b"".join(sector[:4] for sector in body), 1, self.uuid, 32 * KIB)
        for number, sector in enumerate([header, *body]):
            cycle, place = divmod(self.at, self.sectors)
            if number != lost:
                overwrite(self.offset + place * SECTOR,
                          struct.pack(">I", cycle) + sector[4:] if number else sector)
            self.at += 1
        return start


@pytest.mark.untrusted
@pytest.mark.parametrize("head", [5000, -2, -3, -4, -5, -6])
def test_the_logs_head_is_found_wherever_it_is(lamina, head):
    make_xfs(contents={"file": b"text"})
    head %= number_of("logblocks", "sb 0") * 8

    def check(is_clean):
        result = cat(lamina, "/file", status=0 if is_clean else 4)
        assert result.text == "text" if is_clean else "log holds changes" in result.stderr

    log = Log(head)
    change = log.append(Log.transaction(64))
    check(False)
    log.append(Log.UNMOUNT)
    check(True)
    # What follows a write that was lost does not count.
    log.append(Log.transaction(64), lost=2)
    log.append(Log.transaction(64))
    check(True)

    log = Log(head)
    log.append(Log.transaction(64))
    idle = log.append(Log.transaction(0), tail=change)
    check(False)
    log.append(Log.transaction(0), tail=idle)
    check(True)


@pytest.mark.untrusted
def test_a_damaged_log_needs_salvage(lamina):
    make_xfs(contents={"file": b"text"})
    overwrite(offset_of("sb 0", "addr logstart"), noise(2 * SECTOR))
    assert "--salvage" in cat(lamina, "/file", status=6).stderr
    assert cat(lamina, "/file", "--salvage", status=6).text == "text"


@pytest.mark.untrusted
def test_damage_costs_only_what_it_touches(lamina):
    files = folder_of(700)
    make_xfs(contents={"big": files, "good": b"good", "bad": b"bad"})
    in_block = set(re.findall(r'name = "(.*)"', xfs_db("path /big", "dblock 2", "print")))
    for offset in [offset_of("path /big", "dblock 2"), offset_of("path /bad"),
                   offset_of("path /big", f"dblock {INDEX_BLOCK}")]:
        overwrite(offset + 300, b"damage")
    names, stderr = rescue(lamina)
    assert in_block
    assert names == {"big", "good", *(f"big/{name}" for name in files.keys() - in_block)}
    assert sorted(re.findall(r"(/\w+): ", stderr)) == ["/bad", "/big"]
    assert cat(lamina, "/big/name-0").text == "0"


@pytest.mark.untrusted
def test_a_damaged_superblock_is_refused(lamina):
    make_xfs()
    overwrite(57, b"\x01")
    assert "superblock fails its checksum" in lamina.run("ls", IMAGE, status=6).stderr


@pytest.mark.untrusted
def test_loops_and_absurd_sizes_are_refused(lamina):
    make_xfs(contents={"loop": {"back": {}}, "huge": b"x", "wide": folder_of(300), "good": b"good"})
    root = number_of("rootino", "sb 0")
    xfs_db("path /huge", f"write core.size {2 ** 62}")
    xfs_db("path /wide", f"write -d core.size {2 ** 40}")
    xfs_db("path /loop", f"write -d u3.sfdir3.list[0].inumber.i4 {root}")
    names, stderr = rescue(lamina)
    assert "good" in names and "huge" not in names and "loop/back/good" not in names
    assert all(path in stderr for path in ("/huge:", "/wide:", "/loop/back:"))
