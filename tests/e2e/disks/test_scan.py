"""lamina scan: what it shows of a disk, and that each name and stack opens what it says."""

from pathlib import Path

import pytest

from harness import MIB
from harness.disks import ext4, gpt, luks, physical_volume, physical_volumes, save, scan
from harness.faults import forbid_io_uring
from harness.refusal import DAMAGED
from harness.terminal import Terminal
from harness.tools import assert_same, noise, require, sha256

KEY = ["--key-file", "key"]


@pytest.fixture
def laptop(lamina):
    contents = {"partition=1": ext4("boot"), "vg/root": ext4("root"), "vg/swap": noise(MIB)}
    group = physical_volume({"root": contents["vg/root"], "swap": contents["vg/swap"]})
    save(gpt(contents["partition=1"], luks(lamina, group)))
    return contents


def test_tree(lamina, laptop):
    assert [line.rstrip() for line in lamina.run("scan", "disk", *KEY).text.splitlines()] == [
        "NAME           TYPE            SIZE  LABEL  PARTTYPE       OPENS WITH",
        "disk           gpt          8.0 MiB",
        "├─partition=1  ext4         1.0 MiB  boot   linux-generic  --volume partition=1",
        "└─partition=2  crypto_LUKS  5.0 MiB         linux-generic",
        "  └─luks       LVM2_member  3.0 MiB",
        "    ├─vg/root  ext4         1.0 MiB  root                  --volume vg/root",
        "    └─vg/swap               1.0 MiB                        --volume vg/swap"]


def test_each_name_and_stack_opens_its_volume(lamina, laptop):
    before = sha256("disk")
    volumes = scan(lamina, "disk", *KEY)
    assert volumes["vg/root"]["parents"] == ["partition=2,luks"]
    assert volumes["vg/root"]["stack"] == "partition=2,luks,lvm=vg/root"
    for name, data in laptop.items():
        key = KEY if "luks" in volumes[name]["stack"] else []
        assert (volumes[name]["size_bytes"], volumes[name]["writable"]) == (MIB, True)
        assert_same(lamina.run("read", "disk", *KEY, "--volume", name).stdout, data)
        assert_same(lamina.run("read", "disk", *key, "--stack", volumes[name]["stack"]).stdout,
                    data)
    assert sha256("disk") == before


@pytest.mark.parametrize("key, problem", [([], "locked"), (["--key-file", "disk.key"], "wrong")])
def test_what_is_locked_hides_nothing_else(lamina, laptop, key, problem):
    Path("disk.key").write_text("another")
    volumes = scan(lamina, "disk", *key)
    assert list(volumes) == ["disk", "partition=1", "partition=2"]
    assert problem in volumes["partition=2"]["problem"]
    assert volumes["partition=1"]["problem"] is None


def test_passphrase_is_asked_for_once(lamina):
    save(gpt(luks(lamina, ext4("one")), luks(lamina, ext4("two"))))
    with Terminal(lamina, "scan", "disk") as terminal:
        terminal.answer("assphrase", b"key")
        assert terminal.wait() == 0
        assert terminal.shown.count("assphrase") == 1
        assert " one " in terminal.shown and " two " in terminal.shown


def test_each_key_is_tried_on_each_layer(lamina):
    save(gpt(luks(lamina, luks(lamina, ext4("inner"), "a"), "b"), luks(lamina, ext4("other"), "a")))
    volumes = scan(lamina, "disk", "--key-file", "a", "--key-file", "b")
    assert volumes["partition=1,luks,luks"]["label"] == "inner"
    assert volumes["partition=2,luks"]["label"] == "other"


def test_damage_hides_nothing_else(lamina):
    broken_group = bytearray(physical_volume({"root": ext4("lost")}))
    broken_group[4096:8192] = noise(4096)
    broken_luks = bytearray(luks(lamina, ext4("lost")))
    broken_luks[8:208] = noise(200)
    save(gpt(broken_group, broken_luks, ext4("sound")))
    volumes = scan(lamina, "disk", *KEY)
    assert volumes["partition=1"]["problem"] and volumes["partition=2"]["problem"]
    assert volumes["partition=3"]["label"] == "sound"


