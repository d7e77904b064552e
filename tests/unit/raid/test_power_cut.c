/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Power cuts and failures under a mirror that is being written, on disks that fail separately. */
#include "../block/cut_store.h"
#include "../block/memory_device.h"
#include "block/blocking.h"
#include "metadata.h"
#include "unit.h"
#include "util/bytes.h"
#include "volume.h"

#define DISKS 3 /* Two legs, and the mirror's log. */
#define SIZE_BYTES (200 * MIB)
#define REGION_BYTES (2 * MIB)
#define WRITE_BYTES (4 * KIB)
#define FLUSHED_WRITES 3
#define MOMENTS_MAX 200
#define SEEDS 12

static const struct array_shape shape = {.level = 1, .members = 2};
/* In several spans of the intent, and across the end of one. */
static const uint64_t offsets[] = {0,	    64 * MIB - 2 * KIB,	     3 * MIB, 130 * MIB,
				   8 * KIB, SIZE_BYTES - WRITE_BYTES};

struct spy {
	struct device device;
	struct rig *rig;
	struct cut_store *store;
};

struct rig {
	struct engine *engine;
	enum array_kind kind;
	struct spy disks[DISKS];
	/* The disks' times after each request. One request is in flight at the top. */
	struct moment {
		uint64_t times[DISKS];
		unsigned durable_writes;
	} moments[MOMENTS_MAX];
	unsigned moment_count, durable_writes;
};

static void note_moment(struct rig *rig)
{
	struct moment *moment = &rig->moments[rig->moment_count++];

	assert_true(rig->moment_count <= MOMENTS_MAX);
	for (unsigned i = 0; i < DISKS; i++)
		moment->times[i] = cut_store_now(rig->disks[i].store);
	moment->durable_writes = rig->durable_writes;
}

static void spy_submit(struct device *device, struct request *request)
{
	const struct spy *spy = CONTAINER_OF(device, struct spy, device);

	note_moment(spy->rig);
	device_forward(cut_store_device(spy->store), request);
}

static void format_disk(enum array_kind kind, unsigned number, struct device *device)
{
	uint8_t head[DATA_AT] = {0};
	struct error error;

	if (number == shape.members) {
		put_mirror_log(head, SIZE_BYTES / REGION_BYTES);
	} else if (kind == KIND_MD) {
		put_md_superblock(head + MD_SUPERBLOCK_AT, &shape, number, SIZE_BYTES, 1);
		put_bitmap(head + MD_BITMAP_AT, REGION_BYTES);
	} else {
		put_dm_superblock(head, &shape, number, SIZE_BYTES);
		put_bitmap(head + DM_BITMAP_AT, REGION_BYTES);
	}
	assert_int_equal(device_write(device, 0, head, sizeof(head), &error), 0);
	assert_int_equal(device_flush(device, &error), 0);
}

static void rig_open(struct rig *rig, struct engine *engine, enum array_kind kind)
{
	*rig = (struct rig){.engine = engine, .kind = kind};
	for (unsigned i = 0; i < DISKS; i++) {
		static const struct device_ops ops = {.submit = spy_submit};
		struct cut_store *store = cut_store_open(engine, DATA_AT + SIZE_BYTES, CUT_ZEROS);

		rig->disks[i] = (struct spy){*cut_store_device(store), rig, store};
		rig->disks[i].device.ops = &ops;
		format_disk(kind, i, cut_store_device(store));
	}
}

static void rig_close(struct rig *rig)
{
	for (unsigned i = 0; i < DISKS; i++)
		cut_store_close(rig->disks[i].store);
}

static struct device *open_mirror(const struct rig *rig, struct graph *graph,
				  struct device *const *disks)
{
	static const struct hooks hooks;
	struct node *members[DISKS], *node;
	struct error error;

	graph_init(graph, rig->engine, &hooks);
	for (unsigned i = 0; i < DISKS; i++)
		members[i] = graph_borrow_store(graph, disks[i], &error);
	node = add_array(graph, rig->kind, &shape, SIZE_BYTES, REGION_BYTES, members, 2, &error);
	assert_non_null(node);
	assert_non_null(graph_open(graph, node, &error));
	return node->device;
}

static int close_mirror(struct graph *graph)
{
	struct error error;
	const int status = graph_close_devices(graph, &error);

	graph_free(graph);
	return status;
}

/* Whether all went well. */
static bool write_all(struct rig *rig, unsigned failing_disk, uint64_t failing_request)
{
	struct device *disks[] = {&rig->disks[0].device, &rig->disks[1].device,
				  &rig->disks[2].device};
	struct cut_store *failing = rig->disks[failing_disk % DISKS].store;
	struct graph graph;
	struct device *mirror = open_mirror(rig, &graph, disks);
	uint8_t data[WRITE_BYTES];
	struct error error;
	bool is_well = true;

	assert_false(mirror->read_only);
	if (failing_disk < DISKS)
		cut_store_fail(failing, cut_store_requests(failing) + failing_request, 1);
	for (unsigned i = 0; i < ARRAY_LENGTH(offsets); i++) {
		fill_with_noise(data, sizeof(data), i);
		is_well &= device_write(mirror, offsets[i], data, sizeof(data), &error) == 0;
		if (i + 1 == FLUSHED_WRITES)
			is_well &= device_flush(mirror, &error) == 0;
		if (i + 1 == FLUSHED_WRITES && is_well)
			rig->durable_writes = FLUSHED_WRITES;
	}
	is_well &= close_mirror(&graph) == 0;
	if (is_well)
		rig->durable_writes = ARRAY_LENGTH(offsets);
	note_moment(rig);
	return is_well;
}

