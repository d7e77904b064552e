# SPDX-License-Identifier: GPL-2.0-or-later
"""From Python's arguments to the library's options."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from ctypes import byref, c_char, c_void_p

from ._library import call, lib, note_warning, warnings

Path = str | os.PathLike[str]
Images = Path | Sequence[Path]
Value = Path | int | bytes | bytearray
Option = Value | Sequence[Value] | None


def encode(text: Path) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise ValueError("embedded null byte")
    return encoded


def _set(options: c_void_p, keyword: str, value: Value) -> None:
    name = encode(keyword.replace("_", "-"))
    if keyword == "key":
        name, value = b"key-file", value.encode() if isinstance(value, str) else value
        if not isinstance(value, (bytes, bytearray)):
            raise TypeError("key is the passphrase, as str or bytes; for a path, use key_file")
    if isinstance(value, (bytes, bytearray)):
        # A copy of a bytearray would outlive the caller's wiping of it.
        key = value if isinstance(value, bytes) else (c_char * len(value)).from_buffer(value)
        call(lib.lamina_options_set_key, options, name, key, len(value))
    elif isinstance(value, bool):
        # The library refuses this for anything but a flag.
        if value or lib.lamina_option_takes_value(name):
            call(lib.lamina_options_set, options, name, None)
    else:
        text = encode(str(value) if isinstance(value, int) else value)
        call(lib.lamina_options_set, options, name, text)


@contextlib.contextmanager
def prepared(images: Images, keywords: Mapping[str, Option]
             ) -> Iterator[tuple[bytes | None, c_void_p]]:
    """Gives the two arguments with which a job or an opening begins."""
    names = [encode(name) for name in
             ([images] if isinstance(images, (str, bytes, os.PathLike)) else images)]
    options = c_void_p()
    call(lib.lamina_options_create, byref(options))
    try:
        lib.lamina_options_on_warning(options, note_warning, warnings)
        for name in names[1:]:
            call(lib.lamina_options_add_image, options, name)
        for keyword, given in keywords.items():
            if isinstance(given, (str, bytes, bytearray, int, os.PathLike)):
                _set(options, keyword, given)
            elif isinstance(given, (list, tuple)):
                for value in given:
                    _set(options, keyword, value)
            elif given is not None:
                raise TypeError(f"{keyword} cannot be a {type(given).__name__}")
        yield names[0] if names else None, options
    finally:
        lib.lamina_options_destroy(options)
