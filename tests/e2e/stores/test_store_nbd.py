"""The NBD store: its URIs, servers that offer little or answer badly, and lost connections."""

import json
import signal
import socket
from pathlib import Path

import pytest

from harness import GIB, KIB, MIB, wire
from harness.certificates import make_certificates
from harness.images import CHEAP_KDFS, make_sparse
from harness.refusal import DENIED, IO, UNSUPPORTED, USAGE, refused
from harness.scripted_server import (SEND_FLUSH, SEND_FUA, SEND_WRITE_ZEROES, ScriptedServer,
                                     data_chunk, error_chunk, extent_chunk)
from harness.stores import NbdStore
from harness.tools import assert_same, freeze, noise
from harness.wire import Command, Error

pytestmark = pytest.mark.untrusted

RAW = ["--stack", "raw"]
DATA = noise(MIB)


@pytest.fixture
def store(cleanup):
    return NbdStore(cleanup)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def assert_round_trip(lamina, uri, disk):
    lamina.run("write", uri, *RAW, input=DATA)
    assert_same(disk.contents(), DATA)
    assert_same(lamina.run("read", uri, *RAW).stdout, DATA)


def test_tcp(lamina, store):
    disk = store.add(bytes(MIB), port=free_port())
    assert_round_trip(lamina, disk.name, disk)


@pytest.mark.datapath
def test_tls_with_certificates(lamina, store):
    folder = make_certificates("certificates")
    disk = store.add(bytes(MIB), "--tls=require", f"--tls-certificates={folder}", port=free_port())
    uri = disk.name.replace("nbd:", "nbds:")
    assert_round_trip(lamina, f"{uri}?tls-certificates={folder}", disk)
    strangers = make_certificates("strangers")
    refused(lamina, IO, "cannot connect", "read", f"{uri}?tls-certificates={strangers}", *RAW)


def test_tls_with_a_shared_key(lamina, store):
    Path("keys").write_text("alice:" + "5a" * 32 + "\n")
    disk = store.add(bytes(MIB), "--tls=require", f"--tls-psk={Path('keys').absolute()}")
    uri = disk.name.replace("nbd+unix://", "nbds+unix://alice@") + "&tls-psk-file=keys"
    assert_round_trip(lamina, uri, disk)


def test_tls_is_not_given_up_for_a_server_without_it(lamina, store):
    Path("keys").write_text("alice:" + "5a" * 32 + "\n")
    uri = store.add(DATA).name.replace("nbd+unix://", "nbds+unix://alice@") + "&tls-psk-file=keys"
    refused(lamina, UNSUPPORTED, "TLS", "read", uri, *RAW)


@pytest.mark.parametrize("scheme, query, status, cause", [
    ("nbds", "", USAGE, "nothing to check"),
    ("nbds", "?tls-certificate=pki", USAGE, "nothing to check"),
    ("nbds", "?tls-certificates=absent", UNSUPPORTED, "absent/ca-cert.pem"),
    ("nbds", "?tls-certificates=pki&tls-certificates=absent", UNSUPPORTED, "absent/ca-cert.pem"),
    ("nbd", "?tls-certificates=pki", USAGE, "in the clear"),
    ("nbd", "?tls-psk-file=keys", USAGE, "in the clear"),
])
def test_slip_in_a_uri_does_not_leave_the_server_unchecked(lamina, store, scheme, query, status,
                                                           cause):
    folder = make_certificates("pki")
    disk = store.add(DATA, "--tls=on", f"--tls-certificates={folder}", port=free_port())
    refused(lamina, status, cause, "read", disk.name.replace("nbd", scheme, 1) + query, *RAW)


def test_certificate_that_may_go_unchecked_brings_a_warning(lamina, store):
    folder = make_certificates("my pki&")
    disk = store.add(DATA, "--tls=require", f"--tls-certificates={folder}")
    uri = disk.name.replace("nbd+", "nbds+") + "&tls-certificates=my%20pki%26"
    result = lamina.run("read", uri, *RAW)
    assert_same(result.stdout, DATA)
    assert "unchecked" in result.stderr


