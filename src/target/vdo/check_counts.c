/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Counts are by physical block, so a second walk finds the contents that a wrong one affects. */
#include <inttypes.h>
#include <stdlib.h>

#include "target/vdo/check.h"
#include "target/vdo/recount.h"
#include "target/vdo/slab_reader.h"

#define TRACED_BLOCKS_MAX (1U << 18)

struct count_check {
	const struct vdo_disk *disk;
	struct vdo_findings *findings;
	struct vdo_data_check *data;
	struct vdo_slab_reader *reader; /* NULL if there are no stored counts to compare with. */

	/* Blocks in use whose count is wrong, ascending. */
	uint64_t traced_pbns[TRACED_BLOCKS_MAX];
	size_t traced_count;
	bool lacks_mappings, lacks_pages, suspects_roots;
};

static void trace(struct count_check *check, uint64_t pbn)
{
	if (check->traced_count < TRACED_BLOCKS_MAX)
		check->traced_pbns[check->traced_count++] = pbn;
	else
		vdo_found(check->findings, VDO_PART_COUNTS, 0, 0,
			  "more than %u counts are wrong; the ranges of the rest are not listed",
			  TRACED_BLOCKS_MAX);
}

/* Either set of counts is NULL if all are 0. A conflict is the map's fault: no count can fit it. */
static void compare_counts(struct count_check *check, uint32_t slab, const uint8_t *needed,
			   const uint8_t *stored, bool has_stored)
{
	const struct vdo_super *super = &check->disk->super;
	uint64_t too_low = 0, too_high = 0, conflicts = 0;

	for (uint64_t i = 0; (needed || stored) && i < super->slab.data_blocks; i++) {
		uint8_t references = needed ? needed[i] : 0;
		uint8_t count = stored ? stored[i] : 0;

		if (references == VDO_COUNT_CONFLICT)
			conflicts++;
		else if (!has_stored || count == references)
			continue;
		else if (count < references)
			too_low++;
		else
			too_high++;
		if (references)
			trace(check, vdo_slab_pbn(super, slab) + i);
	}
	if (conflicts)
		vdo_found(check->findings, VDO_PART_MAP, 0, 0,
			  "slab %u: blocks that have over %d references, or are both data and a "
			  "map page: %" PRIu64,
			  slab, VDO_COUNT_MAX, conflicts);
	if (too_low)
		vdo_found(check->findings, VDO_PART_COUNTS, 0, 0,
			  "slab %u: reference counts that are too low, so that writing could "
			  "destroy data: %" PRIu64,
			  slab, too_low);
	if (too_high)
		vdo_found(check->findings, VDO_PART_COUNTS, 0, 0,
			  "slab %u: reference counts that are too high for what the map holds: "
			  "%" PRIu64,
			  slab, too_high);
}

/* A hint is kept true only by a clean stop, and even then may be a step too high. */
static void check_hint(const struct count_check *check, uint32_t slab,
		       const struct vdo_stored_slab *stored)
{
	const struct vdo_super *super = &check->disk->super;
	uint64_t free_blocks = super->slab.data_blocks;
	uint8_t hint;

	if (super->state != VDO_CLEAN || stored->scrubbed)
		return;
	if (stored->counts)
		free_blocks -= vdo_counts_used(stored->counts, super->slab.data_blocks);
	hint = vdo_free_hint(&super->slab, free_blocks);
	if (stored->summary.free_hint != hint && stored->summary.free_hint != hint + 1)
		vdo_found(check->findings, VDO_PART_SUMMARY, 0, 0,
			  "slab %u: the summary's hint of its free space is %u, and should be %u",
			  slab, stored->summary.free_hint, hint);
}

static int check_slab(void *context, uint32_t slab, const uint8_t *counts, struct error *error)
{
	struct count_check *check = context;
	struct vdo_stored_slab stored;

	if (!check->reader) {
		compare_counts(check, slab, counts, NULL, false);
	} else if (vdo_slab_read(check->reader, slab, &stored, error)) {
		if (error->kind == ERROR_MEMORY)
			return -1;
		vdo_found(check->findings, VDO_PART_COUNTS, 0, 0, "%s", error->message);
		compare_counts(check, slab, counts, NULL, false);
	} else {
		compare_counts(check, slab, counts, stored.counts, true);
		check_hint(check, slab, &stored);
	}
	return counts ? vdo_data_check_read(check->data, slab, counts, error) : 0;
}

