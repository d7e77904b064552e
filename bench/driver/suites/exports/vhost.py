"""vhost-user-blk beside qemu-storage-daemon's, on one queue, from a front end with no guest."""

import functools
import socket
from collections.abc import Iterator
from pathlib import Path

from ... import clients, images
from ...compare import Sample, compare
from ...fio import Load
from ...servers import contestant, started, storage_daemon
from ...session import Command, Row, Session

TARGET = 3

# Each load, and its target.
LOADS = {
    "seq-read": (Load("read", 128, 8), TARGET),
    "seq-write": (Load("write", 128, 8), TARGET),
    "rand-read": (Load("randread", 4, 32), TARGET),
    "rand-write": (Load("randwrite", 4, 32), TARGET),
    "latency": (Load("randread", 4, 1), None),
}


def is_listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(str(path)) == 0


def run(load: Load, target: float | None, session: Session) -> Iterator[str]:
    image = images.luks(session)
    path = session.memory_folder / "vhost.sock"

    def measure(command: Command, seconds: float) -> Sample:
        path.unlink(missing_ok=True)
        with started(command, path, is_listening) as server:
            return clients.apply(session, clients.VHOST, load, server, seconds)

    ours: Command = [session.lamina, "serve", *image.lamina_arguments, "--vhost-user", path]
    peer = storage_daemon(session, image, "vhost-user-blk", f"addr.type=unix,addr.path={path}")
    return compare(session, load.unit, contestant(measure, {"lamina": ours}),
                   [contestant(measure, peer)], target)


ROWS = [Row(f"vhost-{name}", f"{load}; vhost-user-blk, LUKS1 on tmpfs",
            functools.partial(run, load, target)) for name, (load, target) in LOADS.items()]
