"""Whole disks, made from the inside outward: each function takes bytes and gives bytes."""

import json
import tempfile
from pathlib import Path

from . import KIB, MIB, lvm
from .images import CHEAP_KDFS
from .tools import tool


def scratch_file(data=b""):
    with tempfile.NamedTemporaryFile(dir=".", delete=False) as file:
        file.write(data)
    return Path(file.name)


def ext4(label, size_bytes=MIB):
    path = scratch_file(bytes(size_bytes))
    tool("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-L", label, path)
    return path.read_bytes()


def luks(lamina, data, key_file="key"):
    """The key file is made if it is not there, with its own name for a passphrase."""
    if not Path(key_file).exists():
        Path(key_file).write_text(key_file)
    path = scratch_file()
    path.unlink()
    lamina.run("create", path, "--from", scratch_file(data), "--key-file", key_file,
               "--type", "luks1", "--key-size", 256, *CHEAP_KDFS["pbkdf2"])
    return path.read_bytes()


def gpt(*partitions):
    """Partition N is called partN."""
    path, script, start = scratch_file(), "label: gpt\n", MIB
    with open(path, "r+b") as file:
        for number, data in enumerate(partitions, 1):
            script += f"start={start // 512}, size={len(data) // 512}, name=part{number}\n"
            file.seek(start)
            file.write(data)
            start += -(-len(data) // MIB) * MIB
        file.truncate(start + MIB)
    tool("sfdisk", "--quiet", "--wipe=never", "--wipe-partitions=never", path, input=script)
    return path.read_bytes()


def physical_volumes(volumes, name="vg", seed=0, count=1):
    """The PVs of a group. Its volumes, given by name, go to each PV in turn."""
    group = lvm.Group(name, seed=seed)
    extents = [len(data) // group.extent_bytes for data in volumes.values()]
    pvs = [group.add_pv(scratch_file(), sum(extents), area_bytes=MIB - 4 * KIB)
           for _ in range(count)]
    for index, (volume, data) in enumerate(volumes.items()):
        place = lvm.linear(pvs[index % count], sum(extents[:index]), extents[index])
        group.add_volume(volume, place).write(data)
    group.write()
    return [pv.path.read_bytes() for pv in pvs]


def physical_volume(volumes, **options):
    return physical_volumes(volumes, **options)[0]


def save(data, name="disk"):
    Path(name).write_bytes(data)
    return name


def scan(lamina, *arguments):
    """The volumes by name, in their order."""
    volumes = json.loads(lamina.run("scan", *arguments, "--json").text)["volumes"]
    assert len({volume["name"] for volume in volumes}) == len(volumes)
    return {volume["name"]: volume for volume in volumes}
