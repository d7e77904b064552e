"""`serve --control`, `stats` and `top`."""

import contextlib
import json
import os
import re
import signal
import socket
import stat
import threading
import time
from pathlib import Path

import pytest

from harness import KIB, MIB, wire
from harness.exports import Fuse, Nbd, Vhost
from harness.images import make_luks, make_raw
from harness.new_vdo import BLOCK, NewVdo, distinct_blocks
from harness.refusal import UNSUPPORTED, USAGE, refused
from harness.stores import NbdStore
from harness.terminal import Terminal
from harness.tools import freeze, noise, wait_until
from harness.verity import make_verified, ruin

CONTROL = ["--control", "control.sock"]
ODD_NAME = os.fsdecode(b'a"b\\c\n\x1b[2J\xff\xe6\x97\xa5}')
LEAVES_THE_SCREEN = "\x1b[?1049l"


def stats(lamina, interval=0):
    return json.loads(lamina.run("stats", *CONTROL, "--json", "--interval", interval).text)


def counts(meter, op):
    return meter[op]["requests"], meter[op]["bytes"], meter[op]["errors"]


def metrics(lamina):
    """Checks the exposition format, and returns each series' value."""
    label = r'[a-z]+="(?:[^"\\\n]|\\[\\"n])*"'
    series, families = {}, []
    for line in lamina.run("stats", *CONTROL, "--prometheus", "--interval=0").text.splitlines():
        if match := re.fullmatch(r"# TYPE (lamina_[a-z_]+) (counter|gauge|histogram)", line):
            assert match[1] not in families
            assert match[1].endswith("_total") == (match[2] == "counter")
            families.append(match[1])
        elif not line.startswith("# HELP "):
            key, _, value = line.rpartition(" ")
            assert re.fullmatch(rf"{families[-1]}(_bucket|_sum|_count)?({{{label}(,{label})*}})?",
                                key)
            assert key not in series
            series[key] = float(value)
    return series


@contextlib.contextmanager
def loaded(server, *requests, pause_seconds=0):
    """Sends the requests again and again."""
    stop = threading.Event()

    def repeat():
        while not stop.wait(pause_seconds):
            client.do(*requests)

    with wire.connect(server) as client:
        thread = threading.Thread(target=repeat)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


def await_bottleneck(lamina, expected):
    def has_it():
        report = stats(lamina, 0.1)
        print(report["reason"])
        return report["bottleneck"] == expected and "idle" not in report["reason"] and report

    return wait_until(has_it, f"the bottleneck to be {expected}")


@pytest.fixture
def slow_disk(lamina, cleanup):
    store = NbdStore(cleanup, "--filter=delay", "rdelay=30ms")
    return [store.add(bytes(4 * MIB)).name, "--stack", "raw"]


@pytest.mark.datapath
def test_every_level_counts_what_passed_through_it(lamina):
    image = make_luks(sector_bytes=4096)
    with lamina.serve(*image.arguments, *CONTROL) as server, wire.connect(server) as client:
        assert stat.S_IMODE(os.stat("control.sock").st_mode) == 0o600
        header = stats(lamina)["stores"][0]["read"]
        with loaded(server, wire.read(0, MIB)):
            stats(lamina)
        before = stats(lamina)
        client.do(wire.write(0, noise(MIB)), *[wire.write(MIB, noise(4 * KIB))] * 9)
        client.do(wire.flush())
        report = stats(lamina)
        series = metrics(lamina)
        text = lamina.run("stats", *CONTROL, "--interval=0").text
    assert not Path("control.sock").exists()

    [client], [layer], [store] = report["clients"], report["layers"], report["stores"]
    assert (client["name"], layer["kind"], store["kind"]) == ("nbd", "crypt", "file")
    assert counts(client, "write") == counts(layer, "write") == (10, MIB + 36 * KIB, 0)
    assert counts(store, "write") == (8 + 9, MIB + 36 * KIB, 0)
    assert counts(store, "flush") == (1, 0, 0)
    assert store["read"]["bytes"] - header["bytes"] == client["read"]["bytes"]
    assert 0 < client["write"]["working"]["mean_ns"] <= client["write"]["latency"]["mean_ns"]
    assert client["discard"]["latency"] is None
    assert sum(worker["tasks_handed_off"] for worker in report["workers"]) > sum(
        worker["tasks_handed_off"] for worker in before["workers"])
    assert report["memory"]["exports"]["limit_bytes"] == 192 * MIB
    assert series['lamina_client_bytes_total{client="nbd",op="write"}'] == MIB + 36 * KIB
    assert series['lamina_client_latency_seconds_bucket{client="nbd",op="flush",le="+Inf"}'] == 1
    assert re.search(r"^ +write .* 10 +1\.0M +0 ", text, re.MULTILINE)


