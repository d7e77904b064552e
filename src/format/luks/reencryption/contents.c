/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Refusing a reencryption that would spoil what the volume holds. */
#include <inttypes.h>
#include <string.h>

#include "block/blocking.h"
#include "format/keyed.h"
#include "format/luks/reencryption/job.h"
#include "format/probe/extent.h"
#include "format/probe/refuse.h"
#include "util/size.h"
#include "util/zeros.h"

#define refuse(error, ...) error_set(error, ERROR_USAGE, __VA_ARGS__)

int luks_apply_device_size(struct luks_job *job, struct error *error)
{
	const struct option_value size = layer_option(job->layer, "device-size");
	struct luks_reencryption *state = &job->state;

	if (!size.text)
		return 0;
	if (!size.number)
		return refuse(error, "--device-size 0 would give up all the data");
	if (size.number > state->size_bytes)
		return refuse(error,
			      "--device-size is more than the %" PRIu64 " bytes that it can keep",
			      state->size_bytes);
	if (size.number % luks_reencryption_sector_bytes(state))
		return refuse(error, "--device-size is not whole sectors of %" PRIu32 " bytes",
			      luks_reencryption_sector_bytes(state));
	state->size_bytes = size.number;
	state->is_fixed = true;
	return 0;
}

/* Whether the bytes that are given up are zeros, as they are in a file that was just enlarged. */
static int is_blank(struct device *data, uint64_t start_bytes, struct error *error)
{
	uint8_t piece[16 * KIB];

	for (uint64_t at = start_bytes; at < data->size_bytes; at += sizeof(piece)) {
		const size_t bytes = min_u64(sizeof(piece), data->size_bytes - at);

		if (device_read(data, at, piece, bytes, error) < 0)
			return -1;
		if (!is_all_zeros(piece, bytes))
			return 0;
	}
	return 1;
}

static int check_end(const struct luks_job *job, struct device *plain,
		     const struct contents *contents, struct error *error)
{
	const uint64_t kept_bytes = job->state.size_bytes;
	uint64_t used_bytes;
	int blank = 0;

	if (probe_extent(plain, contents, &used_bytes, error) < 0)
		return -1;
	if (used_bytes > kept_bytes)
		return refuse(error,
			      "it holds %s of %" PRIu64 " bytes, but only %" PRIu64
			      " are kept; shrink that or %s, or give --force to cut it short",
			      contents->title, used_bytes, kept_bytes,
			      layer_has(job->layer, "device-size") ? "raise --device-size"
								   : "enlarge the device");
	if (job->has_freed_end)
		return 0;
	if (contents->class == CONTENTS_UNKNOWN)
		blank = is_blank(plain, kept_bytes, error);
	if (!used_bytes && !blank)
		return refuse(error,
			      "its last %s would be lost, and Lamina cannot tell whether they are "
			      "in use; give --force if they are not",
			      size_format(plain->size_bytes - kept_bytes).text);
	return blank < 0 ? -1 : 0;
}

static bool enlarges_sectors(const struct luks_reencryption *state)
{
	return state->mode == LUKS_ENCRYPT ||
	       state->forms[LUKS_NEW].sector_bytes > state->forms[LUKS_OLD].sector_bytes;
}

int luks_check_contents(const struct luks_job *job, struct node *node, struct error *error)
{
	const struct luks_reencryption *state = &job->state;
	struct contents contents;
	struct device *plain;

	if (!node)
		return -1;
	if (setup_is_forced(job->layer->setup) ||
	    (!enlarges_sectors(state) && node->line.size_bytes == state->size_bytes))
		return 0;
	plain = graph_open(job->layer->graph, node, error);
	if (!plain || probe_device(plain, &contents, error) < 0 ||
	    (enlarges_sectors(state) &&
	     refuse_sector_size(job->layer->lower->name, &contents,
				state->forms[LUKS_NEW].sector_bytes,
				"give a smaller --sector-size, or --force", error) < 0))
		return -1;
	return plain->size_bytes > state->size_bytes ? check_end(job, plain, &contents, error) : 0;
}

struct node *luks_old_contents(const struct luks_job *job, struct error *error)
{
	struct layer *layer = job->layer;
	const struct luks_segment *old = &job->state.forms[LUKS_OLD];
	struct keyed_range range = {
		{.cipher = old->cipher},
		old->sector_bytes,
		old->offset_bytes,
		round_down(layer->lower->size_bytes - old->offset_bytes, old->sector_bytes)};

	if (job->state.mode == LUKS_ENCRYPT)
		return graph_add_linear(layer->graph, layer->input, range.offset_bytes,
					range.size_bytes, error);
	if (old->size_bytes)
		range.size_bytes = old->size_bytes;
	layer->key = job->keys.of[LUKS_OLD];
	return keyed_add_line(layer, &range, error);
}
