"""qcow2, VMDK, VHDX, VHD and VDI: their bytes, and when each is entered."""

import json
import lzma
import os
import shutil
import struct
from pathlib import Path

import pytest

from harness import KIB, MIB, wire
from harness.containers import (KINDS, SIZE_BYTES, assert_qemu_agrees, convert, make_plain, overlay,
                                qemu_img_with_new_key, qemu_of, qemu_reads, wrap)
from harness.contents import make_ext4, make_table
from harness.images import make_luks
from harness.md import make_array
from harness.refusal import DAMAGED, DENIED, UNSUPPORTED, USAGE, refused
from harness.terminal import Terminal
from harness.tools import assert_same, noise, patch, sha256, tool

SECRET = b"a passphrase, with a comma"
UNLOCK = ["--object", "secret,id=s,file=outer.key"]


@pytest.mark.parametrize("kind", KINDS)
def test_both_directions(lamina, kind):
    word, driver, _ = KINDS[kind]
    expected = bytearray(make_plain())
    before = sha256(wrap("plain", "disk", kind))
    assert_same(lamina.run("read", "disk").stdout, expected)
    info = json.loads(lamina.run("info", "disk", "--json").text)
    assert (info["size_bytes"], info["image_bytes"]) == (SIZE_BYTES, os.path.getsize("disk"))
    assert [layer["layer"] for layer in info["layers"]] == [word]
    assert sha256("disk") == before

    with lamina.serve("disk", "--stack", word) as server, wire.connect(server, True) as client:
        [reply] = client.do(wire.block_status(3 * MIB, 512 * KIB))
        assert reply.extents[0][1] & 2, "the second half is not known to be zeros"
        client.do(wire.write(3 * MIB + 7, noise(200 * KIB, 5)), wire.write(511, b"ab"),
                  wire.zero(MIB, 128 * KIB), wire.zero(2 * MIB, MIB))
        assert client.do(wire.block_status(3 * MIB, 4 * KIB))[0].extents == [(4 * KIB, 0)]
        assert server.stop() == 0 and server.stderr.count("\n") == 1
    expected[3 * MIB + 7:3 * MIB + 7 + 200 * KIB] = noise(200 * KIB, 5)
    expected[511:513] = b"ab"
    expected[MIB:MIB + 128 * KIB] = bytes(128 * KIB)
    assert_qemu_agrees("disk", driver, expected)


@pytest.mark.parametrize("driver, options", [("qcow2", "compression_type=zstd"),
                                             ("vmdk", "subformat=streamOptimized")])
def test_compressed_clusters(lamina, driver, options):
    Path("plain").write_bytes(noise(KIB) * KIB)
    convert("plain", "disk", driver, options, "-c")
    assert_same(lamina.run("read", "disk").stdout, noise(KIB) * KIB)
    if driver == "vmdk":
        refused(lamina, DENIED, "compressed", "write", "disk", input=b"x")


@pytest.mark.parametrize("name", ["a:b", "a,file=b", "-f", 'json:{"driver":"null-co"}', "nbd:x"])
def test_odd_names_stay_names(lamina, name):
    expected = make_plain()
    convert("plain", name)
    assert_same(lamina.run("read", "--", name).stdout, expected)


def test_raw_is_the_file_and_no_table_describes_the_disk(lamina):
    make_plain()
    disk = convert("plain", "disk")
    assert_same(lamina.run("read", "disk", "--stack", "raw").stdout, disk.read_bytes())
    refused(lamina, UNSUPPORTED, "no table", "table", "disk")
    refused(lamina, UNSUPPORTED, "called qcow2", "read", "disk", "--stack", "luks")
    refused(lamina, UNSUPPORTED, "called qcow2", "read", "disk", "--stack", "vdi")
    refused(lamina, UNSUPPORTED, "not a VMDK", "read", "plain", "--stack", "vmdk")
    for stack in [], ["--stack", "qcow2"]:
        refused(lamina, USAGE, "--key-file", "write", "disk", *stack, "--key-file", "plain",
                input=b"secret")
    lamina.run("check", "disk")


def test_without_qemu_nbd(lamina):
    make_plain()
    convert("plain", "disk")
    refused(lamina, UNSUPPORTED, "qemu-utils", "read", "disk", env={"PATH": str(Path.cwd())})


