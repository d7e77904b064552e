"""Clients that share a volume: beside a flood, by weight, and what the fair layer costs."""

import contextlib
import functools
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import fio, images, servers
from ..compare import TRIAL_FRACTION, Contestant, Sample, race, ratio_of, verdict
from ..session import GIB, MIB, Command, Row, Session

WRITER = fio.Load("write", 1024, 32)
READER = fio.Load("randread", 4, 1)
TAIL_TARGET = 0.5
WEIGHTS = {"one": 100, "two": 200, "four": 400}
WEIGHT_TOLERANCE = 0.1
OVERHEAD_TARGET = 0.9


def apply_together(session: Session, server: servers.Server,
                   loads: Sequence[tuple[str, fio.Load]], seconds: float) -> list[Any]:
    """Each load has a process, and a connection to the export of its name. Gives fio's totals."""
    options = ["--ioengine=nbd", *fio.limits(session, seconds), "--ramp_time=100ms",
               "--lat_percentiles=1"]
    for export, load in loads:
        options += ["--name=load", f"--uri=nbd+unix:///{export}?socket={server.socket_path}",
                    *load.options]
    jobs = fio.jobs(session, options)
    return [job[load.direction] for job, (_, load) in zip(jobs, loads)]


@contextlib.contextmanager
def slow_store(session: Session) -> Iterator[Command]:
    """Four requests at a time, of 2 ms each. Gives the start of a command that serves it."""
    command: Command = ["nbdkit", "--foreground", "--threads=4", "--filter=delay", "null",
                        f"{session.size_mib}M", "rdelay=2ms", "wdelay=2ms", "--unix"]
    with servers.running(session, command, "store") as store:
        yield [session.lamina, "serve", store.uri, "--stack", "raw"]


@dataclass(frozen=True)
class Outcome:
    tail_us: float  # The reader's 99th percentile, from before it sends a request.
    median_us: float
    flood_mib_per_s: float


def measure_flood(session: Session, flood: fio.Load, reader: fio.Load, command: Command,
                  seconds: float) -> Outcome:
    with servers.running(session, command) as server:
        flooded, read = apply_together(session, server, [("", flood), ("", reader)], seconds)
    percentiles = read["lat_ns"]["percentile"]
    return Outcome(percentiles["99.000000"] / 1000, percentiles["50.000000"] / 1000,
                   flooded["bw_bytes"] / MIB)


def race_floods(session: Session, flood: fio.Load, reader: fio.Load,
                commands: Mapping[str, Command]) -> dict[str, Outcome]:
    runs: dict[str, list[Outcome]] = {label: [] for label in commands}
    labels = list(commands)
    for number in range(session.rounds):
        first = number % len(labels)
        for label in labels[first:] + labels[:first]:
            runs[label].append(
                measure_flood(session, flood, reader, commands[label], session.seconds))
    results = {}
    for label, outcomes in runs.items():
        result = results[label] = Outcome(
            statistics.median(each.tail_us for each in outcomes),
            statistics.median(each.median_us for each in outcomes),
            statistics.median(each.flood_mib_per_s for each in outcomes))
        print(f"  {label:<38}reader {result.median_us:7.0f} us median {result.tail_us:7.0f} us "
              f"at 99%; flood {result.flood_mib_per_s:6.0f} MiB/s")
    return results


def best_settings(session: Session, peer: servers.Configurations) -> servers.Configurations:
    """The setting that is kindest to the reader, and the one that is fastest for the writer."""
    trials = {label: measure_flood(session, WRITER, READER, command,
                                   session.seconds * TRIAL_FRACTION)
              for label, command in peer.items()}
    return {label: peer[label]
            for label in (min(trials, key=lambda label: trials[label].tail_us),
                          max(trials, key=lambda label: trials[label].flood_mib_per_s))}


def flood_beside_peers(session: Session) -> Iterator[str]:
    image = images.luks(session)
    commands = servers.lamina(session, image)
    if session.with_peers:
        commands |= best_settings(session, servers.nbdkit(session, image))
        commands |= best_settings(session, servers.qemu_nbd(session, image, "--shared=2"))
    ours, *peers = race_floods(session, WRITER, READER, commands).values()
    tail, speed = f"99% within {ours.tail_us:.0f} us", f"writer {ours.flood_mib_per_s:.0f} MiB/s"
    if peers:
        ratio = ours.tail_us / min(peer.tail_us for peer in peers)
        tail += (f", {ratio:.2f} times the best peer's; "
                 + verdict(f"{TAIL_TARGET:g}", ratio <= TAIL_TARGET))
        ratio = ours.flood_mib_per_s / max(peer.flood_mib_per_s for peer in peers)
        speed += f", {ratio:.2f} times the fastest peer; {verdict('above 1', ratio > 1)}"
    yield tail
    yield speed


def reader_alone(session: Session) -> Iterator[str]:
    """What no scheduling can better beside a flood."""
    [command] = servers.lamina(session, images.luks(session)).values()
    tails_ns = []
    for _ in range(session.rounds):
        with servers.running(session, command) as server:
            [read] = apply_together(session, server, [("", READER)], session.seconds)
        tails_ns.append(read["lat_ns"]["percentile"]["99.000000"])
    yield f"99% within {statistics.median(tails_ns) / 1000:.0f} us"


