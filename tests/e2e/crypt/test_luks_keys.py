"""`lamina key`, with cryptsetup as the judge."""

import contextlib
import json
import re
from pathlib import Path

import pytest

from harness import KIB, MIB, disks
from harness.containers import convert
from harness.faults import power_cuts
from harness.images import CHEAP_KDFS, make_luks
from harness.luks import add_key, cryptsetup, dump_metadata, edit_metadata, slot_opened
from harness.md import make_array
from harness.refusal import DENIED, IO, UNSUPPORTED, USAGE, refused
from harness.stores import NbdStore
from harness.terminal import Terminal
from harness.tools import assert_same, noise, patch, tool

CHEAP = CHEAP_KDFS["pbkdf2"]
NEW = ["--new-keyfile", "new", *CHEAP]
both_versions = pytest.mark.parametrize("version", ["luks1", "luks2"])


@pytest.fixture(autouse=True)
def new_key(lamina):
    Path("new").write_bytes(b"new\n\0key")


def small(version="luks2", **options):
    return make_luks(size_bytes=4 * KIB, type=version, key_bits=256, **options)


def key(lamina, *arguments, **options):
    return json.loads(lamina.run("key", *arguments, "--json", **options).text)


def slots(lamina, *arguments):
    return [slot["slot"] for slot in key(lamina, "list", *arguments)["keyslots"]]


def first_keyslot(image, version):
    start = 4 * KIB if version == "luks1" else 32 * KIB
    data = image.path.read_bytes()
    return {data[at:at + 512] for at in range(start, start + 32 * 4000, 512)}


def sectors(image):
    data = image.path.read_bytes()
    return {data[at:at + 512] for at in range(0, len(data), 512)}


@both_versions
def test_added_key_opens_the_same_data(lamina, version):
    image = small(version)
    before = lamina.contents(image)
    assert key(lamina, "add", *image.arguments, *NEW)["slot"] == 1
    assert (slot_opened(image.path, image.key_file), slot_opened(image.path, "new")) == (0, 1)
    assert lamina.run("key", "test", image.path, "--key-file", "new").text == \
        "the key opens keyslot 1\n"
    assert lamina.run("key", "list", image.path).text == \
        "keyslot 0: pbkdf2, 1000 iterations\nkeyslot 1: pbkdf2, 1000 iterations\n"
    assert_same(lamina.run("read", image.path, "--key-file", "new").stdout, before)


def test_options_of_add_mean_what_they_do_in_cryptsetup(lamina):
    image = small()
    Path("part").write_bytes(b"ew")
    lamina.run("key", "add", *image.arguments, "--key-slot", 9, "--new-keyfile", "new",
               *CHEAP_KDFS["argon2id"], "--pbkdf-parallel", 1, "--hash", "sha512")
    lamina.run("key", "add", *image.arguments, "--key-slot", 0, "--new-key-slot", 31, *NEW,
               "--new-keyfile-offset", 1, "--new-keyfile-size", 2)
    slot = dump_metadata(image)["keyslots"]["9"]
    assert slot["kdf"].items() >= {"type": "argon2id", "time": 4, "memory": 32, "cpus": 1}.items()
    assert slot["af"]["hash"] == "sha512"
    assert (slot_opened(image.path, "new"), slot_opened(image.path, "part")) == (9, 31)


def test_both_passphrases_can_be_lines_of_standard_input(lamina):
    image = small(passphrase=b"one")
    Path("two").write_text("two")
    lamina.run("key", "change", image.path, *CHEAP, input=b"one\ntwo\n")
    assert slot_opened(image.path, "two") == 0


@both_versions
def test_volume_key_adds_a_key_after_all_were_removed(lamina, version):
    image = small(version)
    cryptsetup("luksDump", image, *image.options, "--dump-volume-key", "--volume-key-file", "raw")
    refused(lamina, USAGE, "is the last", "key", "remove", *image.arguments)
    lamina.run("key", "remove", *image.arguments, "--force")
    assert slots(lamina, image.path) == []
    lamina.run("key", "add", image.path, "--volume-key-file", "raw", "--key-size", 256, *NEW)
    assert slot_opened(image.path, "new") == 0


