"""Small ext2, ext3 and ext4 images, and ways to edit them."""

import re
from pathlib import Path

from .tools import patch, tool
from .trees import make_tree

IMAGE = "disk.img"
# mke2fs copies whole seconds.
LOST_BY_MKFS = ["nanoseconds"]


def make_ext4(*options, type="ext4", size="32M", top="tree", name=IMAGE):
    """Holds the folder `top`, unless that is None."""
    tool("mke2fs", "-q", "-t", type, *options, *(["-d", top] if top else []), name, size)
    return name


def random_ext4(*options, seed=1, files=60, crowd=0, without=(), **settings):
    """Returns the tree of a new disk.img."""
    tree = make_tree("tree", seed, files, crowd, without)
    make_ext4(*options, **settings)
    return tree


def write_files(files, top="tree"):
    for name, data in files.items():
        path = Path(top, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def debugfs(*commands, image=IMAGE):
    return tool("debugfs", "-w", "-f", "-", image, input="\n".join(commands) + "\n",
                errors="replace").stdout


def block_of(path, number=0, image=IMAGE):
    """Where that block of the file is."""
    return int(re.search(r"^\d+", debugfs(f"bmap {path} {number}", image=image), re.M)[0])


def overwrite(offset, data, image=IMAGE):
    patch(image, offset, data)


def replace_once(old, new, image=IMAGE):
    data = Path(image).read_bytes()
    assert data.count(old) == 1 and len(old) == len(new)
    overwrite(data.index(old), new, image)
