"""Reading and describing sound VDO volumes, with no kernel at hand."""

import hashlib
import os
import random
import struct
import tempfile
from pathlib import Path

import pytest

from harness import GIB, MIB
from harness.cases import cases
from harness.images import CHEAP_KDFS
from harness.tools import assert_same, require_module, sha256, tool
from harness.vdo import (BLOCK, DATA, SLOTS, SMALL_BLOCKS, STATES, TREES, describe, make_vdo,
                         unpack, usual_workload)

# What the kernel reports of the volumes in tests/data/vdo, after recovery.
SMALL_FIGURES = {"physical_blocks": 4286, "data_blocks_used": 691, "logical_blocks_used": 1451}
DIRTY_FIGURES = {"physical_blocks": 786432, "data_blocks_used": 2115, "logical_blocks_used": 4184}
DIRTY_SHA256 = "1bd713bcf9d93a267434b2e4e9d0de981a97df975260562f52c01fe1e48a8be4"
SPARSE_BYTES = 128 << 40
SPARSE_LAST_SHA256 = "6ddc617456aeabb13e7caa26ef97183781f5aa1e09d092144bd91415e9884317"


def connect(server):
    client = require_module("nbd").NBD()
    client.add_meta_context("base:allocation")
    client.connect_uri(server.uri)
    return client


@pytest.mark.parametrize("case", cases("vdo"))
def test_reference_volume_is_as_the_kernel_sees_it(lamina, case):
    volume = unpack(case.folder / case.name)
    layer = describe(lamina, volume.path)
    assert layer["state"] == case.state
    assert layer["size_bytes"] == int(case.logical_bytes)
    for name in ("physical_blocks", "data_blocks_used", "logical_blocks_used",
                 "overhead_blocks_used"):
        assert layer[name] == int(case.columns[name]), name
    lamina.run("check", volume.path)
    with lamina.serve(volume.path, "--read-only") as server:
        client = connect(server)
        for span, expected in zip(case.byte_ranges.split(","), case.sha256_per_range.split(",")):
            start, length = map(int, span.split("+"))
            digest = hashlib.sha256()
            for offset in range(start, start + length, 2 * MIB):
                digest.update(client.pread(2 * MIB, offset))
            assert digest.hexdigest() == expected, span


def test_dirty_volume_of_the_usual_shape_is_recovered(lamina):
    volume = unpack(DATA / "dirty.tar.xz")
    assert hashlib.sha256(lamina.contents(volume)).hexdigest() == DIRTY_SHA256
    assert describe(lamina, volume.path).items() >= DIRTY_FIGURES.items()
    lamina.run("check", volume.path)


@pytest.mark.parametrize("image, state", [
    *(("clean", state) for state in STATES if state != "new"),
    *(("dirty", state) for state in STATES if state not in ("new", "clean", "recovering")),
])
def test_every_state_is_read_and_left_unchanged(lamina, image, state):
    volume = unpack(DATA / f"small-{image}.tar.xz")
    volume.set_state(state)
    before = sha256(volume.path)
    assert_same(lamina.contents(volume), usual_workload().contents)
    assert describe(lamina, volume.path).items() >= {"state": state, **SMALL_FIGURES}.items()
    lamina.run("check", volume.path)
    assert sha256(volume.path) == before


def test_new_volume_is_empty_whatever_its_summary_holds(lamina):
    volume = make_vdo(logical_blocks=SLOTS)
    volume.patch(volume.summary_pbn, 0, b"\xff" * BLOCK)
    assert lamina.contents(volume) == bytes(SLOTS * BLOCK)
    assert describe(lamina, volume.path)["data_blocks_used"] == 0
    lamina.run("check", volume.path)


@pytest.mark.parametrize("offset, value, words", [
    (40, 8, "state 8"), (24, 66, "version 66.0"), (32, 40, "version 40.0"), (426, 59, "59 trees"),
])
def test_unknown_kind_of_volume_is_refused_by_name(lamina, offset, value, words):
    volume = make_vdo()
    volume.patch_super(offset, struct.pack("<I", value))
    assert words in lamina.run("read", volume.path, status=4).stderr


@pytest.mark.parametrize("command", ["read", "info", "check"])
def test_older_journal_is_refused_by_name(lamina, command):
    volume = unpack(DATA / "small-dirty.tar.xz")
    for pbn in volume.live_journal_pbns():
        volume.patch(pbn, 32, b"\1")
    assert "journal is in the old format" in lamina.run(command, volume.path, status=4).stderr


def test_table_line_has_the_volumes_sizes(lamina):
    volume = unpack(DATA / "sparse.tar.xz")
    assert (describe(lamina, volume.path)["table"]
            == f"0 {SPARSE_BYTES // 512} vdo V4 DEVICE 786432 512 32768 16380")


@pytest.mark.parametrize("bias, is_converted", [((1 << 35) + 5, False), (512, True)],
                         ids=["block numbers of 36 bits", "converted for LVM"])
