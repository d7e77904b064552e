# SPDX-License-Identifier: GPL-2.0-or-later
"""The declarations of lamina.h, and the way to make a call."""

import collections
import ctypes
import errno
import logging
import os
import threading
import weakref
from ctypes import (CFUNCTYPE, POINTER, Structure, byref, c_bool, c_char_p, c_int, c_int64,
                    c_size_t, c_uint, c_uint32, c_uint64, c_void_p, py_object)
from typing import Any

from ._errors import UsageError, error_of, printable

LINK_MAX_BYTES = 4096
FILE_ENCRYPTED = 1


class FileId(Structure):
    _fields_ = [("number", c_uint64), ("tree", c_uint64)]


class Time(Structure):
    _fields_ = [("seconds", c_int64), ("nanoseconds", c_int64)]


class FileRecord(Structure):
    _fields_ = [("id", FileId), ("size_bytes", c_uint64), ("mode", c_uint32), ("links", c_uint32),
                ("uid", c_uint32), ("gid", c_uint32), ("major", c_uint32), ("minor", c_uint32),
                ("accessed", Time), ("modified", Time), ("changed", Time), ("flags", c_uint64),
                ("reserved", c_uint64 * 4)]


# ctypes drops what a callback raises, KeyboardInterrupt too. So a callback is either a built-in
# function, in which no signal handler runs, or is kept off the main thread.
WarningFunction = CFUNCTYPE(None, py_object, c_char_p)
NameFunction = CFUNCTYPE(None, py_object, c_char_p, FileId)
ProgressFunction = CFUNCTYPE(c_bool, c_void_p, c_uint64, c_uint64)
RecordFunction = CFUNCTYPE(c_bool, c_void_p, c_char_p, c_char_p)

# The result, and then the arguments.
_INFALLIBLE: dict[str, list[Any]] = {
    "error_errno": [c_int, c_void_p],
    "error_message": [c_char_p, c_void_p],
    "error_free": [None, c_void_p],
    "own_libgcrypt": [None],
    "options_destroy": [None, c_void_p],
    "options_on_warning": [None, c_void_p, WarningFunction, py_object],
    "options_on_progress": [None, c_void_p, ProgressFunction, c_void_p],
    "option_takes_value": [c_int, c_char_p],
    "volume_size": [c_uint64, c_void_p],
    "volume_is_read_only": [c_bool, c_void_p],
    "files_may_be_stale": [c_bool, c_void_p],
}
# The arguments before the last, which is for the error.
_FALLIBLE: dict[str, list[Any]] = {
    "options_create": [POINTER(c_void_p)],
    "options_set": [c_void_p, c_char_p, c_char_p],
    "options_set_key": [c_void_p, c_char_p, c_void_p, c_size_t],
    "options_add_image": [c_void_p, c_char_p],
    "scan": [c_char_p, c_void_p, RecordFunction, c_void_p],
    "volume_open": [c_char_p, c_void_p, POINTER(c_void_p)],
    "volume_close": [c_void_p],
    "volume_read": [c_void_p, c_void_p, c_size_t, c_uint64, c_uint],
    "volume_write": [c_void_p, c_void_p, c_size_t, c_uint64, c_uint],
    "volume_flush": [c_void_p, c_uint],
    "files_open": [c_char_p, c_void_p, POINTER(c_void_p)],
    "files_close": [c_void_p],
    "files_resolve": [c_void_p, c_char_p, c_bool, POINTER(FileRecord)],
    "files_get": [c_void_p, FileId, POINTER(FileRecord)],
    "files_list": [c_void_p, FileId, NameFunction, py_object],
    "files_read": [c_void_p, FileId, c_void_p, c_size_t, c_uint64, POINTER(c_size_t)],
    "files_read_link": [c_void_p, FileId, c_char_p],
}


def _load() -> ctypes.CDLL:
    prototypes = _INFALLIBLE | {name: [c_int, *arguments, POINTER(c_void_p)]
                                for name, arguments in _FALLIBLE.items()}
    try:
        library = ctypes.CDLL("liblamina.so.0")
        for name, (result, *arguments) in prototypes.items():
            function = getattr(library, f"lamina_{name}")
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as cause:
        raise ImportError(f"lamina needs the liblamina that came with it: {cause}; install that, "
                          "and run ldconfig or set LD_LIBRARY_PATH") from None
    library.lamina_own_libgcrypt()
    return library


lib = _load()

# A worker must not block, so its warnings wait here for the end of a call.
warnings: collections.deque[bytes] = collections.deque()
note_warning = WarningFunction(collections.deque.append)

_user_pid: int | None = None


def _is_forked() -> bool:
    """The child of a fork has neither the library's threads nor its keys."""
    return _user_pid not in (None, os.getpid())


def _claim_process() -> None:
    global _user_pid

    if _is_forked():
        raise UsageError(errno.EINVAL, "a process cannot use lamina if it was forked from one "
                         "that had; give multiprocessing the start method 'spawn'")
    _user_pid = os.getpid()


def _log_warnings() -> None:
    while warnings:
        try:
            message = warnings.popleft()
        except IndexError:  # Another thread took it.
            return
        logging.getLogger("lamina").warning("%s", printable(message))


def call(function: Any, *arguments: object) -> None:
    """Makes a call that can fail, and raises its error."""
    _claim_process()
    error = c_void_p()
    kind = function(*arguments, byref(error))
    _log_warnings()
    if kind:
        code, message = lib.lamina_error_errno(error), lib.lamina_error_message(error)
        lib.lamina_error_free(error)
        raise error_of(kind, code, message)


def _release(close: Any, pointer: c_void_p, lock: threading.RLock) -> None:
    if _is_forked():
        return
    with lock:
        doomed, pointer.value = pointer.value, None
        call(close, doomed)


class Handle:
    """An open volume or file system. No call on it overlaps or follows its closing.

    One that is forgotten is closed when it is collected, or else at exit.
    """

    def __init__(self, close: Any) -> None:
        self.pointer = c_void_p()
        self._lock = threading.RLock()
        self.close = weakref.finalize(self, _release, close, self.pointer, self._lock)

    @property
    def is_open(self) -> bool:
        return bool(self.pointer) and not _is_forked()

    def call(self, function: Any, *arguments: object) -> None:
        _claim_process()  # A fork may have copied the lock while it was held.
        with self._lock:
            if not self.pointer:
                raise ValueError("I/O operation on a closed volume")
            call(function, self.pointer, *arguments)
