# SPDX-License-Identifier: GPL-2.0-or-later
"""An exception for each kind of the library's errors."""

import errno
import os


class Error(OSError):
    """Any failure that Lamina reports. `strerror` names the cause, and is safe to print."""


class UsageError(Error):
    """A wrong option or argument."""


class DeniedError(Error, PermissionError):
    """A wrong key, or no permission."""


class OutOfMemoryError(Error):
    """Too little memory, as for deriving a key."""


class UnsupportedError(Error):
    """Something is missing, unrecognised or unsupported."""


class NotFoundError(UnsupportedError, FileNotFoundError):
    """A file is missing, on this machine or in the volume."""


class BusyError(Error):
    """The image is in use."""


class DamagedError(Error):
    """Damaged data, or failed verification."""


class InputOutputError(Error):
    """An I/O error, or no space."""


_BY_KIND: dict[int, type[Error]] = {
    1: UsageError, 2: DeniedError, 3: OutOfMemoryError, 4: UnsupportedError, 5: BusyError,
    6: DamagedError, 7: InputOutputError}


def printable(message: bytes) -> str:
    """A message may quote any bytes of an image, and a traceback goes to a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1]
                   for each in os.fsdecode(message))


def error_of(kind: int, code: int, message: bytes) -> Error:
    chosen = _BY_KIND.get(kind, Error)
    if chosen is UnsupportedError and code == errno.ENOENT:
        chosen = NotFoundError
    return chosen(code, printable(message))
