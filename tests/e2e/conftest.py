import collections
import contextlib
import shlex
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from harness.ceph import running_ceph
from harness.faults import build_sync_spy
from harness.guest import Guest
from harness.images import make_luks
from harness.program import EMULATOR, PROGRAM, Lamina, is_sanitized
from harness.tools import IS_THOROUGH


def pytest_addoption(parser):
    parser.addoption("--leave-to-asan", action="store_true",
                     help="leave out the tests that the asan stage of the same run has")


def pytest_configure():
    """A background job, or one under nohup, ignores signals. The program would inherit that."""
    for number in signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


@pytest.fixture(scope="session")
def scratch():
    """Holds all that the tests make.

    pytest's own folder is closed to other users, and can be too long for the name of a socket.
    /var/tmp is on a disk where /tmp may be tmpfs, which hides the alignment faults of direct I/O.
    """
    with tempfile.TemporaryDirectory(prefix="lamina-", dir="/var/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture(scope="session")
def program(scratch):
    """A copy of the program that any user can run, wherever the source tree is."""
    if not PROGRAM.exists():
        pytest.fail(f"{PROGRAM} does not exist: run scripts/build, or set LAMINA")
    copy = scratch / "lamina"
    if EMULATOR:
        copy.write_text(f'#!/bin/sh\nexec {EMULATOR} {shlex.quote(str(PROGRAM))} "$@"\n')
    else:
        shutil.copy(PROGRAM, copy)
    copy.chmod(0o755)
    return copy


@pytest.fixture(autouse=True)
def tmp_path(scratch, monkeypatch):
    """Each test's own folder, and its current one."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        monkeypatch.chdir(folder)
        yield Path(folder)


@pytest.fixture
def lamina(program, tmp_path):
    runner = Lamina(program, tmp_path)
    yield runner
    runner.close()


@pytest.fixture
def server(lamina):
    """Serves a LUKS2 volume of the default size, with 4096-byte sectors, discards allowed."""
    with lamina.serve(*make_luks(sector_bytes=4096).arguments, "--allow-discards") as running:
        yield running


@pytest.fixture(scope="session")
def sync_spy_library(scratch):
    return build_sync_spy(scratch)


@pytest.fixture(scope="session")
def guest(scratch, program):
    """With one CPU: a second spins whenever the host has other work for the first."""
    machine = Guest(scratch, program, cpus=1)
    yield machine
    machine.close()


@pytest.fixture(scope="session")
def two_socket_guest(scratch, program):
    """With one CPU in each. Its tests go to one pytest worker, so that it boots once."""
    with contextlib.closing(Guest(scratch, program, cpus=2, sockets=2)) as machine:
        yield machine


@pytest.fixture
def cleanup(tmp_path):
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def ceph_session(scratch, program):
    with running_ceph(scratch, program) as running:
        yield running


@pytest.fixture
def ceph(ceph_session, monkeypatch):
    """A cluster, which the environment points to. Mark the test with harness.ceph.ON_CEPH."""
    for name, value in ceph_session.cluster.environment.items():
        monkeypatch.setenv(name, value)
    return ceph_session


def cases_by_test(items):
    cases = collections.defaultdict(list)
    for item in items:
        cases[item.path, item.originalname].append(item)
    return cases.values()


def beyond_the_sample(items):
    """Half the cases of a data-path test. Bad input and faults are what sanitizers are for."""
    groups = cases_by_test(item for item in items if not item.get_closest_marker("untrusted")
                           and not item.get_closest_marker("sweep"))
    # A few cases are often one for each export. Of more, going by the parity of the bits keeps
    # every value of each parameter, which taking every second one would not.
    return [item for group in groups if len(group) > 3
            for number, item in enumerate(group) if number.bit_count() % 2]


def beyond_the_emulated_sample(items):
    """All but every twelfth case of a test: each takes about a second under an emulator."""
    return [item for group in cases_by_test(items) for number, item in enumerate(group)
            if number % 12]


@pytest.hookimpl(tryfirst=True)  # Before -m chooses by marker.
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "guest" in item.fixturenames:
            item.add_marker(pytest.mark.kernel)
        if "two_socket_guest" in item.fixturenames:
            item.add_marker(pytest.mark.kernel)
            item.add_marker(pytest.mark.xdist_group("two_socket_guest"))
    unfit = {item for item in items if item.get_closest_marker("unsanitized")}
    unfit |= set() if IS_THOROUGH else set(beyond_the_sample(items))
    if PROGRAM.exists() and is_sanitized(PROGRAM):
        left_out = unfit
    elif EMULATOR and not IS_THOROUGH:
        left_out = set(beyond_the_emulated_sample(items))
    elif config.getoption("--leave-to-asan"):
        left_out = {item for item in items if item not in unfit
                    and {"datapath", "untrusted"} & {mark.name for mark in item.iter_markers()}}
    else:
        left_out = set()
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]
