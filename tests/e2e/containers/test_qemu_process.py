"""The life of the qemu-nbd that Lamina starts."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from harness import MIB, wire
from harness.containers import (SIZE_BYTES, assert_qemu_agrees, convert, has_ended, make_plain,
                                qemu_of, wrap)
from harness.program import PROGRAM
from harness.refusal import BUSY, IO, refused
from harness.tools import TIME_LIMIT_SECONDS, missing, noise, require, tool, wait_until

LANDLOCK_CREATE_RULESET = 444


@pytest.fixture
def expected():
    data = make_plain()
    convert("plain", "disk")
    return data


def stand_in(script):
    """The environment in which that script is qemu-nbd."""
    os.makedirs("programs", exist_ok=True)
    Path("programs/qemu-nbd").write_text("#!/bin/sh\n" + script)
    Path("programs/qemu-nbd").chmod(0o755)
    return {"PATH": os.path.abspath("programs") + os.pathsep + os.environ["PATH"]}


def test_it_dies_with_lamina_even_if_it_is_stuck(lamina, expected):
    with lamina.serve("disk", status=-signal.SIGKILL) as server:
        qemu = qemu_of(server.process)
        os.kill(qemu, signal.SIGSTOP)
        server.stop(signal.SIGKILL)
    wait_until(lambda: has_ended(qemu), "qemu-nbd to end")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signals_to_every_process_leave_the_last_flush_alone(lamina, expected, number):
    with lamina.serve("disk") as server, wire.connect(server) as client:
        qemu = qemu_of(server.process)
        assert os.getsid(qemu) == qemu
        os.kill(qemu, number)
        client.do(wire.write(3 * MIB, noise(MIB)))
        os.killpg(server.process.pid, number)
        server.process.wait(TIME_LIMIT_SECONDS)
    assert not Path(f"/proc/{qemu}").exists()
    assert_qemu_agrees("disk", "qcow2", expected[:3 * MIB] + noise(MIB))


def test_its_death_is_reported(lamina, expected):
    with lamina.serve("disk", status=IO) as server, wire.connect(server) as client:
        client.do(wire.write(0, b"lost"))
        qemu = qemu_of(server.process)
        os.kill(qemu, signal.SIGKILL)
        wait_until(lambda: has_ended(qemu), "qemu-nbd to end")
        assert client.ask(wire.read(0, 512)).error
        assert server.stop() == IO and "last flush failed" in server.stderr


@pytest.mark.parametrize("ending, cause", [("exit 3", "status 3"),
                                           ("echo Failed to flush >&2", "Failed to flush")])
def test_a_bad_end_is_reported(lamina, expected, ending, cause):
    env = stand_in(f"""sh -c 'LISTEN_PID=$$ exec "$@"' sh {require("qemu-nbd")} "$@"\n{ending}""")
    message = lamina.run("write", "disk", input=b"x", env=env, status=IO).stderr
    assert cause in message and "may be lost" in message


@pytest.mark.parametrize("driver, options", [("qcow2", "compat=1.1"),
                                             ("vmdk", "subformat=monolithicFlat")])
def test_direct_takes_a_container_of_any_length(lamina, driver, options):
    tool("qemu-img", "create", "-f", driver, "-o", options, "disk", MIB)
    assert os.path.getsize("disk") % 512
    is_in_memory = tool("stat", "--file-system", "--format=%T", ".").stdout == "tmpfs\n"
    with lamina.serve("disk", "--direct", "--follow-backing") as server, \
            wire.connect(server) as client:
        client.do(wire.write(1, noise(MIB - 1)))
        assert "warning" not in server.stderr
        if os.geteuid() == 0:
            process = Path(f"/proc/{qemu_of(server.process)}")
            flags = {fd: int((process / "fdinfo" / fd.name).read_text().split()[3], 8)
                     for fd in process.glob("fd/*")}
            direct = {fd.readlink().name for fd in flags if flags[fd] & os.O_DIRECT}
            data_file = "disk" if driver == "qcow2" else "disk-flat"
            assert direct == (set() if is_in_memory else {data_file})
    assert_qemu_agrees("disk", driver, b"\0" + noise(MIB - 1))


def test_no_room_for_new_clusters(lamina, expected):
    limit = ["prlimit", f"--fsize={os.path.getsize('disk')}"]
    lamina.run("write", "disk", input=noise(SIZE_BYTES), wrapper=limit, status=IO)


def test_it_can_reach_no_socket_and_no_other_file(lamina, expected):
    Path("secret").write_text("contents")
    with socket.socket(socket.AF_UNIX) as trap:
        trap.bind("trap")
        trap.listen()
        env = stand_in(f"exec {require('qemu-img')} info nbd:unix:{os.path.abspath('trap')}")
        assert "Permission denied" in lamina.run("read", "disk", env=env, status=None).stderr
    if ctypes.CDLL(None).syscall(LANDLOCK_CREATE_RULESET, None, 0, 1) <= 0:
        pytest.skip("the kernel has no Landlock")
    env = stand_in(f"exec cat {os.path.abspath('secret')}")
    assert "Permission denied" in lamina.run("read", "disk", env=env, status=None).stderr


# The arguments are invalid, so a call that is let through fails too, but with another errno.
SOCKET_MAKER = r"""
#include <errno.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TRY(number) printf("%s", syscall(number, 0, 0, 0, 0) && errno == EACCES ? "" : #number)

