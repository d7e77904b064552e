"""The Python module. Each script runs in a process of its own, as the program does."""

import hashlib
import json
import os
import re
import shutil
import sys
import textwrap
from pathlib import Path

import pytest

from harness import KIB, MIB, ROOT, disks
from harness.ext4 import debugfs, make_ext4, write_files
from harness.program import PROGRAM
from harness.tools import assert_same, noise, sha256, tool
from harness.verity import BLOCK, flip, veritysetup_format

pytestmark = pytest.mark.unsanitized

DATA = noise(MIB)
PRELUDE = """
import contextlib, errno, io, json, os, sys
from pathlib import Path
import lamina

@contextlib.contextmanager
def raises(kind, words=""):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no {kind}")
"""


@pytest.fixture(scope="module")
def environment(scratch):
    """Of copies that any user can read."""
    folder = scratch / "python"
    if not folder.exists():
        shutil.copytree(ROOT / "python/lamina", folder / "lamina")
        shutil.copy(PROGRAM.parent / "src/library/liblamina.so.0", folder)
        tool("chmod", "-R", "a+rX", folder)
    return {"PYTHONPATH": str(folder), "LD_LIBRARY_PATH": str(folder), "LC_ALL": "C.UTF-8"}


@pytest.fixture
def python(lamina, environment):
    def run(script, prelude=PRELUDE, stderr=""):
        Path("script.py").write_text(prelude + textwrap.dedent(script))
        result = lamina.run(wrapper=[sys.executable, "-X", "dev", "script.py"], env=environment)
        assert re.fullmatch(stderr, result.stderr, re.DOTALL), result.stderr
        return result.text

    return run


@pytest.fixture
def laptop(lamina):
    """Makes disk.img, and gives the contents of its vg/root."""
    write_files({"etc/hostname": b"laptop\n"})
    root = Path(make_ext4("-O", "^has_journal", size="1M", name="root")).read_bytes()
    group = disks.physical_volume({"root": root, "swap": DATA})
    disks.save(disks.gpt(disks.ext4("boot"), disks.luks(lamina, group)), "disk.img")
    return root


