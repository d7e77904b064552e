"""The shape of the command line: options, stacks, help and messages."""

import os
import re
from pathlib import Path

import pytest

from harness import ROOT
from harness.images import CHEAP_KDFS, make_luks, make_raw
from harness.refusal import DENIED, IO, UNSUPPORTED, USAGE, refused
from harness.tools import assert_same, noise, sha256

COMMANDS = ("scan serve ls extract read write create info table check resize key header reencrypt "
            "stats top doctor").split()


def test_version(lamina):
    assert re.fullmatch(r"lamina \d+\.\d+\.\d+\n", lamina.run("--version").text)


def test_help_lists_the_commands(lamina):
    assert re.findall(r"^  ([a-z]+)  ", lamina.run("--help").text, re.MULTILINE) == COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_in_the_help_is_in_the_manual(lamina, command):
    text = lamina.run(command, "--help").text
    manual = "".join(page.read_text() for page in (ROOT / "docs/reference").glob("*.md"))
    options = set(re.findall(r"^  (--[\w-]+)", text, re.MULTILINE))
    assert text.startswith(f"Usage: lamina {command} ")
    assert options and ("--key-file" in options) == ("IMAGE" in text.partition("\n")[0])
    assert options - set(re.findall(r"--[\w-]+", manual)) == set()


def test_help_for_create_has_verity_and_its_options(lamina):
    text = lamina.run("create", "--help").text
    assert re.search(r"^LAYERS are [^.]* verity,", text, re.MULTILINE)
    assert re.search(r"^  --fec-device ", text, re.MULTILINE)


@pytest.mark.parametrize("words, cause", [
    ("", "command is missing"),
    ("frobnicate", "unknown command 'frobnicate'"),
    ("read", "IMAGE is missing"),
    ("read disk.luks other --stack luks", "one image"),
    ("read disk.luks --key-f key", "unknown option --key-f"),
    ("read disk.luks -d key", "long forms only"),
    ("read disk.luks --json", "unknown option --json"),
    ("read disk.luks --key-file", "needs a value"),
    ("read disk.luks --output=", "needs a value"),
    ("read disk.luks --direct=no", "takes no value"),
    ("read disk.luks --threads 0", "minimum is 1"),
    ("resize disk.luks --physical-size 0G", "0G is too small; give a size above 0"),
    ("read disk.luks --threads -1", "not a whole number"),
    ("read disk.luks --key-slot 32", "maximum is 31"),
    ("read disk.luks --memory 64", "unit"),
    ("read disk.luks --memory 1K", "too small"),
    ("read disk.luks --memory 16777216T", "too large"),
    ("read disk.luks --stack lux", "unknown layer 'lux'"),
    ("read disk.luks --stack luks,", "unknown layer ''"),
    ("read disk.luks --stack luks=2", "takes no value"),
    ("read disk.luks --stack partition=0", "numbered from 1"),
    ("read disk.luks --stack luks,offset=512", "unit"),
    ("read disk.luks --stack raw,luks", "stands alone"),
    ("read disk.luks --stack " + ",".join(["luks"] * 9), "limit is 8"),
    ("read disk.luks --type zip", "neither luks1 nor luks2"),
    ("read disk.luks --stack luks --type plain", "contradicts"),
    ("read disk.luks --stack raw --key-file key", "no layer of the stack uses --key-file"),
    ("read disk.luks --salt 00", "no layer of the stack uses --salt"),
    ("read disk.luks --verity.hash sha1", "no layer of the stack uses --hash"),
    ("read disk.luks --luks.salt 00", "no option --salt"),
    ("read disk.luks --cipher aes-xts-plain64", "only when creating"),
    ("read disk.luks --header h --root-hash 00", "give their order with --stack"),
    ("read disk.luks --stack luks,luks --key-file key", "qualify it"),
    ("read disk.luks --stack luks,luks --luks.header h", "once for each layer"),
    ("write disk.luks --read-only", "--read-only"),
    ("serve disk.luks", "needs an export"),
    ("serve disk.luks --run true --insecure", "for --listen"),
])
def test_wrong_usage(lamina, words, cause):
    make_luks(size_bytes=4096)
    refused(lamina, USAGE, cause, *words.split())


def test_what_this_version_lacks_is_named(lamina):
    result = refused(lamina, UNSUPPORTED, "loopaes", "read", "disk", "--type", "loopaes")
    assert "not supported" in result.stderr


def test_options_stand_anywhere_in_either_form(lamina):
    image = make_luks(size_bytes=4096)
    result = lamina.run("read", "--key-file=wrong", f"--key-file={image.key_file}", image.path,
                        "--memory", "8m", "--luks.key-slot=0")
    assert result.stdout == lamina.contents(image)


@pytest.mark.parametrize("name, words", [("rbd:x", ["./rbd:x"]), ("--json", ["--", "--json"])])
def test_file_whose_name_looks_like_something_else(lamina, name, words):
    Path(name).write_bytes(b"contents")
    assert lamina.run("read", "--stack", "raw", *words).stdout == b"contents"


def test_layers_stack_and_the_inner_one_is_never_guessed(lamina):
    for name, contents in ("outer", b"one"), ("inner", b"two"), ("plain", noise(8192)):
        Path(name).write_bytes(contents)
    keys = ["--luks.key-file", "outer", "--luks.key-file", "inner"]
    each = ["--luks.type", "luks1", "--luks.pbkdf-force-iterations", "1000"]
    lamina.run("create", "disk", "--stack", "luks,luks", *keys, *each, *each, "--from", "plain")
    assert_same(lamina.run("read", "disk", "--stack", "luks,luks", *keys).stdout, noise(8192))

    lamina.run("read", "disk", "--key-file", "outer", "--output", "middle")
    assert Path("middle").read_bytes().startswith(b"LUKS")
    assert_same(lamina.run("read", "middle", "--key-file", "inner").stdout, noise(8192))


def test_message_escapes_controls_and_keeps_letters(lamina):
    name = os.fsdecode("é\n\x1b[2J\u009b\u202e".encode() + b"\xff")
    refused(lamina, UNSUPPORTED, r"é\x0a\x1b[2J\xc2\x9b\xe2\x80\xae\xff", "read", name,
            env={"LC_ALL": "C"})


def closing(redirections):
    return ["sh", "-c", f'exec "$@" {redirections}', "sh"]


def test_closed_standard_descriptors_do_not_become_the_image(lamina):
    image = make_luks(size_bytes=4096)
    image.key_file.write_bytes(b"wrong")
    before = sha256(image.path)
    lamina.run("serve", *image.arguments, "--run", "true", wrapper=closing("<&- >&- 2>&-"),
               status=DENIED)
    assert sha256(image.path) == before


@pytest.mark.parametrize("command, redirection, cause", [
    ("read", ">&-", "standard output"), ("info", ">&-", "standard output"),
    ("info", ">/dev/full", "No space"), ("read", ">/dev/full", "No space"),
    ("write", "<&-", "standard input")])
def test_standard_descriptor_that_fails_is_reported(lamina, command, redirection, cause):
    refused(lamina, IO, cause, command, *make_raw().arguments, wrapper=closing(redirection))


def test_create_works_with_no_standard_descriptors(lamina):
    Path("key").write_bytes(b"key")
    lamina.run("create", "disk", "--stack", "luks", "--key-file", "key", "--from", "key",
               "--type", "luks1", *CHEAP_KDFS["pbkdf2"], wrapper=closing("<&- >&- 2>&-"))
    assert lamina.run("read", "disk", "--key-file", "key").stdout == b"key".ljust(512, b"\0")
