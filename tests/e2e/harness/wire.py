"""An NBD client on a bare socket, which can send what libnbd and QEMU refuse to.

It checks the framing of everything that it receives. The numbers are the NBD protocol's own.
"""

import struct
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from enum import IntEnum, IntFlag

GREETING = b"NBDMAGICIHAVEOPT"
OPTION_REPLY_MAGIC = 0x3E889045565A9
REQUEST_MAGIC = 0x25609513
SIMPLE_REPLY_MAGIC = 0x67446698
STRUCTURED_REPLY_MAGIC = 0x668E33EF

FIXED_NEWSTYLE, NO_ZEROES = 1, 2
INFO_EXPORT, INFO_BLOCK_SIZE = 0, 3
CHUNK_DONE = 1
CHUNK_NONE, CHUNK_DATA, CHUNK_HOLE, CHUNK_BLOCK_STATUS, CHUNK_ERROR_BIT = 0, 1, 2, 5, 1 << 15
STATE_HOLE, STATE_ZERO = 1, 2
ALLOCATION = b"base:allocation"

# In a socket's buffer, so that sending it cannot block.
ALWAYS_FITS_BYTES = 8192

Option = IntEnum("Option", dict(EXPORT_NAME=1, ABORT=2, LIST=3, STARTTLS=5, INFO=6, GO=7,
                                STRUCTURED_REPLY=8, LIST_META_CONTEXT=9, SET_META_CONTEXT=10))
Answer = IntEnum("Answer", dict(ACK=1, SERVER=2, INFO=3, META_CONTEXT=4, ERR_UNSUP=2**31 + 1,
                                ERR_POLICY=2**31 + 2, ERR_INVALID=2**31 + 3, ERR_TLS_REQD=2**31 + 5,
                                ERR_UNKNOWN=2**31 + 6))
Command = IntEnum("Command", dict(READ=0, WRITE=1, DISC=2, FLUSH=3, TRIM=4, WRITE_ZEROES=6,
                                  BLOCK_STATUS=7))
Flag = IntFlag("Flag", dict(FUA=1, NO_HOLE=2, DF=4, REQ_ONE=8, FAST_ZERO=16))
Error = IntEnum("Error", dict(NONE=0, EPERM=1, EIO=5, ENOMEM=12, EINVAL=22, ENOSPC=28, EOVERFLOW=75,
                              ENOTSUP=95, ESHUTDOWN=108))


@dataclass
class Request:
    command: int
    offset: int = 0
    length: int = 0
    flags: int = 0
    payload: bytes = field(default=b"", repr=False)


def read(offset, length, flags=0):
    return Request(Command.READ, offset, length, flags)


def write(offset, data, flags=0):
    return Request(Command.WRITE, offset, len(data), flags, bytes(data))


def zero(offset, length, flags=0):
    return Request(Command.WRITE_ZEROES, offset, length, flags)


def trim(offset, length, flags=0):
    return Request(Command.TRIM, offset, length, flags)


def block_status(offset, length, flags=0):
    return Request(Command.BLOCK_STATUS, offset, length, flags)


def flush(flags=0):
    return Request(Command.FLUSH, flags=flags)


@dataclass
class Reply:
    request: Request
    error: Error = Error.NONE
    data: bytes = field(default=b"", repr=False)
    extents: list = field(default_factory=list)  # Of (length, state).
    pieces: list = field(default_factory=list, repr=False)  # Of (offset, data), as they came.


def counted(text):
    return struct.pack(">I", len(text)) + text


def export_query(name=b"", *infos):
    """The data of an INFO or GO option."""
    return counted(name) + struct.pack(f">H{len(infos)}H", len(infos), *infos)


def context_query(*queries):
    """The data of an option about metadata contexts."""
    return counted(b"") + struct.pack(">I", len(queries)) + b"".join(map(counted, queries))


