/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A thin volume's data path. The fan-out cuts reads and writes where blocks end. Any other request
 * is taken in pieces, one after the other: a part of one block, or whole blocks to unmap.
 *
 * In a writable volume a piece locks its blocks: shared to use their mappings, and exclusively to
 * change them. So no data block is freed while a request is on its way there.
 */
#include <errno.h>
#include <stdlib.h>

#include "block/range_lock.h"
#include "stats/figures.h"
#include "target/thin/writer.h"
#include "work/memory/pool.h"

struct volume {
	struct device device;
	struct device *cutter;
	struct device pieces; /* Below the cutter. */
	struct thin_pool *pool;
	struct thin_member member;
	struct device *origin;
	uint64_t origin_bytes, block_bytes;
	/* Only if it is writable. */
	struct range_lock *lock; /* It counts blocks, not bytes. */
	struct work_pool *buffers;
};

struct state {
	uint64_t at_bytes, piece_bytes;
	uint64_t filled_bytes; /* Of a new block. */
	int status;	       /* Why that is being abandoned. */
	bool is_locked, must_commit;
	struct thin_lookup lookup;
	struct range_hold hold;
	struct thin_job job;
	struct work_pool_loan loan;
};

#define REQUEST_OF(pointer, member) request_of_state(CONTAINER_OF(pointer, struct state, member))

static struct volume *volume_of(const struct request *request)
{
	return CONTAINER_OF(request->device, struct volume, pieces);
}

static struct state *state_of(struct request *request)
{
	return request_state(request);
}

static void transfer(struct request *request, struct device *device, struct request what)
{
	struct request *lower = request_lower(request);

	*lower = what;
	lower->owner = request;
	device_submit_timed(device, lower, request->stopwatch);
}

static void submit_job(struct request *request, enum thin_job_kind kind,
		       void (*done)(struct work_task *task))
{
	struct volume *volume = volume_of(request);
	struct state *state = state_of(request);

	state->job.kind = kind;
	state->job.task.run = done;
	state->job.member = &volume->member;
	state->job.first = state->at_bytes / volume->block_bytes;
	state->job.blocks = state->piece_bytes / volume->block_bytes;
	thin_writer_submit(volume->pool->writer, &state->job);
}

static void committed(struct work_task *task)
{
	struct request *request = REQUEST_OF(task, job.task);

	request_complete(request, state_of(request)->job.status);
}

static void unlock(struct state *state)
{
	if (state->is_locked)
		range_lock_release(&state->hold);
	state->is_locked = false;
}

static void start_piece(struct work_task *task);

static void end_piece(struct request *request, int status)
{
	struct state *state = state_of(request);

	unlock(state);
	state->at_bytes += state->piece_bytes;
	if (!status && state->at_bytes < request_end(request)) {
		request->task.run = start_piece;
		work_defer(&request->task);
	} else if (!status && state->must_commit && (request->flags & REQUEST_FUA)) {
		submit_job(request, THIN_COMMIT, committed);
	} else {
		request_complete(request, status);
	}
}

static void piece_transferred(struct request *lower)
{
	end_piece(lower->owner, lower->status);
}

static void map_changed(struct work_task *task)
{
	struct request *request = REQUEST_OF(task, job.task);
	struct state *state = state_of(request);

	state->must_commit = true;
	end_piece(request, state->status ? state->status : state->job.status);
}

static uint64_t within_block(struct request *request)
{
	return state_of(request)->at_bytes % volume_of(request)->block_bytes;
}

/* The piece itself. Only a request that is a single piece has data. */
static void transfer_piece(struct request *request, uint64_t data_block, unsigned flags,
			   void (*done)(struct request *lower))
{
	const struct volume *volume = volume_of(request);

	transfer(request, volume->pool->data,
		 (struct request){
			 .op = request->op,
			 .flags = request->flags & flags,
			 .offset_bytes = data_block * volume->block_bytes + within_block(request),
			 .length_bytes = state_of(request)->piece_bytes,
			 .data = request->data,
			 .done = done,
		 });
}

