"""Runs the commands of docs/recipes.md, and has other programs judge what they made."""

import os
import re
import shutil
import textwrap
from pathlib import Path

import pytest

from harness import MIB, ROOT, disks, lvm
from harness.ceph import ON_CEPH, POOL
from harness.images import CHEAP_KDFS, PASSPHRASE
from harness.tools import assert_same, noise, require, sha256, tool
from harness.vdo import BLOCK, SLOTS, fragment_block, make_vdo
from harness.verity import ruin

RECIPES = {
    section.partition("\n")[0]: [textwrap.dedent(block)
                                 for block in re.findall(r"(?:^    .*\n)+", section, re.MULTILINE)]
    for section in (ROOT / "docs/recipes.md").read_text().split("\n## ")[1:]}

# Sends "up" to the first serial port, and powers off by ACPI.
BOOT_SECTOR = bytes.fromhex("baf803 b075 ee b070 ee ba0406 b80020 ef f4").ljust(510) + b"\x55\xaa"


def follow(lamina, commands, **env):
    """The wrapper runs the recipe in place of the program, whose path is its first argument."""
    script = f'PATH=$(dirname "$1"):$PATH:/usr/sbin\n{commands}'
    return lamina.run(wrapper=["bash", "-euo", "pipefail", "-c", script, "recipe"], env=env)


@pytest.fixture
def rootfs():
    Path("rootfs").mkdir()
    Path("rootfs/hello").write_bytes(noise(40 * BLOCK))


def test_every_recipe_has_a_test():
    names = {"test_" + title.lower().replace(" ", "_") for title in RECIPES}
    assert len(names) == 8 and names <= set(globals())


def test_open_an_encrypted_laptop(lamina, rootfs):
    Path("tree").mkdir()
    Path("rootfs").rename("tree/home")
    tool("mke2fs", "-q", "-t", "ext4", "-d", "tree", "root", "4M")
    group = disks.physical_volume({"root": Path("root").read_bytes(), "swap": bytes(MIB)})
    disks.save(disks.gpt(disks.ext4("boot"), disks.luks(lamina, group)), "laptop.raw")
    tool("qemu-img", "convert", "-f", "raw", "-O", "qcow2", "laptop.raw", "laptop.qcow2")
    assert "--volume vg/root" in follow(lamina, *RECIPES["Open an encrypted laptop"]).text
    assert sha256("rescued/hello") == sha256("tree/home/hello")
    assert sha256("root.img") == sha256("root")


