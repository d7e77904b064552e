"""Runs the commands of docs/guides, and has other programs judge what they made.

Each section has a test of its name.
"""

import json
import os
import re
import shutil
import tarfile
from pathlib import Path

import pytest

from harness import MIB, ROOT, bitlk, disks, lvm, manual
from harness.ceph import ON_CEPH, POOL
from harness.exports import require_fuse
from harness.images import CHEAP_KDFS, PASSPHRASE
from harness.refusal import DENIED, UNSUPPORTED, USAGE, refused
from harness.tools import assert_same, noise, require, sha256, tool
from harness.vdo import BLOCK, SLOTS, fragment_block, make_vdo
from harness.verity import ruin

SECTIONS = {"test_" + title.lower().replace(" ", "_"): blocks
            for guide in (ROOT / "docs/guides").glob("*.md")
            for title, blocks in manual.commands_by_section(guide).items()}

# Goes before a guide's commands, since a keyslot of the default cost takes seconds to make or try.
CHEAP_NEW_KEYS = f"""lamina() {{
    [[ $* != *--new-keyfile* ]] || set -- "$@" {" ".join(map(str, CHEAP_KDFS["pbkdf2"]))}
    command lamina "$@"
}}
"""

# Sends "up" to the first serial port, and powers off by ACPI.
BOOT_SECTOR = bytes.fromhex("baf803 b075 ee b070 ee ba0406 b80020 ef f4").ljust(510) + b"\x55\xaa"


@pytest.fixture
def follow(lamina, request):
    """Runs the blocks of the test's section, or only those of the given numbers."""
    blocks = SECTIONS[request.node.name]

    def run(*numbers, prelude="", **env):
        chosen = [blocks[number] for number in numbers] or blocks
        return manual.follow(lamina, prelude + "".join(chosen), **env)
    return run


@pytest.fixture
def rootfs():
    Path("rootfs").mkdir()
    Path("rootfs/hello").write_bytes(noise(40 * BLOCK))


@pytest.fixture
def laptop(lamina):
    manual.make_laptop(lamina)


@pytest.fixture
def keyed_disk(lamina):
    """Makes disk.img with LUKS2 in partition 2, and gives a function that copies that out."""
    Path("key").write_bytes(PASSPHRASE)
    lamina.run("create", "made", "--stack", "luks", "--key-file", "key", *CHEAP_KDFS["pbkdf2"],
               "--from", disks.save(noise(MIB)), "--offset", 4096)
    disks.save(disks.gpt(bytes(MIB), Path("made").read_bytes()), "disk.img")
    return lambda: disks.save(Path("disk.img").read_bytes()[2 * MIB:-MIB], "partition")


def opens(image, key_file):
    return tool("cryptsetup", "open", "--test-passphrase", image, "--key-file", key_file,
                status=None).returncode == 0


def test_every_section_has_a_test():
    assert len(SECTIONS) > 15 and not SECTIONS.keys() - globals().keys()


def test_see_what_a_disk_holds(follow, laptop):
    assert "--volume vg/root" in follow().text


@pytest.mark.emulated
def test_copy_files_out(follow, laptop):
    assert re.fullmatch("-rw.* /home/hello\n" + manual.FSTAB, follow().text)
    assert sha256("rescued/hello") == sha256("tree/home/hello")
    with tarfile.open("home.tar") as archive:
        assert_same(archive.extractfile("hello").read(), Path("tree/home/hello").read_bytes())
    assert sha256("root.img") == sha256("root")


def test_likely_slips_are_told_the_way_on(lamina, laptop):
    Path("bad").write_text("bad")
    disk = "laptop.qcow2", "--key-file", "key"
    assert "'lamina scan'" in refused(lamina, USAGE, "with --volume", "read", *disk,
                                      "--output", "copy").stderr
    assert re.search("wrong passphrase.*no volume vg/root", refused(
        lamina, DENIED, "partition=2", "ls", "laptop.qcow2", "--key-file", "bad",
        "--volume", "vg/root").stderr)
    for image in "laptop.qcow2", "laptop.raw":
        assert "'lamina scan'" in refused(lamina, USAGE, "with --volume", "info", image,
                                          "--key-file", "key").stderr


