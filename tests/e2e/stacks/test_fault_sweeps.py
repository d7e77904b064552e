"""Every command on every stack, when an allocation or I/O fails, the disk fills, or it is killed.

It must give the right result or a clear error, leak nothing, end, and lose no flushed byte.
"""

import contextlib
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from harness import KIB, MIB, wire
from harness.ext4 import IMAGE, LOST_BY_MKFS, random_ext4
from harness.images import CHEAP_KDFS, PASSPHRASE, make_sparse
from harness.program import Lamina, Server, assert_sound
from harness.refusal import DAMAGED, IO, json_failure
from harness.stores import NbdStore
from harness.sweep import FAULTY_PROGRAM, Sweep, assert_clear, claims_folder
from harness.thin import make_pool
from harness.tools import TIME_LIMIT_SECONDS, assert_same, noise, tool, wait_until
from harness.trees import assert_same_tree, read_tar, read_tree
from harness.vdo import BLOCK, fragment_block, make_vdo
from harness.verity import ruin

pytestmark = pytest.mark.sweep


def mixture(seed):
    """Data that compresses, repeats, is zero and is none of these: a little over two pieces."""
    fragments = b"".join(fragment_block(seed * 100 + number) for number in range(16))
    return fragments + noise(128 * KIB, seed) + fragments + bytes(16 * KIB)


OLD, NEW = mixture(1), mixture(2)
KEY = ["--key-file", "key"]
NEW_LUKS = [*KEY, *CHEAP_KDFS["pbkdf2"], "--luks2-keyslots-size", "256K", "--offset", "1024"]
PLAIN = [*KEY, "--cipher", "aes-cbc-essiv:sha256", "--key-size", "128"]
SECTORS = len(OLD) // 512
TABLE = f"""
    pair: 0 {SECTORS} striped 2 8 disk 0 disk 1024
    top: 0 64 linear disk 2048
    top: 64 {SECTORS - 64} crypt xchacha12,aes-adiantum-plain64 {"5a" * 32} 0 pair 0
"""
TREE = ["--hash-device", "hash", "--fec-device", "fec"]


@dataclass
class Stack:
    options: list  # To open "disk".
    creation: list = field(default_factory=list)  # To create it, beyond --from.


STACKS = {
    "raw": Stack(["--stack", "raw"], ["--stack", "raw"]),
    "luks": Stack(KEY, ["--stack", "luks", *NEW_LUKS]),
    "luks1-detached": Stack([*KEY, "--header", "header"],
                            ["--stack", "luks", "--type", "luks1", "--header", "header", *KEY,
                             "--pbkdf-force-iterations", "1000"]),
    "plain": Stack(["--stack", "plain", *PLAIN]),
    "partition": Stack(["--stack", "partition=1"]),
    "table": Stack([]),
    "thin": Stack([]),
    "verity": Stack([*TREE, "--root-hash-file", "root"]),
    "luks,verity": Stack(["--stack", "luks,verity", *KEY, *TREE, "--root-hash-file", "root"]),
    "vdo": Stack([]),
    "luks,vdo": Stack(["--stack", "luks,vdo", *KEY]),
    "indexed-vdo": Stack([], ["--stack", "vdo", "--physical-size", "2850M"]),
}
WRITABLE = [name for name in STACKS if "verity" not in name]


