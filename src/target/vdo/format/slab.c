/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/format/slab.h"

#define COUNT_RESERVED 255

#define JOURNAL_TYPE 2
#define JOURNAL_HEADER_BYTES 36
#define JOURNAL_BITMAP_OFFSET 3933
#define ENTRY_BYTES 3
#define ENTRY_INCREMENT (1U << 23)

#define SUMMARY_ENTRY_BYTES 2
#define HINT_BITS 6
#define HINT_MASK 0x3fU
#define SUMMARY_HAS_COUNTS 0x40U
#define SUMMARY_DIRTY 0x80U

void vdo_counts_decode(const uint8_t *block, uint8_t *counts, uint64_t *commit_points)
{
	for (unsigned sector = 0; sector < VDO_COUNT_SECTORS; sector++) {
		const uint8_t *from = block + sector * VDO_SECTOR_BYTES;

		commit_points[sector] = get_le64(from);
		memcpy(counts + sector * VDO_COUNTS_PER_SECTOR, from + sizeof(uint64_t),
		       VDO_COUNTS_PER_SECTOR);
	}
	for (unsigned i = 0; i < VDO_COUNTS_PER_BLOCK; i++)
		counts[i] = counts[i] == COUNT_RESERVED ? 0 : counts[i];
}

void vdo_counts_encode(const uint8_t *counts, uint64_t commit_point, uint8_t *block)
{
	for (unsigned sector = 0; sector < VDO_COUNT_SECTORS; sector++)
		memcpy(put_le64(block + sector * VDO_SECTOR_BYTES, commit_point),
		       counts + sector * VDO_COUNTS_PER_SECTOR, VDO_COUNTS_PER_SECTOR);
}

bool vdo_count_apply(uint8_t *count, enum vdo_count_change change)
{
	if (change == VDO_DECREMENT && *count)
		--*count;
	else if (change == VDO_INCREMENT && *count < VDO_COUNT_MAX)
		++*count;
	else if (change == VDO_ADD_PAGE && !*count)
		*count = VDO_COUNT_MAX;
	else
		return false;
	return true;
}

bool vdo_slab_journal_decode(const uint8_t *block, uint64_t nonce,
			     struct vdo_slab_journal_header *header)
{
	*header = (struct vdo_slab_journal_header){
		.head = get_le64(block),
		.sequence = get_le64(block + 8),
		.recovery_point = get_le64(block + 16),
		.adds_pages = block[33],
		.entry_count = get_le16(block + 34),
	};
	return get_le64(block + 24) == nonce && block[32] == JOURNAL_TYPE;
}

struct vdo_slab_entry vdo_slab_entry_decode(const uint8_t *block, unsigned index)
{
	const uint8_t *from = block + JOURNAL_HEADER_BYTES + index * ENTRY_BYTES;
	uint32_t bits = get_le16(from) | (uint32_t)from[2] << 16;
	struct vdo_slab_entry entry = {
		.block = bits & ~ENTRY_INCREMENT,
		.change = bits & ENTRY_INCREMENT ? VDO_INCREMENT : VDO_DECREMENT,
	};

	if (block[33] && block[JOURNAL_BITMAP_OFFSET + index / 8] >> index % 8 & 1)
		entry.change = VDO_ADD_PAGE;
	return entry;
}

void vdo_slab_journal_encode(uint64_t nonce, const struct vdo_slab_journal_header *header,
			     const struct vdo_slab_entry *entries, uint8_t *block)
{
	uint8_t *to;

	memset(block, 0, VDO_BLOCK_BYTES);
	to = put_le64(put_le64(block, header->head), header->sequence);
	to = put_le64(put_le64(to, header->recovery_point), nonce);
	*to++ = JOURNAL_TYPE;
	*to++ = header->adds_pages;
	to = put_le16(to, (uint16_t)header->entry_count);

	for (unsigned index = 0; index < header->entry_count; index++) {
		const struct vdo_slab_entry *entry = &entries[index];
		uint32_t bits =
			entry->block | (entry->change == VDO_DECREMENT ? 0 : ENTRY_INCREMENT);

		to = put_le16(to, (uint16_t)bits);
		*to++ = (uint8_t)(bits >> 16);
		if (entry->change == VDO_ADD_PAGE)
			block[JOURNAL_BITMAP_OFFSET + index / 8] |= (uint8_t)(1U << index % 8);
	}
}

static size_t summary_offset(unsigned zones, uint32_t slab)
{
	return ((zones ? slab % zones : 0) * VDO_SLABS_MAX + slab) * SUMMARY_ENTRY_BYTES;
}

struct vdo_summary_entry vdo_summary_get(const uint8_t *summary, unsigned zones, uint32_t slab)
{
	const uint8_t *from = summary + summary_offset(zones, slab);

	return (struct vdo_summary_entry){
		.journal_offset = from[0],
		.free_hint = from[1] & HINT_MASK,
		.has_counts = from[1] & SUMMARY_HAS_COUNTS,
		.dirty = from[1] & SUMMARY_DIRTY,
	};
}

void vdo_summary_set(uint8_t *summary, unsigned zones, uint32_t slab,
		     struct vdo_summary_entry entry)
{
	uint8_t *to = summary + summary_offset(zones, slab);

	to[0] = entry.journal_offset;
	to[1] = (uint8_t)(entry.free_hint | (entry.has_counts ? SUMMARY_HAS_COUNTS : 0) |
			  (entry.dirty ? SUMMARY_DIRTY : 0));
}

uint8_t vdo_free_hint(const struct vdo_slab_shape *shape, uint64_t free_blocks)
{
	uint64_t unit_blocks = max_u64(shape->blocks >> HINT_BITS, 1);

	return free_blocks ? (uint8_t)max_u64(free_blocks / unit_blocks, 1) : 0;
}
