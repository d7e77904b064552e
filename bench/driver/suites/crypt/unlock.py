"""The wait for a passphrase to be checked, beside cryptsetup's."""

import functools
import os
from collections.abc import Iterator, Sequence

from ... import peers
from ...compare import Sample, compare
from ...servers import contestant
from ...session import MIB, Command, Row, Session, execute, timed

IMAGE_MIB = 17
WRONG_PASSPHRASE = 2  # The exit status, of both programs.

ARGON2 = "--pbkdf=argon2id", "--pbkdf-memory=1048576", "--pbkdf-force-iterations=4"
PBKDF2 = "--pbkdf=pbkdf2", "--hash=sha256", "--pbkdf-force-iterations=2000000"
LUKS1 = "--type=luks1", "--hash=sha256", "--pbkdf-force-iterations=500000"


def one_try(status: int, command: Command, _seconds: float) -> Sample:
    seconds, cpu_seconds, peak_mib = timed(command, status)
    return Sample(60 / seconds, cpu_seconds, peak_mib, "s/try")


def unlock(options: Sequence[str], target: float, session: Session, keyslots: int = 1,
           status: int = 0) -> Iterator[str]:
    path, key = session.memory_folder / "unlock.img", session.memory_folder / "unlock.key"
    key.write_text("benchmark")
    path.write_bytes(b"")
    os.truncate(path, IMAGE_MIB * MIB)
    execute(["cryptsetup", "luksFormat", "--batch-mode", "--cipher=aes-xts-plain64",
             "--key-size=512", *options, "--key-file", key, path])
    for _ in range(1, keyslots):
        execute(["cryptsetup", "luksAddKey", *options, "--key-file", key, path, key])
    if status == WRONG_PASSPHRASE:
        key.write_text("wrong")
    measure = functools.partial(one_try, status)
    ours: Command = [session.lamina, "info", path, "--key-file", key]
    peer = peers.commands(session, "cryptsetup", "open --test-passphrase",
                          ["open", "--test-passphrase", path, "--key-file", key])
    yield from compare(session, "a minute", contestant(measure, {"lamina info": ours}),
                       [contestant(measure, peer)], target)


ROWS = [
    Row("unlock-argon2", "opening Argon2id with 1 GiB and 4 passes",
        functools.partial(unlock, ARGON2, 2.5)),
    Row("unlock-pbkdf2", "opening PBKDF2-SHA256 with a 512-bit key",
        functools.partial(unlock, PBKDF2, 4)),
    Row("unlock-wrong", "a wrong passphrase, on LUKS1 with eight keyslots",
        functools.partial(unlock, LUKS1, 8, keyslots=8, status=WRONG_PASSPHRASE)),
]
