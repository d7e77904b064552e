"""TrueCrypt and VeraCrypt: the search for a key beside libgcrypt, and reading beside LUKS."""

import functools
import importlib
from collections.abc import Iterator
from pathlib import Path

from ... import images
from ...compare import compare
from ...session import MIB, Command, Row, Session
from . import foreign
from .unlock import WRONG_PASSPHRASE, one_try

TARGET = 3

# The header keys that the search goes through, up to VeraCrypt's default and after it.
UP_TO_DEFAULT = ["ripemd160:2000", "ripemd160:1000", "sha512:1000", "whirlpool:1000", "sha1:2000",
                 "sha512:500000"]
THE_REST = ["sha256:500000", "sha256:200000", "argon2id:6:425984", "blake2s_256:500000",
            "blake2s_256:200000", "whirlpool:500000", "ripemd160:655331", "ripemd160:327661",
            "stribog512:500000"]


def make(session: Session, size_mib: int, ciphers: str, iterations: int) -> tuple[Path, Path]:
    writer = importlib.import_module("tests.e2e.harness.tcrypt")
    path, key_file = session.memory_folder / "tcrypt.img", session.memory_folder / "tcrypt.key"
    key_file.write_bytes(writer.PASSPHRASE)
    images.fill_with_noise(path, size_mib + 1)
    volume = writer.Volume(ciphers, iterations=iterations, size_bytes=size_mib * MIB)
    with open(path, "r+b") as file:
        file.write(volume.header())
    return path, key_file


def search(ciphers: str, status: int, session: Session) -> Iterator[str]:
    path, key_file = make(session, 1, ciphers, 500000)
    if status == WRONG_PASSPHRASE:
        key_file.write_text("wrong")
    ours: Command = [session.lamina, "info", path, "--type", "tcrypt", "--key-file", key_file]
    theirs: Command = [session.build / "bench/crypto/bench-kdf", *UP_TO_DEFAULT,
                       *(THE_REST if status else [])]
    peer = {"libgcrypt, one key after another": functools.partial(one_try, 0, theirs)}
    yield from compare(session, "a minute",
                       {"lamina info": functools.partial(one_try, status, ours)}, [peer], TARGET)


def beside_luks(session: Session) -> Iterator[str]:
    """As with LUKS here, the key takes next to no time."""
    path, key_file = make(session, session.size_mib, "aes", 1000)
    ours: Command = [session.lamina, "read", path, "--key-file", key_file, "--disable-veracrypt",
                     "--hash", "sha512"]
    yield foreign.compare(session, ours, "lamina read, LUKS",
                          [session.lamina, "read", *images.luks(session).lamina_arguments],
                          foreign.LUKS_TARGET)


ROWS = [
    Row("tcrypt-open", "opening VeraCrypt's default, AES and SHA-512, with no hints",
        functools.partial(search, "aes", 0)),
    Row("tcrypt-cascade", "the same with three ciphers, which need all of the header key",
        functools.partial(search, "serpent-twofish-aes", 0)),
    Row("tcrypt-wrong", "a wrong passphrase for VeraCrypt, with no hints",
        functools.partial(search, "aes", WRONG_PASSPHRASE)),
    Row("tcrypt-read", "all of a TrueCrypt volume, beside LUKS with the same sectors", beside_luks),
]
