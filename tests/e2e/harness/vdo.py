"""dm-vdo volumes: formatting small ones, filling them through the kernel, and tampering.

This shares no code with Lamina's own formats. The kernel accepts volumes with no index and a short
journal, which vdoformat never makes; they take a few MiB where the usual ones take three GiB.
"""

import json
import os
import random
import struct
import zlib
from pathlib import Path

from . import ROOT
from .images import make_sparse
from .tools import noise, tool

DATA = ROOT / "tests/data/vdo"

BLOCK = 4096
TREES = 60
SLOTS = 812
SLAB_JOURNAL_BLOCKS = 224
SUMMARY_BLOCKS = 64
STATES = ["dirty", "new", "clean", "read-only", "force-rebuild", "recovering", "replaying",
          "rebuild-for-upgrade"]

# Offsets of 64-bit numbers in the super block.
SUPER_FIELDS = {"logical_blocks": 60, "physical_blocks": 68, "journal_blocks": 84, "nonce": 100,
                "journal_start": 265, "logical_blocks_used": 273, "map_pages": 281,
                "slab_blocks": 309, "data_blocks": 317, "count_blocks": 325, "slabs_pbn": 365,
                "roots_pbn": 418}


def sealed(record):
    return record + struct.pack("<I", zlib.crc32(record, 0xFFFFFFFF))


def tag(number, version, size):
    return struct.pack("<IIIQ", number, version, 0, size)


def describe(lamina, *arguments):
    """What `lamina info` shows of the top layer."""
    return json.loads(lamina.run("info", *arguments, "--json").text)["layers"][-1]


def unpack(archive):
    """Extracts the one image of a tar file into the current folder, holes and all."""
    name = tool("tar", "--extract", "--verbose", "--no-same-owner", "--file", archive).stdout
    path = Path(name.strip()).absolute()
    path.chmod(0o644)
    return Volume(path)


