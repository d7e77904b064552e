/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * All workers read the image through the layer, which is all that a sound one needs. Then one
 * thread walks down the tree, wherever a read failed, with the true contents of each hash block in
 * hand.
 */
#include "target/verity/audit.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "block/adapt.h"
#include "block/unreadable.h"
#include "target/verity/parity.h"
#include "target/verity/repair.h"
#include "target/verity/verity.h"

/* One failure shows that a round is past what FEC can bear. Only luck would repair more of it. */
#define FAILURES_PER_ROUND 3

struct verity_audit {
	const struct verity_image *image;
	const struct verity_geometry *geometry;
	const struct verity_audit_options *options;
	unsigned user;
	struct losses unreadable;
	uint8_t zero_digest[BLOCK_HASH_DIGEST_MAX_BYTES];

	size_t chunk_bytes;
	uint8_t *chunk;
	uint8_t *blocks; /* One hash block for each level. Level 0's takes digests of the data. */

	struct metadata *cache;
	struct verity_repairer *repairer; /* NULL without FEC. */
	uint8_t *round_failures;

	bool found;
	bool is_unreadable; /* The block that is being judged. */
	bool lacked_memory; /* So a finding may be wrong. */
	/* Not yet reported, since the next may join it. One for each level. */
	struct verity_fault open[VERITY_TOP_MAX + 1];
};

static void close_fault(struct verity_audit *audit, unsigned level)
{
	if (audit->open[level].length_bytes)
		audit->options->report(audit->options->context, &audit->open[level]);
}

static void add_fault(struct verity_audit *audit, unsigned level, struct verity_fault fault)
{
	struct verity_fault *open = &audit->open[level];

	audit->found = true;
	if (open->length_bytes && open->kind == fault.kind &&
	    open->repairable == fault.repairable && open->unreadable == fault.unreadable &&
	    open->offset_bytes + open->length_bytes == fault.offset_bytes) {
		open->length_bytes += fault.length_bytes;
		return;
	}
	close_fault(audit, level);
	*open = fault;
}

static void blame(struct verity_audit *audit, enum verity_fault_kind kind,
		  struct verity_block block, bool repairable)
{
	add_fault(audit, block.level,
		  (struct verity_fault){kind, verity_device_of(audit->image, block.level),
					verity_block_offset(audit->geometry, block),
					verity_block_bytes(audit->geometry, block.level),
					repairable, audit->is_unreadable});
}

static void blame_parity(void *context, uint64_t offset_bytes, uint64_t length_bytes)
{
	struct verity_audit *audit = context;

	add_fault(audit, 0,
		  (struct verity_fault){VERITY_FAULT_PARITY, audit->image->fec.device, offset_bytes,
					length_bytes, false, false});
}

static uint8_t *buffer_of(const struct verity_audit *audit, unsigned level)
{
	return audit->blocks + (size_t)level * audit->geometry->parameters.hash_block_bytes;
}

static bool repair(struct verity_audit *audit, struct verity_block block, const uint8_t *digest,
		   uint8_t *contents)
{
	uint8_t *failures;
	int status;

	if (!audit->repairer)
		return false;
	failures = &audit->round_failures[verity_fec_number(audit->geometry, block) %
					  audit->image->fec.rounds];
	if (*failures == FAILURES_PER_ROUND)
		return false;
	status = verity_repair(audit->repairer, block, digest, contents);
	audit->lacked_memory |= status == -ENOMEM;
	if (status)
		++*failures;
	return status == 0;
}

/* The slot of a block that cannot be read is left as it is. */
static void hash_stored(struct verity_audit *audit, struct verity_block first, size_t count,
			uint8_t *slots)
{
	const size_t most = audit->chunk_bytes / verity_block_bytes(audit->geometry, first.level);

	if (count <= most && verity_read_blocks(audit->image, first, count, audit->chunk)) {
		verity_hash_blocks(audit->image, audit->user, first.level, audit->chunk, count,
				   slots);
	} else if (count > 1) {
		hash_stored(audit, first, count / 2, slots);
		first.index += count / 2;
		hash_stored(audit, first, count - count / 2,
			    slots + count / 2 * audit->geometry->slot_bytes);
	}
}

