"""A guest's disk with no guest: bench/vhost/front_end.c, and requests to put in its rings."""

import contextlib
import ctypes
import enum
import fcntl
import functools
import mmap
import os
import select
import struct
import tempfile
from ctypes import c_bool, c_char_p, c_int, c_uint16, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path

from . import MIB, ROOT
from .tools import TIME_LIMIT_SECONDS, tool, wait_until

SECTOR_BYTES = 512
RING_SIZE = 256
RING_BYTES = 16384
GUEST_ADDRESS = 1 << 32

NEXT, WRITE, INDIRECT = 1, 2, 4
OK, IOERR, UNSUPP, UNANSWERED = 0, 1, 2, 0xff
VERSION, NEED_REPLY = 1, 8

Type = enum.IntEnum("Type", dict(IN=0, OUT=1, FLUSH=4, GET_ID=8, DISCARD=11, WRITE_ZEROES=13))
Message = enum.IntEnum("Message", dict(
    GET_FEATURES=1, SET_FEATURES=2, SET_MEM_TABLE=5, SET_VRING_NUM=8, SET_VRING_ADDR=9,
    GET_VRING_BASE=11, SET_VRING_KICK=12, SET_VRING_CALL=13, SET_VRING_ENABLE=18,
    SET_BACKEND_REQ_FD=21, GET_CONFIG=24, SET_CONFIG=25, GET_INFLIGHT_FD=31, SET_INFLIGHT_FD=32,
    ADD_MEM_REG=37, REM_MEM_REG=38))
Feature = enum.IntFlag("Feature", dict(
    RO=1 << 5, FLUSH=1 << 9, CONFIG_WCE=1 << 11, DISCARD=1 << 13, WRITE_ZEROES=1 << 14,
    INDIRECT_DESC=1 << 28, EVENT_IDX=1 << 29, VERSION_1=1 << 32))
ALL_FEATURES = sum(Feature)

WCE_OFFSET = 32


class Header(ctypes.Structure):
    _fields_ = [("type", c_uint32), ("flags", c_uint32), ("payload_bytes", c_uint32)]


class Queue(ctypes.Structure):
    """The start of struct front_end_queue."""
    _fields_ = [("kick_fd", c_int), ("call_fd", c_int), ("error_fd", c_int)]


class FrontEnd(ctypes.Structure):
    """The start of struct front_end."""
    _fields_ = [("memory", c_void_p), ("memory_bytes", c_uint64), ("features", c_uint64),
                ("socket_fd", c_int), ("memory_fd", c_int), ("inflight_fd", c_int),
                ("queue_count", c_int), ("inflight", c_uint64 * 3), ("first_queue", Queue)]


@functools.cache
def library():
    with tempfile.TemporaryDirectory() as folder:
        tool("gcc", "-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{ROOT}/src", "-o", "front_end.so",
             ROOT / "bench/vhost/front_end.c", cwd=folder)
        loaded = ctypes.CDLL(f"{folder}/front_end.so")
    loaded.front_end_create.argtypes = [c_uint64, c_int]
    loaded.front_end_create.restype = ctypes.POINTER(FrontEnd)
    loaded.front_end_connect.argtypes = [c_void_p, c_char_p, c_uint64]
    loaded.front_end_offer.argtypes = [c_void_p, c_int, c_uint16]
    for name in "connect", "send", "reap", "wait":
        getattr(loaded, f"front_end_{name}").restype = c_bool
    return loaded


