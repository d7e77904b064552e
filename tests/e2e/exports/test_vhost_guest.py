"""QEMU and Linux as the front end. The guest boots anew, since the disk must be there first."""

import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import MIB, vhost
from harness.faults import SyncSpy
from harness.guest import MEMORY_MIB, Guest
from harness.images import make_luks
from harness.tools import noise, tool

pytestmark = pytest.mark.kernel

MOUNT = """
    modprobe --all virtio_blk ext4
    [ "$(cat /sys/block/vda/serial /sys/block/vda/queue/write_cache)" = "write back" ]
    [ -d /sys/block/vda/mq/1 ]
    blkdiscard --zeroout --length 9M /dev/vda
    cmp --bytes 9M /dev/vda /dev/zero
    mkfs.ext4 -q -b 4096 /dev/vda
    mkdir /run/disk
    mount -o noinit_itable,commit=600 /dev/vda /run/disk
    mountpoint -q /run/disk
"""

# Waits until fio has read back so many more MiB. The third field counts sectors read.
AWAIT_READS = """
    await_reads() {
        read -r _ _ start _ </sys/block/vda/stat
        while read -r _ _ now _ </sys/block/vda/stat; ((now < start + $1 * 2048)); do
            [ ! -e /run/fio.status ] || { cat /run/fio.log; false; }
            sleep 0.1
        done
    }
"""

# It writes and verifies its file again and again, until /run/stop appears.
START_LOAD = AWAIT_READS + """
    (set +e; cd /run
     fio --name=load --filename=disk/load --size=3M --direct=1 --ioengine=libaio --iodepth=16 \\
         --rw=randwrite --bsrange=4k-256k --verify=crc32c --verify_fatal=1 --loops=1000000 \\
         --trigger-file=stop
     echo $? >fio.status) >/run/fio.log 2>&1 &
    await_reads 1
"""

# The sync lets the host catch the server with a request in flight.
END_LOAD = AWAIT_READS + """
    sync /dev/vda
    await_reads 6
    touch /run/stop
    until [ -s /run/fio.status ]; do sleep 0.1; done
    cat /run/fio.log
    [ "$(cat /run/fio.status)" = 0 ]
"""

FINISH = """
    rm /run/disk/load
    sync
    fstrim /run/disk
    umount /run/disk
"""

AWAIT_GROWTH = """
    until [ "$(blockdev --getsize64 /dev/vda)" = $((28 << 20)) ]; do sleep 0.1; done
    dd if=contents of=/dev/vda bs=1M seek=27 count=1 oflag=direct status=none
    dd if=/dev/vda bs=1M skip=27 iflag=direct status=none | cmp --bytes 1M - contents
"""


def qemu_options(path):
    return ["-object", f"memory-backend-memfd,id=memory,size={MEMORY_MIB}M,share=on",
            "-machine", "memory-backend=memory",
            "-chardev", f"socket,id=disk,path={path},reconnect=1",
            "-device", "vhost-user-blk-pci,chardev=disk"]


def file_in(lamina, image, name):
    """Reads a file of the image's ext4, once its journal is replayed."""
    Path("plain").write_bytes(lamina.contents(image))
    tool("e2fsck", "-p", "-E", "journal_only", "plain")
    tool("debugfs", "-R", f"dump {name} found", "plain")
    return Path("found").read_bytes()


def test_ext4_on_luks2_keeps_synced_data_and_outlives_a_killed_server(lamina, sync_spy_library):
    image = make_luks(size_bytes=24 * MIB, sector_bytes=4096)
    spy = SyncSpy(sync_spy_library, image)
    contents = noise(MIB + 1)
    Path("contents").write_bytes(contents)

    def serve(status):
        return vhost.serve(lamina, *image.arguments, "--allow-discards", "--admin", "admin.sock",
                           env=spy.env, status=status)

    with ThreadPoolExecutor() as threads, contextlib.ExitStack() as stack:
        with serve(-signal.SIGKILL) as server:
            guest = Guest(lamina.folder, lamina.program, qemu_options(server.vhost_path))
            stack.callback(guest.close)
            guest.run(MOUNT + "dd if=contents of=/run/disk/kept bs=1M conv=fsync status=none")
            assert file_in(lamina, spy.durable, "kept") == contents

            guest.run(START_LOAD)
            with vhost.stalled_syncs(spy) as await_sync:
                load = threads.submit(guest.run, END_LOAD)
                await_sync()
                server.stop(signal.SIGKILL)
        with serve(0) as server:
            load.result()
            allocated_bytes = image.allocated_bytes()
            guest.run(FINISH)
            assert image.allocated_bytes() < allocated_bytes - 2 * MIB
            lamina.run("resize", "--admin", "admin.sock", "--size", "28M")
            guest.run(AWAIT_GROWTH)
            assert "vhost-user" not in server.stderr
    assert file_in(lamina, image, "kept") == contents
    tool("e2fsck", "-fn", "plain")
