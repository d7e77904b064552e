"""Writing thin volumes. thin_check and thin_dump judge the result."""

import errno
import os
import random
from pathlib import Path

import pytest

from harness import thin, wire
from harness.thin import BLOCK, make_pool
from harness.tools import assert_same, noise, tool


def random_requests(chooser, model, block, count, may_trim):
    """Requests that do not overlap, though many share a block. The model gets their effect."""
    cuts = sorted(chooser.sample(range(len(model)), count - 1))
    requests = []
    for start, end in zip([0, *cuts], [*cuts, len(model)]):
        kind, flags = chooser.randrange(5), chooser.choice([0, 0, 0, wire.Flag.FUA])
        if kind == 0 and end > start:
            model[start:end] = chooser.randbytes(end - start)
            requests.append(wire.write(start, bytes(model[start:end]), flags))
        elif kind == 1 and end > start:
            model[start:end] = bytes(end - start)
            requests.append(wire.zero(start, end - start, flags))
        elif kind == 2 and may_trim and end > start:
            first, last = -(-start // block) * block, end // block * block
            model[first:last] = bytes(max(last - first, 0))
            requests.append(wire.trim(start, end - start, flags))
    chooser.shuffle(requests)
    return requests


@pytest.mark.datapath
@pytest.mark.parametrize("block, origin_bytes", [(BLOCK, 0), (5 * BLOCK, 0), (BLOCK, 700 * 512)])
def test_changes_match_a_model_and_spare_the_snapshots(lamina, block, origin_bytes):
    shared = {2 * i: i for i in range(8)}
    pool = make_pool(dict.fromkeys(range(4), shared), 28, block=block, fill=noise(28 * block))
    size, origin = 16 * block - 512, noise(origin_bytes, 1)
    Path("origin").write_bytes(origin)
    Path("origin").chmod(0o644)
    before = pool.expected(shared, size, origin)
    model, chooser = bytearray(before), random.Random(1)
    arguments = pool.arguments(1, size, "origin" if origin else "")
    with lamina.serve(*arguments, "--memory", "4M") as server, wire.connect(server) as client:
        for count in [40, 3, 100, 5, 4, 20] * 3:
            client.do(*random_requests(chooser, model, block, count, not origin))
            assert_same(client.read(0, size), model)
    mappings = pool.mappings()
    assert_same(pool.expected(mappings.pop(1), size, origin), model)
    assert mappings == dict.fromkeys([0, 2, 3], shared)
    assert_same(pool.expected(shared, size, origin), before)
    assert 'transaction="7"' in tool("thin_dump", "meta").stdout.splitlines()[0]
    lamina.run("check", *arguments)


@pytest.mark.datapath
def test_two_volumes_of_a_pool_at_once(lamina):
    pool = make_pool({0: {0: 0}, 1: {0: 0}}, 40, fill=noise(BLOCK))
    Path("table").write_text(f"pool: {pool.line()}\na: 0 2048 thin pool 0\n"
                             "b: 0 2048 thin pool 1\nboth: 0 4096 striped 2 8 a 0 b 0\n")
    data = noise(32 * BLOCK, 1)
    lamina.run("write", "--table", "table", input=data)
    assert_same(lamina.run("read", "--table", "table").stdout, data)
    assert len({block for blocks in pool.mappings().values() for block in blocks.values()}) == 32


def test_tree_of_three_levels_shrinks_and_grows(lamina):
    blocks = {2 * i: i for i in range(65000)}
    pool = make_pool({0: blocks}, 70000, metadata_blocks=4096, features=["skip_block_zeroing"])
    mapped, chooser = set(blocks), random.Random(2)
    arguments = [*pool.arguments(0, 130000 * BLOCK), "--memory", "4M"]
    for trims, longest, writes in (150, 1500, 2000), (40, 30000, 0), (0, 0, 3000):
        with lamina.serve(*arguments) as server, wire.connect(server) as client:
            for _ in range(trims):
                first = chooser.randrange(130000)
                count = min(chooser.randrange(1, longest), 130000 - first)
                client.do(wire.trim(first * BLOCK, count * BLOCK))
                mapped.difference_update(range(first, first + count))
            for _ in range(writes // 100):
                chosen = chooser.sample(range(130000), 100)
                client.do(*(wire.write(block * BLOCK, b"x") for block in chosen))
                mapped.update(chosen)
        assert set(pool.mappings()[0]) == mapped
        lamina.run("check", *arguments)


def test_full_pool_loses_nothing_and_a_discard_makes_room(lamina):
    pool = make_pool({0: {}}, 3)
    data = noise(3 * BLOCK)
    with lamina.serve(*pool.arguments(0, 8 * BLOCK)) as server, wire.connect(server) as client:
        client.do(wire.write(0, data))
        assert client.ask(wire.write(5 * BLOCK, b"more")).error == errno.ENOSPC
        assert "data block" in server.stderr
        client.do(wire.write(0, b"in place"), wire.trim(BLOCK, BLOCK))
        client.do(wire.write(5 * BLOCK, b"more"))
    assert_same(pool.expected(pool.mappings()[0], 5 * BLOCK + 5),
                b"in place" + data[8:BLOCK] + bytes(BLOCK) + data[2 * BLOCK:] + bytes(2 * BLOCK)
                + b"more\0")


def test_full_metadata_loses_nothing(lamina):
    pool = make_pool({0: {}}, 16000, metadata_blocks=48, features=["skip_block_zeroing"])
    arguments = pool.arguments(0, 16000 * BLOCK)
    with lamina.serve(*arguments) as server, wire.connect(server) as client:
        written = 0
        while not (error := client.ask(wire.write(written * BLOCK, b"x")).error):
            written += 1
        assert error == errno.ENOSPC and "metadata block" in server.stderr and written > 500
        client.do(wire.flush())
        client.do(wire.trim(0, 500 * BLOCK))
        client.do(wire.write(written * BLOCK, b"x"))
    blocks = pool.mappings()[0]
    assert sorted(blocks) == list(range(500, written + 1))
    assert {thin.peek("data", data * BLOCK, 1) for data in blocks.values()} == {b"x"}
    lamina.run("check", *arguments)


def test_pool_grows_with_its_data_device(lamina):
    pool = make_pool({0: {i: i for i in range(16319)}}, 16319, metadata_blocks=512)
    pool.data_blocks = 16325
    os.truncate("data", pool.data_blocks * BLOCK)
    with lamina.serve(*pool.arguments(0, 1 << 31)) as server, wire.connect(server) as client:
        client.do(wire.write(20000 * BLOCK, noise(6 * BLOCK)))
        assert_same(client.read(20000 * BLOCK, 6 * BLOCK), noise(6 * BLOCK))
    assert sorted(pool.mappings()[0].values()) == list(range(16325))


def test_zeros_last_in_a_pool_that_skips_zeroing(lamina):
    pool = make_pool({0: {}}, 2, features=["skip_block_zeroing"], fill=b"o" * 2 * BLOCK)
    with lamina.serve(*pool.arguments(0, 2 * BLOCK)) as server, wire.connect(server) as client:
        client.do(wire.zero(0, BLOCK))
        client.do(wire.write(1, b"a"), wire.write(BLOCK + 1, b"b"))
        assert client.read(0, 3) + client.read(BLOCK, 3) == b"\0a\0obo"


@pytest.mark.parametrize("features, stays_mapped, stays_stored", [
    ([], False, False), (["no_discard_passdown"], False, True), (["ignore_discard"], True, True)])
def test_discards_follow_the_features(lamina, features, stays_mapped, stays_stored):
    pool = make_pool({0: {0: 0}}, 1, features=features, fill=noise(BLOCK))
    with lamina.serve(*pool.arguments(0, BLOCK)) as server, wire.connect(server) as client:
        client.ask(wire.trim(0, BLOCK))
    assert bool(pool.mappings()[0]) == stays_mapped
    assert (Path("data").read_bytes() == noise(BLOCK)) == stays_stored
