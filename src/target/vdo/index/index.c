/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Lookups use only the tables in memory. The chapters on the disk are a log to refill them. */
#include "target/vdo/index/index.h"

#include <inttypes.h>
#include <stdlib.h>

#include "target/vdo/format/fragment.h"
#include "target/vdo/index/log.h"
#include "target/vdo/index/save.h"
#include "target/vdo/index/volume_index.h"

/* The tables may take this many times the engine's memory: by default, a whole usual index. */
#define MEMORY_FACTOR 4
/* A dense index of 16 GiB, or a sparse one of 1. A table has no more bits for keys or dates. */
#define CHAPTERS_MAX 16384
#define USUAL_MEMORY (-256)
#define PREFETCH_RECORDS 8

/* Constant once open, but for what the tables and the log hold. */
struct vdo_index {
	struct vdo_disk disk;
	struct uds_shape shape;
	uint64_t shard_keys;
	uint64_t names_max; /* That the tables are sure to hold. */
	struct name_table *tables[VDO_INDEX_SHARDS];
	struct uds_region *region; /* NULL if names last only until the index is closed. */
	struct uds_log *log;

	/* How far the log had come when the disk last held all of it. */
	bool was_saved;
	uint64_t saved_chapter;
	uint32_t saved_count;
};

/* Where a name belongs. */
struct index_place {
	struct name_table *table;
	uint64_t key;
};

unsigned vdo_index_shard(const struct vdo_index *index, const struct vdo_name *name)
{
	return get_be64(name->bytes) / index->shard_keys % VDO_INDEX_SHARDS;
}

static struct index_place place_of(const struct vdo_index *index, const struct vdo_name *name)
{
	return (struct index_place){index->tables[vdo_index_shard(index, name)],
				    get_be64(name->bytes) % index->shard_keys};
}

void vdo_index_prefetch(const struct vdo_index *index, const struct vdo_name *name)
{
	struct index_place place = place_of(index, name);

	name_table_prefetch(place.table, place.key);
}

struct vdo_mapping vdo_index_lookup(const struct vdo_index *index, const struct vdo_name *name)
{
	struct index_place place = place_of(index, name);

	return name_table_get(place.table, place.key).mapping;
}

void vdo_index_record(struct vdo_index *index, const struct vdo_name *name,
		      struct vdo_mapping mapping)
{
	struct index_place place = place_of(index, name);
	struct name_entry entry = name_table_get(place.table, place.key);
	struct uds_record record;

	if (vdo_mapping_equal(entry.mapping, mapping) &&
	    entry.chapter == (uint16_t)uds_log_open_chapter(index->log))
		return;
	record = uds_record_make(name, mapping);
	name_table_put(place.table,
		       (struct name_entry){place.key, mapping,
					   (uint16_t)uds_log_append(index->log, &record)});
}

static bool is_advice(const struct vdo_index *index, struct vdo_mapping mapping)
{
	return mapping.pbn && vdo_is_valid_mapping(&index->disk.super, mapping);
}

static void load_records(struct vdo_index *index, const struct uds_record *records, size_t count,
			 uint64_t chapter)
{
	for (size_t i = 0; i < count; i++) {
		struct vdo_mapping mapping = uds_record_mapping(&records[i]);
		struct index_place place = place_of(index, &records[i].name);

		if (i + PREFETCH_RECORDS < count)
			vdo_index_prefetch(index, &records[i + PREFETCH_RECORDS].name);
		if (is_advice(index, mapping))
			name_table_put(place.table,
				       (struct name_entry){place.key, mapping, (uint16_t)chapter});
	}
}

/* The kernel would give up the whole index for one bad chapter amid good ones. */
static int mend_chapter(struct vdo_index *index, uint64_t number, struct uds_record *spare,
			struct error *error)
{
	struct uds_region *region = index->region;

	index->was_saved = false;
	memcpy(spare, uds_chapter_records(&index->shape, region->chapter),
	       index->shape.chapter_records * UDS_RECORD_BYTES);
	if (uds_region_write_chapter(region, number, spare, error) ||
	    uds_region_flush(region, error))
		return -1;
	return uds_region_seal_chapter(region, number, error);
}

static bool is_writable(const struct vdo_index *index)
{
	return !index->shape.sparse_chapters;
}

static uint64_t first_chapter_to_load(const struct vdo_index *index, uint64_t open_chapter)
{
	uint64_t oldest = uds_oldest_chapter(&index->shape, open_chapter);
	uint64_t most = index->names_max / index->shape.chapter_records + 1;

	return open_chapter - min_u64(open_chapter - oldest, most);
}

