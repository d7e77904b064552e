"""Tables as a kernel's command line has them: Chrome OS's dm=, and partitions by UUID or label."""

import lzma
from pathlib import Path

import pytest

from harness import MIB
from harness.disks import gpt, save, scan
from harness.refusal import DAMAGED, UNSUPPORTED, USAGE
from harness.tools import assert_same, noise, sha256, tool
from harness.verity import flip, veritysetup_format

pytestmark = pytest.mark.untrusted

KERNEL, DATA = noise(MIB, seed=1), noise(MIB)
SALT = "5a" * 32


def read(lamina, text, *images, status=0):
    Path("table").write_text(text, newline="")
    return lamina.run("read", *images, "--table", "table", status=status)


@pytest.fixture
def chromebook(lamina):
    """The root partition follows the kernel's, and has its tree after its data."""
    Path("root").write_bytes(DATA)
    root = veritysetup_format("root", "root", "--format=0", "--hash=sha1", "--no-superblock",
                              f"--salt={SALT}", f"--hash-offset={MIB}", "--data-blocks=256")
    save(gpt(KERNEL, Path("root").read_bytes()))
    return root, scan(lamina, "disk")["partition=1"]["partition_uuid"]


def test_chrome_os(lamina, chromebook):
    root, kernel = chromebook

    def value(device=f"PARTUUID={kernel}/PARTNROFF=1", head="1 vroot none ro 1"):
        return (f"{head},0 2048 verity payload={device} hashtree={device} hashstart=2048 alg=sha1 "
                f"root_hexdigest={root} salt={SALT}")

    android = ("1 vroot none ro 1,0 2048 verity 0 PARTLABEL=part2 PARTLABEL=part2 4096 4096 256 "
               f"256 sha1 {root} {SALT} 1 restart_on_corruption")
    whole = f'cros_secure console= root=/dev/dm-0 dm_verity.dev_wait=1 dm="{value()}" noinitrd\n'
    for text in [whole, f'ro "dm={value()}" quiet', f"dm={value()}\r\n", f"'{value()}'\n",
                 value(head="vroot none ro"), value(f"{kernel}+1"), f'dm="{android}"',
                 value(f"partuuid={kernel.upper()}/PARTNROFF=1") + " error_behavior=eio,",
                 f'# dm="old"\ndm="{value().replace(" alg", chr(10) + "  alg")}"']:
        assert_same(read(lamina, text, "disk").stdout, DATA)
    Path("disk.xz").write_bytes(lzma.compress(Path("disk").read_bytes(), preset=0))
    tool("qemu-img", "convert", "-f", "raw", "-O", "qcow2", "disk", "disk.qcow2")
    for image in ["disk.xz", "disk.qcow2"]:
        assert_same(read(lamina, whole, image).stdout, DATA)
    lamina.run("check", "disk", "--table", "table")
    assert "verity" in lamina.run("info", "disk", "--table", "table").text
    printed = lamina.run("table", "disk", "--table", "table").text
    assert_same(read(lamina, printed).stdout, DATA)
    flip("disk", 2 * MIB + 9)
    read(lamina, whole, "disk", status=DAMAGED)


def test_several_tables_and_disks(lamina):
    save(gpt(KERNEL), "a")
    save(bytes(MIB) + DATA, "b")
    tool("sfdisk", "--quiet", "b", input="label: dos\nlabel-id: 0x12ab34cd\n2048,2048\n")
    low = "0 2048 linear PARTLABEL=part1 0,2048 2048 linear PARTUUID=12AB34CD-01 0"
    top = "0 16 linear /dev/dm-0 2040"
    for text in [f'dm="2 low none rw 2,{low}, top none rw 1,{top}"',
                 f'quiet dm-mod.create="low,,,rw,{low};top,,,rw,{top}" root=/dev/dm-1',
                 f'dm-mod.create="a,,,rw,0 8 zero" dm-mod.create="low,,,rw,{low};top,,,rw,{top}"']:
        assert_same(read(lamina, text, "b", "a").stdout, KERNEL[-4096:] + DATA[:4096])
    lamina.run("write", "a", "b", "--table", "table", input=b"x" * 8192)
    assert Path("a").read_bytes()[MIB:2 * MIB] == KERNEL[:-4096] + b"x" * 4096
    assert Path("b").read_bytes()[MIB:] == b"x" * 4096 + DATA[4096:]
    before = sha256("a")
    lamina.run("read", "a", "b", "--table", "table", "--output", "a", "--force", status=USAGE)
    assert sha256("a") == before


def test_mistakes_are_named(lamina):
    save(gpt(KERNEL))
    save(gpt(DATA), "twin")
    first = "PARTUUID=" + scan(lamina, "disk")["partition=1"]["partition_uuid"]
    keys = "vroot none ro,0 8 verity payload=disk hashtree=disk hashstart=8 alg=sha1"
    for text, images, status, words in [
            ("0 8 linear PARTLABEL=part1 0", [], USAGE, "give its disk"),
            ("0 8 linear PARTLABEL=part1 0", ["disk", "twin"], USAGE, "partition 1 of twin"),
            ("0 8 linear PARTLABEL=PART1 0", ["disk"], UNSUPPORTED, "no partition"),
            ("0 8 linear PARTUUID=%U/PARTNROFF=1 0", ["disk"], UNSUPPORTED, "boot loader"),
            (f"0 8 linear {first}/PARTNROFF=1 0", ["disk"], UNSUPPORTED, "no partition 2"),
            (f"0 8 linear {first}/PARTNROFF=-1 0", ["disk"], UNSUPPORTED, "no partition"),
            (f"0 8 linear {first}/1 0", ["disk"], USAGE, "may follow"),
            (f"0 8 linear {first} 2048", ["disk"], DAMAGED, "too small"),
            ("0 8 zero", ["disk"], USAGE, "in place of an image"),
            ('dm="1 a none ro 2,0 8 zero"', [], USAGE, "fewer lines"),
            ('dm="1 a none ro 1,0 8 zero,8 8 zero"', [], USAGE, "more lines"),
            ('dm="2 a none ro 1,0 8 zero"', [], USAGE, "NAME UUID"),
            ('dm="1 a none rx 1,0 8 zero"', [], USAGE, "neither ro nor rw"),
            (keys, [], USAGE, "root_hexdigest= is missing"),
            (f"{keys} alg=sha1", [], UNSUPPORTED, "twice"),
            (f"{keys} slat=00", [], UNSUPPORTED, "spelling")]:
        assert words in read(lamina, text, *images, status=status).stderr
