"""Serving and copying LUKS volumes, beside QEMU and nbdkit."""

import functools
import time
from collections.abc import Callable, Iterator

from ... import clients, fio, images, peers, servers
from ...compare import Ceiling, Sample, compare, passes, verdict
from ...session import Command, Row, Session, program_row

# Each load, and the least ratio to the faster peer on the same LUKS1 image.
LOADS = {
    "seq-read": (fio.Load("read", 128, 8), 3.5),
    "seq-write": (fio.Load("write", 128, 8), 3.5),
    "rand-read": (fio.Load("randread", 4, 32), 2.5),
    "rand-write": (fio.Load("randwrite", 4, 32), 2.3),
    "latency": (fio.Load("randread", 4, 1), 1.3),
}
BATCHED_TARGET = 4
# The least ratios of --direct to fio on the bare file.
DIRECT_TARGETS = {"seq-read": 0.95, "latency": 0.75}
COPY_TARGET = 4
IDLE_MEMORY_TARGET_MIB = 20

# Gives the servers of a row, Lamina first.
Field = Callable[[Session], list[servers.Configurations]]


def same_luks1(session: Session) -> list[servers.Configurations]:
    image = images.luks(session)
    return [servers.lamina(session, image), servers.qemu_nbd(session, image),
            servers.nbdkit(session, image)]


def luks2_and_luks1(session: Session) -> list[servers.Configurations]:
    """The peers cannot open LUKS2."""
    image = images.luks(session, version=2, sector_bytes=4096)
    return [servers.lamina(session, image), *same_luks1(session)[1:]]


def luks1_and_plain(session: Session) -> list[servers.Configurations]:
    image = images.raw(session)
    return [same_luks1(session)[0], servers.qemu_nbd(session, image),
            servers.nbdkit(session, image)]


def serving_rows(prefix: str, title: str, field: Field, has_targets: bool = False) -> list[Row]:
    def run(load: fio.Load, target: float, session: Session) -> Iterator[str]:
        ours, *others = (fio.contestant(session, load, server) for server in field(session))
        return compare(session, load.unit, ours, others, target if has_targets else None)

    return [Row(prefix + name, f"{load}; {title}", functools.partial(run, load, target))
            for name, (load, target) in LOADS.items()]


def batched(load: fio.Load, session: Session) -> Iterator[str]:
    def measure(command: Command, seconds: float) -> Sample:
        with servers.running(session, command) as server:
            return clients.apply(session, clients.NBD, load, server, seconds)

    null: servers.Configurations = {
        "a server with no storage": [session.build / "bench/nbd/bench-nbd-null"]}
    ours, *others = (servers.contestant(measure, server) for server in same_luks1(session))
    return compare(session, load.unit, ours, others, BATCHED_TARGET,
                   [Ceiling(servers.contestant(measure, null))])


def direct(load: fio.Load, target: float | None, session: Session) -> Iterator[str]:
    """nbdkit has no direct I/O: with cache=none, it still reads from the page cache."""
    image = images.luks(session, on_disk=True)
    ours, qemu = (fio.contestant(session, load, server) for server in (
        servers.lamina(session, image, "--direct"), servers.qemu_nbd(session, image, direct=True)))
    bare = functools.partial(fio.on_bare_file, session, load, image.path, images.LUKS_HEADER_MIB)
    ceilings = [Ceiling(bare(), target)]
    if not load.is_random:
        ceilings.append(Ceiling(bare(huge_pages=True)))  # As Lamina's large buffers are.
    return compare(session, load.unit, ours, [qemu], None, ceilings)


def copy(session: Session) -> Iterator[str]:
    image = images.luks(session)
    output = session.memory_folder / "copy.raw"
    ours: Command = [session.lamina, "read", *image.lamina_arguments, "--output", output]
    qemu_img: servers.Configurations = {}
    for options in ["-m", "8"], ["-m", "16", "-W"]:
        qemu_img |= peers.commands(session, "qemu-img", " ".join(["convert", *options]), [
            "convert", *options, *image.qemu_arguments, "-O", "raw", output])
    return compare(session, "MiB/s", passes({"lamina read": ours}, session.size_mib, [output]),
                   [passes(qemu_img, session.size_mib, [output])], COPY_TARGET)


def idle(session: Session) -> Iterator[str]:
    [command] = same_luks1(session)[0].values()
    with servers.running(session, command) as server:
        memory_mib = server.memory_mib("VmRSS")
        yield (f"{memory_mib:.1f} MiB once unlocked; "
               + verdict(f"under {IDLE_MEMORY_TARGET_MIB}", memory_mib < IDLE_MEMORY_TARGET_MIB))

        fio.apply(session, LOADS["latency"][0], server, session.seconds / 4)
        time.sleep(2.5)  # The load's buffers go back to the system after two seconds.
        cpu_seconds, switches = server.cpu_seconds(), server.context_switches()
        time.sleep(session.seconds)
        cpu_seconds = server.cpu_seconds() - cpu_seconds
        switches = server.context_switches() - switches
        yield (f"{cpu_seconds:.2f} s of CPU and {switches} wake-ups in {session.seconds:g} s; "
               + verdict("none", cpu_seconds == 0 and switches == 0))


ROWS = [
    *serving_rows("", "LUKS1 on tmpfs", same_luks1, has_targets=True),
    *(Row(f"batched-{name}", f"{load}; LUKS1 on tmpfs, from a client that batches its requests",
          functools.partial(batched, load))
      for name, (load, _) in LOADS.items() if name.startswith("rand-")),
    Row("copy", "a whole LUKS1 volume to a file, on tmpfs", copy),
    program_row("xts", "the AES-XTS kernel beside libgcrypt", "bench/crypto/bench-xts"),
    Row("idle", "a server with nothing to do", idle),
    *serving_rows("luks2-", "LUKS2 with 4096-byte sectors, peers on LUKS1", luks2_and_luks1),
    *(Row(f"direct-{name}", f"{load}; LUKS1 on a disk, past the page cache",
          functools.partial(direct, load, DIRECT_TARGETS.get(name)))
      for name, (load, _) in LOADS.items()),
    *serving_rows("plain-", "LUKS1, peers with no encryption", luks1_and_plain),
]
