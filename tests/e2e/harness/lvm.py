"""LVM physical volumes, written without lvm2, which takes them as its own.

    group = Group("vg")
    disk = group.add_pv("disk.img", extents=16)
    root = group.add_volume("root", linear(disk, 0, 4), linear(disk, 8, 2))
    group.write()
    root.write(data)

The metadata is dictionaries, as `Group.text` prints them, which a test may change before `write`.
"""

import hashlib
import re
import struct
import zlib
from dataclasses import dataclass

from . import KIB
from .images import make_sparse
from .tools import noise, patch

SECTOR = 512
FIRST_AREA_OFFSET = 4096
IGNORED = 1


def checksum(data):
    return zlib.crc32(data, 0xf597a6cf ^ 0xffffffff) ^ 0xffffffff


def make_uuid(*seed):
    digits = hashlib.sha256(repr(seed).encode()).hexdigest()[:32]
    return "-".join(re.match("(.{6})" + "(.{4})" * 5 + "(.{6})", digits).groups())


def format_value(value):
    if isinstance(value, list):
        return f"[{', '.join(map(format_value, value))}]"
    if isinstance(value, int):
        return str(value)
    return '"%s"' % re.sub(r'["\\]', r"\\\g<0>", getattr(value, "name", value))


def format_section(section):
    return "".join(f"{key} {{\n{format_section(value)}}}\n" if isinstance(value, dict)
                   else f"{key} = {format_value(value)}\n" for key, value in section.items())


