/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/write/remap.h"

#include <errno.h>

#include "target/vdo/write/ledger.h"

/* For a discard's turn at one leaf. */
#define TURN_COST_NS 10000

/* What to do once the page in hand is released. */
enum outcome {
	GO_ON,
	PARK,
	GROW,
};

static void resume(struct vdo_job *job);

static struct vdo_remap *remap_of(struct vdo_job *job)
{
	return CONTAINER_OF(job, struct vdo_remap, job);
}

static uint64_t leaf_end_lbn(const struct vdo_remap *remap)
{
	return min_u64((remap->lookup.leaf + 1) * VDO_PAGE_SLOTS, remap->end_lbn);
}

/* Of the page that is held. */
static uint64_t page_pbn(const struct vdo_remap *remap)
{
	return vdo_disk_pbn(remap->job.ledger->disk, remap->lookup.page->offset_bytes);
}

/* How many entries may change the page that is held, now. */
static uint64_t room_for_entries(const struct vdo_remap *remap)
{
	struct vdo_ledger *ledger = remap->job.ledger;
	enum metadata_room room = metadata_is_dirty(remap->lookup.page)
					  ? METADATA_ROOMY
					  : metadata_room(ledger->map->pages);
	bool discards = !remap->mappings;

	if (room != METADATA_ROOMY)
		ledger->wants_checkpoint = true;
	if (room == METADATA_FULL || (room == METADATA_CROWDED && discards))
		return 0;
	return vdo_upkeep_room(ledger, discards);
}

static void enter_change(const struct vdo_remap *remap, const struct vdo_journal_entry *entry)
{
	struct vdo_journal *journal = &remap->job.ledger->journal;

	vdo_journal_append(journal, entry);
	vdo_page_set(remap->lookup.page->bytes, entry->slot, entry->mapping);
	metadata_mark_dirty(remap->lookup.page, journal->epoch_sequence);
}

/* False if the counts turn out to be damaged. */
static bool replace(const struct vdo_remap *remap, unsigned slot, struct vdo_mapping old,
		    struct vdo_mapping mapping)
{
	struct vdo_ledger *ledger = remap->job.ledger;
	struct vdo_journal_entry entry = {
		.page_pbn = page_pbn(remap),
		.slot = (uint16_t)slot,
		.mapping = mapping,
	};

	/* An invalid mapping counts for nothing. */
	if (vdo_is_valid_mapping(&ledger->disk->super, old))
		entry.old_mapping = old;
	vdo_ledger_drop(ledger, entry.old_mapping);
	if (!ledger->failure)
		enter_change(remap, &entry);
	return !ledger->failure;
}

static enum outcome change_leaf(struct vdo_remap *remap)
{
	uint64_t end_lbn = leaf_end_lbn(remap);
	uint64_t room = room_for_entries(remap);
	unsigned slot = (unsigned)(remap->next_lbn % VDO_PAGE_SLOTS);

	for (; remap->next_lbn < end_lbn; remap->next_lbn++, slot++) {
		struct vdo_mapping old = vdo_page_get(remap->lookup.page->bytes, slot);
		struct vdo_mapping mapping =
			remap->mappings ? *remap->mappings : vdo_mapping_make(VDO_UNMAPPED, 0);

		if (vdo_mapping_equal(old, mapping))
			vdo_ledger_drop(remap->job.ledger, mapping);
		else if (!room--)
			return PARK;
		else if (!replace(remap, slot, old, mapping))
			break;
		if (remap->mappings)
			remap->mappings++;
	}
	return GO_ON;
}

static void stop_growing(struct vdo_remap *remap, unsigned count)
{
	struct vdo_ledger *ledger = remap->job.ledger;
	struct vdo_remap **link = &ledger->growing;

	while (*link != remap)
		link = &(*link)->next_growing;
	*link = remap->next_growing;
	vdo_space_settle(&ledger->space, remap->new_page_pbn, count);
	remap->new_page_pbn = 0;
	vdo_ledger_wake(ledger);
}

/* Nobody else was adding this page, so the one in hand is still its parent. */
static enum outcome link_new_page(struct vdo_remap *remap)
{
	const struct vdo_journal_entry entry = {
		.page_pbn = page_pbn(remap),
		.slot = (uint16_t)vdo_page_slot(remap->lookup.leaf, remap->lookup.height),
		.adds_page = true,
		.mapping = vdo_mapping_make(VDO_WHOLE, remap->new_page_pbn),
	};

	if (!room_for_entries(remap))
		return PARK;
	enter_change(remap, &entry);
	stop_growing(remap, VDO_COUNT_MAX);
	return GO_ON;
}

/* Zeros read the same with no leaf, so they need not fail for want of one. */
static void do_without_leaf(struct vdo_remap *remap)
{
	for (; remap->next_lbn < leaf_end_lbn(remap); remap->next_lbn++, remap->mappings++) {
		if (remap->mappings->pbn) {
			remap->job.status = -ENOSPC;
			return;
		}
	}
}

