/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/integrity/layout.h"

#include <inttypes.h>

#include "block/blocking.h"
#include "target/integrity/seal.h"
#include "util/bytes.h"

#define MAGIC "integrt"
#define VERSION_MAX 5
#define KNOWN_FLAGS (2 * INTEGRITY_SALTED - 1)
/* Without INTEGRITY_FIXED_PADDING, tags are padded to this by mistake. */
#define LEGACY_PADDING_BYTES (128 * KIB)
/* With the most padding for the smallest areas, offsets still fit 63 bits. */
#define SIZE_MAX_BYTES (UINT64_C(1) << 57)

/* Where the superblock's fields are. */
enum {
	AT_VERSION = 8,
	AT_INTERLEAVE = 9,
	AT_TAG_BYTES = 10,
	AT_SECTIONS = 12,
	AT_SECTORS = 16,
	AT_FLAGS = 24,
	AT_BLOCK_SHIFT = 28,
	AT_BITMAP_SHIFT = 29,
	AT_RECALCULATED = 32,
	AT_SALT = 48,
};

static uint64_t area_bytes(const struct integrity_layout *layout)
{
	return (uint64_t)SECTOR_BYTES << layout->interleave_shift;
}

void integrity_layout_derive(struct integrity_layout *layout)
{
	const uint32_t sectors = layout->block_bytes / SECTOR_BYTES;
	/* A sector of entries ends with a mark, after any part of the MAC. */
	const uint32_t room_bytes =
		SECTOR_BYTES - 8 - (layout->flags & INTEGRITY_JOURNAL_MAC ? 8 : 0);

	/* An entry is a sector number, the last 8 bytes of each of its sectors, and a tag. */
	layout->entry_bytes = (uint32_t)round_up(8 + 8 * sectors + layout->tag_bytes, 8);
	layout->section_entries = room_bytes / layout->entry_bytes * INTEGRITY_ENTRY_SECTORS;
	layout->section_bytes = INTEGRITY_ENTRY_SECTORS * SECTOR_BYTES +
				layout->section_entries * layout->block_bytes;
	layout->journal_bytes = (uint64_t)layout->sections * layout->section_bytes;
	layout->area_tag_bytes =
		round_up(area_bytes(layout) / layout->block_bytes * layout->tag_bytes,
			 layout->flags & INTEGRITY_FIXED_PADDING ? 4 * KIB : LEGACY_PADDING_BYTES);
}

static int refuse_field(const char *field, struct error *error)
{
	return error_set(error, ERROR_DAMAGED,
			 "its dm-integrity superblock is damaged: the %s is impossible", field);
}

static int decode(struct integrity_layout *layout, const uint8_t *super, struct error *error)
{
	const uint64_t sectors = get_le64(super + AT_SECTORS);

	*layout = (struct integrity_layout){
		.flags = get_le32(super + AT_FLAGS),
		.tag_bytes = get_le16(super + AT_TAG_BYTES),
		.sections = get_le32(super + AT_SECTIONS),
		.interleave_shift = super[AT_INTERLEAVE],
		.bitmap_shift = (unsigned)min_u64(super[AT_BITMAP_SHIFT], 63),
		.size_bytes = sectors * SECTOR_BYTES,
	};
	memcpy(layout->salt, super + AT_SALT, sizeof(layout->salt));
	memcpy(layout->as_loaded, super, sizeof(layout->as_loaded));
	if (memcmp(super, MAGIC, sizeof(MAGIC)) != 0)
		return error_set(error, ERROR_UNSUPPORTED, "it has no dm-integrity superblock");
	if (!super[AT_VERSION] || super[AT_VERSION] > VERSION_MAX ||
	    layout->flags & ~(uint32_t)KNOWN_FLAGS)
		return error_set(error, ERROR_UNSUPPORTED,
				 "dm-integrity's version %u, with the flags %#" PRIx32
				 ", is not supported",
				 super[AT_VERSION], layout->flags);
	if (super[AT_BLOCK_SHIFT] > 3)
		return refuse_field("sector size", error);
	layout->block_bytes = (uint32_t)SECTOR_BYTES << super[AT_BLOCK_SHIFT];
	if (!layout->tag_bytes || layout->tag_bytes > INTEGRITY_TAG_MAX_BYTES)
		return refuse_field("tag size", error);
	if (layout->interleave_shift &&
	    (layout->interleave_shift < 3 || layout->interleave_shift > 31))
		return refuse_field("interleave", error);
	if (!sectors || sectors > SIZE_MAX_BYTES / SECTOR_BYTES ||
	    layout->size_bytes % layout->block_bytes)
		return refuse_field("size", error);
	layout->tagged_bytes = layout->size_bytes;
	if (layout->flags & INTEGRITY_RECALCULATING)
		layout->tagged_bytes = round_down(
			min_u64(get_le64(super + AT_RECALCULATED), sectors) * SECTOR_BYTES,
			layout->block_bytes);
	integrity_layout_derive(layout);
	if (!layout->sections || layout->journal_bytes / SECTOR_BYTES > UINT32_MAX)
		return refuse_field("journal's size", error);
	if (layout->flags & INTEGRITY_DIRTY_BITMAP &&
	    integrity_bitmap_bytes(layout) > layout->journal_bytes)
		return refuse_field("bitmap's size", error);
	return 0;
}

