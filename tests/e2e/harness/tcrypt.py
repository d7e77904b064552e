"""Writes TrueCrypt and VeraCrypt volumes, with libgcrypt's own XTS and PBKDF2."""

import ctypes
import functools
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

from . import KIB
from .tools import noise

PASSPHRASE = "pässword".encode()
HEADERS_BYTES = 128 * KIB  # Before the data, and again after it.
SYSTEM_HEADER = 31 * KIB

GCRY_ECB, GCRY_XTS, GCRY_PBKDF2 = 1, 13, 34
CIPHERS = {"aes": b"AES256", "serpent": b"SERPENT256", "twofish": b"TWOFISH",
           "camellia": b"CAMELLIA256", "cast5": b"CAST5"}


@functools.cache
def gcrypt():
    library = ctypes.CDLL("libgcrypt.so.20")
    library.gcry_check_version(None)
    return library


def size(data):
    return ctypes.c_size_t(len(data))


def derive(hash, iterations, passphrase, salt):
    key = ctypes.create_string_buffer(192)
    if hash == "argon2id":  # As with a PIM of 1.
        assert not ctypes.CDLL("libargon2.so.1").argon2id_hash_raw(
            3, 64 * KIB, 1, passphrase, size(passphrase), salt, size(salt), key, size(key))
    else:
        algorithm = gcrypt().gcry_md_map_name(hash.replace("-", "_").encode())
        assert not gcrypt().gcry_kdf_derive(passphrase, size(passphrase), GCRY_PBKDF2, algorithm,
                                            salt, size(salt), ctypes.c_ulong(iterations),
                                            size(key), key)
    return key.raw


def run_cipher(cipher, mode, key, data, iv=None):
    handle, buffer = ctypes.c_void_p(), ctypes.create_string_buffer(data, len(data))
    assert not gcrypt().gcry_cipher_open(ctypes.byref(handle),
                                         gcrypt().gcry_cipher_map_name(CIPHERS[cipher]), mode, 0)
    assert not gcrypt().gcry_cipher_setkey(handle, key, size(key))
    assert not iv or not gcrypt().gcry_cipher_setiv(handle, iv, size(iv))
    assert not gcrypt().gcry_cipher_encrypt(handle, buffer, size(data), None, size(b""))
    gcrypt().gcry_cipher_close(handle)
    return buffer.raw


def xts(cipher, key, data, first_sector):
    return b"".join(run_cipher(cipher, GCRY_XTS, key, data[at:at + 512],
                               (first_sector + at // 512).to_bytes(16, "little"))
                    for at in range(0, len(data), 512))


def xor(left, right):
    return bytes(a ^ b for a, b in zip(left, right))


def lrw_masks(key, length):
    """Block N, counted from 1, has N times the key in GF(2^128)."""
    doubled = [int.from_bytes(key, "big")]
    while len(doubled) < length.bit_length():
        doubled.append(doubled[-1] << 1 ^ (1 << 128 | 0x87) * (doubled[-1] >> 127))
    masks = [0]
    for number in range(1, length // 16 + 1):
        masks.append(masks[number & number - 1] ^ doubled[(number & -number).bit_length() - 1])
    return b"".join(mask.to_bytes(16, "big") for mask in masks[1:])


def with_key_files(passphrase, *files):
    """What takes the place of the passphrase."""
    pool = bytearray(passphrase.ljust(64 if len(passphrase) <= 64 else 128, b"\0"))
    for file in files:
        crc, states = 0, []
        for at in range(len(file)):
            crc = zlib.crc32(file[at:at + 1], crc)
            states.append(crc ^ 0xffffffff)
        stream = struct.pack(f">{len(states)}I", *states)
        for at, byte in enumerate(pool):
            pool[at] = (byte + sum(stream[at::len(pool)])) % 256
    return bytes(pool)


@dataclass
class Volume:
    """By default TrueCrypt 7's, whose key takes next to no time. A PIM makes it VeraCrypt's."""

    ciphers: str = "aes"  # In the order of encryption.
    hash: str = "sha512"
    iterations: int = 1000
    pim: int = 0
    mode: str = "xts"
    version: int = 5
    passphrase: bytes = PASSPHRASE
    offset_bytes: int = HEADERS_BYTES
    size_bytes: int = 16 * KIB
    encrypted_bytes: int | None = None
    is_hidden: bool = False
    flags: int = 0
    seed: int = 1
    xts: object = xts  # For a cipher that libgcrypt lacks.

    def encrypt(self, keys, data, first_sector):
        ciphers = self.ciphers.split("-")
        keys = [keys[at:at + 32] for at in range(0, len(keys), 32)]
        if self.mode == "xts":
            for cipher, key, tweak_key in zip(ciphers, keys, keys[len(ciphers):]):
                data = self.xts(cipher, key + tweak_key, data, first_sector)
            return data
        masks = lrw_masks(keys[0][:16], len(data))
        data = xor(data, masks)
        for cipher, key in zip(ciphers, keys[1:]):
            data = run_cipher(cipher, GCRY_ECB, key, data)
        return xor(data, masks)

    @property
    def keys(self):
        return noise(256, self.seed)

    def header(self):
        is_veracrypt = self.pim or self.iterations > 2000
        done_bytes = self.size_bytes if self.encrypted_bytes is None else self.encrypted_bytes
        # TrueCrypt 5 gives no offset for a hidden volume, and earlier ones give no sizes.
        place = (self.size_bytes, self.offset_bytes if self.version > 3 else 512, done_bytes)
        fields = struct.pack(">4sHHI16x4QII120x", b"VERA" if is_veracrypt else b"TRUE",
                             self.version, 0x10b if is_veracrypt else 0x700, zlib.crc32(self.keys),
                             self.size_bytes * self.is_hidden,
                             *(place if self.version > 2 else (0, 0, 0)), self.flags, 512)
        fields += struct.pack(">I", zlib.crc32(fields) * (self.version > 3)) + self.keys
        salt = noise(64, -self.seed - 1000)
        key = derive(self.hash, 15000 + 1000 * self.pim if self.pim else self.iterations,
                     self.passphrase, salt)
        return salt + self.encrypt(key, fields + bytes(64), 0)[:448]

    def put(self, disk, contents, *header_offsets):
        """Puts the volume into a bytearray."""
        done = contents[:self.encrypted_bytes]
        disk[self.offset_bytes:self.offset_bytes + len(contents)] = self.encrypt(
            self.keys, done, self.offset_bytes // 512) + contents[len(done):]
        header = self.header()
        for offset in header_offsets:
            disk[offset:offset + 512] = header

    def make(self, contents=None, path="disk"):
        """Writes the image, and the passphrase to `key`. Returns what the volume holds."""
        contents = contents or noise(self.size_bytes)
        self.size_bytes = len(contents)
        if self.version > 3:
            disk = bytearray(noise(len(contents) + 2 * HEADERS_BYTES, 99))
            self.put(disk, contents, 0, -HEADERS_BYTES)
        else:
            self.offset_bytes = 512
            disk = bytearray(512 + len(contents))
            self.put(disk, contents, 0)
        Path(path).write_bytes(disk)
        Path("key").write_bytes(self.passphrase)
        return contents
