/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What is particular to thin metadata: its superblock, and the values in its trees. */
#pragma once

#include "target/persistent/metadata.h"
#include "target/thin/thin.h"

#define THIN_MAGIC 27022010

/* The details of a volume. Times count the snapshots that have been taken in the pool. */
#define THIN_DETAILS_BYTES 24
enum {
	THIN_DETAILS_MAPPED_BLOCKS = 0,
	THIN_DETAILS_SNAPSHOT_TIME = 20
};

/* A mapping is a data block, and below that the time when it was mapped. */
#define THIN_TIME_BITS 24
#define THIN_TIME_MASK ((1U << THIN_TIME_BITS) - 1)
#define THIN_DATA_BLOCKS_MAX (UINT64_C(1) << (64 - THIN_TIME_BITS))

/* What a transaction changes, besides the map of the metadata. */
struct thin_roots {
	uint64_t volumes; /* A tree from each volume's id to the root of its own tree. */
	uint64_t details;
	struct pd_space data;
};

struct thin_superblock {
	struct thin_roots roots;
	struct pd_space metadata;
	uint64_t block_bytes;
	uint64_t transaction_id;
	uint64_t held_block; /* The superblock of a metadata snapshot, or 0. */
	uint32_t version, time;
	uint32_t read_only_features;
	bool needs_check;
	uint8_t bytes[PD_BLOCK_BYTES];
};

/* From its bytes. */
void thin_superblock_decode(struct thin_superblock *super);

/* Puts the roots and the map of the metadata in its bytes, and leaves all else there as it is. */
void thin_superblock_encode(struct thin_superblock *super);

/* Opens the metadata of a thin-pool line, and reads a superblock that agrees with the line. */
struct pd_metadata *thin_metadata_open(const struct line *line, struct thin_superblock *super,
				       struct error *error);

struct thin_details {
	uint64_t root;
	uint64_t mapped_blocks;
	uint32_t snapshot_time;
};

/* Gives 1, and fills the error, if only the root can be had. That is enough for reading. */
int thin_details_read(struct pd_metadata *metadata, const struct thin_roots *roots, uint32_t id,
		      struct thin_details *details, struct error *error);
