"""The scheduler, alone and under a server."""

from collections.abc import Iterator

from .. import fio, images, servers
from ..compare import race, ratio_of, verdict
from ..session import Row, Session, program_row

FLOOD = fio.Load("write", 1024, 128)
SPEED_TARGET = 0.9
MEMORY_TARGET_MIB = 48


def serve_within_budget(session: Session) -> Iterator[str]:
    image = images.luks(session)
    tight, roomy = race(session, FLOOD.unit, [
        fio.contestant(session, FLOOD, servers.lamina(session, image, "--memory", "16M")),
        fio.contestant(session, FLOOD, servers.lamina(session, image))]).values()
    ratio = ratio_of(tight, roomy)
    yield f"{ratio} of the speed with the default budget; {ratio.judged(SPEED_TARGET)}"
    yield (f"{tight.peak_memory_mib:.1f} MiB at most; "
           + verdict(f"under {MEMORY_TARGET_MIB}", tight.peak_memory_mib < MEMORY_TARGET_MIB))


ROWS = [
    program_row("scheduler", "the scheduler beside its peers", "bench/work/bench-work"),
    Row("serve-budget", f"{FLOOD}; LUKS1 on tmpfs, with --memory 16M", serve_within_budget),
]
