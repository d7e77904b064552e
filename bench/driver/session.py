"""What a benchmark is made of, and what it is given to work with."""

import contextlib
import functools
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20
GIB = 1 << 30

Command = Sequence[str | Path]


class BenchmarkError(Exception):
    """A measurement could not be made. A missed target is not an error."""


@dataclass(eq=False)
class Session:
    build: Path
    rounds: int
    adds_rounds: bool  # As many as a ratio needs to be sure.
    seconds: float
    size_mib: int
    with_peers: bool
    peer_tree: Path | None  # Another system, whose versions of the peers compete too.
    disk: Path
    cleanup: contextlib.ExitStack

    @property
    def lamina(self) -> Path:
        return self.build / "lamina"

    @functools.cached_property
    def memory_folder(self) -> Path:
        return self._make_folder(Path("/dev/shm"))

    @functools.cached_property
    def disk_folder(self) -> Path:
        return self._make_folder(self.disk)

    def _make_folder(self, parent: Path) -> Path:
        folder = tempfile.TemporaryDirectory(prefix="lamina-bench-", dir=parent)
        return Path(self.cleanup.enter_context(folder))


@dataclass(frozen=True)
class Row:
    """`run` prints its figures, and yields a line for the summary for each thing that it found."""

    name: str
    title: str
    run: Callable[[Session], Iterable[str]]


def execute(command: Command) -> None:
    """Runs a command, whose output matters only if it fails."""
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        raise BenchmarkError(f"{shlex.join(map(str, command))} failed:\n"
                             f"{result.stdout}{result.stderr}")


def timed(command: Command, expected_status: int = 0) -> tuple[float, float, float]:
    """Runs a command, and drops its output. Gives its seconds, CPU seconds and peak memory in MiB.

    GNU time gives the peak: the kernel carries it across exec, so a child would have the driver's.
    """
    discard = [(os.POSIX_SPAWN_OPEN, descriptor, os.devnull, os.O_WRONLY, 0)
               for descriptor in ((1, 2) if expected_status else (1,))]
    with open(os.memfd_create("peak")) as report:
        words = ("time", "--quiet", "--format=%M",
                 f"--output=/proc/{os.getpid()}/fd/{report.fileno()}")
        start = time.perf_counter()
        process = os.posix_spawnp("time", (*words, *command), os.environ, file_actions=discard)
        _, status, usage = os.wait4(process, 0)
        seconds = time.perf_counter() - start
        if os.waitstatus_to_exitcode(status) != expected_status:
            raise BenchmarkError(f"{shlex.join(map(str, command))} failed")
        return seconds, usage.ru_utime + usage.ru_stime, int(report.read()) / 1024


def program_row(name: str, title: str, program: str, *arguments: str) -> Row:
    """A row that a compiled benchmark measures and judges by itself."""
    def run(session: Session) -> Iterable[str]:
        verdicts = []
        with subprocess.Popen([session.build / program, *arguments], stdout=subprocess.PIPE,
                              text=True) as process:
            for line in process.stdout or ():
                print(f"  {line}", end="", flush=True)
                if {"met", "missed"} & set(line.lower().split()):
                    verdicts.append(" ".join(line.split()))
        if process.returncode:
            raise BenchmarkError(f"{program} failed with status {process.returncode}")
        return verdicts

    return Row(name, title, run)
