/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/index/save.h"

#include <time.h>

#include "target/vdo/index/volume_index.h"

#define OPEN_CHAPTER_MAGIC "ALBOC02.00"
#define OPEN_CHAPTER_MAGIC_BYTES (sizeof(OPEN_CHAPTER_MAGIC) - 1)
#define OPEN_CHAPTER_HEADER_BYTES (OPEN_CHAPTER_MAGIC_BYTES + sizeof(uint32_t))
#define PAGE_MAP_MAGIC "ALBIPM02"

/* The kernel takes the later of the two, and never falls back on the other. */
static int find_latest(struct uds_region *region, struct uds_save_header *latest,
		       struct error *error)
{
	const struct uds_identity *identity = &region->identity;

	for (unsigned save = 0; save < UDS_SAVES; save++) {
		struct uds_save_header header;

		if (uds_region_read(region,
				    uds_save_block(&identity->shape, save) * VDO_BLOCK_BYTES,
				    region->chapter, VDO_BLOCK_BYTES, error))
			return -1;
		region->saved[save] =
			uds_save_header_decode(identity, save, region->chapter, &header);
		if (region->saved[save] && header.time_ms > latest->time_ms) {
			*latest = header;
			region->latest_save = save;
			region->latest_time_ms = header.time_ms;
		}
	}
	return 0;
}

int uds_save_read(struct uds_region *region, struct uds_open_chapter *open, struct error *error)
{
	uint32_t capacity = region->identity.shape.chapter_records;
	uint8_t start[OPEN_CHAPTER_HEADER_BYTES];
	struct uds_save_header latest = {0};
	uint64_t offset_bytes;

	*open = (struct uds_open_chapter){0};
	if (find_latest(region, &latest, error))
		return -1;
	if (!latest.time_ms)
		return 0;
	offset_bytes = latest.open_chapter_block * VDO_BLOCK_BYTES;
	if (uds_region_read(region, offset_bytes, start, sizeof(start), error))
		return -1;
	/* The kernel zeroes this when it closes a chapter. */
	if (memcmp(start, OPEN_CHAPTER_MAGIC, OPEN_CHAPTER_MAGIC_BYTES) != 0)
		return 0;
	*open = (struct uds_open_chapter){
		.number = latest.open_chapter,
		.records = (const struct uds_record *)region->chapter,
		.count =
			(uint32_t)min_u64(get_le32(start + OPEN_CHAPTER_MAGIC_BYTES), capacity - 1),
	};
	return uds_region_read(region, offset_bytes + sizeof(start), region->chapter,
			       open->count * UDS_RECORD_BYTES, error);
}

/* Writes from the start of region->chapter up to end, padded to whole blocks. */
static int write_part(struct uds_region *region, uint64_t block, uint8_t *end, struct error *error)
{
	uint64_t bytes = (uint64_t)(end - region->chapter);

	memset(end, 0, round_up(bytes, VDO_BLOCK_BYTES) - bytes);
	return uds_region_write(region, block * VDO_BLOCK_BYTES, region->chapter,
				round_up(bytes, VDO_BLOCK_BYTES), error);
}

static int write_page_map(struct uds_region *region, unsigned save, uint64_t open_chapter,
			  struct error *error)
{
	const struct uds_shape *shape = &region->identity.shape;
	uint8_t *to = mempcpy(region->chapter, PAGE_MAP_MAGIC, sizeof(PAGE_MAP_MAGIC) - 1);

	to = put_le64(to, open_chapter ? open_chapter - 1 : 0);
	to = mempcpy(to, region->page_map, uds_page_map_bytes(shape));
	return write_part(region, uds_page_map_block(shape, save), to, error);
}

static int write_open_chapter(struct uds_region *region, unsigned save,
			      const struct uds_open_chapter *open, struct error *error)
{
	uint8_t *to = mempcpy(region->chapter, OPEN_CHAPTER_MAGIC, OPEN_CHAPTER_MAGIC_BYTES);

	to = mempcpy(put_le32(to, open->count), open->records, open->count * UDS_RECORD_BYTES);
	return write_part(region, uds_open_chapter_block(&region->identity.shape, save), to, error);
}

static int write_header(struct uds_region *region, unsigned save, uint64_t open_chapter,
			struct error *error)
{
	struct timespec now;
	uint64_t time_ms;

	clock_gettime(CLOCK_REALTIME, &now);
	time_ms = (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / NS_PER_MS;
	uds_save_header_encode(&region->identity, save,
			       max_u64(time_ms, region->latest_time_ms + 1), open_chapter,
			       region->chapter);
	return write_part(region, uds_save_block(&region->identity.shape, save),
			  region->chapter + VDO_BLOCK_BYTES, error);
}

int uds_save_write(struct uds_region *region, const struct uds_open_chapter *open,
		   struct name_table *const *tables, unsigned table_count, struct error *error)
{
	unsigned save = region->saved[region->latest_save] ? 1 - region->latest_save : 0;

	if (uds_region_unsave(region, save, error) ||
	    (region->unsaving && uds_region_flush(region, error)))
		return -1;
	if (write_page_map(region, save, open->number, error) ||
	    uds_volume_index_write(region, save, open->number, tables, table_count, error) ||
	    write_open_chapter(region, save, open, error) || uds_region_flush(region, error))
		return -1;
	if (write_header(region, save, open->number, error) || uds_region_flush(region, error))
		return -1;
	/* This spares the next save a flush. */
	return uds_region_unsave(region, 1 - save, error);
}
