"""Reading BitLocker and FileVault2 volumes, beside dislocker and beside LUKS."""

import functools
import importlib
from collections.abc import Iterator
from pathlib import Path

from ... import images
from ...compare import passes, race, ratio_of
from ...session import MIB, Command, Row, Session

DISLOCKER_TARGET = 5
LUKS_TARGET = 0.9


@functools.cache
def image(session: Session) -> Path:
    """AES-256 in XTS mode, with a clear key, so that no key derivation is measured."""
    writer = importlib.import_module("tests.e2e.harness.bitlk")
    path = session.memory_folder / "bitlk.img"
    images.fill_with_noise(path, session.size_mib)
    with open(path, "r+b") as file:
        writer.Volume("xts-256", size_bytes=session.size_mib * MIB).write_headers(file)
    return path


def compare(session: Session, ours: Command, name: str, theirs: Command, target: float,
            output: Path | None = None) -> str:
    result, other = race(session, "MiB/s", [
        passes({label: command}, session.size_mib, [output] if output else [])
        for label, command in (("lamina read", ours), (name, theirs))]).values()
    ratio = ratio_of(result, other)
    return f"{result.speed:.0f} MiB/s, {ratio} times {name}; {ratio.judged(target)}"


def to_file(session: Session) -> Iterator[str]:
    output = session.memory_folder / "bitlk.out"
    yield compare(session, [session.lamina, "read", image(session), "--output", output],
                  "dislocker-file",
                  ["dislocker-file", "--volume", image(session), "--clearkey", "--", output],
                  DISLOCKER_TARGET, output)


def beside_luks(session: Session) -> Iterator[str]:
    yield compare(session, [session.lamina, "read", image(session)], "lamina read, LUKS",
                  [session.lamina, "read", *images.luks(session).lamina_arguments], LUKS_TARGET)


def filevault(session: Session) -> Iterator[str]:
    """Its keys have 128 bits, so those of LUKS do here too."""
    writer = importlib.import_module("tests.e2e.harness.fvault2")
    path, key_file = session.memory_folder / "fvault2.img", session.memory_folder / "fvault2.key"
    key_file.write_text("first")
    images.fill_with_noise(path, 1 + session.size_mib)
    with open(path, "r+b") as file:
        file.write(bytes(writer.DATA))
        writer.write_headers(file, session.size_mib * MIB)
    luks = images.luks(session, key_bits=256)
    yield compare(session, [session.lamina, "read", path, "--key-file", key_file],
                  "lamina read, LUKS", [session.lamina, "read", *luks.lamina_arguments],
                  LUKS_TARGET)


ROWS = [
    Row("bitlk-file", "a BitLocker volume to a file, beside dislocker-file, on tmpfs", to_file),
    Row("bitlk-read", "all of a BitLocker volume, beside LUKS with the same sectors", beside_luks),
    Row("fvault2-read", "all of a FileVault2 volume, beside LUKS with the same sectors", filevault),
]
