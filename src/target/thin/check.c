/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * References are counted as the kernel does: a node that several trees share counts once for what
 * it points to. The counts of the data are taken a window at a time, to bound the memory.
 */
#include "target/thin/check.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "target/persistent/btree.h"
#include "target/persistent/space.h"

#define MEMORY_SHARE 4
#define PAGES_MAX 64

struct tally_of_counts {
	uint64_t too_low, too_high;
	uint64_t first_too_low;
};

struct thin_audit {
	struct check *check;
	struct pd_metadata *metadata;
	struct thin_superblock super, held;
	bool is_damaged;

	uint32_t *node_counts; /* For each metadata block. */
	uint32_t *data_counts; /* For each block of the window. */
	uint64_t window_first, window_blocks;
	uint64_t next_mapped; /* The first block in use after the window. */

	uint64_t id;	     /* Of the volume whose tree is being walked. */
	uint64_t size_bytes; /* Of that, if findings are ranges of its contents. */
	uint64_t mapped_blocks;
};

static void report(struct thin_audit *audit, const char *part, const struct error *cause,
		   bool is_harmless)
{
	audit->is_damaged |= !is_harmless;
	check_report(audit->check, &(struct finding){.part = part,
						     .message = cause->message,
						     .repairable = is_harmless});
}

/* For a call that failed. Only a want of memory ends the check. */
static int report_failure(struct thin_audit *audit, const char *part)
{
	if (audit->metadata->status == -ENOMEM)
		return -1;
	report(audit, part, &audit->metadata->error, false);
	return 0;
}

static int lose_node(const struct pd_walk *walk, const struct pd_place *place)
{
	return report_failure(walk->context, "metadata");
}

/* Blocks of a volume cannot be read, for the cause that the metadata has. */
static void lose_blocks(struct thin_audit *audit, uint64_t first, uint64_t last)
{
	const uint64_t block_bytes = audit->super.block_bytes;
	const uint64_t limit = (audit->size_bytes ? audit->size_bytes : INT64_MAX) / block_bytes;
	struct error cause = audit->metadata->error;
	struct finding finding = {.part = "map", .message = cause.message};

	if (audit->size_bytes && first <= limit) {
		finding.offset_bytes = first * block_bytes;
		finding.length_bytes =
			min_u64((min_u64(last, limit) + 1) * block_bytes, audit->size_bytes) -
			finding.offset_bytes;
	} else if (last >= limit) {
		error_format_prefix(&cause, "thin volume %" PRIu64 ", from block %" PRIu64 " on",
				    audit->id, first);
	} else {
		error_format_prefix(&cause,
				    "thin volume %" PRIu64 ", blocks %" PRIu64 " to %" PRIu64,
				    audit->id, first, last);
	}
	audit->is_damaged = true;
	check_report(audit->check, &finding);
}

static int lose_mappings(const struct pd_walk *walk, const struct pd_place *place)
{
	lose_blocks(walk->context, place->first_key, place->last_key);
	return 0;
}

static void count(uint32_t *counter)
{
	*counter += *counter < UINT32_MAX;
}

/* True for the first reference to that block. */
static bool count_block(struct thin_audit *audit, uint64_t block)
{
	if (block >= audit->super.metadata.blocks) {
		pd_damaged(audit->metadata, block,
			   "is in use, but beyond the end of its space map");
		report(audit, "metadata", &audit->metadata->error, false);
		return false;
	}
	count(&audit->node_counts[block]);
	return audit->node_counts[block] == 1;
}

static bool count_node(const struct pd_walk *walk, uint64_t block)
{
	return count_block(walk->context, block);
}

static int walk_tree(struct thin_audit *audit, uint64_t root, unsigned value_bytes,
		     int (*entry)(const struct pd_walk *walk, uint64_t key, const uint8_t *value))
{
	return pd_walk(&(struct pd_walk){audit->metadata, value_bytes, audit, count_node, entry,
					 lose_node},
		       root);
}

static int count_mapping(const struct pd_walk *walk, uint64_t key, const uint8_t *value)
{
	struct thin_audit *audit = walk->context;
	const uint64_t block = get_le64(value) >> THIN_TIME_BITS;

	audit->mapped_blocks++;
	if (block >= audit->super.roots.data.blocks) {
		error_format(&audit->metadata->error, ERROR_DAMAGED,
			     "the data block %" PRIu64 " is beyond the end of the pool", block);
		lose_blocks(audit, key, key);
	} else if (block >= audit->window_first + audit->window_blocks) {
		audit->next_mapped = min_u64(audit->next_mapped, block);
	} else if (block >= audit->window_first) {
		count(&audit->data_counts[block - audit->window_first]);
	}
	return 0;
}

