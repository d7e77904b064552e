"""btrfs, as btrfs-progs makes it."""

import re
import struct
from pathlib import Path

import pytest

from harness import KIB, MIB
from harness.btrfs import SUPERBLOCK, copies_of, dump_tree, edit_block, leaves_of, make_btrfs
from harness.ext4 import IMAGE, overwrite, write_files
from harness.samples import cat
from harness.tools import assert_same, noise, tool
from harness.trees import check_files, make_tree

DATA = noise(300 * KIB + 5)


def damage(offsets):
    for offset in offsets:
        overwrite(offset + 2000, b"damage")


def address_of_data():
    [address] = re.findall(r"extent data disk byte (\d+)", dump_tree("--tree", "fs"))
    return int(address)


@pytest.mark.datapath
@pytest.mark.parametrize("seed, options", [
    (1, "--csum crc32c"),
    (2, "--csum xxhash --nodesize 4096 --data dup"),
    (3, "--csum sha256 --mixed --features ^no-holes,^skinny-metadata,^extref"),
    (4, "--csum blake2 --nodesize 65536 --metadata single"),
])
def test_a_random_tree_comes_out_whole(lamina, seed, options):
    # mkfs.btrfs 6.2 fills holes, copies whole seconds, and miscounts hard links.
    tree = make_tree("tree", seed, crowd=300, without=["holes", "hard_links"])
    make_btrfs(*options.split())
    check_files(lamina, [IMAGE], tree, ["nanoseconds"])


def test_names_with_the_same_hash_are_told_apart(lamina):
    names = ["c6844c95a1a6", "bb933bf21b74"]
    write_files({name: name.encode() for name in names})
    make_btrfs()
    assert dump_tree("--tree", "fs").count(" DIR_ITEM ") == 1
    for name in names:
        assert cat(lamina, name).text == name


def test_a_changed_uuid_is_followed(lamina):
    write_files({"file": DATA})
    make_btrfs()
    tool("btrfstune", "-m", IMAGE)
    assert_same(cat(lamina, "/file").stdout, DATA)


@pytest.mark.untrusted
@pytest.mark.parametrize("checksum", ["crc32c", "xxhash", "sha256", "blake2"])
def test_data_is_verified_and_its_second_copy_is_used(lamina, checksum):
    write_files({"file": DATA, "other": b"other"})
    make_btrfs("--csum", checksum, "--data", "dup")
    first, second = copies_of(address_of_data() + 200 * KIB)
    damage([first, second + 4 * KIB])
    assert_same(cat(lamina, "/file").stdout, DATA)
    damage([second])
    stderr = lamina.run("extract", IMAGE, "--output", "out", status=6).stderr
    assert re.search("/file: .*checksum", stderr)
    assert Path("out/other").read_text() == "other"


@pytest.mark.untrusted
def test_salvage_loses_only_the_sector_that_is_damaged(lamina):
    write_files({"file": DATA})
    make_btrfs()
    damage(copies_of(address_of_data() + 8 * KIB))
    assert_same(cat(lamina, "/file", "--salvage", status=6).stdout,
                DATA[:8 * KIB] + bytes(4 * KIB) + DATA[12 * KIB:])


@pytest.mark.untrusted
def test_a_lost_leaf_costs_only_the_files_in_it(lamina):
    files = {f"file{number}": noise(500, number) for number in range(200)}
    write_files(files)
    make_btrfs("--nodesize", 4096)
    leaves = leaves_of("fs")
    address = [address for address, text in leaves.items() if "EXTENT_DATA" in text][5]
    touched = set(re.findall(r"item \d+ key \((\d+) ", leaves[address]))
    first, second = copies_of(address)
    damage([first])
    lamina.run("extract", IMAGE, "--tar")
    damage([second])
    stderr = lamina.run("extract", IMAGE, "--output", "out", status=6).stderr
    lost = set(re.findall(r"/(file\d+): ", stderr))
    assert len(touched) - 2 <= len(lost) <= len(touched) + 1
    for name in files.keys() - lost:
        assert Path("out", name).read_bytes() == files[name]


@pytest.mark.untrusted
@pytest.mark.parametrize("kind, status", [("DIR_ITEM", 0), ("DIR_INDEX", 6)])
def test_a_name_is_found_if_either_of_its_copies_is_whole(lamina, kind, status):
    write_files({f"file{number}": b"text" for number in range(400)})
    make_btrfs("--nodesize", 4096)
    address, text = next((address, text) for address, text in leaves_of("fs").items()
                         if set(re.findall(r"item \d+ key \(\d+ (\w+)", text)) == {kind})
    damage(copies_of(address))
    assert cat(lamina, re.search(r"name: (\w+)", text)[1]).text == "text"
    assert len(lamina.run("ls", IMAGE, status=status).text.splitlines()) == 400


@pytest.mark.untrusted
def test_data_whose_checksums_are_lost_needs_salvage(lamina):
    write_files({"file": DATA})
    make_btrfs()
    [address] = leaves_of("csum")
    damage(copies_of(address))
    assert not cat(lamina, "/file", status=6).stdout
    result = cat(lamina, "/file", "--salvage", status=6)
    assert result.stderr.count("checksums are lost") == 1
    assert_same(result.stdout, DATA)


@pytest.mark.untrusted
def test_the_second_superblock_needs_salvage(lamina):
    write_files({"file": b"text"})
    make_btrfs()
    damage([SUPERBLOCK])
    assert "--salvage" in cat(lamina, "/file", status=6).stderr
    assert cat(lamina, "/file", "--salvage", status=6).text == "text"


@pytest.mark.untrusted
@pytest.mark.parametrize("field, value, name", [
    (136, 2, "several devices"), (188, 1 << 13, "extent-tree-v2"), (188, 1 << 40, "0x10000000000"),
    (56, 1 << 33, "btrfs-image"), (196, 9, "checksum type 9")])
def test_what_cannot_be_read_is_refused_by_name(lamina, field, value, name):
    make_btrfs(top=None)
    for offset in SUPERBLOCK, 64 * MIB:
        edit_block(offset, lambda block: struct.pack_into("<Q", block, field, value))
    stderr = lamina.run("ls", IMAGE, status=4).stderr
    assert name in stderr and "lamina read" in stderr


@pytest.mark.untrusted
@pytest.mark.parametrize("fault", ["loop", "old child"])
def test_a_node_must_be_the_one_that_its_parent_means(lamina, fault):
    write_files({f"file{number}": b"text" for number in range(40)})
    make_btrfs("--nodesize", 4096)
    root = int(re.search(r"^node (\d+) level 1", dump_tree("--tree", "fs"), re.M)[1])
    field, value = (17, root) if fault == "loop" else (25, 1000)
    for offset in copies_of(root):
        edit_block(offset, lambda block: struct.pack_into("<Q", block, 101 + field, value))
    assert "tree node" in lamina.run("ls", IMAGE, status=6).stderr
