/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "vdo/workload.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "block/blocking.h"
#include "block/memory_device.h"
#include "unit.h"

#define OPERATION_BLOCKS_MAX 80U
#define NEVER UINT64_MAX

/* Ticks are the workload's own clock, and times are the store's. A failed change never ends. */
struct operation {
	uint64_t start_tick, end_tick;
	uint64_t start_time, durable_time;
};

struct version {
	const struct operation *operation;
	struct version *older;
	uint32_t value;
};

struct slot {
	struct blocking_call *call;
	struct operation *operation; /* NULL while the slot is idle. */
	unsigned first_block;
	uint8_t *data;
};

struct workload {
	struct workload_plan plan;
	uint64_t random, tick;
	struct operation *operations; /* The first stands for the starting values. */
	unsigned operation_count, first_unflushed, failures;
	struct version **newest;
};

static unsigned blocks_of(const struct workload_plan *plan)
{
	return plan->regions * plan->region_blocks;
}

static uint64_t offset_of(const struct workload_plan *plan, unsigned block)
{
	uint64_t first_lbn = block / plan->region_blocks * plan->stride_blocks + VDO_PAGE_SLOTS -
			     plan->region_blocks / 2;

	return (first_lbn + block % plan->region_blocks) * VDO_BLOCK_BYTES;
}

uint64_t workload_logical_blocks(const struct workload_plan *plan)
{
	return offset_of(plan, blocks_of(plan) - 1) / VDO_BLOCK_BYTES + 1;
}

static void *allocate(size_t count, size_t bytes)
{
	void *memory = calloc(count, bytes);

	if (!memory)
		abort();
	return memory;
}

static void add_version(struct workload *workload, unsigned block,
			const struct operation *operation, uint32_t value)
{
	struct version *version = allocate(1, sizeof(*version));

	*version = (struct version){operation, workload->newest[block], value};
	workload->newest[block] = version;
}

struct workload *workload_create(const struct workload_plan *plan, const uint32_t *values)
{
	struct workload *workload = allocate(1, sizeof(*workload));

	*workload = (struct workload){
		.plan = *plan,
		.random = plan->seed,
		.operations = allocate(plan->operations + 1, sizeof(struct operation)),
		.operation_count = 1,
		.newest = allocate(blocks_of(plan), sizeof(struct version *)),
	};
	for (unsigned block = 0; block < blocks_of(plan); block++)
		add_version(workload, block, workload->operations, values ? values[block] : 0);
	return workload;
}

void workload_destroy(struct workload *workload)
{
	for (unsigned block = 0; block < blocks_of(&workload->plan); block++) {
		for (struct version *version = workload->newest[block], *older; version;
		     version = older) {
			older = version->older;
			free(version);
		}
	}
	free(workload->newest);
	free(workload->operations);
	free(workload);
}

/*
 * A value is out of date once a change that began after its own had ended has settled: for a read,
 * by ending before that tick, and for a cut, by being durable at that time.
 */
static void assert_possible(const struct workload *workload, unsigned block, uint32_t value,
			    uint64_t tick, uint64_t time)
{
	uint64_t settled_tick = 0;

	for (const struct version *version = workload->newest[block]; version;
	     version = version->older) {
		const struct operation *operation = version->operation;

		if (version->value == value && operation->start_time <= time &&
		    operation->end_tick >= settled_tick)
			return;
		if (time == NEVER ? operation->end_tick < tick : operation->durable_time <= time)
			settled_tick = max_u64(settled_tick, operation->start_tick);
	}
	fail_msg("block %u cannot hold value %u", block, value);
}

void workload_assert_cut(const struct workload *workload, const uint32_t *values, uint64_t time)
{
	for (unsigned block = 0; block < blocks_of(&workload->plan); block++)
		assert_possible(workload, block, values[block], 0, time);
}

void workload_assert_final(const struct workload *workload, const uint32_t *values)
{
	for (unsigned block = 0; block < blocks_of(&workload->plan); block++)
		assert_possible(workload, block, values[block], NEVER, NEVER);
}

uint32_t *workload_read(const struct workload_plan *plan, struct device *device)
{
	uint32_t *values = allocate(blocks_of(plan), sizeof(*values));
	uint8_t *data = allocate(plan->region_blocks, VDO_BLOCK_BYTES);
	struct error error;

	for (unsigned block = 0; block < blocks_of(plan); block++) {
		unsigned index = block % plan->region_blocks;

		if (!index && device_read(device, offset_of(plan, block), data,
					  plan->region_blocks * VDO_BLOCK_BYTES, &error))
			fail_msg("%s", error.message);
		values[block] = value_in_block(data + index * VDO_BLOCK_BYTES);
	}
	free(data);
	return values;
}

static unsigned below(struct workload *workload, unsigned limit)
{
	return (unsigned)((next_random(&workload->random) >> 16) % limit);
}

static enum request_op choose_op(struct workload *workload)
{
	static const enum request_op ops[] = {
		REQUEST_WRITE, REQUEST_WRITE, REQUEST_WRITE, REQUEST_WRITE,   REQUEST_WRITE,
		REQUEST_WRITE, REQUEST_READ,  REQUEST_READ,  REQUEST_DISCARD, REQUEST_ZERO,
	};

