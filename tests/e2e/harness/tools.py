"""Other people's programs, and small things that every test needs."""

import hashlib
import importlib
import os
import random
import shutil
import signal
import subprocess
import time

import pytest

# Only a hang reaches this limit: it leaves room for a sanitizer on a loaded machine.
TIME_LIMIT_SECONDS = 60

# Run everything of which CI has time for only a sample.
IS_THOROUGH = bool(os.environ.get("LAMINA_THOROUGH"))


def missing(what):
    """Skips the test for want of `what`, or fails it in CI, where nothing may be missing."""
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing")
    pytest.skip(f"{what} is missing")


def require(name):
    """Returns the path of a program. An ordinary user's PATH lacks sbin, where some of them are."""
    search_path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])
    return shutil.which(name, path=search_path) or missing(name)


def require_module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        missing(f"the Python module {name}")


def tool(name, *arguments, status=0, **options):
    """Runs a program that is not Lamina. It must exit with `status`, unless that is None."""
    result = subprocess.run([require(name), *map(str, arguments)], capture_output=True, text=True,
                            timeout=TIME_LIMIT_SECONDS, **options)
    assert status is None or result.returncode == status, result.stdout + result.stderr
    return result


def wait_until(condition, what):
    """Polls `condition` and returns its first true value."""
    deadline = time.monotonic() + TIME_LIMIT_SECONDS
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"gave up waiting for {what}")
        time.sleep(0.005)
    return value


def freeze(process):
    """Stops a child. Some of its threads run on for a moment after the signal is sent."""
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)


def noise(size_bytes, seed=0):
    """Random bytes, the same for the same seed."""
    return random.Random(seed).randbytes(size_bytes)


def patch(path, offset, data):
    """Overwrites a part of a file."""
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def crc32c(data):
    """Without the final inversion, which some formats have and others lack."""
    crc = 0xffffffff
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82f63b78 if crc & 1 else 0)
    return crc


def sha256(path):
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def assert_same(actual, expected):
    """Compares buffers that are too large for pytest to explain, and names the first difference."""
    __tracebackhide__ = True
    if len(actual) != len(expected):
        pytest.fail(f"got {len(actual)} bytes, expected {len(expected)}")
    if actual != expected:
        at = next(i for i, (a, b) in enumerate(zip(actual, expected)) if a != b)
        pytest.fail(f"byte {at} differs: got {actual[at:at + 16].hex()}, "
                    f"expected {expected[at:at + 16].hex()}")