/*
 * Starts on the highest page that is missing above the leaf. It is zeros on the disk, like data,
 * before any entry mentions it, so its first write cannot tear over garbage. False if it has to
 * wait.
 */
static bool grow(struct vdo_remap *remap)
{
	struct vdo_ledger *ledger = remap->job.ledger;

	remap->new_page_key = vdo_page_key(remap->lookup.leaf, remap->lookup.height - 1);
	for (const struct vdo_remap *other = ledger->growing; other; other = other->next_growing) {
		if (other->new_page_key == remap->new_page_key) {
			vdo_job_park(&remap->job);
			return false;
		}
	}
	if (!ledger->space.free_blocks) {
		if (vdo_ledger_await_space(&remap->job, 1, 0))
			return false;
		do_without_leaf(remap);
		return true;
	}
	remap->new_page_pbn = vdo_space_allocate(&ledger->space);
	remap->next_growing = ledger->growing;
	ledger->growing = remap;
	vdo_job_write(&remap->job, remap->request, remap->new_page_pbn,
		      ledger->disk->device->engine->zeros, resume);
	return false;
}

static enum outcome use_page(struct vdo_remap *remap)
{
	/* A damaged link can lead to data, which reads as an empty page and must not become one. */
	if (remap->lookup.height < VDO_ROOT_HEIGHT &&
	    !vdo_space_may_be_page(&remap->job.ledger->space, page_pbn(remap))) {
		remap->job.status = -EBADMSG;
		return GO_ON;
	}
	if (!remap->lookup.height)
		return change_leaf(remap);
	if (remap->mappings)
		return remap->new_page_pbn ? link_new_page(remap) : GROW;
	vdo_gaps_note(&remap->gaps, &remap->lookup);
	remap->next_lbn = vdo_gaps_next_leaf(&remap->gaps, remap->lookup.leaf) * VDO_PAGE_SLOTS;
	return GO_ON;
}

/* False if it has to wait. */
static bool take_turn(struct vdo_remap *remap)
{
	enum outcome outcome;

	if (!vdo_lookup_leaf(&remap->lookup, remap->next_lbn / VDO_PAGE_SLOTS))
		return false;
	remap->job.status = remap->lookup.status;
	if (remap->job.status)
		return true;
	outcome = use_page(remap);
	metadata_release(remap->lookup.page);
	if (outcome == PARK)
		vdo_job_park(&remap->job);
	return outcome == GROW ? grow(remap) : outcome == GO_ON;
}

static void finish(struct vdo_remap *remap)
{
	if (remap->new_page_pbn)
		stop_growing(remap, 0);
	for (; remap->mappings && remap->next_lbn < remap->end_lbn; remap->next_lbn++)
		vdo_ledger_drop(remap->job.ledger, *remap->mappings++);
	remap->done(remap);
}

static void come_back(struct work_task *task)
{
	struct request *request = CONTAINER_OF(task, struct request, task);

	vdo_job_enter(request->owner, resume);
}

/* To the back of the worker's backlog, since the ledger itself goes before all of that. */
static void give_way(struct vdo_remap *remap)
{
	remap->request->owner = &remap->job;
	remap->request->task.run = come_back;
	work_spread(&remap->request->task, TURN_COST_NS);
}

static bool is_over(struct vdo_remap *remap)
{
	if (!remap->job.status)
		remap->job.status = remap->job.ledger->failure;
	return remap->job.status || remap->next_lbn >= remap->end_lbn;
}

static void resume(struct vdo_job *job)
{
	struct vdo_remap *remap = remap_of(job);

	job->step = resume;
	for (bool is_first = true; !is_over(remap); is_first = false) {
		if (!is_first && !remap->mappings) {
			give_way(remap);
			return;
		}
		if (!take_turn(remap))
			return;
	}
	finish(remap);
}

static void resume_at_page(struct vdo_job *job)
{
	metadata_unpin(remap_of(job)->lookup.page);
	resume(job);
}

/* Outside the ledger. The pin keeps the page until the ledger can look for it again. */
static void page_came(struct vdo_lookup *lookup)
{
	struct vdo_remap *remap = CONTAINER_OF(lookup, struct vdo_remap, lookup);

	remap->job.status = lookup->status;
	if (lookup->page) {
		metadata_pin(lookup->page);
		metadata_release(lookup->page);
	}
	vdo_job_enter(&remap->job, lookup->page ? resume_at_page : resume);
}

void vdo_remap_start(struct vdo_job *job)
{
	struct vdo_remap *remap = remap_of(job);

	remap->lookup.map = job->ledger->map;
	remap->lookup.super = &job->ledger->disk->super;
	remap->lookup.request = remap->request;
	remap->lookup.resume = page_came;
	remap->new_page_pbn = 0;
	if (!remap->mappings)
		remap->gaps = (struct vdo_gaps){0};
	resume(job);
}
