"""read --admin: the served volume at one instant.

A backup into a pipe that nobody reads stops after a few MiB, which lets a test write ahead of it.
"""

import contextlib
import os
import random
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import GIB, KIB, MIB, wire
from harness.faults import small_filesystem
from harness.images import make_luks, make_raw
from harness.program import assert_sound
from harness.refusal import BUSY, IO, USAGE, refused
from harness.tools import TIME_LIMIT_SECONDS, assert_same, noise, wait_until
from harness.vdo import BLOCK, make_vdo

ADMIN = ["--admin", "admin.sock"]
SIZE_BYTES = 16 * MIB


class Backup:
    """It has fixed its instant, and waits for its output to be read."""

    def __init__(self, lamina, **options):
        self.process = lamina.popen("read", *ADMIN, "--memory", "4M", stdout=subprocess.PIPE,
                                    stderr=subprocess.PIPE, bufsize=0, **options)
        self._first = self.process.stdout.read(1)
        assert self._first, self.process.stderr.read()

    def finish(self, status=0):
        rest, stderr = self.process.communicate(timeout=TIME_LIMIT_SECONDS)
        self.stderr = stderr.decode()
        assert_sound(self.process.returncode, self.stderr)
        assert self.process.returncode == status, self.stderr
        return self._first + rest


