/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Android's sparse images: a header, and then chunks that each stand for some blocks of a disk. A
 * split image is several such files of one size, each of which skips what the others hold.
 */
#pragma once

#include "block/device.h"
#include "util/arena.h"

#define SPARSE_CHUNKS_MAX (1U << 24)

/* What lies between runs was skipped, and reads as zeros. */
struct sparse_run {
	uint64_t start_bytes, end_bytes;
	struct device *file; /* NULL if it repeats four bytes, or is lost. */
	union {
		uint64_t file_offset_bytes;
		uint8_t pattern[4];
	};
	bool is_lost;
};

/* Empty when zeroed. */
struct sparse_map {
	uint64_t size_bytes;
	uint32_t block_bytes;
	uint64_t chunk_count;
	struct sparse_run *runs; /* The owner frees them, after a failure too. */
	size_t run_count, room;
};

/*
 * Adds one file's chunks. After ERROR_DAMAGED, a map that has a size still holds all that came
 * before the damage, and a lost run from there on.
 */
int sparse_map_add(struct sparse_map *map, struct device *file, struct error *error);

/* Puts the runs in order, once all are there. An error if two overlap. */
int sparse_map_finish(struct sparse_map *map, const char *name, struct error *error);

/* The disk, read-only and not adapted. The map, the files and the arena outlive it. */
struct device *sparse_device_open(const struct sparse_map *map, struct device *const *files,
				  size_t file_count, struct arena *arena, struct error *error);
