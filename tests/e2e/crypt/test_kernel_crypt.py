"""The kernel's dm-crypt and Lamina read each other's writing."""

import itertools
from pathlib import Path

import pytest

from harness import GIB, KIB, MIB, wire
from harness.images import CHEAP_KDFS, HEADER_BYTES, Image, make_luks, make_sparse
from harness.tools import assert_same, noise, require_module, tool

VOLUME_BYTES = MIB


def open_in_kernel(image, *extra):
    """Commands that open the image as /dev/mapper/volume."""
    options = " ".join(map(str, [*image.options, *extra]))
    return f"""
        modprobe --all loop dm-crypt
        cryptsetup open {options} {image.path} volume; defer cryptsetup close volume
    """


def assert_kernel_agrees(lamina, guest, image, contents):
    """The kernel must read `contents`, and Lamina what the kernel then writes."""
    Path("by-kernel").write_bytes(noise(len(contents), seed=2))
    result = guest.run(open_in_kernel(image) + """
        cat /dev/mapper/volume
        dd if=by-kernel of=/dev/mapper/volume bs=1M oflag=direct status=none
    """)
    assert_same(result.stdout, contents)
    assert_same(lamina.contents(image), Path("by-kernel").read_bytes())


@pytest.mark.parametrize("version, cipher, key_bits, sector_bytes", [
    ("luks1", "aes-xts-plain64", 512, 512),
    ("luks1", "aes-cbc-essiv:sha256", 128, 512),
    ("luks1", "aes-cbc-plain", 256, 512),
    ("luks2", "aes-xts-plain64", 256, 512),
    ("luks2", "aes-xts-plain64", 512, 1024),
    ("luks2", "aes-xts-plain", 512, 2048),
    ("luks2", "aes-xts-plain64", 512, 4096),
    ("luks2", "aes-xts-essiv:sha256", 512, 4096),
    ("luks2", "aes-cbc-plain64", 192, 1024),
    ("luks2", "aes-cbc-plain", 256, 2048),
    ("luks2", "aes-cbc-essiv:sha256", 256, 4096),
])
def test_kernel_agrees_on_a_volume_that_cryptsetup_made(lamina, guest, version, cipher, key_bits,
                                                        sector_bytes):
    image = make_luks(size_bytes=VOLUME_BYTES, type=version, cipher=cipher, key_bits=key_bits,
                      sector_bytes=sector_bytes)
    contents = bytearray(noise(VOLUME_BYTES))
    with lamina.serve(*image.arguments) as server, wire.connect(server) as client:
        client.do(wire.write(0, contents))
        client.do(wire.write(1001, b"patch"), wire.zero(5000, 70000))
    contents[1001:1006] = b"patch"
    contents[5000:75000] = bytes(70000)
    assert_kernel_agrees(lamina, guest, image, contents)


@pytest.mark.parametrize("options, header", [
    (CHEAP_KDFS["argon2id"], []),
    ([*CHEAP_KDFS["pbkdf2"], "--type", "luks1"], []),
    ([*CHEAP_KDFS["pbkdf2"], "--cipher", "aes-cbc-essiv:sha256", "--sector-size", "1024"], []),
    (CHEAP_KDFS["pbkdf2"], ["--header", "header"]),
], ids=["default", "luks1", "cbc", "detached"])
def test_kernel_agrees_on_a_volume_that_lamina_made(lamina, guest, options, header):
    contents = noise(VOLUME_BYTES)
    Path("source").write_bytes(contents)
    Path("key").write_text("passphrase")
    image = Image(Path("disk.luks"), VOLUME_BYTES, ["--key-file", "key", *header])
    lamina.run("create", *image.arguments, "--stack", "luks", "--from", "source", *options)
    assert_kernel_agrees(lamina, guest, image, contents)


