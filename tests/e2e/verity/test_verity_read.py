"""Reading and serving verified images."""

import contextlib
import errno
import hashlib
import json
import random
import re
import struct
from pathlib import Path

import pytest

from harness import KIB, MIB, wire
from harness.cases import cases
from harness.disks import luks
from harness.images import make_luks
from harness.stores import NbdStore
from harness.tools import assert_same, noise, patch, require_module, tool
from harness.verity import BLOCK, UUID, flip, make_verified, ruin, veritysetup_format

pytestmark = pytest.mark.untrusted


def connect(server):
    client = require_module("nbd").NBD()
    client.connect_uri(server.uri)
    return client


def assert_fails(client, block):
    with pytest.raises(require_module("nbd").Error) as caught:
        client.pread(BLOCK, block * BLOCK)
    assert caught.value.errnum == errno.EIO


@pytest.mark.parametrize("case", cases("verity"))
def test_reference_image_reads_as_in_the_kernel(lamina, case):
    arguments = [case.unpack(case.image), "--root-hash", case.secret, *case.unpack_options()]
    result = lamina.run("read", *arguments, status=None)
    kind, _, value = case.expect.partition(":")
    if kind == "sha256":
        assert (result.status, hashlib.sha256(result.stdout).hexdigest()) == (0, value)
    elif kind == "refuse":
        assert result.status != 0 and value in result.stderr.lower() and not result.stdout
    else:
        assert result.status == 6


@pytest.mark.datapath
def test_a_bad_block_fails_only_the_requests_that_touch_it(lamina):
    image = make_verified()
    flip("data", 17 * BLOCK + 100)
    with lamina.serve(*image.arguments) as server:
        client = connect(server)
        assert client.is_read_only()
        assert_fails(client, 17)
        assert client.pread(17 * BLOCK, 0) == image.contents[:17 * BLOCK]
        assert client.pread(1000, 18 * BLOCK + 1) == image.contents[18 * BLOCK + 1:][:1000]
        assert "data block 17 fails verification" in server.stderr


def test_a_bad_hash_block_fails_only_the_data_below_it(lamina):
    image = make_verified()
    flip("hash", 3 * BLOCK)
    with lamina.serve(*image.arguments) as server:
        client = connect(server)
        assert_fails(client, 255)
        assert client.pread(BLOCK, 256 * BLOCK) == image.contents[256 * BLOCK:][:BLOCK]
        assert "hash block 3 fails verification" in server.stderr


def test_data_forged_together_with_its_digest_is_refused(lamina):
    image = make_verified()
    patch("data", 0, bytes(BLOCK))
    patch("hash", 2 * BLOCK, hashlib.sha256(b"\x5a\x17" + bytes(BLOCK)).digest())
    assert lamina.run("read", *image.arguments, status=6).stdout == b""


def test_warnings_are_limited(lamina):
    image = make_verified()
    ruin("data", *range(300))
    assert lamina.run("read", *image.arguments, "--ignore-corruption").stderr.count("\n") < 100


def test_a_hole_in_place_of_data_is_not_taken_for_zeros(lamina):
    image = make_verified()
    tool("fallocate", "--punch-hole", "--offset=0", f"--length={MIB}", "data")
    lamina.run("read", *image.arguments, "--output", "copy", status=6)
    assert not Path("copy").exists()


def test_ignore_corruption_passes_damaged_data_and_hash_blocks(lamina):
    image = make_verified()
    ruin("data", 3)
    ruin("hash", 1, 3)
    result = lamina.run("read", *image.arguments, "--ignore-corruption")
    assert_same(result.stdout, Path("data").read_bytes())
    assert "hash block 1 " in result.stderr


def test_ignore_zero_blocks_gives_zeros_and_still_verifies_the_rest(lamina):
    image = make_verified(contents=noise(BLOCK) + bytes(BLOCK) + noise(BLOCK))
    ruin("data", 1)
    assert lamina.run("read", *image.arguments, "--ignore-zero-blocks").stdout == image.contents
    ruin("data", 2)
    lamina.run("read", *image.arguments, "--ignore-zero-blocks", status=6)


@pytest.mark.parametrize("once", [False, True])
@pytest.mark.datapath
def test_a_block_is_verified_again_unless_check_at_most_once(lamina, once):
    image = make_verified()
    with lamina.serve(*image.arguments, *["--check-at-most-once"] * once) as server:
        client = connect(server)
        client.pread(BLOCK, BLOCK)
        ruin("data", 1, 2)
        assert_fails(client, 2)
        if once:
            assert client.pread(2 * BLOCK, 0) == Path("data").read_bytes()[:2 * BLOCK]
        else:
            assert_fails(client, 1)


