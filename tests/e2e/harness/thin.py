"""Thin pools made by thin_restore, their tables, and what thin_dump says of them."""

import struct
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from .images import make_sparse
from .tools import crc32c, patch, tool

BLOCK = 65536
NODE = 4096
SUPERBLOCK_SALT, NODE_SALT, BITMAP_SALT = 160774, 121107, 240779


def peek(path, offset, length):
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(length)


def number_at(block, offset):
    return struct.unpack("<Q", peek("meta", block * NODE + offset, 8))[0]


def edit(block, offset, data, salt=NODE_SALT):
    """Changes a metadata block, and mends its checksum."""
    patch("meta", block * NODE + offset, data)
    checksum = crc32c(peek("meta", block * NODE + 4, NODE - 4)) ^ salt
    patch("meta", block * NODE, struct.pack("<I", checksum))


def key_offset(index):
    return 32 + 8 * index


def value_offset(index):
    """In a node whose values have 8 bytes."""
    return key_offset(252 + index)


def first_volume_root():
    return number_at(number_at(0, 320), value_offset(0))


@dataclass
class Pool:
    """Its files are `meta` and `data`."""

    data_blocks: int
    block: int = BLOCK
    features: tuple = ()

    def line(self):
        return " ".join([f"0 {self.data_blocks * self.block // 512} thin-pool meta data",
                         f"{self.block // 512} 0 {len(self.features)}", *self.features])

    def arguments(self, device_id, size, origin=""):
        Path("table").write_text(f"pool: {self.line()}\n"
                                 f"lv: 0 {size // 512} thin pool {device_id} {origin}\n")
        return ["--table", "table"]

    def mappings(self, *options):
        """For each device id, the data block of each mapped block. thin_check has to pass."""
        tool("thin_check", "meta")
        found = {}
        for device in ElementTree.fromstring(tool("thin_dump", *options, "meta").stdout):
            blocks = found[int(device.get("dev_id"))] = {}
            for run in device:
                first = int(run.get("origin_begin") or run.get("origin_block"))
                data = int(run.get("data_begin") or run.get("data_block"))
                blocks.update((first + i, data + i) for i in range(int(run.get("length", 1))))
            assert int(device.get("mapped_blocks")) == len(blocks)
        return found

    def expected(self, blocks, size, origin=b""):
        """The contents of a volume with those mappings."""
        contents = bytearray(origin[:size].ljust(size, b"\0"))
        for block, data in blocks.items():
            at = block * self.block
            contents[at:at + self.block] = peek("data", data * self.block, self.block)
        return contents[:size]


def make_pool(volumes, data_blocks, *, block=BLOCK, features=(), metadata_blocks=256, fill=b""):
    """`volumes` is as `mappings` gives it. With several, all count as snapshots of each other."""
    time = int(len(volumes) > 1)
    Path("meta.xml").write_text("\n".join([
        f'<superblock uuid="" time="{time}" transaction="7" version="2" '
        f'data_block_size="{block // 512}" nr_data_blocks="{data_blocks}">',
        *(f'<device dev_id="{device_id}" mapped_blocks="{len(blocks)}" transaction="0" '
          f'creation_time="0" snap_time="{time}">'
          + "".join(f'<single_mapping origin_block="{at}" data_block="{blocks[at]}" time="0"/>'
                    for at in sorted(blocks)) + "</device>"
          for device_id, blocks in volumes.items()),
        "</superblock>"]))
    make_sparse("meta", metadata_blocks * NODE)
    tool("thin_restore", "--quiet", "--input", "meta.xml", "--output", "meta")
    make_sparse("data", data_blocks * block)
    patch("data", 0, fill)
    return Pool(data_blocks, block, tuple(features))
