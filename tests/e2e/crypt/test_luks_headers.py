"""Headers and keyslots: what opens, and how the rest is refused."""

import base64
import hashlib
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness import MIB
from harness.images import CHEAP_KDFS, HEADER_BYTES, Image, make_luks, make_raw
from harness.luks import METADATA_BYTES, add_key, cryptsetup, edit_metadata
from harness.refusal import DAMAGED, DENIED, MEMORY, UNSUPPORTED, USAGE, refused
from harness.tools import assert_same, noise, patch, require, sha256, tool, wait_until

pytestmark = pytest.mark.untrusted

SIZE_BYTES = 256 * 1024
both_versions = pytest.mark.parametrize("version", ["luks1", "luks2"])


def small_luks(**options):
    return make_luks(size_bytes=SIZE_BYTES, **options)


def refused_without_a_key(lamina, status, cause, image):
    """A writable open, with nothing to read a passphrase from: the refusal must come first."""
    refused(lamina, status, cause, "serve", image.path, "--run", "true")


@pytest.mark.parametrize("cipher, key_bits, sector_bytes, pbkdf", [
    ("aes-xts-plain64", 512, 4096, "argon2id"), ("aes-xts-plain64", 256, 512, "argon2i"),
    ("aes-cbc-essiv:sha256", 256, 1024, "pbkdf2"), ("aes-cbc-plain64", 128, 2048, "pbkdf2")])
def test_reads_what_cryptsetup_encrypted(lamina, cipher, key_bits, sector_bytes, pbkdf):
    Path("disk").write_bytes(noise(SIZE_BYTES))
    Path("key").write_bytes(b"secret")
    image = Image(Path("disk"), SIZE_BYTES, ["--key-file", "key", "--header", "header"])
    cryptsetup("reencrypt", image, "--encrypt", "--force-offline-reencrypt", *image.options,
               "--cipher", cipher, "--key-size", key_bits, "--sector-size", sector_bytes,
               "--luks2-keyslots-size", "2M", *CHEAP_KDFS[pbkdf])
    assert image.path.read_bytes() != noise(SIZE_BYTES)
    assert_same(lamina.contents(image), noise(SIZE_BYTES))


@both_versions
def test_wrong_passphrase(lamina, version):
    image = small_luks(type=version)
    image.key_file.write_bytes(b"wrong")
    refused(lamina, DENIED, "wrong passphrase", "write", *image.arguments, input=b"data")


@both_versions
def test_every_keyslot_is_tried(lamina, version):
    image = small_luks(type=version)
    second = add_key(image, b"second", "--key-slot", 5)
    assert lamina.run("read", image.path, "--key-file", second).stdout == lamina.contents(image)


@both_versions
def test_key_slot_tries_only_that_slot(lamina, version):
    image = small_luks(type=version)
    add_key(image, b"second", "--key-slot", 5)
    lamina.run("read", *image.arguments, "--key-slot", 0)
    refused(lamina, DENIED, "passphrase for keyslot 5", "read", *image.arguments, "--key-slot", 5)
    refused(lamina, DENIED, "keyslot 3 is empty", "read", *image.arguments, "--key-slot", 3)


def test_luks1_has_eight_keyslots(lamina):
    refused(lamina, USAGE, "0 to 7", "read", *small_luks(type="luks1").arguments, "--key-slot", 8)


def test_ignored_keyslot_opens_only_when_named(lamina):
    image = small_luks()
    add_key(image, b"second")
    cryptsetup("config", image, "--key-slot", 0, "--priority", "ignore")
    refused(lamina, DENIED, "wrong passphrase", "read", *image.arguments)
    lamina.run("read", *image.arguments, "--key-slot", 0)


def test_preferred_keyslot_is_tried_first(lamina):
    """The other one would outlast the test."""
    image = small_luks()
    second = add_key(image, b"second")
    with edit_metadata(image.path) as metadata:
        metadata["keyslots"]["0"]["kdf"]["iterations"] = 2**31 - 1
        metadata["keyslots"]["1"]["priority"] = 2
    lamina.run("read", image.path, "--key-file", second)


