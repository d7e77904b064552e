#!/bin/bash
# Subvolumes, LZO, two copies of everything, and trees with two levels. It needs btrfs-progs 6.14.
# shellcheck source=tests/data/files/common.sh
source "$(dirname "$0")/common.sh"

seq 300 >tree/inline
seq 9000 | gzip >tree/packed
truncate -s 128M image
mkfs.btrfs -q --nodesize 4096 --data dup --features block-group-tree --compress lzo \
    --rootdir tree --subvol crowd image
pack image
