/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Two volumes of a pool take writes, zeros, discards and flushes. After a power cut at any point,
 * thin_check passes, each sector holds what was flushed or something later, and the third volume
 * has not changed. Metadata and data are on separate stores, so that neither's flush helps the
 * other.
 */
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "block/blocking.h"
#include "block/cut_store.h"
#include "block/memory_device.h"
#include "small_pool.h"
#include "unit.h"

/* The work stays in a window, across the end of the first leaf. */
#define WINDOW_BLOCKS 8
#define WINDOW_START_BYTES ((SMALL_SECOND_LEAF_BLOCK - WINDOW_BLOCKS / 2) * SMALL_BLOCK_BYTES)
#define WINDOW_BYTES (WINDOW_BLOCKS * SMALL_BLOCK_BYTES)
#define SECTORS (WINDOW_BYTES / SECTOR_BYTES)
#define BLOCK_SECTORS (SMALL_BLOCK_BYTES / SECTOR_BYTES)
#define STEPS 70
#define MOMENTS_MAX 2048
#define FIRST_STAMP 255

enum {
	METADATA,
	DATA,
	STORES
};

/* A time on each store, and how far the work had come. */
struct moment {
	uint64_t times[STORES];
	unsigned durable_step, step;
};

static struct history {
	struct cut_store *stores[STORES];
	struct device spies[STORES];
	/* What each sector holds after each step. 0 stands for zeros. */
	uint8_t stamps[STEPS + 1][SMALL_VOLUMES][SECTORS];

	pthread_mutex_t lock; /* Guards the rest. */
	unsigned durable_step, step;
	struct moment moments[MOMENTS_MAX];
	unsigned moment_count;
} history;

static uint8_t buffer[WINDOW_BYTES];
static unsigned stride = 1;

static void note_moment_locked(void)
{
	assert_true(history.moment_count < MOMENTS_MAX);
	history.moments[history.moment_count++] = (struct moment){
		{cut_store_now(history.stores[METADATA]), cut_store_now(history.stores[DATA])},
		history.durable_step,
		history.step};
}

static void spy_submit(struct device *device, struct request *request)
{
	const bool counts = request->op != REQUEST_READ;

	pthread_mutex_lock(&history.lock);
	device_forward(cut_store_device(history.stores[device - history.spies]), request);
	if (counts)
		note_moment_locked();
	pthread_mutex_unlock(&history.lock);
}

static void stamp_sector(uint8_t *sector, uint8_t stamp, uint64_t number)
{
	memset(sector, stamp, SECTOR_BYTES);
	if (stamp)
		memcpy(sector + 1, &number, sizeof(number));
}

static void make_stores(struct engine *engine)
{
	static const struct device_ops spy_ops = {.submit = spy_submit};
	struct error error;

	memset(&history, 0, sizeof(history));
	pthread_mutex_init(&history.lock, NULL);
	history.stores[METADATA] =
		cut_store_open(engine, SMALL_METADATA_BLOCKS * 4 * KIB, CUT_ZEROS);
	history.stores[DATA] =
		cut_store_open(engine, SMALL_DATA_BLOCKS * SMALL_BLOCK_BYTES, CUT_GARBAGE);
	small_pool_make(cut_store_device(history.stores[METADATA]));
	for (uint64_t sector = 0; sector < SECTORS; sector += 2 * BLOCK_SECTORS) {
		for (uint64_t i = 0; i < BLOCK_SECTORS; i++)
			stamp_sector(buffer + i * SECTOR_BYTES, FIRST_STAMP, sector + i);
		assert_int_equal(device_write(cut_store_device(history.stores[DATA]),
					      (WINDOW_START_BYTES + sector * SECTOR_BYTES) / 2,
					      buffer, SMALL_BLOCK_BYTES, &error),
				 0);
		for (unsigned id = 0; id < SMALL_VOLUMES; id++)
			memset(&history.stamps[0][id][sector], FIRST_STAMP, BLOCK_SECTORS);
	}
	assert_int_equal(device_flush(cut_store_device(history.stores[DATA]), &error), 0);
	for (unsigned i = 0; i < STORES; i++)
		device_init_on(&history.spies[i], &spy_ops, cut_store_device(history.stores[i]), 0);
}