def make_vdo(path="disk.vdo", logical_blocks=SLOTS * 64, slab_blocks=1024, slabs=4,
             journal_blocks=64, geometry_version=5, bias=0, claimed_only=False):
    """`claimed_only` ends the file after the roots."""
    nonce = 0x1122334455667788
    super_pbn = bias + 1
    slabs_pbn = super_pbn + 1 + TREES
    journal_pbn = slabs_pbn + slabs * slab_blocks
    physical_blocks = journal_pbn + journal_blocks + SUMMARY_BLOCKS
    count_blocks = -(-(slab_blocks - SLAB_JOURNAL_BLOCKS) // 4032)
    partitions = [(super_pbn + 1, TREES), (slabs_pbn, slabs * slab_blocks),
                  (journal_pbn, journal_blocks), (journal_pbn + journal_blocks, SUMMARY_BLOCKS)]

    geometry = (b"dmvdo001" + tag(5, geometry_version, 101 if geometry_version == 5 else 93)
                + struct.pack("<IQ16s", 0, nonce, bytes(range(16)))
                + (struct.pack("<Q", bias) if geometry_version == 5 else b"")
                + struct.pack("<IQIQiIB", 0, super_pbn, 1, super_pbn, 0, 0, 0))
    super_block = (
        tag(0, 12, 418) + struct.pack("<6I", 0, 67, 0, 41, 0, STATES.index("new"))
        + struct.pack("<8Q", 0, 0, logical_blocks, physical_blocks, slab_blocks, journal_blocks,
                      SLAB_JOURNAL_BLOCKS, nonce)
        + tag(1, 3, 117) + struct.pack("<QQB", journal_pbn, journal_pbn, 4)
        + b"".join(struct.pack("<BQQQ", number, pbn, 0, blocks)
                   for number, (pbn, blocks) in enumerate(partitions))
        + tag(2, 7, 24) + struct.pack("<3Q", 1, 0, 0)
        + tag(3, 2, 73)
        + struct.pack("<9QB", slab_blocks, slab_blocks - SLAB_JOURNAL_BLOCKS - count_blocks,
                      count_blocks, SLAB_JOURNAL_BLOCKS, 168, 208, 222, slabs_pbn, journal_pbn, 0)
        + tag(4, 2, 32) + struct.pack("<4Q", 1, 0, super_pbn + 1, TREES))
    path = make_sparse(path, ((slabs_pbn if claimed_only else physical_blocks) - bias) * BLOCK)
    with open(path, "r+b") as file:
        file.write(sealed(geometry).ljust(BLOCK, b"\0") + sealed(super_block))
    return Volume(path)


class Volume:
    """An image, whose super block's numbers are attributes."""

    def __init__(self, path):
        self.path = Path(path).absolute()
        self.arguments = [self.path]
        self.bias = 0
        geometry = self.read(0)
        if geometry[12] == 5:
            self.bias, self.super_pbn = struct.unpack_from("<Q16xQ", geometry, 56)
        else:
            [self.super_pbn] = struct.unpack_from("<Q", geometry, 72)

    def __getattr__(self, name):
        if name not in SUPER_FIELDS:
            raise AttributeError(name)
        return struct.unpack_from("<Q", self.read(self.super_pbn), SUPER_FIELDS[name])[0]

    def read(self, pbn):
        with open(self.path, "rb") as file:
            return os.pread(file.fileno(), BLOCK, (pbn - self.bias) * BLOCK)

    def patch(self, pbn, offset, data):
        with open(self.path, "r+b") as file:
            os.pwrite(file.fileno(), data, (pbn - self.bias) * BLOCK + offset)

    def copy(self, path):
        tool("cp", "--sparse=always", self.path, path)
        return Volume(path)

    def patch_super(self, offset, data):
        """Keeps the checksum right."""
        self.patch(self.super_pbn, offset, data)
        self.patch(self.super_pbn, 0, sealed(self.read(self.super_pbn)[:434]))

    @property
    def state(self):
        return STATES[self.read(self.super_pbn)[40]]

    def set_state(self, name):
        self.patch_super(40, struct.pack("<I", STATES.index(name)))

    @property
    def summary_pbn(self):
        return self.physical_blocks - SUMMARY_BLOCKS

    def counts_pbn(self, slab):
        return self.slabs_pbn + slab * self.slab_blocks + self.data_blocks

    def patch_count(self, pbn, count):
        slab, index = divmod(pbn - self.slabs_pbn, self.slab_blocks)
        self.patch(self.counts_pbn(slab), index // 504 * 512 + 8 + index % 504, bytes([count]))

    def live_journal_pbns(self):
        """From the map's head to the newest block."""
        size = self.journal_blocks
        start = self.summary_pbn - size
        newest, head = max(struct.unpack_from("<Q8xQ", self.read(start + i))[::-1]
                           for i in range(size))
        return [start + sequence % size for sequence in range(head, newest + 1)]

    def format_page(self, pbn):
        self.patch(pbn, 0, struct.pack("<IIQQ8xB", 4, 1, self.nonce, pbn, 1))

    def entry(self, page_pbn, slot):
        """The state and the PBN."""
        first, low = struct.unpack_from("<BI", self.read(page_pbn), 36 + 5 * slot)
        return first & 15, first >> 4 << 32 | low

    def set_entry(self, page_pbn, slot, state, pbn):
        self.patch(page_pbn, 36 + 5 * slot,
                   struct.pack("<BI", pbn >> 32 << 4 | state, pbn & 0xFFFFFFFF))

    def path_to(self, lbn):
        """The page and the slot at each level, from the root to the leaf."""
        number, tree = divmod(lbn // SLOTS, TREES)
        slots = [number // SLOTS ** power % SLOTS for power in (3, 2, 1, 0)] + [lbn % SLOTS]
        steps = [(self.roots_pbn + tree, slots[0])]
        for slot in slots[1:]:
            steps.append((self.entry(*steps[-1])[1], slot))
        return steps

    def mapping(self, lbn):
        return self.entry(*self.path_to(lbn)[-1])

    def table(self, device, options=""):
        return (f"0 {self.logical_blocks * 8} vdo V4 {device} {self.physical_blocks} 4096 8192 16 "
                f"deduplication off compression on {options}")


def whole_block(seed):
    """LZ4 cannot shrink it, but xz can shrink an image that is full of them."""
    return struct.pack("<Q", seed) + noise(BLOCK - 8)


def fragment_block(seed):
    """From 3 to 14 of these fit one compressed block."""
    return (struct.pack("<Q", seed) + noise(seed % 7 * 200)).ljust(BLOCK, b"x")


class Workload:
    """Shell commands that change the device $volume, and the contents that they leave."""

    def __init__(self, logical_blocks):
        self.contents = bytearray(logical_blocks * BLOCK)
        self._commands = []
        self._seed = 0

    def write(self, lbn, blocks, *kinds):
        """Each block is made by one of the functions given, or is zeros for None."""
        choices = random.Random(self._seed).choices(kinds, k=blocks)
        data = b"".join(kind(self._seed + i) if kind else bytes(BLOCK)
                        for i, kind in enumerate(choices))
        source = Path(f"write-{self._seed}").absolute()
        source.write_bytes(data)
        self._seed += blocks
        self.contents[lbn * BLOCK:(lbn + blocks) * BLOCK] = data
        self._commands.append(f"dd if={source} of=$volume bs=1M seek={lbn * BLOCK} "
                              "oflag=direct,seek_bytes conv=fsync status=none")

    def discard(self, lbn, blocks):
        self.contents[lbn * BLOCK:(lbn + blocks) * BLOCK] = bytes(blocks * BLOCK)
        self._commands.append(f"blkdiscard -f -o {lbn * BLOCK} -l {blocks * BLOCK} $volume; "
                              "sync $volume")

    def take_script(self):
        """The commands since the last call."""
        commands, self._commands = self._commands, []
        return "\n".join(commands)


# The logical blocks of the usual workload, which made tests/data/vdo/small-*.tar.xz.
SMALL_BLOCKS = 5 * SLOTS + 100
WHOLE_LBNS = range(0, 300)
FRAGMENT_LBNS = range(700, 1000)
ZERO_LBNS = range(1100, 1150)
MIXED_LBNS = range(1600, 2400)


def usual_workload():
    workload = Workload(SMALL_BLOCKS)
    workload.write(0, 500, fragment_block)
    for lbns, *kinds in [(WHOLE_LBNS, whole_block), (FRAGMENT_LBNS, fragment_block),
                         (ZERO_LBNS, None), (MIXED_LBNS, whole_block, fragment_block, None)]:
        workload.write(lbns.start, len(lbns), *kinds)
    workload.discard(300, 200)
    workload.write(SMALL_BLOCKS - 1, 1, whole_block)
    return workload
