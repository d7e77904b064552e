"""Whatever clients do, the server's memory is bounded, it serves the others, and it can stop."""

import contextlib
import os
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import KIB, MIB, wire
from harness.faults import forbid_io_uring
from harness.images import make_luks, make_raw
from harness.tools import assert_same, noise, require, tool, wait_until

pytestmark = pytest.mark.datapath

# The program and its libraries, on top of --memory.
OVERHEAD_BYTES = 32 * MIB
LARGEST_BYTES = 32 * MIB


def assert_serves(server):
    data = noise(MIB)
    with wire.connect(server) as client:
        client.do(wire.write(1, data))
        client.do(wire.flush())
        assert_same(client.read(1, MIB), data)


def stop_reading(client):
    client.send(*[wire.read(0, LARGEST_BYTES)] * 64)
    client.take(1)


def stop_writing(client):
    client.socket.sendall(client.encode(wire.write(0, bytes(LARGEST_BYTES)))[:MIB])


@pytest.mark.unsanitized
@pytest.mark.parametrize("memory_mib", [16, 128])
def test_client_that_never_reads_large_replies_takes_bounded_memory(lamina, memory_mib):
    image = make_luks(size_bytes=LARGEST_BYTES)
    with lamina.serve(*image.arguments, "--memory", f"{memory_mib}M") as server, \
            wire.connect(server) as client:
        stop_reading(client)
        server.wait_until_idle(0.2)
        assert server.peak_memory_bytes() < max(memory_mib * MIB, LARGEST_BYTES) + OVERHEAD_BYTES


@pytest.mark.unsanitized
@pytest.mark.parametrize("request_", [wire.read(0, 1), wire.flush(), wire.Request(99)],
                         ids=["read", "flush", "invalid"])
def test_client_that_never_reads_small_replies_is_made_to_wait(lamina, request_):
    with lamina.serve(*make_luks().arguments, "--memory", "16M") as server, \
            wire.connect(server) as client:
        burst = client.encode(request_) * 100
        client.socket.settimeout(0.3)
        with pytest.raises(TimeoutError):
            for _ in range(20_000):
                client.socket.sendall(burst)
        server.wait_until_idle(0.2)
        assert server.peak_memory_bytes() < 16 * MIB + OVERHEAD_BYTES


@pytest.mark.parametrize("memory", ["16M", "128M"])
@pytest.mark.parametrize("stall", [stop_reading, stop_writing])
def test_stuck_client_does_not_starve_another(lamina, stall, memory):
    image = make_luks(size_bytes=LARGEST_BYTES)
    with lamina.serve(*image.arguments, "--memory", memory) as server, \
            wire.connect(server) as stuck:
        stall(stuck)
        assert_serves(server)


def test_stuck_client_is_dropped_when_another_needs_its_memory(lamina):
    image = make_luks(size_bytes=LARGEST_BYTES)
    with lamina.serve(*image.arguments, "--memory", "16M") as server, \
            wire.connect(server) as deaf, wire.connect(server) as patient:
        stop_reading(deaf)
        patient.do(wire.read(0, LARGEST_BYTES))
        assert "stalled" in server.stderr


@pytest.mark.parametrize("stall", [wire.read(0, LARGEST_BYTES),
                                   wire.Request(wire.Command.WRITE, 0, LARGEST_BYTES)],
                         ids=["readers", "writers"])
def test_newcomer_does_not_queue_behind_sixty_stalled_clients(lamina, stall):
    """They are dropped two at a time, so the count of those that have gone measures the wait."""
    with lamina.serve(*make_raw(size_bytes=LARGEST_BYTES).arguments, "--memory=128M") as server, \
            contextlib.ExitStack() as stack:
        for _ in range(60):
            stack.enter_context(wire.connect(server)).send(stall)
        server.wait_until_idle(0.05)
        with wire.connect(server) as newcomer:
            for length in [64 * KIB, MIB, 4 * MIB] * 3:
                newcomer.do(wire.read(0, length), wire.write(0, bytes(length)))
            assert server.stderr.count("stalled") <= 4
            if stall.command == wire.Command.WRITE:
                newcomer.read(0, LARGEST_BYTES)
                assert server.stderr.count("stalled") <= 8


