"""Images that are compressed, or come through a pipe."""

import bz2
import gzip
import lzma
import os
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import KIB, MIB, wire
from harness.containers import convert, make_plain
from harness.contents import make_table
from harness.faults import small_filesystem
from harness.images import make_luks
from harness.refusal import DAMAGED, DENIED, IO, UNSUPPORTED, USAGE, refused
from harness.terminal import Terminal
from harness.tools import assert_same, noise, patch, require, wait_until


def zstd(data, *options):
    return subprocess.run([require("zstd"), "-1", *options], input=data, capture_output=True,
                          check=True).stdout


def xz(data):
    return lzma.compress(data, preset=0)


PACKERS = {"xz": xz, "zstd": zstd, "gzip": gzip.compress, "bzip2": bz2.compress}
each_method = pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)


@each_method
def test_streams_end_to_end_are_read_whole(lamina, pack):
    first, second = noise(300 * KIB + 1) + bytes(MIB), bytes(5000) + b"x" + bytes(MIB)
    packed = pack(first) + pack(b"") + pack(second)
    Path("disk").write_bytes(packed)
    assert_same(lamina.run("read", "disk").stdout, first + second)
    assert_same(lamina.run("read", "-", input=packed).stdout, first + second)
    assert_same(lamina.run("read", "disk", "--stack", "raw").stdout, packed)


@each_method
def test_only_one_wrapping_comes_off(lamina, pack):
    Path("disk").write_bytes(pack(pack(b"the guest's")))
    assert lamina.run("read", "disk").stdout[:4] == pack(b"")[:4]


@pytest.mark.untrusted
@each_method
def test_damage_is_an_error(lamina, pack):
    packed = pack(noise(300 * KIB))
    middle = len(packed) // 2
    flipped = packed[:middle] + bytes([packed[middle] ^ 1]) + packed[middle + 1:]
    for broken in (packed[:middle], packed[:-1], packed[:16], packed + packed[:3], flipped,
                   packed + b"?" + packed[1:]):
        Path("disk").write_bytes(broken)
        refused(lamina, DAMAGED, "damaged or cut short", "read", "disk")


@each_method
def test_salvage_gives_what_comes_before_the_cut(lamina, pack):
    data = noise(1200 * KIB)
    Path("disk").write_bytes(pack(data)[:-50 * KIB])
    refused(lamina, DAMAGED, "--salvage", "read", "disk")
    start = lamina.run("read", "disk", "--salvage", status=DAMAGED).stdout
    assert len(start) > 800 * KIB and data.startswith(start)


def edit_xz(packed, offset, value):
    """Changes the first block's header, which names its filter at 2 and its window at 4."""
    header = bytearray(packed[12:20])
    header[offset] = value
    return packed[:12] + header + zlib.crc32(header).to_bytes(4, "little") + packed[24:]


def edit_zstd_window(packed, bits):
    """For a frame that was made from a pipe, and so states its window."""
    return packed[:5] + bytes([bits - 10 << 3]) + packed[6:]


# As xz --lzma2=dict=1536MiB and zstd --long=31 make them, without the cost of their tables.
each_long_window = pytest.mark.parametrize("pack", [
    lambda data: edit_xz(xz(data), 4, 37), lambda data: edit_zstd_window(zstd(data), 31)],
    ids=["xz", "zstd"])


def test_zstd_long_and_frames_that_are_to_be_skipped(lamina):
    data, skipped = noise(300 * KIB), b"\x5e\x2a\x4d\x18\3\0\0\0abc"
    Path("disk").write_bytes(zstd(data, "--long=28", "--single-thread") + skipped + zstd(data) +
                             skipped)
    assert_same(lamina.run("read", "disk").stdout, data * 2)


@each_long_window
def test_a_long_window_takes_memory_only_as_it_fills(lamina, pack):
    data = noise(300 * KIB)
    Path("disk").write_bytes(pack(data) * 2)
    with lamina.serve("disk") as server, wire.connect(server) as client:
        assert_same(client.read(0, 2 * len(data)), data * 2)
        status = Path(f"/proc/{server.process.pid}/status").read_text()
    assert int(status.split("VmHWM:")[1].split()[0]) * KIB < 512 * MIB


@each_long_window
def test_no_memory_for_the_window_is_not_called_damage(lamina, pack):
    Path("disk").write_bytes(pack(noise(KIB)))
    assert "ulimit -v" in lamina.run("read", "disk", status=3,
                                     wrapper=[require("prlimit"), f"--as={900 * MIB}"]).stderr