@pytest.mark.parametrize("uri, status, cause", [
    ("nbd+unix:///?socket=none", UNSUPPORTED, "No such file"),
    ("nbd+unix:///?token=hunter2&socket=none&key=hunter2", UNSUPPORTED, "///?socket=none: "),
    ("nbds+unix://alice:hunter2@/?socket=none", USAGE, "no passwords"),
    ("nbd+unix:///a b?socket=none&key=hunter2", USAGE, "not a valid NBD URI"),
    ("nbd+pigeon:///?key=hunter2", UNSUPPORTED, "scheme"),
])
def test_bad_uri_is_explained_without_its_secrets(lamina, uri, status, cause):
    assert "hunter2" not in refused(lamina, status, cause, "read", uri, *RAW).stderr


def test_json_leaves_out_secrets(lamina, store):
    uri = store.add(DATA).name
    assert json.loads(lamina.run("info", f"{uri}&key=hunter2", *RAW, "--json").text)["image"] == uri
    made = lamina.run("create", f"{uri}&key=hunter2", *RAW, "--force", "--json")
    assert json.loads(made.text)["image"] == uri


def test_read_only_server_is_only_read(lamina, store):
    disk = store.add(DATA, "--readonly")
    refused(lamina, DENIED, "--read-only", "write", disk.name, *RAW, input=b"x")
    with lamina.serve(disk.name, *RAW, "--read-only") as server, wire.connect(server) as client:
        assert_same(client.read(0, MIB), DATA)


def test_size_that_is_not_whole_sectors(lamina, store):
    assert_same(lamina.run("read", store.add(DATA[:1001]).name, *RAW).stdout, DATA[:1001])


def test_zeroing_longer_than_one_command_can_say(lamina, store):
    disk = store.add(DATA)
    with open("disk1", "r+b") as file:
        file.seek(3 * GIB)
        file.write(DATA)
    with lamina.serve(disk.name, *RAW) as server, wire.connect(server) as client:
        client.do(wire.zero(512, 3 * GIB))
        assert client.read(0, KIB) == DATA[:512] + bytes(512)
        assert client.read(3 * GIB, KIB) == bytes(512) + DATA[512:KIB]


def test_holes_are_passed_on(lamina, store):
    disk = store.add(b"")
    make_sparse("disk1", MIB)
    with lamina.serve(disk.name, *RAW) as server, wire.connect(server, structured=True) as client:
        [reply] = client.do(wire.block_status(0, MIB))
    assert reply.extents == [(MIB, wire.STATE_HOLE | wire.STATE_ZERO)]


def test_resize_grows_a_thin_volume_but_not_the_disk(lamina, store):
    disk = store.add(b"")
    make_sparse("disk1", 4 * GIB)
    lamina.run("create", disk.name, "--stack", "vdo", "--size", "8G", "--slab-bits", 15, "--force")
    lamina.run("resize", disk.name, "--size", "9G")
    assert json.loads(lamina.run("info", disk.name, "--json").text)["size_bytes"] == 9 * GIB
    assert "enlarge" in lamina.run("resize", disk.name, "--physical-size", "6G", status=IO).stderr


def test_header_and_image_cannot_be_one_disk(lamina, store):
    uri = store.add(bytes(4 * MIB)).name
    Path("key").write_text("secret")
    refused(lamina, USAGE, "same file", "create", uri, "--header", uri, "--stack", "luks",
            "--key-file", "key", *CHEAP_KDFS["pbkdf2"], "--force")


@pytest.mark.parametrize("flags, sent", [
    (SEND_FLUSH, [(Command.WRITE, 0), (Command.FLUSH, 0)]),
    (SEND_FUA, [(Command.WRITE, wire.Flag.FUA)]),
    (0, [(Command.WRITE, 0)]),
], ids=["flush", "fua", "neither"])
def test_durable_write_uses_what_the_server_offers(lamina, flags, sent):
    with ScriptedServer(DATA, flags) as remote, lamina.serve(remote.uri, *RAW) as server, \
            wire.connect(server) as client:
        client.do(wire.write(0, bytes(512), wire.Flag.FUA))
        assert [(request.command, request.flags) for request in remote.requests] == sent
        assert ("cannot flush" in server.stderr) == (flags == 0)


