"""Writing to VDO volumes: beside hashing and LZ4 alone, and beside the kernel in a guest."""

import contextlib
import functools
import importlib
import re
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ... import fio, servers
from ...compare import Contestant, Sample, ask_program, compare, time_pass, verdict
from ...session import GIB, MIB, Command, Row, Session, execute, timed

STREAM_TARGET = 0.55
SERVED_TARGET = 0.6
BLOCKS_TARGET = 1.02
KERNEL_TARGET = 1.5

# Half of the requests repeat an earlier one, and LZ4 takes 60% off each block.
DATA = ["--rw=write", "--bs=128k", "--dedupe_percentage=50", "--buffer_compress_percentage=60",
        "--buffer_compress_chunk=4k", "--refill_buffers"]
GUEST_MIB = 64
# dm-vdo and its index need more than the tests give a guest.
GUEST_OPTIONS = ["-m", "2048"]


def run_mib(session: Session) -> int:
    """No run goes over its data twice, since all of it would then be duplicates."""
    return 4 * session.size_mib


@functools.cache
def data_file(session: Session) -> Path:
    path = session.memory_folder / "mixed.raw"
    execute(["fio", "--name=data", f"--filename={path}", f"--size={run_mib(session)}m", *DATA])
    return path


@contextlib.contextmanager
def new_volume(session: Session, folder: Path) -> Iterator[Path]:
    path = folder / "new.vdo"
    execute([session.lamina, "create", path, "--stack", "vdo", "--size", "64G",
             "--physical-size", "32G"])
    try:
        yield path
    finally:
        path.unlink()


def load(session: Session, server: servers.Server, size_mib: int) -> Any:
    """fio's figures for the writes."""
    [job] = fio.jobs(session, ["--name=load", "--ioengine=nbd", f"--uri={server.uri}",
                               "--iodepth=8", *DATA, f"--size={size_mib}m", "--end_fsync=1"])
    return job["write"]


def serving(session: Session, volume: Path) -> contextlib.AbstractContextManager[servers.Server]:
    return servers.running(session, [session.lamina, "serve", volume, "--socket"])


def streamed(session: Session) -> Contestant:
    """Starting, reading the file, the last checkpoint and saving the index are all counted."""
    def measure(_: float) -> Sample:
        with new_volume(session, session.memory_folder) as volume:
            return time_pass([session.lamina, "write", volume, "--input", data_file(session)],
                             run_mib(session))

    return {"lamina write": measure}


def served(session: Session) -> Contestant:
    """fio makes its data on the same CPUs."""
    def measure(_: float) -> Sample:
        with new_volume(session, session.memory_folder) as volume, \
                serving(session, volume) as server:
            totals = load(session, server, run_mib(session))
            return Sample(totals["bw_bytes"] / MIB,
                          server.cpu_seconds() / (totals["io_bytes"] / GIB),
                          server.memory_mib("VmHWM"))

    return {"lamina serve": measure}


def ceiling(session: Session) -> Contestant:
    def measure(_: float) -> Sample:
        return ask_program([session.build / "bench/vdo/bench-reduce", data_file(session)])

    return {"hashing and LZ4 alone on all CPUs": measure}


def stream_row(session: Session) -> Iterator[str]:
    return compare(session, "MiB/s", streamed(session), [ceiling(session)], STREAM_TARGET)


def served_row(session: Session) -> Iterator[str]:
    return compare(session, "MiB/s", served(session), [ceiling(session)], SERVED_TARGET)


def stall_row(session: Session) -> Iterator[str]:
    """A checkpoint begins every 207 MiB, so the slowest write of all bounds any stall in one."""
    for place, folder in [("tmpfs", session.memory_folder), ("a disk", session.disk_folder)]:
        with new_volume(session, folder) as volume, serving(session, volume) as server:
            latency = load(session, server, run_mib(session))["clat_ns"]
        yield (f"on {place}, the slowest write took {latency['max'] / 1e6:.1f} ms, and the median "
               f"{latency['percentile']['50.000000'] / 1e6:.2f} ms")