def test_unbound_keyslot_never_gives_its_key(lamina):
    image = small_luks()
    unbound = add_key(image, b"unbound", "--unbound", "--key-size", 512, "--key-slot", 2)
    refused(lamina, DENIED, "wrong passphrase", "read", image.path, "--key-file", unbound)
    refused(lamina, DENIED, "unbound", "read", image.path, "--key-file", unbound, "--key-slot", 2)
    lamina.run("read", *image.arguments)


@both_versions
def test_header_with_no_keyslot_left(lamina, version):
    image = small_luks(type=version)
    cryptsetup("erase", image)
    refused_without_a_key(lamina, DENIED, "every keyslot is empty", image)


def test_keyslot_cipher_that_is_unknown_is_not_a_wrong_passphrase(lamina):
    image = small_luks()
    second = add_key(image, b"second")
    with edit_metadata(image.path) as metadata:
        metadata["keyslots"]["0"]["area"]["encryption"] = "nonesuch-xts-plain64"
    refused(lamina, UNSUPPORTED, "keyslot 0 is encrypted with nonesuch-xts-plain64", "read",
            *image.arguments)
    lamina.run("read", image.path, "--key-file", second)


def test_keyslot_with_the_null_cipher(lamina):
    image = small_luks()
    with edit_metadata(image.path) as metadata:
        metadata["keyslots"]["0"]["area"]["encryption"] = "cipher_null-ecb"
    refused(lamina, UNSUPPORTED, "null cipher", "read", *image.arguments)


def test_keyslot_of_another_key_that_claims_the_segment(lamina):
    image = small_luks()
    other = add_key(image, b"other", "--unbound", "--key-size", 512)
    with edit_metadata(image.path) as metadata:
        metadata["digests"]["1"]["segments"] = ["0"]
    refused(lamina, DENIED, "volume key", "read", image.path, "--key-file", other)


def set_argon2_memory(image, kib):
    with edit_metadata(image.path) as metadata:
        metadata["keyslots"]["0"]["kdf"]["memory"] = kib


def test_argon2_beyond_the_machine_is_refused_before_it_starts(lamina):
    image = small_luks(pbkdf="argon2id")
    set_argon2_memory(image, 2**31 - 1)
    refused(lamina, MEMORY, "of memory, and only", "read", *image.arguments)


@pytest.mark.unsanitized
def test_argon2_beyond_the_address_space_limit(lamina):
    image = small_luks(pbkdf="argon2id")
    set_argon2_memory(image, 1 << 20)
    refused(lamina, MEMORY, "Argon2 needs 1.0 GiB", "read", *image.arguments, "--threads", 1,
            wrapper=[require("prlimit"), f"--as={900 * MIB}"])


def test_keyslot_that_needs_too_much_memory_does_not_block_the_others(lamina):
    image = small_luks(pbkdf="argon2id")
    second = add_key(image, b"second")
    set_argon2_memory(image, 2**31 - 1)
    lamina.run("read", image.path, "--key-file", second)


@pytest.mark.parametrize("threads", [1, 4])
def test_each_keyslot_opens_beside_the_others(lamina, threads):
    """They differ in kind and cost, and the last would outlast the test."""
    image = make_luks(size_bytes=4096)
    argon2 = ["--pbkdf", "argon2id", "--pbkdf-force-iterations", 4, "--pbkdf-parallel", 1]
    keys = [add_key(image, b"%d" % number, *options) for number, options in enumerate([
        ["--hash", "sha512"], [*argon2, "--pbkdf-memory", 2048], [*argon2, "--pbkdf-memory", 512],
        ["--pbkdf-force-iterations", 9000], ["--hash", "ripemd160"], []])]
    contents = lamina.contents(image)
    Path("wrong").write_text("wrong")
    refused(lamina, DENIED, "opens no keyslot", "read", image.path, "--key-file", "wrong",
            "--threads", threads)
    with edit_metadata(image.path) as metadata:
        metadata["keyslots"][str(len(keys))]["kdf"]["iterations"] = 2**31 - 1
    for key in keys[:-1]:
        result = lamina.run("read", image.path, "--key-file", key, "--threads", threads)
        assert result.stdout == contents


@pytest.mark.parametrize("offset, length, copy", [
    (0, 4096, "primary"), (8, 8, "primary"), (6, 2, "primary"), (4200, 1, "primary"),
    (METADATA_BYTES, 4096, "secondary"), (METADATA_BYTES + 4200, 1, "secondary")])
