/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The arguments, offsets and report of the programs that load a server's socket. */
#pragma once

#include <err.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "measure.h"

struct load {
	const char *socket_path;
	bool is_random, writes;
	uint64_t block_bytes, block_count, next_block;
	unsigned depth;
	double seconds;
	unsigned short seed[3];
};

static inline void load_parse(struct load *load, int argc, char **argv, unsigned depth_max)
{
	if (argc != 7)
		errx(1, "give SOCKET [rand]read|[rand]write BLOCK_KIB DEPTH SIZE_MIB SECONDS");
	*load = (struct load){
		.socket_path = argv[1],
		.is_random = strstr(argv[2], "rand"),
		.writes = strstr(argv[2], "write"),
		.block_bytes = strtoul(argv[3], NULL, 10) * KIB,
		.depth = (unsigned)strtoul(argv[4], NULL, 10),
		.seconds = strtod(argv[6], NULL),
	};
	if (load->block_bytes)
		load->block_count = strtoul(argv[5], NULL, 10) * MIB / load->block_bytes;
	if (!load->block_count || !load->depth || load->depth > depth_max)
		errx(1, "the size must hold a block, and the depth be 1 to %u", depth_max);
}

static inline void load_fill_block(struct load *load, uint8_t *block)
{
	for (uint64_t i = 0; i < load->block_bytes; i++)
		block[i] = (uint8_t)nrand48(load->seed);
}

static inline uint64_t load_next_offset_bytes(struct load *load)
{
	uint64_t block = load->is_random ? (uint64_t)nrand48(load->seed) : load->next_block++;

	return block % load->block_count * load->block_bytes;
}

/* Prints the bytes moved and the seconds taken. */
static inline void load_report(const struct load *load, uint64_t answers, double start_seconds)
{
	printf("%" PRIu64 " %f\n", answers * load->block_bytes,
	       seconds_on(CLOCK_MONOTONIC) - start_seconds);
}