def test_kernel_mounts_what_lamina_reencrypted(lamina, guest):
    """After each step: encrypted in place, paused, and with a new key, cipher and sector size."""
    Path("key").write_text("passphrase")
    Path("tree").mkdir()
    Path("tree/file").write_bytes(noise(MIB))
    tool("mke2fs", "-q", "-t", "ext4", "-b", 4096, "-O", "^has_journal", "-d", "tree",
         make_sparse("disk", 4 * MIB), "2M")
    steps = {"encrypted": ["--encrypt", "--reduce-device-size", "2M", *CHEAP_KDFS["pbkdf2"]],
             "paused": ["--init-only", "--cipher", "aes-cbc-essiv:sha256", "--sector-size", 4096],
             "changed": ["--resume-only"]}
    for name, options in steps.items():
        lamina.run("reencrypt", "disk", "--key-file", "key", *options)
        Path(name).write_bytes(Path("disk").read_bytes())
    result = guest.run(f"""
        modprobe --all loop dm-crypt essiv ext4
        for name in {" ".join(steps)}; do
            cryptsetup open --key-file key $name $name; defer cryptsetup close $name
            mkdir /run/$name; defer rmdir /run/$name
            mount /dev/mapper/$name /run/$name; defer umount /run/$name
            mountpoint --quiet /run/$name
            cat /run/$name/file
            echo $name >/run/$name/by-kernel
        done
    """)
    assert_same(result.stdout, noise(MIB) * len(steps))
    for name in steps:
        lamina.run("reencrypt", name, "--key-file", "key")
        assert lamina.run("read", name, "--key-file", "key", "--path", "by-kernel").text == \
            f"{name}\n"


def test_kernel_agrees_on_xts_with_a_384_bit_key(lamina, guest):
    """OpenSSL has no such XTS, so cryptsetup makes this volume only with the kernel's help."""
    path = make_sparse("disk.luks", HEADER_BYTES + VOLUME_BYTES)
    image = Image(path, VOLUME_BYTES, ["--key-file", "key"])
    Path("key").write_text("passphrase")
    guest.run(f"""
        modprobe --all loop dm-crypt
        cryptsetup luksFormat --batch-mode --key-file key --key-size 384 \\
            --keyslot-cipher aes-xts-plain64 --keyslot-key-size 512 \\
            {" ".join(CHEAP_KDFS["pbkdf2"])} --offset {HEADER_BYTES // 512} {path}
    """)
    contents = noise(VOLUME_BYTES)
    lamina.run("write", *image.arguments, input=contents)
    assert_kernel_agrees(lamina, guest, image, contents)


@pytest.mark.parametrize("cipher", ["aes-xts-plain", "aes-xts-plain64"])
def test_kernel_agrees_where_sector_numbers_outgrow_32_bits(lamina, guest, cipher):
    start = 2048 * GIB - 4 * KIB
    data = noise(8 * KIB)
    image = make_luks(size_bytes=2049 * GIB, cipher=cipher)
    with lamina.serve(*image.arguments) as server, wire.connect(server) as client:
        client.do(wire.write(start, data))
    result = guest.run(open_in_kernel(image) + f"""
        dd if=/dev/mapper/volume bs=4K skip={start // (4 * KIB)} count=2 status=none
    """)
    assert_same(result.stdout, data)


def test_discards_pass_when_the_header_says_so(lamina, guest):
    """Only cryptsetup with device-mapper can set that flag."""
    image = make_luks()
    guest.run(open_in_kernel(image, "--allow-discards", "--persistent"))
    client = require_module("nbd").NBD()
    with lamina.serve(*image.arguments) as server:
        client.connect_uri(server.uri)
        assert client.can_trim()
        client.shutdown()


# Each cipher with its key sizes in bytes. Debian's kernel has no SM4, SEED or ARIA.
WIDE_CIPHERS = {"aes": [16, 24, 32], "serpent": [13, 16, 24, 32], "twofish": [16, 24, 32],
                "camellia": [16, 24, 32]}
NARROW_CIPHERS = {"cast5": [11, 16], "blowfish": [4, 17, 56], "des": [8], "des3_ede": [24]}
IVS = ["plain", "plain64", "plain64be", "benbi", "null"]
ESSIV_HASHES = ["md4", "md5", "rmd160", "sha1", "sha224", "sha256", "sha384", "sha3-224",
                "sha3-256", "sha3-384", "blake2b-160", "blake2b-256", "blake2b-384", "wp256",
                "wp384", "streebog256"]
SPELLINGS = ["aes", "aes-plain", "aes:1-cbc-plain", "aes:2-cbc-essiv:sha256", "aes-ecb-plain64",
             "aes-xts-plain64:sha256", "serpent:4-xts-plain64", "capi:ecb(aes)",
             "capi:xts(aes)-plain64", "capi:cbc(aes)-essiv:sha256",
             "capi:essiv(cbc(aes),sha3-256)-benbi", "capi:adiantum(xchacha12,aes)-plain64"]
