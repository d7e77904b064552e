/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "block/remap.h"

#include <inttypes.h>
#include <stdlib.h>

#include "block/fan_out.h"

struct remap_run {
	uint64_t block;
	uint32_t store_block;
	union {
		uint32_t count;
		uint32_t
			age; /* With versions, until they are sorted out. Each is then one block. */
	};
};

struct remap {
	struct device device;
	struct device_ops ops;
	struct remap_options options;
	unsigned shift;
	struct remap_run *runs;
	size_t count, room;
	struct device *lowers[2];
	struct device *fan_out;
};

struct remap *remap_create(const struct remap_options *options, struct error *error)
{
	struct remap *remap = calloc(1, sizeof(*remap));

	if (!remap) {
		(void)error_no_memory(error);
		return NULL;
	}
	remap->options = *options;
	remap->shift = (unsigned)__builtin_ctzll(options->block_bytes);
	return remap;
}

void remap_destroy(struct remap *remap)
{
	if (remap)
		free(remap->runs);
	free(remap);
}

static int refuse_twice(const struct remap *remap, uint64_t block, struct error *error)
{
	return error_set(error, ERROR_DAMAGED,
			 "%s has two entries for the block at offset %" PRIu64,
			 remap->options.store->name, block << remap->shift);
}

static bool extend(struct remap_run *run, struct remap_run next)
{
	if (run->block + run->count != next.block ||
	    (uint64_t)run->store_block + run->count != next.store_block)
		return false;
	run->count += next.count;
	return true;
}

int remap_add(struct remap *remap, uint64_t block, uint64_t store_block, uint32_t age,
	      struct error *error)
{
	const struct remap_options *options = &remap->options;
	struct remap_run *last = remap->count ? &remap->runs[remap->count - 1] : NULL;
	struct remap_run run = {block, (uint32_t)store_block,
				.count = options->has_versions ? age : 1};

	if (block > (options->size_bytes - 1) >> remap->shift)
		return 0;
	if (store_block >= (options->store->size_bytes - options->store_offset_bytes) >>
	    remap->shift)
		return error_set(error, ERROR_DAMAGED, "%s has an entry for a block beyond its end",
				 options->store->name);
	if (last && !options->has_versions && store_block < UINT32_MAX && extend(last, run))
		return 0;
	/* So that a store of nothing but zeros is refused at once. */
	if (last && last->block == block && last->age == run.age)
		return refuse_twice(remap, block, error);
	if (remap->count == REMAP_RUNS_MAX || store_block >= UINT32_MAX)
		return error_set(error, ERROR_UNSUPPORTED,
				 "%s holds more than %u runs of blocks, or %u blocks",
				 options->store->name, REMAP_RUNS_MAX, UINT32_MAX);
	if (!remap->runs || remap->count == remap->room) {
		struct remap_run *larger;

		remap->room += remap->room / 2 + 256;
		larger = realloc(remap->runs, remap->room * sizeof(run));
		if (!larger)
			return error_no_memory(error);
		remap->runs = larger;
	}
	remap->runs[remap->count++] = run;
	return 0;
}

static int compare_runs(const void *a, const void *b)
{
	const struct remap_run *first = a, *second = b;

	if (first->block != second->block)
		return first->block < second->block ? -1 : 1;
	return (first->age > second->age) - (first->age < second->age);
}

/* Sorts the runs, drops old versions, and joins what can be joined. */
static int settle(struct remap *remap, struct error *error)
{
	struct remap_run *kept = NULL, *smaller;
	uint32_t kept_age = 0;

	if (!remap->count)
		return 0;
	qsort(remap->runs, remap->count, sizeof(struct remap_run), compare_runs);
	for (size_t i = 0; i < remap->count; i++) {
		struct remap_run run = remap->runs[i];

		if (kept && run.block < kept->block + kept->count) {
			if (!remap->options.has_versions || run.age == kept_age)
				return refuse_twice(remap, run.block, error);
			continue;
		}
		kept_age = run.age;
		if (remap->options.has_versions)
			run.count = 1;
		if (kept && extend(kept, run))
			continue;
		kept = kept ? kept + 1 : remap->runs;
		*kept = run;
	}
	remap->count = (size_t)(kept - remap->runs) + 1;
	smaller = realloc(remap->runs, remap->count * sizeof(struct remap_run));
	if (smaller)
		remap->runs = smaller;
	return 0;
}

static struct place locate(const void *context, uint64_t offset_bytes)
{
	const struct remap *remap = context;
	const struct remap_options *options = &remap->options;
	const uint64_t block = offset_bytes >> remap->shift;
	size_t low = 0, high = remap->count;
	const struct remap_run *run;

	while (low < high) {
		const size_t middle = low + (high - low) / 2;

		if (remap->runs[middle].block + remap->runs[middle].count <= block)
			low = middle + 1;
		else
			high = middle;
	}
	run = low < remap->count ? &remap->runs[low] : NULL;
	if (!run || run->block > block)
		return (struct place){
			.device = options->origin,
			.offset_bytes = offset_bytes,
			.length_bytes = (run ? run->block << remap->shift : options->size_bytes) -
					offset_bytes,
			.fails = !options->origin,
		};
	return (struct place){
		.device = options->store,
		.offset_bytes = options->store_offset_bytes +
				((uint64_t)run->store_block << remap->shift) +
				(offset_bytes - (run->block << remap->shift)),
		.length_bytes = ((run->block + run->count) << remap->shift) - offset_bytes,
	};
}

static void remap_submit(struct device *device, struct request *request)
{
	device_forward(CONTAINER_OF(device, struct remap, device)->fan_out, request);
}

static int remap_close(struct device *device, struct error *error)
{
	struct remap *remap = CONTAINER_OF(device, struct remap, device);
	int status = device_close(remap->fan_out, error);

	remap_destroy(remap);
	return status;
}

struct device *remap_open(struct remap *remap, struct error *error)
{
	if (remap && settle(remap, error) == 0) {
		const struct remap_options *options = &remap->options;

		remap->lowers[0] = options->store;
		remap->lowers[1] = options->origin;
		remap->fan_out = fan_out_open(options->store->engine,
					      &(struct fan_out_options){
						      .name = options->store->name,
						      .size_bytes = options->size_bytes,
						      .locate = locate,
						      .context = remap,
						      .lowers = remap->lowers,
						      .lower_count = options->origin ? 2 : 1,
					      },
					      error);
	}
	if (!remap || !remap->fan_out) {
		remap_destroy(remap);
		return NULL;
	}
	remap->ops = (struct device_ops){
		.kind = remap->options.kind, .submit = remap_submit, .close = remap_close};
	remap->device = *remap->fan_out;
	remap->device.ops = &remap->ops;
	remap->device.read_only = true;
	remap->device.discards = false;
	return &remap->device;
}
