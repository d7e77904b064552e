/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a crash or an unfinished recalculation left, and whether the algorithm is the volume's. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "block/blocking.h"
#include "target/integrity/volume.h"
#include "util/zeros.h"

#define SAMPLES 256
/* So many bytes of right tags in a row are no coincidence. */
#define PROOF_BYTES 8
#define PIECE_TAGS_MAX_BYTES (DEVICE_PIECE_BYTES / SECTOR_BYTES * INTEGRITY_TAG_MAX_BYTES)

struct integrity_piece {
	uint8_t data[DEVICE_PIECE_BYTES];
	uint8_t tags[PIECE_TAGS_MAX_BYTES];
};

struct integrity_evidence {
	uint64_t right, wrong;
	uint64_t streak_bytes;
};

static void weigh(const struct integrity *volume, uint64_t block, const uint8_t *data,
		  const uint8_t *tag, struct integrity_evidence *evidence)
{
	const uint32_t tag_bytes = volume->layout.tag_bytes;
	uint8_t computed[INTEGRITY_TAG_MAX_BYTES];

	if (evidence->streak_bytes >= PROOF_BYTES || is_all_zeros(tag, tag_bytes) ||
	    integrity_is_discarded(volume, tag))
		return;
	integrity_compute_tags(volume, block, 1, data, computed);
	if (checksums_match(computed, tag, tag_bytes)) {
		evidence->right++;
		evidence->streak_bytes += tag_bytes;
	} else {
		evidence->wrong++;
		evidence->streak_bytes = 0;
	}
}

/* Samples the journal, and pieces from all over the volume. Blank tags were never written. */
static bool algorithm_fits(const struct integrity *volume, struct integrity_piece *piece)
{
	const struct integrity_layout *layout = &volume->layout;
	const struct integrity_batch *journal = &volume->draining;
	const uint64_t blocks = layout->tagged_bytes / layout->block_bytes;
	const uint64_t piece_blocks = DEVICE_PIECE_BYTES / layout->block_bytes;
	struct integrity_evidence evidence = {0};
	struct error ignored;

	for (uint32_t i = 0; i < journal->count && i < SAMPLES; i++)
		weigh(volume, journal->blocks[i], integrity_batch_data(journal, i),
		      integrity_batch_tag(journal, i), &evidence);
	for (uint64_t first = 0; first < blocks && evidence.streak_bytes < PROOF_BYTES;
	     first += max_u64(blocks / SAMPLES, piece_blocks)) {
		const struct integrity_run run =
			integrity_locate(layout, first, min_u64(piece_blocks, blocks - first));

		if (device_read(volume->metadata,
				volume->metadata_offset_bytes + run.tag_offset_bytes, piece->tags,
				run.blocks * layout->tag_bytes, &ignored) < 0 ||
		    is_all_zeros(piece->tags, run.blocks * layout->tag_bytes) ||
		    device_read(volume->data, volume->data_offset_bytes + run.data_offset_bytes,
				piece->data, run.blocks * layout->block_bytes, &ignored) < 0)
			continue;
		for (uint64_t i = 0; i < run.blocks; i++)
			weigh(volume, first + i, piece->data + i * layout->block_bytes,
			      piece->tags + i * layout->tag_bytes, &evidence);
	}
	return evidence.streak_bytes >= PROOF_BYTES || evidence.right >= evidence.wrong;
}

static int check_algorithm(const struct integrity *volume, struct error *error)
{
	struct integrity_piece *piece = malloc(sizeof(*piece));
	const char *algorithm = volume->parameters.algorithm;
	const bool fits = piece && algorithm_fits(volume, piece);

	if (!piece)
		return error_no_memory(error);
	free(piece);
	if (fits)
		return 0;
	error_format(error, ERROR_DAMAGED,
		     "the tags of %s do not match %s%s; a volume does not record its algorithm, so "
		     "name the one that it was made with",
		     volume->metadata->name, algorithm,
		     checksum_needs_key(algorithm) ? " with this key" : "");
	if (!volume->device.read_only && !volume->parameters.is_forced)
		return -1;
	engine_warn(volume->device.engine, "%s", error->message);
	return 0;
}

/* Only a journal's HMAC with a salt authenticates the superblock, and so its marks. */
static bool mark_could_be_forged(const struct integrity *volume)
{
	const char *mac = volume->parameters.journal_keys.mac;

	if (mac && checksum_needs_key(mac))
		return !(volume->layout.flags & INTEGRITY_SALTED);
	return checksum_needs_key(volume->parameters.algorithm);
}

static int load_bitmap(struct integrity *volume, struct error *error)
{
	const uint64_t bytes = integrity_bitmap_bytes(&volume->layout);

	volume->stale = malloc(bytes);
	if (!volume->stale)
		return error_no_memory(error);
	if (device_read(volume->metadata, volume->metadata_offset_bytes + INTEGRITY_SUPER_BYTES,
			volume->stale, bytes, error) < 0)
		return -1;
	if (is_all_zeros(volume->stale, bytes))
		return 0;
	if (mark_could_be_forged(volume) && volume->parameters.mode != INTEGRITY_BITMAP &&
	    !volume->parameters.legacy_recalculate)
		return error_set(
			error, ERROR_DENIED,
			"%s has a bitmap of regions that were being written, where its HMAC "
			"would not detect forged data; if it was in use in that mode, give "
			"--integrity-bitmap-mode",
			volume->metadata->name);
	if (volume->device.read_only)
		engine_warn(volume->device.engine,
			    "%s was not closed, so the regions that its bitmap marks as being "
			    "written cannot be verified",
			    volume->metadata->name);
	return 0;
}

