/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/index/table.h"

#include <assert.h>
#include <stdlib.h>

#define SLOTS NAME_TABLE_SEGMENT_SLOTS
#define FULL_COUNT (SLOTS / 8 * 7)
#define AGE_CLASSES 256

struct __attribute__((packed, aligned(4))) slot {
	uint64_t key : NAME_TABLE_KEY_BITS;
	uint64_t chapter : 16;
	uint64_t state : 4; /* VDO_UNMAPPED: the slot is free. */
	uint64_t pbn_high : 4;
	uint32_t pbn_low;
};

static_assert(sizeof(struct slot[SLOTS]) == NAME_TABLE_SEGMENT_BYTES, "the stated bound");

/* Open addressing with linear probing. */
struct name_segment {
	uint32_t first_cell, end_cell;
	uint32_t count;
	struct slot slots[SLOTS];
};

struct name_table {
	uint64_t cell_keys; /* A cell is the smallest range that gets a segment to itself. */
	uint32_t cell_count;
	struct name_segment *cells[];
};

static struct name_segment *add_segment(struct name_table *table, uint32_t first_cell,
					uint32_t end_cell)
{
	struct name_segment *segment = calloc(1, sizeof(*segment));

	assert(first_cell < end_cell);
	if (!segment)
		return NULL;
	segment->first_cell = first_cell;
	segment->end_cell = end_cell;
	for (uint32_t cell = first_cell; cell < end_cell; cell++)
		table->cells[cell] = segment;
	return segment;
}

struct name_table *name_table_create(uint64_t key_limit, uint32_t segments_max)
{
	struct name_table *table =
		malloc(sizeof(*table) + segments_max * sizeof(struct name_segment *));

	assert(segments_max && key_limit <= UINT64_C(1) << NAME_TABLE_KEY_BITS);
	if (!table)
		return NULL;
	table->cell_keys = (key_limit + segments_max - 1) / segments_max;
	table->cell_count = segments_max;
	if (add_segment(table, 0, segments_max))
		return table;
	free(table);
	return NULL;
}

void name_table_destroy(struct name_table *table)
{
	for (uint32_t cell = 0; table && cell < table->cell_count;) {
		struct name_segment *segment = table->cells[cell];

		cell = segment->end_cell;
		free(segment);
	}
	free(table);
}

static struct name_segment *segment_of(const struct name_table *table, uint64_t key)
{
	return table->cells[key / table->cell_keys];
}

/* The key's slot, or the free one where it belongs. */
static struct slot *find_slot(struct name_segment *segment, uint64_t key)
{
	size_t at = key % SLOTS;

	while (segment->slots[at].state != VDO_UNMAPPED && segment->slots[at].key != key)
		at = (at + 1) % SLOTS;
	return &segment->slots[at];
}

static struct name_entry entry_of(const struct slot *slot)
{
	return (struct name_entry){
		.key = slot->key,
		.mapping = vdo_mapping_make(slot->state,
					    (uint64_t)slot->pbn_high << 32 | slot->pbn_low),
		.chapter = slot->chapter,
	};
}

void name_table_prefetch(const struct name_table *table, uint64_t key)
{
	const char *slot = (const char *)&segment_of(table, key)->slots[key % SLOTS];

	__builtin_prefetch(slot);
	__builtin_prefetch(slot + CACHE_LINE_BYTES);
}

struct name_entry name_table_get(const struct name_table *table, uint64_t key)
{
	return entry_of(find_slot(segment_of(table, key), key));
}

static void place(struct name_segment *segment, struct slot slot)
{
	struct slot *to = find_slot(segment, slot.key);

	segment->count += to->state == VDO_UNMAPPED;
	*to = slot;
}

/* Leaves the segment empty. */
static size_t take_all(struct name_segment *segment, struct slot taken[SLOTS])
{
	size_t count = 0;

	for (size_t at = 0; at < SLOTS; at++) {
		taken[count] = segment->slots[at];
		count += segment->slots[at].state != VDO_UNMAPPED;
	}
	memset(segment->slots, 0, sizeof(segment->slots));
	segment->count = 0;
	return count;
}

static bool split(struct name_table *table, struct name_segment *segment)
{
	uint32_t middle_cell = (segment->first_cell + segment->end_cell) / 2;
	struct slot taken[SLOTS];
	struct name_segment *upper;
	size_t count;

	if (middle_cell == segment->first_cell)
		return false;
	upper = add_segment(table, middle_cell, segment->end_cell);
	if (!upper)
		return false;
	segment->end_cell = middle_cell;
	count = take_all(segment, taken);
	for (size_t i = 0; i < count; i++)
		place(taken[i].key < middle_cell * table->cell_keys ? segment : upper, taken[i]);
	return true;
}

static unsigned age_of(struct slot slot, uint16_t chapter)
{
	return (uint16_t)(chapter - slot.chapter);
}

static void forget_oldest(struct name_segment *segment, uint16_t chapter)
{
	struct slot taken[SLOTS];
	size_t count = take_all(segment, taken);
	unsigned places[AGE_CLASSES] = {0};
	unsigned room = NAME_TABLE_SEGMENT_NAMES;
	unsigned shift = 0;

	for (size_t i = 0; i < count; i++)
		while (age_of(taken[i], chapter) >> shift >= AGE_CLASSES)
			shift++;
	for (size_t i = 0; i < count; i++)
		places[age_of(taken[i], chapter) >> shift]++;
	for (size_t age = 0; age < AGE_CLASSES; age++) {
		places[age] = (unsigned)min_u64(places[age], room);
		room -= places[age];
	}
	for (size_t i = 0; i < count; i++) {
		/* An odd stride thins the last class evenly, which keeps the probes short. */
		struct slot slot = taken[i * 1021 % count];
		unsigned *left = &places[age_of(slot, chapter) >> shift];

		if (*left) {
			--*left;
			place(segment, slot);
		}
	}
}

void name_table_put(struct name_table *table, struct name_entry entry)
{
	uint64_t pbn = entry.mapping.pbn;
	struct name_segment *segment;

	while ((segment = segment_of(table, entry.key))->count == FULL_COUNT)
		if (!split(table, segment))
			forget_oldest(segment, entry.chapter);
	place(segment, (struct slot){
			       .key = entry.key & ((UINT64_C(1) << NAME_TABLE_KEY_BITS) - 1),
			       .chapter = entry.chapter,
			       .state = entry.mapping.state,
			       .pbn_high = pbn >> 32 & 0xfU,
			       .pbn_low = (uint32_t)pbn,
		       });
}

size_t name_table_read(const struct name_table *table, uint64_t *next_key,
		       struct name_entry entries[NAME_TABLE_SEGMENT_SLOTS])
{
	const struct name_segment *segment = segment_of(table, *next_key);
	size_t count = 0;

	for (size_t at = 0; at < SLOTS; at++)
		if (segment->slots[at].state != VDO_UNMAPPED)
			entries[count++] = entry_of(&segment->slots[at]);
	*next_key = segment->end_cell * table->cell_keys;
	return count;
}