@both_versions
@pytest.mark.parametrize("verb", ["change", "remove"])
def test_old_keyslot_is_overwritten(lamina, version, verb):
    image = small(version)
    other = add_key(image, b"other")
    old = first_keyslot(image, version)
    assert key(lamina, verb, *image.arguments, *(NEW if verb == "change" else []))["slot"] == 0
    assert not old & sectors(image)
    assert [slot_opened(image.path, file) for file in (image.key_file, other, "new")] == \
        [None, 1, 0 if verb == "change" else None]
    assert slots(lamina, image.path) == ([0, 1] if verb == "change" else [1])
    lamina.run("check", image.path, "--key-file", other)


def add_twins(lamina, image, count):
    for _ in range(count):
        lamina.run("key", "add", *image.arguments, "--new-keyfile", image.key_file, *CHEAP)


@both_versions
@pytest.mark.parametrize("verb", ["change", "remove"])
def test_passphrase_goes_from_every_keyslot_that_has_it(lamina, version, verb):
    image = small(version)
    other = add_key(image, b"other")
    add_twins(lamina, image, 2)
    if version == "luks2":
        cryptsetup("config", image, "--key-slot", 0, "--priority", "ignore")
    done = key(lamina, verb, *image.arguments, *(NEW if verb == "change" else []))
    first, twins = (0, [2, 3]) if version == "luks1" else (2, [0, 3])
    assert (done["slot"], done["also_removed"]) == (first, twins)
    assert set(slots(lamina, image.path)) == ({1, first} if verb == "change" else {1})
    assert [slot_opened(image.path, file) for file in (image.key_file, other, "new")] == \
        [None, 1, first if verb == "change" else None]


def test_one_passphrase_in_all_keyslots_is_the_last_key(lamina):
    image = small("luks1")
    add_twins(lamina, image, 7)
    refused(lamina, USAGE, "is the last", "key", "remove", *image.arguments)
    lamina.run("key", "remove", *image.arguments, "--key-slot", 7)
    assert "still opens keyslot 5" in lamina.run(
        "key", "change", *image.arguments, *NEW, "--key-slot", 6).stderr
    add_twins(lamina, image, 1)
    # The header is full, but the twins make room.
    assert "also removed keyslot 7" in lamina.run("key", "change", *image.arguments, *NEW).stderr
    assert slots(lamina, image.path) == [0, 6]


def test_passphrase_is_not_called_removed_while_a_keyslot_cannot_be_tried(lamina):
    image = small()
    add_key(image, b"other")
    add_twins(lamina, image, 1)
    with edit_metadata(image.path) as metadata:
        metadata["keyslots"]["2"]["area"]["encryption"] = "future-xts-plain64"
    refused(lamina, UNSUPPORTED, "--key-slot 0", "key", "remove", *image.arguments)
    lamina.run("key", "remove", *image.arguments, "--key-slot", 0)


@pytest.mark.parametrize("version, verb", [("luks1", "remove"), ("luks2", "change")])
def test_power_cut_among_twins_is_finished_by_the_same_command(lamina, sync_spy_library, version,
                                                               verb):
    image = small(version)
    add_twins(lamina, image, 1)
    if verb == "remove":
        lamina.run("key", "add", *image.arguments, *NEW)
    command = "key", verb, *image.arguments, *(NEW if verb == "change" else [])
    for state in set(map(bytes, power_cuts(lamina, sync_spy_library, image, *command))):
        image.path.write_bytes(state)
        assert lamina.run(*command, status=None).status in (0, DENIED)
        lamina.run("key", "test", *image.arguments, status=DENIED)
        lamina.run("key", "test", image.path, "--key-file", "new")


