/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/format/journal.h"

#include "target/vdo/format/map_page.h"

#define TYPE_OLD 1
#define TYPE_CURRENT 3
#define OLD_ENTRIES 311
#define ENTRY_BYTES 16
#define SECTOR_ENTRIES 31U
#define OPERATION_ADD_PAGE 1U

/* The header's check byte and recovery count, which start each later sector of the same write. */
#define STAMP_OFFSET 51
#define STAMP_BYTES 2
#define SECTOR_HEADER_BYTES 3

static size_t sector_offset(unsigned index)
{
	return (1 + index / SECTOR_ENTRIES) * VDO_SECTOR_BYTES;
}

static size_t entry_offset(unsigned index)
{
	return sector_offset(index) + SECTOR_HEADER_BYTES + index % SECTOR_ENTRIES * ENTRY_BYTES;
}

enum vdo_journal_kind vdo_journal_header_decode(const uint8_t *block, const struct vdo_super *super,
						struct vdo_journal_header *header)
{
	*header = (struct vdo_journal_header){
		.map_head = get_le64(block),
		.slab_head = get_le64(block + 8),
		.sequence = get_le64(block + 16),
		.entry_count = get_le16(block + 33),
		.logical_blocks_used = get_le64(block + 35),
		.map_pages = get_le64(block + 43),
	};
	if (get_le64(block + 24) != super->nonce ||
	    block[STAMP_OFFSET + 1] != (uint8_t)super->recoveries)
		return VDO_JOURNAL_FOREIGN;
	if (block[32] == TYPE_CURRENT && header->entry_count <= VDO_JOURNAL_ENTRIES)
		return VDO_JOURNAL_CURRENT;
	if (block[32] == TYPE_OLD && header->entry_count <= OLD_ENTRIES)
		return VDO_JOURNAL_OLD_FORMAT;
	return VDO_JOURNAL_FOREIGN;
}

bool vdo_journal_has_entry(const uint8_t *block, unsigned index)
{
	const uint8_t *sector = block + sector_offset(index);

	return !memcmp(sector, block + STAMP_OFFSET, STAMP_BYTES) &&
	       index % SECTOR_ENTRIES < sector[STAMP_BYTES];
}

struct vdo_journal_entry vdo_journal_entry_decode(const uint8_t *block, unsigned index)
{
	const uint8_t *from = block + entry_offset(index);
	unsigned bits = get_le16(from);

	return (struct vdo_journal_entry){
		.page_pbn = (uint64_t)(bits >> 12) << 32 | get_le32(from + 2),
		.slot = bits >> 2 & 0x3ff,
		.adds_page = (bits & 3) == OPERATION_ADD_PAGE,
		.mapping = vdo_mapping_decode(from + 6),
		.old_mapping = vdo_mapping_decode(from + 11),
	};
}

bool vdo_journal_entry_is_valid(const struct vdo_super *super,
				const struct vdo_journal_entry *entry)
{
	bool is_root = entry->page_pbn - super->roots_pbn < VDO_TREES;

	if (entry->slot >= VDO_PAGE_SLOTS ||
	    !(is_root || vdo_is_data_block(super, entry->page_pbn)))
		return false;
	if (entry->adds_page)
		return vdo_is_valid_link(super, entry->mapping) &&
		       vdo_is_absent(entry->old_mapping);
	return vdo_is_valid_mapping(super, entry->mapping) &&
	       vdo_is_valid_mapping(super, entry->old_mapping);
}

static void encode_entry(const struct vdo_journal_entry *entry, uint8_t *to)
{
	uint64_t bits = entry->page_pbn >> 32 << 12 | (unsigned)entry->slot << 2 |
			(entry->adds_page ? OPERATION_ADD_PAGE : 0);

	put_le32(put_le16(to, (uint16_t)bits), (uint32_t)entry->page_pbn);
	vdo_mapping_encode(entry->mapping, to + 6);
	vdo_mapping_encode(entry->old_mapping, to + 11);
}

void vdo_journal_encode(const struct vdo_super *super, const struct vdo_journal_header *header,
			const struct vdo_journal_entry *entries, uint8_t *block)
{
	uint8_t *to;

	memset(block, 0, VDO_BLOCK_BYTES);
	to = put_le64(put_le64(block, header->map_head), header->slab_head);
	to = put_le64(put_le64(to, header->sequence), super->nonce);
	*to++ = TYPE_CURRENT;
	to = put_le16(to, (uint16_t)header->entry_count);
	to = put_le64(put_le64(to, header->logical_blocks_used), header->map_pages);
	to[0] = (uint8_t)(0x80 | header->sequence / super->journal_blocks);
	to[1] = (uint8_t)super->recoveries;

	for (unsigned index = 0; index < header->entry_count; index++) {
		uint8_t *sector = block + sector_offset(index);

		memcpy(sector, block + STAMP_OFFSET, STAMP_BYTES);
		sector[STAMP_BYTES]++;
		encode_entry(&entries[index], block + entry_offset(index));
	}
}
