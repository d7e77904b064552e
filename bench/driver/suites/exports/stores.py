"""Lamina decrypting a remote store's LUKS1 image, beside a relay that only passes the bytes on.

The ceiling is fio straight to that store, with the store's CPU time and memory in its line. It and
the relay have an image of their own, since their writes would destroy the header.
"""

import functools
import os
import signal
from collections.abc import Callable, Iterator

from ... import ceph, fio, images, peers, servers
from ...compare import Ceiling, Sample, compare, pick_configuration
from ...session import Command, Row, Session, execute

TARGET = 1.3
RBD_LUKS = f"{ceph.POOL}/luks1"
RBD_PLAIN = f"{ceph.POOL}/plain"


def through(session: Session, load: fio.Load, command: Command, seconds: float) -> Sample:
    with servers.running(session, command) as server:
        sample = fio.apply(session, load, server, seconds)
        # Killed, it would keep its lock on an RBD image for half a minute.
        os.kill(server.pid, signal.SIGTERM)
        os.waitid(os.P_PID, server.pid, os.WEXITED | os.WNOWAIT)
        return sample


def lamina_on(session: Session, store: str) -> Command:
    return [session.lamina, "serve", store, "--key-file", str(images.luks(session).key_file),
            "--socket"]


def nbd_store(load: fio.Load, session: Session) -> Iterator[str]:
    """All have the same store: nbdkit, with the setting that is fastest for fio alone."""
    plain_stores = servers.nbdkit(session, images.raw(session))
    straight = fio.contestant(session, load, plain_stores)
    chosen = pick_configuration(session, straight)
    luks_store = servers.nbdkit(session, images.Image(images.luks(session).path))[chosen]
    uri = servers.Server(0, servers.socket_path(session, "store")).uri

    def measure(store: Command, command: Command, seconds: float) -> Sample:
        with servers.running(session, store, "store"):
            return through(session, load, command, seconds)

    relays = servers.nbdkit_with(session, "nbd", [f"uri={uri}"])
    return compare(session, load.unit,
                   {"lamina": functools.partial(measure, luks_store, lamina_on(session, uri))},
                   [servers.contestant(functools.partial(measure, plain_stores[chosen]), relays)],
                   TARGET, [Ceiling({f"straight to {chosen}": straight[chosen]})])


@functools.cache
def cluster_with_images(session: Session) -> ceph.Cluster:
    cluster = session.cleanup.enter_context(ceph.running_cluster(session.memory_folder / "ceph"))
    os.environ.update(cluster.environment)
    for name in RBD_LUKS, RBD_PLAIN:
        # With an object map, qemu-nbd asks it about every read, at a third of its speed.
        execute(["rbd", "import", "--image-feature=layering,exclusive-lock",
                 images.luks(session).path, name])
    return cluster


def rbd_store(load: fio.Load, session: Session) -> Iterator[str]:
    """The relay may use librbd's write-back cache, which QEMU's cache mode turns on."""
    cluster = cluster_with_images(session)
    measure = functools.partial(through, session, load)
    relays: servers.Configurations = {}
    for cache in "--cache=none", "--cache=writeback":
        relays |= peers.commands(session, "qemu-nbd", cache, [
            "--format=raw", cache, f"rbd:{RBD_PLAIN}", "--persistent", "--socket"])
    straight = functools.partial(
        fio.apply, session, load, servers.Server(cluster.osd.pid, cluster.settings),
        engine=["--ioengine=rbd", f"--pool={ceph.POOL}", f"--rbdname={RBD_PLAIN.split('/')[1]}"])
    return compare(session, load.unit,
                   servers.contestant(measure, {"lamina": lamina_on(session, f"rbd:{RBD_LUKS}")}),
                   [servers.contestant(measure, relays)], TARGET,
                   [Ceiling({"straight to librbd": straight})])


def rows(prefix: str, title: str, run: Callable[[fio.Load, Session], Iterator[str]]) -> list[Row]:
    return [Row(f"{prefix}-{name}", f"{load}; {title}", functools.partial(run, load))
            for name, load in fio.LOADS.items()]


ROWS = [*rows("nbd", "LUKS1 on nbdkit, on tmpfs, beside nbdkit's nbd plugin", nbd_store),
        *rows("rbd", "LUKS1 on one Ceph OSD, in memory, beside qemu-nbd", rbd_store)]
