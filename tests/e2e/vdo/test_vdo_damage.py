"""Damaged VDO volumes: what `read` refuses, `check` finds, and `read --salvage` saves."""

import contextlib
import itertools
import json
import os
import random
import re
import struct
from pathlib import Path

import pytest

from harness import MIB
from harness.stores import NbdStore
from harness.tools import IS_THOROUGH, assert_same, noise, require_module
from harness.vdo import (BLOCK, DATA, FRAGMENT_LBNS, SLOTS, SMALL_BLOCKS, TREES, WHOLE_LBNS,
                         make_vdo, unpack, usual_workload, whole_block)

pytestmark = pytest.mark.untrusted

SECOND_LEAF = set(range(SLOTS, 2 * SLOTS))


@pytest.fixture
def volume():
    return unpack(DATA / "small-clean.tar.xz")


def blocks_of(ranges):
    return {lbn for offset, length in ranges
            for lbn in range(offset // BLOCK, (offset + length) // BLOCK)}


def findings(lamina, volume):
    return json.loads(lamina.run("check", volume.path, "--json", status=6).text)["findings"]


def blocks_blamed_on(found, *parts):
    return blocks_of((each["offset_bytes"], each["length_bytes"]) for each in found
                     if each["part"] in parts and each["length_bytes"])


def listed_losses(result):
    return [(int(offset), int(length)) for length, offset
            in re.findall(r"unreadable: (\d+) bytes at offset (\d+)", result.stderr)]


def contents_without(lbns):
    contents = usual_workload().contents
    for lbn in lbns:
        contents[lbn * BLOCK:(lbn + 1) * BLOCK] = bytes(BLOCK)
    return contents


def with_mapping(state, pbn):
    def damage(volume):
        volume.set_entry(*volume.path_to(5)[-1], state, pbn(volume))
        return {5}
    return damage


def with_compressed_block(offset, data, is_lost=lambda state: True):
    def damage(volume):
        _, pbn = volume.mapping(FRAGMENT_LBNS[0])
        volume.patch(pbn, offset, data)
        return {lbn for lbn in FRAGMENT_LBNS
                if (mapping := volume.mapping(lbn))[1] == pbn and is_lost(mapping[0])}
    return damage


def with_misplaced_page(level):
    def damage(volume):
        volume.patch(volume.path_to(SLOTS)[level][0], 16, b"\xee\xee")
        return SECOND_LEAF
    return damage


def with_link(level, state, pbn):
    def damage(volume):
        volume.set_entry(*volume.path_to(SLOTS)[level], state, pbn(volume))
        return SECOND_LEAF
    return damage


# Each damages a volume, and returns the logical blocks that can no longer be read.
DAMAGE = {
    "mapping past the end": with_mapping(1, lambda volume: (1 << 36) - 1),
    "mapping into the counts": with_mapping(1, lambda volume: volume.counts_pbn(0)),
    "unmapped with a block": with_mapping(0, lambda volume: volume.slabs_pbn),
    "fragment with no block": with_mapping(2, lambda volume: 0),
    "fragment of a whole block": with_mapping(2, lambda volume: volume.mapping(6)[1]),
    "compressed block's version": with_compressed_block(0, b"\2"),
    "fragment sizes": with_compressed_block(8, b"\xff\xff"),
    "one fragment": with_compressed_block(36, b"\x0f\xff\xff", lambda state: state == 2),
    "misplaced root": with_misplaced_page(0),
    "misplaced leaf": with_misplaced_page(4),
    "link out of the slabs": with_link(0, 1, lambda volume: volume.summary_pbn),
    "link to a fragment": with_link(3, 2, lambda volume: volume.slabs_pbn),
    "link to nothing": with_link(2, 1, lambda volume: 0),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_costs_only_the_blocks_it_affects(lamina, volume, kind):
    lost = DAMAGE[kind](volume)
    lamina.run("read", volume.path, "--output", "copy", status=6)
    assert not Path("copy").exists()
    assert blocks_blamed_on(findings(lamina, volume), "map", "data") == lost

    result = lamina.run("read", volume.path, "--salvage", "--output", "copy", status=6)
    assert blocks_of(listed_losses(result)) == lost
    assert_same(Path("copy").read_bytes(), contents_without(lost))


def test_salvage_to_a_pipe_joins_neighbouring_losses(lamina, volume):
    lost = DAMAGE["misplaced leaf"](volume)
    result = lamina.run("read", volume.path, "--salvage", status=6)
    assert listed_losses(result) == [(SLOTS * BLOCK, SLOTS * BLOCK)]
    assert_same(result.stdout, contents_without(lost))


def test_salvage_of_a_sound_volume_succeeds(lamina, volume):
    result = lamina.run("read", volume.path, "--salvage")
    assert_same(result.stdout, usual_workload().contents)
    assert result.stderr == ""


@pytest.mark.datapath
def test_client_gets_an_error_for_the_damaged_block_alone(lamina, volume):
    nbd = require_module("nbd")
    [lbn] = DAMAGE["mapping past the end"](volume)
    with lamina.serve(volume.path, "--read-only") as server:
        client = nbd.NBD()
        client.connect_uri(server.uri)
        with pytest.raises(nbd.Error):
            client.pread(BLOCK, lbn * BLOCK)
        assert client.pread(lbn * BLOCK, 0) == usual_workload().contents[:lbn * BLOCK]


@pytest.mark.parametrize("level", [0, 2, 4])
def test_overwritten_page_is_given_away_by_the_totals(lamina, volume, level):
    """By the format's rules it is an empty page, so nothing else can tell."""
    volume.patch(volume.path_to(SLOTS)[level][0], 0, noise(BLOCK))
    assert blocks_blamed_on(findings(lamina, volume), "map") >= SECOND_LEAF
    result = lamina.run("read", volume.path, "--salvage", status=6)
    assert "has lost" in result.stderr
    assert_same(result.stdout, contents_without(SECOND_LEAF))


@pytest.mark.parametrize("state", ["clean", "force-rebuild"])
@pytest.mark.parametrize("level", [3, 4], ids=["link", "mapping"])
def test_page_that_is_used_twice_fails_salvage_and_is_not_left_to_repair(lamina, volume, level,
                                                                         state):
    """Every read succeeds, and no mapping is missing."""
    page, _ = volume.path_to(SLOTS)[level]
    volume.set_entry(page, 0, 1, volume.path_to(0)[-1][0])
    volume.set_state(state)
    assert "uses a block twice" in lamina.run("read", volume.path, "--salvage", status=6).stderr
    assert "--repair" not in lamina.run("check", volume.path, status=6).stderr


@contextlib.contextmanager
def failing_disk(volume, bad_pbns):
    """Gives an IMAGE in which those blocks cannot be read. Its requests go to the file `log`."""
    image = volume.path.read_bytes()
    lines, start = ["0x0 + 1"], 0
    for is_bad, pbns in itertools.groupby(range(len(image) // BLOCK), bad_pbns.__contains__):
        length = len(list(pbns)) * BLOCK
        lines.append(f"{start:#x} {length:#x} {'-' if is_bad else '+'}")
        start += length
    Path("map").write_text("\n".join(lines) + "\n")
    with contextlib.ExitStack() as cleanup:
        yield NbdStore(cleanup).add(image, "--filter=log", "--filter=ddrescue", "logfile=log",
                                    "ddrescue-mapfile=map").name


@pytest.mark.parametrize("name", ["small-clean", "small-dirty"])
def test_check_finds_each_unreadable_block_of_data(lamina, name):
    volume = unpack(DATA / f"{name}.tar.xz")
    recovered = volume.copy("recovered.vdo")  # Its map on the disk gets the journal's changes.
    lamina.run("write", recovered.path, input=b"")
    lbns = [*WHOLE_LBNS[:70], WHOLE_LBNS[100], FRAGMENT_LBNS[0], SMALL_BLOCKS - 1]
    bad_pbns = {recovered.mapping(lbn)[1] for lbn in lbns}
    lost = {*lbns, *(lbn for lbn in FRAGMENT_LBNS if recovered.mapping(lbn)[1] in bad_pbns)}
    with failing_disk(volume, bad_pbns) as disk:
        found = json.loads(lamina.run("check", disk, "--json", status=6).text)["findings"]
    assert blocks_blamed_on(found, "data") == lost
    assert sum(each["length_bytes"] for each in found) == len(lost) * BLOCK


@pytest.mark.parametrize("is_used", [True, False], ids=["shared", "free"])
def test_unreadable_block_is_a_finding_for_all_that_map_to_it(lamina, is_used):
    volume = make_vdo(logical_blocks=SLOTS)
    first, second, third = map(whole_block, range(3))
    lamina.run("write", volume.path, input=first + second + third + second)
    _, pbn = volume.mapping(1)
    assert volume.mapping(0)[1] < pbn < volume.mapping(2)[1]
    if not is_used:
        lamina.run("write", volume.path, input=first + bytes(BLOCK) + third + bytes(BLOCK))
    with failing_disk(volume, {pbn}) as disk:
        report = json.loads(lamina.run("check", disk, "--json", status=6 * is_used).text)
    assert blocks_blamed_on(report["findings"], "data") == ({1, 3} if is_used else set())


@pytest.mark.parametrize("level", [0, 4])
def test_salvage_does_not_keep_asking_for_a_bad_page(lamina, volume, level):
    """On a failing disk each try takes seconds."""
    start = volume.path_to(SLOTS)[level][0] * BLOCK
    with failing_disk(volume, {start // BLOCK}) as disk:
        result = lamina.run("read", disk, "--salvage", "--output", "copy", status=6)
    assert blocks_of(listed_losses(result)) == SECOND_LEAF
    assert_same(Path("copy").read_bytes(), contents_without(SECOND_LEAF))
    assert Path("log").read_text().count(f"offset={start:#x} ") == 1 + 3  # Recount, copy.


@pytest.mark.parametrize("count, words", [(0, "too low"), (2, "too high"), (255, "too low")])
def test_wrong_count_is_traced_to_its_logical_block(lamina, volume, count, words):
    lbn = WHOLE_LBNS[7]
    volume.patch_count(volume.mapping(lbn)[1], count)
    found = findings(lamina, volume)
    assert words in found[0]["message"]
    assert blocks_blamed_on(found, "counts") == {lbn}
    assert_same(lamina.contents(volume), usual_workload().contents)


def test_leaked_block_is_found(lamina, volume):
    volume.patch_count(volume.counts_pbn(3) - 1, 1)
    assert "too high" in findings(lamina, volume)[0]["message"]


def test_wrong_hint_in_the_summary_is_found(lamina, volume):
    """Slab 1 belongs to the second zone, and so does the copy of the summary that counts."""
    pbn = volume.summary_pbn + 4
    volume.patch(pbn, 3, bytes([volume.read(pbn)[3] | 63]))
    assert [each["part"] for each in findings(lamina, volume)] == ["summary"]


def test_wrong_total_is_found(lamina, volume):
    volume.patch_super(273, struct.pack("<Q", 3))
    assert "3 logical blocks in use are recorded" in findings(lamina, volume)[0]["message"]


def test_info_counts_from_the_map_when_a_slab_is_damaged(lamina, volume):
    sound = lamina.run("info", volume.path, "--json")
    volume.patch(volume.summary_pbn, 0, b"\xff")
    damaged = lamina.run("info", volume.path, "--json")
    assert damaged.text == sound.text
    assert "slab 0" in damaged.stderr


def test_invalid_journal_entry_is_refused_but_what_precedes_it_is_salvaged(lamina):
    volume = unpack(DATA / "small-dirty.tar.xz")
    pbn = volume.live_journal_pbns()[-1]
    sector, index = divmod(struct.unpack_from("<H", volume.read(pbn), 33)[0] - 1, 31)
    volume.patch(pbn, 512 * (sector + 1) + 3 + 16 * index, b"\xff" * 16)
    assert "--salvage" in lamina.run("read", volume.path, status=6).stderr
    assert [each["part"] for each in findings(lamina, volume)] == ["journal"]
    assert_same(lamina.run("read", volume.path, "--salvage", status=6).stdout,
                contents_without([SMALL_BLOCKS - 1]))


def test_salvage_replays_all_of_the_journal_that_can_be_read(lamina):
    volume = unpack(DATA / "small-dirty.tar.xz")
    os.truncate(volume.path, (max(volume.live_journal_pbns()) + 1) * BLOCK)
    assert_same(lamina.run("read", volume.path, "--salvage", status=6).stdout,
                usual_workload().contents)


@pytest.mark.parametrize("command", [["check"], ["read", "--salvage"]], ids=" ".join)
def test_journal_blocks_after_a_gap_are_not_left_out_in_silence(lamina, command):
    volume = unpack(DATA / "small-dirty.tar.xz")
    assert lamina.run(*command, volume.path).stderr == ""
    first, *rest = volume.live_journal_pbns()
    volume.patch(first, 0, bytes(BLOCK))
    assert f"up to {len(rest)} blocks that follow a gap" in lamina.run(*command, volume.path).stderr


def test_truncated_image_is_refused_but_what_is_left_is_salvaged(lamina, volume):
    end_pbn = max(volume.mapping(lbn)[1] for lbn in WHOLE_LBNS)
    os.truncate(volume.path, end_pbn * BLOCK)
    assert "truncated" in lamina.run("read", volume.path, status=6).stderr
    result = lamina.run("read", volume.path, "--salvage", status=6)
    lost = blocks_of(listed_losses(result))
    assert 0 < len(lost & set(WHOLE_LBNS)) < len(WHOLE_LBNS)
    assert_same(result.stdout, contents_without(lost))
    assert blocks_blamed_on(findings(lamina, volume), "map", "data") >= lost


@pytest.mark.parametrize("pbn, offset", [(0, 40), (1, 60)], ids=["geometry", "super block"])
def test_header_with_a_wrong_checksum_is_refused(lamina, volume, pbn, offset):
    volume.patch(pbn, offset, b"\xee")
    assert "checksum" in lamina.run("read", volume.path, status=6).stderr


def test_map_that_loops_ends_in_an_error(lamina):
    """Followed blindly, its links would lead to a billion empty leaves."""
    volume = make_vdo(logical_blocks=1 << 40)
    levels = [range(volume.roots_pbn, volume.roots_pbn + TREES),
              *([volume.slabs_pbn + i] for i in range(4))]
    for pages, [child] in zip(levels, levels[1:]):
        for page in pages:
            volume.format_page(page)
            volume.patch(page, 36, struct.pack("<BI", 1, child) * SLOTS)
    assert any("two places" in each["message"] for each in findings(lamina, volume))
    volume.patch_super(60, struct.pack("<Q", 1 << 31))
    lamina.run("read", volume.path, "--output", "copy", status=6)


@pytest.mark.unsanitized
def test_check_takes_no_memory_for_blocks_that_are_only_claimed(lamina):
    """A count for each of them would take 64 GiB."""
    volume = make_vdo(slab_blocks=1 << 23, slabs=8191, claimed_only=True)
    result = lamina.run("check", volume.path, "--memory", "4M", "--threads", 1, status=6,
                        wrapper=["prlimit", f"--data={256 * MIB}"])
    assert "truncated" in result.text


def metadata_of(volume, kind):
    """Blocks of one kind, with how many of each block's bytes matter."""
    slabs = [volume.counts_pbn(slab) for slab in range(4)]
    return {
        "super block": lambda: [(volume.super_pbn, 434)],
        "map": lambda: [(page, 36 + 5 * (slot + 2)) for lbn in (0, 900, 1700)
                        for page, slot in volume.path_to(lbn)],
        "fragments": lambda: [(volume.mapping(lbn)[1], 100) for lbn in FRAGMENT_LBNS[::50]],
        "counts": lambda: [(pbn, 600) for pbn in slabs],
        "slab journal": lambda: [(pbn + 2, size) for pbn in slabs for size in (36, BLOCK)],
        "summary": lambda: [(volume.summary_pbn, 8), (volume.summary_pbn + 4, 8)],
        "journal": lambda: [(pbn, size) for pbn in volume.live_journal_pbns()
                            for size in (53, BLOCK)],
    }[kind]()


@pytest.mark.parametrize("image, kind", [
    ("clean", "super block"), ("dirty", "super block"), ("clean", "map"), ("clean", "fragments"),
    ("clean", "counts"), ("dirty", "slab journal"), ("clean", "summary"), ("dirty", "summary"),
    ("dirty", "journal"), ("force-rebuild", "journal"),
])
def test_seeded_corruption_never_crashes_or_hangs(lamina, image, kind):
    volume = unpack(DATA / f"small-{'clean' if image == 'clean' else 'dirty'}.tar.xz")
    volume.set_state(image)
    if kind == "slab journal":  # Only a dirty slab's is read in full.
        for zone in (0, 1):
            volume.patch(volume.summary_pbn + 4 * zone, 0, b"\2\x80" * 4)
    targets = metadata_of(volume, kind)
    for seed in range(100 if IS_THOROUGH else 5):
        chance = random.Random(f"{image} {kind} {seed}")
        pbn, size = chance.choice(targets)
        original = volume.read(pbn)
        for _ in range(chance.choice([1, 1, 3])):
            data = chance.choice([chance.randbytes(1), chance.randbytes(4), b"\xff" * 8, bytes(8)])
            offset = chance.randrange(size - len(data) + 1)
            if kind == "super block":
                volume.patch_super(offset, data)
            else:
                volume.patch(pbn, offset, data)

        checked = lamina.run("check", volume.path, status=None).status
        described = lamina.run("info", volume.path, status=None).status
        saved = lamina.run("read", volume.path, "--salvage", "--output", "copy", status=None).status
        assert {checked, described, saved} <= {0, 4, 6, 7}, seed
        if checked == 0:  # But the size may have grown past what the file system can hold.
            assert described == 0 and saved in (0, 7), seed
        Path("copy").unlink(missing_ok=True)
        volume.patch(pbn, 0, original)