def test_path_without_its_option_is_never_passed_over(lamina, laptop):
    volume = "laptop.qcow2", "--key-file", "key", "--volume", "vg/root"
    Path("empty").touch()
    for status, path in [(UNSUPPORTED, "tree/etc"), (UNSUPPORTED, "only/inside"),
                         (USAGE, "tree/etc/fstab"), (USAGE, "tree/home/hello"), (USAGE, "empty")]:
        refused(lamina, status, f"--path {path}", "ls", *volume, path)
    for status, words in [(USAGE, ["read", *volume]), (USAGE, ["extract", "root", "--output", "a"]),
                          (UNSUPPORTED, ["read", "root"])]:
        refused(lamina, status, "--path tree/etc/fstab", *words, "tree/etc/fstab")
    refused(lamina, USAGE, "leave it out", "write", *volume, "tree/etc/fstab")
    result = lamina.run("ls", *volume, disks.save(bytes(MIB), "blank"))
    assert "/etc" in result.text and re.fullmatch(".*warning.*--path .*blank\n", result.stderr)
    Path("closed").touch(0)
    assert "--path closed" in lamina.run("ls", "root", "closed", status=DENIED).stderr


@pytest.mark.emulated
def test_open_several_disks_together(lamina, follow):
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
    assert "--volume rhel/data" in follow().text
    assert_same(Path("data.img").read_bytes(), noise(MIB))
    assert (sha256("sda.img"), sha256("sdb.img")) == before


def test_open_a_drive_from_windows(follow):
    contents = bitlk.Volume(protectors=["recovery"]).make("windows.img")
    Path("recovery.txt").write_text(f"Recovery Key:\r\n\r\n\t{bitlk.RECOVERY}\r\n", "utf-16")
    follow()
    assert_same(Path("ntfs.img").read_bytes(), contents)


def test_try_a_repair_without_risk(lamina, follow, laptop):
    require_fuse(lamina)
    tool("debugfs", "-w", "-R", "set_inode_field /home/hello links_count 5", "root")
    lamina.run("write", "laptop.qcow2", "--key-file", "key", "--volume", "vg/root",
               "--input", "root")
    before = sha256("laptop.qcow2")
    assert "FILE SYSTEM WAS MODIFIED" in follow().text
    tool("e2fsck", "-fn", "repaired.img")
    assert sha256("laptop.qcow2") == before