static int walk_volume(const struct pd_walk *walk, uint64_t id, const uint8_t *root)
{
	struct thin_audit *audit = walk->context;

	audit->id = id;
	return pd_walk(&(struct pd_walk){audit->metadata, sizeof(uint64_t), audit, count_node,
					 count_mapping, lose_mappings},
		       get_le64(root));
}

static int count_mappings(struct thin_audit *audit)
{
	memset(audit->node_counts, 0, audit->super.metadata.blocks * sizeof(uint32_t));
	audit->next_mapped = UINT64_MAX;
	if (walk_tree(audit, audit->super.roots.volumes, sizeof(uint64_t), walk_volume) < 0)
		return -1;
	return audit->super.held_block
		       ? walk_tree(audit, audit->held.roots.volumes, sizeof(uint64_t), walk_volume)
		       : 0;
}

static int count_bitmap(const struct pd_walk *walk, uint64_t index, const uint8_t *entry)
{
	count_block(walk->context, get_le64(entry));
	return 0;
}

static int count_other_blocks(struct thin_audit *audit)
{
	const struct thin_superblock *super = &audit->super;

	count_block(audit, 0);
	count_block(audit, super->metadata.index_root);
	for (uint64_t i = 0; i < pd_bitmap_count(super->metadata.blocks); i++) {
		const uint8_t *entry = pd_index_entry(audit->metadata, &super->metadata, i);

		if (!entry)
			return report_failure(audit, "counts");
		count_block(audit, get_le64(entry));
	}
	if (super->held_block && count_block(audit, super->held_block) &&
	    walk_tree(audit, audit->held.roots.details, THIN_DETAILS_BYTES, NULL) < 0)
		return -1;
	if (walk_tree(audit, super->roots.details, THIN_DETAILS_BYTES, NULL) < 0 ||
	    walk_tree(audit, super->metadata.overflow_root, sizeof(uint32_t), NULL) < 0 ||
	    walk_tree(audit, super->roots.data.overflow_root, sizeof(uint32_t), NULL) < 0)
		return -1;
	return walk_tree(audit, super->roots.data.index_root, PD_INDEX_ENTRY_BYTES, count_bitmap);
}

/* From the start of a bitmap. */
static int compare(struct thin_audit *audit, const struct pd_space *space, uint64_t first,
		   uint64_t end, const uint32_t *counts, struct tally_of_counts *tally)
{
	const uint8_t *bitmap = NULL;

	for (uint64_t block = first; block < end; block++) {
		int64_t recorded;

		if (!bitmap || block % PD_BITMAP_BLOCKS == 0) {
			pd_trim(audit->metadata, PAGES_MAX);
			bitmap = pd_bitmap(audit->metadata, space, block / PD_BITMAP_BLOCKS);
			if (!bitmap)
				return report_failure(audit, "counts");
		}
		recorded = pd_bits(bitmap, block % PD_BITMAP_BLOCKS);
		if (recorded == PD_MANY)
			recorded = pd_count(audit->metadata, space, block);
		if (recorded < 0)
			return report_failure(audit, "counts");
		if (recorded < counts[block - first] && !tally->too_low++)
			tally->first_too_low = block;
		tally->too_high += recorded > counts[block - first];
	}
	return 0;
}

static void report_counts(struct thin_audit *audit, const char *what,
			  const struct tally_of_counts *tally)
{
	struct error cause;

	if (tally->too_low) {
		error_format(&cause, ERROR_DAMAGED,
			     "%s blocks with more references than their counts say: %" PRIu64
			     ", from block %" PRIu64 " on",
			     what, tally->too_low, tally->first_too_low);
		report(audit, "counts", &cause, false);
	}
	if (tally->too_high) {
		error_format(&cause, ERROR_DAMAGED,
			     "%s blocks with fewer references than their counts say, which only "
			     "wastes space: %" PRIu64,
			     what, tally->too_high);
		report(audit, "counts", &cause, true);
	}
}

