"""Writes BitLocker volumes, which no program on Linux makes."""

import functools
import hashlib
import struct
import uuid
import zlib
from pathlib import Path

from . import KIB, MIB
from .tools import noise, require_module

GUID = uuid.UUID("01234567-89ab-cdef-0123-456789abcdef")
WHOLE = uuid.UUID("4967d63b-2e29-4ad8-8399-f6a339e3d001")
MAPPED = uuid.UUID("92a84d3b-dd80-4d0e-9e4e-b1e3284eaed8")

PASSWORD = "pä§§ 🔑"
RECOVERY_KEY, SALT, STARTUP_KEY, MASTER_KEY = noise(16, 1), noise(16, 2), noise(32, 3), noise(32, 4)
RECOVERY = "-".join(f"{11 * word:06}" for word in struct.unpack("<8H", RECOVERY_KEY))

# The method's number, and the bytes of dm-crypt's key.
METHODS = {"elephant-128": (0x8000, 32), "elephant-256": (0x8001, 64), "cbc-128": (0x8002, 16),
           "cbc-256": (0x8003, 32), "xts-128": (0x8004, 32), "xts-256": (0x8005, 64)}

COPIES, COPY_BYTES = (64 * KIB, 192 * KIB, 320 * KIB), 64 * KIB
BOOT, BOOT_BYTES = 128 * KIB, 8 * KIB
INDEXES, MAPS, LOGS = (400 * KIB, 404 * KIB), (408 * KIB, 412 * KIB), (416 * KIB, 424 * KIB)
CHUNK_BYTES = 32 * KIB
LOG_ENTRY_BYTES, LOG_BYTES = 2 * KIB, 5 * KIB


def ciphers(name=""):
    return require_module("cryptography.hazmat.primitives.ciphers" + name)


def aes(key, mode, data, *iv):
    chaining = getattr(ciphers(".modes"), mode)(*iv)
    return ciphers().Cipher(ciphers(".algorithms").AES(key), chaining).encryptor().update(data)


def diffuse(data):
    count = len(data) // 4
    words = list(struct.unpack(f"<{count}I", data))
    for side, turns in 5 * [(-1, (9, 0, 13, 0))] + 3 * [(1, (0, 10, 0, 25))]:
        for i in reversed(range(count)):
            far = words[(i + 5 * side) % count] << turns[i % 4]
            words[i] = (words[i] - (words[(i + 2 * side) % count] ^ (far | far >> 32))) % 2**32
    return struct.pack(f"<{count}I", *words)


def entry(role, type, value):
    return struct.pack("<4H", 8 + len(value), role, type, 1) + value


def key_entry(key, kind=0x2000):
    return entry(0, 1, struct.pack("<I", kind) + key)


def sealed(role, key, contents):
    nonce = hashlib.sha256(contents).digest()[:12]
    text = ciphers(".aead").AESCCM(key).encrypt(nonce, contents, None)
    return entry(role, 5, nonce + text[-16:] + text[:-16])


@functools.cache
def stretch(secret):
    last, fixed = bytes(32), hashlib.sha256(secret).digest() + SALT
    for count in range(1 << 20):
        last = hashlib.sha256(last + fixed + count.to_bytes(8, "little")).digest()
    return last


def protector(kind):
    key, entries = STARTUP_KEY, b""
    if kind in ("password", "recovery"):
        key = stretch(RECOVERY_KEY if kind == "recovery"
                      else hashlib.sha256(PASSWORD.encode("utf-16-le")).digest())
        entries = entry(0, 3, struct.pack("<I", 0x1000) + SALT)
    elif kind == "clear":
        entries = key_entry(key)
    code = {"clear": 0, "TPM": 0x100, "startup": 0x200, "recovery": 0x800, "smart card": 0x1000,
            "password": 0x2000}[kind]
    return entry(2, 8, GUID.bytes_le + struct.pack("<10xH", code) + entries
                 + sealed(0, key, key_entry(MASTER_KEY, 0x2003)))


def dataset(entries, method=0):
    size = 48 + len(entries)
    return struct.pack("<4I16sIIQ", size, 1, 48, size, GUID.bytes_le, 9, method, 1 << 57) + entries


