"""Making, checking and serving verified images, beside veritysetup. Its images have 1 GiB."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from .. import fio, images, peers
from ..compare import Contestant, compare, passes, time_pass, verdict
from ..session import GIB, Command, Row, Session, execute, program_row

SIZE_MIB = 1024
PASS_TARGET = 3
FEC_TARGET = 10
LATENCY_TARGET = 0.85
STREAM_TARGET = 1.5
LARGE_GIB = 10
GROWTH_LIMIT_MIB = 4


@dataclasses.dataclass(frozen=True)
class Verified:
    data: Path

    @property
    def tree(self) -> Path:
        return self.data.with_suffix(".hash")

    @property
    def root(self) -> Path:
        return self.data.with_suffix(".root")

    @property
    def lamina_arguments(self) -> list[str | Path]:
        return [self.data, "--stack", "verity", "--hash-device", self.tree,
                "--root-hash-file", self.root]

    @property
    def veritysetup_arguments(self) -> list[str | Path]:
        return [self.data, self.tree, "--root-hash-file", self.root]


@functools.cache
def verified(session: Session) -> Verified:
    image = Verified(session.memory_folder / "verity.img")
    images.fill_with_noise(image.data, SIZE_MIB)
    execute(["veritysetup", "format", *image.veritysetup_arguments])
    return image


def one_pass(label: str, command: Command, outputs: Sequence[Path] = ()) -> Contestant:
    return passes({label: command}, SIZE_MIB, outputs)


def veritysetup(session: Session, verb: str, arguments: Command,
                outputs: Sequence[Path] = ()) -> Contestant:
    return passes(peers.commands(session, "veritysetup", verb, [verb, *arguments]), SIZE_MIB,
                  outputs)


def create(with_fec: bool, session: Session) -> Iterator[str]:
    data = verified(session).data
    tree, fec = data.with_name("new.hash"), data.with_name("new.fec")
    options: Command = ["--fec-device", fec] if with_fec else []
    outputs = [tree, fec] if with_fec else [tree]
    ours = one_pass("lamina create", [session.lamina, "create", data, "--stack", "verity",
                                      "--hash-device", tree, *options], outputs)
    peer = veritysetup(session, "format", [data, tree, *options], outputs)
    return compare(session, "MiB/s", ours, [peer], FEC_TARGET if with_fec else PASS_TARGET)


def veritysetup_verify(session: Session) -> Contestant:
    return veritysetup(session, "verify", verified(session).veritysetup_arguments)


def check(session: Session) -> Iterator[str]:
    ours = one_pass("lamina check", [session.lamina, "check", *verified(session).lamina_arguments])
    return compare(session, "MiB/s", ours, [veritysetup_verify(session)], PASS_TARGET)


def served(session: Session, load: fio.Load, label: str, arguments: Command,
           size_mib: int = SIZE_MIB) -> Contestant:
    return fio.contestant(dataclasses.replace(session, size_mib=size_mib), load,
                          {label: [session.lamina, "serve", *arguments, "--socket"]})


def latency(session: Session) -> Iterator[str]:
    image, load = verified(session), fio.Load("randread", 4, 1)
    raw = served(session, load, "lamina, raw", images.Image(image.data).lamina_arguments)
    return compare(session, load.unit, served(session, load, "lamina", image.lamina_arguments),
                   [raw], LATENCY_TARGET)


def stream(session: Session) -> Iterator[str]:
    load = fio.Load("read", 128, 8)
    ours = served(session, load, "lamina", verified(session).lamina_arguments)
    return compare(session, load.unit, ours, [veritysetup_verify(session)], STREAM_TARGET)


def peaks_mib(session: Session, size_gib: int) -> dict[str, float]:
    """On a sparse image: holes are read and hashed like anything else."""
    image = Verified(session.memory_folder / f"sparse{size_gib}.img")
    with open(image.data, "wb") as file:
        file.truncate(size_gib * GIB)
    fec = image.data.with_suffix(".fec")
    arguments: Command = [*image.lamina_arguments, "--fec-device", fec]
    samples = {verb: time_pass([session.lamina, verb, *arguments], SIZE_MIB)
               for verb in ("create", "check")}
    [serve] = served(session, fio.Load("randread", 4, 32), "", arguments, size_gib * 1024).values()
    samples["serve"] = serve(session.seconds)
    for path in image.tree, fec:
        path.unlink()
    return {verb: sample.peak_memory_mib for verb, sample in samples.items()}


def memory(session: Session) -> Iterator[str]:
    small, large = peaks_mib(session, 1), peaks_mib(session, LARGE_GIB)
    for verb, peak_mib in small.items():
        yield (f"{verb}: {peak_mib:.1f} MiB at 1 GiB, {large[verb]:.1f} at {LARGE_GIB}; "
               + verdict(f"within {GROWTH_LIMIT_MIB}", large[verb] - peak_mib < GROWTH_LIMIT_MIB))


ROWS = [
    Row("create", "a tree for 1 GiB on tmpfs", functools.partial(create, False)),
    Row("create-fec", "a tree and FEC with 2 roots", functools.partial(create, True)),
    Row("check", "verifying all of it", check),
    Row("latency", "4 KiB random read, depth 1, beside the same image served raw", latency),
    Row("seq-read", "128 KiB sequential read, depth 8, beside veritysetup's hashing", stream),
    Row("memory", f"peak memory from 1 to {LARGE_GIB} GiB, with FEC", memory),
    program_row("hash", "the SHA kernels beside the libraries", "bench/crypto/bench-hash"),
]
