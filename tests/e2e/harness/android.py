"""Android's images: sparse files, super partitions, and the metadata of verified boot."""

import hashlib
import struct
from pathlib import Path

BLOCK = 4096
RAW, FILL, SKIP, CRC = range(0xcac1, 0xcac5)


def sparse(*chunks, block_bytes=BLOCK):
    """Each chunk is (type, blocks, the bytes that are stored)."""
    header = struct.pack("<I4H4I", 0xed26ff3a, 1, 0, 28, 12, block_bytes,
                         sum(blocks for _, blocks, _ in chunks), len(chunks), 0)
    return header + b"".join(struct.pack("<HHII", kind, 0, blocks, 12 + len(body)) + body
                             for kind, blocks, body in chunks)


READ_ONLY, SUFFIXED, DISABLED = 1, 2, 8
SLOT_BYTES = 4096
FIRST_SLOT = 3 * 4096
# In a super partition with two slots, and on its further devices.
DATA_START = 8 * BLOCK


def super_slot(partitions, devices, minor=2, device_flags=0):
    """`partitions` maps a name to (attributes, extents), and `devices` a name to a size.

    An extent is (device, offset, length), with a device of None for zeros.
    """
    entries, extents = [], []
    for name, (attributes, runs) in partitions.items():
        entries.append(struct.pack("<36s4I", name.encode(), attributes, len(extents), len(runs), 0))
        extents += [struct.pack("<QIQI", length // 512, device is None, offset // 512, device or 0)
                    for device, offset, length in runs]
    disks = [struct.pack("<QIIQ36sI", DATA_START // 512, 0, 0, size, name.encode(), device_flags)
             for name, size in devices.items()]
    tables, places = b"", b""
    groups = [b"default".ljust(48, b"\0")]
    for table, size in (entries, 52), (extents, 24), (groups, 48), (disks, 64):
        places += struct.pack("<3I", len(tables), len(table), size)
        tables += b"".join(table)
    length = 256 if minor >= 2 else 128
    start = struct.pack("<4sHHI", b"0PLA", 10, minor, length)
    rest = (struct.pack("<I", len(tables)) + hashlib.sha256(tables).digest()
            + places).ljust(length - 44, b"\0")
    digest = hashlib.sha256(start + bytes(32) + rest).digest()
    return (start + digest + rest + tables).ljust(SLOT_BYTES, b"\0")


def write_super(path, slots, data):
    """The metadata takes the place of the start of `data`."""
    start = struct.pack("<4sI", b"gDla", 52)
    rest = struct.pack("<3I", SLOT_BYTES, len(slots), BLOCK)
    geometry = (start + hashlib.sha256(start + bytes(32) + rest).digest() + rest).ljust(4096, b"\0")
    metadata = bytes(4096) + 2 * geometry + 2 * b"".join(slots)
    Path(path).write_bytes(metadata + data[len(metadata):])
    Path(path).chmod(0o666)
    return path


def pack_super(path, contents, attributes=READ_ONLY):
    """A super partition in which each of `contents` has two extents, with the second in front."""
    data, partitions = bytes(DATA_START), {}
    for name, content in contents.items():
        rest = content[BLOCK:]
        extents = [(0, len(data) + len(rest), BLOCK), (0, len(data), len(rest))]
        partitions[name] = attributes, extents
        data += rest + content[:BLOCK]
    return write_super(path, 2 * [super_slot(partitions, {"super": len(data)})], data)