MODULES = """loop dm-crypt xts ctr lrw essiv adiantum nhpoly1305 chacha_generic serpent_generic
    twofish_generic camellia_generic cast5_generic blowfish_generic des_generic md4 rmd160 wp512
    blake2b_generic streebog_generic""".split()
# Seven of them, so that each mode meets each with every IV. An IV or a sector number wraps in most.
LAYOUTS = [(2**32 - 16, ""), (2**64 - 16, ""), (3, ""), (2**32 - 16, "1 sector_size:4096"),
           (2**35 - 16, "2 sector_size:4096 iv_large_sectors"), (2**64 - 16, "1 sector_size:2048"),
           (2**64 - 16, "2 sector_size:1024 iv_large_sectors")]
SEGMENT_BYTES = 16 * KIB
# The kernel keeps a megabyte in reserve for each.
SEGMENTS_IN_A_TABLE = 128


def every_cipher():
    """Names, each with its key's size."""
    for cipher, sizes in (WIDE_CIPHERS | NARROW_CIPHERS).items():
        ivs = IVS if cipher.startswith("des") else [*IVS, "essiv:md5"]
        for size in sizes:
            yield f"{cipher}-ecb", size
            yield from ((f"{cipher}-cbc-{iv}", size) for iv in ivs)
            yield from ((f"{cipher}-ctr-{iv}", size) for iv in ivs)
            if cipher in WIDE_CIPHERS:
                yield from ((f"{cipher}-xts-{iv}", 2 * size) for iv in ivs)
                yield from ((f"{cipher}-lrw-{iv}", size + 16) for iv in ivs)
    for rounds, cipher, iv in itertools.product([12, 20], ["aes", "twofish"], IVS):
        yield f"xchacha{rounds},{cipher}-adiantum-{iv}", 32
    yield from ((f"blowfish-cbc-essiv:{name}", 16) for name in ESSIV_HASHES)
    yield from ((name, 32) for name in SPELLINGS)


def crypt_table(ciphers):
    """A segment for each cipher, end to end on the device `disk`."""
    sectors = SEGMENT_BYTES // 512
    return "".join(
        f"{i * sectors} {sectors} crypt {name} {noise(key_bytes, seed=i).hex()} {iv_offset} disk "
        f"{i * sectors} {options}\n"
        for i, ((name, key_bytes), (iv_offset, options))
        in enumerate(zip(ciphers, itertools.cycle(LAYOUTS))))


def differing(ciphers, actual, expected):
    assert len(actual) == len(expected)
    return [cipher for cipher, start in zip(ciphers, itertools.count(0, SEGMENT_BYTES))
            if actual[start:start + SEGMENT_BYTES] != expected[start:start + SEGMENT_BYTES]]


def test_kernel_agrees_on_every_cipher_mode_and_iv(lamina, guest):
    """Both sides take the very same tables, in which `disk` is a file or a loop device."""
    everything = list(every_cipher())
    for first in range(0, len(everything), SEGMENTS_IN_A_TABLE):
        ciphers = everything[first:first + SEGMENTS_IN_A_TABLE]
        size_bytes = len(ciphers) * SEGMENT_BYTES
        by_lamina, by_kernel = noise(size_bytes, seed=1), noise(size_bytes, seed=2)
        Path("table").write_text(crypt_table(ciphers))
        Path("by-kernel").write_bytes(by_kernel)
        make_sparse("disk", size_bytes)
        lamina.run("write", "--table", "table", input=by_lamina)
        # The kernel would run modprobe, in vain, for each new pairing of a mode and a cipher.
        result = guest.run(f"""
            modprobe --all {" ".join(MODULES)}
            defer "echo $(</proc/sys/kernel/modprobe) >/proc/sys/kernel/modprobe"
            echo >/proc/sys/kernel/modprobe
            device=$(losetup --find --show disk); defer losetup --detach $device
            ln -s $device /run/disk; defer rm /run/disk
            env --chdir=/run dmsetup create volume <table; defer dmsetup remove volume
            dd if=/dev/mapper/volume bs=4M iflag=direct status=none
            dd if=by-kernel of=/dev/mapper/volume bs=4M oflag=direct conv=fsync status=none
        """)
        assert not differing(ciphers, result.stdout, by_lamina)
        assert not differing(ciphers, lamina.run("read", "--table", "table").stdout, by_kernel)
