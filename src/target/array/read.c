/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * 1. Each chunk of the request that has a copy on some member is read from there, side by side.
 * 2. Each chunk that is still lacking takes a detour: to another copy, or through parity. Chunks of
 *    the same row that the request has already are not read again.
 * 3. A member that fails is left out of the next attempt. If too many have failed, they may have
 *    done so in different sectors, so the detour goes on in halves.
 */
#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "crypto/galois.h"
#include "target/array/internal.h"

static_assert(DEVICE_PIECE_BYTES / ARRAY_CHUNK_MIN_BYTES < 64, "a bit for each chunk of a request");

static unsigned chunk_index(const struct request *request, uint64_t offset_bytes)
{
	const unsigned shift = array_of(request)->chunk_shift;
	const uint64_t index = (offset_bytes >> shift) - (request->offset_bytes >> shift);

	assert(index < 64);
	return (unsigned)index;
}

/* Where the request's share of its chunk of that index starts, or else where the request ends. */
static uint64_t chunk_start(const struct request *request, uint64_t index)
{
	const unsigned shift = array_of(request)->chunk_shift;

	if (!index)
		return request->offset_bytes;
	return min_u64(((request->offset_bytes >> shift) + index) << shift, request_end(request));
}

static uint8_t *data_at(const struct request *request, uint64_t offset_bytes)
{
	return (uint8_t *)request->data + (offset_bytes - request->offset_bytes);
}

static bool is_usable(const struct array *array, const struct detour *detour, unsigned member)
{
	return member != ARRAY_NO_MEMBER && array->spec.members[member].device &&
	       !(detour && (detour->failed[member / 64] >> member % 64 & 1));
}

static bool find_copy(const struct request *request, const struct detour *detour,
		      uint64_t offset_bytes, uint64_t length_bytes, struct errand *errand)
{
	const struct array *array = array_of(request);
	const struct array_spec *spec = &array->spec;

	for (unsigned copy = 0; copy < shape_copies(&spec->shape); copy++) {
		const struct spot spot =
			array_locate(spec, array->member_bytes, offset_bytes, copy);

		if (!is_usable(array, detour, spot.member))
			continue;
		*errand = (struct errand){spot, length_bytes, data_at(request, offset_bytes), 0};
		return !copy ||
		       (array_run_bytes(spec, offset_bytes, length_bytes) == length_bytes &&
			array_trusts(spec, spot.offset_bytes, length_bytes));
	}
	return false;
}

static bool find_chunk(const struct request *request, unsigned index, struct errand *errand)
{
	const uint64_t start_bytes = chunk_start(request, index);

	return find_copy(request, NULL, start_bytes, chunk_start(request, index + 1) - start_bytes,
			 errand);
}

static void note_failure(struct request *request, const struct request *carrier, unsigned member)
{
	struct array *array = array_of(request);

	state_of(request)->status = carrier->status;
	if (!atomic_exchange_explicit(&array->has_warned[member], true, memory_order_relaxed))
		engine_warn(array->device.engine,
			    "member %u of the array, in %s, failed a read at offset %" PRIu64
			    "; the others stand in for it wherever they can",
			    member, array->spec.members[member].device->name,
			    carrier->offset_bytes);
}

static void leave_out(struct detour *detour, unsigned member)
{
	detour->failed[member / 64] |= UINT64_C(1) << member % 64;
	detour->failures++;
}

static void finish(struct request *request, int status)
{
	struct work_pool_loan *scratch = &state_of(request)->detour.scratch;

	if (scratch->buffer)
		work_pool_give(array_of(request)->scratch, scratch);
	request_complete(request, status);
}

/* Parity. */

/* The detour's place in its row. */
struct array_column {
	uint64_t row;
	unsigned index;
	uint64_t member_offset_bytes;
};

static struct array_column column_of(const struct array *array, const struct detour *detour)
{
	const uint64_t chunk = detour->offset_bytes >> array->chunk_shift;
	const uint64_t row = chunk / array->columns;

	return (struct array_column){row, (unsigned)(chunk % array->columns),
				     detour->offset_bytes - ((chunk - row) << array->chunk_shift)};
}

/* The same bytes of the row's chunk of that index, if the request has them. */
static const uint8_t *find_at_hand(struct request *request, const struct array_column *column,
				   unsigned index)
{
	const struct array_state *state = state_of(request);
	const unsigned shift = array_of(request)->chunk_shift;
	const uint64_t offset_bytes = state->detour.offset_bytes -
				      ((uint64_t)column->index << shift) +
				      ((uint64_t)index << shift);

	if (offset_bytes < request->offset_bytes ||
	    offset_bytes + state->detour.length_bytes > request_end(request) ||
	    (state->lacking >> chunk_index(request, offset_bytes) & 1))
		return NULL;
	return data_at(request, offset_bytes);
}

