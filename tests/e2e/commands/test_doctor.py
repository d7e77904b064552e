"""`lamina doctor` on recordings of made-up hosts, and on this one."""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.faults import forbid_io_uring
from harness.recording import CPU, QUEUES, SCOPE, USER_PROCESS, Host, commands, reports
from harness.refusal import UNSUPPORTED, USAGE, refused
from harness.tools import noise

NO, UNKNOWN, EXPOSED, SEEN = "not_affected", "unknown", "exposed", "seen"
RELEASE = "proc/sys/kernel/osrelease"
NO_THREADS = {"proc/2": None, "later/proc/2": None}


@pytest.fixture
def tmp_path(monkeypatch):
    """In memory: on a disk, making and removing the recordings takes most of the time."""
    with tempfile.TemporaryDirectory(prefix="lamina-", dir="/dev/shm") as folder:
        monkeypatch.chdir(folder)
        yield Path(folder)


def replay(lamina, folder):
    return lamina.run("doctor", "--json", "--replay", folder).text


def check(lamina, name, host, verdict, words):
    report = reports(replay(lamina, host.write()))[name]
    assert report["verdict"] == verdict, report
    assert words in json.dumps(report).replace('\\"', '"')
    assert report["unread"] if verdict == UNKNOWN else report["evidence"]
    assert verdict == UNKNOWN or bool(report["remedies"]) == (verdict != NO)


def stranded(**options):
    return Host(pod=1, **options).device("crypt")


def kcryptd(host, *cpus, busy=90, wait_ms=500):
    for cpu in cpus:
        host.thread(f"kworker/u9:{cpu}+kcryptd-254:0-1", busy, cpu, wait_ms, runs=50)
    return host


@pytest.mark.parametrize("host, verdict, words", [
    (stranded(), EXPOSED, f"echo system > /{SCOPE}"),
    (stranded(scope="cache_shard"), EXPOSED, "sockets=1,cores=4"),
    (Host(pod=2).device("crypt"), EXPOSED, "at most 2 of the 4"),
    (Host(cpus=6, pod=3).device("crypt"), NO, "at most 3 of the 6"),
    (Host(cpus=2).device("crypt"), NO, "at most 2 of the 2"),
    (Host(cpus=1).device("crypt"), NO, "one CPU"),
    (Host(scope="cpu").device("crypt"), EXPOSED, "scope cpu"),
    (stranded(scope="system"), NO, "4 of the 4"),
    (stranded(scope="numa"), NO, "4 of the 4"),
    (Host(pod=1).device("linear"), NO, "One would be exposed"),
    (stranded(release="6.5.13", scope=None), NO, "no affinity scopes"),
    (stranded(release="6.6.0", scope=None), UNKNOWN, SCOPE),
    (stranded(release="5.14.0-503.el9.x86_64"), EXPOSED, "scope cache"),
    (stranded(scope="galaxy"), UNKNOWN, SCOPE),
    (stranded().set({f"{CPU}/cpu2": None}), UNKNOWN, "cpu2/cache"),
    # A device's own scope outranks the default, and its queue gives it away without a UUID.
    (Host(pod=1).device("crypt", scope="system"), NO, "4 of the 4"),
    (Host(pod=1, scope="system").device(None, scope="cache"), EXPOSED,
     f"echo system > /{QUEUES}/kcryptd-254:0-1/affinity_scope"),
    (Host(pod=1).device("crypt", scope="default (cache)"), EXPOSED, f"> /{SCOPE}"),
    (Host(pod=1).device(None).thread("kworker/R-kcryp"), EXPOSED, "known only by its threads"),
    (Host(pod=1).device(None).thread("kcryptd", flags=USER_PROCESS), NO, "No device"),
    (Host(pod=1).device(None).set(NO_THREADS), UNKNOWN, "hidepid"),
    (Host(pod=1).device(None, table="crypt same_cpu_crypt"), NO, "same_cpu_crypt"),
    (Host(pod=1).device(None, table="crypt no_read_workqueue no_write_workqueue"), NO, "bypass"),
    (Host("6.8.0-45-generic", pod=1).device(
        None, table="crypt no_read_workqueue no_write_workqueue"), EXPOSED, "in an interrupt"),
    (Host(pod=1).device(None, table="crypt no_read_workqueue"), EXPOSED, "scope cache"),
    (kcryptd(stranded(), 2), SEEN, "in the pod of CPU 2"),
    (kcryptd(stranded(), 0, 1, 2, busy=30), EXPOSED, "33% of that"),
    (kcryptd(stranded(), 2, 2, 2), EXPOSED, "used 2.7 CPUs"),  # They cannot have stayed there.
    (kcryptd(stranded(), 2, busy=10, wait_ms=2000), EXPOSED, "used 0.1 CPUs"),
    (kcryptd(stranded(), 2, busy=70, wait_ms=300), EXPOSED, "0.3 of its"),  # One at a time.
    (kcryptd(stranded(), 2).idle(0), EXPOSED, "0.0 CPUs were idle"),
    (kcryptd(stranded(), 2).set({"later": None}), EXPOSED, "/later/proc/uptime"),
])
def test_sockets(lamina, host, verdict, words):
    check(lamina, "sockets", host, verdict, words)


