"""lamina reencrypt, with cryptsetup as the judge."""

import hashlib
import json
from pathlib import Path

import pytest

from harness import KIB, MIB, disks
from harness.images import make_luks
from harness.luks import (METADATA_BYTES, add_key, cryptsetup, dump_metadata, edit_metadata,
                          slot_opened)
from harness.reencryption import (CHEAP, DETACHED_SHIFT, DISK, FOREIGN_JOBS, FRONT_BYTES, HEADER,
                                  JOBS, KEY, OWN_JOBS, crashes, record, restore, run_cryptsetup,
                                  sectors, snapshot)
from harness.refusal import DENIED, UNSUPPORTED, USAGE, refused
from harness.tools import assert_same, noise, tool

pytestmark = pytest.mark.datapath


def history(lamina, library, job):
    job.prepare(lamina)
    states, end = record(library, lambda env: lamina.run("reencrypt", DISK, *job.command, env=env))
    assert states[-1] == end, "the last changes were not synced"
    job.assert_finished(lamina)
    return states


def has_ended(job):
    """The last commit takes the old keyslot away, or, when encrypting, leaves a header."""
    metadata = job.metadata()
    if not metadata or job.is_under_way():
        return False
    return job.after != "plain" or metadata["segments"]["0"]["type"] == "linear"


@pytest.mark.parametrize("name", [
    *JOBS, *(pytest.param(name, marks=pytest.mark.unsanitized) for name in OWN_JOBS)])
def test_either_program_finishes_after_any_power_cut(lamina, sync_spy_library, name):
    """cryptsetup relies on the disk to write a checksum's block whole."""
    job = {**JOBS, **OWN_JOBS}[name]
    count = 0
    for state in crashes(history(lamina, sync_spy_library, job), unit_bytes=4096):
        restore(state)
        if job.is_under_way():
            count += 1
            job.assert_reads(lamina)
            run_cryptsetup("repair", *job.arguments)
            if job.is_under_way():
                run_cryptsetup("reencrypt", *job.arguments, "--resume-only", *job.resilience())
            job.assert_finished(lamina)
            restore(state)
        if not has_ended(job):
            lamina.run("reencrypt", DISK, *job.command)
        job.assert_finished(lamina)
    assert count >= 2


def test_blocks_that_are_torn_in_the_middle_are_recovered(lamina, sync_spy_library):
    job = JOBS["checksum"]
    states = history(lamina, sync_spy_library, job)
    for state in crashes(states, unit_bytes=512):
        restore(state)
        job.assert_reads(lamina)
        lamina.run("reencrypt", DISK, *job.command)
        job.assert_finished(lamina)


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", ["encrypt-journal", "encrypt", "journal", "device-size",
                                  "encrypt-shift-size"])
def test_no_power_cut_leaves_the_old_form_in_the_header(lamina, sync_spy_library, name):
    """Whoever finishes, no copy of an old sector is left, and no hash of one."""
    job = {**JOBS, **OWN_JOBS, **FOREIGN_JOBS}[name]
    states = history(lamina, sync_spy_library, job)
    data = job.data if job.before == "plain" else states[0][0][-job.size_bytes - job.spare_bytes:]
    unit = 4096 if name == "encrypt" else 512
    blocks = [data[at:at + unit] for at in range(0, job.size_bytes, unit)]
    traces = {block[:32] for block in blocks} | {hashlib.sha256(block).digest() for block in blocks}

    def has_traces():
        header = HEADER.read_bytes() if job.has_header_file else DISK.read_bytes()[:FRONT_BYTES]
        return any(header[at:at + 32] in traces for at in range(0, len(header), 512))

    idle = []
    for state in crashes(states[-7:], is_sampled=False):
        restore(state)
        if not job.is_under_way():
            assert not has_traces()
        elif job.resilience()[1] == "none":
            idle.append(state)
    restore(idle[0])
    assert has_traces() or name == "encrypt-shift-size", "that one ends with a zone of zeros"
    job.assert_reads(lamina)
    run_cryptsetup("reencrypt", *job.arguments, "--resume-only", *job.resilience())
    job.assert_finished(lamina)
    assert not has_traces()
    restore(idle[0])
    lamina.run("reencrypt", DISK, *job.command)
    job.assert_finished(lamina)
    assert not has_traces()


