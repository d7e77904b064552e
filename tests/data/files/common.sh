#!/bin/bash
# For the scripts beside it, each of which makes one of the file system fuzzer's images.
# They run in an empty folder that has a small `tree` in it, and end with `pack IMAGE`.
set -euo pipefail

result=$(realpath "${0%.sh}.tar.xz")
work=$(mktemp -d /var/tmp/lamina-XXXXXX)
trap 'rm -rf "$work"' EXIT
cd "$work"

mkdir -p tree/folder/inner tree/crowd
echo short >tree/short
seq 5000 >tree/folder/text
for block in 0 4 8 12 16 20 300; do
    echo "block $block" | dd of=tree/sparse bs=4096 seek=$block conv=notrunc status=none
done
for number in $(seq 12); do
    touch "tree/crowd/$(printf '%0200d' "$number")"
done
ln tree/short tree/folder/inner/hard
ln -s folder/text tree/link
ln -s "$(printf 'long/%.0s' $(seq 40))" tree/long-link
mkfifo tree/fifo
python3 -c 'import os
os.setxattr("tree/short", "user.small", b"value")
os.setxattr("tree/folder", "user.large", b"v" * 500)'

pack() {
    fallocate --dig-holes "$1"
    tar --create --sparse --xz --owner=0 --group=0 --numeric-owner --mtime=@0 --file "$result" "$1"
}
