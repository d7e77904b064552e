"""New headers against cryptsetup's, cryptsetup's options, and the volumes that QEMU makes."""

import re
from pathlib import Path

import pytest

from harness import KIB, MIB
from harness.containers import qemu_img_with_new_key
from harness.images import CHEAP_KDFS, make_sparse
from harness.refusal import USAGE, refused
from harness.tools import IS_THOROUGH, assert_same, noise, tool

UUID = "01234567-89ab-cdef-0123-456789abcdef"
CREATE = ["create", "disk", "--stack", "luks", "--size", "64K", "--key-file", "key"]


@pytest.fixture(autouse=True)
def key(lamina):
    Path("key").write_bytes(b"secret")


def layout(path):
    dump = tool("cryptsetup", "luksDump", "--disable-locks", path).stdout
    dump = re.sub(r"\b[0-9a-f]{2} |Epoch.*|header information.*", "", dump)
    header = Path(path).read_bytes()
    return dump, [any(header[at:at + 4096]) for at in range(0, min(len(header), MIB), 4096)]


@pytest.mark.parametrize("options", [
    "", "--type luks1", "--type luks1 --key-size 256 --hash sha512 --align-payload 24",
    "--type luks1 --header HEADER", "--header HEADER --align-payload 4096",
    "--offset 4104 --key-slot 9 --label a --subsystem b --cipher aes-cbc-essiv:sha256",
    "--luks2-metadata-size 64K --luks2-keyslots-size 512K --align-payload 24"])
def test_new_header_is_laid_out_as_by_cryptsetup(lamina, options):
    common = [*CHEAP_KDFS["pbkdf2"], "--uuid", UUID, "--sector-size", 512]
    lamina.run(*CREATE, *common, *options.replace("HEADER", "ours").split())
    make_sparse("judge", Path("disk").stat().st_size)
    tool("cryptsetup", "luksFormat", "--batch-mode", "--disable-locks", "judge", "key", *common,
         *options.replace("HEADER", "theirs").split())
    ours, theirs = ("ours", "theirs") if "HEADER" in options else ("disk", "judge")
    assert layout(ours) == layout(theirs)
    assert Path(ours).stat().st_size == Path(theirs).stat().st_size
    tool("cryptsetup", "open", "--test-passphrase", "--disable-locks", ours, "--key-file", "key")


def test_options_that_change_nothing_are_accepted(lamina):
    lamina.run(*CREATE, *CHEAP_KDFS["pbkdf2"], "--type", "luks1", "--batch-mode", "--use-random",
               "--use-urandom", "--verify-passphrase", "--verbose", "-q")
    lamina.run("read", "disk", "--key-file", "key", "--perf-no_read_workqueue", "--disable-locks")
    refused(lamina, USAGE, "--volume-key-file", "read", "disk", "--master-key-file", "key")


# qemu-img takes seconds to time each key derivation.
@pytest.mark.parametrize("cipher, mode, iv, hash", [
    ("aes-128", "ctr", "essiv", "sha1"), ("twofish-192", "xts", "essiv", "sha224"),
    ("aes-256", "ctr", "plain64", "sha256"), ("twofish-192", "xts", "plain64", "sha512"),
    ("serpent-192", "xts", "plain", "ripemd160"), ("cast5-128", "ctr", "plain64", "md5"),
    ("twofish-128", "ecb", "plain", "sha384")][:None if IS_THOROUGH else 2])
def test_volume_made_by_qemu(lamina, cipher, mode, iv, hash):
    Path("contents").write_bytes(noise(64 * KIB))
    qemu_img_with_new_key(
        "convert", "--object", "secret,id=key,file=key", "-O", "luks", "-o",
        f"key-secret=key,iter-time=1,cipher-alg={cipher},cipher-mode={mode},ivgen-alg={iv},"
        f"hash-alg={hash}" + (",ivgen-hash-alg=sha256" if iv == "essiv" else ""),
        "contents", "disk")
    assert_same(lamina.run("read", "disk", "--key-file", "key").stdout, noise(64 * KIB))