@pytest.mark.parametrize("kind", ["qcow2", "vhd-fixed"])
def test_partitions_inside(lamina, kind):
    word = KINDS[kind][0]
    patch(make_table("plain"), MIB, noise(MIB))
    wrap("plain", "disk", kind)
    [partition] = json.loads(lamina.run("info", "disk", "--json").text)["partitions"]
    assert partition["stack"] == f"{word},partition=1"
    for stack in [partition["stack"]] + ["partition=1"] * (kind == "vhd-fixed"):
        assert_same(lamina.run("read", "disk", "--stack", stack).stdout[:MIB], noise(MIB))
    assert_same(lamina.run("read", "disk").stdout, Path("plain").read_bytes())


@pytest.mark.parametrize("kind", ["qcow2", "vhd-fixed"])
def test_luks_inside_is_entered_for_reading_or_with_a_key(lamina, kind):
    word, driver, _ = KINDS[kind]
    image = make_luks(size_bytes=MIB, sector_bytes=4096)
    wrap(image.path, "disk", kind)
    refused(lamina, USAGE, f"--stack {word},luks", "write", "disk", "--input", image.key_file)
    lamina.run("write", "disk", *image.options, input=noise(MIB))
    for stack in [], ["--stack", f"{word},luks"], ["--type", "luks"]:
        assert_same(lamina.run("read", "disk", *stack, *image.options).stdout, noise(MIB))
    image.path.write_bytes(qemu_reads("disk", driver))
    assert_same(lamina.contents(image), noise(MIB))


def test_a_container_is_entered_only_at_the_bottom(lamina):
    make_plain()
    inner = convert("plain", "inner").read_bytes()
    convert("inner", "outer")
    assert_same(lamina.run("read", "outer").stdout, inner)
    refused(lamina, USAGE, "first layer", "read", "outer", "--stack", "qcow2,qcow2")
    patch(make_table("disk"), MIB, inner)
    refused(lamina, USAGE, "first layer", "read", "disk", "--stack", "partition=1,qcow2")
    assert lamina.run("read", "disk", "--stack", "partition=1").stdout.startswith(inner)
    assert "not checked" in lamina.run("check", "disk").stderr

    wrap("inner", "fixed", "vhd-fixed")
    refused(lamina, USAGE, "--stack vhd or --stack qcow2", "read", "fixed")
    assert_same(lamina.run("read", "fixed", "--stack", "vhd").stdout, inner)


def scan(lamina, *words):
    return json.loads(lamina.run("scan", "--json", *words).text)["volumes"]


def test_scan_and_volume(lamina):
    patch(make_table("plain"), MIB, make_ext4("ext4").read_bytes())
    Path("disk.xz").write_bytes(lzma.compress(convert("plain", "disk").read_bytes(), preset=0))
    for name, below in ("disk", ""), ("disk.xz", "unpack,"):
        found = scan(lamina, name)
        assert [(item["type"], item["stack"], item["writable"]) for item in found] == [
            ("qcow2", below[:-1] or "raw", not below), ("gpt", below + "qcow2", not below),
            ("ext4", below + "qcow2,partition=1", not below)]
        for item in found[1:]:
            assert_same(lamina.run("read", name, "--volume", item["name"]).stdout,
                        lamina.run("read", name, "--stack", item["stack"]).stdout)
        assert "lost+found" in lamina.run("ls", name).text
    info = json.loads(lamina.run("info", "disk", "--volume", "partition=1", "--json").text)
    assert [layer["layer"] for layer in info["layers"]] == ["qcow2", "partition"]
    write = ["write", "disk", "--volume", "partition=1"]
    refused(lamina, USAGE, "not encrypted", *write, "--key-file", "script", input=b"x")
    lamina.run(*write, input=b"new")
    assert qemu_reads("disk", "qcow2")[MIB:MIB + 3] == b"new"


def test_scan_enters_no_container_inside_and_goes_on_past_a_closed_one(lamina):
    overlay("closed", "secret", "raw")
    patch(make_table("disk"), MIB, Path("closed").read_bytes())
    found = {item["name"]: item for item in scan(lamina, "closed", "disk")}
    assert sorted(found) == ["closed", "disk", "partition=1"]
    assert "'secret'" in found["closed"]["problem"]
    assert "only as an IMAGE" in found["partition=1"]["problem"]


