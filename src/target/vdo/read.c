/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A read: gather its mappings from one leaf or two, then fetch the blocks. */
#include <errno.h>

#include "target/vdo/internal.h"

static uint64_t next_lbn(struct vdo_read_state *state)
{
	return request_of_state(state)->offset_bytes / VDO_BLOCK_BYTES + state->fetch.count;
}

static uint64_t blocks_left(struct vdo_read_state *state)
{
	return request_of_state(state)->length_bytes / VDO_BLOCK_BYTES - state->fetch.count;
}

static void finish(struct vdo_read_state *state, int status)
{
	struct request *request = request_of_state(state);
	const struct vdo_writer *writer = vdo_of(request)->writer;

	if (writer)
		readers_leave(writer->ledger.readers, state->phase);
	request_complete(request, status);
}

/* Takes what the request needs from the leaf that was looked up. False if that ended it. */
static bool take_mappings(struct vdo_read_state *state)
{
	const struct vdo_lookup *lookup = &state->lookup;
	unsigned slot = (unsigned)(next_lbn(state) % VDO_PAGE_SLOTS);
	uint64_t end_slot = min_u64(VDO_PAGE_SLOTS, slot + blocks_left(state));
	int status = lookup->status;

	for (; slot < end_slot && !status; slot++) {
		struct vdo_mapping mapping = lookup->height
						     ? vdo_mapping_make(VDO_UNMAPPED, 0)
						     : vdo_page_get(lookup->page->bytes, slot);

		if (!vdo_is_valid_mapping(lookup->super, mapping))
			status = -EBADMSG;
		state->fetch.mappings[state->fetch.count++] = mapping;
	}
	if (lookup->page)
		metadata_release(lookup->page);
	if (status)
		finish(state, status);
	return !status;
}

static int bin_of(const struct vdo_ledger *ledger, struct vdo_mapping mapping)
{
	return vdo_is_fragment(mapping) ? vdo_packer_find(&ledger->packer, mapping.pbn) : -1;
}

static void fetch_the_rest(struct work_task *task)
{
	struct vdo_read_state *state = request_state(CONTAINER_OF(task, struct request, task));

	if (state->job.status)
		finish(state, state->job.status);
	else
		vdo_fetch_start(&state->fetch);
}

static void take_from_packer(struct vdo_job *job)
{
	struct vdo_read_state *state = CONTAINER_OF(job, struct vdo_read_state, job);
	struct request *request = request_of_state(state);
	struct vdo_fetch *fetch = &state->fetch;

	for (unsigned i = 0; i < fetch->count; i++) {
		int bin = bin_of(job->ledger, fetch->mappings[i]);

		if (bin < 0)
			continue;
		if (!vdo_packer_expand(&job->ledger->packer, bin, fetch->mappings[i],
				       fetch->data + i * VDO_BLOCK_BYTES))
			job->status = -EBADMSG;
		fetch->mappings[i] = VDO_FETCH_SKIP;
	}
	request->task.run = fetch_the_rest;
	work_post(request->device->engine->scheduler, request->worker, &request->task);
}

/* Only a read of fragments that are not yet on the disk has to visit the ledger. */
static void fetch_blocks(struct vdo_read_state *state)
{
	struct vdo_writer *writer = vdo_of(request_of_state(state))->writer;

	for (unsigned i = 0; writer && i < state->fetch.count; i++) {
		if (bin_of(&writer->ledger, state->fetch.mappings[i]) >= 0) {
			state->job = (struct vdo_job){.ledger = &writer->ledger};
			vdo_job_enter(&state->job, take_from_packer);
			return;
		}
	}
	vdo_fetch_start(&state->fetch);
}

static void gather(struct vdo_read_state *state)
{
	while (blocks_left(state))
		if (!vdo_lookup_leaf(&state->lookup, next_lbn(state) / VDO_PAGE_SLOTS) ||
		    !take_mappings(state))
			return;
	fetch_blocks(state);
}

static void leaf_found(struct vdo_lookup *lookup)
{
	struct vdo_read_state *state = CONTAINER_OF(lookup, struct vdo_read_state, lookup);

	if (take_mappings(state))
		gather(state);
}

static void fetched(struct vdo_fetch *fetch)
{
	finish(CONTAINER_OF(fetch, struct vdo_read_state, fetch), fetch->status);
}

void vdo_read(struct request *request)
{
	struct vdo_read_state *state = request_state(request);
	struct vdo_fetch *fetch = &state->fetch;

	vdo_lookup_init(&state->lookup, request, leaf_found);
	fetch->disk = &vdo_of(request)->disk;
	fetch->pool = vdo_of(request)->fetch_pool;
	fetch->request = request_lower(request);
	fetch->done = fetched;
	fetch->data = request->data;
	fetch->count = 0;
	if (vdo_of(request)->writer)
		state->phase = readers_enter(vdo_of(request)->writer->ledger.readers);
	gather(state);
}
