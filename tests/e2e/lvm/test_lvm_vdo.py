"""Volumes in LVM's VDO pools."""

import pytest

from harness import KIB
from harness.lvm import Group, linear, segment
from harness.refusal import USAGE, refused
from harness.tools import assert_same, noise
from harness.vdo import make_vdo

EXTENT = 64 * KIB
HEADER_BYTES = 512 * KIB


def in_pool(spare_bytes=HEADER_BYTES, **settings):
    """The pool's data is larger than its VDO volume, as just after lvextend."""
    vdo = make_vdo(logical_blocks=(HEADER_BYTES + 8 * EXTENT + spare_bytes) // 4096, slabs=1)
    extents = vdo.path.stat().st_size // EXTENT + 2
    group = Group()
    data = group.add_part("pool_vdata", linear(group.add_pv("disk", extents), 0, extents))
    pool = group.add_volume("pool", segment("vdo-pool", extents, data=data, virtual_extents=8,
                                            header_size=HEADER_BYTES // 512, **settings))
    volume = group.add_volume("vol", segment("vdo", 8, vdo_pool=pool, vdo_offset=0))
    group.write()
    data.write(vdo.path.read_bytes())
    return data, pool, volume


@pytest.mark.parametrize("spare_bytes", [0, HEADER_BYTES])
def test_volume_starts_after_the_pools_header(lamina, spare_bytes):
    data, pool, volume = in_pool(spare_bytes)
    contents = noise(8 * EXTENT)
    lamina.run("write", *volume.arguments, input=contents)
    assert_same(lamina.contents(volume), contents)
    assert_same(lamina.run("read", "disk", "--stack", "lvm=vg/pool_vdata,vdo").stdout,
                bytes(HEADER_BYTES) + contents + bytes(spare_bytes))
    lamina.run("check", *volume.arguments)
    refused(lamina, USAGE, "vg/pool is a vdo-pool", "read", *pool.arguments)


@pytest.mark.parametrize("settings, words", [
    ({}, "deduplication off"),
    ({"use_compression": 1, "use_deduplication": 1}, "compression on"),
])
def test_pool_has_its_settings(lamina, settings, words):
    *_, volume = in_pool(**settings)
    _, pool, top = lamina.run("table", *volume.arguments).text.splitlines()
    assert pool.startswith("vg-pool-vpool: 0 3072 vdo V4 /dev/mapper/vg-pool_vdata ")
    assert pool.split(maxsplit=10)[10] == words
    assert top == "vg-vol: 0 1024 linear /dev/mapper/vg-pool-vpool 1024"


def test_serving_a_read_only_volume_leaves_its_pool_alone(lamina):
    data, _, volume = in_pool()
    volume.section["status"].remove("WRITE")
    volume.group.write()
    before = data.read()
    with lamina.serve(*volume.arguments):
        assert_same(data.read(), before)
    assert_same(data.read(), before)