class Pv:
    """`areas` are the offsets of its metadata areas. `name` is what the metadata calls it."""

    def __init__(self, group, path, extents, areas, area_bytes, uuid):
        self.name = f"pv{len(group.pvs)}"
        self.uuid = uuid or make_uuid(group.uuid, self.name)
        self.area_bytes = area_bytes
        self.start_bytes = FIRST_AREA_OFFSET + area_bytes
        end_bytes = self.start_bytes + extents * group.extent_bytes
        self.areas = [FIRST_AREA_OFFSET, end_bytes][:areas]
        self.size_bytes = end_bytes + (area_bytes if areas == 2 else 0)
        self.path = make_sparse(path, self.size_bytes)
        self.section = {"id": self.uuid, "device": f"/dev/{self.name}", "status": ["ALLOCATABLE"],
                        "flags": [], "dev_size": self.size_bytes // SECTOR,
                        "pe_start": self.start_bytes // SECTOR, "pe_count": extents}

    def put(self, offset_bytes, data):
        patch(self.path, offset_bytes, data)

    def get(self, offset_bytes, length_bytes):
        with open(self.path, "rb") as file:
            file.seek(offset_bytes)
            return file.read(length_bytes)

    def write_label(self, sector=1):
        spans = [(self.start_bytes, 0), (0, 0), *[(at, self.area_bytes) for at in self.areas],
                 (0, 0)]
        rest = (struct.pack("<I8s32sQ", 32, b"LVM2 001", self.uuid.replace("-", "").encode(),
                            self.size_bytes)
                + b"".join(struct.pack("<QQ", *span) for span in spans)
                + struct.pack("<II", 2, 1)).ljust(SECTOR - 20, b"\0")
        self.put(0, bytes(4 * SECTOR))
        self.put(sector * SECTOR, struct.pack("<8sQI", b"LABELONE", sector, checksum(rest)) + rest)

    def write_area(self, index, text, at_bytes=SECTOR, flags=0):
        """Puts a text at that offset of the area's ring, and makes it the current one."""
        start_bytes = self.areas[index]
        assert len(text) <= self.area_bytes - SECTOR, "the text needs a larger area_bytes"
        self.put(start_bytes + at_bytes, text[:self.area_bytes - at_bytes])
        self.put(start_bytes + SECTOR, text[self.area_bytes - at_bytes:])
        rest = struct.pack("<16sIQQQQII", b" LVM2 x[5A%r0N*>", 1, start_bytes, self.area_bytes,
                           at_bytes, len(text), checksum(text), flags).ljust(SECTOR - 4, b"\0")
        self.put(start_bytes, struct.pack("<I", checksum(rest)) + rest)


def segment(type, extents, **keys):
    """Any segment. A value may be a Pv or a Volume, which stands for its name."""
    return {"extent_count": extents, "type": type, **keys}


def linear(pv, first_extent, extents):
    return segment("striped", extents, stripe_count=1, stripes=[pv, first_extent])


def striped(places, extents, chunk_bytes=16 * KIB):
    """`places` are pairs of a Pv and a first extent. `extents` is their total."""
    return segment("striped", extents, stripe_count=len(places), stripe_size=chunk_bytes // SECTOR,
                   stripes=[value for place in places for value in place])


@dataclass
class Volume:
    """Its reading and writing know only linear and striped segments."""

    group: "Group"
    name: str
    section: dict
    segments: list

    @property
    def size_bytes(self):
        return sum(part["extent_count"] for part in self.segments) * self.group.extent_bytes

    @property
    def stack(self):
        return ["--stack", f"lvm={self.group.name}/{self.name}"]

    @property
    def arguments(self):
        """For `lamina.run("read", *volume.arguments)` and `lamina.contents(volume)`."""
        return [*(pv.path for pv in self.group.pvs), *self.stack]

    def _pieces(self):
        """A Pv, an offset and a length, for each piece in turn."""
        extent_bytes = self.group.extent_bytes
        for part in self.segments:
            size_bytes = part["extent_count"] * extent_bytes
            chunk_bytes = part.get("stripe_size", 0) * SECTOR or size_bytes
            for chunk in range(size_bytes // chunk_bytes):
                row, stripe = divmod(chunk, part["stripe_count"])
                pv, extent = part["stripes"][2 * stripe:2 * stripe + 2]
                yield pv, pv.start_bytes + extent * extent_bytes + row * chunk_bytes, chunk_bytes

    def write(self, data):
        """From its start."""
        assert len(data) <= self.size_bytes
        done_bytes = 0
        for pv, offset_bytes, length_bytes in self._pieces():
            pv.put(offset_bytes, data[done_bytes:done_bytes + length_bytes])
            done_bytes += length_bytes

    def read(self):
        return b"".join(pv.get(*piece) for pv, *piece in self._pieces())

    def fill(self):
        """With noise of its own, which it returns."""
        data = noise(self.size_bytes, self.section["id"])
        self.write(data)
        return data


class Group:
    """Two groups that have one name need different seeds."""

    def __init__(self, name="vg", extent_bytes=64 * KIB, seed=0):
        self.name = name
        self.uuid = make_uuid(name, seed)
        self.extent_bytes = extent_bytes
        self.pvs = []
        self.section = {"id": self.uuid, "seqno": 0, "format": "lvm2",
                        "status": ["RESIZEABLE", "READ", "WRITE"], "flags": [],
                        "extent_size": extent_bytes // SECTOR, "max_lv": 0, "max_pv": 0,
                        "physical_volumes": {}, "logical_volumes": {}}

    def add_pv(self, path, extents=32, areas=1, area_bytes=60 * KIB, uuid=None):
        """Makes a sparse file. A volume takes about 250 bytes of an area."""
        pv = Pv(self, path, extents, areas, area_bytes, uuid)
        self.pvs.append(pv)
        self.section["physical_volumes"][pv.name] = pv.section
        return pv

    def add_volume(self, name, *segments, status=("READ", "WRITE", "VISIBLE"), flags=()):
        section = {"id": make_uuid(self.uuid, name), "status": list(status), "flags": list(flags),
                   "segment_count": len(segments)}
        start = 0
        for number, part in enumerate(segments, 1):
            section[f"segment{number}"] = {"start_extent": start, **part}
            start += part["extent_count"]
        self.section["logical_volumes"][name] = section
        return Volume(self, name, section, list(segments))

    def add_part(self, name, *segments):
        """A hidden volume, for another to be made of."""
        return self.add_volume(name, *segments, status=("READ", "WRITE"))

    def text(self):
        whole = {self.name: self.section, "contents": "Text Format Volume Group", "version": 1}
        return format_section(whole).encode() + b"\n\0"

    def write(self, pvs=None):
        """Writes the labels and the next version of the metadata, to those Pvs or to all."""
        self.section["seqno"] += 1
        text = self.text()
        for pv in pvs or self.pvs:
            pv.write_label()
            for index in range(len(pv.areas)):
                pv.write_area(index, text)


def exception_store(chunks, chunk_bytes, is_valid=True):
    """A classic snapshot's store. `chunks` has the data for each of the origin's chunk numbers."""
    entries_per_area = chunk_bytes // 16
    store = [struct.pack("<4sIII", b"SnAp", is_valid, 1, chunk_bytes // SECTOR)]
    items = list(chunks.items())
    for first in range(0, len(items) + 1, entries_per_area):
        area = items[first:first + entries_per_area]
        store.append(b"".join(struct.pack("<QQ", number, len(store) + 1 + index)
                              for index, (number, _) in enumerate(area)))
        store += [data for _, data in area]
    return b"".join(chunk.ljust(chunk_bytes, b"\0") for chunk in store)


def write_cache(blocks, block_bytes, sequence):
    """dm-writecache's device. Each of its blocks is None, or a number, a sequence and data."""
    metadata = struct.pack("<IIIIQQ32x", 0x23489321, 1, block_bytes, 0, len(blocks), sequence)
    for block in blocks:
        metadata += (struct.pack("<QQ", block[0] * block_bytes // SECTOR, block[1]) if block
                     else b"\xff" * 16)
    return (metadata + bytes(-len(metadata) % block_bytes)
            + b"".join(block[2] if block else bytes(block_bytes) for block in blocks))


def in_guest(*images):
    """The start of a guest's script that runs lvm2 on copies of these files, in its memory.

    $pv0, $pv1 and so on are their loop devices. `save` copies them back.
    """
    return f"""
        modprobe --all loop dm-mod dm-zero
        mkdir /run/lvm-test; defer rm -r /run/lvm-test
        export LVM_SYSTEM_DIR=/run/lvm-test
        cat >/run/lvm-test/lvm.conf <<<'
            devices {{ obtain_device_list_from_udev=0 hints="none" pv_min_size=512
                       filter=["a|^/dev/loop|", "r|.*|"] }}
            activation {{ udev_sync=0 udev_rules=0 monitoring=0 use_mlockall=0 reserved_memory=0 }}
            global {{ thin_check_executable="" cache_check_executable="" notify_dbus=0 }}
            backup {{ backup=0 archive=0 }}'
        images=({" ".join(map(str, images))})
        save() {{ for n in ${{!images[@]}}; do copy /run/lvm-test/$n ${{images[n]}}; done; }}
        for n in ${{!images[@]}}; do
            copy ${{images[n]}} /run/lvm-test/$n
            device=$(losetup --find --show /run/lvm-test/$n); defer losetup --detach $device
            declare pv$n=$device
        done
        defer vgchange --activate n --quiet --quiet
    """