def test_what_cannot_be_unpacked_is_named(lamina):
    frame = zstd(noise(KIB))
    with_dictionary = frame[:4] + bytes([frame[4] | 1, frame[5], 7]) + frame[6:]
    for packed, status, cause in [(edit_xz(xz(noise(KIB)), 2, 0x7f), UNSUPPORTED, "newer xz"),
                                  (with_dictionary, UNSUPPORTED, "needs a dictionary"),
                                  (edit_zstd_window(frame, 32), DAMAGED, "window over 2 GiB")]:
        Path("disk").write_bytes(packed)
        refused(lamina, status, cause, "read", "disk")


def test_layers_inside(lamina):
    image = make_luks(size_bytes=MIB)
    expected = lamina.contents(image)
    Path("luks.xz").write_bytes(xz(image.path.read_bytes()))
    Path("qcow2.xz").write_bytes(xz(convert(image.path, "qcow2").read_bytes()))
    for words in (["luks.xz"], ["luks.xz", "--stack", "luks"], ["qcow2.xz"],
                  ["luks.xz", "--stack", "unpack,luks"], ["qcow2.xz", "--stack", "qcow2,luks"]):
        assert_same(lamina.run("read", *words, *image.options).stdout, expected)
    assert_same(lamina.run("read", "luks.xz", "--stack", "unpack").stdout, image.path.read_bytes())
    refused(lamina, UNSUPPORTED, "no table", "table", "luks.xz")
    refused(lamina, UNSUPPORTED, "unpack", "read", image.path, "--stack", "unpack")


def test_a_partition_table_wins_over_a_signature_below_it(lamina):
    patch(make_table("disk"), MIB, noise(MIB))
    Path("disk.xz").write_bytes(xz(Path("disk").read_bytes()))
    patch("disk", 0, gzip.compress(b"older"))
    for name in "disk", "disk.xz":
        assert lamina.run("read", name, "--stack", "partition=1").stdout.startswith(noise(MIB))


def test_the_copy_is_sparse_unnamed_and_read_only(lamina):
    Path("disk").write_bytes(zstd(b"start" + bytes(64 * MIB)))
    Path("disk").chmod(0o400)
    refused(lamina, DENIED, "read-only", "write", "disk", input=b"x")
    with lamina.serve("disk") as server, wire.connect(server) as client:
        assert client.ask(wire.write(0, b"x")).error
        [copy] = [fd.stat() for fd in Path(f"/proc/{server.process.pid}/fd").iterdir()
                  if fd.is_file() and fd.stat().st_size > 64 * MIB]
        assert copy.st_nlink == 0 and copy.st_blocks * 512 < MIB
    with lamina.serve("disk", "--snapshot") as server, wire.connect(server) as client:
        client.do(wire.write(0, b"S"))
        assert client.read(0, 5) == b"Start"


def test_no_space_names_the_folder(lamina):
    Path("disk").write_bytes(zstd(noise(MIB)))
    os.mkdir("small")
    message = lamina.run("read", "disk", env={"TMPDIR": "small"}, status=IO,
                         wrapper=small_filesystem(lamina, "small", 64 * KIB)).stderr
    assert "No space" in message and "small" in message and "TMPDIR" in message


def test_pipes(lamina):
    expected = make_plain()
    qcow2 = convert("plain", "qcow2").read_bytes()
    assert_same(lamina.run("read", "-", input=qcow2).stdout, expected)
    with lamina.serve("-", stdin=open("qcow2")) as server, wire.connect(server) as client:
        assert client.read(0, 512) == expected[:512]
    os.mkfifo("pipe")
    with ThreadPoolExecutor(1) as writer:
        writer.submit(Path("pipe").write_bytes, xz(qcow2))
        assert_same(lamina.run("read", "pipe").stdout, expected)
    refused(lamina, DENIED, "a pipe", "write", "pipe", input=b"x")
    refused(lamina, USAGE, "standard input", "create", "-", "--stack", "raw", "--size", "1M")
    refused(lamina, UNSUPPORTED, "empty", "read", "-", input=b"")
    refused(lamina, USAGE, "cannot both", "read", "-", input=make_luks().path.read_bytes())


def test_progress_is_shown_at_a_terminal(lamina):
    with Terminal(lamina, "info", "-", "--stack", "raw", stdin=subprocess.PIPE) as terminal:
        def is_shown():
            terminal.process.stdin.write(bytes(256 * KIB))
            return "/s" in terminal.shown

        wait_until(is_shown, "the progress")
        terminal.process.stdin.close()
        assert terminal.wait() == 0
