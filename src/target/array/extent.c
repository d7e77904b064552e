/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A mirror's extents are those of the member that reads go to. Other arrays are cut into bands,
 * each of which takes the same range of every member. A band is zeros if that range is zeros on all
 * members that are present: the parity of zeros is zeros, so those that are missing agree.
 */
#include "target/array/internal.h"

struct bands {
	uint64_t bytes, member_bytes; /* Of one. */
	unsigned sections;	      /* Of each member, that a read may need. */
	uint64_t section_bytes;
};

static struct bands bands_of(const struct array *array)
{
	const struct array_shape *shape = &array->spec.shape;
	const unsigned far = shape_far_copies(shape);
	struct bands bands = {(shape->members - shape_parities(shape)) * shape->chunk_bytes,
			      shape_near_copies(shape) * shape->chunk_bytes, 1,
			      array->member_bytes};

	if (shape->level == 10 && (shape->layout & LAYOUT_OFFSET)) {
		bands.member_bytes *= far;
	} else {
		bands.sections = array->is_degraded ? far : 1;
		bands.section_bytes /= far;
	}
	return bands;
}

static void answer(struct request *request, uint64_t count, const struct bands *bands)
{
	const uint64_t end_bytes = (request->offset_bytes / bands->bytes + count) * bands->bytes;

	request->extent.length_bytes =
		min_u64(end_bytes, request_end(request)) - request->offset_bytes;
	request_complete(request, 0);
}

static void member_described(struct request *lower);

static void ask_next(struct request *request)
{
	const struct array *array = array_of(request);
	const struct bands bands = bands_of(array);
	const uint64_t start_bytes = request->offset_bytes / bands.bytes * bands.member_bytes;
	struct array_state *state = state_of(request);

	while (state->cursor < (uint64_t)array->spec.shape.members * bands.sections) {
		const uint64_t turn = state->cursor++;
		const struct errand errand = {
			.spot = {(unsigned)(turn / bands.sections),
				 turn % bands.sections * bands.section_bytes + start_bytes},
			.length_bytes = min_u64(state->zero_bands * bands.member_bytes,
						bands.section_bytes - start_bytes)};

		if (array->spec.members[errand.spot.member].device) {
			array_send(request, &errand, member_described);
			return;
		}
	}
	answer(request, state->zero_bands, &bands);
}

static void member_described(struct request *lower)
{
	struct request *request = lower->owner;
	const struct bands bands = bands_of(array_of(request));
	const uint64_t length_bytes = lower->status ? 1 : lower->extent.length_bytes;
	struct array_state *state = state_of(request);

	if (length_bytes < lower->length_bytes)
		state->zero_bands = length_bytes / bands.member_bytes;
	if (lower->status || !lower->extent.zero || !state->zero_bands) {
		request->extent = (struct extent){0};
		answer(request, (length_bytes - 1) / bands.member_bytes + 1, &bands);
		return;
	}
	request->extent.hole &= lower->extent.hole;
	ask_next(request);
}

static bool has_other_copies(const struct array_spec *spec)
{
	unsigned count = 0;

	for (unsigned i = 0; i < spec->shape.members; i++)
		count += spec->members[i].device != NULL;
	return count > 1;
}

/* What fails on one member may be had from another. */
static void copy_described(struct request *lower)
{
	struct request *request = lower->owner;

	request->extent = lower->status ? (struct extent){.length_bytes = lower->length_bytes}
					: lower->extent;
	request->extent.damaged &= !has_other_copies(&array_of(request)->spec);
	request_complete(request, 0);
}

static void describe_mirror(struct request *request)
{
	const struct array_spec *spec = &array_of(request)->spec;
	struct errand errand = {
		{spec->first, request->offset_bytes}, request->length_bytes, NULL, 0};

	while (!spec->members[errand.spot.member].device)
		errand.spot.member++;
	array_send(request, &errand, copy_described);
}

void array_extent(struct request *request)
{
	const struct array *array = array_of(request);
	struct array_state *state = state_of(request);
	uint64_t band_bytes;

	if (array->spec.shape.level == 1) {
		describe_mirror(request);
		return;
	}
	band_bytes = bands_of(array).bytes;
	state->cursor = 0;
	state->zero_bands =
		(request_end(request) - 1) / band_bytes - request->offset_bytes / band_bytes + 1;
	request->extent = (struct extent){.hole = true, .zero = true};
	ask_next(request);
}
