/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A write of one piece, in the numbered steps of docs/design/vdo-writing.md. Steps that touch its
 * bytes run on the request's worker, and the others in a hash zone or the ledger. A discard is step
 * 8 alone.
 */
#include <errno.h>

#include "target/vdo/format/fragment.h"
#include "target/vdo/write/parcels.h"
#include "target/vdo/write/remap.h"
#include "target/vdo/write/writer.h"

struct write {
	struct vdo_remap remap;
	struct vdo_writer *writer;
	struct work_pool_loan loan; /* As long as the data: for candidates, and then for parcels. */
	unsigned count;

	/* Sets of blocks. */
	uint32_t named;	     /* One of each set of twins, if they are to be deduplicated. */
	uint32_t unplaced;   /* They have data, and no mapping that is known to be right. */
	uint32_t candidates; /* They have a mapping, whose bytes may be the same. */
	uint32_t expanded;   /* Candidates whose bytes came from the packer. */
	uint32_t twins[VDO_PIECE_BLOCKS]; /* For each, those with the same bytes, itself too. */

	/* Each that has a PBN is a hold on that block. */
	struct vdo_mapping mappings[VDO_PIECE_BLOCKS];
	struct vdo_query query;
	union {
		struct vdo_fetch fetch;
		struct vdo_parcels parcels;
	};
	uint32_t allocated, unwritten; /* Sets of parcels. */
	unsigned replacing_blocks;
};

static const struct vdo_mapping zero_mapping = {.state = VDO_WHOLE};

static struct write *write_of_job(struct vdo_job *job)
{
	return CONTAINER_OF(job, struct write, remap.job);
}

static struct write *write_of_task(struct work_task *task)
{
	return request_state(CONTAINER_OF(task, struct request, task));
}

static const uint8_t *data_of(struct write *write, unsigned block)
{
	return (const uint8_t *)request_of_state(write)->data + block * VDO_BLOCK_BYTES;
}

static uint8_t *scratch_of(const struct write *write, unsigned block)
{
	return (uint8_t *)write->loan.buffer + block * VDO_BLOCK_BYTES;
}

static void on_worker(struct write *write, void (*step)(struct work_task *task))
{
	struct request *request = request_of_state(write);

	request->task.run = step;
	work_post(request->device->engine->scheduler, request->worker, &request->task);
}

static void await_commit(struct vdo_job *job)
{
	vdo_upkeep_flush(job->ledger, request_of_state(write_of_job(job)));
}

static void complete(struct write *write)
{
	struct request *request = request_of_state(write);

	if (!write->remap.job.status && (request->flags & REQUEST_FUA))
		vdo_job_enter(&write->remap.job, await_commit);
	else
		request_complete(request, write->remap.job.status);
}

static void finish(struct work_task *task)
{
	struct write *write = write_of_task(task);

	work_pool_give(write->writer->pool, &write->loan);
	complete(write);
}

static void recorded(struct vdo_query *query)
{
	on_worker(CONTAINER_OF(query, struct write, query), finish);
}

/* 9. Record. Where twins overflowed one copy, the last has the copy with room for more. */
static void record(struct vdo_remap *remap)
{
	struct write *write = CONTAINER_OF(remap, struct write, remap);
	struct vdo_ledger *ledger = remap->job.ledger;
	uint32_t blocks = remap->job.status ? 0 : write->named;

	ledger->replacing_blocks -= write->replacing_blocks;
	if (ledger->wants_space) {
		ledger->wants_space = false;
		vdo_ledger_wake(ledger);
	}
	for (uint32_t left = blocks; left;) {
		unsigned block = vdo_take_block(&left);

		write->query.advice[block] =
			write->mappings[31 - __builtin_clz(write->twins[block])];
	}
	vdo_query_record(&write->query, blocks, recorded);
}