def test_clients_that_together_want_more_than_the_budget_all_finish(lamina):
    length = 6 * MIB

    def work(number):
        data = noise(MIB, number) * (length // MIB)
        with wire.connect(server) as client:
            client.do(wire.write(number * length + 1, data))
            assert_same(client.read(number * length + 1, length), data)

    with lamina.serve(*make_luks(size_bytes=40 * MIB).arguments, "--memory", "16M") as server, \
            ThreadPoolExecutor(6) as threads:
        list(threads.map(work, range(6)))


def test_sigterm_stops_the_server_despite_stuck_clients(lamina):
    with lamina.serve(*make_luks(size_bytes=LARGEST_BYTES).arguments) as server, \
            wire.connect(server) as deaf, wire.connect(server) as mute, \
            wire.connect(server) as idle, wire.Client(server) as negotiating:
        stop_writing(mute)
        stop_reading(deaf)
        assert server.stop() == 0
        assert idle.is_closed() and negotiating.is_closed()
    assert not server.address.exists()


def test_stopping_server_finishes_its_replies_and_refuses_new_requests(lamina):
    # With one worker, the idle client's end shows that the other connection is stopping too.
    with lamina.serve(*make_luks().arguments, "--threads", "1") as server, \
            wire.connect(server) as client, wire.connect(server) as idle:
        client.send(wire.read(0, 4 * MIB))
        client.socket.recv(1, socket.MSG_PEEK)
        server.process.terminate()
        assert idle.is_closed()
        client.send(wire.write(0, b"late"))
        assert len(client.receive().data) == 4 * MIB
        assert client.receive().error == wire.Error.ESHUTDOWN
        server.process.wait()


@pytest.mark.unsanitized
def test_idle_server_uses_no_cpu(server):
    with wire.connect(server) as client, wire.Client(server):
        for _ in range(100):
            client.ask(wire.read(0, 4 * KIB))
        client.do(wire.write(0, noise(MIB)), wire.flush())
        server.wait_until_idle(1.2)


def huge_page_bytes(server):
    """The size of the mappings that ask for huge pages."""
    mappings = re.findall(r"^Size: +(\d+) kB$.*?^VmFlags:(.*?)$",
                          Path(f"/proc/{server.process.pid}/smaps").read_text(),
                          re.MULTILINE | re.DOTALL)
    return sum(int(kib) * KIB for kib, flags in mappings if "hg" in flags.split())


@pytest.mark.unsanitized
def test_direct_io_has_huge_pages_only_while_it_lasts(lamina):
    """Without them, a disk gets each page of a buffer as a segment of its own."""
    if os.geteuid() or not Path("/sys/kernel/mm/transparent_hugepage").exists():
        pytest.skip("needs transparent huge pages, and root to see a server's mappings")
    with lamina.serve(*make_luks().arguments, "--direct") as server, wire.connect(server) as client:
        wait_until(lambda: client.read(0, 128 * KIB) and huge_page_bytes(server) >= 2 * MIB,
                   "a huge page")
        server.wait_until_idle(1.2)
        wait_until(lambda: not huge_page_bytes(server), "the buffers to go back")


@pytest.mark.parametrize("memory", ["4M", "64M"])
def test_direct_writes_of_mixed_sizes_keep_their_own_bytes(lamina, memory):
    """Their buffers are neighbours in a huge page, or else single, as memory allows."""
    sizes = [kib * KIB for kib in (64, 100, 128, 512, 36, 2100, 128, 1024) * 2]
    data = noise(sum(sizes))
    writes = [wire.write(sum(sizes[:at]), data[sum(sizes[:at]):][:size])
              for at, size in enumerate(sizes)]
    with lamina.serve(*make_luks(size_bytes=16 * MIB).arguments, "--direct", "--memory",
                      memory) as server, wire.connect(server) as client:
        client.do(*writes)
        assert_same(client.read(0, len(data)), data)


def test_direct_serves_every_byte_of_a_file_that_ends_in_part_of_a_block(lamina):
    image, data = make_raw(size_bytes=64 * KIB + 100), noise(64 * KIB + 100)
    with lamina.serve(*image.arguments, "--direct") as server, wire.connect(server) as client:
        client.do(wire.write(0, data))
        assert_same(client.read(0, len(data)), data)
        is_in_memory = tool("stat", "--file-system", "--format=%T", ".").stdout == "tmpfs\n"
        assert ("goes through the page cache" in server.stderr) != is_in_memory
    assert_same(image.path.read_bytes(), data)


def test_a_hundred_connections_are_served_at_once(server):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(wire.connect(server)) for _ in range(100)]
        for number, client in enumerate(clients):
            client.send(wire.write(number, bytes([number])))
        assert not any(client.receive().error for client in clients)
        assert clients[0].read(0, 100) == bytes(range(100))