def startup_key_file(key=STARTUP_KEY):
    return dataset(entry(6, 9, GUID.bytes_le + bytes(8) + key_entry(key, 0x2002)))


def with_checksum(piece, offset):
    return piece[:offset] + struct.pack("<I", zlib.crc32(piece)) + piece[offset + 4:]


class Volume:
    """`chunks` numbers the encrypted chunks, counting from the end of the boot sectors."""

    def __init__(self, method="xts-128", protectors=("clear",), *, sector_bytes=512,
                 size_bytes=MIB // 2, to_go=False, states=(4, 4), boundary=None, chunks=None):
        self.method, self.protectors, self.sector_bytes = method, protectors, sector_bytes
        self.size_bytes, self.to_go, self.states, self.chunks = size_bytes, to_go, states, chunks
        self.boundary = size_bytes if boundary is None else boundary
        self.key = noise(METHODS[method][1], 5)
        self.hidden = [(BOOT, BOOT_BYTES), *((offset, COPY_BYTES) for offset in COPIES)]
        if chunks is not None:
            self.hidden += [(offset, 512) for offset in INDEXES]
            self.hidden += [(offset, 1536) for offset in MAPS] + [(at, LOG_BYTES) for at in LOGS]
        self.hidden = [(offset, size + -size % sector_bytes) for offset, size in self.hidden]

    def boot_sector(self):
        sector = bytearray(512)
        struct.pack_into("<3s8sHB", sector, 0, b"\xeb\x58\x90",
                         b"MSWIN4.1" if self.to_go else b"-FVE-FS-", self.sector_bytes, 8)
        struct.pack_into("<I", sector, 32, self.size_bytes // self.sector_bytes)
        struct.pack_into("<16s5Q", sector, 424 if self.to_go else 160,
                         (WHOLE if self.chunks is None else MAPPED).bytes_le, *COPIES, *INDEXES)
        return sector[:510] + b"\x55\xaa"

    def block_header(self, body_bytes):
        return struct.pack("<8s4HQII4Q", b"-FVE-FS-", 4 + body_bytes // 16, 2, *self.states,
                           self.boundary, 0, BOOT_BYTES // self.sector_bytes, *COPIES, BOOT)

    def metadata(self):
        method, key = METHODS[self.method][0], self.key
        if "elephant" in self.method:
            key = key[:len(key) // 2].ljust(32, b"\0") + key[len(key) // 2:].ljust(32, b"\0")
        body = dataset(entry(7, 2, "Büro 🔒\0".encode("utf-16-le"))
                       + b"".join(map(protector, self.protectors))
                       + sealed(3, MASTER_KEY, key_entry(key, method))
                       + entry(15, 15, struct.pack("<QQ", BOOT, BOOT_BYTES)), method)
        body += bytes(-len(body) % 16)
        block = self.block_header(len(body)) + body
        return (block + struct.pack("<HHI", COPY_BYTES - len(block), 2, zlib.crc32(block))
                + sealed(0, MASTER_KEY, key_entry(hashlib.sha256(block).digest(), 0x2005)))

    def maps(self):
        """Two regions. The first has its newer record first, and the second has it last."""
        index = struct.pack("<8sHH7I4Q", b"FVE-EOW", 56, 72, 512, 512, CHUNK_BYTES, LOG_BYTES,
                            LOG_ENTRY_BYTES, 2, 0, *INDEXES, *MAPS)
        yield from ((offset, with_checksum(index, 36)) for offset in INDEXES)
        edges = BOOT_BYTES, BOOT_BYTES + 9 * CHUNK_BYTES, self.size_bytes
        for region in range(2):
            size = edges[region + 1] - edges[region]
            bits = sum(1 << chunk for chunk in self.chunks) >> 9 * region
            header = struct.pack("<10sHII3Q4I", b"FVE-EOWBM", 60, 1536, region, edges[region], size,
                                 LOGS[region], 512, 1024, 512, 0).ljust(512, b"\0")
            records = [with_checksum(struct.pack("<10sHIIQIIq", b"FVE-EOWBR", 36, 512,
                                                 -(-size // CHUNK_BYTES), sequence, 0, 0,
                                                 value).ljust(512, b"\0"), 32)
                       for sequence, value in [(8, bits), (7, ~bits)]]
            yield MAPS[region], with_checksum(header, 56) + records[region] + records[1 - region]

    def write_headers(self, file):
        pieces = [(0, self.boot_sector()), *((offset, self.metadata()) for offset in COPIES)]
        for offset, piece in pieces + ([] if self.chunks is None else list(self.maps())):
            file.seek(offset)
            file.write(piece)

    def encrypt(self, offset, data):
        if offset >= self.boundary or (self.chunks is not None and
                                       (offset - BOOT_BYTES) // CHUNK_BYTES not in self.chunks):
            return data
        return self.ciphertext(offset, data)

    def ciphertext(self, offset, data):
        if "xts" in self.method:
            return aes(self.key, "XTS", data, (offset // len(data)).to_bytes(16, "little"))
        key, place = self.key, offset.to_bytes(16, "little")
        if "elephant" in self.method:
            key, tweak = key[:len(key) // 2], key[len(key) // 2:]
            mask = aes(tweak, "ECB", place + place[:15] + b"\x80") * (len(data) // 32)
            data = diffuse(bytes(a ^ b for a, b in zip(data, mask)))
        return aes(key, "CBC", data, aes(key, "ECB", place))

    def contents(self, seed=0):
        data = bytearray(bytes(512) + noise(self.size_bytes - 512, seed))
        for offset, size in self.hidden:
            data[offset:offset + size] = bytes(size)
        return bytes(data)

    def make(self, path="disk", seed=0):
        """Returns what the volume holds."""
        contents = self.contents(seed)
        with open(Path(path), "wb") as file:
            file.truncate(self.size_bytes)
            for start in range(0, self.size_bytes, self.sector_bytes):
                if not any(0 <= start - offset < size for offset, size in self.hidden):
                    file.seek(start + (BOOT if start < BOOT_BYTES else 0))
                    file.write(self.encrypt(file.tell(), contents[start:start + self.sector_bytes]))
            self.write_headers(file)
        return contents

    def log_entry(self, sequence, contents=None, chunk=None):
        """Without a chunk, the entry that ends a conversion."""
        start, samples = 0, bytes(1024)
        if chunk is not None:
            start = BOOT_BYTES + chunk * CHUNK_BYTES
            samples = b"".join(self.ciphertext(at, contents[at:at + self.sector_bytes])[:16]
                               for at in range(start, start + CHUNK_BYTES, self.sector_bytes))
        header = struct.pack("<HHQQII", 32, 1, sequence, start, len(samples), zlib.crc32(samples))
        header = (header + struct.pack("<I", zlib.crc32(header))).ljust(512, b"\0")
        return header + samples.ljust(LOG_ENTRY_BYTES - 1024, b"\0") + header


def log(*entries):
    header = b"OLRDHEVF2".ljust(512, b"\0")
    return header + b"".join(entries) + header


class VistaVolume(Volume):
    """Its boot sectors stay in place and plain, and its copies of the metadata are smaller."""

    def __init__(self):
        super().__init__("elephant-128", size_bytes=352 * KIB)
        self.hidden = [(offset, 16 * KIB) for offset in COPIES]

    def boot_sector(self, name=b"-FVE-FS-", cluster=COPIES[0] // 4096):
        return struct.pack("<3s8sHB26xQ8xQ446xH", b"\xeb\x52\x90", name, 512, 8,
                           self.size_bytes // 512 - 1, cluster, 0xaa55)

    def block_header(self, body_bytes):
        return struct.pack("<8s4H16x4Q", b"-FVE-FS-", 64 + body_bytes, 1, 4, 4, *COPIES, 77)

    def make(self, path="disk", seed=0):
        boot = self.boot_sector(b"NTFS    ", 77)
        contents = boot + self.contents(seed)[512:-512] + boot
        with open(Path(path), "wb") as file:
            file.write(contents[:BOOT_BYTES])
            for start in range(BOOT_BYTES, self.size_bytes - 512, 512):
                file.write(self.ciphertext(start, contents[start:start + 512]))
            file.write(self.boot_sector())
            self.write_headers(file)
        return contents