def large(release="5.10.66", cpus=16):
    return Host(release, cpus, scope=None).device("crypt")


def test_budget_at_each_version_boundary(lamina):
    folder = large().write()
    for verdict, releases in [
        (NO, "4.9.337 4.14.35 4.14.247 4.15.18 4.16.3 4.19.207 5.4.148 5.10.67 5.13.19 5.14.6"),
        (NO, "5.15.0-rc1 5.15.0-91-generic 6.1.0-18-amd64 7.0 5.14.21-150500.55-default"),
        (EXPOSED, "4.14.36 4.14.246 4.16.4 4.17.0 4.19.206 4.20.17 5.4.147 5.10.0 5.10.66+"),
        (EXPOSED, "5.12.19-arch1-1 5.13.18 5.14.5"),
        (UNKNOWN, "5.10.0-8-amd64 5.4.0-90-generic 4.18.0-553.el8_10.x86_64 5.3.18-59-default"),
        (UNKNOWN, "5.14.0-427.el9.x86_64 linux 5 5. 5.10.99999999999999999999999"),
    ]:
        for release in releases.split():
            (folder / RELEASE).write_text(release)
            assert reports(replay(lamina, folder))["budget"]["verdict"] == verdict, release


def debian(version):
    return large("5.10.0-8-amd64").set(
        {"proc/sys/kernel/version": f"#1 SMP Debian {version} (2021-08-03)"})


def ubuntu(series, patch):
    return large(f"{series}.0-90-generic").set(
        {"proc/version_signature": f"Ubuntu {series}.0-90.101-generic {series}.{patch}"})


@pytest.mark.parametrize("host, verdict, words", [
    (debian("5.10.46-4"), EXPOSED, "Update to Linux 5.10.67"),
    (debian("5.10.70-1"), NO, "5.10.70 has the fix"),
    (debian("10.2.1-6"), UNKNOWN, "changelog"),
    (ubuntu("5.4", 147), EXPOSED, "5.4.147"),
    (ubuntu("5.4", 148), NO, "has the fix"),
    (ubuntu("4.15", 18), UNKNOWN, "distribution"),
    (large(cpus=15), NO, "fewer than 16"),
    (Host("5.10.66", 16), NO, "No device"),
    (kcryptd(large().memory(200), 0, 1, 2), SEEN, "__percpu_counter_sum"),
    (kcryptd(large().memory(150), 0, 1, 2), EXPOSED, "may have 200.0 MiB"),
    (kcryptd(large().memory(150).device("crypt"), 0, 1, 2), SEEN, "may have 100.0 MiB"),
    (kcryptd(large().memory(200), 0), EXPOSED, "0.9 of the 16"),
])
def test_budget(lamina, host, verdict, words):
    check(lamina, "budget", host, verdict, words)


@pytest.mark.parametrize("host, verdict, words", [
    (Host().device("linear"), NO, "No device"),
    (Host().device("vdo").thread("vdo0:reqQ"), NO, "look again under load"),
    (Host().device("vdo").thread("vdo0:reqQ", 99).set({"proc/2": None, "proc/3": None}), UNKNOWN,
     "threads"),
    (Host().device("vdo").thread("vdo0:reqQ", 40), NO, "40%"),
    (Host().device("vdo").thread("vdo0:reqQ", 97), SEEN, "logical 1 physical 1 hash 1"),
    (Host().device(None).thread("kvdo1:cpuQ0", 95).thread("kvdo1:cpuQ1").thread("kvdo2:cpuQ0"),
     SEEN, '"cpu 4"'),
    (Host().device("vdo").thread("dm_vdo0:journalQ", 99), SEEN, "more volumes"),
    (Host().device("vdo").set(NO_THREADS), UNKNOWN, "threads"),
])
def test_zones(lamina, host, verdict, words):
    check(lamina, "zones", host, verdict, words)


def phone(release="6.1.0-18-arm64", machine="aarch64"):
    return Host(release, scope=None, machine=machine).device("verity")


