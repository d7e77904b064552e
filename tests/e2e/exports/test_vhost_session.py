"""What a front end says on its socket, right and wrong, and what it does to the shared memory."""

import os
import socket
import struct
from pathlib import Path

import pytest

from harness import KIB, MIB, vhost
from harness.contents import make_ext4, make_table
from harness.images import make_luks, make_raw
from harness.refusal import USAGE, refused
from harness.tools import assert_same, noise, patch, wait_until
from harness.vhost import GUEST_ADDRESS, IOERR, OK, Disk, Message, Type, header

DATA = noise(8 * KIB)


@pytest.fixture
def image():
    return make_raw()


@pytest.fixture
def server(lamina, image):
    with vhost.serve(lamina, *image.arguments) as running:
        yield running


@pytest.fixture
def disk(server):
    with Disk(server.vhost_path) as connected:
        yield connected


@pytest.fixture
def spare_memory():
    with open(os.memfd_create("spare"), "r+b", buffering=0) as file:
        file.write(DATA)
        yield file


def region(address, size_bytes, offset_bytes=0):
    return struct.pack("5Q", 0, address, size_bytes, address, offset_bytes)


def number(value):
    return struct.pack("Q", value)


def state(index, value):
    return struct.pack("II", index, value)


def restart_queue(disk):
    disk.tell(Message.SET_VRING_KICK, number(0), [disk.state.first_queue.kick_fd])


def test_run_gets_a_private_socket_that_is_removed_afterwards(lamina, image):
    result = lamina.run("serve", *image.arguments, "--vhost-user", "a", "--vhost-user", "b",
                        "--run", 'stat -c "%n %F %a" "$vhost_user" b')
    assert result.text == "a socket 600\nb socket 600\n"
    assert not Path("a").exists() and not Path("b").exists()


def test_file_at_the_sockets_path_is_left_alone(lamina, image):
    refused(lamina, USAGE, "not a socket", "serve", *image.arguments, "--vhost-user", image.path)


def test_second_front_end_is_turned_away(server, disk):
    with socket.socket(socket.AF_UNIX) as second:
        second.connect(str(server.vhost_path))
        assert second.recv(1) == b""
    assert "another is connected" in server.stderr
    assert disk.write(0, DATA) == OK


def test_half_a_message_does_not_hold_up_a_stop(server, disk):
    os.write(disk.state.socket_fd, struct.pack("III", Message.SET_FEATURES, 1, 8) + b"x")
    assert server.stop() == 0


def test_bad_messages_end_the_session_with_a_reason_and_leak_nothing(server, spare_memory):
    fd = spare_memory.fileno()
    inflight = struct.Struct("QQHH4x").pack
    cases = [
        ("version 1", Message.GET_FEATURES, b"", [], 2),
        ("not supported", 1000, b"", [fd]),
        ("the limit is", Message.SET_FEATURES, bytes(4096), []),
        ("has 4 bytes, and needs 8", Message.SET_FEATURES, bytes(4), []),
        ("packed rings", Message.SET_FEATURES, number(1 << 34), []),
        ("more than 8 descriptors", Message.SET_MEM_TABLE, bytes(8), [fd] * 12),
        ("passes 8 descriptors, and needs 9", Message.SET_MEM_TABLE, state(9, 0), [fd] * 8),
        ("passes 0 descriptors", Message.ADD_MEM_REG, region(0, 4096), []),
        ("that has 8192", Message.ADD_MEM_REG, region(0, 8193), [fd]),
        ("cannot map 0 bytes", Message.ADD_MEM_REG, region(0, 0), [fd]),
        ("cannot map 4096 bytes", Message.ADD_MEM_REG, region(0, 4096, (1 << 64) - 4096), [fd]),
        ("too much memory", Message.ADD_MEM_REG, region(1 << 40, 1 << 46), [fd]),
        ("overlaps", Message.ADD_MEM_REG, region(GUEST_ADDRESS - 1, 4096), [fd]),
        ("wraps", Message.ADD_MEM_REG, region((1 << 64) - 1, 4096), [fd]),
        ("no such memory region", Message.REM_MEM_REG, region(GUEST_ADDRESS, 4096), []),
        ("queue 256", Message.SET_VRING_NUM, state(256, 128), []),
        ("not 0", Message.SET_VRING_NUM, state(0, 0), []),
        ("not 100", Message.SET_VRING_NUM, state(0, 100), []),
        ("not 65536", Message.SET_VRING_NUM, state(0, 65536), []),
        ("outside the shared memory", Message.SET_VRING_ADDR, bytes(40), []),
        ("not an eventfd", Message.SET_VRING_CALL, number(0), [fd]),
        ("an eventfd to start", Message.SET_VRING_KICK, number(0x100), []),
        ("outside the configuration", Message.GET_CONFIG, state(255, 2) + bytes(6), []),
        ("outside the configuration", Message.SET_CONFIG, state(0, 200) + bytes(6), []),
        ("257 queues", Message.GET_INFLIGHT_FD, inflight(0, 0, 257, 128), []),
        ("another kind of server", Message.SET_INFLIGHT_FD, inflight(4096, 0, 1, 128), [fd]),
        ("that has 8192", Message.SET_INFLIGHT_FD, inflight(4096, 0, 200, 128), [fd]),
    ]
    process = Path(f"/proc/{server.process.pid}")

    def held():
        return len(list(process.glob("fd/*"))), "memfd:" in (process / "maps").read_text()

    fd_count, _ = held()
    for reason, *message in cases:
        with Disk(server.vhost_path, memory_bytes=MIB) as disk:
            assert disk.send(*message) is None, reason
            assert reason in server.stderr.splitlines()[-1]
    wait_until(lambda: held()[0] <= fd_count and not held()[1], "the server to let go")


