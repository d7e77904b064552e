/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Older versions of Windows encrypt up to a boundary. Newer ones divide the volume into regions,
 * each with a map that has a bit for each chunk. An index, of which there are two copies, lists the
 * maps. A map holds two records of its bits, which are written in turn.
 */
#include "format/bitlk/layout.h"

#include <stdlib.h>
#include <zlib.h>

#include "block/blocking.h"
#include "util/bytes.h"

#define INDEX_HEADER_BYTES 56
#define MAP_HEADER_BYTES 60
#define RECORD_HEADER_BYTES 36
#define INDEX_MAX_BYTES (64 * KIB)
#define MAP_MAX_BYTES MIB
#define MAPS_MAX_BYTES (64 * MIB) /* All together. */

struct bitlk_survey {
	struct device *device;
	const struct bitlk_metadata *metadata;
	uint64_t size_bytes;
	struct bitlk_runs states; /* Plain or encrypted. In order, and with no gaps. */
	struct bitlk_runs hidden;
	uint8_t *index, *map;
	uint64_t map_bytes; /* Read so far. */
};

static int add_run(struct bitlk_runs *list, enum bitlk_run_kind kind, uint64_t start_bytes,
		   uint64_t end_bytes, struct error *error)
{
	struct bitlk_run *last = list->count ? &list->runs[list->count - 1] : NULL;

	if (start_bytes >= end_bytes)
		return 0;
	if (last && last->kind == kind && last->end_bytes == start_bytes) {
		last->end_bytes = end_bytes;
		return 0;
	}
	if (list->count == BITLK_RUNS_MAX)
		return error_set(error, ERROR_UNSUPPORTED,
				 "more than %d encrypted and plain ranges are not supported",
				 BITLK_RUNS_MAX);
	if (!list->runs || list->count == list->room) {
		const size_t room = 2 * list->room + 16;
		struct bitlk_run *runs = reallocarray(list->runs, room, sizeof(*runs));

		if (!runs)
			return error_no_memory(error);
		list->runs = runs;
		list->room = room;
	}
	list->runs[list->count++] = (struct bitlk_run){kind, start_bytes, end_bytes};
	return 0;
}

static int hide(struct bitlk_survey *survey, uint64_t offset_bytes, uint64_t bytes,
		struct error *error)
{
	const uint32_t sector_bytes = survey->metadata->sector_bytes;

	if (offset_bytes >= survey->size_bytes)
		return 0;
	return add_run(&survey->hidden, BITLK_RUN_HIDDEN, round_down(offset_bytes, sector_bytes),
		       min_u64(round_up(offset_bytes + bytes, sector_bytes), survey->size_bytes),
		       error);
}

static bool read_piece(const struct bitlk_survey *survey, uint64_t offset_bytes, uint8_t *piece,
		       size_t bytes)
{
	struct error ignored;

	return device_read(survey->device, offset_bytes, piece, bytes, &ignored) == 0;
}

/* The checksum covers its own field, as zeros. */
static bool is_sound(uint8_t *piece, const char *signature, size_t bytes, size_t checksum_offset)
{
	const uint32_t checksum = get_le32(piece + checksum_offset);

	put_le32(piece + checksum_offset, 0);
	return memcmp(piece, signature, strlen(signature) + 1) == 0 &&
	       crc32_z(0, piece, bytes) == checksum;
}

static bool read_index(struct bitlk_survey *survey, uint64_t offset_bytes)
{
	uint8_t *index = survey->index;
	size_t bytes;

	if (!read_piece(survey, offset_bytes, index, INDEX_HEADER_BYTES))
		return false;
	bytes = get_le16(index + 10);
	return bytes >= INDEX_HEADER_BYTES + 8 * (size_t)get_le32(index + 32) &&
	       read_piece(survey, offset_bytes, index, bytes) &&
	       is_sound(index, "FVE-EOW", bytes, 36) && get_le32(index + 20) &&
	       get_le32(index + 20) % survey->metadata->sector_bytes == 0;
}

