/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A sparse disk in memory that is cheap to copy, so that each input can damage a fresh image. */
#pragma once

#include "block/device.h"
#include "fuzz.h"

/* Owner: the engine's one worker, or the target while nothing is in flight. */
struct fuzz_disk {
	struct device device;
	struct device *adapted;
	uint64_t blocks; /* As it was made. Damage can leave the device shorter. */
	struct fuzz_block {
		uint8_t *bytes; /* NULL for a hole. */
		bool is_own, is_unreadable;
	} * table;
	bool was_made_unreadable; /* In some block, by fuzz_disk_damage. */
	uint64_t changes;	  /* Requests that wrote, zeroed or discarded. */
};

/* All holes. */
struct fuzz_disk *fuzz_disk_create(uint64_t blocks, uint32_t block_bytes);

/* It shares the original's blocks, so that must stay open and unchanged. */
struct fuzz_disk *fuzz_disk_copy(const struct fuzz_disk *original);

/* It shares nothing. The original may be in use. */
struct fuzz_disk *fuzz_disk_freeze(struct fuzz_disk *original);

/* Sets how the device looks, and adapts it anew. Copies start writable, with no discards. */
struct device *fuzz_disk_present(struct fuzz_disk *disk, bool read_only, bool discards);

void fuzz_disk_destroy(struct fuzz_disk *disk);

const uint8_t *fuzz_disk_peek(const struct fuzz_disk *disk, uint64_t block);
uint8_t *fuzz_disk_edit(struct fuzz_disk *disk, uint64_t block);

/* Whether a copy's block has changed, or cannot be read. */
bool fuzz_disk_differs(const struct fuzz_disk *disk, const struct fuzz_disk *original,
		       uint64_t block);

/*
 * Takes the rest of the input as damage: bytes overwritten, blocks zeroed, misplaced or unreadable,
 * and the end cut off. It falls on the blocks that are not holes. Present the disk afterwards.
 */
void fuzz_disk_damage(struct fuzz_disk *disk, struct fuzz_input *input);

/* Adds to a seed the damage that changes nothing in a range, as a start for mutations. */
void fuzz_disk_put_damage(const struct fuzz_disk *disk, uint64_t block, uint32_t offset_bytes,
			  uint32_t length_bytes);
