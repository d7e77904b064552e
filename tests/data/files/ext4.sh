#!/bin/bash
# Extents, inline data, a hash tree, and a journal with checksums that needs replay.
# shellcheck source=tests/data/files/common.sh
source "$(dirname "$0")/common.sh"

mkfs.ext4 -q -b 1024 -N 64 -O inline_data,casefold,^resize_inode -J size=1 -d tree image 3M
e2fsck -fyD image >/dev/null || [ $? = 1 ]
block=$(debugfs -R 'bmap folder/text 0' image)
printf '\xc0\x3b\x39\x98%2044s' new >blocks
printf '%s\n' 'jo -c' "jw -b $block,$((block + 1)) blocks" "jw -r $((block + 1))" jc |
    debugfs -w -f - image
pack image
