/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Checking an array, and resyncing a mirror. It goes by slices: the same bytes of all chunks of a
 * row, or all copies of a chunk. Each slice is read from its members side by side.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "block/blocking.h"
#include "crypto/galois.h"
#include "target/array/internal.h"
#include "target/check.h"
#include "util/zeros.h"

#define SLICE_BYTES DEVICE_PIECE_BYTES

struct share {
	struct spot spot;
	uint8_t *data; /* NULL if it could not be read. */
};

struct comparison {
	const struct array_spec *spec;
	struct check *check; /* NULL in a resync. */
	uint64_t member_bytes, synced_bytes;
	unsigned share_count; /* Of a slice. */
	struct share shares[ARRAY_MEMBERS_MAX];
	uint8_t *buffers; /* A slice for each share, and two for syndromes. */
	struct blocking_call *calls[ARRAY_MEMBERS_MAX];
	/* Findings that may yet grow: each member's unreadable range, and a mismatch. */
	struct finding unreadable[ARRAY_MEMBERS_MAX], mismatch;
};

static void close_finding(struct comparison *comparison, struct finding *open)
{
	if (open->length_bytes && comparison->check)
		check_report(comparison->check, open);
}

static void add_finding(struct comparison *comparison, struct finding *open,
			const struct finding *finding)
{
	const uint64_t end_bytes = finding->offset_bytes + finding->length_bytes;

	if (open->length_bytes && open->repairable == finding->repairable &&
	    finding->offset_bytes >= open->offset_bytes &&
	    finding->offset_bytes <= open->offset_bytes + open->length_bytes) {
		open->length_bytes = max_u64(open->length_bytes, end_bytes - open->offset_bytes);
		return;
	}
	close_finding(comparison, open);
	*open = *finding;
}

static void read_shares(struct comparison *comparison, uint64_t length_bytes)
{
	bool is_busy[ARRAY_MEMBERS_MAX] = {0};
	struct error ignored;

	for (unsigned i = 0; i < comparison->share_count; i++) {
		struct share *share = &comparison->shares[i];
		const unsigned number = share->spot.member;
		const struct array_member *member = &comparison->spec->members[number];

		/* One broken layout of RAID 10 has two copies on a member. */
		share->data = comparison->buffers + i * SLICE_BYTES;
		if (!member->device || is_busy[number] ||
		    blocking_call_start(comparison->calls[number], REQUEST_READ,
					member->offset_bytes + share->spot.offset_bytes,
					share->data, length_bytes, &ignored) < 0)
			share->data = NULL;
		is_busy[number] = true;
	}
}

static void await_shares(struct comparison *comparison, uint64_t length_bytes, bool is_trusted)
{
	const struct array_spec *spec = comparison->spec;
	const unsigned parities = shape_parities(&spec->shape);
	bool has_failed[ARRAY_MEMBERS_MAX] = {0};
	unsigned lacking = 0;
	struct error ignored;
	bool is_covered;

	for (unsigned i = 0; i < comparison->share_count; i++) {
		struct share *share = &comparison->shares[i];

		has_failed[i] =
			share->data &&
			blocking_call_wait(comparison->calls[share->spot.member], &ignored) < 0;
		if (has_failed[i])
			share->data = NULL;
		lacking += !share->data;
	}
	if (parities)
		is_covered = is_trusted && lacking <= parities;
	else
		is_covered = comparison->shares->data ||
			     (is_trusted && lacking < comparison->share_count);
	for (unsigned i = 0; i < comparison->share_count; i++) {
		const struct spot spot = comparison->shares[i].spot;
		const struct array_member *member = &spec->members[spot.member];

		if (has_failed[i])
			add_finding(comparison, &comparison->unreadable[spot.member],
				    &(struct finding){"member", "this member cannot be read",
						      member->device,
						      member->offset_bytes + spot.offset_bytes,
						      length_bytes, .repairable = is_covered});
	}
}

static bool copies_agree(const struct comparison *comparison, uint64_t length_bytes)
{
	const uint8_t *first = NULL;

	for (unsigned i = 0; i < comparison->share_count; i++) {
		const uint8_t *data = comparison->shares[i].data;

		if (first && data && memcmp(first, data, length_bytes) != 0)
			return false;
		first = first ? first : data;
	}
	return true;
}

/* The shares are in the order of the members. */
static bool parity_agrees(const struct comparison *comparison, const struct row *row,
			  uint64_t length_bytes)
{
	const struct galois *field = galois_field();
	const bool has_p = comparison->shares[row->p].data;
	const bool has_q = row->q != ARRAY_NO_MEMBER && comparison->shares[row->q].data;
	uint8_t *p = comparison->buffers + comparison->share_count * SLICE_BYTES;
	uint8_t *q = p + SLICE_BYTES;
	unsigned lacking = 0, lacked = 0;

	memset(p, 0, length_bytes);
	memset(q, 0, length_bytes);
	for (unsigned i = 0; i < comparison->share_count; i++) {
		const uint8_t *data = comparison->shares[i].data;

		if (!data && i != row->p && i != row->q) {
			lacking++;
			lacked = i;
		}
		if (data && i != row->q)
			galois_add(field, p, data, length_bytes, 1);
		if (data && has_q && i != row->p)
			galois_add(field, q, data, length_bytes,
				   i == row->q ? 1 : field->powers[row_exponent(row, i)]);
	}
	if (!lacking)
		return (!has_p || is_all_zeros(p, length_bytes)) && is_all_zeros(q, length_bytes);
	if (lacking > 1 || !has_p || !has_q)
		return true;
	galois_add(field, q, p, length_bytes, field->powers[row_exponent(row, lacked)]);
	return is_all_zeros(q, length_bytes);
}

