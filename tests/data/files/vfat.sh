#!/bin/bash
# FAT12, with long and short names, and a file and a folder in several pieces.
# shellcheck source=tests/data/files/common.sh
source "$(dirname "$0")/common.sh"

mkfs.vfat -C -s 1 image 256
mcopy -i image tree/short ::gone
mcopy -i image tree/short ::short
mdel -i image ::gone
mcopy -i image -s tree/folder tree/crowd ::
mcopy -i image tree/short '::crowd/A long name'
pack image
