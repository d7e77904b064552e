"""Verified images, made by veritysetup itself, and ways to damage them."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from .tools import noise, patch, tool

BLOCK = 4096
UUID = "12345678-9abc-4def-8123-456789abcdef"


def veritysetup_format(data, hash_device, *options):
    """Returns the root hash."""
    output = tool("veritysetup", "format", data, hash_device, *options).stdout
    return re.search(r"Root hash:\s*(\w+)", output)[1]


def make_signer(name, *options, key="ecdsa"):
    """NAME.key and its certificate NAME.pem. The key may be anything that openssl's -newkey is."""
    curve = ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    tool("openssl", "req", "-x509", "-newkey", *(curve if key == "ecdsa" else [key]), "-nodes",
         "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem", *options)
    Path(f"{name}.key").chmod(0o644)


def flip(path, offset):
    patch(path, offset, bytes([Path(path).read_bytes()[offset] ^ 0x5a]))


def ruin(path, *blocks, block_bytes=BLOCK):
    for block in blocks:
        patch(path, block * block_bytes, noise(block_bytes, seed=f"{path}{block}"))


@dataclass
class Verified:
    """In the files data, hash and fec. Block 0 of hash is the superblock, and block 1 the top."""

    contents: bytes
    root: str
    fec_options: list

    @property
    def without_root(self):
        return ["data", "--hash-device", "hash", *self.fec_options]

    @property
    def arguments(self):
        return [*self.without_root, "--root-hash", self.root]


def make_verified(*options, blocks=300, contents=None, roots=None):
    """By default, hash blocks 2, 3 and 4 are the lowest level, and FEC has two rounds."""
    contents = noise(blocks * BLOCK) if contents is None else contents
    Path("data").write_bytes(contents)
    fec_options = ["--fec-device", "fec", "--fec-roots", str(roots)] if roots else []
    root = veritysetup_format("data", "hash", "--salt", "5a17", *fec_options, *options)
    return Verified(contents, root, fec_options)


def findings(lamina, *arguments):
    """What a check that fails reports, as (part, file, first block, blocks, repairable)."""
    report = json.loads(lamina.run("check", *arguments, "--json", status=6).text)
    is_repairable = all(item["repairable"] for item in report["findings"])
    assert report["status"] == ("repairable" if is_repairable else "damaged")
    return sorted((item["part"], item["file"], item["offset_bytes"] / BLOCK,
                   item["length_bytes"] / BLOCK, item["repairable"]) for item in report["findings"])
