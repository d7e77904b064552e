/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Damage to dm-thin's and dm-cache's metadata. */
#pragma once

#include "disk.h"
#include "target/persistent/format.h"

/* Most inputs get their checksums mended, or no mutation would get past them. */
static inline struct fuzz_disk *take_damaged_metadata(const struct fuzz_disk *original,
						      struct fuzz_input *input)
{
	const bool mends = fuzz_take_number(input, 1) < 224;
	struct fuzz_disk *disk = fuzz_disk_copy(original);

	fuzz_disk_damage(disk, input);
	for (uint64_t block = 0; mends && block < disk->blocks; block++) {
		if (!fuzz_disk_differs(disk, original, block))
			continue;
		for (enum pd_kind kind = PD_NODE; kind <= PD_CACHE_SUPERBLOCK; kind++) {
			if (!pd_block_fault(fuzz_disk_peek(original, block), kind, block))
				pd_block_seal(fuzz_disk_edit(disk, block), kind, block);
		}
	}
	return disk;
}

/* A seed for the start of each block, and for where a node of 64-bit values has those. */
static inline void put_metadata_seeds(const struct fuzz_disk *disk)
{
	for (uint64_t block = 0; block < disk->blocks; block++) {
		for (uint32_t offset = 0; disk->table[block].bytes && offset < PD_BLOCK_BYTES;
		     offset += PD_BLOCK_BYTES / 2) {
			fuzz_put_number(0, 1);
			fuzz_disk_put_damage(disk, block, offset, block ? 64 : 255);
			fuzz_end_seed();
		}
	}
}
