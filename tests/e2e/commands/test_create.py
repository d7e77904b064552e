"""`create`: cryptsetup accepts what it makes, and it leaves nothing half-made."""

import json
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from harness import MIB
from harness.faults import small_filesystem
from harness.images import CHEAP_KDFS, Image, make_sparse
from harness.luks import cryptsetup
from harness.refusal import IO, UNSUPPORTED, USAGE, refused, snapshot
from harness.terminal import Terminal
from harness.tools import (TIME_LIMIT_SECONDS, assert_same, noise, patch, require, require_module,
                           tool)

DISK = Image(Path("disk"), None, ["--key-file", "key"])
CREATE = ["create", *DISK.arguments, "--stack", "luks", *CHEAP_KDFS["pbkdf2"]]
CREATE_SMALL = [*CREATE, "--offset", "4096"]  # A header of 2 MiB, not of 16.


@pytest.fixture(autouse=True)
def key(tmp_path):
    Path("key").write_bytes(b"secret")


@pytest.fixture(params=["unnamed", "named"])
def filesystem(request):
    """A wrapper. Under "named", O_TMPFILE fails as it does on NFS."""
    if request.param == "unnamed":
        return []
    require_module("seccomp")
    return [sys.executable, "-c", """if True:
        import errno, os, seccomp, sys
        rules = seccomp.SyscallFilter(seccomp.ALLOW)
        rules.add_rule(seccomp.ERRNO(errno.EOPNOTSUPP), "openat",
                       seccomp.Arg(2, seccomp.MASKED_EQ, os.O_TMPFILE, os.O_TMPFILE))
        rules.load()
        os.execv(sys.argv[1], sys.argv[1:])"""]


def metadata(*options):
    return json.loads(cryptsetup("luksDump", DISK, "--dump-json-metadata", *options).stdout)


def test_defaults_are_those_of_cryptsetup(lamina):
    cost = ["--pbkdf-force-iterations", 4, "--pbkdf-memory", 32]
    lamina.run("create", *DISK.arguments, "--stack", "luks", "--size", "1M", *cost)
    ours = metadata()
    cryptsetup("open", DISK, "--test-passphrase", *DISK.options)
    cryptsetup("luksFormat", DISK, *DISK.options, *cost, "--sector-size", 4096)
    theirs = metadata()
    version = tool("cryptsetup", "--version").stdout.split()[1].split(".")
    if (int(version[0]), int(version[1])) < (2, 7):  # It cuts even a fixed cost to this machine.
        assert theirs["keyslots"]["0"]["kdf"]["cpus"] == min(4, os.cpu_count())
        theirs["keyslots"]["0"]["kdf"]["cpus"] = 4
    for header in ours, theirs:
        del header["keyslots"]["0"]["kdf"]["salt"]
        del header["digests"]["0"]["salt"], header["digests"]["0"]["digest"]
    assert ours == theirs
    assert DISK.path.stat().st_size == 17 * MIB


def test_options_reach_the_header(lamina):
    uuid = "01234567-89ab-4def-8123-456789abcdef"
    lamina.run(*CREATE, "--size", "8K", "--cipher", "aes-cbc-essiv:sha256", "--key-size", 128,
               "--luks.hash", "sha512", "--sector-size", 1024, "--label", "mine", "--uuid", uuid,
               "--subsystem", "ours", "--key-slot", 9, "--luks2-metadata-size", "32k",
               "--luks2-keyslots-size", 262144, "--align-payload", 24)
    header = metadata()
    assert header["segments"]["0"] == {
        "type": "crypt", "offset": "331776", "size": "dynamic", "iv_tweak": "0",
        "encryption": "aes-cbc-essiv:sha256", "sector_size": 1024}
    slot = header["keyslots"]["9"]
    assert (slot["key_size"], slot["kdf"]["hash"], slot["kdf"]["iterations"]) == (
        16, "sha512", 1000)
    assert {uuid, "mine", "ours"} <= set(cryptsetup("luksDump", DISK).stdout.split())
    assert len(lamina.contents(DISK)) == 8192


@pytest.mark.unsanitized
def test_iter_time_measures_the_cost(lamina):
    lamina.run("create", *DISK.arguments, "--stack", "luks", "--size", "4K", "--pbkdf", "pbkdf2",
               "--iter-time", 20)
    assert metadata()["keyslots"]["0"]["kdf"]["iterations"] >= 1000
    cryptsetup("open", DISK, "--test-passphrase", *DISK.options)


