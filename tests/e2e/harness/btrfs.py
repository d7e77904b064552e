"""Small btrfs images, and ways to edit them."""

import re
import struct
from pathlib import Path

from .ext4 import IMAGE, overwrite
from .tools import crc32c, tool

SUPERBLOCK = 0x10000


def make_btrfs(*options, top="tree", size_mib=128):
    """Holds the folder `top`, unless that is None."""
    with open(IMAGE, "wb") as file:
        file.truncate(size_mib << 20)
    tool("mkfs.btrfs", "-q", *options, *(["--rootdir", top] if top else []), IMAGE)


def dump_tree(*options):
    return tool("btrfs", "inspect-internal", "dump-tree", *options, IMAGE, errors="replace").stdout


def copies_of(address):
    """Where a logical address is on the disk."""
    for chunk in dump_tree("--tree", "chunk").split(" CHUNK_ITEM ")[1:]:
        start, length = map(int, re.match(r"(\d+)\).*\s+length (\d+)", chunk).groups())
        if start <= address < start + length:
            return [int(offset) + address - start
                    for offset in re.findall(r"stripe \d+ devid \d+ offset (\d+)", chunk)]
    raise LookupError(f"no chunk has the address {address}")


def leaves_of(tree):
    """Each leaf's address, and its items as text."""
    parts = re.split(r"^leaf (\d+) items", dump_tree("--tree", tree), flags=re.M)
    return {int(address): text for address, text in zip(parts[1::2], parts[2::2])}


def edit_block(offset, change):
    """Has `change` edit a superblock, or a node of 4 KiB, and mends its checksum."""
    with Path(IMAGE).open("rb") as file:
        file.seek(offset)
        block = bytearray(file.read(4096))
    change(block)
    overwrite(offset, struct.pack("<I", crc32c(block[32:]) ^ 0xffffffff) + block[4:])
