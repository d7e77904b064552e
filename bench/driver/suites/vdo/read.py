"""Reading VDO volumes, beside the same data served raw and beside LZ4 alone."""

import functools
import os
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ... import fio, images, servers
from ...compare import Contestant, Sample, ask_program, compare, race, ratio_of
from ...session import MIB, Command, Row, Session, execute, timed

SEQUENTIAL_READ = fio.Load("read", 128, 8)
RAW_TARGET = 0.7
LZ4_TARGET = 0.6
TEXT_STREAM_TARGET = 0.65
# Opening is the same work at any size, so this only allows for noise.
OPEN_TARGET = 0.8

BLOCK_BYTES = 4096

# Gives a file of session.size_mib in which no two blocks are the same.
Data = Callable[[Session], Path]


def noise(session: Session) -> Path:
    return images.raw(session).path


@functools.cache
def text(session: Session) -> Path:
    """Lines like a web server's log. LZ4 shrinks them to about a third."""
    chance = random.Random(0)
    words = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(3, 9))) for _ in range(24)]
    lines = [f'10.0.0.{chance.randrange(256)} - - [25/Dec/2026:10:{chance.randrange(60):02}] '
             f'"GET /{"/".join(chance.choices(words, k=3))}.html HTTP/1.1" 200 '
             f'{chance.randrange(9999)} "-" "Mozilla/5.0 (X11; Linux x86_64)"\n'.encode()
             for _ in range(20000)]
    path = session.memory_folder / "text.raw"
    with open(path, "wb") as file:
        for _ in range(session.size_mib):
            file.write(b"".join(chance.choices(lines, k=MIB // 100))[:MIB])
    return path


@functools.cache
def padded(session: Session) -> Path:
    """Each block is 60% zeros after its noise, like fio's. LZ4 decodes it at memory's speed."""
    path = session.memory_folder / "padded.raw"
    with open(path, "wb") as file:
        for _ in range(session.size_mib * MIB // BLOCK_BYTES):
            file.write(os.urandom(BLOCK_BYTES * 2 // 5).ljust(BLOCK_BYTES, b"\0"))
    return path


@functools.cache
def volume_of(session: Session, contents: Path) -> Path:
    path = contents.with_suffix(".vdo")
    execute([session.lamina, "create", path, "--stack", "vdo", "--from", contents])
    return path


def served(session: Session, data: Data) -> Contestant:
    command: Command = [session.lamina, "serve", volume_of(session, data(session)), "--read-only",
                        "--socket"]
    return fio.contestant(session, SEQUENTIAL_READ, {"lamina, vdo": command})


def repeat(command: Command, seconds: float) -> tuple[float, float, float]:
    """Gives runs a second, the CPU seconds of one, and its peak memory in MiB."""
    runs, cpu_seconds, start = 0, 0.0, time.perf_counter()
    while not runs or time.perf_counter() - start < seconds:
        _, run_cpu_seconds, peak_mib = timed(command)
        runs += 1
        cpu_seconds += run_cpu_seconds
    return runs / (time.perf_counter() - start), cpu_seconds / runs, peak_mib


def streamed(session: Session, data: Data) -> Contestant:
    """With no client to share the CPUs with. Starting and stopping the program are counted."""
    command: Command = [session.lamina, "read", volume_of(session, data(session))]

    def measure(seconds: float) -> Sample:
        runs, cpu_seconds, memory_mib = repeat(command, seconds)
        return Sample(runs * session.size_mib, cpu_seconds / (session.size_mib / 1024), memory_mib)

    return {"lamina read": measure}


def lz4_alone(session: Session, data: Data) -> Contestant:
    def measure(seconds: float) -> Sample:
        return ask_program([session.build / "bench/vdo/bench-lz4", data(session), str(seconds)])

    return {"LZ4 alone on all CPUs": measure}


def incompressible(session: Session) -> Iterator[str]:
    [raw] = servers.lamina(session, images.raw(session)).values()
    return compare(session, "MiB/s", served(session, noise),
                   [fio.contestant(session, SEQUENTIAL_READ, {"lamina, raw": raw})], RAW_TARGET)


def compressed(way: Callable[[Session, Data], Contestant], data: Data,
               session: Session) -> Iterator[str]:
    target = TEXT_STREAM_TARGET if (way, data) == (streamed, text) else LZ4_TARGET
    return compare(session, "MiB/s", way(session, data), [lz4_alone(session, data)], target)


def opening(session: Session) -> Iterator[str]:
    contents = session.memory_folder / "little.raw"
    images.fill_with_noise(contents, 1)

    def contestant(size: str, physical_size: str) -> Contestant:
        path = session.memory_folder / f"{size}.vdo"
        execute([session.lamina, "create", path, "--stack", "vdo", "--size", size,
                 "--physical-size", physical_size, "--from", contents])
        command: Command = [session.lamina, "serve", path, "--read-only", "--run", "true"]
        return {f"{size} on {physical_size}":
                lambda seconds: Sample(repeat(command, seconds)[0], 0, 0)}

    small, large = race(session, "opens/s",
                        [contestant("1G", "4G"), contestant("4096T", "255T")]).values()
    ratio = ratio_of(large, small)
    yield (f"{1000 / large.speed:.1f} ms for the largest, {ratio} times as fast as the "
           f"smallest; {ratio.judged(OPEN_TARGET)}")


ROWS = [
    Row("seq-read", f"{SEQUENTIAL_READ}; incompressible data on tmpfs", incompressible),
    *(Row(f"{kind}-{name}", f"{title}; compressed {kind} blocks on tmpfs",
          functools.partial(compressed, way, data))
      for kind, data in [("text", text), ("padded", padded)]
      for name, title, way in [("read", SEQUENTIAL_READ, served),
                               ("stream", "the whole volume to /dev/null", streamed)]),
    Row("open", "starting and stopping a server on a clean volume", opening),
]
