"""Loads a server with one of the programs that bench/load.h describes, which cost less than fio."""

import subprocess

from .compare import Sample
from .fio import Load
from .servers import Server
from .session import GIB, BenchmarkError, Session

NBD = "bench/nbd/bench-nbd"
VHOST = "bench/vhost/bench-vhost"


def apply(session: Session, program: str, load: Load, server: Server, seconds: float) -> Sample:
    cpu_seconds_before = server.cpu_seconds()
    result = subprocess.run(
        [session.build / program, server.socket_path, load.pattern,
         *map(str, [load.block_kib, load.depth, session.size_mib, seconds])],
        capture_output=True, text=True)
    if result.returncode:
        raise BenchmarkError(result.stderr)
    moved_bytes, taken_seconds = map(float, result.stdout.split())
    return Sample(load.speed(moved_bytes / taken_seconds),
                  (server.cpu_seconds() - cpu_seconds_before) / (moved_bytes / GIB),
                  server.memory_mib("VmHWM"))
