"""The method: peers at their best, interleaved rounds, medians and ratios."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from .session import Session

TRIAL_FRACTION = 0.3


@dataclass(frozen=True)
class Sample:
    speed: float
    cpu_seconds_per_gib: float
    peak_memory_mib: float
    cpu_unit: str = "s/GiB"  # For work that is not counted in bytes.


# Makes one run, of about the given number of seconds.
Measure = Callable[[float], Sample]

# The ways to configure one contestant, by the label that each has in the output.
Contestant = Mapping[str, Measure]


def pick_configuration(session: Session, contestant: Contestant) -> str:
    """No setting suits every load and machine, so a short trial finds a peer's fastest."""
    if len(contestant) == 1:
        return next(iter(contestant))
    seconds = session.seconds * TRIAL_FRACTION
    return max(contestant, key=lambda label: contestant[label](seconds).speed)


def race(session: Session, unit: str, contestants: Sequence[Contestant]) -> dict[str, Sample]:
    """Prints and returns each contestant's median speed and CPU time, and its highest memory.

    They take turns, and a different one opens each round, so that a noisy spell hits all alike.
    """
    runners = [(label := pick_configuration(session, each), each[label]) for each in contestants]
    samples: dict[str, list[Sample]] = {label: [] for label, _ in runners}
    for number in range(session.rounds):
        first = number % len(runners)
        for label, measure in runners[first:] + runners[:first]:
            samples[label].append(measure(session.seconds))

    results = {}
    for label, runs in samples.items():
        speeds = [run.speed for run in runs]
        result = results[label] = Sample(statistics.median(speeds),
                                         statistics.median(run.cpu_seconds_per_gib for run in runs),
                                         max(run.peak_memory_mib for run in runs))
        spread = f"({min(speeds):.1f} to {max(speeds):.1f})"
        print(f"  {label:<38}{result.speed:8.1f} {unit} {spread:<20}"
              f"{result.cpu_seconds_per_gib:6.2f} CPU {runs[0].cpu_unit} "
              f"{result.peak_memory_mib:5.0f} MiB")
    return results


def verdict(target: str, is_met: bool) -> str:
    return f"target {target}: {'met' if is_met else 'MISSED'}"


def compare(session: Session, unit: str, ours: Contestant, peers: Sequence[Contestant],
            target: float | None = None) -> Iterator[str]:
    """Yields the ratio of our speed to that of the fastest peer."""
    results = race(session, unit, [ours, *(peers if session.with_peers else ())])
    our_label, *peer_labels = results
    speed = results[our_label].speed
    finding = f"{speed:.1f} {unit}"
    if peer_labels:
        best = max(peer_labels, key=lambda label: results[label].speed)
        ratio = speed / results[best].speed
        finding += f", {ratio:.2f} times {best}"
        if target:
            finding += f"; {verdict(f'{target:g}', ratio >= target)}"
    yield finding