def test_what_is_not_known_is_kept(lamina):
    image = small(extra=["--label", "a", "--subsystem", "b"])
    add_key(image, b"other")
    add_key(image, b"unbound", "--unbound", "--key-size", 256)
    with edit_metadata(image.path) as metadata:
        metadata["future"] = {"a": [1.5, None, "é/"]}
        metadata["config"]["flags"] = ["allow-discards", "future"]
        metadata["tokens"]["3"] = {"type": "future", "keyslots": ["0", "1"], "more": 2 ** 40}
        metadata["keyslots"]["0"] |= {"priority": 2, "future": None}
        metadata["keyslots"]["0"]["area"]["future"] = 1
    lamina.run("key", "change", *image.arguments, "--new-keyfile", "new", *CHEAP_KDFS["argon2i"])
    for slot in 1, 2:
        lamina.run("key", "remove", image.path, "--key-file", "new", "--key-slot", slot)
    after = dump_metadata(image)
    slot, = after.pop("keyslots").values()
    assert (slot["priority"], slot["future"], slot["area"]["future"]) == (2, None, 1)
    assert set(slot["kdf"]) == {"type", "time", "memory", "cpus", "salt"}
    del metadata["keyslots"], metadata["digests"]["1"]
    metadata["tokens"]["3"]["keyslots"] = metadata["digests"]["0"]["keyslots"] = ["0"]
    assert after == metadata
    assert re.search(r"Label:\s+a\nSubsystem:\s+b\n", cryptsetup("luksDump", image).stdout)


@both_versions
def test_recovery_key_is_in_the_form_of_systemd(lamina, version):
    image = small(version)
    text = lamina.run("key", "add", *image.arguments, "--recovery-key").text
    assert re.fullmatch(r"([cbdefghijklnrtuv]{8}-){7}[cbdefghijklnrtuv]{8}", text)
    Path("recovery").write_text(text)
    assert slot_opened(image.path, "recovery") == 1
    assert key(lamina, "add", *image.arguments, "--recovery-key")["recovery_key"] != text
    with Terminal(lamina, "key", "add", *image.arguments, "--recovery-key") as terminal:
        assert terminal.wait() == 0 and re.match(r"[a-v-]{71}\r\n", terminal.shown)
    if version == "luks2":
        assert re.search(r"1 recovery", tool("systemd-cryptenroll", image.path).stdout)
        assert key(lamina, "list", image.path)["tokens"][0] == \
            {"token": 0, "type": "systemd-recovery", "keyslots": [1]}
        assert re.search(r"type: +systemd-recovery\n +keyslots: +1\n",
                         lamina.run("info", image.path).text)
    with open("/dev/full", "wb") as full:
        assert "new key to standard output: No space" in lamina.run(
            "key", "add", *image.arguments, "--recovery-key", stdout=full, status=IO).stderr


def test_keyslots_that_open_nothing_do_not_excuse_removing_the_last(lamina):
    image = small()
    add_key(image, b"wiped")
    add_key(image, b"unbound", "--unbound", "--key-size", 256)
    patch(image.path, int(dump_metadata(image)["keyslots"]["1"]["area"]["offset"]), bytes(512))
    refused(lamina, USAGE, "is the last", "key", "remove", *image.arguments, "--key-slot", 0)


@pytest.mark.parametrize("version", ["luks1", "luks2"])
def test_change_in_a_full_header_needs_force(lamina, version):
    image = small(version, extra=["--luks2-keyslots-size", "128K"] if version == "luks2" else [])
    for _ in range(7 if version == "luks1" else 0):
        lamina.run("key", "add", *image.arguments, "--recovery-key")
    refused(lamina, USAGE, "in use" if version == "luks1" else "no room", "key", "add",
            *image.arguments, *NEW)
    refused(lamina, USAGE, "power cut", "key", "change", *image.arguments, *NEW)
    lamina.run("key", "change", *image.arguments, *NEW, "--force")
    assert (slot_opened(image.path, image.key_file), slot_opened(image.path, "new")) == (None, 0)


