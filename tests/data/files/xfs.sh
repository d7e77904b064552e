#!/bin/bash
# Folders and attributes with indexes, and a tree of extents. It needs xfsprogs 6.10.
# shellcheck source=tests/data/files/common.sh
source "$(dirname "$0")/common.sh"

# Blocks of names alternate with files' blocks, so a large folder has too many extents for its inode.
folder() {
    echo "$1 d--755 0 0"
    seq -f "%0$3.0f ---644 0 0 tree/short" "$2"
    echo '$'
}
{
    printf '%s\n' none '0 0' 'd--755 0 0' 'text ---644 0 0 tree/folder/text' 'null c--666 0 0 1 3' \
        'link l--777 0 0 text' "long-link l--777 0 0 $(printf %0900d 0)"
    folder block 3 200
    folder tree 230 240
    echo '$'
} >prototype
truncate -s 32M image
mkfs.xfs -q --unsupported -b size=1024 -n parent=1 -i nrext64=1 -p prototype image
{
    printf '%s\n' 'path /text' 'attr_set -v 3000 remote'
    seq -f 'attr_set -v 200 key%.0f' 9
    printf '%s\n' 'path /block' 'attr_set -r -v 5 small'
} | xfs_db -x image
pack image