/* Filling a new block: the piece, and around it what the block read as before. */

static void end_filling(struct request *request, int status)
{
	struct state *state = state_of(request);

	if (state->loan.buffer)
		work_pool_give(volume_of(request)->buffers, &state->loan);
	state->status = status;
	submit_job(request, status ? THIN_ABANDON : THIN_MAP, map_changed);
}

static void fill(struct request *request);

static void part_filled(struct request *lower)
{
	struct request *request = lower->owner;

	state_of(request)->filled_bytes += lower->length_bytes;
	if (lower->status)
		end_filling(request, lower->status);
	else
		fill(request);
}

/* With no data, it writes zeros. */
static void fill_part(struct request *request, void *data, uint64_t length_bytes)
{
	const struct volume *volume = volume_of(request);
	const struct state *state = state_of(request);

	/* A short write is quicker than any other way to make zeros. */
	if (!data && length_bytes <= DEVICE_PIECE_BYTES)
		data = volume->device.engine->zeros;
	transfer(request, volume->pool->data,
		 (struct request){
			 .op = data ? REQUEST_WRITE : REQUEST_ZERO,
			 .offset_bytes =
				 state->job.data_block * volume->block_bytes + state->filled_bytes,
			 .length_bytes = length_bytes,
			 .data = data,
			 .done = part_filled,
		 });
}

static void source_read(struct request *lower)
{
	if (lower->status)
		end_filling(lower->owner, lower->status);
	else
		fill_part(lower->owner, lower->data, lower->length_bytes);
}

static void buffer_came(struct work_task *task)
{
	struct request *request = REQUEST_OF(task, loan.task);

	request_resumes(request);
	fill(request);
}

static void copy_part(struct request *request, struct device *source, uint64_t offset_bytes,
		      uint64_t length_bytes)
{
	struct work_pool_loan *loan = &state_of(request)->loan;

	loan->task.run = buffer_came;
	if (!loan->buffer &&
	    !work_pool_take(volume_of(request)->buffers, DEVICE_PIECE_BYTES, loan)) {
		request_waits(request);
		return;
	}
	transfer(request, source,
		 (struct request){.op = REQUEST_READ,
				  .offset_bytes = offset_bytes,
				  .length_bytes = min_u64(length_bytes, DEVICE_PIECE_BYTES),
				  .data = loan->buffer,
				  .done = source_read});
}

static void fill(struct request *request)
{
	const struct volume *volume = volume_of(request);
	struct state *state = state_of(request);
	const uint64_t piece_start = within_block(request), old_block = state->lookup.data_block;
	const uint64_t block_start = state->at_bytes - piece_start;
	uint64_t gap_bytes, at_bytes;

	if (volume->pool->parameters->skip_block_zeroing && old_block == THIN_UNMAPPED &&
	    block_start >= volume->origin_bytes)
		state->filled_bytes = state->filled_bytes ? volume->block_bytes : piece_start;
	gap_bytes = (state->filled_bytes < piece_start ? piece_start : volume->block_bytes) -
		    state->filled_bytes;
	at_bytes = block_start + state->filled_bytes;

	if (state->filled_bytes == piece_start)
		transfer_piece(request, state->job.data_block, REQUEST_NO_HOLE, part_filled);
	else if (!gap_bytes)
		end_filling(request, 0);
	else if (old_block != THIN_UNMAPPED)
		copy_part(request, volume->pool->data,
			  old_block * volume->block_bytes + state->filled_bytes, gap_bytes);
	else if (at_bytes < volume->origin_bytes)
		copy_part(request, volume->origin, at_bytes,
			  min_u64(gap_bytes, volume->origin_bytes - at_bytes));
	else
		fill_part(request, NULL, gap_bytes);
}