static uint8_t weight_of(const struct array *array, const struct row *row, unsigned member)
{
	return array->field->powers[row_exponent(row, member)];
}

/* Picks the factors with which all that is unknown cancels out, but for the wanted chunk. */
static bool solve(struct request *request)
{
	const struct array *array = array_of(request);
	const struct galois *field = array->field;
	struct detour *detour = &state_of(request)->detour;
	const struct array_column column = column_of(array, detour);
	const struct row *row = &detour->row;
	unsigned others = 0, other = 0;
	uint8_t other_weight;

	detour->row = shape_row(&array->spec.shape, column.row);
	for (unsigned i = 0; i < array->columns; i++) {
		if (i != column.index && !is_usable(array, detour, row_member(row, i)) &&
		    !find_at_hand(request, &column, i)) {
			others++;
			other = row_member(row, i);
		}
	}
	if (others + !is_usable(array, detour, row->p) + !is_usable(array, detour, row->q) > 1 ||
	    !array_trusts(&array->spec, column.member_offset_bytes, detour->length_bytes))
		return false;
	if (!others && is_usable(array, detour, row->p)) {
		detour->p_factor = 1;
		detour->q_factor = 0;
		return true;
	}
	other_weight = others ? weight_of(array, row, other) : 0;
	detour->q_factor = field->inverses[weight_of(array, row, row_member(row, column.index)) ^
					   other_weight];
	detour->p_factor = field->products[detour->q_factor][other_weight];
	return true;
}

static void add_source(struct request *request, const uint8_t *source, uint8_t factor)
{
	const struct detour *detour = &state_of(request)->detour;

	galois_add(array_of(request)->field, data_at(request, detour->offset_bytes), source,
		   detour->length_bytes, factor);
}

/* The sources are the row's data chunks, then P and Q. An errand's tag is its factor. */
static bool next_source(struct request *request, unsigned seat, struct errand *errand)
{
	const struct array *array = array_of(request);
	struct array_state *state = state_of(request);
	const struct detour *detour = &state->detour;
	const struct array_column column = column_of(array, detour);
	const struct row *row = &detour->row;
	const unsigned columns = array->columns;

	while (!detour->is_spoilt && state->cursor < array->spec.shape.members) {
		const unsigned index = (unsigned)state->cursor++;
		unsigned member = index == columns ? row->p : row->q;
		uint8_t factor = index > columns ? detour->q_factor : detour->p_factor;
		const uint8_t *at_hand = NULL;

		if (index < columns) {
			member = row_member(row, index);
			if (detour->q_factor)
				factor ^= array->field->products[detour->q_factor]
								[weight_of(array, row, member)];
			at_hand = find_at_hand(request, &column, index);
		}
		if (index == column.index || !factor)
			continue;
		if (!at_hand) {
			*errand = (struct errand){{member, column.member_offset_bytes},
						  detour->length_bytes,
						  (uint8_t *)detour->scratch.buffer +
							  seat * detour->length_bytes,
						  factor};
			return true;
		}
		add_source(request, at_hand, factor);
	}
	return false;
}

/* Detours. */

static void attempt(struct request *request);
static void take_detour(struct request *request);

static void spoil(struct request *request, const struct request *carrier, unsigned member)
{
	struct detour *detour = &state_of(request)->detour;

	note_failure(request, carrier, member);
	leave_out(detour, member);
	detour->is_spoilt = true;
}

static void source_read(struct request *request, const struct request *carrier, unsigned member,
			unsigned factor)
{
	if (carrier->status)
		spoil(request, carrier, member);
	else
		add_source(request, carrier->data, (uint8_t)factor);
}

static void aim(struct request *request, uint64_t offset_bytes, uint64_t length_bytes)
{
	struct detour *detour = &state_of(request)->detour;

	detour->offset_bytes = offset_bytes;
	detour->length_bytes =
		array_run_bytes(&array_of(request)->spec, offset_bytes, length_bytes);
	memset(detour->failed, 0, sizeof(detour->failed));
	detour->failures = 0;
}

