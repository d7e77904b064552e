"""Lamina reads what the kernel's dm-vdo writes, and recovers it as the kernel does."""

import os
from pathlib import Path

import pytest

from harness.kernel_vdo import REPORT, ZONES, assert_reads_as, kernel_figures, start
from harness.vdo import (BLOCK, DATA, SLOTS, SMALL_BLOCKS, Volume, Workload, describe,
                         fragment_block, make_vdo, unpack, usual_workload, whole_block)


def assert_recovers_as_the_kernel_does(lamina, guest, volume):
    report = guest.run(start(volume.copy("kernel.vdo")) + REPORT
                       + "dd if=$volume of=contents bs=1M iflag=direct status=none")
    assert_reads_as(lamina, volume, Path("contents").read_bytes(), kernel_figures(report))


@pytest.mark.parametrize("shape, options", [
    ({"slab_blocks": 512, "slabs": 9}, ZONES.format(3)),
    ({"slab_blocks": 16384, "slabs": 1, "geometry_version": 4}, ""),
    ({"bias": 512}, ""),
], ids=["small slabs, 3 zones", "one large slab, geometry 4", "bias"])
def test_volume_reads_as_written_whether_stopped_or_cut(lamina, guest, shape, options):
    volume = make_vdo(logical_blocks=SMALL_BLOCKS, **shape)
    os.truncate(volume.path, volume.physical_blocks * BLOCK)  # The kernel wants this, bias or not.
    workload = usual_workload()
    report = guest.run(start(volume, options) + workload.take_script() + REPORT + "cut cut.vdo")
    for image in (volume, Volume("cut.vdo")):
        assert_reads_as(lamina, image, workload.contents, kernel_figures(report))


def test_volume_that_the_kernel_grew_reads_as_written(lamina, guest):
    volume = make_vdo(logical_blocks=SLOTS, slabs=1)
    larger = make_vdo("larger.vdo", logical_blocks=3 * SLOTS, slabs=3)
    with open(volume.path, "r+b") as file:
        file.truncate(larger.path.stat().st_size)
    workload = Workload(larger.logical_blocks)
    workload.write(0, 500, whole_block)
    before = workload.take_script()
    workload.write(SLOTS, 2 * SLOTS, whole_block, fragment_block)
    report = guest.run(start(volume) + before + f"""
        dmsetup reload volume --table "{larger.table('/dev/mapper/disk')}"
        dmsetup resume volume
    """ + workload.take_script() + REPORT + "cut cut.vdo")
    for image in (volume, Volume("cut.vdo")):
        assert_reads_as(lamina, image, workload.contents, kernel_figures(report))


def test_cuts_in_the_middle_of_writing_recover_as_in_the_kernel(lamina, guest):
    """The journal is short, so it wraps, and its heads move apart."""
    volume = make_vdo(logical_blocks=3 * SLOTS, slabs=6)
    workload = Workload(volume.logical_blocks)
    workload.write(0, 3 * SLOTS, whole_block, fragment_block, fragment_block, None)
    workload.discard(500, 1000)
    workload.write(100, 2 * SLOTS, fragment_block, None, None)
    guest.run(start(volume, ZONES.format(2)) + f"""
        work() {{ {workload.take_script()}; }}
        for round in 1 2; do
            work & sleep 0.$((2 * round)); cut cut$round.vdo; wait $!
        done
    """)
    for number in (1, 2):
        assert_recovers_as_the_kernel_does(lamina, guest, Volume(f"cut{number}.vdo"))


@pytest.mark.parametrize("state", ["dirty", "force-rebuild"])
def test_torn_journal_recovers_as_in_the_kernel(lamina, guest, state):
    """Recovery stops at the lost sector; a rebuild steps over it."""
    volume = unpack(DATA / "small-dirty.tar.xz")
    volume.set_state(state)
    volume.patch(volume.live_journal_pbns()[-3], 3 * 512, bytes(512))
    assert_recovers_as_the_kernel_does(lamina, guest, volume)


def test_table_that_info_shows_opens_the_volume(lamina, guest):
    volume = unpack(DATA / "small-clean.tar.xz")
    table = describe(lamina, volume.path)["table"].replace("DEVICE", "/dev/mapper/disk")
    result = guest.run(start(volume, table=table) + f"head -c {BLOCK} $volume")
    assert result.stdout == usual_workload().contents[:BLOCK]
