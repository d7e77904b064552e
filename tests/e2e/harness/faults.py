"""Ways to make the machine under the program misbehave."""

import dataclasses
import shutil
import sys
from pathlib import Path

from .tools import missing, require, require_module, tool


def build_sync_spy(folder):
    library = folder / "sync_spy.so"
    tool("gcc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("sync_spy.c"))
    library.chmod(0o755)
    return library


class SyncSpy:
    """Watches the syncs of a program that is run with `env`.

    `durable` is the image as it was when the last sync began: all that would survive a power cut.
    """

    def __init__(self, library, image):
        self.durable = dataclasses.replace(image, path=image.path.with_suffix(".durable"))
        shutil.copyfile(image.path, self.durable.path)
        self._fault = image.path.with_suffix(".fault")
        self.env = {"LD_PRELOAD": str(library), "SPY_IMAGE": str(image.path),
                    "SPY_DURABLE": str(self.durable.path), "SPY_FAULT": str(self._fault)}

    def fail_syncs(self):
        self._fault.touch()

    def allow_syncs(self):
        self._fault.unlink()


def power_cuts(lamina, library, image, *arguments):
    """Runs a command, and gives contents that a power cut could have left in the image.

    Of the sectors that change between two syncs, any may have reached the disk.
    """
    spy = SyncSpy(library, image)
    lamina.run(*arguments, env={**spy.env, "SPY_HISTORY": "1"})
    history, end = spy.durable.path.read_bytes(), image.path.read_bytes()
    spy.durable.path.unlink()
    synced = [history[at:at + len(end)] for at in range(0, len(history), len(end))]
    assert synced[-1] == end, "the last changes were not synced"
    return cuts_between(synced)


def cuts_between(synced):
    """The same, given the image at each sync. A file that grew may also have kept its length."""
    for old, new in zip(synced, synced[1:]):
        if len(old) < len(new):
            yield new[:len(old)]
            old = old.ljust(len(new), b"\0")
            yield old
        changed = [at for at in range(0, len(new), 512) if old[at:at + 512] != new[at:at + 512]]
        for landed in {tuple(part) for part in (changed[:1], changed[1:], changed)}:
            state = bytearray(old)
            for at in landed:
                state[at:at + 512] = new[at:at + 512]
            if landed:
                yield state


def small_filesystem(lamina, folder, size_bytes):
    """A wrapper under which `folder` is a tmpfs of that size, holding copies of its files.

    Only the wrapped program sees it, so the real folder never changes.
    """
    private = [require("unshare"), "--map-current-user", "--mount", "--keep-caps"]
    if lamina.run("--version", wrapper=private, status=None).status:
        missing("permission to make a user namespace")
    script = """cd "$1"; mount -t tmpfs -o "size=$2" small "$1"; mountpoint -q "$1"
                cp -R --sparse=always . "$1"; cd "$OLDPWD"; shift 2; exec "$@" """
    return [*private, "sh", "-ec", script, "sh", Path(folder).absolute(), size_bytes]


def forbid_io_uring(action):
    """A wrapper whose answer to io_uring's system calls is "refuse" or "kill"."""
    require_module("seccomp")
    # By its text, since the program's user may be unable to reach the source tree.
    script = Path(__file__).with_name("forbid_io_uring.py").read_text()
    return [sys.executable, "-c", script, action]
