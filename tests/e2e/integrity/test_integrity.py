"""Stand-alone dm-integrity and LUKS2's authenticated encryption, on volumes that Lamina makes."""

import hmac
import json
import random
import struct
from pathlib import Path

import pytest

from harness import KIB, MIB, wire
from harness.contents import make_ext4
from harness.faults import power_cuts
from harness.integrity import (DIRTY_BITMAP, KEY, LUKS_KINDS, RECALCULATING, SIZE_BYTES, Layout,
                               crash, journal_options, make_integrity)
from harness.refusal import DAMAGED, DENIED, UNSUPPORTED, USAGE, refused
from harness.tools import assert_same, noise, patch, tool

KINDS = ["crc32c", "hmac-sha256", *(f"luks-{kind}" for kind in LUKS_KINDS)]
BITMAP = "--integrity-bitmap-mode"


def flip(image, offset):
    patch(image.path, offset, bytes([image.path.read_bytes()[offset] ^ 1]))


@pytest.mark.untrusted
@pytest.mark.parametrize("kind", KINDS)
def test_bad_data_or_tag_fails_only_its_sector(lamina, kind):
    image = make_integrity(lamina, kind)
    assert json.loads(lamina.run("check", *image.arguments, "--json").stdout)["verified"]
    layout, expected = Layout(image), bytearray(noise(SIZE_BYTES))
    size = layout.block_bytes
    flip(image, layout.data + 5 * size + 100)
    flip(image, layout.tags + 10 * layout.tag_bytes - 1)
    expected[5 * size:6 * size] = expected[9 * size:10 * size] = bytes(size)
    lamina.run("read", *image.arguments, status=DAMAGED)
    assert_same(lamina.run("read", *image.arguments, "--salvage", status=None).stdout, expected)
    report = json.loads(lamina.run("check", *image.arguments, "--json", status=DAMAGED).stdout)
    assert [(each["offset_bytes"], each["length_bytes"]) for each in report["findings"]] == [
        (5 * size, size), (9 * size, size)]
    lamina.run("write", *image.arguments, input=expected)
    assert_same(lamina.contents(image), expected)


