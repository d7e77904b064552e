"""md arrays: served beside their bare members, and read with members missing."""

import os
import struct
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from .. import fio, images, turns
from ..compare import Contestant, compare, passes, race, ratio_of
from ..servers import Configurations
from ..session import MIB, Command, Row, Session

CHUNK_SECTORS = 1024  # mdadm's default.
DATA_OFFSET_MIB = 1
LEFT_SYMMETRIC = 2
LOADS = fio.Load("read", 128, 8), fio.Load("randread", 4, 32)
SERVED_TARGET_PERCENT = 5
DEGRADED_TARGET = 0.5
GRUB_TARGET = 5


def make_array(session: Session, level: int, count: int, member_mib: int) -> list[Path]:
    """Members of noise with metadata 1.2. Copies and parity do not match, which costs no time."""
    sectors = member_mib * MIB // 512
    paths = [session.memory_folder / f"member{number}.img" for number in range(count)]
    for number, path in enumerate(paths):
        block = bytearray(struct.pack(
            f"<II8x16s32s8xIIQII32x3Q8xI36xQqII32x{count}H", 0xa92b4efc, 1, b"0123456789abcdef",
            b"bench", level, LEFT_SYMMETRIC if level > 1 else 0, sectors, CHUNK_SECTORS, count,
            DATA_OFFSET_MIB * MIB // 512, sectors, 8, number, 1, -1, 0, count,
            *range(count)).ljust(4096, b"\0"))
        total = sum(struct.unpack("<1024I", block))
        struct.pack_into("<I", block, 216, (total + (total >> 32)) & 0xffffffff)
        images.fill_with_noise(path, DATA_OFFSET_MIB + member_mib)
        with open(path, "r+b") as file:
            file.write(bytes(4096) + block)
    return paths


def served(level: int, session: Session) -> Iterator[str]:
    """The baseline reads the members' own pages: two files on tmpfs can differ by a sixth."""
    member_mib = session.size_mib if level else -(-session.size_mib // 2)
    members = make_array(session, level, 2, member_mib)
    sectors, table = member_mib * MIB // 512, session.memory_folder / "members.table"
    table.write_text("".join(
        f"{number * sectors} {sectors} linear {path} {DATA_OFFSET_MIB * MIB // 512}\n"
        for number, path in enumerate(members)))
    servers: Configurations = {
        "the members, end to end": [session.lamina, "serve", "--read-only", "--table", table,
                                    "--socket"],
        f"RAID {level}": [session.lamina, "serve", "--read-only", *members, "--stack", "md",
                          "--socket"]}
    for load in LOADS:
        for finding in turns.costs(session, load, servers.copy, SERVED_TARGET_PERCENT):
            yield f"{load}: {finding}"


def degraded(level: int, session: Session) -> Iterator[str]:
    """Four members' worth of data. It is dropped, so that writing it hides no cost."""
    parities, member_mib = level - 4, -(-session.size_mib // 4)
    members = make_array(session, level, 4 + parities, member_mib)
    size_bytes = 4 * member_mib * MIB

    def one_pass(label: str, command: Command) -> Contestant:
        return passes({label: command}, size_bytes / MIB)

    def read(label: str, paths: Sequence[Path]) -> Contestant:
        return one_pass(label, [session.lamina, "read", *paths, "--stack", "md"])

    left = members[parities:]
    ours = read(f"lamina, {parities} missing", left)
    part, whole = race(session, "MiB/s", [ours, read("lamina, whole", members)]).values()
    ratio = ratio_of(part, whole)
    yield f"{ratio} times the whole array; {ratio.judged(DEGRADED_TARGET)}"
    grub = one_pass("grub-fstest", ["grub-fstest", f"--diskcount={len(left)}", *left, "cp",
                                    f"(md/bench)0+{size_bytes // 512}", os.devnull])
    yield from compare(session, "MiB/s", ours, [grub], GRUB_TARGET)


ROWS = [
    Row("raid0", "two members, served, beside the same end to end", partial(served, 0)),
    Row("raid1", "two members, served, beside the same end to end", partial(served, 1)),
    Row("raid5", "read with 1 of 5 members missing", partial(degraded, 5)),
    Row("raid6", "read with 2 of 6 members missing", partial(degraded, 6)),
]