int integrity_layout_load(struct integrity_layout *layout, struct device *device,
			  uint64_t offset_bytes, struct error *error)
{
	uint8_t super[SECTOR_BYTES];

	if (device_read(device, offset_bytes, super, sizeof(super), error) < 0)
		return -1;
	return decode(layout, super, error) < 0 ? error_prefix(error, "%s", device->name) : 0;
}

/* The oldest that has all that is used. */
static uint8_t version_of(const struct integrity_layout *layout)
{
	if (layout->flags & INTEGRITY_SALTED)
		return 5;
	if (layout->flags & INTEGRITY_FIXED_PADDING)
		return 4;
	if (layout->flags & INTEGRITY_DIRTY_BITMAP)
		return 3;
	return !layout->interleave_shift || layout->flags & INTEGRITY_RECALCULATING ? 2 : 1;
}

void integrity_layout_encode(const struct integrity_layout *layout,
			     uint8_t super[INTEGRITY_SUPER_BYTES])
{
	memset(super, 0, INTEGRITY_SUPER_BYTES);
	memcpy(super, MAGIC, sizeof(MAGIC));
	super[AT_VERSION] = version_of(layout);
	super[AT_INTERLEAVE] = (uint8_t)layout->interleave_shift;
	put_le16(super + AT_TAG_BYTES, (uint16_t)layout->tag_bytes);
	put_le32(super + AT_SECTIONS, layout->sections);
	put_le64(super + AT_SECTORS, layout->size_bytes / SECTOR_BYTES);
	put_le32(super + AT_FLAGS, layout->flags);
	super[AT_BLOCK_SHIFT] = (uint8_t)__builtin_ctz(layout->block_bytes / SECTOR_BYTES);
	super[AT_BITMAP_SHIFT] = (uint8_t)layout->bitmap_shift;
	if (layout->flags & INTEGRITY_RECALCULATING)
		put_le64(super + AT_RECALCULATED, layout->tagged_bytes / SECTOR_BYTES);
	memcpy(super + AT_SALT, layout->salt, sizeof(layout->salt));
	integrity_seal_super(layout, super);
}

int integrity_layout_store(const struct integrity_layout *layout, struct device *device,
			   uint64_t offset_bytes, struct error *error)
{
	uint8_t super[INTEGRITY_SUPER_BYTES];

	integrity_layout_encode(layout, super);
	return device_write_durably(device, offset_bytes, super, sizeof(super), error);
}

struct integrity_run integrity_locate(const struct integrity_layout *layout, uint64_t block,
				      uint64_t blocks)
{
	const uint64_t area_blocks = area_bytes(layout) / layout->block_bytes;
	uint64_t start_bytes = INTEGRITY_SUPER_BYTES + layout->journal_bytes;

	if (!layout->interleave_shift)
		return (struct integrity_run){block * layout->block_bytes,
					      start_bytes + block * layout->tag_bytes, blocks};
	start_bytes += block / area_blocks * (layout->area_tag_bytes + area_bytes(layout));
	block %= area_blocks;
	return (struct integrity_run){
		start_bytes + layout->area_tag_bytes + block * layout->block_bytes,
		start_bytes + block * layout->tag_bytes, min_u64(blocks, area_blocks - block)};
}

uint64_t integrity_extent_bytes(const struct integrity_layout *layout)
{
	const struct integrity_run last =
		integrity_locate(layout, layout->size_bytes / layout->block_bytes - 1, 1);

	return layout->interleave_shift
		       ? last.data_offset_bytes + layout->block_bytes
		       : round_up(last.tag_offset_bytes + layout->tag_bytes, SECTOR_BYTES);
}

uint64_t integrity_capacity_bytes(const struct integrity_layout *layout, uint64_t room_bytes)
{
	const uint64_t stride_bytes = layout->area_tag_bytes + area_bytes(layout);
	uint64_t rest_bytes;

	room_bytes -= min_u64(room_bytes, INTEGRITY_SUPER_BYTES + layout->journal_bytes);
	rest_bytes = room_bytes % stride_bytes;
	rest_bytes -= min_u64(rest_bytes, layout->area_tag_bytes);
	return round_down(room_bytes / stride_bytes * area_bytes(layout) + rest_bytes,
			  INTEGRITY_SIZE_UNIT_BYTES);
}

uint64_t integrity_bitmap_bytes(const struct integrity_layout *layout)
{
	const uint64_t last_block = layout->size_bytes / layout->block_bytes - 1;

	return round_up((last_block >> layout->bitmap_shift) / 8 + 1, SECTOR_BYTES);
}