static int load_chapters(struct vdo_index *index, uint64_t open_chapter, struct uds_record *spare,
			 struct error *error)
{
	const struct uds_record *records =
		uds_chapter_records(&index->shape, index->region->chapter);
	bool any_sound = false;

	for (uint64_t number = first_chapter_to_load(index, open_chapter); number < open_chapter;
	     number++) {
		bool sound;

		if (uds_region_read_chapter(index->region, number, &sound, error))
			return -1;
		any_sound = any_sound || sound;
		if (any_sound && !sound && is_writable(index) &&
		    mend_chapter(index, number, spare, error))
			return -1;
		if (any_sound)
			load_records(index, records, index->shape.chapter_records, number);
	}
	return 0;
}

/* Fills the tables, and gives the open chapter. Its records are in kept, which has room for two. */
static int load(struct vdo_index *index, struct uds_open_chapter *open, struct uds_record *kept,
		struct error *error)
{
	struct uds_region *region = index->region;
	enum uds_header_kind kind;

	if (uds_region_read_header(region, &kind, error))
		return -1;
	if (kind == UDS_HEADER_UNUSUAL)
		return error_set(error, ERROR_UNSUPPORTED, "the index of %s has an unknown layout",
				 region->device->name);
	if (kind == UDS_HEADER_ABSENT) {
		index->was_saved = true;
		return is_writable(index) ? uds_region_write_header(region, error) : 0;
	}
	if (uds_save_read(region, open, error))
		return -1;
	index->was_saved = open->records;
	if (open->records)
		memcpy(kept, open->records, open->count * UDS_RECORD_BYTES);
	else if (uds_region_find_open_chapter(region, &open->number, error))
		return -1;
	if (load_chapters(index, open->number, kept + index->shape.chapter_records, error))
		return -1;
	load_records(index, kept, open->count, open->number);
	return 0;
}

static void give_up_region(struct vdo_index *index, const struct error *why)
{
	engine_warn(index->disk.device->engine,
		    "%s; what is written now is deduplicated, but later runs and the kernel cannot "
		    "deduplicate against it",
		    why->message);
	uds_region_destroy(index->region);
	index->region = NULL;
}

static int start_log(struct vdo_index *index, const struct uds_open_chapter *open,
		     const struct uds_record *records, struct error *error)
{
	index->log =
		uds_log_start(index->region, index->shape.chapter_records, open->number, error);
	if (!index->log)
		return -1;
	for (uint32_t i = 0; i < open->count; i++)
		uds_log_append(index->log, &records[i]);
	index->saved_chapter = open->number;
	index->saved_count = open->count;
	return 0;
}

static uint64_t names_wanted(const struct vdo_index *index)
{
	return min_u64((uint64_t)index->shape.chapters * index->shape.chapter_records,
		       vdo_data_blocks(&index->disk.super) * VDO_FRAGMENTS_MAX);
}

static uint64_t segments_for(uint64_t names)
{
	return names / VDO_INDEX_SHARDS / NAME_TABLE_SEGMENT_NAMES + 1;
}

static void warn_of_memory(const struct vdo_index *index, uint64_t open_chapter)
{
	uint64_t bytes = segments_for(names_wanted(index)) * VDO_INDEX_SHARDS *
			 NAME_TABLE_SEGMENT_BYTES / MEMORY_FACTOR;

	if (index->names_max < names_wanted(index) &&
	    first_chapter_to_load(index, open_chapter) >
		    uds_oldest_chapter(&index->shape, open_chapter))
		engine_warn(index->disk.device->engine,
			    "only the newest %" PRIu64
			    " names in the index of %s fit in memory, so "
			    "older data is no longer deduplicated against; --memory %" PRIu64
			    "M would hold them all",
			    index->names_max, index->disk.device->name, bytes / MIB + 1);
}

static int open_region(struct vdo_index *index, struct error *error)
{
	const struct uds_identity identity = {.shape = index->shape,
					      .first_block = index->disk.geometry.index_pbn,
					      .volume_nonce = index->disk.geometry.nonce};
	struct uds_record *kept = malloc(2 * UDS_RECORD_BYTES * index->shape.chapter_records);
	struct uds_open_chapter open = {0};
	struct error trouble;
	int status;

	index->region = uds_region_create(index->disk.device, &identity);
	if (!kept || !index->region) {
		free(kept);
		return error_no_memory(error);
	}
	if (load(index, &open, kept, &trouble)) {
		open.count = 0;
		give_up_region(index, &trouble);
	} else if (!is_writable(index)) {
		error_format(&trouble, ERROR_UNSUPPORTED,
			     "the index of %s is sparse, so it is read but not written",
			     index->disk.device->name);
		give_up_region(index, &trouble);
	}
	warn_of_memory(index, open.number);
	status = start_log(index, &open, kept, error);
	free(kept);
	return status;
}

