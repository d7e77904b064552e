"""What --control costs a server, and --admin while no backup runs."""

import dataclasses
import functools
import shutil
from collections.abc import Iterator

from .. import fio, images, servers, turns
from ..session import Row, Session, program_row

LOADS = {
    "rand-read": fio.Load("randread", 4, 32),
    "rand-write": fio.Load("randwrite", 4, 32),
    "seq-read": fio.Load("read", 128, 8),
}
TARGET_PERCENT = 2


def cost(option: str, load: fio.Load, session: Session) -> Iterator[str]:
    image = images.luks(session)
    copy = dataclasses.replace(image, path=image.path.with_suffix(".copy"))
    shutil.copyfile(image.path, copy.path)
    pair = [image, copy]

    def both() -> servers.Configurations:
        """Each locks its image. They swap at every start, in case one is the quicker."""
        pair.reverse()
        [plain] = servers.lamina(session, pair[0]).values()
        [other] = servers.lamina(session, pair[1], option,
                                 str(session.memory_folder / "other.sock")).values()
        return {"lamina": plain, f"lamina {option}": other}

    yield from turns.costs(session, load, both, TARGET_PERCENT)
    copy.path.unlink()


ROWS = [
    *(Row(prefix + name, f"{load}; LUKS1 on tmpfs, with {option}",
          functools.partial(cost, option, load))
      for prefix, option in [("", "--control"), ("admin-", "--admin")]
      for name, load in LOADS.items()),
    program_row("meters", "what counting and --admin add to a request, with no client's noise",
                "bench/block/bench-meters"),
]
