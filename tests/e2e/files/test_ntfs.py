"""NTFS. tests/data/files/ntfs.sh says what the sample holds."""

import hashlib
import json
import random
import stat
import struct
from pathlib import Path

import pytest

from harness.ext4 import IMAGE, overwrite
from harness.samples import TEXT, cat, find, peek, unpack_sample
from harness.tools import assert_same, sha256, tool
from harness.trees import (GNU_TAR, check_files, fill_in_guest, kernel_tree, make_tree, tar_tree)

WITHHELD = {"wof": "WOF", "deduplicated": "deduplication", "placeholder": "cloud"}


def make_ntfs(*options, size="8M"):
    tool("truncate", "--size", size, IMAGE)
    tool("mkntfs", "--quiet", "--force", "--fast", *options, IMAGE)


def add_file(name, data):
    Path("source").write_bytes(data)
    tool("ntfscp", IMAGE, "source", name)


def record_of(name):
    data, wanted = Path(IMAGE).read_bytes(), bytes([len(name), 0]) + name.encode("utf-16-le")
    [at] = [at for at in range(0, len(data), 1024)
            if data.startswith(b"FILE", at) and not data[at + 22] & 2 and data[at + 22] & 1
            and wanted in data[at:at + 1024]]
    return at


def attribute_of(name, type):
    at = record_of(name)
    at += peek(at + 20, 2)
    while peek(at, 4) != type:
        at += peek(at + 4, 4)
    return at


def sample_tree(lamina):
    return tar_tree(lamina, [IMAGE], status=6)


def test_what_linux_wrote_reads_as_linux_sees_it(lamina, guest):
    make_tree("tree", 1, files=30, crowd=60, without=["odd_names"])
    make_ntfs(size="16M")
    fill_in_guest(guest, IMAGE, "tree", "sparse", "ntfs3",
                  then="mknod null c 1 300; chown 70000:5 null; echo x >long; truncate -s 1M long")
    tree = kernel_tree(guest, IMAGE, "ro", "ntfs3")
    tree[b"null"].device = 1, 300  # Linux 6.12 writes it, and does not read it back.
    for entry in tree.values():
        entry.xattrs = {key: value for key, value in entry.xattrs.items()
                        if key.startswith("user.")}
    check_files(lamina, [IMAGE], tree, ["holes"])


def test_a_random_tree_that_ntfs_3g_compressed_comes_out_whole(lamina, guest):
    """Linux 6.12 cannot be the judge: tar hangs in its ntfs3 on this image."""
    tree = make_tree("tree", 3, files=30, without=["odd_names", "xattrs", "fifos"])
    tool("tar", "--create", *GNU_TAR, "--file", "fill.tar", "--directory", "tree", ".")
    make_ntfs("--enable-compression", size="16M")
    guest.run(f"""
        modprobe fuse; mkdir -p /run/mount; copy {IMAGE} /run/image; defer rm -f /run/image
        ntfs-3g -o no_detach,compression,big_writes /run/image /run/mount &
        until mountpoint -q /run/mount; do kill -0 $!; sleep 0.1; done
        finish() {{ ! mountpoint -q /run/mount || umount /run/mount; wait; }}; defer finish
        tar --extract --file fill.tar --directory /run/mount
        finish; copy /run/image {IMAGE}
    """)
    check_files(lamina, [IMAGE], tree, ["mode", "owner", "nanoseconds"])


@pytest.mark.parametrize("options", ["-c 512", "-c 65536 -s 4096", "-c 2097152"])
def test_every_size_of_cluster(lamina, options):
    make_ntfs(*options.split(), size="200M")
    files = {"small": b"inside its record", "large": TEXT * 100}
    for name, data in files.items():
        add_file(name, data)
        assert_same(cat(lamina, name).stdout, data)
    assert set(tar_tree(lamina, [IMAGE])) == {b"small", b"large"}


@pytest.mark.datapath
def test_compressed_sparse_and_resident_files(lamina):
    before = sha256(unpack_sample("ntfs"))
    mixed = (TEXT + random.Random(1).randbytes(251) * 40
             + bytes(random.Random(2).choices(b"abcdefgh", k=5000))).ljust(100000, b"\0") + b"end"
    tree = sample_tree(lamina)
    for name, data in {b"packed/long": b"0123456789" * 300000, b"packed/mixed": mixed,
                       b"packed/unit": TEXT[:12000], b"folder/text": TEXT, b"fetched": TEXT,
                       b"short": b"short\n"}.items():
        assert tree[name].digest == hashlib.sha256(data).hexdigest(), name
    assert tree[b"sparse"].size > 300 * 4096 and tree[b"sparse"].allocated < 100000
    assert cat(lamina, "/sparse").stdout.endswith(bytes(100000) + b"block 300\n")
    assert cat(lamina, "/short").stderr == ""
    assert sha256(IMAGE) == before


def test_a_compressed_unit_in_two_places(lamina):
    unpack_sample("ntfs")
    at, used_at = attribute_of("unit", 0x80), record_of("unit") + 24
    count, first, elsewhere = peek(at + 73, 1), peek(at + 74, 2), 3000
    overwrite(elsewhere * 1024, Path(IMAGE).read_bytes()[(first + 2) * 1024:][:count * 1024])
    overwrite((first + 2) * 1024, bytes(1024))
    runs = struct.pack("<BBhBBhBB6x", 0x21, 2, first, 0x21, count - 2, elsewhere - first, 1,
                       16 - count)
    overwrite(at + 72, runs + b"\xff" * 4)
    overwrite(at + 4, struct.pack("<I", 88))
    overwrite(used_at, struct.pack("<I", peek(used_at, 4) + 8))
    assert_same(cat(lamina, "/packed/unit").stdout, TEXT[:12000])