@pytest.mark.parametrize("host, verdict, words", [
    (phone(), EXPOSED, "6.3 or later"),
    (phone("6.2.16"), EXPOSED, "arm64"),
    (phone("6.3.0"), NO, "From Linux 6.3"),
    (phone(machine="x86_64"), NO, "only on arm64"),
    (phone(machine="x86_64").set({f"{CPU}/cpu0/cpu_capacity": 1024,
                                  f"{CPU}/cpu3/cpu_capacity": 400}), EXPOSED, "400 to 1024"),
    (phone().set({"proc/sys/kernel/arch": None}), UNKNOWN, "kernel/arch"),
    (phone().thread("kworker/3:1H-kverityd"), NO, "are bound"),
    (phone("?").thread("kworker/u8:2-kverityd"), EXPOSED, "are unbound"),
    (phone().thread("kworker/u8:2-kverityd", wait_ms=587, runs=50), SEEN, "11740 us"),
    (phone().thread("kworker/u8:2-kverityd", wait_ms=6, runs=50), EXPOSED, "120 us"),
    (Host("6.1.9", machine="aarch64").thread("kworker/u8:2-kverityd"), NO, "No device"),
])
def test_latency(lamina, host, verdict, words):
    check(lamina, "latency", host, verdict, words)


def on_bfq(release="5.16.0-rc5-00300-g9eaa88c7036e", **disk):
    return (Host(release, scope=None).disk("nvme0n1", "none [bfq]", **disk)
            .device("linear", on="nvme0n1p2").device("crypt", on="dm-0"))


@pytest.mark.parametrize("host, verdict, words", [
    (on_bfq(), EXPOSED, "echo none > /sys/block/nvme0n1/queue/scheduler"),
    (on_bfq("5.16.0-0.rc5.20211217git6441998e2e37.38.fc36.x86_64"), EXPOSED, "released kernel"),
    *[(on_bfq(release), NO, "Only snapshots")
      for release in ("5.16.0-rc4+", "5.16.0-rc6", "5.16.0", "5.16.5", "5.15.0-rc5")],
    (on_bfq().disk("nvme0n1").disk("sda", "[bfq]"), NO, "No disk"),
    (on_bfq().set({"sys/block/nvme0n1/queue": None, "sys/block/nvme0n1/dev": "259:0"}), UNKNOWN,
     "queue/scheduler"),
    (on_bfq("?"), UNKNOWN, "osrelease"),
    (on_bfq(iops=100, in_flight=3), SEEN, "100 requests a second"),
    (on_bfq(iops=100, in_flight=3, rotational=1), EXPOSED, "100 requests"),
    (on_bfq(iops=10000, in_flight=3), EXPOSED, "10000 requests"),
])
def test_delay(lamina, host, verdict, words):
    check(lamina, "delay", host, verdict, words)


def advice(lamina, host):
    return json.loads(replay(lamina, host.write()))["advice"]


def test_inline_options_are_suggested_only_where_they_are_safe_and_work(lamina):
    def both(release):
        return Host(release).device("crypt", table="crypt allow_discards").device(
            "verity", table="verity")

    crypt, verity = advice(lamina, both("6.9.0"))
    assert crypt["command"].endswith("no_write_workqueue --allow-discards -- secret")
    assert "--use-tasklets" in verity["action"]
    assert advice(lamina, both("6.8.12")) == []
    assert len(advice(lamina, both("6.9.0").disk("sda", rotational=1))) == 1
    # A refresh would clear the options that were not seen.
    assert advice(lamina, Host().device("crypt")) == []


def test_names_stay_text_in_commands_and_on_the_terminal(lamina):
    names = [b"a b", b"it's", b"$(touch made)", b"`touch made`;*", b"--help", b"end ",
             b"x'\n;touch made;'\\", b"\x1b[2J\xff\xe2\x80\xae7", b"\x01" * 127]
    host = Host(pod=1)
    for name in names:
        host.device("crypt", name + b"\n", table="crypt", scope="cache")
    folder = host.write()
    suggested = commands(json.loads(replay(lamina, folder))["advice"])
    script = "\n".join(['cryptsetup() { shift 4; printf "%s\\0" "$@"; }', *suggested])
    assert subprocess.check_output(["bash", "-c", script]).split(b"\0")[:-1] == names
    assert not Path("made").exists()

    text = lamina.run("doctor", "--replay", folder).text
    assert re.fullmatch(r"[ -~\n]*", text)
    assert set(suggested) <= {line.strip() for line in text.splitlines()}


