"""Lamina reads what md and dm-raid wrote, and they read what Lamina wrote or printed."""

import re
import signal
from pathlib import Path

from harness import KIB, MIB, md, wire
from harness.md import make_array
from harness.tools import assert_same, noise, require

# `attach FILE...` puts copies of the files on the loop devices $loops. `detach FILE...` saves them.
PRELUDE = """
modprobe --all loop raid0 raid1 raid10 raid456 dm-raid dm-mirror dm-unstripe
echo 0 >/sys/module/md_mod/parameters/start_ro  # Or a resync waits for the first write.
export MDADM_NO_UDEV=1 DM_DISABLE_UDEV=1
mkdir /run/raid; defer rm -r /run/raid
loops=()
release() { if ((${#loops[@]})); then losetup --detach "${loops[@]}"; fi; loops=(); }
defer release
defer '[ ! -e /sys/block/md9/md ] || mdadm --quiet --stop /dev/md9'
attach() {
    cp "$@" /run/raid
    for file; do loops+=($(losetup --find --show /run/raid/$file)); done
}
detach() { release; for file; do copy /run/raid/$file $file; done; }
"""


def test_lamina_reads_what_mdadm_and_the_kernel_made(lamina, guest):
    require("mdadm")
    shapes = {"la": "-l6 -pla -e1.1", "rs": "-l6 -prs -e0.90", "ddf": "-l6 -pddf-N-continue",
              "six": "-l6 -pright-asymmetric-6", "four": "-l4", "far": "-l10 -pf3",
              "logged": "-l5 --write-journal ${loops[5]}"}
    data = noise(480 * KIB)
    Path("data").write_bytes(data)
    for name, options in shapes.items():
        files = [f"{name}{number}" for number in range(5 + (name == "logged"))]
        for file in files:
            with open(file, "wb") as image:
                image.truncate(8 * MIB if file == "logged5" else 2 * MIB)
        guest.run(f"""{PRELUDE}
            attach {' '.join(files)}
            mdadm --create /dev/md9 -q --run --assume-clean -n5 -c16 {options} ${{loops[@]:0:5}}
            dd if=data of=/dev/md9 bs=96K conv=fsync status=none
            mdadm --quiet --stop /dev/md9; detach {' '.join(files)}""")
    for name in shapes:
        images = sorted(path.name for path in Path().glob(f"{name}?"))
        lamina.run("check", *images, "--stack", "md")
        missing = 1 if name in ("four", "logged") else 2
        assert_same(lamina.run("read", *images[missing:], "--stack", "md").stdout[:len(data)], data)


def test_kernel_takes_a_mirror_that_lamina_wrote_and_resyncs_a_dirty_one(lamina, guest):
    require("mdadm")
    script, expected = PRELUDE, {}
    for name, version in ("old", "0.90"), ("new", "1.2"), ("cut", "1.0"):
        array = make_array(1, 2, version=version, name=name, features=md.BITMAP)
        expected[name] = b"new" + array.data[3:]
        with lamina.serve(*array.arguments, status=None) as server, wire.connect(server) as client:
            client.do(wire.write(0, b"new"))
            if name == "cut":
                server.stop(signal.SIGKILL)
                with open("cut1", "r+b") as file:
                    file.write(b"old")
        script += f"""
            attach {name}0 {name}1
            mdadm --examine ${{loops[1]}} >{name}.state
            mdadm --assemble /dev/md9 --quiet ${{loops[@]}}
            while grep -q resync /proc/mdstat; do sleep 0.1; done
            grep -F '[UU]' /proc/mdstat
            mdadm --quiet --stop /dev/md9; detach {name}0 {name}1"""
    guest.run(script)
    for name, data in expected.items():
        state = re.search(r" State : (\w+)", Path(f"{name}.state").read_text())[1]
        assert state == ("active" if name == "cut" else "clean")
        assert_same(lamina.run("read", f"{name}1", "--stack", "md").stdout, data)
        lamina.run("write", f"{name}0", f"{name}1", "--stack", "md", input=b"again")


