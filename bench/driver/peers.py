"""The versions of a peer: this machine's, and with --peers that of another system's tree."""

import functools
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .session import BenchmarkError, Command, Session


@dataclass(frozen=True)
class Peer:
    label: str  # With the version.
    command: Command
    libraries: Path | None = None  # Only in a tree.

    def nbdkit_part(self, name: str, kind: str) -> str:
        """How to name a plugin or a filter to this nbdkit."""
        if not self.libraries:
            return name
        return f"{self.libraries}/nbdkit/{kind}s/nbdkit-{name}-{kind}.so"


def labelled(name: str, command: Command, libraries: Path | None = None) -> Peer:
    result = subprocess.run([*command, "--version"], capture_output=True, text=True)
    version = re.search(r"\d+\.\d+", result.stdout)
    if not version:
        raise BenchmarkError(f"{name} does not run:\n{result.stderr}")
    return Peer(f"{name} {version[0]}", command, libraries)


def in_tree(tree: Path, name: str) -> Peer:
    """The tree's own dynamic linker runs it, which needs no root, and slows nothing."""
    linker = next(tree.glob("usr/lib/*-linux-gnu/ld-linux*"))
    libraries = linker.parent
    return labelled(name, [
        "env", f"QEMU_MODULE_DIR={libraries}/qemu", f"OPENSSL_MODULES={libraries}/ossl-modules",
        linker, "--inhibit-cache", "--library-path", f"{libraries}:{libraries}/ceph",
        next(tree.glob(f"usr/*bin/{name}"))], libraries)


@functools.cache
def versions(session: Session, name: str) -> list[Peer]:
    return [labelled(name, [name]),
            *([in_tree(session.peer_tree, name)] if session.peer_tree else [])]


def commands(session: Session, name: str, label: str, arguments: Command) -> dict[str, Command]:
    """One command for each version. `label` follows its name and number."""
    return {f"{peer.label} {label}": [*peer.command, *arguments]
            for peer in versions(session, name)}
