# SPDX-License-Identifier: GPL-2.0-or-later
"""Linux's disks without root: partitions, LUKS, LVM, RAID and more, down to the files inside.

    with lamina.open("disk.img", volume="vg/root", key_file="key") as volume:
        first_sector = volume.read(512)

Keyword arguments are the options of lamina(1), with underscores for dashes. The manual is
docs/reference/python.md, under share/doc/lamina.
"""

from ._errors import (BusyError, DamagedError, DeniedError, Error, InputOutputError, NotFoundError,
                      OutOfMemoryError, UnsupportedError, UsageError)
from ._file import File
from ._file_system import FileSystem, Stat, open_files
from ._scan import ScanEntry, scan
from ._volume import open

__all__ = [
    "BusyError", "DamagedError", "DeniedError", "Error", "File", "FileSystem", "InputOutputError",
    "NotFoundError", "OutOfMemoryError", "ScanEntry", "Stat", "UnsupportedError", "UsageError",
    "open", "open_files", "scan",
]
