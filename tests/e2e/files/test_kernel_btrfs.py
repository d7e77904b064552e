"""btrfs as Linux writes it, and as Linux leaves it when it is cut off."""

import dataclasses
import stat
from pathlib import Path

import pytest

from harness import KIB
from harness.btrfs import dump_tree, make_btrfs
from harness.ext4 import IMAGE
from harness.tools import noise, sha256
from harness.trees import check_files, fill_in_guest, kernel_tree, make_tree, mount_script

# Writing into the middle of an extent leaves two references to parts of it.
WORK = """
    for kind in zlib lzo zstd; do
        mount -o remount,compress-force=$kind /run/mount
        cp --reflink=never text $kind; head -c 1500 text >$kind-inline; sync -f .
        xfs_io -c 'pwrite -q 20k 5000' -c 'fpunch 200k 8k' -c 'truncate 400001' $kind; sync -f .
    done
    mount -o remount,compress=no /run/mount
    xfs_io -f -c 'falloc 0 1m' -c 'pwrite -q 300k 5000' reserved
    cp --reflink=always data clone; xfs_io -c 'pwrite -q 20k 9000' clone
    xfs_io -f -c 'reflink -q zstd 64k 8k 128k' part
    touch unverified; chattr +C unverified; cat data >>unverified
    echo short >grown; sync grown; truncate -s 10000 grown
    mknod device b 300 70000; chown 4000000000:70000 device; touch -d 1950-01-01 early
    btrfs -q subvolume create home; btrfs -q subvolume create home/nested
    cp --reflink=always lzo home/shared; ln home/shared home/again; echo in >home/nested/file
    btrfs -q subvolume snapshot home snapshot; echo more >>home/shared
    btrfs -q subvolume snapshot -r snapshot home/frozen
    btrfs -q subvolume create gone; btrfs -q subvolume delete gone
    btrfs -q subvolume set-default home
"""


@pytest.mark.parametrize("seed, options", [
    (1, "--csum crc32c --metadata single --nodesize 4096"),
    (2, "--csum xxhash --mixed --features ^no-holes"),
])
def test_what_linux_wrote_reads_as_linux_sees_it(lamina, guest, seed, options):
    make_tree("tree", seed, files=20)
    Path("tree/data").write_bytes(noise(300 * KIB))
    Path("tree/text").write_bytes(b"".join(
        b"line %d " % number * 9 + noise(number % 50, number) for number in range(5000)))
    make_btrfs(*options.split(), top=None, size_mib=24 if "mixed" in options else 48)
    guest.run("modprobe --all btrfs xxhash_generic")
    fill_in_guest(guest, IMAGE, "tree", type="btrfs", then=WORK)
    items = dump_tree("--tree", "fs")
    for number, kind in enumerate(["zlib", "lzo", "zstd"], 1):
        assert f"extent compression {number} ({kind})" in items
        assert f"ram_bytes 1500 compression {number}" in items
    assert "prealloc data" in items and "NODATASUM" in items

    expected = kernel_tree(guest, IMAGE, "ro,subvolid=5", type="btrfs")
    # Linux dates the empty folder that stands for a subvolume in a snapshot when it looks at it.
    for snapshot in b"snapshot", b"home/frozen":
        stub, top = expected[snapshot + b"/nested"], expected[snapshot]
        assert stub.type == stat.S_IFDIR and snapshot + b"/nested/file" not in expected
        expected[snapshot + b"/nested"] = dataclasses.replace(
            stub, seconds=top.seconds, nanoseconds=top.nanoseconds)
    check_files(lamina, [IMAGE], expected)


def test_a_disk_that_was_cut_off_is_refused_while_it_has_a_log_tree(lamina, guest):
    make_btrfs("--mixed", top=None, size_mib=16)
    guest.run(mount_script(IMAGE, "commit=600", type="btrfs") + """
        echo old >/run/mount/file; sync -f /run/mount
        echo unsynced >/run/mount/other
        copy /run/image committed.img
        echo new >/run/mount/file; sync /run/mount/file
        copy /run/image cut.img
    """)
    check_files(lamina, ["committed.img"], kernel_tree(guest, "committed.img", type="btrfs"))

    before = sha256("cut.img")
    arguments = "read", "cut.img", "--path", "/file"
    assert "log tree holds changes" in lamina.run(*arguments, status=4).stderr
    salvaged = lamina.run(*arguments, "--salvage", status=6)
    assert salvaged.text == "old\n" and "may be old" in salvaged.stderr
    assert sha256("cut.img") == before
    assert guest.run(mount_script("cut.img", type="btrfs") + "cat /run/mount/file").text == "new\n"
