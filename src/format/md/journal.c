/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The journal is a ring of pages: a record, the pages of data and parity that it lists, the next
 * record. Even a clean stop leaves some behind its tail, and the superblocks do not tell. So each
 * page's last version is compared with its place on the members. Checksums are not needed for
 * that: a torn page only makes the journal look unapplied, which after a crash it may well be.
 */
#include "format/md/journal.h"

#include <stdlib.h>

#include "block/blocking.h"
#include "util/bytes.h"

#define PAGE_BYTES (4 * KIB)
#define RECORD_MAGIC 0x6433c509
#define RECORD_VERSION 1
/* Linux reclaims the journal long before it holds this much. */
#define PAGES_MAX (4 * MIB)

enum {
	RECORD_VERSION_AT = 8,
	RECORD_USED_BYTES = 12,
	RECORD_SEQUENCE = 16,
	RECORD_SECTOR = 24,
	RECORD_ITEMS = 32,
	/* In each item. A checksum for each page follows. */
	ITEM_SIZE = 4,
	ITEM_SECTOR = 8,
	ITEM_CHECKSUMS = 16,
};

enum item_type {
	ITEM_DATA,
	ITEM_PARITY,
	ITEM_FLUSH,
};

struct journal_page {
	uint64_t member_offset_bytes, journal_offset_bytes;
	uint32_t order;
	uint16_t member;
	bool is_parity;
};

struct md_walk {
	const struct md_array *array;
	uint64_t ring_bytes, at_bytes;
	struct journal_page *pages;
	size_t count, room;
	bool is_unsure; /* It is too long, or makes no sense. */
};

static int read_page(const struct md_member *member, uint64_t offset_bytes, uint8_t *page,
		     struct error *error)
{
	return device_read(member->node->device,
			   member->superblock.data_offset_bytes + offset_bytes, page, PAGE_BYTES,
			   error);
}

static uint64_t take_page(struct md_walk *walk)
{
	const uint64_t offset_bytes = walk->at_bytes;

	walk->at_bytes = (walk->at_bytes + PAGE_BYTES) % walk->ring_bytes;
	return offset_bytes;
}

static int add_page(struct md_walk *walk, struct spot spot, bool is_parity, struct error *error)
{
	if (walk->count == walk->room) {
		struct journal_page *larger;

		walk->room = 2 * walk->room + 64;
		larger = reallocarray(walk->pages, walk->room, sizeof(*larger));
		if (!larger)
			return error_no_memory(error);
		walk->pages = larger;
	}
	walk->pages[walk->count] =
		(struct journal_page){spot.offset_bytes, take_page(walk), (uint32_t)walk->count,
				      (uint16_t)spot.member, is_parity};
	walk->count++;
	return 0;
}

static int add_item(struct md_walk *walk, const uint8_t *item, struct error *error)
{
	const struct array_shape *shape = &walk->array->shape;
	const bool is_parity = get_le16(item) == ITEM_PARITY;
	const uint64_t sector = get_le64(item + ITEM_SECTOR), offset_bytes = sector * SECTOR_BYTES;
	const uint64_t limit_bytes = is_parity ? shape_member_bytes(shape, walk->array->size_bytes)
					       : walk->array->size_bytes;
	const struct row row = shape_row(shape, offset_bytes / shape->chunk_bytes);

	walk->is_unsure = get_le16(item) > ITEM_PARITY || sector >= limit_bytes / SECTOR_BYTES ||
			  offset_bytes % PAGE_BYTES ||
			  get_le32(item + ITEM_SIZE) != (is_parity ? shape_parities(shape) : 1) *
								PAGE_BYTES / SECTOR_BYTES;
	if (walk->is_unsure)
		return 0;
	if (!is_parity)
		return add_page(walk, shape_locate(shape, 0, offset_bytes, 0), false, error);
	if (add_page(walk, (struct spot){row.p, offset_bytes}, true, error) < 0)
		return -1;
	return shape->level == 6 ? add_page(walk, (struct spot){row.q, offset_bytes}, true, error)
				 : 0;
}

