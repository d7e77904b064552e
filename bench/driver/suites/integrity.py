"""Authenticated reads beside the cipher alone, journalled writes beside Linux's, and memory."""

import functools
import os
import shlex
import statistics
import subprocess
from collections.abc import Iterator

from .. import images
from ..compare import Sample, compare, passes, verdict
from ..fio import Load
from ..session import GIB, MIB, Command, Row, Session, execute, timed
from .exports import local

READ_TARGET = 0.7
# The options that make it, Linux's name for it, and its key's size in bytes.
CIPHERS = {
    "hmac": (["--integrity=hmac-sha256"], "capi:authenc(hmac(sha256),xts(aes))-plain64", 96),
    "gcm": (["--integrity=aead", "--cipher=aes-gcm-random"], "capi:gcm(aes)-random", 32),
}
MEMORY_MIB = 64
JOURNAL_MIB = 64


def read(name: str, session: Session) -> Iterator[str]:
    options, cipher, key_bytes = CIPHERS[name]
    image, key = session.memory_folder / f"{name}.luks", session.memory_folder / "integrity.key"
    key.write_text("benchmark")
    execute([session.lamina, "create", image, "--stack=luks", "--key-file", key, *options,
             "--sector-size=4096", "--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000",
             "--from", images.raw(session).path])
    whole = passes({"lamina read": [session.lamina, "read", image, "--key-file", key]},
                   session.size_mib)

    def alone(kernels: str, _seconds: float) -> Sample:
        command: Command = [session.build / "bench/crypto/bench-aead", cipher, str(key_bytes)]
        runs = [subprocess.Popen(command, stdout=subprocess.PIPE,
                                 env={**os.environ, "LAMINA_KERNELS": kernels})
                for _ in os.sched_getaffinity(0)]
        speeds = [float(run.communicate()[0]) for run in runs]
        return Sample(sum(speeds), GIB / MIB / statistics.mean(speeds), 0)

    yield from compare(session, "MiB/s", whole,
                       [{"the cipher and MAC alone": functools.partial(alone, "any")},
                        {"the same in libgcrypt": functools.partial(alone, "portable")}],
                       READ_TARGET)
    image.unlink()


def journal(load: Load, session: Session) -> Iterator[str]:
    where, shell, luks = local.machine(session)
    image, name = luks.path.with_name("integrity.img"), f"lamina-bench-{os.getpid()}"
    shell(f"{session.lamina} create {image} --force --stack integrity --journal-size 8M "
          f"--size {local.GUEST_IMAGE_MIB}M")

    def measure(is_lamina: bool, seconds: float) -> Sample:
        command = f'{shlex.join(local.fio_command(load, seconds))} --filename="$device"'
        report = shell(
            shlex.join(map(str, [session.lamina, "serve", image, "--ublk", "--run", command]))
            if is_lamina else
            f"integritysetup open {image} {name}\n"
            f"trap 'integritysetup close {name}' EXIT; device=/dev/mapper/{name}\n{command}")
        return Sample(local.speed_and_gib(load, report)[0], 0, 0)

    for finding in compare(session, load.unit, {"lamina": functools.partial(measure, True)},
                           [{"dm-integrity": functools.partial(measure, False)}], 1):
        yield f"{where}: {finding}"


def memory(session: Session) -> Iterator[str]:
    image, limit_mib = session.memory_folder / "integrity-sparse.img", MEMORY_MIB + JOURNAL_MIB
    for size in "1G", "1T":
        execute([session.lamina, "create", image, "--stack=integrity", "--no-wipe",
                 f"--size={size}", f"--journal-size={JOURNAL_MIB}M"])
        peak_mib = timed([session.lamina, "write", image, f"--memory={MEMORY_MIB}M",
                          "--input", images.raw(session).path])[2]
        image.unlink()
        yield (f"{size}: {peak_mib:.0f} MiB; "
               f"{verdict(f'at most {limit_mib}', peak_mib <= limit_mib)}")


ROWS = [
    *(Row(f"read-{name}", f"Reading LUKS2 with {cipher} on tmpfs", functools.partial(read, name))
      for name, (_, cipher, _) in CIPHERS.items()),
    *(Row(f"journal-{load.pattern}", f"{load}; ublk and CRC32C, beside dm-integrity",
          functools.partial(journal, load))
      for load in (Load("write", 128, 8), Load("randwrite", 4, 32))),
    Row("memory", "Peak memory in writing to volumes of 1 GiB and 1 TiB", memory),
]
