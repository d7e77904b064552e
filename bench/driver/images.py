"""Images to measure on. Each is made once in a session, and is fully allocated."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

from .session import MIB, Session, execute

LUKS_HEADER_MIB = 2


@dataclass(frozen=True)
class Image:
    path: Path
    key_file: Path | None = None  # None for an image that is not encrypted.

    @property
    def lamina_arguments(self) -> list[str | Path]:
        if self.key_file:
            return [self.path, "--key-file", self.key_file]
        return [self.path, "--stack", "raw"]

    @property
    def qemu_arguments(self) -> list[str]:
        if self.key_file:
            return ["--object", f"secret,id=key,file={self.key_file}", "--image-opts",
                    f"driver=luks,key-secret=key,file.filename={self.path}"]
        return ["--image-opts", f"driver=raw,file.filename={self.path}"]


def fill_with_noise(path: Path, size_mib: int) -> None:
    with open(path, "wb") as file:
        for _ in range(size_mib):
            file.write(os.urandom(MIB))
        file.flush()
        os.fsync(file.fileno())


@functools.cache
def raw(session: Session) -> Image:
    path = session.memory_folder / "disk.raw"
    fill_with_noise(path, session.size_mib)
    return Image(path)


@functools.cache
def luks(session: Session, version: int = 1, sector_bytes: int = 512,
         on_disk: bool = False, key_bits: int = 512) -> Image:
    """AES in XTS mode, formatted by cryptsetup, with a key derivation that takes no time."""
    folder = session.disk_folder if on_disk else session.memory_folder
    path = folder / f"luks{version}-{sector_bytes}-{key_bits}.img"
    key_file = folder / "key"
    key_file.write_text("benchmark")
    fill_with_noise(path, LUKS_HEADER_MIB + session.size_mib)
    execute(["cryptsetup", "luksFormat", "--batch-mode", f"--type=luks{version}",
             "--cipher=aes-xts-plain64", f"--key-size={key_bits}", f"--sector-size={sector_bytes}",
             "--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000",
             f"--offset={LUKS_HEADER_MIB * MIB // 512}", "--key-file", key_file, path])
    return Image(path, key_file)