static void attempt_ended(struct request *request)
{
	struct array_state *state = state_of(request);
	const struct detour *detour = &state->detour;
	const unsigned index = chunk_index(request, detour->offset_bytes);
	const uint64_t end_bytes = detour->offset_bytes + detour->length_bytes;
	const uint64_t left_bytes = chunk_start(request, index + 1) - end_bytes;

	if (detour->is_spoilt) {
		attempt(request);
	} else if (left_bytes) {
		aim(request, end_bytes, min_u64(left_bytes, 2 * detour->length_bytes));
		attempt(request);
	} else {
		state->lacking &= ~(UINT64_C(1) << index);
		take_detour(request);
	}
}

static void copy_read(struct request *lower)
{
	struct request *request = lower->owner;

	if (lower->status)
		spoil(request, lower, (unsigned)state_of(request)->cursor);
	attempt_ended(request);
}

static uint64_t scratch_bytes(const struct request *request)
{
	const struct array *array = array_of(request);

	return min_u64(SCRATCH_BYTES, array->columns * min_u64(request->length_bytes,
							       array->spec.shape.chunk_bytes));
}

static void rebuild(struct work_task *task)
{
	static const struct job job = {next_source, source_read, attempt_ended};
	struct array_state *state = CONTAINER_OF(task, struct array_state, detour.scratch.task);
	struct request *request = request_of_state(state);

	request_resumes(request);
	memset(data_at(request, state->detour.offset_bytes), 0, state->detour.length_bytes);
	state->cursor = 0;
	crew_start(request, &job, scratch_bytes(request) / state->detour.length_bytes);
}

static void attempt(struct request *request)
{
	const struct array *array = array_of(request);
	struct array_state *state = state_of(request);
	struct detour *detour = &state->detour;
	struct errand errand;

	detour->is_spoilt = false;
	if (find_copy(request, detour, detour->offset_bytes, detour->length_bytes, &errand)) {
		state->cursor = errand.spot.member;
		array_send(request, &errand, copy_read);
	} else if (array->field && solve(request)) {
		detour->scratch.task.run = rebuild;
		if (detour->scratch.buffer ||
		    work_pool_take(array->scratch, scratch_bytes(request), &detour->scratch))
			rebuild(&detour->scratch.task);
		else
			request_waits(request);
	} else {
		const uint64_t start_bytes = detour->offset_bytes;
		const uint64_t end_bytes = start_bytes + detour->length_bytes;
		const uint64_t middle_bytes =
			max_u64(round_down(start_bytes + detour->length_bytes / 2, SECTOR_BYTES),
				round_up(start_bytes + 1, SECTOR_BYTES));

		if (detour->failures < 2 || middle_bytes >= end_bytes) {
			finish(request, state->status);
			return;
		}
		aim(request, start_bytes, middle_bytes - start_bytes);
		attempt(request);
	}
}

static void take_detour(struct request *request)
{
	struct array_state *state = state_of(request);
	uint64_t start_bytes, length_bytes;
	struct errand errand;
	unsigned index;

	if (!state->lacking) {
		finish(request, 0);
		return;
	}
	index = (unsigned)__builtin_ctzll(state->lacking) % 64;
	start_bytes = chunk_start(request, index);
	length_bytes = chunk_start(request, index + 1) - start_bytes;
	aim(request, start_bytes, length_bytes);
	if ((state->tried >> index & 1) && state->detour.length_bytes == length_bytes &&
	    find_chunk(request, index, &errand))
		leave_out(&state->detour, errand.spot.member);
	attempt(request);
}

/* The direct way. An errand's tag is its chunk's index. */

static bool next_chunk(struct request *request, unsigned seat, struct errand *errand)
{
	struct array_state *state = state_of(request);

	while (state->cursor <= chunk_index(request, request_end(request) - 1)) {
		const unsigned index = (unsigned)state->cursor++;

		if (find_chunk(request, index, errand)) {
			errand->tag = index;
			return true;
		}
		state->lacking |= UINT64_C(1) << index;
	}
	return false;
}

static void chunk_read(struct request *request, const struct request *carrier, unsigned member,
		       unsigned index)
{
	struct array_state *state = state_of(request);

	if (!carrier->status)
		return;
	note_failure(request, carrier, member);
	state->lacking |= UINT64_C(1) << index;
	state->tried |= UINT64_C(1) << index;
}

void array_read(struct request *request)
{
	static const struct job job = {next_chunk, chunk_read, take_detour};
	struct array_state *state = state_of(request);

	state->cursor = state->lacking = state->tried = 0;
	state->status = -EIO;
	state->detour.scratch.buffer = NULL;
	crew_start(request, &job, chunk_index(request, request_end(request) - 1) + 1);
}
