#!/bin/bash
# One tree as erofs-*.tar.xz, in the ways that need erofs-utils 1.9, and as itself in erofs.tar.xz.
# shellcheck source=tests/data/files/common.sh
source "$(dirname "$0")/common.sh"

python3 -c 'import random
text = b"".join(b"line %d\n" % (number % 700) for number in range(24000))
noise = random.Random(1).randbytes(2600)
open("tree/mixed", "wb").write(text[:777] + noise + text)
open("tree/shifted", "wb").write(b"in front" + text[:40000])
open("tree/same", "wb").write(open("tree/folder/text", "rb").read())
open("tree/noise", "wb").write(noise[:700])'
setfattr -n user.small -v value tree/mixed tree/shifted tree/same
find tree -exec touch --no-dereference --date=@1700000000 {} +
touch --date=@1700000100 tree/mixed
tar --create --xz --format=pax --xattrs --owner=0 --group=0 --numeric-owner --file "$result" \
    --directory tree .

prefix=${result%.tar.xz}
while read -r name options; do
    rm -f image
    # shellcheck disable=SC2086 # A word for each option.
    mkfs.erofs --quiet --all-root --mkfs-time -T1700000000 $options image tree
    result=$prefix-$name.tar.xz
    pack image
done <<END
lz4 -b1024 -zlz4 -C4096 -Eztailpacking,dedupe --xattr-prefix=user.sm
lzma -zlzma -C131072 -Eall-fragments
deflate -b512 -zdeflate -Efragments --zD --xattr-prefix=user.sm
zstd -b2048 -zzstd -C8192 -Efragments,dedupe
chunks -b512 --chunksize=4096 -Eforce-chunk-indexes
48bit -zzstd -C8192 -E48bit,fragments,dedupe,dot-omitted --max-extent-bytes=65536
even -zzstd -C16384 -E48bit --max-extent-bytes=16384
metabox -b1024 -zlz4 -C2048 -m2048 -Eztailpacking --xattr-prefix=user.sm
END
