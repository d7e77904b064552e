"""--snapshot: writes succeed, and go nowhere near the images."""

import os
import random
from pathlib import Path

import pytest

from harness import GIB, KIB, MIB, wire
from harness.faults import small_filesystem
from harness.images import make_luks, make_raw
from harness.refusal import UNSUPPORTED, USAGE, refused
from harness.tools import assert_same, noise, sha256
from harness.vdo import make_vdo
from harness.verity import make_verified


def noisy_raw(size_bytes):
    image = make_raw(size_bytes=size_bytes)
    image.path.write_bytes(noise(size_bytes, "image"))
    return image


def temporary_file(server):
    [path] = [path for path in Path(f"/proc/{server.process.pid}/fd").iterdir()
              if "/temporary/" in os.readlink(path)]
    return path


@pytest.mark.datapath
@pytest.mark.parametrize("size_bytes", [9 * MIB, 5 * MIB + 513])
def test_follows_a_model(lamina, size_bytes):
    image = noisy_raw(size_bytes)
    model = bytearray(image.path.read_bytes())
    chance = random.Random(size_bytes)
    with lamina.serve(*image.arguments, "--snapshot", "--threads", 4) as server, \
            wire.connect(server) as client:
        for _ in range(60):
            cuts = [0, *sorted(chance.sample(range(1, size_bytes), chance.choice([1, 30]))),
                    size_bytes]
            requests = []
            for start, end in zip(cuts, cuts[1:]):
                if chance.random() < 0.15:
                    model[start:end] = bytes(end - start)
                    requests.append(wire.zero(start, end - start))
                elif chance.random() < 0.3:
                    data = chance.randbytes(min(end - start, 200 * KIB))
                    model[end - len(data):end] = data
                    requests.append(wire.write(end - len(data), data, wire.Flag.FUA))
            client.do(*requests, wire.flush())
            assert_same(client.read(0, size_bytes), model)
        assert client.ask(wire.read(size_bytes, 1)).error == wire.Error.EINVAL
    assert_same(image.path.read_bytes(), noise(size_bytes, "image"))


@pytest.mark.parametrize("make", [make_luks, make_verified, make_vdo])
def test_any_volume_takes_writes_and_forgets_them(lamina, make):
    image = make()
    path = Path(image.arguments[0])
    before, digest = lamina.contents(image)[:8 * KIB], sha256(path)
    path.chmod(0o444)
    with lamina.serve(*image.arguments, "--snapshot") as server, wire.connect(server) as client:
        client.do(wire.write(100, b"patch"))
        assert_same(client.read(0, 8 * KIB), before[:100] + b"patch" + before[105:])
        assert_same(lamina.contents(image)[:8 * KIB], before)
    lamina.run("write", *image.arguments, "--snapshot", input=b"patch")
    assert sha256(path) == digest


def test_file_is_unnamed_and_encrypted_and_gives_space_back(lamina):
    image = noisy_raw(4 * MIB)
    Path("temporary").mkdir()
    with lamina.serve(*image.arguments, "--snapshot", env={"TMPDIR": "temporary"}) as server, \
            wire.connect(server, structured=True) as client:
        client.do(wire.write(0, b"a secret" * (MIB // 8)))
        assert not os.listdir("temporary")
        if os.geteuid() == 0:  # Nobody else may look into a process that holds keys.
            file = temporary_file(server)
            assert len(file.read_bytes()) >= MIB and b"secret" not in file.read_bytes()
        client.do(wire.trim(0, 2 * MIB))
        assert_same(client.read(0, 2 * MIB), bytes(2 * MIB))
        assert os.geteuid() != 0 or file.stat().st_blocks < 64


@pytest.mark.unsanitized
def test_memory_follows_what_was_written(lamina):
    size_bytes = 1 << 60
    Path("table").write_text(f"0 {size_bytes // 512} zero")
    places = [number * (size_bytes // 1000) for number in range(1000)]
    with lamina.serve("--table", "table", "--snapshot") as server, wire.connect(server) as client:
        client.do(*(wire.zero(at, 3 * GIB) for at in places))
        client.do(*(wire.write(at, b"%20d" % at) for at in places))
        assert [client.read(at, 21) for at in places] == [b"%20d\0" % at for at in places]
        assert server.peak_memory_bytes() < 64 * MIB


def test_full_temporary_disk_gives_enospc_and_no_wrong_bytes(lamina):
    image = noisy_raw(4 * MIB)
    old, new, piece = image.path.read_bytes(), noise(4 * MIB), 96 * KIB
    Path("small").mkdir()
    with lamina.serve(*image.arguments, "--snapshot", env={"TMPDIR": "small"},
                      wrapper=small_filesystem(lamina, "small", MIB)) as server, \
            wire.connect(server) as client:
        errors = [client.ask(wire.write(at, new[at:at + piece])).error
                  for at in range(0, 20 * piece, piece)]
        assert errors == [wire.Error.NONE] * 10 + [wire.Error.ENOSPC] * 10
        assert_same(client.read(0, 4 * MIB), new[:10 * piece] + old[10 * piece:])
        client.do(wire.trim(0, 10 * piece))
        client.do(wire.write(3 * MIB, new[:piece]))
        assert_same(client.read(3 * MIB, piece), new[:piece])


def test_missing_temporary_folder_is_named(lamina):
    refused(lamina, UNSUPPORTED, "nowhere", "write", *make_raw().arguments, "--snapshot",
            input=b"x", env={"TMPDIR": "nowhere"})


def test_read_only_contradicts_it(lamina):
    refused(lamina, USAGE, "--read-only", "serve", *make_raw().arguments, "--snapshot",
            "--read-only", "--run", "true")
