"""A socket that has no permissions admits only the server's own user, and root."""

import contextlib
import os
import pwd
import signal
import socket
import struct

import pytest

from harness import wire
from harness.exports import ACTIVATE
from harness.images import SIZE_BYTES, make_raw
from harness.tools import TIME_LIMIT_SECONDS, freeze, require

STRANGER = 54321

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as several users")


@contextlib.contextmanager
def acting_as(user):
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)


def is_greeted(user, family, address):
    with acting_as(user), socket.socket(family) as client:
        client.settimeout(TIME_LIMIT_SECONDS)
        client.connect(address)
        return client.recv(16, socket.MSG_WAITALL) == wire.GREETING


def admitted(family, address):
    users = {"root": 0, "own": pwd.getpwnam("nobody").pw_uid, "stranger": STRANGER}
    return {name for name, user in users.items() if is_greeted(user, family, address)}


@as_root
@pytest.mark.parametrize("options, expected", [([], {"root", "own"}),
                                               (["--insecure"], {"root", "own", "stranger"})])
def test_listen_admits_strangers_only_if_insecure(lamina, options, expected):
    with lamina.serve(*make_raw().arguments, *options, tcp=True) as server:
        host, port = server.address
        assert admitted(socket.AF_INET, (host, port)) == expected
        assert admitted(socket.AF_INET6, (f"::ffff:{host}", port)) == expected
        assert server.stderr.count("other users") == (0 if options else 1)


@as_root
@pytest.mark.parametrize("family, address", [
    (socket.AF_INET, ("127.0.0.2", 0)), (socket.AF_INET6, ("::1", 0)),
    (socket.AF_INET6, ("::ffff:127.0.0.1", 0)), (socket.AF_UNIX, "")],
    ids=["ipv4", "ipv6", "mapped", "abstract"])
def test_inherited_socket_admits_no_stranger(lamina, family, address):
    with socket.socket(family) as listener:
        try:
            listener.bind(address)
        except OSError as error:
            pytest.skip(f"this machine lacks the address: {error}")
        listener.listen()
        process = lamina.popen("serve", *make_raw().arguments, wrapper=ACTIVATE, stdin=listener)
        assert admitted(family, listener.getsockname()) == {"root", "own"}
    process.terminate()
    assert process.wait() == 0


@as_root
def test_stranger_who_has_closed_already_does_not_pass_for_root(lamina):
    """The kernel gives the remains of a closed socket the user 0."""
    image = make_raw()
    with lamina.serve(*image.arguments, tcp=True) as server:
        freeze(server.process)
        with acting_as(STRANGER), socket.create_connection(server.address) as client:
            client.sendall(struct.pack(">I8sII", wire.FIXED_NEWSTYLE, b"IHAVEOPT",
                                       wire.Option.EXPORT_NAME, 0)
                           + struct.pack(">IHHQQI", wire.REQUEST_MAGIC, 0, wire.Command.WRITE,
                                         1, 0, 1) + b"x")
        server.process.send_signal(signal.SIGCONT)
        assert server.is_ready()
        server.wait_until_idle(0.05)
    assert image.path.read_bytes() == bytes(SIZE_BYTES)


def test_server_that_could_not_tell_users_apart_does_not_start(lamina):
    """In a user namespace with no map, everyone is nobody."""
    result = lamina.run("serve", *make_raw().arguments, "--listen", "127.0.0.1:0", "--run", "true",
                        wrapper=[require("unshare"), "--user"], status=4)
    assert "cannot keep other users out" in result.stderr