int main(void)
{
    printf("allowed: [");
    TRY(SYS_socketpair);
    TRY(SYS_io_uring_setup);
#ifdef __x86_64__
    TRY(SYS_socket | __X32_SYSCALL_BIT);
#endif
    return puts("]");
}
"""


def test_it_has_no_other_way_to_make_a_socket(lamina, expected):
    env = stand_in("")
    tool("gcc", "-x", "c", "-o", "programs/qemu-nbd", "-", input=SOCKET_MAKER)
    assert "allowed: []" in lamina.run("read", "disk", env=env, status=None).stderr


@pytest.mark.parametrize("kind", ["qcow2", "vmdk"])
def test_one_writer_or_many_readers(lamina, kind):
    make_plain()
    wrap("plain", "disk", kind)
    with lamina.serve("disk"):
        lamina.run("read", "disk", status=BUSY)
        tool("qemu-io", "-r", "-c", "read 0 512", "disk", status=1)
    with lamina.serve("disk", "--read-only"):
        lamina.run("read", "disk")
        tool("qemu-io", "-r", "-c", "read 0 512", "disk")
        tool("qemu-io", "-c", "read 0 512", "disk", status=1)
    with subprocess.Popen([require("qemu-io"), "disk"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as writer:
        writer.stdout.read(1)
        refused(lamina, BUSY, "in use", "read", "disk")


HOST = """
import ctypes, os, signal, sys, threading
library = ctypes.CDLL(sys.argv[1])
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
os.close(0)
volume = ctypes.c_void_p()
opener = threading.Thread(target=library.lamina_volume_open,
                          args=(b"disk", None, ctypes.byref(volume), None))
opener.start()
opener.join()
assert volume
assert library.lamina_volume_write(volume, b"new", ctypes.c_size_t(3), ctypes.c_uint64(0), 0,
                                   None) == 0
assert library.lamina_volume_close(volume, None) == 0
"""


@pytest.mark.unsanitized
def test_in_a_program_that_ignores_children_and_whose_opening_thread_ends(expected):
    library = PROGRAM.parent / "src/library/liblamina.so"
    if not library.exists():
        missing(library)
    subprocess.run([sys.executable, "-c", HOST, library], check=True, timeout=TIME_LIMIT_SECONDS)
    assert_qemu_agrees("disk", "qcow2", b"new" + expected[3:])
