/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/keyed.h"

#include <inttypes.h>

int keyed_keep(struct layer *layer, struct secret *key, struct error *error)
{
	layer->key = graph_keep_key(layer->graph, key, error);
	return layer->key ? 0 : -1;
}

struct node *keyed_add_line(struct layer *layer, const struct keyed_range *range,
			    struct error *error)
{
	struct node *node =
		graph_add_line(layer->graph, &crypt_target, range->size_bytes, 1, error);
	struct crypt_parameters *crypt = node ? node->line.parameters : NULL;

	if (!node)
		return NULL;
	*crypt = range->crypt;
	crypt->allow_discards |= layer_has(layer, "allow-discards");
	crypt->cipher = arena_print(&layer->graph->arena, error, "%s", crypt->cipher);
	node->line.key = layer->key;
	node->line.sector_bytes = range->sector_bytes;
	*node->line.inputs = (struct line_input){layer->input, range->offset_bytes,
						 range->size_bytes, .device = NULL};
	return crypt->cipher ? node : NULL;
}

int keyed_fit_input(const struct layer *layer, uint64_t offset_bytes, uint64_t *size_bytes,
		    struct error *error)
{
	const uint64_t end_bytes = round_down(layer->lower->size_bytes, SECTOR_BYTES);
	const uint64_t room_bytes = end_bytes - min_u64(end_bytes, offset_bytes);

	if (room_bytes >= *size_bytes)
		return 0;
	error_format(error, ERROR_DAMAGED,
		     "%s is truncated: it has %" PRIu64 " of the volume's %" PRIu64 " bytes",
		     layer->lower->name, room_bytes, *size_bytes);
	if (!room_bytes || hooks_salvage_start(&layer->setup->hooks, room_bytes, error) < 0)
		return -1;
	*size_bytes = room_bytes;
	return 0;
}

static int check_whole_sectors(const struct keyed_range *range, uint64_t size_bytes,
			       struct error *error)
{
	if (size_bytes % range->sector_bytes)
		return error_set(error, ERROR_USAGE,
				 "--size must be whole sectors: a multiple of %" PRIu32 " bytes",
				 range->sector_bytes);
	return 0;
}

int keyed_measure(const struct keyed_range *range, struct demand *demand, struct error *error)
{
	if (demand->is_exact && check_whole_sectors(range, demand->size_bytes, error) < 0)
		return -1;
	demand->size_bytes =
		range->offset_bytes + round_up(demand->size_bytes, range->sector_bytes);
	return 0;
}

int keyed_plan_growth(const struct layer *layer, const struct keyed_range *range,
		      const char *is_fixed, uint64_t *size_bytes, struct error *error)
{
	if (*size_bytes == 0)
		return 0;
	if (*size_bytes < range->size_bytes)
		return format_refuse_shrinking("--size", range->size_bytes, error);
	if (check_whole_sectors(range, *size_bytes, error) < 0)
		return -1;
	if (*size_bytes > range->size_bytes && is_fixed)
		return error_set(error, layer->format->signatures ? ERROR_UNSUPPORTED : ERROR_USAGE,
				 "%s cannot grow: %s", layer->lower->name, is_fixed);
	/* The part of a sector that the image may end with is no reason to shrink it. */
	*size_bytes = max_u64(*size_bytes + range->offset_bytes, layer->lower->size_bytes);
	return 0;
}
