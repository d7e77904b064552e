# SPDX-License-Identifier: GPL-2.0-or-later
"""The files inside a volume."""

import errno
import operator
import os
import posixpath
import stat
from collections.abc import Callable, Iterator
from ctypes import byref, c_size_t, create_string_buffer
from dataclasses import dataclass

from ._errors import DamagedError, Error
from ._file import Contents, File
from ._library import (FILE_ENCRYPTED, LINK_MAX_BYTES, FileId, FileRecord, Handle, NameFunction,
                       Time, call, lib)
from ._options import Images, Option, Path, encode, prepared

_note_name = NameFunction(operator.setitem)


@dataclass(frozen=True)
class Stat:
    """What stat(2) says of a file. Hard links share an `id`."""

    id: tuple[int, int]
    mode: int
    size: int
    links: int
    uid: int
    gid: int
    major: int
    minor: int
    atime_ns: int
    mtime_ns: int
    ctime_ns: int
    encrypted: bool  # By the file system itself, so that its contents cannot be read.

    def is_dir(self) -> bool:
        return stat.S_ISDIR(self.mode)

    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    def is_symlink(self) -> bool:
        return stat.S_ISLNK(self.mode)


def _nanoseconds(time: Time) -> int:
    return int(time.seconds * 10**9 + time.nanoseconds)


def _stat_of(file: FileRecord) -> Stat:
    return Stat((file.id.number, file.id.tree), file.mode, file.size_bytes, file.links, file.uid,
                file.gid, file.major, file.minor, _nanoseconds(file.accessed),
                _nanoseconds(file.modified), _nanoseconds(file.changed),
                bool(file.flags & FILE_ENCRYPTED))


def _blame(error: Error, path: Path) -> Error:
    """For the calls that know a file only by its id."""
    error.filename = os.fspath(path)
    return error


def _raise(error: Error) -> None:
    raise error


class FileContents(Contents):
    def __init__(self, name: str, handle: Handle, file: FileRecord) -> None:
        super().__init__(name, file.size_bytes)
        self._handle = handle
        self._id = file.id

    def read_at(self, address: object, length: int, offset: int) -> None:
        done = c_size_t()
        try:
            self._handle.call(lib.lamina_files_read, self._id, address, length, offset, byref(done))
        except Error as error:
            raise _blame(error, self.name)
        if done.value != length:  # The rest of the buffer was never written.
            raise DamagedError(errno.EBADMSG, "the file has shrunk since it was opened", self.name)


class FileSystem:
    """From open_files(). Paths start at its root, and symbolic links never lead out of it."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self.may_be_stale: bool = lib.lamina_files_may_be_stale(handle.pointer)

    def __enter__(self) -> "FileSystem":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Its open files can then no longer be read."""
        self._handle.close()

    def _resolve(self, path: Path, follow: bool = True) -> FileRecord:
        file = FileRecord()
        self._handle.call(lib.lamina_files_resolve, encode(path), follow, byref(file))
        return file

    def _list(self, path: Path, folder: FileId,
              on_error: Callable[[Error], object]) -> dict[bytes, FileId]:
        names: dict[bytes, FileId] = {}
        try:
            self._handle.call(lib.lamina_files_list, folder, _note_name, names)
        except Error as error:
            on_error(_blame(error, path))
        return names

    def stat(self, path: Path, *, follow_symlinks: bool = True) -> Stat:
        return _stat_of(self._resolve(path, follow_symlinks))

    def listdir(self, path: Path = "/") -> list[str]:
        """The names in a folder, in the order of their bytes."""
        return [os.fsdecode(name) for name in self._list(path, self._resolve(path).id, _raise)]

    def walk(self, top: Path = "/", *,
             on_error: Callable[[Error], object] = _raise) -> Iterator[tuple[str, Stat]]:
        """The path and attributes of all below a folder, parents first. It follows no link.

        What cannot be read raises its error. Given `on_error`, that is called with the error
        instead, and the walk goes on with all that is left.
        """
        entered: set[tuple[int, int]] = set()
        pending: list[tuple[str, bytes, FileId]] = []

        def enter(path: str, folder: FileId) -> None:
            if (folder.number, folder.tree) in entered:
                on_error(DamagedError(errno.EBADMSG, "that folder is in two places", path))
                return
            names = self._list(path, folder, on_error)
            if names:
                entered.add((folder.number, folder.tree))
            pending.extend((path, name, names[name]) for name in reversed(names))

        enter(os.fspath(top), self._resolve(top).id)
        while pending:
            parent, name, file_id = pending.pop()
            path, file = posixpath.join(parent, os.fsdecode(name)), FileRecord()
            try:
                self._handle.call(lib.lamina_files_get, file_id, byref(file))
            except Error as error:
                on_error(_blame(error, path))
                continue
            yield path, _stat_of(file)
            if stat.S_ISDIR(file.mode):
                enter(path, file.id)

    def readlink(self, path: Path) -> str:
        link, target = self._resolve(path, follow=False), create_string_buffer(LINK_MAX_BYTES)
        try:
            self._handle.call(lib.lamina_files_read_link, link.id, target)
        except Error as error:
            raise _blame(error, path)
        return os.fsdecode(target.value)

    def open(self, path: Path) -> File:
        """Opens a regular file, for reading in binary."""
        contents = FileContents(os.fspath(path), self._handle, self._resolve(path))
        contents.read_at(None, 0, 0)  # This refuses any other type of file.
        return File(contents)

    def read_bytes(self, path: Path) -> bytes:
        with self.open(path) as file:
            return file.read()


def open_files(image: Images = (), **options: Option) -> FileSystem:
    """Opens the file system in a volume, read-only. If there is only one, it needs no `volume=`."""
    handle = Handle(lib.lamina_files_close)
    with prepared(image, options) as (first, settings):
        call(lib.lamina_files_open, first, settings, byref(handle.pointer))
    return FileSystem(handle)
