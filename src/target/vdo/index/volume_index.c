/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * On the disk: a header; for each list, the oldest chapter that it may name; a second header; the
 * length of each list; the lists that are not empty, each with a small header; and an end mark.
 */
#include "target/vdo/index/volume_index.h"

#include <assert.h>
#include <stdlib.h>

#include "target/vdo/index/delta.h"
#include "target/vdo/index/sort.h"

#define HEADER_BYTES 40
#define LIST_HEADER_BYTES 8
#define LIST_ROOM_BYTES (LIST_HEADER_BYTES + 8 * KIB + 8)
#define BATCH_BYTES (256 * KIB)
#define CHAPTER_BITS 14
/*
 * The kernel's memory has room for about 270 entries a list, on average over any zone, and a list
 * has 65535 bits at most. Only names that a client made up go beyond these.
 */
#define ENTRIES_PER_LIST 260
#define ENTRIES_MAX 2048

struct writer {
	struct uds_region *region;
	struct delta_format format;
	uint64_t open_chapter;
	uint64_t offset_bytes, end_bytes; /* Of the batch, and of the room, in the region. */
	size_t batch_bytes;
	uint64_t entries;

	/* The list that is being built, at the end of the batch. */
	uint64_t list, list_bits, entries_allowed;
	uint32_t last_key;

	uint8_t batch[BATCH_BYTES + LIST_ROOM_BYTES]; /* Zeros, beyond what is filled. */
	struct name_entry segment[NAME_TABLE_SEGMENT_SLOTS];
	uint64_t sorted[2 * NAME_TABLE_SEGMENT_SLOTS];
	uint8_t lengths[]; /* Of all lists. */
};

static int write_batch(struct writer *writer, struct error *error)
{
	assert(writer->offset_bytes + writer->batch_bytes <= writer->end_bytes);
	if (uds_region_write(writer->region, writer->offset_bytes, writer->batch,
			     writer->batch_bytes, error))
		return -1;
	memset(writer->batch, 0, writer->batch_bytes);
	writer->offset_bytes += writer->batch_bytes;
	writer->batch_bytes = 0;
	return 0;
}

static int add_to_batch(struct writer *writer, size_t bytes, struct error *error)
{
	writer->batch_bytes += bytes;
	return writer->batch_bytes < BATCH_BYTES ? 0 : write_batch(writer, error);
}

static int finish_list(struct writer *writer, struct error *error)
{
	uint16_t bytes = (uint16_t)((writer->list_bits + 7) / 8);
	uint8_t *to = writer->batch + writer->batch_bytes;

	if (!bytes)
		return 0;
	put_le16(writer->lengths + writer->list * sizeof(uint16_t), (uint16_t)writer->list_bits);
	to[0] = 'm';
	put_le32(put_le16(to + 2, bytes), (uint32_t)writer->list);
	writer->list_bits = 0;
	writer->last_key = 0;
	return add_to_batch(writer, LIST_HEADER_BYTES + bytes, error);
}

static int add_entry(struct writer *writer, uint64_t full_key, uint32_t chapter,
		     struct error *error)
{
	uint64_t list = full_key >> UDS_VOLUME_KEY_BITS;
	uint32_t key = full_key & ((1U << UDS_VOLUME_KEY_BITS) - 1);

	if (list != writer->list) {
		if (finish_list(writer, error))
			return -1;
		writer->entries_allowed =
			min_u64(writer->entries_allowed + (list - writer->list) * ENTRIES_PER_LIST,
				ENTRIES_MAX);
		writer->list = list;
	}
	if (!writer->entries_allowed)
		return 0;
	writer->entries_allowed--;
	writer->entries++;
	writer->list_bits = delta_entry_put(&writer->format,
					    writer->batch + writer->batch_bytes + LIST_HEADER_BYTES,
					    writer->list_bits, chapter, key - writer->last_key);
	writer->last_key = key;
	return 0;
}

