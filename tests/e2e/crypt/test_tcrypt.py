"""TrueCrypt and VeraCrypt: volumes from the tests' own writer, which cryptsetup judges."""

import hashlib
import json
import signal
from pathlib import Path

import pytest

from harness import KIB, MIB, disks, tcrypt, wire
from harness.cases import cases
from harness.faults import SyncSpy, power_cuts
from harness.images import Image
from harness.refusal import DAMAGED, DENIED, UNSUPPORTED, USAGE, refused
from harness.tcrypt import HEADERS_BYTES, PASSPHRASE, Volume
from harness.terminal import Terminal
from harness.tools import assert_same, noise, patch, tool

DISK = ["disk", "--type", "tcrypt", "--key-file", "key"]
QUICK = [*DISK, "--disable-veracrypt"]  # For a search that is to fail.
HIDDEN = ["disk", "--tcrypt-hidden", "--key-file", "hidden"]
PROTECTED = [*DISK, "--protect-hidden", "hidden"]

OF_TRUECRYPT = ["aes", "serpent", "twofish", "twofish-aes", "aes-serpent", "serpent-twofish",
                "serpent-twofish-aes", "aes-twofish-serpent"]
OF_VERACRYPT = ["camellia", "kuznyechik", "kuznyechik-camellia", "twofish-kuznyechik",
                "serpent-camellia", "aes-kuznyechik", "camellia-serpent-kuznyechik"]


def read(lamina, *arguments, **options):
    return lamina.run("read", *arguments, **options).stdout


def describe(lamina, *arguments):
    return json.loads(lamina.run("info", *arguments, "--json").text)["layers"][-1]


def make_both(version=5, mode="xts", **settings):
    """An outer volume of 64 KiB, with a hidden one of 16 KiB from 40 KiB or near its end."""
    outer = Volume(version=version, mode=mode, size_bytes=64 * KIB)
    outer.make()
    disk = bytearray(Path("disk").read_bytes())
    start = outer.offset_bytes + 40 * KIB if version > 3 else len(disk) - 1536 - 16 * KIB
    hidden = Volume("serpent-twofish", version=version, mode=mode, offset_bytes=start, seed=2,
                    is_hidden=True, **{"passphrase": b"hidden", **settings})
    hidden.put(disk, noise(16 * KIB, 2), *([64 * KIB, -64 * KIB] if version > 3 else [-1536]))
    Path("disk").write_bytes(disk)
    Path("hidden").write_bytes(b"hidden")
    return start - outer.offset_bytes, noise(16 * KIB, 2)


@pytest.mark.parametrize("mode, ciphers", [*(("xts", each) for each in OF_TRUECRYPT + OF_VERACRYPT),
                                           *(("lrw", each) for each in OF_TRUECRYPT)])
def test_reads_and_writes_each_cascade(lamina, mode, ciphers):
    def xts(cipher, key, data, first_sector):
        """No library has Kuznyechik. A unit test compares Lamina's with its standard."""
        if cipher != "kuznyechik":
            return tcrypt.xts(cipher, key, data, first_sector)
        Path("scratch").write_bytes(bytes(len(data)))
        Path("table").write_text(f"0 {len(data) // 512} crypt kuznyechik-xts-plain64 {key.hex()} "
                                 f"{first_sector} scratch 0")
        lamina.run("write", "--table", "table", input=data)
        return Path("scratch").read_bytes()

    volume = Volume(ciphers, "whirlpool", mode=mode, version=5 if mode == "xts" else 2, xts=xts)
    contents = volume.make(noise(4 * KIB))
    expected = Path("disk").read_bytes()
    assert_same(read(lamina, *DISK), contents)
    patch("disk", volume.offset_bytes, bytes(len(contents)))
    lamina.run("write", *DISK, "--force", input=contents)
    assert_same(Path("disk").read_bytes(), expected)


@pytest.mark.parametrize("hash, iterations, version", [
    ("ripemd160", 2000, 4), ("ripemd160", 1000, 5), ("sha512", 1000, 3), ("sha1", 2000, 2)])