@pytest.mark.unsanitized
@pytest.mark.parametrize("has_library", [True, False], ids=["libcryptsetup", "alone"])
def test_iter_time_gives_argon2_more_passes_once_its_memory_is_at_the_limit(lamina, has_library):
    if not has_library:
        Path("libcryptsetup.so.12").touch()  # It is found first, and does not load.
    result = lamina.run("create", *DISK.arguments, "--stack", "luks", "--size", "4K",
                        "--iter-time", 200, "--pbkdf-memory", 64, "--pbkdf-parallel", 1,
                        env={"LD_LIBRARY_PATH": ".", "LD_DEBUG": "bindings"})
    assert ("crypt_benchmark_pbkdf" in result.stderr) == has_library
    kdf = metadata()["keyslots"]["0"]["kdf"]
    assert (kdf["memory"], kdf["cpus"]) == (64, 1) and kdf["time"] > 4
    cryptsetup("open", DISK, "--test-passphrase", *DISK.options)


@pytest.mark.parametrize("options", [["--direct"], ["--type", "luks1", "--cipher", "aes-plain"]],
                         ids=["luks2-direct", "luks1-cbc"])
def test_cryptsetup_decrypts_what_was_encrypted(lamina, options):
    Path("plain").write_bytes(noise(MIB))
    lamina.run(*CREATE, "--from", "plain", "--header", "header", *options)
    if "luks1" in options:
        cryptsetup("convert", Image(Path("header"), None, []), "--type", "luks2")
    assert DISK.path.read_bytes() != noise(MIB)
    cryptsetup("reencrypt", DISK, "--decrypt", "--force-offline-reencrypt", "--header", "header",
               "--resilience", "none", *DISK.options)
    assert_same(DISK.path.read_bytes(), noise(MIB))


def test_new_files_are_private(lamina, filesystem):
    lamina.run(*CREATE, "--type", "luks1", "--size", "4K", "--header", "header", wrapper=filesystem)
    assert sorted(os.listdir()) == ["disk", "header", "key"]
    assert {stat.S_IMODE(os.stat(name).st_mode) for name in ("disk", "header")} == {0o600}


def test_size_alone_writes_only_the_header(lamina):
    assert lamina.run(*CREATE_SMALL, "--size", "1T").stderr == ""
    assert DISK.path.stat().st_size == 2**40 + 2 * MIB
    assert DISK.allocated_bytes() < 3 * MIB


def test_distant_offset_costs_no_space(lamina):
    lamina.run(*CREATE, "--type", "luks1", "--size", "4K", "--offset", 2**31)
    assert DISK.path.stat().st_size == 2**40 + 4096
    assert DISK.allocated_bytes() < 3 * MIB
    assert len(lamina.contents(DISK)) == 4096


@pytest.mark.parametrize("source", ["plain", "-"])
def test_space_after_the_contents_reads_as_zeros(lamina, source):
    Path("plain").write_bytes(noise(5000))
    lamina.run(*CREATE_SMALL, "--size", "1M", "--from", source, input=noise(5000))
    assert_same(lamina.contents(DISK), noise(5000).ljust(MIB, b"\0"))


@pytest.mark.parametrize("length, size", [(8192, 8192), (4608, 4608), (1000, 1024)])
def test_size_follows_the_contents(lamina, length, size):
    Path("plain").write_bytes(noise(length))
    result = lamina.run(*CREATE_SMALL, "--from", "plain")
    assert ("24 more than --from" in result.stderr) == (size != length)
    assert metadata()["segments"]["0"]["sector_size"] == 512
    assert_same(lamina.contents(DISK), noise(length).ljust(size, b"\0"))


def test_holes_read_as_zeros(lamina):
    patch(make_sparse("plain", 8 * MIB), 4 * MIB, noise(4096))
    lamina.run(*CREATE_SMALL, "--from", "plain")
    assert_same(lamina.contents(DISK), Path("plain").read_bytes())


def test_sparse_skips_holes_and_says_what_they_read_as(lamina):
    data = noise(4096) + bytes(MIB)  # Zeros that were written are data.
    patch(make_sparse("plain", 16 * MIB), 4 * MIB, data)
    assert "noise" in lamina.run(*CREATE_SMALL, "--from", "plain", "--sparse").stderr
    assert_same(lamina.contents(DISK)[4 * MIB:][:len(data)], data)
    assert DISK.allocated_bytes() < 4 * MIB


def test_raw_copy_is_exact_and_sparse(lamina):
    patch(make_sparse("plain", 8 * MIB + 3), 4 * MIB, b"data")
    result = lamina.run("create", "disk", "--stack", "raw", "--from", "plain", "--sparse")
    assert result.stderr == ""
    assert_same(DISK.path.read_bytes(), Path("plain").read_bytes())
    assert DISK.allocated_bytes() < MIB


