"""Small XFS images, and ways to edit them."""

import re
from pathlib import Path

from .ext4 import IMAGE
from .tools import tool

FEATURE_EXCHANGE, FEATURE_PARENT = 0x40, 0x80


def _prototype(contents, sources):
    for name, value in contents.items():
        if isinstance(value, dict):
            yield from [f"{name} d--755 0 0", *_prototype(value, sources), "$"]
        elif isinstance(value, str):
            yield f"{name} l--777 0 0 {value}"
        else:
            source = Path(f"source{sources.setdefault(value, len(sources))}")
            source.write_bytes(value)
            yield f"{name} ---644 0 0 {source}"


def make_xfs(*options, contents=None, size_mib=32):
    """In `contents`, a dict is a folder, a string is a link's target, and bytes are a file."""
    with open(IMAGE, "wb") as file:
        file.truncate(size_mib << 20)
    lines = ["none", "0 0", "d--755 0 0", *_prototype(contents or {}, {}), "$", ""]
    Path("prototype").write_text("\n".join(lines))
    # Without that option it makes nothing below 300 MB.
    tool("mkfs.xfs", "-q", "--unsupported", "-p", "prototype", *options, IMAGE)


def xfs_db(*commands):
    return tool("xfs_db", "-x", *(word for command in commands for word in ("-c", command)), IMAGE,
                errors="replace").stdout


def number_of(field, *commands):
    """A field of the structure that the commands go to."""
    return int(xfs_db(*commands, f"print {field}").split(" = ")[1].split()[0], 0)


def offset_of(*commands):
    """Where on the disk the commands go to."""
    return int(re.search(r"byte offset (\d+)", xfs_db(*commands, "stack"))[1])


def add_features(bits):
    """Sets incompatible features that this mkfs.xfs may be too old for."""
    xfs_db("sb 0", f"write -d features_incompat {number_of('features_incompat', 'sb 0') | bits}")
