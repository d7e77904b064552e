/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the writer stores, and what it does when space, the disk or the metadata fail it. */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "block/blocking.h"
#include "block/memory_device.h"
#include "target/vdo/write/recover.h"
#include "unit.h"
#include "vdo/opened.h"

#define LOGICAL_BLOCKS (UINT64_C(1) << 40)
#define SLAB_DATA_BLOCKS 799U
#define PATH_PAGES 4U /* From below a root to a leaf. */
#define CALLS 16U

/* Passes requests on, but can keep one of a kind waiting before the store sees it. */
struct gate {
	struct device device;
	struct device *lower;
	atomic_int op_to_hold;
	struct request *held;
	sem_t holding;
};

struct rig {
	struct cut_store *store;
	struct gate gate;
	struct device *device;
};

static void pass(struct work_task *task)
{
	struct request *request = CONTAINER_OF(task, struct request, task);

	device_submit(CONTAINER_OF(request->device, struct gate, device)->lower,
		      request_clone(request, request_pass_up));
}

static void gate_submit(struct device *device, struct request *request)
{
	struct gate *gate = CONTAINER_OF(device, struct gate, device);
	int op = (int)request->op;

	request->task.run = pass;
	if (atomic_compare_exchange_strong(&gate->op_to_hold, &op, -1)) {
		gate->held = request;
		sem_post(&gate->holding);
	} else {
		pass(&request->task);
	}
}

static void await_hold(struct gate *gate)
{
	TEMP_FAILURE_RETRY(sem_wait(&gate->holding));
}

static void let_go(const struct gate *gate)
{
	work_post(gate->device.engine->scheduler, gate->held->worker, &gate->held->task);
}

static void set_up(struct rig *rig, struct engine *engine, const struct vdo_layer_options *options)
{
	static const struct device_ops gate_ops = {.submit = gate_submit};
	const struct vdo_layer_options defaults = {0};
	const struct vdo_layout layout = small_layout(LOGICAL_BLOCKS, 1);
	struct error error;

	*rig = (struct rig){.store = formatted_store(engine, &layout), .gate.op_to_hold = -1};
	rig->gate.lower = cut_store_device(rig->store);
	device_init_on(&rig->gate.device, &gate_ops, rig->gate.lower, 0);
	sem_init(&rig->gate.holding, 0, 0);
	rig->device = vdo_layer_open(&rig->gate.device, options ? options : &defaults, &error);
	assert_non_null(rig->device);
}

static struct vdo_usage tear_down(struct rig *rig)
{
	struct vdo_usage usage;

	close_volume(rig->device);
	assert_sound(rig->store);
	usage = usage_of(rig->store);
	cut_store_close(rig->store);
	return usage;
}

static struct blocking_call *start(struct device *device, enum request_op op, uint64_t lbn,
				   uint64_t blocks, void *data)
{
	struct error error;
	struct blocking_call *call = blocking_call_create(device, &error);

	assert_non_null(call);
	assert_int_equal(blocking_call_start(call, op, lbn * VDO_BLOCK_BYTES, data,
					     blocks * VDO_BLOCK_BYTES, &error),
			 0);
	return call;
}

static int finish(struct blocking_call *call)
{
	struct error error;
	int status = blocking_call_wait(call, &error) ? call->request.status : 0;

	blocking_call_destroy(call);
	return status;
}

static int put(struct device *device, uint64_t lbn, uint32_t value)
{
	uint8_t block[VDO_BLOCK_BYTES];

	fill_block(block, value);
	return finish(start(device, REQUEST_WRITE, lbn, 1, block));
}

static uint32_t get(struct device *device, uint64_t lbn)
{
	uint8_t block[VDO_BLOCK_BYTES];

	assert_int_equal(finish(start(device, REQUEST_READ, lbn, 1, block)), 0);
	return value_in_block(block);
}

static int flush(struct device *device)
{
	return finish(start(device, REQUEST_FLUSH, 0, 0, NULL));
}

