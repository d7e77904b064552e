"""What FEC repairs, and what `check` says of damage."""

import json
import struct
from pathlib import Path

import pytest

from harness.images import make_luks
from harness.tools import assert_same, noise, patch, tool
from harness.verity import BLOCK, findings, flip, make_verified, ruin, veritysetup_format

pytestmark = pytest.mark.untrusted


def assert_repaired(lamina, image, *options):
    before = Path("data").read_bytes()
    assert_same(lamina.run("read", *image.arguments, *options).stdout, image.contents)
    assert all(finding[-1] for finding in findings(lamina, *image.arguments, *options))
    assert_same(Path("data").read_bytes(), before)


@pytest.mark.parametrize("roots", [2, 3, 7, 24])
def test_as_many_ruined_blocks_as_roots_are_repaired_and_no_more(lamina, roots):
    image = make_verified("--data-block-size=512", "--hash-block-size=512", roots=roots,
                          contents=noise(200 * 512))
    ruin("data", *range(roots), block_bytes=512)
    assert_repaired(lamina, image)
    ruin("data", roots, block_bytes=512)
    lamina.run("read", *image.arguments, status=6)
    assert findings(lamina, *image.arguments) == [("data", "data", 0, (roots + 1) / 8, False)]


def test_more_bad_blocks_than_roots_are_repaired_if_their_bytes_differ(lamina):
    image = make_verified(roots=2)
    for block in range(0, 20, 2):
        flip("data", block * BLOCK + block)
    assert_repaired(lamina, image)


@pytest.mark.parametrize("data_blocks, hash_blocks", [
    pytest.param([], [1], id="top"),
    pytest.param([], [1, 2, 3, 4], id="whole-tree"),
    pytest.param([131], [2], id="hash-and-data-in-one-round"),
    # Blocks 1 and 201 share a round. To see that 201 is bad takes hash block 3, of the other.
    pytest.param([1, 201], [3], id="erasure-below-a-damaged-hash-block"),
])
@pytest.mark.datapath
def test_hash_blocks_are_repaired(lamina, data_blocks, hash_blocks):
    image = make_verified(roots=4 if len(hash_blocks) > 2 else 2)
    ruin("data", *data_blocks)
    ruin("hash", *hash_blocks)
    assert_repaired(lamina, image)


def test_damaged_parity_counts_as_an_unknown_error(lamina):
    image = make_verified(roots=3)
    ruin("data", 0)
    flip("fec", 7)
    assert_repaired(lamina, image)


def test_ignored_zero_blocks_spend_no_roots(lamina):
    image = make_verified(roots=2, contents=noise(2 * BLOCK) + bytes(8 * BLOCK))
    ruin("data", *range(10))
    assert_repaired(lamina, image, "--ignore-zero-blocks")


def test_repair_within_one_file(lamina):
    contents = noise(300 * BLOCK)
    Path("data").write_bytes(contents + bytes(300 * BLOCK))
    options = ["--hash-offset", 300 * BLOCK, "--fec-device", "data", "--fec-offset", 550 * BLOCK]
    root = veritysetup_format("data", "data", "--data-blocks=300", *options)
    ruin("data", 8, 11, 302)
    assert_same(lamina.run("read", "data", "--root-hash", root, *options).stdout, contents)


def test_unreadable_blocks_are_repaired(lamina):
    image = make_verified(roots=2)
    with lamina.serve(*image.arguments) as server:
        tool("truncate", "--size", 296 * BLOCK, "data")
        tool("nbdcopy", server.uri, "copy")
    assert_same(Path("copy").read_bytes(), image.contents)


def test_sound_image_is_clean(lamina):
    image = make_verified(roots=2)
    assert json.loads(lamina.run("check", *image.arguments, "--json").text) == {
        "findings": [], "skipped": [], "verified": True, "status": "clean"}


@pytest.mark.datapath
def test_every_bad_range_is_listed_with_what_fec_can_do(lamina):
    image = make_verified(roots=2)
    ruin("data", 0, 127, 128, 298)
    assert findings(lamina, *image.arguments) == [
        ("data", "data", 0, 1, False), ("data", "data", 127, 1, True),
        ("data", "data", 128, 1, False), ("data", "data", 298, 1, False)]


def test_text_gives_joined_ranges_in_bytes(lamina):
    image = make_verified()
    ruin("data", 127, 128, 129)
    assert lamina.run("check", *image.arguments, status=6).text == (
        "verity data: data, bytes 520192 to 532479: the data does not match the tree\n")


@pytest.mark.parametrize("data_blocks, hash_blocks, expected", [
    ([], [1], [("tree", "hash", 1, 1, False)]),
    ([], [3], [("tree", "hash", 3, 1, False)]),
    ([], [1, 2, 3], [("tree", "hash", 1, 1, False), ("tree", "hash", 2, 2, False)]),
    ([5], [1], [("data", "data", 5, 1, False), ("tree", "hash", 1, 1, False)]),
    ([299], [4], [("tree", "hash", 4, 1, False), ("unverified", "data", 256, 44, False)]),
])
def test_tree_is_told_from_data(lamina, data_blocks, hash_blocks, expected):
    image = make_verified()
    ruin("data", *data_blocks)
    ruin("hash", *hash_blocks)
    assert findings(lamina, *image.arguments) == expected


@pytest.mark.parametrize("blocks", [2, 300])
def test_wrong_root_hash_is_told_from_the_tree(lamina, blocks):
    image = make_verified(blocks=blocks, roots=2)
    assert findings(lamina, *image.without_root, "--root-hash", "0" * 64) == [
        ("root_hash", "hash", 1, 1, False)]


def test_image_with_no_tree_is_checked(lamina):
    image = make_verified(blocks=1)
    flip("data", 0)
    assert findings(lamina, *image.arguments) == [("data", "data", 0, 1, False)]


def test_superblock_that_hides_the_last_blocks_is_found(lamina):
    image = make_verified()
    patch("hash", 72, struct.pack("<Q", 290))
    assert findings(lamina, *image.arguments) == [("parameters", "hash", 4, 1, False)]


def test_damaged_parity_is_found(lamina):
    image = make_verified(roots=2)
    flip("fec", BLOCK)
    assert findings(lamina, *image.arguments) == [("fec", "fec", 1, 1 / BLOCK, False)]


def test_luks_alone_is_read_but_not_verified(lamina):
    assert json.loads(lamina.run("check", *make_luks().arguments, "--json").text) == {
        "findings": [], "skipped": [], "verified": False, "status": "clean"}


def test_damage_below_luks_is_found(lamina):
    luks = make_luks("data")
    root = veritysetup_format("data", "hash")
    stack = [*luks.arguments, "--stack", "verity,luks", "--hash-device", "hash",
             "--root-hash", root]
    lamina.run("check", *stack)
    ruin("data", 1000)
    assert findings(lamina, *stack) == [("data", str(luks.path), 1000, 1, False)]
