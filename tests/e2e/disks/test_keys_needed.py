"""A disk with several encrypted volumes derives only the keys that the command needs."""

from pathlib import Path

import pytest

from harness import MIB
from harness.disks import ext4, gpt, luks, physical_volume, save, scan
from harness.images import CHEAP_KDFS
from harness.luks import edit_metadata
from harness.refusal import MEMORY
from harness.tools import assert_same, noise

KEY = ["--key-file", "key"]


@pytest.fixture
def data(lamina):
    """What vg/home holds. The other volumes' keys need 2 TiB, so that deriving one is status 3."""
    contents = ext4("home")
    home = luks(lamina, contents)
    traps = []
    for name in "ab":
        lamina.run("create", name, "--stack", "luks", "--size", "1M", "--offset", 2048, *KEY,
                   *CHEAP_KDFS["argon2id"])
        with edit_metadata(name) as metadata:
            metadata["keyslots"]["0"]["kdf"]["memory"] = 2**31 - 1
        traps.append(Path(name).read_bytes())
    save(gpt(ext4("boot"), physical_volume(
        {"root": traps[0], "home": home, "plain": noise(MIB), "swap": traps[1]})))
    return contents


def test_reading_one_volume(lamina, data):
    uuid = scan(lamina, "disk")["vg/home"]["uuid"]
    for name in ["vg/home", f"UUID={uuid}"]:
        assert_same(lamina.run("read", "disk", *KEY, "--volume", name).stdout, data)
    for command in ["ls", "info", "check", "table", "scan"]:
        lamina.run(command, "disk", *KEY, "--volume", "vg/home")
    lamina.run("read", "disk", *KEY, "--volume", "vg/root", status=MEMORY)


def test_writing_one_volume(lamina, data):
    Path("new").write_bytes(noise(MIB))
    lamina.run("write", "disk", *KEY, "--volume", "vg/home", "--input", "new")
    assert_same(lamina.run("read", "disk", *KEY, "--volume", "vg/home").stdout, noise(MIB))


def test_volume_that_is_not_encrypted(lamina, data):
    assert_same(lamina.run("read", "disk", *KEY, "--volume", "vg/plain").stdout, noise(MIB))
    lamina.run("ls", "disk", *KEY, "--volume", "partition=1")
