"""LVM's metadata, which lvm2 could write only as root."""

import struct
import zlib
from pathlib import Path

from .session import MIB

UUID = "0123456789abcdef0123456789abcdef"
AREA_OFFSET, AREA_BYTES = 4096, MIB - 4096


def checksum(data: bytes) -> bytes:
    return struct.pack("<I", zlib.crc32(data, 0x0a685930) ^ 0xffffffff)


def label(path: Path, volume_mib: int, count: int = 1) -> None:
    """Writes the file's first MiB. The volumes vg/lv0, vg/lv1... follow it, end to end."""
    volumes = "".join(f"""lv{index} {{ id="{index:032}" status=["READ", "WRITE", "VISIBLE"]
        segment_count=1 segment1 {{ start_extent=0 extent_count={volume_mib} type="striped"
        stripe_count=1 stripes=["pv", {index * volume_mib}] }} }} """ for index in range(count))
    text = f"""vg {{ id="{UUID[::-1]}" seqno=1 format="lvm2" status=["READ", "WRITE"]
        extent_size=2048 max_lv=0 max_pv=0 physical_volumes {{ pv {{ id="{UUID}"
        status=["ALLOCATABLE"] dev_size={(1 + count * volume_mib) * 2048} pe_start=2048
        pe_count={count * volume_mib} }} }} logical_volumes {{ {volumes} }} }}
        contents="Text Format Volume Group" version=1\n\0""".encode()
    sector = struct.pack("<I8s32sQQ24xQQ392x", 32, b"LVM2 001", UUID.encode(),
                         (1 + count * volume_mib) * MIB, MIB, AREA_OFFSET, AREA_BYTES)
    header = struct.pack("<16sIQQQQ4s452x", b" LVM2 x[5A%r0N*>", 1, AREA_OFFSET, AREA_BYTES, 512,
                         len(text), checksum(text))
    with open(path, "r+b") as file:
        file.write((struct.pack("<512x8sQ", b"LABELONE", 1) + checksum(sector) + sector)
                   .ljust(AREA_OFFSET, b"\0") + checksum(header) + header + text)