@pytest.mark.unsanitized
def test_server_out_of_descriptors_recovers(lamina):
    wrapper = [require("prlimit"), "--nofile=48"]
    with lamina.serve(*make_luks().arguments, "--threads", "2", wrapper=wrapper) as server:
        with contextlib.ExitStack() as stack:
            first = stack.enter_context(wire.connect(server))
            for _ in range(60):
                stack.enter_context(server.connect())
            first.do(wire.read(0, 512))
        assert_serves(server)


@pytest.mark.parametrize("threads", [1, 7])
def test_any_number_of_threads_serves(lamina, threads):
    with lamina.serve(*make_luks().arguments, "--threads", threads) as server:
        assert_serves(server)


@pytest.mark.parametrize("mode", [[], ["--direct"]], ids=["buffered", "direct"])
def test_server_works_where_io_uring_is_forbidden(lamina, mode):
    """Docker's default seccomp profile does this."""
    wrapper = forbid_io_uring("refuse")
    with lamina.serve(*make_luks().arguments, *mode, wrapper=wrapper) as server:
        assert_serves(server)


def test_epoll_loop_never_calls_io_uring(lamina):
    with lamina.serve(*make_luks().arguments, wrapper=forbid_io_uring("kill"),
                      env={"LAMINA_LOOP": "epoll"}) as server:
        assert_serves(server)


def test_sigterm_cuts_long_zeroing_short(lamina):
    """Written out, these zeros would outlast the time limit of any stop."""
    image = make_luks(size_bytes=512 * MIB)
    with lamina.serve(*image.arguments, "--memory=32M") as server, wire.connect(server) as client:
        before = image.allocated_bytes()
        client.send(*[wire.zero(0, image.size_bytes)] * 250)
        wait_until(lambda: image.allocated_bytes() > before, "the zeroing to begin")
        assert server.stop() == 0
        assert client.receive().error == wire.Error.ESHUTDOWN


def test_zeroing_in_steps_covers_exactly_its_range(lamina):
    image = make_luks(size_bytes=18 * MIB)
    expected = bytearray(lamina.contents(image))
    expected[5:17 * MIB + 8] = bytes(17 * MIB + 3)
    with lamina.serve(*image.arguments) as server, wire.connect(server) as client:
        client.do(wire.zero(5, 17 * MIB + 3))
    assert_same(lamina.contents(image), expected)


def test_half_closed_client_costs_no_cpu_and_gets_its_replies_late(lamina):
    with lamina.serve(*make_raw().arguments) as server, wire.connect(server) as client:
        client.send(*[wire.read(0, MIB)] * 8)
        client.socket.shutdown(socket.SHUT_WR)
        server.wait_until_idle(0.05)
        assert all(client.receive().data == bytes(MIB) for _ in range(8))
        assert client.is_closed()
