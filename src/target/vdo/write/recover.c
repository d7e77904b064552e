/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/write/recover.h"

#include <inttypes.h>
#include <stdlib.h>

#include "target/vdo/recount.h"
#include "target/vdo/slab_reader.h"

/* The format has 48 bits for a sequence number. Half of them outlast any disk. */
#define SEQUENCE_MAX (UINT64_C(1) << 47)

struct takeover {
	const struct vdo_disk *disk;
	struct vdo_checkpointer *checkpointer;
	struct vdo_space *space;
	const struct vdo_replay *replay;
	struct vdo_usage usage;
};

static int check_writable(const struct takeover *takeover, struct error *error)
{
	const char *name = takeover->disk->device->name;
	uint64_t sequence = takeover->replay->highest_sequence;

	if (!vdo_journal_epoch_limit(&takeover->disk->super))
		return error_set(error, ERROR_UNSUPPORTED,
				 "the VDO journals of %s have sizes that cannot be written; give "
				 "--read-only",
				 name);
	if (!sequence || sequence >= SEQUENCE_MAX)
		return error_set(error, ERROR_DAMAGED,
				 "the VDO recovery journal of %s cannot go on from block %" PRIu64
				 "; give --read-only",
				 name, sequence);
	return 0;
}

/* The hint is rough, but one that is far out shows that it or the counts were overwritten. */
static int check_stored(const struct takeover *takeover, uint32_t slab,
			const struct vdo_stored_slab *stored, struct error *error)
{
	const struct vdo_super *super = &takeover->disk->super;
	int hint = vdo_free_hint(&super->slab, vdo_space_slab_free(takeover->space, slab));

	if (stored->recovery_point >= vdo_point(super->journal_start, 0) ||
	    stored->next_sequence >= SEQUENCE_MAX)
		return error_set(error, ERROR_DAMAGED, "the journal of slab %u is from the future",
				 slab);
	if (super->state != VDO_NEW && !stored->summary.dirty &&
	    abs(hint - stored->summary.free_hint) > 1)
		return error_set(error, ERROR_DAMAGED,
				 "the counts of slab %u disagree with its summary", slab);
	return 0;
}

static int load_slab(struct takeover *takeover, struct vdo_slab_reader *reader, uint32_t slab,
		     struct error *error)
{
	struct vdo_stored_slab stored;

	if (vdo_slab_read(reader, slab, &stored, error))
		return -1;
	vdo_space_load(takeover->space, slab, stored.counts);
	takeover->checkpointer->slabs[slab] = (struct vdo_slab){
		.next_sequence = stored.next_sequence,
		.last_point = stored.last_point,
		.free_blocks = vdo_space_slab_free(takeover->space, slab),
		.has_counts = stored.summary.has_counts,
		.dirty = stored.summary.dirty,
	};
	return check_stored(takeover, slab, &stored, error);
}

static int load_stored_counts(struct takeover *takeover, struct error *error)
{
	const struct vdo_super *super = &takeover->disk->super;
	struct vdo_slab_reader *reader =
		vdo_slab_reader_create(takeover->disk, takeover->replay, error);
	int status = reader ? 0 : -1;

	for (uint32_t slab = 0; slab < super->slab_count && !status; slab++)
		status = load_slab(takeover, reader, slab, error);
	vdo_slab_reader_destroy(reader);
	if (!status && vdo_data_blocks(super) - takeover->space->free_blocks < super->map_pages)
		return error_set(error, ERROR_DAMAGED, "the counts leave out pages of the map");
	return status;
}

/* With no block of its journal to be found, a slab's next is number 1. */
static void empty_journal(struct vdo_batch *batch, struct vdo_slab *slabs, uint32_t slab)
{
	const struct vdo_super *super = &batch->disk->super;

	vdo_batch_write(batch, vdo_slab_journal_pbn(super, slab, super->slab.journal_blocks - 1), 1,
			batch->disk->device->engine->zeros);
	slabs[slab].next_sequence = 1;
	slabs[slab].last_point = 0;
}

/* Even a clean volume can have dirty slabs. A checkpoint expects none. */
static void store_dirty_slabs(const struct takeover *takeover)
{
	struct vdo_batch *batch = &takeover->checkpointer->batch;
	struct vdo_slab *slabs = takeover->checkpointer->slabs;

	for (uint32_t slab = 0; slab < takeover->disk->super.slab_count; slab++) {
		if (!slabs[slab].dirty)
			continue;
		if (slabs[slab].next_sequence == 1)
			empty_journal(batch, slabs, slab);
		vdo_slab_store(batch, slabs, slab, vdo_space_counts(takeover->space, slab));
	}
	vdo_batch_flush(batch);
	vdo_slabs_summarise(batch, slabs);
	vdo_batch_flush(batch);
}