/* 8. Map. Only now can others share the new blocks. */
static void map(struct vdo_job *job)
{
	struct write *write = write_of_job(job);

	while (write->allocated) {
		const struct vdo_parcel *parcel =
			&write->parcels.parcels[vdo_take_block(&write->allocated)];
		uint32_t blocks = job->status ? 0 : parcel->blocks;

		vdo_space_settle(&job->ledger->space, parcel->pbn, vdo_count_blocks(blocks));
		while (blocks) {
			unsigned block = vdo_take_block(&blocks);

			write->mappings[block] =
				vdo_mapping_make(write->parcels.states[block], parcel->pbn);
		}
	}
	vdo_remap_start(job);
}

static void store(struct work_task *task);

static void run_stored(struct request *lower)
{
	struct request *request = lower->owner;
	struct write *write = request_state(request);

	write->remap.job.status = lower->status;
	if (write->unwritten && !lower->status)
		store(&request->task);
	else
		vdo_job_enter(&write->remap.job, map);
}

/* 7. Store, in one write for each run of parcels that lie in a row, in memory and on the disk. */
static void store(struct work_task *task)
{
	struct write *write = write_of_task(task);
	const struct vdo_disk *disk = write->writer->ledger.disk;
	struct request *lower = request_clone(request_of_state(write), run_stored);
	const struct vdo_parcel *first = &write->parcels.parcels[vdo_take_block(&write->unwritten)];
	uint64_t blocks = 1;

	for (uint32_t left = write->unwritten; left; blocks++) {
		const struct vdo_parcel *next = &write->parcels.parcels[vdo_take_block(&left)];

		if (next->pbn != first->pbn + blocks ||
		    next->bytes != first->bytes + blocks * VDO_BLOCK_BYTES)
			break;
		write->unwritten = left;
	}
	lower->flags = 0;
	lower->offset_bytes = vdo_disk_offset(disk, first->pbn);
	lower->length_bytes = blocks * VDO_BLOCK_BYTES;
	lower->data = (void *)first->bytes;
	device_submit(disk->device, lower);
}

static void drop_candidates(struct write *write)
{
	while (write->candidates) {
		unsigned block = vdo_take_block(&write->candidates);

		vdo_ledger_drop(&write->writer->ledger, write->mappings[block]);
		write->mappings[block] = zero_mapping;
	}
}

static int give_to_packer(struct write *write, struct vdo_parcel *parcel)
{
	while (parcel->blocks) {
		unsigned first = (unsigned)__builtin_ctz(parcel->blocks);
		uint32_t equal = write->twins[first] & parcel->blocks;
		size_t length_bytes;
		const uint8_t *fragment = vdo_fragment_find(
			parcel->bytes, (unsigned)write->parcels.states[first] - VDO_FIRST_FRAGMENT,
			&length_bytes);
		struct vdo_mapping mapping;
		int status = vdo_packer_add(&write->writer->ledger, fragment, length_bytes,
					    vdo_count_blocks(equal), &mapping);

		if (status)
			return status;
		parcel->blocks &= ~equal;
		while (equal)
			write->mappings[vdo_take_block(&equal)] = mapping;
	}
	return 0;
}

/* After a failure it can be called again. It then says how many free blocks it needs. */
static int find_space(struct write *write, uint64_t *needed_blocks)
{
	struct vdo_space *space = &write->writer->ledger.space;
	struct vdo_parcels *parcels = &write->parcels;

	*needed_blocks = 1;
	for (uint32_t left = parcels->loose; left;) {
		int status = give_to_packer(write, &parcels->parcels[vdo_take_block(&left)]);

		if (status)
			return status;
	}
	*needed_blocks = vdo_count_blocks(parcels->kept);
	if (space->free_blocks < *needed_blocks)
		return -ENOSPC;
	for (uint32_t left = parcels->kept; left;)
		parcels->parcels[vdo_take_block(&left)].pbn = vdo_space_allocate(space);
	write->allocated = write->unwritten = parcels->kept;
	return 0;
}

/* 6. Place. */
static void place(struct vdo_job *job)
{
	struct write *write = write_of_job(job);
	struct vdo_ledger *ledger = job->ledger;
	uint64_t needed_blocks = 0;
	int status;

	drop_candidates(write);
	status = ledger->failure ? 0 : find_space(write, &needed_blocks);
	if (status == -EAGAIN) {
		vdo_job_park(job);
		return;
	}
	if (status == -ENOSPC &&
	    vdo_ledger_await_space(job, needed_blocks, ledger->replacing_blocks))
		return;
	job->status = ledger->failure ? ledger->failure : status;
	write->replacing_blocks = write->count;
	ledger->replacing_blocks += write->count;
	if (write->unwritten)
		on_worker(write, store);
	else
		map(job);
}

