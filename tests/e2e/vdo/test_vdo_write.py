"""Writing to VDO volumes, as a user does. The sweeps of power cuts are unit tests."""

import signal
import struct

import pytest

from harness import GIB, MIB, wire
from harness.faults import SyncSpy, small_filesystem
from harness.images import Image, make_raw
from harness.new_vdo import NewVdo
from harness.tools import assert_same, noise, sha256, wait_until
from harness.vdo import (BLOCK, DATA, SLOTS, WHOLE_LBNS, describe, fragment_block, make_vdo,
                         unpack, usual_workload)
from harness.wire import Error, Flag

FRAGMENTS = b"".join(map(fragment_block, range(100)))


def assert_starts_with(lamina, volume, contents):
    assert_same(lamina.contents(volume)[:len(contents)], contents)
    lamina.run("check", volume.path)


def small_volume(**shape):
    return make_vdo(logical_blocks=3 * SLOTS, **shape)


@pytest.mark.parametrize("options, blocks", [
    ([], range(15, 25)),
    (["--deduplication", "off"], range(30, 50)),
    (["--compression", "off"], [100]),
    (["--deduplication=off", "--compression=off"], [200]),
])
def test_options_turn_each_saving_off(lamina, options, blocks):
    volume = small_volume()
    lamina.run("write", volume.path, *options, input=2 * FRAGMENTS)
    assert describe(lamina, volume.path)["data_blocks_used"] in blocks
    assert_starts_with(lamina, volume, 2 * FRAGMENTS)


def test_switch_is_on_or_off(lamina):
    result = lamina.run("write", small_volume().path, "--compression", "lz4", input=b"", status=1)
    assert "neither on nor off" in result.stderr


@pytest.mark.datapath
def test_parts_of_blocks_are_written_with_the_least_memory(lamina):
    volume = small_volume()
    contents = bytearray(noise(4 * MIB))
    with lamina.serve(volume.path, "--memory", "4M") as server, wire.connect(server) as client:
        client.do(wire.write(0, bytes(contents)))
        client.do(wire.write(1000, FRAGMENTS), wire.zero(MIB + 1, MIB), wire.write(3 * MIB, b"x"))
        contents[1000:1000 + len(FRAGMENTS)] = FRAGMENTS
        contents[MIB + 1:2 * MIB + 1] = bytes(MIB)
        contents[3 * MIB] = ord("x")
        assert_same(client.read(0, len(contents)), contents)
    assert_starts_with(lamina, volume, contents)


@pytest.mark.parametrize("requests", [[wire.write(0, FRAGMENTS), wire.flush()],
                                      [wire.write(0, FRAGMENTS, Flag.FUA)]], ids=["flush", "fua"])
def test_what_is_durable_survives_a_kill(lamina, requests):
    volume = small_volume()
    with lamina.serve(volume.path, status=-signal.SIGKILL) as server, \
            wire.connect(server) as client:
        for request in requests:
            client.do(request)
        server.stop(signal.SIGKILL)
    before = sha256(volume.path)
    assert describe(lamina, volume.path)["state"] == "dirty"
    assert_starts_with(lamina, volume, FRAGMENTS)
    lamina.run("serve", volume.path, "--read-only", "--run", "true")
    assert sha256(volume.path) == before

    lamina.run("write", volume.path, input=b"")
    assert volume.state == "clean"
    assert_starts_with(lamina, volume, FRAGMENTS)


@pytest.mark.unsanitized  # It only waits.
def test_write_reaches_the_journal_even_if_nobody_flushes(lamina):
    volume = small_volume()
    with lamina.serve(volume.path) as server, wire.connect(server) as client:
        client.do(wire.write(0, FRAGMENTS))
        first_journal_pbn = volume.summary_pbn - volume.journal_blocks + 1
        wait_until(lambda: any(volume.read(first_journal_pbn)), "a commit")
        assert_starts_with(lamina, volume.copy("running.vdo"), FRAGMENTS)