def test_verity_counts_its_cache_repairs_and_failures(lamina):
    image = make_verified(roots=2)
    ruin("data", 0, *range(101, 121, 2))
    with lamina.serve(*image.arguments, *CONTROL) as server, wire.connect(server) as client:
        for block in (0, 1, 2):
            client.read(block * BLOCK, BLOCK)
        assert client.ask(wire.read(101 * BLOCK, BLOCK)).error
        report = stats(lamina)
        text = lamina.run("stats", *CONTROL, "--interval=0").text
    [layer] = report["layers"]
    assert [layer[key] for key in ("cache_hits", "cache_misses", "repaired_blocks",
                                   "failed_blocks")] == [3, 2, 1, 1]
    assert counts(report["clients"][0], "read") == (4, 3 * BLOCK, 1)
    assert [store["name"] for store in report["stores"]] == ["data", "hash", "fec"]
    assert "60.0% hits; blocks repaired 1, failed 1" in text


def test_vdo_space_is_what_info_says_after_a_stop(lamina):
    volume = NewVdo(lamina, "--size", "1G")
    with lamina.serve(*volume.arguments, *CONTROL) as server, wire.connect(server) as client:
        for request in (wire.write(0, noise(MIB)), wire.write(MIB, noise(MIB)),
                        wire.write(64 * MIB, distinct_blocks(range(100))),
                        wire.write(128 * MIB, noise(MIB, 1)), wire.flush(),
                        wire.trim(128 * MIB, MIB // 2), wire.write(0, noise(BLOCK, 2))):
            client.do(request)
        [live] = stats(lamina)["layers"]
    with lamina.serve(*volume.arguments, *CONTROL, "--read-only"):
        [read_only] = stats(lamina)["layers"]
    info = volume.info()
    expected = {"logical_used_bytes": info["logical_blocks_used"] * BLOCK,
                "data_used_bytes": info["data_blocks_used"] * BLOCK,
                "overhead_bytes": info["overhead_blocks_used"] * BLOCK,
                **{key: info[key] for key in ("physical_bytes", "free_bytes", "saved_bytes")}}
    assert expected["saved_bytes"] > MIB
    assert {key: live[key] for key in expected} == expected
    assert {key: read_only[key] for key in expected} == expected


@pytest.mark.parametrize("memory, expected", [("256M", "store"), ("4M", "memory")])
def test_slow_store_is_the_bottleneck_unless_memory_starves_it(lamina, slow_disk, memory, expected):
    with lamina.serve(*slow_disk, *CONTROL, "--memory", memory) as server, \
            loaded(server, *[wire.read(0, 128 * KIB)] * 32):
        report = await_bottleneck(lamina, expected)
    assert (max(worker["short_of_memory_ns"] for worker in report["workers"]) > 0) == (
        expected == "memory")


def test_slow_cipher_makes_the_cpu_the_bottleneck(lamina):
    image = make_luks(cipher="aes-cbc-essiv:sha256")
    with lamina.serve(*image.arguments, *CONTROL, "--threads=1") as server, \
            loaded(server, *[wire.zero(0, 4 * MIB)] * 4):
        await_bottleneck(lamina, "cpu")


def test_client_that_pauses_is_the_bottleneck_of_a_slow_store(lamina, slow_disk):
    with lamina.serve(*slow_disk, *CONTROL) as server:
        with loaded(server, wire.read(0, 4 * KIB), pause_seconds=0.07):
            await_bottleneck(lamina, "client")
            wait_until(lambda: stats(lamina)["clients"][0]["read"]["requests"], "a read")
        assert stats(lamina)["clients"][0]["read"]["working"]["mean_ns"] >= 30e6


def test_limit_of_a_client_is_its_waiting_and_the_bottleneck(lamina):
    with lamina.serve(*make_raw().arguments, *CONTROL, "--client=nbd:iops=200",
                      "--client=other") as server, loaded(server, *[wire.read(0, 4 * KIB)] * 16):
        wait_until(lambda: "Bottleneck: client nbd (held back" in lamina.run(
            "stats", *CONTROL, "--interval=0.1").text, "the limit to show")
        report = stats(lamina)
    limited, other = report["clients"]
    assert (limited["name"], other["name"], other["read"]["requests"]) == ("nbd", "other", 0)
    assert limited["read"]["waiting"]["mean_ns"] > limited["read"]["working"]["mean_ns"]


@pytest.mark.datapath
def test_table_and_each_of_its_files_are_counted(lamina):
    make_raw("a"), make_raw("b")
    Path("table").write_text("0 1024 striped 2 8 a 0 b 0\n1024 8 error\n")
    with lamina.serve("--table=table", *CONTROL) as server, wire.connect(server) as client:
        client.do(*[wire.write(0, noise(64 * KIB))] * 4)
        assert client.ask(wire.write(512 * KIB, noise(512))).error
        report = stats(lamina)
    assert [(layer["kind"], *counts(layer, "write")) for layer in report["layers"]] == [
        ("table", 5, 256 * KIB, 1)]
    assert [counts(store, "write") for store in report["stores"]] == [(32, 128 * KIB, 0)] * 2


@pytest.mark.parametrize("name, export", [("nbd", Nbd), ("fuse", Fuse), ("vhost-user", Vhost)])
def test_export_is_counted_down_to_a_remote_store(request, lamina, name, export):
    driver, image = export(lamina, request), make_luks()
    with contextlib.ExitStack() as cleanup:
        remote = NbdStore(cleanup).add(bytes(MIB) + image.path.read_bytes())
        with driver.serve([remote.name, "--stack=offset=1M,luks", *image.options, *CONTROL]):
            driver.write(4 * KIB, noise(8 * KIB))
            report = stats(lamina)
    meters = [*report["stores"], *report["layers"], *report["clients"]]
    assert [meter.get("kind", meter["name"]) for meter in meters] == [
        "nbd", "linear", "crypt", name]
    assert [counts(meter, "write") for meter in meters] == [(1, 8 * KIB, 0)] * 4
    waits_ns = [meter["write"]["waiting"]["mean_ns"] for meter in meters]
    assert waits_ns == sorted(waits_ns) and waits_ns[0] > 0


def test_command_of_run_can_ask_the_confined_server(lamina):
    result = lamina.run("serve", *make_raw().arguments, *CONTROL, "--run",
                        f"{lamina.program} stats --control control.sock --json --interval 0")
    assert [client["name"] for client in json.loads(result.text)["clients"]] == ["nbd"]
    assert not Path("control.sock").exists()


@pytest.mark.untrusted
def test_name_stays_text_in_every_format(lamina):
    make_raw(ODD_NAME)
    with lamina.serve(ODD_NAME, "--stack=raw", *CONTROL):
        assert stats(lamina)["stores"][0]["name"] == 'a"b\\c\n\x1b[2J\ufffd日}'
        assert (r'lamina_store_requests_in_flight{id="0",kind="file",'
                r'name="a\"b\\c\\x0a\\x1b[2J\\xff日}"}') in metrics(lamina)
        assert r'file a"b\c\x0a\x1b[2J\xff日} ' in lamina.run("stats", *CONTROL, "--interval=0").text
        with Terminal(lamina, "top", *CONTROL, columns=200, env={"TERM": "xterm"}) as terminal:
            terminal.expect(r'a"b\c\x0a\x1b[2J\xff日}')


@pytest.mark.untrusted
def test_idle_and_rude_peers_keep_nobody_out(lamina):
    with lamina.serve(*make_raw().arguments, *CONTROL) as server, contextlib.ExitStack() as peers:
        descriptors = len(os.listdir(f"/proc/{server.process.pid}/fd"))
        for number in range(150):
            peer = peers.enter_context(socket.socket(socket.AF_UNIX))
            peer.connect("control.sock")
            with contextlib.suppress(ConnectionError):
                peer.send([b"", b"sta", b"stats 1\n", noise(4 * KIB)][number % 4])
            if number % 5 == 0:
                peer.close()
        with wire.connect(server) as client:
            client.read(0, 512)
        assert counts(stats(lamina)["clients"][0], "read") == (1, 512, 0)
        assert len(os.listdir(f"/proc/{server.process.pid}/fd")) <= descriptors + 32 + 1


@pytest.mark.unsanitized
def test_control_socket_lets_the_server_sleep(lamina):
    with lamina.serve(*make_raw().arguments, *CONTROL) as server:
        stats(lamina)
        server.wait_until_idle(0.1)


def test_mistakes_are_named(lamina):
    image = make_raw()
    refused(lamina, USAGE, "--control is missing", "stats")
    refused(lamina, USAGE, "not both", "stats", *CONTROL, "--json", "--prometheus")
    refused(lamina, USAGE, "number of seconds", "stats", *CONTROL, "--interval=nan")
    refused(lamina, USAGE, "needs a terminal", "top", *CONTROL)
    refused(lamina, USAGE, "not a socket", "serve", *image.arguments, "--run=true", "--control",
            image.path)
    refused(lamina, UNSUPPORTED, "no server is listening", "stats", *CONTROL)
    others = ["--admin", "admin.sock", "--vhost-user", "vhost.sock"]
    with lamina.serve(*image.arguments, *CONTROL, *others) as server:
        for kind in ("dumb", "unheard-of"):
            with Terminal(lamina, "top", *CONTROL, env={"TERM": kind}) as terminal:
                assert terminal.wait() == UNSUPPORTED
                assert "set TERM" in terminal.shown and terminal.echoes
        wait_until(Path("vhost.sock").exists, "the vhost-user socket")
        for other in server.address, "admin.sock", "vhost.sock":
            refused(lamina, UNSUPPORTED, "control socket", "stats", "--control", other)


@pytest.mark.parametrize("way_out, status", [
    ("q", 0), ("\x03", -signal.SIGINT), (signal.SIGTERM, -signal.SIGTERM), ("server", UNSUPPORTED),
    ("frozen", 0),
])
def test_top_restores_the_terminal(lamina, way_out, status):
    with lamina.serve(*make_raw().arguments, *CONTROL) as server, \
            Terminal(lamina, "top", *CONTROL, "--interval=0.1", env={"TERM": "xterm"}) as terminal:
        terminal.expect("Bottleneck: client")
        assert not terminal.echoes
        if way_out == "server":
            server.stop()
            terminal.expect("has stopped")
        elif way_out == "frozen":
            freeze(server.process)
            time.sleep(0.2)
            terminal.type(b"q")
        elif isinstance(way_out, str):
            terminal.type(way_out.encode())
        else:
            terminal.process.send_signal(way_out)
        assert terminal.wait() == status
        server.process.send_signal(signal.SIGCONT)
        assert terminal.echoes and LEAVES_THE_SCREEN in terminal.shown


def test_top_scrolls_to_the_last_of_many_workers(lamina):
    with lamina.serve(*make_raw().arguments, *CONTROL, "--threads=40"), \
            Terminal(lamina, "top", *CONTROL, env={"TERM": "vt100"}) as terminal:
        terminal.expect("1-20 of 47")
        terminal.type(b"  ")
        terminal.expect("39")
