"""Runs the program under test, not as root, and watches for crashes and sanitizer reports."""

import contextlib
import os
import pwd
import re
import signal
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from . import ROOT
from .tools import TIME_LIMIT_SECONDS, wait_until

PROGRAM = Path(os.environ.get("LAMINA", ROOT / "build/lamina")).resolve()
# The command that runs a program that was built for another processor.
EMULATOR = os.environ.get("LAMINA_EMULATOR")

SANITIZER_STATUS = 86
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|FATAL): \w+Sanitizer|: runtime error: ")
SANITIZER_ENVIRONMENT = {
    # The link order is checked only to warn of LD_PRELOAD, which some tests use on purpose.
    "ASAN_OPTIONS": f"exitcode={SANITIZER_STATUS}:allocator_may_return_null=1"
                    ":verify_asan_link_order=0",
    "UBSAN_OPTIONS": f"exitcode={SANITIZER_STATUS}:halt_on_error=1:print_stacktrace=1",
    "TSAN_OPTIONS": f"exitcode={SANITIZER_STATUS}:halt_on_error=1:allocator_may_return_null=1"
                    ":atexit_sleep_ms=0",
}
CRASH_SIGNALS = (signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV)


def is_sanitized(program):
    return re.search(rb"__[at]san_init", program.read_bytes()) is not None


def assert_sound(status, stderr):
    assert not SANITIZER_REPORT.search(stderr), stderr
    assert status != SANITIZER_STATUS, f"a sanitizer stopped lamina\n{stderr}"
    assert -status not in CRASH_SIGNALS, f"lamina crashed\n{stderr}"


@dataclass
class Result:
    status: int
    stdout: bytes
    stderr: str

    @property
    def text(self):
        return self.stdout.decode()


class Server:
    """A running `lamina serve`. `address` is a socket's path, or a host and a port."""

    def __init__(self, process, address, log):
        self.process = process
        self.address = address
        self._log = log

    @property
    def uri(self):
        if isinstance(self.address, tuple):
            return "nbd://%s:%d" % self.address
        return f"nbd+unix:///?socket={self.address}"

    @property
    def stderr(self):
        return os.pread(self._log.fileno(), 1 << 20, 0).decode(errors="replace")

    def connect(self):
        """Returns a new socket, connected to the server."""
        if isinstance(self.address, tuple):
            return socket.create_connection(self.address, TIME_LIMIT_SECONDS)
        with socket.socket(socket.AF_UNIX) as client:
            client.settimeout(TIME_LIMIT_SECONDS)
            client.connect(str(self.address))
            return client.dup()

    def is_ready(self):
        assert self.process.poll() is None, f"the server did not start\n{self.stderr}"
        try:
            with self.connect() as client:
                return bool(client.recv(18, socket.MSG_WAITALL))
        except (FileNotFoundError, ConnectionError):
            return False

    def peak_memory_bytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024

    def wait_until_idle(self, seconds):
        """Waits for a spell of that length in which no thread wakes or uses a tick of CPU."""
        def activity():
            process = Path(f"/proc/{self.process.pid}")
            ticks = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
            return ticks, [re.findall(r"ctxt_switches:.*", status.read_text())
                           for status in process.glob("task/*/status")]

        def stays_idle():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # A thread ended.
                before = activity()
                time.sleep(seconds)
                return activity() == before

        wait_until(stays_idle, "the server to fall idle")

    def stop(self, how=signal.SIGTERM):
        """Sends a signal, unless the server has ended already, and returns its exit status."""
        self.process.send_signal(how)
        return self.process.wait(TIME_LIMIT_SECONDS)


class Lamina:
    """The program, as one test sees it. It runs in `folder`, and owns everything there."""

    def __init__(self, program, folder):
        self.program = program
        self.folder = folder
        # An emulator's libraries are in the cache of whoever runs the tests.
        self._user = pwd.getpwnam("nobody") if os.geteuid() == 0 and not EMULATOR else None
        self._processes = []

    def keep_privileges(self):
        """From now on the program runs as whoever runs the tests, even if that is root."""
        self._user = None

    def popen(self, *arguments, env=None, wrapper=(), **options):
        """Starts the program and returns its Popen, for tests that need a terminal or a signal.

        `env` adds to the environment. `wrapper` is a command to put in front, such as prlimit.
        The program has a session of its own, so it cannot prompt on the developer's terminal.
        """
        if self._user:
            for path in [self.folder, *self.folder.rglob("*")]:
                with contextlib.suppress(FileNotFoundError):  # A running server's file.
                    os.lchown(path, self._user.pw_uid, self._user.pw_gid)
            options.update(user=self._user.pw_uid, group=self._user.pw_gid, extra_groups=[])
        options.setdefault("stdin", subprocess.DEVNULL)
        options.setdefault("cwd", self.folder)
        environment = {**os.environ, **SANITIZER_ENVIRONMENT, "HOME": str(self.folder),
                       "TMPDIR": str(self.folder), **(env or {})}
        process = subprocess.Popen([*map(str, wrapper), self.program, *map(str, arguments)],
                                   env=environment, start_new_session=True, **options)
        self._processes.append(process)
        return process

    def run(self, *arguments, status=0, input=None, **options):
        """Runs a command to its end. It must exit with `status`, unless that is None."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        options.setdefault("stdout", subprocess.PIPE)
        process = self.popen(*arguments, stderr=subprocess.PIPE, **options)
        stdout, stderr = process.communicate(input, TIME_LIMIT_SECONDS)
        result = Result(process.returncode, stdout, stderr.decode(errors="replace"))
        assert_sound(result.status, result.stderr)
        assert status is None or result.status == status, result.stderr
        return result

    def contents(self, image):
        """All that a client of the image would read."""
        return self.run("read", *image.arguments).stdout

    @contextlib.contextmanager
    def serve(self, *arguments, tcp=False, status=0, **options):
        """Serves NBD for the length of a `with` block; SIGTERM must then give `status`."""
        if tcp:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                address = probe.getsockname()
            export = ["--listen", "%s:%d" % address]
        else:
            address = self.folder / f"nbd{len(self._processes)}.sock"
            export = ["--socket", address]
        with tempfile.TemporaryFile() as log:
            process = self.popen("serve", *arguments, *export, stderr=log, **options)
            server = Server(process, address, log)
            try:
                wait_until(server.is_ready, "the server to listen")
                yield server
                server.stop()
            finally:
                print(server.stderr, end="")  # pytest shows it if the test fails.
            assert_sound(process.returncode, server.stderr)
            assert status is None or process.returncode == status, server.stderr

    def close(self):
        for process in self._processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        for process in self._processes:
            assert_sound(process.returncode, "")
