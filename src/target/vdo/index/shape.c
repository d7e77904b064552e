/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The kernel refuses an index whose regions differ from what it works out, so this is exact. */
#include "target/vdo/index/shape.h"

#define LIST_RECORDS 256
#define CHAPTERS_PER_GIB 1024U
#define SPARSE_FACTOR 10

static uint64_t blocks_for(uint64_t bytes)
{
	return round_up(bytes, VDO_BLOCK_BYTES) / VDO_BLOCK_BYTES;
}

struct uds_code uds_code_for(uint64_t mean_distance)
{
	/* The mean times the natural logarithm of 2, rounded. */
	uint32_t step = (uint32_t)((836158 * mean_distance + 603160) / 1206321);
	unsigned bits = uds_bit_length(step + 1);

	return (struct uds_code){.step = step, .small = (1U << bits) - step, .bits = bits};
}

/* The kernel allows for some chapters that have expired but still take up room. */
static uint64_t with_expired(uint64_t chapters)
{
	return chapters + max_u64(chapters / 256, 2);
}

static struct uds_code volume_code(uint64_t records, uint64_t chapters)
{
	uint64_t lists = records * chapters / LIST_RECORDS;

	return uds_code_for((lists << UDS_VOLUME_KEY_BITS) / (records * with_expired(chapters)));
}

static uint64_t volume_index_bytes(uint64_t records, uint64_t chapters)
{
	uint64_t entry_bits =
		uds_bit_length(chapters - 1) + volume_code(records, chapters).bits + 1;
	uint64_t list_bytes = (records * entry_bits + records / 2) * with_expired(chapters) / 8;

	return 80 + 17 * (records * chapters / LIST_RECORDS) +
	       round_up(list_bytes * 106 / 100, 64 * KIB);
}

struct uds_shape uds_shape_make(uint32_t record_pages, uint32_t index_pages, uint32_t chapters,
				bool sparse)
{
	uint32_t records = record_pages * UDS_PAGE_RECORDS;
	uint32_t samples = records / UDS_SPARSE_SAMPLE_RATE;
	uint32_t dense_chapters = sparse ? chapters / 20 : chapters;
	uint64_t index_bytes =
		sparse ? 12 + volume_index_bytes(samples, chapters) +
				 volume_index_bytes(records - samples, dense_chapters)
		       : volume_index_bytes(records, chapters);
	struct uds_shape shape = {
		.record_pages = record_pages,
		.index_pages = index_pages,
		.chapters = chapters,
		.sparse_chapters = chapters - dense_chapters,
		.chapter_records = records,
		.volume_lists = (uint64_t)records * chapters / LIST_RECORDS,
		.volume_code = volume_code(records, chapters),
		.ring_blocks =
			UDS_PAGE_BLOCKS * (1 + (uint64_t)chapters * (index_pages + record_pages)),
		.page_map_blocks = blocks_for(16 + 2 * (uint64_t)chapters * (index_pages - 1)),
		.volume_index_blocks = blocks_for(index_bytes + 8) + 16,
		.open_chapter_blocks = blocks_for(14 + UDS_RECORD_BYTES * records),
	};

	shape.save_blocks =
		1 + shape.page_map_blocks + shape.volume_index_blocks + shape.open_chapter_blocks;
	shape.blocks = uds_save_block(&shape, UDS_SAVES) + 1;
	return shape;
}

bool uds_shape_of_memory(int32_t memory, bool sparse, struct uds_shape *shape)
{
	/* By the quarters of a GiB. Beyond that there are more chapters, not larger ones. */
	static const uint32_t index_pages[] = {6, 13, 20, 26};
	uint32_t chapters = CHAPTERS_PER_GIB * (sparse ? SPARSE_FACTOR : 1);
	uint32_t quarters = 4;

	if (memory == -256 || memory == -512 || memory == -768)
		quarters = (uint32_t)(memory / -256);
	else if (memory >= 1 && memory <= UDS_MEMORY_GIB_MAX)
		chapters *= (uint32_t)memory;
	else
		return false;
	*shape = uds_shape_make(64 * quarters, index_pages[quarters - 1], chapters, sparse);
	return true;
}
