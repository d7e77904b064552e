"""What is particular to --mount. The cases that all exports share are in the conformance suite."""

import errno
import mmap
import os
import re
import signal
from pathlib import Path

import pytest

from harness import GIB, KIB, MIB
from harness.exports import KEEP_SIZE, PUNCH_HOLE, fallocate, require_fuse, serving
from harness.faults import SyncSpy
from harness.images import make_luks, make_raw
from harness.refusal import BUSY, USAGE, refused
from harness.tools import assert_same, noise, require, tool, wait_until


@pytest.fixture
def file(lamina):
    require_fuse(lamina)
    return lamina.folder / "a file"


def is_mounted(path):
    return f" {path} ".replace("a file", r"a\040file") in Path("/proc/self/mounts").read_text()


def fails_with(code, function, *arguments):
    with pytest.raises(OSError) as failure:
        function(*arguments)
    assert failure.value.errno == code


def test_run_gets_a_private_file_that_is_gone_afterwards(lamina, file):
    result = lamina.run("serve", *make_raw().arguments, "--mount", file.name, "--run",
                        'cd /; stat -c "%a %s %n" "$file"; exit 9', status=9)
    assert result.text == f"600 {4 * MIB} {file}\n"
    assert not os.path.lexists(file)


def test_empty_file_that_was_there_stays(lamina, file):
    file.touch()
    lamina.run("serve", *make_raw().arguments, "--mount", file, "--run", 'test -s "$file"')
    assert file.read_bytes() == b""


@pytest.mark.parametrize("words, cause", [
    ("--mount disk.luks", "would hide it"), ("--mount disk.luks.key", "would hide it"),
    ("--mount .", "would hide it"), ("--mount /dev/null", "neither a regular file nor a folder"),
    ("--mount m --mount-access some", "root or all"),
    ("--socket s --mount-access root", "--mount-access is for FUSE"),
])
def test_mistake_is_refused_before_the_passphrase(lamina, words, cause):
    refused(lamina, USAGE, cause, "serve", make_luks().path, *words.split())


@pytest.mark.parametrize("exists", [True, False])
def test_folder_gets_the_volume_as_its_one_file(lamina, file, exists):
    image = make_raw()
    if exists:
        file.mkdir()
    with serving(lamina, *image.arguments, "--mount", file if exists else f"{file}/") as server:
        assert f"at {file}/volume" in server.stderr
        assert os.listdir(file) == ["volume"] and file.stat().st_mode == 0o40500
        assert not any(os.path.lexists(file / name) for name in ["volum", "volumes", "v" * 200])
        with open(file / "volume", "r+b") as opened:
            assert opened.seek(-3, os.SEEK_END) == image.size_bytes - 3
            opened.write(b"end")
        for change in (file / "new").touch, (file / "volume").unlink, (file / "new").mkdir:
            with pytest.raises(PermissionError):
                change()
    assert image.path.read_bytes().endswith(b"end")
    assert os.listdir(file) == [] if exists else not os.path.lexists(file)


def test_libfuse_is_found_under_either_soname(lamina, file):
    """An empty file in front of the real library makes that name fail to load."""
    real = Path(re.search(r"libfuse3\.so\.[34] .* => (.*)", tool("ldconfig", "-p").stdout)[1])
    Path("libraries").mkdir()
    for name in "libfuse3.so.3", "libfuse3.so.4":
        Path("libraries", name).write_bytes(b"" if name == real.name else real.read_bytes())
    lamina.run("serve", *make_raw().arguments, "--mount", file, "--run", 'test -s "$file"',
               env={"LD_LIBRARY_PATH": str(lamina.folder / "libraries")})


def test_file_cannot_be_mounted_twice(lamina, file):
    result = lamina.run("serve", *make_raw().arguments, "--mount", file, "--mount", file,
                        status=BUSY)
    assert "mounted already" in result.stderr
    assert not os.path.lexists(file)


def test_size_cannot_change(lamina, file):
    with serving(lamina, *make_raw(size_bytes=MIB).arguments, "--mount", file), \
            open(file, "r+b", buffering=0) as opened:
        fails_with(errno.EPERM, os.truncate, file, 2 * MIB)
        fails_with(errno.EPERM, open, file, "wb")
        fails_with(errno.EOPNOTSUPP, fallocate, opened.fileno(), 0, 0, 2 * MIB)
        opened.truncate(MIB)
        assert os.pwrite(opened.fileno(), b"four", MIB - 2) == 2
        assert os.pread(opened.fileno(), 10, MIB - 2) == b"fo"
        assert file.stat().st_size == MIB


def test_punched_hole_under_encryption_is_zeros_and_no_hole(lamina, file):
    with serving(lamina, *make_luks(size_bytes=9 * MIB).arguments, "--allow-discards",
                 "--mount", file), open(file, "r+b", buffering=0) as opened:
        assert opened.seek(0, os.SEEK_HOLE) == 9 * MIB
        opened.seek(0)
        opened.write(b"kept")
        fallocate(opened.fileno(), PUNCH_HOLE | KEEP_SIZE, 3, GIB)
        assert_same(file.read_bytes(), b"kep" + bytes(9 * MIB - 3))