def test_trimmed_blocks_become_holes(lamina):
    volume = small_volume()
    lamina.run("write", volume.path, input=noise(8 * MIB))
    assert volume.path.stat().st_blocks * 512 > 8 * MIB
    with lamina.serve(volume.path) as server, wire.connect(server) as client:
        client.do(wire.trim(0, 8 * MIB))
        client.do(wire.flush())
        wait_until(lambda: volume.path.stat().st_blocks * 512 < MIB, "holes")
    assert_starts_with(lamina, volume, bytes(8 * MIB))


def test_full_volume_says_so_and_goes_on_after_a_trim(lamina):
    volume = small_volume(slabs=1)
    result = lamina.run("write", volume.path, input=noise(8 * MIB), status=7)
    assert "No space" in result.stderr
    with lamina.serve(volume.path) as server, wire.connect(server) as client:
        assert client.ask(wire.write(8 * MIB, noise(MIB, 1))).error == Error.ENOSPC
        client.do(wire.trim(0, 9 * MIB))
        client.do(wire.write(0, noise(2 * MIB, 2)))
    assert_starts_with(lamina, volume, noise(2 * MIB, 2))


def test_full_file_system_below_is_reported(lamina, tmp_path):
    (tmp_path / "small").mkdir()
    volume = small_volume(path="small/disk.vdo")
    wrapper = small_filesystem(lamina, "small", MIB)
    result = lamina.run("write", volume.path, input=noise(4 * MIB), wrapper=wrapper, status=7)
    assert "No space" in result.stderr


def test_failed_sync_leaves_the_volume_readable_only(lamina, sync_spy_library):
    volume = small_volume()
    spy = SyncSpy(sync_spy_library, Image(volume.path, 0, []))
    with lamina.serve(volume.path, env=spy.env, status=7) as server, \
            wire.connect(server) as client:
        client.do(wire.write(0, FRAGMENTS))
        spy.fail_syncs()
        assert client.ask(wire.flush()).error == Error.EIO
        spy.allow_syncs()
        assert client.ask(wire.flush()).error == Error.EIO
        for request in wire.write(0, bytes(BLOCK)), wire.write(0, noise(BLOCK)):
            assert client.ask(request).error == Error.EIO
        assert_same(client.read(0, len(FRAGMENTS)), FRAGMENTS)
        assert "read-only until it is opened again" in server.stderr
    lamina.run("check", volume.path)


@pytest.mark.parametrize("allow", [[], ["--allow-discards"]], ids=["no discards", "discards"])
def test_trimmed_blocks_read_as_zeros_under_encryption(lamina, tmp_path, allow):
    (tmp_path / "key").write_text("key")
    image = ["disk.img", "--stack", "luks,vdo", "--key-file", "key"]
    lamina.run("create", *image, "--size", "1G", "--physical-size", "4G", "--pbkdf", "pbkdf2",
               "--pbkdf-force-iterations", "1000")
    with lamina.serve(*image, *allow) as server, wire.connect(server) as client:
        client.do(wire.write(0, noise(8 * MIB)), wire.write(GIB - len(FRAGMENTS), FRAGMENTS))
        written_bytes = (tmp_path / "disk.img").stat().st_blocks * 512
        client.do(wire.trim(MIB, 7 * MIB))
    assert ((tmp_path / "disk.img").stat().st_blocks * 512 < written_bytes) == bool(allow)
    with lamina.serve(*image, "--read-only") as server, wire.connect(server) as client:
        assert_same(client.read(0, 9 * MIB), noise(8 * MIB)[:MIB] + bytes(8 * MIB))
        assert_same(client.read(GIB - len(FRAGMENTS), len(FRAGMENTS)), FRAGMENTS)
    lamina.run("check", *image)


@pytest.fixture
def volume():
    return unpack(DATA / "small-clean.tar.xz")


def assert_takes_a_write(lamina, volume):
    contents = usual_workload().contents
    contents[:MIB] = noise(MIB, 9)
    result = lamina.run("write", volume.path, input=contents[:MIB])
    assert_starts_with(lamina, volume, contents)
    return result


