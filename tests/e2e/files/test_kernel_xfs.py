"""XFS as Linux writes it, and as Linux leaves it when it is cut off."""

import os
import re
from pathlib import Path

import pytest

from harness import KIB
from harness.ext4 import IMAGE, overwrite, write_files
from harness.tools import noise, sha256, tool
from harness.trees import (assert_same_tree, check_files, fill_in_guest, kernel_tree, make_tree,
                           mount_script, tar_tree)
from harness.xfs import FEATURE_EXCHANGE, FEATURE_PARENT, add_features, make_xfs, offset_of, xfs_db

ACL = "0x0200000001000600ffffffff02000400d204000004000400ffffffff10000400ffffffff20000000ffffffff"

# Space that is reserved lies where another file's data has been.
WORK = """
    cat data data data data >gone; sync gone; rm gone; sync -f .
    xfs_io -f -c 'falloc 0 1m' -c 'pwrite -q 300k 5000' reserved
    cp --reflink=always data clone; xfs_io -c 'pwrite -q 20k 9000' clone
    xfs_io -f -c 'pwrite -q 0 600k' -c fsync fragments
    seq -f 'fpunch %.0fk 4k' 0 8 600 | xfs_io fragments
    rm crowd/1[0-2]?-*
    mknod device b 300 70000; chown 4000000000:70000 device
    touch -d 1950-01-01 early; touch -d '2200-01-01 00:00:00.5' late
    ln -s $(printf %01023d 0) longest
    mkdir acl; touch labelled
    setfattr --restore=$OLDPWD/attributes
"""


def write_attributes():
    """In the inode, in one leaf, in a tree of leaves, and in blocks of their own."""
    attributes = {
        "acl": {"system.posix_acl_access": ACL, "system.posix_acl_default": ACL},
        "labelled": {"trusted.t": "0x01", "security.s": "0x02"},
        "early": {f"user.{number}": "0x" + noise(40, number).hex() for number in range(12)},
        "late": {f"user.{number}": "0x" + noise(100, number).hex() for number in range(60)},
        "clone": {"trusted.long": "0x" + noise(64 * KIB).hex()},
    }
    Path("attributes").write_text("".join(
        f"# file: {name}\n" + "".join(f"{key}={value}\n" for key, value in values.items()) + "\n"
        for name, values in attributes.items()))


def without_stored_acls(tree):
    """Linux shows root each ACL a second time, in the form that XFS stores."""
    for entry in tree.values():
        entry.xattrs = {key: value for key, value in entry.xattrs.items()
                        if not key.startswith("trusted.SGI_ACL_")}
    return tree


@pytest.mark.parametrize("seed, options, features", [
    (1, "-b size=4096", 0),
    (2, "-b size=1024 -n size=4096 -i nrext64=1 -m rmapbt=1 -l size=12m",
     FEATURE_EXCHANGE | FEATURE_PARENT),
], ids=["debian-12", "debian-13"])
def test_what_linux_wrote_reads_as_linux_sees_it(lamina, guest, seed, options, features):
    make_tree("tree", seed, files=20)
    Path("tree/data").write_bytes(noise(100 * KIB))
    write_attributes()
    # Removing a run of these leaves gaps in the folder, and stale entries in its index.
    write_files({f"crowd/{number}-{'x' * 240}": b"" for number in range(90, 140)})
    make_xfs(*options.split())
    add_features(features)
    fill_in_guest(guest, IMAGE, "tree", type="xfs", then=WORK)
    expected = without_stored_acls(kernel_tree(guest, IMAGE, "ro", type="xfs"))
    assert len(expected[b"late"].xattrs) == 60 and len(expected[b"acl"].xattrs) == 2
    assert_same_tree(tar_tree(lamina, [IMAGE]), expected)
    for name in sorted(name for name in expected if name.startswith(b"crowd/"))[::10]:
        lamina.run("read", IMAGE, "--path", os.fsdecode(name))
    lamina.run("read", IMAGE, "--path", f"/crowd/101-{'x' * 240}", status=4)

    if not features:
        assert "btree" in xfs_db("path /fragments", "print core.format")
        for place in [("path /fragments", "addr u3.bmbt.ptrs[1]"), ("path /longest", "dblock 0")]:
            overwrite(offset_of(*place) + 100, b"damage")
        result = lamina.run("extract", IMAGE, "--tar", status=6)
        assert sorted(re.findall(r"(/\w+): ", result.stderr)) == ["/fragments", "/longest"]


def test_a_disk_that_was_cut_off_is_refused_unless_it_was_frozen(lamina, guest):
    make_xfs("-l", "su=64k", contents={"file": b"old\n"})
    guest.run(mount_script(IMAGE, type="xfs") + """
        echo new >/run/mount/new; sync /run/mount/new; mv /run/mount/new /run/mount/file
        sync /run/mount/file
        copy /run/image cut.img
        fsfreeze --freeze /run/mount; defer fsfreeze --unfreeze /run/mount
        copy /run/image frozen.img
    """)
    before = sha256("cut.img")
    arguments = "read", "cut.img", "--path", "/file"
    assert "log holds changes" in lamina.run(*arguments, status=4).stderr
    salvaged = lamina.run(*arguments, "--salvage", status=6)
    assert salvaged.text == "old\n" and "may be old" in salvaged.stderr
    assert sha256("cut.img") == before

    assert "<DIRTY>" in tool("xfs_logprint", "-t", "frozen.img").stdout
    expected = kernel_tree(guest, "cut.img", type="xfs")
    assert lamina.run("read", "frozen.img", "--path", "/file").text == "new\n"
    check_files(lamina, ["frozen.img"], expected)
