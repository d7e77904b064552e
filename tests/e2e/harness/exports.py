"""A client for each export, all with the same methods, and a server for any mix of them.

A driver has `options` for `lamina serve`, and is connected once the server is ready. Its read,
write, flush, discard and zero raise OSError if the export fails the request.
"""

import contextlib
import ctypes
import errno
import os
import shlex
import tempfile
from pathlib import Path

import pytest

from . import vhost
from .program import Server, assert_sound
from .tools import require, require_module, tool, wait_until

KEEP_SIZE, PUNCH_HOLE, ZERO_RANGE = 0x01, 0x02, 0x10

# Moves standard input to descriptor 3, and says so as a service manager would.
ACTIVATE = ["sh", "-c", 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null', "sh"]


def fallocate(fd, mode, offset, length):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.fallocate64(fd, mode, ctypes.c_int64(offset), ctypes.c_int64(length)):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def require_fuse(lamina):
    """Containers seldom allow FUSE, so this skips even in CI, where the guest's tests remain."""
    require("fusermount3")
    try:
        os.close(os.open("/dev/fuse", os.O_RDWR))
    except OSError as error:
        pytest.skip(f"/dev/fuse cannot be opened: {error.strerror}")
    if os.geteuid() == 0 and tool("unshare", "--mount", "true", status=None).returncode:
        pytest.skip("permission to mount is missing")
    if os.geteuid() != 0 and "NoNewPrivs:\t1" in Path("/proc/self/status").read_text():
        pytest.skip("permission to run the setuid fusermount3 is missing")
    lamina.keep_privileges()


@contextlib.contextmanager
def serving(lamina, *arguments, endpoints=1, status=0, **options):
    """Like Lamina.serve, for the exports that the arguments name."""
    with tempfile.TemporaryFile() as log:
        server = Server(lamina.popen("serve", *arguments, stderr=log, **options), None, log)

        def is_ready():
            assert server.process.poll() is None, "the server did not start"
            return server.stderr.count("lamina: serving ") >= endpoints

        try:
            wait_until(is_ready, "the server to start")
            yield server
        finally:
            server.stop()
            print(server.stderr, end="")
        assert_sound(server.process.returncode, server.stderr)
        assert server.process.returncode == status, server.stderr


class Driver:
    alignment_bytes = 1

    def __init__(self, lamina, request):
        self.lamina = lamina

    @contextlib.contextmanager
    def serve(self, arguments, others=(), env=None, status=0):
        """Serves this export and the others from one process, and connects to each."""
        drivers = [self, *others]
        options = [word for driver in drivers for word in driver.options]
        with serving(self.lamina, *arguments, *options, endpoints=len(drivers), env=env,
                     status=status), contextlib.ExitStack() as connections:
            for driver in drivers:
                driver.connect()
                connections.callback(driver.close)
            yield self


class Nbd(Driver):
    def __init__(self, lamina, request):
        super().__init__(lamina, request)
        self._nbd = require_module("nbd")
        self._path = lamina.folder / "nbd.sock"
        self.options = ["--socket", self._path]

    def connect(self):
        self._client = self._nbd.NBD()
        self._client.set_strict_mode(0)  # Refusing is the server's job.
        self._client.connect_unix(str(self._path))
        self.size_bytes = self._client.get_size()

    def close(self):
        self._client.shutdown()

    def _call(self, name, *arguments):
        try:
            return getattr(self._client, name)(*arguments)
        except self._nbd.Error as error:
            raise OSError(error.errnum, error.string) from error

    def read(self, offset, length):
        return bytes(self._call("pread", length, offset))

    def write(self, offset, data):
        self._call("pwrite", data, offset)

    def flush(self):
        self._call("flush")

    def discard(self, offset, length):
        self._call("trim", length, offset)

    def zero(self, offset, length):
        self._call("zero", length, offset)


class Fuse(Driver):
    def __init__(self, lamina, request):
        super().__init__(lamina, request)
        require_fuse(lamina)
        self._path = lamina.folder / "mounted"
        self.options = ["--mount", self._path]

    def connect(self):
        self._fd = os.open(self._path, os.O_RDWR if os.access(self._path, os.W_OK) else os.O_RDONLY)
        self.size_bytes = os.fstat(self._fd).st_size

    def close(self):
        os.close(self._fd)

    def read(self, offset, length):
        return os.pread(self._fd, length, offset)

    def write(self, offset, data):
        assert os.pwrite(self._fd, data, offset) == len(data)

    def flush(self):
        os.fsync(self._fd)

    def discard(self, offset, length):
        fallocate(self._fd, PUNCH_HOLE | KEEP_SIZE, offset, length)

    def zero(self, offset, length):
        fallocate(self._fd, ZERO_RANGE, offset, length)


def ublk_server(*arguments):
    """Guest commands that start a server, and set $server and $device. Its log is /run/log."""
    return f"""
        modprobe ublk_drv; : >/run/log
        lamina serve {shlex.join(map(str, arguments))} >/dev/null 2>/run/log & server=$!
        until device=$(grep -o 'at /dev/ublkb.*' /run/log); do
            kill -0 $server || {{ cat /run/log >&2; exit 1; }}; sleep 0.1
        done
        device=${{device#at }}
    """


class Ublk(Driver):
    """Both the server and its client are in the guest. Data crosses in the shared folder."""

    alignment_bytes = 512

    def __init__(self, lamina, request):
        super().__init__(lamina, request)
        self._guest = request.getfixturevalue("guest")
        self._data = lamina.folder / "ublk.data"
        lamina.keep_privileges()

    def _run(self, script):
        return self._guest.run(f"cd {self.lamina.folder}\n{script}", status=None)

    @contextlib.contextmanager
    def serve(self, arguments, env=None, status=0):
        # Only its parent can learn the server's status, and that has to outlive this script.
        settings = "".join(f"{name}={value} " for name, value in (env or {}).items())
        started = self._run(f"""
            rm -f /run/ready /run/status; mkfifo /run/ready /run/status
            lamina() {{ {settings} exec lamina "$@"; }}
            (
                exec 3>/run/ready
                {{ {ublk_server(*arguments, "--ublk")}
                }} 3>&-
                echo $server $device $(blockdev --getsize64 $device) >&3; exec 3>&-
                status=0; wait $server || status=$?; echo $status >/run/status
            ) &
            cat /run/ready
        """)
        assert started.text, started.stderr
        server, self._device, size = started.text.split()
        self.size_bytes = int(size)
        try:
            yield self
        finally:
            stopped = self._run(f"kill {server}; cat /run/status; cat /run/log >&2")
        assert int(stopped.text) == status, stopped.stderr

    def _request(self, command):
        result = self._run(command)
        if result.status:
            raise OSError(result.stderr)
        return result.stdout

    def read(self, offset, length):
        return self._request(f"dd if={self._device} bs=4M skip={offset}B count={length}B "
                             "iflag=direct")

    def write(self, offset, data):
        self._data.write_bytes(data)
        self._request(f"dd if={self._data} of={self._device} bs=4M seek={offset}B oflag=direct "
                      "iflag=fullblock")

    def flush(self):
        self._request(f"sync {self._device}")

    def discard(self, offset, length):
        self._request(f"blkdiscard --force --offset {offset} --length {length} {self._device}")

    def zero(self, offset, length):
        self._request(f"blkdiscard --force --zeroout --offset {offset} --length {length} "
                      f"{self._device}")


class Vhost(Driver):
    alignment_bytes = vhost.SECTOR_BYTES

    def __init__(self, lamina, request):
        super().__init__(lamina, request)
        self._path = lamina.folder / "vhost.sock"
        self.options = ["--vhost-user", self._path]

    def connect(self):
        self._disk = vhost.Disk(self._path)
        self.size_bytes = self._disk.config(0, "<Q") * vhost.SECTOR_BYTES

    def close(self):
        self._disk.close()

    @staticmethod
    def _check(status):
        if status != vhost.OK:
            raise OSError(errno.EIO, f"virtio status {status}")

    def read(self, offset, length):
        request = self._disk.submit(vhost.header(vhost.Type.IN, offset), length)
        self._check(request.wait())
        return request.contents[:-1]

    def write(self, offset, data):
        self._check(self._disk.write(offset, data))

    def flush(self):
        self._check(self._disk.flush())

    def discard(self, offset, length):
        self._check(self._disk.discard(offset, length))

    def zero(self, offset, length):
        self._check(self._disk.zero(offset, length))
