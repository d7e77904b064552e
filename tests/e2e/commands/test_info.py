"""`info`: no key is needed, and the JSON is a promise."""

import json
import os

import pytest

from harness.images import HEADER_BYTES, SIZE_BYTES, make_luks, make_raw
from harness.luks import add_key, cryptsetup, edit_metadata
from harness.refusal import UNSUPPORTED, refused

UUID = "01234567-89ab-4def-8123-456789abcdef"


def info(lamina, *arguments):
    return json.loads(lamina.run("info", *arguments, "--json").text)


def test_json_of_luks2(lamina):
    image = make_luks(sector_bytes=4096, pbkdf="argon2id", extra=["--uuid", UUID, "--label", "a"])
    add_key(image, b"other", "--unbound", "--key-size", 256, "--key-slot", 20)
    cryptsetup("config", image, "--key-slot", 0, "--priority", "prefer")
    assert info(lamina, "disk.luks") == {
        "image": "disk.luks", "image_bytes": HEADER_BYTES + SIZE_BYTES, "size_bytes": SIZE_BYTES,
        "layers": [{
            "layer": "luks", "type": "luks2", "uuid": UUID, "label": "a", "subsystem": None,
            "header": None, "cipher": "aes-xts-plain64", "key_bits": 512, "sector_bytes": 4096,
            "offset_bytes": HEADER_BYTES, "size_bytes": SIZE_BYTES, "allow_discards": False,
            "problem": None, "tokens": [],
            "keyslots": [
                {"slot": 0, "pbkdf": "argon2id", "iterations": 4, "memory_bytes": 32768,
                 "priority": "prefer", "unbound": False},
                {"slot": 20, "pbkdf": "pbkdf2", "iterations": 1000, "memory_bytes": 0,
                 "priority": "normal", "unbound": True}]}]}


def test_json_of_luks1_with_a_detached_header(lamina):
    make_luks(type="luks1", cipher="aes-cbc-essiv:sha256", header="header")
    layer, = info(lamina, "disk.luks", "--header", "header")["layers"]
    assert layer.items() >= {"type": "luks1", "header": "header", "label": None, "key_bits": 256,
                             "cipher": "aes-cbc-essiv:sha256", "sector_bytes": 512,
                             "offset_bytes": 0, "size_bytes": SIZE_BYTES}.items()


def test_json_of_raw(lamina):
    make_raw("disk", 5)
    assert info(lamina, "disk", "--stack", "raw") == {
        "image": "disk", "image_bytes": 5, "size_bytes": 5, "layers": []}


def test_text_shows_the_same_facts(lamina):
    text = lamina.run("info", make_luks(extra=["--uuid", UUID]).path).text
    for fact in "luks2", UUID, "aes-xts-plain64", "4.0 MiB (4194304 bytes)", "pbkdf2":
        assert fact in text


@pytest.mark.parametrize("raw, in_json, in_text", [
    ('"\\é😀'.encode(), '"\\é😀', '"\\é😀'),
    (b"\n\x1b\x7f\xc2\x9b", "\n\x1b\x7f\x9b", r"\x0a\x1b\x7f\xc2\x9b"),
    (b"\xff\xc3", "\ufffd" * 2, r"\xff\xc3"),
    (b"\xed\xa0\x80\xc0\xaf", "\ufffd" * 5, r"\xed\xa0\x80\xc0\xaf"),
    (b"\xf4\x90\x80\x80", "\ufffd" * 4, r"\xf4\x90\x80\x80"),
], ids=["letters", "controls", "invalid", "surrogate-and-overlong", "beyond-unicode"])
def test_any_bytes_in_a_label_or_a_path_stay_text(lamina, raw, in_json, in_text):
    name = os.fsdecode(raw)
    make_luks(size_bytes=4096, extra=["--label", name]).path.rename(name)
    document = lamina.run("info", name, "--json").text
    assert document.replace("\n", "").isprintable()
    assert json.loads(document)["image"] == json.loads(document)["layers"][0]["label"] == in_json
    assert lamina.run("info", name).text.count(f" {in_text}\n") == 2


def test_volume_that_cannot_be_opened_is_described_with_the_reason(lamina):
    image = make_luks()
    with edit_metadata(image.path) as metadata:
        metadata["config"]["requirements"] = {"mandatory": ["offline-reencrypt"]}
    description = info(lamina, image.path)
    assert description["size_bytes"] is None
    assert "reencryption" in description["layers"][0]["problem"]


def test_header_with_no_keyslot_is_described_with_the_reason(lamina):
    image = make_luks()
    cryptsetup("erase", image)
    assert "keyslot is empty" in info(lamina, image.path)["layers"][0]["problem"]


def test_inner_layer_needs_only_the_outer_key(lamina):
    inner = make_luks("inner", 4096, type="luks1")
    outer = make_luks("outer", HEADER_BYTES + 4096, passphrase=b"outer")
    lamina.run("write", *outer.arguments, "--input", inner.path)
    description = json.loads(
        lamina.run("info", outer.path, "--stack", "luks,luks", "--json", input=b"outer").text)
    assert [layer["type"] for layer in description["layers"]] == ["luks2", "luks1"]
    assert description["size_bytes"] == 4096


def test_unrecognised_image_prints_no_json(lamina):
    refused(lamina, UNSUPPORTED, "signature", "info", make_raw().path, "--json")