def files_of_old_blocks(server):
    found = []
    for link in Path(f"/proc/{server.process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if Path(os.readlink(link)).name.startswith("lamina-"):
                found.append(link)
    return found


@contextlib.contextmanager
def filled(lamina, arguments, data, **options):
    with lamina.serve(*arguments, *ADMIN, **options) as server, wire.connect(server) as client:
        client.do(wire.write(0, data))
        yield server, client


@pytest.mark.datapath
@pytest.mark.parametrize("kind", ["raw", "luks", "vdo"])
def test_backup_has_the_instant_and_clients_have_their_changes(lamina, kind):
    size_bytes = SIZE_BYTES + {"raw": 1001, "luks": 512, "vdo": BLOCK}[kind]
    arguments = ([make_vdo(logical_blocks=size_bytes // BLOCK, slabs=12).path] if kind == "vdo"
                 else {"raw": make_raw, "luks": make_luks}[kind](size_bytes=size_bytes).arguments)
    old, choose = bytearray(noise(size_bytes)), random.Random(0).randrange
    with filled(lamina, arguments, bytes(old)) as (server, client):
        client.do(wire.zero(12 * MIB, MIB))
        old[12 * MIB:13 * MIB] = bytes(MIB)
        new, backup = bytearray(old), Backup(lamina)
        client.do(wire.trim(11 * MIB, 3 * MIB))
        client.do(wire.zero(11 * MIB - 7, 3 * MIB + 9), wire.write(size_bytes - 3, b"end"))
        new[11 * MIB - 7:14 * MIB + 2], new[-3:] = bytes(3 * MIB + 9), b"end"
        for round in range(12):
            # Side by side, so that several in flight share a block.
            at, lengths = choose(size_bytes - MIB), [choose(1, 1 << bits) for bits in range(4, 19)]
            requests = []
            for length in lengths:
                new[at:at + length] = noise(length, seed=at)
                requests.append(wire.write(at, bytes(new[at:at + length])))
                at += length
            client.do(*requests)
        assert_same(backup.finish(), old)
        assert_same(client.read(0, size_bytes), new)
        assert not files_of_old_blocks(server)
        assert_same(lamina.run("read", *ADMIN).stdout, new)


@pytest.mark.datapath
def test_backup_beside_a_writer_is_of_one_instant(lamina):
    """Each round numbers every other piece from the end down, so a copy meets it head on."""
    places = range(8 * MIB - 256 * KIB, -1, -256 * KIB)
    with filled(lamina, make_raw(size_bytes=8 * MIB).arguments, b"\0") as (_, client), \
            ThreadPoolExecutor() as threads:
        backups = threads.submit(lambda: [lamina.run("read", *ADMIN, "--output", f"copy{i}")
                                          for i in range(3)])
        for round in range(1, 1 << 30):
            for at in places:
                assert not client.ask(wire.write(at, round.to_bytes(8, "big"))).error
            if backups.done():
                break
        backups.result()
    for i in range(3):
        copy = Path(f"copy{i}").read_bytes()
        rounds = [int.from_bytes(copy[at:at + 8], "big") for at in places]
        assert rounds == sorted(rounds, reverse=True) and rounds[0] - rounds[-1] <= 1


def test_old_blocks_are_encrypted_and_only_those_ahead_are_kept(lamina):
    old = b"a secret" * (SIZE_BYTES // 8)
    with filled(lamina, make_raw(size_bytes=SIZE_BYTES).arguments, old) as (server, client):
        backup = Backup(lamina)
        client.do(wire.write(0, noise(128 * KIB)))
        file = files_of_old_blocks(server)[0]
        assert file.stat().st_blocks == 0
        client.do(wire.write(15 * MIB, noise(MIB)))
        assert len(kept := file.read_bytes()) >= MIB and b"a secret" not in kept
        assert_same(backup.finish(), old)


def test_holes_cost_nothing_to_copy_or_to_discard(lamina):
    volume = make_vdo(logical_blocks=256 * GIB // BLOCK)
    with lamina.serve(volume.path, *ADMIN) as server, wire.connect(server) as client:
        client.do(wire.write(200 * GIB, b"far out"))
        lamina.run("read", *ADMIN, "--output", "copy")
        backup = Backup(lamina)
        client.do(wire.trim(199 * GIB, 2 * GIB))
        assert files_of_old_blocks(server)[0].stat().st_blocks * 512 <= 256 * KIB
        backup.process.kill()
        backup.finish(-signal.SIGKILL)
    with open("copy", "rb") as copy:
        assert os.pread(copy.fileno(), 8, 200 * GIB) == b"far out\0"
        assert os.fstat(copy.fileno()).st_blocks * 512 <= MIB


def test_without_room_the_backup_fails_and_no_client_does(lamina):
    old, new = noise(SIZE_BYTES), noise(SIZE_BYTES, seed=1)
    Path("small").mkdir()
    with filled(lamina, make_raw(size_bytes=SIZE_BYTES).arguments, old) as (server, client):
        backup = Backup(lamina, wrapper=small_filesystem(lamina, "small", 2 * MIB),
                        env={"TMPDIR": str(lamina.folder / "small")})
        file = files_of_old_blocks(server)[0]
        for at in range(SIZE_BYTES - 64 * KIB, -1, -64 * KIB):
            client.do(wire.write(at, new[at:at + 64 * KIB]))
            assert os.statvfs(file).f_bavail, "an image on that disk could not have been written"
        wait_until(lambda: file.stat().st_blocks == 0, "the space to be given back")
        copied = backup.finish(IO)
        assert "no room" in backup.stderr and "TMPDIR" in backup.stderr
        assert len(copied) < SIZE_BYTES and old.startswith(copied)
        assert_same(lamina.run("read", *ADMIN).stdout, new)


def test_one_backup_at_a_time_and_a_killed_one_ends(lamina):
    image = make_raw(size_bytes=SIZE_BYTES)
    with filled(lamina, image.arguments, b"data") as (server, _):
        backup = Backup(lamina)
        refused(lamina, BUSY, "backup", "read", *ADMIN, "--output", "copy")
        refused(lamina, BUSY, "backup", "resize", *ADMIN, "--size", "32M")
        lamina.run("info", *ADMIN)
        backup.process.kill()
        backup.finish(-signal.SIGKILL)
        lamina.run("resize", *ADMIN, "--size", "32M")
        assert not files_of_old_blocks(server) and not os.path.exists("copy")


def test_stopping_the_server_fails_the_backup(lamina):
    with filled(lamina, make_raw(size_bytes=SIZE_BYTES).arguments, b"data"):
        backup = Backup(lamina)
    backup.finish(IO)
    assert "the server was stopped" in backup.stderr


def test_output_is_guarded_as_for_an_image(lamina):
    image, other = make_raw(), make_luks()
    with lamina.serve(*image.arguments, "--read-only", *ADMIN):
        refused(lamina, BUSY, "in use", "read", *ADMIN, "--output", image.path, "--force")
        refused(lamina, USAGE, "--force", "read", *ADMIN, "--output", other.path)
        lamina.run("read", *ADMIN, "--output", other.path, "--force")
    assert_same(other.path.read_bytes(), bytes(image.size_bytes))
