"""Plain mode, against cryptsetup and the kernel."""

import contextlib
import hashlib
import json
from pathlib import Path

import pytest

from harness import KIB, vhost
from harness.refusal import UNSUPPORTED, USAGE, refused
from harness.terminal import Terminal
from harness.tools import assert_same, noise

XTS = "--type plain --cipher aes-xts-plain64 --key-size 512"
CBC = "--type plain --cipher aes-cbc-essiv:sha256 --key-size 256"
KEY = b"first line\n" + noise(200)


@pytest.fixture(autouse=True)
def files(lamina):
    Path("key").write_bytes(KEY)
    Path("disk").write_bytes(noise(64 * KIB, seed=1))


def test_kernel_reads_what_lamina_wrote_with_the_same_options(lamina, guest):
    rows = [
        f"{XTS} --key-file key --keyfile-offset 7 --hash sha1 --offset 3 --skip 5 --device-size 8K",
        f"{CBC} --hash ripemd160:24 --sector-size 2048 --iv-large-sectors --skip 12 --offset 4",
        f"{XTS} --key-file - --hash sha256",
    ]
    script = "modprobe --all loop dm-crypt\n"
    expected = b""
    Path("data").write_bytes(noise(4 * KIB))
    for index, row in enumerate(rows):
        tail_bytes = 0 if "--sector-size" in row else 100
        Path(f"disk{index}").write_bytes(noise(16 * KIB + tail_bytes, seed=index))
        lamina.run("write", f"disk{index}", *row.split(), "--input", "data", input=KEY)
        expected += lamina.run("read", f"disk{index}", *row.split(), input=KEY).stdout
        script += f"cryptsetup open --batch-mode {row} disk{index} plain{index} < key\n"
    assert expected.count(noise(4 * KIB)) == len(rows)
    script += "defer dmsetup remove plain{0,1,2}; cat /dev/mapper/plain{0,1,2}"
    assert_same(guest.run(script).stdout, expected)


def stretch(name, passphrase):
    return b"".join(hashlib.new(name, b"A" * count + passphrase).digest() for count in range(4))


@pytest.mark.parametrize("words, key", [
    ("--key-file key --keyfile-offset 7 --keyfile-size 9 --hash sha1", KEY[7:]),
    ("--hash sha1", stretch("sha1", b"first line")),
    ("--hash sha512:20 --keyfile-offset 2", stretch("sha512", b"rst line")[:20]),
    ("--hash plain", b"first line"),
    ("--key-file - --hash sha256 --keyfile-size 30", stretch("sha256", KEY[:30])),
    ("--key-file - --hash plain --keyfile-offset 3 --keyfile-size 9", KEY[3:]),
], ids=lambda value: value if isinstance(value, str) else "")
def test_each_way_of_giving_the_key(lamina, words, key):
    Path("raw").write_bytes(key.ljust(64, b"\0"))
    assert_same(lamina.run("read", "disk", *XTS.split(), *words.split(), input=KEY).stdout,
                lamina.run("read", "disk", *XTS.split(), "--key-file", "raw").stdout)


def test_typed_passphrase_is_hashed_and_asked_twice_for_a_new_volume(lamina):
    Path("raw").write_bytes(hashlib.sha256(b"words").digest() + hashlib.sha256(b"Awords").digest())
    with Terminal(lamina, "create", "new", *XTS.split(), "--hash", "sha256",
                  "--from", "disk") as terminal:
        terminal.answer("Enter passphrase", b"words")
        terminal.answer("Verify passphrase", b"words")
        assert terminal.wait() == 0
    assert_same(lamina.run("read", "new", *XTS.split(), "--key-file", "raw").stdout,
                Path("disk").read_bytes())


def test_create_info_check_and_resize(lamina):
    layout = ["new", *XTS.split(), "--offset", "8", "--skip", "16", "--sector-size", "4096"]
    lamina.run("create", *layout, "--key-file", "key", "--from", "key")
    lamina.run("resize", *layout, "--size", "12K")
    assert Path("new").stat().st_size == 16 * KIB
    assert json.loads(lamina.run("info", *layout, "--json").text)["layers"] == [{
        "layer": "plain", "cipher": "aes-xts-plain64", "key_bits": 512, "sector_bytes": 4096,
        "offset_bytes": 4096, "size_bytes": 12 * KIB, "skip_sectors": 16,
        "iv_large_sectors": False}]
    report = json.loads(lamina.run("check", *layout, "--key-file", "key", "--json").text)
    assert (report["status"], report["verified"]) == ("clean", False)
    assert lamina.run("read", *layout, "--key-file", "key").stdout[:4096] == KEY.ljust(4096, b"\0")
    refused(lamina, USAGE, "cannot shrink", "resize", *layout, "--size", "8K")
    refused(lamina, USAGE, "--device-size fixes", "resize", *layout, "--size", "1M",
            "--device-size", "4K")


@pytest.mark.parametrize("status, words, cause", [
    (USAGE, "--stack plain --key-file key --key-size 256", "needs --cipher and --key-size"),
    (USAGE, "--stack plain --key-file key --cipher aes-xts-plain64", "needs --cipher and"),
    (USAGE, XTS, "needs --hash"),
    (USAGE, f"{XTS} --key-file -", "needs --hash"),
    (USAGE, f"{XTS} --hash sha256:65", "from 1 to the key's 64 bytes"),
    (USAGE, f"{XTS} --key-file key --keyfile-offset 200", "gave only 11"),
    (USAGE, f"{XTS} --key-file key --offset 128", "check --offset"),
    (USAGE, f"{XTS} --key-file key --device-size 65K", "--device-size is too large"),
    (USAGE, f"{XTS} --key-file key --device-size 100", "whole sectors"),
    (USAGE, f"{XTS} --key-file key --sector-size 4096 --offset 1", "not whole sectors"),
    (USAGE, f"{XTS} --key-file key --sector-size 4096 --skip 1", "multiple of 8"),
    (USAGE, f"{XTS} --key-file key --iv-large-sectors", "above 512"),
    (USAGE, f"{XTS} --key-file key --stack plain --type luks2", "contradicts"),
    (UNSUPPORTED, f"{XTS} --hash crc7", "crc7"),
    (UNSUPPORTED, f"{XTS} --key-file key --cipher cipher_null-ecb", "null"),
])
def test_refusals(lamina, status, words, cause):
    refused(lamina, status, cause, "read", "disk", *words.split(), input=KEY)


def test_guest_goes_on_only_with_the_same_key_and_layout(lamina):
    Path("same").write_bytes(KEY[:64])
    Path("other").write_bytes(noise(64))
    with contextlib.ExitStack() as stack:
        with vhost.serve(lamina, "disk", *XTS.split(), "--key-file", "key") as server:
            disk = stack.enter_context(vhost.Disk(server.vhost_path))
        for words, goes_on in (("other", False), ("key --skip 8", False),
                               ("same --sector-size 512", True)):
            with vhost.serve(lamina, "disk", *XTS.split(), "--key-file", *words.split()):
                assert disk.reconnect() == goes_on