def test_check_at_most_once_repairs_a_block_every_time(lamina):
    image = make_verified(roots=2)
    ruin("data", 0)
    with lamina.serve(*image.arguments, "--check-at-most-once") as server:
        client = connect(server)
        assert client.pread(BLOCK, 0) == client.pread(BLOCK, 0) == image.contents[:BLOCK]


@pytest.mark.parametrize("hash_block_bytes", [512, 512 * KIB])
@pytest.mark.datapath
def test_many_random_reads_finish_in_the_least_memory(lamina, hash_block_bytes):
    """The cache holds a small part of the first tree, and one block of the second's levels."""
    nbd = require_module("nbd")
    image = make_verified("--hash=sha512", "--data-block-size=512",
                          f"--hash-block-size={hash_block_bytes}", contents=noise(9 * MIB))
    offsets = random.Random(1).choices(range(8 * MIB), k=48)
    with lamina.serve(*image.arguments, "--memory", "4M", "--threads", "3") as server:
        client = connect(server)
        buffers = [nbd.Buffer(150_000) for _ in offsets]
        cookies = [client.aio_pread(*read) for read in zip(buffers, offsets)]
        while client.aio_in_flight():
            client.poll(-1)
        for cookie, buffer, offset in zip(cookies, buffers, offsets):
            assert client.aio_command_completed(cookie)
            assert_same(buffer.to_bytearray(), image.contents[offset:offset + 150_000])


@pytest.mark.datapath
def test_luks_over_verity(lamina):
    luks = make_luks()
    lamina.run("write", *luks.arguments, input=noise(luks.size_bytes))
    root = veritysetup_format(luks.path, "hash")
    result = lamina.run("read", *luks.arguments, "--stack", "verity,luks", "--hash-device", "hash",
                        "--root-hash", root, "--memory", "4M")
    assert_same(result.stdout, noise(luks.size_bytes))


def test_verity_with_its_tree_inside_luks(lamina):
    luks = make_luks()
    lamina.run("write", *luks.arguments, input=noise(3 * MIB) + bytes(MIB))
    stack = [*luks.arguments, "--stack", "luks,verity", "--hash-offset", "3M", "--memory", "4M"]
    root = lamina.run("create", *stack, "--data-blocks", 3 * MIB // BLOCK).text
    assert_same(lamina.run("read", *stack, "--root-hash", root).stdout, noise(3 * MIB))


def test_read_only_files_are_served_to_several_readers_and_never_written(lamina):
    image = make_verified()
    for name in "data", "hash":
        Path(name).chmod(0o444)
    with lamina.serve(*image.arguments), lamina.serve(*image.arguments, "--direct") as second:
        assert connect(second).pread(BLOCK, 0) == image.contents[:BLOCK]
    assert "read-only" in lamina.run("write", *image.arguments, input=b"x", status=2).stderr


@pytest.mark.parametrize("form", ["{}", "{}\n", "{}\r\n", "\n  {} \t\r\n\r\n", "\ufeff{}\r\n",
                                  "\xa0{}\xa0\n"])
def test_root_hash_file_as_people_save_it(lamina, form):
    image = make_verified(blocks=2)
    Path("root").write_bytes(form.format(image.root.upper()).encode())
    assert lamina.run("read", *image.without_root, "--root-hash-file", "root").stdout \
        == image.contents


def test_root_hash_may_be_wrapped(lamina):
    image = make_verified(blocks=2)
    Path("root").write_text(f"{image.root[:60]}\n{image.root[60:]}\n")
    assert lamina.run("read", *image.without_root, "--root-hash-file", "root").stdout \
        == image.contents


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "raw"])
def test_root_hash_file_in_another_encoding_is_refused_by_name(lamina, encoding):
    image = make_verified(blocks=2)
    is_raw = encoding == "raw"
    Path("root").write_bytes(bytes.fromhex(image.root) if is_raw
                             else f"{image.root}\r\n".encode(encoding))
    result = lamina.run("read", *image.without_root, "--root-hash-file", "root", status=1)
    assert ("raw bytes" if is_raw else "UTF-16") in result.stderr


