"""ext2, ext3 and ext4, as e2fsprogs makes them."""

import os
import re
import shutil
import stat
import struct
from pathlib import Path

import pytest

from harness import KIB, MIB
from harness.ext4 import (IMAGE, LOST_BY_MKFS, block_of, debugfs, make_ext4, overwrite,
                          random_ext4, write_files)
from harness.samples import cat
from harness.tools import assert_same, noise, sha256, tool
from harness.trees import check_files, read_tree, tar_tree

BLOCK = 4096
MAGIC = bytes.fromhex("c03b3998")


@pytest.mark.datapath
@pytest.mark.parametrize("seed, type, options", [
    (1, "ext4", "-b 4096"),
    (2, "ext4", "-b 1024 -O ^64bit,^metadata_csum,meta_bg,^resize_inode"),
    (3, "ext4", "-b 4096 -C 16384 -O bigalloc,ea_inode,large_dir,metadata_csum_seed"),
    (4, "ext4", "-b 65536 -F -N 2048 -O ^has_journal"),
    (5, "ext3", "-b 1024"),
    (6, "ext2", "-b 2048 -I 128 -O ^filetype"),
    (7, "ext4", "-b 4096 -O casefold,fast_commit,orphan_file"),
])
def test_a_random_tree_comes_out_whole(lamina, seed, type, options):
    tree = random_ext4(*options.split(), seed=seed, crowd=300, type=type)
    tool("e2fsck", "-fyD", IMAGE, status=None, errors="replace")
    check_files(lamina, [IMAGE], tree, LOST_BY_MKFS)


def test_small_files_and_folders_inside_their_inodes(lamina):
    write_files({f"folder{size % 3}/{size}": noise(size) for size in (0, 1, 60, 61, 120, 5000)})
    os.symlink("x" * 100, "tree/link")
    make_ext4("-O", "inline_data")
    assert "Size of inline data: 120" in debugfs("stat folder0/120")
    check_files(lamina, [IMAGE], read_tree("tree"), LOST_BY_MKFS)


def test_names_are_found_through_a_hash_tree_of_two_levels(lamina):
    names = [f"{number:0250}" for number in range(600)]
    write_files({f"big/{name}": name.encode() for name in names})
    make_ext4("-b", 1024)
    tool("e2fsck", "-fyD", IMAGE, status=None)
    assert "Indirect levels: 1" in debugfs("htree big")
    for name in names[::100]:
        assert cat(lamina, f"/big/{name}").text == name
    assert "missing" in cat(lamina, "/big/absent", status=4).stderr


def test_a_file_reaches_through_triple_indirect_blocks(lamina):
    os.mkdir("tree")
    with open("tree/far", "wb") as file:
        for offset in 0, 20 * KIB, MIB, 70 * MIB:
            file.seek(offset)
            file.write(noise(3000, offset))
    make_ext4("-b", 1024, type="ext2")
    assert "TIND" in debugfs("stat far")
    assert_same(cat(lamina, "/far").stdout, Path("tree/far").read_bytes())


def test_space_that_was_never_written_reads_as_zeros(lamina):
    write_files({"file": noise(BLOCK)})
    make_ext4("-b", BLOCK)
    debugfs("fallocate file 1 9", f"sif file size {10 * BLOCK}")
    overwrite(block_of("file", 5) * BLOCK, b"left by another file")
    assert_same(cat(lamina, "/file").stdout, noise(BLOCK) + bytes(9 * BLOCK))


def test_large_owners_late_times_and_devices_are_kept(lamina):
    write_files({"file": b""})
    make_ext4()
    debugfs("sif file uid 4000000000", "sif file gid 70000", "sif file mtime_lo 5",
            f"sif file mtime_extra {123456789 << 2 | 1}", "mknod small c 1 3",
            "mknod large b 300 60000")
    tree = tar_tree(lamina, [IMAGE])
    file = tree[b"file"]
    assert file.owner == (4000000000, 70000)
    assert (file.seconds, file.nanoseconds) == (2 ** 32 + 5, 123456789)
    assert (tree[b"small"].type, tree[b"small"].device) == (stat.S_IFCHR, (1, 3))
    assert (tree[b"large"].type, tree[b"large"].device) == (stat.S_IFBLK, (300, 60000))


def test_only_a_folder_with_casefold_ignores_case(lamina):
    write_files({"folded/Grüße": b"found", "exact/Grüße": b"found"})
    make_ext4("-O", "casefold")
    debugfs("sif folded flags 0x40080000")
    assert cat(lamina, "/folded/GRÜSSE").text == "found"
    cat(lamina, "/exact/GRÜSSE", status=4)


