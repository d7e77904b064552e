#!/bin/bash
# Compression, holes, a short name and reparse points. It needs root, to mount the image.
# shellcheck source=tests/data/files/common.sh
source "$(dirname "$0")/common.sh"

truncate --size=3M image
mkntfs --quiet --force --fast --cluster-size=1024 image
mkdir mount
attach() {
    ntfs-3g -o "no_detach,streams_interface=none,$1" image mount &
    until mountpoint --quiet mount; do
        kill -0 $!
        sleep 0.1
    done
}
detach() {
    umount mount
    wait
}
trap '! mountpoint --quiet mount || detach; rm -rf "$work"' EXIT

attach special_files=wsl
mkfifo mount/fifo
mknod mount/disk b 8 300
ln -s folder/text mount/linux-link
detach

attach compression
cp --recursive --preserve=links tree/{short,folder,sparse,crowd,link} mount
python3 - <<'END'
import os, random, struct
from pathlib import Path

def reparse(path, tag, data):
    os.setxattr(path, "system.ntfs_reparse_data", struct.pack("<IHH", tag, len(data), 0) + data)

def names(followed, shown, flags=b""):
    followed, shown = followed.encode("utf-16-le"), shown.encode("utf-16-le")
    return (struct.pack("<4H", 0, len(followed), len(followed) + 2, len(shown)) + flags
            + followed + bytes(2) + shown + bytes(2))

def set_attributes(path, bits):
    os.setxattr(path, "system.ntfs_attrib", struct.pack("<I", bits))

os.chdir("mount")
text = Path("folder/text").read_bytes()
Path("A long name.txt").write_bytes(b"long\n")
os.setxattr("A long name.txt", "system.ntfs_dos_name", b"ALONGN~1.TXT")
os.mknod("null", 0o20666, os.makedev(1, 3))

os.mkdir("folder/inner/junction")
reparse("folder/inner/junction", 0xa0000003, names("\\??\\C:\\Folder", "C:\\Folder"))
for name in "windows-link", "wof", "deduplicated", "placeholder":
    Path(name).touch()
reparse("windows-link", 0xa000000c, names("folder\\text", "folder\\text", b"\1\0\0\0"))
for name, tag in ("wof", 0x80000017), ("deduplicated", 0x80000013), ("placeholder", 0x9000301a):
    os.truncate(name, 100000)
    reparse(name, tag, bytes(16))
Path("fetched").write_bytes(text)
reparse("fetched", 0x9000301a, bytes(16))

# The first has so many runs that they need a second record.
os.mkdir("packed")
set_attributes("packed", 0x800)
Path("packed/long").write_bytes(b"0123456789" * 300000)
with open("packed/mixed", "wb") as file:
    file.write(text + random.Random(1).randbytes(251) * 40)
    file.write(bytes(random.Random(2).choices(b"abcdefgh", k=5000)))
    file.seek(100000)
    file.write(b"end")
Path("packed/unit").write_bytes(text[:12000])
END
detach
pack image