/* 5. Compress. */
static void compress(struct work_task *task)
{
	struct write *write = write_of_task(task);

	vdo_parcels_pack(&write->parcels, data_of(write, 0), write->unplaced, write->twins,
			 write->writer->compresses, write->loan.buffer);
	vdo_job_enter(&write->remap.job, place);
}

/* Of the named blocks, those with a twin in the set. */
static uint32_t names_of(const struct write *write, uint32_t blocks)
{
	uint32_t names = 0;

	while (blocks)
		names |= write->twins[vdo_take_block(&blocks)] & write->named;
	return names;
}

static void advised(struct vdo_query *query);

static void retry(struct vdo_query *query)
{
	struct write *write = CONTAINER_OF(query, struct write, query);

	vdo_query_look_up(query, names_of(write, write->unplaced), true, advised);
}

/* What is stored must be claimed first. Claims are taken in order, so all are taken afresh. */
static void end_comparing(struct write *write)
{
	if (names_of(write, write->unplaced) & ~write->query.claimed)
		vdo_query_record(&write->query, 0, retry);
	else
		on_worker(write, compress);
}

/* A candidate that cannot be read is merely no match. */
static void compare(struct vdo_fetch *fetch)
{
	struct write *write = CONTAINER_OF(fetch, struct write, fetch);
	uint32_t readable = fetch->filled | write->expanded;

	while (readable) {
		unsigned block = vdo_take_block(&readable);
		uint32_t equal = write->twins[block] & write->candidates;

		if (memcmp(data_of(write, block), scratch_of(write, block), VDO_BLOCK_BYTES) == 0) {
			write->candidates &= ~equal;
			write->unplaced &= ~equal;
		}
	}
	end_comparing(write);
}

/* 4. Compare. */
static void fetch_candidates(struct work_task *task)
{
	struct write *write = write_of_task(task);
	struct vdo_fetch *fetch = &write->fetch;

	fetch->disk = write->writer->ledger.disk;
	fetch->pool = write->writer->fetch_pool;
	fetch->request = write->remap.request;
	fetch->done = compare;
	fetch->data = write->loan.buffer;
	fetch->count = write->count;
	vdo_fetch_start(fetch);
}

/* The first twin that is held stands for them all in the comparison. */
static void hold_advice(struct write *write, unsigned named)
{
	struct vdo_ledger *ledger = &write->writer->ledger;
	struct vdo_mapping advice = write->query.advice[named];
	uint32_t wanting = write->twins[named] & write->unplaced;
	unsigned first = (unsigned)__builtin_ctz(wanting);
	int bin;

	if (!advice.pbn || !vdo_space_can_hold(&ledger->space, advice.pbn, 1))
		return;
	bin = vdo_packer_find(&ledger->packer, advice.pbn);
	if (bin < 0)
		write->fetch.mappings[first] = advice;
	else if (vdo_packer_expand(&ledger->packer, bin, advice, scratch_of(write, first)))
		write->expanded |= vdo_block_bit(first);
	else
		return;
	while (wanting && vdo_space_can_hold(&ledger->space, advice.pbn, 1)) {
		unsigned block = vdo_take_block(&wanting);

		vdo_space_hold(&ledger->space, advice.pbn, 1);
		write->mappings[block] = advice;
		write->candidates |= vdo_block_bit(block);
	}
}

/* 3. Hold the candidates, so that their bytes cannot change between the comparison and step 8. */
static void hold(struct vdo_job *job)
{
	struct write *write = write_of_job(job);

	drop_candidates(write);
	write->expanded = 0;
	for (unsigned block = 0; block < write->count; block++)
		write->fetch.mappings[block] = VDO_FETCH_SKIP;
	for (uint32_t left = names_of(write, write->unplaced); left;)
		hold_advice(write, vdo_take_block(&left));
	if (write->candidates)
		on_worker(write, fetch_candidates);
	else
		end_comparing(write);
}

