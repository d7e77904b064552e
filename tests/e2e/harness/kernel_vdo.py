"""Running the kernel's dm-vdo in the guest, and comparing its figures with Lamina's."""

import re

from .tools import assert_same
from .vdo import describe

ZONES = "hash 1 logical 2 physical {}"
KERNEL_FIGURES = {"data_blocks_used": "dataBlocksUsed", "logical_blocks_used": "logicalBlocksUsed",
                  "overhead_blocks_used": "overheadBlocksUsed"}


def start(volume, options="", table=None):
    """Commands that run the image as $volume. `cut FILE` saves what a power cut would leave.

    It runs in the guest's memory, because dm-vdo flushes for each block of its journal.
    """
    return f"""
        modprobe --all loop dm-vdo
        cp {volume.path} /run/disk; defer "cp /run/disk {volume.path}; rm /run/disk"
        loop=$(losetup --find --show /run/disk); defer losetup --detach $loop
        dmsetup create disk --table "0 $(blockdev --getsz $loop) linear $loop 0"
        defer dmsetup remove disk
        dmsetup create volume --table "{table or volume.table('/dev/mapper/disk', options)}"
        defer dmsetup remove volume
        volume=/dev/mapper/volume
        cut() {{ dmsetup suspend disk; cp /run/disk $1; dmsetup resume disk; }}
    """


def lamina_figures(lamina, volume):
    layer = describe(lamina, volume.path)
    return {name: layer[name] for name in KERNEL_FIGURES}


REPORT = """
    while dmsetup status volume | grep -q recovering; do sleep 0.05; done
    dmsetup status volume | grep -q normal
    dmsetup message volume 0 stats
"""


def kernel_figures(report):
    return {name: int(re.search(rf"{key} : (\d+)", report.text)[1])
            for name, key in KERNEL_FIGURES.items()}


def assert_reads_as(lamina, volume, contents, figures):
    assert_same(lamina.contents(volume), contents)
    assert lamina_figures(lamina, volume) == figures
    lamina.run("check", volume.path)