@pytest.mark.parametrize("form, status, words", [
    ("Root hash: {}", 1, "remove any label"),
    ("0x{}", 1, "'x' at byte 2"),
    ("{:.40}", 1, "root hash is too short"),
    ("{}00", 1, "root hash is too long"),
    ("{0}\n{0}", 1, "hex digits and nothing else"),
    ("0" * 64, 6, "root hash does not match"),
])
def test_bad_root_hash_is_refused(lamina, form, status, words):
    image = make_verified(blocks=2)
    result = lamina.run("read", *image.without_root, "--root-hash", form.format(image.root),
                        status=status)
    assert words in result.stderr


@pytest.mark.parametrize("name, size, words", [
    ("data", 299 * BLOCK, "data device is too small"),
    ("hash", 4 * BLOCK, "hash device is too small"),
    ("hash", 100, "hash device is too small"),
    ("fec", 3 * BLOCK, "FEC device is too small"),
])
def test_device_that_is_too_small_is_refused(lamina, name, size, words):
    image = make_verified(roots=2)
    tool("truncate", "--size", size, name)
    assert words in lamina.run("read", *image.arguments, status=6).stderr


@pytest.mark.parametrize("offset, value, status, words", [
    (0, b"other", 4, "no verity superblock"),
    (8, b"\2", 4, "version 2"),
    (12, b"\2", 4, "format 2"),
    (32, b"\x1b" * 32, 4, "not supported"),
    (64, bytes(4), 6, "data block size"),
    (68, struct.pack("<I", 1 << 31), 6, "hash block size"),
    (72, bytes(8), 6, "no data blocks"),
    (72, struct.pack("<Q", (1 << 52) + 2), 6, "too small"),
    (72, struct.pack("<Q", 1 << 48), 6, "data device is too small"),
    (80, b"\1\1", 6, "salt"),
])
def test_bad_superblock_is_refused(lamina, offset, value, status, words):
    image = make_verified(blocks=2)
    patch("hash", offset, value)
    message = lamina.run("read", *image.arguments, status=status).stderr
    assert words in message and "\x1b" not in message


def test_an_option_pins_a_value_of_the_superblock(lamina):
    image = make_verified()
    lamina.run("read", *image.arguments, "--data-blocks", "300", "--salt", "5A17")
    patch("hash", 72, struct.pack("<Q", 299))
    result = lamina.run("read", *image.arguments, "--data-blocks", "300", status=6)
    assert "disagrees with --data-blocks" in result.stderr


# With 16 digests to a block, 300 blocks have levels of 19, 2 and 1. Each count shows on another.
@pytest.mark.parametrize("count", [299, 288, 257, 2])
@pytest.mark.parametrize("route", ["superblock", "options", "table"])
def test_lowered_count_of_blocks_is_refused(lamina, count, route):
    image = make_verified("--hash-block-size=512")
    patch("hash", 72, struct.pack("<Q", count))
    Path("table").write_text(f"0 8 verity 1 data hash 4096 512 {count} 1 sha256 {image.root} 5a17")
    arguments = {"superblock": image.arguments, "table": ["--table", "table"], "options": [
        *image.arguments, "--no-superblock", "--salt=5a17", "--hash-offset=512",
        "--hash-block-size=512", "--data-blocks", count]}[route]
    result = lamina.run("read", *arguments, status=6)
    if count == 2:
        assert not result.stdout
    else:
        assert f"made for more than {count} data blocks" in result.stderr and not result.stdout


def test_only_the_true_count_tells_a_level_of_the_tree_from_data(lamina):
    """A full level is as random as ciphertext, and veritysetup gives it the same root hash."""
    image = make_verified(blocks=256)
    level = make_verified(contents=Path("hash").read_bytes()[2 * BLOCK:])
    assert level.root == image.root and len(level.contents) == 2 * BLOCK
    for command in "read", "check", "info":
        assert "disagrees with --data-blocks" in lamina.run(
            command, *image.arguments, "--data-blocks", 256, status=6).stderr


def test_damage_does_not_hide_a_lowered_count_from_fec(lamina):
    image = make_verified(roots=2)
    patch("hash", 72, struct.pack("<Q", 299))
    ruin("hash", 4)
    lamina.run("read", *image.arguments, status=6)


def test_lowered_count_that_was_hidden_at_opening_fails_reads_of_the_end(lamina):
    image = make_verified()
    patch("hash", 72, struct.pack("<Q", 299))
    flip("hash", 4 * BLOCK)
    with lamina.serve(*image.arguments) as server, wire.connect(server) as client:
        flip("hash", 4 * BLOCK)
        assert client.read(0, BLOCK) == image.contents[:BLOCK]
        assert client.ask(wire.read(298 * BLOCK, BLOCK)).error == wire.Error.EIO
        assert "count of data blocks is too low" in server.stderr