@pytest.mark.unsanitized
def test_check_reports_a_further_image_that_fails_its_hosts_checksums(lamina):
    """Its first read, which looks for a container, succeeds."""
    images = save(gpt(ext4("sound")), "one"), save(gpt(ext4("lost")), "two")
    reads = "pread64,preadv,preadv2"
    wrapper = [require("strace"), "-fqq", "-o", "calls", "-P", Path("two").resolve(),
               "-e", f"trace={reads}", "-e", f"inject={reads}:error=EBADMSG:when=2+",
               *forbid_io_uring("refuse")]
    assert "raw" in lamina.run("check", *images, "--threads", 1, wrapper=wrapper,
                               status=DAMAGED).text


def test_group_across_disks_and_with_one_missing(lamina):
    first, second = physical_volumes({"a": ext4("a"), "b": ext4("b")}, count=2)
    save(gpt(luks(lamina, second)), "one")
    save(gpt(ext4("boot"), first), "two")
    volumes = scan(lamina, "one", "two", *KEY)
    assert sorted(volumes["vg/b"]["parents"]) == ["one,partition=1,luks", "partition=2"]
    assert (volumes["vg/b"]["label"], volumes["vg/b"]["stack"]) == ("b", None)
    volumes = scan(lamina, "two")
    assert volumes["vg/a"]["label"] == "a" and "missing" in volumes["vg/b"]["problem"]


def test_text_from_the_image_stays_text(lamina):
    save(gpt(ext4("a\x1b[2J\nb")))
    assert scan(lamina, "disk")["partition=1"]["label"] == "a\x1b[2J\nb"
    shown = lamina.run("scan", "disk").text
    assert "\x1b" not in shown and len(shown.splitlines()) == 3


def test_nesting_is_bounded(lamina):
    data = ext4("deep")
    for depth in range(9):
        data = physical_volume({"lv": data}, name=f"vg{depth}")
    volumes = scan(lamina, save(data))
    assert len(volumes) == 9 and "limit is 8" in volumes["vg1/lv"]["problem"]


def test_nesting_beyond_the_limit_hides_no_other_group(lamina):
    data = physical_volume({"lv": ext4("deep")}, name="vg0", seed=1)
    for depth in range(1, 8):
        data = physical_volume({"lv": data}, name=f"vg{depth}", seed=depth + 1)
    save(gpt(data, luks(lamina, physical_volume({"root": ext4("root")}))))
    volumes = scan(lamina, "disk", *KEY)
    assert "limit is 8" in volumes["vg1/lv"]["problem"] and volumes["vg/root"]["label"] == "root"


@pytest.mark.parametrize("count", [1, 2])
def test_damaged_member_is_shown_beside_another_group(lamina, count):
    broken = bytearray(physical_volume({"root": ext4("lost")}, name="lost", seed=1))
    broken[4096:8192] = noise(4096)
    other = physical_volumes({"root": ext4("root"), "b": bytes(MIB)}, count=count)[0]
    volumes = scan(lamina, save(gpt(broken, other)))
    assert volumes["partition=1"]["problem"] and volumes["vg/root"]["label"] == "root"


@pytest.mark.parametrize("start", [["--volume", "vg/vm"], ["--volume", "LABEL=guest"],
                                   ["--stack", "partition=2,lvm=vg/vm"]])
def test_options_that_are_shown_open_the_same_volume_from_any_start(lamina, start):
    guest = ext4("guest")
    save(gpt(ext4("host"), physical_volume({"vm": gpt(guest)})))
    shown = lamina.run("scan", "disk", *start).text.splitlines()[-1]
    assert_same(lamina.run("read", "disk", *shown[shown.index("--"):].split()).stdout, guest)
