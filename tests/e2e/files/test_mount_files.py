"""serve --mount-files."""

import os
import signal
from pathlib import Path

import pytest

from harness.exports import require_fuse
from harness.ext4 import (IMAGE, LOST_BY_MKFS, block_of, debugfs, make_ext4, overwrite,
                          random_ext4, write_files)
from harness.tools import wait_until
from harness.trees import assert_same_tree, read_tar


def browse(lamina, script, *options, status=0):
    require_fuse(lamina)
    return lamina.run("serve", IMAGE, "--mount-files", "a folder", *options, "--run",
                      f'cd "$folder" && {script}', status=status)


@pytest.mark.datapath
def test_the_mount_shows_the_tree_and_is_gone_afterwards(lamina):
    tree = random_ext4(crowd=500)
    result = browse(lamina, "tar --create --format=pax --xattrs .")
    assert_same_tree(read_tar(result.stdout), tree, [*LOST_BY_MKFS, "holes"])
    assert not os.path.lexists("a folder")


def test_a_server_that_is_killed_leaves_no_mount(lamina):
    make_ext4(top=None)
    browse(lamina, "stat . && cd / && kill -KILL $PPID", status=-signal.SIGKILL)
    wait_until(lambda: "a folder" not in os.listdir(), "the folder to go")


def test_every_file_can_be_read_and_none_changed(lamina):
    write_files({"private/file": b"text"})
    make_ext4()
    debugfs("sif private uid 1234", "sif private mode 040000")
    os.mkdir("a folder")
    result = browse(lamina, "cat private/file && ! cat absent && ! touch new")
    assert result.text == "text" and "Read-only" in result.stderr
    assert os.listdir("a folder") == []


@pytest.mark.untrusted
def test_damage_gives_an_error_only_where_it_is(lamina):
    write_files({"broken/file": b"", "secret": b"noise", "sound": b"text"})
    make_ext4("-b", 4096, "-O", "encrypt")
    debugfs("sif secret flags 0x80800")
    overwrite(block_of("broken") * 4096 + 100, b"damage")
    result = browse(lamina, "! ls broken && ! cat secret && cat sound")
    assert result.text == "text"
    assert "Input/output error" in result.stderr and "key not available" in result.stderr


def test_a_stale_volume_is_served_only_to_salvage(lamina):
    make_ext4("-O", "^has_journal", top=None)
    debugfs("feature has_journal needs_recovery", "ssv journal_dev 0x801")
    browse(lamina, "ls", status=4)
    assert browse(lamina, "ls", "--salvage", status=6).text == "lost+found\n"


def test_a_folder_with_something_in_it_is_not_hidden(lamina):
    make_ext4(top=None)
    write_files({"mine": b""}, top="a folder")
    assert "would hide it" in browse(lamina, "ls", status=1).stderr
    assert Path("a folder/mine").exists()
