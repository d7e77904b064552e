"""FUSE beside qemu-storage-daemon's, and ublk beside dm-crypt."""

import functools
import importlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from ... import images
from ...compare import Sample, compare, race, ratio_of
from ...fio import LOADS, Load
from ...servers import contestant, started, storage_daemon
from ...session import GIB, MIB, BenchmarkError, Command, Row, Session, execute

FUSE_TARGET = 3
GUEST_IMAGE_MIB = 64

DM_CRYPT = {
    "dm-crypt": "",
    "dm-crypt, no workqueues": "--perf-no_read_workqueue --perf-no_write_workqueue",
}


def fio_command(load: Load, seconds: float) -> list[str]:
    """It lacks only --filename."""
    return ["fio", "--name=load", "--ioengine=libaio", "--direct=1", "--thread", *load.options,
            "--time_based", f"--runtime={round(seconds * 1000)}ms", "--output-format=json"]


def speed_and_gib(load: Load, report: str) -> tuple[float, float]:
    totals = json.loads(report)["jobs"][0][load.direction]
    return load.speed(totals["bw_bytes"]), totals["io_bytes"] / GIB


def is_mounted(path: Path) -> bool:
    return path.stat().st_size > 0


def fuse(load: Load, session: Session) -> Iterator[str]:
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        yield "not measured: /dev/fuse cannot be opened"
        return
    image = images.luks(session)
    path, report = session.memory_folder / "mounted", session.memory_folder / "fio.json"

    def measure(command: Command, seconds: float) -> Sample:
        path.touch()
        with started(command, path, is_mounted, signal.SIGTERM) as server:
            before = server.cpu_seconds()
            execute([*fio_command(load, seconds), f"--filename={path}", f"--output={report}"])
            speed, gib = speed_and_gib(load, report.read_text())
            return Sample(speed, (server.cpu_seconds() - before) / gib, server.memory_mib("VmHWM"))

    ours: Command = [session.lamina, "serve", *image.lamina_arguments, "--mount", path]
    peer = storage_daemon(session, image, "fuse", f"mountpoint={path},allow-other=off")
    yield from compare(session, load.unit, contestant(measure, {"lamina": ours}),
                       [contestant(measure, peer)], FUSE_TARGET)


# Runs bash commands as root, and returns their output.
Shell = Callable[[str], str]


def host_shell(script: str) -> str:
    result = subprocess.run(["bash", "-euo", "pipefail", "-c", script], capture_output=True,
                            text=True)
    if result.returncode:
        raise BenchmarkError(result.stderr)
    return result.stdout


@functools.cache
def machine(session: Session) -> tuple[str, Shell, images.Image]:
    """This one if it can run both, and otherwise the tests' guest. The image is in its memory."""
    image = images.luks(session)
    if all(os.access(node, os.W_OK) for node in ("/dev/ublk-control", "/dev/mapper/control")):
        return "native", host_shell, image

    guests = importlib.import_module("tests.e2e.harness.guest")
    if not guests.KERNEL_ROOT.exists():
        raise BenchmarkError("ublk needs root and 'modprobe -a ublk_drv dm_crypt', or the guest's "
                             "kernel from scripts/fetch-kernel")
    folder = Path(session.cleanup.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
    guest = guests.Guest(folder, session.lamina)
    session.cleanup.callback(guest.close)
    shutil.copy(str(image.key_file), folder / "key")
    with open(image.path, "rb") as source:
        (folder / "disk").write_bytes(source.read((images.LUKS_HEADER_MIB + GUEST_IMAGE_MIB) * MIB))
    guest.run(f"modprobe --all ublk_drv dm_crypt loop xts; copy {folder}/disk /run/disk")
    return ("EMULATED", lambda script: str(guest.run(script).text),
            images.Image(Path("/run/disk"), folder / "key"))


def ublk(load: Load, session: Session) -> Iterator[str]:
    """dm-crypt has no process, so CPU time is the whole machine's, and memory is not measured."""
    where, shell, image = machine(session)

    def measure(wrap: Callable[[str], str], seconds: float) -> Sample:
        ticks = "head -n 1 /proc/stat"
        before, *report, after = shell(wrap(
            f'{ticks} && {shlex.join(fio_command(load, seconds))} --filename="$device" && {ticks}'
        )).splitlines()
        speed, gib = speed_and_gib(load, "".join(report))
        busy_fields = (1, 2, 3, 6, 7)
        busy_ticks = sum(int(after.split()[i]) - int(before.split()[i]) for i in busy_fields)
        return Sample(speed, busy_ticks / os.sysconf("SC_CLK_TCK") / gib, 0)

    def on_lamina(command: str) -> str:
        return shlex.join(map(str, [session.lamina, "serve", *image.lamina_arguments, "--ublk",
                                    "--run", command]))

    def on_dm_crypt(flags: str, command: str) -> str:
        name = f"lamina-bench-{os.getpid()}"
        return (f"cryptsetup open {flags} --key-file {image.key_file} {image.path} {name}\n"
                f"trap 'cryptsetup close {name}' EXIT; device=/dev/mapper/{name}\n{command}")

    peers = DM_CRYPT if session.with_peers else {}
    results = race(session, load.unit, [
        {"lamina": functools.partial(measure, on_lamina)},
        *({label: functools.partial(measure, functools.partial(on_dm_crypt, flags))}
          for label, flags in peers.items())])
    ours = results["lamina"]
    yield "; ".join([f"{where}: {ours.speed:.1f} {load.unit}",
                     *(f"{ratio_of(ours, results[label])} times {label}" for label in peers)])


ROWS = [
    *(Row(f"fuse-{name}", f"{load}; FUSE, LUKS1 on tmpfs", functools.partial(fuse, load))
      for name, load in LOADS.items()),
    *(Row(f"ublk-{name}", f"{load}; ublk, LUKS1 on tmpfs, and dm-crypt on a loop device",
          functools.partial(ublk, load)) for name, load in LOADS.items()),
]
