"""Adding a tree, FEC and an AVB footer to an image."""

import json
from pathlib import Path

import pytest

from harness.android import (BLOCK, RAW, SALT, hashtree, pack_super, sealed, signer, sparse, vbmeta,
                             with_footer)
from harness.contents import make_ext4
from harness.faults import SyncSpy, cuts_between, power_cuts
from harness.images import Image
from harness.refusal import DAMAGED, DENIED, USAGE
from harness.tools import assert_same, noise, tool
from harness.verity import ruin

DATA = noise(130 * BLOCK)
CREATE = "create", "system.img", "--stack", "avb", "--salt", SALT.hex()
IMAGE = Path("system.img")


def start(data=DATA):
    IMAGE.write_bytes(data)
    IMAGE.chmod(0o666)


def info(lamina, *arguments):
    return json.loads(lamina.run("info", *arguments, "--json").stdout)["layers"][-1]


def test_a_signed_image_has_just_the_bytes_that_the_format_asks_for(lamina):
    """With veritysetup's FEC, which is also Android's."""
    vendor = signer("vendor")
    start()
    tool("veritysetup", "format", IMAGE, "tree", "--no-superblock", "--salt", SALT.hex(),
         "--fec-device", "fec")
    fec = Path("fec").read_bytes()
    tree, described = hashtree("system", DATA, fec=fec)
    root = lamina.run(*CREATE, "--signing-key", "vendor.key", "--rollback-index", 5).text.strip()
    assert_same(IMAGE.read_bytes(),
                with_footer(DATA, tree + fec, vbmeta(described, key=vendor, rollback_index=5)))
    assert info(lamina, IMAGE, "--avb-key", "vendor.pem")["root_hash"] == root


def test_a_footer_is_replaced_only_with_force(lamina):
    start(sealed("odm", DATA, key=signer("other")))
    assert "--force" in lamina.run(*CREATE, status=USAGE).stderr
    lamina.run(*CREATE, "--force", "--no-fec")
    assert_same(IMAGE.read_bytes(), sealed("system", DATA))


def test_data_is_padded_and_the_footer_ends_the_partition(lamina):
    start(DATA[:5000])
    lamina.run(*CREATE, "--partition-size", "1M", "--avb-partition", "odm", "--hash", "SHA1")
    assert IMAGE.stat().st_size == 1 << 20 and info(lamina, IMAGE)["partition"] == "odm"
    assert_same(lamina.run("read", IMAGE).stdout, DATA[:5000].ljust(2 * BLOCK, b"\0"))


def test_blocks_are_no_larger_than_the_file_systems(lamina):
    make_ext4(IMAGE, 1024)
    IMAGE.chmod(0o666)
    lamina.run(*CREATE)
    assert info(lamina, IMAGE)["data_block_bytes"] == 1024
    assert "lost+found" in lamina.run("ls", IMAGE).text


def test_a_partition_is_sealed_in_place(lamina):
    pack_super("super.img", {"odm_a": DATA + bytes(20 * BLOCK), "other": DATA}, attributes=0)
    signer("vendor")
    command = "create", "super.img", "--stack", "super=odm_a,avb", "--signing-key", "vendor.key"
    assert "--data-blocks" in lamina.run(*command, status=USAGE).stderr
    assert "--force" in lamina.run(*command, "--data-blocks", 100, status=USAGE).stderr
    lamina.run(*command, "--data-blocks", 130)
    for name, *key in ["odm_a", "--avb-key", "vendor.pem"], ["other"]:
        assert_same(lamina.run("read", "super.img", "--volume", f"super={name}", *key).stdout, DATA)


@pytest.mark.parametrize("kind", ["ext4", "erofs", "vfat"])
def test_the_end_of_a_file_system_is_never_overwritten(lamina, kind):
    """A slightly larger build has been written over the last one, whose footer is still there."""
    Path("tree").mkdir()
    Path("tree/file").write_bytes(DATA)
    if kind == "ext4":
        tool("mke2fs", "-q", "-t", "ext4", "-b", BLOCK, "-d", "tree", "new", "1M")
    elif kind == "vfat":
        tool("mkfs.fat", "-S", BLOCK, "-C", "new", 1024)
    else:
        tool("mkfs.erofs", "new", "tree")
    new = Path("new").read_bytes()
    blocks = len(new) // BLOCK
    before = new + sealed("system", noise(len(new) - BLOCK))[len(new):]
    start(before)
    for options in [], ["--data-blocks", blocks - 1]:
        assert f"--data-blocks {blocks}" in lamina.run(*CREATE, "--force", *options,
                                                       status=USAGE).stderr
    assert_same(IMAGE.read_bytes(), before)
    lamina.run(*CREATE, "--force", "--data-blocks", blocks)
    assert_same(lamina.run("read", IMAGE).stdout, new)


def test_a_volume_that_would_open_unverified_takes_force(lamina):
    pack_super(IMAGE, {"odm_a": DATA})
    assert "--stack avb" in lamina.run(*CREATE, status=USAGE).stderr


