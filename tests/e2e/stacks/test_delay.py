"""The delay target: where each kind of request goes, and which are held."""

import json
import signal
from pathlib import Path

import pytest

from harness import KIB, wire
from harness.faults import SyncSpy
from harness.images import Image
from harness.refusal import DAMAGED, USAGE, refused
from harness.tools import assert_same, noise

SIZE = 512 * KIB
HOUR = 3_600_000


def table(arguments):
    for name in "abc":
        Path(name).write_bytes(noise(2 * SIZE, name))
    Path("table").write_text(f"0 {SIZE // 512} delay {arguments}\n")
    return ["--table", "table"]


@pytest.mark.datapath
@pytest.mark.parametrize("arguments, written, start", [
    ("a 3 1", "a", 3), ("a 3 0 b 5 1", "b", 5), ("a 3 1 b 5 0 c 7 1", "b", 5)])
def test_reads_and_writes_go_to_their_own_places(lamina, arguments, written, start):
    volume, data = table(arguments), noise(SIZE - KIB) + bytes(KIB)
    expected = {name: bytearray(Path(name).read_bytes()) for name in "abc"}
    assert_same(lamina.run("read", *volume).stdout, expected["a"][3 * 512:][:SIZE])
    with lamina.serve(*volume) as server, wire.connect(server) as client:
        client.do(wire.write(0, data[:100]), wire.write(100, data[100:-KIB]),
                  wire.zero(SIZE - KIB, KIB))
    expected[written][start * 512:start * 512 + SIZE] = data
    for name in "abc":
        assert_same(Path(name).read_bytes(), expected[name])
    assert f"delay {arguments}\n" in lamina.run("table", *volume).text.replace("./", "")


@pytest.mark.parametrize("delays, held, free", [
    ((HOUR, 0), wire.read(0, 512), wire.write(512, b"x")),
    ((0, HOUR), wire.write(512, b"x"), wire.read(0, 512)),
    ((0, HOUR), wire.flush(), wire.read(0, 512)),
    ((0, 0, HOUR), wire.flush(), wire.write(512, b"x"))])
def test_held_request_is_overtaken(lamina, delays, held, free):
    volume = table(" ".join(f"a 0 {delay}" for delay in delays))
    with lamina.serve(*volume, status=-signal.SIGKILL) as server, wire.connect(server) as client:
        client.send(held)
        for _ in range(20):
            reply = client.ask(free)
            assert reply.request is free and not reply.error
        server.process.kill()


@pytest.mark.parametrize("arguments", ["a 0 0 b 0 1", "a 0 0 b 0 1 c 0 1"])
def test_flush_makes_writes_durable(lamina, sync_spy_library, arguments):
    volume = table(arguments)
    spy = SyncSpy(sync_spy_library, Image(Path("b"), 0, []))
    with lamina.serve(*volume, env=spy.env) as server, wire.connect(server) as client:
        client.do(wire.write(0, b"kept"))
        client.do(wire.flush())
        assert spy.durable.path.read_bytes()[:4] == b"kept"


def test_info_shows_the_delays(lamina):
    [layer] = json.loads(lamina.run("info", *table("a 0 1 b 0 2"), "--json").text)["layers"]
    assert [layer[f"{kind}_delay_ms"] for kind in ("read", "write", "flush")] == [1, 2, 2]


@pytest.mark.parametrize("arguments, status, cause", [
    ("a 0 1 b", USAGE, "line 1: delay: it takes 3, 6 or 9 arguments, not 4"),
    ("a 0 4294967296", USAGE, "delay"), ("a 0 0 b 1025 0", DAMAGED, "too small")])
def test_bad_line_is_refused(lamina, arguments, status, cause):
    refused(lamina, status, cause, "read", *table(arguments))