static int load_journal(struct integrity *volume, const struct hooks *hooks, struct error *error)
{
	if (integrity_journal_load(&volume->journal, &volume->draining, error) == 0)
		return 0;
	if (error->kind == ERROR_MEMORY)
		return -1;
	error_format_prefix(error, "%s", volume->metadata->name);
	if (!hooks || !hooks->damaged || !volume->device.read_only)
		return -1;
	hooks->damaged(hooks->damage_context, error->message);
	integrity_batch_free(&volume->draining);
	return 0;
}

int integrity_examine(struct integrity *volume, const struct hooks *hooks, struct error *error)
{
	const struct integrity_parameters *parameters = &volume->parameters;
	struct integrity_layout *layout = &volume->layout;
	const char *name = volume->metadata->name;

	if (parameters->resets ||
	    (parameters->recalculates && !(layout->flags & INTEGRITY_RECALCULATING))) {
		layout->flags |= INTEGRITY_RECALCULATING;
		layout->tagged_bytes = 0;
	}
	if (!volume->checksum && layout->flags & (INTEGRITY_RECALCULATING | INTEGRITY_DIRTY_BITMAP))
		return error_set(error, ERROR_DAMAGED,
				 "%s is marked as having tags to recalculate, which is impossible "
				 "without an internal hash",
				 name);
	if (layout->tagged_bytes < layout->size_bytes && mark_could_be_forged(volume) &&
	    !parameters->legacy_recalculate)
		return error_set(error, ERROR_DENIED,
				 "%s has tags to recalculate, so its HMAC would not detect forged "
				 "data; to trust it, give --integrity-legacy-recalculate",
				 name);
	if ((layout->flags & INTEGRITY_DIRTY_BITMAP ? load_bitmap(volume, error)
						    : load_journal(volume, hooks, error)) < 0)
		return -1;
	if (layout->tagged_bytes < layout->size_bytes &&
	    (volume->device.read_only || !parameters->recalculates))
		engine_warn(volume->device.engine,
			    "the tags of %s are calculated only up to byte %" PRIu64
			    ", so the rest cannot be verified",
			    name, layout->tagged_bytes);
	return volume->checksum && !parameters->is_algorithm_certain
		       ? check_algorithm(volume, error)
		       : 0;
}

static int recalculate(const struct integrity *volume, uint64_t first, uint64_t end,
		       struct error *error)
{
	const struct integrity_layout *layout = &volume->layout;
	struct integrity_piece *piece = malloc(sizeof(*piece));
	int status = piece ? 0 : error_no_memory(error);

	while (status == 0 && first < end) {
		const struct integrity_run run = integrity_locate(
			layout, first,
			min_u64(DEVICE_PIECE_BYTES / layout->block_bytes, end - first));

		status =
			device_read(volume->data, volume->data_offset_bytes + run.data_offset_bytes,
				    piece->data, run.blocks * layout->block_bytes, error);
		if (status < 0)
			break;
		integrity_compute_tags(volume, first, run.blocks, piece->data, piece->tags);
		status = device_write(volume->metadata,
				      volume->metadata_offset_bytes + run.tag_offset_bytes,
				      piece->tags, run.blocks * layout->tag_bytes, error);
		first += run.blocks;
	}
	free(piece);
	return status;
}

static int recover_bitmap(struct integrity *volume, struct error *error)
{
	const uint64_t blocks = volume->layout.tagged_bytes / volume->layout.block_bytes;
	const uint64_t step = UINT64_C(1) << volume->layout.bitmap_shift;

	for (uint64_t first = 0; first < blocks; first += step) {
		if (integrity_is_stale(volume, first) &&
		    recalculate(volume, first, min_u64(first + step, blocks), error) < 0)
			return -1;
	}
	free(volume->stale);
	volume->stale = NULL;
	return integrity_flush_inputs(volume, error) < 0 ? -1
							 : integrity_drop_bitmap(volume, error);
}

int integrity_recover(struct integrity *volume, struct error *error)
{
	struct integrity_layout *layout = &volume->layout;

	if (volume->stale && recover_bitmap(volume, error) < 0)
		return -1;
	/* What was replayed may not have been durable yet, if only a process died. */
	if (volume->journal.is_used &&
	    (integrity_flush_inputs(volume, error) < 0 ||
	     integrity_write_back(volume, &volume->draining, error) < 0 ||
	     integrity_flush_inputs(volume, error) < 0 ||
	     integrity_journal_erase(&volume->journal, error) < 0))
		return -1;
	integrity_batch_free(&volume->draining);
	if (!volume->parameters.recalculates || layout->tagged_bytes == layout->size_bytes)
		return 0;
	/* The mark goes first, so that a power cut leaves no tag that counts and is stale. */
	if (integrity_layout_store(layout, volume->metadata, volume->metadata_offset_bytes, error) <
		    0 ||
	    recalculate(volume, layout->tagged_bytes / layout->block_bytes,
			layout->size_bytes / layout->block_bytes, error) < 0 ||
	    integrity_flush_inputs(volume, error) < 0)
		return -1;
	layout->tagged_bytes = layout->size_bytes;
	return integrity_layout_store(layout, volume->metadata, volume->metadata_offset_bytes,
				      error);
}
