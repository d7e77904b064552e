"""FAT12, FAT16, FAT32 and exFAT."""

import calendar
import os
import stat
import struct
from pathlib import Path

import pytest

from harness.ext4 import IMAGE, overwrite, write_files
from harness.samples import TEXT, cat, find, peek, unpack_sample
from harness.tools import assert_same, noise, tool
from harness.trees import (FEATURES, assert_same_tree, check_files, fill_in_guest, kernel_tree,
                           make_tree, tar_tree)

CLUSTER = 512
# In the exFAT sample: what /other holds, and a cluster that is free.
OTHER = b"".join(b"%d\n" % n for n in range(1000, 1200)) * 12
FREE = 5000
MTOOLS = {**os.environ, "LC_ALL": "C.UTF-8", "TZ": "UTC", "MTOOLS_SKIP_CHECK": "1"}
# tar may not set what FAT cannot keep.
PLAIN_TAR = "--no-same-owner --no-same-permissions"
# Two files grow in turns, so that neither is in one piece.
MORE_WORK = """
    for n in 1 2 3 4 5 6; do printf %40000d $n >>one; printf %9000d $n >>other; done
    echo x >read-only; chmod a-w read-only; echo x >grown; truncate --size=70000 grown
    echo x >'deleted name'; rm 'deleted name'
"""


def mtool(name, *arguments):
    tool(name, "-i", IMAGE, *arguments, env=MTOOLS)


def make_fat(files):
    """The files are stored in the order given, from cluster 2 on."""
    write_files(files)
    tool("mkfs.vfat", "-C", "-F", 16, "-s", 1, IMAGE, 4096)
    mtool("mcopy", "-s", *dict.fromkeys(f"tree/{name.split('/')[0]}" for name in files), "::")


def link(cluster, following):
    overwrite(peek(14, 2) * 512 + 2 * cluster, struct.pack("<H", following))


@pytest.mark.datapath
@pytest.mark.parametrize("seed, options, kib", [
    (1, "-F 12 -s 4", 8000), (2, "-F 16 -S 4096 -s 1 -f 1", 20000), (3, "-F 32 -s 1", 40000)])
def test_a_random_tree_comes_out_whole(lamina, seed, options, kib):
    tree = make_tree("tree", seed, crowd=200, without=FEATURES)
    # mtools knows only the first 65,536 characters.
    for path in Path("tree").rglob("😀"):
        tool("rm", "-r", path)
    tree = {name: entry for name, entry in tree.items() if "😀".encode() not in name}
    tool("mkfs.vfat", "-C", "-n", "LABEL", *options.split(), IMAGE, kib)
    mtool("mcopy", "-s", "-m", *sorted(Path("tree").iterdir()), "::")
    check_files(lamina, [IMAGE], tree, ["mode", "owner", "seconds", "nanoseconds"])


@pytest.mark.parametrize("seed, type, command", [
    (5, "vfat", "mkfs.vfat -F 32 -s 1"), (6, "exfat", "mkfs.exfat -c 1K")])
def test_what_linux_wrote_reads_as_linux_sees_it(lamina, guest, seed, type, command):
    make_tree("tree", seed, files=30, crowd=40, without=FEATURES)
    tool("truncate", "--size", "34M" if "-F 32" in command else "8M", IMAGE)
    tool(*command.split(), IMAGE)
    fill_in_guest(guest, IMAGE, "tree", type=type, then=MORE_WORK, tar_options=PLAIN_TAR)
    check_files(lamina, [IMAGE], kernel_tree(guest, IMAGE, "ro", type))


def short_entry(name, case=0, date=0x5021, time=0, attributes=0x20):
    return struct.pack("<11sBB9xHH6x", name, attributes, case, time, date)


def add_odd_entries():
    make_fat({"orphaned long name": b""})
    at = find(b"ORPHAN~1")
    overwrite(at, b"".join([
        short_entry(b"OTHER      "), short_entry(b"BASE    EXT", 0x08),
        short_entry(b"EXT     EXT", 0x10), short_entry(b"\x05\x8e\xe2\xe4    \x9a  ", 0x18),
        short_entry(b"\x8e B\x9c       "), short_entry(b"\xe5ONE       "),
        short_entry(b"LABEL      ", attributes=0x08), short_entry(b"NODATE     ", date=0),
        short_entry(b"LAST       ", date=0xff9f, time=0xbf7d), bytes(32),
        short_entry(b"BEYOND     ")]))


