"""Data, tree and FEC that share a disk, with partitions or offsets between."""

from pathlib import Path

import pytest

from harness import MIB
from harness.images import make_luks
from harness.tools import assert_same, noise, patch, tool
from harness.verity import BLOCK, UUID, findings, ruin, veritysetup_format

DATA = noise(256 * BLOCK)
START = 2 * MIB
# Each leads to the data, which is at the start of partition 2.
STACKS = ["partition=2", "offset=2M", "offset=1M,offset=1M"]


def make_disk(contents=DATA):
    """Its partitions are at 1 to 2, 2 to 5, and 5 to 6 MiB."""
    tool("truncate", "--size=7M", "disk")
    tool("sfdisk", "--quiet", "disk", input="label: dos\n2048,1M\n4096,3M\n10240,1M\n")
    patch("disk", START, contents)


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("superblock", [[], ["--no-superblock", "--salt=01"]])
def test_fec_beside_the_tree_in_a_partition_is_sound_and_repairs(lamina, stack, superblock):
    Path("part").write_bytes(DATA + bytes(2 * MIB))
    root = veritysetup_format("part", "part", f"--hash-offset={MIB}", "--data-blocks=256",
                              "--fec-device=part", f"--fec-offset={2 * MIB}", *superblock)
    make_disk(Path("part").read_bytes())
    words = ["disk", "--stack", f"{stack},verity", "--hash-offset=1M", "--fec-device=disk",
             "--fec-offset=4M", "--root-hash", root, *superblock]
    lamina.run("check", *words)
    bad_data, bad_tree = START // BLOCK + 200, (START + MIB) // BLOCK + 2
    ruin("disk", bad_data, bad_tree)
    assert_same(lamina.run("read", *words).stdout, DATA)
    assert findings(lamina, *words) == [("data", "disk", bad_data, 1, True),
                                        ("tree", "disk", bad_tree, 1, True)]


def test_findings_count_from_the_disk_through_a_partition_and_an_offset(lamina):
    make_disk(bytes(MIB) + DATA)
    words = ["disk", "--stack", "partition=2,offset=1M,verity", "--hash-device", "hash"]
    root = lamina.run("create", *words).text.strip()
    ruin("disk", 3 * MIB // BLOCK + 1)
    assert findings(lamina, *words, "--root-hash", root) == [
        ("data", "disk", 3 * MIB // BLOCK + 1, 1, False)]


def test_findings_inside_luks_do_not_name_the_disk(lamina):
    luks = make_luks()
    words = [*luks.arguments, "--stack", "luks,verity", "--hash-device", "hash"]
    root = lamina.run("create", *words).text.strip()
    last = lamina.run("read", *luks.arguments).stdout
    ruin(luks.path, Path(luks.path).stat().st_size // BLOCK - 1)
    assert findings(lamina, *words, "--root-hash", root) == [
        ("data", None, len(last) // BLOCK - 1, 1, False)]


@pytest.mark.parametrize("stack", STACKS[:2])
@pytest.mark.parametrize("places, tree_at", [
    ("--hash-device disk --hash-offset 5M --fec-device disk --fec-offset 5632K", 5 * MIB),
    ("--hash-device disk --hash-offset 1M --fec-device disk --fec-offset 5M", MIB),
    ("--hash-device disk --hash-offset 3M --fec-device fec", 3 * MIB),
    ("--hash-device disk --hash-offset 7M --fec-device disk --fec-offset 8M", 7 * MIB),
    ("--hash-offset 1M --fec-device disk --fec-offset 4M", 3 * MIB),
    ("--hash-offset 1M --fec-device disk --fec-offset 1M", 3 * MIB),
    ("--hash-offset 1M --fec-device disk --fec-offset 7M", 3 * MIB),
])
def test_create_writes_wherever_check_reads(lamina, stack, places, tree_at):
    make_disk()
    Path("data").write_bytes(DATA)
    same = ["--salt=01", f"--uuid={UUID}", "--data-blocks=256"]
    root = veritysetup_format("data", "expected", *same)
    words = ["disk", "--stack", f"{stack},verity", *places.split()]
    assert lamina.run("create", *words, *same).text.strip() == root
    expected = Path("expected").read_bytes()
    assert_same(Path("disk").read_bytes()[tree_at:tree_at + len(expected)], expected)
    lamina.run("check", *words, "--root-hash", root)
    ruin("disk", START // BLOCK + 9)
    assert_same(lamina.run("read", *words, "--root-hash", root).stdout, DATA)


@pytest.mark.parametrize("stack, places, words", [
    ("partition=2", "--hash-device disk --hash-offset 2560K --force", "overlap the data"),
    ("partition=2", "--hash-device disk --hash-offset 2044K --force", "overlap the data"),
    ("partition=2", "--hash-device disk --hash-offset 1M --fec-device disk --fec-offset 2M --force",
     "FEC would overlap the data"),
    ("partition=2", "--hash-offset 1M --fec-device disk --fec-offset 3076K --force",
     "overlap the tree"),
    ("partition=2", "--hash-device disk", "holds something"),
    ("offset=2M", "--hash-offset 1M --fec-device disk --fec-offset 8M", "beyond the end"),
    ("partition=2,plain", "--hash-device disk --hash-offset 4M --force", "own that part"),
    ("offset=2M,plain", "--hash-device disk --hash-offset 7M --force", "own that part"),
])
def test_create_refuses_and_changes_nothing(lamina, stack, places, words):
    make_disk()
    Path("key").write_bytes(noise(64))
    key = "--key-file key --cipher aes-xts-plain64 --key-size 512" * ("plain" in stack)
    before = Path("disk").read_bytes()
    assert words in lamina.run("create", "disk", "--stack", f"{stack},verity", "--data-blocks=256",
                               *places.split(), *key.split(), status=1).stderr
    assert_same(Path("disk").read_bytes(), before)
