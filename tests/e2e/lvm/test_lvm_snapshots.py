"""Classic snapshots and write caches, in LVM and in tables."""

import random
import struct
from pathlib import Path

import pytest

from harness import KIB, MIB
from harness.lvm import Group, exception_store, linear, segment, write_cache
from harness.refusal import DAMAGED, IO, UNSUPPORTED, USAGE, refused
from harness.tools import assert_same, noise

ORIGIN = noise(2 * MIB, "origin")
SECTORS = len(ORIGIN) // 512


def overlaid(blocks, block_bytes):
    data = bytearray(ORIGIN)
    for number, block in blocks.items():
        data[number * block_bytes:(number + 1) * block_bytes] = block
    return data[:len(ORIGIN)]


def some_chunks(count, chunk_bytes):
    """A run, and then scattered ones."""
    others = random.Random(0).sample(range(count // 2, len(ORIGIN) // chunk_bytes), count // 2)
    return {number: noise(chunk_bytes, number) for number in [*range(count // 2), *others]}


def in_table(line, store):
    Path("origin").write_bytes(ORIGIN)
    Path("store").write_bytes(store)
    Path("table").write_text(f"0 {SECTORS} {line}\n")
    return "--table", "table"


def with_snapshot(store, key="cow_store"):
    group = Group()
    origin = group.add_volume("origin", linear(group.add_pv("a"), 0, 32))
    snapshot = group.add_part("snap", linear(group.add_pv("b"), 0, 32))
    group.add_volume("snapshot0", segment("snapshot", 32, chunk_size=8, origin=origin,
                                          **{key: snapshot}))
    group.write()
    origin.write(ORIGIN)
    snapshot.write(store)
    return origin, snapshot


def assert_unwritable(lamina, volume, reason):
    before = [pv.path.read_bytes() for pv in volume.group.pvs]
    for arguments in volume.arguments, ["a", "b", "--volume", f"vg/{volume.name}"]:
        result = lamina.run("write", *arguments, input=b"x", status=None)
        assert result.status and reason in result.stderr
        lamina.run("write", *arguments, "--snapshot", input=b"x")
    assert [pv.path.read_bytes() for pv in volume.group.pvs] == before


@pytest.mark.datapath
@pytest.mark.parametrize("chunk_bytes, count", [(512, 1500), (512, 64), (4 * KIB, 300),
                                                (512 * KIB, 2), (4 * KIB, 0)])
def test_snapshot_goes_by_the_chunk_size_in_its_header(lamina, chunk_bytes, count):
    chunks = some_chunks(count, chunk_bytes)
    table = in_table("snapshot origin store P 16", exception_store(chunks, chunk_bytes))
    assert_same(lamina.run("read", *table).stdout, overlaid(chunks, chunk_bytes))


@pytest.mark.parametrize("line, printed, store", [
    ("snapshot origin store po 0 2 discard_zeroes_cow discard_passdown_origin",
     "snapshot origin store PO 0", bytes(8 * KIB)),
    ("snapshot origin store N 8", None, exception_store(some_chunks(2, 4 * KIB), 4 * KIB)),
    ("snapshot-merge origin store P 8", None,
     exception_store(some_chunks(2, 4 * KIB), 4 * KIB, is_valid=False)),
    ("snapshot-origin origin", None, b""),
    ("writecache s origin store 4096 5 high_watermark 60 cleaner start_sector 8",
     "writecache s origin store 4096 2 start_sector 8", noise(4 * KIB) + bytes(8 * KIB)),
], ids=["new", "transient", "invalid-merge", "origin", "new-writecache"])
def test_lines_that_show_the_origin(lamina, line, printed, store):
    table = in_table(line, store)
    assert_same(lamina.run("read", *table).stdout, ORIGIN)
    assert lamina.run("table", *table).text.endswith(f": 0 {SECTORS} {printed or line}\n")
    assert lamina.run("write", *table, input=b"x", status=None).status
    assert (Path("origin").read_bytes(), Path("store").read_bytes()) == (ORIGIN, store)


@pytest.mark.parametrize("line, cause", [
    ("snapshot origin store X 8", "is not P, PO or N"),
    ("snapshot origin store P 12", "not a power of two"),
    ("snapshot origin origin P 8", "both the origin and the store"),
    ("writecache x origin store 4096 0", "neither p nor s"),
    ("writecache s origin store 1000 0", "not a power of two"),
])
def test_wrong_lines(lamina, line, cause):
    refused(lamina, USAGE, cause, "read", *in_table(line, bytes(8 * KIB)))


def patched(data, offset, layout, *values):
    data = bytearray(data)
    struct.pack_into(layout, data, offset, *values)
    return data


STORE = exception_store({number: noise(512) for number in range(32)}, 512)
CACHE = write_cache([(1, 1, noise(512)), None, (2, 1, noise(512))], 512, sequence=2)
SNAPSHOT_LINE, CACHE_LINE = "snapshot origin store P 1", "writecache s origin store 512 0"


@pytest.mark.untrusted
@pytest.mark.parametrize("line, store, status, cause", [
    (SNAPSHOT_LINE, patched(STORE, 0, "<I", 1), DAMAGED, "no snapshot's header"),
    (SNAPSHOT_LINE, patched(STORE, 8, "<I", 2), UNSUPPORTED, "version 2"),
    (SNAPSHOT_LINE, patched(STORE, 12, "<I", 0), DAMAGED, "chunks of 0 bytes"),
    (SNAPSHOT_LINE, patched(STORE, 520, "<Q", 2**63), DAMAGED, "beyond its end"),
    (SNAPSHOT_LINE, patched(STORE, 520, "<Q", 34), DAMAGED, "a chunk that holds entries"),
    (SNAPSHOT_LINE, patched(STORE, 512, "<Q", 9), DAMAGED, "two entries"),
    (f"{SNAPSHOT_LINE} 1 other", STORE, UNSUPPORTED, "'other' is not supported"),
    (SNAPSHOT_LINE, STORE[:-512], DAMAGED, "ends before"),
    (CACHE_LINE, patched(CACHE, 0, "<I", 1), DAMAGED, "no write cache's superblock"),
    (CACHE_LINE, patched(CACHE, 8, "<I", 4096), DAMAGED, "blocks of 4096 bytes, not 512"),
    (CACHE_LINE, patched(CACHE, 16, "<Q", 2**60), DAMAGED, "too small"),
    (CACHE_LINE, CACHE[:-512], DAMAGED, "too small"),
    (CACHE_LINE, patched(CACHE, 64, "<Q", 2), DAMAGED, "two entries"),
], ids=lambda value: value.split()[0] if isinstance(value, str) else "")
def test_damaged_stores(lamina, line, store, status, cause):
    refused(lamina, status, cause, "read", *in_table(line, store))


def test_lvm_snapshot_and_its_origin(lamina):
    chunks = some_chunks(20, 4 * KIB)
    origin, snapshot = with_snapshot(exception_store(chunks, 4 * KIB))
    assert_same(lamina.contents(snapshot), overlaid(chunks, 4 * KIB))
    assert_same(lamina.run("read", "a", *origin.stack).stdout, ORIGIN)
    refused(lamina, UNSUPPORTED, "is missing", "read", "b", *snapshot.stack)
    assert lamina.run("table", "a", "b", *snapshot.stack).text.splitlines() == [
        "vg-origin-real: 0 4096 linear a 128", "vg-snap-cow: 0 4096 linear b 128",
        "vg-snap: 0 4096 snapshot /dev/mapper/vg-origin-real /dev/mapper/vg-snap-cow P 8"]
    assert_unwritable(lamina, snapshot, "classic LVM snapshot")
    assert_unwritable(lamina, origin, "origin of a classic LVM snapshot")


def test_invalid_snapshot_opens_and_cannot_be_read(lamina):
    origin, snapshot = with_snapshot(exception_store({}, 4 * KIB, is_valid=False))
    result = lamina.run("read", *snapshot.arguments, status=IO)
    assert "marked the snapshot in vg/snap invalid" in result.stderr and not result.stdout
    assert_same(lamina.contents(origin), ORIGIN)
    assert "lvm=vg/snap" in lamina.run("check", "a", "b", status=DAMAGED).text


def test_merging_origin_has_the_snapshots_contents(lamina):
    chunks = some_chunks(20, 4 * KIB)
    origin, snapshot = with_snapshot(exception_store(chunks, 4 * KIB), "merging_store")
    assert_same(lamina.contents(origin), overlaid(chunks, 4 * KIB))
    refused(lamina, UNSUPPORTED, "is being merged into vg/origin", "read", *snapshot.arguments)
    refused(lamina, UNSUPPORTED, "is missing", "read", "a", *origin.stack)


@pytest.mark.datapath
@pytest.mark.parametrize("block_bytes", [512, 4 * KIB])
def test_write_cache_gives_the_newest_committed_blocks(lamina, block_bytes):
    dirty = some_chunks(100, block_bytes)
    blocks = [(number, 5, data) for number, data in dirty.items()]
    older, uncommitted = ([(number, sequence, noise(block_bytes, "not this")) for number in numbers]
                          for sequence, numbers in [(4, range(0, 50, 7)), (6, range(40, 60))])
    group = Group()
    slow = group.add_part("data_wcorig", linear(group.add_pv("a"), 0, 32))
    fast = group.add_part("fast_cvol", linear(group.add_pv("b"), 0, 32))
    volume = group.add_volume("data", segment("writecache", 32, origin=slow, writecache=fast,
                                              writecache_block_size=block_bytes))
    group.write()
    slow.write(ORIGIN)
    fast.write(write_cache([*older[:4], None, *blocks, *uncommitted, *older[4:]], block_bytes, 6))
    assert_same(lamina.contents(volume), overlaid(dirty, block_bytes))
    refused(lamina, UNSUPPORTED, "is missing", "read", "a", *volume.stack)
    assert_unwritable(lamina, volume, "it has an LVM cache")
