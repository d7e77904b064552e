"""A new volume's sectors are ones on which Linux can use its contents."""

import json
from pathlib import Path

import pytest

from harness import MIB
from harness.contents import (KEY, NEW_LUKS, PLAIN, add_lvm_label, make_ext4, make_fat, make_key,
                              make_table)
from harness.images import make_luks, make_sparse
from harness.refusal import USAGE, refused
from harness.tools import assert_same, noise, patch, tool
from harness.vdo import make_vdo

CREATE = ["create", "disk", "--stack", "luks", *NEW_LUKS]
VERITY = ["create", "plain", "--stack", "verity", "--hash-device", "tree"]


def make_mbr_4096(path):
    patch(make_table(path, "dos", 4096), MIB, b"data")


# How to make each, the sector that it gets, and one that it cannot use.
CONTENTS = {
    "ext4-1024": (make_ext4, 1024, 2048),
    "ext4-4096": (lambda path: make_ext4(path, 4096), 4096, None),
    "fat": (make_fat, 512, 1024),
    "fat-2048": (lambda path: make_fat(path, 2048), 2048, 4096),
    "swap": (lambda path: tool("mkswap", make_sparse(path, MIB)), 4096, None),
    "gpt": (make_table, 512, 4096),
    "gpt-4096": (lambda path: make_table(path, "gpt", 4096), 4096, 512),
    "mbr": (lambda path: patch(make_table(path, "dos"), MIB, b"data"), 512, 4096),
    "mbr-4096": (make_mbr_4096, 4096, 512),
    "luks1": (lambda path: make_luks(path, MIB, type="luks1"), 512, 4096),
    "luks2-2048": (lambda path: make_luks(path, MIB, sector_bytes=2048), 2048, 4096),
    "vdo": (lambda path: make_vdo(path, slabs=1), 4096, None),
    "lvm": (lambda path: add_lvm_label(make_sparse(path, MIB)), 512, None),
    "unknown": (lambda path: Path(path).write_bytes(noise(2 * MIB)), 512, None),
}


@pytest.fixture(autouse=True)
def key(lamina):
    make_key()


def layers(lamina, *words):
    return json.loads(lamina.run("info", "--json", *words).text)["layers"]


@pytest.mark.parametrize("name", CONTENTS)
def test_create_picks_the_largest_sector_that_works(lamina, name):
    make, best, unusable = CONTENTS[name]
    make("plain")
    data = Path("plain").read_bytes()
    for words, options in ((["--from", "plain"], {}),
                           (["--from", "-", "--size", f"{len(data)}B"], {"input": data})):
        lamina.run(*CREATE, *words, **options)
        assert layers(lamina, "disk")[0]["sector_bytes"] == best
        assert_same(lamina.run("read", "disk", *KEY).stdout, data)
        Path("disk").unlink()
        if unusable:
            refused(lamina, USAGE, f"--sector-size of {best}", *CREATE, *words, "--sector-size",
                    unusable, **options)
    if not unusable:
        lamina.run(*CREATE, "--from", "plain", "--sector-size", 4096)


def test_layers_that_cannot_choose_are_refused(lamina):
    refused(lamina, USAGE, "ext4", "create", "disk", *PLAIN, "--sector-size", 4096,
            "--from", make_ext4("plain"))
    make_table("table", "gpt", 4096)
    refused(lamina, USAGE, "--sector-size of 4096", "create", "disk", *PLAIN, "--from", "table")
    refused(lamina, USAGE, "GPT", "create", "disk", "--stack", "luks", *NEW_LUKS, "--type", "luks1",
            "--offset", 4096, "--from", "table")
    lamina.run("create", "disk", *PLAIN, "--from", "table", "--sector-size", 4096)


def test_each_layer_of_a_stack_gets_the_sector(lamina):
    twice = [word for name, value in zip(NEW_LUKS[::2], NEW_LUKS[1::2])
             for word in ["--luks." + name[2:], value] * 2]
    lamina.run("create", "disk", "--stack", "luks,luks", *twice, "--from", make_ext4("plain"))
    found = layers(lamina, "disk", "--stack", "luks,luks", *twice[:4])
    assert [layer["sector_bytes"] for layer in found] == [1024, 1024]


