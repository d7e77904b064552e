"""--client: names, terms, and what a client that is held back may not do to the others."""

import contextlib
import itertools
import json
import socket
import ssl
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import KIB, MIB, vhost, wire
from harness.certificates import make_certificates
from harness.exports import Fuse, Nbd, Ublk, Vhost
from harness.faults import SyncSpy
from harness.images import make_luks, make_raw
from harness.refusal import USAGE, refused
from harness.tools import assert_same, noise, tool, wait_until
from harness.wire import Answer, Option, counted, export_query

# After its first request, this client's next is due in more than an hour.
CRAWL = "bandwidth=1B"
EPOLL = {"LAMINA_LOOP": "epoll"}


def connect(server, name):
    client = wire.Client(server)
    assert client.option(Option.GO, export_query(name))[0] == Answer.ACK
    return client


def test_names_are_listed_and_each_serves_the_same_volume(lamina):
    image = make_luks()
    data = noise(300 * KIB)
    with lamina.serve(*image.arguments, "--client", "backup:weight=50,class=idle", "--client=db",
                      "--client", "nbd:class=real-time,iops=100000,bandwidth=1G") as server:
        listing = json.loads(tool("nbdinfo", "--list", "--json", server.uri).stdout)
        assert [each["export-name"] for each in listing["exports"]] == ["", "backup", "db"]
        with connect(server, b"backup") as backup, wire.connect(server) as default, \
                wire.Client(server) as old:
            backup.do(wire.write(5, data))
            assert_same(default.read(5, len(data)), data)
            old.send_option(Option.EXPORT_NAME, b"db")
            assert old.unpack(">QH")[0] == image.size_bytes
            assert_same(old.read(5, len(data)), data)


@pytest.mark.untrusted
def test_other_names_are_refused_and_a_context_holds_for_one_name(lamina):
    longest = [f"{number:064}" for number in range(64)]
    with lamina.serve(*make_raw().arguments, *(f"--client={name}" for name in longest)) as server, \
            wire.Client(server) as client:
        assert client.option(Option.LIST) == (
            Answer.ACK, [counted(name.encode()) for name in ["", *longest]])
        name = longest[0].encode()
        for other in (b"nbd", name[:-1], name + b"0", name + b"\0"):
            assert client.option(Option.GO, export_query(other))[0] == Answer.ERR_UNKNOWN
        client.option(Option.STRUCTURED_REPLY)
        client.is_structured = True
        client.option(Option.SET_META_CONTEXT, wire.context_query(wire.ALLOCATION))
        assert client.option(Option.GO, export_query(name))[0] == Answer.ACK
        assert client.ask(wire.block_status(0, 512)).error == wire.Error.EINVAL


def test_mistakes_are_named(lamina):
    serve = ["serve", *make_raw(size_bytes=4 * KIB).arguments]
    for value, cause in [
        (":weight=1", "must start with a name"),
        ("weight=50", "must start with a name"),
        ("a" * 65, "1 to 64"),
        ("a:", "'' is not a setting"),
        ("a:colour=red", "'colour' is not a setting"),
        ("a:weight", "weight needs ="),
        ("a:weight=0", "from 1 to 1000"),
        ("a:weight=1001", "from 1 to 1000"),
        ("a:weight=1,weight=2", "weight is given twice"),
        ("a:class=urgent", "real-time, best-effort or idle"),
        ("a:iops=0", "leave it out"),
        ("a:iops=-1", "--client a: iops"),
        ("a:bandwidth=10", "--client a: bandwidth"),
        ("fuse", "FUSE, which is not being served"),
    ]:
        refused(lamina, USAGE, cause, *serve, "--socket=s", "--client", value)
    refused(lamina, USAGE, "given twice", *serve, "--socket=s", "--client=a", "--client=a:iops=1")
    refused(lamina, USAGE, "names an NBD export", *serve, "--vhost-user=s", "--client=a")
    refused(lamina, USAGE, "the limit is 64", *serve, "--socket=s",
            *(f"--client={number}" for number in range(65)))
    refused(lamina, USAGE, "the limit is 128", *serve, *["--socket=s"] * 129)


@pytest.mark.datapath
def test_flush_covers_the_writes_of_other_clients_despite_a_limit(lamina, sync_spy_library):
    image = make_luks()
    spy = SyncSpy(sync_spy_library, image)
    data = noise(300 * KIB)
    with lamina.serve(*image.arguments, f"--client=slow:{CRAWL}", env=spy.env) as server, \
            wire.connect(server) as writer, connect(server, b"slow") as slow:
        slow.read(0, 4 * KIB)
        slow.send(wire.read(0, 4 * KIB))
        writer.do(wire.write(0, data))
        assert not lamina.contents(spy.durable).startswith(data)
        reply = slow.ask(wire.flush())
        assert reply.request.command == wire.Command.FLUSH and not reply.error
        assert lamina.contents(spy.durable).startswith(data)


