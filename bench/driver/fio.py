"""Loads an NBD server with fio, over one connection on a Unix socket; or a file, as a ceiling."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import servers
from .compare import Contestant, Sample
from .session import GIB, MIB, Command, Session, execute

# fio's own huge pages must be reserved by root. These are transparent ones, from malloc.
ON_HUGE_PAGES = "env", "GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0"


@dataclass(frozen=True)
class Load:
    pattern: str  # fio's --rw.
    block_kib: int
    depth: int

    @property
    def is_random(self) -> bool:
        return self.pattern.startswith("rand")

    @property
    def direction(self) -> str:
        return self.pattern.removeprefix("rand")

    @property
    def unit(self) -> str:
        return "kIOPS" if self.is_random else "MiB/s"

    @property
    def options(self) -> list[str]:
        return [f"--rw={self.pattern}", f"--bs={self.block_kib}k", f"--iodepth={self.depth}"]

    def speed(self, bytes_per_second: float) -> float:
        """In its unit."""
        return bytes_per_second / (1000 * self.block_kib * 1024 if self.is_random else MIB)

    def __str__(self) -> str:
        order = "random" if self.is_random else "sequential"
        return f"{self.block_kib} KiB {order} {self.direction}, depth {self.depth}"


LOADS = {
    "seq-read": Load("read", 128, 8),
    "seq-write": Load("write", 128, 8),
    "rand-read": Load("randread", 4, 32),
    "rand-write": Load("randwrite", 4, 32),
}


def jobs(session: Session, options: Command, wrapper: Command = ()) -> Any:
    """Runs fio, and gives its report of each job."""
    report = session.memory_folder / "fio.json"
    execute([*wrapper, "fio", "--output-format=json", f"--output={report}", *options])
    return json.loads(report.read_text())["jobs"]


def limits(session: Session, seconds: float) -> list[str]:
    return [f"--size={session.size_mib}m", "--time_based", f"--runtime={round(seconds * 1000)}ms"]


def run(session: Session, load: Load, engine: Command, seconds: float,
        wrapper: Command = ()) -> Any:
    return jobs(session, ["--name=load", *engine, *load.options, *limits(session, seconds)],
                wrapper)[0]


def apply(session: Session, load: Load, server: servers.Server, seconds: float,
          engine: Command = ()) -> Sample:
    """`engine` is fio's way to the server, if that is not NBD."""
    cpu_seconds_before = server.cpu_seconds()
    totals = run(session, load, engine or ["--ioengine=nbd", f"--uri={server.uri}"],
                 seconds)[load.direction]
    cpu_seconds = server.cpu_seconds() - cpu_seconds_before
    return Sample(load.speed(totals["bw_bytes"]), cpu_seconds / (totals["io_bytes"] / GIB),
                  server.memory_mib("VmHWM"))


def on_bare_file(session: Session, load: Load, path: Path, offset_mib: int,
                 huge_pages: bool = False) -> Contestant:
    """Direct I/O with no server. The CPU time is fio's own."""
    def measure(engine: str, seconds: float) -> Sample:
        job = run(session, load, [f"--ioengine={engine}", "--direct=1", f"--filename={path}",
                                  f"--offset={offset_mib}m"], seconds,
                  ON_HUGE_PAGES if huge_pages else ())
        totals = job[load.direction]
        cpu_seconds = (job["usr_cpu"] + job["sys_cpu"]) / 100 * totals["runtime"] / 1000
        return Sample(load.speed(totals["bw_bytes"]), cpu_seconds / (totals["io_bytes"] / GIB), 0)

    label = "fio on the bare file" + (", huge pages" if huge_pages else "")
    return {f"{label}, {engine}": functools.partial(measure, engine)
            for engine in ("io_uring", "libaio", *(["psync"] if load.depth == 1 else []))}


def contestant(session: Session, load: Load, configurations: servers.Configurations) -> Contestant:
    def measure(command: Command, seconds: float) -> Sample:
        with servers.running(session, command) as server:
            return apply(session, load, server, seconds)

    return servers.contestant(measure, configurations)