def test_blocks_are_found_with_a_bias(lamina, bias, is_converted):
    """The conversion takes the bias off the physical size, but leaves the partitions alone."""
    volume = make_vdo(logical_blocks=1, bias=bias)
    if is_converted:
        volume.patch_super(68, struct.pack("<Q", volume.physical_blocks - bias))
    pages = [volume.roots_pbn, *range(volume.slabs_pbn, volume.slabs_pbn + 5)]
    for page, child in zip(pages, pages[1:]):
        volume.format_page(page)
        volume.set_entry(page, 0, 1, child)
    volume.patch(pages[-1], 0, b"far")
    assert lamina.contents(volume) == b"far".ljust(BLOCK, b"\0")
    assert describe(lamina, volume.path)["physical_blocks"] == volume.physical_blocks


@pytest.mark.datapath
def test_block_status_follows_the_map(lamina):
    contents = usual_workload().contents
    zeros = []

    def note(context, offset, entries, error):
        for length, flags in zip(entries[::2], entries[1::2]):
            zeros.extend([flags == 3] * (length // BLOCK))

    with lamina.serve(unpack(DATA / "small-dirty.tar.xz").path, "--read-only") as server:
        client = connect(server)
        while len(zeros) < SMALL_BLOCKS:
            client.block_status((SMALL_BLOCKS - len(zeros)) * BLOCK, len(zeros) * BLOCK, note)
    assert zeros == [not any(contents[at:at + BLOCK]) for at in range(0, len(contents), BLOCK)]


def test_copy_of_128_tib_keeps_its_holes(lamina):
    """It would not end at all if it went through the unmapped blocks."""
    volume = unpack(DATA / "sparse.tar.xz")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        os.chmod(folder, 0o777)
        copy = Path(folder, "copy")
        lamina.run("read", volume.path, "--output", copy)
        assert copy.stat().st_size == SPARSE_BYTES
        assert copy.stat().st_blocks * 512 <= 16 * MIB
        with open(copy, "rb") as file:
            file.seek(-2 * MIB, os.SEEK_END)
            assert hashlib.sha256(file.read()).hexdigest() == SPARSE_LAST_SHA256


def test_destination_that_is_too_small_for_the_holes_is_explained(lamina):
    result = lamina.run("read", unpack(DATA / "sparse.tar.xz").path, "--output", "copy", status=7,
                        wrapper=["prlimit", f"--fsize={GIB}"])
    assert "too large for its file system" in result.stderr
    assert not Path("copy").exists()


def make_wide_volume(leaves):
    """Each leaf maps one block, which holds the leaf's number."""
    volume = make_vdo(logical_blocks=leaves * SLOTS, slab_blocks=8192, slabs=1)
    free = iter(range(volume.slabs_pbn, volume.counts_pbn(0)))
    for tree in range(TREES):
        pages = [volume.roots_pbn + tree, next(free), next(free), next(free)]
        for page, child in zip(pages, [*pages[1:], 0]):
            volume.format_page(page)
            volume.set_entry(page, 0, int(child > 0), child)
        for slot, leaf in enumerate(range(tree, leaves, TREES)):
            page, data = next(free), next(free)
            volume.set_entry(pages[-1], slot, 1, page)
            volume.format_page(page)
            volume.set_entry(page, 0, 1, data)
            volume.patch(data, 0, struct.pack("<Q", leaf))
    return volume


@pytest.mark.datapath
@pytest.mark.parametrize("options", [[], ["--direct"]], ids=["cached", "direct"])
def test_map_far_larger_than_the_cache_is_read_at_the_least_memory(lamina, options):
    """With so many reads in flight, whole shards of the cache are pinned by pages on their way."""
    nbd = require_module("nbd")
    leaves = random.Random(0).choices(range(1200), k=3000)
    with lamina.serve(make_wide_volume(1200).path, "--read-only", "--memory", "4M", "--threads", 4,
                      *options) as server:
        client = connect(server)
        buffers = [nbd.Buffer(8) for _ in leaves]
        cookies = [client.aio_pread(buffer, leaf * SLOTS * BLOCK)
                   for buffer, leaf in zip(buffers, leaves)]
        while client.aio_in_flight():
            client.poll(-1)
        assert all(map(client.aio_command_completed, cookies))
    assert [struct.unpack("<Q", buffer.to_bytearray())[0] for buffer in buffers] == leaves


@pytest.mark.datapath
def test_volume_inside_luks_is_read_at_the_least_memory(lamina):
    Path("key").write_text("key")
    lamina.run("create", "disk.luks", "--stack", "luks", "--key-file", "key", *CHEAP_KDFS["pbkdf2"],
               "--from", unpack(DATA / "small-dirty.tar.xz").path)
    arguments = ["disk.luks", "--stack", "luks,vdo", "--key-file", "key", "--memory", "4M"]
    assert_same(lamina.run("read", *arguments).stdout, usual_workload().contents)
    assert describe(lamina, *arguments).items() >= SMALL_FIGURES.items()
    lamina.run("check", *arguments)


def test_nbdcopy_keeps_the_holes(lamina):
    with lamina.serve(unpack(DATA / "small-clean.tar.xz").path, "--read-only") as server:
        tool("nbdcopy", "--sparse=0", server.uri, "copy")
    assert_same(Path("copy").read_bytes(), usual_workload().contents)
    assert Path("copy").stat().st_blocks * 512 < SMALL_BLOCKS * BLOCK / 2
