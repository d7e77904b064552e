"""What a server gives up once its exports are up, and what it must not."""

import ctypes
import os
import re
import select
import signal
import sys
from pathlib import Path

import pytest

from harness import KIB, MIB, ROOT, wire
from harness.ceph import ON_CEPH, POOL
from harness.images import make_raw
from harness.tools import (TIME_LIMIT_SECONDS, assert_same, noise, require, require_module, tool,
                           wait_until)

THREADS = {"lamina", "lamina-worker", "lamina-helper", "bystander"}
CREATE_RULESET = 444  # The same on every architecture.


@pytest.fixture(scope="session")
def probe(scratch):
    library = scratch / "file_probe.so"
    tool("gcc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library,
         ROOT / "tests/e2e/harness/file_probe.c")
    library.chmod(0o755)
    return library


@pytest.fixture
def image():
    """Beside it, the files for the probe, and data to write."""
    Path("probed").mkdir()
    Path("probed/file").write_text("kept")
    Path("probed/spare").touch()
    Path("data").write_bytes(noise(4 * KIB))
    return make_raw(size_bytes=4 * KIB)


def abilities(stderr):
    """For each thread's name, all that a thread of that name could do."""
    found = {}
    for name, *words in map(str.split, re.findall(r"^probe (.*)", stderr, re.MULTILINE)):
        found.setdefault(name, set()).update(words)
    return found


def landlock_version():
    return ctypes.CDLL(None).syscall(CREATE_RULESET, None, ctypes.c_size_t(0), 1)


def without_landlock():
    """A wrapper, for root: anyone else would have to give up new privileges to load the filter."""
    require_module("seccomp")
    return [sys.executable, "-c", f"""if True:
        import errno, os, seccomp, sys
        rules = seccomp.SyscallFilter(seccomp.ALLOW)
        rules.set_attr(seccomp.Attr.CTL_NNP, os.geteuid() != 0)
        rules.add_rule(seccomp.ERRNO(errno.ENOSYS), {CREATE_RULESET})
        rules.load()
        os.environ["LD_PRELOAD"] = os.environ.pop("PROBE", "")
        os.execv(sys.argv[1], sys.argv[1:])"""]


@pytest.mark.unsanitized
def test_no_thread_can_reach_a_file_even_beside_its_socket(lamina, image, probe):
    if landlock_version() < 3:
        pytest.skip("this kernel lacks the Landlock of Linux 6.2; the guest's has it")
    result = lamina.run("serve", *image.arguments, "--socket", "probed/socket", "--run",
                        f'{require("nbdcopy")} --flush data "$uri"', env={"LD_PRELOAD": str(probe)})
    assert abilities(result.stderr) == dict.fromkeys(THREADS, set())
    assert sorted(os.listdir("probed")) == ["file", "spare"]
    assert image.path.read_bytes() == Path("data").read_bytes()


def test_linux_6_12_confines_every_thread_too(guest, image, probe):
    result = guest.run(f"""
        cp disk.raw /run/confined; defer rm /run/confined
        LD_PRELOAD={probe} lamina serve /run/confined --stack raw --threads 3 --run '
            nbdcopy --flush data "$uri" && grep -h NoNewPrivs /proc/$PPID/task/*/status'
        cmp data /run/confined
        if compgen -G '/run/lamina-*' >&2; then exit 1; fi
    """)
    assert abilities(result.stderr) == dict.fromkeys(THREADS, set())
    assert set(result.text.splitlines()) == {"NoNewPrivs:\t1"}


@pytest.mark.unsanitized
def test_without_landlock_a_filter_confines_every_thread(lamina, image, probe):
    lamina.keep_privileges()
    result = lamina.run("serve", *image.arguments, "--run",
                        f'{require("nbdcopy")} --flush data "$uri"',
                        env={"PROBE": str(probe)}, wrapper=without_landlock())
    assert abilities(result.stderr) == dict.fromkeys(THREADS, set())
    assert "warning" not in result.stderr