/* Blocks below a page that cannot be read would count as free, and be overwritten. */
static int take_counts(void *context, uint32_t slab, const uint8_t *counts, struct error *error)
{
	struct takeover *takeover = context;
	uint64_t blocks = takeover->disk->super.slab.data_blocks;

	if (takeover->usage.damaged_pages || (counts && memchr(counts, VDO_COUNT_CONFLICT, blocks)))
		return error_set(error, ERROR_DAMAGED,
				 "the map of %s is damaged or unreadable, so its counts cannot be "
				 "rebuilt; copy it out with `lamina read --salvage`",
				 takeover->disk->device->name);
	vdo_space_load(takeover->space, slab, counts);
	takeover->checkpointer->slabs[slab] = (struct vdo_slab){
		.next_sequence = 1,
		.free_blocks = vdo_space_slab_free(takeover->space, slab),
		.dirty = counts != NULL,
	};
	return 0;
}

static int recount(struct takeover *takeover, struct error *error)
{
	return vdo_recount(takeover->disk, takeover->replay, take_counts, takeover,
			   &takeover->usage, error);
}

static int check_total(const struct takeover *takeover, struct error *error)
{
	uint64_t lost_blocks = vdo_lost_blocks(takeover->disk, takeover->replay, &takeover->usage);

	if (!lost_blocks)
		return 0;
	return error_set(error, ERROR_DAMAGED,
			 "the map of %s has lost %" PRIu64
			 " blocks; give --read-only, or accept that with `lamina check --repair`",
			 takeover->disk->device->name, lost_blocks);
}

/* Until the state changes a crash leads to the same replay, and after that to a rebuild. */
static void store_recount(const struct takeover *takeover)
{
	struct vdo_batch *batch = &takeover->checkpointer->batch;
	struct vdo_super *super = &takeover->checkpointer->super;

	/* A process that was killed can leave journal blocks that are not yet durable. */
	vdo_batch_flush(batch);
	vdo_write_pages(batch, takeover->replay);
	vdo_batch_flush(batch);

	super->rebuilds += vdo_recovery_of(super->state) == VDO_RECOVERY_REBUILD;
	super->state = VDO_FORCE_REBUILD;
	/* This disowns every block of the journal, stray ones beyond a gap too. */
	super->recoveries++;
	super->journal_start = takeover->replay->highest_sequence + 1;
	super->logical_blocks_used = takeover->usage.logical_blocks;
	super->map_pages = takeover->usage.map_pages;
	vdo_batch_commit_super(batch, super);
	store_dirty_slabs(takeover);
}

static int enter_state(struct vdo_checkpointer *checkpointer, enum vdo_state state,
		       struct error *error)
{
	checkpointer->super.state = state;
	checkpointer->super.zones = 1;
	vdo_batch_commit_super(&checkpointer->batch, &checkpointer->super);
	return vdo_batch_result(&checkpointer->batch, error);
}

int vdo_take_over(struct vdo_checkpointer *checkpointer, struct vdo_space *space,
		  const struct vdo_replay *replay, struct error *error)
{
	const struct vdo_disk *disk = checkpointer->batch.disk;
	struct takeover takeover = {disk, checkpointer, space, replay, {0}};

	if (check_writable(&takeover, error))
		return -1;
	if (vdo_recovery_of(disk->super.state) == VDO_RECOVERY_NONE) {
		if (!load_stored_counts(&takeover, error)) {
			store_dirty_slabs(&takeover);
			return enter_state(checkpointer, VDO_DIRTY, error);
		}
		if (error->kind != ERROR_DAMAGED)
			return -1;
		engine_warn(disk->device->engine, "%s: %s; rebuilding the counts from the map",
			    disk->device->name, error->message);
	}
	if (recount(&takeover, error) || check_total(&takeover, error))
		return -1;
	store_recount(&takeover);
	return enter_state(checkpointer, VDO_DIRTY, error);
}

static int repair(struct takeover *takeover, struct error *error)
{
	if (takeover->replay->damage.kind) {
		*error = takeover->replay->damage;
		return error_prefix(error, "only `lamina read --salvage` can open this volume");
	}
	if (check_writable(takeover, error) ||
	    vdo_checkpointer_init(takeover->checkpointer, takeover->disk, error) ||
	    vdo_space_init(takeover->space, &takeover->disk->super, error) ||
	    recount(takeover, error))
		return -1;
	store_recount(takeover);
	return enter_state(takeover->checkpointer, VDO_CLEAN, error);
}

int vdo_repair(struct device *device, struct error *error)
{
	struct vdo_disk disk;
	struct vdo_replay replay;
	struct vdo_checkpointer checkpointer = {0};
	struct vdo_space space = {0};
	struct takeover takeover = {&disk, &checkpointer, &space, &replay, {0}};
	int status;

	if (vdo_disk_load(&disk, device, error) || vdo_disk_check_size(&disk, error))
		return -1;
	status = vdo_replay_load(&replay, &disk, false, error);
	if (!status)
		status = repair(&takeover, error);
	vdo_space_release(&space);
	vdo_checkpointer_release(&checkpointer);
	vdo_replay_release(&replay);
	return status;
}
