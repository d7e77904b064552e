"""--table, from the command line. The parser's own cases are in tests/unit/plan/test_table.c."""

import json
import os
import signal
from pathlib import Path

import pytest

from harness import KIB, MIB, wire
from harness.faults import SyncSpy
from harness.images import Image, make_luks, make_sparse
from harness.refusal import BUSY, DAMAGED, DENIED, IO, UNSUPPORTED, USAGE, refused
from harness.tools import assert_same, noise
from harness.vdo import make_vdo
from harness.verity import BLOCK, findings, make_verified, ruin

KEY = noise(64).hex()
CRYPT = f"crypt aes-xts-plain64 {KEY} 0"


def table(*lines):
    Path("table").write_text("\n".join(lines) + "\n")
    return ["--table", "table"]


def files(*names, size_bytes=MIB):
    for name in names:
        Path(name).write_bytes(noise(size_bytes, name))
    return [Path(name).read_bytes() for name in names]


def verity_line(image, *options):
    return (f"0 2400 verity 1 data hash 4096 4096 300 1 sha256 {image.root} 5a17 "
            f"{len(options)} {' '.join(options)}")


@pytest.mark.untrusted
def test_lines_map_their_sectors_in_both_directions(lamina):
    a, b = files("a", "b c")
    os.link("a", "link")
    arguments = table("top: 0 3 linear /dev/mapper/low 9", "top: 3 2 zero",
                      "top: 5 1 linear link 100", r"low: 0 12 striped 2 3 a 1 b\ c 0")
    assert_same(lamina.run("read", *arguments).stdout,
                b[3 * 512:6 * 512] + bytes(KIB) + a[100 * 512:101 * 512])
    data = noise(6 * 512)
    lamina.run("write", *arguments, input=data)
    assert_same(Path("b c").read_bytes(), b[:3 * 512] + data[:3 * 512] + b[6 * 512:])
    assert_same(Path("a").read_bytes(), a[:100 * 512] + data[5 * 512:] + a[101 * 512:])


def test_crypt_sectors_and_ivs_count_from_their_own_line(lamina):
    """Both lines start off a boundary of their sectors, in the table and in the file."""
    files("a")
    lines = [f"16 crypt aes-xts-plain64 {KEY} {iv} a {at} 1 sector_size:4096"
             for iv, at in ((8, 101), (800, 5))]
    data = noise(35 * 512)
    with lamina.serve(*table("0 3 zero", f"3 {lines[0]}", f"19 {lines[1]}")) as server, \
            wire.connect(server) as client:
        client.do(*(wire.write(at, data[at:at + 3000]) for at in range(0, len(data), 3000)))
    assert_same(b"".join(lamina.run("read", *table(f"0 {line}")).stdout for line in lines),
                data[3 * 512:])


def test_table_comes_from_standard_input_and_a_name_picks_the_volume(lamina):
    [a] = files("a")
    text = b"one: 0 1 linear a 1\npool: 0 8 multipath 0 0\n" + b"# more than a page\n" * 500
    result = lamina.run("read", "--table", "-", "--table-name", "one", input=text)
    assert result.stdout == a[512:KIB]
    refused(lamina, USAGE, "cannot both come from", "write", "--table", "-", input=text)


def test_stack_lies_on_a_table_and_is_never_guessed(lamina):
    image = make_luks(size_bytes=64 * KIB)
    whole = image.path.read_bytes()
    Path("swapped").write_bytes(whole[512:] + whole[:512])
    last = len(whole) // 512 - 1
    arguments = table(f"0 1 linear swapped {last}", f"1 {last} linear swapped 0")
    assert_same(lamina.run("read", *arguments).stdout, whole)
    assert_same(lamina.run("read", *arguments, "--stack", "luks", *image.options).stdout,
                lamina.contents(image))


def test_what_cannot_be_opened_is_refused(lamina):
    files("a")
    for status, cause, line in [
        (UNSUPPORTED, "table line 2: cannot open none", "linear none 0"),
        (UNSUPPORTED, "table line 2: cannot open ./(hidden)", f"linear ./{KEY} 0"),
        (UNSUPPORTED, "table line 2: the device '99999:0' is the number of no", "linear 99999:0 0"),
        (DAMAGED, "table line 2: linear: the device a is too small", "linear a 2041"),
        (DAMAGED, "table line 2: crypt: the device a is too small", f"{CRYPT} a {2**54 - 1}"),
        (DENIED, "--showkeys", f"crypt aes-xts-plain64 {'0' * 64} 0 a 0"),
    ]:
        result = refused(lamina, status, cause, "write", *table("0 8 zero", f"8 8 {line}"),
                         input=b"data")
        assert KEY[:16] not in result.stderr


