/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Older versions of Windows encrypt up to a boundary. Newer ones divide the volume into regions,
 * each with a map that has a bit for each chunk. An index, of which there are two copies, lists the
 * maps. A map holds two records of its bits, which are written in turn, and each region has
 * a log of its conversion.
 */
#include "format/bitlk/layout.h"

#include <stdlib.h>
#include <zlib.h>

#include "block/blocking.h"
#include "format/bitlk/conversion.h"
#include "util/bytes.h"

#define INDEX_HEADER_BYTES 56
#define MAP_HEADER_BYTES 60
#define RECORD_HEADER_BYTES 36
#define INDEX_MAX_BYTES (64 * KIB)
#define MAP_MAX_BYTES MIB
#define MAPS_MAX_BYTES (64 * MIB) /* All together. */
#define CONVERTING_MAX_BYTES GIB  /* Of all the chunks that were under way. */
#define PIECE_BYTES (64 * KIB)

struct bitlk_survey {
	struct device *device;
	const struct bitlk_metadata *metadata;
	const struct bitlk_survey_options *options;
	uint64_t size_bytes;
	struct bitlk_runs states; /* Plain or encrypted. In order, and with no gaps. */
	struct bitlk_runs hidden; /* What takes their place. In no order. */
	uint8_t *index, *map, *piece;
	struct bitlk_conversion conversion;   /* In the region at hand. */
	uint64_t map_bytes, converting_bytes; /* Read so far. */
};

