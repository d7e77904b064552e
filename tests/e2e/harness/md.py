"""Writes md arrays, and the metadata of dm-raid and dm-mirror, without the kernel."""

import functools
import hashlib
import struct
from dataclasses import dataclass, field
from pathlib import Path

from . import KIB
from .tools import noise

SECTOR = 512
MAGIC = 0xa92b4efc
CLEAN = (1 << 64) - 1
SPARE, FAULTY, JOURNAL = 0xffff, 0xfffe, 0xfffd
BITMAP, REBUILDING, RESHAPING, BAD_BLOCKS, REPLACEMENT = 1, 2, 4, 8, 16
HAS_JOURNAL, RAID0_LAYOUT = 512, 4096
LINEAR = -1
# What a member has beyond its data, at the start or at the end.
RESERVED = 64 * KIB
REGION = 64 * KIB

RAID5_LAYOUTS = range(6)
RAID6_LAYOUTS = [*range(6), 8, 9, 10, *range(16, 21)]
NEAR, FAR, OFFSET = 0x102, 0x201, 0x10201

DOUBLES = bytes((byte << 1 ^ (0x11d if byte & 0x80 else 0)) for byte in range(256))


def xor(*chunks):
    total = functools.reduce(int.__xor__, (int.from_bytes(chunk, "little") for chunk in chunks))
    return total.to_bytes(len(chunks[0]), "little")


def syndrome(chunks):
    return functools.reduce(lambda total, chunk: xor(total.translate(DOUBLES), chunk),
                            reversed(chunks))


def parity_row(level, layout, number, chunks):
    """One row's data and parity, in the order of the members."""
    if layout >= 16:
        row = parity_row(5, layout - 16, number, chunks)
        at = next(i for i, chunk in enumerate(row) if not any(chunk is own for own in chunks))
        return [*row, syndrome(row[:at] + row[at + 1:])]
    count = len(chunks) + level - 4
    left, right = count - 1 - number % count, number % count
    p = {0: left, 1: right, 2: left, 3: right, 4: 0, 5: len(chunks),
         8: right, 9: (left - 1) % count, 10: left}[layout]
    q = None if level == 5 else (p + (-1 if layout == 10 else 1)) % count
    start = p if layout in (2, 3, 10) else 0
    places = [place % count for place in range(start, start + count) if place % count not in (p, q)]
    data = dict(zip(places, chunks))
    row = {**data, p: xor(*chunks)}
    if layout >= 8:
        row[q] = syndrome([data.get(place, bytes(len(row[p]))) for place in range(count)])
    elif level == 6:
        row[q] = syndrome([data[place] for place in sorted(data, key=lambda at: (at - q) % count)])
    return [row[place] for place in range(count)]


def lay_out(level, layout, count, chunk_bytes, data):
    """What each member holds. Those of a linear array and of a RAID 0 are equally long."""
    if level == 1:
        return [data] * count
    if level == LINEAR:
        level, chunk_bytes = 0, len(data) // count
    if level == 4:
        level, layout = 5, 5
    chunks = [data[at:at + chunk_bytes] for at in range(0, len(data), chunk_bytes)]
    near, far = (layout & 255, layout >> 8 & 255) if level == 10 else (1, 1)
    chunks = [chunk for chunk in chunks for _ in range(near)]
    width = count - {5: 1, 6: 2}.get(level, 0)
    rows = [chunks[at:at + width] for at in range(0, len(chunks), width)]
    if level in (5, 6):
        rows = [parity_row(level, layout, number, row) for number, row in enumerate(rows)]
    elif layout & 0x10000:
        rows = [row[-turn:] + row[:-turn] for row in rows for turn in range(far)]
    else:
        rows = [row[-turn:] + row[:-turn] for turn in range(far) for row in rows]
    return [b"".join(column) for column in zip(*rows)]


def with_checksum(block, offset):
    total = sum(struct.unpack(f"<{len(block) // 4}I", block))
    struct.pack_into("<I", block, offset, (total + (total >> 32)) & 0xffffffff)
    return block


def bitmap_header(uuid, events, size_bytes):
    return struct.pack("<4sI16s3Q3I", b"bitm", 4, uuid, events, events, size_bytes // SECTOR, 0,
                       REGION, 5)