static void block_reserved(struct work_task *task)
{
	struct request *request = REQUEST_OF(task, job.task);
	struct state *state = state_of(request);

	state->filled_bytes = 0;
	state->loan.buffer = NULL;
	if (state->job.status)
		end_piece(request, state->job.status);
	else
		fill(request);
}

/* Deciding what to do with a piece. */

static void read_unmapped(struct request *request)
{
	const struct volume *volume = volume_of(request);
	const uint64_t origin_bytes =
		min_u64(request_end(request),
			max_u64(volume->origin_bytes, request->offset_bytes)) -
		request->offset_bytes;

	memset((char *)request->data + origin_bytes, 0, request->length_bytes - origin_bytes);
	if (!origin_bytes) {
		end_piece(request, 0);
		return;
	}
	transfer(request, volume->origin,
		 (struct request){.op = REQUEST_READ,
				  .offset_bytes = request->offset_bytes,
				  .length_bytes = origin_bytes,
				  .data = request->data,
				  .done = piece_transferred});
}

/* Of the request, from where it has got to. */
static uint64_t run_bytes(struct request *request)
{
	const struct state *state = state_of(request);
	const uint64_t end = state->lookup.block + state->lookup.blocks;

	return min_u64(end * volume_of(request)->block_bytes, request_end(request)) -
	       state->at_bytes;
}

static void describe(struct request *request)
{
	const struct volume *volume = volume_of(request);
	const struct thin_lookup *lookup = &state_of(request)->lookup;
	const bool is_unmapped = !lookup->status && lookup->data_block == THIN_UNMAPPED;

	request->extent = (struct extent){run_bytes(request), .hole = is_unmapped,
					  .zero = is_unmapped, .damaged = lookup->status != 0};
	if (!is_unmapped || request->offset_bytes >= volume->origin_bytes) {
		request_complete(request, lookup->status == -ENOMEM ? -ENOMEM : 0);
		return;
	}
	transfer(request, volume->origin,
		 (struct request){.op = REQUEST_EXTENT,
				  .offset_bytes = request->offset_bytes,
				  .length_bytes =
					  min_u64(request->extent.length_bytes,
						  volume->origin_bytes - request->offset_bytes),
				  .done = request_pass_up});
}

/*
 * Whether a hole will do for the zeros that are wanted. Not in a pool that skips zeroing: there, a
 * later write to another part of the block would replace them with whatever the pool had.
 */
static bool hole_is_zeros(struct request *request)
{
	const struct volume *volume = volume_of(request);

	return request->op == REQUEST_ZERO && !(request->flags & REQUEST_NO_HOLE) &&
	       !volume->pool->parameters->skip_block_zeroing &&
	       state_of(request)->at_bytes >= volume->origin_bytes;
}

static void look_up(struct range_hold *hold);

static void lock(struct request *request, bool exclusive, void (*granted)(struct range_hold *hold))
{
	const struct volume *volume = volume_of(request);
	struct state *state = state_of(request);

	state->hold.granted = granted;
	state->hold.exclusive = exclusive;
	state->is_locked = true;
	range_lock_take(volume->lock, &state->hold, state->at_bytes / volume->block_bytes,
			max_u64(state->piece_bytes / volume->block_bytes, 1));
}

static void located(struct thin_lookup *lookup)
{
	struct request *request = REQUEST_OF(lookup, lookup);
	struct state *state = state_of(request);
	const bool is_mapped = lookup->data_block != THIN_UNMAPPED;

	state->must_commit |= lookup->is_pending && request_modifies(request);
	if (request->op == REQUEST_EXTENT) {
		describe(request);
	} else if (lookup->status) {
		end_piece(request, lookup->status);
	} else if (is_mapped && (request->op == REQUEST_READ || !lookup->is_shared)) {
		transfer_piece(request, lookup->data_block, REQUEST_FUA | REQUEST_NO_HOLE,
			       piece_transferred);
	} else if (request->op == REQUEST_READ) {
		read_unmapped(request);
	} else if (!is_mapped && hole_is_zeros(request)) {
		state->piece_bytes = run_bytes(request);
		end_piece(request, 0);
	} else if (!state->hold.exclusive) {
		unlock(state);
		lock(request, true, look_up);
	} else {
		submit_job(request, THIN_RESERVE, block_reserved);
	}
}

