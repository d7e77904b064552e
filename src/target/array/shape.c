/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/array/shape.h"

#include <inttypes.h>

static bool has_layout(const struct array_shape *shape)
{
	const unsigned layout = shape->layout;

	switch (shape->level) {
	case 5:
		return layout <= LAYOUT_PARITY_LAST;
	case 6:
		return layout <= LAYOUT_PARITY_LAST ||
		       (layout >= LAYOUT_ZERO_RESTART && layout <= LAYOUT_N_CONTINUE) ||
		       (layout >= LAYOUT_Q_LAST && layout <= LAYOUT_Q_LAST + LAYOUT_PARITY_FIRST);
	case 10:
		return layout < (LAYOUT_FAR_SETS | LAYOUT_OLD_FAR_SETS) && shape_copies(shape) >= 2;
	default:
		return true;
	}
}

int shape_check(const struct array_shape *shape, enum error_kind kind, struct error *error)
{
	const unsigned level = shape->level;
	unsigned least = level == 10 ? shape_copies(shape) : 1;

	if (level > 1 && level != 5 && level != 6 && level != 10)
		return error_set(error, ERROR_UNSUPPORTED, "RAID level %d is not supported",
				 (int)level);
	if (!has_layout(shape))
		return error_set(error, kind, "RAID %u has no layout %u", level, shape->layout);
	if (shape_parities(shape))
		least = 2 * shape_parities(shape);
	if (shape->members < least || shape->members > ARRAY_MEMBERS_MAX)
		return error_set(error, kind, "this RAID %u takes from %u to %u members, not %u",
				 level, least, ARRAY_MEMBERS_MAX, shape->members);
	if (level != 1 &&
	    (!is_power_of_2(shape->chunk_bytes) || shape->chunk_bytes < ARRAY_CHUNK_MIN_BYTES ||
	     shape->chunk_bytes > ARRAY_CHUNK_MAX_BYTES))
		return error_set(error, kind,
				 "the chunk has %" PRIu64
				 " bytes, which is not a power of two from 4 KiB to 1 TiB",
				 shape->chunk_bytes);
	return 0;
}

uint64_t shape_member_bytes(const struct array_shape *shape, uint64_t size_bytes)
{
	const unsigned columns = shape->members - shape_parities(shape);
	uint64_t slots;

	if (shape->level == 1)
		return size_bytes;
	slots = round_up(size_bytes, shape->chunk_bytes) / shape->chunk_bytes *
		shape_near_copies(shape);
	return (slots + columns - 1) / columns * shape_far_copies(shape) * shape->chunk_bytes;
}

uint64_t shape_size_bytes(const struct array_shape *shape, uint64_t member_bytes)
{
	uint64_t chunks;

	if (shape->level == 1)
		return member_bytes;
	chunks = member_bytes / shape->chunk_bytes / shape_far_copies(shape) *
		 (shape->members - shape_parities(shape)) / shape_near_copies(shape);
	return chunks > INT64_MAX / shape->chunk_bytes ? 0 : chunks * shape->chunk_bytes;
}

/* Far copies move on within sets of members. The last set also takes those that are left over. */
static unsigned next_far_member(const struct array_shape *shape, unsigned member)
{
	const unsigned next = member + shape_near_copies(shape);
	unsigned set = shape->members, last_start;

	if (shape->layout & LAYOUT_FAR_SETS)
		set = shape_copies(shape);
	else if (shape->layout & LAYOUT_OLD_FAR_SETS)
		set = shape->members / shape_far_copies(shape);
	last_start = (shape->members / set - 1) * set;
	if (shape->members % set && next > last_start)
		return last_start + (next - last_start) % (shape->members - last_start);
	return member / set * set + next % set;
}

