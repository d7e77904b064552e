"""reencrypt --encrypt --reduce-device-size: the writes at its start and its end."""

import struct
from pathlib import Path

import pytest

from harness import KIB, MIB, disks
from harness.luks import METADATA_BYTES
from harness.reencryption import (CHEAP, DISK, FRONT_BYTES, KEY, Job, crashes, record, restore,
                                  run_cryptsetup, sectors)
from harness.refusal import DAMAGED, DENIED, UNSUPPORTED, refused
from harness.tools import IS_THOROUGH, assert_same, noise, patch

MARK = slice(264, 288)


@pytest.fixture(params=[640 * KIB, 384 * KIB] if IS_THOROUGH else [640 * KIB])
def job(request):
    """With data that is smaller than the header, the staged header lies in the final one's room."""
    return Job("plain", "front", "--encrypt --key-size 256 --reduce-device-size 1M",
               size_bytes=request.param, spare_bytes=MIB)


@pytest.fixture
def states(lamina, sync_spy_library, job):
    job.prepare(lamina)
    return record(sync_spy_library,
                  lambda env: lamina.run("reencrypt", DISK, *job.command, env=env))[0]


def is_luks(state):
    return state[0].startswith(b"LUKS")


def test_no_power_cut_loses_data_or_leaves_plain_text(lamina, job, states):
    """The disk is always the plain data, whole, or a volume that needs only its key."""
    plain, seen = sectors(job.data), set()

    def assert_clean():
        job.assert_finished(lamina)
        disk = DISK.read_bytes()
        assert not plain & sectors(disk)
        assert disk[MARK] == bytes(24) and b"staged:" not in disk

    for state in crashes(states, is_sampled=False):
        restore(state)
        if not is_luks(state):
            kind, command = "plain", job.command
            assert_same(state[0][:job.size_bytes], job.data)
        elif not job.metadata():
            kind, command = "staged", [*KEY, "--resume-only"]
            job.assert_reads(lamina)
        elif job.is_under_way():
            kind, command = job.resilience()[1], [*KEY, "--resume-only"]
        else:
            kind, command = "finished", None
        if kind == "datashift" and kind in seen and not IS_THOROUGH:
            continue
        if kind in ("datashift", "checksum") and (IS_THOROUGH or kind not in seen):
            run_cryptsetup("repair", *KEY)
            if job.is_under_way():
                run_cryptsetup("reencrypt", *KEY, "--resume-only", *job.resilience())
            assert_clean()
            restore(state)
        seen.add(kind)
        if command:
            lamina.run("reencrypt", DISK, *command)
        assert_clean()
    assert seen == {"plain", "staged", "datashift", "checksum", "none", "finished"}
    moved_bytes = min(FRONT_BYTES, job.size_bytes)
    assert_same(lamina.run("read", DISK, *KEY).stdout[job.size_bytes:][:moved_bytes],
                bytes(moved_bytes))


def test_file_system_that_was_mounted_after_the_first_sector_keeps_its_changes(lamina, job, states):
    restore(next(filter(is_luks, states)))
    refused(lamina, DENIED, "--resume-only", "write", DISK, *KEY, "--input", "key")
    for at in KIB, 100 * KIB, job.size_bytes - 240 * KIB, job.size_bytes - 40 * KIB:
        patch(DISK, at, b"changed")
        job.data = job.data[:at] + b"changed" + job.data[at + 7:]
    lamina.run("reencrypt", DISK, *job.command)
    job.assert_finished(lamina)


def test_staged_volume_can_be_examined_but_not_changed(lamina, job, states):
    restore(next(filter(is_luks, states)))
    for command in "info", "key test":
        lamina.run(*command.split(), DISK, *KEY)
    assert "--resume-only" in lamina.run("check", DISK, *KEY, status=DAMAGED).text
    refused(lamina, UNSUPPORTED, "unfinished", "key", "add", DISK, *KEY, "--recovery-key")
    patch(DISK, job.size_bytes + METADATA_BYTES + 5000, b"damage")
    lamina.run("check", DISK, *KEY, "--repair", status=DAMAGED)
    lamina.run("reencrypt", DISK, *job.command)
    job.assert_finished(lamina)


def test_mark_that_leads_elsewhere_is_a_damaged_header(lamina, states):
    state = next(filter(is_luks, states))
    for offset, size in (0, MIB), (640 * KIB, 0), (2**64 - 512, 1024), (640 * KIB, MIB), (1, 1):
        restore(state)
        patch(DISK, MARK.start + 8, struct.pack("<QQ", offset, size))
        for command in "read", "reencrypt":
            refused(lamina, DAMAGED, "damaged", command, DISK, *KEY)


def test_scan_shows_a_staged_volume_as_locked(lamina, sync_spy_library):
    """Its first sector outweighs the superblock, which is still there."""
    Path("key").write_text("secret")
    DISK.write_bytes(disks.gpt(noise(MIB), disks.ext4("root") + bytes(MIB)))
    volume = [DISK, "--volume", "partition=2", *KEY]
    states, _ = record(sync_spy_library, lambda env: lamina.run(
        "reencrypt", *volume, "--encrypt", "--reduce-device-size", "1M", *CHEAP, env=env))
    restore(next(state for state in states if state[0].startswith(b"LUKS", 2 * MIB)))
    assert [each["type"] for each in disks.scan(lamina, DISK, *KEY).values()][2:] == \
        ["crypto_LUKS", "ext4"]
    lamina.run("reencrypt", *volume, "--resume-only")
    assert "lost+found" in lamina.run("ls", *volume).text
