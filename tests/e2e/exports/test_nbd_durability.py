"""What a client is told is safe must be in the store; when it is not, the client must be told."""

import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import KIB, MIB, wire
from harness.faults import SyncSpy, small_filesystem
from harness.images import HEADER_BYTES, make_luks, make_raw
from harness.refusal import IO
from harness.tools import assert_same, noise, require
from harness.wire import Error, Flag

pytestmark = pytest.mark.datapath

DATA = noise(300 * KIB)

both_modes = pytest.mark.parametrize("mode", [[], ["--direct"]], ids=["buffered", "direct"])


@pytest.fixture
def image():
    return make_luks()


@pytest.fixture
def spy(sync_spy_library, image):
    return SyncSpy(sync_spy_library, image)


@both_modes
def test_flush_covers_the_writes_of_other_connections(lamina, image, spy, mode):
    with lamina.serve(*image.arguments, *mode, env=spy.env) as server, \
            wire.connect(server) as writer, wire.connect(server) as flusher:
        writer.do(wire.write(0, DATA), wire.zero(len(DATA), 5000))
        assert not lamina.contents(spy.durable).startswith(DATA)
        flusher.do(wire.flush())
        assert lamina.contents(spy.durable).startswith(DATA + bytes(5000))


@both_modes
def test_fua_write_is_durable_when_answered(lamina, image, spy, mode):
    with lamina.serve(*image.arguments, *mode, env=spy.env) as server, \
            wire.connect(server) as client:
        for start, length in [(0, 4 * KIB), (5000, 10), (MIB + 1, len(DATA))]:
            client.do(wire.write(start, DATA[:length], Flag.FUA))
            assert_same(lamina.contents(spy.durable)[start:start + length], DATA[:length])


@pytest.mark.parametrize("make, change", [(make_luks, wire.zero), (make_raw, wire.zero),
                                          (make_raw, wire.trim)])
def test_fua_zero_and_trim_are_durable_when_answered(lamina, sync_spy_library, make, change):
    image = make()
    lamina.run("write", *image.arguments, input=DATA)
    spy = SyncSpy(sync_spy_library, image)
    with lamina.serve(*image.arguments, env=spy.env) as server, wire.connect(server) as client:
        client.do(change(0, len(DATA), Flag.FUA))
        assert lamina.contents(spy.durable).startswith(bytes(len(DATA)))


@pytest.mark.parametrize("first", [wire.flush(), wire.write(0, DATA, Flag.FUA)],
                         ids=["flush", "fua"])
def test_failed_sync_stays_failed(lamina, image, spy, first):
    """The kernel forgets the pages that it could not write, so a retry would wrongly succeed."""
    with lamina.serve(*image.arguments, env=spy.env, status=IO) as server, \
            wire.connect(server) as client, wire.connect(server) as other:
        client.do(wire.write(0, DATA))
        spy.fail_syncs()
        assert client.ask(first).error == Error.EIO
        spy.allow_syncs()
        assert client.ask(wire.flush()).error == Error.EIO
        assert other.ask(wire.flush()).error == Error.EIO
        assert other.ask(wire.write(0, DATA, Flag.FUA)).error == Error.EIO


def test_failure_of_the_last_flush_is_the_exit_status(lamina, image, spy):
    with lamina.serve(*image.arguments, env=spy.env, status=IO) as server, \
            wire.connect(server) as client:
        client.do(wire.write(0, DATA))
        spy.fail_syncs()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT], ids=lambda how: how.name)
def test_stop_under_load_loses_no_answered_write(lamina, image, spy, how):
    length = 4 * KIB
    starts = range(0, image.size_bytes, length)
    data = noise(image.size_bytes)
    answered = set()
    with lamina.serve(*image.arguments, env=spy.env) as server, wire.connect(server) as client, \
            ThreadPoolExecutor(1) as sender:
        stream = client.encode(*(wire.write(at, data[at:at + length]) for at in starts))
        sender.submit(client.socket.sendall, stream)
        with contextlib.suppress(ConnectionError):
            while client.pending:
                reply = client.receive()
                assert reply.error in (Error.NONE, Error.ESHUTDOWN)
                if not reply.error:
                    answered.add(reply.request.offset)
                if len(starts) - len(client.pending) == 10:
                    server.process.send_signal(how)
        server.process.wait()

    durable = lamina.contents(spy.durable)
    assert len(answered) >= 10
    assert [at for at in answered if durable[at:at + length] != data[at:at + length]] == []


def test_answered_writes_survive_a_killed_server(lamina, image):
    with lamina.serve(*image.arguments, status=-signal.SIGKILL) as server, \
            wire.connect(server) as client:
        client.do(wire.write(7, DATA))
        server.stop(signal.SIGKILL)
    assert_same(lamina.contents(image)[7:7 + len(DATA)], DATA)


