"""What check, info and --salvage make of a LUKS volume that is not whole, and of a wrong key."""

import json
import os
from pathlib import Path

import pytest

from harness import KIB
from harness.images import CHEAP_KDFS, HEADER_BYTES, make_luks
from harness.luks import METADATA_BYTES, add_key, cryptsetup, edit_metadata
from harness.refusal import DAMAGED, DENIED, UNSUPPORTED, USAGE, refused
from harness.tools import assert_same, noise, patch, require, tool

pytestmark = pytest.mark.untrusted

SIZE_BYTES = 64 * KIB
PLAIN = ["--type", "plain", "--cipher", "aes-xts-plain64", "--key-size", 512]
both_versions = pytest.mark.parametrize("version", ["luks1", "luks2"])


def small_luks(**options):
    return make_luks(size_bytes=SIZE_BYTES, **options)


def findings(lamina, image, status):
    report = json.loads(lamina.run("check", *image.arguments, "--json", status=DAMAGED).text)
    assert (report["status"], report["verified"]) == (status, False)
    return [(item["part"], item["offset_bytes"]) for item in report["findings"]]


@pytest.mark.parametrize("offset", [0, METADATA_BYTES])
@pytest.mark.parametrize("stale", [False, True])
def test_check_finds_a_bad_copy(lamina, offset, stale):
    image = small_luks()
    old = image.path.read_bytes()[offset:offset + METADATA_BYTES]
    second = add_key(image, b"second")
    patch(image.path, offset, old if stale else bytes(4096))
    assert findings(lamina, image, "repairable") == [("header", offset)]
    lamina.run("read", image.path, "--key-file", second)


@both_versions
def test_check_finds_a_wiped_keyslot_and_still_tries_the_key(lamina, version):
    image = small_luks(type=version)
    add_key(image, b"second")
    offset = {"luks1": 4096, "luks2": 2 * METADATA_BYTES}[version] + 258048
    patch(image.path, offset + 8192, bytes(512))
    assert findings(lamina, image, "damaged") == [("keyslot", offset)]
    image.key_file.write_bytes(b"wrong")
    lamina.run("check", *image.arguments, status=DENIED)


@pytest.mark.parametrize("length, offsets", [(400000, [290816]), (100000, [32768, 290816])])
def test_check_finds_keyslots_that_are_cut_off(lamina, length, offsets):
    image = small_luks(header="header")
    add_key(image, b"second")
    os.truncate("header", length)
    assert findings(lamina, image, "damaged") == [
        ("header", length), *(("keyslot", offset) for offset in offsets)]


@both_versions
def test_info_tries_a_key_that_is_given(lamina, version):
    image = small_luks(type=version)
    Path("wrong").write_bytes(noise(64))
    lamina.run("info", *image.arguments)
    refused(lamina, DENIED, "wrong passphrase", "info", image.path, "--key-file", "wrong")
    refused(lamina, DENIED, "wrong volume key", "info", image.path, "--volume-key-file", "wrong")
    refused(lamina, UNSUPPORTED, "missing", "info", image.path, "--key-file", "missing")


def test_info_reads_the_key_of_plain_mode(lamina):
    Path("disk").write_bytes(noise(SIZE_BYTES))
    Path("key").write_bytes(noise(64))
    Path("short").write_bytes(noise(8))
    assert "cannot tell" in lamina.run("info", "disk", *PLAIN, "--key-file", "key").stderr
    refused(lamina, USAGE, "gave only 8", "info", "disk", *PLAIN, "--key-file", "short")
    refused(lamina, UNSUPPORTED, "missing", "info", "disk", *PLAIN, "--key-file", "missing")


