"""Servers, Lamina and its peers, and what the kernel knows about a running one."""

import contextlib
import functools
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import peers
from .compare import Contestant, Sample
from .images import Image
from .session import BenchmarkError, Command, Session

START_LIMIT_SECONDS = 30

# The commands that start a server, by label. Each takes a socket's path as one more argument.
Configurations = dict[str, Command]


def lamina(session: Session, image: Image, *options: str) -> Configurations:
    command: Command = [session.lamina, "serve", *image.lamina_arguments, *options, "--socket"]
    return {" ".join(["lamina", *options]): command}


def qemu_nbd(session: Session, image: Image, *options: str, direct: bool = False) -> Configurations:
    cache = "--cache=none" if direct else "--cache=writeback"
    methods = ["threads", "io_uring", *(["native"] if direct else [])]
    return {f"{peer.label} --aio={method}": [*peer.command, *image.qemu_arguments, *options, cache,
                                             f"--aio={method}", "--persistent", "--socket"]
            for peer in peers.versions(session, "qemu-nbd") for method in methods}


def nbdkit_with(session: Session, plugin: str, parameters: Command,
                filters: Sequence[str] = ()) -> Configurations:
    return {f"{peer.label} --threads={threads}": [
        *peer.command, "--foreground", f"--threads={threads}",
        *(f"--filter={peer.nbdkit_part(name, 'filter')}" for name in filters),
        peer.nbdkit_part(plugin, "plugin"), *parameters, "--unix"]
        for peer in peers.versions(session, "nbdkit") for threads in (1, 4, 16)}


def nbdkit(session: Session, image: Image) -> Configurations:
    if image.key_file:
        return nbdkit_with(session, "file", [image.path, f"passphrase=+{image.key_file}"], ["luks"])
    return nbdkit_with(session, "file", [image.path])


def storage_daemon(session: Session, image: Image, kind: str, settings: str) -> Configurations:
    """Whole commands, for one export. An I/O thread polls for its I/O; the main loop does not."""
    export = f"{kind},id=export,node-name=disk,writable=on,{settings}"
    return {f"{peer.label} {method}{label}": [
        *peer.command, "--object", f"secret,id=key,file={image.key_file}",
        "--object", "iothread,id=thread", "--blockdev",
        f"luks,node-name=disk,key-secret=key,file.driver=file,file.filename={image.path},"
        f"file.aio={method}", "--export", export + thread]
        for peer in peers.versions(session, "qemu-storage-daemon")
        for method in ("threads", "io_uring")
        for label, thread in (("", ""), (" iothread", ",iothread=thread"))}


def contestant(measure: Callable[[Command, float], Sample],
               configurations: Configurations) -> Contestant:
    return {label: functools.partial(measure, command) for label, command in configurations.items()}


@dataclass(frozen=True)
class Server:
    pid: int
    socket_path: Path

    @property
    def uri(self) -> str:
        return f"nbd+unix:///?socket={self.socket_path}"

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        user_ticks, system_ticks = int(fields[11]), int(fields[12])
        return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")

    def memory_mib(self, field: str) -> float:
        """`field` is VmRSS for now, or VmHWM for the peak."""
        return sum_field(field, Path(f"/proc/{self.pid}/status").read_text()) / 1024

    def context_switches(self) -> int:
        return sum(sum_field("ctxt_switches", status.read_text())
                   for status in Path(f"/proc/{self.pid}/task").glob("*/status"))


def sum_field(name: str, status: str) -> int:
    return sum(map(int, re.findall(rf"{name}:\s*(\d+)", status)))


@contextlib.contextmanager
def started(command: Command, path: Path, is_ready: Callable[[Path], bool],
            stop: signal.Signals = signal.SIGKILL) -> Iterator[Server]:
    """A server lives for one run, since all of them share an image that some of them lock."""
    deadline = time.monotonic() + START_LIMIT_SECONDS
    with tempfile.TemporaryFile("w+") as log, \
            subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log) as process:
        try:
            while not is_ready(path):
                if process.poll() is not None or time.monotonic() > deadline:
                    process.kill()
                    log.seek(0)
                    raise BenchmarkError(f"{command[0]} did not start:\n{log.read()}")
                time.sleep(0.005)
            yield Server(process.pid, path)
        finally:
            process.send_signal(stop)


def greets(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(str(path)) == 0 and bool(client.recv(1))


def socket_path(session: Session, name: str) -> Path:
    return session.memory_folder / f"{name}.sock"


def running(session: Session, command: Command,
            name: str = "nbd") -> contextlib.AbstractContextManager[Server]:
    """An NBD server, whose command lacks only the socket's path."""
    path = socket_path(session, name)
    path.unlink(missing_ok=True)
    return started([*command, path], path, greets)
