"""The small file systems in tests/data/files. The scripts there say what each one holds."""

from pathlib import Path

from .ext4 import IMAGE
from .tools import tool

FOLDER = Path(__file__).resolve().parents[2] / "data/files"
TEXT = b"".join(b"%d\n" % number for number in range(1, 5001))  # Their /folder/text.


def unpack_sample(name, image=IMAGE):
    tool("tar", "--extract", "--file", FOLDER / f"{name}.tar.xz", "--no-same-owner",
         f"--transform=s/image/{image}/")
    return image


def cat(lamina, path, *options, status=0):
    return lamina.run("read", IMAGE, "--path", path, *options, status=status)


def find(pattern, start=0):
    return Path(IMAGE).read_bytes().index(pattern, start)


def peek(offset, size):
    """A little-endian number."""
    return int.from_bytes(Path(IMAGE).read_bytes()[offset:offset + size], "little")
