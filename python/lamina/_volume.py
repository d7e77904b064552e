# SPDX-License-Identifier: GPL-2.0-or-later
"""Opening a volume."""

import errno
import os
from ctypes import byref
from typing import Literal

from ._errors import DeniedError
from ._file import Contents, File
from ._library import Handle, call, lib
from ._options import Images, Option, prepared


class VolumeContents(Contents):
    def __init__(self, name: str, handle: Handle, writes: bool) -> None:
        super().__init__(name, lib.lamina_volume_size(handle.pointer))
        self._handle = handle
        self._writes = writes

    def read_at(self, address: object, length: int, offset: int) -> None:
        self._handle.call(lib.lamina_volume_read, address, length, offset, 0)

    def write_at(self, data: bytes, offset: int) -> None:
        self._handle.call(lib.lamina_volume_write, data, len(data), offset, 0)

    def writable(self) -> bool:
        return self._writes

    def flush(self) -> None:
        super().flush()
        if self._writes and self._handle.is_open:
            self._handle.call(lib.lamina_volume_flush, 0)

    def close(self) -> None:
        try:
            self._handle.close()
        finally:
            super().close()


def open(image: Images = (), mode: Literal["rb", "r+b", "rb+"] = "rb", **options: Option) -> File:
    """Opens a volume as a binary file: read-only, unless the mode is "r+b"."""
    if mode not in ("rb", "r+b", "rb+"):
        raise ValueError("the mode must be 'rb' or 'r+b'; several images go in a list")
    writes = mode != "rb"
    if not writes and not options.get("snapshot"):
        options["read_only"] = True
    handle = Handle(lib.lamina_volume_close)
    with prepared(image, options) as (first, settings):
        call(lib.lamina_volume_open, first, settings, byref(handle.pointer))
    if writes and lib.lamina_volume_is_read_only(handle.pointer):
        handle.close()
        raise DeniedError(errno.EROFS, "that volume can only be read; use the mode 'rb', or add "
                          "snapshot=True to try changes")
    return File(VolumeContents(os.fsdecode(first or b""), handle, writes))