def test_short_names_and_dates(lamina):
    add_odd_entries()
    tree = tar_tree(lamina, [IMAGE])
    assert {name.decode() for name in tree} == {
        "OTHER", "base.EXT", "EXT.ext", "σäΓσ.ü", "Ä B£", "NODATE", "LAST"}
    assert tree[b"NODATE"].seconds == calendar.timegm((1980, 1, 1, 0, 0, 0))
    assert tree[b"LAST"].seconds == calendar.timegm((2107, 12, 31, 23, 59, 58))


def test_linux_agrees_on_short_names_and_dates(lamina, guest):
    add_odd_entries()
    assert_same_tree(tar_tree(lamina, [IMAGE]), kernel_tree(guest, IMAGE, "ro", "vfat"))


def test_lookups_ignore_case_and_know_short_names(lamina):
    make_fat({"Some Folder/Über uns.html": b"found"})
    for path in "/some folder/ÜBER UNS.HTML", "/SOMEFO~1/über uns.html":
        assert cat(lamina, path).text == "found"
    assert "missing" in cat(lamina, "/Some Folder/uber uns.html", status=4).stderr


def test_an_exact_name_comes_before_one_that_is_alike(lamina):
    make_fat({"Long name x": b"first", "Long name Y": b"second"})
    overwrite(find(b"e\0 \0Y\0") + 4, b"X")
    assert cat(lamina, "/Long name X").text == "second"
    assert cat(lamina, "/Long name x").text == "first"


THREE_FILES = {name: noise(10 * CLUSTER, seed) for seed, name in enumerate("ABC")}


@pytest.mark.untrusted
@pytest.mark.parametrize("following, cause", [
    (0, "breaks off"), (0xffff, "breaks off"), (0xfff7, "breaks off"),
    (60000, "breaks off"), (16, "loops"), (12, "loops"), (14, "loops"),
    (4, "crosses"), (22, "crosses"), (24, "crosses"), (30, "crosses")])
def test_a_bad_chain_costs_only_the_rest_of_its_file(lamina, following, cause):
    make_fat(THREE_FILES)
    link(16, following)  # B has clusters 12 to 21.
    assert set(tar_tree(lamina, [IMAGE], status=6)) == {b"A", b"C"}
    result = cat(lamina, "/B", "--salvage", status=6)
    assert cause in result.stderr
    assert_same(result.stdout, THREE_FILES["B"][:5 * CLUSTER].ljust(10 * CLUSTER, b"\0"))


def test_no_cluster_is_given_as_part_of_two_files(lamina):
    make_fat(THREE_FILES)
    overwrite(find(b"C          ") + 26, struct.pack("<H", 2))
    assert set(tar_tree(lamina, [IMAGE], status=6)) == {b"A", b"B"}


def test_a_chain_that_is_longer_than_its_file_is_no_damage(lamina):
    make_fat(THREE_FILES)
    overwrite(find(b"B          ") + 28, struct.pack("<I", 1000))
    assert cat(lamina, "/B").stdout == THREE_FILES["B"][:1000]


@pytest.mark.parametrize("source, target", [(100, 12), (100, 14), (11, 14)])
def test_links_that_no_file_needs_cross_nothing(lamina, source, target):
    """A power cut kept the clearing of a deleted file's link, or of A's old tail, off the disk."""
    make_fat(THREE_FILES)
    link(21, 40)  # B was being lengthened.
    link(source, target)
    assert_same(cat(lamina, "/B").stdout, THREE_FILES["B"])


@pytest.mark.untrusted
def test_loops_of_folders_and_absurd_sizes_are_refused(lamina):
    make_fat({"TOP/LOOP/LOST": b"", "TOP/FILE": b"x", "HUGE": b"y", "ENDLESS/KEPT": b"z"})
    overwrite(find(b"LOOP       ") + 26, struct.pack("<H", 2))
    overwrite(find(b"HUGE       ") + 28, b"\xff" * 4)
    endless = peek(find(b"ENDLESS    ") + 26, 2)
    link(endless, endless)
    assert set(tar_tree(lamina, [IMAGE], status=6)) == {
        b"TOP", b"TOP/FILE", b"TOP/LOOP", b"ENDLESS", b"ENDLESS/KEPT"}


def exfat_set(name):
    return find(b"\xc1\0" + name.encode("utf-16-le")) - 64


def edit_exfat(name, offset, data):
    """Changes a set of three entries, and mends its checksum."""
    at, total = exfat_set(name), 0
    overwrite(at + offset, data)
    for index, byte in enumerate(Path(IMAGE).read_bytes()[at:at + 96]):
        if index not in (2, 3):
            total = ((total << 15 | total >> 1) + byte) & 0xffff
    overwrite(at + 2, struct.pack("<H", total))


