"""The commands that the manual shows, and the disk that its examples are about."""

import re
import textwrap
from pathlib import Path

from . import KIB, MIB, disks
from .tools import noise, tool

FSTAB = "/dev/vg/root / ext4 defaults 0 1\n"


def commands_by_section(page):
    """The indented blocks under each heading. Fenced blocks are output, or only patterns."""
    sections = re.sub(r"(?s)```.*?```", "", page.read_text()).split("\n## ")[1:]
    return {section.partition("\n")[0]:
            [textwrap.dedent(block) for block in re.findall(r"(?m)(?:^    .*\n)+", section)]
            for section in sections}


def follow(lamina, commands, **env):
    """The wrapper runs the commands in place of the program, whose path is its first argument."""
    script = f'PATH=$(dirname "$1"):$PATH:/usr/sbin\n{commands}'
    return lamina.run(wrapper=["bash", "-euo", "pipefail", "-c", script, "manual"], env=env)


def make_laptop(lamina):
    """Makes laptop.qcow2. Its root volume is the file `root`, made from the folder `tree`."""
    for name, contents in ("etc/fstab", FSTAB.encode()), ("home/hello", noise(160 * KIB)):
        Path("tree", name).parent.mkdir(parents=True)
        Path("tree", name).write_bytes(contents)
    tool("mke2fs", "-q", "-t", "ext4", "-d", "tree", "root", "4M")
    group = disks.physical_volume({"root": Path("root").read_bytes(), "swap": bytes(MIB)})
    disks.save(disks.gpt(disks.ext4("boot"), disks.luks(lamina, group)), "laptop.raw")
    tool("qemu-img", "convert", "-f", "raw", "-O", "qcow2", "laptop.raw", "laptop.qcow2")
