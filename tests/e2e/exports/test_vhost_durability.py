"""What a guest is told is safe must be in the store, and no request is lost with a server."""

import contextlib
import os
import signal

import pytest

from harness import KIB, vhost
from harness.faults import SyncSpy
from harness.images import make_luks
from harness.refusal import IO
from harness.tools import assert_same, noise
from harness.vhost import ALL_FEATURES, IOERR, OK, WCE_OFFSET, Disk, Feature, Type, header

pytestmark = pytest.mark.datapath

DATA = noise(8 * KIB)


@pytest.fixture
def image():
    return make_luks()


@pytest.fixture
def spy(sync_spy_library, image):
    return SyncSpy(sync_spy_library, image)


@pytest.fixture
def serve(lamina, image, spy):
    return lambda status=0: vhost.serve(lamina, *image.arguments, env=spy.env, status=status)


@pytest.fixture
def is_durable(lamina, spy):
    return lambda data: lamina.contents(spy.durable).startswith(data)


def test_writes_are_cached_until_a_flush_on_any_queue(serve, is_durable):
    with serve() as server, Disk(server.vhost_path, queues=2) as disk:
        assert disk.config(WCE_OFFSET, "B") == 1
        assert disk.write(0, DATA) == OK and not is_durable(DATA)
        assert disk.submit(header(Type.FLUSH), queue=1).wait() == OK and is_durable(DATA)


def test_guest_that_cannot_flush_has_its_changes_forced(serve, is_durable):
    features = ALL_FEATURES - Feature.FLUSH - Feature.CONFIG_WCE
    with serve() as server, Disk(server.vhost_path, features) as disk:
        assert disk.write(0, DATA) == OK and is_durable(DATA)
        assert disk.zero(0, 512) == OK and is_durable(bytes(512))


def test_turning_the_cache_off_empties_it_and_forces_writes(serve, is_durable):
    with serve() as server, Disk(server.vhost_path) as disk:
        assert disk.write(0, DATA) == OK
        disk.set_write_back(False)
        assert disk.config(WCE_OFFSET, "B") == 0 and is_durable(DATA)
        assert disk.write(len(DATA), DATA) == OK and is_durable(DATA * 2)
        disk.set_write_back(True)
        assert disk.write(2 * len(DATA), DATA) == OK and not is_durable(DATA * 3)


@pytest.mark.parametrize("write_back", [False, True])
def test_next_server_knows_whether_the_cache_is_on(serve, is_durable, write_back):
    with contextlib.ExitStack() as stack:
        with serve() as server:
            disk = stack.enter_context(Disk(server.vhost_path))
            disk.set_write_back(write_back)
        with serve():
            assert disk.reconnect() and disk.write(0, DATA) == OK
            assert is_durable(DATA) != write_back


def test_server_that_cannot_know_whether_the_cache_is_on_forces_writes(serve, is_durable):
    with serve() as server, Disk(server.vhost_path) as disk:
        with open(disk.state.inflight_fd):  # QEMU drops the record when the guest resets the disk.
            disk.state.inflight_fd = -1
        assert disk.reconnect() and disk.write(0, DATA) == OK and is_durable(DATA)


def test_failed_flush_reaches_the_guest(serve, spy):
    with serve(IO) as server, Disk(server.vhost_path) as disk:
        spy.fail_syncs()
        assert disk.write(0, DATA) == OK and disk.flush() == IOERR
        assert "flush" in server.stderr


