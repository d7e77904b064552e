"""Every command on every format. A format's own tests use only the commands that suit it."""

import io
import json
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import KIB, MIB, android, bitlk, disks, fvault2, lvm, md, tcrypt, wire
from harness.containers import wrap
from harness.ext4 import make_ext4, write_files
from harness.images import CHEAP_KDFS, make_sparse
from harness.integrity import make_integrity
from harness.refusal import DENIED, IO, UNSUPPORTED, USAGE, snapshot
from harness.thin import BLOCK as THIN_BLOCK, make_pool
from harness.tools import assert_same, noise, tool
from harness.vdo import make_vdo
from harness.verity import make_verified

SIZE_BYTES = 384 * KIB
SECTORS = SIZE_BYTES // 512
FILE = noise(10 * KIB)
KEY = ["--key-file", "key"]
REFUSALS = USAGE, DENIED, UNSUPPORTED, IO  # The last is for lack of space.


@dataclass
class Volume:
    arguments: list
    is_writable: bool = True
    contents: bytes = None  # By default, a file system that holds FILE.
    has_files: bool = False


def written(lamina, data, *arguments):
    lamina.run("write", *arguments, input=data)
    return Volume(list(arguments))


def plain(lamina, data):
    Path("key").write_bytes(noise(32))
    make_sparse("disk", len(data))
    return written(lamina, data, "disk", "--stack", "plain", *KEY, "--cipher", "aes-xts-plain64",
                   "--key-size", 256)


def luks2(lamina, data):
    Path("key").write_text("key")
    lamina.run("create", "disk", "--stack", "luks", "--from", disks.scratch_file(data), *KEY,
               *CHEAP_KDFS["pbkdf2"], "--offset", 2048)
    return Volume(["disk", *KEY])


