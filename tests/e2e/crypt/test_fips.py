"""What libgcrypt refuses in FIPS mode is refused with that as the cause."""

import os
from pathlib import Path

import pytest

from harness.images import CHEAP_KDFS
from harness.refusal import UNSUPPORTED, refused

FIPS = {"LIBGCRYPT_FORCE_FIPS_MODE": "1"}
KEY = ["--key-file", "key"]


def create(lamina, length, *options, kdf="pbkdf2"):
    Path("key").write_bytes(b"k" * length)
    Path("plain").write_bytes(os.urandom(4096))
    lamina.run("create", "disk", "--stack", "luks", "--from", "plain", "--offset", 2048, *KEY,
               *CHEAP_KDFS[kdf], *options)


@pytest.mark.parametrize("length, kdf", [(14, "pbkdf2"), (1, "argon2id")])
def test_what_is_allowed_opens(lamina, length, kdf):
    create(lamina, length, kdf=kdf)
    assert lamina.run("read", "disk", *KEY, env=FIPS).stdout == Path("plain").read_bytes()


@pytest.mark.parametrize("length, options, cause", [
    (13, [], "FIPS mode, where PBKDF2 takes no passphrase under 14 bytes"),
    (14, ["--hash", "ripemd160"], "FIPS mode"),
    (14, ["--cipher", "serpent-xts-plain64"], "FIPS mode")])
def test_what_is_not_names_the_cause(lamina, length, options, cause):
    create(lamina, length, *options)
    refused(lamina, UNSUPPORTED, cause, "read", "disk", *KEY, env=FIPS)