/* Gives its newer record. Both must be sound, since a damaged one may have been the newer. */
static const uint8_t *read_map(struct bitlk_survey *survey, uint64_t offset_bytes)
{
	uint8_t *map = survey->map;
	const uint8_t *newer = NULL;
	size_t bytes;

	if (!read_piece(survey, offset_bytes, map, MAP_HEADER_BYTES))
		return NULL;
	bytes = get_le32(map + 12);
	survey->map_bytes += bytes;
	if (bytes > MAP_MAX_BYTES || survey->map_bytes > MAPS_MAX_BYTES ||
	    !read_piece(survey, offset_bytes, map, bytes) || get_le32(map + 44) > bytes ||
	    get_le32(map + 44) < MAP_HEADER_BYTES ||
	    !is_sound(map, "FVE-EOWBM", get_le32(map + 44), 56))
		return NULL;
	for (size_t i = 0; i < 2; i++) {
		const size_t start = get_le32(map + 44 + 4 * i);
		uint8_t *record = map + min_u64(start, bytes);
		const size_t length =
			start + RECORD_HEADER_BYTES > bytes ? 0 : get_le32(record + 12);

		if (length < RECORD_HEADER_BYTES || start + length > bytes ||
		    get_le32(record + 16) > 8 * (length - RECORD_HEADER_BYTES) ||
		    !is_sound(record, "FVE-EOWBR", length, 32))
			return NULL;
		if (!newer || get_le64(record + 20) > get_le64(newer + 20))
			newer = record;
	}
	return newer;
}

static int refuse_maps(struct error *error)
{
	return error_set(error, ERROR_DAMAGED,
			 "only parts of this BitLocker volume are encrypted, and the maps that say "
			 "which are damaged or missing");
}

/* The regions follow each other, from the boot sectors on. */
static int add_region(struct bitlk_survey *survey, uint64_t map_offset_bytes,
		      uint64_t *reached_bytes, struct error *error)
{
	const uint64_t chunk_bytes = get_le32(survey->index + 20);
	const uint8_t *record = read_map(survey, map_offset_bytes);
	uint64_t start_bytes, bytes;

	if (!record)
		return refuse_maps(error);
	start_bytes = get_le64(survey->map + 20);
	bytes = get_le64(survey->map + 28);
	if ((*reached_bytes ? start_bytes != *reached_bytes
			    : start_bytes > survey->metadata->boot_bytes) ||
	    (start_bytes | bytes) % survey->metadata->sector_bytes ||
	    bytes > get_le32(record + 16) * chunk_bytes || start_bytes + bytes > INT64_MAX)
		return refuse_maps(error);
	*reached_bytes = start_bytes + bytes;
	for (uint64_t i = 0; i * chunk_bytes < bytes; i++) {
		const bool is_set = record[RECORD_HEADER_BYTES + i / 8] >> i % 8 & 1;

		if (add_run(&survey->states, is_set ? BITLK_RUN_ENCRYPTED : BITLK_RUN_PLAIN,
			    start_bytes + i * chunk_bytes,
			    start_bytes + min_u64((i + 1) * chunk_bytes, bytes), error) < 0)
			return -1;
	}
	if (hide(survey, map_offset_bytes, get_le32(survey->map + 12), error) < 0)
		return -1;
	/* The log of the region's conversion. */
	return hide(survey, get_le64(survey->map + 36), get_le32(survey->index + 24), error);
}

static int survey_maps(struct bitlk_survey *survey, struct error *error)
{
	const uint64_t *offsets = survey->metadata->map_offsets;
	uint64_t reached_bytes = 0;

	survey->index = malloc(INDEX_MAX_BYTES + MAP_MAX_BYTES);
	if (!survey->index)
		return error_no_memory(error);
	survey->map = survey->index + INDEX_MAX_BYTES;
	if (!read_index(survey, offsets[0]) && !read_index(survey, offsets[1]))
		return refuse_maps(error);
	for (size_t i = 0; i < 2; i++) {
		if (hide(survey, offsets[i], get_le16(survey->index + 10), error) < 0)
			return -1;
	}
	for (size_t i = 0; i < get_le32(survey->index + 32); i++) {
		if (add_region(survey, get_le64(survey->index + INDEX_HEADER_BYTES + 8 * i),
			       &reached_bytes, error) < 0)
			return -1;
	}
	if (reached_bytes < min_u64(survey->size_bytes, survey->metadata->encrypted_bytes))
		return refuse_maps(error);
	return add_run(&survey->states, BITLK_RUN_PLAIN, reached_bytes, survey->size_bytes, error);
}

