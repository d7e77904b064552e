"""Completion, with the Tab key in an interactive bash."""

import os
import re
from pathlib import Path

from harness import ROOT
from harness.tools import tool

SCRIPT = ROOT / "packaging/completion.bash"
TAB, START, END, INSERT_ALL = "\t", "\x01", "\x05", "\x1b*"


def after_typing(program, lines):
    """What each line has become. The shell prints it instead of running it."""
    keys = "".join(f"{line}{START}echo '{END}'\n" for line in lines)
    environment = {"PATH": f"{program.parent}:{os.environ['PATH']}", "INPUTRC": "/dev/null",
                   "HISTFILE": "/dev/null", "TERM": "dumb"}
    return tool("bash", "--norc", "-i", input=f"source '{SCRIPT}'\n{keys}", env=environment,
                start_new_session=True).stdout.splitlines()


def test_words_are_completed(program):
    Path("my disk.luks").touch()
    Path("certificates").mkdir()
    Path("certificate.pem").touch()
    cases = {
        "ser": "serve ",
        "--v": "--version ",
        "read my": r"read my\ disk.luks ",
        "read --key-f": "read --key-file ",
        "read --key-file my": r"read --key-file my\ disk.luks ",
        "read --key-file=my": r"read --key-file=my\ disk.luks ",
        "ls --path my": "ls --path my",
        "extract --output cert": "extract --output certificate",
        "read --direct my": r"read --direct my\ disk.luks ",
        "read --threads my": "read --threads my",
        "read --luks.hea": "read --luks.header ",
        "read --luks.header my": r"read --luks.header my\ disk.luks ",
        "read --pbkdf-m": "read --pbkdf-m",
        "create --pbkdf-m": "create --pbkdf-memory ",
        "read --stack luks,ve": "read --stack luks,verity",
        "read --stack=ra": "read --stack=raw",
        "write --compression of": "write --compression off ",
        "serve --tls-certificates cert": "serve --tls-certificates certificates/",
        "key rem": "key remove ",
        "key add my": r"key add my\ disk.luks ",
        "key add --new-keyfile-o": "key add --new-keyfile-offset ",
        "header b": "header backup ",
        "nonsense --k": "nonsense --k",
    }
    assert after_typing(program, [f"lamina {typed}{TAB}" for typed in cases]) == \
        [f"lamina {completed}" for completed in cases.values()]


def test_every_command_and_option_is_offered(lamina, program):
    commands = re.findall(r"^  ([a-z]+)  +[a-z]", lamina.run("--help").text, re.MULTILINE)
    first, *rest = after_typing(program, [f"lamina {INSERT_ALL}", *(
        f"lamina {command} --{INSERT_ALL}" for command in commands)])
    assert "serve" in commands and set(first.split()[1:]) == {*commands, "--help", "--version"}
    for command, line in zip(commands, rest, strict=True):
        options = re.findall(r"^  (--[\w-]+)", lamina.run(command, "--help").text, re.MULTILINE)
        assert set(line.split()[2:]) == {*options, "--help"}
