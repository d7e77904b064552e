#!/bin/bash
# Indirect blocks, small inodes, and a journal without checksums that needs replay.
# shellcheck source=tests/data/files/common.sh
source "$(dirname "$0")/common.sh"

mkfs.ext3 -q -b 1024 -N 64 -I 128 -O ^resize_inode -J size=1 -d tree image 3M
block=$(debugfs -R 'bmap folder/text 0' image)
printf '%1024s' new >blocks
printf '%s\n' jo "jw -b $block blocks" jc | debugfs -w -f - image
pack image
