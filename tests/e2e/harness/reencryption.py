"""Small volumes in each kind of reencryption, and all that a crash can leave of them."""

import hashlib
import json
import os
import struct
from dataclasses import dataclass, field
from pathlib import Path

from . import KIB, MIB
from .images import CHEAP_KDFS, Image
from .luks import BINARY_BYTES, CHECKSUM, METADATA_BYTES, cryptsetup
from .tools import IS_THOROUGH, assert_same, noise

DISK, HEADER = Path("disk"), Path("header")
KEY = ["--key-file", "key"]
CHEAP = CHEAP_KDFS["pbkdf2"]
FRONT_BYTES = 512 * KIB
SAMPLED_CRASHES = 4


@dataclass
class Job:
    """`options` begin it, in either program. `before` and `after` say where the header is."""

    before: str
    after: str
    options: str
    size_bytes: int = 160 * KIB
    spare_bytes: int = 0
    sector_bytes: int = 512
    data: bytes = field(init=False, repr=False)

    def __post_init__(self):
        self.data = noise(self.size_bytes)

    @property
    def has_header_file(self):
        return "detached" in (self.before, self.after) or self.after == "plain"

    @property
    def arguments(self):
        return [*KEY, *(["--header", HEADER] if self.has_header_file else [])]

    @property
    def command(self):
        return [*self.arguments, *self.options.split(), *([] if self.after == "plain" else CHEAP)]

    def prepare(self, lamina):
        Path("key").write_text("secret")
        DISK.write_bytes(self.data + bytes(self.spare_bytes))
        if self.before != "plain":
            DISK.rename("contents")
            place = (["--header", HEADER, "--luks2-keyslots-size", "480K"]
                     if self.before == "detached" else ["--offset", FRONT_BYTES // 512])
            lamina.run("create", DISK, "--stack", "luks", "--from", "contents", *KEY, *CHEAP,
                       "--key-size", 256, "--sector-size", self.sector_bytes, *place)

    def metadata(self):
        """Of the newer sound copy, or None."""
        path = HEADER if self.has_header_file and HEADER.exists() else DISK
        copies, found = path.read_bytes()[:2 * METADATA_BYTES], []
        for copy in copies[:METADATA_BYTES], copies[METADATA_BYTES:]:
            blanked = copy[:CHECKSUM.start] + bytes(64) + copy[CHECKSUM.stop:]
            if copy[CHECKSUM].startswith(hashlib.sha256(blanked).digest()):
                found.append((copy[16:24], json.loads(copy[BINARY_BYTES:].rstrip(b"\0"))))
        return max(found, key=lambda each: each[0])[1] if found else None

    def is_under_way(self):
        return "requirements" in (self.metadata() or {"config": {}})["config"]

    def resilience(self):
        """As options. Without them, cryptsetup spends a second on making a new digest."""
        area = next(slot["area"] for slot in self.metadata()["keyslots"].values()
                    if slot["type"] == "reencrypt")
        return ["--resilience", area["type"], "--resilience-hash", area.get("hash", "sha256")]

    def assert_reads(self, lamina):
        """And that reading changes nothing."""
        before = snapshot()
        assert_same(lamina.run("read", DISK, *self.arguments).stdout[:self.size_bytes], self.data)
        assert snapshot() == before

    def assert_finished(self, lamina):
        assert not self.is_under_way()
        if self.after == "plain":
            assert_same(DISK.read_bytes()[:self.size_bytes], self.data)
        else:
            self.assert_reads(lamina)


SMALL = "--key-size 256 --hotzone-size 64K"
JOBS = {
    "checksum": Job("front", "front", f"{SMALL} --sector-size 4096"),
    "journal": Job("detached", "detached",
                   f"{SMALL} --resilience journal --cipher aes-cbc-essiv:sha256"),
    "keep-key": Job("front", "front", "--keep-key --sector-size 512 --hotzone-size 64K "
                    "--resilience-hash sha1", sector_bytes=4096),
    "encrypt": Job("plain", "detached",
                   f"--encrypt {SMALL} --luks2-keyslots-size 480K --sector-size 4096"),
    "encrypt-shift": Job("plain", "front", "--encrypt --key-size 256 --reduce-device-size 1M",
                         size_bytes=1280 * KIB, spare_bytes=MIB),
    "decrypt": Job("detached", "plain", "--decrypt --hotzone-size 64K", sector_bytes=4096),
    "decrypt-shift": Job("front", "plain", "--decrypt", size_bytes=1280 * KIB, sector_bytes=4096),
    "device-size": Job("front", "front", f"{SMALL} --device-size 160K", spare_bytes=96 * KIB),
}

# cryptsetup 2.6 resumes these, but begins none.
OWN_JOBS = {
    "encrypt-shift-size": Job("plain", "front", "--encrypt --key-size 256 --reduce-device-size 1M "
                              "--device-size 640K", size_bytes=640 * KIB, spare_bytes=1152 * KIB),
}

# Lamina resumes these, but begins none.
FOREIGN_JOBS = {
    "encrypt-journal": Job("plain", "detached",
                           f"--encrypt {SMALL} --luks2-keyslots-size 480K --resilience journal"),
    "decrypt-shift-journal": Job("front", "plain", "--decrypt --resilience datashift-journal "
                                 "--hotzone-size 64K", size_bytes=768 * KIB),
    "shift": Job("front", "front", "--key-size 256 --reduce-device-size 64K", spare_bytes=64 * KIB),
}

# No keyslots take over the place that this data leaves.
DETACHED_SHIFT = Job("detached", "detached", "--key-size 256 --reduce-device-size 512K",
                     size_bytes=640 * KIB, spare_bytes=512 * KIB)


def run_cryptsetup(action, *arguments, **options):
    offline = ["--force-offline-reencrypt"] if action == "reencrypt" else []
    return cryptsetup(action, Image(DISK, 0, []), "--disable-keyring", *offline, *arguments,
                      **options)


def snapshot():
    return DISK.read_bytes(), HEADER.read_bytes() if HEADER.exists() else b""


def sectors(*parts):
    return {part[at:at + 512] for part in parts for at in range(0, len(part), 512)}


def restore(state):
    DISK.write_bytes(state[0])
    HEADER.unlink(missing_ok=True)
    if state[1]:
        HEADER.write_bytes(state[1])


def record(library, run):
    """Calls `run` with an environment. Gives both files at the start, each sync and the end."""
    log = Path("syncs")
    log.write_bytes(b"")
    states = [snapshot()]
    run({**os.environ, "LD_PRELOAD": str(library), "SPY_IMAGE": str(DISK), "SPY_HISTORY": "1",
         "SPY_HEADER": str(HEADER), "SPY_DURABLE": str(log), "SPY_FAULT": "never"})
    history, at, size_bytes = memoryview(log.read_bytes()), 0, len(states[0][0])
    log.unlink()
    while at < len(history):
        start = at + size_bytes + 8
        end = start + struct.unpack_from("Q", history, start - 8)[0]
        states.append((bytes(history[at:start - 8]), bytes(history[start:end])))
        at = end
    return states, snapshot()


def tear(old, new, unit_bytes, whole_from):
    """Every other unit that changes has landed. So has all from that offset on."""
    if len(old) != len(new):
        return new
    state = bytearray(old[:whole_from] + new[whole_from:])
    changed = [at for at in range(0, whole_from, unit_bytes)
               if old[at:at + unit_bytes] != new[at:at + unit_bytes]]
    for at in changed[1::2]:
        state[at:at + unit_bytes] = new[at:at + unit_bytes]
    return bytes(state)


def crashes(states, unit_bytes=512, syncs_area=True, is_sampled=not IS_THOROUGH):
    """The states, with a torn one before each. A sample, unless the run is thorough.

    cryptsetup has no sync between a zone's checksums and the header that relies on them.
    """
    found = []
    for old, new in zip(states, states[1:]):
        torn = []
        for before, after in zip(old, new):
            commits = before[:4] == b"LUKS" and \
                before[:2 * METADATA_BYTES] != after[:2 * METADATA_BYTES]
            torn.append(tear(before, after, unit_bytes,
                             2 * METADATA_BYTES if commits and not syncs_area else len(after)))
        found += [state for state in (tuple(torn), new) if state != old and state not in found[-1:]]
    if not is_sampled:
        return found
    torn_data = [state for state in found if state not in states and
                 all(state[0][FRONT_BYTES:] != each[0][FRONT_BYTES:] for each in states)]
    return found[1::len(found) // SAMPLED_CRASHES + 1] + torn_data[-2:]
