"""Changing the volume key of 1 GiB on tmpfs, beside cryptsetup with the same resilience."""

import functools
from collections.abc import Iterator

from ... import peers
from ...compare import compare, passes
from ...session import Command, Row, Session, execute

SIZE_MIB = 1024
CHEAP = "--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000"
TARGET = 3


def reencrypt(resilience: str, session: Session) -> Iterator[str]:
    path, key = session.memory_folder / "reencrypt.img", session.memory_folder / "reencrypt.key"
    key.write_text("benchmark")
    execute([session.lamina, "create", path, "--stack", "luks", "--size", f"{SIZE_MIB}M",
             "--sector-size=4096", "--key-file", key, *CHEAP])
    options: Command = [path, "--key-file", key, "--resilience", resilience, *CHEAP]
    ours: Command = [session.lamina, "reencrypt", *options]
    peer = peers.commands(session, "cryptsetup", "reencrypt", [
        "reencrypt", "--batch-mode", "--force-offline-reencrypt", "--disable-locks", *options])
    try:
        execute(ours)  # So that no contestant meets holes.
        yield from compare(session, "MiB/s", passes({"lamina reencrypt": ours}, SIZE_MIB),
                           [passes(peer, SIZE_MIB)], TARGET)
    finally:
        path.unlink()


ROWS = [Row(f"reencrypt-{resilience}", f"reencrypting 1 GiB with the resilience {resilience}",
            functools.partial(reencrypt, resilience))
        for resilience in ("checksum", "journal", "none")]