static void discard(struct device *device, uint64_t lbn, uint64_t blocks)
{
	assert_int_equal(finish(start(device, REQUEST_DISCARD, lbn, blocks, NULL)), 0);
}

/* With noise, from that block on. Returns the one that found no space. */
static uint32_t fill_up(struct device *device, uint32_t lbn)
{
	int status;

	while (!(status = put(device, lbn, value_of(VALUE_NOISE, lbn))))
		lbn++;
	assert_int_equal(status, -ENOSPC);
	return lbn;
}

static void a_block_takes_254_references(void **state)
{
	static const unsigned cases[][2] = {{254, 1}, {255, 2}, {700, 3}};
	static uint8_t data[5][VDO_BLOCK_BYTES];
	struct rig rig;

	for (unsigned i = 0; i < 2 * ARRAY_LENGTH(cases); i++) {
		unsigned count = cases[i / 2][0];

		for (unsigned block = 0; block < ARRAY_LENGTH(data); block++)
			fill_block(data[block], value_of(i % 2 ? VALUE_TINY : VALUE_NOISE, 0));
		set_up(&rig, *state, NULL);
		for (unsigned lbn = 0; lbn < count; lbn += ARRAY_LENGTH(data))
			assert_int_equal(
				finish(start(rig.device, REQUEST_WRITE, lbn,
					     min_u64(ARRAY_LENGTH(data), count - lbn), data)),
				0);
		assert_int_equal(tear_down(&rig).data_blocks, cases[i / 2][1]);
	}
}

static void writes_in_flight_share_a_block(void **state)
{
	static uint8_t data[32][VDO_BLOCK_BYTES];
	struct blocking_call *calls[CALLS];
	struct rig rig;

	for (unsigned block = 0; block < ARRAY_LENGTH(data); block++)
		fill_block(data[block], value_of(VALUE_NOISE, block));
	set_up(&rig, *state, NULL);
	/* The first time there is no advice, and the second time it is stale. */
	for (unsigned round = 0; round < 2; round++) {
		discard(rig.device, 0, LOGICAL_BLOCKS);
		rig.gate.op_to_hold = REQUEST_WRITE;
		for (unsigned i = 0; i < CALLS; i++)
			calls[i] = start(rig.device, REQUEST_WRITE, i * ARRAY_LENGTH(data),
					 ARRAY_LENGTH(data), data);
		await_hold(&rig.gate);
		let_go(&rig.gate);
		for (unsigned i = 0; i < CALLS; i++)
			assert_int_equal(finish(calls[i]), 0);
		assert_int_equal(flush(rig.device), 0);
		assert_int_equal(usage_of(rig.store).data_blocks, ARRAY_LENGTH(data));
	}
	tear_down(&rig);
}

static void each_saving_can_be_turned_off(void **state)
{
	static const unsigned expected_blocks[] = {2, 4, 28, 56};
	struct rig rig;

	for (unsigned i = 0; i < ARRAY_LENGTH(expected_blocks); i++) {
		const struct vdo_layer_options options = {.no_deduplication = i & 1,
							  .no_compression = i & 2};

		/* One at a time, so each is packed and compared after its write has completed. */
		set_up(&rig, *state, &options);
		for (unsigned lbn = 0; lbn < 56; lbn++) {
			assert_int_equal(put(rig.device, lbn, value_of(VALUE_TINY, lbn / 2)), 0);
			assert_int_equal(get(rig.device, lbn), value_of(VALUE_TINY, lbn / 2));
		}
		assert_int_equal(tear_down(&rig).data_blocks, expected_blocks[i]);
	}
}

static void zeros_are_mapped_but_not_stored(void **state)
{
	struct vdo_usage usage;
	struct rig rig;

	set_up(&rig, *state, NULL);
	assert_int_equal(put(rig.device, 0, value_of(VALUE_NOISE, 0)), 0);
	assert_int_equal(put(rig.device, 0, 0), 0);
	assert_int_equal(put(rig.device, 1, 0), 0);
	usage = tear_down(&rig);
	assert_int_equal(usage.data_blocks, 0);
	assert_int_equal(usage.logical_blocks, 2);
}

