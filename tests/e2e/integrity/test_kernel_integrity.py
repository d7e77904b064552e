"""Linux reads and writes what Lamina made, and the other way round, crashes included."""

from pathlib import Path

from harness.integrity import (LUKS_FORMAT, LUKS_KINDS, SIZE_BYTES, algorithm_options, crash,
                               journal_options, make_integrity)
from harness.tools import IS_THOROUGH, assert_same, noise

BITMAP = "--integrity-bitmap-mode"
SCRIPT = """
modprobe --all loop dm-integrity dm-crypt xts authenc gcm ctr chacha20poly1305 aegis128
modprobe --all ccm essiv cbc chacha20 sha3_generic
defer 'dmsetup remove volume volume_dif 2>/dev/null; rm -f /run/disk'
# Compares what Linux reads, writes over it, and closes it.
exchange() {
    cmp /dev/mapper/volume $1.expected
    dd if=newer of=/dev/mapper/volume bs=1M conv=fsync status=none
    cryptsetup close volume
    copy /run/disk $1
}
"""


def test_both_directions(lamina, guest):
    Path("newer").write_bytes(noise(SIZE_BYTES, 7))
    script, images = SCRIPT, []
    for number, (kind, extra, mode, keys) in enumerate([
            ("crc32c", ["--journal-size", "256K", "--interleave-sectors", 64], [], ()),
            ("xxhash64", ["--sector-size", 4096], [BITMAP], ()),
            ("crc32", ["--journal-size", "256K"], [], ("hmac-sha1", "cbc-aes")),
            ("hmac-sha256", ["--journal-size", "256K"], [], ("hmac-sha256", "ctr-aes")),
            *((f"luks-{kind}", [], [], ()) for kind in LUKS_KINDS),
            ("luks-essiv", ["--cipher", "aes-cbc-essiv:sha3-256"], [], ()),
            *[("crc32c", ["--journal-size", "256K"], [], (None, "chacha20"))] * IS_THOROUGH]):
        image = make_integrity(lamina, kind, *extra, name=f"disk{number}",
                               options=journal_options(*keys))
        images.append(image)
        # Each session leaves the journal in another lap.
        for _ in range(number % 4 + 1):
            lamina.run("write", *image.arguments, *mode, input=noise(SIZE_BYTES, 1))
        expected = noise(8192, 3) + noise(SIZE_BYTES, 1)[8192:]
        crash(lamina, image, [(0, noise(4096, 2)), (0, expected[:8192])], *mode)
        Path(f"{image.path}.expected").write_bytes(expected)
        script += f"""
            copy {image.path} /run/disk
            {"cryptsetup" if "luks" in kind else "integritysetup"} open /run/disk volume \\
                {" ".join(image.options + mode)}
            exchange {image.path}
        """
    sha1 = algorithm_options("sha1") + journal_options("hmac-sha256", "cbc-aes")
    guest.run(script + f"""
        lamina table disk4 --key-file key --showkeys >/run/tables
        copy disk4 /run/disk; loop=$(losetup --find --show /run/disk); defer losetup --detach $loop
        sed -n "1s|^[^:]*: ||; 1s|disk4|$loop|p" /run/tables | dmsetup create volume_dif
        dmsetup mknodes
        sed -n "2s|^[^:]*: ||; 2s|/integrity|/volume_dif|p" /run/tables | dmsetup create volume
        dmsetup mknodes
        cmp /dev/mapper/volume newer
        dmsetup remove volume volume_dif

        truncate --size 1M /run/tags; truncate --size {SIZE_BYTES} /run/data
        options="--data-device /run/data {" ".join(sha1)} --integrity-legacy-hmac"
        integritysetup format --batch-mode /run/tags $options --journal-size 700K
        integritysetup open /run/tags volume ${{options% *}} --journal-watermark 100
        dd if=newer of=/dev/mapper/volume bs=1M conv=fsync status=none
        copy /run/tags tags; copy /run/data data
        cryptsetup close volume; rm /run/tags /run/data

        truncate --size 3M /run/luks
        cryptsetup luksFormat --batch-mode /run/luks --key-file key --integrity-no-wipe \\
            {LUKS_KINDS["aegis"]} {" ".join(LUKS_FORMAT)} --integrity-legacy-padding
        cryptsetup open /run/luks volume --key-file key
        dd if=newer of=/dev/mapper/volume bs=1M oflag=direct conv=fsync status=none
        copy /run/luks crashed
        cryptsetup close volume; rm /run/luks
    """)
    for image in images:
        assert_same(lamina.contents(image), noise(SIZE_BYTES, 7))
    assert_same(lamina.run("read", "tags", "--data-device", "data", *sha1).stdout,
                noise(SIZE_BYTES, 7))
    assert lamina.run("read", "crashed", "--key-file", "key", "--salvage",
                      status=None).stdout.startswith(noise(SIZE_BYTES, 7))
