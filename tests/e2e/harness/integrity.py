"""dm-integrity volumes, stand-alone and under LUKS2, and where their parts lie."""

import signal
import struct
from pathlib import Path

from . import KIB, wire
from .images import CHEAP_KDFS, Image
from .tools import noise

SIZE_BYTES = 256 * KIB
KEY = noise(32, seed=99)
LUKS_HEADER_BYTES = 1024 * KIB
JOURNAL_MAC, RECALCULATING, DIRTY_BITMAP = 1, 2, 4

# As cryptsetup and Lamina both take them.
LUKS_KINDS = {
    "hmac-sha256": "--integrity hmac-sha256 --cipher aes-xts-plain64 --sector-size 512",
    "hmac-sha512": "--integrity hmac-sha512 --cipher aes-xts-random --sector-size 4096",
    "gcm": "--integrity aead --cipher aes-gcm-random --sector-size 512",
    "ccm": "--integrity aead --cipher aes-ccm-random --key-size 280 --sector-size 512",
    "essiv": "--integrity hmac-sha256 --cipher aes-cbc-essiv:sha256 --sector-size 2048",
    "poly1305": "--integrity poly1305 --cipher chacha20-random --sector-size 4096",
    "aegis": "--integrity aead --cipher aegis128-random --key-size 128 --sector-size 1024",
}
LUKS_FORMAT = [*CHEAP_KDFS["pbkdf2"], "--offset", str(LUKS_HEADER_BYTES // 512)]


def algorithm_options(algorithm):
    """As integritysetup and Lamina both take them."""
    Path("key").write_bytes(KEY)
    key = ["--integrity-key-file", "key", "--integrity-key-size", "32"]
    return ["--integrity", algorithm, *(key if "hmac" in algorithm else [])]


def journal_options(mac=None, cipher=None):
    """The same, for a journal's own keys. Give them to make_integrity as `options`."""
    return [word for name, algorithm, size in [("integrity", mac, 20), ("crypt", cipher, 32)]
            if algorithm for word in (f"--journal-{name}", algorithm, f"--journal-{name}-key-file",
                                      "key", f"--journal-{name}-key-size", str(size))]


def make_integrity(lamina, kind="crc32c", *extra, name="disk", data=None, options=()):
    """Holds `data`, or noise. The kind is an algorithm, or luks- and one of LUKS_KINDS."""
    data = noise(SIZE_BYTES) if data is None else data
    Path("contents").write_bytes(data)
    Path("key").write_bytes(KEY)
    is_luks = kind.startswith("luks-")
    options = [*(["--key-file", "key"] if is_luks else algorithm_options(kind)), *options]
    stack = ["luks", *LUKS_KINDS[kind[5:]].split(), *LUKS_FORMAT] if is_luks else ["integrity"]
    lamina.run("create", name, "--from", "contents", "--stack", *stack, *options, *extra)
    return Image(Path(name).absolute(), len(data), options, LUKS_HEADER_BYTES if is_luks else 0)


class Layout:
    """Offsets in the image, for a volume's first area."""

    def __init__(self, image):
        self.start = image.data_offset_bytes
        block = image.path.read_bytes()[self.start:self.start + 64]
        interleave, self.tag_bytes, sections, _, self.flags, shift = struct.unpack_from(
            "<BHIQIB", block, 9)
        self.salt, self.block_bytes = block[48:], 512 << shift
        entries = (504 - 8 * (self.flags & JOURNAL_MAC)) // (
            (15 + (8 << shift) + self.tag_bytes) // 8 * 8) * 8
        self.journal = self.start + 4096
        self.tags = self.journal + sections * (4096 + entries * self.block_bytes)
        self.data = self.tags + ((self.tag_bytes << interleave - shift) + 4095) // 4096 * 4096


def crash(lamina, image, writes, *options):
    """Flushes each (offset, bytes), and kills the server. What it had made durable is then all
    that is left: the journal, or with a bitmap the data but not its tags."""
    before, layout = image.path.read_bytes(), Layout(image)
    with lamina.serve(*image.arguments, *options, status=None) as server:
        with wire.connect(server) as client:
            for offset, data in writes:
                client.do(wire.write(offset, data))
                client.do(wire.flush())
        server.stop(signal.SIGKILL)
    after = bytearray(image.path.read_bytes())
    lost = slice(layout.tags, layout.data if "--integrity-bitmap-mode" in options else None)
    after[lost] = before[lost]
    image.path.write_bytes(after)