def test_examples_of_the_manual(lamina, python, laptop):
    page = (ROOT / "docs/reference/python.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    lines = python("".join(examples), prelude="").splitlines()
    assert lines.count("laptop") == 2 and "wrong passphrase" in lines[-1]
    assert {f"vg/root ext4 {MIB} None", f"{MIB} 53ef {hashlib.sha256(laptop).hexdigest()}",
            "['hostname']", "'/etc/hostname' 7"} <= set(lines)
    swap = lamina.run("read", "disk.img", "--volume", "vg/swap", "--key-file", "key").stdout
    assert_same(swap, DATA[:4096] + b"hello" + DATA[4101:])


def test_scan_is_the_commands(lamina, python, laptop):
    tool("qemu-img", "convert", "-f", "raw", "-O", "qcow2", "disk.img", "disk.qcow2")
    Path("odd").write_bytes(disks.ext4(os.fsdecode(b"\xff\x1b")))
    found, keys = json.loads(python("""
        assert lamina.scan("disk.img")[-1]["problem"]
        assert os.fsencode(lamina.scan("odd")[0]["label"]) == b"\\xff\\x1b"
        print(json.dumps([lamina.scan(Path("disk.qcow2"), key=["wrong", "key"]),
                          list(lamina.ScanEntry.__annotations__)]))
    """))
    assert found == list(disks.scan(lamina, "disk.qcow2", "--key-file", "key").values())
    assert set(keys) <= set(found[0])


def test_volume_behaves_as_a_file_does(python):
    Path("disk").write_bytes(DATA)
    Path("model").write_bytes(DATA)
    python("""
        import array, random
        dice = random.Random(1)
        with lamina.open("disk", "r+b", stack="raw") as volume, open("model", "r+b") as model:
            for _ in range(1500):
                length = dice.choice([0, 1, 511, 4096, 16384, 16385, 200000])
                data, place = dice.randbytes(min(length, 5000)), dice.randrange(volume.size + 999)
                step = dice.choice([
                    lambda file: file.read(length), lambda file: file.readline(),
                    lambda file: (file.readinto(into := array.array("I", [7] * 5000)), into),
                    lambda file: file.seek(place), lambda file: file.seek(-length, os.SEEK_END),
                    lambda file: file.seek(-min(file.tell(), 600), os.SEEK_CUR),
                    lambda file: file.tell() + 5000 < volume.size and file.write(bytearray(data))])
                assert (step(volume), volume.tell()) == (step(model), model.tell())
            volume.seek(-1, os.SEEK_END)
            with raises(lamina.InputOutputError, "has only"):
                volume.write(b"xy")
            with raises(OSError):
                volume.seek(-1)
            assert len(volume.read(1 << 60)) == 1 and volume.read() == b""
            volume.flush()
        with raises(ValueError):
            volume.read(1)
        with lamina.open("disk", stack="raw") as volume, raises(io.UnsupportedOperation):
            assert volume.read() == Path("model").read_bytes() and volume.mode == "rb"
            volume.write(b"x")
    """)
    assert sha256("disk") == sha256("model") != hashlib.sha256(DATA).hexdigest()


def test_threads_that_share_a_file_lose_no_write(python):
    Path("disk").write_bytes(bytes(MIB))
    python("""
        from concurrent.futures import ThreadPoolExecutor
        with lamina.open("disk", "r+b", stack="raw") as volume, ThreadPoolExecutor(4) as threads:
            assert set(threads.map(volume.write, [bytes([n]) * 512 for n in range(256)])) == {512}
            assert volume.tell() == 256 * 512
    """)
    assert_same(bytes(sorted(Path("disk").read_bytes()[:256 * 512])),
                b"".join(bytes([n]) * 512 for n in range(256)))


def test_options_and_errors(lamina, python):
    disks.save(disks.luks(lamina, DATA[:64 * KIB]))
    Path("table").write_text("0 8 error\n")
    for name, member in zip("ab", disks.physical_volumes({"x": DATA, "y": DATA[::-1]}, count=2)):
        disks.save(member, name)
    Path("y").write_bytes(DATA[::-1])
    python("""
        for key in [{"key": "key"}, {"key": bytearray(b"key")}, {"luks.key_file": Path("key")},
                    {"key": "key", "snapshot": True, "memory": "16M"},
                    {"key_file": "key", "threads": 1, "direct": False, "header": None}]:
            assert lamina.open("disk", **key).size == 65536
        assert lamina.open(["a", Path("b")], volume="vg/y").read() == Path("y").read_bytes()
        for kind, words, options in [
                (lamina.DeniedError, "passphrase", {"key": "wrong"}),
                (PermissionError, "passphrase", {"key": "wrong"}),
                (lamina.NotFoundError, "\\\\x1b", {"key_file": "\\x1b[2J"}),
                (lamina.UsageError, "colour", {"colour": False}),
                (lamina.UsageError, "threads", {"threads": False}),
                (lamina.UnsupportedError, "no volume", {"volume": "vg/z", "key": "key"}),
                (ValueError, "null", {"key_file": "key\\0"}), (ValueError, "mode", {"mode": "wb"}),
                (TypeError, "key_file", {"key": Path("key")}), (TypeError, "", {"threads": 1.0})]:
            with raises(kind, words):
                lamina.open("disk", **options)
        with raises(FileNotFoundError):
            lamina.scan("missing")
        with raises(lamina.InputOutputError):
            lamina.open(table="table").read(1)
        writer = lamina.open("disk", "r+b", key="key")
        with raises(lamina.BusyError):
            lamina.open("disk", key="key")
        del writer
        forgotten = lamina.open("disk", "r+b", key="key")
        forgotten.write(b"kept")
    """)
    assert lamina.run("read", "disk", "--key-file", "key").stdout[:5] == b"kept" + DATA[4:5]


def test_damage_fails_only_the_reads_that_touch_it(python):
    Path("data").write_bytes(DATA)
    Path("root").write_text(veritysetup_format("data", "tree"))
    flip("data", 3 * BLOCK)
    python("""
        options = {"hash_device": "tree", "root_hash_file": "root"}
        data = Path("data").read_bytes()
        with lamina.open("data", **options) as volume:
            for start, length in (0, 12288), (12287, 1), (16384, 99999):
                volume.seek(start)
                assert volume.read(length) == data[start:start + length]
            for start, length in (0, -1), (12287, 2), (16383, 1):
                volume.seek(start)
                with raises(lamina.DamagedError):
                    volume.read(length)
        with raises(lamina.DeniedError):
            lamina.open("data", "r+b", **options)
        with lamina.open("data", "r+b", snapshot=True, **options) as volume:
            volume.write(b"new")
            assert (volume.seek(0), volume.read(4)) == (0, b"new" + data[3:4])
        assert Path("data").read_bytes() == data
    """, stderr=r".*block 3\b.*")


def test_files_are_those_of_the_tree(python):
    write_files({"a/b/data": DATA, "a/empty": b"", os.fsdecode(b"\xff\n"): b"odd"})
    os.symlink("/a/b", "tree/link")
    os.link("tree/a/b/data", "tree/twin")
    os.utime("tree/twin", (1000, 2000))
    make_ext4(size="4M")
    debugfs("sif twin uid 7", "sif twin gid 8", "sif twin ctime @3000", "sif twin atime @1000",
            "mknod device c 4 5")
    python("""
        with lamina.open_files("disk.img") as files:
            found = dict(files.walk())
            assert list(found) == ["/a", "/a/b", "/a/b/data", "/a/empty", "/device", "/link",
                                   "/lost+found", "/twin", "/\\udcff\\n"]
            for path, stat in found.items():
                assert stat == files.stat(path, follow_symlinks=False)
                if stat.is_file():
                    assert files.read_bytes(path) == Path(f"tree{path}").read_bytes()
            assert files.stat("link/data") == lamina.Stat(
                found["/twin"].id, os.stat("tree/twin").st_mode, 1 << 20, 2, 7, 8, 0, 0,
                1000 * 10**9, 2000 * 10**9, 3000 * 10**9, False)
            assert (found["/device"].major, found["/device"].minor) == (4, 5)
            assert found["/link"].is_symlink() and files.stat("link").is_dir()
            assert (files.readlink("link"), files.listdir(Path("link"))) == ("/a/b", ["data"])
            assert not files.may_be_stale
            with raises(FileNotFoundError, "passwd"):
                files.open("../../etc/passwd")
            for wrong in files.listdir, files.readlink, files.open:
                with raises(lamina.UsageError, "device"):
                    wrong("device")
            file = files.open("twin")
            file.seek(-5, os.SEEK_END)
            assert file.read(9) == Path("tree/twin").read_bytes()[-5:]
        file.seek(0)
        with raises(ValueError, "closed"):
            file.read()
    """)


def test_walk_goes_on_past_damage(python):
    write_files({"a/bad": b"1", "a/good": b"2", "z": b"3"})
    make_ext4(size="4M")
    debugfs("link a a/loop", "sif a/bad checksum 1")
    python("""
        files, errors = lamina.open_files("disk.img"), []
        with raises(lamina.DamagedError, "/a/bad"):
            list(files.walk())
        assert list(dict(files.walk(on_error=errors.append))) == [
            "/a", "/a/good", "/a/loop", "/lost+found", "/z"]
        assert [(type(error), error.filename) for error in errors] == [
            (lamina.DamagedError, "/a/bad"), (lamina.DamagedError, "/a/loop")]
    """)


def test_threads_forks_and_signals(python):
    write_files({"data": DATA, **{f"many/{n}": b"" for n in range(300)}})
    make_ext4(size="4M")
    python("""
        import signal, threading
        files = lamina.open_files("disk.img")
        if not (child := os.fork()):
            for use in files.listdir, lambda: lamina.scan("disk.img"):
                with raises(lamina.UsageError, "spawn"):
                    use()
            sys.exit(0)
        assert os.waitpid(child, 0)[1] == 0

        # An interruption is never lost in a callback, and never leaves a listing short.
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for step in range(1, 20):
            with raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, step / 5000)
                while True:
                    assert len(files.listdir("many")) == 300

        def read_until_closed():
            with raises(ValueError, "closed"):
                while files.read_bytes("data") == Path("tree/data").read_bytes():
                    has_read.release()

        has_read = threading.Semaphore(0)
        readers = [threading.Thread(target=read_until_closed) for _ in range(3)]
        for reader in readers:
            reader.start()
            has_read.acquire()
        files.close()
    """, stderr=r"(.*DeprecationWarning.*fork.*)?")