@pytest.mark.parametrize("name", ["small-clean", "small-dirty"])
def test_volume_from_the_kernel_takes_writes(lamina, name):
    result = assert_takes_a_write(lamina, unpack(DATA / f"{name}.tar.xz"))
    assert "rebuilding" not in result.stderr


def test_repair_rebuilds_the_counts(lamina, volume):
    lamina.run("write", volume.path, input=b"")
    volume.patch_count(volume.mapping(WHOLE_LBNS[5])[1], 0)
    volume.patch_count(volume.mapping(WHOLE_LBNS[6])[1], 9)
    assert "--repair" in lamina.run("check", volume.path, status=6).stderr
    lamina.run("check", volume.path, "--repair")
    assert_takes_a_write(lamina, volume)


def test_repair_makes_a_read_only_volume_writable(lamina, volume):
    volume.set_state("read-only")
    before = sha256(volume.path)
    assert "--repair" in lamina.run("write", volume.path, input=b"x", status=2).stderr
    assert sha256(volume.path) == before
    lamina.run("check", volume.path, "--repair")
    assert_takes_a_write(lamina, volume)


def test_repair_needs_a_layer_that_has_one_and_leave_to_write(lamina, volume):
    lamina.run("check", *make_raw().arguments, "--repair", status=4)
    lamina.run("check", volume.path, "--repair", "--read-only", status=1)


def test_wiped_summary_does_not_make_used_blocks_free(lamina, volume):
    volume.patch(volume.summary_pbn, 0, bytes(64 * BLOCK))
    assert "rebuilding the counts" in assert_takes_a_write(lamina, volume).stderr


@pytest.mark.parametrize("command", [["write"], ["check", "--repair"]], ids=" ".join)
def test_counts_are_not_rebuilt_from_a_damaged_map(lamina, volume, command):
    volume.set_state("force-rebuild")
    volume.patch(volume.path_to(0)[-1][0], 16, struct.pack("<Q", 1))
    before = sha256(volume.path)
    result = lamina.run(command[0], volume.path, *command[1:], input=b"x", status=6)
    assert "--salvage" in result.stderr
    assert sha256(volume.path) == before


def test_damaged_link_does_not_turn_data_into_a_page(lamina, volume):
    contents = usual_workload().contents[:SLOTS * BLOCK]
    volume.set_entry(*volume.path_to(SLOTS)[-2], *volume.mapping(WHOLE_LBNS[5]))
    with lamina.serve(volume.path) as server, wire.connect(server) as client:
        assert client.ask(wire.write(SLOTS * BLOCK, FRAGMENTS)).error == Error.EIO
    assert_same(lamina.contents(volume)[:len(contents)], contents)


def test_invalid_mapping_can_be_overwritten_after_a_repair(lamina, volume):
    volume.set_entry(*volume.path_to(3)[-1], 1, 1 << 35)
    lamina.run("check", volume.path, "--repair", status=6)
    assert_takes_a_write(lamina, volume)


@pytest.mark.unsanitized
def test_memory_follows_what_is_used_and_not_the_size(lamina):
    volume = make_vdo(logical_blocks=1 << 40, slab_blocks=1 << 19, slabs=4096)
    with lamina.serve(volume.path) as server, wire.connect(server) as client:
        client.do(wire.write(1 << 50, FRAGMENTS), wire.flush())
        assert server.peak_memory_bytes() < 64 * MIB


def test_trim_of_parts_of_blocks_zeroes_exactly_its_range(lamina):
    volume = NewVdo(lamina, "--size", "8M")
    expected = bytearray(noise(8 * BLOCK))
    with lamina.serve(*volume.arguments) as server, wire.connect(server) as client:
        client.do(wire.write(0, expected))
        for start, length in [(5, 10), (BLOCK + 512, 2 * BLOCK), (5 * BLOCK - 1, 2),
                              (6 * BLOCK, BLOCK + 1)]:
            client.do(wire.trim(start, length))
            expected[start:start + length] = bytes(length)
        assert_same(client.read(0, len(expected)), expected)