def test_refusals_change_nothing(lamina):
    image = small("luks1")
    Path("blank").write_text("\n")
    for status, cause, words in [
        (DENIED, "wrong passphrase", "test --key-file new"),
        (DENIED, "wrong passphrase", "add --key-file new --recovery-key"),
        (DENIED, "wrong passphrase", "remove --key-file new --key-slot 0 --force"),
        (USAGE, "in use", "add --key-slot 0 --recovery-key"),
        (USAGE, "0 to 7", "add --new-key-slot 8 --recovery-key"),
        (USAGE, "is empty", "remove --key-slot 3"),
        (USAGE, "not both", "add --recovery-key --new-keyfile new"),
        (USAGE, "--force-password", "add --new-keyfile blank"),
        (USAGE, "--new-keyfile-size is 99", "change --new-keyfile new --new-keyfile-size 99"),
        (USAGE, "only --pbkdf pbkdf2", "add --new-keyfile new --pbkdf argon2id"),
        (USAGE, "header's hash", "add --new-keyfile new --hash sha512"),
        (USAGE, "only when adding", "remove --new-keyfile new"),
        (USAGE, "--read-only", "remove --read-only"),
        (USAGE, "unknown command 'key erase'", "erase"),
    ]:
        verb, *rest = words.split()
        right_key = [] if "--key-file" in rest else image.options
        refused(lamina, status, cause, "key", verb, image.path, *right_key, *rest, input=b"")
    refused(lamina, USAGE, "say what to do", "key")
    refused(lamina, UNSUPPORTED, "no LUKS header", "key", "list", "new")
    tool("gzip", image.path)
    assert slots(lamina, "disk.luks.gz") == [0]
    refused(lamina, DENIED, "compressed", "key", "remove", "disk.luks.gz", *image.options)


def test_keys_are_tested_but_not_changed_during_a_reencryption(lamina):
    image = small()
    cryptsetup("reencrypt", image, *image.options, *CHEAP, "--init-only",
               "--force-offline-reencrypt")
    lamina.run("key", "test", *image.arguments)
    assert key(lamina, "test", *image.arguments, "--key-slot", 1)["slot"] == 1
    refused(lamina, UNSUPPORTED, "reencryption", "key", "add", *image.arguments, *NEW)


def test_key_of_a_volume_with_integrity_is_longer_than_its_ciphers(lamina):
    image = small()
    other = add_key(image, b"other", "--unbound", "--key-size", 768)
    with edit_metadata(image.path) as metadata:
        metadata["segments"]["0"]["integrity"] = {
            "type": "hmac(sha256)", "journal_encryption": "none", "journal_integrity": "none"}
        metadata["digests"] = {"0": metadata["digests"]["1"] | {"segments": ["0"]}}
        del metadata["keyslots"]["0"]
    lamina.run("key", "add", image.path, "--key-file", other, *NEW)
    assert slot_opened(image.path, "new") == 0


def test_cipher_that_cryptsetup_needs_the_kernel_for(lamina):
    Path("key").write_text("key")
    lamina.run("create", "disk", "--size", "4K", "--type", "luks1", "--key-file", "key",
               "--cipher", "serpent-xts-plain64", *CHEAP)
    lamina.run("key", "change", "disk", "--key-file", "key", *NEW)
    lamina.run("check", "disk", "--key-file", "new")


def test_detached_header_is_changed_and_the_image_only_read(lamina):
    image = small(header="header")
    image.path.chmod(0o400)
    lamina.run("key", "add", *image.arguments, *NEW)
    lamina.run("key", "remove", "header", "--key-file", image.key_file)
    assert slots(lamina, image.path, "--header", "header") == [1]
    assert slot_opened(image.path, "new", "--header", "header") == 1


