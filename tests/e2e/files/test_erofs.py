"""EROFS, as this system's mkfs.erofs makes it, and as a newer one did."""

import json
import lzma
import os
import struct
from pathlib import Path

import pytest

from harness.ext4 import IMAGE, overwrite, write_files
from harness.samples import FOLDER, TEXT, cat, find, peek, unpack_sample
from harness.tools import assert_same, noise, tool
from harness.trees import (assert_same_tree, check_files, kernel_tree, make_tree, read_tar,
                           read_tree, tar_tree)

SUPER = 1024
LINES = b"".join(b"this is line %d\n" % number for number in range(15000))
SAMPLES = ["lz4", "lzma", "deflate", "zstd", "chunks"]
SAMPLES_AFTER_LINUX_6_12 = ["48bit", "even", "metabox"]


def make_erofs(*options):
    tool("mkfs.erofs", "--quiet", *options, IMAGE, "tree")


def inode_at(lamina, path):
    [file] = json.loads(lamina.run("ls", IMAGE, "--path", path, "--json").stdout)["files"]
    return peek(SUPER + 40, 4) * 4096 + 32 * int(file["inode"])


@pytest.mark.datapath
@pytest.mark.parametrize("seed, options", enumerate([
    "",
    "-Enoinline_data",
    "-zlz4",
    "-zlz4 -Elegacy-compress",
    "-zlz4hc -C65536 -Eztailpacking",
    "-zlz4 -C16384 -Elegacy-compress -x1",
    "--chunksize=4096",
    "--chunksize=65536 -Eforce-chunk-indexes",
]))
def test_a_random_tree_comes_out_whole(lamina, seed, options):
    tree = make_tree("tree", seed, files=40, crowd=300)
    make_erofs(*options.split())
    check_files(lamina, [IMAGE], tree, ["holes"])


@pytest.mark.parametrize("name", SAMPLES + SAMPLES_AFTER_LINUX_6_12)
def test_what_a_newer_mkfs_made_comes_out_whole(lamina, name):
    tree = read_tar(lzma.decompress((FOLDER / "erofs.tar.xz").read_bytes()))
    check_files(lamina, [unpack_sample(f"erofs-{name}")], tree, ["holes"])


def test_linux_sees_the_same(lamina, guest):
    make_tree("tree", 20, files=30, crowd=100, without=["holes"])
    Path("tree/with-acl").touch()
    os.setxattr("tree/with-acl", "system.posix_acl_access", bytes.fromhex(
        "02000000 01000600ffffffff 02000400d2040000 04000400ffffffff 10000400ffffffff"
        "20000000ffffffff"))
    make_erofs("-zlz4", "-C16384", "-Eztailpacking", "--force-uid=70000")
    for image in [IMAGE] + [unpack_sample(f"erofs-{name}", name) for name in SAMPLES]:
        assert_same_tree(tar_tree(lamina, [image]), kernel_tree(guest, image, "ro", "erofs"),
                         ["holes"])


def test_names_are_found_in_a_folder_of_many_blocks(lamina):
    names = ["!first", "é"] + [f"{number:0200}" for number in range(0, 400, 2)]
    write_files({name: name.encode() for name in names})
    make_erofs()
    for name in names[:2] + names[2::33]:
        assert cat(lamina, f"/{name}").text == name
    for name in " ", f"{101:0200}", "ü":
        assert "missing" in cat(lamina, f"/{name}", status=4).stderr


def test_a_damaged_block_of_names_costs_only_those(lamina):
    names = [f"{number:0199}." for number in range(100)]
    write_files({name: b"x" for name in names})
    make_erofs()
    overwrite(find(names[50].encode()) // 4096 * 4096, bytes(4096))
    kept = tar_tree(lamina, [IMAGE], status=6)
    assert 80 <= len(kept) < 100 and names[50].encode() not in kept
    assert cat(lamina, f"/{names[0]}").text == cat(lamina, f"/{names[99]}").text == "x"


def test_a_block_that_fails_verification_costs_only_its_file(lamina):
    write_files({"a": LINES, "b": b"marker" + noise(500) + LINES, "c": LINES[1:]})
    make_erofs("-zlz4")
    report = tool("veritysetup", "format", IMAGE, "hash").stdout
    root_hash = report.split("Root hash:")[1].split()[0]
    arguments = [IMAGE, "--hash-device", "hash", "--root-hash", root_hash]
    check_files(lamina, arguments, read_tree("tree"))
    overwrite(find(b"marker"), b"M")
    assert set(tar_tree(lamina, arguments, status=6)) == {b"a", b"c"}


def test_a_cluster_that_does_not_unpack_costs_only_itself(lamina):
    data = b"marker" + LINES
    write_files({"file": data, "other": TEXT})
    make_erofs("-zlz4")
    overwrite(find(b"marker") // 4096 * 4096, b"\xff" * 4096)
    assert set(tar_tree(lamina, [IMAGE], status=6)) == {b"other"}
    salvaged = cat(lamina, "/file", "--salvage", status=6).stdout
    assert salvaged[:4096] == bytes(4096)
    assert_same(salvaged[40000:], data[40000:])


@pytest.mark.untrusted
@pytest.mark.parametrize("options", ["-Enoinline_data", "-zlz4", "--chunksize=4096"])
@pytest.mark.parametrize("size", [2 ** 49, 2 ** 63])
def test_an_absurd_size_is_refused(lamina, options, size):
    write_files({"file": TEXT, "other": b"x"})
    make_erofs(options, "-Eforce-inode-extended,nosbcrc")
    overwrite(inode_at(lamina, "/file") + 8, struct.pack("<Q", size))
    assert set(tar_tree(lamina, [IMAGE], status=6)) == {b"other"}


def test_a_folder_that_holds_itself_is_listed_once(lamina):
    write_files({"folder/file": b"x", "folder/loop/inner": b""})
    make_erofs("-Enosbcrc")
    overwrite(find(b"...fileloop") - 12, struct.pack("<Q", peek(SUPER + 14, 2)))
    assert set(tar_tree(lamina, [IMAGE], status=6)) == {b"folder", b"folder/file"}


def test_the_superblock_must_pass_its_checksum(lamina):
    write_files({"file": b"x"})
    make_erofs()
    overwrite(SUPER + 64, b"label")
    assert "checksum" in cat(lamina, "/file", status=6).stderr
    assert cat(lamina, "/file", "--salvage", status=6).text == "x"


def test_what_cannot_be_read_is_refused_by_name(lamina):
    write_files({"file": TEXT})
    Path("blob").touch()
    make_erofs("--chunksize=4096", "--blobdev=blob")
    assert "extra devices" in cat(lamina, "/file", status=4).stderr
    make_erofs("-zlz4", "-C8192", "-Enosbcrc")
    overwrite(SUPER + 84, b"\x21")
    assert "compression algorithm 5" in cat(lamina, "/file", status=4).stderr
    overwrite(SUPER + 82, b"\x01")
    assert "feature 0x10000" in cat(lamina, "/file", status=4).stderr
