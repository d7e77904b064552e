"""from_help.py PROGRAM TEMPLATE: prints lamina(1) for scdoc, with what --help says filled in."""

import re
import subprocess
import sys
from pathlib import Path

OPTION = re.compile(r"^  (--\S+)(?: (\S+))?\s+(.*)", re.MULTILINE)
HEADING = re.compile(r"(?:Options|Volume options for (.*)):(?:\n|$)")


def ask(*words):
    return subprocess.run([sys.argv[1], *words, "--help"], check=True, text=True,
                          stdout=subprocess.PIPE).stdout


def escape(text):
    text = re.sub(r"[\\*_]", r"\\\g<0>", text)
    return re.sub(r"^ *(?=[-.#;\[\]|:`])", r"\\", text, flags=re.MULTILINE)


def entry(name, value, meaning):
    return f"*{name}*" + (f" _{escape(value)}_" if value else "") + f"\n\t{escape(meaning)}\n"


class Manual:
    def __init__(self):
        self.synopses, self.commands = [], []
        self.notes = {}  # In order, and each once.
        self.users = {}  # For each layer and each of its options, the commands that take it.

    def add_command(self, name):
        usage, *paragraphs = ask(name).strip().split("\n\n")
        arguments = usage.removeprefix(f"Usage: lamina {name}").strip()
        self.synopses.append(f"*lamina {name}* {escape(arguments)}\n")
        self.commands.append(f"## {name}\n")
        for paragraph in paragraphs:
            heading = HEADING.match(paragraph)
            if heading and heading[1]:
                for option in OPTION.findall(paragraph):
                    self.users.setdefault(heading[1], {}).setdefault(option, []).append(name)
            elif heading:
                self.commands += [entry(*option) for option in OPTION.findall(paragraph)]
            elif paragraph.startswith("LAYERS"):
                layers, *notes = paragraph.replace("\n  ", " ").splitlines()
                if not self.notes:
                    self.notes = dict.fromkeys([layers, *notes])
            elif paragraph.startswith("Example:"):
                example = paragraph.removeprefix("Example:\n").strip().replace("\\", "\\\\")
                self.commands.append(f"For example:\n\n```\n{example}\n```\n")
            else:
                self.commands.append(escape(re.sub(r"\n +", "\n", paragraph.strip())) + "\n")

    def volume_options(self):
        yield escape("\n".join(self.notes)) + "\n"
        for owner, options in self.users.items():
            yield f"## For {owner}\n"
            everyone = list(dict.fromkeys(name for names in options.values() for name in names))
            for (name, value, meaning), users in options.items():
                others = [command for command in everyone if command not in users]
                if len(others) > len(users):
                    meaning += f". Only with {', '.join(users)}"
                elif others:
                    meaning += f". Not with {', '.join(others)}"
                yield entry(name, value, meaning)


def main():
    overview = ask()
    manual = Manual()
    for name in re.findall(r"^  (\S+)", overview.split("Commands:")[1].split("\n\n")[0], re.M):
        manual.add_command(name)
    statuses = re.findall(r"(\d)  (\S.*?)(?=  |$)", overview.split("Exit status:")[1], re.M)
    parts = {"SYNOPSIS": manual.synopses, "COMMANDS": manual.commands,
             "VOLUME_OPTIONS": manual.volume_options(),
             "EXIT_STATUS": [entry(status, "", meaning) for status, meaning in sorted(statuses)]}
    sys.stdout.write(re.sub(r"^@(\w+)@\n", lambda mark: "\n".join(parts[mark[1]]),
                            Path(sys.argv[2]).read_text(), flags=re.MULTILINE))


main()
