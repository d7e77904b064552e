"""Reading thin volumes, sound and damaged."""

import json
import os
import struct
from pathlib import Path

import pytest

from harness import thin, wire
from harness.thin import BLOCK, NODE, make_pool
from harness.tools import assert_same, noise, patch, sha256

SIZE = 1200 * BLOCK


def scattered_pool():
    """Its volume has a tree of two levels. Many blocks share each data block."""
    blocks = {2 * i + 1: i * 7 % 16 for i in range(600)}
    return make_pool({3: blocks}, 16, fill=noise(16 * BLOCK)), blocks


@pytest.mark.datapath
@pytest.mark.parametrize("block", [BLOCK, 3 * BLOCK])
def test_volumes_and_a_short_external_origin(lamina, block):
    volumes = {0: {0: 4, 1: 3, 5: 0, 9: 1}, 9: {1: 3, 2: 2}, 2**24 - 1: {}}
    pool = make_pool(volumes, 5, block=block, fill=noise(5 * block))
    size, origin = 9 * block + 512, noise(3 * block + 1024, 1)
    Path("origin").write_bytes(origin)
    before = sha256("meta")
    for device_id, blocks in volumes.items():
        assert_same(lamina.run("read", *pool.arguments(device_id, size)).stdout,
                    pool.expected(blocks, size))
        assert_same(lamina.run("read", *pool.arguments(device_id, size, "origin")).stdout,
                    pool.expected(blocks, size, origin))
    assert sha256("meta") == before


def test_check_does_not_call_data_without_checksums_verified(lamina):
    pool, _ = scattered_pool()
    report = json.loads(lamina.run("check", *pool.arguments(3, SIZE), "--json").text)
    assert (report["status"], report["verified"]) == ("clean", False)


def test_holes_are_skipped_whole(lamina):
    blocks = {i << 21: i for i in range(1, 5)}
    pool = make_pool({0: blocks}, 5, fill=noise(5 * BLOCK))
    lamina.run("read", *pool.arguments(0, 1 << 40), "--output", "copy")
    lamina.run("check", *pool.arguments(0, 1 << 42))
    assert os.stat("copy").st_size == 1 << 40 and os.stat("copy").st_blocks * 512 < 1 << 20
    for block, data in blocks.items():
        assert thin.peek("copy", block * BLOCK, BLOCK) == thin.peek("data", data * BLOCK, BLOCK)


def test_table_and_info(lamina):
    pool = make_pool({1: {0: 0, 7: 1}}, 4, features=["skip_block_zeroing", "error_if_no_space"])
    arguments = pool.arguments(1, 8 * BLOCK)
    assert lamina.run("table", *arguments).text.splitlines() == [
        f"pool: {pool.line()}", "lv: 0 1024 thin /dev/mapper/pool 1"]
    info = json.dumps(json.loads(lamina.run("info", *arguments, "--json").stdout))
    for member in ['"transaction_id": 7', '"data_blocks_used": 2', f'"mapped_bytes": {2 * BLOCK}']:
        assert member in info
    lamina.run("check", *arguments)


@pytest.mark.untrusted
@pytest.mark.parametrize("old, new, status, words", [
    ("thin pool 1", "thin pool 2", 4, "no volume with the device id 2"),
    ("thin pool 1", "thin pool 16777216", 1, "too large"),
    ("thin-pool meta data 128 0 0", "linear data 0", 1, "not a thin pool"),
    ("data 128", "data 256", 6, "its metadata in meta says 128"),
    ("data 128", "data 192", 1, "multiple of 128"),
    ("0 512 thin-pool", "0 384 thin-pool", 6, "too small"),
    ("128 0 0", "128 0 1 fast", 4, "'fast' is not supported"),
    ("meta data", "data meta", 4, "does not hold the metadata of a thin pool"),
])
def test_wrong_tables_are_refused(lamina, old, new, status, words):
    arguments = make_pool({1: {}}, 4, fill=noise(NODE)).arguments(1, BLOCK)
    Path("table").write_text(Path("table").read_text().replace(old, new))
    assert words in lamina.run("read", *arguments, status=status).stderr