@pytest.mark.parametrize("feature, name", [("dirdata", "dirdata"), ("FEATURE_I30", "0x40000000")])
def test_an_unknown_feature_is_refused_by_name(lamina, feature, name):
    make_ext4(top=None)
    debugfs(f"feature {feature}")
    stderr = lamina.run("ls", IMAGE, status=4).stderr
    assert name in stderr and "lamina read" in stderr


def test_encrypted_files_are_reported_and_not_copied(lamina):
    write_files({"plain": b"text", "secret": b"noise", "vault/name": b"noise"})
    make_ext4("-O", "encrypt")
    debugfs("sif secret flags 0x80800", "sif vault flags 0x80800")
    result = lamina.run("extract", IMAGE, "--output", "out", "--salvage", status=6)
    assert sorted(re.findall(r"(/\w+): .*encrypted", result.stderr)) == ["/secret", "/vault"]
    assert Path("out/plain").read_text() == "text"
    assert not Path("out/secret").exists() and not os.listdir("out/vault")
    assert "encrypted" in cat(lamina, "/secret", status=4).stderr


def journal(*transactions, options=""):
    """Each is the new blocks of `file` by their numbers, with None for one that is revoked."""
    commands = [f"jo {options}"]
    for number, blocks in enumerate(transactions):
        written = {block_of("file", at): data for at, data in blocks.items() if data}
        revoked = [block_of("file", at) for at, data in blocks.items() if not data]
        Path(f"blocks{number}").write_bytes(b"".join(written.values()))
        commands.append(" ".join([
            "jw", *(["-r", ",".join(map(str, revoked))] if revoked else []),
            *(["-b", ",".join(map(str, written)), f"blocks{number}"] if written else [])]))
    debugfs(*commands, "jc")


def after_e2fsck():
    shutil.copyfile(IMAGE, "mended.img")
    tool("e2fsck", "-y", "-E", "journal_only", "mended.img", status=None)
    debugfs("dump file mended", image="mended.img")
    return Path("mended").read_bytes()


def journalled_file(features="metadata_csum"):
    write_files({"file": noise(6 * BLOCK)})
    make_ext4("-b", BLOCK, "-O", features)
    return [noise(6 * BLOCK)[at * BLOCK:][:BLOCK] for at in range(6)]


@pytest.mark.untrusted
@pytest.mark.parametrize("features, options, shown", [
    ("^metadata_csum,^64bit", "", "journal_incompat_revoke"),
    ("^metadata_csum", "", "journal_64bit"),
    ("^metadata_csum", "-c", "journal_checksum "),
    ("^64bit", "-c -v 2", "journal_checksum_v2"),
    ("64bit", "-c -v 2", "journal_checksum_v2"),
    ("^64bit", "-c -v 3", "journal_checksum_v3"),
    ("64bit", "-c -v 3", "journal_checksum_v3"),
])
def test_the_journal_is_replayed_in_memory(lamina, features, options, shown):
    old = journalled_file(features)
    a, b, c, escaped = *(noise(BLOCK, seed) for seed in (1, 2, 3)), MAGIC + noise(BLOCK - 4, 4)
    # debugfs puts revoke blocks in a checksum of version 1, and Linux does not.
    revokes = [] if options == "-c" else [{2: None, 3: None}]
    journal({0: a, 1: a, 2: a, 3: a}, *revokes, {1: b, 3: c, 5: escaped}, options=options)
    assert shown in tool("dumpe2fs", "-h", IMAGE).stdout
    before = sha256(IMAGE)
    data = cat(lamina, "/file").stdout
    assert_same(data, a + b + (old[2] if revokes else a) + c + old[4] + escaped)
    assert sha256(IMAGE) == before


def test_metadata_and_the_superblock_are_replayed_too(lamina):
    journalled_file()
    shutil.copyfile(IMAGE, "later.img")
    Path("new").write_bytes(noise(5000, 9))
    debugfs("write new new", "rm file", "feature inline_data", image="later.img")
    old, new = Path(IMAGE).read_bytes(), Path("later.img").read_bytes()
    changed = [at for at in range(0, len(old), BLOCK) if old[at:at + BLOCK] != new[at:at + BLOCK]]
    Path("blocks").write_bytes(b"".join(new[at:at + BLOCK] for at in changed))
    debugfs("jo -c", f"jw -b {','.join(str(at // BLOCK) for at in changed)} blocks", "jc")
    assert set(tar_tree(lamina, [IMAGE])) == {b"lost+found", b"new"}
    assert_same(cat(lamina, "/new").stdout, noise(5000, 9))