def test_table_line_may_be_shorter_than_its_data(lamina):
    image = make_verified()
    Path("table").write_text(f"0 8 verity 1 data hash 4096 4096 300 1 sha256 {image.root} 5a17")
    assert lamina.run("read", "--table", "table").stdout == image.contents[:BLOCK]


def test_uuid_pins_that_of_the_superblock(lamina):
    result = lamina.run("read", *make_verified(blocks=2).arguments, "--uuid", UUID, status=6)
    assert "disagrees with --uuid" in result.stderr


@pytest.mark.parametrize("options", [
    f"--uuid {UUID.upper()} --hash SHA512 --salt 5A17 --format 0 --data-blocks 0",
    f"--uuid {UUID} --no-superblock --salt=",
    "--fec-roots 4",
    f"--no-superblock --salt - --fec-device data --fec-offset {300 * BLOCK}",
])
def test_options_that_formatted_an_image_open_it(lamina, options):
    contents = noise(300 * BLOCK)
    Path("data").write_bytes(contents)
    root = veritysetup_format("data", "hash", *options.split())
    result = lamina.run("read", "data", "--hash-device", "hash", "--root-hash", root,
                        *options.split())
    assert_same(result.stdout, contents)


def test_of_a_failed_read_only_the_unreadable_block_is_repaired(lamina):
    image = make_verified(roots=2)
    Path("map").write_text(f"0x0 + 1\n0x0 {5 * BLOCK:#x} +\n{5 * BLOCK:#x} {BLOCK:#x} -\n"
                           f"{6 * BLOCK:#x} {294 * BLOCK:#x} +\n")
    with contextlib.ExitStack() as cleanup:
        disk = NbdStore(cleanup, "--filter=ddrescue", "ddrescue-mapfile=map").add(image.contents)
        result = lamina.run("read", disk.name, *image.arguments[1:])
    assert_same(result.stdout, image.contents)
    assert set(re.findall(r"data block (\d+) is damaged", result.stderr)) == {"5"}


@pytest.mark.parametrize("options, warns", [([], True), (["--fec-roots", 8], False)])
def test_forgotten_fec_roots_are_suggested(lamina, options, warns):
    image = make_verified(roots=8)
    result = lamina.run("read", "data", "--hash-device", "hash", "--root-hash", image.root,
                        "--fec-device", "fec", *options)
    assert ("give --fec-roots 8" in result.stderr) == warns


def test_forgotten_root_hash_is_named(lamina):
    result = lamina.run("read", *make_verified(blocks=2).without_root, status=1)
    assert "needs one root hash" in result.stderr


def test_info_needs_no_root_hash(lamina):
    image = make_verified(roots=2)
    report = json.loads(lamina.run("info", *image.without_root, "--stack", "verity", "--json").text)
    assert report["size_bytes"] == 300 * BLOCK
    assert report["layers"][0].items() >= {"hash": "sha256", "salt": "5a17", "levels": 2,
                                           "tree_size_bytes": 4 * BLOCK, "fec_roots": 2}.items()


@pytest.mark.parametrize("blocks", [1, 4])
def test_info_tries_a_root_hash_that_is_given(lamina, blocks):
    Path("data").write_bytes(bytes(blocks * BLOCK))
    image = ["data", "--stack", "verity", "--hash-device", "tree"]
    root_hash = lamina.run("create", *image).text.strip()
    assert lamina.run("info", *image, "--root-hash", root_hash).text == lamina.run(
        "info", *image).text
    assert "does not match" in lamina.run("info", *image, "--root-hash", "0" * 64, status=6).stderr
    lamina.run("info", *image, "--root-hash-file", "missing", status=4)


@pytest.mark.unsanitized
def test_a_large_public_file_leaves_the_locked_memory_to_keys(lamina):
    contents = noise(4 * BLOCK)
    image = make_verified(contents=luks(lamina, contents))
    Path("root").write_text(image.root + "\n" * 300_000)
    result = lamina.run("read", *image.without_root, "--root-hash-file", "root",
                        "--stack", "verity,luks", "--key-file", "key",
                        wrapper=["prlimit", f"--memlock={256 * KIB}"])
    assert (result.stdout, result.stderr) == (contents, "")