def test_open_a_rhel_server_with_vdo(lamina):
    require("nbdcopy")
    vdo, group = make_vdo(logical_blocks=2 * MIB // BLOCK, slabs=1), lvm.Group("rhel")
    half = vdo.path.stat().st_size // group.extent_bytes // 2 + 1
    store = group.add_part("pool_vdata", *(lvm.linear(group.add_pv(name, half), 0, half)
                                           for name in ["sda.img", "sdb.img"]))
    extents = MIB // group.extent_bytes
    pool = group.add_volume("pool", lvm.segment("vdo-pool", 2 * half, data=store,
                                                virtual_extents=extents, header_size=1024))
    volume = group.add_volume("data", lvm.segment("vdo", extents, vdo_pool=pool, vdo_offset=0))
    group.write()
    store.write(vdo.path.read_bytes())
    lamina.run("write", *volume.arguments, input=noise(MIB))
    before = sha256("sda.img"), sha256("sdb.img")
    assert "--volume rhel/data" in follow(lamina, *RECIPES["Open a RHEL server with VDO"]).text
    assert_same(Path("data.img").read_bytes(), noise(MIB))
    assert (sha256("sda.img"), sha256("sdb.img")) == before


def test_encrypt_an_image_in_ci(lamina, rootfs):
    require("mke2fs")
    follow(lamina, *RECIPES["Encrypt an image in CI"], DISK_KEY="s3cret key")
    tool("cryptsetup", "open", "--test-passphrase", "disk.luks", input="s3cret key\n")


def test_boot_a_vm_from_luks2(lamina):
    require("qemu-system-x86_64")
    Path("key").write_bytes(PASSPHRASE)
    lamina.run("create", "vm.luks", "--stack", "luks", "--key-file", "key", *CHEAP_KDFS["pbkdf2"],
               "--size", "1M", "--from", "-", input=BOOT_SECTOR)
    console = follow(lamina, *RECIPES["Boot a VM from LUKS2"]).stdout
    assert b"up" in console.partition(b"Booting from")[2]


def test_ship_a_verified_image(lamina, rootfs):
    require("mkfs.erofs")
    tool("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
         "-nodes", "-subj", "/CN=vendor", "-keyout", "vendor.key", "-out", "vendor.pem")
    build, receive = RECIPES["Ship a verified image"]
    follow(lamina, build)
    tool("veritysetup", "verify", "root.img", "root.hash", "--root-hash-file", "root.roothash")
    shutil.copyfile("root.img", "original")
    ruin("root.img", 3)
    follow(lamina, receive)
    assert sha256("verified.img") == sha256("original")
    assert int(Path("vendor.blocks").read_text()) * BLOCK == Path("original").stat().st_size


def test_build_an_appliance_disk(lamina, rootfs):
    for name in ["mkfs.erofs", "mkfs.vfat", "mcopy"]:
        require(name)
    Path("key").write_bytes(PASSPHRASE)
    for folder in ["esp/EFI", "data"]:
        Path(folder).mkdir(parents=True)
        Path(folder, "note").write_text(folder)
    builds = []
    for _ in range(2):
        Path("disk.img").unlink(missing_ok=True)
        Path("disk.roothash").unlink(missing_ok=True)
        follow(lamina, *RECIPES["Build an appliance disk"])
        with open("disk.img", "rb") as disk:
            builds.append((Path("disk.roothash").read_text(), disk.read(34 * MIB)[MIB:]))
        os.utime("rootfs/hello", (1, 1))
    assert builds[0] == builds[1]
    Path("root").write_bytes(builds[0][1][:32 * MIB])
    Path("tree").write_bytes(builds[0][1][32 * MIB:])
    tool("veritysetup", "verify", "root", "tree", builds[0][0])
    for options, path, contents in [
            (["--root-hash-file", "disk.roothash"], "hello", Path("rootfs/hello").read_bytes()),
            (["--volume", "partition=3"], "EFI/note", b"esp/EFI"),
            (["--volume", "partition=4", "--key-file", "key"], "note", b"data")]:
        assert_same(lamina.run("read", "disk.img", *options, "--path", path).stdout, contents)


def test_rescue_a_vdo_volume(lamina):
    volume = make_vdo(logical_blocks=SLOTS)
    lamina.run("write", volume.path, input=noise(MIB) + fragment_block(1) + fragment_block(2))
    _, packed_pbn = volume.mapping(MIB // BLOCK)
    volume.patch(packed_pbn, 0, b"\xff" * BLOCK)
    volume.set_state("read-only")
    before = sha256(volume.path)

    assert "damaged: the lines" in follow(lamina, *RECIPES["Rescue a VDO volume"]).text
    assert_same(Path("rescued.img").read_bytes()[:MIB + BLOCK], noise(MIB) + bytes(BLOCK))
    assert f"at offset {MIB}" in Path("lost.txt").read_text()
    assert sha256(volume.path) == before


@ON_CEPH
def test_use_ceph(lamina, ceph):
    require("nbdcopy")
    Path("key").write_bytes(PASSPHRASE)
    Path("plain.img").write_bytes(noise(MIB))
    follow(lamina, *RECIPES["Use Ceph"], POOL=POOL)
    assert_same(Path("copy.img").read_bytes(), noise(MIB))
    with ceph.open("mail") as image:
        stored = image.read(0, image.size())
    assert stored.startswith(b"LUKS") and noise(MIB)[:64] not in stored