def recovery_row(session: Session) -> Iterator[str]:
    """The server is killed. Recovery is timed without the index, whose loading is apart from it."""
    for size_mib in (run_mib(session), 10 * run_mib(session)):
        with new_volume(session, session.disk_folder) as volume:
            with serving(session, volume) as server:
                load(session, server, size_mib)
            command: Command = [session.lamina, "serve", volume, "--run", "true"]
            seconds, _, memory_mib = timed([*command, "--deduplication", "off"])
            index_seconds, _, index_mib = timed(command)
        yield (f"{size_mib / 1024:g} GiB written: {seconds * 1000:.0f} ms and "
               f"{memory_mib:.0f} MiB; opening and closing with the index then takes "
               f"{index_seconds * 1000:.0f} ms and {index_mib:.0f} MiB")


def guest_scripts(lamina: Path) -> dict[str, str]:
    """Each writes to a new volume in the guest's memory, through a block device of the kernel's."""
    create = f"""
        {lamina} create /run/disk --stack vdo --size 1G --physical-size 4G; defer rm /run/disk
    """
    write = (f"fio --name=load --ioengine=libaio --direct=1 --iodepth=8 {' '.join(DATA)} "
             f"--size={GUEST_MIB}m --end_fsync=1 --output-format=json --filename")
    return {
        "lamina --ublk": create + f"""
            modprobe ublk_drv
            {lamina} serve /run/disk --ublk --run '{write}=$device'
            {lamina} info /run/disk --json
        """,
        "dm-vdo": create + f"""
            modprobe --all loop dm-vdo
            loop=$(losetup --find --show /run/disk)
            dmsetup create volume --table \\
                "0 2097152 vdo V4 $loop 1048576 4096 4096 16380 compression on"
            until dmsetup status volume | grep -q 'online online'; do sleep 0.05; done
            {write}=/dev/mapper/volume
            dmsetup remove volume; losetup --detach $loop
            {lamina} info /run/disk --json
        """,
    }


def first_number(name: str, text: str) -> int:
    """The first that is not 0: fio lists its reads before its writes."""
    return next(filter(None, map(int, re.findall(rf'"{name}" ?: (\d+)', text))))


def kernel_row(session: Session) -> Iterator[str]:
    harness = importlib.import_module("tests.e2e.harness.guest")
    if not harness.KERNEL_ROOT.exists():
        yield "not measured: run `scripts/test kernel` first, which sets up the guest"
        return
    scripts = guest_scripts(session.lamina)
    outputs: dict[str, list[str]] = {label: [] for label in scripts}
    with contextlib.closing(harness.Guest(session.disk_folder, session.lamina,
                                          GUEST_OPTIONS)) as guest:
        for _ in range(session.rounds):
            for label, script in scripts.items():
                outputs[label].append(guest.run(script).text)

    figures = []
    for label, texts in outputs.items():
        speed, blocks = (statistics.median(first_number(name, text) for text in texts)
                         for name in ("bw_bytes", "data_blocks_used"))
        print(f"  {label:<38}{speed / MIB:8.1f} MiB/s {blocks:8.0f} data blocks")
        figures.append((speed, blocks))
    speed, blocks = (ours / theirs for ours, theirs in zip(*figures))
    yield (f"emulated: {speed:.2f} times dm-vdo's speed; "
           f"{verdict(f'{KERNEL_TARGET:g}', speed >= KERNEL_TARGET)}")
    yield (f"{blocks:.2f} times its data blocks; "
           f"{verdict(f'at most {BLOCKS_TARGET:g}', blocks <= BLOCKS_TARGET)}")


MIXED = "half duplicates, 60% compressible"

ROWS = [
    Row("write-stream", f"a file into a new volume on tmpfs; {MIXED}", stream_row),
    Row("write-served", f"128 KiB sequential write, depth 8, on tmpfs; {MIXED}", served_row),
    Row("write-kernel", f"the same load in an emulated guest, beside dm-vdo; {MIXED}", kernel_row),
    Row("write-stall", "the same load, through several checkpoints", stall_row),
    Row("write-recovery", "opening a volume on a disk after a crash", recovery_row),
]