def test_exfat_files_with_and_without_chains(lamina):
    tree = tar_tree(lamina, [unpack_sample("exfat")])
    assert sum(name.startswith(b"crowd/") for name in tree) == 12
    assert tree[b"folder"].type == stat.S_IFDIR
    assert cat(lamina, "/FOLDER/Text").stdout == TEXT
    assert cat(lamina, "/other").stdout == OTHER


def exfat_link(cluster, following):
    overwrite(peek(80, 4) * 512 + 4 * cluster, struct.pack("<I", following))


def exfat_clusters(name):
    at = exfat_set(name)
    clusters = [peek(at + 52, 4)]
    image = Path(IMAGE).read_bytes()
    table = memoryview(image)[peek(80, 4) * 512:].cast("I")
    for _ in range((peek(at + 56, 8) - 1) // CLUSTER):
        clusters.append(clusters[-1] + 1 if image[at + 33] & 2 else table[clusters[-1]])
    return clusters


@pytest.mark.parametrize("hides_a_file", [False, True])
def test_exfat_links_of_deleted_files_cross_nothing(lamina, hides_a_file):
    """Linux leaves them in free clusters, and in those that a file without a chain took over."""
    unpack_sample("exfat")
    other, text = exfat_clusters("other"), exfat_clusters("text")
    exfat_link(other[-1], FREE)  # It was being lengthened.
    for source, target in (FREE + 1, 0), (FREE + 2, 5), (text[0], 0), (text[3], 7), (text[-1], 9):
        exfat_link(source, other[target])
    if hides_a_file:
        overwrite(exfat_set("short") + 12, b"\xff\xff")
    else:
        # A new file's cluster is marked as in use, but its entry did not reach the disk.
        exfat_link(exfat_clusters("short")[0], other[11])
        overwrite(exfat_set("short"), b"\5".ljust(32, b"\0") * 3)
    assert_same(cat(lamina, "/other").stdout, OTHER)


@pytest.mark.untrusted
@pytest.mark.parametrize("victim, index, is_hidden", [
    ("one", 3, False), ("one", 3, True), ("one", 0, False), ("text", 3, False),
    ("other", 3, False)])
def test_an_exfat_chain_that_strays_is_caught(lamina, victim, index, is_hidden):
    unpack_sample("exfat")
    other = exfat_clusters("other")
    exfat_link(other[-2], exfat_clusters(victim)[index])
    if is_hidden:
        overwrite(exfat_set(victim) + 12, b"\xff\xff")
    assert "crosses" in cat(lamina, "/other", status=6).stderr
    assert_same(cat(lamina, "/other", "--salvage", status=6).stdout,
                OTHER[:(len(other) - 1) * CLUSTER].ljust(len(OTHER), b"\0"))


def test_exfat_gives_zeros_beyond_the_valid_length(lamina):
    unpack_sample("exfat")
    edit_exfat("text", 40, struct.pack("<Q", 700))
    assert_same(cat(lamina, "/folder/text").stdout, TEXT[:700].ljust(len(TEXT), b"\0"))


@pytest.mark.parametrize("zone, minutes", [(0, 0), (0x80 | 22, 330), (0x80 | 128 - 20, -300)])
def test_exfat_times_are_moved_to_utc(lamina, zone, minutes):
    unpack_sample("exfat")
    edit_exfat("short", 12, struct.pack("<HH", 12 << 11, 40 << 9 | 2 << 5 | 29))
    edit_exfat("short", 21, bytes([157, 0, zone]))
    file = tar_tree(lamina, [IMAGE])[b"short"]
    assert file.seconds == calendar.timegm((2020, 2, 29, 12, 0, 1)) - 60 * minutes
    assert file.nanoseconds == 570000000


@pytest.mark.untrusted
def test_a_damaged_exfat_entry_costs_only_its_file(lamina):
    whole = set(tar_tree(lamina, [unpack_sample("exfat")]))
    overwrite(exfat_set("short") + 12, b"\xff\xff")
    edit_exfat("text", 56, struct.pack("<Q", 2 ** 49))
    overwrite(exfat_set("hard") + 1, b"\x09")
    assert set(tar_tree(lamina, [IMAGE], status=6)) == whole - {
        b"short", b"folder/text", b"folder/inner/hard"}
    assert "checksum" in cat(lamina, "/short", status=6).stderr
    assert cat(lamina, "/short", "--salvage", status=6).text == "short\n"


def test_exfat_needs_one_sound_boot_region(lamina):
    unpack_sample("exfat")
    overwrite(96, b"\x77")
    assert cat(lamina, "/short").text == "short\n"
    overwrite(12 * 512 + 96, b"\x77")
    assert "checksum" in cat(lamina, "/short", status=6).stderr