static int add_record(struct md_walk *walk, const uint8_t *record, struct error *error)
{
	const uint64_t used_bytes = min_u64(get_le32(record + RECORD_USED_BYTES), PAGE_BYTES);

	for (uint64_t at = RECORD_ITEMS; at + ITEM_CHECKSUMS <= used_bytes && !walk->is_unsure;) {
		const uint8_t *item = record + at;
		const uint64_t size = get_le32(item + ITEM_SIZE);

		if (get_le16(item) == ITEM_FLUSH)
			at += ITEM_SECTOR + size;
		else if (add_item(walk, item, error) < 0)
			return -1;
		else
			at += ITEM_CHECKSUMS + size * SECTOR_BYTES / PAGE_BYTES * sizeof(uint32_t);
	}
	return 0;
}

static int list_pages(struct md_walk *walk, struct error *error)
{
	uint8_t record[PAGE_BYTES];
	uint64_t first_sequence = 0;

	for (uint64_t records = 0; !walk->is_unsure; records++) {
		const uint64_t offset_bytes = take_page(walk);

		if (read_page(walk->array->journal, offset_bytes, record, error) < 0)
			return -1;
		if (!records)
			first_sequence = get_le64(record + RECORD_SEQUENCE);
		if (get_le32(record) != RECORD_MAGIC ||
		    record[RECORD_VERSION_AT] != RECORD_VERSION ||
		    get_le64(record + RECORD_SECTOR) != offset_bytes / SECTOR_BYTES ||
		    get_le64(record + RECORD_SEQUENCE) != first_sequence + records)
			break;
		if (add_record(walk, record, error) < 0)
			return -1;
		walk->is_unsure |= records + walk->count > PAGES_MAX;
	}
	return 0;
}

/* By row, and in each the newest first. */
static int compare_pages(const void *left, const void *right)
{
	const struct journal_page *a = left, *b = right;

	if (a->member_offset_bytes != b->member_offset_bytes)
		return a->member_offset_bytes < b->member_offset_bytes ? -1 : 1;
	return (a->order < b->order) - (a->order > b->order);
}

/* A row goes to the members only once its parity is in the journal. */
static int compare_with_members(const struct md_walk *walk, bool *is_applied, struct error *error)
{
	uint8_t logged[PAGE_BYTES], stored[PAGE_BYTES];
	bool is_seen[ARRAY_MEMBERS_MAX] = {0};

	for (size_t i = 0; i < walk->count && *is_applied; i++) {
		const struct journal_page *page = &walk->pages[i];
		const struct md_member *member = walk->array->places[page->member];

		if (!i || page->member_offset_bytes != page[-1].member_offset_bytes) {
			memset(is_seen, 0, sizeof(is_seen));
			*is_applied = page->is_parity;
		}
		if (member && !is_seen[page->member]) {
			if (read_page(walk->array->journal, page->journal_offset_bytes, logged,
				      error) < 0 ||
			    read_page(member, page->member_offset_bytes, stored, error) < 0)
				return -1;
			*is_applied &= memcmp(logged, stored, PAGE_BYTES) == 0;
		}
		is_seen[page->member] = true;
	}
	return 0;
}

int md_journal_is_applied(const struct md_array *array, bool *is_applied, struct error *error)
{
	const struct md_superblock *superblock = &array->journal->superblock;
	struct md_walk walk = {.array = array,
			       .ring_bytes = round_down(superblock->data_bytes, PAGE_BYTES),
			       .at_bytes = superblock->journal_tail_bytes};
	int status;

	*is_applied = walk.ring_bytes;
	if (!*is_applied)
		return 0;
	if (walk.at_bytes >= walk.ring_bytes || walk.at_bytes % PAGE_BYTES)
		walk.at_bytes = 0;
	status = list_pages(&walk, error);
	*is_applied = !walk.is_unsure;
	if (status == 0 && walk.count) {
		qsort(walk.pages, walk.count, sizeof(*walk.pages), compare_pages);
		status = compare_with_members(&walk, is_applied, error);
	}
	free(walk.pages);
	return status;
}