static void advice_for_a_reused_block_is_not_trusted(void **state)
{
	const uint32_t value = value_of(VALUE_NOISE, 5000);
	struct rig rig;
	uint32_t end;

	set_up(&rig, *state, NULL);
	assert_int_equal(put(rig.device, 0, value), 0);
	discard(rig.device, 0, 1);
	end = fill_up(rig.device, 0);
	discard(rig.device, 0, 1);
	assert_int_equal(put(rig.device, 0, value), 0);
	assert_int_equal(get(rig.device, 0), value);
	assert_int_equal(get(rig.device, end - 1), value_of(VALUE_NOISE, end - 1));
	tear_down(&rig);
}

static void a_slow_read_keeps_its_block_from_reuse(void **state)
{
	uint8_t old[VDO_BLOCK_BYTES], new[VDO_BLOCK_BYTES];
	struct blocking_call *reading, *writing;
	struct rig rig;

	set_up(&rig, *state, NULL);
	fill_up(rig.device, 0);
	rig.gate.op_to_hold = REQUEST_READ;
	reading = start(rig.device, REQUEST_READ, 7, 1, old);
	await_hold(&rig.gate);
	discard(rig.device, 7, 1);
	fill_block(new, value_of(VALUE_NOISE, 5000));
	writing = start(rig.device, REQUEST_WRITE, 7, 1, new);
	/* These give the hole and the write every chance to land too early. */
	for (unsigned i = 0; i < 50; i++) {
		assert_int_equal(put(rig.device, 800, value_of(VALUE_NOISE, 10 + i)), 0);
		assert_int_equal(flush(rig.device), 0);
	}
	let_go(&rig.gate);
	assert_int_equal(finish(reading), 0);
	assert_int_equal(value_in_block(old), value_of(VALUE_NOISE, 7));
	assert_int_equal(finish(writing), 0);
	tear_down(&rig);
}

static void a_slow_hole_does_not_land_on_new_data(void **state)
{
	uint8_t block[VDO_BLOCK_BYTES];
	struct blocking_call *writing;
	struct rig rig;

	set_up(&rig, *state, NULL);
	fill_up(rig.device, 0);
	rig.gate.op_to_hold = REQUEST_DISCARD;
	discard(rig.device, 7, 1);
	fill_block(block, value_of(VALUE_NOISE, 5000));
	writing = start(rig.device, REQUEST_WRITE, 7, 1, block);
	await_hold(&rig.gate);
	for (unsigned i = 0; i < 50; i++)
		assert_int_equal(flush(rig.device), 0);
	let_go(&rig.gate);
	assert_int_equal(finish(writing), 0);
	assert_int_equal(get(rig.device, 7), value_of(VALUE_NOISE, 5000));
	tear_down(&rig);
}

static void a_full_volume_refuses_only_what_needs_space(void **state)
{
	const uint64_t far_lbn = LOGICAL_BLOCKS - 1;
	struct rig rig;

	set_up(&rig, *state, NULL);
	assert_int_equal(fill_up(rig.device, 0), SLAB_DATA_BLOCKS - PATH_PAGES);
	assert_int_equal(put(rig.device, 3, value_of(VALUE_TINY, 0)), -ENOSPC);
	assert_int_equal(get(rig.device, 3), value_of(VALUE_NOISE, 3));
	assert_int_equal(put(rig.device, 800, value_of(VALUE_NOISE, 3)), 0);
	assert_int_equal(put(rig.device, far_lbn, 0), 0);
	/* A duplicate, but the map has no room for it. */
	assert_int_equal(put(rig.device, far_lbn, value_of(VALUE_NOISE, 3)), -ENOSPC);
	assert_int_equal(flush(rig.device), 0);

	/* With no flush in between. */
	discard(rig.device, 10, PATH_PAGES + 1);
	assert_int_equal(put(rig.device, far_lbn, value_of(VALUE_NOISE, 5000)), 0);
	assert_int_equal(get(rig.device, far_lbn), value_of(VALUE_NOISE, 5000));
	assert_int_equal(tear_down(&rig).data_blocks, SLAB_DATA_BLOCKS - 2 * PATH_PAGES);
}

