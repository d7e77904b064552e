"""At the chief limits the job is done; past them, refused. Both under caps on memory and time."""

import contextlib
import resource
import struct
from pathlib import Path

import pytest

from harness import GIB, MIB, wire
from harness.images import make_luks, make_raw, make_sparse
from harness.luks import edit_metadata
from harness.refusal import DAMAGED, MEMORY, UNSUPPORTED, USAGE
from harness.tools import patch, require, wait_until

pytestmark = pytest.mark.unsanitized

TWO = ["--threads", "2"]  # Stacks count as data.


@pytest.fixture
def caps():
    """Five seconds of CPU, and 256 MiB of memory that can be written."""
    return [require("prlimit"), "--cpu=5", f"--data={256 * MIB}"]


@pytest.fixture
def capped(lamina, caps):
    def run(*arguments, status=0, cause=""):
        result = lamina.run(*arguments, *TWO, wrapper=caps, status=status)
        assert cause in result.stderr and result.stderr.count("\n") == bool(status)
        return result
    return run


def test_request_size(lamina, caps):
    image = make_raw(size_bytes=8 * GIB)
    with lamina.serve(*image.arguments, *TWO, wrapper=caps) as server, \
            wire.connect(server) as client:
        for request in wire.read(0, 32 * MIB + 1), wire.read(0, 4 * GIB - 1), \
                wire.write(0, b"x" * (32 * MIB + 1)):
            assert client.ask(request).error == wire.Error.EINVAL
        assert client.read(0, 32 * MIB) == bytes(32 * MIB)


def test_connections(lamina, caps, cleanup):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    cleanup.callback(resource.setrlimit, resource.RLIMIT_NOFILE, before)
    resource.setrlimit(resource.RLIMIT_NOFILE, (2048, before[1]))

    def connect():
        with contextlib.suppress(ConnectionError):
            return cleanup.enter_context(wire.connect(server))

    # The usual soft limit on descriptors must not get in the way.
    with lamina.serve(*make_raw().arguments, *TWO, wrapper=[*caps, "--nofile=1024:"]) as server:
        clients = [wait_until(connect, "room for a client") for _ in range(1000)]
        assert not connect()
        assert "1000" in server.stderr
        assert all(client.read(0, 512) == bytes(512) for client in clients)
        clients[0].socket.close()
        wait_until(connect, "room for a client")


@pytest.mark.parametrize("count, status", [(200_000, 0), (200_001, USAGE)])
def test_table_lines(capped, count, status):
    make_sparse("disk", 512)
    Path("table").write_text("".join(f"{start} 1 linear disk 0\n" for start in range(count)))
    capped("read", "--table", "table", "--output", "/dev/null", status=status,
           cause="200000" if status else "")


def test_table_text(capped):
    capped("read", "--table", "/dev/zero", status=USAGE, cause="limit is 16M")


@pytest.mark.parametrize("depth, status", [(32, 0), (33, USAGE), (100_000, USAGE)])
def test_table_depth(capped, depth, status):
    Path("t0").write_bytes(b"x" * 512)
    Path("table").write_text("".join(f"t{n + 1}: 0 1 linear t{n} 0\n" for n in range(depth)))
    result = capped("read", "--table", "table", status=status,
                    cause="limit is 32" if status else "")
    assert result.stdout == (b"" if status else b"x" * 512)


def test_stack_depth(capped):
    Path("disk").write_bytes(b"0123456789")
    assert capped("read", "disk", "--stack", ",".join(["offset=1B"] * 8)).stdout == b"89"
    capped("read", "disk", "--stack", ",".join(["offset=1B"] * 9), status=USAGE,
           cause="limit is 8")


def test_luks2_header_size(capped):
    image = make_luks(size_bytes=64 * GIB)
    with edit_metadata(image.path) as metadata:
        metadata["config"]["keyslots_size"] = str(32 * GIB)
        metadata["segments"]["0"]["offset"] = str(33 * GIB)
    capped("read", *image.arguments, status=DAMAGED, cause="header")


def test_luks2_metadata_size(capped):
    image = make_luks(size_bytes=64 * GIB)
    for copy in 0, 16384:
        patch(image.path, copy + 8, struct.pack(">Q", 32 * GIB))
    capped("read", *image.arguments, status=DAMAGED, cause="header")


def test_luks1_keyslot_size(capped):
    image = make_luks(type="luks1", size_bytes=512 * GIB)
    patch(image.path, 104, struct.pack(">I", 2**29 + 4096))  # The data's offset.
    patch(image.path, 252, struct.pack(">I", 2**31))  # The first keyslot's stripes.
    capped("read", *image.arguments, status=DAMAGED, cause="header")


@pytest.mark.parametrize("kib", [2**19, 2**22, 2**31 - 1])
def test_argon2_memory(capped, kib):
    image = make_luks(pbkdf="argon2id")
    with edit_metadata(image.path) as metadata:
        metadata["keyslots"]["0"]["kdf"]["memory"] = kib
    capped("read", *image.arguments, status=MEMORY, cause="Argon2 needs")


def test_key_file_size(capped):
    capped("read", make_luks().path, "--key-file", "/dev/zero", status=USAGE, cause="8 MiB")


@pytest.mark.parametrize("start", ["", "x"])
def test_longest_path_leaves_room_for_the_cause(capped, start):
    path = start + ("é" * 100 + "/") * 20 + "disk"
    Path("table").write_text(f"0 8 linear {path} 0\n")
    for words in [path], ["--table", "table"]:
        result = capped("read", *words, status=UNSUPPORTED, cause="/disk: No such file")
        assert "cannot open" in result.stderr and "é...é" in result.stderr


def test_threads(lamina, caps):
    result = lamina.run("read", *make_raw().arguments, "--threads=1025", wrapper=caps, status=USAGE)
    assert "1024" in result.stderr
