"""`lamina header`, and `check --repair` of a header's copy, with cryptsetup as the judge."""

from pathlib import Path

import pytest

from harness import KIB, MIB, disks
from harness.faults import power_cuts
from harness.images import CHEAP_KDFS, HEADER_BYTES, make_luks
from harness.luks import METADATA_BYTES, add_key, cryptsetup, slot_opened
from harness.refusal import DAMAGED, UNSUPPORTED, USAGE, refused
from harness.tools import assert_same, patch

FILE = ["--header-backup-file", "backup"]
both_versions = pytest.mark.parametrize("version", ["luks1", "luks2"])


def small(path="disk.luks", version="luks2", **options):
    return make_luks(path, 4 * KIB, type=version, key_bits=256, **options)


@both_versions
def test_backup_is_that_of_cryptsetup_and_restores_every_byte(lamina, version):
    image = small(version=version)
    original = image.path.read_bytes()
    lamina.run("header", "backup", image.path, *FILE)
    cryptsetup("luksHeaderBackup", image, "--header-backup-file", "theirs")
    assert_same(Path("backup").read_bytes(), Path("theirs").read_bytes())
    assert Path("backup").stat().st_mode & 0o777 == 0o600
    refused(lamina, USAGE, "already exists", "header", "backup", image.path, *FILE)

    for damage in (lambda: add_key(image, b"later"),
                   lambda: patch(image.path, 0, bytes(MIB)),
                   lambda: patch(image.path, 200, b"\xff" * 64 * KIB)):
        damage()
        lamina.run("header", "restore", image.path, *FILE)
        assert_same(image.path.read_bytes(), original)


def test_restoring_what_may_not_belong_needs_force(lamina):
    image, other, detached = small(), small("other"), small("data", header="detached")
    uuid = cryptsetup("luksUUID", image).stdout.strip()
    small("rekeyed", extra=["--uuid", uuid])
    disks.save(disks.ext4("files", 3 * MIB), "files")
    disks.save(bytes(3 * MIB), "blank")
    lamina.run("header", "backup", image.path, *FILE)
    Path("short").write_bytes(Path("backup").read_bytes()[:MIB])
    for status, cause, target, backup in [
        (USAGE, "another volume than", other.path, "backup"),
        (USAGE, "another volume key", "rekeyed", "backup"),
        (USAGE, "ext4", "files", "backup"),
        (USAGE, "detached header", "blank", "detached"),
        (USAGE, "too small", detached.path, "backup"),
        (USAGE, "same file", image.path, image.path),
        (DAMAGED, "cut short", image.path, "short"),
        (UNSUPPORTED, "no backup", image.path, "blank"),
    ]:
        refused(lamina, status, cause, "header", "restore", target, "--header-backup-file", backup)
    refused(lamina, USAGE, "--header-backup-file", "header", "restore", image.path)
    lamina.run("header", "restore", other.path, *FILE, "--force")
    assert_same(other.path.read_bytes(), image.path.read_bytes())


def test_wiped_header_in_a_partition_is_restored(lamina):
    original = disks.gpt(bytes(MIB), disks.luks(lamina, bytes(MIB)))
    disk = disks.save(original)
    lamina.run("header", "backup", disk, "--volume", "partition=2", *FILE)
    patch(disk, original.index(b"LUKS\xba\xbe"), bytes(MIB))
    lamina.run("header", "restore", disk, "--volume", "partition=2", *FILE)
    assert_same(Path(disk).read_bytes(), original)


def test_detached_header_is_restored_and_repaired(lamina):
    image = small(header="header")
    lamina.run("header", "backup", *image.arguments, *FILE)
    patch("header", 0, bytes(MIB))
    lamina.run("header", "restore", *image.arguments, *FILE)
    patch("header", 0, bytes(512))
    lamina.run("check", *image.arguments, "--repair")
    lamina.run("check", *image.arguments)
    assert image.path.read_bytes() == bytes(4 * KIB)


@both_versions
def test_power_cut_in_a_restore_leaves_the_old_key_or_the_new(lamina, sync_spy_library, version):
    """The two keys have the same keyslot, in the same place."""
    image = small(version=version)
    lamina.run("header", "backup", image.path, *FILE)
    between = add_key(image, b"between")
    lamina.run("key", "remove", *image.arguments)
    Path("later").write_text("later")
    lamina.run("key", "add", image.path, "--key-file", between, "--new-keyfile", "later",
               *CHEAP_KDFS["pbkdf2"])
    for state in list(power_cuts(lamina, sync_spy_library, image, "header", "restore", image.path,
                                 *FILE)):
        image.path.write_bytes(state)
        opening = next(file for file in (image.key_file, "later") if not lamina.run(
            "key", "test", image.path, "--key-file", file, status=None).status)
        assert slot_opened(image.path, opening) is not None


@pytest.mark.parametrize("offset", [0, METADATA_BYTES], ids=["primary", "secondary"])
def test_repair_mends_a_copy_and_a_power_cut_keeps_the_other(lamina, sync_spy_library, offset):
    image = small()
    rest = image.path.read_bytes()[2 * METADATA_BYTES:]
    patch(image.path, offset, bytes(METADATA_BYTES))
    assert "check --repair" in lamina.run("check", *image.arguments, status=DAMAGED).text
    lamina.run("header", "backup", image.path, *FILE)
    assert not lamina.run("info", "backup").stderr

    states = list(power_cuts(lamina, sync_spy_library, image, "check", *image.arguments,
                             "--repair"))
    lamina.run("check", *image.arguments)
    mended = image.path.read_bytes()
    assert_same(mended[2 * METADATA_BYTES:], rest)
    # cryptsetup would rewrite a copy that it did not accept.
    assert slot_opened(image.path, image.key_file) == 0 and image.path.read_bytes() == mended
    for state in states:
        image.path.write_bytes(state)
        lamina.run("key", "test", *image.arguments)
        assert slot_opened(image.path, image.key_file) == 0


def test_repair_spares_what_was_written_over_the_first_copy(lamina):
    image = small()
    patch(image.path, 0, disks.ext4("new", HEADER_BYTES)[:METADATA_BYTES])
    refused(lamina, USAGE, "ext4", "check", *image.arguments, "--stack", "luks", "--repair")