def load(table, files):
    """Commands that make devices of a listing, and then commands that remove them."""
    tables = {}
    for line in table.splitlines():
        name, _, words = line.partition(": ")
        tables.setdefault(name, []).append(" ".join(
            f"${{loops[{files.index(word)}]}}" if word in files else word
            for word in words.split()))
    made = "".join(f"dmsetup create {name} <<END\n" + "\n".join(lines) + "\nEND\n"
                   for name, lines in tables.items())
    return (f"\nattach {' '.join(files)}\n{made}",
            f"\ndmsetup remove {' '.join(reversed(tables))}; detach {' '.join(files)}\n")


def test_kernel_reads_the_same_through_the_table_of_an_array(lamina, guest):
    shapes = [(1, 2, 0, ()), (5, 3, 1, (0,)), (10, 3, md.FAR, (1,)), (10, 2, md.OFFSET, (0,)),
              (6, 5, 9, (0, 1)), (6, 4, 2, (1, 2))]
    script, expected = PRELUDE, {}
    for number, (level, count, layout, missing) in enumerate(shapes):
        array = make_array(level, count, layout, member_bytes=(160 if level == 6 else 192) * KIB,
                           name=f"array{number}-")
        expected[f"out{number}"] = array.data
        before, after = load(lamina.run("table", *array.without(*missing)).text,
                             array.without(*missing)[:-2])
        script += f"{before}copy /dev/mapper/md out{number}{after}"
    guest.run(script)
    for name, data in expected.items():
        assert_same(Path(name).read_bytes(), data)


def test_kernel_and_lamina_share_the_lines_of_dm_raid_and_dm_mirror(lamina, guest):
    size = 768 * KIB
    lines = {"raid raid1 3 0 region_size 128 2 m0 d0 m1 d1": "m0 d0",
             "raid raid4 4 32 nosync region_size 128 3 m0 d0 m1 d1 m2 d2": "m1 d1",
             "raid raid6_zr 3 32 region_size 128 4 m0 d0 m1 d1 m2 d2 m3 d3": "m1 d1 m2 d2",
             "raid raid10 6 32 nosync region_size 128 raid10_format far 4 m0 d0 m1 d1 m2 d2 m3 d3":
             "m1 d1 m2 d2",
             "mirror disk 2 m0 128 2 d0 0 d1 0": None}
    data, newer = noise(size), noise(size, seed=1)
    Path("data").write_bytes(data)

    def own(text, number):
        return re.sub(r"\b([md]\d)\b", rf"\1-{number}", text)

    def in_guest(numbers, command):
        script = PRELUDE
        for number in numbers:
            line = own(list(lines)[number], number)
            before, after = load(f"top: 0 {size // 512} {line}", re.findall(r"[md]\d-\d", line))
            script += (f"{before}until dmsetup status top | grep -E ' ([0-9]+)/\\1 (idle|1 AA)'; "
                       f"do sleep 0.1; done\n{command.format(number)}{after}")
        guest.run(script)

    def run(command, line, number, **options):
        Path("table").write_text(f"0 {size // 512} {own(line, number)}")
        return lamina.run(command, "--table", "table", **options).stdout

    for number, line in enumerate(lines):
        for name in re.findall(r"[md]\d-\d", own(line, number)):
            Path(name).write_bytes(bytes(size if name[0] == "d" else 64 * KIB))
    in_guest(range(len(lines)), "dd if=data of=/dev/mapper/top bs=96K conv=fsync status=none")
    for number, (line, missing) in enumerate(lines.items()):
        run("check", line, number)
        degraded = (line.replace(missing, re.sub(r"\w+", "-", missing)) if missing
                    else line.replace("d0", "-"))
        assert_same(run("read", degraded, number), data)
        if number in (0, 4):
            run("write", line, number, input=newer)
    in_guest((0, 4), "copy /dev/mapper/top out{}")
    for number in 0, 4:
        assert_same(Path(f"out{number}").read_bytes(), newer)
