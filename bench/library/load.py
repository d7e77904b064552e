"""load.py IMAGE KEY-FILE METHOD BLOCK-KIB SECONDS: library-load's reads, from Python.

METHOD is read; aligned, for readinto with a buffer that is aligned as library-load's is; or
bytearray, for readinto with one of those.
"""

import mmap
import sys
import time

import lamina


def main(image: str, key_file: str, method: str, block_kib: str, seconds: str) -> None:
    size = int(block_kib) * 1024
    buffer: mmap.mmap | bytearray
    buffer = mmap.mmap(-1, size, mmap.MAP_PRIVATE) if method == "aligned" else bytearray(size)
    moved_bytes = 0
    with lamina.open(image, key_file=key_file) as volume:
        start, cpu_start = time.monotonic(), time.process_time()
        end = start + float(seconds)
        while time.monotonic() < end:
            length = len(volume.read(size)) if method == "read" else volume.readinto(buffer)
            moved_bytes += length
            if not length:
                volume.seek(0)
        print(moved_bytes, time.monotonic() - start, time.process_time() - cpu_start)


main(*sys.argv[1:])