/* Whether the map has less than is recorded. */
static bool check_total(const struct count_check *check, const char *what, uint64_t recorded,
			uint64_t found)
{
	if (recorded != found)
		vdo_found(check->findings, VDO_PART_COUNTS, 0, 0,
			  "%" PRIu64 " %s are recorded, but the map has %" PRIu64, recorded, what,
			  found);
	return found < recorded;
}

static bool is_traced(const struct count_check *check, uint64_t pbn)
{
	return bsearch(&pbn, check->traced_pbns, check->traced_count, sizeof(pbn),
		       vdo_compare_pbns) != NULL;
}

/*
 * A page that was overwritten looks like one that was never written: only the totals tell. Blank
 * roots are common, so they are suspected only if no other damage explains the totals.
 */
static bool may_be_lost(const struct count_check *check, const struct vdo_visit *visit)
{
	if (visit->kind != VDO_VISIT_BLANK ||
	    visit->first_leaf * VDO_PAGE_SLOTS >= check->disk->super.logical_blocks)
		return false;
	if (visit->height == VDO_ROOT_HEIGHT)
		return check->suspects_roots;
	return visit->height ? check->lacks_pages : check->lacks_mappings;
}

static int trace_page(void *context, const struct vdo_visit *visit, struct error *error)
{
	struct count_check *check = context;
	const struct vdo_super *super = &check->disk->super;

	if (may_be_lost(check, visit))
		vdo_found_page(check->findings, VDO_PART_MAP, visit,
			       "is blank, and may have lost its mappings");
	if (visit->kind != VDO_VISIT_SOUND)
		return 0;
	if (is_traced(check, visit->pbn))
		vdo_found_page(check->findings, VDO_PART_COUNTS, visit,
			       "has a wrong reference count");
	for (unsigned slot = 0; !visit->height && slot < vdo_leaf_slots(super, visit->first_leaf);
	     slot++) {
		struct vdo_mapping mapping = vdo_page_get(visit->page, slot);

		if (is_traced(check, mapping.pbn))
			vdo_found(
				check->findings, VDO_PART_COUNTS,
				visit->first_leaf * VDO_PAGE_SLOTS + slot, 1,
				"the data is in a block of slab %u whose reference count is wrong",
				vdo_slab_of(super, mapping.pbn));
	}
	return 0;
}

static int check_all(struct count_check *check, const struct vdo_replay *replay,
		     struct error *error)
{
	/* After a damaged journal the map is incomplete, so differences would prove nothing. */
	bool has_counts = vdo_recovery_of(check->disk->super.state) != VDO_RECOVERY_REBUILD &&
			  !replay->damage.kind;
	struct vdo_usage usage;

	if (has_counts && !(check->reader = vdo_slab_reader_create(check->disk, replay, error))) {
		if (error->kind == ERROR_MEMORY)
			return -1;
		vdo_found(check->findings, VDO_PART_COUNTS, 0, 0, "%s", error->message);
	}
	if (vdo_recount(check->disk, replay, check_slab, check, &usage, error))
		return -1;
	if (has_counts) {
		check->lacks_mappings =
			check_total(check, "logical blocks in use", replay->logical_blocks_used,
				    usage.logical_blocks);
		check->lacks_pages =
			check_total(check, "map pages", replay->map_pages, usage.map_pages);
		check->suspects_roots = check->lacks_pages && !check->findings->map_is_damaged;
	}
	if (!check->traced_count && !check->lacks_mappings && !check->lacks_pages)
		return 0;
	return vdo_walk(check->disk, replay, trace_page, check, error);
}

int vdo_check_counts(const struct vdo_disk *disk, const struct vdo_replay *replay,
		     struct vdo_data_check *data, struct vdo_findings *findings,
		     struct error *error)
{
	struct count_check *check = calloc(1, sizeof(*check));
	int status;

	if (!check)
		return error_no_memory(error);
	check->disk = disk;
	check->findings = findings;
	check->data = data;
	status = check_all(check, replay, error);
	vdo_slab_reader_destroy(check->reader);
	free(check);
	return status;
}