@pytest.mark.parametrize("record", ["usual", "for smaller rings", "with no spare room"])
def test_request_that_was_overtaken_is_made_again_after_a_kill(serve, spy, is_durable, record):
    """Going on from the last answer would skip the flush, and repeat the write that passed it."""
    with contextlib.ExitStack() as stack:
        with serve(-signal.SIGKILL) as server:
            disk = stack.enter_context(Disk(server.vhost_path))
            if record == "for smaller rings":  # As when the guest outgrows QEMU's queue-size.
                disk.state.inflight[2] = vhost.RING_SIZE // 2 << 16 | 1
            elif record == "with no spare room":  # As the first release makes it.
                disk.state.inflight[0] = 384
                os.ftruncate(disk.state.inflight_fd, 384)
            assert record == "usual" or disk.reconnect()
            with vhost.stalled_syncs(spy) as await_sync:
                assert disk.write(0, DATA) == OK
                flush = disk.submit(header(Type.FLUSH))
                await_sync()
                assert disk.write(len(DATA), DATA) == OK
                server.stop(signal.SIGKILL)
        read = disk.submit(header(Type.IN), 2 * len(DATA))
        with serve():
            assert disk.reconnect()
            assert flush.wait() == OK and is_durable(DATA)
            assert read.wait() == OK and read.contents[:-1] == DATA * 2
        assert not disk.answer()


@pytest.mark.parametrize("how, status", [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 0)],
                         ids=["killed", "stopped"])
def test_each_request_is_answered_once_across_restarts_under_load(lamina, image, serve, how,
                                                                  status):
    piece = 32 * KIB
    with contextlib.ExitStack() as stack:
        disk, requests = None, []
        for seed in range(4):
            with serve(status) as server:
                disk = disk or stack.enter_context(Disk(server.vhost_path, queues=2))
                assert not requests or disk.reconnect()
                assert all(request.wait() == OK for request in requests)
                contents = noise(image.size_bytes, seed)
                requests = [disk.submit(header(Type.OUT, at) + contents[at:at + piece],
                                        queue=at // piece % 2, kick=at >= len(contents) - 2 * piece)
                            for at in range(0, len(contents), piece)]
                requests[0].wait()
                server.stop(how)
        with serve():
            assert disk.reconnect() and all(request.wait() == OK for request in requests)
        assert not disk.answer(0) and not disk.answer(1)
    assert_same(lamina.contents(image), contents)


@pytest.mark.parametrize("how, write_back, goes_on", [
    (signal.SIGKILL, True, False), (signal.SIGKILL, False, True), (signal.SIGTERM, True, True)])
def test_guest_goes_on_with_vdo_only_if_no_write_can_have_been_lost(lamina, how, write_back,
                                                                    goes_on):
    lamina.run("create", "disk.vdo", "--stack", "vdo", "--size", "4M")
    with contextlib.ExitStack() as stack:
        with vhost.serve(lamina, "disk.vdo", status=None) as server:
            disk = stack.enter_context(Disk(server.vhost_path))
            assert disk.write(0, DATA) == OK
            disk.set_write_back(write_back)
            assert disk.write(len(DATA), DATA) == OK
            server.stop(how)
        with vhost.serve(lamina, "disk.vdo") as server:
            assert disk.reconnect() == goes_on
            if goes_on:
                assert_same(disk.read(0, 2 * len(DATA)), DATA * 2)
            else:
                assert "restart the virtual machine" in server.stderr


def test_guest_does_not_go_on_after_the_last_flush_has_failed(serve, spy):
    """The kernel reports a lost write once, so the next server's flushes would succeed."""
    with contextlib.ExitStack() as stack:
        with serve(IO) as server:
            disk = stack.enter_context(Disk(server.vhost_path))
            assert disk.write(0, DATA) == OK
            spy.fail_syncs()
        spy.allow_syncs()
        with serve() as server:
            assert not disk.reconnect() and "restart the virtual machine" in server.stderr


def test_guest_waits_for_its_own_volume(lamina, serve, image):
    other = make_luks("other.luks")
    before = other.path.read_bytes()
    with contextlib.ExitStack() as stack:
        with serve() as server:
            disk = stack.enter_context(Disk(server.vhost_path))
        write = disk.submit(header(Type.OUT) + DATA)
        with vhost.serve(lamina, *other.arguments) as server:
            assert not disk.reconnect() and "another image" in server.stderr
        with serve():
            assert disk.reconnect() and write.wait() == OK
    assert_same(other.path.read_bytes(), before)
    assert lamina.contents(image).startswith(DATA)