def test_each_derivation_of_truecrypt(lamina, hash, iterations, version):
    contents = Volume("serpent-twofish-aes", hash, iterations, version=version).make()
    assert_same(read(lamina, *DISK), contents)
    layer = describe(lamina, *DISK)
    assert [layer[key] for key in ("type", "version", "hash", "iterations", "cipher", "mode")] == [
        "truecrypt", version, hash, iterations, "serpent-twofish-aes", "xts-plain64"]


@pytest.mark.parametrize("hash", ["sha512", "sha256", "blake2s-256", "whirlpool", "ripemd160",
                                  "stribog512", "argon2id"])
def test_each_derivation_of_veracrypt_is_found(lamina, hash):
    contents = Volume("aes-twofish-serpent", hash, pim=1).make()
    assert_same(read(lamina, "disk", "--key-file", "key", "--veracrypt-pim", 1), contents)


def test_veracrypts_default_needs_no_options(lamina):
    contents = Volume(iterations=500000).make()
    assert_same(read(lamina, "disk", "--type", "veracrypt", input=PASSPHRASE + b"\n"), contents)
    refused(lamina, DENIED, "passphrase is wrong", "read", *QUICK)


def test_a_wrong_passphrase_or_hint_is_refused(lamina):
    Volume(pim=1).make()
    refused(lamina, DENIED, "--veracrypt-pim", "read", *DISK, "--veracrypt-pim", 2,
            "--hash", "sha512")
    contents = Volume("twofish-aes").make()
    assert_same(read(lamina, *DISK, "--hash", "SHA-512", "--cipher", "AES-Twofish"), contents)
    refused(lamina, DENIED, "that you named", "read", *QUICK, "--hash", "whirlpool")
    refused(lamina, DENIED, "that you named", "read", *QUICK, "--cipher", "serpent")
    refused(lamina, USAGE, "'md5' is none of", "read", *DISK, "--hash", "md5")
    refused(lamina, USAGE, "'rot13' is none of", "read", *DISK, "--cipher", "rot13")
    refused(lamina, USAGE, "give --veracrypt-pim", "read", *DISK, "--veracrypt-query-pim")
    refused(lamina, UNSUPPORTED, "is for LUKS", "key", "list", *DISK)
    Path("key").write_bytes(noise(129))
    refused(lamina, DENIED, "--tcrypt-keyfile", "read", *DISK)


def test_a_passphrase_file_may_be_saved_as_text(lamina):
    contents = Volume().make()
    Path("key").write_bytes(b"\xef\xbb\xbf" + PASSPHRASE + b"\r\n")
    assert_same(read(lamina, *DISK), contents)
    Volume(passphrase=b"exact\n").make()
    assert_same(read(lamina, *QUICK), contents)


@pytest.mark.parametrize("passphrase", [b"", b"x" * 64, b"x" * 65], ids=len)
def test_key_files(lamina, passphrase):
    files = noise(100, 5), noise(33, 6)
    contents = Volume(passphrase=tcrypt.with_key_files(passphrase, *files)).make()
    Path("key").write_bytes(passphrase)
    one, two = (["--tcrypt-keyfile", disks.save(data, name)] for data, name in zip(files, "ab"))
    assert_same(read(lamina, *(DISK if passphrase else ["disk"]), *two, *one), contents)
    refused(lamina, DENIED, "passphrase is wrong", "read", *QUICK, *one)


def test_a_folder_of_key_files(lamina):
    contents = Volume(passphrase=tcrypt.with_key_files(b"", b"one", b"two")).make()
    Path("keys/inner").mkdir(parents=True)
    refused(lamina, USAGE, "no key file", "read", "disk", "--tcrypt-keyfile", "keys")
    for name in "one", "two", ".hidden", "inner/three":
        Path("keys", name).write_text(name)
    assert_same(read(lamina, "disk", "--tcrypt-keyfile", "keys"), contents)


def test_only_the_first_mebibyte_of_a_key_file_counts(lamina):
    contents = Volume(passphrase=tcrypt.with_key_files(b"", noise(MIB))).make()
    assert_same(read(lamina, "disk", "--tcrypt-keyfile", disks.save(noise(MIB) + b"more", "long")),
                contents)