def test_wrong_usage(lamina):
    files("a")
    arguments = table("0 8 linear a 0")
    for cause, *words in [
        ("only one of them", "read", "a", *arguments),
        ("is for --table", "read", "a", "--table-name", "x"),
        ("takes no --table", "create", *arguments, "--stack", "luks"),
        ("takes no --table", "resize", *arguments, "--size", "1G"),
        ("no layer of the stack uses", "read", *arguments, "--allow-discards"),
        ("takes a file that holds the lines", "read", "--table", f"0 8 {CRYPT} a 0"),
        ("the limit is 16M", "read", "--table", "/dev/zero"),
        ("same file as the output", "read", *arguments, "--output", "./a"),
        ("same file as --table", "read", *arguments, "--output", "table"),
        ("same file as the input", "write", *arguments, "--input", "a"),
    ]:
        assert KEY[:16] not in refused(lamina, USAGE, cause, *words).stderr
    for command in "read", "info", "check":
        with open("a", "ab") as output:
            refused(lamina, USAGE, "same file as the output", command, *arguments, stdout=output)


def test_every_file_is_locked_and_read_only_means_all_of_it(lamina):
    files("a", "b")
    arguments = table("0 8 linear a 0", "8 8 zero", "16 8 linear b 0")
    with lamina.serve(*arguments):
        refused(lamina, BUSY, "in use", "read", "b", "--stack", "raw")
    with lamina.serve(*arguments, "--read-only") as server, wire.connect(server) as client:
        lamina.run("read", *arguments)
        assert client.ask(wire.write(8 * 512, b"data")).error == wire.Error.EPERM


def test_error_line_fails_only_its_own_sectors(lamina):
    [a] = files("a")
    arguments = table("0 8 linear a 0", "8 8 error", "16 8 linear a 16")
    with lamina.serve(*arguments) as server, wire.connect(server) as client:
        for request in wire.read(4095, 2), wire.write(8191, a[8191:8193]), wire.zero(5000, 1):
            assert client.ask(request).error == wire.Error.EIO
        client.do(wire.read(0, 4096), wire.read(8192, 4096), wire.flush())
    lamina.run("read", *arguments, status=IO)
    assert_same(lamina.run("read", *arguments, "--salvage", status=DAMAGED).stdout,
                a[:4096] + bytes(4096) + a[8192:12288])
    assert [item[0] for item in findings(lamina, *arguments)] == ["data"]


@pytest.mark.parametrize("last", [wire.flush(), None], ids=["flush", "fua"])
def test_writes_below_crypt_and_vdo_lines_become_durable(lamina, sync_spy_library, last):
    """Of the two files, only the second is watched, and it is vdo's."""
    files("a")
    volume = make_vdo()
    spy = SyncSpy(sync_spy_library, Image(volume.path, 0, []))

    def lines(path):
        return table("v: " + volume.table(path), "top: 0 8 linear a 0", f"top: 8 8 {CRYPT} v 0")

    with lamina.serve(*lines(volume.path), env=spy.env, status=-signal.SIGKILL) as server, \
            wire.connect(server) as client:
        client.do(wire.write(0, noise(8192), 0 if last else wire.Flag.FUA))
        if last:
            client.do(last)
        server.stop(signal.SIGKILL)
    assert_same(lamina.run("read", *lines(spy.durable.path)).stdout, noise(8192))


