"""lvm2 and the kernel on one side, and Lamina on the other."""

from pathlib import Path

from harness import KIB, MIB
from harness.images import make_sparse
from harness.lvm import Group, exception_store, in_guest, linear, segment, striped, write_cache
from harness.refusal import UNSUPPORTED, refused
from harness.tools import IS_THOROUGH, assert_same, noise

# What follows lvcreate. Each is made with 2 MiB.
WRITABLE = {
    "stripes": "--size 2m --zero n --stripes 2 --stripesize 8k",
    "thin": "--virtualsize 2m --thinpool pool",
    "raid0": "--size 2m --zero n --type raid0 --stripes 2",
    "raid1": "--size 2m --zero n --type raid1 --nosync",
    "checked": "--size 2m --zero n --type raid1 --raidintegrity y",
}
if IS_THOROUGH:
    WRITABLE["checked_bitmap"] = (WRITABLE["checked"] + " --raidintegritymode bitmap"
                                  " --raidintegrityblocksize 4096")

MAKE_POOL = "lvcreate --yes --type thin-pool --size 8m --poolmetadataspare n --name pool vg"
PUT = "put() { dd if=$1 of=/dev/vg/$2 bs=64k seek=$3 oflag=direct conv=fsync status=none; }"


def dump(names):
    return f"""
        vgchange --activate y --poll n --ignoreactivationskip >&2
        for name in {" ".join(names)}; do copy /dev/vg/$name $name.kernel; done
    """


def kernel_read(name):
    return Path(f"{name}.kernel").read_bytes().ljust(2 * MIB, b"\0")


def test_each_reads_what_the_other_wrote(lamina, guest):
    for disk in "ab":
        make_sparse(disk, 48 * MIB)
    for name in WRITABLE:
        Path(name).write_bytes(noise(2 * MIB, name))
    creations = "\n".join(f"lvcreate --yes --name {name} {words} vg; put {name} {name} 0"
                          for name, words in WRITABLE.items())
    guest.run(in_guest("a", "b") + f"""
        {PUT}
        modprobe --all dm-thin-pool dm-raid dm-integrity
        pvcreate --metadatacopies 0 $pv0
        vgcreate --physicalextentsize 1m --pvmetadatacopies 2 vg $pv0 $pv1
        {MAKE_POOL}
        {creations}
        while lvs --noheadings -o name,sync_percent vg | grep checked | grep -qv 100; do
            sleep 0.2
        done
        vgchange --activate n; save
    """)
    for name in WRITABLE:
        arguments = "b", "a", "--stack", f"lvm=vg/{name}"
        assert_same(lamina.run("read", *arguments).stdout, noise(2 * MIB, name))
        lamina.run("write", *arguments, input=noise(2 * MIB, f"new {name}"))
    guest.run(in_guest("a", "b") + dump(WRITABLE) + """
        for leg in /dev/mapper/vg-checked*_rimage_1; do cmp $leg ${leg%1}0; done
    """)
    for name in WRITABLE:
        assert_same(kernel_read(name), noise(2 * MIB, f"new {name}"))


def test_merges_that_wait_for_the_next_activation(lamina, guest):
    make_sparse("a", 24 * MIB)
    Path("before").write_bytes(noise(2 * MIB))
    Path("patch").write_bytes(noise(100 * KIB, "patch"))
    guest.run(in_guest("a") + f"""
        {PUT}
        modprobe --all dm-snapshot dm-thin-pool
        vgcreate --physicalextentsize 1m vg $pv0
        {MAKE_POOL}
        lvcreate --name thin {WRITABLE["thin"]} vg; put before thin 0
        lvcreate --yes --name plain --size 2m --zero n vg; put before plain 0
        lvcreate --snapshot --name thin-then vg/thin; put patch thin 3
        lvcreate --snapshot --name plain-then --size 1m vg/plain; put patch plain 9
        exec 8</dev/vg/plain 9</dev/vg/thin  # Origins that are open cannot merge yet.
        lvconvert --merge vg/plain-then vg/thin-then 8<&- 9<&-
        exec 8<&- 9<&-
        sync; save
    """)
    for name in "plain", "thin":
        assert_same(lamina.run("read", "a", "--stack", f"lvm=vg/{name}").stdout, noise(2 * MIB))
        refused(lamina, UNSUPPORTED, "being merged", "read", "a", "--stack", f"lvm=vg/{name}-then")


def test_lvm2_agrees_with_the_tests_own_writer_and_with_our_tables(lamina, guest):
    group = Group()
    a, b = group.add_pv("a", 128, areas=2), group.add_pv("b", 128, areas=0)
    origin = group.add_volume("origin", striped([(b, 0), (a, 0)], 16), linear(a, 8, 16))
    snapshot = group.add_part("snap", linear(b, 8, 32))
    group.add_volume("snapshot0", segment("snapshot", 32, chunk_size=8, origin=origin,
                                          cow_store=snapshot))
    slow = group.add_part("cached_wcorig", linear(a, 32, 32))
    fast = group.add_part("fast_cvol", linear(b, 64, 16))
    fast.section["flags"] = ["CACHE_VOL"]
    cached = group.add_volume("cached", segment("writecache", 32, origin=slow, writecache=fast,
                                                writecache_block_size=4096))
    group.write()
    a.write_area(0, group.text(), a.area_bytes - 512)
    origin.fill()
    slow.fill()
    snapshot.write(exception_store({n * 7 % 512: noise(4 * KIB, n) for n in range(300)}, 4 * KIB))
    fast.write(write_cache([(number, sequence, noise(4 * KIB, sequence)) for number, sequence in
                            [(3, 2), (3, 1), (3, 9), (4, 3), (4, 4), (5, 5)]] + [None] * 90,
                           4 * KIB, sequence=5))
    volumes = origin, snapshot, cached
    lines = {line for volume in volumes
             for line in lamina.run("table", "a", "b", *volume.stack).text.splitlines()}
    listed = guest.run(in_guest("a", "b") + """
        modprobe --all dm-snapshot dm-writecache
        vgck vg >&2
    """ + dump(volume.name for volume in volumes) + """
        rename="s| $(</sys/block/${pv0#/dev/}/dev) | a |; s| $(</sys/block/${pv1#/dev/}/dev) | b |"
        for pair in $(dmsetup info --columns --noheadings --separator = -o devno,name); do
            rename+="; s| ${pair%=*}\\\\b| /dev/mapper/${pair#*=}|"
        done
        dmsetup table | sed "$rename"
    """).text
    for volume in volumes:
        assert_same(lamina.contents(volume), kernel_read(volume.name))
    assert lines == {line.strip() for line in listed.splitlines()}
