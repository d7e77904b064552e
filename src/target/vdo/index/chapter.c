/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/index/chapter.h"

#include <assert.h>

#include "target/vdo/index/delta.h"
#include "target/vdo/index/sort.h"

#define ADVICE_VERSION 2

/* An index page: a header, where each list starts and the last ends, the lists, and a guard. */
#define PAGE_NUMBER_OFFSET 8
#define PAGE_FIRST_LIST_OFFSET 16
#define PAGE_LIST_COUNT_OFFSET 18
#define PAGE_HEADER_BITS UINT64_C(160)
#define START_BITS 19U
#define GUARD_BYTES 7
#define PAGE_END_BITS ((UDS_PAGE_BYTES - GUARD_BYTES) * 8)

#define KEY_BITS 22
#define MEAN_DISTANCE 65536
#define LIST_RECORDS_BITS 6
#define LISTS_MAX 4096
/* The kernel keeps a list's length in 16 bits. */
#define LIST_BITS_MAX UINT16_MAX

/* For sorting, a record is a number: part of its name, above its place in order of arrival. */
#define PLACE_BITS 18
#define PLACE_MASK ((UINT64_C(1) << PLACE_BITS) - 1)
#define PREFIX_BITS 16

static_assert(sizeof(struct uds_record) == UDS_RECORD_BYTES, "records lie on the disk as they are");

/* The entries of a chapter's index pages. */
struct lists {
	struct delta_format format;
	uint32_t count;
	const uint64_t *entries;
	uint32_t first_entries[LISTS_MAX + 1];
	uint32_t bits[LISTS_MAX];
};

struct uds_record uds_record_make(const struct vdo_name *name, struct vdo_mapping mapping)
{
	struct uds_record record = {*name, {ADVICE_VERSION, mapping.state}};

	put_le64(record.advice + 2, mapping.pbn);
	return record;
}

struct vdo_mapping uds_record_mapping(const struct uds_record *record)
{
	uint64_t pbn = get_le64(record->advice + 2);

	if (record->advice[0] != ADVICE_VERSION || record->advice[1] > 0xf || pbn > VDO_PBN_MASK)
		return vdo_mapping_make(VDO_UNMAPPED, 0);
	return vdo_mapping_make(record->advice[1], pbn);
}

static unsigned list_number_bits(const struct uds_shape *shape)
{
	unsigned record_bits = uds_bit_length(shape->chapter_records - 1);

	assert(record_bits >= LIST_RECORDS_BITS && record_bits < 32);
	return record_bits - LIST_RECORDS_BITS;
}

static struct delta_format format_of(const struct uds_shape *shape)
{
	return (struct delta_format){uds_code_for(MEAN_DISTANCE),
				     uds_bit_length(shape->record_pages - 1)};
}

static uint32_t key_of(uint64_t entry)
{
	return entry >> PLACE_BITS & ((1U << KEY_BITS) - 1);
}

/*
 * Leaves one entry for each list and key, that of the newest record. So the kernel cannot find
 * about one name in a chapter, which spares this code its entries for collisions.
 */
static size_t choose_entries(const struct uds_shape *shape, struct uds_record *records,
			     uint64_t *entries)
{
	unsigned bits = KEY_BITS + list_number_bits(shape);
	size_t total = shape->chapter_records;
	size_t count = 0;

	for (size_t i = 0; i < total; i++) {
		uint64_t address = get_be64(records[i].name.bytes + 8) >> 16;

		entries[i] = (address & ((UINT64_C(1) << bits) - 1)) << PLACE_BITS | i;
	}
	sort_by_high_bits(entries, entries + total, total, PLACE_BITS, bits);
	for (size_t first = 0, last = 0; first < total; first = ++last) {
		const struct uds_record *newest;

		while (last + 1 < total && (entries[last + 1] ^ entries[first]) <= PLACE_MASK)
			last++;
		newest = &records[entries[last] & PLACE_MASK];
		for (size_t i = first; i < last; i++)
			if (vdo_name_equal(&records[entries[i] & PLACE_MASK].name, &newest->name))
				records[entries[i] & PLACE_MASK] = *newest;
		entries[count++] = entries[last];
	}
	return count;
}