/* The first window has been counted. */
static int compare_data(struct thin_audit *audit)
{
	const struct pd_space *space = &audit->super.roots.data;
	struct tally_of_counts tally = {0};

	while (audit->window_first < space->blocks && !audit->is_damaged) {
		const uint64_t end = audit->window_first + audit->window_blocks;

		if (audit->next_mapped < end && count_mappings(audit) < 0)
			return -1;
		if (compare(audit, space, audit->window_first, min_u64(end, space->blocks),
			    audit->data_counts, &tally) < 0)
			return -1;
		if (end < space->blocks)
			memset(audit->data_counts, 0, audit->window_blocks * sizeof(uint32_t));
		audit->window_first = end;
	}
	report_counts(audit, "data", &tally);
	return 0;
}

static int audit_pool(struct thin_audit *audit)
{
	struct pd_metadata *metadata = audit->metadata;
	const struct thin_superblock *super = &audit->super;
	const uint64_t bitmaps = metadata->device->engine->options.memory_bytes / MEMORY_SHARE /
				 (PD_BITMAP_BLOCKS * sizeof(uint32_t));
	struct tally_of_counts tally = {0};

	if (!super->metadata.blocks || super->roots.data.blocks > THIN_DATA_BLOCKS_MAX ||
	    super->metadata.blocks > min_u64(metadata->device->size_bytes / PD_BLOCK_BYTES,
					     PD_METADATA_BLOCKS_MAX)) {
		pd_damaged(metadata, 0, "gives a space map a size that its device does not have");
		return report_failure(audit, "metadata");
	}
	if (super->held_block) {
		if (pd_read(metadata, super->held_block, PD_THIN_SUPERBLOCK, audit->held.bytes) < 0)
			return report_failure(audit, "metadata");
		thin_superblock_decode(&audit->held);
	}
	audit->window_blocks =
		max_u64(min_u64(bitmaps, pd_bitmap_count(super->roots.data.blocks)), 1) *
		PD_BITMAP_BLOCKS;
	audit->node_counts = malloc(super->metadata.blocks * sizeof(uint32_t));
	audit->data_counts = calloc(audit->window_blocks, sizeof(uint32_t));
	if (!audit->node_counts || !audit->data_counts)
		return error_no_memory(&metadata->error);
	if (count_mappings(audit) < 0 || count_other_blocks(audit) < 0)
		return -1;
	/* With references lost, the counts mean nothing. */
	if (audit->is_damaged)
		return 0;
	if (compare(audit, &super->metadata, 0, super->metadata.blocks, audit->node_counts, &tally))
		return -1;
	report_counts(audit, "metadata", &tally);
	return compare_data(audit);
}

int thin_check_pool(const struct line *line, struct check *check, struct error *error)
{
	struct thin_audit audit = {.check = check};
	int status;

	audit.metadata = thin_metadata_open(line, &audit.super, error);
	if (!audit.metadata)
		return -1;
	status = audit_pool(&audit) < 0 ? pd_error(audit.metadata, error) : 0;
	free(audit.node_counts);
	free(audit.data_counts);
	pd_close(audit.metadata);
	return status;
}

static int audit_volume(struct thin_audit *audit, struct error *error)
{
	const struct pd_walk walk = {audit->metadata, sizeof(uint64_t), audit,
				     .entry = count_mapping, .lost = lose_mappings};
	struct thin_details details;
	struct error cause;
	const int status = thin_details_read(audit->metadata, &audit->super.roots,
					     (uint32_t)audit->id, &details, &cause);

	if (status < 0) {
		*error = cause;
		return -1;
	}
	if (status)
		report(audit, "metadata", &cause, false);
	if (pd_walk(&walk, details.root) < 0)
		return pd_error(audit->metadata, error);
	if (!audit->is_damaged && audit->mapped_blocks != details.mapped_blocks) {
		error_format(&cause, ERROR_DAMAGED,
			     "the volume has %" PRIu64
			     " mapped blocks, but its details say %" PRIu64,
			     audit->mapped_blocks, details.mapped_blocks);
		report(audit, "counts", &cause, true);
	}
	return 0;
}

int thin_check_volume(const struct line *line, const struct line *pool, struct check *check,
		      struct error *error)
{
	const struct thin_parameters *parameters = line->parameters;
	struct thin_audit audit = {
		.check = check, .id = parameters->device_id, .size_bytes = line->size_bytes};
	int status;

	audit.metadata = thin_metadata_open(pool, &audit.super, error);
	if (!audit.metadata)
		return -1;
	status = audit_volume(&audit, error);
	pd_close(audit.metadata);
	return status;
}