static int create_tables(struct vdo_index *index, struct error *error)
{
	uint64_t memory_bytes = index->disk.device->engine->options.memory_bytes;
	uint64_t segments = min_u64(segments_for(names_wanted(index)),
				    memory_bytes / (VDO_INDEX_SHARDS / MEMORY_FACTOR) /
					    NAME_TABLE_SEGMENT_BYTES);

	index->shard_keys = uds_volume_keys(&index->shape) / VDO_INDEX_SHARDS;
	index->names_max = segments * NAME_TABLE_SEGMENT_NAMES * VDO_INDEX_SHARDS;
	for (unsigned shard = 0; shard < VDO_INDEX_SHARDS; shard++) {
		index->tables[shard] = name_table_create(index->shard_keys, (uint32_t)segments);
		if (!index->tables[shard])
			return error_no_memory(error);
	}
	return 0;
}

static void destroy(struct vdo_index *index)
{
	uds_log_destroy(index->log);
	uds_region_destroy(index->region);
	for (unsigned shard = 0; shard < VDO_INDEX_SHARDS; shard++)
		name_table_destroy(index->tables[shard]);
	free(index);
}

/* If there is an obstacle, the disk's index is left alone. */
static struct vdo_index *open_index(const struct vdo_disk *disk, const struct uds_shape *shape,
				    const struct error *obstacle, struct error *error)
{
	struct vdo_index *index = calloc(1, sizeof(*index));

	if (!index) {
		error_no_memory(error);
		return NULL;
	}
	index->disk = *disk;
	index->shape = *shape;
	if (obstacle)
		give_up_region(index, obstacle);
	if (create_tables(index, error) ||
	    (obstacle ? start_log(index, &(struct uds_open_chapter){0}, NULL, error)
		      : open_region(index, error))) {
		destroy(index);
		return NULL;
	}
	return index;
}

struct vdo_index *vdo_index_open_shaped(const struct vdo_disk *disk, const struct uds_shape *shape,
					struct error *error)
{
	return open_index(disk, shape, NULL, error);
}

static const char *find_obstacle(const struct vdo_geometry *geometry, struct uds_shape *shape)
{
	uint64_t blocks = geometry->super_pbn - geometry->index_pbn;

	if (!blocks)
		return "has no index";
	if (geometry->bias_blocks ||
	    !uds_shape_of_memory(geometry->index_memory, geometry->index_sparse, shape))
		return "has an index of an old or unknown kind, which is left alone";
	if (!geometry->index_pbn || blocks < shape->blocks)
		return "has no room for its index";
	if (shape->chapters > CHAPTERS_MAX)
		return "has an index above 16 GiB, or a sparse one above 1 GiB, which is left "
		       "alone";
	return NULL;
}

struct vdo_index *vdo_index_open(const struct vdo_disk *disk, struct error *error)
{
	struct uds_shape shape;
	const char *obstacle = find_obstacle(&disk->geometry, &shape);
	struct error why;

	if (!obstacle)
		return vdo_index_open_shaped(disk, &shape, error);
	error_format(&why, ERROR_UNSUPPORTED, "%s %s", disk->device->name, obstacle);
	uds_shape_of_memory(USUAL_MEMORY, false, &shape);
	return open_index(disk, &shape, &why, error);
}

static void save(struct vdo_index *index)
{
	struct uds_open_chapter open = {.number = uds_log_open_chapter(index->log)};
	struct error error;

	open.records = uds_log_records(index->log, &open.count);
	if (index->was_saved && open.number == index->saved_chapter &&
	    open.count == index->saved_count)
		return;
	if (uds_save_write(index->region, &open, index->tables, VDO_INDEX_SHARDS, &error))
		engine_warn(index->disk.device->engine,
			    "%s; later runs cannot deduplicate against the newest data",
			    error.message);
}

void vdo_index_close(struct vdo_index *index)
{
	if (!index)
		return;
	if (uds_log_stop(index->log))
		save(index);
	destroy(index);
}
