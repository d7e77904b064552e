"""Trees of files: random but seeded ones, and ways to compare what several readers see.

    expected = make_tree("tree", seed=1)
    tool("mkfs.ext4", "-d", "tree", "disk.img", "16M")
    check_files(lamina, ["disk.img"], expected, ignore=["nanoseconds"])
    check_files(lamina, ["disk.img"], kernel_tree(guest, "disk.img"))

A tree is a dict from each path below its top, as bytes, to an Entry.
"""

import dataclasses
import hashlib
import io
import json
import os
import random
import stat
import tarfile
import tempfile
from decimal import Decimal
from pathlib import Path

import pytest

from . import KIB, MIB
from .tools import tool

GNU_TAR = ["--format=pax", "--sparse", "--xattrs", "--xattrs-include=*", "--numeric-owner"]

# What make_tree can leave out, for a file system that lacks it.
FEATURES = ("holes", "symlinks", "hard_links", "xattrs", "fifos", "modes", "odd_names")
NAMES = ["Grüße 日本語", "two words", "UPPER.TXT", "mixed.Case.tar.gz", "😀", "n" * 200]
ODD_NAMES = [b"new\nline", b"\x1b[31mred", b"\xff\xfe", b"-dash", b"a\\b:c*?\"", b" ", b"..."]
SIZES = [0, 1, 59, 60, 61, 150, 511, 512, 4095, 4096, 4097, 128 * KIB, 300 * KIB + 7]


@dataclasses.dataclass
class Entry:
    """Each field, and "holes", is a word for the `ignore` of the functions here."""

    type: int  # stat.S_IFREG, and so on.
    mode: int
    owner: tuple
    seconds: int  # Of the time of modification.
    nanoseconds: int
    xattrs: dict
    size: int = 0  # Of a regular file.
    digest: str = ""
    target: bytes = b""
    device: tuple = ()
    names: tuple = ()  # All of them, if it has several.
    allocated: int = dataclasses.field(default=0, compare=False)


