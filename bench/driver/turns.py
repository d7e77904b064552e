"""The method for costs of a percent or two, which is less than two runs of fio differ by.

The servers are all up at once, and take turns of a few milliseconds, which a noisy spell hits
alike. They share one CPU, so that they are the bottleneck, and the client has another. They are
started anew many times, since a process is also lucky or not in where its memory lies.
"""

import contextlib
import os
import random
import socket
import statistics
import struct
import time
from collections.abc import Callable, Iterator

from . import fio
from .compare import Estimate, verdict
from .servers import Configurations, running
from .session import MIB, BenchmarkError, Session

STARTS_PER_ROUND = 20
RANDOM_TURN_REQUESTS = 512
SEQUENTIAL_TURN_REQUESTS = 32

REQUEST = struct.Struct(">IIQQI")
READ, WRITE = 0, 1
REPLY_BYTES = 16
GOOD_REPLY = struct.pack(">II", 0x67446698, 0)

# The seconds that each turn took, by the server's label.
Turns = dict[str, list[float]]


class Client:
    """An NBD client that sends requests half a queue at a time, and so costs less than fio."""

    def __init__(self, connection: socket.socket, load: fio.Load, size_bytes: int) -> None:
        self._connection = connection
        self._load = load
        self._block_bytes = load.block_kib * 1024
        self._blocks = size_bytes // self._block_bytes
        self._payload = os.urandom(self._block_bytes if load.direction == "write" else 0)
        self._replies = bytearray(
            load.depth // 2 * (REPLY_BYTES + self._block_bytes - len(self._payload)))
        connection.recv(18, socket.MSG_WAITALL)
        # Fixed newstyle with no zeroes, and the export that has no name.
        connection.sendall(struct.pack(">I8sII", 3, b"IHAVEOPT", 1, 0))
        connection.recv(10, socket.MSG_WAITALL)

    def _make_batches(self) -> list[bytes]:
        count, half = turn_requests(self._load), self._load.depth // 2
        first = random.randrange(self._blocks)
        blocks = (random.choices(range(self._blocks), k=count) if self._load.is_random
                  else [(first + step) % self._blocks for step in range(count)])
        command = WRITE if self._payload else READ
        requests = [REQUEST.pack(0x25609513, command, number, block * self._block_bytes,
                                 self._block_bytes) + self._payload
                    for number, block in enumerate(blocks)]
        return [b"".join(requests[at:at + half]) for at in range(0, count, half)]

    def take_turn(self) -> float:
        """Returns the seconds that it took."""
        first, *rest = self._make_batches()
        start = time.perf_counter()
        self._connection.sendall(first)
        for batch in *rest, b"":
            self._connection.sendall(batch)
            got = self._connection.recv_into(self._replies, 0, socket.MSG_WAITALL)
            if got != len(self._replies) or not self._replies.startswith(GOOD_REPLY):
                raise BenchmarkError("a request failed")
        return time.perf_counter() - start


def turn_requests(load: fio.Load) -> int:
    return RANDOM_TURN_REQUESTS if load.is_random else SEQUENTIAL_TURN_REQUESTS


def time_turns(session: Session, load: fio.Load, servers: Configurations) -> Turns:
    """One start of each server."""
    clients = {}
    cpus = os.sched_getaffinity(0)
    with contextlib.ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, cpus)
        os.sched_setaffinity(0, {max(cpus)})  # The servers inherit it.
        for number, label in enumerate(random.sample(list(servers), len(servers))):
            server = stack.enter_context(running(session, servers[label], f"turns{number}"))
            connection = stack.enter_context(socket.socket(socket.AF_UNIX))
            connection.connect(str(server.socket_path))
            clients[label] = Client(connection, load, session.size_mib * MIB)
        os.sched_setaffinity(0, {min(cpus)})
        for client in clients.values():
            client.take_turn()
        turns: Turns = {label: [] for label in servers}
        end = time.monotonic() + len(servers) * session.seconds / STARTS_PER_ROUND
        while time.monotonic() < end or not all(turns.values()):
            for label in random.sample(list(servers), len(servers)):
                turns[label].append(clients[label].take_turn())
    return turns


def judge(starts: list[Turns], baseline: str, label: str, target_percent: float) -> str:
    """Each start gives the median of its pairs of turns, and the cost is the median of those."""
    estimate = Estimate.of([
        100 * statistics.median(1 - base / other
                                for base, other in zip(turns[baseline], turns[label]))
        for turns in starts])
    cost, margin = estimate.value, estimate.margin
    target = f"under {target_percent}%"
    return f"cost {cost:.1f}% +- {margin:.1f}; " + (
        verdict(target, cost < target_percent) if abs(cost - target_percent) > margin
        else f"target {target}: too close to tell; give more --rounds")


def costs(session: Session, load: fio.Load, servers: Callable[[], Configurations],
          target_percent: float) -> Iterator[str]:
    """Yields what each server costs beside the first. `servers` is asked at every start."""
    starts = [time_turns(session, load, servers())
              for _ in range(session.rounds * STARTS_PER_ROUND)]
    baseline, *others = starts[0]
    work = turn_requests(load) * (1 / 1000 if load.is_random else load.block_kib / 1024)
    for label in starts[0]:
        seconds = statistics.median(turn for turns in starts for turn in turns[label])
        print(f"  {label:<38}{work / seconds:8.1f} {load.unit}")
    for label in others:
        yield f"{label} {judge(starts, baseline, label, target_percent)}"