static void advised(struct vdo_query *query)
{
	struct write *write = CONTAINER_OF(query, struct write, query);

	for (uint32_t left = names_of(write, write->unplaced); left;) {
		if (query->advice[vdo_take_block(&left)].pbn) {
			vdo_job_enter(&write->remap.job, hold);
			return;
		}
	}
	on_worker(write, compress);
}

/* Joins a block to the first earlier one with the same bytes, or else names it. */
static void find_twin(struct write *write, unsigned block)
{
	const struct vdo_name *names = write->query.names;

	for (uint32_t left = write->named; left;) {
		unsigned earlier = vdo_take_block(&left);

		if (vdo_name_equal(&names[earlier], &names[block]) &&
		    memcmp(data_of(write, earlier), data_of(write, block), VDO_BLOCK_BYTES) == 0) {
			uint32_t equal = write->twins[earlier] | vdo_block_bit(block);

			for (uint32_t twins = equal; twins;)
				write->twins[vdo_take_block(&twins)] = equal;
			return;
		}
	}
	write->named |= vdo_block_bit(block);
}

static void name_blocks(struct write *write)
{
	const void *blocks[VDO_PIECE_BLOCKS];
	struct vdo_name names[VDO_PIECE_BLOCKS];
	size_t count = 0;

	for (uint32_t left = write->unplaced; left;)
		blocks[count++] = data_of(write, vdo_take_block(&left));
	vdo_name_blocks(blocks, count, names);
	count = 0;
	for (uint32_t left = write->unplaced; left;) {
		unsigned block = vdo_take_block(&left);

		write->query.names[block] = names[count++];
		find_twin(write, block);
	}
}

/* 1. Name, and then 2. Look up. */
static void begin(struct work_task *task)
{
	struct write *write = CONTAINER_OF(task, struct write, loan.task);
	struct request *request = request_of_state(write);

	for (unsigned block = 0; block < write->count; block++) {
		write->mappings[block] = zero_mapping;
		write->twins[block] = vdo_block_bit(block);
		if (memcmp(data_of(write, block), request->device->engine->zeros,
			   VDO_BLOCK_BYTES) != 0)
			write->unplaced |= vdo_block_bit(block);
	}
	if (!write->query.zones || !write->unplaced) {
		compress(&request->task);
		return;
	}
	name_blocks(write);
	vdo_query_look_up(&write->query, write->named, false, advised);
}

static void start_write(struct write *write, const struct request *request)
{
	write->remap.mappings = write->mappings;
	write->remap.done = record;
	write->count = (unsigned)(request->length_bytes / VDO_BLOCK_BYTES);
	write->named = write->unplaced = write->candidates = 0;
	write->allocated = write->unwritten = 0;
	write->query.zones = write->writer->hash_zones;
	write->query.claimed = 0;
	write->loan.task.run = begin;
	if (work_pool_take(write->writer->pool, request->length_bytes, &write->loan))
		begin(&write->loan.task);
}

static void discarded(struct vdo_remap *remap)
{
	complete(CONTAINER_OF(remap, struct write, remap));
}

size_t vdo_writer_state_bytes(void)
{
	return sizeof(struct write);
}

void vdo_writer_submit(struct vdo_writer *writer, struct request *request)
{
	struct write *write = request_state(request);
	struct vdo_remap *remap = &write->remap;

	write->writer = writer;
	remap->job.ledger = &writer->ledger;
	remap->job.status = 0;
	remap->request = request_lower(request);
	remap->next_lbn = request->offset_bytes / VDO_BLOCK_BYTES;
	remap->end_lbn = request_end(request) / VDO_BLOCK_BYTES;
	if (request->op == REQUEST_WRITE) {
		start_write(write, request);
	} else if (request->op == REQUEST_FLUSH) {
		vdo_job_enter(&remap->job, await_commit);
	} else {
		remap->mappings = NULL;
		remap->done = discarded;
		vdo_job_enter(&remap->job, vdo_remap_start);
	}
}
