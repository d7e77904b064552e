#!/bin/bash
# Files with and without a chain, and a folder in several pieces. It needs root, to mount the image.
# shellcheck source=tests/data/files/common.sh
source "$(dirname "$0")/common.sh"

truncate --size=3M image
mkfs.exfat --cluster-size=512 --boundary-align=4096 image
mkdir mount
mount -t exfat -o loop image mount
mountpoint mount
cp --recursive tree/{short,folder} mount
mkdir mount/crowd
for file in tree/crowd/*; do
    cp "$file" mount/crowd
    seq 1000 1199 | tee --append mount/one >>mount/other
done
umount mount
pack image