def test_full_store_is_enospc_while_reads_and_overwrites_go_on(lamina):
    Path("small").mkdir()
    image = make_luks("small/disk.luks", 16 * MIB)
    wrapper = small_filesystem(lamina, "small", 4 * MIB)
    with lamina.serve(*image.arguments, "--allow-discards", wrapper=wrapper) as server, \
            wire.connect(server) as client:
        client.do(wire.write(0, DATA))
        assert client.ask(wire.write(MIB, noise(8 * MIB))).error == Error.ENOSPC
        assert "No space left on device" in server.stderr
        for request in [wire.write(15 * MIB, DATA), wire.write(14 * MIB + 1, b"x"),
                        wire.zero(13 * MIB, MIB)]:
            assert client.ask(request).error == Error.ENOSPC, request

        assert_same(client.read(0, len(DATA)), DATA)
        client.do(wire.write(0, DATA[::-1]), wire.flush())
        assert_same(client.read(0, len(DATA)), DATA[::-1])

        client.do(wire.trim(MIB, 8 * MIB))
        client.do(wire.write(15 * MIB, DATA))


def test_file_size_limit_is_enospc(lamina, image):
    """The write that crosses the limit is cut short; the next one raises SIGXFSZ."""
    wrapper = [require("prlimit"), f"--fsize={HEADER_BYTES + 4 * MIB - 4 * KIB}"]
    with lamina.serve(*image.arguments, wrapper=wrapper) as server, wire.connect(server) as client:
        assert client.ask(wire.write(4 * MIB - 8 * KIB, noise(8 * KIB))).error == Error.ENOSPC
        client.do(wire.write(0, DATA))


@pytest.mark.parametrize("env", [{}, {"LAMINA_LOOP": "epoll"}], ids=["io_uring", "epoll"])
def test_failed_write_on_nfs_fails_every_later_flush(lamina, image, spy, env):
    """There the error may be an earlier write-back's, which nothing will report again."""
    wrapper = [require("prlimit"), f"--fsize={HEADER_BYTES + 2 * MIB}"]
    with lamina.serve(*image.arguments, wrapper=wrapper, status=IO,
                      env={**spy.env, **env, "SPY_NFS": "1"}) as server, \
            wire.connect(server) as client:
        client.do(wire.write(0, DATA))
        assert client.ask(wire.write(2 * MIB, DATA)).error == Error.ENOSPC
        for _ in range(2):
            assert client.ask(wire.flush()).error == Error.ENOSPC
        assert "no later flush will succeed" in server.stderr


@both_modes
@pytest.mark.parametrize("first", [
    wire.read(2 * MIB, 4 * KIB), wire.write(3 * MIB, DATA), wire.flush(),
    wire.write(4 * MIB - 4 * KIB, bytes(4 * KIB)), wire.zero(3 * MIB, 4 * KIB),
    wire.trim(3 * MIB, 4 * KIB)], ids=["read", "write", "flush", "last block", "zero", "trim"])
def test_range_that_was_cut_off_keeps_failing(lamina, mode, first):
    image = make_raw(size_bytes=4 * MIB)
    with lamina.serve(*image.arguments, *mode, status=IO) as server, \
            wire.connect(server, structured=True) as client:
        os.truncate(image.path, MIB)
        assert client.ask(first).error == Error.EIO
        assert client.ask(wire.write(3 * MIB, DATA)).error == Error.EIO
        os.truncate(image.path, 4 * MIB)
        assert client.ask(wire.read(2 * MIB, 4 * KIB)).error == Error.EIO
        assert client.ask(wire.block_status(2 * MIB, MIB)).extents == [(MIB, 0)]
        assert client.ask(wire.flush()).error == Error.EIO
        assert server.stderr.count("was cut short") == 1


@both_modes
@pytest.mark.parametrize("second", [
    wire.read(2 * MIB, 4 * KIB), wire.write(2 * MIB, DATA),
    wire.write(4 * MIB - 4 * KIB, bytes(4 * KIB))], ids=["read", "write", "last block"])
def test_write_hides_a_cut_from_no_request_of_its_batch(lamina, mode, second):
    """The write leaves a hole where the data was, and the length is looked at only afterwards."""
    image = make_raw(size_bytes=4 * MIB)
    with lamina.serve(*image.arguments, *mode, status=IO) as server, \
            wire.connect(server, structured=True) as client:
        os.truncate(image.path, MIB)
        client.send(wire.write(3 * MIB, DATA), second)
        assert [client.receive().error for _ in range(2)] == [Error.EIO] * 2
        assert client.ask(wire.read(2 * MIB, 4 * KIB)).error == Error.EIO


@both_modes
def test_hole_that_a_write_leaves_beyond_a_cut_is_not_mapped_as_zeros(lamina, mode):
    image = make_raw(size_bytes=4 * MIB)
    with lamina.serve(*image.arguments, *mode, status=IO) as server, \
            wire.connect(server, structured=True) as client:
        os.truncate(image.path, MIB)
        client.send(wire.write(3 * MIB, DATA[:4 * KIB]), wire.block_status(2 * MIB, MIB))
        replies = [client.receive() for _ in range(2)]
        assert [reply.extents for reply in replies if not reply.error] == [[(MIB, 0)]]


@both_modes
def test_range_before_a_cut_stays_in_use(lamina, mode):
    image = make_raw(size_bytes=4 * MIB)
    with lamina.serve(*image.arguments, *mode, status=IO) as server, \
            wire.connect(server) as client:
        client.do(wire.write(3 * MIB, DATA))
        os.truncate(image.path, MIB)
        for offset in 0, MIB - len(DATA):
            client.do(wire.write(offset, DATA))
            assert client.read(offset, len(DATA)) == DATA
        assert client.ask(wire.read(MIB, 4 * KIB)).error == Error.EIO
