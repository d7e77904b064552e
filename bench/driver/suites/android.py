"""Android's images of 1 GiB on tmpfs, beside the tools that do a part of each job."""

import functools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ..compare import Sample, compare, time_pass
from ..session import MIB, Command, Row, Session, execute
from . import files, verity

PASS_TARGET = 4
SPARSE_TARGET = 1
DATA_BYTES = verity.SIZE_MIB * MIB


@functools.cache
def key(session: Session) -> Path:
    path = session.memory_folder / "avb.pem"
    execute(["openssl", "genrsa", "-out", path, "4096"])
    return path


def seal(session: Session, image: Path) -> Command:
    return [session.lamina, "create", image, "--stack", "avb", "--no-fec", "--signing-key",
            key(session)]


def copy_of_data(session: Session) -> Path:
    return Path(shutil.copyfile(verity.verified(session).data, session.memory_folder / "avb.img"))


def create(session: Session) -> Iterator[str]:
    image = copy_of_data(session)
    tree = image.with_suffix(".hash")

    def from_bare_data(command: Command, _seconds: float) -> Sample:
        sample = time_pass(command, verity.SIZE_MIB)
        os.truncate(image, DATA_BYTES)
        return sample

    ours = {"lamina create": functools.partial(from_bare_data, seal(session, image))}
    peer = verity.veritysetup(session, "format", [image, tree], [tree])
    yield from compare(session, "MiB/s", ours, [peer], PASS_TARGET)
    image.unlink()


def check(session: Session) -> Iterator[str]:
    image = copy_of_data(session)
    execute(seal(session, image))
    ours = verity.one_pass("lamina check",
                           [session.lamina, "check", image, "--avb-key", key(session)])
    yield from compare(session, "MiB/s", ours, [verity.veritysetup_verify(session)], PASS_TARGET)
    image.unlink()


def sparse(session: Session) -> Iterator[str]:
    """The data is noise, so every block is stored, and has to be hashed and written."""
    raw = copy_of_data(session)
    image = raw.with_suffix(".simg")
    execute(seal(session, raw))
    execute(["img2simg", raw, image])
    raw.unlink()
    ours = verity.one_pass("lamina read", [session.lamina, "read", image, "--avb-key", key(session),
                                           "--output", raw], [raw])
    peer = verity.one_pass("simg2img", ["simg2img", image, raw], [raw])
    yield from compare(session, "MiB/s", ours, [peer], SPARSE_TARGET)
    image.unlink()


def erofs(session: Session) -> Iterator[str]:
    bare, image = session.memory_folder / "bare.erofs", session.memory_folder / "system.img"
    execute(["mkfs.erofs", "-zlz4", bare, files.usual_tree(session)])
    shutil.copyfile(bare, image)
    execute(seal(session, image))
    yield from files.beside(session, [image, "--avb-key", key(session)],
                            "fsck.erofs --extract, bare",
                            ["fsck.erofs", f"--extract={files.output(session)}", bare])
    for path in bare, image:
        path.unlink()


ROWS = [
    Row("create", "a tree and a signed footer, without FEC", create),
    Row("check", "verifying the signature and all the data", check),
    Row("sparse", "a sparse image to a raw one, verified", sparse),
    Row("erofs", "extract of EROFS with LZ4, verified", erofs),
]