static void one_free_block_is_enough_for_any_number_of_overwrites(void **state)
{
	static uint8_t data[CALLS][VDO_BLOCK_BYTES];
	struct blocking_call *calls[CALLS];
	struct rig rig;

	set_up(&rig, *state, NULL);
	discard(rig.device, fill_up(rig.device, 0) - 1, 1);
	for (unsigned i = 0; i < CALLS; i++) {
		fill_block(data[i], value_of(VALUE_NOISE, 5000 + i));
		calls[i] = start(rig.device, REQUEST_WRITE, i, 1, data[i]);
	}
	for (unsigned i = 0; i < CALLS; i++)
		assert_int_equal(finish(calls[i]), 0);
	tear_down(&rig);
}

static void discarding_four_pebibytes_visits_only_what_is_mapped(void **state)
{
	struct vdo_usage usage;
	struct rig rig;

	set_up(&rig, *state, NULL);
	for (uint64_t lbn = 1; lbn < LOGICAL_BLOCKS; lbn *= 3)
		assert_int_equal(put(rig.device, lbn, lbn % 4 == 1 ? 0 : 1), 0);
	discard(rig.device, 0, LOGICAL_BLOCKS);
	usage = tear_down(&rig);
	assert_int_equal(usage.logical_blocks, 0);
	assert_int_equal(usage.data_blocks, 0);
}

static void writes_go_on_during_a_checkpoint(void **state)
{
	struct blocking_call *flushing;
	struct rig rig;
	uint32_t lbn = 0;

	set_up(&rig, *state, NULL);
	rig.gate.op_to_hold = REQUEST_FLUSH;
	assert_int_equal(put(rig.device, 0, 1), 0);
	flushing = start(rig.device, REQUEST_FLUSH, 0, 0, NULL);
	await_hold(&rig.gate);
	/* An epoch here is 3472 entries, and its checkpoint starts after three quarters of them. */
	for (; lbn < 5000; lbn++)
		assert_int_equal(put(rig.device, lbn, value_of(VALUE_TINY, lbn % 100)), 0);
	let_go(&rig.gate);
	assert_int_equal(finish(flushing), 0);
	assert_int_equal(tear_down(&rig).logical_blocks, lbn);
}

static void a_failed_journal_write_leaves_the_volume_read_only(void **state)
{
	struct error error;
	struct rig rig;

	set_up(&rig, *state, NULL);
	assert_int_equal(put(rig.device, 0, value_of(VALUE_NOISE, 0)), 0);
	/* A flush of the store comes first. */
	cut_store_fail(rig.store, cut_store_requests(rig.store) + 1, 1);
	assert_int_equal(flush(rig.device), -EIO);
	assert_int_equal(flush(rig.device), -EIO);
	assert_int_equal(put(rig.device, 1, value_of(VALUE_NOISE, 1)), -EIO);
	assert_int_equal(get(rig.device, 0), value_of(VALUE_NOISE, 0));
	assert_int_equal(device_close(rig.device, &error), -1);
	assert_int_equal(error.kind, ERROR_IO);

	rig.device = open_volume(rig.store, NULL);
	assert_int_equal(put(rig.device, 1, value_of(VALUE_NOISE, 1)), 0);
	tear_down(&rig);
}

static void a_failed_data_write_fails_alone(void **state)
{
	struct rig rig;

	set_up(&rig, *state, NULL);
	assert_int_equal(put(rig.device, 0, value_of(VALUE_NOISE, 0)), 0);
	cut_store_fail(rig.store, cut_store_requests(rig.store), 1);
	assert_int_equal(put(rig.device, 0, value_of(VALUE_NOISE, 1)), -EIO);
	assert_int_equal(get(rig.device, 0), value_of(VALUE_NOISE, 0));
	assert_int_equal(put(rig.device, 1, value_of(VALUE_NOISE, 1)), 0);
	assert_int_equal(flush(rig.device), 0);
	assert_int_equal(tear_down(&rig).data_blocks, 2);
}