@pytest.mark.unsanitized
def test_no_power_cut_leaves_the_old_form_where_the_data_was(lamina, sync_spy_library):
    job = DETACHED_SHIFT
    job.prepare(lamina)
    old = sectors(DISK.read_bytes()[:job.size_bytes])
    run_cryptsetup("reencrypt", *job.command, "--init-only")
    resume = ["reencrypt", DISK, *job.arguments, "--resume-only"]
    states, _ = record(sync_spy_library, lambda env: lamina.run(*resume, env=env))
    idle = []
    for state in crashes(states[-9:], is_sampled=False):
        restore(state)
        if job.is_under_way():
            idle += [state] * (job.resilience()[1] == "none")
            lamina.run(*resume)
        job.assert_finished(lamina)
        assert not old & sectors(DISK.read_bytes())
    assert old & sectors(idle[0][0])

    restore(idle[0])
    run_cryptsetup("reencrypt", *job.arguments, "--resume-only", *job.resilience())
    job.assert_finished(lamina)
    restore(idle[0])
    with edit_metadata(HEADER) as metadata:
        slot, = (each for each in metadata["keyslots"].values() if "stale_end" in each)
        slot["stale_end"] = str(int(slot["stale_end"]) + 512)
    lamina.run(*resume)
    job.assert_finished(lamina)


@pytest.mark.parametrize("name", ["checksum", "journal", "encrypt-shift"])
def test_nothing_is_left_of_the_old_form(lamina, name):
    job = JOBS[name]
    job.prepare(lamina)
    disk, header = snapshot()
    keyslot = (header or disk)[2 * METADATA_BYTES:][:32 * 4000]
    old = sectors(keyslot, job.data if job.before == "plain" else disk[-job.size_bytes:])
    lamina.run("reencrypt", DISK, *job.command)
    assert not old & sectors(*snapshot())


def test_changes_what_is_asked_and_keeps_the_rest(lamina):
    image = make_luks(size_bytes=MIB, cipher="aes-cbc-essiv:sha256", key_bits=128,
                      pbkdf="argon2id", extra=["--label", "home"])
    lamina.run("write", *image.arguments, input=noise(MIB))
    other = add_key(image, b"other")
    cryptsetup("config", image, "--key-slot", 1, "--priority", "prefer")
    with edit_metadata(image.path) as metadata:
        metadata["tokens"]["0"] = {"type": "mine", "keyslots": ["1"], "note": "kept"}
    refused(lamina, USAGE, "lock out keyslot 1", "reencrypt", *image.arguments)
    Path("slip").write_text("other\n")
    refused(lamina, DENIED, "slip opens nothing; it ends with a newline", "reencrypt",
            *image.arguments, "--key-file", "slip", "--force")
    result = lamina.run("reencrypt", *image.arguments, "--key-file", other, "--json",
                        "--resilience", "none", "--hotzone-size", "256K")
    assert json.loads(result.stdout).items() >= {
        "mode": "reencrypt", "size_bytes": MIB, "is_resumed": False, "is_finished": True}.items()
    assert (slot_opened(image.path, image.key_file), slot_opened(image.path, other)) == (2, 3)
    after = dump_metadata(image)
    assert after["segments"] == metadata["segments"] and after["config"] == metadata["config"]
    assert after["tokens"] == {"0": {"type": "mine", "keyslots": ["3"], "note": "kept"}}
    assert [(slot["kdf"]["type"], slot["key_size"], slot.get("priority"))
            for slot in after["keyslots"].values()] == [("argon2id", 16, None), ("pbkdf2", 16, 2)]
    assert len(after["digests"]) == 1 and "home" in cryptsetup("luksDump", image).stdout
    assert_same(lamina.contents(image), noise(MIB))

    assert "locks out keyslot 3" in lamina.run(
        "reencrypt", *image.arguments, "--force", "--cipher", "serpent-xts-plain64",
        "--init-only").stderr
    refused(lamina, USAGE, "unfinished", "reencrypt", *image.arguments, "--sector-size", 4096)
    lamina.run("reencrypt", *image.arguments, "--resilience", "journal")
    assert slot_opened(image.path, other) is None
    assert dump_metadata(image)["segments"]["0"]["encryption"] == "serpent-xts-plain64"
    assert_same(lamina.contents(image), noise(MIB))


def test_only_keyslot_may_be_one_that_is_ignored_unless_named(lamina):
    image = make_luks(size_bytes=4 * KIB)
    contents = lamina.contents(image)
    cryptsetup("config", image, "--key-slot", 0, "--priority", "ignore")
    lamina.run("reencrypt", *image.arguments, "--key-slot", 0, "--init-only")
    refused(lamina, DENIED, "--key-slot", "read", *image.arguments)
    assert_same(lamina.run("read", *image.arguments, "--key-slot", 0).stdout, contents)
    lamina.run("reencrypt", *image.arguments, "--key-slot", 0)
    assert_same(lamina.run("read", *image.arguments, "--key-slot", 1).stdout, contents)


