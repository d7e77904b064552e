"""A block device as the image. Lamina runs inside the guest, on a loop device in its memory."""

import os
from pathlib import Path

import pytest

from harness import KIB, MIB
from harness.images import CHEAP_KDFS, HEADER_BYTES, make_luks, make_raw
from harness.refusal import BUSY
from harness.tools import assert_same, noise, tool


def attach(image, block_bytes=512):
    """Commands that make $device from the image, and copy it back at the end."""
    return f"""
        modprobe loop
        copy {image.path} /run/backing; defer "copy /run/backing {image.path}; rm /run/backing"
        device=$(losetup --find --show --sector-size {block_bytes} /run/backing)
        defer losetup --detach $device
    """


@pytest.mark.parametrize("mode", ["", "--direct"], ids=["buffered", "direct"])
@pytest.mark.parametrize("block_bytes", [512, 4096])
def test_volume_on_a_device_takes_writes_of_any_size(lamina, guest, block_bytes, mode):
    """With 4096-byte blocks, the volume's sectors are smaller than the device's."""
    image = make_luks(size_bytes=MIB, type="luks1")
    before, data = lamina.contents(image), noise(300 * KIB + 700)
    Path("data").write_bytes(data)
    result = guest.run(attach(image, block_bytes) + f"""
        lamina write $device --key-file {image.key_file} {mode} --input data
        lamina read $device --key-file {image.key_file} {mode}
    """)
    assert_same(result.stdout, data + before[len(data):])
    assert_same(lamina.contents(image), result.stdout)


def test_mounted_device_is_busy(guest):
    image = make_raw(size_bytes=8 * MIB)
    tool("mkfs.ext4", "-q", image.path)
    result = guest.run(attach(image) + """
        mkdir -p /run/mnt; mount $device /run/mnt; defer umount /run/mnt
        mountpoint -q /run/mnt
        lamina write $device --stack raw --input /dev/null
    """, status=BUSY)
    assert "in use" in result.stderr


def test_served_device_cannot_be_mounted(guest):
    image = make_raw(size_bytes=8 * MIB)
    tool("mkfs.ext4", "-q", image.path)
    result = guest.run(attach(image) + """
        mkdir -p /run/mnt; defer umount --quiet /run/mnt
        lamina serve $device --stack raw --run "mount $device /run/mnt"
    """, status=32)
    assert "busy" in result.stderr


@pytest.mark.parametrize("mode", ["", "--direct"], ids=["buffered", "direct"])
def test_trim_discards_on_the_device_and_spares_its_neighbours(lamina, guest, mode):
    image = make_luks()
    data = noise(image.size_bytes)
    lamina.run("write", *image.arguments, input=data)
    start, end = MIB - 512, 3 * MIB + 512
    guest.run(attach(image, 4096) + f"""
        lamina serve $device --key-file {image.key_file} --allow-discards {mode} \\
            --run 'qemu-io -f raw --discard=unmap "$uri" -c "discard {start} {end - start}"'
    """)
    assert_same(image.path.read_bytes()[HEADER_BYTES + MIB:HEADER_BYTES + 3 * MIB], bytes(2 * MIB))
    contents = lamina.contents(image)
    assert_same(contents[:start] + contents[end:], data[:start] + data[end:])


def test_zeroes_reach_a_raw_device(guest):
    image = make_raw()
    data = noise(image.size_bytes)
    image.path.write_bytes(data)
    guest.run(attach(image, 4096) + """
        lamina serve $device --stack raw --run 'qemu-io -f raw --discard=unmap "$uri" \\
            -c "write -z -u 100 1M" -c "write -z 2M 1000"'
    """)
    assert_same(image.path.read_bytes(), data[:100] + bytes(MIB) + data[MIB + 100:2 * MIB]
                + bytes(1000) + data[2 * MIB + 1000:])


def test_create_fills_a_device_with_a_volume_that_the_kernel_opens(guest):
    data = noise(MIB)
    Path("data").write_bytes(data)
    Path("key").write_text("passphrase")
    result = guest.run(attach(make_raw(size_bytes=17 * MIB), 4096) + f"""
        lamina create $device --stack luks --key-file key {" ".join(CHEAP_KDFS["pbkdf2"])} \\
            --from data --force >&2
        modprobe dm-crypt
        cryptsetup open --key-file key $device volume; defer cryptsetup close volume
        cat /dev/mapper/volume
    """)
    assert_same(result.stdout, data)


def test_file_that_the_kernel_has_on_a_loop_device_is_busy(guest):
    result = guest.run("""
        modprobe loop
        truncate --size 1M /run/attached; defer rm /run/attached
        for mode in "" --read-only; do
            device=$(losetup --find --show $mode /run/attached)
            lamina write /run/attached --stack raw </dev/null || echo -n "write $? "
            lamina read /run/attached --stack raw >/dev/null || echo -n "read $? "
            losetup --detach $device
        done
    """)
    assert result.stdout == b"write 5 read 5 write 5 "


def test_read_writes_a_device_in_place_with_its_zeros(guest):
    Path("data").write_bytes(b"start".ljust(64 * KIB, b"\0"))
    target = make_raw(size_bytes=MIB)
    target.path.write_bytes(noise(MIB))
    guest.run(attach(target) + "lamina read data --stack raw --output $device; test -b $device")
    assert_same(target.path.read_bytes(), Path("data").read_bytes() + noise(MIB)[64 * KIB:])


def test_refusals_leave_a_device_as_it_was(guest):
    large = make_raw("large", 8 * MIB)
    target = make_raw(size_bytes=4 * MIB)
    target.path.write_bytes(noise(4 * MIB))
    Path("key").write_text("passphrase")
    create = "create $device --stack luks --type luks1 --key-file key --pbkdf-force-iterations 1000"
    result = guest.run(attach(target) + f"""
        lamina read {large.path} --stack raw --output $device || echo $?
        lamina {create} || echo $?
        lamina {create} --force --size 1M || echo $?
        lamina {create} --force --from {large.path} || echo $?
    """)
    assert result.stdout.split() == [b"7", b"1", b"1", b"7"]
    assert_same(target.path.read_bytes(), noise(4 * MIB))


def test_create_leaves_no_old_header_on_a_device_whose_new_one_is_detached(lamina, guest):
    image = make_luks(size_bytes=MIB)
    guest.run(attach(image) + f"""
        lamina create $device --stack luks --key-file {image.key_file} --header /run/new.header \\
            {" ".join(CHEAP_KDFS["pbkdf2"])} --type luks1 --offset 4096 --force
        rm /run/new.header
    """)
    assert "no LUKS header" in lamina.run("read", *image.arguments, status=4).stderr


def test_a_qcow2_on_a_device(lamina, guest):
    """As on a logical volume, which is larger than the image has yet grown."""
    image = make_raw()
    tool("qemu-img", "create", "-f", "qcow2", image.path, "1M")
    os.truncate(image.path, image.size_bytes)
    Path("data").write_bytes(noise(MIB))
    guest.run(attach(image) + """
        lamina serve $device --direct --run 'nbdcopy data "$uri"'
    """)
    tool("qemu-img", "compare", "-f", "qcow2", "-F", "raw", image.path, "data")
