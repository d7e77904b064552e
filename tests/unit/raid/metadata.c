/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "metadata.h"

#include "util/bytes.h"

#define MD_MAGIC 0xa92b4efc
#define EVENTS 10

void mend_md_checksum(uint8_t *block)
{
	const bool is_old = get_le32(block + 4) == 0;
	const size_t bytes =
		is_old ? METADATA_BYTES
		       : min_u64(METADATA_BYTES, 256 + 2 * (uint64_t)get_le32(block + 220));
	uint8_t *field = block + (is_old ? 152 : 216);
	uint64_t sum = 0;

	put_le32(field, 0);
	for (size_t i = 0; i < bytes; i++)
		sum += (uint64_t)block[i] << i % 4 * 8;
	put_le32(field, (uint32_t)(sum + (sum >> 32)));
}

void put_md_superblock(uint8_t *block, const struct array_shape *shape, unsigned member,
		       uint64_t member_bytes, uint32_t features)
{
	uint8_t *roles = block + 256;

	put_le32(put_le32(put_le32(block, MD_MAGIC), 1), features);
	memset(block + 16, 'a', 20);
	put_le64(put_le32(put_le32(block + 72, shape->level), shape->layout), member_bytes / 512);
	put_le32(put_le32(block + 88, (uint32_t)(shape->chunk_bytes / 512)), shape->members);
	put_le32(block + 96, (MD_BITMAP_AT - MD_SUPERBLOCK_AT) / 512);
	put_le64(put_le64(put_le64(block + 128, DATA_AT / 512), member_bytes / 512),
		 MD_SUPERBLOCK_AT / 512);
	put_le32(block + 160, member);
	put_le32(put_le16(block + 186, 8), (MD_BAD_LIST_AT - MD_SUPERBLOCK_AT) / 512);
	put_le64(put_le64(block + 200, EVENTS), UINT64_MAX);
	put_le32(block + 220, shape->members + 1);
	for (unsigned i = 0; i < shape->members; i++)
		roles = put_le16(roles, (uint16_t)i);
	put_le16(roles, 0xfffd);
	mend_md_checksum(block);
}

void put_old_md_superblock(uint8_t *block, const struct array_shape *shape, unsigned member,
			   uint64_t member_bytes)
{
	put_le32(put_le32(put_le32(block, MD_MAGIC), 0), 90);
	put_le32(put_le32(block + 28, shape->level), (uint32_t)(member_bytes / KIB));
	put_le32(block + 40, shape->members);
	put_le32(block + 132, 1);
	put_le64(block + 156, EVENTS);
	put_le32(put_le32(block + 256, shape->layout), (uint32_t)shape->chunk_bytes);
	for (size_t i = 0; i < shape->members; i++)
		put_le32(put_le32(block + 512 + 128 * i + 12, (uint32_t)i), 6);
	put_le32(block + 3968, member);
	mend_md_checksum(block);
}

void put_dm_superblock(uint8_t *block, const struct array_shape *shape, unsigned leg,
		       uint64_t size_bytes)
{
	put_le64(put_le32(put_le32(put_le32(put_le32(block, 0x64526d44), 1), shape->members), leg),
		 EVENTS);
	put_le64(put_le64(block + 32, UINT64_MAX), UINT64_MAX);
	put_le32(put_le32(put_le32(block + 48, shape->level), shape->layout),
		 (uint32_t)(shape->chunk_bytes / 512));
	put_le64(block + 88, size_bytes / 512);
}

void put_bitmap(uint8_t *block, uint32_t region_bytes)
{
	put_le32(put_le32(block, 0x6d746962), 4);
	put_le64(put_le64(block + 24, EVENTS), EVENTS);
	put_le32(block + 52, region_bytes);
}

void put_mirror_log(uint8_t *block, uint64_t regions)
{
	put_le64(put_le32(put_le32(block, 0x4d695272), 2), regions);
	memset(block + LOG_BITS_AT, 0xff, (regions + 7) / 8);
}