def _contents(rng, size):
    """Runs of noise, of text and of zeros, so that a compressor meets all its cases."""
    data = bytearray()
    while len(data) < size:
        length = rng.choice([100, 3000, 20000, 70000])
        data += rng.choice([rng.randbytes(length), bytes(length // 4),
                            b"line %d of some text\n" % rng.randrange(1000) * (length // 20)])
    return data[:size]


def _write_sparse(rng, path):
    with open(path, "wb") as file:
        for _ in range(rng.randrange(8)):
            file.seek(rng.choice([0, 256 * KIB, MIB]), os.SEEK_CUR)
            file.write(rng.randbytes(rng.choice([1, 4096, 10000])))
        file.truncate(file.tell() + rng.choice([0, MIB]) if file.tell() else MIB)


def make_tree(top, seed, files=60, crowd=0, without=()):
    """Makes a new folder, of a few MiB, and returns its tree.

    `crowd` is how many empty files go in one more folder, to make that need an index.
    """
    assert set(without) <= set(FEATURES)
    rng, has = random.Random(seed), set(FEATURES) - set(without)
    folders, regular = [os.fsencode(top)], []
    os.mkdir(top)
    special = [name.encode() for name in NAMES] + (ODD_NAMES if "odd_names" in has else [])

    def new_path():
        name = special.pop() if special and rng.random() < 0.4 else b"f%x" % rng.getrandbits(40)
        return os.path.join(rng.choice(folders), name)

    for _ in range(files // 6):
        folders.append(new_path())
        os.mkdir(folders[-1])
    for number in range(files):
        regular.append(new_path())
        if "holes" in has and number % 10 == 9:
            _write_sparse(rng, regular[-1])
        else:
            size = rng.choice(SIZES) if number % 2 else rng.randrange(60 * KIB)
            Path(os.fsdecode(regular[-1])).write_bytes(_contents(rng, size))
    for number in range(files // 10):
        if "hard_links" in has:
            os.link(rng.choice(regular), new_path())
        if "symlinks" in has:
            os.symlink([b"/etc/passwd", b"../up", b"x" * 59, b"y" * 60, b"long/" * 150][number % 5],
                       new_path())
    if "fifos" in has:
        os.mkfifo(new_path())
    if crowd:
        folders.append(os.path.join(folders[0], b"crowd"))
        os.mkdir(folders[-1])
    for number in range(crowd):
        os.mknod(os.path.join(folders[-1], b"member %d" % number + b"x" * (number % 50)), 0o644)
    for path in regular + folders[1:]:
        for number in range(rng.choice([0, 0, 1, 3]) if "xattrs" in has else 0):
            os.setxattr(path, f"user.key{number}", rng.randbytes(rng.choice([1, 20, 200])))
        if "modes" in has:
            os.chmod(path, rng.choice([0o755, 0o700, 0o1777, 0o750] if path in folders
                                      else [0o644, 0o600, 0o755, 0o444, 0o640]))
    for path in sorted(_paths(folders[0])):
        # Even seconds, which FAT has too.
        time_ns = rng.randrange(10 ** 9, 2 * 10 ** 9, 2) * 10 ** 9 + rng.randrange(10 ** 9)
        os.utime(path, ns=(time_ns, time_ns), follow_symlinks=False)
    return read_tree(top)


def _paths(folder):
    for entry in os.scandir(folder):
        yield entry.path
        if entry.is_dir(follow_symlinks=False):
            yield from _paths(entry.path)


def _note_links(tree, groups):
    for names in groups:
        for name in names if len(names) > 1 else ():
            tree[name] = dataclasses.replace(tree[names[0]], names=tuple(sorted(names)))
    return tree


def read_tree(top):
    tree, groups, top = {}, {}, os.fsencode(top)
    for path in _paths(top):
        status, name = os.lstat(path), path[len(top) + 1:]
        xattrs = {key: os.getxattr(path, key, follow_symlinks=False)
                  for key in os.listxattr(path, follow_symlinks=False)}
        entry = tree[name] = Entry(
            stat.S_IFMT(status.st_mode), stat.S_IMODE(status.st_mode),
            (status.st_uid, status.st_gid), *divmod(status.st_mtime_ns, 10 ** 9), xattrs)
        groups.setdefault(status.st_ino, []).append(name)
        if entry.type == stat.S_IFREG:
            entry.size, entry.allocated = status.st_size, status.st_blocks * 512
            entry.digest = hashlib.sha256(Path(os.fsdecode(path)).read_bytes()).hexdigest()
        elif entry.type == stat.S_IFLNK:
            entry.target = os.readlink(path)
        elif entry.type in (stat.S_IFCHR, stat.S_IFBLK):
            entry.device = os.major(status.st_rdev), os.minor(status.st_rdev)
    return _note_links(tree, groups.values())


def read_tar(data):
    types = {tarfile.DIRTYPE: stat.S_IFDIR, tarfile.SYMTYPE: stat.S_IFLNK,
             tarfile.CHRTYPE: stat.S_IFCHR, tarfile.BLKTYPE: stat.S_IFBLK,
             tarfile.FIFOTYPE: stat.S_IFIFO}
    tree, groups = {}, {}
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:", encoding="utf-8") as archive:
        for member in archive:
            headers = member.pax_headers
            name = os.fsencode(headers.get("GNU.sparse.name", member.name)).removeprefix(b"./")
            if member.islnk():
                groups[os.fsencode(member.linkname).removeprefix(b"./")].append(name)
            if member.islnk() or name == b".":
                continue
            assert name not in tree
            groups[name] = [name]
            time_ns = int(Decimal(headers.get("mtime", member.mtime)) * 10 ** 9)
            xattrs = {key.removeprefix("SCHILY.xattr."): os.fsencode(value)
                      for key, value in headers.items() if key.startswith("SCHILY.xattr.")}
            entry = tree[name] = Entry(types.get(member.type, stat.S_IFREG), member.mode & 0o7777,
                                       (member.uid, member.gid), *divmod(time_ns, 10 ** 9), xattrs)
            if member.isreg():
                entry.size = member.size
                entry.allocated = sum(run[1] for run in member.sparse or [(0, member.size)])
                entry.digest = hashlib.sha256(archive.extractfile(member).read()).hexdigest()
            elif member.issym():
                entry.target = os.fsencode(member.linkname)
            elif member.ischr() or member.isblk():
                entry.device = member.devmajor, member.devminor
    return _note_links(tree, groups.values())


def mount_script(image, options="", type=None):
    """For the guest: mounts a copy, /run/image, on /run/mount. `finish` unmounts it.

    That looks in /proc/mounts, since `mountpoint` fails on a file system that has shut down.
    """
    return f"""
        modprobe loop; mkdir -p /run/mount
        copy {image} /run/image; defer rm -f /run/image
        mount {f"-t {type}" if type else ""} -o loop,{options} /run/image /run/mount
        finish() {{ ! grep -q ' /run/mount ' /proc/mounts || umount /run/mount; }}; defer finish
        mountpoint -q /run/mount
    """


def fill_in_guest(guest, image, top, options="", type=None, then="", tar_options=""):
    """Has the kernel copy the folder into the image, and then run commands in /run/mount."""
    tool("tar", "--create", *GNU_TAR, "--file", "fill.tar", "--directory", top, ".")
    guest.run(mount_script(image, options, type) + f"""
        tar --extract --xattrs --xattrs-include='*' --numeric-owner {tar_options} \\
            --file fill.tar --directory /run/mount
        (cd /run/mount; {then or ":"})
        finish; copy /run/image {image}
    """)


def kernel_tree(guest, image, options="", type=None):
    """What the guest's kernel sees in a copy of the image, after any recovery."""
    guest.run(mount_script(image, options, type) + f"""
        tar --create {" ".join(f"'{word}'" for word in GNU_TAR)} --blocking-factor=512 \\
            --file kernel.tar --directory /run/mount .
    """)
    return read_tar(Path("kernel.tar").read_bytes())


def assert_same_tree(actual, expected, ignore=()):
    """lost+found counts only if both have it. A file may not take much more space than it did."""
    __tracebackhide__ = True
    faults = [f"{name} is {'extra' if name in actual else 'missing'}"
              for name in sorted(actual.keys() ^ expected.keys()) if name != b"lost+found"]
    fields = [field.name for field in dataclasses.fields(Entry) if field.compare]
    assert set(ignore) <= {*fields, "holes"}
    for name in sorted(actual.keys() & expected.keys()):
        got, wanted = actual[name], expected[name]
        faults += [f"{name}: {field} is {getattr(got, field)}, not {getattr(wanted, field)}"
                   for field in fields
                   if field not in ignore and getattr(got, field) != getattr(wanted, field)]
        if ("holes" not in ignore and got.size >= MIB
                and got.allocated > 2 * wanted.allocated + 512 * KIB):
            faults.append(f"{name} takes {got.allocated} bytes, not {wanted.allocated}")
    if faults:
        pytest.fail("\n".join([f"{len(faults)} differences", *faults[:20]]))


def tar_tree(lamina, arguments, **options):
    return read_tar(lamina.run("extract", *arguments, "--tar", **options).stdout)


def folder_tree(lamina, arguments, **options):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        lamina.run("extract", *arguments, "--output", f"{folder}/out", **options)
        return read_tree(f"{folder}/out")


def check_files(lamina, arguments, expected, ignore=()):
    """extract, to a tar and to a folder, ls and read must all agree with the tree."""
    assert_same_tree(tar_tree(lamina, arguments), expected, ignore)

    # An ordinary user can keep less.
    plain = {name: dataclasses.replace(
        entry, mode=entry.mode & ~0o6000 if entry.type == stat.S_IFREG else entry.mode,
        xattrs={key: value for key, value in entry.xattrs.items()
                if key.startswith(("user.", "system.posix_acl_"))})
             for name, entry in expected.items() if not entry.device}
    assert_same_tree(folder_tree(lamina, arguments), plain, [*ignore, "owner"])

    listed = json.loads(lamina.run("ls", *arguments, "--recursive", "--json").stdout)["files"]
    names = {bytes.fromhex(file["path_hex"]) if "path_hex" in file else file["path"].encode()
             for file in listed}
    assert names - {b"/lost+found"} == {b"/" + name for name in expected} - {b"/lost+found"}

    regular = sorted(name for name, entry in expected.items() if entry.type == stat.S_IFREG)
    for name in regular[::len(regular) // 4 + 1]:
        data = lamina.run("read", *arguments, "--path", os.fsdecode(b"/" + name)).stdout
        assert hashlib.sha256(data).hexdigest() == expected[name].digest, name