@pytest.mark.unsanitized
def test_probe_sees_what_a_command_that_is_not_confined_can_do(lamina, image, probe):
    result = lamina.run("write", *image.arguments, "--input", "data",
                        env={"LD_PRELOAD": str(probe)})
    assert set.union(*abilities(result.stderr).values()) >= {"read", "write", "truncate", "make",
                                                             "remove"}


@pytest.mark.datapath
def test_command_is_not_confined_and_starts_after_the_server_is(lamina, image):
    result = lamina.run("serve", *image.arguments, "--run", """set -e
        cp probed/file probed/copy; rm probed/spare
        grep -h NoNewPrivs /proc/self/status /proc/$PPID/task/*/status""")
    own, *servers = result.text.splitlines()
    assert own in Path("/proc/self/status").read_text().splitlines()
    assert set(servers) == {"NoNewPrivs:\t1"}
    assert result.stderr == ""


def janitor_of(process):
    [janitor] = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return int(janitor)


def test_janitor_holds_nothing_and_outlasts_a_signal_to_the_group(lamina, image):
    with lamina.serve(*image.arguments) as server, wire.connect(server):
        janitor = janitor_of(server.process)
        assert os.listdir(f"/proc/{janitor}/fd") == ["0"]
        os.killpg(server.process.pid, signal.SIGTERM)
        server.process.wait()
    assert not server.address.exists() and not Path(f"/proc/{janitor}").exists()


def test_janitor_ends_with_a_killed_server(lamina, image):
    server = lamina.popen("serve", *image.arguments, "--socket", "socket")
    wait_until(Path("socket").exists, "the server to listen")
    with open(os.pidfd_open(janitor_of(server)), "rb") as ending:
        server.kill()
        assert select.select([ending], [], [], TIME_LIMIT_SECONDS)[0]
    assert Path("socket").is_socket()


def test_janitor_spares_what_has_taken_a_sockets_place(lamina, image):
    lamina.run("serve", *image.arguments, "--socket", "probed/socket", "--control", "control",
               "--run", "cd probed && rm socket && echo newer >socket")
    assert Path("probed/socket").read_text() == "newer\n"
    assert not Path("control").exists()


@pytest.mark.parametrize("option", ["--admin", "--control"])
def test_janitor_spares_the_path_of_an_option_that_was_overridden(lamina, image, option):
    lamina.run("serve", *image.arguments, option, "probed/file", option, "socket",
               "--run", "test -S socket")
    assert Path("probed/file").read_text() == "kept" and not Path("socket").exists()


@ON_CEPH
@pytest.mark.parametrize("landlock", [True, False], ids=["landlock", "seccomp"])
def test_cephs_threads_are_confined_and_reconnect(lamina, ceph, landlock):
    """Ceph is told to break one in 50 of its own uses of a socket."""
    lamina.keep_privileges()
    Path("data").write_bytes(noise(MIB))
    flaky = os.environ.get("CEPH_ARGS", "") + \
        " --ms_inject_socket_failures=50 --ms_initial_backoff=0.001"
    result = lamina.run("serve", f"rbd:{POOL}/{ceph.create(MIB)}", "--stack", "raw", "--run", f"""
        {require("nbdcopy")} --flush --request-size=4096 data "$uri" && nbdcopy "$uri" copy &&
        grep -hE '^(Name|NoNewPrivs)' /proc/$PPID/task/*/status""",
                        env={"CEPH_ARGS": flaky}, wrapper=() if landlock else without_landlock())
    threads = re.findall(r"Name:\t(.*)\nNoNewPrivs:\t(.)", result.text)
    assert ("msgr-worker-0", "1") in threads and "lamina:" not in result.stderr
    assert [name for name, flag in threads if flag != "1" and not name.startswith("iou-")] == []
    assert_same(Path("copy").read_bytes(), Path("data").read_bytes())
