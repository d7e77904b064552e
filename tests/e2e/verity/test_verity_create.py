"""Trees and FEC come out as veritysetup makes them, and never at the data's expense."""

import hashlib
import os
import random
import signal
from pathlib import Path

import pytest

from harness import GIB, MIB
from harness.faults import small_filesystem
from harness.images import make_sparse
from harness.tools import assert_same, noise, tool, wait_until
from harness.verity import BLOCK, UUID, veritysetup_format

CREATE = ["create", "data", "--stack", "verity"]
DATA = noise(300 * BLOCK)


def assert_same_as_veritysetup(lamina, contents, options, hash_device="hash", fec=(), blank=(),
                               env=None, hash_min_bytes=0):
    """`blank` gives files' sizes beforehand. Both programs then verify what Lamina made.

    Before version 2.8, veritysetup can leave the hash file shorter than `hash_min_bytes`.
    """
    def prepare():
        for path in Path().iterdir():
            path.unlink()
        Path("data").write_bytes(contents)
        for name, size_bytes in blank:
            tool("truncate", "--size", size_bytes, name)

    def files():
        return {path.name: path.read_bytes() for path in Path().iterdir()}

    options = ["--uuid", UUID, *options, *fec]
    prepare()
    root = veritysetup_format("data", hash_device, *options)
    expected = files()
    expected[hash_device] = expected[hash_device].ljust(hash_min_bytes, b"\0")
    prepare()
    options += ["--hash-device", hash_device]
    assert lamina.run(*CREATE, *options, env=env).text == root + "\n"
    actual = files()
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_same(actual[name], expected[name])
    assert_same(lamina.run("read", "data", "--root-hash", root, *options, env=env).stdout, contents)
    lamina.run("check", "data", "--root-hash", root, *options, env=env)