/* Computes a hash block from what a lower level stores, in the buffers of the levels between. */
static void rebuild(struct verity_audit *audit, struct verity_block block, unsigned source_level,
		    uint8_t *contents)
{
	const struct verity_geometry *geometry = audit->geometry;
	struct verity_block child = verity_first_child(geometry, block);
	const uint64_t count = verity_siblings_left(geometry, child);

	memset(contents, 0, geometry->parameters.hash_block_bytes);
	if (child.level == source_level) {
		hash_stored(audit, child, count, contents);
		return;
	}
	for (uint64_t i = 0; i < count; i++, child.index++) {
		rebuild(audit, child, source_level, buffer_of(audit, child.level));
		verity_hash_blocks(audit->image, audit->user, child.level,
				   buffer_of(audit, child.level), 1,
				   contents + i * geometry->slot_bytes);
	}
}

/* The data below a hash block, as a fault. */
static struct verity_fault data_below(const struct verity_audit *audit, struct verity_block block)
{
	const struct verity_geometry *geometry = audit->geometry;
	const unsigned bits = block.level * geometry->fanout_bits;
	const uint64_t block_bytes = geometry->parameters.data_block_bytes;
	uint64_t first = 0, end = geometry->level_blocks[0];

	if (block.level < geometry->top) {
		first = block.index << bits;
		end = min_u64(end, (block.index + 1) << bits);
	}
	return (struct verity_fault){VERITY_FAULT_UNVERIFIED,
				     audit->image->data,
				     first * block_bytes,
				     (end - first) * block_bytes,
				     false,
				     false};
}

/* Blames a hash block that lacks its digest, or the root. True if contents can be relied on. */
static bool recover(struct verity_audit *audit, struct verity_block block, const uint8_t *digest,
		    uint8_t *contents)
{
	const struct verity_image *image = audit->image;
	const bool is_top = block.level == audit->geometry->top;
	uint8_t stored[BLOCK_HASH_DIGEST_MAX_BYTES];

	verity_hash_blocks(image, audit->user, block.level, contents, 1, stored);
	if (repair(audit, block, digest, contents)) {
		blame(audit, VERITY_FAULT_TREE, block, true);
		return true;
	}
	rebuild(audit, block, block.level - 1, contents);
	if (is_top && verity_matches(image, audit->user, block.level, contents, stored)) {
		blame(audit, VERITY_FAULT_ROOT, block, false);
		return true;
	}
	if (block.level > 1 && !verity_matches(image, audit->user, block.level, contents, digest))
		rebuild(audit, block, 0, contents);
	if (verity_matches(image, audit->user, block.level, contents, digest)) {
		blame(audit, VERITY_FAULT_TREE, block, false);
		return true;
	}
	blame(audit, is_top ? VERITY_FAULT_TOP : VERITY_FAULT_TREE, block, false);
	add_fault(audit, 0, data_below(audit, block));
	return false;
}

static bool is_complement(const uint8_t *left, const uint8_t *right, size_t count)
{
	while (count && (left[count - 1] ^ right[count - 1]) == UINT8_MAX)
		count--;
	return !count;
}

static void examine_data(struct verity_audit *audit, struct verity_block block, size_t count,
			 const uint8_t *slots)
{
	const struct verity_geometry *geometry = audit->geometry;
	uint8_t *actual = buffer_of(audit, 0);

	/* So that a block that cannot be read differs, and in every bit. */
	for (size_t i = 0; i < count * geometry->slot_bytes; i++)
		actual[i] = (uint8_t)~slots[i];
	hash_stored(audit, block, count, actual);
	for (size_t at = 0; at < count * geometry->slot_bytes;
	     at += geometry->slot_bytes, block.index++) {
		if (!memcmp(actual + at, slots + at, geometry->digest_bytes))
			continue;
		audit->is_unreadable =
			is_complement(actual + at, slots + at, geometry->digest_bytes);
		/* Without FEC, a read fails with the device's error before it looks at the tree. */
		if (audit->options->ignore_zero_blocks &&
		    (audit->repairer || !audit->is_unreadable) &&
		    !memcmp(audit->zero_digest, slots + at, geometry->digest_bytes))
			continue;
		blame(audit, geometry->top ? VERITY_FAULT_DATA : VERITY_FAULT_ONLY_BLOCK, block,
		      repair(audit, block, slots + at, audit->chunk));
	}
}