def test_progress_bar(lamina):
    with Terminal(lamina, *CREATE_SMALL, "--from", "key", "--size", "1M") as terminal:
        assert terminal.wait() == 0
        terminal.expect("100% [###")


@pytest.mark.parametrize("name", ["disk", "header"])
def test_nothing_is_overwritten_without_force(lamina, name, filesystem):
    Path(name).write_bytes(b"precious")
    words = [*CREATE, "--type", "luks1", "--size", "4K", "--header", "header"]
    refused(lamina, USAGE, f"{name} already exists; give --force", *words, wrapper=filesystem)
    lamina.run(*words, "--force", wrapper=filesystem)
    assert len(lamina.run("read", *DISK.arguments, "--header", "header").stdout) == 4096
    assert sorted(os.listdir()) == ["disk", "header", "key"]


def test_empty_file_needs_no_force(lamina):
    DISK.path.touch()
    lamina.run(*CREATE_SMALL, "--size", "4K")
    assert len(lamina.contents(DISK)) == 4096


def test_force_without_a_size_keeps_the_length(lamina):
    make_sparse("disk", 3 * MIB)
    lamina.run(*CREATE_SMALL, "--force")
    assert len(lamina.contents(DISK)) == MIB


def test_file_with_no_room_for_data(lamina):
    make_sparse("disk", 2 * MIB)
    refused(lamina, USAGE, "for the header", *CREATE_SMALL, "--force")


@pytest.mark.parametrize("words", ["--header disk", "--header ./disk", "--header key",
                                   "--key-file disk", "--from disk",
                                   "--header plain --from plain"])
def test_force_never_overwrites_its_own_input(lamina, words):
    for name in "disk", "plain":
        Path(name).write_bytes(b"precious")
    refused(lamina, USAGE, "same file", *CREATE_SMALL, "--size", "4K", "--force", *words.split())


def test_image_and_header_need_two_names(lamina):
    refused(lamina, USAGE, "same file", *CREATE_SMALL, "--size", "4K", "--header", "./disk")


def test_pipe_is_never_replaced(lamina):
    os.mkfifo("disk")
    refused(lamina, UNSUPPORTED, "neither", *CREATE_SMALL, "--size", "4K", "--force")


@pytest.mark.parametrize("words, status, cause", [
    ("", USAGE, "needs a size"),
    ("--from -", USAGE, "needs a size"),
    ("--size 4096", USAGE, "unit"),
    ("--size 0B", USAGE, "give a size above 0"),
    ("--size 1000B", USAGE, "multiple of 512"),
    ("--size 5K --sector-size 4096", USAGE, "multiple of 4096"),
    ("--size 9223372036854775296B", USAGE, "too large"),
    ("--size 1B --from key", USAGE, "--from is larger"),
    ("--size 4K --sparse", USAGE, "needs --from"),
    ("--size 4K --from missing", UNSUPPORTED, "missing"),
    ("--size 4K --read-only", USAGE, "only when opening"),
    ("--size 4K --cipher null", UNSUPPORTED, "null cipher"),
    ("--size 4K --cipher nonesuch-xts-plain64", UNSUPPORTED, "nonesuch"),
    ("--size 4K --key-size 100", USAGE, "multiple of 8"),
    ("--size 4K --key-size 64", UNSUPPORTED, "key"),
    ("--size 4K --hash nonesuch", USAGE, "nonesuch"),
    ("--size 4K --pbkdf nonesuch", USAGE, "nonesuch"),
    ("--size 4K --pbkdf-force-iterations 999", USAGE, "1000"),
    ("--size 4K --iter-time 10", USAGE, "not both"),
    ("--size 4K --sector-size 1000", USAGE, "512, 1024"),
    ("--size 4K --uuid nonsense", USAGE, "UUID"),
    ("--size 4K --label " + "x" * 48, USAGE, "47 bytes"),
    ("--size 4K --offset 4", USAGE, "multiples of 8"),
    ("--size 4K --offset 8", USAGE, "too small"),
    ("--size 4K --offset 72", USAGE, "keyslot"),
    ("--size 4K --luks2-metadata-size 5K", USAGE, "--luks2-metadata-size"),
    ("--size 4K --type luks1 --offset 8", USAGE, "offset"),
    ("--size 4K --type luks1 --offset 4294967296", USAGE, "luks2"),
    ("--size 4K --type luks1 --label x", USAGE, "luks2"),
    ("--size 4K --type luks1 --sector-size 4096", USAGE, "luks2"),
    ("--size 4K --type luks1 --pbkdf argon2id", USAGE, "pbkdf2"),
    ("--size 4K --type luks1 --key-slot 8", USAGE, "0 to 7"),
])
def test_bad_options_make_nothing(lamina, words, status, cause):
    refused(lamina, status, cause, *CREATE, *words.split(), input=b"data")


