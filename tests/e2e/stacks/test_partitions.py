"""partition=N and offset=SIZE, on tables that fdisk made."""

import json
import os
import struct
from pathlib import Path

import pytest

from harness import GIB, KIB, MIB, wire
from harness.images import CHEAP_KDFS, Image, make_luks, make_sparse
from harness.refusal import DAMAGED, IO, UNSUPPORTED, USAGE, refused
from harness.tools import assert_same, noise, patch, tool

DISK = Path("disk")
LUKS = ["--key-file", "key", "--type", "luks1", "--key-size", 256, *CHEAP_KDFS["pbkdf2"]]
# Numbers, starts and sizes in MiB. GPT's have a gap, and MBR's an extended partition, number 2.
LAYOUTS = {"gpt": {1: (1, 1), 2: (2, 3), 7: (6, 1)}, "dos": {1: (1, 1), 5: (3, 3), 6: (7, 1)}}


def make_disk(label="gpt", sector_bytes=512):
    """Noise throughout, so that every range is unlike the others."""
    DISK.write_bytes(noise(9 * MIB))
    Path("key").write_text("secret")
    rows = {**LAYOUTS[label], **({2: (2, 6)} if label == "dos" else {})}
    script = f"label: {label}\n"
    for number, (start, size) in sorted(rows.items()):
        script += (f"disk{number}: start={start * MIB // sector_bytes}, "
                   f"size={size * MIB // sector_bytes}")
        script += ", name=é\n" if label == "gpt" else ", type=5\n" if number == 2 else "\n"
    Path("script").write_text(script)
    # sfdisk has no --sector-size before 2.40, so fdisk loads its script.
    tool("fdisk", "--sector-size", sector_bytes, DISK, input="I\nscript\nw\n")
    return LAYOUTS[label]


def part(start, size):
    return DISK.read_bytes()[start * MIB:(start + size) * MIB]


def read(lamina, stack, *words, image=DISK):
    return lamina.run("read", image, "--stack", stack, *words)


def listing(lamina, *words):
    return json.loads(lamina.run("info", DISK, "--json", *words).text)


@pytest.mark.parametrize("label", LAYOUTS)
@pytest.mark.parametrize("sector_bytes", [512, 4096])
def test_each_partition_is_found(lamina, label, sector_bytes):
    words = ["--partition-sector-size", 4096] if (label, sector_bytes) == ("dos", 4096) else []
    layout = make_disk(label, sector_bytes)
    for number, place in layout.items():
        result = read(lamina, f"partition={number}", *words)
        assert_same(result.stdout, part(*place))
        assert not result.stderr
    disk = listing(lamina, *words)
    assert (disk["sector_bytes"], disk["layers"], disk["size_bytes"]) == (sector_bytes, [], None)
    assert {each["partition"]: (each["offset_bytes"] / MIB, each["size_bytes"] / MIB)
            for each in disk["partitions"] if each["stack"]} == layout


def test_listing_says_what_each_holds_and_how_to_open_it(lamina):
    make_disk()
    lamina.run("create", DISK, "--stack", "partition=2,luks", *LUKS, "--force")
    tool("mkswap", "--label", "spare", make_sparse("swap", MIB))
    patch(DISK, MIB, Path("swap").read_bytes())
    patch(DISK, 6 * MIB + 3, b"-FVE-FS-")
    partitions = listing(lamina)["partitions"]
    assert [(each["name"], each["holds"], each["label"], each["stack"]) for each in partitions] == [
        ("é", "swap", "spare", "partition=1"), ("é", "luks", None, "partition=2,luks"),
        ("é", "bitlk", None, "partition=7,bitlk")]
    assert "partition=2,luks" in lamina.run("info", DISK).text
    layers = listing(lamina, "--stack", "partition=2,luks")["layers"]
    assert (layers[0]["uuid"], layers[1]["type"]) == (partitions[1]["uuid"], "luks1")
    for words in [], ["--stack", "luks"]:
        refused(lamina, UNSUPPORTED, "'lamina scan' lists what is in it", "read", DISK, *words)