def test_the_backup_stands_in_for_a_damaged_header(lamina):
    _, hidden = make_both()
    contents = read(lamina, *DISK)
    Path("headers").write_bytes(Path("disk").read_bytes()[:HEADERS_BYTES])
    patch("disk", 300, b"damage")
    refused(lamina, DAMAGED, "--tcrypt-backup", "read", *DISK)
    patch("disk", 0, bytes(HEADERS_BYTES))
    refused(lamina, UNSUPPORTED, "--tcrypt-backup", "read", *DISK)
    for option in ["--tcrypt-backup"], ["--header", "headers", "--type", "tcrypt"]:
        assert_same(read(lamina, *DISK, *option), contents)
        assert_same(read(lamina, *HIDDEN, *option), hidden)


def test_an_outer_volume_is_read_only_by_default(lamina):
    contents = Volume().make()
    refused(lamina, DENIED, "--protect-hidden", "write", *DISK, input=bytes(512))
    with lamina.serve(*DISK) as server, wire.connect(server) as client:
        assert client.ask(wire.write(0, b"x")).error == wire.Error.EPERM
        assert_same(client.read(0, len(contents)), contents)
        assert "could destroy a hidden volume" in server.stderr
    refused(lamina, DENIED, "no hidden volume", "write", *QUICK, "--protect-hidden", "key",
            input=bytes(512))


@pytest.mark.datapath
@pytest.mark.parametrize("version, mode", [(5, "xts"), (3, "xts"), (2, "lrw")])
def test_a_protected_hidden_volume_survives(lamina, version, mode):
    start, hidden = make_both(version, mode)
    last = start + len(hidden) - 1 if version > 3 else 64 * KIB - 1025  # Or that of its header.
    with lamina.serve(*PROTECTED, "--allow-discards") as server, wire.connect(server) as client:
        client.do(wire.write(0, noise(start, 7)))
        assert client.ask(wire.trim(0, 64 * KIB)).error == wire.Error.EPERM
        client.do(wire.write(0, noise(start, 7)))
        if version > 3:
            client.do(wire.write(last + 1, b"beyond"))
    for request in wire.write(start - 1, b"xx"), wire.write(last, b"x"), wire.zero(0, 64 * KIB):
        with lamina.serve(*PROTECTED) as server, wire.connect(server) as client:
            # The second stands for the file system's record of what the first was to write.
            for each in request, wire.write(0, b"directory entry"):
                assert client.ask(each).error == wire.Error.EPERM
            client.do(wire.flush())
            assert server.stderr.count("to protect the hidden volume") == 1
    assert_same(read(lamina, *DISK)[:start], noise(start, 7))
    assert_same(read(lamina, *HIDDEN), hidden)
    lamina.run("write", *HIDDEN, input=noise(len(hidden), 8))
    assert_same(read(lamina, *HIDDEN), noise(len(hidden), 8))
    assert_same(read(lamina, *DISK)[:start], noise(start, 7))


def test_the_hidden_volume_has_keys_of_its_own(lamina):
    _, hidden = make_both(pim=1, passphrase=tcrypt.with_key_files(b"hidden", b"file"))
    Path("file").write_bytes(b"file")
    result = lamina.run("write", *PROTECTED, "--protection-pim", 1, "--protection-keyfile", "file",
                        "--protection-hash", "sha512", "--force", input=noise(64 * KIB, 3),
                        status=None)
    assert result.status and "to protect the hidden volume" in result.stderr
    assert_same(read(lamina, *HIDDEN, "--veracrypt-pim", 1, "--tcrypt-keyfile", "file"), hidden)


def test_a_power_cut_leaves_each_sector_old_or_new(lamina, sync_spy_library):
    start, hidden = make_both()
    old, new = read(lamina, *DISK), noise(start, 4)
    image = Image(Path("disk").absolute(), len(old), DISK[1:])
    states = list(power_cuts(lamina, sync_spy_library, image, "write", *PROTECTED,
                             "--input", disks.save(new, "new")))
    assert len(states) >= 3
    for state in states:
        Path("disk").write_bytes(state)
        found = read(lamina, *DISK)
        assert all(found[at:at + 512] in (old[at:at + 512], new[at:at + 512])
                   for at in range(0, len(old), 512))
        assert_same(read(lamina, *HIDDEN), hidden)

    spy = SyncSpy(sync_spy_library, image)
    with lamina.serve(*PROTECTED, env=spy.env) as server, wire.connect(server) as client:
        client.do(wire.write(100, b"flushed"))
        client.do(wire.flush())
        assert lamina.contents(spy.durable)[100:107] == b"flushed"