def test_tags_are_hmacs_of_salt_sector_and_data(lamina):
    image = make_integrity(lamina, "hmac-sha256", "--sector-size", 2048, "--tag-size", 20)
    layout, data = Layout(image), noise(SIZE_BYTES)
    tags = b"".join(hmac.digest(KEY, layout.salt + struct.pack("<Q", at // 512) + data[at:][:2048],
                                "sha256")[:20] for at in range(0, SIZE_BYTES, 2048))
    assert image.path.read_bytes()[layout.tags:].startswith(tags)
    assert "integrity_tag_size 20" in tool("integritysetup", "dump", image.path).stdout


def test_aegis_is_the_same_without_the_cpus_instructions(lamina):
    image = make_integrity(lamina, "luks-aegis")
    assert_same(lamina.run("read", *image.arguments, env={"LAMINA_KERNELS": "portable"}).stdout,
                noise(SIZE_BYTES))


@pytest.mark.datapath
@pytest.mark.parametrize("kind, mode", [
    ("crc32c", []), ("sha1", [BITMAP]), ("luks-gcm", []),
    ("luks-hmac-sha512", ["--integrity-no-journal"])])
def test_reads_beside_writes_match_a_model(lamina, kind, mode):
    extra = [] if "luks" in kind else ["--interleave-sectors", 64]
    model, chance = bytearray(noise(MIB)), random.Random(1)
    image = make_integrity(lamina, kind, *extra, data=model)
    with lamina.serve(*image.arguments, *mode, "--memory", "4M") as server:
        with wire.connect(server) as client:
            for step in range(60):
                at, data = chance.randrange(MIB // 2), noise(chance.randrange(1, 300 * KIB), step)
                model[at:at + len(data)] = data
                client.do(wire.write(at, data))
                assert_same(client.read(0, MIB), model)
    assert_same(lamina.contents(image), model)
    assert not Layout(image).flags & DIRTY_BITMAP


@pytest.mark.parametrize("kind, extra, mode", [
    ("crc32c", ["--journal-size", "1M"], []), ("crc32c", [], [BITMAP]), ("luks-gcm", [], [])])
def test_crash_is_recovered_in_memory_and_then_on_the_disk(lamina, kind, extra, mode):
    image, expected = make_integrity(lamina, kind, *extra), bytearray(noise(SIZE_BYTES))
    crash(lamina, image, [(4096, noise(4096, 1)), (4096, noise(8192, 2))], *mode)
    expected[4096:12288] = noise(8192, 2)
    crashed = image.path.read_bytes()
    assert_same(lamina.contents(image), expected)
    lamina.run("check", *image.arguments)
    assert image.path.read_bytes() == crashed
    lamina.run("write", *image.arguments, input=expected[:512])
    assert_same(lamina.contents(image), expected)
    flip(image, Layout(image).data + 4096)
    lamina.run("read", *image.arguments, status=DAMAGED)


@pytest.mark.parametrize("kind, wrong", [
    ("xxhash64", ["--integrity", "crc32c"]), ("crc32", []),
    ("hmac-sha256", ["--integrity", "sha256"]),
    ("hmac-sha256", ["--integrity-key-file", "key", "--integrity-key-size", 31])])
def test_wrong_algorithm_or_key_writes_nothing(lamina, kind, wrong):
    image = make_integrity(lamina, kind)
    refused(lamina, DAMAGED, "do not match", "write", image.path, *wrong, "--input", "contents")
    assert "do not match" in lamina.run("read", image.path, *wrong, status=DAMAGED).stderr


def test_unwiped_volume_takes_writes(lamina):
    lamina.run("create", "disk", "--stack", "integrity", "--size", "1M", "--no-wipe")
    lamina.run("read", "disk", status=DAMAGED)
    lamina.run("write", "disk", input=noise(MIB))
    assert_same(lamina.run("read", "disk").stdout, noise(MIB))


def interrupt_recalculation(image, sectors):
    layout = Layout(image)
    patch(image.path, 24, struct.pack("<I", layout.flags | RECALCULATING))
    patch(image.path, 32, struct.pack("<Q", sectors))
    patch(image.path, layout.tags + sectors * layout.tag_bytes, bytes(1000))


def test_recalculation_in_progress_is_read_and_finished(lamina):
    image = make_integrity(lamina)
    interrupt_recalculation(image, 100)
    result = lamina.run("read", *image.arguments)
    assert result.stdout == noise(SIZE_BYTES) and "up to byte 51200" in result.stderr
    lamina.run("write", *image.arguments, "--integrity-recalculate", input=result.stdout[:512])
    assert not lamina.run("read", *image.arguments).stderr
    flip(image, Layout(image).data + 101 * 512)
    lamina.run("read", *image.arguments, status=DAMAGED)


def test_forged_recalculation_does_not_get_past_an_hmac(lamina):
    image = make_integrity(lamina, "hmac-sha256")
    interrupt_recalculation(image, 0)
    refused(lamina, DENIED, "--integrity-legacy-recalculate", "read", *image.arguments)
    lamina.run("read", *image.arguments, "--integrity-legacy-recalculate")


def test_forged_bitmap_does_not_get_past_an_hmac(lamina):
    image = make_integrity(lamina, "hmac-sha256")
    layout = Layout(image)
    patch(image.path, 24, bytes([layout.flags | DIRTY_BITMAP]))
    patch(image.path, layout.journal, b"\xff" * 512)
    patch(image.path, layout.data, b"forged")
    refused(lamina, DENIED, "forged", "read", *image.arguments)
    refused(lamina, DENIED, "forged", "write", *image.arguments, "--input", "contents")
    trusted = lamina.run("read", *image.arguments, "--integrity-bitmap-mode")
    assert trusted.stdout.startswith(b"forged") and "cannot be verified" in trusted.stderr


def test_power_cut_while_the_algorithm_changes(lamina, sync_spy_library):
    image = make_integrity(lamina, "crc32c", "--journal-size", "256K")
    new = ["--integrity", "crc32"]
    Path("same").write_bytes(noise(SIZE_BYTES)[:512])
    for state in power_cuts(lamina, sync_spy_library, image, "write", "disk", *new,
                            "--integrity-recalculate-reset", "--input", "same"):
        Path("cut").write_bytes(state)
        assert_same(lamina.run("read", "cut", *new).stdout, noise(SIZE_BYTES))


@pytest.mark.untrusted
@pytest.mark.parametrize("mac, cipher", [
    ("hmac-sha512", None), ("hmac-sha256", "cbc-aes"), (None, "ctr-aes"), (None, "chacha20")])
def test_journal_with_keys(lamina, mac, cipher):
    image = make_integrity(lamina, "crc32c", "--journal-size", "256K",
                           options=journal_options(mac, cipher))
    crash(lamina, image, [(0, noise(4096, 1))])
    expected = noise(4096, 1) + noise(SIZE_BYTES)[4096:]
    assert (expected[:500] in image.path.read_bytes()) == (not cipher)
    assert_same(lamina.contents(image), expected)
    refused(lamina, USAGE if mac else DAMAGED, "--journal-", "write", "disk", "--input", "contents")
    Path("table").write_bytes(lamina.run("table", *image.arguments, "--showkeys").stdout)
    assert KEY[:20].hex() not in lamina.run("table", *image.arguments).text
    Path("key").write_bytes(noise(32))
    refused(lamina, DENIED if mac else DAMAGED, "key", "write", *image.arguments, "--input",
            "contents")
    lamina.run("write", "--table", "table", input=expected[:512])
    assert_same(lamina.run("read", "--table", "table").stdout, expected)


def test_journals_mac_covers_the_superblock_and_the_entries(lamina):
    image = make_integrity(lamina, "hmac-sha256", options=journal_options("hmac-sha256"))
    # The superblock's mark cannot be forged, so an HMAC may be recalculated.
    lamina.run("write", *image.arguments, "--integrity-recalculate-reset", input=noise(512))
    crash(lamina, image, [(0, noise(512, 1))])
    flip(image, Layout(image).journal + 1)
    refused(lamina, DAMAGED, "section 0", "read", *image.arguments)
    interrupt_recalculation(image, 0)
    refused(lamina, DENIED, "superblock was altered", "read", *image.arguments)


def test_volume_that_linux_has_discarded_takes_writes(lamina):
    image = make_integrity(lamina)
    patch(image.path, Layout(image).tags, b"\xf6" * (SIZE_BYTES // 512 * 4))
    lamina.run("read", "disk", status=DAMAGED)
    lamina.run("write", "disk", "--allow-discards", input=noise(512, 1))
    assert_same(lamina.run("read", "disk", "--allow-discards").stdout,
                noise(512, 1) + noise(SIZE_BYTES)[512:])


def test_separate_data_device(lamina):
    image = make_integrity(lamina)
    layout = Layout(image)
    Path("data").write_bytes(image.path.read_bytes()[layout.data:])
    image.path.write_bytes(image.path.read_bytes()[:layout.data])
    patch(image.path, 9, b"\0")
    refused(lamina, USAGE, "--data-device", "read", "disk")
    lamina.run("write", "disk", "--data-device", "data", input=noise(SIZE_BYTES, 1))
    assert_same(Path("data").read_bytes(), noise(SIZE_BYTES, 1))
    Path("table").write_bytes(lamina.run("table", "disk", "--data-device", "data").stdout)
    assert_same(lamina.run("read", "--table", "table").stdout, noise(SIZE_BYTES, 1))


@pytest.mark.parametrize("kind", ["hmac-sha256", "luks-hmac-sha256", "luks-poly1305"])
def test_printed_table_opens_the_volume(lamina, kind):
    image = make_integrity(lamina, kind)
    assert KEY.hex() not in lamina.run("table", *image.arguments).text
    Path("table").write_bytes(lamina.run("table", *image.arguments, "--showkeys").stdout)
    assert_same(lamina.run("read", "--table", "table").stdout, noise(SIZE_BYTES))
    lamina.run("write", "--table", "table", input=noise(SIZE_BYTES, 1))
    assert_same(lamina.contents(image), noise(SIZE_BYTES, 1))


@pytest.mark.parametrize("kind", ["crc32c", "luks-gcm"])
def test_scan_and_volume_look_inside(lamina, kind):
    make_ext4("ext4")
    tool("e2label", "ext4", "inside")
    image = make_integrity(lamina, kind, data=Path("ext4").read_bytes())
    volumes = json.loads(lamina.run("scan", *image.arguments, "--json").stdout)["volumes"]
    assert volumes[-1]["type"] == "ext4"
    assert_same(lamina.run("read", *image.arguments, "--volume", "LABEL=inside").stdout,
                Path("ext4").read_bytes())


def test_detached_header_and_new_key(lamina):
    Path("contents").write_bytes(noise(SIZE_BYTES))
    Path("other").write_text("other")
    cheap = ["--pbkdf", "pbkdf2", "--pbkdf-force-iterations", 1000]
    volume = ["disk", "--header", "header", "--key-file"]
    lamina.run("create", *volume, "contents", "--stack", "luks", "--integrity", "hmac-sha256",
               "--size", "256K", "--luks2-keyslots-size", "1M", *cheap)
    lamina.run("key", "add", *volume, "contents", "--new-keyfile", "other", *cheap)
    assert lamina.run("read", *volume, "other").stdout == bytes(SIZE_BYTES)
    lamina.run("write", *volume, "other", "--input", "contents")
    assert_same(lamina.run("read", *volume, "other").stdout, noise(SIZE_BYTES))


def test_luks_on_standalone_integrity(lamina):
    Path("contents").write_bytes(noise(SIZE_BYTES))
    volume = ["disk", "--stack", "integrity,luks", "--key-file", "contents"]
    lamina.run("create", *volume, "--from", "contents", "--offset", 2048, "--pbkdf", "pbkdf2",
               "--pbkdf-force-iterations", 1000)
    assert_same(lamina.run("read", *volume).stdout, noise(SIZE_BYTES))
    lamina.run("check", *volume)


@pytest.mark.untrusted
@pytest.mark.parametrize("offset, data, status, cause", [
    (8, b"\6", UNSUPPORTED, "version 6"), (24, b"\x20", UNSUPPORTED, "flags 0x20"),
    (28, b"\4", DAMAGED, "sector size"), (12, bytes(4), DAMAGED, "journal's size"),
    (19, b"\1", DAMAGED, "too small"), (4096 + 504, b"?", DAMAGED, "section 0")])
def test_bad_metadata_is_named(lamina, offset, data, status, cause):
    image = make_integrity(lamina)
    patch(image.path, offset, data)
    refused(lamina, status, cause, "write", *image.arguments, "--input", "contents")
    if status == DAMAGED and offset > 16:
        result = lamina.run("read", *image.arguments, "--integrity-recovery-mode", status=None)
        assert (result.stdout == noise(SIZE_BYTES)) == (offset > 4096)


def test_what_is_unsafe_or_missing_is_refused(lamina):
    image = make_integrity(lamina, "luks-gcm")
    refused(lamina, UNSUPPORTED, "integrity", "resize", *image.arguments, "--size", "8M")
    refused(lamina, UNSUPPORTED, "integrity", "reencrypt", *image.arguments)
    refused(lamina, USAGE, "random IVs", "create", "new", "--stack", "luks", "--size", "1M",
            "--key-file", "key", "--integrity", "aead", "--cipher", "aes-gcm-plain64")
    make_integrity(lamina, "sha256", name="hashed")
    refused(lamina, USAGE, "tags of 32 bytes", "read", "hashed")