def test_links_and_nodes(lamina):
    unpack_sample("ntfs")
    tree = sample_tree(lamina)
    for name in b"link", b"linux-link", b"windows-link":
        assert tree[name].target == b"folder/text"
    assert tree[b"folder/inner/junction"].target == b"./../../Folder"
    assert cat(lamina, "/folder/inner/junction/TEXT").stdout == TEXT
    assert tree[b"short"].names == (b"folder/inner/hard", b"short")
    assert tree[b"fifo"].type == stat.S_IFIFO
    assert (tree[b"null"].type, tree[b"null"].device) == (stat.S_IFCHR, (1, 3))
    assert (tree[b"disk"].type, tree[b"disk"].device) == (stat.S_IFBLK, (8, 300))


def test_short_names_are_found_but_not_listed_and_ntfs_own_files_neither(lamina):
    unpack_sample("ntfs")
    files = {file["name"]: file
             for file in json.loads(lamina.run("ls", IMAGE, "--json").stdout)["files"]}
    assert files["A long name.txt"]["links"] == 1
    assert not [name for name in files if "~" in name or "$" in name]
    assert cat(lamina, "/ALONGN~1.TXT").text == "long\n"
    assert "missing" in cat(lamina, "/$MFT", status=4).stderr


@pytest.mark.parametrize("options", [[], ["--salvage"]])
def test_data_that_is_elsewhere_or_encrypted_is_reported_and_never_copied(lamina, options):
    unpack_sample("ntfs")
    overwrite(attribute_of("sparse", 0x10) + 24 + 33, b"\x42")
    result = lamina.run("extract", IMAGE, "--output", "out", *options, status=6)
    for name, word in {**WITHHELD, "sparse": "encrypted"}.items():
        [line] = [line for line in result.stderr.splitlines() if f"/{name}:" in line]
        assert word in line and not Path("out", name).exists()


def test_space_beyond_the_initialised_size_reads_as_zeros(lamina):
    unpack_sample("ntfs")
    overwrite(attribute_of("text", 0x80) + 56, struct.pack("<Q", 1500))
    assert_same(cat(lamina, "/folder/text").stdout, TEXT[:1500].ljust(len(TEXT), b"\0"))


@pytest.mark.untrusted
def test_damage_costs_only_the_files_that_it_touches(lamina):
    unpack_sample("ntfs")
    whole = set(sample_tree(lamina))
    overwrite(attribute_of("text", 0x80) + 40, struct.pack("<2Q", 2 ** 49, 2 ** 49))
    overwrite(record_of("sparse") + 510, b"??")  # A torn write.
    overwrite(record_of("fetched") + 16, b"\x77")  # Used again for another file.
    overwrite(find(b"\x0001234567") - 2, b"\xff\xbf\xff")
    assert whole - set(sample_tree(lamina)) == {
        b"folder/text", b"sparse", b"fetched", b"packed/long"}


@pytest.mark.untrusted
def test_a_damaged_block_of_names_costs_only_those(lamina):
    unpack_sample("ntfs")
    whole, data = set(sample_tree(lamina)), Path(IMAGE).read_bytes()
    overwrite(next(at for at in range(0, len(data), 1024) if data.startswith(b"INDX", at)
                   and b"0\0" * 150 in data[at:at + 1024]), b"gone")
    kept = set(sample_tree(lamina))
    assert 0 < len(whole - kept) < 9 and all(name.startswith(b"crowd/") for name in whole - kept)
    for name in kept:
        if name.startswith(b"crowd/"):
            assert cat(lamina, name.decode()).text == ""


def write_restart_pages(version, flags):
    """As Windows leaves them, with one client that is open."""
    start = -(-find(b"\xff" * 200000) // 4096) * 4096
    size = int(tool("ntfsinfo", "-i", 2, IMAGE).stdout.split("Data size:")[-1].split()[0])
    page = bytearray(4096)
    struct.pack_into("<4sHHQIIHHHH", page, 0, b"RSTR", 30, 9, 0, 4096, 4096, 48, *version[::-1], 1)
    struct.pack_into("<QHHHHIHHQIHH", page, 48, 0, 1, 0xffff, 0, flags, 67 - size.bit_length(), 224,
                     64, size, 0, 48, 64)
    struct.pack_into("<16xHH", page, 112, 0xffff, 0xffff)
    page[510::512] = b"\1" * 8
    overwrite(start, page * 2)


@pytest.mark.parametrize("prepare, cause", [
    (lambda: write_restart_pages((1, 1), flags=2), None),
    (lambda: add_file("hiberfil.sys", b"wake".ljust(4096, b"\0")), None),
    (lambda: write_restart_pages((1, 1), flags=0), "log holds changes"),
    (lambda: write_restart_pages((2, 0), flags=2), "log holds changes"),
    (lambda: add_file("hiberfil.sys", b"HIBR".ljust(4096, b"\0")), "hibernated"),
    (lambda: overwrite(peek(56, 8) * 4096 + 80, b"differs"), "own files are damaged"),
])
def test_a_volume_that_may_be_out_of_date_is_read_only_when_salvaging(lamina, prepare, cause):
    make_ntfs("-c", 4096)
    add_file("file", TEXT)
    prepare()
    if cause:
        assert cause in cat(lamina, "/file", status=4).stderr
    result = cat(lamina, "/file", *(["--salvage"] if cause else []), status=6 if cause else 0)
    assert result.stdout == TEXT
    assert all(line.startswith("lamina: ") for line in result.stderr.splitlines())