static int survey_states(struct bitlk_survey *survey, bool guesses, struct error *error)
{
	const struct bitlk_metadata *metadata = survey->metadata;
	uint64_t boundary_bytes =
		metadata->state == BITLK_DECRYPTED ? 0 : metadata->encrypted_bytes;

	if (metadata->state < BITLK_DECRYPTED || metadata->state > BITLK_SWITCHING)
		return error_set(error, ERROR_UNSUPPORTED, "BitLocker's state %u is not supported",
				 metadata->state);
	if (bitlk_is_whole(metadata))
		boundary_bytes = survey->size_bytes;
	else if (!guesses && (metadata->state == BITLK_CONVERTING || metadata->converting_bytes))
		return error_set(
			error, ERROR_DAMAGED,
			"BitLocker was interrupted while it encrypted or decrypted this "
			"volume, so some sectors may be either; let Windows finish or pause");
	else if (!guesses && metadata->has_maps)
		return survey_maps(survey, error);
	if (add_run(&survey->states, BITLK_RUN_ENCRYPTED, 0, boundary_bytes, error) < 0)
		return -1;
	return add_run(&survey->states, BITLK_RUN_PLAIN, boundary_bytes, survey->size_bytes, error);
}

/* Adds a range of the device. `next` is the first state that may reach into it. */
static int show(const struct bitlk_survey *survey, size_t *next, uint64_t start_bytes,
		uint64_t end_bytes, struct bitlk_runs *volume, struct error *error)
{
	for (; start_bytes < end_bytes && *next < survey->states.count; ++*next) {
		const struct bitlk_run *state = &survey->states.runs[*next];

		if (add_run(volume, state->kind, max_u64(start_bytes, state->start_bytes),
			    min_u64(end_bytes, state->end_bytes), error) < 0)
			return -1;
		if (state->end_bytes > end_bytes)
			break;
	}
	return 0;
}

static int compare_starts(const void *first, const void *second)
{
	const struct bitlk_run *a = first, *b = second;

	return (a->start_bytes > b->start_bytes) - (a->start_bytes < b->start_bytes);
}

static int lay_out(struct bitlk_survey *survey, bool guesses, struct bitlk_runs *volume,
		   struct error *error)
{
	const struct bitlk_metadata *metadata = survey->metadata;
	const uint64_t boot_end_bytes = metadata->boot_offset_bytes + metadata->boot_bytes;
	uint64_t done_bytes = metadata->boot_bytes;
	size_t next = 0;

	if (boot_end_bytes > survey->size_bytes)
		return error_set(
			error, ERROR_DAMAGED,
			"the image is truncated before BitLocker's copy of the boot sectors");
	for (size_t i = 0; i < BITLK_COPIES; i++) {
		if (hide(survey, metadata->copy_offsets[i], BITLK_COPY_BYTES, error) < 0)
			return -1;
	}
	if (hide(survey, metadata->boot_offset_bytes, metadata->boot_bytes, error) < 0 ||
	    survey_states(survey, guesses, error) < 0 ||
	    show(survey, &next, metadata->boot_offset_bytes, boot_end_bytes, volume, error) < 0)
		return -1;
	next = 0;
	if (survey->hidden.runs)
		qsort(survey->hidden.runs, survey->hidden.count, sizeof(struct bitlk_run),
		      compare_starts);
	for (size_t i = 0; i < survey->hidden.count; i++) {
		const struct bitlk_run *hidden = &survey->hidden.runs[i];

		if (show(survey, &next, done_bytes, hidden->start_bytes, volume, error) < 0 ||
		    add_run(volume, BITLK_RUN_HIDDEN, max_u64(done_bytes, hidden->start_bytes),
			    hidden->end_bytes, error) < 0)
			return -1;
		done_bytes = max_u64(done_bytes, hidden->end_bytes);
	}
	return show(survey, &next, done_bytes, survey->size_bytes, volume, error);
}

int bitlk_lay_out(struct device *device, const struct bitlk_metadata *metadata, bool guesses,
		  struct bitlk_runs *volume, struct error *error)
{
	struct bitlk_survey survey = {
		device, metadata,
		.size_bytes = round_down(device->size_bytes, metadata->sector_bytes)};
	const int status = lay_out(&survey, guesses, volume, error);

	free(survey.states.runs);
	free(survey.hidden.runs);
	free(survey.index);
	return status;
}