/* With parity the offset is one of the members, and otherwise one of the array. */
static void compare_slice(struct comparison *comparison, uint64_t offset_bytes,
			  uint64_t length_bytes)
{
	const struct array_spec *spec = comparison->spec;
	const struct array_shape *shape = &spec->shape;
	const unsigned parities = shape_parities(shape);
	const bool is_trusted = array_trusts(spec, offset_bytes, length_bytes);
	struct finding finding = {"copies",	"the copies differ", NULL,
				  offset_bytes, length_bytes,	     .repairable = false};

	for (unsigned i = 0; i < comparison->share_count; i++)
		comparison->shares[i].spot =
			parities ? (struct spot){i, offset_bytes}
				 : array_locate(spec, comparison->member_bytes, offset_bytes, i);
	read_shares(comparison, length_bytes);
	await_shares(comparison, length_bytes, is_trusted);
	if (!is_trusted || offset_bytes + length_bytes > comparison->synced_bytes)
		return;
	if (parities) {
		const uint64_t number = offset_bytes / shape->chunk_bytes;
		const uint64_t row_bytes = (shape->members - parities) * shape->chunk_bytes;
		const struct row row = shape_row(shape, number);

		if (parity_agrees(comparison, &row, length_bytes))
			return;
		finding =
			(struct finding){"parity",
					 "the parity does not match the data",
					 NULL,
					 number * row_bytes,
					 min_u64(row_bytes, spec->size_bytes - number * row_bytes),
					 .repairable = false};
	} else if (copies_agree(comparison, length_bytes)) {
		return;
	}
	add_finding(comparison, &comparison->mismatch, &finding);
}

/* Only what differs is written, so holes stay holes. */
static int mend_slice(const struct comparison *comparison, uint64_t length_bytes,
		      struct error *error)
{
	const struct array_member *members = comparison->spec->members;
	const struct share *first = comparison->shares;

	if (!first->data)
		return error_set(error, ERROR_IO,
				 "cannot resync the mirror: %s cannot be read at offset %" PRIu64,
				 members[first->spot.member].device->name,
				 members[first->spot.member].offset_bytes +
					 first->spot.offset_bytes);
	for (unsigned i = 1; i < comparison->share_count; i++) {
		const struct share *share = &comparison->shares[i];
		const struct array_member *member = &members[share->spot.member];

		if ((!share->data || memcmp(share->data, first->data, length_bytes) != 0) &&
		    device_write(member->device, member->offset_bytes + share->spot.offset_bytes,
				 first->data, length_bytes, error) < 0)
			return -1;
	}
	return 0;
}

static int compare_all(struct comparison *comparison, const struct hooks *hooks,
		       struct error *error)
{
	const struct array_spec *spec = comparison->spec;
	const uint64_t total_bytes =
		shape_parities(&spec->shape) ? comparison->member_bytes : spec->size_bytes;

	for (unsigned i = 0; i < spec->shape.members; i++) {
		if (!spec->members[i].device)
			continue;
		comparison->calls[i] = blocking_call_create(spec->members[i].device, error);
		if (!comparison->calls[i])
			return -1;
	}
	for (uint64_t at_bytes = 0; at_bytes < total_bytes;) {
		const uint64_t length_bytes = array_run_bytes(
			spec, at_bytes, min_u64(SLICE_BYTES, total_bytes - at_bytes));

		compare_slice(comparison, at_bytes, length_bytes);
		if (!comparison->check && mend_slice(comparison, length_bytes, error) < 0)
			return -1;
		at_bytes += length_bytes;
		if (hooks->progress && !hooks->progress(hooks->context, at_bytes, total_bytes))
			return error_set(error, ERROR_IO, "the check was interrupted");
	}
	for (unsigned i = 0; i < spec->shape.members; i++)
		close_finding(comparison, &comparison->unreadable[i]);
	close_finding(comparison, &comparison->mismatch);
	return 0;
}

int array_compare(const struct array_spec *spec, uint64_t synced_bytes, const struct hooks *hooks,
		  struct check *check, struct error *error)
{
	const struct array_shape *shape = &spec->shape;
	const unsigned share_count = shape_parities(shape) ? shape->members : shape_copies(shape);
	struct comparison *comparison = calloc(1, sizeof(*comparison));
	int status;

	if (!comparison)
		return error_no_memory(error);
	comparison->spec = spec;
	comparison->check = check;
	comparison->member_bytes = shape_member_bytes(shape, spec->size_bytes);
	comparison->synced_bytes = synced_bytes;
	comparison->share_count = share_count;
	comparison->buffers = aligned_alloc(4 * KIB, (share_count + 2) * SLICE_BYTES);
	status = comparison->buffers ? compare_all(comparison, hooks, error)
				     : error_no_memory(error);
	for (unsigned i = 0; i < shape->members; i++) {
		if (comparison->calls[i])
			blocking_call_destroy(comparison->calls[i]);
	}
	free(comparison->buffers);
	free(comparison);
	return status;
}

int array_resync(const struct array_spec *spec, const struct line *line, struct error *error)
{
	struct intent *intent = intent_create(spec->holders, spec->holder_count, line, error);
	int status = intent ? array_compare(spec, 0, &(struct hooks){0}, NULL, error) : -1;

	if (status == 0) {
		intent_adopt(intent);
		status = array_mark_clean(spec, intent, error);
	}
	intent_destroy(intent);
	return status;
}