def make_system(whole_drive=False, **settings):
    """Partition 1 is in the clear unless the whole drive is encrypted, and 2 is the system's."""
    first, second = disks.ext4("first", 256 * KIB), disks.ext4("system", 256 * KIB)
    disk = bytearray(disks.gpt(first, second))
    start = MIB - 512 if whole_drive else 2 * MIB
    contents = bytes(disk[start:2 * MIB + len(second)])
    Volume(offset_bytes=start, size_bytes=len(contents), flags=1, **settings).put(
        disk, contents, tcrypt.SYSTEM_HEADER)
    Path("disk").write_bytes(disk)
    Path("key").write_bytes(PASSPHRASE)
    return first, second


SYSTEM = ["--tcrypt-system", "--key-file", "key"]


def test_a_system_partition(lamina):
    _, second = make_system()
    assert_same(read(lamina, "disk", *SYSTEM), second)
    assert_same(read(lamina, "disk", *SYSTEM, "--volume", "partition=2"), second)
    assert "lost+found" in lamina.run("ls", "disk", *SYSTEM).text
    refused(lamina, USAGE, "outside the system volume", "read", "disk", *SYSTEM,
            "--volume", "partition=1")
    refused(lamina, DENIED, "--force", "write", "disk", *SYSTEM, input=bytes(512))
    copy = disks.save(Path("disk").read_bytes()[2 * MIB:][:len(second)], "copy")
    assert_same(read(lamina, copy, *SYSTEM, "--type", "tcrypt", "--header", "disk"), second)


def test_a_copy_on_a_large_device_is_not_taken_for_the_disk(lamina):
    _, second = make_system()
    disks.save(Path("disk").read_bytes()[:MIB], "start")
    detached = *SYSTEM, "--type", "tcrypt", "--header", "start"
    assert_same(read(lamina, "disk", *detached), second)
    copy = disks.save(Path("disk").read_bytes()[2 * MIB:][:len(second)] + bytes(4 * MIB), "copy")
    refused(lamina, UNSUPPORTED, "numbers are unknown", "read", copy, *detached)


@pytest.mark.parametrize("encrypted_bytes", [None, 1536])
def test_a_boot_sector_that_windows_has_repaired_is_in_the_clear(lamina, encrypted_bytes):
    _, second = make_system(ciphers="twofish-aes", encrypted_bytes=encrypted_bytes)
    boot = b"\xeb\x52\x90NTFS    ".ljust(512, b"\0")
    patch("disk", 2 * MIB, boot)
    assert_same(read(lamina, "disk", *SYSTEM), boot + second[512:])
    refused(lamina, DENIED, "only a part", "write", "disk", *SYSTEM, "--force", input=bytes(512))


def test_a_whole_system_drive(lamina):
    for number, contents in enumerate(make_system(True), 1):
        assert_same(read(lamina, "disk", *SYSTEM, "--volume", f"partition={number}"), contents)
    assert "--volume partition=N" in lamina.run("read", "disk", *SYSTEM).stderr


def test_a_system_has_derivations_of_its_own(lamina):
    _, second = make_system(hash="sha256", iterations=2 * 2048)
    assert_same(read(lamina, "disk", *SYSTEM, "--veracrypt-pim", 2), second)


def test_a_partly_encrypted_system_is_only_read(lamina):
    _, second = make_system(encrypted_bytes=1536)
    assert_same(read(lamina, "disk", *SYSTEM), second)
    refused(lamina, DENIED, "only a part", "write", "disk", *SYSTEM, "--force", input=bytes(512))


@pytest.mark.untrusted
def test_headers_that_cannot_be_followed_are_refused(lamina):
    Volume(flags=2, encrypted_bytes=512).make()
    refused(lamina, UNSUPPORTED, "only partly encrypted", "read", *DISK)
    Volume(version=6).make()
    refused(lamina, UNSUPPORTED, "version 6", "read", *DISK)
    patch("disk", 0, Volume(size_bytes=1 << 63).header())
    refused(lamina, DAMAGED, "impossible", "read", *DISK)
    contents = Volume().make()
    Path("disk").write_bytes(Path("disk").read_bytes()[:HEADERS_BYTES + KIB])
    refused(lamina, DAMAGED, "truncated", "read", *DISK)
    assert_same(read(lamina, *DISK, "--salvage", status=DAMAGED), contents[:KIB])


