/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/thin/pool.h"

#include <inttypes.h>
#include <stdlib.h>

#include "target/thin/check.h"
#include "target/thin/writer.h"

static void pool_submit(struct device *device, struct request *request)
{
	device_forward(CONTAINER_OF(device, struct thin_pool, device)->data, request);
}

static int pool_close(struct device *device, struct error *error)
{
	struct thin_pool *pool = CONTAINER_OF(device, struct thin_pool, device);

	((struct thin_pool_parameters *)pool->line->parameters)->open_pool = NULL;
	thin_writer_stop(pool->writer);
	thin_trees_close(&pool->trees);
	pd_close(pool->metadata);
	free(pool);
	return 0;
}

static void warn_read_only(const struct thin_pool *pool, const char *reason)
{
	engine_warn(pool->device.engine, "the thin pool in %s is read-only: %s",
		    pool->metadata->device->name, reason);
}

static bool superblock_forbids_writes(const struct thin_pool *pool)
{
	const struct thin_superblock *super = &pool->super;
	struct error reason = {0};

	if (super->needs_check)
		error_format(&reason, ERROR_DAMAGED,
			     "Linux has marked it as needing a check; run thin_check "
			     "--clear-needs-check-flag on its metadata, or lvconvert --repair");
	else if (super->read_only_features)
		error_format(&reason, ERROR_UNSUPPORTED, "it has the unknown features 0x%x",
			     super->read_only_features);
	else if (pool->parameters->has_transaction_id &&
		 pool->parameters->transaction_id != super->transaction_id)
		error_format(&reason, ERROR_DAMAGED,
			     "its transaction id is %" PRIu64 ", but LVM expects %" PRIu64,
			     super->transaction_id, pool->parameters->transaction_id);
	if (reason.kind)
		warn_read_only(pool, reason.message);
	return reason.kind != ERROR_NONE;
}

struct device *thin_pool_open(const struct line *line, struct error *error)
{
	static const struct device_ops ops = {.submit = pool_submit, .close = pool_close};
	struct thin_pool_parameters *parameters = line->parameters;
	struct device *metadata = line->inputs[THIN_POOL_METADATA].device;
	struct thin_pool *pool = calloc(1, sizeof(*pool));

	if (!pool) {
		(void)error_no_memory(error);
		return NULL;
	}
	pool->data = line->inputs[THIN_POOL_DATA].device;
	pool->line = line;
	pool->parameters = parameters;
	pthread_mutex_init(&pool->lock, NULL);
	device_init_on(&pool->device, &ops, pool->data, 0);
	pool->device.size_bytes = line->size_bytes;
	pool->metadata = thin_metadata_open(line, &pool->super, error);
	if (!pool->metadata ||
	    thin_trees_open(&pool->trees, metadata, pool->super.roots.data.blocks, error) < 0) {
		pool_close(&pool->device, error);
		return NULL;
	}
	pool->used_blocks = pool->super.roots.data.used_blocks;
	pool->device.read_only = pool->data->read_only || metadata->read_only ||
				 parameters->read_only || superblock_forbids_writes(pool);
	parameters->open_pool = pool;
	return &pool->device;
}

struct first_check {
	struct check check;
	struct thin_pool *pool;
};

static void note_damage(struct check *check, const struct finding *finding)
{
	struct thin_pool *pool = CONTAINER_OF(check, struct first_check, check)->pool;

	if (!finding->repairable && !pool->is_unsound) {
		warn_read_only(pool, finding->message);
		pool->is_unsound = true;
	}
}

/* A count that is too low would have a block in use handed out. So LVM checks first, too. */
static int start_writing(struct thin_pool *pool, struct error *error)
{
	struct first_check first = {.check.found = note_damage, .pool = pool};

	if (pool->writer || pool->is_unsound)
		return 0;
	if (thin_check_pool(pool->line, &first.check, error) < 0)
		return -1;
	if (pool->is_unsound)
		return 0;
	if (thin_trees_allow_changes(&pool->trees, error) == 0)
		pool->writer = thin_writer_start(pool, error);
	return pool->writer ? 0 : -1;
}

static int join(struct thin_pool *pool, struct thin_member *member, bool wants_to_write,
		struct error *error)
{
	struct thin_details details;
	struct error cause;
	int status;

	for (const struct thin_member *other = LIST_FIRST(&pool->members); other;
	     other = LIST_NEXT(other, link)) {
		if (other->id == member->id && (wants_to_write || other->map.changes))
			return error_set(error, ERROR_USAGE,
					 "the thin volume with the device id %u is open already; "
					 "give it a table of its own, and use that by name",
					 member->id);
	}
	status =
		thin_details_read(pool->metadata, &pool->super.roots, member->id, &details, &cause);
	if (status < 0) {
		*error = cause;
		return -1;
	}
	if (wants_to_write && status)
		warn_read_only(pool, cause.message);
	else if (wants_to_write && (start_writing(pool, error) < 0 ||
				    (pool->writer && thin_map_allow_changes(&member->map, error))))
		return -1;
	member->map.trees = &pool->trees;
	member->map.snapshot_time = details.snapshot_time;
	member->map.root = member->open_root = details.root;
	pthread_mutex_init(&member->map.lock, NULL);
	LIST_INSERT_HEAD(&pool->members, member, link);
	return 0;
}

int thin_pool_join(struct thin_pool *pool, struct thin_member *member, bool wants_to_write,
		   struct error *error)
{
	int status;

	pthread_mutex_lock(&pool->lock);
	status = join(pool, member, wants_to_write, error);
	pthread_mutex_unlock(&pool->lock);
	return status;
}

int thin_pool_leave(struct thin_pool *pool, struct thin_member *member, struct error *error)
{
	int status = 0;

	pthread_mutex_lock(&pool->lock);
	if (member->map.change_count)
		status = thin_writer_commit(pool->writer, error);
	LIST_REMOVE(member, link);
	pthread_mutex_unlock(&pool->lock);
	free(member->map.changes);
	return status;
}
