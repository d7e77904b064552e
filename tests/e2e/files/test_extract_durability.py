"""What a power cut would leave of an extraction: a file's data counts only once it was synced."""

import os
import re
from pathlib import Path

import pytest

from harness.ext4 import IMAGE, make_ext4, write_files
from harness.faults import small_filesystem
from harness.tools import noise

pytestmark = pytest.mark.unsanitized

CHANGES = "pwrite64,pwritev,ftruncate,fchmod,utimensat,linkat,renameat,renameat2,mkdirat,symlinkat"
NEW = {f"{number % 3}/{number}": noise(1000 + number, number) for number in range(60)}
OLD = {name: b"old" for name in [*list(NEW)[1::2], "3/link"]}


@pytest.fixture(autouse=True)
def replacement(lamina):
    """Half of the image's files are in the output already, as is the second name of a new one."""
    write_files(NEW)
    os.mkdir("tree/3")
    os.link("tree/0/0", "tree/3/link")
    os.utime("tree/1", (1000, 1000))
    make_ext4()
    write_files(OLD, top="out")


def extract(lamina, *tampering, wrapper=(), status=0):
    """With so few descriptors, it takes several syncs. Returns each call's name and arguments."""
    strace = ["strace", "-fqqy", "-s0", "-o", "calls", "-e", f"trace=syncfs,{CHANGES}", *tampering]
    lamina.run("extract", IMAGE, "--output", "out", "--force", status=status,
               wrapper=[*wrapper, *strace, "prlimit", "--nofile=80"])
    return re.findall(r"^\d+ +(\w+)\((.*)", Path("calls").read_text(), re.M)


def contents():
    return {str(path.relative_to("out")): path.read_bytes()
            for path in Path("out").rglob("*") if path.is_file()}


def test_a_file_is_synced_before_it_replaces_another_and_all_before_success(lamina):
    calls = extract(lamina)
    unsynced, replaced = set(), 0
    for call, arguments in calls:
        paths = [os.path.join(*pair) for pair in re.findall(r'<(/.*?)>(?:, "(.*?)")?', arguments)]
        if call == "syncfs":
            unsynced.clear()
        elif call.startswith(("link", "rename")):
            assert paths[0] not in unsynced
            replaced += call.startswith("rename")
        else:
            unsynced.add(paths[0].rstrip("/"))
    assert replaced == len(OLD) and calls[-1][0] == "syncfs"
    assert [call for call, _ in calls].count("syncfs") < len(OLD) // 4
    assert contents() == {**NEW, "3/link": NEW["0/0"]}
    assert os.stat("out/1").st_mtime == 1000


@pytest.mark.parametrize("sync", [1, 2])
def test_a_failed_sync_fails_the_command_and_keeps_the_old_files(lamina, sync):
    extract(lamina, "-e", f"inject=syncfs:error=EIO:when={sync}", status=7)
    found = contents()
    assert all(data in (OLD.get(name), NEW.get(name)) for name, data in found.items())
    assert OLD.keys() <= found.keys()
    assert (OLD.items() <= found.items()) == (sync == 1)


def test_a_file_system_that_is_mounted_in_the_output_is_synced_too(lamina):
    calls = extract(lamina, wrapper=small_filesystem(lamina, "out/1", 1 << 20))
    assert calls[-1][0] == "syncfs" and "/out/1>" in calls[-1][1]


@pytest.mark.parametrize("command", [["extract", "--tar"], ["read", "--path", "0/0"]])
@pytest.mark.parametrize("error, status", [("EIO", 7), ("EINVAL", 0)])
def test_standard_output_is_flushed_unless_it_has_nothing_to_flush(lamina, command, error, status):
    strace = ["strace", "-fqq", "-o", "calls", "-e", "trace=fsync",
              "-e", f"inject=fsync:error={error}"]
    with open("copy", "wb") as copy:
        lamina.run(*command, IMAGE, stdout=copy, wrapper=strace, status=status)
    assert error in Path("calls").read_text() and NEW["0/0"] in Path("copy").read_bytes()
