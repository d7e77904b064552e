"""LVM's thin volumes, and what LVM had not finished doing to them."""

from pathlib import Path

import pytest

from harness.lvm import Group, linear, segment
from harness.refusal import UNSUPPORTED, refused
from harness.thin import BLOCK, make_pool
from harness.tools import assert_same, noise

SIZE = 4 * BLOCK
MAPPINGS = {1: {0: 0, 2: 1}, 2: {0: 0, 3: 2}}


class Thin:
    """`base` and its snapshot `snap`, in a pool whose own transaction id is 7."""

    def __init__(self):
        pool = make_pool(MAPPINGS, 16, fill=noise(3 * BLOCK))
        self.expected = {id: pool.expected(blocks, SIZE) for id, blocks in MAPPINGS.items()}
        self.group = Group()
        self.pv = self.group.add_pv("disk", 64)
        for name, file, at in ("pool_tmeta", "meta", 0), ("pool_tdata", "data", 16):
            self.group.add_part(name, linear(self.pv, at, 16)).write(Path(file).read_bytes())
        self.pool = self.group.add_volume("pool", segment(
            "thin-pool", 16, metadata="pool_tmeta", pool="pool_tdata", transaction_id=7,
            chunk_size=128, discards="passdown", zero_new_blocks=1)).section["segment1"]
        self.base, self.snap = self.add("base", 1), self.add("snap", 2, origin="base")

    def add(self, name, device_id, **keys):
        volume = self.group.add_volume(
            name, segment("thin", 4, thin_pool="pool", device_id=device_id, **keys),
            flags=["ACTIVATION_SKIP"])
        self.group.write()
        return volume

    def add_golden(self):
        return self.group.add_volume("golden", linear(self.pv, 32, 2), status=["READ", "VISIBLE"])


def test_writing_leaves_the_snapshot_and_the_external_origin(lamina):
    thin = Thin()
    golden = thin.add_golden()
    below = golden.fill()
    base = thin.add("base", 1, external_origin=golden)
    before = thin.expected[1][:BLOCK] + below[BLOCK:] + thin.expected[1][2 * BLOCK:]
    assert_same(lamina.contents(base), before)
    lamina.run("write", *base.arguments, input=noise(BLOCK + 5, "new"))
    assert_same(lamina.contents(base), noise(BLOCK + 5, "new") + before[BLOCK + 5:])
    assert_same(lamina.contents(thin.snap), thin.expected[2])
    assert_same(lamina.contents(golden), below)
    assert lamina.run("table", *base.arguments).text.splitlines()[-1] == (
        "vg-base: 0 512 thin /dev/mapper/vg-pool-tpool 1 /dev/mapper/vg-golden-real")


def test_merging_origin_has_the_snapshots_blocks(lamina):
    thin = Thin()
    snap = thin.add("snap", 2, origin="base", merge="base")
    assert_same(lamina.contents(thin.base), thin.expected[2])
    refused(lamina, UNSUPPORTED, "is being merged into vg/base", "read", *snap.arguments)


@pytest.mark.parametrize("case", ["done", "snapshot", "empty", "external"])
def test_volume_whose_message_is_still_queued(lamina, case):
    """Unless the pool has had the messages, its device 2 is the one that is to be deleted."""
    thin = Thin()
    del thin.group.section["logical_volumes"]["snap"]
    thin.pool.update(transaction_id=7 if case == "done" else 8,
                     message1={"delete": 2}, message2={"create": "new"})
    golden = thin.add_golden()
    keys, expected = {
        "done": ({"origin": "base"}, thin.expected[2]),
        "snapshot": ({"origin": "base"}, thin.expected[1]),
        "empty": ({}, bytes(SIZE)),
        "external": ({"external_origin": golden}, golden.fill().ljust(SIZE, b"\0")),
    }[case]
    new = thin.add("new", 2, **keys)
    assert_same(lamina.contents(new), expected)
    for volume in new, thin.base:
        result = lamina.run("write", *volume.arguments, input=b"x", status=None)
        assert result.status and "has not finished its last change" in result.stderr
