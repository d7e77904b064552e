/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Argon2i and Argon2id, version 1.3 (RFC 9106), in steps. keys/derive.h runs them.
 *
 * The memory is a row of blocks for each lane, cut into four slices. Each pass fills the slices in
 * turn. The lanes of one slice, its segments, can be filled at the same time.
 */
#pragma once

#include "crypto/secret.h"

#define ARGON2_SLICES 4
#define ARGON2_LANES_MAX 0xffffff
#define ARGON2_LANE_MIN_KIB 8
#define ARGON2_FILL_LANES_MAX 2

/* The numbers are the specification's. */
enum argon2_type {
	ARGON2_I = 1,
	ARGON2_ID = 2,
};

struct argon2_input {
	const void *bytes;
	size_t length_bytes;
};

struct argon2_spec {
	enum argon2_type type;
	uint32_t passes, memory_kib, lanes;
	struct argon2_input passphrase, salt;
	struct argon2_input key, associated_data; /* Optional. */
	size_t output_bytes;
	const struct argon2_kernel *kernel; /* NULL for the fastest. */
	bool avoids_huge_pages;
};

struct argon2 {
	const struct argon2_kernel *kernel;
	struct argon2_block *blocks; /* Left out of core dumps and forked children. */
	enum argon2_type type;
	uint32_t passes, lanes, segment_blocks;
	/* Where the filling is, in every lane. */
	uint32_t pass, slice, index;
};

/* Maps the memory. Its user ends with argon2_wipe, of all of it, and argon2_unmap. */
int argon2_start(struct argon2 *argon2, const struct argon2_spec *spec, struct error *error);

/*
 * Fills count blocks of those lanes' segments, from that far after the index. Calls for other lanes
 * may run at once. Lanes in one call take turns, so each works while another waits for memory.
 */
void argon2_fill(const struct argon2 *argon2, uint32_t first_lane, uint32_t lanes, uint32_t after,
		 uint32_t count);

/* Moves on, once every lane has filled that many blocks. */
void argon2_advance(struct argon2 *argon2, uint32_t count);

/* Once pass has reached passes. The output has the size that the spec gave. */
void argon2_finish(const struct argon2 *argon2, struct secret *output);

/* How many blocks at the start of each lane may have been written. */
uint32_t argon2_used_blocks(const struct argon2 *argon2);

void argon2_wipe(const struct argon2 *argon2, uint32_t lane, uint32_t first, uint32_t count);
void argon2_unmap(struct argon2 *argon2);