static void look_up(struct range_hold *hold)
{
	struct request *request = REQUEST_OF(hold, hold);
	struct volume *volume = volume_of(request);
	struct state *state = state_of(request);
	struct thin_lookup *lookup = &state->lookup;

	lookup->block = state->at_bytes / volume->block_bytes;
	lookup->blocks = (request_end(request) - 1) / volume->block_bytes + 1 - lookup->block;
	lookup->done = located;
	lookup->wait.request = request_lower(request);
	lookup->wait.stopwatch = request->stopwatch;
	thin_map_look_up(&volume->member.map, lookup);
}

static void unmap(struct range_hold *hold)
{
	submit_job(REQUEST_OF(hold, hold), THIN_UNMAP, map_changed);
}

static bool may_unmap(struct request *request)
{
	return volume_of(request)->device.discards &&
	       (request->op == REQUEST_DISCARD || hole_is_zeros(request));
}

static void start_piece(struct work_task *task)
{
	struct request *request = CONTAINER_OF(task, struct request, task);
	const struct volume *volume = volume_of(request);
	struct state *state = state_of(request);
	const uint64_t left_bytes = request_end(request) - state->at_bytes;

	state->piece_bytes = min_u64(left_bytes, volume->block_bytes - within_block(request));
	if (state->piece_bytes == volume->block_bytes && may_unmap(request)) {
		state->piece_bytes = left_bytes - left_bytes % volume->block_bytes;
		lock(request, true, unmap);
	} else if (request->op == REQUEST_DISCARD) {
		end_piece(request, 0);
	} else if (volume->lock && request->op != REQUEST_EXTENT) {
		lock(request, false, look_up);
	} else {
		look_up(&state->hold);
	}
}

static void pieces_submit(struct device *device, struct request *request)
{
	const struct volume *volume = volume_of(request);
	struct state *state = state_of(request);

	state->at_bytes = request->offset_bytes;
	state->piece_bytes = 0;
	state->status = 0;
	state->is_locked = state->must_commit = false;
	if (request->op == REQUEST_FLUSH && volume->lock &&
	    thin_writer_has_changes(volume->pool->writer))
		submit_job(request, THIN_COMMIT, committed);
	else if (request->op == REQUEST_FLUSH)
		device_forward(volume->pool->data, request);
	else if (request->op == REQUEST_DISCARD && !may_unmap(request))
		request_complete(request, 0);
	else if (request->op == REQUEST_ZERO && (request->flags & REQUEST_FAST) &&
		 !may_unmap(request))
		request_complete(request, -EOPNOTSUPP);
	else
		start_piece(&request->task);
}

/* The device. */

static struct place rest_of_block(const void *context, uint64_t offset_bytes)
{
	struct volume *volume = (struct volume *)context;

	return (struct place){.device = &volume->pieces,
			      .offset_bytes = offset_bytes,
			      .length_bytes =
				      volume->block_bytes - offset_bytes % volume->block_bytes};
}

static void volume_submit(struct device *device, struct request *request)
{
	struct volume *volume = CONTAINER_OF(device, struct volume, device);
	const bool is_cut =
		(request->op == REQUEST_READ || request->op == REQUEST_WRITE) &&
		request->length_bytes > rest_of_block(volume, request->offset_bytes).length_bytes;

	device_forward(is_cut ? volume->cutter : &volume->pieces, request);
}