def test_write_needs_force_for_contents_that_cannot_use_the_sector(lamina):
    lamina.run(*CREATE, "--size", "4M")
    assert layers(lamina, "disk")[0]["sector_bytes"] == 4096
    write = ["write", "disk", *KEY]
    refused(lamina, USAGE, "--force", *write, "--input", make_ext4("plain"))
    refused(lamina, USAGE, "--force", *write, input=Path("plain").read_bytes())
    lamina.run(*write, "--input", "plain", "--force")
    lamina.run(*write, "--input", make_ext4("plain", 4096))
    lamina.run(*write, input=noise(MIB))


def test_write_knows_the_sector_of_a_table(lamina):
    make_sparse("disk", 4 * MIB)
    line = f"0 8192 crypt aes-xts-plain64 {noise(32).hex()} 0 disk 0"
    write = ["write", "--table", "table", "--input", make_ext4("plain")]
    Path("table").write_text(line + " 1 sector_size:4096")
    refused(lamina, USAGE, "sectors of 4096", *write)
    Path("table").write_text(line)
    lamina.run(*write)


def test_vdo_table_line_has_a_sector_that_the_contents_can_use(lamina):
    path = make_vdo().path
    assert layers(lamina, path)[0]["table"].split()[6] == "4096"
    for block_bytes, sector in (1024, "512"), (4096, "4096"):
        lamina.run("write", path, "--input", make_ext4("plain", block_bytes))
        assert layers(lamina, path)[0]["table"].split()[6] == sector


def test_verity_blocks_fit_the_file_system(lamina):
    make_ext4("plain")
    for words in (["--data-block-size", 4096], ["--data-blocks", 1024],
                  ["--no-superblock", "--salt", "-"]):
        refused(lamina, USAGE, "give --data-block-size 1024", *VERITY, *words)
    lamina.run(*VERITY, "--fec-device", "fec")
    [layer] = layers(lamina, "plain", "--hash-device", "tree")
    assert (layer["data_block_bytes"], layer["size_bytes"]) == (1024, 4 * MIB)


def test_linux_mounts_what_is_made(lamina, guest):
    make_ext4("plain")
    make_fat("fat")
    make_table("gpt", "gpt", 4096)
    for name in "plain", "fat", "gpt":
        lamina.run("create", f"{name}.luks", "--stack", "luks", *NEW_LUKS, "--from", name)
    root_hash = lamina.run(*VERITY).text.strip()
    # VDO offers small sectors although the LUKS volume below it has large ones.
    lamina.run("write", make_vdo("vdo").path, "--input", "plain")
    lamina.run("create", "vdo.luks", "--stack", "luks", *NEW_LUKS, "--from", "vdo")
    luks, vdo = layers(lamina, "vdo.luks", "--stack", "luks,vdo", *KEY)
    assert luks["sector_bytes"] == 4096
    guest.run(f"""
        modprobe --all loop dm-crypt dm-verity dm-vdo ext4 vfat
        mkdir /run/mounted; defer rmdir /run/mounted
        mounts() {{
            mount -o ro -t $1 /dev/mapper/$2 /run/mounted
            mountpoint -q /run/mounted
            umount /run/mounted
        }}
        for name in plain fat gpt vdo; do
            copy $name.luks /run/$name.luks; defer rm /run/$name.luks
            cryptsetup open --key-file key /run/$name.luks $name; defer cryptsetup close $name
        done
        mounts ext4 plain
        mounts vfat fat
        test "$(blkid -p -o value -s PTTYPE /dev/mapper/gpt)" = gpt
        veritysetup open plain verified tree {root_hash}; defer veritysetup close verified
        mounts ext4 verified
        dmsetup create thin --table "{vdo["table"].replace("DEVICE", "/dev/mapper/vdo")}"
        defer dmsetup remove thin
        mounts ext4 thin
    """)