def test_one_damaged_copy_of_the_header_warns_and_is_not_rewritten(lamina, offset, length, copy):
    image = small_luks()
    good = lamina.run("read", *image.arguments)
    assert good.stderr == ""
    patch(image.path, offset, bytes(length))
    before = sha256(image.path)
    result = lamina.run("serve", *image.arguments, "--run", f'{require("nbdcopy")} "$uri" -')
    assert_same(result.stdout, good.stdout)
    assert re.fullmatch(f"lamina: warning: .* the {copy} LUKS2 header is damaged.*\n",
                        result.stderr)
    assert sha256(image.path) == before


def test_secondary_header_is_found_behind_a_large_primary(lamina):
    image = small_luks(extra=["--luks2-metadata-size", "512K"])
    contents = lamina.contents(image)
    patch(image.path, 0, bytes(4096))
    assert_same(lamina.contents(image), contents)


def test_both_copies_damaged(lamina):
    image = small_luks()
    for offset in 4200, METADATA_BYTES + 4200:
        patch(image.path, offset, b"\xff")
    refused_without_a_key(lamina, DAMAGED, "header is damaged", image)


def test_damaged_luks1_header(lamina):
    image = small_luks(type="luks1")
    patch(image.path, 248, b"\xff" * 8)  # The first keyslot's place and size.
    refused_without_a_key(lamina, DAMAGED, "header is damaged", image)


def test_data_that_would_overlap_the_keyslots(lamina):
    old = small_luks(path="old", type="luks1")
    patch(old.path, 104, (16).to_bytes(4, "big"))
    new = small_luks(path="new")
    with edit_metadata(new.path) as metadata:
        metadata["segments"]["0"]["offset"] = "65536"
    for image in old, new:
        refused_without_a_key(lamina, DAMAGED, "header is damaged", image)


def test_unknown_version(lamina):
    image = small_luks(type="luks1")
    patch(image.path, 6, b"\0\3")
    refused_without_a_key(lamina, UNSUPPORTED, "version 3", image)


@both_versions
@pytest.mark.parametrize("length, cause", [
    (100, "cut short"), (65536, "cut short"), (HEADER_BYTES, "truncated"),
    (HEADER_BYTES + 300, "truncated")])
def test_truncated_image(lamina, version, length, cause):
    image = small_luks(type=version)
    os.truncate(image.path, length)
    refused_without_a_key(lamina, DAMAGED, cause, image)


def test_data_that_is_whole_small_sectors_but_not_whole_large_ones(lamina):
    image = small_luks(sector_bytes=4096)
    os.truncate(image.path, HEADER_BYTES + SIZE_BYTES + 512)
    refused_without_a_key(lamina, DAMAGED, "not whole sectors of 4096", image)


@pytest.mark.parametrize("size_bytes", [0, 5, SIZE_BYTES])
def test_missing_header(lamina, size_bytes):
    image = make_raw(size_bytes=size_bytes)
    refused(lamina, UNSUPPORTED, "--stack raw", "read", image.path)
    refused(lamina, UNSUPPORTED, "no LUKS header", "read", image.path, "--stack", "luks")


@both_versions
def test_detached_header_is_not_taken_for_an_image(lamina, version):
    small_luks(type=version, header="header")
    refused(lamina, UNSUPPORTED, "detached header", "write", "header", "--input", "disk.luks")
    refused(lamina, UNSUPPORTED, "detached header", "read", "header", "--header", "header")


def test_header_backup_opens_an_image_whose_header_is_gone(lamina):
    image = small_luks()
    contents = lamina.contents(image)
    cryptsetup("luksHeaderBackup", image, "--header-backup-file", "backup")
    patch(image.path, 0, bytes(HEADER_BYTES))
    assert_same(lamina.run("read", *image.arguments, "--header", "backup").stdout, contents)


def test_type_must_match_the_header(lamina):
    image = small_luks()
    lamina.run("read", *image.arguments, "--type", "luks2")
    refused(lamina, UNSUPPORTED, "not LUKS1", "read", *image.arguments, "--type", "luks1")