def test_zeros_are_written_if_the_server_declines(lamina):
    def decline(request):
        return request.command == Command.WRITE_ZEROES and error_chunk(Error.ENOTSUP)

    with ScriptedServer(DATA, SEND_FLUSH | SEND_WRITE_ZEROES, decline) as remote, \
            lamina.serve(remote.uri, *RAW) as server, wire.connect(server) as client:
        assert client.ask(wire.zero(0, MIB, wire.Flag.FAST_ZERO)).error == Error.ENOTSUP
        assert_same(remote.data, DATA)
        client.do(wire.zero(0, MIB))
    assert_same(remote.data, bytes(MIB))


@pytest.mark.parametrize("chunk", [
    extent_chunk(0, 3), extent_chunk(100, 3), extent_chunk(2**32 - 1, 0), error_chunk(Error.EIO),
    (wire.CHUNK_NONE, b""),
], ids=["empty", "part-of-a-block", "too-long", "error", "absent"])
def test_bad_map_loses_no_data(lamina, chunk):
    data = bytes(100) + DATA[100:16 * KIB]
    with ScriptedServer(data, script=lambda r: r.command == Command.BLOCK_STATUS and chunk) \
            as remote:
        lamina.run("read", remote.uri, *RAW, "--output", "copy")
    assert Command.BLOCK_STATUS in [request.command for request in remote.requests]
    assert_same(Path("copy").read_bytes(), data)


def test_reply_that_leaves_a_gap_is_an_error(lamina):
    with ScriptedServer(DATA, script=lambda r: r.command == Command.READ
                        and data_chunk(r.offset, b"short")) as remote:
        assert not lamina.run("read", remote.uri, *RAW, status=IO).stdout


@pytest.mark.parametrize("code, passed_on",
                         [(Error.ENOSPC, Error.ENOSPC), (Error.EINVAL, Error.EIO)])
def test_failed_write_spoils_nothing_else(lamina, code, passed_on):
    with ScriptedServer(DATA, script=lambda r: r.offset == 512 and error_chunk(code)) as remote, \
            lamina.serve(remote.uri, *RAW) as server, wire.connect(server) as client:
        assert client.ask(wire.write(512, bytes(512), wire.Flag.FUA)).error == passed_on
        client.do(wire.write(0, bytes(512)), wire.flush())


def test_failed_flush_stays_failed(lamina):
    faults = [error_chunk(Error.EIO)]
    with ScriptedServer(DATA, script=lambda r: r.command == Command.FLUSH and faults
                        and faults.pop()) as remote, \
            lamina.serve(remote.uri, *RAW, status=IO) as server, wire.connect(server) as client:
        for request in wire.flush(), wire.flush(), wire.write(0, DATA[:512], wire.Flag.FUA):
            assert client.ask(request).error == Error.EIO
        assert_same(client.read(0, MIB), DATA)


@pytest.mark.datapath
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP],
                         ids=["killed", "stopping", "frozen"])
def test_no_flush_succeeds_after_the_server_is_lost(lamina, store, how):
    disk = store.add(DATA)
    limit = ["--store-timeout", 2] if how == signal.SIGSTOP else []
    with lamina.serve(disk.name, *RAW, *limit, status=IO) as server, wire.connect(server) as client:
        client.do(wire.write(0, bytes(512)))
        disk.server.send_signal(how)
        while not client.ask(wire.read(0, 512)).error:
            pass
        disk.server.send_signal(signal.SIGCONT)
        for request in wire.flush(), wire.write(0, DATA), wire.read(0, MIB), wire.flush():
            assert client.ask(request).error == Error.EIO
        assert server.stderr.count(f"lost {disk.name}") == 1


@pytest.mark.datapath
def test_time_limit_frees_requests_that_are_half_sent(lamina, store):
    disk = store.add(bytes(32 * MIB))
    with lamina.serve(disk.name, *RAW, "--store-timeout", 2, status=IO) as server, \
            wire.connect(server) as client:
        freeze(disk.server)
        client.send(wire.read(0, MIB), wire.write(MIB, DATA * 8), wire.flush())
        assert [client.receive().error for _ in range(3)] == [Error.EIO] * 3
        assert "timed out" in server.stderr


def test_time_limit_on_connecting(lamina):
    with socket.create_server("mute", family=socket.AF_UNIX):
        refused(lamina, IO, "--store-timeout", "read", "nbd+unix:///?socket=mute", *RAW,
                "--store-timeout", 1)