static void wake(struct request *request)
{
	sem_post(request->owner);
}

static void start(void *argument)
{
	struct request *request = argument;

	device_submit(request->device, request);
}

/* In sectors of the window. */
static int submit(struct device *device, enum request_op op, unsigned flags, uint64_t first,
		  uint64_t count)
{
	struct request *request = malloc(device->request_bytes);
	sem_t done;
	int status;

	assert_non_null(request);
	sem_init(&done, 0, 0);
	*request = (struct request){
		.op = op,
		.flags = flags,
		.offset_bytes = count ? WINDOW_START_BYTES + first * SECTOR_BYTES : 0,
		.length_bytes = count * SECTOR_BYTES,
		.data = buffer,
		.done = wake,
		.owner = &done,
		.device = device,
	};
	engine_call(device->engine, 0, start, request);
	sem_wait(&done);
	status = request->status;
	free(request);
	return status;
}

static void set_progress(unsigned step, bool is_durable)
{
	pthread_mutex_lock(&history.lock);
	history.step = step;
	if (is_durable) {
		history.durable_step = step;
		note_moment_locked();
	}
	pthread_mutex_unlock(&history.lock);
}

/* Half of the changes that follow a durable step have FUA, which makes them durable too. */
static int take_step(struct small_pool *pool, unsigned step, uint64_t *seed)
{
	static const enum request_op ops[] = {REQUEST_WRITE, REQUEST_WRITE,   REQUEST_WRITE,
					      REQUEST_ZERO,  REQUEST_DISCARD, REQUEST_FLUSH};
	const enum request_op op = ops[next_random(seed) % ARRAY_LENGTH(ops)];
	const unsigned id = next_random(seed) % 2;
	const bool forces =
		history.durable_step == step - 1 && op != REQUEST_FLUSH && next_random(seed) % 2;
	uint64_t first = next_random(seed) % SECTORS;
	uint64_t count = 1 + next_random(seed) % min_u64(SECTORS - first, 3 * BLOCK_SECTORS);
	int status;

	if (op == REQUEST_DISCARD) {
		first = round_down(first, BLOCK_SECTORS);
		count = round_up(count, BLOCK_SECTORS);
	} else if (op == REQUEST_FLUSH) {
		count = 0;
	}
	memcpy(history.stamps[step], history.stamps[step - 1], sizeof(history.stamps[0]));
	memset(&history.stamps[step][id][first], op == REQUEST_WRITE ? (int)step : 0, count);
	for (uint64_t i = 0; i < count; i++)
		stamp_sector(buffer + i * SECTOR_BYTES, (uint8_t)step, first + i);
	set_progress(step, false);
	status = submit(pool->volumes[id].device, op, forces ? REQUEST_FUA : 0, first, count);
	set_progress(step, !status && (forces || op == REQUEST_FLUSH));
	return status;
}

static void verify_volume(struct device *device, unsigned id, const struct moment *moment)
{
	assert_int_equal(submit(device, REQUEST_READ, 0, 0, SECTORS), 0);
	for (uint64_t sector = 0; sector < SECTORS; sector++) {
		const uint8_t *bytes = buffer + sector * SECTOR_BYTES;
		uint8_t expected[SECTOR_BYTES];
		unsigned step = moment->durable_step;

		while (step <= moment->step && history.stamps[step][id][sector] != bytes[0])
			step++;
		stamp_sector(expected, bytes[0], sector);
		if (step > moment->step || memcmp(bytes, expected, SECTOR_BYTES) != 0)
			fail_msg("volume %u, sector %u: stamp %u after steps %u to %u", id,
				 (unsigned)sector, bytes[0], moment->durable_step, moment->step);
	}
}

static void run_thin_check(struct cut_store *metadata)
{
	char folder[] = "/tmp/lamina-thin-XXXXXX", path[sizeof(folder) + sizeof("/metadata")];
	char *arguments[] = {(char *)"/usr/sbin/thin_check", (char *)"--quiet", path, NULL};
	int status = -1;
	pid_t child;

	if (access(arguments[0], X_OK) < 0 && !getenv("CI"))
		return;
	assert_non_null(mkdtemp(folder));
	snprintf(path, sizeof(path), "%s/metadata", folder);
	cut_store_save(metadata, path);
	if (posix_spawn(&child, arguments[0], NULL, NULL, arguments, environ) == 0)
		waitpid(child, &status, 0);
	unlink(path);
	rmdir(folder);
	assert_int_equal(status, 0);
}