def test_layers_must_be_named(lamina):
    refused(lamina, USAGE, "--stack", "create", "disk", "--size", "4K", "--header", "header")


@pytest.mark.parametrize("exists", [False, True])
def test_failure_part_way_leaves_the_folder_as_it_was(lamina, exists, filesystem):
    if exists:
        DISK.path.write_bytes(b"precious")
    refused(lamina, IO, "larger", *CREATE_SMALL, "--size", "4K", "--from", "-", "--force",
            "--header", "header", input=bytes(5000), wrapper=filesystem)


def start_stalled(lamina, wrapper, *options):
    """Returns once the copy has begun: no pipe holds as much as is written here."""
    process = lamina.popen(*CREATE_SMALL, "--size", "4M", "--from", "-", *options, wrapper=wrapper,
                           stdin=subprocess.PIPE)
    process.stdin.write(bytes(2 * MIB))
    process.stdin.flush()
    return process


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_leaves_the_folder_as_it_was(lamina, how, filesystem):
    DISK.path.write_bytes(b"precious")
    before = snapshot(lamina.folder)
    with start_stalled(lamina, filesystem, "--force", "--header", "header") as process:
        assert len(os.listdir()) == (4 if filesystem else 2)
        process.send_signal(how)
        assert process.wait(TIME_LIMIT_SECONDS) == -how
    assert snapshot(lamina.folder) == before


def test_kill_leaves_nothing(lamina):
    with start_stalled(lamina, []) as process:
        process.kill()
    assert os.listdir() == ["key"]


def test_file_that_appears_meanwhile_is_not_overwritten(lamina, filesystem):
    with start_stalled(lamina, filesystem, "--header", "header") as process:
        DISK.path.write_bytes(b"precious")
    assert process.returncode == IO
    assert DISK.path.read_bytes() == b"precious"
    assert sorted(os.listdir()) == ["disk", "key"]


def test_full_disk_leaves_nothing(lamina):
    os.mkdir("small")
    then_list = ["sh", "-c", '"$@"; status=$?; ls -A small; exit $status', "sh"]
    result = lamina.run("create", "small/disk", *CREATE_SMALL[2:], "--size", "1M", status=IO,
                        wrapper=[*small_filesystem(lamina, "small", MIB), *then_list])
    assert "No space" in result.stderr
    assert result.text == ""


@pytest.mark.parametrize("limit", [MIB, 3 * MIB], ids=["header", "data"])
def test_limit_on_file_size_is_reported(lamina, limit):
    refused(lamina, IO, "large", *CREATE_SMALL, "--size", "4M",
            wrapper=[require("prlimit"), f"--fsize={limit}"])


@pytest.mark.unsanitized
def test_contents_then_header_then_name_become_durable(lamina):
    trace = [require("strace"), "-fyo", "trace", "-e", "pwrite64,fdatasync,fsync,linkat"]
    lamina.run(*CREATE_SMALL, "--from", "key", wrapper=trace, env={"LAMINA_LOOP": "epoll"})
    steps = []
    for line in Path("trace").read_text().splitlines():
        if "memfd" in line or "resumed" in line or "exited" in line:
            continue
        call = line.split()[1].partition("(")[0]
        if call != "pwrite64" or '"LUKS' in line or not steps:
            steps.append("header" if '"LUKS' in line else call)
    once = [step for step, following in zip(steps, [*steps[1:], None]) if step != following]
    assert once == ["pwrite64", "fdatasync", "header", "fdatasync", "linkat", "fsync"]


def test_pipe_that_is_shorter_than_the_volume_is_mentioned(lamina):
    result = lamina.run(*CREATE_SMALL, "--size", "1M", "--from", "-", input=noise(MIB - 4096))
    assert "4096 more than --from" in result.stderr
    assert_same(lamina.contents(DISK), noise(MIB - 4096) + bytes(4096))


def test_argon2_cost_is_refused_for_pbkdf2(lamina):
    refused(lamina, USAGE, "for Argon2", *CREATE_SMALL, "--size", "1M", "--pbkdf-memory", 32)
