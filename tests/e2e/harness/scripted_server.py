"""An NBD server for one client, which can offer and answer what nbdkit refuses to."""

import contextlib
import socket
import struct
import threading
from pathlib import Path

from . import wire
from .tools import TIME_LIMIT_SECONDS
from .wire import Answer, Command, Option

HAS_FLAGS, SEND_FLUSH, SEND_FUA, SEND_WRITE_ZEROES = 1, 4, 8, 64


def error_chunk(code):
    return wire.CHUNK_ERROR_BIT | 1, struct.pack(">IH", code, 0)


def data_chunk(offset, data):
    return wire.CHUNK_DATA, struct.pack(">Q", offset) + data


def extent_chunk(length, state):
    return wire.CHUNK_BLOCK_STATUS, struct.pack(">III", 1, length, state)


class ScriptedServer:
    """`script` sees each request first, and may return the one chunk that answers it."""

    def __init__(self, data, flags=SEND_FLUSH, script=lambda request: None):
        self.data = bytearray(data)
        self.requests = []
        self._flags = flags | HAS_FLAGS
        self._script = script
        path = Path("scripted.sock").absolute()
        self.uri = f"nbd+unix:///?socket={path}"
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        self._listener.settimeout(TIME_LIMIT_SECONDS)
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._thread.join(TIME_LIMIT_SECONDS)
        self._listener.close()

    def _serve(self):
        with contextlib.suppress(ConnectionError, struct.error), \
                self._listener.accept()[0] as self._client:
            self._negotiate()
            while self._answer_request():
                pass

    def _take(self, length):
        return self._client.recv(length, socket.MSG_WAITALL) if length else b""

    def _negotiate(self):
        details = {
            Option.STRUCTURED_REPLY: [],
            Option.SET_META_CONTEXT: [(Answer.META_CONTEXT, b"\0\0\0\1" + wire.ALLOCATION)],
            Option.GO: [(Answer.INFO,
                         struct.pack(">HQH", wire.INFO_EXPORT, len(self.data), self._flags))],
        }
        self._client.sendall(wire.GREETING + struct.pack(">H", wire.FIXED_NEWSTYLE))
        self._take(4)
        option = None
        while option != Option.GO:
            option, length = struct.unpack(">8xII", self._take(16))
            self._take(length)
            last = Answer.ACK if option in details else Answer.ERR_UNSUP
            for answer, data in [*details.get(option, []), (last, b"")]:
                self._client.sendall(struct.pack(">QII", wire.OPTION_REPLY_MAGIC, option, answer)
                                     + wire.counted(data))

    def _answer_request(self):
        flags, command, cookie, offset, length = struct.unpack(">4xHHQQI", self._take(28))
        if command == Command.DISC:
            return False
        request = wire.Request(command, offset, length, flags,
                               self._take(length if command == Command.WRITE else 0))
        self.requests.append(request)
        kind, payload = self._script(request) or self._obey(request)
        self._client.sendall(struct.pack(">IHHQ", wire.STRUCTURED_REPLY_MAGIC, wire.CHUNK_DONE,
                                         kind, cookie) + wire.counted(payload))
        return True

    def _obey(self, request):
        part = slice(request.offset, request.offset + request.length)
        if request.command == Command.READ:
            return data_chunk(request.offset, self.data[part])
        if request.command == Command.BLOCK_STATUS:
            return extent_chunk(request.length, 0)
        if request.command in (Command.WRITE, Command.WRITE_ZEROES):
            self.data[part] = request.payload.ljust(request.length, b"\0")
        return wire.CHUNK_NONE, b""