static void verify_cut(const struct moment *moment, uint64_t metadata_seed, uint64_t data_seed,
		       bool asks_thin_check)
{
	struct cut_store *metadata =
		cut_store_cut(history.stores[METADATA], moment->times[METADATA], metadata_seed);
	struct cut_store *data =
		cut_store_cut(history.stores[DATA], moment->times[DATA], data_seed);
	struct small_pool pool;
	struct error error;

	if (asks_thin_check)
		run_thin_check(metadata);
	assert_int_equal(
		small_pool_open(&pool, cut_store_device(metadata), cut_store_device(data), &error),
		0);
	assert_false(pool.volumes[0].device->read_only);
	if (asks_thin_check)
		assert_int_equal(small_pool_check(&pool, &error), 0);
	for (unsigned id = 0; id < SMALL_VOLUMES; id++)
		verify_volume(pool.volumes[id].device, id, moment);
	assert_int_equal(small_pool_close(&pool, &error), 0);
	cut_store_close(data);
	cut_store_close(metadata);
}

static void close_stores(void)
{
	for (unsigned i = 0; i < STORES; i++)
		cut_store_close(history.stores[i]);
}

static void test_power_cut_at_any_point(void **state)
{
	struct small_pool pool;
	struct error error;
	uint64_t seed = 1;

	make_stores(*state);
	assert_int_equal(
		small_pool_open(&pool, &history.spies[METADATA], &history.spies[DATA], &error), 0);
	for (unsigned step = 1; step <= STEPS; step++)
		assert_int_equal(take_step(&pool, step, &seed), 0);
	assert_int_equal(small_pool_close(&pool, &error), 0);
	assert_true(history.moment_count > 2 * STEPS);

	for (unsigned i = 0; i < history.moment_count; i += stride) {
		const struct moment *moment = &history.moments[i];
		const bool is_new = !i || moment->times[METADATA] != moment[-1].times[METADATA];

		verify_cut(moment, CUT_KEEP_ALL, CUT_DROP_ALL, is_new);
		verify_cut(moment, CUT_DROP_ALL, CUT_KEEP_ALL, false);
		if (is_new)
			verify_cut(moment, 2 + i, 2 + i, true);
	}
	close_stores();
}

/* A request may fail, and the pool may stop, but what is on the stores stays sound. */
static void test_failure_of_any_request(void **state)
{
	unsigned failures = 0;

	for (unsigned request = 0; request < 80; request += stride) {
		struct cut_store *store;
		struct small_pool pool;
		struct error error;
		uint64_t seed = 1;
		int status = 0;

		make_stores(*state);
		assert_int_equal(small_pool_open(&pool, &history.spies[METADATA],
						 &history.spies[DATA], &error),
				 0);
		store = history.stores[request % STORES];
		cut_store_fail(store, cut_store_requests(store) + request / STORES, 1);
		for (unsigned step = 1; step <= STEPS / 2 && !status; step++)
			status = take_step(&pool, step, &seed);
		failures += status != 0;
		/* Beyond the window, to show that what was undone has left no trace. */
		(void)device_write(pool.volumes[0].device, 0, buffer, 1, &error);
		(void)small_pool_close(&pool, &error);
		note_moment_locked();
		verify_cut(&history.moments[history.moment_count - 1], CUT_KEEP_ALL, CUT_KEEP_ALL,
			   true);
		close_stores();
	}
	assert_true(failures > 0);
}

/* With an argument, it tries only a sample. */
int main(int count, char **arguments)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_power_cut_at_any_point),
		cmocka_unit_test(test_failure_of_any_request),
	};

	if (count > 1)
		stride = (unsigned)strtoul(arguments[1], NULL, 10);
	return cmocka_run_group_tests(tests, engine_set_up, engine_tear_down);
}
