"""Getting files out, beside each file system's own tool. On tmpfs, with 80 files to 4 MiB.

The tree has four times --size-mib, so by default 1 GiB in 20,480 files.
"""

import functools
import random
import shutil
from collections.abc import Iterator
from pathlib import Path

from .. import lvm
from ..compare import Contestant, Sample, compare, race, verdict
from ..session import MIB, Command, Row, Session, execute, timed

FILES_PER_MIB = 20
FILES_PER_FOLDER = 100
EXTRACT_TARGET = 1.5
GUESTFISH_TARGET = 50
ONE_FILE_TARGET_SECONDS = 0.05
GROWTH = 10
GROWTH_TARGET = 12
MEMORY_MIB = 32


def tree_mib(session: Session) -> int:
    return 4 * session.size_mib


@functools.cache
def tree(session: Session, files: int, mean_bytes: int) -> Path:
    """Sizes are spread exponentially. Half of each file is noise, and half is text."""
    top, rng = session.memory_folder / f"tree-{files}-{mean_bytes}", random.Random(1)
    text = b"".join(b"line %d, with a value of %d\n" % (n, n * n % 977) for n in range(50000))
    for number in range(files):
        folder = top / f"folder{number // FILES_PER_FOLDER}"
        folder.mkdir(parents=True, exist_ok=True)
        half = int(rng.expovariate(2 / mean_bytes))
        (folder / f"file{number}").write_bytes(rng.randbytes(half) + text[number % 1000:][:half])
    return top


def usual_tree(session: Session) -> Path:
    return tree(session, tree_mib(session) * FILES_PER_MIB, MIB // FILES_PER_MIB)


def make_ext4(top: Path, files: int, size_mib: int) -> Path:
    image = top.with_suffix(".ext4")
    execute(["mke2fs", "-q", "-t", "ext4", "-b", "4096", "-N", str(2 * files), "-d", top, image,
             f"{size_mib // 4 * 4 + 32}M"])
    return image


@functools.cache
def ext4(session: Session) -> Path:
    return make_ext4(usual_tree(session), tree_mib(session) * FILES_PER_MIB,
                     tree_mib(session) * 5 // 4)


@functools.cache
def laptop(session: Session) -> Command:
    """The ext4 image inside LVM inside LUKS2, whose key derivation takes no time."""
    folder = session.memory_folder
    plain, image, key = folder / "pv.img", folder / "laptop.img", folder / "key"
    key.write_text("benchmark")
    with open(plain, "wb") as file, open(ext4(session), "rb") as volume:
        file.seek(MIB)
        shutil.copyfileobj(volume, file)
    lvm.label(plain, ext4(session).stat().st_size // MIB)
    execute([session.lamina, "create", image, "--stack", "luks", "--from", plain, "--key-file", key,
             "--pbkdf", "pbkdf2", "--pbkdf-force-iterations", "1000", "--sector-size", "512"])
    plain.unlink()
    return [image, "--key-file", key, "--volume", "vg/lv0"]


def output(session: Session) -> Path:
    return session.memory_folder / "extracted"


def extraction(session: Session, label: str, command: Command, amount: float) -> Contestant:
    def measure(_seconds: float) -> Sample:
        output(session).mkdir()
        seconds, cpu_seconds, peak_mib = timed(command)
        shutil.rmtree(output(session))
        return Sample(amount / seconds, cpu_seconds * 1024 / tree_mib(session), peak_mib)

    return {label: measure}


def beside(session: Session, arguments: Command, label: str, peer: Command) -> Iterator[str]:
    ours: Command = [session.lamina, "extract", *arguments, "--output", output(session)]
    return compare(session, "MiB/s", extraction(session, "lamina", ours, tree_mib(session)),
                   [extraction(session, label, peer, tree_mib(session))], EXTRACT_TARGET)


def extract_ext4(session: Session) -> Iterator[str]:
    return beside(session, laptop(session), "debugfs rdump, bare",
                  ["debugfs", "-R", f"rdump / {output(session)}", ext4(session)])


def extract_erofs(session: Session) -> Iterator[str]:
    image = session.memory_folder / "tree.erofs"
    execute(["mkfs.erofs", "-zlz4", image, usual_tree(session)])
    yield from beside(session, [image], "fsck.erofs --extract",
                      ["fsck.erofs", f"--extract={output(session)}", image])
    image.unlink()


def extract_btrfs(session: Session) -> Iterator[str]:
    image = session.memory_folder / "tree.btrfs"
    execute(["truncate", f"--size={2 * tree_mib(session) + 256}M", image])
    execute(["mkfs.btrfs", "--rootdir", usual_tree(session), image])
    yield from beside(session, [image], "btrfs restore",
                      ["btrfs", "restore", "--metadata", image, output(session)])
    image.unlink()


def one_file(session: Session) -> Iterator[str]:
    def runs(label: str, command: Command) -> Contestant:
        def measure(_seconds: float) -> Sample:
            seconds, _, peak_mib = timed(command)
            return Sample(1 / seconds, 0, peak_mib)

        return {label: measure}

    path, (image, _, key, *_) = "/folder0/file1", laptop(session)
    ours = runs("lamina", [session.lamina, "read", *laptop(session), "--path", path])
    seconds = 1 / race(session, "runs/s", [ours])["lamina"].speed
    yield f"{seconds * 1000:.1f} ms; " + verdict("50 ms", seconds < ONE_FILE_TARGET_SECONDS)
    if shutil.which("guestfish"):
        peer = runs("guestfish", [
            "guestfish", "--ro", "--format=raw", "-a", image, f"--key=/dev/sda:file:{key}", "-m",
            "/dev/vg/lv0", "cat", path])
        yield from compare(session, "runs/s", ours, [peer], GUESTFISH_TARGET)


def growth(session: Session) -> Iterator[str]:
    few = tree_mib(session) * FILES_PER_MIB
    contestants = []
    for files in few, GROWTH * few:
        top = tree(session, files, 1000)
        image = make_ext4(top, files, files // 180)
        shutil.rmtree(top)
        command: Command = [session.lamina, "extract", image, f"--memory={MEMORY_MIB}M",
                            "--output", output(session)]
        contestants.append(extraction(session, f"{files} files", command, files))
    small, large = race(session, "files/s", contestants).values()
    ratio = GROWTH * small.speed / large.speed
    yield f"{ratio:.1f} times the time; " + verdict(str(GROWTH_TARGET), ratio <= GROWTH_TARGET)
    yield (f"{large.peak_memory_mib:.0f} MiB; "
           + verdict(f"within {MEMORY_MIB}", large.peak_memory_mib <= MEMORY_MIB))


ROWS = [
    Row("ext4", "extract of ext4 inside LVM inside LUKS2", extract_ext4),
    Row("erofs", "extract of EROFS with LZ4", extract_erofs),
    Row("btrfs", "extract of btrfs, with its checksums verified", extract_btrfs),
    Row("one-file", "read of one small file through LUKS2 and LVM", one_file),
    Row("growth", f"extract of {GROWTH} times as many small files", growth),
]
