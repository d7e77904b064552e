"""What is particular to --ublk, in the guest. The shared cases are in the conformance suite."""

from pathlib import Path

from harness import KIB, MIB
from harness.exports import ublk_server
from harness.images import make_luks, make_raw
from harness.refusal import UNSUPPORTED, refused
from harness.tools import assert_same, noise, tool
from harness.vdo import make_vdo

GONE = "if compgen -G '/dev/ublk[bc][0-9]*' >&2; then exit 1; fi"
STOP = f"kill $server; wait $server; {GONE}"


def start(*arguments):
    return ublk_server(*arguments) + 'defer "kill $server 2>/dev/null; cat /run/log >&2"\n'


def test_epoll_is_refused_before_the_passphrase(lamina):
    result = refused(lamina, UNSUPPORTED, "io_uring", "serve", make_luks().path, "--ublk",
                     env={"LAMINA_LOOP": "epoll"})
    assert "--socket" in result.stderr


def test_missing_module_and_permission_are_named(guest):
    result = guest.run("""
        modprobe ublk_drv
        setpriv --bounding-set -sys_admin lamina serve none --ublk 2>&1 || echo $?
        rmmod ublk_drv
        lamina serve none --ublk 2>&1 || echo $?
    """)
    permission, permission_status, module, module_status = result.text.splitlines()
    assert "root" in permission and "--mount" in permission and permission_status == "2"
    assert "modprobe ublk_drv" in module and "--mount" in module and module_status == "4"


def test_device_grows_or_else_nothing_does(guest):
    """Which of the two depends on the guest's kernel."""
    image = make_raw()
    result = guest.run(start(*image.arguments, "--ublk", "--admin", "/run/admin.sock") + f"""
        lamina resize --admin /run/admin.sock --size 8M || echo $? >&2
        blockdev --getsize64 $device; uname -r
        {STOP}
    """)
    size, release = result.text.split()
    can_grow = [int(part) for part in release.split(".")[:2]] >= [6, 16]
    assert int(size) == image.path.stat().st_size == (8 if can_grow else 4) * MIB
    assert can_grow or "before Linux 6.16" in result.stderr


def test_run_gets_the_device_beside_other_exports(two_socket_guest):
    guest = two_socket_guest
    image, data = make_luks(sector_bytes=4096), noise(64 * KIB)
    Path("data").write_bytes(data)
    result = guest.run(f"""
        modprobe --all ublk_drv fuse
        lamina serve {image.path} --key-file {image.key_file} --ublk --mount /run/file \\
            --logical-sector-size 2048 --control /run/control --run '
            dd if=data of=$device bs=64K oflag=direct,dsync && cmp -n 65536 data $file &&
            lamina stats --control /run/control --prometheus --interval 0 |
                grep "^lamina_client_bytes_total.*ublk.*write" &&
            cd /sys/block/${{device#/dev/}} && echo mq/* && cd queue &&
            cat logical_block_size physical_block_size write_cache fua discard_max_bytes &&
            grep VmLck /proc/$PPID/status'
        {GONE}
    """)
    written, *facts, locked = result.text.splitlines()
    assert written == 'lamina_client_bytes_total{client="ublk",op="write"} 65536'
    assert facts == ["mq/0 mq/1", "2048", "4096", "write back", "1", "0"]
    assert int(locked.split()[1]) > 0
    assert "warning" not in result.stderr


def test_ext4_survives_a_killed_server_under_a_verifying_fio(lamina, guest):
    image = make_luks(size_bytes=16 * MIB, sector_bytes=4096)
    arguments = ["/run/disk", *image.options, "--allow-discards", "--ublk-recover"]
    result = guest.run(f"copy {image.path} /run/disk; defer rm /run/disk" + start(*arguments) + """
        first=$device; mkfs.ext4 -q $device
        mkdir -p /run/mnt; mount $device /run/mnt; mountpoint -q /run/mnt
        fio --name=a --filename=/run/mnt/a --size=6M --direct=1 --ioengine=libaio --thread \\
            --iodepth=16 --rw=randwrite --verify=crc32c --verify_state_save=0 >&2 & fio=$!
        until [ "$(du -k /run/disk | cut -f1)" -gt 5000 ]; do kill -0 $fio; done
        kill -KILL $server; wait $server || :
        kill -0 $fio
    """ + start(*arguments, "--threads", "1") + f"""
        [ $device = $first ]; wait $fio
        rm /run/mnt/a; sync -f /run/mnt
        du -k /run/disk | cut -f1; fstrim /run/mnt; du -k /run/disk | cut -f1
        umount /run/mnt
        {STOP}
        copy /run/disk {image.path}
    """)
    before_kib, after_kib = map(int, result.text.split())
    assert (before_kib - after_kib) * KIB >= 5 * MIB
    lamina.run("read", *image.arguments, "--output", "ext4.img")
    tool("e2fsck", "-f", "-n", "ext4.img")


def test_recovery_refuses_another_volume_and_the_device_goes_on_waiting(guest):
    image = make_luks(header="header")
    make_luks("other.luks", header="other")
    result = guest.run(start(*image.arguments, "--ublk-recover") + f"""
        kill -KILL $server; wait $server || :
        try() {{ lamina serve {image.path} --ublk-recover --run true "$@" 2>&1 || echo $?; }}
        try --key-file {image.key_file} --header other
        truncate --size +1M {image.path}; try --stack raw; truncate --size -1M {image.path}
        try --key-file {image.key_file} --header header
        {GONE}
    """)
    header, header_status, size, size_status = result.text.splitlines()
    assert "other layers or headers" in header and header_status == "1"
    assert "another size" in size and size_status == "1"


def test_unflushed_write_to_vdo_survives_recovery(guest):
    make_vdo()
    Path("data").write_bytes(noise(64 * KIB))
    result = guest.run(start("disk.vdo", "--ublk-recover") + """
        dd if=data of=$device bs=64K oflag=direct
        kill -KILL $server; wait $server || :
        lamina serve disk.vdo --ublk-recover --run 'dd if=$device bs=64K count=1 iflag=direct'
    """ + GONE)
    assert_same(result.stdout, noise(64 * KIB))


def test_stop_writes_back_and_removes_a_device_that_is_open(guest):
    image = make_raw()
    guest.run(start(*image.arguments, "--ublk-recover") + f"""
        exec 3<>$device; printf cached >&3
        {STOP}
    """)
    assert image.path.read_bytes()[:6] == b"cached"


def test_stop_writes_back_a_file_system_that_is_still_mounted(guest):
    image = make_raw()
    tool("mkfs.ext4", "-q", image.path)
    guest.run(start(*image.arguments, "--ublk-recover") + f"""
        modprobe --all ext4 crc32c_generic
        mkdir /run/left; defer rmdir /run/left
        mount $device /run/left; defer umount /run/left; mountpoint -q /run/left
        printf "only in the cache" >/run/left/file
        {STOP}
    """)
    assert b"only in the cache" in image.path.read_bytes()


def test_next_server_clears_up_after_a_killed_one(guest):
    image = make_raw()
    guest.run(start(*image.arguments, "--ublk") + f"""
        kill -KILL $server; wait $server || :
        while [ -e $device ]; do sleep 0.1; done
        lamina serve {image.path} --stack raw --ublk --run true
        {GONE}
    """)