def troubled():
    host = Host("5.16.0-rc5+", pod=2, machine="aarch64").disk("sda", "[bfq]", in_flight=1)
    host.device("crypt", table="crypt", scope="default (cache)").device("verity").device("vdo")
    host.thread("vdo0:reqQ", 99).thread("kworker/u8:2-kverityd", wait_ms=500, runs=50)
    return kcryptd(host, 0, 1)


def test_recording_that_went_through_an_editor_reads_the_same(lamina):
    host = troubled()
    before = replay(lamina, host.write())
    assert [report["verdict"] for report in reports(before).values()] == [
        SEEN, NO, SEEN, SEEN, SEEN]
    host.files = {name: f"\ufeff{text}\n".replace("\n", "\r\n").encode()
                  for name, text in host.files.items()}
    assert replay(lamina, host.write()) == before


@pytest.mark.untrusted
def test_garbage_in_any_one_file_gives_a_whole_report(lamina):
    folder = troubled().write()
    kinds = [b"", noise(99), b"9" * 40000, b"0-99999999999", b"-1 ((", b"0," * 9000, b"1 (x) S"]
    for index, path in enumerate(sorted(path for path in folder.rglob("*") if path.is_file())):
        contents = path.read_bytes()
        path.write_bytes(kinds[index % len(kinds)])
        assert len(reports(replay(lamina, folder))) == 5
        path.write_bytes(contents)


@pytest.mark.untrusted
@pytest.mark.parametrize("garbage", [b"", b"\xff\0", b"9" * 40000, b"3-1 ) ("],
                         ids=["empty", "binary", "long", "backward"])
def test_garbage_everywhere_is_unknown(lamina, garbage):
    host = troubled()
    host.files = dict.fromkeys(host.files, garbage)
    for report in reports(replay(lamina, host.write())).values():
        assert report["verdict"] == UNKNOWN and report["unread"], report


@pytest.mark.untrusted
def test_recording_cannot_hang_it_or_show_this_hosts_files(lamina):
    folder = stranded().device("crypt", on="dm-1").write()  # The second is stacked on itself.
    Path("key").write_text("password")
    name = folder / "sys/block/dm-0/dm/name"
    name.unlink()
    name.symlink_to(Path("key").resolve())
    (folder / SCOPE).unlink()
    os.mkfifo(folder / SCOPE)
    assert "not a regular file" in reports(replay(lamina, folder))["sockets"]["unread"][0]
    (folder / SCOPE).unlink()
    (folder / SCOPE).write_text("cache")
    text = replay(lamina, folder)
    assert "dm-0: scope cache" in text and "password" not in text


def test_this_host_and_its_recording_are_judged_alike(lamina):
    live = lamina.run("doctor", "--json", "--record", "here").text
    assert json.loads(live)["kernel"] == os.uname().release
    again = reports(replay(lamina, "here"))
    for name, report in reports(live).items():
        assert (report["verdict"], report["evidence"]) == (
            again[name]["verdict"], again[name]["evidence"])


def features(lamina, **options):
    document = json.loads(lamina.run("doctor", "--json", **options).text)
    return {item["name"]: (item["usable"], item["detail"]) for item in document["features"]}


def test_features_say_why_not(lamina):
    found = features(lamina, env={"LAMINA_KERNELS": "portable", "LAMINA_LOOP": "epoll"})
    for name, why in [("vector_xts", "LAMINA_KERNELS"), ("vector_sha", "LAMINA_KERNELS"),
                      ("io_uring", "LAMINA_LOOP"), ("ublk", "--ublk")]:
        assert found[name][0] is False and why in found[name][1]
    assert found["fuse"][1]


@pytest.mark.parametrize("action, why", [("refuse", "the workers use epoll"),
                                         ("kill", "set LAMINA_LOOP=epoll")])
def test_forbidden_io_uring_is_reported_and_survived(lamina, action, why):
    usable, detail = features(lamina, wrapper=forbid_io_uring(action),
                              env={"LAMINA_LOOP": ""})["io_uring"]
    assert usable is False and why in detail


@pytest.mark.parametrize("words, status, cause", [
    ("disk", USAGE, "takes no IMAGE"), ("--key-file key", USAGE, "unknown option"),
    ("--record a --replay b", USAGE, "not both"), ("--record .", USAGE, "exists"),
    ("--replay absent", UNSUPPORTED, "No such file"), ("--replay .", UNSUPPORTED, "--record"),
    ("--replay /proc/version", UNSUPPORTED, "unpack it"),
])
def test_wrong_usage(lamina, words, status, cause):
    refused(lamina, status, cause, "doctor", *words.split())
