"""Changes to LUKS images: by cryptsetup where it can make them, and directly where it cannot."""

import contextlib
import hashlib
import json
import re
import struct
from pathlib import Path

from .images import CHEAP_KDFS
from .tools import patch, tool

METADATA_BYTES = 16384
BINARY_BYTES = 4096
CHECKSUM = slice(448, 512)


def cryptsetup(action, image, *arguments, **options):
    return tool("cryptsetup", action, "--batch-mode", "--disable-locks", image.path, *arguments,
                **options)


def add_key(image, passphrase, *arguments):
    """Returns the new key file."""
    key_file = Path(f"{passphrase.hex()}.key").absolute()
    key_file.write_bytes(passphrase)
    cryptsetup("luksAddKey", image, key_file, *image.options, *CHEAP_KDFS["pbkdf2"], *arguments)
    return key_file


def slot_opened(path, key_file, *arguments):
    """The keyslot that cryptsetup opens with that key, or None."""
    result = tool("cryptsetup", "open", "--test-passphrase", "--disable-locks", "--verbose", path,
                  "--key-file", key_file, *arguments, status=None)
    return int(re.search(r"Key slot (\d+) unlocked", result.stdout)[1]) \
        if result.returncode == 0 else None


def dump_metadata(image):
    return json.loads(cryptsetup("luksDump", image, "--dump-json-metadata").stdout)


@contextlib.contextmanager
def edit_metadata(path):
    """Yields a LUKS2 header's JSON, then writes it to both copies with right checksums."""
    with open(path, "rb") as file:
        copies = [bytearray(file.read(METADATA_BYTES)) for _ in range(2)]
    assert struct.unpack_from(">Q", copies[0], 8) == (METADATA_BYTES,)
    metadata = json.loads(copies[0][BINARY_BYTES:].rstrip(b"\0"))
    yield metadata
    for index, copy in enumerate(copies):
        text = json.dumps(metadata).encode()
        copy[BINARY_BYTES:] = text.ljust(METADATA_BYTES - BINARY_BYTES, b"\0")
        copy[CHECKSUM] = bytes(64)
        copy[CHECKSUM] = hashlib.sha256(copy).digest().ljust(64, b"\0")
        patch(path, index * METADATA_BYTES, copy)