@pytest.mark.emulated
def test_copy_a_damaged_volume(lamina, follow):
    volume = make_vdo(logical_blocks=SLOTS)
    lamina.run("write", volume.path, input=noise(MIB) + fragment_block(1) + fragment_block(2))
    _, packed_pbn = volume.mapping(MIB // BLOCK)
    volume.patch(packed_pbn, 0, b"\xff" * BLOCK)
    volume.set_state("read-only")
    before = sha256(volume.path)

    assert "damaged: the lines" in follow().text
    assert_same(Path("rescued.img").read_bytes()[:MIB + BLOCK], noise(MIB) + bytes(BLOCK))
    assert f"at offset {MIB}" in Path("lost.txt").read_text()
    assert sha256(volume.path) == before


def test_encrypt_an_image(follow, rootfs):
    require("mke2fs")
    follow(DISK_KEY="s3cret key")
    tool("cryptsetup", "open", "--test-passphrase", "disk.luks", input="s3cret key\n")


@pytest.mark.emulated
def test_ship_a_verified_image(follow, rootfs):
    require("mkfs.erofs")
    tool("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
         "-nodes", "-subj", "/CN=vendor", "-keyout", "vendor.key", "-out", "vendor.pem")
    follow(0)
    tool("veritysetup", "verify", "root.img", "root.hash", "--root-hash-file", "root.roothash")
    shutil.copyfile("root.img", "original")
    ruin("root.img", 3)
    follow(1)
    assert sha256("verified.img") == sha256("original")
    assert int(Path("vendor.blocks").read_text()) * BLOCK == Path("original").stat().st_size


def test_build_an_appliance_disk(lamina, follow, rootfs):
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
        follow()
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


def test_check_the_result_in_a_script(lamina, follow):
    disks.save(disks.luks(lamina, disks.ext4("root")), "disk.luks")
    follow()
    assert json.loads(Path("disk.json").read_text())["volumes"][-1]["label"] == "root"


def test_boot_a_vm_from_luks2(lamina, follow):
    require("qemu-system-x86_64")
    Path("key").write_bytes(PASSPHRASE)
    lamina.run("create", "vm.luks", "--stack", "luks", "--key-file", "key", *CHEAP_KDFS["pbkdf2"],
               "--size", "1M", "--from", "-", input=BOOT_SECTOR)
    console = follow().stdout
    assert b"up" in console.partition(b"Booting from")[2]


def test_look_after_a_running_server(lamina, follow):
    disks.save(disks.luks(lamina, noise(MIB)), "vm.luks")
    assert "Bottleneck" in follow().text
    assert_same(Path("backup.img").read_bytes(), noise(MIB))
    assert json.loads(lamina.run("info", "vm.luks", "--json").text)["size_bytes"] == 20 << 30
    assert not Path("disk.sock").exists()


def test_waiting_ends_when_the_server_fails(lamina):
    disks.save(disks.luks(lamina, noise(BLOCK)), "vm.luks")
    Path("key").write_text("wrong")
    start = SECTIONS["test_look_after_a_running_server"][0]
    assert "wrong passphrase" in manual.follow(lamina, start).stderr


@ON_CEPH
def test_keep_the_disk_in_ceph(follow, ceph):
    require("nbdcopy")
    Path("key").write_bytes(PASSPHRASE)
    Path("plain.img").write_bytes(noise(MIB))
    follow(POOL=POOL)
    assert_same(Path("copy.img").read_bytes(), noise(MIB))
    with ceph.open("mail") as image:
        stored = image.read(0, image.size())
    assert stored.startswith(b"LUKS") and noise(MIB)[:64] not in stored


def test_back_up_the_header(follow, keyed_disk):
    before = sha256("disk.img")
    follow(0)
    assert opens("disk.header", "key")
    with open("disk.img", "r+b") as disk:
        disk.seek(2 * MIB)
        disk.write(bytes(MIB))
    follow(1)
    assert sha256("disk.img") == before


def test_add_a_recovery_key(follow, keyed_disk):
    assert "systemd-recovery" in follow().text
    assert opens(keyed_disk(), "recovery.txt")


def test_change_a_passphrase(follow, keyed_disk):
    Path("new.key").write_text("a new passphrase")
    follow()
    assert Path("key").read_text() == "a new passphrase" and opens(keyed_disk(), "key")
    assert tool("cryptsetup", "luksDump", keyed_disk()).stdout.count(": luks2\n") == 1


def test_give_someone_a_key_and_take_it_back(follow, keyed_disk):
    Path("guest.key").write_text("a guest's passphrase")
    follow(prelude=CHEAP_NEW_KEYS)
    assert opens(keyed_disk(), "key") and not opens(keyed_disk(), "guest.key")


def test_replace_a_volume_key_that_has_leaked(lamina, keyed_disk):
    """It is the last section, and is reached by following the whole guide in order."""
    before = Path(keyed_disk()).read_bytes()
    for name in "new.key", "guest.key":
        Path(name).write_text(name)
    sections = manual.commands_by_section(ROOT / "docs/guides/keys.md").values()
    manual.follow(lamina, CHEAP_NEW_KEYS + "".join(map("".join, sections)))
    assert Path(keyed_disk()).read_bytes()[-BLOCK:] != before[-BLOCK:]
    assert opens("partition", "key") and opens("partition", "recovery.txt")
    assert_same(lamina.run("read", "partition", "--key-file", "key").stdout, noise(MIB))
