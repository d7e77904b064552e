"""Containers made by qemu-img, and the qemu-nbd that Lamina starts for them."""

from pathlib import Path

from . import KIB, MIB
from .tools import noise, tool

SIZE_BYTES = 4 * MIB

# Each is Lamina's word, QEMU's driver, and its options.
KINDS = {
    "qcow2": ("qcow2", "qcow2", "cluster_size=64K"),
    "qcow2-old": ("qcow2", "qcow2", "compat=0.10,cluster_size=512"),
    "qcow2-subclusters": ("qcow2", "qcow2", "extended_l2=on,lazy_refcounts=on"),
    "vmdk": ("vmdk", "vmdk", "subformat=monolithicSparse"),
    "vhdx": ("vhdx", "vhdx", "log_size=1M,block_size=1M"),
    "vhd": ("vhd", "vpc", "force_size=on"),
    "vhd-fixed": ("vhd", "vpc", "subformat=fixed,force_size=on"),
    "vdi": ("vdi", "vdi", "static=off"),
}


def qemu_img_with_new_key(*arguments, **options):
    """For a command that makes a keyslot.

    qemu-img times the key derivation, and gives up if its first trial ends within one tick of the
    kernel's CPU clock. That happens at random on a fast machine, so then it is run again.
    """
    for _ in range(20):
        result = tool("qemu-img", *arguments, status=None, **options)
        if "Unable to get accurate CPU usage" not in result.stderr:
            break
    assert result.returncode == 0, result.stderr


def make_plain(path="plain", seed=0):
    """Data in the first half, and none in the second."""
    data = noise(100 * KIB, seed).ljust(MIB, b"\0") + noise(200 * KIB, seed + 1)
    Path(path).write_bytes(data.ljust(SIZE_BYTES, b"\0"))
    return Path(path).read_bytes()


def convert(source, path, driver="qcow2", options=None, *more):
    tool("qemu-img", "convert", "-f", "raw", "-O", driver, *(["-o", options] if options else []),
         *more, source, Path(path).absolute())
    return Path(path)


def wrap(source, path, kind):
    return convert(source, path, *KINDS[kind][1:])


def qemu_reads(path, driver):
    tool("qemu-img", "convert", "-f", driver, "-O", "raw", Path(path).absolute(), "by-qemu")
    return Path("by-qemu").read_bytes()


def assert_qemu_agrees(path, driver, expected):
    Path("expected").write_bytes(expected)
    tool("qemu-img", "compare", "-f", driver, "-F", "raw", path, "expected")
    if driver != "vpc":  # It has no check.
        tool("qemu-img", "check", "-f", driver, path)


def overlay(path, backing, backing_format="qcow2", size_bytes=SIZE_BYTES):
    """The backing file is not looked at."""
    tool("qemu-img", "create", "-f", "qcow2", "-u", "-b", backing, "-F", backing_format, path,
         size_bytes)


def qemu_of(process):
    """The process ID of its one qemu-nbd."""
    children = "".join(path.read_text()
                       for path in Path(f"/proc/{process.pid}").glob("task/*/children")).split()
    [pid] = [pid for pid in children if Path(f"/proc/{pid}/comm").read_text() == "qemu-nbd\n"]
    return int(pid)


def has_ended(pid):
    """All of its threads, which hold its files open."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True
    return "State:\tZ" in status and "Threads:\t1\n" in status
