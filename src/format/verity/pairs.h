/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Which partition has the tree of which, by the Discoverable Partitions Specification: their types
 * are of one family, and their UUIDs are the first and the last 16 bytes of the root hash.
 */
#pragma once

#include <uuid.h>

#include "crypto/block_hash.h"
#include "format/partition/partition.h"
#include "format/partition/types.h"

struct verity_root {
	uint8_t bytes[BLOCK_HASH_DIGEST_MAX_BYTES];
	size_t length; /* 0 if it is not known. */
};

struct verity_pair {
	const struct partition *data, *tree;
	struct verity_root root; /* What the top of the tree hashes to. Nothing vouches for it. */
};

struct verity_pairs {
	struct verity_pair *all;
	unsigned count;
};

/* Looks once for each disk. A tree that is damaged still has its pair, which then fails to open. */
const struct verity_pairs *verity_pairs_of(struct setup *setup, struct partition_disk *disk,
					   struct error *error);

/* The first that has the partition as its data or its tree, or NULL. */
const struct verity_pair *verity_pair_with(const struct verity_pairs *pairs,
					   const struct partition *partition);

static inline bool verity_roots_match(const struct verity_root *a, const struct verity_root *b)
{
	return a->length && a->length == b->length && memcmp(a->bytes, b->bytes, a->length) == 0;
}

/* The end of a root hash, of at least 16 bytes, that is the UUID of the data or of the tree. */
static inline const uint8_t *verity_root_end(const struct verity_root *root,
					     enum partition_role role)
{
	return root->bytes + (role == PARTITION_TREE ? root->length - sizeof(uuid_t) : 0);
}

bool verity_root_names(const struct verity_root *root, enum partition_role role,
		       const struct partition *partition);

/* The root hash that the pair's UUIDs give. Only the middle of a long one comes from the tree. */
struct verity_root verity_pair_root(const struct verity_pair *pair, size_t digest_bytes);