static void measure_lists(struct lists *lists, size_t entry_count)
{
	uint32_t at = 0;

	for (uint32_t list = 0; list < lists->count; list++) {
		uint32_t last_key = 0;

		lists->first_entries[list] = at;
		for (; at < entry_count && lists->entries[at] >> (PLACE_BITS + KEY_BITS) == list;
		     at++) {
			uint32_t key = key_of(lists->entries[at]);

			lists->bits[list] += delta_entry_bits(&lists->format, key - last_key);
			last_key = key;
		}
		if (lists->bits[list] > LIST_BITS_MAX)
			lists->bits[list] = 0;
	}
	lists->first_entries[lists->count] = at;
}

/* Where the page says that its list of that number starts. After the last comes the first list. */
static uint64_t start_field(uint32_t list)
{
	return PAGE_HEADER_BITS + (uint64_t)list * START_BITS;
}

/* As many as fit, but each later page gets one too, and the last page gets all that are left. */
static uint32_t lists_for_page(const struct lists *lists, uint32_t first, uint32_t later_pages)
{
	uint32_t most = lists->count - first - later_pages;
	uint32_t count = 0;
	uint64_t bits = 0;

	if (!later_pages)
		return most;
	while (count < most &&
	       start_field(count + 2) + (bits += lists->bits[first + count]) <= PAGE_END_BITS)
		count++;
	return count;
}

static uint64_t put_list(const struct lists *lists, uint32_t list, uint8_t *page, uint64_t at)
{
	uint32_t last_key = 0;

	for (uint32_t i = lists->first_entries[list]; i < lists->first_entries[list + 1]; i++) {
		uint64_t entry = lists->entries[i];

		at = delta_entry_put(&lists->format, page, at,
				     (uint32_t)(entry & PLACE_MASK) / UDS_PAGE_RECORDS,
				     key_of(entry) - last_key);
		last_key = key_of(entry);
	}
	return at;
}

/* A list that does not fit stays empty, which only loses advice. */
static void put_lists(const struct lists *lists, uint32_t first, uint32_t count, uint8_t *page)
{
	uint64_t at = start_field(count + 1);

	put_le16(put_le16(page + PAGE_FIRST_LIST_OFFSET, (uint16_t)first), (uint16_t)count);
	for (uint32_t i = 0; i < count; i++) {
		bits_put(page, start_field(i), at, START_BITS);
		if (lists->bits[first + i] && at + lists->bits[first + i] <= PAGE_END_BITS)
			at = put_list(lists, first + i, page, at);
	}
	bits_put(page, start_field(count), at, START_BITS);
	memset(page + UDS_PAGE_BYTES - GUARD_BYTES, 0xff, GUARD_BYTES);
}

/* The children of node n are 2n + 1 and 2n + 2. Returns the first record that is not yet placed. */
static const uint64_t *put_tree(const struct uds_record *records, const uint64_t *order,
				size_t node, struct uds_record *page)
{
	if (node >= UDS_PAGE_RECORDS)
		return order;
	order = put_tree(records, order, 2 * node + 1, page);
	page[node] = records[*order & PLACE_MASK];
	return put_tree(records, order + 1, 2 * node + 2, page);
}

static bool comes_before(const struct uds_record *records, uint64_t a, uint64_t b)
{
	return (a ^ b) <= PLACE_MASK && memcmp(&records[a & PLACE_MASK].name,
					       &records[b & PLACE_MASK].name, VDO_NAME_BYTES) < 0;
}

static void put_record_page(const struct uds_record *records, uint64_t *order,
			    struct uds_record *page)
{
	for (size_t i = 0; i < UDS_PAGE_RECORDS; i++)
		order[i] = (uint64_t)get_be16(records[i].name.bytes) << PLACE_BITS | i;
	sort_by_high_bits(order, order + UDS_PAGE_RECORDS, UDS_PAGE_RECORDS, PLACE_BITS,
			  PREFIX_BITS);
	/* The few that share a prefix. */
	for (size_t i = 1; i < UDS_PAGE_RECORDS; i++) {
		uint64_t moving = order[i];
		size_t to = i;

		for (; to && comes_before(records, moving, order[to - 1]); to--)
			order[to] = order[to - 1];
		order[to] = moving;
	}
	put_tree(records, order, 0, page);
}