@pytest.mark.datapath
def test_limited_client_holds_up_neither_memory_nor_a_stop(lamina):
    image = make_luks()
    data = noise(MIB)
    with lamina.serve(*image.arguments, "--memory=4M", f"--client=slow:{CRAWL}") as server, \
            contextlib.ExitStack() as stack:
        slow, *others = (stack.enter_context(connect(server, b"slow")) for _ in range(9))
        slow.read(0, 4 * KIB)
        slow.send(wire.write(2 * MIB, b"last words"))
        for other in others:
            other.send(*[wire.read(0, 256 * KIB)] * 8)
        with wire.connect(server) as client:
            client.do(wire.write(0, data))
            assert_same(client.read(0, MIB), data)
        for other in others:
            other.socket.close()
        assert server.stop() == 0
        assert not slow.receive().error
    assert lamina.contents(image)[2 * MIB:].startswith(b"last words")


def assert_held_back(server, client):
    """For a client at CRAWL that has made a request. A flush passes what is waiting."""
    client.send(wire.read(0, 512))
    server.wait_until_idle(0.05)
    assert client.ask(wire.flush()).request.command == wire.Command.FLUSH


@pytest.mark.parametrize("env, transport, says_goodbye", [
    ({}, "unix", False), (EPOLL, "unix", True), ({}, "tcp", True),
    (EPOLL, "tcp", False), ({}, "tls", True), (EPOLL, "tls", False)])
def test_writes_of_a_client_that_has_gone_keep_its_limits(lamina, env, transport, says_goodbye):
    """More than a connection admits at once, so the server has stopped reading at the close."""
    image = make_raw()
    data = noise(700 * 16)
    tls = ["--tls-certificates", make_certificates("pki")] if transport == "tls" else []
    with lamina.serve(*image.arguments, f"--client=nbd:iops=1,{CRAWL},class=idle", *tls,
                      tcp=transport != "unix", env=env) as server:
        def join():
            client = wire.Client(server)
            if tls:
                assert client.option(Option.STARTTLS)[0] == Answer.ACK
                context = ssl.create_default_context(cafile="pki/ca-cert.pem")
                context.load_cert_chain("pki/client-cert.pem", "pki/client-key.pem")
                client.socket = context.wrap_socket(client.socket, server_hostname="127.0.0.1")
            return client.go()

        with join() as client:
            client.read(0, 4 * KIB)
            client.send(*(wire.write(at, data[at:at + 16]) for at in range(0, len(data), 16)),
                        *[wire.Request(wire.Command.DISC)] * says_goodbye)
            server.wait_until_idle(0.05)
            assert not any(image.path.read_bytes()[:len(data)])
        server.wait_until_idle(0.05)
        assert not any(image.path.read_bytes()[:len(data)])
    assert any(image.path.read_bytes()[:len(data)])


@pytest.mark.datapath
@pytest.mark.parametrize("metered", [[], ["--control", "control"]], ids=["bare", "metered"])
def test_write_of_a_client_that_has_gone_does_not_land_over_a_later_one(lamina, metered):
    """The first is in the server's queue at the close, and the 600th still in the socket."""
    image = make_raw()
    with lamina.serve(*image.arguments, f"--client=slow:{CRAWL}", *metered) as server:
        with connect(server, b"slow") as slow:
            slow.read(0, 4 * KIB)
            slow.send(*[wire.write(0, b"old")] * 2, wire.write(100, b"kept"),
                      *[wire.write(0, b"old")] * 600)
        server.wait_until_idle(0.05)
        with wire.connect(server) as other:
            other.do(wire.write(0, b"new"))
        server.wait_until_idle(0.05)
    assert image.path.read_bytes()[:104] == b"new".ljust(100, b"\0") + b"kept"


@pytest.mark.datapath
def test_client_that_keeps_leaving_neither_passes_its_limit_nor_piles_up(lamina):
    image = make_raw()
    with lamina.serve(*image.arguments, f"--client=nbd:{CRAWL}") as server:
        with wire.connect(server) as client:
            client.read(0, 4 * KIB)
        for number in range(100):
            with wire.connect(server) as client:
                client.send(wire.write(number, b"x"))
        server.wait_until_idle(0.05)
        assert not any(image.path.read_bytes()[:100])
    assert 0 < image.path.read_bytes().count(b"x") <= 64


