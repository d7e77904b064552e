"""Where the passphrase comes from. The rules are cryptsetup's."""

import signal
import subprocess
from pathlib import Path

import pytest

from harness import MIB
from harness.images import CHEAP_KDFS, PASSPHRASE, make_luks
from harness.refusal import DENIED, UNSUPPORTED, USAGE, refused
from harness.terminal import Terminal
from harness.tools import noise, tool

CREATE = ["create", "new.luks", "--stack", "luks", "--type", "luks1", "--size", "4K",
          *CHEAP_KDFS["pbkdf2"]]


def luks(passphrase=PASSPHRASE):
    return make_luks(size_bytes=4096, passphrase=passphrase)


@pytest.mark.parametrize("passphrase", [b"line\n", b"\0\xff\r\n\x01", noise(100_000)],
                         ids=["newline", "binary", "long"])
def test_key_file_is_taken_byte_for_byte(lamina, passphrase):
    image = luks(passphrase)
    lamina.run("read", *image.arguments)
    lamina.run("read", image.path, "--key-file", "-", input=passphrase)
    refused(lamina, DENIED, "passphrase", "read", image.path, "--key-file", "-",
            input=passphrase[:-1])


def test_trailing_newline_is_pointed_out(lamina):
    image = luks()
    image.key_file.write_bytes(PASSPHRASE + b"\n")
    refused(lamina, DENIED, "ends with a newline", "read", *image.arguments)


@pytest.mark.parametrize("command", ["read", "check"])
def test_each_key_file_is_tried_from_the_last(lamina, command):
    image = luks()
    Path("wrong").write_text("wrong")
    lamina.run(command, *image.arguments, "--key-file", "wrong")
    lamina.run(command, "--key-file", "missing", *image.arguments)
    assert "newline" not in refused(lamina, DENIED, "wrong passphrase", command, image.path,
                                    "--key-file", "wrong", "--key-file", "wrong").stderr


def test_carriage_return_is_pointed_out(lamina):
    refused(lamina, DENIED, "carriage return", "read", luks().path, input=PASSPHRASE + b"\r\n")


@pytest.mark.parametrize("ending", [b"", b"\n", b"\nmore\n"])
def test_standard_input_gives_one_line(lamina, ending):
    lamina.run("read", luks().path, input=PASSPHRASE + ending)


def test_rest_of_standard_input_is_left_for_the_command(lamina):
    result = lamina.run("serve", luks().path, "--run", "cat", input=PASSPHRASE + b"\nthe rest")
    assert result.text == "the rest"


@pytest.mark.parametrize("source", ["key", "-"])
def test_offset_and_size_pick_a_part(lamina, source):
    key = noise(10_000) + PASSPHRASE + b"tail"
    Path("key").write_bytes(key)
    lamina.run("read", luks().path, "--key-file", source, "--keyfile-offset", 10_000,
               "--keyfile-size", len(PASSPHRASE), input=key)


@pytest.mark.parametrize("source", ["disk.luks.key", "-"])
@pytest.mark.parametrize("option", ["--keyfile-offset", "--keyfile-size"])
def test_key_file_shorter_than_the_options_say(lamina, source, option):
    refused(lamina, USAGE, option, "read", luks().path, "--key-file", source, option,
            len(PASSPHRASE) + 1, input=PASSPHRASE)


def test_key_file_of_the_greatest_length(lamina):
    lamina.run("read", *luks(bytes(8 * MIB)).arguments)


def test_endless_key_file(lamina):
    refused(lamina, USAGE, "longer than 8 MiB", "read", luks().path, "--key-file", "/dev/zero")


def test_missing_key_file(lamina):
    refused(lamina, UNSUPPORTED, "key file gone", "read", luks().path, "--key-file", "gone")


def test_empty_standard_input_is_no_passphrase(lamina):
    refused(lamina, USAGE, "no passphrase", "read", luks().path, input=b"")
    refused(lamina, USAGE, "no passphrase", *CREATE, "--key-file", "-", input=b"")