def vdo(lamina, data):
    make_vdo("disk", logical_blocks=len(data) // 4096, slab_blocks=512, slabs=2)
    return written(lamina, data, "disk")


def truecrypt(lamina, data):
    tcrypt.Volume().make(data)
    return Volume(["disk", "--type", "tcrypt", *KEY], is_writable=False)  # Without --force.


def filevault(lamina, data):
    Path("key").write_text("first")
    return Volume(["disk", *KEY], is_writable=False, contents=fvault2.make())


def thin(lamina, data):
    blocks = len(data) // THIN_BLOCK
    pool = make_pool({0: {block: block for block in range(blocks)}}, 2 * blocks, fill=data)
    return Volume(pool.arguments(0, len(data)))


def in_table(data, line, store):
    Path("origin").write_bytes(data)
    Path("store").write_bytes(store)
    Path("table").write_text(f"0 {SECTORS} {line}\n")
    return Volume(["--table", "table"], is_writable=False)


def in_container(data, kind):
    return Volume([wrap(disks.save(data, "plain"), "disk", kind)])


def compressed(lamina, data):
    tool("xz", "-0", disks.save(data))
    return Volume(["disk.xz"], is_writable=False)


def sparse(lamina, data):
    disks.save(android.sparse((android.RAW, len(data) // android.BLOCK, data)))
    return Volume(["disk"], is_writable=False)


FORMATS = {
    "raw": lambda lamina, data: Volume([disks.save(data), "--stack", "raw"]),
    "xz": compressed,
    "plain": plain,
    "luks1": lambda lamina, data: Volume([disks.save(disks.luks(lamina, data)), *KEY]),
    "luks2": luks2,
    "luks-gcm": lambda lamina, data: Volume(
        make_integrity(lamina, "luks-gcm", data=data).arguments),
    "integrity": lambda lamina, data: Volume(make_integrity(lamina, data=data).arguments),
    "bitlk": lambda lamina, data: Volume(["disk"], contents=bitlk.Volume().make()),
    "tcrypt": truecrypt,
    "fvault2": filevault,
    "verity": lambda lamina, data: Volume(make_verified(contents=data, roots=2).arguments, False),
    "avb": lambda lamina, data: Volume([disks.save(android.sealed("system", data))], False),
    "vdo": vdo,
    "partition": lambda lamina, data: Volume(
        [disks.save(disks.gpt(data)), "--volume", "partition=1"]),
    "lvm": lambda lamina, data: Volume(
        [disks.save(disks.physical_volume({"lv": data})), "--volume", "vg/lv"]),
    "whole-disk": lambda lamina, data: Volume(
        [disks.save(disks.gpt(disks.luks(lamina, disks.physical_volume({"lv": data})))), *KEY,
         "--volume", "vg/lv"]),
    "raid0": lambda lamina, data: Volume(md.make_array(0, 2, data=data).arguments),
    "raid1": lambda lamina, data: Volume(md.make_array(1, 2, data=data).arguments),
    "raid5": lambda lamina, data: Volume(md.make_array(5, 3, 2, data=data).arguments, False),
    "thin": thin,
    "snapshot": lambda lamina, data: in_table(
        data, "snapshot origin store P 8", lvm.exception_store({}, 4 * KIB)),
    "writecache": lambda lamina, data: in_table(
        data, "writecache s origin store 4096 0", lvm.write_cache([None] * 4, 4 * KIB, 1)),
    "sparse": sparse,
    "super": lambda lamina, data: Volume(
        [android.pack_super("disk", {"system": data}), "--volume", "super=system"], False),
    "qcow2": lambda lamina, data: in_container(data, "qcow2"),
    "vmdk": lambda lamina, data: in_container(data, "vmdk"),
}


@pytest.fixture(params=FORMATS)
def volume(request, lamina):
    write_files({"file": FILE})
    image = make_ext4("-b", 4096, "-O", "^has_journal", size=f"{SIZE_BYTES // KIB}K")
    data = Path(image).read_bytes()
    volume = FORMATS[request.param](lamina, data)
    volume.has_files = volume.contents is None
    volume.contents = volume.contents or data
    return volume


def attempt(lamina, *arguments, **options):
    """Runs a command that may not apply. If it is refused, it says why and changes nothing."""
    before = snapshot(lamina.folder)
    result = lamina.run(*arguments, status=None, **options)
    if result.status:
        assert result.status in REFUSALS, result.stderr
        assert result.stderr.splitlines()[-1].startswith("lamina: ")
        assert snapshot(lamina.folder) == before, result.stderr
    return result.status == 0


def test_commands_that_read_agree_and_change_nothing(lamina, volume):
    before = snapshot(lamina.folder)
    for options in [], ["--salvage"]:
        assert_same(lamina.run("read", *volume.arguments, *options).stdout, volume.contents)
    for command in "info", "check":
        assert "error" not in json.loads(lamina.run(command, *volume.arguments, "--json").text)
    for command in "scan", "table", "key list":
        attempt(lamina, *command.split(), *volume.arguments)
    if volume.has_files:
        assert_same(lamina.run("read", *volume.arguments, "--path", "file").stdout, FILE)
        archive = io.BytesIO(lamina.run("extract", *volume.arguments, "--tar").stdout)
        with tarfile.open(fileobj=archive) as files:
            assert [files.extractfile(file).read() for file in files if file.isfile()] == [FILE]
    else:
        assert not attempt(lamina, "ls", *volume.arguments)
    with lamina.serve(*volume.arguments, "--snapshot") as server, wire.connect(server) as client:
        client.do(wire.write(1000, b"new"))
        assert_same(client.read(0, len(volume.contents)),
                    volume.contents[:1000] + b"new" + volume.contents[1003:])
    assert snapshot(lamina.folder) == before


def test_server_is_described_backed_up_and_asked_to_grow(lamina, volume):
    sockets = ["--admin", "admin", "--control", "control"]
    mode = [] if volume.is_writable else ["--read-only"]
    size_bytes = len(volume.contents)
    with lamina.serve(*volume.arguments, *sockets, *mode) as server:
        assert_same(lamina.run("read", *sockets[:2]).stdout, volume.contents)
        if attempt(lamina, "resize", *sockets[:2], "--size", "4M"):
            size_bytes = 4 * MIB
        described = json.loads(lamina.run("info", *sockets[:2], "--json").text)
        assert described["size_bytes"] == size_bytes
        with wire.connect(server) as client:
            assert client.read(0, size_bytes).startswith(volume.contents)
        assert json.loads(lamina.run("stats", *sockets[2:], "--interval", 0, "--json").text)


def test_commands_that_write_keep_the_contents_or_are_refused(lamina, volume):
    contents = volume.contents[:100] + b"new" + volume.contents[103:]
    assert attempt(lamina, "write", *volume.arguments, input=contents[:512]) == volume.is_writable
    if not volume.is_writable:
        contents = volume.contents
    Path("new-key").write_text("new")
    cheaply = CHEAP_KDFS["pbkdf2"]
    for command in (["check", "--repair"], ["key", "add", "--new-keyfile", "new-key", *cheaply],
                    ["header", "backup", "--header-backup-file", "backup"],
                    ["reencrypt", "--resume-only"], ["resize", "--size", "4M"]):
        attempt(lamina, *command, *volume.arguments)
        assert_same(lamina.run("read", *volume.arguments).stdout[:len(contents)], contents)
