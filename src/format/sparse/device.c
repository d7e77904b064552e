/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The disk in a sparse image, as a fan-out over its files and a device that makes patterns. */
#include "block/fan_out.h"
#include "format/sparse/map.h"
#include "util/bytes.h"

/* That device has a stretch of this size for each pattern of 32 bits. */
#define STRETCH_BYTES GIB
#define PATTERN_BYTES 4

struct sparse_disk {
	const struct sparse_map *map;
	struct device *patterns;
};

static void patterns_submit(struct device *device, struct request *request)
{
	const uint32_t pattern = (uint32_t)(request->offset_bytes / STRETCH_BYTES);
	const uint64_t length_bytes = request->op == REQUEST_READ ? request->length_bytes : 0;
	uint8_t *data = request->data;
	uint64_t done_bytes = 0;

	for (; done_bytes < min_u64(PATTERN_BYTES, length_bytes); done_bytes++)
		data[done_bytes] = (uint8_t)(pattern >> (request->offset_bytes + done_bytes) %
								PATTERN_BYTES * 8);
	for (; done_bytes < length_bytes; done_bytes *= 2)
		memcpy(data + done_bytes, data, min_u64(done_bytes, length_bytes - done_bytes));
	request->extent = (struct extent){.length_bytes = request->length_bytes};
	request_complete(request, 0);
}

/* The first run that ends after the offset, or NULL. */
static const struct sparse_run *find_run(const struct sparse_map *map, uint64_t offset_bytes)
{
	size_t low = 0, high = map->run_count;

	while (low < high) {
		const size_t middle = low + (high - low) / 2;

		if (map->runs[middle].end_bytes <= offset_bytes)
			low = middle + 1;
		else
			high = middle;
	}
	return low < map->run_count ? &map->runs[low] : NULL;
}

static struct place locate(const void *context, uint64_t offset_bytes)
{
	const struct sparse_disk *disk = context;
	const struct sparse_run *run = find_run(disk->map, offset_bytes);
	uint64_t left_bytes;

	if (!run || run->start_bytes > offset_bytes)
		return (struct place){.length_bytes =
					      (run ? run->start_bytes : disk->map->size_bytes) -
					      offset_bytes};
	left_bytes = run->end_bytes - offset_bytes;
	if (run->file)
		return (struct place){run->file,
				      run->file_offset_bytes + (offset_bytes - run->start_bytes),
				      .length_bytes = left_bytes};
	if (run->is_lost || !get_le32(run->pattern))
		return (struct place){.length_bytes = left_bytes, .fails = run->is_lost};
	return (struct place){disk->patterns,
			      get_le32(run->pattern) * STRETCH_BYTES + offset_bytes % PATTERN_BYTES,
			      .length_bytes = min_u64(left_bytes, STRETCH_BYTES - PATTERN_BYTES)};
}

struct device *sparse_device_open(const struct sparse_map *map, struct device *const *files,
				  size_t file_count, struct arena *arena, struct error *error)
{
	static const struct device_ops patterns_ops = {.submit = patterns_submit};
	struct sparse_disk *disk = arena_allocate(arena, 1, sizeof(*disk), error);
	struct device *patterns = arena_allocate(arena, 1, sizeof(*patterns), error);
	struct device **lowers =
		arena_allocate(arena, file_count + 1, sizeof(struct device *), error);

	if (!disk || !patterns || !lowers)
		return NULL;
	*disk = (struct sparse_disk){map, patterns};
	device_init(patterns, &patterns_ops, files[0]->engine, files[0]->name, 0);
	patterns->size_bytes = STRETCH_BYTES << 32;
	patterns->read_only = true;
	memcpy(lowers, files, file_count * sizeof(struct device *));
	lowers[file_count] = patterns;
	return fan_out_open(files[0]->engine,
			    &(struct fan_out_options){.kind = "sparse",
						      .name = files[0]->name,
						      .size_bytes = map->size_bytes,
						      .locate = locate,
						      .context = disk,
						      .lowers = lowers,
						      .lower_count = file_count + 1},
			    error);
}
