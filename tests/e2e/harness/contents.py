"""Things that a disk may hold, each made in a small file."""

import struct
from pathlib import Path

from . import KIB, MIB
from .images import CHEAP_KDFS, make_sparse
from .tools import patch, tool

KEY = ["--key-file", "key"]
NEW_LUKS = [*KEY, *CHEAP_KDFS["pbkdf2"], "--offset", 2048]
PLAIN = ["--type", "plain", "--cipher", "aes-xts-plain64", "--key-size", 256, *KEY]


def make_key():
    Path("key").write_bytes(b"0123456789abcdef" * 2)


def make_ext4(path, block_bytes=1024, size_bytes=4 * MIB):
    tool("mke2fs", "-q", "-F", "-t", "ext4", "-O", "^has_journal", "-b", block_bytes,
         make_sparse(path, size_bytes))
    return Path(path)


def make_fat(path, sector_bytes=512):
    tool("mkfs.fat", "-S", sector_bytes, make_sparse(path, 4 * MIB))
    return Path(path)


def make_table(path, label="gpt", sector_bytes=512, size_bytes=8 * MIB):
    """One partition, from 1 MiB to 1 MiB before the end. All else that the file holds is kept."""
    if not Path(path).exists():
        make_sparse(path, size_bytes)
    old_start = Path(path).read_bytes()[:440]
    Path("script").write_text(f"label: {label}\nstart={MIB // sector_bytes}, "
                              f"size={(size_bytes - 2 * MIB) // sector_bytes}\n")
    tool("fdisk", "--wipe", "never", "--wipe-partitions", "never", "--sector-size", sector_bytes,
         path, input="I\nscript\nw\n")
    patch(path, 0, old_start)  # As sgdisk does.
    return Path(path)


def add_md_superblock(path, version):
    """Only the fields by which it is recognised."""
    size_bytes = Path(path).stat().st_size
    offset = {"0.90": size_bytes // (64 * KIB) * 64 * KIB - 64 * KIB,
              "1.0": size_bytes // (4 * KIB) * 4 * KIB - 8 * KIB, "1.1": 0, "1.2": 4 * KIB}[version]
    patch(path, offset, struct.pack("<II136xQ", 0xa92b4efc, version != "0.90", offset // 512))


def add_lvm_label(path):
    patch(path, 512, b"LABELONE" + bytes(16) + b"LVM2 001")
