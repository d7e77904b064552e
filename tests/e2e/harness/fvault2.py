"""Writes FileVault2 volumes, which no program on Linux makes."""

import base64
import hashlib
import struct
import uuid

from . import KIB
from .bitlk import aes
from .tools import noise, require_module

UNIT_BYTES, BLOCK_BYTES = 4 * KIB, 8 * KIB
LABELS, LOGS = (4 * KIB, 16 * KIB), (32 * KIB, 80 * KIB)
DATA, SIZE_BYTES = 128 * KIB, 64 * KIB

FAMILY = uuid.UUID("01234567-89ab-cdef-0123-456789abcdef")
LOG_KEY, WRAPPING_KEY, SALT = noise(32, 1), noise(16, 2), noise(16, 3)
KEY = noise(16, 4) + hashlib.sha256(noise(16, 4) + FAMILY.bytes).digest()[:16]


def block(type, fields, transaction=1, size=BLOCK_BYTES):
    data = bytearray(size)
    struct.pack_into("<IHH4xQ", data, 4, 0xffffffff, 1, type, transaction)
    for offset, field in fields.items():
        data[offset:offset + len(field)] = field
    crc = 0xffffffff
    for byte in data[8:]:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82f63b78 * (crc & 1)
    return struct.pack("<I", crc) + data[4:]


def item(key, type, value):
    text = base64.b64encode(value).decode() if type == "data" else value
    return f"<key>{key}</key><{type}>{text}</{type}>"


def wrap(key, contents):
    return require_module("cryptography.hazmat.primitives.keywrap").aes_key_wrap(key, contents)


def user(passphrase):
    wrapped = wrap(hashlib.pbkdf2_hmac("sha256", passphrase, SALT, 1000, 16), WRAPPING_KEY)
    return item("PassphraseWrappedKEKStruct", "data",
                struct.pack("<II16sII24s112xI112x", 3, 16, SALT, 16, 24, wrapped, 1000))


def volume(size_bytes, transaction):
    text = (item("com.apple.corestorage.lv.familyUUID", "string", FAMILY)
            + item("com.apple.corestorage.lv.size", "integer", hex(size_bytes))).encode()
    return block(0x1a, {128: struct.pack("<II", 184, len(text)), 184: text}, transaction)


def log(size_bytes, status, target, gap_bytes):
    text = (user(b"first") + user(b"second") + item("KEKWrappedVolumeKeyStruct", "data", b"")
            + item("KEKWrappedVolumeKeyStruct", "data",
                   struct.pack("<II24s224x", 2, 24, wrap(WRAPPING_KEY, KEY[:16])))
            + f'<key>WrapVersion</key><integer size="32" ID="5">{target:#x}</integer>'
            + '<key>TargetContext</key><reference IDREF="5"/>'
            + item("ConversionStatus", "string", status)).encode()
    half, start = size_bytes // UNIT_BYTES // 2, DATA // UNIT_BYTES
    extents = struct.pack("<I4x" + 2 * "8xQI12xQ", 2, 0, half, start,
                          half, half, start + half + gap_bytes // UNIT_BYTES)
    blocks = [block(0x305, {64: extents}), volume(512, 1), volume(size_bytes, 2),
              block(0x19, {104: struct.pack("<4I", len(text), len(text), 944, len(text)),
                           944: text})]
    return b"".join(aes(LOG_KEY, "XTS", data, number.to_bytes(16, "little"))
                    for number, data in enumerate(blocks))


def write_headers(file, size_bytes=SIZE_BYTES, status="Complete", target=1, gap_bytes=0):
    header = block(0x10, {88: b"CS", 168: struct.pack("<II16s", 16, 2, LOG_KEY), 304: LOG_KEY[16:],
                          96: struct.pack("<I4x2Q", UNIT_BYTES,
                                          *(each // UNIT_BYTES for each in LABELS))}, size=512)
    label = block(0x11, {220: struct.pack("<I", BLOCK_BYTES)}) + struct.pack(
        "<8xQ16x2Q", 6, *(each // UNIT_BYTES for each in LOGS))
    blocks = log(size_bytes, status, target, gap_bytes)
    for offset, piece in zip((0, *LABELS, *LOGS), (header, label, label, blocks, blocks)):
        file.seek(offset)
        file.write(piece)


def make(path="disk", **settings):
    """Returns what the volume holds."""
    contents = noise(SIZE_BYTES)
    with open(path, "wb") as file:
        write_headers(file, **settings)
        file.seek(DATA)
        for start in range(0, SIZE_BYTES, 512):
            file.write(aes(KEY, "XTS", contents[start:start + 512],
                           (start // 512).to_bytes(16, "little")))
        file.write(bytes(8 * KIB))
    return contents