static int add_run(struct bitlk_runs *list, enum bitlk_run_kind kind, uint64_t start_bytes,
		   uint64_t end_bytes, struct error *error)
{
	struct bitlk_run *last = list->count ? &list->runs[list->count - 1] : NULL;

	if (start_bytes >= end_bytes)
		return 0;
	if (last && last->kind == kind && last->end_bytes == start_bytes &&
	    kind != BITLK_RUN_BOOT) {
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

static int refuse_conversion(struct error *error)
{
	return error_set(error, ERROR_DAMAGED,
			 "BitLocker was interrupted while it encrypted or decrypted this volume, "
			 "and no sound log says which sectors it had done; let Windows finish or "
			 "pause");
}

/* `proofs` has a bit for each kind that the chunk's sectors gave. */
static bool is_doubtful(enum bitlk_run_kind bit, unsigned proofs)
{
	const bool has_plain = proofs & 1U << BITLK_IS_PLAIN;
	const bool has_encrypted = proofs & 1U << BITLK_IS_ENCRYPTED;
	const bool has_rewritten = proofs & 1U << BITLK_IS_REWRITTEN;

	/* Sectors are written anew only once the chunk is finished, and all are as its bit says. */
	if (bit == BITLK_RUN_ENCRYPTED)
		return has_rewritten && has_plain;
	/*
	 * The logs of a decryption are known to hold ciphertext. For those of an encryption, it
	 * takes a plain sector to show that.
	 */
	return has_plain ? has_rewritten && has_encrypted : has_rewritten || has_encrypted;
}

/* The chunk that the log names. */
static int add_converting(struct bitlk_survey *survey, enum bitlk_run_kind bit, uint64_t end_bytes,
			  struct error *error)
{
	const struct bitlk_survey_options *options = survey->options;
	const struct bitlk_conversion *conversion = &survey->conversion;
	const uint32_t sector_bytes = survey->metadata->sector_bytes;
	const uint64_t start_bytes = conversion->offset_bytes;
	const uint64_t bytes =
		min_u64(end_bytes, survey->size_bytes) - min_u64(start_bytes, survey->size_bytes);
	struct sector_cipher *cipher = options->get_cipher(options->context, error);
	unsigned proofs = 0;

	if (!cipher)
		return -1;
	for (uint64_t at = 0; at < bytes; at += sector_bytes) {
		enum bitlk_run_kind kind = bit;
		enum bitlk_proof proof;

		if (at % PIECE_BYTES == 0 &&
		    device_read(survey->device, start_bytes + at, survey->piece,
				min_u64(PIECE_BYTES, bytes - at), error) < 0)
			return -1;
		proof = bitlk_prove(conversion, (uint32_t)(at / sector_bytes),
				    survey->piece + at % PIECE_BYTES, sector_bytes, cipher);
		if (proof == BITLK_IS_PLAIN || proof == BITLK_IS_ENCRYPTED)
			kind = proof == BITLK_IS_PLAIN ? BITLK_RUN_PLAIN : BITLK_RUN_ENCRYPTED;
		proofs |= 1U << proof;
		if (add_run(&survey->states, kind, start_bytes + at,
			    start_bytes + at + sector_bytes, error) < 0)
			return -1;
	}
	if (is_doubtful(bit, proofs) && !options->guesses)
		return refuse_conversion(error);
	return add_run(&survey->states, bit, start_bytes + bytes, end_bytes, error);
}

/* An entry must name one of the region's chunks, and have a sample for each of its sectors. */
static int find_conversion(struct bitlk_survey *survey, const struct bitlk_log *log,
			   uint64_t start_bytes, uint64_t bytes, struct error *error)
{
	const uint64_t chunk_bytes = get_le32(survey->index + 20);
	struct bitlk_conversion *conversion = &survey->conversion;
	bool is_sound = bitlk_read_log(log, conversion);

	if (is_sound && conversion->offset_bytes) {
		const uint64_t at = conversion->offset_bytes - start_bytes;

		is_sound = at < bytes && at % chunk_bytes == 0 &&
			   (uint64_t)conversion->sectors * survey->metadata->sector_bytes ==
				   min_u64(chunk_bytes, bytes - at);
	}
	if (!is_sound || conversion->offset_bytes)
		survey->converting_bytes += max_u64(chunk_bytes, BITLK_SAMPLES_MAX_BYTES);
	if (!is_sound || !survey->options->get_cipher)
		conversion->offset_bytes = 0;
	return (is_sound || survey->options->guesses) &&
			       survey->converting_bytes <= CONVERTING_MAX_BYTES
		       ? 0
		       : refuse_conversion(error);
}

/* The regions follow each other, from the boot sectors on. */
static int add_region(struct bitlk_survey *survey, uint64_t map_offset_bytes,
		      uint64_t *reached_bytes, struct error *error)
{
	const bool guesses = survey->options->guesses;
	const uint64_t chunk_bytes = get_le32(survey->index + 20);
	const uint8_t *record = read_map(survey, map_offset_bytes);
	uint64_t start_bytes, bytes;
	struct bitlk_log log;

	if (!record)
		return guesses ? 0 : refuse_maps(error);
	start_bytes = get_le64(survey->map + 20);
	bytes = get_le64(survey->map + 28);
	log = (struct bitlk_log){survey->device, get_le64(survey->map + 36),
				 get_le32(survey->index + 24), get_le32(survey->index + 28)};
	if (start_bytes < *reached_bytes ||
	    (start_bytes | bytes) % survey->metadata->sector_bytes ||
	    bytes > get_le32(record + 16) * chunk_bytes ||
	    (start_bytes | log.offset_bytes) > INT64_MAX / 2)
		return guesses ? 0 : refuse_maps(error);
	if (!guesses &&
	    start_bytes > (*reached_bytes ? *reached_bytes : survey->metadata->boot_bytes))
		return refuse_maps(error);
	if (add_run(&survey->states, BITLK_RUN_ENCRYPTED, *reached_bytes, start_bytes, error) < 0 ||
	    find_conversion(survey, &log, start_bytes, bytes, error) < 0)
		return -1;
	*reached_bytes = start_bytes + bytes;
	for (uint64_t i = 0, at = start_bytes; at < *reached_bytes; i++, at += chunk_bytes) {
		const enum bitlk_run_kind bit = record[RECORD_HEADER_BYTES + i / 8] >> i % 8 & 1
							? BITLK_RUN_ENCRYPTED
							: BITLK_RUN_PLAIN;
		const uint64_t end_bytes = min_u64(at + chunk_bytes, *reached_bytes);

		if ((at && at == survey->conversion.offset_bytes
			     ? add_converting(survey, bit, end_bytes, error)
			     : add_run(&survey->states, bit, at, end_bytes, error)) < 0)
			return -1;
	}
	if (hide(survey, map_offset_bytes, get_le32(survey->map + 12), error) < 0)
		return -1;
	return hide(survey, log.offset_bytes, log.bytes, error);
}

static int add_regions(struct bitlk_survey *survey, uint64_t *reached_bytes, struct error *error)
{
	const uint64_t *offsets = survey->metadata->map_offsets;

	survey->index =
		malloc(INDEX_MAX_BYTES + MAP_MAX_BYTES + PIECE_BYTES + BITLK_SAMPLES_MAX_BYTES);
	if (!survey->index)
		return error_no_memory(error);
	survey->map = survey->index + INDEX_MAX_BYTES;
	survey->piece = survey->map + MAP_MAX_BYTES;
	survey->conversion.samples = survey->piece + PIECE_BYTES;
	if (!read_index(survey, offsets[0]) && !read_index(survey, offsets[1]))
		return survey->options->guesses ? 0 : refuse_maps(error);
	for (size_t i = 0; i < 2; i++) {
		if (hide(survey, offsets[i], get_le16(survey->index + 10), error) < 0)
			return -1;
	}
	for (size_t i = 0; i < get_le32(survey->index + 32); i++) {
		if (add_region(survey, get_le64(survey->index + INDEX_HEADER_BYTES + 8 * i),
			       reached_bytes, error) < 0)
			return -1;
	}
	return 0;
}

static int survey_states(struct bitlk_survey *survey, struct error *error)
{
	const struct bitlk_metadata *metadata = survey->metadata;
	const bool guesses = survey->options->guesses;
	uint64_t boundary_bytes =
		metadata->state == BITLK_DECRYPTED ? 0 : metadata->encrypted_bytes;
	uint64_t reached_bytes = 0;

	if (metadata->state < BITLK_DECRYPTED || metadata->state > BITLK_SWITCHING)
		return error_set(error, ERROR_UNSUPPORTED, "BitLocker's state %u is not supported",
				 metadata->state);
	if (bitlk_is_whole(metadata))
		boundary_bytes = survey->size_bytes;
	else if (!guesses && (metadata->state == BITLK_CONVERTING || metadata->converting_bytes))
		return refuse_conversion(error);
	if (metadata->has_maps) {
		if (add_regions(survey, &reached_bytes, error) < 0)
			return -1;
		if (!guesses &&
		    reached_bytes < min_u64(survey->size_bytes, metadata->encrypted_bytes))
			return refuse_maps(error);
	}
	boundary_bytes = max_u64(min_u64(boundary_bytes, survey->size_bytes), reached_bytes);
	if (add_run(&survey->states, BITLK_RUN_ENCRYPTED, reached_bytes, boundary_bytes, error) < 0)
		return -1;
	return add_run(&survey->states, BITLK_RUN_PLAIN, boundary_bytes, survey->size_bytes, error);
}

/* Vista leaves the boot sectors plain and in place, and marks NTFS's backup of the first too. */
static int add_vista_boot(struct bitlk_survey *survey, struct error *error)
{
	const struct bitlk_metadata *metadata = survey->metadata;
	const uint64_t backup_bytes = metadata->vista_backup_offset_bytes;
	struct bitlk_runs *list = &survey->hidden;

	if (add_run(list, BITLK_RUN_BOOT, 0, metadata->sector_bytes, error) < 0 ||
	    add_run(list, BITLK_RUN_PLAIN, metadata->sector_bytes,
		    min_u64(BITLK_VISTA_PLAIN_BYTES, survey->size_bytes), error) < 0)
		return -1;
	return backup_bytes ? add_run(list, BITLK_RUN_BOOT, backup_bytes,
				      backup_bytes + metadata->sector_bytes, error)
			    : 0;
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

static int lay_out(struct bitlk_survey *survey, struct bitlk_runs *volume, struct error *error)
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
		if (hide(survey, metadata->copy_offsets[i], metadata->copy_bytes, error) < 0)
			return -1;
	}
	if (hide(survey, metadata->boot_offset_bytes, metadata->boot_bytes, error) < 0 ||
	    (metadata->is_vista && add_vista_boot(survey, error) < 0) ||
	    survey_states(survey, error) < 0 ||
	    show(survey, &next, metadata->boot_offset_bytes, boot_end_bytes, volume, error) < 0)
		return -1;
	next = 0;
	if (survey->hidden.runs)
		qsort(survey->hidden.runs, survey->hidden.count, sizeof(struct bitlk_run),
		      compare_starts);
	for (size_t i = 0; i < survey->hidden.count; i++) {
		const struct bitlk_run *hidden = &survey->hidden.runs[i];

		if (show(survey, &next, done_bytes, hidden->start_bytes, volume, error) < 0 ||
		    add_run(volume, hidden->kind, max_u64(done_bytes, hidden->start_bytes),
			    hidden->end_bytes, error) < 0)
			return -1;
		done_bytes = max_u64(done_bytes, hidden->end_bytes);
	}
	return show(survey, &next, done_bytes, survey->size_bytes, volume, error);
}

int bitlk_lay_out(struct device *device, const struct bitlk_metadata *metadata,
		  const struct bitlk_survey_options *options, struct bitlk_runs *volume,
		  struct error *error)
{
	struct bitlk_survey survey = {
		device, metadata, options,
		.size_bytes = round_down(device->size_bytes, metadata->sector_bytes)};
	const int status = lay_out(&survey, volume, error);

	free(survey.states.runs);
	free(survey.hidden.runs);
	free(survey.index);
	return status;
}
