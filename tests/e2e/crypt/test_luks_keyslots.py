"""Keyslots in any cipher, without root; the volume key; and the formats that are not LUKS."""

import ctypes
import json
from pathlib import Path

import pytest

from harness import KIB
from harness.images import CHEAP_KDFS, Image, make_luks
from harness.luks import add_key, cryptsetup, edit_metadata
from harness.refusal import DAMAGED, DENIED, UNSUPPORTED, USAGE, refused
from harness.tools import assert_same, noise, patch, require

CONTENTS = noise(8 * KIB)
CREATE = ["--stack", "luks", "--key-file", "key", "--from", "contents", *CHEAP_KDFS["pbkdf2"]]
SMALL = {"luks1": ["--type", "luks1"], "luks2": ["--offset", "1024"]}
GCRY_KDF_PBKDF2 = 34
GCRY_MD_FLAG_BUGEMU1 = 0x100


@pytest.fixture(autouse=True)
def files(lamina):
    Path("key").write_bytes(b"secret")
    Path("contents").write_bytes(CONTENTS)


def problem(lamina, path):
    return json.loads(lamina.run("info", path, "--json").text)["layers"][0]["problem"]


def create(lamina, path, version, cipher, key_bits):
    lamina.run("create", path, *CREATE, *SMALL[version], "--cipher", cipher, "--key-size", key_bits)
    image = Image(Path(path), len(CONTENTS), ["--key-file", "key"])
    assert_same(lamina.contents(image), CONTENTS)
    return image


def test_cryptsetup_and_the_kernel_open_new_volumes_in_other_ciphers(lamina, guest):
    """The first has a key whose stripes do not fill their last sector."""
    create(lamina, "disk1", "luks1", "blowfish-cbc-plain", 160)
    create(lamina, "disk2", "luks2", "capi:xts(aes)-plain64", 384)
    assert_same(guest.run("""
        modprobe --all loop dm-crypt
        for n in 1 2; do cryptsetup open --key-file key disk$n other$n; done
        defer dmsetup remove other{1,2}; cat /dev/mapper/other{1,2}
    """).stdout, 2 * CONTENTS)


@pytest.mark.parametrize("version, cipher, key_bits", [
    ("luks1", "serpent-xts-plain64", 384), ("luks1", "aes-xts-plain64:sha256", 256),
    ("luks2", "aes-lrw-benbi", 320), ("luks2", "xchacha12,aes-adiantum-plain64", 256)])
def test_cryptsetup_reads_new_headers_in_other_ciphers(lamina, version, cipher, key_bits):
    image = create(lamina, "disk", version, cipher, key_bits)
    dump = cryptsetup("luksDump", image).stdout
    assert all(word in dump for word in [*cipher.split("-", 1), str(key_bits)])
    if version == "luks2":
        cryptsetup("open", image, "--test-passphrase", *image.options)


def reseal(lamina, name, algorithm, flags):
    """Gives a LUKS1 volume a hash that only libgcrypt has, as a cryptsetup built on that would."""
    gcrypt = ctypes.CDLL("libgcrypt.so.20")
    gcrypt.gcry_check_version(None)
    gcrypt.gcry_md_read.restype = ctypes.c_void_p
    number = gcrypt.gcry_md_map_name(algorithm.encode())
    size = ctypes.c_size_t

    def derive(secret, salt_offset, length):
        salt = Path("disk").read_bytes()[salt_offset:salt_offset + 32]
        key = ctypes.create_string_buffer(length)
        assert not gcrypt.gcry_kdf_derive(secret, size(len(secret)), GCRY_KDF_PBKDF2, number, salt,
                                          size(32), ctypes.c_ulong(1000), size(length), key)
        return key.raw

    # All stripes but the last are zeros, and the key is no longer than one digest.
    handle, total = ctypes.c_void_p(), bytes(16)
    assert not gcrypt.gcry_md_open(ctypes.byref(handle), number, flags)
    for _ in range(3999):
        gcrypt.gcry_md_reset(handle)
        for piece in bytes(4), total:
            gcrypt.gcry_md_write(handle, piece, size(len(piece)))
        total = ctypes.string_at(gcrypt.gcry_md_read(handle, 0), 16)
    gcrypt.gcry_md_close(handle)
    key = Path("raw").read_bytes()
    Path("derived").write_bytes(derive(b"secret", 216, 16))
    lamina.run("write", "disk", "--type", "plain", "--cipher", "aes-cbc-plain", "--key-size", 128,
               "--offset", 8, "--key-file", "derived", "--force",
               input=bytes(3999 * 16) + bytes(a ^ b for a, b in zip(total, key)))
    patch("disk", 72, name.encode().ljust(32, b"\0"))
    patch("disk", 112, derive(key, 132, 20))


@pytest.mark.parametrize("name, algorithm, flags", [
    ("stribog512", "stribog512", 0), ("tiger192", "tiger192", 0),
    ("whirlpool_gcryptbug", "whirlpool", GCRY_MD_FLAG_BUGEMU1)])
