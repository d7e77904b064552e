"""Many lines whose threads wait for I/O, which without io_uring needs threads too."""

import os
from pathlib import Path

from harness import KIB, MIB, wire
from harness.faults import forbid_io_uring
from harness.program import is_sanitized
from harness.tools import assert_same, noise, tool
from harness.vdo import make_vdo
from harness.verity import BLOCK, ruin, veritysetup_format

LINES = 70  # On each of two levels, and more than either has threads.
# Workers, helpers and the rest, and then as many for each level of lines.
OTHER_THREADS, THREADS_PER_LEVEL = 80, 64


def serve(lamina, lines, *options):
    Path("table").write_text("\n".join(lines) + "\n")
    return lamina.serve("--table", "table", "--threads=2", "--direct", *options,
                        wrapper=forbid_io_uring("refuse"))


def assert_modest(lamina, server, levels, memory_bytes):
    threads = len(os.listdir(f"/proc/{server.process.pid}/task"))
    assert threads <= OTHER_THREADS + levels * THREADS_PER_LEVEL
    if not is_sanitized(lamina.program):
        assert server.peak_memory_bytes() < memory_bytes


def test_stacked_fec_lines_all_repair_at_once(lamina):
    """Each upper line finds a bad block in what its lower line gives, after a repair of its own."""
    contents = noise(8 * BLOCK)
    Path("data").write_bytes(contents)
    roots = {}
    for level, bad_block in ("upper", 1), ("lower", 2):
        roots[level] = veritysetup_format("data", f"{level}.hash", "--salt=01",
                                          f"--fec-device={level}.fec")
        ruin("data", bad_block)

    def line(level, device):
        return (f"64 verity 1 {device} {level}.hash 4096 4096 8 1 sha256 {roots[level]} 01 8 "
                f"use_fec_from_device {level}.fec fec_roots 2 fec_blocks 9 fec_start 0")

    lines = [f"lower{i}: 0 {line('lower', 'data')}" for i in range(LINES)]
    lines += [f"{64 * i} {line('upper', f'lower{i}')}" for i in range(LINES)]
    with serve(lamina, lines, "--memory=16M") as server, wire.connect(server) as client:
        reads = [wire.read(i * len(contents), len(contents)) for i in range(LINES)]
        assert all(reply.data == contents for reply in client.do(*reads))
        assert_modest(lamina, server, 2, 96 * MIB)


def test_stacked_vdo_lines_all_commit_at_once(lamina):
    upper = make_vdo("upper", logical_blocks=16, slab_blocks=512, slabs=1)
    lower = make_vdo("lower", logical_blocks=upper.physical_blocks, slab_blocks=512, slabs=1)
    lamina.run("write", "lower", input=Path("upper").read_bytes())
    lines = []
    for i in range(LINES):
        tool("cp", "--sparse=always", "lower", f"file{i}")
        lines += [f"lower{i}: {lower.table(f'file{i}')}",
                  f"{128 * i}{upper.table(f'lower{i}')[1:]}"]
    blocks = {i * 64 * KIB: noise(BLOCK, i) for i in range(LINES)}
    with serve(lamina, lines, "--memory=4M") as server, wire.connect(server) as client:
        client.do(*(wire.write(at, data, wire.Flag.FUA) for at, data in blocks.items()))
        client.do(wire.flush())
        assert_modest(lamina, server, 2, 144 * MIB)
    assert_same(lamina.run("read", "--table", "table", "--memory=4M").stdout,
                b"".join(data + bytes(60 * KIB) for data in blocks.values()))
