"""--volume: which volume a name picks, and when it is refused."""

from pathlib import Path

import pytest

from harness import MIB
from harness.disks import ext4, gpt, luks, physical_volume, physical_volumes, save, scan
from harness.md import make_array
from harness.refusal import DAMAGED, DENIED, UNSUPPORTED, USAGE
from harness.terminal import Terminal
from harness.tools import assert_same, noise, sha256

KEY = ["--key-file", "key"]


def read(lamina, name, *words, **options):
    return lamina.run("read", "disk", "--volume", name, *words, **options)


def test_every_kind_of_name(lamina):
    data = ext4("my data")
    save(gpt(ext4("boot"), luks(lamina, data)))
    volumes = scan(lamina, "disk", *KEY)
    outer, inner = volumes["partition=2"], volumes["partition=2,luks"]
    for name in ["partition=2", "partition=2,luks", "disk,partition=2", "LABEL=my data",
                 'label="my data"', "PARTLABEL=part2", f"PARTUUID={outer['partition_uuid']}",
                 f"UUID={outer['uuid']}", f"UUID={inner['uuid'].upper()}"]:
        assert_same(read(lamina, name, *KEY).stdout, data)


def test_missing_volume_names_the_likely_cause(lamina):
    save(gpt(ext4("boot"), luks(lamina, physical_volume({"root": ext4("root")}))))
    Path("wrong").write_text("wrong")
    assert "lamina scan" in read(lamina, "vg/home", *KEY, status=UNSUPPORTED).stderr
    assert "wrong passphrase" in read(lamina, "vg/root", "--key-file", "wrong",
                                      status=DENIED).stderr
    assert "lamina scan" in lamina.run("read", "disk", status=UNSUPPORTED).stderr


def test_ambiguous_name_lists_both(lamina):
    one, two = ext4("same"), ext4("same")
    save(gpt(physical_volume({"root": one}), physical_volume({"root": two}, seed=1)))
    names = [name for name, volume in scan(lamina, "disk").items() if volume["label"] == "same"]
    message = read(lamina, "LABEL=same", status=USAGE).stderr
    assert len(names) == 2 and all(name in message for name in names)
    message = read(lamina, "vg/root", status=USAGE).stderr
    assert all(name in message for name in names)
    assert {read(lamina, name).stdout for name in names} == {one, two}


def test_same_partition_on_two_disks(lamina):
    data = ext4("b")
    images = save(gpt(ext4("a")), "a"), save(gpt(data), "b")
    message = lamina.run("read", *images, "--volume", "partition=1", status=USAGE).stderr
    assert "'a,partition=1', 'b,partition=1'" in message
    assert_same(lamina.run("read", *images, "--volume", "b,partition=1").stdout, data)


def test_guest_takes_no_name_from_its_host(lamina):
    host, guest = ext4("host"), ext4("guest")
    save(physical_volume({"guest": gpt(physical_volume({"root": guest}, seed=1)), "root": host}))
    assert_same(read(lamina, "vg/root").stdout, host)
    name, = [name for name, volume in scan(lamina, "disk").items() if volume["label"] == "guest"]
    assert_same(read(lamina, name).stdout, guest)


def test_guest_supplies_no_member_to_its_host(lamina):
    """The second PV is missing, and a copy of it lies inside a volume of the first."""
    sizes = {"guest": bytes(4 * MIB), "data": bytes(MIB)}
    first, second = physical_volumes(sizes, count=2)
    save(first)
    Path("forged").write_bytes(second[:4 * MIB])
    lamina.run("write", "disk", "--volume", "vg/guest", "--input", "forged")
    assert "missing" in read(lamina, "vg/data", status=UNSUPPORTED).stderr


def test_write_goes_to_the_volume_alone(lamina):
    boot, other = ext4("boot"), noise(MIB, 1)
    save(gpt(boot, luks(lamina, physical_volume({"data": bytes(MIB), "other": other}))))
    Path("new").write_bytes(noise(MIB))
    lamina.run("write", "disk", *KEY, "--volume", "vg/data", "--input", "new")
    assert_same(lamina.run("read", "disk", *KEY, "--stack", "partition=2,luks,lvm=vg/data").stdout,
                noise(MIB))
    assert_same(read(lamina, "vg/other", *KEY).stdout, other)
    assert_same(read(lamina, "partition=1").stdout, boot)


