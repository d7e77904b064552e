"""Android's images: sparse files, super partitions, and the metadata of verified boot."""

import functools
import hashlib
import struct
from pathlib import Path

from .tools import require_module

BLOCK = 4096
SALT = b"salt"
RAW, FILL, SKIP, CRC = range(0xcac1, 0xcac5)


def sparse(*chunks):
    """Each chunk is (type, blocks, the bytes that are stored)."""
    header = struct.pack("<I4H4I", 0xed26ff3a, 1, 0, 28, 12, BLOCK,
                         sum(blocks for _, blocks, _ in chunks), len(chunks), 0)
    return header + b"".join(struct.pack("<HHII", kind, 0, blocks, 12 + len(body)) + body
                             for kind, blocks, body in chunks)


READ_ONLY, SUFFIXED, DISABLED = 1, 2, 8
SLOT_BYTES = 4096
FIRST_SLOT = 3 * 4096
# In a super partition with two slots, and on its further devices.
DATA_START = 8 * BLOCK


def super_slot(partitions, devices, minor=2, device_flags=0):
    """`partitions` maps a name to (attributes, extents), and `devices` a name to a size.

    An extent is (device, offset, length), with a device of None for zeros.
    """
    entries, extents = [], []
    for name, (attributes, runs) in partitions.items():
        entries.append(struct.pack("<36s4I", name.encode(), attributes, len(extents), len(runs), 0))
        extents += [struct.pack("<QIQI", length // 512, device is None, offset // 512, device or 0)
                    for device, offset, length in runs]
    disks = [struct.pack("<QIIQ36sI", DATA_START // 512, 0, 0, size, name.encode(), device_flags)
             for name, size in devices.items()]
    tables, places = b"", b""
    groups = [b"default".ljust(48, b"\0")]
    for table, size in (entries, 52), (extents, 24), (groups, 48), (disks, 64):
        places += struct.pack("<3I", len(tables), len(table), size)
        tables += b"".join(table)
    length = 256 if minor >= 2 else 128
    start = struct.pack("<4sHHI", b"0PLA", 10, minor, length)
    rest = (struct.pack("<I", len(tables)) + hashlib.sha256(tables).digest()
            + places).ljust(length - 44, b"\0")
    digest = hashlib.sha256(start + bytes(32) + rest).digest()
    return (start + digest + rest + tables).ljust(SLOT_BYTES, b"\0")


def write_super(path, slots, data):
    """The metadata takes the place of the start of `data`."""
    start = struct.pack("<4sI", b"gDla", 52)
    rest = struct.pack("<3I", SLOT_BYTES, len(slots), BLOCK)
    geometry = (start + hashlib.sha256(start + bytes(32) + rest).digest() + rest).ljust(4096, b"\0")
    metadata = bytes(4096) + 2 * geometry + 2 * b"".join(slots)
    Path(path).write_bytes(metadata + data[len(metadata):])
    Path(path).chmod(0o666)
    return path


def pack_super(path, contents, attributes=READ_ONLY):
    """A super partition in which each of `contents` has two extents, with the second in front."""
    data, partitions = bytes(DATA_START), {}
    for name, content in contents.items():
        rest = content[BLOCK:]
        extents = [(0, len(data) + len(rest), BLOCK), (0, len(data), len(rest))]
        partitions[name] = attributes, extents
        data += rest + content[:BLOCK]
    return write_super(path, 2 * [super_slot(partitions, {"super": len(data)})], data)


def padded(data, unit):
    return data + bytes(-len(data) % unit)


class Signer:
    """An RSA key. `public` is its public half in AVB's form."""

    def __init__(self, bits):
        rsa = require_module("cryptography.hazmat.primitives.asymmetric.rsa")
        self.key, self.length = rsa.generate_private_key(65537, bits), bits // 8
        modulus = self.key.public_key().public_numbers().n
        self.public = (struct.pack(">II", bits, pow(-modulus, -1, 1 << 32))
                       + modulus.to_bytes(self.length, "big")
                       + pow(2, 2 * bits, modulus).to_bytes(self.length, "big"))

    def sign(self, message, hash):
        padding = require_module("cryptography.hazmat.primitives.asymmetric.padding")
        hashes = require_module("cryptography.hazmat.primitives.hashes")
        return self.key.sign(message, padding.PKCS1v15(), getattr(hashes, hash.upper())())

    def save(self, name):
        """Writes NAME.avbpubkey, the public NAME.pem, and the private NAME.key."""
        forms = require_module("cryptography.hazmat.primitives.serialization")
        Path(f"{name}.avbpubkey").write_bytes(self.public)
        Path(f"{name}.pem").write_bytes(self.key.public_key().public_bytes(
            forms.Encoding.PEM, forms.PublicFormat.SubjectPublicKeyInfo))
        Path(f"{name}.key").write_bytes(self.key.private_bytes(
            forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()))
        return self


@functools.cache
def _signer(name, bits):
    return Signer(bits)


def signer(name, bits=2048):
    """The same key for the same name, saved in the current folder."""
    return _signer(name, bits).save(name)


def descriptor(tag, fields, *parts):
    lengths = struct.pack(f">{len(parts)}I", *map(len, parts))
    body = padded(fields + lengths + bytes(64) + b"".join(parts), 8)
    return struct.pack(">QQ", tag, len(body)) + body


def chain_descriptor(partition, key):
    return descriptor(4, struct.pack(">I", 1), partition.encode(), key.public)


def hash_descriptor(partition, data):
    return descriptor(2, struct.pack(">Q32s", len(data), b"sha256"), partition.encode(), SALT,
                      hashlib.sha256(SALT + data).digest())


def hashtree(partition, data, hash="sha256", fec=b""):
    """Returns the tree that is to follow the data, and its descriptor. Any FEC has 2 roots."""
    tree, level = b"", data
    while len(level) > BLOCK:
        level = padded(b"".join(padded(hashlib.new(hash, SALT + level[at:at + BLOCK]).digest(), 32)
                                for at in range(0, len(level), BLOCK)), BLOCK)
        tree = level + tree
    fields = struct.pack(">I3Q3I2Q32s", 1, len(data), len(data), len(tree), BLOCK, BLOCK,
                         2 * bool(fec), bool(fec) * (len(data) + len(tree)), len(fec),
                         hash.encode())
    return tree, descriptor(1, fields, partition.encode(), SALT,
                            hashlib.new(hash, SALT + level).digest())


def vbmeta(*descriptors, key=None, hash="sha256", flags=0, rollback_index=0):
    listed, public = b"".join(descriptors), key.public if key else b""
    auxiliary = padded(listed + public, 64)
    digest_bytes, length = (hashlib.new(hash).digest_size, key.length) if key else (0, 0)
    algorithm = [0, 256, 512, 1024].index(length) + 3 * (hash == "sha512")
    header = struct.pack(
        ">4s2I2QI11Q2I128s", b"AVB0", 1, 0, len(padded(bytes(digest_bytes + length), 64)),
        len(auxiliary), algorithm, 0, digest_bytes, digest_bytes, length, len(listed), len(public),
        len(listed) + len(public), 0, 0, len(listed), rollback_index, flags, 0, b"lamina")
    signed = header + auxiliary
    proof = hashlib.new(hash, signed).digest() + key.sign(signed, hash) if key else b""
    return header + padded(proof, 64) + auxiliary


def with_footer(data, after, metadata):
    start = padded(data + after, BLOCK)
    footer = struct.pack(">4s2I3Q28x", b"AVBf", 1, 0, len(data), len(start), len(metadata))
    return padded(start + metadata, BLOCK) + footer.rjust(BLOCK, b"\0")


def sealed(partition, data, **options):
    """The data with a tree and a footer. The options are those of vbmeta."""
    tree, described = hashtree(partition, data)
    return with_footer(data, tree, vbmeta(described, **options))
