"""The method: peers at their best, interleaved rounds, and ratios with their spread."""

import math
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .session import Command, Session, timed

TRIAL_FRACTION = 0.5
TRIAL_RUNS = 2
# A setting with this much of the leader's speed gets a second trial.
CLOSE_ENOUGH = 0.8

# Unless the number of rounds is given, they go on until the ratios are this sure, or time is up.
PRECISION = 0.1
PRECISE_ROUNDS = 5
PRECISION_LIMIT_SECONDS = 90


@dataclass(frozen=True)
class Sample:
    speed: float
    cpu_seconds_per_gib: float
    peak_memory_mib: float
    cpu_unit: str = "s/GiB"  # For work that is not counted in bytes.
    round_speeds: Sequence[float] = ()  # In the result of a race.


def time_pass(command: Command, size_mib: float, outputs: Sequence[Path] = ()) -> Sample:
    """Runs a command that goes through that much data once, and then removes its outputs."""
    seconds, cpu_seconds, peak_mib = timed(command)
    for output in outputs:
        output.unlink()
    return Sample(size_mib / seconds, cpu_seconds / (size_mib / 1024), peak_mib)


def ask_program(command: Command) -> Sample:
    """For a program that times itself, and prints its speed and its CPU seconds per GiB."""
    speed, cpu_seconds_per_gib = map(float, subprocess.check_output(command).split())
    return Sample(speed, cpu_seconds_per_gib, 0)


# Makes one run, of about the given number of seconds.
Measure = Callable[[float], Sample]

# The ways to configure one contestant, by the label that each has in the output.
Contestant = Mapping[str, Measure]


def passes(commands: Mapping[str, Command], size_mib: float,
           outputs: Sequence[Path] = ()) -> Contestant:
    """Each run is one time_pass, however long that takes."""
    def measure(command: Command) -> Measure:
        return lambda _seconds: time_pass(command, size_mib, outputs)

    return {label: measure(command) for label, command in commands.items()}


@dataclass(frozen=True)
class Ceiling:
    """Something that does only a part of the job, and the least ratio to it, if there is one."""

    contestant: Contestant
    target: float | None = None


@dataclass(frozen=True)
class Estimate:
    """A median, and where the true one lies: with about 95% confidence, from five values on."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        """It goes by rank, so that a few disturbed values among many spoil nothing."""
        ranked = sorted(values)
        outer = int(len(ranked) / 2 - math.sqrt(len(ranked)))
        return cls(statistics.median(ranked), ranked[outer], ranked[-1 - outer])

    @property
    def margin(self) -> float:
        return max(self.value - self.low, self.high - self.value)

    def judged(self, target: float) -> str:
        """For a ratio that should be at least the target."""
        doubt = ", within the spread" if self.low < target <= self.high else ""
        return verdict(f"{target:g}", self.value >= target) + doubt

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f})"


def ratio_of(ours: Sample, theirs: Sample) -> Estimate:
    """Of two results of one race. Each round gives one ratio, so a slow spell cancels out."""
    return Estimate.of([a / b for a, b in zip(ours.round_speeds, theirs.round_speeds)])


def pick_configuration(session: Session, contestant: Contestant) -> str:
    """No setting suits every load and machine, so trials find a peer's fastest.

    A setting is dropped only if its best run is far behind, since noise can only slow a run.
    """
    speeds: dict[str, list[float]] = {label: [] for label in contestant}
    labels = list(contestant)
    for _trial in range(min(2, session.rounds)):
        if len(labels) == 1:
            break
        for label in labels * min(TRIAL_RUNS, session.rounds):
            speeds[label].append(contestant[label](session.seconds * TRIAL_FRACTION).speed)
        best = max(max(speeds[label]) for label in labels)
        labels = [label for label in labels if max(speeds[label]) >= CLOSE_ENOUGH * best]
    if len(contestant) == 1:
        return labels[0]
    medians = {label: statistics.median(runs) for label, runs in speeds.items()}
    print("  tried:", "; ".join(f"{label} {speed:.0f}" for label, speed in medians.items()))
    return max(labels, key=medians.__getitem__)


def sum_up(runs: Sequence[Sample]) -> Sample:
    speeds = [run.speed for run in runs]
    return Sample(statistics.median(speeds),
                  statistics.median(run.cpu_seconds_per_gib for run in runs),
                  max(run.peak_memory_mib for run in runs), runs[0].cpu_unit, speeds)


def is_precise(samples: Sequence[Sequence[Sample]]) -> bool:
    first, *others = map(sum_up, samples)
    ratios = (ratio_of(first, other) for other in others)
    return (len(first.round_speeds) >= PRECISE_ROUNDS
            and all(ratio.margin <= PRECISION * ratio.value for ratio in ratios))


def race(session: Session, unit: str, contestants: Sequence[Contestant]) -> dict[str, Sample]:
    """Prints and returns each contestant's median speed and CPU time, and its highest memory.

    They take turns, and a different one opens each round, so that a noisy spell hits all alike.
    """
    runners = [(label := pick_configuration(session, each), each[label]) for each in contestants]
    samples: dict[str, list[Sample]] = {label: [] for label, _ in runners}
    deadline = time.monotonic() + (PRECISION_LIMIT_SECONDS if session.adds_rounds else 0)
    rounds = 0
    while rounds < session.rounds or (time.monotonic() < deadline
                                      and not is_precise(list(samples.values()))):
        first = rounds % len(runners)
        for label, measure in runners[first:] + runners[:first]:
            samples[label].append(measure(session.seconds))
        rounds += 1

    results = {label: sum_up(runs) for label, runs in samples.items()}
    for label, result in results.items():
        spread = f"({min(result.round_speeds):.1f} to {max(result.round_speeds):.1f} in {rounds})"
        print(f"  {label:<44}{result.speed:8.1f} {unit} {spread:<26}"
              f"{result.cpu_seconds_per_gib:6.2f} CPU {result.cpu_unit} "
              f"{result.peak_memory_mib:5.0f} MiB")
    return results


def verdict(target: str, is_met: bool) -> str:
    return f"target {target}: {'met' if is_met else 'MISSED'}"


def compare(session: Session, unit: str, ours: Contestant, peers: Sequence[Contestant],
            target: float | None = None, ceilings: Sequence[Ceiling] = ()) -> Iterator[str]:
    """Yields the ratio of our speed to that of the fastest peer, and to that of each ceiling."""
    others = [*peers, *(each.contestant for each in ceilings)] if session.with_peers else []
    (_, result), *rest = race(session, unit, [ours, *others]).items()

    def beside(label: str, other: Sample, least: float | None) -> str:
        ratio = ratio_of(result, other)
        return f"{ratio} times {label}" + (f"; {ratio.judged(least)}" if least else "")

    finding = f"{result.speed:.1f} {unit}"
    if rest and peers:
        finding += ", " + beside(*max(rest[:len(peers)], key=lambda peer: peer[1].speed), target)
    yield finding
    for ceiling, (label, sample) in zip(ceilings, rest[len(peers):]):
        yield "a ceiling: " + beside(label, sample, ceiling.target)