	if (below(workload, 100) < workload->plan.flush_percent)
		return REQUEST_FLUSH;
	return ops[below(workload, ARRAY_LENGTH(ops))];
}

/* Some writes are mostly one very common value, which soon has more references than fit. */
static void choose_values(struct workload *workload, struct slot *slot, unsigned blocks)
{
	bool writes = slot->call->request.op == REQUEST_WRITE;
	bool repeats = below(workload, 4) == 0;
	uint32_t common = value_of(VALUE_NOISE + workload->plan.seed % 2, 0);

	for (unsigned i = 0; i < blocks; i++) {
		uint32_t value = 1 + below(workload, workload->plan.values);

		if (!writes || below(workload, 16) == 0)
			value = 0;
		else if (repeats && below(workload, 8))
			value = common;
		if (writes)
			fill_block(slot->data + i * VDO_BLOCK_BYTES, value);
		add_version(workload, slot->first_block + i, slot->operation, value);
	}
}

static void choose_range(struct workload *workload, struct slot *slot)
{
	const struct workload_plan *plan = &workload->plan;
	struct request *request = &slot->call->request;
	unsigned blocks = 1 + below(workload, below(workload, 2) ? 4 : OPERATION_BLOCKS_MAX);

	slot->first_block = below(workload, blocks_of(plan));
	blocks = (unsigned)min_u64(blocks,
				   plan->region_blocks - slot->first_block % plan->region_blocks);
	request->offset_bytes = offset_of(plan, slot->first_block);
	request->length_bytes = blocks * VDO_BLOCK_BYTES;
	if (!request_modifies(request))
		return;
	if (below(workload, 100) < plan->flush_percent)
		request->flags = REQUEST_FUA;
	choose_values(workload, slot, blocks);
}

static void submit(struct work_task *task)
{
	struct blocking_call *call = CONTAINER_OF(task, struct blocking_call, request.task);

	device_submit(call->device, &call->request);
}

static void note_done(struct request *request)
{
	sem_post(&CONTAINER_OF(request, struct blocking_call, request)->finished);
}

static void start(struct workload *workload, struct slot *slot, struct cut_store *store)
{
	const struct engine *engine = slot->call->device->engine;
	struct request *request = &slot->call->request;

	slot->operation = &workload->operations[workload->operation_count++];
	*slot->operation = (struct operation){++workload->tick, NEVER, cut_store_now(store), NEVER};
	*request = (struct request){
		.op = choose_op(workload),
		.data = slot->data,
		.done = note_done,
		.task.run = submit,
	};
	if (request->op != REQUEST_FLUSH)
		choose_range(workload, slot);
	work_post(engine->scheduler, below(workload, engine->options.threads), &request->task);
}

static void note_flush(struct workload *workload, const struct operation *flush, uint64_t time)
{
	struct operation *operations = workload->operations;

	for (unsigned i = workload->first_unflushed; &operations[i] < flush; i++)
		if (operations[i].end_tick < flush->start_tick)
			operations[i].durable_time = min_u64(operations[i].durable_time, time);
	while (&operations[workload->first_unflushed] < flush &&
	       operations[workload->first_unflushed].durable_time != NEVER)
		workload->first_unflushed++;
}

static void finish(struct workload *workload, struct slot *slot, struct cut_store *store)
{
	const struct request *request = &slot->call->request;
	struct operation *operation = slot->operation;
	int tolerated = workload->plan.tolerated_status;

	if (!operation)
		return;
	slot->operation = NULL;
	TEMP_FAILURE_RETRY(sem_wait(&slot->call->finished));
	if (request->status) {
		assert_int_equal(request->status, tolerated);
		assert_true(tolerated == -EIO || request->op == REQUEST_WRITE);
		workload->failures++;
		return;
	}
	operation->end_tick = ++workload->tick;
	if (request->flags & REQUEST_FUA)
		operation->durable_time = cut_store_now(store);
	if (request->op == REQUEST_FLUSH)
		note_flush(workload, operation, cut_store_now(store));
	for (unsigned i = 0;
	     request->op == REQUEST_READ && i < request->length_bytes / VDO_BLOCK_BYTES; i++)
		assert_possible(workload, slot->first_block + i,
				value_in_block(slot->data + i * VDO_BLOCK_BYTES),
				operation->start_tick, NEVER);
}

unsigned workload_run(struct workload *workload, struct device *device, struct cut_store *store)
{
	const struct workload_plan *plan = &workload->plan;
	struct slot slots[WORKLOAD_DEPTH_MAX] = {0};
	const unsigned depth = plan->depth;
	struct error error;

	assert(depth > 0 && depth <= WORKLOAD_DEPTH_MAX);
	for (unsigned i = 0; i < depth; i++) {
		slots[i].call = blocking_call_create(device, &error);
		assert(slots[i].call);
		slots[i].data = allocate(OPERATION_BLOCKS_MAX, VDO_BLOCK_BYTES);
	}
	for (unsigned i = 0; i < plan->operations + depth; i++) {
		finish(workload, &slots[i % depth], store);
		if (i < plan->operations)
			start(workload, &slots[i % depth], store);
	}
	for (unsigned i = 0; i < depth; i++) {
		blocking_call_destroy(slots[i].call);
		free(slots[i].data);
	}
	return workload->failures;
}