@pytest.mark.parametrize("change, cause", [
    ({"integrity": {"type": "hmac(sha256)", "journal_encryption": "none",
                    "journal_integrity": "none"}}, "integrity protection (hmac(sha256))"),
    ({"encryption": "cipher_null-ecb"}, "null cipher"),
    ({"encryption": "nonesuch-xts-plain64"}, "nonesuch-xts-plain64"),
    ({"iv_tweak": "8"}, "iv_tweak of 8"),
    ({"sector_size": 8192}, "sectors of 8192"),
    ({"type": "linear"}, "type 'linear'")])
def test_segment_that_cannot_be_served(lamina, change, cause):
    image = small_luks()
    with edit_metadata(image.path) as metadata:
        metadata["segments"]["0"].update(change)
    refused_without_a_key(lamina, UNSUPPORTED, cause, image)


def test_second_segment(lamina):
    image = small_luks()
    with edit_metadata(image.path) as metadata:
        first = metadata["segments"]["0"]
        metadata["segments"]["1"] = {**first, "offset": str(HEADER_BYTES + 4096)}
        first["size"] = "4096"
        metadata["digests"]["0"]["segments"].append("1")
    refused_without_a_key(lamina, UNSUPPORTED, "2 segments", image)


@pytest.mark.parametrize("count", [64, 65])
@pytest.mark.parametrize("section", ["segments", "keyslots"])
def test_limit_on_entries_and_lists(lamina, section, count):
    image = small_luks()
    with edit_metadata(image.path) as metadata:
        if section == "keyslots":
            metadata["tokens"]["0"] = {"type": "x", "keyslots": ["0"] * count}
        else:
            metadata["segments"] |= {
                str(number): {"type": "linear", "offset": "0", "size": "512", "flags": ["backup-x"]}
                for number in range(1, count)}
    result = lamina.run("key", "test", *image.arguments, status=DAMAGED if count > 64 else 0)
    assert (f"more than 64 {section}" in result.stderr) == (count > 64)


def test_unknown_requirement(lamina):
    image = small_luks()
    with edit_metadata(image.path) as metadata:
        metadata["config"]["requirements"] = {"mandatory": ["from\x1b[2Jthe future"]}
    refused_without_a_key(lamina, UNSUPPORTED, r"from\x1b[2Jthe future", image)


def test_fixed_size_of_the_segment_is_obeyed(lamina):
    image = small_luks()
    contents = lamina.contents(image)
    with edit_metadata(image.path) as metadata:
        metadata["segments"]["0"]["size"] = "8192"
    assert_same(lamina.contents(image), contents[:8192])


def test_fixed_size_beyond_the_image(lamina):
    image = small_luks()
    with edit_metadata(image.path) as metadata:
        metadata["segments"]["0"]["size"] = str(SIZE_BYTES + 512)
    refused_without_a_key(lamina, DAMAGED, "truncated", image)


def test_hash_after_a_plain_iv_is_ignored(lamina):
    image = small_luks(type="luks1")
    contents = lamina.contents(image)
    patch(image.path, 40, b"xts-plain64:sha256\0")
    assert_same(lamina.contents(image), contents)


@pytest.mark.parametrize("flags, options, trims", [
    ([], [], False), (["allow-discards"], [], True), ([], ["--allow-discards"], True)])
def test_discards_need_the_option_or_the_header_flag(lamina, flags, options, trims):
    image = small_luks()
    with edit_metadata(image.path) as metadata:
        metadata["config"]["flags"] = flags
    with lamina.serve(*image.arguments, *options) as server:
        tool("nbdinfo", "--can", "trim", server.uri, status=0 if trims else 2)


@pytest.mark.unsanitized
def test_unlocked_server_is_small(lamina):
    image = make_luks(extra=["--pbkdf", "argon2id", "--pbkdf-force-iterations", 4,
                             "--pbkdf-memory", 32768])
    with lamina.serve(*image.arguments, "--threads", 2) as server:
        process = Path(f"/proc/{server.process.pid}")
        assert server.peak_memory_bytes() > 32 * MIB
        assert int(re.search(r"VmRSS:\s*(\d+)", (process / "status").read_text())[1]) < 20 * 1024


