# SPDX-License-Identifier: GPL-2.0-or-later
"""Listing all that a disk holds."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

from ._library import ProgressFunction, RecordFunction, call, lib
from ._options import Images, Option, prepared


class ScanEntry(TypedDict):
    """A volume, as `lamina scan --json` describes it. A later release may add keys."""

    name: str
    parents: list[str]
    type: str | None
    size_bytes: int
    uuid: str | None
    label: str | None
    partition_uuid: str | None
    partition_label: str | None
    partition_type: str | None
    verifies: str | None
    stack: str | None
    writable: bool
    problem: str | None


def scan(image: Images = (), **options: Option) -> list[ScanEntry]:
    """Lists the volumes in an image, or in several, parents first. Each name suits `volume=`."""
    records: list[bytes] = []
    is_abandoned = threading.Event()

    def record(context: None, list_name: bytes | None, text: bytes | None) -> bool:
        if list_name == b"volumes" and text:
            records.append(text)
        return True

    def work() -> None:
        progress = ProgressFunction(lambda *_: not is_abandoned.is_set())
        with prepared(image, options) as (first, settings):
            lib.lamina_options_on_progress(settings, progress, None)
            call(lib.lamina_scan, first, settings, RecordFunction(record), None)

    # This thread only waits, so that it is free to take a KeyboardInterrupt.
    with ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(work).result()
        finally:
            is_abandoned.set()
    return [json.loads(os.fsdecode(text)) for text in records]
