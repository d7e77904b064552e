"""serve --admin, with info and resize. Backups are in test_admin_backup.py."""

import json
import os
import signal
import socket
import stat
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import KIB, MIB, vhost, wire
from harness.android import pack_super
from harness.containers import make_plain, wrap
from harness.exports import require_fuse, serving
from harness.faults import SyncSpy, cuts_between, small_filesystem
from harness.images import make_luks, make_raw
from harness.new_vdo import NewVdo
from harness.refusal import DENIED, IO, UNSUPPORTED, USAGE, refused
from harness.tools import IS_THOROUGH, TIME_LIMIT_SECONDS, assert_same, noise, tool
from harness.vdo import BLOCK, make_vdo

ADMIN = ["--admin", "admin.sock"]
PLAIN = "--type plain --cipher aes-xts-plain64 --key-size 256 --key-file key".split()


def info(lamina):
    return json.loads(lamina.run("info", *ADMIN, "--json").text)


def size_of(server):
    return int(tool("nbdinfo", "--size", server.uri).stdout)


def small_vdo():
    """Its one slab holds 287 blocks."""
    return make_vdo(logical_blocks=MIB // BLOCK, slab_blocks=512, slabs=1)


def test_socket_is_private_and_is_gone_afterwards(lamina):
    with lamina.serve(*make_raw().arguments, *ADMIN):
        assert stat.S_IMODE(os.stat("admin.sock").st_mode) == 0o600
    assert not os.path.lexists("admin.sock")
    refused(lamina, UNSUPPORTED, "no server is listening", "info", *ADMIN)


def test_info_shows_what_it_does_of_the_image(lamina):
    image = make_luks()
    expected = json.loads(lamina.run("info", image.path, "--json").text)
    with lamina.serve(*image.arguments, *ADMIN):
        image.key_file.unlink()
        assert info(lamina) == {**expected, "read_only": False}
        assert "aes-xts-plain64" in lamina.run("info", *ADMIN).text


def test_info_of_a_volume_that_has_turned_out_read_only(lamina):
    pack_super("super", {"system": noise(64 * KIB)})
    Path("key").write_text("key")
    lamina.run("create", "disk", "--stack", "offset=1M,luks", "--key-file", "key", "--pbkdf",
               "pbkdf2", "--pbkdf-force-iterations", "1000", "--from", "super")
    volume = ["disk", "--stack", "offset=1M,luks,super=system", "--key-file", "key"]
    expected = json.loads(lamina.run("info", *volume, "--json").text)
    with lamina.serve(*volume, *ADMIN, "--control", "control.sock"):
        assert info(lamina) == {**expected, "read_only": True}


def test_info_shows_the_space_of_vdo_as_it_is_now(lamina):
    with lamina.serve(small_vdo().path, *ADMIN) as server, wire.connect(server) as client:
        client.do(wire.write(0, noise(10 * BLOCK)))
        client.do(wire.flush())
        [layer] = info(lamina)["layers"]
    assert (layer["data_blocks_used"], layer["needs_recovery"]) == (10, False)


def test_table_is_described_and_does_not_grow(lamina):
    Path("table").write_text(f"0 8 linear {make_raw().path} 0\n8 8 zero\n")
    with lamina.serve("--table", "table", *ADMIN):
        assert [(each["layer"], each["start_bytes"]) for each in info(lamina)["layers"]] == [
            ("linear", 0), ("zero", 4 * KIB)]
        refused(lamina, UNSUPPORTED, "--table", "resize", *ADMIN, "--size", "1M")


@pytest.mark.parametrize("words, cause", [
    ("info disk --admin a", "in place of an image"), ("info --admin a --key-file k", "--key-file"),
    ("read --admin a --path /etc", "--path"), ("check --admin a", "used only when"),
    ("resize --admin a", "needs --size"), ("info --admin a --physical-size 1G", "--physical-size"),
])
def test_mistake_is_refused_without_asking(lamina, words, cause):
    refused(lamina, USAGE, cause, *words.split())


def test_other_sockets_take_no_orders(lamina):
    with lamina.serve(*make_raw().arguments, "--control", "control.sock") as server:
        for path in "control.sock", server.address:
            refused(lamina, UNSUPPORTED, "admin socket", "resize", "--admin", path, "--size", "8M")
        assert size_of(server) == 4 * MIB


@pytest.mark.untrusted
def test_bad_request_gets_an_error_and_the_next_is_served(lamina):
    sizes = b'"size_bytes": 0, "physical_bytes": 0'
    with lamina.serve(*make_raw().arguments, *ADMIN):
        for request, cause in [
                (b"hello", "no request"), (b'{"version": 2, "command": "info"}', "version 1"),
                (b'{"version": 1, "command": "resize", "size_bytes": -1}', "out of range"),
                (b'{"version": 1, "command": "shrink", %s}' % sizes, "does not know"),
                (b'{"version": 1, "command": "backup", %s}' % sizes, "did not reach")]:
            with socket.socket(socket.AF_UNIX) as peer, peer.makefile("rb") as replies:
                peer.connect("admin.sock")
                peer.sendall(request + b"\n")
                assert cause in json.loads(replies.read())["message"]
        assert info(lamina)["size_bytes"] == 4 * MIB


def volume_of(kind):
    if kind == "vdo":
        return [make_vdo(logical_blocks=MIB // BLOCK).path]
    if kind == "luks":
        return make_luks(size_bytes=MIB, sector_bytes=4096).arguments
    if kind == "detached":
        return make_luks(size_bytes=MIB, header="disk.header").arguments
    if kind == "plain":
        Path("key").write_bytes(noise(32))
        return [make_raw(size_bytes=MIB).path, *PLAIN]
    return [make_raw(size_bytes=2 * MIB).path, "--stack", "offset=1M"]


@pytest.mark.datapath
@pytest.mark.parametrize("kind, options", [
    ("luks", "--control control.sock --client nbd:weight=50"), ("detached", ""), ("plain", ""),
    ("vdo", "--control control.sock"), ("offset", "")])
def test_volume_grows_under_a_busy_client(lamina, kind, options):
    volume, expected = volume_of(kind), bytearray(noise(MIB))
    with lamina.serve(*volume, *ADMIN, *options.split()) as server, \
            wire.connect(server) as client, ThreadPoolExecutor() as threads:
        client.do(wire.write(0, bytes(expected)))
        for size in 2, 3:
            resize = threads.submit(lamina.run, "resize", *ADMIN, "--size", f"{size}M")
            for round in range(1 << 30):
                block = noise(BLOCK, seed=round)
                places = [(round * 8 + i) % 256 * BLOCK for i in range(8)]
                client.do(*[wire.write(at, block) for at in places])
                for at in places:
                    expected[at:at + BLOCK] = block
                if resize.done():
                    break
            assert f"now offers {size}" in resize.result().stderr
        assert size_of(server) == info(lamina)["size_bytes"] == 3 * MIB
        expected += noise(2 * MIB, seed=1)
        with wire.connect(server) as newcomer:
            newcomer.do(wire.write(MIB, bytes(expected[MIB:])))
        assert_same(client.read(0, MIB), expected[:MIB])
    assert_same(lamina.run("read", *volume).stdout, expected)


def test_full_vdo_takes_writes_again_once_its_physical_size_has_grown(lamina):
    volume, data = make_vdo(logical_blocks=1024, slab_blocks=512, slabs=1), noise(2 * MIB)
    with lamina.serve(volume.path, *ADMIN) as server, wire.connect(server) as client:
        assert client.ask(wire.write(0, data)).error == wire.Error.ENOSPC
        lamina.run("resize", *ADMIN, "--physical-size", "8M")
        client.do(wire.write(0, data))
        assert info(lamina)["layers"][0]["physical_bytes"] == 8 * MIB
    assert_same(lamina.run("read", volume.path).stdout, data + bytes(2 * MIB))
    lamina.run("check", volume.path)


def test_vdo_in_luks_grows_with_no_key_given(lamina):
    data = noise(MIB)
    volume = NewVdo(lamina, "--size", "1M", "--physical-size", "3G", "--from", "-",
                    stack="luks,vdo", input=data)
    with lamina.serve(*volume.arguments, *ADMIN) as server, wire.connect(server) as client:
        lamina.run("resize", *ADMIN, "--size", "2M", "--physical-size", "4G")
        client.do(wire.write(MIB, data))
        assert info(lamina)["image_bytes"] == volume.path.stat().st_size > 4096 * MIB
    assert_same(volume.run("read").stdout, data + data)


def test_resize_that_fails_leaves_the_clients_as_they_were(lamina):
    image, data = make_luks(size_bytes=MIB), noise(MIB)
    with lamina.serve(*image.arguments, *ADMIN, wrapper=["prlimit", f"--fsize={8 * MIB}"]) \
            as server, wire.connect(server) as client:
        client.do(wire.write(0, data))
        refused(lamina, USAGE, "cannot shrink", "resize", *ADMIN, "--size", "512K")
        refused(lamina, USAGE, "whole sectors", "resize", *ADMIN, "--size", "2097153B")
        refused(lamina, USAGE, "one vdo layer", "resize", *ADMIN, "--physical-size", "1G")
        refused(lamina, IO, "cannot make", "resize", *ADMIN, "--size", "64M")
        assert "nothing grew" in lamina.run("resize", *ADMIN, "--size", "1M").stderr
        assert size_of(server) == MIB
        assert_same(client.read(0, MIB), data)


def test_full_disk_leaves_vdo_readable_until_the_next_resize(lamina):
    """Closing and opening a sparse VDO image both need space."""
    data = noise(MIB)
    Path("small").mkdir()
    make_vdo("small/disk", logical_blocks=4 * MIB // BLOCK)
    with lamina.serve("small/disk", *ADMIN, wrapper=small_filesystem(lamina, "small", 16 * MIB)) \
            as server, wire.connect(server) as client:
        client.do(wire.write(0, data))
        client.do(wire.flush())
        path = f"/proc/{server.process.pid}/root{lamina.folder}/small/disk"
        # Space beyond the image's end takes up the rest of the disk.
        room = os.statvfs(path)
        place = ["--offset", str(64 * MIB), "--length", str(room.f_bavail * room.f_frsize)]
        tool("fallocate", "--keep-size", *place, path)
        for _ in range(2):
            refused(lamina, IO, "writes fail until", "resize", *ADMIN, "--size", "8M")
        assert_same(client.read(0, MIB), data)
        assert client.ask(wire.write(MIB, data)).error == wire.Error.EIO
        assert info(lamina)["read_only"]
        assert_same(lamina.run("read", *ADMIN).stdout, data + bytes(3 * MIB))

        tool("fallocate", "--punch-hole", *place, path)
        lamina.run("resize", *ADMIN, "--size", "8M")
        client.do(wire.write(MIB, data))
        assert_same(lamina.run("read", *ADMIN).stdout, data + data + bytes(6 * MIB))


@pytest.mark.parametrize("option", ["--read-only", "--snapshot"])
def test_image_that_is_not_to_change_does_not_grow(lamina, option):
    image = make_raw()
    with lamina.serve(*image.arguments, option, *ADMIN):
        refused(lamina, DENIED, "read-only", "resize", *ADMIN, "--size", "8M")
    assert image.path.stat().st_size == 4 * MIB


def test_container_is_described_and_is_not_lengthened(lamina):
    make_plain()
    with lamina.serve(wrap("plain", "disk.qcow2", "qcow2"), *ADMIN):
        assert info(lamina)["layers"] == [{"layer": "qcow2", "size_bytes": 4 * MIB}]
        refused(lamina, UNSUPPORTED, "stop the server", "resize", *ADMIN, "--size", "8M")


def test_block_device_grows_once_it_has_been_enlarged(guest):
    image = make_luks()
    result = guest.run(f"""
        modprobe loop; copy {image.path} /run/disk; defer rm /run/disk
        device=$(losetup --find --show /run/disk); defer losetup --detach $device
        grow() {{ echo lamina resize --admin /run/admin.sock --size 6M; }}
        lamina serve $device --key-file {image.key_file} --admin /run/admin.sock --run "
            $(grow); echo \\$?
            truncate --size 8M /run/disk && losetup --set-capacity $device && $(grow) &&
                lamina read --admin /run/admin.sock | wc --bytes"
    """)
    assert result.text.split() == [str(IO), str(6 * MIB)] and "enlarge it first" in result.stderr


def test_file_that_someone_has_lengthened_is_not_cut(lamina):
    image = make_raw()
    with lamina.serve(*image.arguments, *ADMIN) as server:
        os.truncate(image.path, 9 * MIB)
        lamina.run("resize", *ADMIN, "--size", "8M")
        assert (size_of(server), image.path.stat().st_size) == (8 * MIB, 9 * MIB)


def test_failed_sync_stops_the_growth_and_is_not_forgotten(lamina, sync_spy_library):
    image = make_raw()
    spy = SyncSpy(sync_spy_library, image)
    with lamina.serve(*image.arguments, *ADMIN, env=spy.env, status=IO):
        spy.fail_syncs()
        refused(lamina, IO, "cannot flush", "resize", *ADMIN, "--size", "8M")
        spy.allow_syncs()
    assert image.path.stat().st_size == 4 * MIB


@pytest.mark.parametrize("kind", ["luks", "vdo"])
def test_power_cut_leaves_the_old_size_or_the_new_and_all_data(lamina, sync_spy_library, kind):
    image, data = make_luks(size_bytes=MIB), noise(64 * KIB)
    words = ["--size", "2M"]
    if kind == "vdo":
        image.path, image.options = small_vdo().path, []
        words += ["--physical-size", "6M"]
    magic = image.path.read_bytes()[:8]
    spy = SyncSpy(sync_spy_library, image)
    with lamina.serve(*image.arguments, *ADMIN, env={**spy.env, "SPY_HISTORY": "1"},
                      status=-signal.SIGKILL) as server, wire.connect(server) as client:
        client.do(wire.write(0, data))
        client.do(wire.flush())
        before = spy.durable.path.read_bytes().count(magic)
        lamina.run("resize", *ADMIN, *words)
        server.stop(signal.SIGKILL)
    synced = [magic + rest for rest in spy.durable.path.read_bytes().split(magic)[before:]]
    sizes = []
    for state in [*cuts_between(synced), synced[-1]]:
        image.path.write_bytes(state)
        contents = lamina.contents(image)
        assert_same(contents[:len(data)], data)
        sizes.append(len(contents))
        if kind == "vdo" and len(contents) == MIB and (IS_THOROUGH or len(sizes) % 4 == 0):
            lamina.run("resize", image.path, *words)
            lamina.run("check", image.path)
    assert set(sizes) == {MIB, 2 * MIB} and sizes[-1] == 2 * MIB


def test_open_fuse_file_grows(lamina):
    require_fuse(lamina)
    with serving(lamina, *make_raw().arguments, "--mount", "file", *ADMIN), \
            open("file", "r+b", buffering=0) as file:
        lamina.run("resize", *ADMIN, "--size", "8M")
        assert os.pwrite(file.fileno(), b"end", 8 * MIB - 3) == 3
        assert file.seek(0, os.SEEK_END) == 8 * MIB
        assert os.pread(file.fileno(), 10, 8 * MIB - 3) == b"end"


def test_a_disk_grows_only_by_its_logical_sectors(lamina):
    with vhost.serve(lamina, *make_raw().arguments, *ADMIN, "--logical-sector-size", 4096):
        refused(lamina, USAGE, "a multiple of 4096", "resize", *ADMIN, "--size", "8193K")
        lamina.run("resize", *ADMIN, "--size", "8196K")


@pytest.mark.datapath
def test_vhost_front_end_is_told_once_its_guest_uses_the_disk(lamina):
    near, far = socket.socketpair()
    with vhost.serve(lamina, *make_raw().arguments, *ADMIN) as server, near, far, \
            vhost.Disk(server.vhost_path) as disk:
        def await_notice(size_bytes):
            near.settimeout(TIME_LIMIT_SECONDS)
            assert struct.unpack("III", near.recv(100)) == (2, vhost.VERSION, 0)
            assert disk.config(0, "<Q") == size_bytes // 512
            assert disk.write(size_bytes - 512, bytes(512)) == vhost.OK

        disk.tell(vhost.Message.SET_BACKEND_REQ_FD, b"", [far.fileno()])
        lamina.run("resize", *ADMIN, "--size", "8M")
        await_notice(8 * MIB)

        disk.send(vhost.Message.GET_VRING_BASE, struct.pack("II", 0, 0))
        lamina.run("resize", *ADMIN, "--size", "9M")
        disk.send(vhost.Message.GET_FEATURES)
        near.setblocking(False)
        with pytest.raises(BlockingIOError):
            near.recv(100)
        disk.tell(vhost.Message.SET_VRING_KICK, bytes(8), [disk.state.first_queue.kick_fd])
        await_notice(9 * MIB)