def test_each_member_of_an_array_in_its_own_container(lamina):
    array = make_array(5, 3)
    first, second, third = (member.path for member in array.members)
    convert(first, "a")
    convert(second, "b")
    wrap(second, "c", "vdi")
    Path("d").write_bytes(lzma.compress(Path(third).read_bytes(), preset=0))
    for words in ["a", "b", "--stack", "qcow2,md"], ["d", "c", "a"]:
        assert_same(lamina.run("read", *words).stdout, array.data)
    name = scan(lamina, "d", "c")[-1]["name"]
    assert_same(lamina.run("read", "c", "d", "--volume", name).stdout, array.data)
    lamina.run("info", "a", "c", "d")


def test_a_guests_footer_at_the_end_of_a_qcow2(lamina):
    Path("small").write_bytes(noise(64 * KIB - 512))
    guests = wrap("small", "guests", "vhd-fixed").read_bytes()
    assert convert("guests", "disk").read_bytes().endswith(guests)
    assert_same(lamina.run("read", "disk").stdout, guests)


@pytest.mark.untrusted
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "vhd-fixed"])
def test_a_container_that_is_cut_short(lamina, kind):
    Path("plain").write_bytes(noise(SIZE_BYTES))
    disk = wrap("plain", "disk", kind)
    os.truncate(disk, disk.stat().st_size - 3 * MIB // 2)
    refused(lamina, DAMAGED, "disk", "read", "disk")
    if kind == "qcow2":
        salvaged = lamina.run("read", "disk", "--salvage", status=DAMAGED).stdout
        assert_same(salvaged[:2 * MIB], noise(SIZE_BYTES)[:2 * MIB])


@pytest.mark.untrusted
@pytest.mark.parametrize("kind, offset, data, status, cause", [
    ("qcow2", 79, b"\2", DAMAGED, "corrupt"),
    ("qcow2", 78, b"\1", UNSUPPORTED, "qemu-nbd cannot open disk: Unsupported qcow2 feature"),
    ("qcow2", 35, b"\1", UNSUPPORTED, "old encryption"),
    ("qcow2", 23, b"\x40", DAMAGED, "impossible"),
    ("vhd", 60, struct.pack(">I", 4), UNSUPPORTED, "differencing"),
    ("vdi", 76, struct.pack("<I", 4), UNSUPPORTED, "differencing")])
def test_headers_that_are_refused(lamina, kind, offset, data, status, cause):
    make_plain()
    patch(wrap("plain", "disk", kind), offset, data)
    refused(lamina, status, cause, "read", "disk")


def test_a_dirty_qcow2_is_read_truly_and_left_as_it_is(lamina):
    tool("qemu-img", "create", "-f", "qcow2", "-o", "lazy_refcounts=on", "disk", "1M")
    tool("qemu-io", "-c", "write -P 7 0 1M", "-c", "flush", "-c", "sigraise 9", "disk", status=-9)
    before = Path("disk").read_bytes()
    assert before[79] & 1
    assert_same(lamina.run("read", "disk").stdout, b"\7" * MIB)
    assert Path("disk").read_bytes() == before


@pytest.mark.parametrize("kind, block_bytes", [("vhdx", MIB), ("vmdk", 64 * KIB)])
def test_holes_far_into_a_disk(lamina, kind, block_bytes):
    tool("qemu-img", "create", "-f", kind, "-o", KINDS[kind][2], "disk", "9G")
    tool("qemu-io", "-c", "write -P 7 4G 512", "-c", "write -P 8 8193M 512", "disk")
    with lamina.serve("disk", "--read-only") as server:
        extents = json.loads(tool("nbdinfo", "--map", "--json", server.uri).stdout)
    assert [(item["offset"] // MIB, item["length"]) for item in extents if not item["type"]] == [
        (4096, block_bytes), (8193, block_bytes)]


def test_a_vhdx_log_is_replayed_only_by_a_writer(lamina):
    tool("qemu-img", "create", "-f", "vhdx", "-o", "log_size=1M,block_size=1M", "disk", "1M")
    # The write to the block table fails, after its entry in the log has been made.
    fault = [f"file.inject-error.0.{term}"
             for term in ("event=none", "iotype=write", "sector=4096")]
    tool("qemu-io", "-c", "write -P 7 0 1M", "--image-opts",
         ",".join(["driver=vhdx,file.driver=blkdebug,file.image.filename=disk", *fault]), status=1)
    refused(lamina, UNSUPPORTED, "still in its log", "read", "disk")
    lamina.run("serve", "disk", "--run", 'nbdcopy "$uri" copy')
    assert_same(Path("copy").read_bytes(), b"\7" * MIB)


def test_snapshot_leaves_a_container_alone(lamina):
    make_plain()
    before = sha256(convert("plain", "disk"))
    with lamina.serve("disk", "--snapshot") as server, wire.connect(server) as client:
        client.do(wire.write(0, b"new"))
        assert client.read(0, 3) == b"new"
    assert sha256("disk") == before


class TestEncryptedQcow2:
    @pytest.fixture(scope="class")
    def original(self, scratch):
        """qemu-img takes seconds to time its key derivation."""
        (scratch / "outer.key").write_bytes(SECRET)
        qemu_img_with_new_key("create", "-f", "qcow2", *UNLOCK, "-o",
                              "encrypt.format=luks,encrypt.key-secret=s,encrypt.iter-time=10",
                              "encrypted", "3M", cwd=scratch)
        return scratch / "encrypted"

    @pytest.fixture(autouse=True)
    def disk(self, original, tmp_path):
        shutil.copy(original, "disk")
        Path("outer.key").write_bytes(SECRET)

    def test_passphrases(self, lamina):
        lamina.run("write", "disk", "--key-file", "outer.key", input=noise(3 * MIB))
        tool("qemu-img", "convert", *UNLOCK, "--image-opts",
             "driver=qcow2,file.filename=disk,encrypt.key-secret=s", "by-qemu")
        assert_same(Path("by-qemu").read_bytes(), noise(3 * MIB))
        assert_same(lamina.run("read", "disk", input=SECRET + b"\n").stdout, noise(3 * MIB))
        for wrong in b"wrong", b"\xff\0", b"":
            Path("wrong").write_bytes(wrong)
            refused(lamina, DENIED, "wrong passphrase", "read", "disk", "--key-file", "wrong")
        refused(lamina, DENIED, "wrong passphrase", "info", "disk", "--key-file", "wrong")
        assert json.loads(lamina.run("info", "disk", "--json").text)["layers"][0]["encrypted"]
        assert "locked" in scan(lamina, "disk")[0]["problem"]
        with Terminal(lamina, "read", "disk", "--output", "copy") as terminal:
            terminal.answer("assphrase for disk", b"wrong")
            terminal.expect("wrong passphrase")
            terminal.answer("assphrase for disk", SECRET)
            assert terminal.wait() == 0

    def test_the_passphrase_is_in_no_argument_variable_or_file(self, lamina):
        with lamina.serve("disk", "--key-file", "outer.key") as server:
            process = Path(f"/proc/{qemu_of(server.process)}")
            told = (process / "cmdline").read_bytes() + (process / "environ").read_bytes()
            assert b"-f\0qcow2\0" in told and SECRET[:8] not in told and b"outer" not in told
            links = {os.readlink(fd) for fd in (process / "fd").iterdir()}
            assert {link for link in links if link[0] == "/"} == {os.path.abspath("disk")}

    def test_luks_inside(self, lamina):
        inner = make_luks("inner", MIB)
        expected = lamina.contents(inner)
        lamina.run("write", "disk", "--key-file", "outer.key", "--input", "inner")
        both = ["--key-file", "outer.key", "--key-file", "inner.key"]
        for options in (both, ["--stack", "qcow2,luks", *both[2:], *both[:2]],
                        ["--stack", "qcow2,luks", "--qcow2.key-file", "outer.key",
                         "--luks.key-file", "inner.key"]):
            assert_same(lamina.run("read", "disk", *options).stdout, expected)
        refused(lamina, DENIED, "passphrase", "read", "disk", *both[:2])
        refused(lamina, USAGE, "--stack qcow2,luks", "write", "disk", *both[:2], input=b"x")
        lamina.run("write", "disk", *both, input=b"x")