def header(type, offset_bytes=0):
    return struct.pack("<IIQ", type, 0, offset_bytes // SECTOR_BYTES)


def extent(offset_bytes, length_bytes, flags=0):
    return struct.pack("<QII", offset_bytes // SECTOR_BYTES, length_bytes // SECTOR_BYTES, flags)


def descriptor(address, length_bytes, flags, next=0):
    return struct.pack("<QIHH", address, length_bytes, flags, next)


def table(buffers, first=0):
    """Chains buffers, each of which is an address, a length and flags."""
    return b"".join(descriptor(address, length, flags | (NEXT if number < len(buffers) else 0),
                               first + number)
                    for number, (address, length, flags) in enumerate(buffers, 1))


@dataclass
class Request:
    disk: "Disk"
    queue: int
    head: int
    writable: list
    written_bytes: int = None  # Until it is answered.

    @property
    def contents(self):
        return b"".join(self.disk.get(address, length) for address, length, _ in self.writable)

    def wait(self):
        """Returns its status."""
        while self.written_bytes is None:
            self.disk.reap(self.queue)
        return self.contents[-1]


class Disk:
    """Memory and descriptors are handed out in turn, and are reused once they have come round."""

    def __init__(self, path, features=ALL_FEATURES, queues=1, memory_bytes=16 * MIB):
        self._front_end = library().front_end_create(memory_bytes, queues)
        self.state = self._front_end.contents
        self.memory = mmap.mmap(self.state.memory_fd, memory_bytes)
        self._features = features
        self._start = self._next_byte = queues * RING_BYTES
        self._next_descriptor = [0] * queues
        self._pending = {}
        self.path = path
        assert self.reconnect()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.memory.close()
        library().front_end_destroy(self._front_end)

    def reconnect(self):
        return library().front_end_connect(self._front_end, bytes(self.path), self._features)

    def send(self, type, payload=b"", fds=(), flags=VERSION | NEED_REPLY):
        """Returns the reply's payload, or None if the server hangs up."""
        library().front_end_send(self._front_end, Header(type, flags, len(payload)), payload,
                                 (c_int * len(fds))(*fds), len(fds))
        reply = ctypes.create_string_buffer(512)
        length = library().front_end_receive(self._front_end, reply, None)
        return None if length < 0 else reply.raw[:length]

    def tell(self, type, payload, fds=()):
        assert self.send(type, payload, fds) == bytes(8)

    def config(self, offset, format):
        length = struct.calcsize(format)
        reply = self.send(Message.GET_CONFIG, struct.pack("III", offset, length, 0) + bytes(length))
        return struct.unpack(format, reply[12:])[0]

    def set_write_back(self, is_on):
        self.tell(Message.SET_CONFIG, struct.pack("IIIB", WCE_OFFSET, 1, 0, is_on))

    def is_disconnected(self):
        return bool(select.select([self.state.socket_fd], [], [], TIME_LIMIT_SECONDS)[0])

    def is_queue_broken(self):
        fd = self.state.first_queue.error_fd
        return bool(select.select([fd], [], [], TIME_LIMIT_SECONDS)[0] and os.eventfd_read(fd))

    def get(self, address, length_bytes):
        return self.memory[address - GUEST_ADDRESS:address - GUEST_ADDRESS + length_bytes]

    def put(self, data, flags=0, at=None):
        """Returns a buffer that holds the data. `at` is an offset in the memory."""
        if at is None:
            fits = self._next_byte + len(data) <= len(self.memory)
            at = self._next_byte if fits else self._start
            self._next_byte = at + len(data)
        self.memory[at:at + len(data)] = data
        return GUEST_ADDRESS + at, len(data), flags

    def room(self, length_bytes, at=None):
        return self.put(bytes([UNANSWERED]) * length_bytes, WRITE, at)

    def offer(self, head, descriptors=b"", queue=0, kick=True):
        self.put(descriptors, at=queue * RING_BYTES + head * 16)
        library().front_end_offer(self._front_end, queue, head)
        if kick:
            library().front_end_kick(self._front_end, queue)

    def submit_buffers(self, buffers, queue=0, indirect=False, kick=True):
        chain = [self.put(table(buffers), INDIRECT)] if indirect else buffers
        head = self._next_descriptor[queue]
        head = head if head + len(chain) <= RING_SIZE else 0
        self._next_descriptor[queue] = head + len(chain)
        assert (queue, head) not in self._pending
        request = Request(self, queue, head, [each for each in buffers if each[2] & WRITE])
        self._pending[queue, head] = request
        self.offer(head, table(chain, head), queue, kick)
        return request

    def submit(self, readable, writable_bytes=0, **options):
        return self.submit_buffers([self.put(readable), self.room(writable_bytes + 1)], **options)

    def answer(self, queue=0):
        """Takes an answer, if one is there. Each request must get exactly one."""
        element = (c_uint32 * 2)()
        if not library().front_end_reap(self._front_end, queue, element):
            return False
        self._pending.pop((queue, element[0])).written_bytes = element[1]
        return True

    def reap(self, queue):
        while not self.answer(queue):
            assert library().front_end_wait(self._front_end, queue, TIME_LIMIT_SECONDS * 1000)

    def read(self, offset_bytes, length_bytes):
        request = self.submit(header(Type.IN, offset_bytes), length_bytes)
        assert request.wait() == OK and request.written_bytes == length_bytes + 1
        return request.contents[:-1]

    def write(self, offset_bytes, data):
        return self.submit(header(Type.OUT, offset_bytes) + data).wait()

    def flush(self):
        return self.submit(header(Type.FLUSH)).wait()

    def discard(self, *range):
        return self.submit(header(Type.DISCARD) + extent(*range)).wait()

    def zero(self, *range):
        return self.submit(header(Type.WRITE_ZEROES) + extent(*range)).wait()


@contextlib.contextmanager
def serve(lamina, *arguments, **options):
    """As lamina.serve, whose NBD socket is there too. The other is `vhost_path`."""
    path = lamina.folder / "vhost.sock"
    with lamina.serve(*arguments, "--vhost-user", path, **options) as server:
        wait_until(path.exists, "the vhost-user socket")
        server.vhost_path = path
        yield server


@contextlib.contextmanager
def stalled_syncs(spy):
    """Keeps a spied server's syncs from finishing. Yields a function that waits for one."""
    with open(spy.durable.path) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        inode = f":{os.fstat(file.fileno()).st_ino} "
        yield lambda: wait_until(
            lambda: any("->" in line and inode in line
                        for line in Path("/proc/locks").read_text().splitlines()), "a sync")
