"""Reading a volume whose reencryption cryptsetup has not finished."""

import hashlib
import json
from pathlib import Path

import pytest

from harness import KIB
from harness.cases import cases
from harness.luks import edit_metadata
from harness.reencryption import (DISK, FOREIGN_JOBS, FRONT_BYTES, JOBS, KEY, crashes, record,
                                  restore, run_cryptsetup)
from harness.refusal import DAMAGED, DENIED, UNSUPPORTED, refused
from harness.tools import assert_same, noise, patch

pytestmark = pytest.mark.untrusted


def history(lamina, library, job):
    job.prepare(lamina)
    states, end = record(library, lambda env: run_cryptsetup("reencrypt", *job.command, env=env))
    return [*states, end]


def stop(lamina, library, is_hot):
    """Leaves the second of three zones hot and unwritten, or next."""
    job = JOBS["checksum"]
    for state in history(lamina, library, job):
        restore(state)
        segments = job.metadata()["segments"]
        if len(segments) == (5 if is_hot else 4) and "flags" not in segments["0"] and \
                state[0][16:24] == state[0][16 * KIB + 16:16 * KIB + 24]:
            return job
    pytest.fail("cryptsetup passed through no such state")


@pytest.mark.parametrize("name", [*JOBS, *FOREIGN_JOBS])
def test_lamina_reads_and_finishes_after_any_crash_of_cryptsetup(lamina, sync_spy_library, name):
    job = {**JOBS, **FOREIGN_JOBS}[name]
    count = 0
    for state in crashes(history(lamina, sync_spy_library, job), syncs_area=False):
        restore(state)
        if not job.is_under_way():
            continue
        count += 1
        segments = job.metadata()["segments"].values()
        if job.after != "plain" or any(
                each.get("flags") == ["in-reencryption"] or
                (each["type"] == "crypt" and "flags" not in each) for each in segments):
            job.assert_reads(lamina)
        lamina.run("reencrypt", DISK, *job.arguments, "--resume-only")
        job.assert_finished(lamina)
    assert count >= 2


def test_paused_volume_takes_writes_and_has_a_table(lamina, sync_spy_library):
    job = stop(lamina, sync_spy_library, is_hot=False)
    layer = json.loads(lamina.run("info", DISK, *KEY, "--json").stdout)["layers"][0]
    assert (layer["problem"], layer["size_bytes"]) == (None, job.size_bytes)
    assert layer["reencryption"] == {"mode": "reencrypt", "resilience": "checksum",
                                     "done_bytes": 64 * KIB, "hot_bytes": 0}
    Path("table").write_bytes(lamina.run("table", DISK, *KEY, "--showkeys").stdout)
    assert_same(lamina.run("read", "--table", "table").stdout, job.data)
    lamina.run("write", DISK, *KEY, input=noise(job.size_bytes, 1))
    run_cryptsetup("reencrypt", *KEY, "--resume-only", *job.resilience())
    assert_same(lamina.run("read", DISK, *KEY).stdout, noise(job.size_bytes, 1))


def test_hot_zone_is_read_only_and_its_damage_is_seen(lamina, sync_spy_library):
    job = stop(lamina, sync_spy_library, is_hot=True)
    refused(lamina, DENIED, "crashed", "write", DISK, *KEY, "--input", "contents")
    refused(lamina, UNSUPPORTED, "no table", "table", DISK, *KEY)
    refused(lamina, DENIED, "wrong passphrase", "read", DISK, "--key-file", "contents")
    patch(DISK, FRONT_BYTES + 68 * KIB, b"damage")
    lamina.run("read", DISK, *KEY, status=DAMAGED)
    assert "--force" in lamina.run("reencrypt", DISK, *KEY, status=DAMAGED).stderr
    lamina.run("reencrypt", DISK, *KEY, "--force")
    found = lamina.run("read", DISK, *KEY).stdout
    assert_same(found[:68 * KIB] + found[72 * KIB:], job.data[:68 * KIB] + job.data[72 * KIB:])


def test_forged_parameters_are_refused(lamina, sync_spy_library):
    stop(lamina, sync_spy_library, is_hot=False)
    sound = DISK.read_bytes()
    for status, cause, section, number, key, value in [
        (DAMAGED, "digest", "keyslots", "2", "area",
         {"type": "journal", "offset": "294912", "size": "4096"}),
        (DAMAGED, "out of place", "segments", "1", "iv_tweak", "0"),
        (DAMAGED, "out of order", "keyslots", "2", "direction", "backward"),
        (DAMAGED, "mode", "keyslots", "2", "mode", "decrypt"),
        (UNSUPPORTED, "forged", "config", "requirements", "mandatory", ["online-reencrypt"]),
    ]:
        DISK.write_bytes(sound)
        with edit_metadata(DISK) as metadata:
            metadata[section][number][key] = value
        for command in "read", "reencrypt":
            refused(lamina, status, cause, command, DISK, *KEY)


@pytest.mark.parametrize("case", cases("luks2-extended", lambda case: "reencrypt" in case.name))
def test_reference_image(lamina, case):
    arguments = [case.unpack(case.image), "--key-file", case.unpack(case.secret),
                 *case.unpack_options()]
    for command in ["read"], ["reencrypt", "--resume-only"], ["read"]:
        found = lamina.run(*command, *arguments).stdout
        assert command != ["read"] or f"sha256:{hashlib.sha256(found).hexdigest()}" == case.expect
