"""FileVault2 on Core Storage: volumes that are written here, and that cryptsetup judges."""

import hashlib
import json
from pathlib import Path

import pytest

from harness import KIB
from harness.cases import cases
from harness.fvault2 import DATA, KEY, LABELS, LOGS, SIZE_BYTES, make
from harness.refusal import DAMAGED, DENIED, UNSUPPORTED, refused
from harness.tools import assert_same, noise, patch, tool


def with_key(secret=b"first", option="--key-file"):
    Path("key").write_bytes(secret)
    return "disk", option, "key"


def spoil(offset):
    patch("disk", offset + 100, b"spoilt")


def test_cryptsetup_agrees_with_the_writer():
    make()
    dump = tool("cryptsetup", "fvault2Dump", "--dump-volume-key", "--batch-mode", *with_key())
    assert KEY.hex() in "".join(dump.stdout.split())
    dump = tool("cryptsetup", "fvault2Dump", "disk").stdout
    assert f"{DATA} [bytes]" in dump and f"{SIZE_BYTES} [bytes]" in dump


def test_every_user_opens_it_and_so_does_the_volume_key(lamina):
    contents = make()
    for words in [b"first"], [b"second"], [KEY, "--volume-key-file"]:
        assert_same(lamina.run("read", *with_key(*words)).stdout, contents)
    refused(lamina, DENIED, "passphrase is wrong", "read", *with_key(b"third"), "--type=fvault2")
    refused(lamina, DENIED, "key is wrong", "read", *with_key(noise(32), "--volume-key-file"))
    assert refused(lamina, None, "only reads", "write", *with_key(), input=bytes(512)).status


def test_info_and_table_need_no_key(lamina):
    make()
    layer, = json.loads(lamina.run("info", "disk", "--json").text)["layers"]
    assert (layer["offset_bytes"], layer["size_bytes"], layer["passphrases"]) == (
        DATA, SIZE_BYTES, 2)
    assert f"disk {DATA // 512}" in lamina.run("table", "disk").text


def test_a_sound_label_and_log_will_do(lamina):
    contents = make()
    spoil(LABELS[0])
    spoil(LOGS[0])
    assert_same(lamina.run("read", *with_key()).stdout, contents)
    spoil(LOGS[1])
    refused(lamina, DAMAGED, "damaged", "read", *with_key())


@pytest.mark.parametrize("settings, cause", [
    (dict(status="Converting"), "partly encrypted"), (dict(target=0), "without encryption"),
    (dict(gap_bytes=4 * KIB), "several pieces")])
def test_what_would_be_noise_is_refused(lamina, settings, cause):
    make(**settings)
    refused(lamina, UNSUPPORTED, cause, "read", *with_key())


def test_a_truncated_image_can_be_salvaged(lamina):
    contents = make()
    Path("disk").write_bytes(Path("disk").read_bytes()[:DATA + KIB])
    refused(lamina, DAMAGED, "truncated", "read", *with_key())
    assert_same(lamina.run("read", *with_key(), "--salvage", status=DAMAGED).stdout, contents[:KIB])


def test_apfs_is_refused_by_name(lamina):
    Path("disk").write_bytes((bytes(32) + b"NXSB").ljust(4096, b"\0"))
    refused(lamina, UNSUPPORTED, "APFS", "read", "disk", "--type", "fvault2")


@pytest.mark.parametrize("case", cases("public", lambda case: case.name.startswith("pub-fvault2")))
def test_volumes_from_macos(lamina, case):
    result = lamina.run("read", case.unpack(case.image), "--key-file", case.unpack(case.secret))
    assert "sha256:" + hashlib.sha256(result.stdout).hexdigest() == case.expect
