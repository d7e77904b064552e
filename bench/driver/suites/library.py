"""A program that has liblamina in it, beside one that reaches the same image over NBD.

And the Python module, beside the library that it calls.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from .. import fio, images, servers
from ..compare import Measure, Sample, compare
from ..session import GIB, Row, Session

ROOT = Path(__file__).parents[3]
PYTHON_TARGET = 0.9


def loader(load: fio.Load, *words: object, env: dict[str, str] | None = None) -> Measure:
    """The command takes the seconds as its last argument. GNU time adds the peak, as in `timed`."""
    command = ["time", "--format=%M", "--output=/dev/stdout", *map(str, words)]

    def measure(seconds: float) -> Sample:
        moved_bytes, seconds, cpu_seconds, peak_kib = map(
            float, subprocess.check_output([*command, str(seconds)], env=env).split())
        return Sample(load.speed(moved_bytes / seconds), cpu_seconds / (moved_bytes / GIB),
                      peak_kib / 1024)

    return measure


def in_c(session: Session, load: fio.Load) -> dict[str, Measure]:
    image = images.luks(session)
    return {"liblamina": loader(load, session.build / "bench/library/library-load", image.path,
                                image.key_file, load.pattern, load.block_kib, load.depth)}


def row(name: str, load: fio.Load) -> Row:
    def run(session: Session) -> Iterator[str]:
        server = servers.lamina(session, images.luks(session))
        return compare(session, load.unit, in_c(session, load),
                       [fio.contestant(session, load, server)])

    return Row(name, f"{load}; LUKS1 on tmpfs", run)


def python_row(method: str) -> Row:
    load = fio.Load("read", 1024, 1)

    def run(session: Session) -> Iterator[str]:
        image = images.luks(session)
        env = {**os.environ, "PYTHONPATH": str(ROOT / "python"),
               "LD_LIBRARY_PATH": str(session.build / "src/library")}
        measure = loader(load, sys.executable, ROOT / "bench/library/load.py", image.path,
                         image.key_file, method, load.block_kib, env=env)
        return compare(session, load.unit, {f"Python, {method}": measure}, [in_c(session, load)],
                       PYTHON_TARGET)

    return Row(f"python-{method}", f"{load}; LUKS1 on tmpfs", run)


ROWS = [
    row("seq-read", fio.Load("read", 128, 16)),
    row("seq-write", fio.Load("write", 128, 16)),
    row("rand-read", fio.Load("randread", 4, 32)),
    row("blocking-read", fio.Load("randread", 4, 1)),
    python_row("read"),
    python_row("aligned"),
    python_row("bytearray"),
]