void uds_chapter_encode(const struct uds_shape *shape, uint64_t nonce, uint64_t number,
			struct uds_record *records, uint64_t *scratch, uint8_t *chapter)
{
	struct lists lists = {.format = format_of(shape),
			      .count = 1U << list_number_bits(shape),
			      .entries = scratch};
	uint32_t first = 0;

	assert(lists.count <= LISTS_MAX && shape->chapter_records <= PLACE_MASK + 1);
	measure_lists(&lists, choose_entries(shape, records, scratch));
	memset(chapter, 0, shape->index_pages * UDS_PAGE_BYTES);
	for (uint32_t i = 0; i < shape->index_pages; i++) {
		uint32_t count = lists_for_page(&lists, first, shape->index_pages - i - 1);
		uint8_t *page = chapter + i * UDS_PAGE_BYTES;

		put_le64(put_le64(page, nonce), number);
		put_lists(&lists, first, count, page);
		first += count;
	}
	for (size_t at = 0; at < shape->chapter_records; at += UDS_PAGE_RECORDS)
		put_record_page(records + at, scratch, uds_chapter_records(shape, chapter) + at);
}

void uds_chapter_set_nonce(uint8_t *chapter, uint64_t nonce)
{
	put_le64(chapter, nonce);
}

bool uds_chapter_number(const uint8_t *chapter, uint64_t nonce, uint64_t *number)
{
	*number = get_le64(chapter + PAGE_NUMBER_OFFSET);
	return get_le64(chapter) == nonce;
}

static bool list_is_sound(const struct uds_shape *shape, const struct delta_format *format,
			  const uint8_t *page, uint64_t start, uint64_t end)
{
	uint64_t at = start;

	if (end > PAGE_END_BITS || end - start > LIST_BITS_MAX)
		return false;
	while (at < end) {
		bool is_first = at == start;
		uint64_t distance;
		uint32_t value;

		at = delta_entry_get(format, page, at, end, &value, &distance);
		if (value >= shape->record_pages)
			return false;
		if (!distance && !is_first)
			at += 8 * VDO_NAME_BYTES; /* A collision, told apart by its whole name. */
	}
	return at == end;
}

static bool page_is_sound(const struct uds_shape *shape, const uint8_t *page, uint32_t count)
{
	struct delta_format format = format_of(shape);

	if (count > LISTS_MAX ||
	    bits_get(page, start_field(0), START_BITS) != start_field(count + 1) ||
	    ~get_le64(page + UDS_PAGE_BYTES - 8) >> 8)
		return false;
	for (uint32_t i = 0; i < count; i++)
		if (!list_is_sound(shape, &format, page, bits_get(page, start_field(i), START_BITS),
				   bits_get(page, start_field(i + 1), START_BITS)))
			return false;
	return true;
}

bool uds_chapter_is_sound(const struct uds_shape *shape, uint64_t nonce, uint64_t number,
			  const uint8_t *chapter)
{
	uint32_t next_list = 0;

	for (uint32_t i = 0; i < shape->index_pages; i++) {
		const uint8_t *page = chapter + i * UDS_PAGE_BYTES;
		uint32_t count = get_le16(page + PAGE_LIST_COUNT_OFFSET);
		uint64_t found;

		if (!uds_chapter_number(page, nonce, &found) || found != number ||
		    get_le16(page + PAGE_FIRST_LIST_OFFSET) != next_list ||
		    !page_is_sound(shape, page, count))
			return false;
		next_list += count;
	}
	return next_list == 1U << list_number_bits(shape);
}

uint16_t uds_chapter_last_list(const uint8_t *chapter, uint32_t index_page)
{
	const uint8_t *page = chapter + index_page * UDS_PAGE_BYTES;

	return (uint16_t)(get_le16(page + PAGE_FIRST_LIST_OFFSET) +
			  get_le16(page + PAGE_LIST_COUNT_OFFSET) - 1);
}
