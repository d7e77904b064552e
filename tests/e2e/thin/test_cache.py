"""Reading through dm-cache's metadata, as cache_restore writes it."""

import json
from pathlib import Path

import pytest

from harness import thin
from harness.images import make_sparse
from harness.tools import assert_same, noise, patch, tool

BLOCK = 32768
SIZE = 8 * BLOCK + 512
# Cache block, origin block, and whether it is dirty. They span two blocks of the array.
MAPPINGS = [(0, 5, True), (3, 1, False), (70, 2, True), (520, 8, True)]


def make_cache(version, mode, *options):
    Path("meta.xml").write_text("".join([
        '<superblock uuid="" block_size="64" nr_cache_blocks="600" policy="smq" hint_width="4">',
        "<mappings>", *(f'<mapping cache_block="{cached}" origin_block="{block}" '
                        f'dirty="{str(is_dirty).lower()}"/>'
                        for cached, block, is_dirty in MAPPINGS), "</mappings></superblock>"]))
    make_sparse("meta", 1 << 20)
    tool("cache_restore", "-q", "-i", "meta.xml", "-o", "meta", "--metadata-version", version,
         *options)
    make_sparse("fast", 600 * BLOCK)
    for cached, _, _ in MAPPINGS:
        patch("fast", cached * BLOCK, noise(BLOCK, cached + 1))
    Path("slow").write_bytes(noise(SIZE))
    features = f"2 metadata2 {mode}" if version == 2 else f"1 {mode}"
    Path("table").write_text(f"lv: 0 {SIZE // 512} cache meta fast slow 64 {features} smq "
                             "2 migration_threshold 2048\n")


def expected(mappings):
    contents = bytearray(noise(SIZE))
    for cached, block, _ in mappings:
        contents[block * BLOCK:(block + 1) * BLOCK] = noise(BLOCK, cached + 1)
    return contents[:SIZE]


@pytest.mark.datapath
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("is_clean", [True, False])
def test_dirty_blocks_come_from_the_cache(lamina, version, is_clean):
    dirty = [mapping for mapping in MAPPINGS if mapping[2] or not is_clean]
    for mode, used in ("passthrough", dirty), ("writeback", MAPPINGS):
        make_cache(version, mode, *([] if is_clean else ["--omit-clean-shutdown"]))
        assert_same(lamina.run("read", "--table", "table").stdout, expected(used))
    info = json.loads(lamina.run("info", "--table", "table", "--json").stdout)
    assert f'"dirty_blocks": {len(dirty)}' in json.dumps(info)
    assert lamina.run("table", "--table", "table").text == Path("table").read_text()
    assert lamina.run("write", "--table", "table", input=b"x", status=None).status != 0
    assert Path("slow").read_bytes() == noise(SIZE)


@pytest.mark.untrusted
def test_stale_origin_is_never_served_for_lost_mappings(lamina):
    make_cache(2, "writeback")
    patch("meta", thin.number_at(0, 192) * thin.NODE + 40, b"rot")
    result = lamina.run("read", "--table", "table", status=6)
    assert "cannot tell which blocks the cache holds" in result.stderr and not result.stdout