def test_there_and_back_inside_a_partition(lamina):
    Path("key").write_text("secret")
    contents = disks.ext4("root")
    before = disks.gpt(noise(MIB), contents + bytes(2 * MIB))
    DISK.write_bytes(before)
    volume = [DISK, "--volume", "partition=2", *KEY]
    lamina.run("reencrypt", *volume, "--encrypt", "--reduce-device-size", "2M", *CHEAP)
    refused(lamina, USAGE, "LUKS header already", "reencrypt", *volume, "--encrypt",
            "--reduce-device-size", "2M")
    refused(lamina, USAGE, "--sector-size", "reencrypt", *volume, "--sector-size", 4096)
    lamina.run("reencrypt", *volume, "--sector-size", 1024)
    assert_same(lamina.run("read", *volume).stdout[:MIB], contents)
    lamina.run("reencrypt", DISK, "--stack", "partition=2,luks", *KEY, "--decrypt",
               "--header", HEADER)
    after = DISK.read_bytes()
    assert_same(after[:3 * MIB] + after[5 * MIB:], before[:3 * MIB] + before[5 * MIB:])


@pytest.mark.parametrize("make", [["mkfs.ext4", "-q"], ["mkfs.vfat"], None])
def test_cutting_into_data_needs_force(lamina, make):
    Path("key").write_text("secret")
    DISK.write_bytes(bytes(3 * MIB) if make else noise(3 * MIB))
    if make:
        tool(*make, DISK)
    before = DISK.read_bytes()
    command = ["reencrypt", DISK, *KEY, *CHEAP, "--encrypt", "--reduce-device-size", "1M"]
    DISK.write_bytes(before + bytes(MIB - 4 * KIB))
    refused(lamina, USAGE, "--force", *command)
    lamina.run(*command, "--force")
    DISK.write_bytes(before + bytes(MIB))
    lamina.run(*command)
    assert_same(lamina.run("read", DISK, *KEY).stdout[:3 * MIB], before)


def test_device_size_leaves_the_rest_alone_and_cuts_into_nothing(lamina):
    Path("key").write_text("secret")
    contents = disks.ext4("root")
    DISK.write_bytes(contents + noise(MIB))
    detached = ["reencrypt", DISK, *KEY, "--header", HEADER]
    for job in ["--encrypt", *CHEAP], [], ["--decrypt"]:
        refused(lamina, USAGE, "raise --device-size", *detached, *job, "--device-size", "512K")
        refused(lamina, USAGE, "more than", *detached, *job, "--device-size", "3M")
        refused(lamina, USAGE, "all the data", *detached, *job, "--device-size", 0)
        refused(lamina, USAGE, "whole sectors", *detached, *job, "--device-size", MIB + 1)
        lamina.run(*detached, *job, "--init-only", *(["--device-size", "1M"] if job else []))
        refused(lamina, USAGE, "--device-size", *detached, *job, "--device-size", "512K")
        lamina.run(*detached, *job, "--device-size", "1M")
        assert (DISK.read_bytes()[:MIB] == contents) == (job == ["--decrypt"])
        assert_same(DISK.read_bytes()[MIB:], noise(MIB))
    refused(lamina, USAGE, "decrypted already", *detached, "--decrypt")


def test_detached_header_is_refused_for_a_plain_file_system(lamina):
    JOBS["journal"].prepare(lamina)
    DISK.write_bytes(disks.ext4("root"))
    for job in [], ["--decrypt"]:
        refused(lamina, USAGE, "in the clear", "reencrypt", DISK, *KEY, "--header", HEADER, *job)


def test_copy_of_the_header_is_refused(lamina):
    """It has the volume's UUID and passphrase, but after a reencryption not its key."""
    job = JOBS["checksum"]
    job.prepare(lamina)
    lamina.run("header", "backup", DISK, "--header-backup-file", HEADER)
    HEADER.chmod(0o600)
    command = ["reencrypt", DISK, *KEY, "--header", HEADER, "--force"]
    refused(lamina, USAGE, "only a copy", *command)
    lamina.run("reencrypt", DISK, *KEY)
    refused(lamina, USAGE, "only a copy", *command, "--decrypt")


def test_refusals_change_nothing(lamina):
    JOBS["checksum"].prepare(lamina)
    for status, cause, words in [
        (USAGE, "none to resume", "--resume-only"),
        (USAGE, "not both", "--encrypt --decrypt"),
        (USAGE, "needs --header", "--decrypt"),
        (USAGE, "image itself", "--decrypt --header disk"),
        (USAGE, "checksum, journal or none", "--resilience luck"),
        (USAGE, "not supported", "--resilience-hash crc32"),
        (USAGE, "for --encrypt", "--reduce-device-size 1M"),
        (USAGE, "give another", "--keep-key"),
        (USAGE, "--read-only", "--read-only"),
        (USAGE, "LUKS header already", "--encrypt --header new"),
    ]:
        refused(lamina, status, cause, "reencrypt", DISK, *KEY, *words.split())
    refused(lamina, DENIED, "wrong passphrase", "reencrypt", DISK, "--key-file", "contents")
    refused(lamina, DENIED, "wrong passphrase", "reencrypt", DISK, "--key-file", "contents",
            "--decrypt", "--header", "new")
    refused(lamina, USAGE, "one place", "reencrypt", "contents", *KEY, "--encrypt")
    refused(lamina, UNSUPPORTED, "LUKS1", "reencrypt", *make_luks(type="luks1").arguments)
