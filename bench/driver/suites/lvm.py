"""What LVM costs: a linear volume, served beside the file that holds it."""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from .. import fio, images, turns
from ..servers import Configurations
from ..session import MIB, Row, Session

LOADS = fio.Load("read", 128, 8), fio.Load("randread", 4, 32)
TARGET_PERCENT = 5
UUID = "0123456789abcdef0123456789abcdef"
AREA_OFFSET, AREA_BYTES = 4096, MIB - 4096


def checksum(data: bytes) -> bytes:
    return struct.pack("<I", zlib.crc32(data, 0x0a685930) ^ 0xffffffff)


def make_pv(path: Path, size_mib: int) -> None:
    """The volume vg/lv fills all but its first MiB. lvm2 could make that only as root."""
    text = f"""vg {{ id="{UUID}" seqno=1 extent_size=2048
        physical_volumes {{ pv {{ id="{UUID}" pe_start=2048 pe_count={size_mib} }} }}
        logical_volumes {{ lv {{ status=["READ", "WRITE", "VISIBLE"] segment_count=1 segment1 {{
            start_extent=0 extent_count={size_mib} type="striped" stripe_count=1 stripes=["pv", 0]
        }} }} }} }}""".encode()
    label = struct.pack("<I8s32sQQ24xQQ392x", 32, b"LVM2 001", UUID.encode(), (1 + size_mib) * MIB,
                        MIB, AREA_OFFSET, AREA_BYTES)
    header = struct.pack("<16sIQQQQ4s452x", b" LVM2 x[5A%r0N*>", 1, AREA_OFFSET, AREA_BYTES, 512,
                         len(text), checksum(text))
    images.fill_with_noise(path, 1 + size_mib)
    with open(path, "r+b") as file:
        file.write((struct.pack("<512x8sQ", b"LABELONE", 1) + checksum(label) + label)
                   .ljust(AREA_OFFSET, b"\0") + checksum(header) + header + text)


def linear(session: Session) -> Iterator[str]:
    path = session.memory_folder / "pv.img"
    make_pv(path, session.size_mib)
    servers: Configurations = {
        stack: [session.lamina, "serve", "--read-only", path, "--stack", stack, "--socket"]
        for stack in ("raw", "lvm=vg/lv")}
    for load in LOADS:
        for finding in turns.costs(session, load, servers.copy, TARGET_PERCENT):
            yield f"{load}: {finding}"


ROWS = [Row("linear", "a linear volume, which must reach 0.95 of the same file raw", linear)]
