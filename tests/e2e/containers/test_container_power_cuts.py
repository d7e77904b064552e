"""What a kill or a power cut leaves of a container.

It is qemu-nbd that writes and syncs the file. In its sandbox sync_spy.c could not save a copy, so
strace watches instead. If no change follows the last sync, the file is what a cut would leave.
"""

import itertools
import os
import re
import shutil
import signal
import struct
from pathlib import Path

import pytest

from harness import KIB, MIB, wire
from harness.containers import KINDS, SIZE_BYTES, has_ended, qemu_of, qemu_reads
from harness.refusal import IO
from harness.tools import assert_same, noise, patch, require, sha256, tool, wait_until

pytestmark = pytest.mark.unsanitized

CALLS = "pwrite64,pwritev,pwritev2,fallocate,ftruncate,fdatasync,fsync"
FLUSHED, FORCED = noise(MIB + KIB), noise(4 * KIB, seed=1)
FORCED_OFFSET = 7 * MIB


def traced(*tampering):
    """With -D, the process that is started is still Lamina."""
    return [require("strace"), "-Dfqqy", "--seccomp-bpf", "-s0", "-o", "calls", "-e", "signal=none",
            "-e", f"trace={CALLS}", *tampering]


def calls():
    """Each call so far on a file of the image, with that file's name."""
    return re.findall(r"^\d+ +(\w+)\(\d+<[^>]*/(disk[\w-]*)>", Path("calls").read_text(), re.M)


def assert_synced(name):
    own = [call for call, file in calls() if file == name]
    assert own[-1] == "fdatasync" and any(call.startswith("pwrite") for call in own)


def assert_kept(lamina, path, kind):
    word, driver, _ = KINDS[kind]
    lamina.run("serve", path, "--stack", word, "--run", "true")  # Replays a log, mends lazy counts.
    found = lamina.run("read", path).stdout
    assert_same(found[:len(FLUSHED)], FLUSHED)
    assert_same(found[FORCED_OFFSET:][:len(FORCED)], FORCED)
    assert_same(found, qemu_reads(path, driver))
    if driver == "vdi":  # Its check takes a block that has only leaked for corruption.
        image = Path(path).read_bytes()
        count, = struct.unpack_from("<I", image, 388)
        blocks = [block for block in struct.unpack_from(f"<{len(found) // MIB}i", image, 512)
                  if block >= 0]
        assert len(set(blocks)) == len(blocks) and max(blocks) < count
    elif driver != "vpc":  # It has no check. Status 3 is for clusters that have only leaked.
        assert tool("qemu-img", "check", "-f", driver, path, status=None).returncode in (0, 3)


@pytest.mark.parametrize("kind", ["qcow2", "qcow2-subclusters", "vmdk", "vhdx", "vhd", "vdi"])
def test_what_was_flushed_outlasts_a_power_cut_and_a_kill_during_writes(lamina, kind):
    _, driver, options = KINDS[kind]
    tool("qemu-img", "create", "-f", driver, "-o", options, "disk", 2 * SIZE_BYTES)
    with lamina.serve("disk", wrapper=traced(), status=-signal.SIGKILL) as server, \
            wire.connect(server) as client:
        qemu = qemu_of(server.process)
        client.do(wire.write(0, FLUSHED))
        client.do(wire.flush())
        assert_synced("disk")
        calls_at_flush = calls()
        client.do(wire.write(FORCED_OFFSET, FORCED, wire.Flag.FUA))
        assert_synced("disk")
        assert calls() != calls_at_flush
        shutil.copyfile("disk", "durable")
        client.send(*(wire.write(2 * MIB + i * 80 * KIB, noise(64 * KIB)) for i in range(60)))
        os.kill(qemu, signal.SIGKILL)
        server.stop(signal.SIGKILL)
    wait_until(lambda: has_ended(qemu), "qemu-nbd to end")
    for path in "durable", "disk":
        assert_kept(lamina, path, kind)


@pytest.mark.parametrize("count", [0, 1])
def test_a_vdi_that_was_left_miscounted_gets_no_block_twice(lamina, count):
    """QEMU writes the count of blocks and the map apart, and trusts the count."""
    tool("qemu-img", "create", "-f", "vdi", "disk", 8 * MIB)
    old, new = noise(2 * MIB), noise(MIB, seed=1)
    lamina.run("write", "disk", input=old)
    patch("disk", 388, count.to_bytes(4, "little"))
    before = sha256("disk")
    assert lamina.run("read", "disk").stdout.startswith(old)
    assert sha256("disk") == before
    with lamina.serve("disk") as server, wire.connect(server) as client:
        client.do(wire.write(len(old), new))
    assert_same(qemu_reads("disk", "vdi"), (old + new).ljust(8 * MIB, b"\0"))
    tool("qemu-img", "check", "-f", "vdi", "disk")


def test_a_vhds_padding_is_cleared_durably_before_any_block_is_added(lamina):
    tool("qemu-img", "create", "-f", "vpc", "-o", "force_size=on", "disk", SIZE_BYTES)
    image = Path("disk").read_bytes()
    Path("disk").write_bytes(image[:-512] + b"\xff" * 2 * KIB + image[-512:])
    with lamina.serve("disk", wrapper=traced()):
        assert [call for call, _ in calls()][-3:] == ["fdatasync", "fallocate", "fdatasync"]
        cleared = Path("disk").read_bytes()
    assert_same(cleared, image[:-512] + bytes(2 * MIB + 512) + image[-512:])


def test_a_vdi_whose_map_has_lost_blocks_keeps_them(lamina):
    tool("qemu-img", "create", "-f", "vdi", "disk", 8 * MIB)
    old = noise(2 * MIB)
    lamina.run("write", "disk", input=old)
    entries = Path("disk").read_bytes()[512:520]
    patch("disk", 512, b"\xff" * len(entries))
    with lamina.serve("disk") as server, wire.connect(server) as client:
        client.do(wire.write(len(old), noise(MIB, seed=1)))
    patch("disk", 512, entries)
    assert qemu_reads("disk", "vdi").startswith(old)


def test_a_flush_fails_if_the_file_cannot_be_synced(lamina):
    tool("qemu-img", "create", "-f", "qcow2", "-o", "preallocation=metadata", "disk", SIZE_BYTES)
    with lamina.serve("disk", wrapper=traced("-e", "inject=fdatasync:error=EIO"),
                      status=IO) as server, wire.connect(server) as client:
        client.do(wire.write(0, FLUSHED))
        assert client.ask(wire.flush()).error == wire.Error.EIO


def test_a_vmdk_with_extents_syncs_its_new_content_id_first(lamina):
    tool("qemu-img", "create", "-f", "vmdk", "-o", "subformat=monolithicFlat", "disk", SIZE_BYTES)
    before = Path("disk").read_bytes()
    with lamina.serve("disk", "--follow-backing", wrapper=traced()) as server, \
            wire.connect(server) as client:
        client.do(wire.read(0, 512), wire.flush())
        assert Path("disk").read_bytes() == before
        client.do(wire.write(0, FLUSHED))
        assert Path("disk").read_bytes() != before
        client.do(wire.flush())
        assert_synced("disk-flat")
    changes = list(itertools.dropwhile(lambda call: call[0] == "fdatasync", calls()))
    assert changes[:3] == [("pwrite64", "disk"), ("fdatasync", "disk"), ("pwrite64", "disk-flat")]