def test_luks1_hash_that_cryptsetup_may_lack(lamina, name, algorithm, flags):
    Path("raw").write_bytes(noise(16))
    lamina.run("create", "disk", *CREATE, *SMALL["luks1"], "--cipher", "aes", "--key-size", 128,
               "--volume-key-file", "raw")
    reseal(lamina, name, algorithm, flags)
    assert_same(lamina.run("read", "disk", "--key-file", "key").stdout, CONTENTS)
    patch("disk", 72, b"whirlpool\0")
    refused(lamina, DENIED, "wrong passphrase", "read", "disk", "--key-file", "key")
    patch("disk", 72, b"crc32\0")
    refused(lamina, UNSUPPORTED, "the hash 'crc32' is not supported", "read", "disk")
    assert "crc32" in problem(lamina, "disk")


def test_luks2_with_a_short_hash(lamina):
    image = make_luks(size_bytes=4096, extra=["--hash", "md5"])
    assert len(lamina.contents(image)) == 4096


@pytest.mark.unsanitized
@pytest.mark.parametrize("version", SMALL)
def test_other_ciphers_need_nothing_of_the_kernel(lamina, version):
    trace = [require("strace"), "-fo", "trace", "-e", "socket,%file"]
    for words in ([*CREATE, *SMALL[version], "--cipher", "camellia-cbc-essiv:sha256"],
                  ["--key-file", "key"]):
        lamina.run("create" if "--from" in words else "read", "disk", *words, wrapper=trace)
        calls = Path("trace").read_text()
        assert "disk" in calls and "AF_ALG" not in calls and "/dev/loop" not in calls


@pytest.mark.parametrize("options", [
    ["--keyslot-cipher", "aes-cbc-essiv:sha256", "--keyslot-key-size", 128, "--hash", "sha1"],
    ["--keyslot-cipher", "aes-ecb", "--keyslot-key-size", 256, "--hash", "whirlpool"],
    ["--hash", "sha3-384"]])
def test_keyslot_has_its_own_cipher_key_size_and_hash(lamina, options):
    image = make_luks(size_bytes=4096)
    second = add_key(image, b"second", *options)
    assert lamina.run("read", image.path, "--key-file", second).stdout == lamina.contents(image)


@pytest.mark.untrusted
@pytest.mark.parametrize("part, change, status, cause", [
    ("af", {"stripes": 2**31 - 1}, UNSUPPORTED, "2147483647 stripes"),
    ("af", {"hash": "nonesuch"}, UNSUPPORTED, "the hash 'nonesuch'"),
    ("area", {"key_size": 2**31 - 1}, DAMAGED, "'key_size' is damaged"),
    ("area", {"size": "4096"}, DAMAGED, "'area' is damaged"),
    ("kdf", {"type": "scrypt"}, UNSUPPORTED, "'scrypt' is not supported"),
    ("kdf", {"salt": "AAAA"}, DAMAGED, "'salt' is damaged"),
    ("kdf", {"cpus": 2**20}, DAMAGED, "1048576 lanes")])
def test_unusable_keyslot_is_named_and_blocks_no_other(lamina, part, change, status, cause):
    image = make_luks(size_bytes=4096, pbkdf="argon2id")
    second = add_key(image, b"second")
    with edit_metadata(image.path) as metadata:
        metadata["keyslots"]["0"][part].update(change)
    lamina.run("read", image.path, "--key-file", second)
    assert "keyslot 0" in refused(lamina, status, cause, "read", *image.arguments).stderr
    refused(lamina, status, cause, "read", image.path, "--key-slot", 0)  # No passphrase is read.


def test_info_tells_that_no_keyslot_can_be_used(lamina):
    image = make_luks(size_bytes=4096)
    with edit_metadata(image.path) as metadata:
        metadata["keyslots"]["0"]["area"]["encryption"] = "cast6-xts-plain64"
    assert "'cast6' is not supported" in problem(lamina, image.path)


def test_empty_digest_does_not_let_every_key_pass(lamina):
    image = make_luks(size_bytes=4096)
    with edit_metadata(image.path) as metadata:
        metadata["digests"]["0"]["digest"] = "AA=="
    refused(lamina, DAMAGED, "digest", "read", *image.arguments)


@pytest.mark.parametrize("version", SMALL)
def test_volume_key_file(lamina, version):
    Path("raw").write_bytes(noise(64))
    Path("wrong").write_bytes(noise(64, seed=1))
    lamina.run("create", "disk", *CREATE, *SMALL[version], "--volume-key-file", "raw")
    image = Image(Path("disk"), len(CONTENTS), ["--volume-key-file", "raw"])
    cryptsetup("luksDump", image, "--dump-volume-key", "--volume-key-file", "dumped",
               "--key-file", "key")
    assert Path("dumped").read_bytes() == noise(64)
    assert_same(lamina.contents(image), CONTENTS)
    refused(lamina, DENIED, "wrong volume key", "write", "disk", "--volume-key-file", "wrong",
            "--input", "contents")
    refused(lamina, USAGE, "gave only 6", "read", "disk", "--volume-key-file", "key")
    refused(lamina, USAGE, "has 512 bits", "read", *image.arguments, "--key-size", 256)
    refused(lamina, USAGE, "same file", "read", *image.arguments, "--output", "raw")

    cryptsetup("erase", image)
    if version == "luks2":
        refused(lamina, DENIED, "--key-size", "read", *image.arguments)
    assert_same(lamina.run("read", "disk", "--volume-key-file", "-", "--key-size", 512,
                           input=noise(64)).stdout, CONTENTS)


def test_loop_aes_is_refused_by_name(lamina):
    Path("disk").write_bytes(bytes(4096))
    refused(lamina, UNSUPPORTED, "loop-AES encryption is not supported", "read", "disk",
            "--type", "loopaes")