@pytest.mark.parametrize("seed", range(int(os.environ.get("LAMINA_VERITY_SEEDS", 24))))
def test_random_geometry_matches_veritysetup(lamina, seed):
    pick = random.Random(seed)
    has_fec = pick.random() < 0.5
    sizes = [512, 512, 1024, 2048, 4096, 4096, 1 << pick.randint(13, 19)]
    data_block = pick.choice(sizes[:-1] + [16384] if has_fec else sizes)
    hash_block = data_block if has_fec else pick.choice(sizes)
    fewest = 2 if has_fec else 1  # veritysetup fails to make FEC for some images with no tree.
    blocks = min(pick.choice([fewest, 16, 17, 128, 129, *pick.sample(range(2, 3000), 3)]),
                 3 * MIB // data_block)
    size_bytes = blocks * data_block
    hash_device = pick.choice(["hash", "hash", "data"])
    hash_offset = pick.choice([0, 0, 3]) * max(hash_block, BLOCK)
    if hash_device == "data":
        hash_offset += size_bytes + -size_bytes % max(hash_block, BLOCK)
    options = ["--hash", pick.choice(["sha1", "sha224", "sha256", "sha384", "sha512"]),
               "--format", pick.randint(0, 1), "--data-block-size", data_block,
               "--hash-block-size", hash_block, "--hash-offset", hash_offset,
               "--salt", pick.randbytes(pick.choice([0, 32, pick.randint(1, 256)])).hex() or "-",
               "--data-blocks", blocks, *pick.choice([[], [], ["--no-superblock"]])]
    fec = ["--fec-device", "fec", "--fec-roots", pick.randint(2, 24),
           "--fec-offset", pick.choice([0, 2 * data_block])] if has_fec else []
    superblock_end = 0 if "--no-superblock" in options else hash_offset + hash_block
    assert_same_as_veritysetup(lamina, noise(size_bytes, seed), options, hash_device, fec,
                               hash_min_bytes=superblock_end,
                               env=pick.choice([{}, {}, {"LAMINA_KERNELS": "portable"}]))


@pytest.mark.parametrize("name", [
    "SHA256", "sha512-256", "sha3-224", "sha3-512", "blake2b-512", "blake2s-256", "ripemd160",
    "whirlpool", "sm3", "md5"])
def test_other_hash_matches_veritysetup(lamina, name):
    assert_same_as_veritysetup(lamina, DATA[:20 * BLOCK],
                               ["--hash", name, "--salt", "01", "--hash-block-size", 512])


def test_a_hash_file_that_exists_is_grown_to_the_start_of_an_empty_tree(lamina):
    Path("data").write_bytes(DATA[:BLOCK])
    Path("hash").write_bytes(bytes(512))
    lamina.run(*CREATE, "--hash-device", "hash")
    assert Path("hash").stat().st_size == BLOCK


def test_shake128_gives_16_bytes(lamina):
    """As veritysetup does with an OpenSSL that gives SHAKE a default length. Newer ones do not."""
    Path("data").write_bytes(DATA[:BLOCK])
    root = lamina.run(*CREATE, "--hash-device", "hash", "--hash", "shake128", "--salt", "01").text
    assert root == hashlib.shake_128(b"\1" + DATA[:BLOCK]).hexdigest(16) + "\n"


@pytest.mark.parametrize("hash_device, hash_offset, fec_device, fec_offset, blank", [
    pytest.param("data", 300, "data", 305, [], id="one-file"),
    pytest.param("data", 302, "data", 600, [("data", 700 * BLOCK)], id="one-file-with-gaps"),
    pytest.param("hash", 0, "hash", 5, [], id="fec-after-tree"),
    pytest.param("hash", 0, "hash", 5, [("hash", 0)], id="fec-after-tree-in-empty-file"),
    pytest.param("hash", 0, "data", 300, [], id="fec-after-data"),
    pytest.param("hash", 0, "fec", 0, [("hash", 400 * BLOCK + 512)], id="long-hash-device"),
])
@pytest.mark.datapath
def test_fec_layout_matches_veritysetup(lamina, hash_device, hash_offset, fec_device, fec_offset,
                                        blank):
    options = ["--salt", "01", "--data-blocks", 300, "--hash-offset", hash_offset * BLOCK]
    fec = ["--fec-device", fec_device, "--fec-offset", fec_offset * BLOCK]
    assert_same_as_veritysetup(lamina, DATA, options, hash_device, fec, blank)


@pytest.mark.parametrize("gap_bytes", [0, BLOCK])
def test_gap_that_nothing_records_is_warned_of(lamina, gap_bytes):
    Path("data").write_bytes(DATA)
    result = lamina.run(*CREATE, "--no-superblock", "--salt", "-",
                        "--hash-offset", len(DATA) + gap_bytes)
    assert ("--data-blocks 300" in result.stderr) == bool(gap_bytes)


def test_salt_is_random_and_root_hash_file_suits_veritysetup(lamina):
    Path("data").write_bytes(DATA)
    first = lamina.run(*CREATE, "--hash-device", "other").text
    second = lamina.run(*CREATE, "--hash-device", "hash", "--root-hash-file", "root").text
    assert first != second == Path("root").read_text() + "\n"
    tool("veritysetup", "verify", "data", "hash", "--root-hash-file", "root")


@pytest.mark.parametrize("options, words", [
    ("", "would overlap the data"),
    ("--hash-device link --hash-offset 4096", "would overlap the data"),
    (f"--no-superblock --salt - --data-blocks 299 --hash-block-size 8192"
     f" --hash-offset {299 * BLOCK}", "would overlap the data"),
    ("--hash-device hash --fec-device link", "would overlap the data"),
    ("--hash-device hash --fec-device hash", "would overlap the tree"),
    ("--hash-device hash --root-hash-file link", "same file as the image"),
    ("--hash-device hash --data-block-size 32768", "partial block"),
    ("--hash-device hash --data-block-size 1536 --data-blocks 1", "power of two"),
    ("--hash-device hash --fec-device fec --hash-block-size 512", "blocks of one size"),
    ("--hash-device hash --fec-roots 3", "need --fec-device"),
    ("--hash-device hash --no-superblock", "--salt"),
    ("--hash-device hash --salt abc", "--salt"),
    ("--hash-device hash --salt 0g", "--salt"),
    ("--hash-device hash --uuid 1", "--uuid"),
    ("--hash-device hash --size 1M", "existing data"),
    ("--hash-device hash --stack verity,luks", "finished contents"),
])
def test_refusal_changes_nothing_even_with_force(lamina, options, words):
    Path("data").write_bytes(DATA)
    os.link("data", "link")
    result = lamina.run(*CREATE, "--force", *options.split(), status=1)
    assert words in result.stderr and not result.stdout
    assert sorted(os.listdir()) == ["data", "link"]
    assert_same(Path("data").read_bytes(), DATA)


def test_file_for_both_tree_and_fec_may_not_be_any_other_file(lamina):
    Path("data").write_bytes(DATA)
    Path("both").write_bytes(b"precious")
    result = lamina.run(*CREATE, "--force", "--hash-device", "both", "--fec-device", "both",
                        "--fec-offset", 1 << 20, "--root-hash-file", "both", status=1)
    assert "same file" in result.stderr and Path("both").read_bytes() == b"precious"


@pytest.mark.parametrize("name, options, kept_bytes", [
    ("other", "--hash-device other", 0),
    ("other", "--hash-device other --hash-offset 8192", 8192),
    ("other", "--hash-device hash --fec-device other", 0),
    ("data", f"--data-blocks 200 --hash-offset {200 * BLOCK}", 200 * BLOCK),
])
def test_only_force_overwrites(lamina, name, options, kept_bytes):
    for each in "data", "other":
        Path(each).write_bytes(DATA)
    assert "--force" in lamina.run(*CREATE, *options.split(), status=1).stderr
    assert_same(Path(name).read_bytes(), DATA)
    root = lamina.run(*CREATE, *options.split(), "--force").text
    assert_same(Path(name).read_bytes()[:kept_bytes], DATA[:kept_bytes])
    lamina.run("check", "data", *options.split(), "--root-hash", root)


@pytest.mark.parametrize("room_bytes", [0, 2 * BLOCK])
def test_full_disk_leaves_the_image_as_it_was(lamina, room_bytes):
    """The tree fits in the image, and then the FEC does not fit on its disk."""
    Path("data").write_bytes(DATA + bytes(room_bytes))
    Path("small").mkdir()
    lamina.run(*CREATE, "--data-blocks", 300, "--hash-offset", len(DATA),
               "--fec-device", "small/fec", "--root-hash-file", "root", status=7,
               wrapper=small_filesystem(lamina, "small", BLOCK))
    assert_same(Path("data").read_bytes(), DATA + bytes(room_bytes))
    assert not Path("root").exists()


def test_full_disk_leaves_the_hash_file_of_an_empty_tree_as_short_as_it_was(lamina):
    Path("data").write_bytes(DATA[:BLOCK])
    Path("hash").write_bytes(bytes(512))
    Path("small").mkdir()
    lamina.run(*CREATE, "--hash-device", "hash", "--fec-device", "small/fec", status=7,
               wrapper=small_filesystem(lamina, "small", BLOCK))
    assert Path("hash").read_bytes() == bytes(512)


def test_interrupt_cuts_the_image_back(lamina):
    data = make_sparse("data", 256 * GIB)
    process = lamina.popen(*CREATE, "--hash-offset", "256G")
    wait_until(lambda: data.stat().st_size > 256 * GIB, "the image to grow")
    process.terminate()
    assert process.wait() == -signal.SIGTERM
    assert data.stat().st_size == 256 * GIB