class Client:
    """Has been greeted, and may send options. A closed connection raises a ConnectionError."""

    def __init__(self, server, flags=FIXED_NEWSTYLE | NO_ZEROES):
        self.socket = server.connect()
        self.is_structured = False
        self.pending = {}
        self._cookie = 0xC00C1E << 40
        assert self.take(16) == GREETING
        [self.server_flags] = self.unpack(">H")
        self.socket.sendall(struct.pack(">I", flags))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.socket.close()

    def take(self, length):
        data = bytearray(length)
        rest = memoryview(data)
        while rest:
            count = self.socket.recv_into(rest)
            if not count:
                raise ConnectionAbortedError("the server closed the connection")
            rest = rest[count:]
        return data

    def unpack(self, layout):
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def is_closed(self):
        """Waits for the server to close the connection, or to send something."""
        try:
            return self.socket.recv(1) == b""
        except ConnectionError:
            return True

    def send_option(self, option, data=b""):
        self.socket.sendall(b"IHAVEOPT" + struct.pack(">I", option) + counted(data))

    def option(self, option, data=b""):
        """Returns the final answer, and the data of those before it."""
        self.send_option(option, data)
        details = []
        while True:
            magic, echo, answer, length = self.unpack(">QIII")
            assert (magic, echo) == (OPTION_REPLY_MAGIC, option)
            data = bytes(self.take(length))
            if answer not in (Answer.SERVER, Answer.INFO, Answer.META_CONTEXT):
                return Answer(answer), details
            details.append(data)

    def go(self, structured=False):
        if structured:
            assert self.option(Option.STRUCTURED_REPLY)[0] == Answer.ACK
            assert self.option(Option.SET_META_CONTEXT, context_query(ALLOCATION))[0] == Answer.ACK
            self.is_structured = True
        assert self.option(Option.GO, export_query())[0] == Answer.ACK
        return self

    def encode(self, *requests):
        """Returns the bytes to send for the requests, whose replies are expected from now on."""
        parts = []
        for request in requests:
            self._cookie += 1
            if request.command != Command.DISC:
                self.pending[self._cookie] = Reply(request)
            parts += [struct.pack(">IHHQQI", REQUEST_MAGIC, request.flags, request.command,
                                  self._cookie, request.offset, request.length), request.payload]
        return b"".join(parts)

    def send(self, *requests):
        self.socket.sendall(self.encode(*requests))

    def receive(self):
        """Returns the next reply to be complete."""
        while True:
            [magic] = self.unpack(">I")
            if magic == SIMPLE_REPLY_MAGIC:
                return self._receive_simple()
            assert magic == STRUCTURED_REPLY_MAGIC and self.is_structured
            if reply := self._receive_chunk():
                return reply

    def _receive_simple(self):
        error, cookie = self.unpack(">IQ")
        reply = self.pending.pop(cookie)
        reply.error = Error(error)
        if reply.request.command == Command.READ:
            assert not self.is_structured, "a read must have a structured reply"
            if not error:
                reply.data = self.take(reply.request.length)
        return reply

    def _receive_chunk(self):
        flags, kind, cookie, length = self.unpack(">HHQI")
        reply = self.pending[cookie]
        payload = self.take(length)
        if kind & CHUNK_ERROR_BIT:
            error, message_length = struct.unpack_from(">IH", payload)
            assert error and message_length <= length - 6
            reply.error = Error(error)
        elif kind == CHUNK_DATA:
            assert length > 8, "a chunk of data may not be empty"
            reply.pieces.append((int.from_bytes(payload[:8], "big"), payload[8:]))
        elif kind == CHUNK_HOLE:
            offset, hole_length = struct.unpack(">QI", payload)
            reply.pieces.append((offset, bytes(hole_length)))
        elif kind == CHUNK_BLOCK_STATUS:
            reply.extents = list(struct.iter_unpack(">II", payload[4:]))
        else:
            assert (kind, length, flags) == (CHUNK_NONE, 0, CHUNK_DONE)
        if not flags & CHUNK_DONE:
            return None
        if reply.request.command == Command.READ and not reply.error:
            reply.data = join_pieces(reply)
        return self.pending.pop(cookie)

    def ask(self, request):
        self.send(request)
        return self.receive()

    def do(self, *requests):
        """Sends all the requests at once; each must succeed. Returns the replies in that order."""
        stream = self.encode(*requests)
        replies = list(self.pending.values())
        with ThreadPoolExecutor(1) as sender:
            if len(stream) < ALWAYS_FITS_BYTES:
                self.socket.sendall(stream)
            else:  # The server may take no more requests until some replies have been read.
                sender.submit(self.socket.sendall, stream)
            while self.pending:
                self.receive()
        assert not [reply for reply in replies if reply.error]
        return replies

    def read(self, offset, length):
        return self.do(read(offset, length))[0].data


def join_pieces(reply):
    data = bytearray()
    for offset, piece in sorted(reply.pieces):
        assert offset == reply.request.offset + len(data), "chunks overlap or leave a gap"
        data += piece
    assert len(data) == reply.request.length
    return data


def connect(server, structured=False):
    """Returns a client that may send requests."""
    return Client(server).go(structured)