def point_second_child_at(root, block):
    thin.edit(root, thin.value_offset(1), struct.pack("<Q", block))


def make_loop(root, leaf):
    thin.edit(leaf, 4, struct.pack("<I", 1))
    thin.edit(leaf, 16, struct.pack("<I", 1))
    thin.edit(leaf, thin.value_offset(0), struct.pack("<Q", leaf))


@pytest.mark.untrusted
@pytest.mark.parametrize("damage", [
    lambda root, leaf: patch("meta", leaf * NODE + 100, b"rot"),
    lambda root, leaf: thin.edit(leaf, 16, struct.pack("<I", 253)),
    lambda root, leaf: thin.edit(leaf, thin.key_offset(3), bytes(8)),
    lambda root, leaf: point_second_child_at(root, root),
    lambda root, leaf: point_second_child_at(root, 1 << 60),
    lambda root, leaf: point_second_child_at(root, thin.number_at(root, thin.value_offset(0))),
    make_loop,
], ids="checksum count order parent far sibling loop".split())
def test_damage_costs_only_the_blocks_below_it(lamina, damage):
    pool, blocks = scattered_pool()
    root = thin.first_volume_root()
    first, end = (thin.number_at(root, thin.key_offset(i)) for i in (1, 2))
    damage(root, thin.number_at(root, thin.value_offset(1)))
    arguments = pool.arguments(3, SIZE)
    before = sha256("meta")
    lamina.run("check", *arguments, status=6)
    with lamina.serve(*arguments, "--read-only") as server, wire.connect(server) as client:
        for block in first, end - 1:
            assert client.ask(wire.read(block * BLOCK, 512)).error
        for block in first - 2, end:
            assert client.read(block * BLOCK, 512) == thin.peek("data", blocks[block] * BLOCK, 512)
    assert lamina.run("write", *arguments, input=b"x", status=None).status != 0
    assert sha256("meta") == before


@pytest.mark.untrusted
def test_pool_that_needs_a_check_is_only_read(lamina):
    pool = make_pool({0: {1: 0}}, 2, fill=noise(BLOCK))
    thin.edit(0, 4, b"\1", thin.SUPERBLOCK_SALT)
    arguments = pool.arguments(0, 2 * BLOCK)
    assert_same(lamina.run("read", *arguments).stdout, bytes(BLOCK) + noise(BLOCK))
    result = lamina.run("write", *arguments, input=b"x", status=None)
    assert result.status != 0 and "needing a check" in result.stderr


@pytest.mark.untrusted
def test_count_that_is_too_low_is_found_in_any_window_and_stops_writes(lamina):
    pool = make_pool({0: {0: 0, 1: 16320 * 40}}, 16320 * 41)
    arguments = [*pool.arguments(0, 4 * BLOCK), "--memory", "4M"]
    lamina.run("check", *arguments)
    index = thin.number_at(0, 64 + 16)
    bitmap = thin.number_at(index, thin.key_offset(168) + 16 * 40)
    thin.edit(bitmap, 16, b"\0", thin.BITMAP_SALT)
    assert f"from block {16320 * 40} on" in lamina.run("check", *arguments, status=6).text
    result = lamina.run("write", *arguments, input=b"x", status=None)
    assert result.status != 0 and "more references than their counts" in result.stderr


def test_check_of_a_vast_volume_costs_only_what_is_mapped(lamina):
    """A step or a bit for each chunk of 4 EiB would exceed any test's time or memory."""
    pool = make_pool({0: {1: 0, 2**45: 1}}, 16, fill=noise(2 * BLOCK))
    report = json.loads(lamina.run("check", *pool.arguments(0, 2**62), "--json").text)
    assert report["findings"] == []
