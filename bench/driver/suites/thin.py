"""Thin volumes: a fragmented one beside a raw file, and a huge one that is nearly empty."""

import os
import random
import statistics
from collections.abc import Iterator
from pathlib import Path

from .. import fio, images, servers
from ..compare import compare, verdict
from ..session import MIB, Row, Session, execute, timed

BLOCK_BYTES = 65536
LOADS = [fio.Load(pattern, 128, 8) for pattern in ("read", "write")]
TARGET = 0.8
HELD_MIB = 100
SPARSE_TARGET = 2


def make_volume(session: Session, data: Path, data_mib: int, size_mib: int) -> Path:
    """Spreads the data's blocks evenly over the volume, in random order. Gives the table."""
    count = data_mib * MIB // BLOCK_BYTES
    metadata, listing, table = (session.memory_folder / f"thin-{size_mib}.{suffix}"
                                for suffix in ("meta", "xml", "table"))
    listing.write_text("\n".join([
        f'<superblock uuid="" time="0" transaction="0" data_block_size="{BLOCK_BYTES // 512}" '
        f'nr_data_blocks="{count}">',
        f'<device dev_id="0" mapped_blocks="{count}" transaction="0" creation_time="0" '
        'snap_time="0">',
        *(f'<single_mapping origin_block="{at * size_mib // data_mib}" data_block="{block}" '
          'time="0"/>' for at, block in enumerate(random.Random(0).sample(range(count), count))),
        "</device></superblock>"]))
    with open(metadata, "wb") as file:
        file.truncate(4 * MIB + 4096 * (count // 64))
    execute(["/usr/sbin/thin_restore", "--input", listing, "--output", metadata])
    table.write_text(f"pool: 0 {data_mib * MIB // 512} thin-pool {metadata} {data} "
                     f"{BLOCK_BYTES // 512} 0\nlv: 0 {size_mib * MIB // 512} thin pool 0\n")
    return table


def fragmented(session: Session) -> Iterator[str]:
    raw = images.raw(session)
    table = make_volume(session, raw.path, session.size_mib, session.size_mib)
    thin: servers.Configurations = {
        "lamina, thin": [session.lamina, "serve", "--table", table, "--socket"]}
    for load in LOADS:
        for finding in compare(session, load.unit, fio.contestant(session, load, thin),
                               [fio.contestant(session, load, servers.lamina(session, raw))],
                               TARGET):
            yield f"{load}: {finding}"


def sparse(session: Session) -> Iterator[str]:
    held_mib = min(HELD_MIB, session.size_mib)
    output = session.memory_folder / "thin.out"

    def seconds(size_mib: int) -> float:
        table = make_volume(session, images.raw(session).path, held_mib, size_mib)
        runs = []
        for _ in range(session.rounds):
            runs.append(timed([session.lamina, "read", "--table", table, "--output", output])[0])
            os.unlink(output)
        print(f"  {held_mib} MiB in {size_mib} MiB: {statistics.median(runs):.3f} s")
        return statistics.median(runs)

    ratio = seconds(1 << 20) / seconds(held_mib)
    yield (f"1 TiB takes {ratio:.2f} times as long as its {held_mib} MiB alone; "
           f"{verdict(f'at most {SPARSE_TARGET}', ratio <= SPARSE_TARGET)}")


ROWS = [Row("fragmented", "A thin volume with its blocks in random order, beside the raw file",
            fragmented),
        Row("sparse", "Reading a thin volume of 1 TiB that holds 100 MiB", sparse)]