@pytest.mark.parametrize("where", [[], ["--volume", "partition=1"]])
def test_removing_a_key_twice_spares_the_other_key_files(lamina, where):
    volume = disks.luks(lamina, bytes(MIB), "mine")
    disk = [disks.save(disks.gpt(volume) if where else volume), *where]
    for name in "guest", "spare":
        lamina.run("key", "add", *disk, "--key-file", "mine", *CHEAP, "--new-keyfile",
                   disks.save(name.encode(), name))
    for status in 0, DENIED:
        lamina.run("key", "remove", *disk, "--key-file", "mine", "--key-file", "guest",
                   status=status)
    assert slots(lamina, *disk) == [0, 2]


@pytest.mark.parametrize("store", ["file", "qcow2", "nbd"])
def test_header_inside_lvm_inside_luks_inside_a_partition(lamina, store):
    data = noise(MIB - 4 * KIB)
    inner = disks.luks(lamina, data, "inner").ljust(3 * MIB, b"\0")
    group = disks.physical_volume({"secret": inner, "open": bytes(MIB)})
    disk = disks.save(disks.gpt(disks.luks(lamina, bytes(MIB), "spare"),
                                disks.luks(lamina, group, "outer")))
    with contextlib.ExitStack() as cleanup:
        if store == "qcow2":
            disk = convert(disk, "disk.qcow2")
        elif store == "nbd":
            disk = NbdStore(cleanup).add(Path(disk).read_bytes()).name
        keys = ["--key-file", "outer", "--key-file", "inner"]
        stack = ("qcow2," if store == "qcow2" else "") + "partition=2,luks,lvm=vg/secret,luks"
        lamina.run("key", "add", disk, "--volume", "vg/secret", *keys, "--key-slot", 5, *NEW)
        lamina.run("key", "remove", disk, "--stack", stack, "--luks.key-file", "outer",
                   "--luks.key-file", "new", "--key-slot", 0)
        assert slots(lamina, disk, "--volume", "vg/secret", "--key-file", "outer") == [5]
        # A volume that holds no LUKS stands for the one that it lies in.
        lamina.run("key", "add", disk, "--volume", "vg/open", "--new-keyfile", "spare", *CHEAP,
                   input=b"outer\n")
        assert slots(lamina, disk, "--volume", "partition=2") == [0, 1]
        assert slots(lamina, disk, "--volume", "partition=1") == [0]
        assert_same(lamina.run("read", disk, "--volume", "vg/secret", "--key-file", "spare",
                               "--key-file", "new").stdout[:len(data)], data)


def test_header_in_a_mirror_changes_in_all_members_or_in_none(lamina):
    data = small().path.read_bytes().ljust(3 * MIB, b"\0")
    paths = make_array(1, 2, member_bytes=len(data), data=data, version="1.0").arguments[:2]
    old = ["--key-file", "disk.luks.key"]
    refused(lamina, USAGE, "member", "key", "add", paths[0], *old, *NEW)
    lamina.run("key", "add", *paths, "--stack", "md,luks", *old, *NEW)
    lamina.run("key", "remove", *paths, "--volume", "md=data", *old)
    assert [slots(lamina, path) for path in paths] == [[1], [1]]


@both_versions
@pytest.mark.parametrize("verb", ["add", "change", "remove"])
def test_power_cut_leaves_the_old_key_or_the_new(lamina, sync_spy_library, version, verb):
    """The keyslot is number 6, whose fields in LUKS1 lie in two sectors."""
    image = small(version, extra=["--key-slot", 0 if verb == "add" else 6])
    if verb == "remove":
        cryptsetup("luksAddKey", image, "new", *image.options, *CHEAP)
    states = list(power_cuts(lamina, sync_spy_library, image, "key", verb, *image.arguments,
                             "--key-slot", 6, *([] if verb == "remove" else NEW)))
    keys = {"add": [image.key_file], "change": ["new", image.key_file], "remove": ["new"]}[verb]
    assert len(states) > 4
    for state in states:
        image.path.write_bytes(state)
        opening = next(file for file in keys if not lamina.run(
            "key", "test", image.path, "--key-file", file, status=None).status)
        assert slot_opened(image.path, opening) is not None