@pytest.mark.parametrize("version, sector_bytes", [("luks1", 512), ("luks2", 4096)])
def test_part_of_a_unit_at_the_end_is_ignored(lamina, version, sector_bytes):
    image = small_luks(type=version, sector_bytes=sector_bytes)
    contents = lamina.contents(image)
    os.truncate(image.path, HEADER_BYTES + SIZE_BYTES + 300)
    assert_same(lamina.contents(image), contents)
    lamina.run("resize", *image.arguments, "--size", f"{SIZE_BYTES}B")
    lamina.run("create", *image.arguments, "--stack", "luks", "--force", "--type", version,
               "--offset", HEADER_BYTES // 512, *CHEAP_KDFS["pbkdf2"])
    assert len(lamina.contents(image)) == SIZE_BYTES
    cryptsetup("open", image, "--test-passphrase", *image.options)


@pytest.mark.parametrize("size", ["dynamic", str(SIZE_BYTES)])
def test_salvage_gives_every_whole_sector(lamina, size):
    image = small_luks(sector_bytes=4096)
    contents = lamina.contents(image)
    with edit_metadata(image.path) as metadata:
        metadata["segments"]["0"]["size"] = size
    os.truncate(image.path, HEADER_BYTES + 8192 + 1600)
    refused(lamina, DAMAGED, "--salvage", "read", *image.arguments)
    assert_same(lamina.run("read", *image.arguments, "--salvage", status=DAMAGED).stdout,
                contents[:8192])


@pytest.mark.parametrize("size", [[], ["--device-size", SIZE_BYTES]])
def test_salvage_gives_every_whole_sector_in_plain_mode(lamina, size):
    Path("disk").write_bytes(noise(SIZE_BYTES))
    Path("key").write_bytes(noise(64))
    read = ["read", "disk", *PLAIN, "--key-file", "key", "--sector-size", 4096, *size]
    contents = lamina.run(*read).stdout
    os.truncate("disk", 8192 + 1600)
    assert_same(lamina.run(*read, "--salvage", status=DAMAGED).stdout, contents[:8192])


def test_salvage_gives_the_start_of_a_partition(lamina):
    Path("disk").write_bytes(bytes(512) + noise(2 * SIZE_BYTES - 512))
    tool("sfdisk", "disk", input="label: dos\nstart=8, size=128\n")
    os.truncate("disk", 4096 + 8192 + 100)
    result = lamina.run("read", "disk", "--stack", "partition=1", "--salvage", status=DAMAGED)
    assert_same(result.stdout, Path("disk").read_bytes()[4096:4096 + 8192])


@pytest.mark.unsanitized
def test_shortage_of_descriptors_is_not_damage(lamina):
    image = small_luks()
    results = [lamina.run("read", *image.arguments, "--threads", 2, status=None,
                          wrapper=[require("prlimit"), f"--nofile={count}"])
               for count in range(4, 20)]
    assert not any("damaged" in result.stderr for result in results)
    assert len(results[-1].stdout) == SIZE_BYTES
    for count in range(8, 16):
        result = lamina.run("check", *image.arguments, "--threads", 2, status=None,
                            wrapper=[require("prlimit"), f"--nofile={count}"])
        assert "install" not in result.stderr and "failed its check" not in result.stderr
        assert ("no damage" in result.text) != ("Too many open files" in result.stderr)


@pytest.mark.parametrize("path, value", [
    ("tokens.0", {"type": "x", "keyslots": ["7"]}), ("tokens.x", {"type": "x", "keyslots": []}),
    ("tokens.0", {"type": "x", "keyslots": ["0"], "more": [1]}), ("future", {"a": None}),
    ("digests.0.keyslots", []), ("digests.0.segments", []), ("digests.0.segments", ["0", 1]),
    ("digests.1", {"type": "x", "keyslots": ["0"], "segments": []}), ("keyslots.0", 5),
    ("keyslots.0.area.offset", "4096"), ("keyslots.0.area.size", str(2**64 - 1)),
    ("keyslots.0.key_size", -1), ("keyslots.0.af.type", "x"), ("keyslots.0.kdf.hash", 5),
    ("keyslots.1", {"type": "x", "key_size": 1,
                    "area": {"type": "x", "offset": "36864", "size": "4096"}}),
    ("keyslots.40", {"type": "x", "key_size": 1,
                     "area": {"type": "x", "offset": "524288", "size": "4096"}}),
    ("segments.0.size", "0"), ("segments.0.size", "1000"), ("segments.0.offset", "-512"),
    ("segments.0.sector_size", 100), ("segments.0.iv_tweak", 0), ("segments.0.flags", [1]),
    ("segments.0.flags", ["backup-final"]), ("segments.0.integrity", {}), ("segments", {}),
    ("segments.1", {"type": "linear", "offset": "0", "size": "512"}),
    ("config.json_size", "28672"), ("config.keyslots_size", "1000000"), ("config.flags", "x"),
    ("config.requirements", {"mandatory": ["online-reencrypt-v2"]}), ("config.flags", ["x"])])
def test_header_is_valid_just_if_cryptsetup_says_so(lamina, path, value):
    image = small_luks()
    with edit_metadata(image.path) as parent:
        *names, last = path.split(".")
        for name in names:
            parent = parent[name]
        parent[last] = value
    is_valid = cryptsetup("isLuks", image, status=None).returncode == 0
    lamina.run("info", image.path, status=0 if is_valid else DAMAGED)
