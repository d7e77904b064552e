"""`lamina read` in the slow ciphers, beside libgcrypt alone."""

import functools
import os
import subprocess
from collections.abc import Iterator

from ... import images
from ...compare import Contestant, Sample, passes, race, ratio_of
from ...session import Row, Session, program_row

PROGRAM = "bench/crypto/bench-ciphers"
ONE_THREAD_TARGET = 0.8  # Of libgcrypt alone.
TWO_THREADS_TARGET = 1.7  # Of one thread.

# The names are among bench-ciphers', with the key's bits.
SLOW_CIPHERS = {
    "serpent": ("serpent-xts-plain64", 512),
    "twofish": ("twofish-xts-plain64", 512),
    "camellia": ("camellia-xts-plain64", 512),
    "sm4": ("sm4-xts-plain64", 256),
    "seed": ("seed-xts-plain64", 256),
    "serpent-cbc": ("serpent-cbc-essiv:sha256", 256),
    "cast5": ("cast5-cbc-plain64", 128),
    "blowfish": ("blowfish-cbc-plain64", 128),
    "des": ("des-cbc-plain64", 64),
    "des3": ("des3_ede-cbc-plain64", 192),
}
# libgcrypt lacks these, and does only their ECB or their ChaCha20: a yardstick, not a target.
OTHER_CIPHERS = {
    "lrw": ("aes-lrw-benbi", 384),
    "adiantum": ("xchacha12,aes-adiantum-plain64", 256),
}


def read(cipher: str, key_bits: int, has_targets: bool, session: Session) -> Iterator[str]:
    key_file = session.memory_folder / "raw.key"
    key_file.write_bytes(os.urandom(key_bits // 8))
    image = images.raw(session)

    def lamina(threads: int) -> Contestant:
        return passes({f"lamina read --threads {threads}": [
            session.lamina, "read", image.path, "--stack=plain", f"--cipher={cipher}",
            f"--key-size={key_bits}", f"--key-file={key_file}", f"--threads={threads}"]},
            session.size_mib)

    def library(seconds: float) -> Sample:
        speed = float(subprocess.check_output([session.build / PROGRAM, cipher, str(seconds)]))
        return Sample(speed, 1024 / speed, 0)

    one, two, alone = race(session, "MiB/s",
                           [lamina(1), lamina(2), {"libgcrypt alone": library}]).values()
    for name, result, ratio, other, target in [
            ("one thread", one, ratio_of(one, alone), "libgcrypt alone", ONE_THREAD_TARGET),
            ("two threads", two, ratio_of(two, one), "one", TWO_THREADS_TARGET)]:
        finding = f"{name}: {result.speed:.0f} MiB/s, {ratio} times {other}"
        yield f"{finding}; {ratio.judged(target)}" if has_targets else finding


ROWS = [
    program_row("ciphers", "each other cipher beside libgcrypt, in cache", PROGRAM),
    *(Row(f"read-{name}", f"all of a volume in {cipher}, on tmpfs",
          functools.partial(read, cipher, key_bits, name in SLOW_CIPHERS))
      for name, (cipher, key_bits) in (SLOW_CIPHERS | OTHER_CIPHERS).items()),
]