def test_punched_hole_frees_a_raw_image_and_seek_finds_it(lamina, file):
    image = make_raw()
    with serving(lamina, *image.arguments, "--mount", file), \
            open(file, "r+b", buffering=0) as opened:
        opened.write(noise(3 * MIB))
        fallocate(opened.fileno(), PUNCH_HOLE | KEEP_SIZE, MIB, MIB)
        assert image.allocated_bytes() < 3 * MIB
        assert opened.seek(5, os.SEEK_DATA) == 5
        assert opened.seek(5, os.SEEK_HOLE) == MIB
        assert opened.seek(MIB, os.SEEK_DATA) == 2 * MIB
        fails_with(errno.ENXIO, opened.seek, 3 * MIB, os.SEEK_DATA)
        fails_with(errno.ENXIO, opened.seek, 4 * MIB, os.SEEK_HOLE)


def test_synchronous_write_is_durable_with_no_fsync(lamina, file, sync_spy_library):
    image, data = make_raw(), noise(256 * KIB)
    spy = SyncSpy(sync_spy_library, image)
    with serving(lamina, *image.arguments, "--mount", file, env=spy.env), \
            open(os.open(file, os.O_WRONLY | os.O_DSYNC), "wb", buffering=0) as opened:
        opened.write(data)
        assert_same(spy.durable.path.read_bytes()[:len(data)], data)


def test_read_only_volume_can_be_mapped(lamina, file):
    image = make_luks(size_bytes=MIB)
    with serving(lamina, *image.arguments, "--read-only", "--mount", file), \
            open(file, "rb") as opened, mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ) as view:
        assert_same(view[:], lamina.contents(image))


@pytest.mark.datapath
@pytest.mark.parametrize("memory", ["4M", "256M"])
def test_parallel_direct_writes_verify(lamina, file, memory):
    image = make_luks(size_bytes=16 * MIB, sector_bytes=4096)
    with serving(lamina, *image.arguments, "--memory", memory, "--mount", file):
        tool("fio", "--name=a", f"--filename={file}", "--direct=1", "--ioengine=libaio",
             "--iodepth=64", "--rw=randwrite", "--bsrange=512-512k", "--verify=crc32c")


@pytest.mark.datapath
def test_stop_unmounts_a_file_that_is_in_use(lamina, file):
    image = make_raw()
    with serving(lamina, *image.arguments, "--mount", file):
        opened = open(file, "r+b", buffering=0)
        opened.write(b"kept")
    with opened:
        fails_with(errno.ENOTCONN, opened.write, b"late")
    assert not is_mounted(file) and not os.path.lexists(file)
    assert image.path.read_bytes()[:8] == b"kept\0\0\0\0"


def test_killed_server_leaves_no_mount_and_no_file(lamina, file):
    with serving(lamina, *make_raw().arguments, "--mount", file, status=-signal.SIGKILL) as server:
        assert is_mounted(file)
        os.killpg(server.process.pid, signal.SIGKILL)
    wait_until(lambda: not is_mounted(file) and not os.path.lexists(file), "the file to go")


def test_file_is_unmounted_after_its_folder_has_moved(lamina, file):
    Path("before").mkdir()
    lamina.run("serve", *make_raw().arguments, "--mount", f"before/{file.name}", "--run",
               "mv before after")
    assert not is_mounted(lamina.folder / "after" / file.name) and not os.listdir("after")


def test_stop_spares_a_later_mount_on_the_same_path(lamina, file):
    with serving(lamina, *make_raw().arguments, "--mount", file) as first, open(file, "rb"):
        tool("fusermount3", "-u", "-z", file)
        with serving(lamina, *make_luks().arguments, "--mount", file):
            first.stop()
            assert is_mounted(file)
    assert not is_mounted(file)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount without fusermount3")
def test_killed_server_leaves_no_mount_without_fusermount(lamina, file):
    Path("bin").mkdir()
    for name in ("umount", "rm"):
        Path("bin", name).symlink_to(require(name))
    with serving(lamina, *make_raw().arguments, "--mount", file, status=-signal.SIGKILL,
                 env={"PATH": str(lamina.folder / "bin")}) as server:
        assert is_mounted(file)
        server.stop(signal.SIGKILL)
    wait_until(lambda: not is_mounted(file) and not os.path.lexists(file), "the file to go")


@pytest.mark.datapath
def test_server_stops_once_its_last_file_is_unmounted(lamina, file):
    with serving(lamina, *make_raw().arguments, "--mount", file, "--mount", "second",
                 endpoints=2) as server:
        tool("fusermount3", "-u", file)
        wait_until(lambda: "was unmounted" in server.stderr, "the server to notice")
        assert_same(Path("second").read_bytes(), bytes(4 * MIB))
        tool("fusermount3", "-u", "-z", "second")
        wait_until(lambda: server.process.poll() is not None, "the server to stop")
    assert not os.path.lexists(file)


def test_command_outlives_the_mount_and_what_it_then_writes_is_kept(lamina, file):
    lamina.run("serve", *make_raw().arguments, "--mount", file, "--run",
               f'{require("fusermount3")} -u "$file"; sleep 0.1; echo mine >"$file"')
    assert file.read_text() == "mine\n"