def flood_without_peers(flood: fio.Load, reader: fio.Load, options: Sequence[str],
                        session: Session) -> Iterator[str]:
    commands = servers.lamina(session, images.luks(session), *options)
    for outcome in race_floods(session, flood, reader, commands).values():
        yield f"99% within {outcome.tail_us:.0f} us; flood {outcome.flood_mib_per_s:.0f} MiB/s"


def flood_on_slow_store(session: Session) -> Iterator[str]:
    with slow_store(session) as serve:
        [outcome] = race_floods(session, WRITER, READER, {"lamina": [*serve, "--socket"]}).values()
    yield f"99% within {outcome.tail_us:.0f} us; flood {outcome.flood_mib_per_s:.0f} MiB/s"


def weights(load: fio.Load, session: Session) -> Iterator[str]:
    options = [f"--client={name}:weight={weight}" for name, weight in WEIGHTS.items()]
    errors = []
    with slow_store(session) as serve:
        for _ in range(session.rounds):
            with servers.running(session, [*serve, *options, "--socket"]) as server:
                speeds = [totals["bw_bytes"] / MIB for totals in apply_together(
                    session, server, [(name, load) for name in WEIGHTS], session.seconds)]
            print("  " + " : ".join(f"{speed:.2f}" for speed in speeds) + " MiB/s")
            errors.append(max(abs(speed / sum(speeds) * sum(WEIGHTS.values()) / weight - 1)
                              for speed, weight in zip(speeds, WEIGHTS.values())))
    error = statistics.median(errors)
    yield (f"the worst share is off by {error:.1%}; "
           + verdict(f"{WEIGHT_TOLERANCE:.0%}", error <= WEIGHT_TOLERANCE))


def judge_overhead(session: Session, load: fio.Load, ours: Contestant,
                   without: Contestant) -> Iterator[str]:
    """The figure is the layer's own cost, so it is measured with --no-peers too."""
    with_layer, plain = race(session, load.unit, [ours, without]).values()
    ratio = ratio_of(with_layer, plain)
    yield (f"{with_layer.speed:.1f} {load.unit}, {ratio} times that without the layer; "
           + ratio.judged(OVERHEAD_TARGET))


def overhead(load: fio.Load, session: Session) -> Iterator[str]:
    image = images.luks(session)
    ours = fio.contestant(session, load, servers.lamina(session, image, "--client=nbd:weight=200"))
    without = fio.contestant(session, load, servers.lamina(session, image))
    return judge_overhead(session, load, ours, without)


def shared_overhead(session: Session) -> Iterator[str]:
    load, image = fio.Load("randread", 4, 32), images.luks(session)

    def measure(names: Sequence[str], command: Command, seconds: float) -> Sample:
        with servers.running(session, command) as server:
            jobs = apply_together(session, server, [(name, load) for name in names], seconds)
            return Sample(sum(job["iops"] for job in jobs) / 1000,
                          server.cpu_seconds() / (sum(job["io_bytes"] for job in jobs) / GIB),
                          server.memory_mib("VmHWM"))

    def contestant(names: Sequence[str], *options: str) -> Contestant:
        return servers.contestant(functools.partial(measure, names),
                                  servers.lamina(session, image, *options))

    return judge_overhead(session, load, contestant(["", "b"], "--client=b:weight=200"),
                          contestant(["", ""]))


def flood_row(name: str, flood: fio.Load, reader: fio.Load, *options: str) -> Row:
    return Row(name, f"{reader}, beside {flood}",
               functools.partial(flood_without_peers, flood, reader, options))


ROWS = [
    Row("flood", f"{READER}, beside {WRITER}; LUKS1 on tmpfs", flood_beside_peers),
    Row("no-flood", f"{READER}, with no other client", reader_alone),
    flood_row("flood-one-worker", WRITER, READER, "--threads=1"),
    flood_row("flood-reads", fio.Load("read", 1024, 32), READER),
    flood_row("flood-small", fio.Load("randwrite", 4, 256), READER),
    flood_row("flood-large-reader", WRITER, fio.Load("randread", 256, 1)),
    Row("flood-slow-store", f"{READER}, beside {WRITER}; a slow store", flood_on_slow_store),
    *(Row(name, f"weights 1:2:4, each {load}; a slow store", functools.partial(weights, load))
      for name, load in (("weights", fio.Load("randread", 64, 16)),
                         ("weights-depth-1", fio.Load("randread", 4, 1)))),
    *(Row(name, f"{load}; with and without --client", functools.partial(overhead, load))
      for name, load in (("overhead", fio.Load("randread", 4, 32)),
                         ("overhead-depth-1", READER),
                         ("overhead-large", fio.Load("write", 128, 8)))),
    Row("overhead-shared", "two clients of 4 KiB random reads, depth 32; with and without --client",
        shared_overhead),
]
