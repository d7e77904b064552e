/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/recount.h"

#include <stdlib.h>

#include "target/vdo/walk.h"

struct recount {
	const struct vdo_disk *disk;
	const struct vdo_replay *replay;
	struct vdo_usage *usage;
	bool slabs_used[VDO_SLABS_MAX]; /* Complete after the first walk. */
	/* The window: a count for each block of some consecutive slabs. */
	uint64_t first_pbn, blocks;
	uint8_t *counts;
};

uint64_t vdo_counts_used(const uint8_t *counts, uint64_t length)
{
	uint64_t used = 0;

	for (uint64_t i = 0; i < length; i++)
		used += counts[i] != 0;
	return used;
}

static void count_reference(struct recount *recount, uint64_t pbn, enum vdo_count_change change)
{
	uint64_t index = pbn - recount->first_pbn;

	recount->slabs_used[vdo_slab_of(&recount->disk->super, pbn)] = true;
	if (index < recount->blocks && !vdo_count_apply(&recount->counts[index], change)) {
		recount->counts[index] = VDO_COUNT_CONFLICT;
		recount->usage->is_crossed = true;
	}
}

static int count_page(void *context, const struct vdo_visit *visit, struct error *error)
{
	struct recount *recount = context;
	const struct vdo_super *super = &recount->disk->super;

	recount->usage->damaged_pages += visit->kind >= VDO_VISIT_MISPLACED;
	recount->usage->is_crossed |= visit->kind == VDO_VISIT_REPEATED;
	if (visit->height < VDO_ROOT_HEIGHT && visit->kind <= VDO_VISIT_UNREADABLE) {
		recount->usage->map_pages++;
		count_reference(recount, visit->pbn, VDO_ADD_PAGE);
	}
	if (visit->height || visit->kind != VDO_VISIT_SOUND)
		return 0;
	for (unsigned slot = 0; slot < vdo_leaf_slots(super, visit->first_leaf); slot++) {
		struct vdo_mapping mapping = vdo_page_get(visit->page, slot);

		if (vdo_is_absent(mapping) || !vdo_is_valid_mapping(super, mapping))
			continue;
		recount->usage->logical_blocks++;
		if (mapping.pbn)
			count_reference(recount, mapping.pbn, VDO_INCREMENT);
	}
	return 0;
}

/* The window takes memory only where a count is touched. */
static int count_from_slab(struct recount *recount, uint32_t slab, struct error *error)
{
	const struct vdo_super *super = &recount->disk->super;
	uint64_t fitting = recount->disk->device->engine->export_bytes / super->slab.blocks;

	free(recount->counts);
	recount->first_pbn = vdo_slab_pbn(super, slab);
	recount->blocks =
		min_u64(max_u64(fitting, 1), super->slab_count - slab) * super->slab.blocks;
	recount->counts = calloc(recount->blocks, 1);
	if (!recount->counts)
		return error_no_memory(error);
	/* Each walk finds the same totals, but only the conflicts in its own window. */
	*recount->usage = (struct vdo_usage){.is_crossed = slab && recount->usage->is_crossed};
	return vdo_walk(recount->disk, recount->replay, count_page, recount, error);
}

int vdo_recount(const struct vdo_disk *disk, const struct vdo_replay *replay,
		vdo_slab_visitor *visitor, void *context, struct vdo_usage *usage,
		struct error *error)
{
	const struct vdo_super *super = &disk->super;
	struct recount recount = {.disk = disk, .replay = replay, .usage = usage};
	uint64_t used_blocks = 0;
	int status = count_from_slab(&recount, 0, error);

	for (uint32_t slab = 0; slab < super->slab_count && !status; slab++) {
		uint64_t pbn = vdo_slab_pbn(super, slab);
		const uint8_t *counts = NULL;

		if (recount.slabs_used[slab] && pbn - recount.first_pbn >= recount.blocks)
			status = count_from_slab(&recount, slab, error);
		if (!status && recount.slabs_used[slab]) {
			counts = recount.counts + (pbn - recount.first_pbn);
			used_blocks += vdo_counts_used(counts, super->slab.data_blocks);
		}
		if (!status && visitor)
			status = visitor(context, slab, counts, error);
	}
	usage->data_blocks = used_blocks - usage->map_pages;
	free(recount.counts);
	return status;
}

uint64_t vdo_lost_blocks(const struct vdo_disk *disk, const struct vdo_replay *replay,
			 const struct vdo_usage *usage)
{
	if (vdo_recovery_of(disk->super.state) == VDO_RECOVERY_REBUILD ||
	    usage->logical_blocks >= replay->logical_blocks_used)
		return 0;
	return replay->logical_blocks_used - usage->logical_blocks;
}
