"""The kernel opens the volumes that Lamina makes and grows, and they share the index."""

import os
import re
from pathlib import Path

from harness import MIB
from harness.images import CHEAP_KDFS
from harness.new_vdo import BLOCK, CHAPTER_NAMES, NewVdo, distinct_blocks
from harness.tools import assert_same, noise

# Of the kernel's writes, beyond all that Lamina wrote.
FAR_MIB = 900
# The start of the first save, in an index of the usual size. The second follows it.
SAVE_BLOCKS = [3 + 573448, 3 + 573448 + 52838]


def data_extents(path):
    with open(path, "rb") as file:
        end = 0
        while True:
            try:
                start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            except OSError:  # Only a hole is left.
                return
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            yield start, end - start


def in_kernel(guest, volume, script):
    """Runs the script with $volume set, once the kernel's index is ready.

    The image runs in the guest's memory. The shared folder hides its holes, so they are found here.
    """
    info = volume.info()
    sectors, blocks = info["logical_blocks"] * 8, info["physical_blocks"]
    table = f"0 {sectors} vdo V4 $lower {blocks} 4096 4096 16380"
    copy_in = "\n".join(f"dd if={volume.path} of=/run/disk bs=1M skip={start}B seek={start}B "
                        f"count={length}B conv=notrunc status=none"
                        for start, length in data_extents(volume.path))
    return guest.run(f"""
        modprobe --all loop dm-vdo; dmesg --clear
        truncate --reference {volume.path} /run/disk
        defer "cp --sparse=always /run/disk {volume.path}; rm /run/disk"
        {copy_in}
        lower=$(losetup --find --show /run/disk); defer losetup --detach $lower
        dmsetup create new --table "{table}"; defer dmsetup remove new
        volume=/dev/mapper/new
        while dmsetup status new | grep -q 'opening\\|closed'; do sleep 0.3; done
        dmsetup status new | grep -q 'normal - online'
        {script}
    """)


def kernel_writes(guest, volume, numbers):
    """Returns how many of the blocks the kernel found in the index, and its log."""
    Path("blocks").write_bytes(distinct_blocks(numbers))
    text = in_kernel(guest, volume, f"""
        dd if=blocks of=$volume bs=256K seek={FAR_MIB * 4} oflag=direct conv=fsync status=none
        dmsetup message new 0 stats; dmesg
    """).text
    return int(re.search(r"dedupeAdviceValid : (\d+)", text)[1]), text


def lamina_needs_new_blocks(volume, numbers):
    before = volume.info()["data_blocks_used"]
    assert volume.run("write", input=distinct_blocks(numbers)).stderr == ""
    return volume.info()["data_blocks_used"] > before


def test_each_side_deduplicates_against_the_other(lamina, guest):
    """Lamina closes the first chapter and nearly fills the second, which the kernel closes."""
    count = 2 * CHAPTER_NAMES - 200
    volume = NewVdo(lamina, "--size", "1G", "--from", "-", input=distinct_blocks(range(count)))
    old, new = range(7, count, 500), range(count, count + 400)

    found, log = kernel_writes(guest, volume, [*old, *new])
    assert "loaded index from chapter 0 through chapter 0" in log
    assert found == len(old)
    assert not lamina_needs_new_blocks(volume, [*new, *range(count - 9000, count, 30)])

    found, log = kernel_writes(guest, volume, [*range(9007, count, 500), *new[::2]])
    assert "loaded index from chapter 0 through chapter 1" in log
    assert found == len(range(9007, count, 500)) + len(new[::2])
    volume.run("check")


def test_kernel_rebuilds_from_chapters_when_there_is_no_save(lamina, guest):
    volume = NewVdo(lamina, "--size", "1G", "--from", "-",
                    input=distinct_blocks(range(CHAPTER_NAMES + 5000)))
    with open(volume.path, "r+b") as file:
        for block in SAVE_BLOCKS:
            file.seek(block * BLOCK)
            file.write(bytes(BLOCK))
    found, log = kernel_writes(guest, volume, range(0, 60000, 300))
    assert "Replaying volume from chapter 0 through chapter 1" in log
    assert found == 200


def test_kernel_fills_the_new_space_of_a_grown_volume(lamina, guest):
    """Lamina fills the only slab, so all that the kernel writes goes to new ones."""
    old, new = noise(7900 * BLOCK, seed=1), noise(MIB, seed=2)
    volume = NewVdo(lamina, "--size", f"{len(old)}B", "--physical-size", "2814M", "--from", "-",
                    input=old)
    volume.run("resize", "--size", f"{len(old) + len(new)}B", "--physical-size", "3G")
    Path("new").write_bytes(new)
    result = in_kernel(guest, volume, f"""
        dd if=new of=$volume bs=1M seek={len(old)} oflag=direct,seek_bytes conv=fsync status=none
        dd if=$volume bs=1M count=1 iflag=direct status=none
    """)
    assert_same(result.stdout, old[:MIB])
    assert_same(volume.run("read").stdout, old + new)
    volume.run("check")


def test_volume_on_a_device_replaces_what_was_there_and_grows_within_it(guest):
    Path("key").write_text("key")
    Path("data").write_bytes(noise(MIB))
    result = guest.run(f"""
        modprobe loop
        truncate --size 4G /run/backing; defer rm /run/backing
        device=$(losetup --find --show /run/backing); defer losetup --detach $device
        lamina create $device --stack luks --key-file key {" ".join(CHEAP_KDFS["pbkdf2"])} --force
        create="lamina create $device --stack vdo --force"
        if $create --physical-size 5G; then exit 1; fi
        cryptsetup isLuks $device
        $create --physical-size 3G --from data
        if cryptsetup isLuks $device; then exit 1; fi
        if lamina resize $device --physical-size 5G; then exit 1; fi
        lamina resize $device --physical-size 4G --size 2M
        lamina read $device
    """)
    assert "less than --physical-size" in result.stderr
    assert "enlarge it first" in result.stderr
    assert_same(result.stdout, noise(MIB) + bytes(MIB))