/* The last block of each level is always examined: no read shows that the data was cut short. */
static void examine(struct verity_audit *audit, struct verity_block block, const uint8_t *digest)
{
	const struct verity_geometry *geometry = audit->geometry;
	const size_t block_bytes = geometry->parameters.hash_block_bytes;
	const struct verity_fault below = data_below(audit, block);
	struct verity_block child = verity_first_child(geometry, block);
	const size_t count = verity_siblings_left(geometry, child);
	uint8_t *contents = buffer_of(audit, block.level);

	if (block.index + 1 < geometry->level_blocks[block.level] &&
	    !losses_overlap(&audit->unreadable, below.offset_bytes, below.length_bytes))
		return;
	audit->is_unreadable = !verity_read_blocks(audit->image, block, 1, contents);
	if (audit->is_unreadable)
		memset(contents, 0, block_bytes);
	if (!verity_matches(audit->image, audit->user, block.level, contents, digest) &&
	    !recover(audit, block, digest, contents))
		return;
	audit->is_unreadable = false;
	if (verity_has_spare_digests(audit->image, block, contents))
		blame(audit, VERITY_FAULT_TRUNCATED, block, false);
	if (child.level == 0)
		examine_data(audit, child, count, contents);
	for (size_t i = 0; child.level && i < count; i++, child.index++)
		examine(audit, child, contents + i * geometry->slot_bytes);
}

static int scan(struct verity_audit *audit, struct error *error)
{
	const struct verity_layer_options options = {.probing = true};
	struct device *layer =
		device_adapt(verity_layer_open(audit->image, &options, error), error);
	struct error ignored;
	int status =
		layer ? unreadable_find(layer, audit->options->progress, &audit->unreadable, error)
		      : -1;

	device_close(layer, &ignored);
	return status;
}

static int prepare(struct verity_audit *audit, struct error *error)
{
	const struct verity_image *image = audit->image;
	const struct verity_parameters *parameters = &audit->geometry->parameters;

	verity_hash_blocks(image, audit->user, 0, image->data->engine->zeros, 1,
			   audit->zero_digest);
	audit->chunk_bytes = max_u64(DEVICE_PIECE_BYTES, max_u64(parameters->data_block_bytes,
								 parameters->hash_block_bytes));
	audit->chunk = malloc(audit->chunk_bytes);
	audit->blocks = calloc(audit->geometry->top + 1, parameters->hash_block_bytes);
	audit->round_failures = calloc(image->fec.rounds + 1, 1);
	if (!audit->chunk || !audit->blocks || !audit->round_failures)
		return error_no_memory(error);
	if (!image->fec.device)
		return 0;
	audit->cache = metadata_open(
		&(struct metadata_options){.device = image->hash,
					   .block_bytes = parameters->hash_block_bytes},
		error);
	if (audit->cache)
		audit->repairer = verity_repairer_create(
			image, audit->cache,
			audit->options->ignore_zero_blocks ? audit->zero_digest : NULL, error);
	return audit->repairer ? 0 : -1;
}

static int run(struct verity_audit *audit, struct error *error)
{
	const struct verity_image *image = audit->image;
	const struct verity_block top = {audit->geometry->top, 0};

	if (scan(audit, error) || prepare(audit, error))
		return -1;
	if (top.level)
		examine(audit, top, image->root);
	else
		examine_data(audit, top, 1, image->root);
	if (audit->lacked_memory)
		return error_no_memory(error);
	/* Parity can be judged only against data that is right, in ignored blocks too. */
	if (image->fec.device && !audit->found &&
	    !(audit->options->ignore_zero_blocks &&
	      losses_overlap(&audit->unreadable, 0, audit->geometry->data_bytes)) &&
	    verity_compare_parity(image, audit->options->progress, blame_parity, audit, error))
		return -1;
	for (unsigned level = top.level + 1; level-- > 0;)
		close_fault(audit, level);
	return 0;
}

int verity_audit(const struct verity_image *image, const struct verity_audit_options *options,
		 struct error *error)
{
	struct verity_audit audit = {.image = image,
				     .geometry = &image->geometry,
				     .options = options,
				     .unreadable = LOSSES_NONE,
				     .user = verity_blocking_user(image)};
	int status = run(&audit, error);

	verity_repairer_destroy(audit.repairer);
	metadata_close(audit.cache);
	free(audit.round_failures);
	free(audit.blocks);
	free(audit.chunk);
	losses_release(&audit.unreadable);
	return status;
}