@pytest.mark.unsanitized
def test_argon2_memory_stays_out_of_core_dumps(lamina):
    image = small_luks(pbkdf="argon2id")
    with edit_metadata(image.path) as metadata:
        metadata["keyslots"]["0"]["kdf"].update(memory=9600, cpus=1, time=2**31 - 1)
    process = lamina.popen("info", *image.arguments)
    smaps = Path(f"/proc/{process.pid}/smaps")
    wait_until(lambda: re.search(r"^Size: +9600 kB\n(?:(?!Size:).*\n)*?VmFlags:.* dd ",
                                 smaps.read_text(), re.MULTILINE), "Argon2's memory")
    process.kill()
    process.wait()


def ordinary_memory(pid):
    """All that a process can write to and that is not set apart for secrets."""
    smaps = Path(f"/proc/{pid}/smaps").read_text()
    mappings = re.findall(r"^(\w+)-(\w+) rw.*?^VmFlags:(.*?)$", smaps, re.MULTILINE | re.DOTALL)
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, end, flags in mappings:
            if "dd" not in flags.split():
                yield os.pread(memory.fileno(), int(end, 16) - int(start, 16), int(start, 16))


@pytest.mark.unsanitized
@both_versions
def test_unlocking_leaves_no_key_in_ordinary_memory(lamina, version):
    image = small_luks(type=version, passphrase=noise(32))
    cryptsetup("luksDump", image, "--dump-volume-key", "--volume-key-file", "raw", *image.options)
    key = Path("raw").read_bytes()
    with lamina.serve(*image.arguments, "--threads", 1) as server:
        memory = b"".join(ordinary_memory(server.process.pid))
    assert b"disk.luks" in memory
    for part in noise(32)[:16], noise(32)[16:], key[:16], key[16:32], key[32:48], key[48:]:
        assert memory.find(part) == -1


@pytest.mark.unsanitized
@pytest.mark.parametrize("form", [[], ["--json"]])
def test_recovery_key_stays_out_of_ordinary_memory(lamina, form):
    """The program is held as it exits."""
    image = small_luks()
    process = lamina.popen(
        "key", "add", *image.arguments, "--recovery-key", *form, stdout=subprocess.PIPE,
        wrapper=[require("strace"), "-o", "trace", "-e", "trace=exit_group",
                 "-e", "inject=exit_group:delay_enter=600s"])
    wait_until(lambda: Path("trace").exists() and Path("trace").read_text(), "its exit")
    key = re.search(rb"([a-v]{8}-){7}[a-v]{8}", process.stdout.read1())[0]
    pid = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
    memory = b"".join(ordinary_memory(pid))
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert b"disk.luks" in memory
    assert not [group for group in key.split(b"-") if group in memory]


@pytest.mark.unsanitized
def test_unlocking_leaves_no_key_of_a_keyslot_in_ordinary_memory(lamina):
    image = small_luks()
    with edit_metadata(image.path) as metadata:
        salt = base64.b64decode(metadata["keyslots"]["0"]["kdf"]["salt"])
    derived = hashlib.pbkdf2_hmac("sha256", image.key_file.read_bytes(), salt, 1000, 64)
    with lamina.serve(*image.arguments, "--threads", 1) as server:
        memory = b"".join(ordinary_memory(server.process.pid))
    assert [memory.find(derived[at:at + 16]) for at in range(0, 64, 16)] == [-1] * 4


def test_image_that_is_not_there_or_not_a_disk(lamina):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    for name in "missing", ".", "socket":
        refused(lamina, UNSUPPORTED, name, "read", name)


def test_image_that_may_not_be_written(lamina):
    image = small_luks()
    image.path.chmod(0o400)
    refused(lamina, DENIED, "Permission denied", "serve", *image.arguments, "--run", "true")
    lamina.run("serve", *image.arguments, "--readonly", "--run", "true")


@pytest.mark.parametrize("options", [[], ["--header", "backup"]], ids=["alone", "with a backup"])
def test_luks1_that_is_being_reencrypted_is_refused(lamina, options):
    image = small_luks(type="luks1")
    Path("backup").write_bytes(image.path.read_bytes()[:HEADER_BYTES])
    patch(image.path, 4, b"\xde\xad")
    refused(lamina, UNSUPPORTED, "reencryption", "read", *image.arguments, *options)
