"""Runs one command again and again, with another of its calls failing each time.

See tests/sweep/injector.c. LAMINA_THOROUGH=1 tries every call. Otherwise a sweep tries each place
that allocates unless another sweep has, and an even sample of the I/O. It runs on each event loop.
"""

import os
import re
import signal
import struct
import tempfile
from pathlib import Path

from .program import PROGRAM
from .refusal import IO, MEMORY
from .tools import IS_THOROUGH, tool

FAULTY_PROGRAM = PROGRAM.parent / "tests/sweep/lamina-faulty"
# The environment for each event loop, and how many of its I/O calls get each kind of fault.
LOOPS = [({"LAMINA_LOOP": "epoll"}, 2), ({"FAULT_NFS": "1"}, 2)]
GRAVE = re.compile(r"injector: must fail(?: at (\d+))?\n")

STATUS_OF = {"none": 0, "allocation": MEMORY, "io": IO, "full": IO, "kill": -signal.SIGKILL}
CAUSE_OF = {"allocation": ("memory", "thread"), "io": ("Input/output error",),
            "full": ("No space", "no space")}


class Sweep:
    """The files now in the current folder are the state that each run starts from.

    `claims` is a folder that all the processes of a test run share.
    """

    def __init__(self, claims, spare_folder):
        self._claims = claims
        self._spare = spare_folder
        self._sockets = {name for name in os.listdir() if Path(name).is_socket()}
        self._names = sorted(set(os.listdir()) - self._sockets)
        tool("cp", "--sparse=always", *self._names, self._spare)
        for name in self._names:
            os.utime(name, ns=(0, 0))

    def changed_files(self):
        return [name for name in self._names
                if not os.path.exists(name) or os.stat(name).st_mtime_ns]

    def new_files(self):
        return sorted(set(os.listdir()) - set(self._names) - self._sockets)

    def _restore(self):
        for name in self.new_files():
            os.unlink(name)
        for name in self.changed_files():
            tool("cp", "--sparse=always", self._spare / name, name)
            os.utime(name, ns=(0, 0))

    def _is_first_at(self, place):
        try:
            (self._claims / place).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def _plan(self, calls, io_samples):
        places = [place for kind, place in calls if kind == "allocation"]
        for number, place in enumerate(places, 1):
            if IS_THOROUGH or self._is_first_at(place):
                yield "allocation", number
        count = len(calls) - len(places)
        step = 1 if IS_THOROUGH else max(count // io_samples, 1)
        # From the end, where the commits are, and staggered so that the kinds share the work.
        for stagger, kind in enumerate(["io", "kill", "full"] if self._writes else ["io"]):
            for number in range(count - (stagger * step) // 3, 0, -step):
                yield kind, number

    def faults(self):
        """Yields a fault's kind and the environment for it; on each loop, "none" comes first."""
        for loop, io_samples in LOOPS:
            self._restore()
            with tempfile.NamedTemporaryFile("r", dir=self._spare) as log:
                os.chmod(log.name, 0o666)
                yield "none", {**loop, "FAULT_LOG": log.name}
                calls = [line.split() for line in log]
            assert calls, "nothing was intercepted"
            self._writes = bool(self.changed_files() or self.new_files())
            for kind, number in list(self._plan(calls, io_samples)):
                self._restore()
                print(f"FAULT={kind}:{number} {loop}")  # pytest shows the last, if the test fails.
                yield kind, {**loop, "FAULT": f"{kind}:{number}"}


def vdo_index_range(path="disk"):
    """The bytes of a bare VDO volume's index, by its geometry block. Empty for any other file."""
    if not os.path.exists(path):
        return range(0)
    with open(path, "rb") as file:
        geometry = file.read(4096)
    if not geometry.startswith(b"dmvdo001"):
        return range(0)
    index_block, data_block = struct.unpack_from("<Q4xQ", geometry, 68)
    return range(index_block * 4096, data_block * 4096)


def is_excused(offset, stderr):
    """VDO's index is only advice, so a failed write there needs no more than a warning."""
    return offset and int(offset) in vdo_index_range() and "cannot deduplicate against" in stderr


def assert_clear(kind, status, stderr, also=(), was_told=False):
    """The command got past a harmless fault, or ends with its status and a line that names it.

    `was_told` says that a client has had the error instead.
    """
    assert status or was_told or all(is_excused(at, stderr) for at in GRAVE.findall(stderr)), \
        f"a failed write was ignored\n{stderr}"
    stderr = GRAVE.sub("", stderr)
    if status == 0 or status in also and kind != "none":
        return
    # Writes may then be lost, which is status 7 whatever the cause.
    expected = 7 if kind == "allocation" and "last flush failed" in stderr else STATUS_OF[kind]
    assert status == expected, f"{kind}: status {status}: {stderr}"
    if kind != "kill":
        last_line = stderr.splitlines()[-1]
        assert last_line.startswith("lamina: "), stderr
        assert any(cause in last_line for cause in CAUSE_OF[kind]), stderr


def claims_folder(tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent
    folder = Path(folder, "claims")
    folder.mkdir(exist_ok=True)
    return folder
