"""The kernel's dm-thin and Lamina take turns with one pool."""

from pathlib import Path

from harness import wire
from harness.images import make_sparse
from harness.thin import BLOCK, NODE, Pool
from harness.tools import assert_same, noise, tool

POOL = Pool(340)
SIZE = 320 * BLOCK


def in_kernel(guest, script):
    guest.run(f"""
        modprobe --all loop dm-thin-pool
        for file in meta data; do copy $file /run/$file; defer rm /run/$file; done
        defer 'for file in meta data; do copy /run/$file $file; done'
        meta=$(losetup --find --show /run/meta); defer losetup --detach $meta
        data=$(losetup --find --show /run/data); defer losetup --detach $data
        dmsetup create pool --table "{POOL.line().replace("meta data", "$meta $data")}"
        defer dmsetup remove pool
        dmsetup mknodes
        tell() {{ dmsetup message pool 0 "$@"; }}
        with() {{
            dmsetup create lv --table "0 {SIZE // 512} thin /dev/mapper/pool $1"
            dmsetup mknodes
            "${{@:2}}" || {{ dmsetup remove lv; return 1; }}
            dmsetup remove lv
        }}
        {script}
    """)


def test_kernel_and_lamina_take_turns(lamina, guest):
    make_sparse("meta", 512 * NODE)
    make_sparse("data", POOL.data_blocks * BLOCK)
    base = noise(300 * BLOCK).ljust(SIZE, b"\0")
    Path("base").write_bytes(base)
    in_kernel(guest, """
        tell create_thin 0
        with 0 dd if=base of=/dev/mapper/lv bs=64K count=300 oflag=direct
        for id in 1 2 3; do tell create_snap $id 0; done
        tell set_transaction_id 0 5
        tell reserve_metadata_snap
    """)
    held = POOL.mappings("--metadata-snap")
    models = []
    for device_id in range(3):
        model, at = bytearray(base), (device_id + 1) * 90 * BLOCK
        with lamina.serve(*POOL.arguments(device_id, SIZE)) as server, \
                wire.connect(server) as client:
            assert_same(client.read(0, SIZE), base)
            for offset, length in (at - 100, 3 * BLOCK), (310 * BLOCK + 7, 9), (299 * BLOCK, 1):
                model[offset:offset + length] = noise(length, at)
                client.do(wire.write(offset, noise(length, at)))
            model[BLOCK:at - 2 * BLOCK] = bytes(at - 3 * BLOCK)
            client.do(wire.trim(BLOCK, at - 3 * BLOCK))
        models.append(model)
    lamina.run("check", "--table", "table")
    assert POOL.mappings("--metadata-snap") == held
    tool("thin_check", "--metadata-snap", "meta")

    in_kernel(guest, """
        dmsetup status pool >status
        for id in 0 1 2 3; do with $id copy /dev/mapper/lv read$id; done
        tell release_metadata_snap
        tell delete 3
        with 0 dd if=base of=/dev/mapper/lv bs=64K count=20 oflag=direct
        with 1 blkdiscard /dev/mapper/lv
        tell delete 2
    """)
    status = Path("status").read_text().split()
    assert status[3] == "5" and "rw" in status and "needs_check" not in status
    for device_id, model in enumerate([*models, base]):
        assert_same(Path(f"read{device_id}").read_bytes(), model)
    assert_same(lamina.run("read", *POOL.arguments(0, SIZE)).stdout,
                base[:20 * BLOCK] + models[0][20 * BLOCK:])
    lamina.run("check", "--table", "table")
    assert POOL.mappings()[1] == {}