def test_old_modes_are_refused_by_name(lamina):
    salt = noise(64)
    key = tcrypt.derive("sha1", 2000, PASSPHRASE, salt)
    block = tcrypt.run_cipher("aes", tcrypt.GCRY_ECB, key[32:64],
                              tcrypt.xor(b"TRUE\0\2".ljust(16, b"\0"), key))
    Path("disk").write_bytes(salt + tcrypt.xor(block, 2 * key[8:16]) + noise(4016, 1))
    refused(lamina, UNSUPPORTED, "aes in the CBC mode", "read", "disk", "--type", "truecrypt",
            input=PASSPHRASE)
    block = tcrypt.run_cipher("cast5", tcrypt.GCRY_ECB, key[32:48],
                              tcrypt.xor(b"TRUE\0\2\4\x10", key))
    patch("disk", len(salt), tcrypt.xor(block, key))
    refused(lamina, UNSUPPORTED, "cast5 in LRW mode", "read", "disk", "--type", "truecrypt",
            input=PASSPHRASE)


def test_noise_is_hinted_at_and_opens_in_a_partition(lamina):
    Path("tree").mkdir()
    Path("tree/file").write_text("secret")
    tool("mke2fs", "-q", "-t", "ext2", "-d", "tree", "-L", "inside", "plain", 256)
    Volume().make(Path("plain").read_bytes())
    for command in "read", "ls":
        refused(lamina, UNSUPPORTED, "try --type tcrypt", command, "disk")
    assert "try --type tcrypt" in lamina.run("scan", "disk").text
    assert "inside" in lamina.run("scan", *DISK).text
    assert "file" in lamina.run("ls", *DISK).text

    disks.save(disks.gpt(bytes(KIB), Path("disk").read_bytes()))
    assert [name for name, volume in disks.scan(lamina, "disk").items()
            if volume.get("hint")] == ["partition=2"]
    assert "inside" in lamina.run("scan", *DISK, "--volume", "partition=2").text
    lamina.run("extract", *DISK, "--volume", "partition=2", "--output", "out")
    assert Path("out/file").read_text() == "secret"


def test_the_table_leads_to_the_same_bytes(lamina):
    volume = Volume("serpent-twofish-aes")
    contents = volume.make()
    assert volume.keys[:32].hex() not in lamina.run("table", *DISK).text
    Path("table").write_text(lamina.run("table", *DISK, "--showkeys").text)
    assert_same(read(lamina, "--table", "table"), contents)


def test_the_search_has_a_progress_bar(lamina):
    Volume().make()
    with Terminal(lamina, "info", "disk", "--type", "tcrypt") as terminal:
        terminal.answer("assphrase", b"wrong")
        terminal.expect("] trying keys, at most")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.wait() != 0


def test_the_kernel_agrees(lamina, guest):
    start, hidden = make_both()
    lamina.run("write", *PROTECTED, input=noise(start, 5))
    Path("by-kernel").write_bytes(noise(len(hidden), 6))
    result = guest.run(f"""
        modprobe --all loop dm-crypt algif_skcipher
        open="cryptsetup open --type tcrypt --disable-veracrypt --hash sha512"
        $open disk outer <key; head --bytes {start} /dev/mapper/outer; cryptsetup close outer
        $open --tcrypt-hidden disk inner <hidden; defer cryptsetup close inner
        cat /dev/mapper/inner
        dd if=by-kernel of=/dev/mapper/inner bs=1M oflag=direct status=none
    """)
    assert_same(result.stdout, noise(start, 5) + hidden)
    assert_same(read(lamina, *HIDDEN), noise(len(hidden), 6))


@pytest.mark.parametrize("case", cases("public", lambda case: case.name.startswith("pub-tcrypt")))
def test_volumes_from_the_real_programs(lamina, case):
    contents = read(lamina, case.unpack(case.image), "--key-file", case.unpack(case.secret),
                    *case.unpack_options())
    assert "sha256:" + hashlib.sha256(contents).hexdigest() == case.expect
