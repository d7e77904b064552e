"""What LVM costs: a linear volume, served beside the file that holds it."""

from collections.abc import Iterator

from .. import fio, images, lvm, turns
from ..servers import Configurations
from ..session import Row, Session

LOADS = fio.Load("read", 128, 8), fio.Load("randread", 4, 32)
TARGET_PERCENT = 5


def linear(session: Session) -> Iterator[str]:
    path = session.memory_folder / "pv.img"
    images.fill_with_noise(path, 1 + session.size_mib)
    lvm.label(path, session.size_mib)
    servers: Configurations = {
        stack: [session.lamina, "serve", "--read-only", path, "--stack", stack, "--socket"]
        for stack in ("raw", "lvm=vg/lv0")}
    for load in LOADS:
        for finding in turns.costs(session, load, servers.copy, TARGET_PERCENT):
            yield f"{load}: {finding}"


ROWS = [Row("linear", "a linear volume, which must reach 0.95 of the same file raw", linear)]