static struct spot locate_striped(const struct array_shape *shape, uint64_t member_bytes,
				  uint64_t chunk, unsigned copy)
{
	const unsigned far = shape_far_copies(shape);
	const bool is_offset = shape->level == 10 && (shape->layout & LAYOUT_OFFSET);
	const uint64_t first_slot = chunk * shape_near_copies(shape);
	const uint64_t column = first_slot % shape->members + copy / far;
	const uint64_t row =
		first_slot / shape->members * (is_offset ? far : 1) + column / shape->members;
	struct spot spot = {(unsigned)(column % shape->members), row * shape->chunk_bytes};

	for (unsigned i = 0; i < copy % far; i++) {
		spot.member = next_far_member(shape, spot.member);
		spot.offset_bytes += is_offset ? shape->chunk_bytes : member_bytes / far;
	}
	return spot;
}

struct spot shape_locate(const struct array_shape *shape, uint64_t member_bytes,
			 uint64_t offset_bytes, unsigned copy)
{
	const unsigned columns = shape->members - shape_parities(shape);
	struct spot spot;
	uint64_t chunk;

	if (shape->level == 1)
		return (struct spot){copy, offset_bytes};
	chunk = offset_bytes >> __builtin_ctzll(shape->chunk_bytes);
	if (shape_parities(shape)) {
		const struct row row = shape_row(shape, chunk / columns);

		spot = (struct spot){row_member(&row, (unsigned)(chunk % columns)),
				     chunk / columns * shape->chunk_bytes};
	} else {
		spot = locate_striped(shape, member_bytes, chunk, copy);
	}
	spot.offset_bytes += offset_bytes & (shape->chunk_bytes - 1);
	return spot;
}

bool shape_is_covered(const struct array_shape *shape, const bool *is_present)
{
	const unsigned copies = shape_copies(shape);
	unsigned missing = 0;

	for (unsigned i = 0; i < shape->members; i++)
		missing += !is_present[i];
	if (shape->level != 10)
		return missing < copies + shape_parities(shape);
	/* The pattern repeats after as many chunks as there are members. */
	for (unsigned chunk = 0; chunk < shape->members; chunk++) {
		unsigned copy = 0;

		while (copy < copies && !is_present[locate_striped(shape, 0, chunk, copy).member])
			copy++;
		if (copy == copies)
			return false;
	}
	return true;
}

static unsigned place_p(unsigned layout, unsigned width, unsigned last, uint64_t number)
{
	switch (layout) {
	case LAYOUT_PARITY_FIRST:
		return 0;
	case LAYOUT_PARITY_LAST:
		return last;
	case LAYOUT_RIGHT_ASYMMETRIC:
	case LAYOUT_RIGHT_SYMMETRIC:
	case LAYOUT_ZERO_RESTART:
		return (unsigned)(number % width);
	default:
		return width - 1 - (unsigned)((number + (layout == LAYOUT_N_RESTART)) % width);
	}
}

struct row shape_row(const struct array_shape *shape, uint64_t number)
{
	const bool is_q_last = shape->layout >= LAYOUT_Q_LAST;
	const unsigned layout = shape->layout % LAYOUT_Q_LAST;
	const unsigned width = shape->members - is_q_last;
	struct row row = {
		.p = place_p(layout, width, shape->members - shape_parities(shape), number),
		.q = ARRAY_NO_MEMBER,
		.members = shape->members,
		.is_ddf = layout >= LAYOUT_ZERO_RESTART,
	};

	row.first = row.p + 1;
	if (is_q_last)
		row.q = width;
	else if (layout == LAYOUT_N_CONTINUE)
		row.q = (row.p + width - 1) % width;
	else if (shape->level == 6)
		row.q = row.first++ % width;
	if (layout == LAYOUT_LEFT_SYMMETRIC || layout == LAYOUT_RIGHT_SYMMETRIC ||
	    layout == LAYOUT_N_CONTINUE)
		row.cycle = width;
	return row;
}

unsigned row_member(const struct row *row, unsigned index)
{
	if (row->cycle)
		return (row->first + index) % row->cycle;
	index += index >= min_u64(row->p, row->q);
	return index + (index >= max_u64(row->p, row->q));
}

/* md counts the data from the member after Q. */
unsigned row_exponent(const struct row *row, unsigned member)
{
	const unsigned shift = row->members - row->q - 1;
	const unsigned turn = (member + shift) % row->members;

	return row->is_ddf ? member : turn - ((row->p + shift) % row->members < turn);
}
