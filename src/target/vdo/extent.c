/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Extents, from the map alone. A run grows leaf by leaf, and a run of zeros jumps over gaps. */
#include <errno.h>

#include "target/vdo/internal.h"

/* A run of data ends after this many, so that its reader can begin: about 200 MiB. */
#define DATA_LOOKUPS_MAX 64
/* A run of zeros lets other tasks have the worker this often. */
#define LOOKUPS_PER_TURN 64

static uint64_t end_lbn(struct vdo_extent_state *state)
{
	return request_end(request_of_state(state)) / VDO_BLOCK_BYTES;
}

static bool run_takes(struct vdo_extent_state *state, enum vdo_run_kind kind)
{
	if (state->kind == VDO_RUN_NONE)
		state->kind = kind;
	return state->kind == kind;
}

static enum vdo_run_kind kind_of(const struct vdo_super *super, struct vdo_mapping mapping)
{
	if (!vdo_is_valid_mapping(super, mapping))
		return VDO_RUN_DAMAGED;
	return mapping.pbn ? VDO_RUN_DATA : VDO_RUN_ZEROS;
}

static bool extend_over_leaf(struct vdo_extent_state *state)
{
	const struct vdo_lookup *lookup = &state->lookup;
	uint64_t first_lbn = lookup->leaf * VDO_PAGE_SLOTS;
	uint64_t last_lbn = min_u64(first_lbn + VDO_PAGE_SLOTS, end_lbn(state)) - 1;

	for (; state->next_lbn <= last_lbn; state->next_lbn++) {
		unsigned slot = (unsigned)(state->next_lbn - first_lbn);

		if (!run_takes(state,
			       kind_of(lookup->super, vdo_page_get(lookup->page->bytes, slot))))
			return false;
	}
	return true;
}

static bool extend_over_absent_leaf(struct vdo_extent_state *state)
{
	vdo_gaps_note(&state->gaps, &state->lookup);
	return run_takes(state, VDO_RUN_ZEROS);
}

static void finish(struct vdo_extent_state *state)
{
	struct request *request = request_of_state(state);

	request->extent = (struct extent){
		.length_bytes = min_u64(state->next_lbn, end_lbn(state)) * VDO_BLOCK_BYTES -
				request->offset_bytes,
		.hole = state->kind == VDO_RUN_ZEROS,
		.zero = state->kind == VDO_RUN_ZEROS,
		.damaged = state->kind == VDO_RUN_DAMAGED,
	};
	request_complete(request, 0);
}

/*
 * Each page of a sound map costs a run at most one lookup for itself, and one for the gap after it.
 * A map whose links lead to the same pages again and again could cost a billion.
 */
static bool has_looped(const struct vdo_extent_state *state)
{
	return state->lookups > 2 * (vdo_data_blocks(state->lookup.super) + VDO_TREES);
}

/* Uses the result of a lookup. False if that ended the request. */
static bool extend(struct vdo_extent_state *state)
{
	const struct vdo_lookup *lookup = &state->lookup;
	bool goes_on;

	if (lookup->status) {
		/* Where the disk failed, promise nothing: a read will try again, and say why. */
		goes_on = run_takes(state,
				    lookup->status == -EBADMSG ? VDO_RUN_DAMAGED : VDO_RUN_DATA);
	} else {
		goes_on = lookup->height ? extend_over_absent_leaf(state) : extend_over_leaf(state);
		metadata_release(lookup->page);
	}
	state->lookups++;
	if (has_looped(state)) {
		request_complete(request_of_state(state), -EBADMSG);
		return false;
	}
	if (goes_on)
		state->next_lbn = vdo_gaps_next_leaf(&state->gaps, lookup->leaf) * VDO_PAGE_SLOTS;
	if (goes_on && state->next_lbn < end_lbn(state) &&
	    (state->kind == VDO_RUN_ZEROS || state->lookups < DATA_LOOKUPS_MAX))
		return true;
	finish(state);
	return false;
}

static void take_turn(struct work_task *task)
{
	struct vdo_extent_state *state = request_state(CONTAINER_OF(task, struct request, task));

	for (unsigned i = 0; i < LOOKUPS_PER_TURN; i++)
		if (!vdo_lookup_leaf(&state->lookup, state->next_lbn / VDO_PAGE_SLOTS) ||
		    !extend(state))
			return;
	work_defer(task);
}

static void leaf_found(struct vdo_lookup *lookup)
{
	struct vdo_extent_state *state = CONTAINER_OF(lookup, struct vdo_extent_state, lookup);

	if (extend(state))
		take_turn(&request_of_state(state)->task);
}

void vdo_find_extent(struct request *request)
{
	struct vdo_extent_state *state = request_state(request);

	*state = (struct vdo_extent_state){.next_lbn = request->offset_bytes / VDO_BLOCK_BYTES};
	vdo_lookup_init(&state->lookup, request, leaf_found);
	request->task.run = take_turn;
	take_turn(&request->task);
}