def test_partitions_that_cannot_be_opened(lamina):
    make_disk("dos")
    refused(lamina, UNSUPPORTED, "extended", "read", DISK, "--stack", "partition=2")
    refused(lamina, UNSUPPORTED, "it has 1, 5, 6", "read", DISK, "--stack", "partition=3")
    refused(lamina, UNSUPPORTED, "no GPT or MBR", "read", DISK, "--stack", "offset=1M,partition=1")
    refused(lamina, USAGE, "leaves nothing", "read", DISK, "--stack", "offset=9M")
    refused(lamina, UNSUPPORTED, "partition 5 of disk has no LUKS header", "read", DISK,
            "--stack", "partition=5,luks")


@pytest.mark.untrusted
@pytest.mark.parametrize("sector_bytes", [512, 4096])
def test_damaged_gpt(lamina, sector_bytes):
    make_disk("gpt", sector_bytes)
    sound = DISK.read_bytes()
    # The signature, the other copy's place, the number of entries, and an entry.
    for offset in 0, 33, 80, sector_bytes + 32:
        DISK.write_bytes(sound)
        patch(DISK, sector_bytes + offset, b"\xff" * 4)
        result = read(lamina, "partition=1")
        assert_same(result.stdout, part(1, 1))
        assert "backup is used" in result.stderr
    patch(DISK, 9 * MIB - sector_bytes, bytes(8))
    refused(lamina, DAMAGED, "both copies", "read", DISK, "--stack", "partition=1")


@pytest.mark.untrusted
@pytest.mark.parametrize("label, cut", [("gpt", 2), ("dos", 5)])
def test_truncated_disk_keeps_its_whole_partitions(lamina, label, cut):
    make_disk(label)
    os.truncate(DISK, 4 * MIB + 100)
    assert_same(read(lamina, "partition=1").stdout, part(1, 1))
    refused(lamina, DAMAGED, "truncated", "write", DISK, "--stack", f"partition={cut}", input=b"x")
    assert [each["stack"] for each in listing(lamina)["partitions"] if each["stack"]] == [
        "partition=1"]


def boot_record(*entries):
    table = b"".join(struct.pack("<4xB3xII", *entry) for entry in entries)
    return bytes(446) + table.ljust(64, b"\0") + b"\x55\xaa"


@pytest.mark.untrusted
def test_circular_chain_and_overlap(lamina):
    make_sparse(DISK, MIB)
    patch(DISK, 0, boot_record((0x83, 20, 10), (5, 10, 1000)))
    for sector in 10, 110:
        patch(DISK, sector * 512, boot_record((0x83, 8, 8), (5, 100, 100)))
    assert [each["partition"] for each in listing(lamina)["partitions"]] == [1, 2, 5, 6]
    assert "overlaps partition 1" in lamina.run("write", DISK, "--stack", "partition=5",
                                                input=b"x").stderr


def test_mbr_of_large_sectors_is_not_misread(lamina):
    make_sparse(DISK, 4096 * GIB)
    patch(DISK, 0, boot_record((0x83, 3 << 28, 1)))
    patch(DISK, 3072 * GIB, b"\0\0\0NTFS    ")
    result = lamina.run("write", DISK, "--stack", "partition=1", input=b"x", status=USAGE)
    assert "--partition-sector-size" in result.stderr
    assert read(lamina, "partition=1", "--partition-sector-size", 4096).stdout[3:7] == b"NTFS"


@pytest.mark.parametrize("sign", ["neighbour", "chain"])
def test_blank_partition_of_large_sectors_is_not_created_over_another(lamina, sign):
    make_sparse(DISK, 9 * MIB)
    patch(DISK, 0, boot_record((0x83, 256, 256), (0x83, 2048, 8), (5, 512, 512)))
    if sign == "neighbour":
        patch(DISK, MIB, b"\0\0\0NTFS    ")
    else:
        patch(DISK, 2 * MIB, boot_record((0x83, 8, 8)))
    for command in ["create", "--force", "--from", "/dev/null"], ["write"]:
        refused(lamina, USAGE, "--partition-sector-size", *command, DISK, "--stack", "partition=2",
                input=b"x")
    assert not any(each["stack"] for each in listing(lamina)["partitions"])
    lamina.run("write", DISK, "--stack", "partition=2", "--partition-sector-size", 4096, input=b"x")
    assert part(8, 1)[:1] == b"x"


def test_disk_that_was_a_luks_volume_before(lamina):
    make_luks(DISK)
    patch(DISK, 0, boot_record((0x83, 2048, 8)))
    assert [each["stack"] for each in listing(lamina)["partitions"]] == ["partition=1"]
    # Where the image is overwritten in place, the second header goes too.
    lamina.run("create", DISK, "--stack", "offset=0B", "--force")
    assert b"SKUL" not in part(0, 1)[:64 * KIB]


