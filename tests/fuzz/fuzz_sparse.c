/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Android's sparse images. An input is the file. */
#include <stdlib.h>
#include <string.h>

#include "block/adapt.h"
#include "block/blocking.h"
#include "disk.h"
#include "format/sparse/map.h"

#define FILE_BYTES 1024
#define BLOCK_BYTES 16
#define BLOCKS 12
#define RUNS_READ_MAX 8

void fuzz_set_up(void)
{
}

static void put_header(unsigned chunks)
{
	fuzz_put_number(0x1ed26ff3a, 8);
	fuzz_put_number(28, 2);
	fuzz_put_number(12, 2);
	fuzz_put_number(BLOCK_BYTES, 4);
	fuzz_put_number(BLOCKS, 4);
	fuzz_put_number(chunks, 8);
}

static void put_chunk(unsigned type, unsigned blocks, const char *body)
{
	fuzz_put_number(type, 4);
	fuzz_put_number(blocks, 4);
	fuzz_put_number(12 + strlen(body), 4);
	fuzz_put(body, strlen(body));
}

void fuzz_make_seeds(void)
{
	for (unsigned pieces = 1; pieces <= 2; pieces++) {
		put_header(4);
		put_chunk(0xcac1, 1, "0123456789abcdef");
		put_chunk(0xcac2, 3, "fill");
		put_chunk(0xcac3, BLOCKS - 4, "");
		put_chunk(0xcac4, 0, "crc.");
		if (pieces == 2) {
			put_header(2);
			put_chunk(0xcac3, BLOCKS - 1, "");
			put_chunk(0xcac1, 1, "fedcba9876543210");
		}
		fuzz_end_seed();
	}
}

/* From an odd place, so that a pattern starts in its middle. */
static void check_run(struct device *device, const struct sparse_run *run, const uint8_t *file)
{
	uint8_t data[64];
	const size_t count = min_u64(sizeof(data), run->end_bytes - run->start_bytes - 1);
	struct error error = {0};
	const int status = device_read(device, run->start_bytes + 1, data, count, &error);

	assert((status < 0) == run->is_lost);
	for (size_t i = 0; status == 0 && i < count; i++)
		assert(data[i] == (run->file ? file[run->file_offset_bytes + 1 + i]
					     : run->pattern[(1 + i) % 4]));
}

void fuzz_run(struct fuzz_input *input)
{
	struct fuzz_disk *disk = fuzz_disk_create(1, FILE_BYTES);
	struct sparse_map map = {0};
	struct arena arena = {0};
	struct error error = {0};
	struct device *file, *device = NULL;

	fuzz_take(input, fuzz_disk_edit(disk, 0), FILE_BYTES);
	file = fuzz_disk_present(disk, true, false);
	if ((sparse_map_add(&map, file, &error) == 0 ||
	     (error.kind == ERROR_DAMAGED && map.size_bytes)) &&
	    sparse_map_finish(&map, "file", &error) == 0) {
		device = device_adapt(sparse_device_open(&map, &file, 1, &arena, &error), &error);
		assert(device && device->read_only);
	} else {
		fuzz_check_error(&error);
	}
	for (size_t i = 0; device && i < min_u64(map.run_count, RUNS_READ_MAX); i++) {
		assert(map.runs[i].end_bytes <= map.size_bytes);
		if (map.runs[i].end_bytes > map.runs[i].start_bytes)
			check_run(device, &map.runs[i], fuzz_disk_peek(disk, 0));
	}
	fuzz_expect(device_close(device, &error), &error);
	free(map.runs);
	arena_empty(&arena);
	fuzz_disk_destroy(disk);
}
