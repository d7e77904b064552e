# SPDX-License-Identifier: GPL-2.0-or-later
"""The file object, for a volume and for a file inside one."""

import errno
import io
import operator
import os
import threading
from ctypes import byref, c_char
from typing import TYPE_CHECKING

from ._errors import DamagedError, InputOutputError, UsageError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

BUFFER_BYTES = 16384
SECTOR_BYTES = 512


class Contents(io.RawIOBase):
    """Bytes of a fixed size, and a position in them. A subclass says how to get at them."""

    def __init__(self, name: str, size: int) -> None:
        self.name = name
        self.size = size
        self._position = 0

    def read_at(self, address: object, length: int, offset: int) -> None:
        raise NotImplementedError

    def write_at(self, data: bytes, offset: int) -> None:
        raise NotImplementedError

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        start = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}.get(whence)
        if start is None or not 0 <= start + operator.index(offset) < 1 << 63:
            raise UsageError(errno.EINVAL, f"cannot seek to {offset} with whence {whence}")
        self._position = start + operator.index(offset)
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        length = min(view.nbytes, self.size - self._position)
        if length <= 0:
            return 0
        address = byref(c_char.from_buffer(view))
        try:
            self.read_at(address, length, self._position)
        except (DamagedError, InputOutputError):
            # If this fills the File's buffer, the damage may lie beyond what was asked for.
            to_boundary = SECTOR_BYTES - self._position % SECTOR_BYTES
            if not to_boundary < length <= BUFFER_BYTES:
                raise
            length = to_boundary
            self.read_at(address, length, self._position)
        self._position += length
        return length


class File(io.BufferedReader):
    """A seekable binary file of a fixed size. Only reads are buffered."""

    def __init__(self, contents: Contents) -> None:
        super().__init__(contents, BUFFER_BYTES)
        self._contents = contents
        self._lock = threading.RLock()  # A write takes several steps, which move the position.

    @property
    def size(self) -> int:
        """In bytes."""
        return self._contents.size

    @property
    def mode(self) -> str:
        return "rb+" if self.writable() else "rb"

    def read(self, size: int | None = -1) -> bytes:
        # Given a size, the base class has the library fill the result itself, in one request.
        with self._lock:
            if size is None or size == -1 or size > BUFFER_BYTES:
                rest = max(self.size - self.tell(), 0)
                size = rest if size is None or size == -1 else min(size, rest)
            return super().read(size)

    def writable(self) -> bool:
        return self._contents.writable()

    def write(self, data: "ReadableBuffer") -> int:
        """Writes all of it. It is durable after flush() or close()."""
        if not self.writable():
            raise io.UnsupportedOperation("not open for writing")
        with self._lock:
            return self._write(data if isinstance(data, bytes) else memoryview(data).tobytes())

    def _write(self, data: bytes) -> int:
        position = self.tell()
        if not data:
            return 0
        if position + len(data) > self.size:
            raise InputOutputError(errno.ENOSPC, f"cannot write {len(data)} bytes at offset "
                                   f"{position}: the volume has only {self.size}")
        self.seek(0, os.SEEK_END)  # This drops what was read ahead.
        try:
            self._contents.write_at(data, position)
            position += len(data)
        finally:
            self.seek(position)
        return len(data)