def test_holes_and_discards_cross_lines(lamina):
    make_sparse("a", MIB), make_sparse("b", 2 * MIB)
    arguments = table("0 4096 striped 2 8 a 0 b 0", "4096 2048 zero",
                      f"6144 1024 {CRYPT} b 2048", f"7168 1024 {CRYPT} b 3072 1 allow_discards")
    with lamina.serve(*arguments) as server, wire.connect(server, structured=True) as client:
        client.do(wire.write(0, noise(4 * MIB)))
        client.do(wire.trim(12 * KIB, 4 * MIB - 12 * KIB))
        extents = []
        while (at := sum(length for length, _ in extents)) < 4 * MIB:
            extents += client.do(wire.block_status(at, 4 * MIB - at))[0].extents
    states = [state for length, state in extents for _ in range(length // (4 * KIB))]
    assert states == [0] * 3 + [wire.STATE_HOLE | wire.STATE_ZERO] * 765 + [0] * 256
    b = Path("b").read_bytes()
    assert b[MIB:MIB + 512] != bytes(512) and b[MIB + 512 * KIB:] == bytes(512 * KIB)


def test_verity_line_verifies_repairs_and_makes_the_table_read_only(lamina):
    image = make_verified(roots=2)
    fec = "use_fec_from_device fec fec_start 0 fec_blocks 304 fec_roots 2".split()
    assert json.loads(lamina.run("check", *table(verity_line(image)), "--json").text)["verified"]
    ruin("data", 7)
    lamina.run("read", *table(verity_line(image, "panic_on_corruption")), status=DAMAGED)
    assert_same(lamina.run("read", *table(verity_line(image, "ignore_corruption"))).stdout,
                Path("data").read_bytes())
    arguments = table(verity_line(image, *fec), "2400 8 zero")
    assert_same(lamina.run("read", *arguments).stdout, image.contents + bytes(BLOCK))
    assert findings(lamina, *arguments) == [("data", "data", 7, 1, True)]
    refused(lamina, DENIED, "read-only", "write", *arguments, input=b"data")
    refused(lamina, DENIED, "table line 1: vdo: a verity or cache line", "check", "--repair",
            *table("v: " + make_vdo().table("disk.vdo"), verity_line(image), "2400 8 linear v 0"))
    image.root = "1" * 64
    refused(lamina, DAMAGED, "table line 1: verity: the root hash", "read",
            *table(verity_line(image)))


def test_vdo_line_must_agree_with_its_volume(lamina):
    volume = make_vdo(logical_blocks=256)
    rest = "4096 32768 16"
    good = f"vdo V4 disk.vdo {volume.physical_blocks} {rest}"
    for cause, *lines in [("the length '2040' is not the 2048", f"0 2040 {good}"),
                          ("'lamina resize' grows it", f"0 2056 {good}"),
                          ("the physical size '4000'", f"0 2048 vdo V4 disk.vdo 4000 {rest}"),
                          ("that of line 1 too", f"0 2048 {good}", f"2048 2048 {good}")]:
        refused(lamina, USAGE, cause, "write", *table(*lines), input=b"data")
    blocks = b"".join(bytes([1 + number]) * BLOCK for number in range(28))
    for options, least, most in ("", 28, 28), ("compression on cpu 4", 1, 4):
        make_vdo(logical_blocks=256)
        arguments = table(f"0 2048 {good} {options}")
        lamina.run("write", *arguments, input=blocks)
        [layer] = json.loads(lamina.run("info", *arguments, "--json").text)["layers"]
        assert least <= layer["data_blocks_used"] <= most
    lamina.run("check", *arguments, "--repair")


def test_info_lists_the_lines_and_no_key(lamina):
    files("a")
    arguments = table("lv: 0 16 striped 2 8 a 0 a 8", "", f"0 8 {CRYPT} lv 8 1 sector_size:1024")
    assert json.loads(lamina.run("info", *arguments, "--json").text) == {
        "image": "table", "image_bytes": 4096, "size_bytes": 4096, "layers": [
            {"layer": "striped", "table_name": "lv", "line": 1, "start_bytes": 0,
             "size_bytes": 8192, "chunk_bytes": 4096,
             "devices": [{"device": "a", "offset_bytes": 0},
                         {"device": "a", "offset_bytes": 4096}]},
            {"layer": "crypt", "table_name": None, "line": 3, "start_bytes": 0, "size_bytes": 4096,
             "cipher": "aes-xts-plain64", "key_bits": 512, "sector_bytes": 1024,
             "iv_offset_sectors": 0, "iv_large_sectors": False, "allow_discards": False,
             "devices": [{"device": "lv", "offset_bytes": 4096}]}]}


@pytest.mark.unsanitized
@pytest.mark.parametrize("target, count", [("linear", 50000), (CRYPT, 1000)],
                         ids=["linear", "crypt"])
def test_many_lines_take_little_memory(lamina, target, count):
    sectors = 100000 // count
    make_sparse("a", 100000 * 512)
    arguments = table(*(f"{i * sectors} {sectors} {target} a {(count - 1 - i) * sectors}"
                        for i in range(count)))
    data = noise(MIB) * 48
    with lamina.serve(*arguments, "--memory", "4M", "--threads", 2) as server, \
            wire.connect(server) as client:
        client.do(*(wire.write(at, data[at:at + MIB]) for at in range(0, len(data), MIB)))
        assert_same(client.read(23 * MIB, MIB), data[:MIB])
        assert server.peak_memory_bytes() < 56 * MIB