@dataclass
class Member:
    """Change its fields, and then save it."""

    path: str
    data: bytes
    number: int
    roles: list
    level: int
    layout: int
    places: int
    chunk_bytes: int
    version: str
    name: str
    uuid: bytes
    events: int = 10
    synced: int = CLEAN
    features: int = 0
    is_write_mostly: bool = False
    bad_sectors: list = field(default_factory=list)  # Starts in the data, and counts.

    @property
    def data_offset(self):
        return RESERVED if self.version in ("1.1", "1.2") else 0

    @property
    def superblock_offset(self):
        return {"0.90": len(self.data), "1.0": len(self.data) + RESERVED - 8 * KIB,
                "1.1": 0, "1.2": 4 * KIB}[self.version]

    @property
    def bitmap_offset(self):
        return self.superblock_offset + (-8 if self.version == "1.0" else 4) * KIB

    def _old_superblock(self):
        block = bytearray(4 * KIB)
        uuid = struct.unpack(">4I", self.uuid)
        struct.pack_into("<7Ii8I", block, 0, MAGIC, 0, 91 if self.features & RESHAPING else 90, 0,
                         0, uuid[0], 1, self.level, len(self.data) // KIB, self.places, self.places,
                         0, 0, *uuid[1:])
        state = (self.synced == CLEAN) | (self.features & BITMAP) << 8
        struct.pack_into("<7IQ", block, 128, 1, state, self.places, self.places, 0, 0, 0,
                         self.events)
        struct.pack_into("<2I", block, 256, self.layout, self.chunk_bytes)
        for slot, number in [*enumerate(range(len(self.roles))), (27, self.number)]:
            role = self.roles[number]
            struct.pack_into("<5I", block, 512 + 128 * slot, number, 0, 0,
                             role if role < JOURNAL else number, {SPARE: 0, FAULTY: 1}.get(role, 6))
        return with_checksum(block, 152)

    def _new_superblock(self):
        roles = [*self.roles, *[SPARE] * (128 - len(self.roles))]
        features = self.features | (BAD_BLOCKS if self.bad_sectors else 0)
        sectors = len(self.data) // SECTOR
        return with_checksum(bytearray(struct.pack(
            "<4I16s32sQiIQIIi28x4QII16sBBHi3QII32x128H", MAGIC, 1, features, 0, self.uuid,
            self.name.encode(), 1, self.level, self.layout, sectors, self.chunk_bytes // SECTOR,
            self.places, (self.bitmap_offset - self.superblock_offset) // SECTOR,
            self.data_offset // SECTOR, sectors, self.superblock_offset // SECTOR, 0, self.number,
            0, bytes([self.number + 1]) * 16, self.is_write_mostly, 0, 8,
            -8 if self.version == "1.0" else 32, 1, self.events, self.synced, 0, len(roles),
            *roles)), 216)

    def save(self, **changes):
        vars(self).update(changes)
        image = bytearray(len(self.data) + RESERVED)

        def put(offset, content):
            image[offset:offset + len(content)] = content

        put(self.data_offset, self.data)
        put(self.superblock_offset,
            self._old_superblock() if self.version == "0.90" else self._new_superblock())
        if self.features & BITMAP:
            uuid = (struct.pack("<4I", *struct.unpack(">4I", self.uuid)) if self.version == "0.90"
                    else self.uuid)
            put(self.bitmap_offset, bitmap_header(uuid, self.events, len(self.data)))
        if self.bad_sectors:
            put(self.superblock_offset + (-8 if self.version == "1.0" else 32) * SECTOR,
                b"".join(struct.pack("<Q", (self.data_offset // SECTOR + start) << 10 | count)
                         for start, count in self.bad_sectors).ljust(4 * KIB, b"\xff"))
        Path(self.path).write_bytes(image)

    def spoil(self, **changes):
        """Gives it other data, so that it shows if it is believed."""
        self.save(data=noise(len(self.data), seed=99), **changes)

    def stored_data(self):
        return Path(self.path).read_bytes()[self.data_offset:][:len(self.data)]

    def stored_state(self):
        """Its count of events, and whether it is clean."""
        block = Path(self.path).read_bytes()[self.superblock_offset:]
        if self.version == "0.90":
            return struct.unpack_from("<Q", block, 156)[0], bool(block[132] & 1)
        events, synced = struct.unpack_from("<QQ", block, 200)
        return events, synced == CLEAN


@dataclass
class Array:
    data: bytes
    members: list

    def without(self, *missing):
        return [*(member.path for member in self.members if member.number not in missing),
                "--stack", "md"]

    @property
    def arguments(self):
        return self.without()


def make_array(level, count, layout=0, chunk_bytes=16 * KIB, member_bytes=192 * KIB, version="1.2",
               name="data", data=None, **fields):
    """Its members are NAME0, NAME1 and so on."""
    copies = {1: count, 10: (layout & 255) * (layout >> 8 & 255)}.get(level, 1)
    parities = {4: 1, 5: 1, 6: 2}.get(level, 0)
    data = data or noise(member_bytes * (count - parities) // copies, seed=level)
    members = [Member(f"{name}{number}", share, number, list(range(count)), level, layout, count,
                      0 if level == 1 else chunk_bytes, version, f"host:{name}",
                      hashlib.sha256(name.encode()).digest()[:16], **fields)
               for number, share in enumerate(lay_out(level, layout, count, chunk_bytes, data))]
    for member in members:
        member.save()
    return Array(data, members)


def write_raid_metadata(path, position, count, size_bytes, level=1, layout=0, chunk_bytes=0,
                        events=10, failed=0, rebuilt=CLEAN, synced=CLEAN, flags=0, data_offset=0):
    """One leg's metadata device, for dm-raid."""
    shape = level, layout, chunk_bytes // SECTOR
    superblock = struct.pack("<4s3I4Q4IQ4I4Q", b"DmRd", 1, count, position, events, failed, rebuilt,
                             synced, *shape, flags, CLEAN, *shape, 0, size_bytes // SECTOR,
                             data_offset // SECTOR, data_offset // SECTOR, size_bytes // SECTOR)
    Path(path).write_bytes((superblock.ljust(4 * KIB, b"\0")
                            + bitmap_header(bytes(16), events, size_bytes)).ljust(RESERVED, b"\0"))


def write_mirror_log(path, regions, clean_bits):
    Path(path).write_bytes(struct.pack("<4sIQ1008xQ", b"rRiM", 2, regions, clean_bits)
                           .ljust(4 * KIB, b"\0"))