class Bench:
    """A volume that holds OLD, and both programs."""

    def __init__(self, lamina, faulty, claims, spare_folder):
        self.lamina, self.faulty = lamina, faulty
        self._sweep_arguments = claims, spare_folder
        self._has_check = True
        Path("key").write_bytes(PASSPHRASE)
        Path("old").write_bytes(OLD)
        Path("new").write_bytes(NEW)

    def make(self, name, is_sealed=True):
        run = self.lamina.run
        self.volume = ["--table", "table"] if name == "table" else ["disk", *STACKS[name].options]
        self._has_check = "vdo" in name or name == "thin"
        if STACKS[name].creation:
            run("create", "disk", *STACKS[name].creation, "--from", "old")
        elif name in ("plain", "partition", "table"):
            make_sparse("disk", len(OLD) if name == "plain" else 2 * MIB)
            if name == "partition":
                tool("sfdisk", "disk", input=f"label: gpt\n2048,{SECTORS}\n")
            Path("table").write_text(TABLE)
            run("write", *self.volume, "--input", "old")
        elif name == "thin":
            shared = {block: block for block in range(5)}
            self.volume = make_pool({0: shared, 1: shared}, 16, fill=OLD).arguments(0, len(OLD))
        elif "vdo" in name:
            make_vdo("disk", logical_blocks=len(OLD) // BLOCK, slab_blocks=512, slabs=2)
            run("write", "disk", "--input", "old")
        else:
            Path("disk").write_bytes(OLD)
        if name.startswith("luks,"):
            run("create", "wrapped", "--stack", "luks", *NEW_LUKS, "--from", "disk")
            Path("wrapped").rename("disk")
        if "verity" in name and is_sealed:
            Path("root").write_bytes(run("create", "disk", *sealing(name)).stdout)
        return self

    def sweep(self):
        self.files = Sweep(*self._sweep_arguments)
        return self.files.faults()

    def results(self, *arguments, also=()):
        """Yields the result of each run of the sweep, once it is known to be a clear one."""
        for kind, env in self.sweep():
            result = self.faulty.run(*arguments, env=env, status=None)
            assert_clear(kind, result.status, result.stderr, also)
            yield result

    def contents(self):
        if self._has_check:
            self.lamina.run("check", *self.volume)
        return self.lamina.run("read", *self.volume).stdout

    def assert_holds(self, *choices):
        """Each block is as in one of the choices."""
        contents = self.contents() if self.files.changed_files() else OLD
        for start in range(0, len(OLD), BLOCK):
            block = slice(start, start + BLOCK)
            assert any(contents[block] == choice[block] for choice in choices), f"at {start}"
        return contents


def sealing(name):
    return ["--stack", name, *TREE, *(KEY if "luks" in name else [])]


@pytest.fixture(scope="module")
def faulty_program(scratch):
    if not FAULTY_PROGRAM.exists():
        pytest.fail(f"{FAULTY_PROGRAM} does not exist: build with -Dtests=true")
    return Path(shutil.copy(FAULTY_PROGRAM, scratch))


@pytest.fixture
def bench(lamina, faulty_program, scratch, tmp_path, tmp_path_factory):
    faulty = Lamina(faulty_program, tmp_path)
    with tempfile.TemporaryDirectory(dir=scratch) as spare:
        Path(spare).chmod(0o755)
        yield Bench(lamina, faulty, claims_folder(tmp_path_factory), Path(spare))
    faulty.close()


@pytest.mark.parametrize("stack", STACKS)
def test_read_gives_a_whole_copy_or_none(bench, stack):
    bench.make(stack)
    if stack == "verity":
        ruin("disk", 20)  # For FEC to mend.
    for result in bench.results("read", *bench.volume, "--output", "copy"):
        assert not bench.files.changed_files()
        if result.status == 0 or bench.files.new_files():
            assert bench.files.new_files() == ["copy"]
            assert_same(Path("copy").read_bytes(), OLD)


@pytest.mark.parametrize("output", [["--tar"], ["--output", "out"]], ids=["tar", "folder"])
def test_extract_succeeds_only_with_every_file(bench, output):
    tree = random_ext4(files=10, size="4M", without=["holes"])
    shutil.rmtree("tree")
    for result in bench.results("extract", IMAGE, *output, also=[DAMAGED]):
        assert not bench.files.changed_files()
        if result.status == 0:
            assert_same_tree(read_tar(result.stdout) if result.stdout else read_tree("out"), tree,
                             [*LOST_BY_MKFS, "owner"])
        shutil.rmtree("out", ignore_errors=True)


def test_write_to_a_remote_store_succeeds_only_if_it_arrives(bench, cleanup):
    disk = NbdStore(cleanup).add(OLD)
    for result in bench.results("write", disk.name, "--stack", "raw", "--input", "new"):
        assert result.status or disk.contents() == NEW


def test_create_in_a_partition_keeps_the_rest_of_the_disk(bench):
    bench.make("partition")
    before = Path("disk").read_bytes()
    stack = ["--stack", "partition=1,plain", *PLAIN]
    for result in bench.results("create", "disk", *stack, "--from", "new", "--force"):
        after = Path("disk").read_bytes()
        assert after[:MIB] + after[MIB + len(OLD):] == before[:MIB] + before[MIB + len(OLD):]
        assert result.status or bench.lamina.run("read", "disk", *stack).stdout == NEW


@pytest.mark.parametrize("stack", ["luks", "vdo"])
def test_salvage_admits_whatever_it_lost(bench, stack):
    bench.make(stack)
    for result in bench.results("read", *bench.volume, "--salvage", also=[DAMAGED]):
        assert not bench.files.changed_files()
        expected = bytearray(OLD)
        for length, start in re.findall(r"unreadable: (\d+) bytes at offset (\d+)", result.stderr):
            expected[int(start):int(start) + int(length)] = bytes(int(length))
        if result.status == 0 or "has zeros for" in result.stderr:
            assert_same(result.stdout, expected)


@pytest.mark.parametrize("command", ["info", "check"])
@pytest.mark.parametrize("stack", STACKS)
def test_report_is_whole_and_true_or_absent(bench, stack, command):
    bench.make(stack)
    truth = bench.lamina.run(command, *bench.volume, "--json").stdout
    for result in bench.results(command, *bench.volume, "--json",
                                also=[DAMAGED] if command == "check" else []):
        assert not bench.files.changed_files()
        if result.status == DAMAGED:
            assert b"cannot be read" in result.stdout, result.text + result.stderr
        elif not result.status:
            assert result.stdout == truth
        elif "standard output" not in result.stderr:
            assert json_failure(result) in result.stderr


@pytest.mark.parametrize("stack", WRITABLE)
def test_write_leaves_each_block_old_or_new(bench, stack):
    bench.make(stack)
    for result in bench.results("write", *bench.volume, "--input", "new"):
        bench.assert_holds(NEW, *([OLD] if result.status else []))


def test_repair_keeps_the_contents(bench):
    bench.make("vdo")
    for _ in bench.results("check", *bench.volume, "--repair", also=[DAMAGED]):
        bench.assert_holds(OLD)


@pytest.mark.parametrize("command", ["key change", "header restore"])
def test_editing_a_header_leaves_the_old_key_or_the_new(bench, command):
    bench.lamina.run("create", "disk", "--stack", "luks", *KEY, *CHEAP_KDFS["pbkdf2"],
                     "--key-size", 256, "--offset", 1024, "--from", "old")
    bench.lamina.run("header", "backup", "disk", "--header-backup-file", "backup")
    options, keys = [*KEY, "--new-keyfile", "new", *CHEAP_KDFS["pbkdf2"]], ["new", "key"]
    if command == "header restore":
        bench.lamina.run("key", "change", "disk", *options)
        options, keys = ["--header-backup-file", "backup"], ["key", "new"]
    for result in bench.results(*command.split(), "disk", *options):
        if result.status == 0 or bench.files.changed_files():
            assert any(bench.lamina.run("read", "disk", "--key-file", key, status=None).stdout
                       == OLD for key in keys[:2 if result.status else 1])


@pytest.mark.parametrize("stack, more", [("raw", []), ("luks", []), ("luks,vdo", []),
                                         ("indexed-vdo", ["--physical-size", "3100M"])])
def test_resize_keeps_the_contents_and_can_be_repeated(bench, stack, more):
    command = ["resize", *bench.make(stack).volume, "--size", "1M", *more]
    for result in bench.results(*command):
        if result.status and bench.files.changed_files():
            bench.assert_holds(OLD)
            bench.lamina.run(*command)
        if bench.files.changed_files() or result.status == 0:
            assert len(bench.assert_holds(OLD)) == MIB


@pytest.mark.parametrize("stack", [name for name in STACKS if STACKS[name].creation])
def test_create_gives_a_whole_volume_or_none(bench, stack):
    bench.volume = ["disk", *STACKS[stack].options]
    for result in bench.results("create", "disk", *STACKS[stack].creation, "--from", "old"):
        assert set(bench.files.new_files()) <= {"disk", "header"}
        if result.status == 0 or len(bench.files.new_files()) == 1 + (stack == "luks1-detached"):
            assert_same(bench.contents(), OLD)


@pytest.mark.parametrize("stack", ["verity", "luks,verity"])
def test_seal_prints_a_root_hash_only_for_a_whole_tree(bench, stack):
    bench.make(stack, is_sealed=False)
    for result in bench.results("create", "disk", *sealing(stack)):
        assert not bench.files.changed_files()
        assert bool(result.stdout) == (result.status == 0)
        if result.stdout:
            Path("root").write_bytes(result.stdout)
            bench.lamina.run("check", *bench.volume)


def test_listing_of_partitions_is_whole_or_absent(bench):
    bench.make("partition")
    truth = bench.lamina.run("info", "disk").stdout
    for result in bench.results("info", "disk"):
        if b"Input/output error" not in result.stdout:  # As that partition's problem.
            assert result.stdout == (b"" if result.status else truth)


@pytest.mark.parametrize("command", ["doctor", "doctor --json", "stats", "stats --prometheus"])
def test_command_without_an_image_prints_a_report_or_an_error(bench, command):
    control = ["--control", "control"]
    with bench.lamina.serve(*bench.make("vdo").volume, "--read-only", *control):
        for result in bench.results(*command.split(), *control * command.startswith("stats")):
            assert result.status or result.stdout.count(b"\n") > 10


def converse(server, is_writable):
    """Returns whether all went well, and what the start of the volume must hold afterwards."""
    half = len(OLD) // 2 // BLOCK * BLOCK
    promised = b""
    with contextlib.suppress(FileNotFoundError, ConnectionError), wire.connect(server) as client:
        reply = client.ask(wire.read(100, len(OLD) - 100))
        assert reply.error or reply.data == OLD[100:]
        errors = [reply.error]
        if is_writable:
            errors += [client.ask(request).error for request in (wire.write(0, NEW[:half]),
                                                                 wire.flush())]
            promised = b"" if any(errors[1:]) else NEW[:half]
            errors.append(client.ask(wire.write(half, NEW[half:])).error)
        return not any(errors), promised
    return False, promised


@pytest.mark.parametrize("stack", STACKS)
def test_server_keeps_every_flushed_write(bench, stack):
    bench.make(stack)
    sharing = ["--control", "control", "--client", "other:weight=50"] * (stack == "luks,vdo")
    sharing += ["--vhost-user", "vhost"] * (stack == "raw")
    for kind, env in bench.sweep():
        with tempfile.TemporaryFile() as log:
            process = bench.faulty.popen("serve", *bench.volume, "--socket", "nbd", *sharing,
                                         env=env, stdout=subprocess.DEVNULL, stderr=log)
            server = Server(process, Path("nbd"), log)
            wait_until(lambda: "serving" in server.stderr or process.poll() is not None, "a start")
            went_well, promised = converse(server, stack in WRITABLE)
            process.terminate()
            status = process.wait(TIME_LIMIT_SECONDS)
            assert_sound(status, server.stderr)
            # Whatever the cause, a last flush that fails is an I/O error.
            assert_clear(kind, status, server.stderr, also=[IO] * ("flush" in server.stderr),
                         was_told=not went_well)
        assert went_well or kind != "none"
        assert bench.assert_holds(OLD, NEW).startswith(promised)
