"""lamina scan of GPT, LUKS and LVM, with a key derivation that takes no time."""

import os
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

from .. import lvm
from ..compare import verdict
from ..session import MIB, Command, Row, Session, execute, timed

TARGET_SECONDS = 0.1
TARGET_GROWTH = 15


def make_disk(session: Session, count: int, volume_mib: int) -> Command:
    """Each volume begins as an ext4 does. Gives the command that scans it."""
    small, plain, disk, key = (session.memory_folder / f"scan-{count}-{volume_mib}.{suffix}"
                               for suffix in ("ext4", "pv", "img", "key"))
    key.write_text("benchmark")
    execute(["/usr/sbin/mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", small, "1M"])
    with open(plain, "wb") as file:
        for index in range(count):
            os.pwrite(file.fileno(), small.read_bytes()[:4096], (1 + index * volume_mib) * MIB)
        file.truncate((1 + count * volume_mib) * MIB)
    lvm.label(plain, volume_mib, count)
    with open(disk, "wb") as file:
        file.truncate((32 + count * volume_mib) * MIB)
    subprocess.run(["/usr/sbin/sfdisk", "--quiet", disk], input=b"label: gpt\n,\n", check=True)
    execute([session.lamina, "create", disk, "--stack", "partition=1,luks", "--force",
             "--from", plain, "--sparse", "--key-file", key, "--pbkdf", "pbkdf2",
             "--pbkdf-force-iterations", "1000"])
    return [session.lamina, "scan", disk, "--key-file", key]


def bytes_read(command: Command) -> int:
    """Only workers read the image. The main thread reads libraries, and copies in memory."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        total, main = (int(Path(f"/proc/{process.pid}", name).read_text().split()[1])
                       for name in ("io", f"task/{process.pid}/io"))
        return total - main


def volumes(session: Session) -> Iterator[str]:
    def seconds(command: Command) -> float:
        return statistics.median(timed(command)[0] for _ in range(session.rounds))

    small, large = make_disk(session, 100, 10), make_disk(session, 100, 105_000)
    hundred = seconds(small)
    growth = seconds(make_disk(session, 1000, 1)) / hundred
    small_mib, large_mib = (round(bytes_read(disk) / MIB, 1) for disk in (small, large))
    yield (f"100 volumes take {hundred * 1000:.0f} ms; "
           f"{verdict(f'under {TARGET_SECONDS} s', hundred < TARGET_SECONDS)}")
    yield (f"1000 take {growth:.1f} times as long; "
           f"{verdict(f'at most {TARGET_GROWTH}', growth <= TARGET_GROWTH)}")
    yield (f"it reads {small_mib} MiB of 1 GiB, and {large_mib} MiB of 10 TiB; "
           f"{verdict('no more', large_mib <= small_mib)}")


ROWS = [Row("volumes", "Scanning a disk with many logical volumes", volumes)]