/* A page that was unreadable for a moment must not make its blocks free for good. */
static void recovery_survives_any_one_failed_request(void **state)
{
	struct error error;
	struct rig rig;
	uint64_t time;

	set_up(&rig, *state, NULL);
	assert_int_equal(put(rig.device, 0, value_of(VALUE_NOISE, 0)), 0);
	assert_int_equal(flush(rig.device), 0);
	time = cut_store_now(rig.store);
	for (uint64_t request = 0, requests = 1; request < requests; request++) {
		struct cut_store *cut = cut_store_cut(rig.store, time, CUT_DROP_ALL);
		struct device *device;

		cut_store_fail(cut, request, 1);
		device = try_to_open(cut, NULL, &error);
		requests = cut_store_requests(cut) + !device;
		cut_store_fail(cut, 0, 0);
		device_close(device, &error);
		assert_sound(cut);
		assert_int_equal(usage_of(cut).data_blocks, 1);
		cut_store_close(cut);
	}
	tear_down(&rig);
}

static void a_repair_can_be_cut_anywhere(void **state)
{
	const struct engine *engine = *state;
	struct vdo_disk disk;
	struct error error;
	struct rig rig;
	uint64_t time;

	set_up(&rig, *state, NULL);
	for (uint32_t lbn = 0; lbn < 20; lbn++)
		assert_int_equal(put(rig.device, lbn, lbn + 1), 0);
	close_volume(rig.device);
	disk = disk_of(rig.store);
	assert_int_equal(
		device_write(disk.device,
			     vdo_disk_offset(&disk, disk.super.slabs_pbn + SLAB_DATA_BLOCKS),
			     engine->zeros, VDO_BLOCK_BYTES, &error),
		0);
	assert_int_not_equal(faults_of(rig.store), 0);
	time = cut_store_now(rig.store);
	assert_int_equal(vdo_repair(disk.device, &error), 0);
	assert_sound(rig.store);
	for (; time <= cut_store_now(rig.store); time++) {
		struct cut_store *cut = cut_store_cut(rig.store, time, time);
		struct device *device;

		assert_int_equal(vdo_repair(cut_store_device(cut), &error), 0);
		assert_sound(cut);
		device = open_to_read(cut);
		for (uint32_t lbn = 0; lbn < 20; lbn++)
			assert_int_equal(get(device, lbn), lbn + 1);
		close_volume(device);
		cut_store_close(cut);
	}
	cut_store_close(rig.store);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_block_takes_254_references),
		cmocka_unit_test(writes_in_flight_share_a_block),
		cmocka_unit_test(each_saving_can_be_turned_off),
		cmocka_unit_test(zeros_are_mapped_but_not_stored),
		cmocka_unit_test(advice_for_a_reused_block_is_not_trusted),
		cmocka_unit_test(a_slow_read_keeps_its_block_from_reuse),
		cmocka_unit_test(a_slow_hole_does_not_land_on_new_data),
		cmocka_unit_test(a_full_volume_refuses_only_what_needs_space),
		cmocka_unit_test(one_free_block_is_enough_for_any_number_of_overwrites),
		cmocka_unit_test(discarding_four_pebibytes_visits_only_what_is_mapped),
		cmocka_unit_test(writes_go_on_during_a_checkpoint),
		cmocka_unit_test(a_failed_journal_write_leaves_the_volume_read_only),
		cmocka_unit_test(a_failed_data_write_fails_alone),
		cmocka_unit_test(recovery_survives_any_one_failed_request),
		cmocka_unit_test(a_repair_can_be_cut_anywhere),
	};

	return cmocka_run_group_tests(tests, engine_set_up, engine_tear_down);
}