@pytest.mark.parametrize("passphrase", [b"", b"\n", b" \t\r\n"])
def test_blank_passphrase_for_a_new_volume_needs_force(lamina, passphrase):
    Path("key").write_bytes(passphrase)
    refused(lamina, USAGE, "--force-password", *CREATE, "--key-file", "key")
    refused(lamina, USAGE, "--force-password", *CREATE, input=passphrase + b"\n")
    lamina.run(*CREATE, "--key-file", "key", "--force-password")
    lamina.run("read", "new.luks", "--key-file", "key")


@pytest.mark.parametrize("key", [[], ["--key-file", "-"]])
@pytest.mark.parametrize("command", [["write", "disk.luks"], [*CREATE, "--from", "-"]],
                         ids=["write", "create"])
def test_key_and_data_cannot_share_standard_input(lamina, command, key):
    luks()
    refused(lamina, USAGE, "both come from standard input", *command, *key,
            input=PASSPHRASE + b"\ndata")


def test_key_and_data_cannot_share_standard_input_by_another_name(lamina):
    image = luks()
    with open(image.key_file, "rb") as key:
        refused(lamina, USAGE, "both come from", "write", image.path, "--input", "/dev/stdin",
                stdin=key)


def test_prompt_does_not_echo(lamina):
    with Terminal(lamina, "read", luks().path, "--output", "out",
                  stderr=subprocess.DEVNULL) as terminal:
        terminal.answer("disk.luks: ", PASSPHRASE)
        assert terminal.wait() == 0
        assert PASSPHRASE.decode() not in terminal.shown
        assert terminal.echoes


def test_prompt_asks_again_after_a_mistake(lamina):
    with Terminal(lamina, "read", luks().path, "--output", "out") as terminal:
        for line in b"wrong", b"", PASSPHRASE:
            terminal.answer("Enter passphrase for", line)
        assert terminal.wait() == 0


@pytest.mark.parametrize("options, tries", [([], 3), (["--tries", 1], 1)])
def test_prompt_gives_up(lamina, options, tries):
    with Terminal(lamina, "read", luks().path, "--output", "out", *options) as terminal:
        for _ in range(tries):
            terminal.answer("Enter passphrase for", b"wrong")
        assert terminal.wait() == DENIED


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_at_the_prompt_restores_the_echo(lamina, how):
    with Terminal(lamina, "read", luks().path, "--output", "out") as terminal:
        terminal.expect("Enter passphrase for")
        assert not terminal.echoes
        terminal.process.send_signal(how)
        assert terminal.wait() == -how
        assert terminal.echoes


@pytest.mark.parametrize("keys, cause", [(b"\x04", "no passphrase"),
                                         (b"x" * 513 + b"\n", "at most 512")])
def test_prompt_refuses_nothing_and_too_much(lamina, keys, cause):
    with Terminal(lamina, "read", luks().path, "--output", "out") as terminal:
        terminal.expect("Enter passphrase for")
        terminal.type(keys)
        assert terminal.wait() == USAGE
        terminal.expect(cause)


def test_create_asks_twice(lamina):
    with Terminal(lamina, *CREATE) as terminal:
        terminal.answer("Enter passphrase for", b"typed")
        terminal.answer("Verify passphrase for", b"typed")
        assert terminal.wait() == 0
    tool("cryptsetup", "open", "--test-passphrase", "--key-file", "-", "new.luks", input="typed")


def test_create_refuses_passphrases_that_differ(lamina):
    with Terminal(lamina, *CREATE) as terminal:
        terminal.answer("Enter passphrase for", b"typed")
        terminal.answer("Verify passphrase for", b"typed again")
        assert terminal.wait() == DENIED
        terminal.expect("do not match")
    assert not Path("new.luks").exists()
