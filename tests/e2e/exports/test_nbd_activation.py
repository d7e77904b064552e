"""Socket activation: the server is handed sockets that listen already."""

import socket
import subprocess
from pathlib import Path

import pytest

from harness.exports import ACTIVATE
from harness.images import SIZE_BYTES, make_luks, make_raw
from harness.tools import assert_same, noise, tool, wait_until


def test_nbdcopy_starts_a_server_to_write_and_another_to_read(lamina):
    image = make_luks()
    Path("in").write_bytes(noise(SIZE_BYTES))
    server = ["[", lamina.program, "serve", *image.arguments, "]"]
    assert tool("nbdcopy", "--", "in", *server).stderr == ""
    assert tool("nbdcopy", "--", *server, "out").stderr == ""
    assert_same(Path("out").read_bytes(), noise(SIZE_BYTES))


def test_a_tool_that_fails_leaves_no_server_behind(lamina):
    image = make_raw()
    Path("too long").write_bytes(bytes(2 * SIZE_BYTES))
    server = ["[", "sh", "-c", 'exec "$@" >log 2>&1', "sh", lamina.program, "serve",
              *image.arguments, "]"]
    assert "smaller" in tool("nbdcopy", "--", "too long", *server, status=1).stderr
    wait_until(lambda: not tool(lamina.program, "info", *image.arguments, status=None).returncode,
               "the image to be free")


def test_an_inherited_tcp_socket_serves_one_client_after_another(lamina):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = lamina.popen("serve", *make_raw().arguments, wrapper=ACTIVATE, stdin=listener)
        for _ in range(2):
            assert int(tool("nbdinfo", "--size", "nbd://%s:%d" % listener.getsockname()).stdout) \
                == SIZE_BYTES
    process.terminate()
    assert process.wait() == 0


def test_an_inherited_socket_that_virtual_machines_reach_needs_tls(lamina):
    try:
        listener = socket.create_server((socket.VMADDR_CID_ANY, socket.VMADDR_PORT_ANY),
                                        family=socket.AF_VSOCK)
    except OSError as error:
        pytest.skip(f"this kernel has no vsock: {error}")
    with listener:
        result = lamina.run("serve", *make_raw().arguments, wrapper=ACTIVATE, stdin=listener,
                            status=1)
    assert "--insecure" in result.stderr


def test_a_descriptor_that_does_not_listen_is_refused(lamina):
    result = lamina.run("serve", *make_raw().arguments, wrapper=ACTIVATE,
                        stdin=subprocess.DEVNULL, status=1)
    assert "not a listening stream socket" in result.stderr


def test_sockets_meant_for_another_process_are_ignored(lamina):
    result = lamina.run("serve", *make_raw().arguments, status=1,
                        env={"LISTEN_PID": "1", "LISTEN_FDS": "1"})
    assert "needs an export" in result.stderr