def test_a_transaction_without_its_commit_does_not_count(lamina):
    old = journalled_file()
    journal({0: noise(BLOCK, 1)}, {1: noise(BLOCK, 2)}, options="-c")
    overwrite(block_of("<8>", 6) * BLOCK, bytes(BLOCK))
    assert_same(cat(lamina, "/file").stdout, noise(BLOCK, 1) + b"".join(old[1:]))
    assert_same(after_e2fsck(), noise(BLOCK, 1) + b"".join(old[1:]))


def test_the_log_wraps_round_the_journal(lamina):
    old = journalled_file("^metadata_csum")
    journal({0: noise(BLOCK, 1), 1: noise(BLOCK, 2)})
    image, super = Path(IMAGE).read_bytes(), block_of("<8>") * BLOCK
    [length] = struct.unpack_from(">I", image, super + 16)
    for source, target in zip([1, 2, 3, 4], [length - 2, length - 1, 1, 2]):
        start = block_of("<8>", source) * BLOCK
        overwrite(block_of("<8>", target) * BLOCK, image[start:start + BLOCK])
    overwrite(block_of("<8>", 3) * BLOCK, bytes(BLOCK))
    overwrite(super + 28, struct.pack(">I", length - 2))
    assert_same(cat(lamina, "/file").stdout, noise(BLOCK, 1) + noise(BLOCK, 2) + b"".join(old[2:]))


@pytest.mark.untrusted
@pytest.mark.parametrize("features", ["metadata_csum", "^metadata_csum"])
@pytest.mark.parametrize("block", [4, 5, 6], ids=["descriptor", "data", "commit"])
def test_a_damaged_journal_is_refused_unless_salvaging(lamina, features, block):
    old = journalled_file(features)
    journal({0: noise(BLOCK, 1)}, {1: noise(BLOCK, 2)}, options="-c")
    overwrite(block_of("<8>", block) * BLOCK + (17 if block == 6 else 1000), b"damage")
    refusal = cat(lamina, "/file", status=6)
    assert "journal" in refusal.stderr and "--salvage" in refusal.stderr and not refusal.stdout
    salvaged = cat(lamina, "/file", "--salvage", status=6)
    assert "old or inconsistent" in salvaged.stderr
    assert_same(salvaged.stdout, noise(BLOCK, 1) + b"".join(old[1:]))


def test_an_external_journal_matters_only_if_it_needs_recovery(lamina):
    old = journalled_file("^has_journal")
    debugfs("feature has_journal", "ssv journal_dev 0x801", "ssv journal_uuid random")
    assert_same(cat(lamina, "/file").stdout, b"".join(old))
    debugfs("feature needs_recovery")
    for command in ["ls"], ["extract", "--tar"], ["read", "--path", "/file"]:
        assert "another device" in lamina.run(*command, IMAGE, status=4).stderr
        result = lamina.run(*command, IMAGE, "--salvage", status=6)
        assert "old or inconsistent" in result.stderr and result.stdout


@pytest.mark.untrusted
def test_a_damaged_inode_costs_only_its_file(lamina):
    tree = random_ext4("-b", BLOCK, without=["hard_links"])
    victim = next(name for name, entry in tree.items() if entry.size and name.isalnum())
    block, offset = re.search(r"block (\d+), offset (\w+)",
                              debugfs(f"imap {victim.decode()}")).groups()
    overwrite(int(block) * BLOCK + int(offset, 16) + 4, b"\x07")
    rest = tar_tree(lamina, [IMAGE], status=6)
    assert tree.keys() - rest.keys() == {victim}
    assert all(rest[name].digest == entry.digest for name, entry in tree.items() if name != victim)


@pytest.mark.untrusted
def test_a_damaged_block_of_a_folder_costs_only_the_names_in_it(lamina):
    write_files({f"folder/{number:0200}": b"x" for number in range(16)})
    make_ext4("-b", 1024)
    overwrite(block_of("folder", 1) * 1024 + 20, b"damage")
    result = lamina.run("extract", IMAGE, "--output", "out", status=6)
    assert "/folder: " in result.stderr and len(os.listdir("out/folder")) == 12


@pytest.mark.untrusted
def test_salvage_goes_on_past_a_damaged_leaf_of_an_extent_tree(lamina):
    data = b"".join(noise(1024, seed) + bytes(1024) for seed in range(200)) + b"end"
    write_files({"file": data})
    make_ext4("-b", 1024)
    leaves = re.findall(r"\(ETB0\):(\d+), \((\d+)", debugfs("stat file"))
    overwrite(int(leaves[1][0]) * 1024 + 16, b"\x05")
    start, end = (int(leaf[1]) * 1024 for leaf in leaves[1:3])
    assert data.startswith(cat(lamina, "/file", status=6).stdout)
    assert_same(cat(lamina, "/file", "--salvage", status=6).stdout,
                data[:start] + bytes(end - start) + data[end:])