static uint8_t byte_at(struct device *device, uint64_t offset_bytes)
{
	struct error error;
	uint8_t byte;

	assert_int_equal(device_read(device, offset_bytes, &byte, 1, &error), 0);
	return byte;
}

/* Whichever leg Linux takes the metadata from must send its resync there. */
static void assert_marked(enum array_kind kind, struct device *const *disks, uint64_t offset_bytes)
{
	const uint64_t region = offset_bytes / REGION_BYTES;
	const uint64_t bits_at =
		(kind == KIND_MD ? MD_BITMAP_AT : DM_BITMAP_AT) + BITMAP_HEADER_BYTES;

	if (kind == KIND_MIRROR)
		assert_false(byte_at(disks[2], LOG_BITS_AT + region / 8) >> region % 8 & 1);
	for (unsigned i = 0; kind != KIND_MIRROR && i < shape.members; i++) {
		assert_int_equal(byte_at(disks[i], kind == KIND_MD ? MD_SUPERBLOCK_AT + 208 : 40),
				 0);
		assert_true(byte_at(disks[i], bits_at + region / 8) >> region % 8 & 1);
	}
}

/* Gives the count of places at which the legs differ. */
static unsigned judge_cut(const struct rig *rig, const struct moment *moment, uint64_t seed,
			  bool *is_writable)
{
	uint8_t legs[2][WRITE_BYTES], data[WRITE_BYTES];
	struct cut_store *stores[DISKS];
	struct device *disks[DISKS], *mirror;
	unsigned differences = 0;
	struct graph graph;
	struct error error;

	/* The first four seeds keep or drop everything, in each combination of the legs. */
	for (unsigned i = 0; i < DISKS; i++) {
		stores[i] = cut_store_cut(rig->disks[i].store, moment->times[i],
					  seed < 4 ? seed >> i & 1 : seed * DISKS + i);
		disks[i] = cut_store_device(stores[i]);
	}
	mirror = open_mirror(rig, &graph, disks);
	*is_writable = !mirror->read_only;
	for (unsigned i = 0; i < ARRAY_LENGTH(offsets); i++) {
		for (unsigned leg = 0; leg < 2; leg++)
			assert_int_equal(device_read(disks[leg], DATA_AT + offsets[i], legs[leg],
						     WRITE_BYTES, &error),
					 0);
		assert_int_equal(device_read(mirror, offsets[i], data, WRITE_BYTES, &error), 0);
		assert_memory_equal(data, legs[0], WRITE_BYTES);
		if (memcmp(legs[0], legs[1], WRITE_BYTES) != 0) {
			differences++;
			assert_false(*is_writable);
			assert_marked(rig->kind, disks, offsets[i]);
			assert_marked(rig->kind, disks, offsets[i] + WRITE_BYTES - 1);
		}
		fill_with_noise(data, sizeof(data), i);
		for (unsigned leg = 0; leg < 2 && i < moment->durable_writes; leg++)
			assert_memory_equal(legs[leg], data, WRITE_BYTES);
	}
	assert_int_equal(close_mirror(&graph), 0);
	for (unsigned i = 0; i < DISKS; i++)
		cut_store_close(stores[i]);
	return differences;
}

static void legs_differ_after_a_cut_only_where_the_metadata_says(void **state)
{
	for (enum array_kind kind = 0; kind < KIND_COUNT; kind++) {
		unsigned differences = 0;
		bool is_writable = false;
		struct rig rig;

		rig_open(&rig, *state, kind);
		assert_true(write_all(&rig, DISKS, 0));
		for (unsigned i = 0; i < rig.moment_count; i++) {
			for (uint64_t seed = 0; seed < SEEDS; seed++)
				differences += judge_cut(&rig, &rig.moments[i], seed, &is_writable);
		}
		assert_true(differences > 0);
		assert_true(is_writable);
		rig_close(&rig);
	}
}

static void a_failure_of_any_request_is_reported_and_hides_no_difference(void **state)
{
	for (enum array_kind kind = 0; kind < KIND_COUNT; kind++) {
		for (unsigned disk = 0; disk < 2U + (kind == KIND_MIRROR); disk++) {
			bool is_well = false, is_writable;
			uint64_t request = 0;

			for (; !is_well; request++) {
				struct rig rig;

				rig_open(&rig, *state, kind);
				is_well = write_all(&rig, disk, request);
				for (uint64_t seed = 0; seed < 4; seed++)
					judge_cut(&rig, &rig.moments[rig.moment_count - 1], seed,
						  &is_writable);
				rig_close(&rig);
			}
			assert_true(request > ARRAY_LENGTH(offsets));
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(legs_differ_after_a_cut_only_where_the_metadata_says),
		cmocka_unit_test(a_failure_of_any_request_is_reported_and_hides_no_difference),
	};

	return cmocka_run_group_tests(tests, engine_set_up, engine_tear_down);
}
