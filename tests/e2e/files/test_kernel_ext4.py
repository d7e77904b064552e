"""ext4 as Linux leaves it when it is cut off, against what Linux then mounts."""

import os
import re
from pathlib import Path

import pytest

from harness.ext4 import IMAGE, make_ext4
from harness.tools import sha256, tool
from harness.trees import GNU_TAR, check_files, kernel_tree, make_tree, mount_script

# Each sync of a file commits a transaction, and writes none of its blocks to their own places.
WORK = r"""
    tar --extract --xattrs --xattrs-include='*' --file $OLDPWD/fill.tar
    mkdir gone; for n in 1 2 3 4 5 6; do echo old >gone/$(printf %0200d $n); done
    echo old >changed; sync changed
    rm -r gone; printf '\xc0\x3b\x39\x98%9000s' escaped >escaped; sync escaped
    echo new >changed; mknod null c 1 3; chown 70000:5 changed; fallocate -l 1M reserved
    echo orphan >orphan; exec 9<orphan; rm orphan
    sync changed reserved .
    echo last >last; sync last
"""


def cut_off(guest, work, options):
    """Leaves in the image what was on the disk while the file system was still mounted."""
    guest.run(mount_script(IMAGE, f"commit=600,{options}") + f"""
        (cd /run/mount; {work}
         copy /run/image $OLDPWD/{IMAGE})
    """)
    assert "needs_recovery" in tool("dumpe2fs", "-h", IMAGE).stdout


@pytest.mark.parametrize("seed, features, options", [
    (1, "inline_data,ea_inode,orphan_file", "data=ordered"),
    (2, "metadata_csum", "data=journal,journal_async_commit"),
    (3, "^metadata_csum,^64bit,^extent", "data=journal,journal_checksum"),
])
def test_a_disk_that_was_cut_off_reads_as_linux_mounts_it(lamina, guest, seed, features, options):
    make_tree("tree", seed, files=30, crowd=100)
    acl = "02000000 01000600ffffffff 02000400d2040000 04000400ffffffff 10000400ffffffff" \
          "20000000ffffffff"
    Path("tree/with-acl").touch()
    os.setxattr("tree/with-acl", "system.posix_acl_access", bytes.fromhex(acl))
    tool("tar", "--create", *GNU_TAR, "--file", "fill.tar", "--directory", "tree", ".")
    make_ext4("-b", 4096, "-O", features, "-J", "size=16", size="48M", top=None)
    work = WORK.replace("fallocate -l", "truncate -s") if "^extent" in features else WORK
    cut_off(guest, work, options)
    assert "last" not in tool("debugfs", "-R", "ls", IMAGE, errors="replace").stdout.split()

    before, expected = sha256(IMAGE), kernel_tree(guest, IMAGE)
    assert expected[b"last"].size == 5 and expected[b"with-acl"].xattrs
    check_files(lamina, [IMAGE], expected)
    assert sha256(IMAGE) == before


def test_fast_commits_are_refused_while_they_hold_changes(lamina, guest):
    work = "echo 1 >first; sync first .; echo 2 >second; sync second; echo 3 >third; sync third"
    make_ext4("-b", 4096, "-O", "fast_commit", "-J", "size=16", size="48M", top=None)
    cut_off(guest, work, "data=ordered")
    assert re.search("tag +(CREAT|ADD)", tool("debugfs", "-R", "logdump", IMAGE).stdout)
    assert "fast commits" in lamina.run("ls", IMAGE, status=4).stderr
    assert "first" in lamina.run("ls", IMAGE, "--salvage", status=6).text

    make_ext4("-F", "-b", 4096, "-O", "fast_commit", "-J", "size=16", size="48M", top=None)
    cut_off(guest, f"{work}; mkdir folder; sync .", "data=ordered")
    assert lamina.run("read", IMAGE, "--path", "/third").text == "3\n"