def test_guest_that_keeps_resetting_pays_for_each_drain_first(lamina):
    image = make_raw()
    with vhost.serve(lamina, *image.arguments, f"--client=vhost-user:{CRAWL}") as server:
        for number in range(3):
            with vhost.Disk(server.vhost_path) as disk:
                for at in [1024 * number, 1024 * number + 512]:
                    disk.submit(vhost.header(vhost.Type.OUT, at) + b"x" * 512)
                server.wait_until_idle(0.05)
    assert image.path.read_bytes().count(b"x") == 1024


@pytest.mark.parametrize("env", [{}, EPOLL])
def test_client_that_stops_sending_and_takes_no_replies_keeps_its_limits(lamina, env):
    with lamina.serve(*make_raw().arguments, f"--client=nbd:{CRAWL}", env=env) as server, \
            wire.connect(server) as deaf, wire.connect(server) as other:
        deaf.send(*[wire.read(0, MIB)] * 8)
        deaf.socket.shutdown(socket.SHUT_WR)
        server.wait_until_idle(0.05)
        assert_held_back(server, other)


@pytest.mark.parametrize("resets", [False, True])
def test_writes_of_a_guest_that_has_gone_are_not_held_back(lamina, resets):
    image = make_raw()
    data = noise(100 * 512)
    with vhost.serve(lamina, *image.arguments, f"--client=vhost-user:{CRAWL}") as server:
        with vhost.Disk(server.vhost_path) as disk:
            disk.read(0, 4 * KIB)
            for at in range(0, len(data), 512):
                disk.submit(vhost.header(vhost.Type.OUT, at) + data[at:at + 512])
            server.wait_until_idle(0.05)
            assert not any(image.path.read_bytes()[:len(data)])
            if resets:
                base = disk.send(vhost.Message.GET_VRING_BASE, bytes(8))
                assert base == struct.pack("II", 0, 101)
        wait_until(lambda: image.path.read_bytes().startswith(data), "the writes")
        with vhost.Disk(server.vhost_path) as disk:
            disk.submit(vhost.header(vhost.Type.IN), 512)
            server.wait_until_idle(0.05)
            assert not disk.answer()


def test_guest_with_many_queues_leaves_memory_for_others(lamina, sync_spy_library):
    """With no --client. The guest's writes hold their memory while the store's syncs stall."""
    image = make_raw()
    spy = SyncSpy(sync_spy_library, image)
    with vhost.serve(lamina, *image.arguments, "--memory=4M", env=spy.env) as server, \
            vhost.Disk(server.vhost_path, queues=8) as disk, wire.connect(server) as client:
        disk.set_write_back(False)
        with vhost.stalled_syncs(spy):
            writes = [disk.submit(vhost.header(vhost.Type.OUT) + bytes(256 * KIB), queue=number % 8)
                      for number in range(32)]
            server.wait_until_idle(0.05)
            assert len(client.read(MIB, MIB)) == MIB
        assert [write.wait() for write in writes] == [vhost.OK] * len(writes)


@pytest.mark.datapath
def test_the_most_clients_all_finish_in_the_least_memory(lamina):
    image = make_luks(size_bytes=17 * MIB)
    length, names = 260 * KIB, [str(number) for number in range(64)]
    data = noise(len(names) * length)
    classes = itertools.cycle(["real-time", "best-effort", "idle"])
    options = [f"--client={name}:class={next(classes)},weight={1 + 15 * int(name)}"
               for name in names]
    with vhost.serve(lamina, *image.arguments, "--memory=4M", *options) as server, \
            vhost.Disk(server.vhost_path) as disk, contextlib.ExitStack() as stack:
        def write(name, client):
            start = int(name) * length
            client.do(wire.write(start, data[start:start + length]), wire.flush())

        clients = [stack.enter_context(connect(server, name.encode())) for name in names]
        read = disk.submit(vhost.header(vhost.Type.IN), MIB)
        with ThreadPoolExecutor(len(names)) as pool:
            list(pool.map(write, names, clients))
        assert read.wait() == vhost.OK
        assert_same(clients[0].read(0, len(data)), data)


@pytest.mark.parametrize("driver, name", [
    (Nbd, "nbd"), (Fuse, "fuse"), (Vhost, "vhost-user"),
    pytest.param(Ublk, "ublk", marks=pytest.mark.kernel)])
def test_each_export_is_a_client(lamina, request, driver, name):
    data = noise(MIB)
    export = driver(lamina, request)
    with export.serve([*make_luks().arguments, f"--client={name}:class=idle,bandwidth=50M"]):
        export.write(512, data)
        export.zero(1024, 512)
        assert_same(export.read(512, MIB), data[:512] + bytes(512) + data[1024:])
