"""What one guest puts in its volume costs a search only so much, and hides no other volume."""

import struct

import pytest

from harness import KIB, MIB, lvm
from harness.disks import ext4, gpt, luks, physical_volume, save, scan, scratch_file
from harness.images import make_luks
from harness.luks import edit_metadata
from harness.refusal import MEMORY
from harness.tools import require

KEY = ["--key-file", "key"]
ENABLED = 0x00AC71F3


def with_keyslots(volume, iterations):
    """A LUKS1 volume that claims those further keyslots, by their numbers."""
    volume = bytearray(volume)
    for slot, count in iterations.items():
        struct.pack_into(">II", volume, 208 + 48 * slot, ENABLED, count)
    return bytes(volume)


def test_slow_keys_are_bounded_in_all(lamina):
    """Keyslot 0 opens at once. The others, which halve, count though they are never finished."""
    contents = ext4("root")
    volume = luks(lamina, contents)
    costs = [2**28 - 2**14] * 5 + [2**power for power in range(27, 4, -1) for _ in range(2)]
    greedy = [with_keyslots(volume, dict(enumerate(costs[at:at + 7], 1)))
              for at in range(0, len(costs), 7)]
    guest = gpt(*greedy, with_keyslots(volume, {0: 2**27}), with_keyslots(volume, {0: 2**32 - 1}))
    save(gpt(physical_volume({"a": guest, "b": gpt(volume)})))
    volumes = scan(lamina, "disk", *KEY)
    assert "too many keys" in volumes[f"partition={len(greedy) + 1}"]["problem"]
    assert "too long" in volumes[f"partition={len(greedy) + 2}"]["problem"]
    assert [each["label"] for name, each in volumes.items() if "vg/b," in name] == [None, "root"]


@pytest.mark.unsanitized
@pytest.mark.parametrize("passes, problem", [(4, "Argon2 needs"), (4000, "too long")])
def test_key_that_is_out_of_reach_hides_no_other_volume(lamina, passes, problem):
    """A volume that is named may take any time, so only the lack of memory stops that."""
    image = make_luks(size_bytes=4 * KIB, pbkdf="argon2id")
    with edit_metadata(image.path) as metadata:
        metadata["keyslots"]["0"]["kdf"].update(memory=4 * MIB, time=passes)
    save(gpt(image.path.read_bytes(), luks(lamina, ext4("root"))))
    wrapper = [require("prlimit"), f"--as={2**31}"]
    shown = lamina.run("scan", "disk", *KEY, wrapper=wrapper).text
    assert problem in shown and "root" in shown
    assert "Argon2 needs" in lamina.run("read", "disk", "--volume", "partition=1", *KEY,
                                        wrapper=wrapper, status=MEMORY).stderr


def crowded_group(name, count, seed):
    """The volumes all have the same extent, so none of them opens."""
    group = lvm.Group(name, seed=seed)
    pv = group.add_pv(scratch_file(), 1, area_bytes=8 * MIB - 4 * KIB)
    for number in range(count):
        group.add_volume(f"v{number}", lvm.linear(pv, 0, 1))
    group.write()
    return pv.path.read_bytes()


@pytest.mark.unsanitized
def test_guest_with_too_many_volumes_hides_no_other(lamina):
    """Its first group takes its own share and nearly all that is common."""
    left = (16384 - 3) // 2 - 2
    guest = gpt(crowded_group("first", 16384 + left // 2 - 1, 1), crowded_group("next", 4200, 2))
    other = gpt(luks(lamina, physical_volume({"a": ext4("a"), "b": ext4("b")},
                                             name="inner", seed=3)))
    save(gpt(physical_volume({"guest": guest, "other": other}, name="host")))
    volumes = scan(lamina, "disk", *KEY)
    assert "first/v0" in volumes
    assert "too many volumes" in volumes["partition=2"]["problem"]
    assert (volumes["inner/a"]["label"], volumes["inner/b"]["label"]) == ("a", "b")