def test_block_device_says_what_its_mbr_counts_in(lamina, guest):
    make_disk("dos", 4096)
    result = guest.run("""
        modprobe loop
        device=$(losetup --find --show --partscan --sector-size 4096 disk)
        defer losetup --detach $device
        cat /sys/class/block/${device#/dev/}p6/start
        lamina read $device --stack partition=6 --output six
    """)
    assert int(result.text) * 512 == 7 * MIB
    assert_same(Path("six").read_bytes(), part(7, 1))


@pytest.mark.datapath
@pytest.mark.parametrize("stack, start, end", [
    ("partition=2", 2 * MIB, 5 * MIB), ("partition=2,offset=1001B", 2 * MIB + 1001, 5 * MIB)])
def test_changes_stay_inside_the_range(lamina, stack, start, end):
    make_disk()
    before = DISK.read_bytes()
    with lamina.serve(DISK, "--stack", stack) as server, wire.connect(server) as client:
        client.do(wire.trim(0, end - start))
        client.do(wire.zero(0, end - start))
        client.do(wire.write(0, b"first"), wire.write(end - start - 4, b"last"))
    assert_same(DISK.read_bytes(),
                before[:start] + b"first".ljust(end - start - 4, b"\0") + b"last" + before[end:])


@pytest.mark.parametrize("stack, start, end", [("partition=2", 2, 5), ("offset=6M", 6, 9)])
def test_create_keeps_the_rest_of_the_image(lamina, stack, start, end):
    make_disk()
    patch(DISK, 0, b"LUKS\xba\xbe\0\1")  # A signature that is not create's to wipe.
    before = DISK.read_bytes()
    words = ["create", DISK, "--stack", f"{stack},luks", *LUKS, "--from", "script"]
    refused(lamina, USAGE, f"overwrite what is at {stack}", *words)
    refused(lamina, USAGE, "leave out --size", *words, "--force", "--size", "4K")
    lamina.run(*words, "--force")
    after = DISK.read_bytes()
    assert_same(after[:start * MIB] + after[end * MIB:], before[:start * MIB] + before[end * MIB:])
    Path("cut").write_bytes(part(start, end - start))
    assert_same(read(lamina, "luks", "--key-file", "key", image="cut").stdout,
                Path("script").read_bytes().ljust(MIB, b"\0"))


def test_check_names_the_image_and_counts_from_its_start(lamina):
    make_disk()
    words = [DISK, "--stack", "partition=1,verity", "--hash-device", "hash"]
    root = lamina.run("create", *words).text.strip()
    patch(DISK, MIB + 4096, b"damage")
    report = json.loads(lamina.run("check", *words, "--root-hash", root, "--json",
                                   status=DAMAGED).text)
    assert [(each["file"], each["offset_bytes"]) for each in report["findings"]] == [
        ("disk", MIB + 4096)]


def test_table_inside_a_layer_on_a_server(lamina):
    make_disk("dos")
    outer = make_luks("outer", 9 * MIB)
    lamina.run("write", *outer.arguments, "--input", DISK)
    lamina.run("create", *outer.arguments, "--stack", "luks,partition=6", "--from", "key",
               "--force")
    patch(DISK, 7 * MIB, b"secret".ljust(MIB, b"\0"))
    assert_same(lamina.contents(outer), DISK.read_bytes())
    with lamina.serve(outer.path, "--stack", "raw") as server:
        assert_same(read(lamina, "luks,partition=5", *outer.options, image=server.uri).stdout,
                    part(3, 3))


def test_new_file_and_resize(lamina):
    make_disk()
    refused(lamina, UNSUPPORTED, "sfdisk", "create", "new", "--stack", "partition=1",
            "--size", "1M")
    refused(lamina, IO, "enlarge the partition", "resize", DISK, "--stack", "partition=1",
            "--size", "2M")
    image = Image(Path("new"), 8 * KIB, ["--stack", "offset=3K"])
    lamina.run("create", *image.arguments, "--from", "key")
    lamina.run("resize", *image.arguments, "--size", "8K")
    assert image.path.read_bytes() == bytes(3 * KIB) + b"secret".ljust(8 * KIB, b"\0")
    refused(lamina, USAGE, "cannot shrink", "resize", *image.arguments, "--size", "4K")