static void volume_report(struct device *device, struct figures *figures)
{
	const struct volume *volume = CONTAINER_OF(device, struct volume, device);
	const struct thin_pool *pool = volume->pool;
	const uint64_t blocks = pool->device.size_bytes / volume->block_bytes;
	const uint64_t used_blocks = min_u64(pool->used_blocks, blocks);

	figures_set(figures, FIGURE_CACHE_BYTES, metadata_cached_bytes(pool->trees.cache));
	figures_set(figures, FIGURE_PHYSICAL_BYTES, blocks * volume->block_bytes);
	figures_set(figures, FIGURE_DATA_USED_BYTES, used_blocks * volume->block_bytes);
	figures_set(figures, FIGURE_FREE_BYTES, (blocks - used_blocks) * volume->block_bytes);
}

static int volume_close(struct device *device, struct error *error)
{
	struct volume *volume = CONTAINER_OF(device, struct volume, device);
	const int status = thin_pool_leave(volume->pool, &volume->member, error);

	(void)device_close(volume->cutter, error);
	range_lock_destroy(volume->lock);
	free(volume);
	return status;
}

static int make_devices(struct volume *volume, uint64_t size_bytes, struct error *error)
{
	static const struct device_ops pieces_ops = {.submit = pieces_submit};
	const struct thin_pool *pool = volume->pool;
	struct engine *engine = pool->device.engine;
	struct device *pieces = &volume->pieces;
	const struct fan_out_options options = {
		.name = pool->device.name,
		.size_bytes = size_bytes,
		.locate = rest_of_block,
		.context = volume,
		.lowers = &pieces,
		.lower_count = 1,
	};
	const struct device_ops *ops = volume->device.ops;

	device_init(pieces, &pieces_ops, engine, pool->device.name, sizeof(struct state));
	pieces->request_bytes += (uint32_t)max_u64(
		max_u64(pool->data->request_bytes, pool->trees.device->request_bytes),
		volume->origin ? volume->origin->request_bytes : 0);
	pieces->size_bytes = size_bytes;
	pieces->natural_block_bytes = pool->data->natural_block_bytes;
	pieces->cost_ns_per_kib = pool->data->cost_ns_per_kib;
	pieces->read_only = !volume->member.map.changes;
	pieces->discards = !pieces->read_only && !pool->parameters->ignore_discard;
	volume->cutter = fan_out_open(engine, &options, error);
	if (!volume->cutter)
		return -1;
	volume->device = *volume->cutter;
	volume->device.ops = ops;
	if (pieces->read_only)
		return 0;
	volume->lock = range_lock_create(engine->scheduler, 1);
	if (!volume->lock)
		return error_no_memory(error);
	volume->buffers =
		engine_share_pool(engine, pieces->request_bytes, DEVICE_PIECE_BYTES, error);
	return volume->buffers ? 0 : -1;
}

struct device *thin_volume_open(const struct line *line, struct thin_pool *pool,
				struct error *error)
{
	static const struct device_ops ops = {.kind = "thin",
					      .submit = volume_submit,
					      .close = volume_close,
					      .report = volume_report};
	const struct thin_parameters *parameters = line->parameters;
	struct volume *volume = calloc(1, sizeof(*volume));
	struct error ignored;

	if (!volume) {
		(void)error_no_memory(error);
		return NULL;
	}
	volume->device.ops = &ops;
	volume->pool = pool;
	volume->block_bytes = pool->parameters->block_bytes;
	volume->member.id = parameters->device_id;
	if (line->input_count > THIN_ORIGIN) {
		volume->origin = line->inputs[THIN_ORIGIN].device;
		volume->origin_bytes = volume->origin->size_bytes;
	}
	if (thin_pool_join(pool, &volume->member, !line->inputs[THIN_POOL].device->read_only,
			   error) < 0) {
		free(volume);
		return NULL;
	}
	if (make_devices(volume, line->size_bytes, error) == 0)
		return &volume->device;
	volume_close(&volume->device, &ignored);
	return NULL;
}