def test_regions_come_and_go_under_a_running_queue(disk, spare_memory):
    added = region(4096, 4096, offset_bytes=100)
    write = [disk.put(header(Type.OUT)), (4096, 4096, 0)]
    disk.tell(Message.ADD_MEM_REG, added, [spare_memory.fileno()])
    assert disk.submit_buffers([*write, disk.room(1)]).wait() == OK
    disk.tell(Message.REM_MEM_REG, added)
    assert disk.submit_buffers([*write, disk.room(1)]).wait() == IOERR
    assert_same(disk.read(0, 4096), DATA[100:4196])


def test_regions_are_limited(server, disk, spare_memory):
    for index in range(510):
        disk.tell(Message.ADD_MEM_REG, region(index * 4096, 4096), [spare_memory.fileno()])
    assert disk.send(Message.ADD_MEM_REG, region(1 << 30, 4096), [spare_memory.fileno()]) is None
    assert "512 regions" in server.stderr


def test_ring_waits_while_its_region_is_away(disk):
    first = struct.pack("5Q", 0, GUEST_ADDRESS, len(disk.memory) // 2, disk.state.memory, 0)
    disk.tell(Message.REM_MEM_REG, first)
    request = disk.submit(header(Type.FLUSH))
    disk.tell(Message.ADD_MEM_REG, first, [disk.state.memory_fd])
    assert request.wait() == OK


@pytest.mark.datapath
def test_stopping_a_ring_answers_all_that_was_taken_and_leaves_the_rest(disk):
    requests = [disk.submit(header(Type.IN), 128 * KIB) for _ in range(100)]
    _, taken = struct.unpack("II", disk.send(Message.GET_VRING_BASE, state(0, 0)))
    requests.append(disk.submit(header(Type.FLUSH)))
    disk.send(Message.GET_FEATURES)
    assert sum(iter(disk.answer, False)) == taken <= 100
    restart_queue(disk)
    assert {request.wait() for request in requests} == {OK}


def test_broken_queue_works_again_after_a_reset(disk):
    request = disk.submit_buffers([disk.put(header(Type.FLUSH))])
    assert disk.is_queue_broken()
    disk.send(Message.GET_VRING_BASE, state(0, 0))
    request.writable = [disk.room(1)]
    disk.put(vhost.table([disk.put(header(Type.FLUSH)), *request.writable]), at=0)
    restart_queue(disk)
    assert request.wait() == OK


@pytest.mark.datapath
@pytest.mark.parametrize("part", ["write", "read", "ring", "record"])
def test_memory_cut_short_ends_only_the_session(server, disk, part):
    """A write from memory that is gone must not be made with zeros in its place."""
    assert disk.write(0, DATA) == OK
    last = len(disk.memory) - len(DATA)
    if part == "read":
        buffers = [disk.put(header(Type.IN)), disk.room(len(DATA), at=last)]
    else:
        buffers = [disk.put(header(Type.OUT)), disk.put(DATA, at=last)]
    disk.tell(Message.SET_VRING_ENABLE, state(0, 0))
    disk.submit_buffers([*buffers, disk.room(1)])
    os.ftruncate(disk.state.inflight_fd if part == "record" else disk.state.memory_fd,
                 last + 4096 if part in ("read", "write") else 0)
    disk.send(Message.SET_VRING_ENABLE, state(0, 1))
    assert disk.is_disconnected()
    with Disk(server.vhost_path) as second:
        assert_same(second.read(0, len(DATA)), DATA)
    assert "cut short" in server.stderr


@pytest.mark.parametrize("sector_bytes", [512, 4096])
def test_the_logical_block_is_the_one_that_a_gpt_counts_in(lamina, sector_bytes):
    make_table("disk", sector_bytes=sector_bytes)
    with vhost.serve(lamina, "disk", "--stack", "raw") as server, Disk(server.vhost_path) as disk:
        assert disk.config(0, "Q") == 8 * MIB // 512
        assert disk.config(20, "I") == sector_bytes


@pytest.mark.parametrize("made_for, options, offered, warns", [
    (512, [], 512, False), (4096, [], 512, True),
    (4096, ["--logical-sector-size", 4096], 4096, False),
    (4096, ["--logical-sector-size", 512], 512, False)])
def test_an_mbr_gets_the_logical_block_that_is_chosen(lamina, made_for, options, offered, warns):
    """As on a dm-crypt device, where what was never written reads as noise."""
    image = make_luks(size_bytes=8 * MIB, sector_bytes=4096)
    Path("disk").write_bytes(bytes(512) + noise(8 * MIB - 512))
    patch(make_table("disk", "dos", made_for), MIB, make_ext4("ext4", 4096).read_bytes())
    lamina.run("write", *image.arguments, "--input", "disk", "--force")
    with vhost.serve(lamina, *image.arguments, *options) as server, Disk(server.vhost_path) as disk:
        assert disk.config(20, "I") == offered
        assert offered << disk.config(24, "B") == 4096
        assert ("--logical-sector-size 4096" in server.stderr) == warns


def test_a_logical_block_that_cannot_be_offered_is_refused(lamina):
    serve = ["serve", *make_raw(size_bytes=5 * KIB).arguments, "--logical-sector-size"]
    for size in 256, 1000, "8K", "large":
        refused(lamina, USAGE, "512, 1024, 2048 or 4096", *serve, size, "--vhost-user=s")
    refused(lamina, USAGE, "not whole sectors of 4096", *serve, "4K", "--vhost-user=s")
    refused(lamina, USAGE, "is for --ublk and --vhost-user", *serve, 512, "--socket=s")