def test_writer_enters_no_layer_that_was_not_called_for(lamina):
    save(gpt(luks(lamina, bytes(MIB)), bytes(MIB)))
    Path("new").write_bytes(noise(MIB))
    before = sha256("disk")
    message = lamina.run("write", "disk", "--volume", "partition=1", "--input", "new",
                         status=USAGE).stderr
    assert "--stack partition=1,luks for" in message and "--stack partition=1 for" in message
    message = lamina.run("write", "disk", *KEY, "--volume", "partition=2", "--input", "new",
                         status=USAGE).stderr
    assert "not encrypted" in message and sha256("disk") == before
    lamina.run("write", "disk", *KEY, "--volume", "partition=1", "--input", "new")
    assert_same(read(lamina, "partition=1", *KEY).stdout, noise(MIB))


def test_stack_lies_below_the_volume(lamina):
    data = ext4("root")
    save(bytes(MIB) + physical_volume({"root": data}))
    assert_same(read(lamina, "vg/root", "--stack", "offset=1M").stdout, data)


def test_verity_options_are_for_the_volume(lamina):
    data = ext4("root")
    verity = ["--hash-device", "hash", "--root-hash-file", "root"]
    lamina.run("create", save(data, "data"), "--stack", "verity", *verity)
    save(gpt(ext4("other"), data))
    assert_same(read(lamina, "LABEL=root", *verity).stdout, data)
    read(lamina, "LABEL=other", *verity, status=DAMAGED)


@pytest.mark.parametrize("command", [["ls"], ["read", "--volume", "LABEL=root"]])
def test_table_that_does_not_open_is_reported_whatever_layer_is_called_for(lamina, command):
    Path("table").write_text("0 8 linear absent 0\n")
    result = lamina.run(*command, "--table", "table", "--type", "luks1", status=UNSUPPORTED)
    assert "cannot open absent" in result.stderr


@pytest.mark.parametrize("command", ["info", "check", "table"])
def test_other_commands_take_it(lamina, command):
    save(gpt(ext4("boot"), luks(lamina, physical_volume({"root": ext4("root")}))))
    by_stack = lamina.run(command, "disk", *KEY, "--stack", "partition=2,luks,lvm=vg/root")
    assert lamina.run(command, "disk", *KEY, "--volume", "vg/root").text == by_stack.text


def test_guest_takes_no_longer_name_from_its_host(lamina):
    host, guest = ext4("host"), ext4("guest")
    inner = luks(lamina, gpt(bytes(MIB), luks(lamina, guest)))
    save(gpt(inner, luks(lamina, host)))
    assert_same(read(lamina, "partition=2,luks", *KEY).stdout, host)
    assert_same(read(lamina, "partition=1,luks,partition=2,luks", *KEY).stdout, guest)
    save(gpt(inner, host))
    assert "no volume" in read(lamina, "partition=2,luks", *KEY, status=UNSUPPORTED).stderr


@pytest.mark.parametrize("name", ["a,partition=1", "a", "b"])
def test_naming_one_member_opens_the_whole_array(lamina, name):
    """Only the other member shows that the first is stale."""
    array = make_array(1, 2, member_bytes=MIB)
    array.members[0].spoil(events=5)
    for member, image in zip(array.members, "ab"):
        data = Path(member.path).read_bytes()
        save(gpt(data) if "," in name else data, image)
    assert_same(lamina.run("read", "a", "b", "--volume", name).stdout, array.data)


def test_name_in_a_group_that_lacks_members_is_still_a_rival(lamina):
    partial = physical_volumes({"root": ext4("a"), "b": bytes(MIB)}, count=2, seed=1)[0]
    save(gpt(physical_volume({"root": ext4("b")}), partial))
    assert "several" in read(lamina, "vg/root", status=USAGE).stderr


def test_only_the_named_volume_is_asked_about(lamina):
    data = ext4("mine")
    save(gpt(luks(lamina, ext4("other"), "other"), luks(lamina, data)))
    with Terminal(lamina, "read", "disk", "--volume", "partition=2", "--output", "out") as terminal:
        terminal.answer("assphrase", b"key")
        assert terminal.wait() == 0 and terminal.shown.count("assphrase") == 1
    assert_same(Path("out").read_bytes(), data)
