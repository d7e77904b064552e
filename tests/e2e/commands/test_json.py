"""With --json, standard output is one document, whatever happens."""

import json
import os
from pathlib import Path

import pytest

from harness import KIB
from harness.images import HEADER_BYTES, make_luks, make_raw
from harness.refusal import DAMAGED, DENIED, UNSUPPORTED, USAGE, json_failure, refused
from harness.tools import patch


@pytest.mark.parametrize("words, cause", [
    ("info --json", "IMAGE is missing"), ("info disk --no-such --json", "unknown option"),
    ("no-such --json", "unknown command"), ("key no-such disk --json", "unknown command"),
    ("read disk --json", "unknown option --json"), ("stats --json", "--control is missing"),
    ("create disk --size 1X --json", "--size")])
def test_wrong_usage_is_json(lamina, words, cause):
    refused(lamina, USAGE, cause, *words.split())


def test_image_may_be_named_like_the_option(lamina):
    assert not lamina.run("info", "--", "--json", status=UNSUPPORTED).stdout


def test_message_stays_text(lamina):
    result = lamina.run("scan", os.fsdecode(b'a"\\\n\x1b\xff'), "--json", status=UNSUPPORTED)
    assert 'a"\\\n\x1b\ufffd' in json_failure(result) and b"\x1b" not in result.stdout


def test_only_a_whole_result_comes_with_the_failure(lamina):
    image = make_luks(size_bytes=4 * KIB)
    Path("wrong").write_text("wrong")
    refused(lamina, DENIED, "wrong passphrase", "check", image.path, "--key-file", "wrong",
            "--json")
    patch(image.path, 5000, b"damage")
    report = json.loads(lamina.run("check", *image.arguments, "--json", status=DAMAGED).stdout)
    assert report["findings"] and report["error"]["status"] == DAMAGED


def test_create_describes_what_it_made(lamina):
    made = lamina.run("create", "new", "--stack", "raw", "--size", "8K", "--json")
    assert json.loads(made.stdout) == {"image": "new", "size_bytes": 8 * KIB}
    verity = [make_raw().path, "--stack", "verity", "--hash-device", "tree"]
    root = json.loads(lamina.run("create", *verity, "--json").stdout)["root_hash"]
    lamina.run("check", *verity, "--root-hash", root)


@pytest.mark.parametrize("is_served", [False, True])
def test_resize_describes_what_it_grew(lamina, cleanup, is_served):
    image = make_luks(size_bytes=4 * KIB)
    name, volume = str(image.path), [image.path]
    if is_served:
        volume = ["--admin", "admin.sock"]
        cleanup.enter_context(lamina.serve(*image.arguments, *volume))
    for grown in [(None, HEADER_BYTES + 8 * KIB), ("luks", 8 * KIB)], []:
        result = lamina.run("resize", *volume, "--size", "8K", "--json")
        assert result.stderr == "" and json.loads(result.stdout) == {
            "image": name, "has_grown": bool(grown),
            "grown": [{"image": name, "layer": layer, "size_bytes": size} for layer, size in grown]}
    refused(lamina, USAGE, "cannot shrink", "resize", *volume, "--size", "4K", "--json")