def test_what_is_refused_changes_nothing(lamina):
    tool("openssl", "genpkey", "-algorithm", "ed25519", "-out", "curve.key")
    Path("curve.key").chmod(0o644)
    signer("small", 1024)
    start()
    for cause, *options in [("RSA", "--signing-key", "curve.key"),
                            ("2048", "--signing-key", "small.key"),
                            ("private key", "--signing-key", "small.pem"),
                            ("at least", "--partition-size", "528K"), ("sha256", "--hash", "md5"),
                            ("only 130", "--data-blocks", 131), ("4096", "--data-block-size", 8192),
                            ("not both", "--no-fec", "--fec-roots", 4)]:
        assert cause in lamina.run(*CREATE, *options, status=USAGE).stderr
    assert_same(IMAGE.read_bytes(), DATA)
    start(sparse((RAW, 130, DATA)))
    assert "sparse" in lamina.run(*CREATE, status=USAGE).stderr
    assert "read-only" in lamina.run("create", IMAGE, "--stack", "sparse,avb", status=DENIED).stderr
    assert_same(IMAGE.read_bytes(), sparse((RAW, 130, DATA)))


def test_a_full_disk_leaves_the_image_as_it_was(lamina):
    start()
    lamina.run(*CREATE, wrapper=["prlimit", f"--fsize={len(DATA) + BLOCK}"], status=7)
    assert_same(IMAGE.read_bytes(), DATA)


@pytest.mark.parametrize("before", [DATA, sealed("odm", DATA)[:-BLOCK] + bytes(9 * BLOCK)
                                    + sealed("odm", DATA)[-BLOCK:]], ids=["new", "replaced"])
def test_a_power_cut_keeps_the_data_and_never_half_opens(lamina, sync_spy_library, before):
    signer("vendor")
    command = *CREATE, "--signing-key", "vendor.key", "--data-blocks", 130, "--force"
    start(before.ljust(144 * BLOCK, b"\0"))
    states = list(power_cuts(lamina, sync_spy_library, Image(IMAGE.absolute(), 0, []), *command))
    whole, outcomes = IMAGE.read_bytes(), set()
    for state in states:
        assert state.startswith(DATA)
        start(state)
        opens = lamina.run("check", IMAGE, "--avb-key", "vendor.pem", status=None).status == 0
        assert opens == (state == whole)
        outcomes.add(opens)
        # Once there is a footer, that says where the data ends.
        lamina.run(*(command[:-3] + ("--force",) if b"AVBf" in state[-64:] else command))
        assert_same(IMAGE.read_bytes(), whole)
    assert outcomes == {False, True}


@pytest.mark.parametrize("before, options", [
    (DATA[:-100], []), (sealed("odm", DATA), ["--force", "--partition-size", "600K"])],
    ids=["new", "replaced"])
def test_a_crash_while_the_file_grows_is_finished_by_the_same_command(lamina, sync_spy_library,
                                                                      before, options):
    start(before)
    spy = SyncSpy(sync_spy_library, Image(IMAGE.absolute(), 0, []))
    lamina.run(*CREATE, *options, env={**spy.env, "SPY_HISTORY": "1"})
    whole, history = IMAGE.read_bytes(), spy.durable.path.read_bytes()
    synced = [history[at:at + len(whole)] for at in range(len(before), len(history), len(whole))]
    assert len(before) < len(whole) and synced[-1] == whole
    for state in {synced[0], *map(bytes, cuts_between(synced))} - {whole}:
        start(state)
        assert lamina.run("read", IMAGE, status=DAMAGED).stderr.endswith("run it again\n")
        lamina.run(*CREATE, *options)
        assert_same(IMAGE.read_bytes(), whole)


def test_kernel_opens_and_repairs_it_as_android_would(lamina, guest):
    """The line is made from the descriptor's own fields, as Android's init makes it."""
    start()
    lamina.run(*CREATE)
    layer = info(lamina, IMAGE)
    ruin(IMAGE, 7)
    fec = (layer["tree_offset_bytes"] + layer["tree_size_bytes"]) // BLOCK
    guest.run(f"""
        modprobe --all loop dm-verity
        loop=$(losetup --find --show --read-only system.img); defer losetup --detach $loop
        dmsetup create system --readonly --table "0 {len(DATA) // 512} verity 1 $loop $loop \\
            4096 4096 130 130 sha256 {layer["root_hash"]} {layer["salt"]} 9 ignore_zero_blocks \\
            use_fec_from_device $loop fec_roots 2 fec_blocks {fec} fec_start {fec}"
        defer dmsetup remove system
        dmsetup mknodes
        dd if=/dev/mapper/system of=/run/by-kernel bs=1M status=none
        mv /run/by-kernel .
    """)
    assert_same(Path("by-kernel").read_bytes(), DATA)
    assert_same(lamina.run("read", IMAGE).stdout, DATA)
    lamina.run("check", IMAGE, status=DAMAGED)
