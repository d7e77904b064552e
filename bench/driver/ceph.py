"""A Ceph cluster of one monitor and one OSD, on loopback and in memory. The tests use it too."""

import contextlib
import os
import socket
import subprocess
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .session import Command, execute

POOL = "rbd"
PROGRAMS = ["monmaptool", "ceph-mon", "ceph-osd", "ceph", "rbd", "setpriv"]
START_LIMIT_SECONDS = 60

SETTINGS = """\
[global]
fsid = {fsid}
mon host = {monitor}
ms bind msgr1 = false
public addr = 127.0.0.1
cluster addr = 127.0.0.1
auth cluster required = none
auth service required = none
auth client required = none
admin socket =
run dir = {folder}
crash dir = {folder}
log file =
mon cluster log file =
mon data = {folder}/mon
mon data avail crit = 0
paxos propose interval = 0.01
paxos min wait = 0.001
osd data = {folder}/osd
osd objectstore = memstore
memstore device bytes = 8589934592
osd pool default size = 1
osd crush chooseleaf type = 0
osd pool default pg autoscale mode = off
osd class update on start = false
"""


@dataclass(frozen=True)
class Cluster:
    settings: Path
    monitor: str  # Its address.
    osd: "subprocess.Popen[bytes]"

    @property
    def environment(self) -> dict[str, str]:
        return {"CEPH_CONF": str(self.settings), "CEPH_ARGS": ""}


@contextlib.contextmanager
def daemon(command: Command, log: Path) -> Iterator["subprocess.Popen[bytes]"]:
    # Debian 13's OSD looks for its classes, such as RBD's, by a path that is relative to the root.
    with open(log, "wb") as output, \
            subprocess.Popen(["setpriv", "--pdeathsig=KILL", *command, "--foreground"], cwd="/",
                             stdin=subprocess.DEVNULL, stdout=output, stderr=output) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def running_cluster(folder: Path) -> Iterator[Cluster]:
    """Keeps its files in `folder`, which it makes. The pool can be used at once."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        monitor = f"v2:127.0.0.1:{probe.getsockname()[1]}"
    folder = folder.absolute()
    fsid = str(uuid.uuid4())
    os.makedirs(folder / "osd")
    settings = folder / "ceph.conf"
    settings.write_text(SETTINGS.format(fsid=fsid, monitor=monitor, folder=folder))
    mon: Command = ["ceph-mon", "--conf", settings, "--id", "a"]
    osd: Command = ["ceph-osd", "--conf", settings, "--id", "0"]
    limit: Command = ["timeout", str(START_LIMIT_SECONDS)]
    ceph: Command = [*limit, "ceph", "--conf", settings]

    execute(["monmaptool", "--conf", settings, "--create", "--addv", "a", f"[{monitor}]",
             "--fsid", fsid, folder / "map"])
    execute([*mon, "--mkfs", "--monmap", folder / "map"])
    with daemon(mon, folder / "mon.log"):
        execute([*ceph, "osd", "create"])
        execute([*limit, *osd, "--mkfs"])
        with daemon(osd, folder / "osd.log") as process:
            execute([*ceph, "osd", "pool", "create", POOL, "8"])
            execute([*limit, "rbd", "--conf", settings, "pool", "init", POOL])
            yield Cluster(settings, monitor, process)