/* Leaves out the names whose chapters have left the ring. */
static int add_segment(struct writer *writer, const struct name_table *table, uint64_t table_key,
		       uint64_t *next_key, struct error *error)
{
	uint64_t open = writer->open_chapter;
	uint64_t oldest_age = open - uds_oldest_chapter(&writer->region->identity.shape, open);
	uint64_t first_key = *next_key;
	size_t total = name_table_read(table, next_key, writer->segment);
	size_t count = 0;

	for (const struct name_entry *entry = writer->segment; total--; entry++)
		if ((uint16_t)(open - entry->chapter) <= oldest_age)
			writer->sorted[count++] =
				(entry->key - first_key) << CHAPTER_BITS |
				(entry->chapter & ((1U << writer->format.value_bits) - 1));
	sort_by_high_bits(writer->sorted, writer->sorted + count, count, CHAPTER_BITS,
			  uds_bit_length(*next_key - first_key - 1));
	for (size_t i = 0; i < count; i++)
		if (add_entry(writer, table_key + first_key + (writer->sorted[i] >> CHAPTER_BITS),
			      writer->sorted[i] & ((1U << CHAPTER_BITS) - 1), error))
			return -1;
	return 0;
}

static int write_lists(struct writer *writer, struct name_table *const *tables,
		       unsigned table_count, struct error *error)
{
	uint64_t table_keys = uds_volume_keys(&writer->region->identity.shape) / table_count;

	for (unsigned i = 0; i < table_count; i++)
		for (uint64_t key = 0; key < table_keys;)
			if (add_segment(writer, tables[i], i * table_keys, &key, error))
				return -1;
	if (finish_list(writer, error))
		return -1;
	writer->batch[writer->batch_bytes] = 'z';
	writer->batch_bytes += LIST_HEADER_BYTES;
	return write_batch(writer, error);
}

static int write_headers(struct writer *writer, struct error *error)
{
	const struct uds_identity *identity = &writer->region->identity;
	uint64_t oldest = uds_oldest_chapter(&identity->shape, writer->open_chapter);
	uint32_t lists = (uint32_t)identity->shape.volume_lists;
	uint8_t *to = put_le64(mempcpy(writer->batch, "MI5-0005", 8), identity->nonce);

	put_le32(put_le32(put_le64(put_le64(to, oldest), writer->open_chapter), 0), lists);
	writer->batch_bytes = HEADER_BYTES;
	for (uint32_t list = 0; list < lists; list++) {
		put_le64(writer->batch + writer->batch_bytes, oldest);
		if (add_to_batch(writer, sizeof(uint64_t), error))
			return -1;
	}
	/* Zone 0 of 1, with all the lists, and no collisions. */
	to = put_le32(put_le32(mempcpy(writer->batch + writer->batch_bytes, "DI-00002", 8), 0), 1);
	put_le64(put_le64(put_le32(put_le32(to, 0), lists), writer->entries), 0);
	writer->batch_bytes += HEADER_BYTES;
	if (write_batch(writer, error))
		return -1;
	return uds_region_write(writer->region, writer->offset_bytes, writer->lengths,
				lists * sizeof(uint16_t), error);
}

int uds_volume_index_write(struct uds_region *region, unsigned save, uint64_t open_chapter,
			   struct name_table *const *tables, unsigned table_count,
			   struct error *error)
{
	const struct uds_shape *shape = &region->identity.shape;
	struct writer *writer = calloc(1, sizeof(*writer) + shape->volume_lists * sizeof(uint16_t));
	uint64_t start_bytes = uds_volume_index_block(shape, save) * VDO_BLOCK_BYTES;
	int status;

	assert(shape->chapters <= 1U << CHAPTER_BITS);
	if (!writer)
		return error_no_memory(error);
	writer->region = region;
	writer->format =
		(struct delta_format){shape->volume_code, uds_bit_length(shape->chapters - 1)};
	writer->open_chapter = open_chapter;
	writer->entries_allowed = ENTRIES_MAX;
	writer->end_bytes = start_bytes + shape->volume_index_blocks * VDO_BLOCK_BYTES;
	/* The lists come first, since what stands before them counts them. */
	writer->offset_bytes = start_bytes + 2 * HEADER_BYTES +
			       shape->volume_lists * (sizeof(uint64_t) + sizeof(uint16_t));
	status = write_lists(writer, tables, table_count, error);
	writer->offset_bytes = start_bytes;
	if (!status)
		status = write_headers(writer, error);
	free(writer);
	return status;
}
