/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/reencryption/view.h"

#include <errno.h>
#include <stdlib.h>

#include "block/blocking.h"
#include "format/keyed.h"
#include "format/luks/reencryption/converter.h"
#include "format/luks/segment.h"

/* A hot zone with checksums, whose blocks each have either form. Its inputs: the zone, the area. */
struct zone_parameters {
	struct luks_reencryption state; /* Its header is not used. */
	struct luks_keys keys;
};

struct zone {
	struct device device;
	struct device *lower;
	uint64_t lower_offset_bytes, start_bytes;
	struct luks_converter converter;
};

static void zone_was_read(struct request *lower)
{
	struct request *request = lower->owner;
	const struct zone *zone = CONTAINER_OF(request->device, struct zone, device);
	const unsigned worker = work_self(zone->device.engine->scheduler);
	const uint64_t offset_bytes = zone->start_bytes + request->offset_bytes;
	int status = lower->status;

	if (status == 0 && !luks_convert_back(&zone->converter, worker, zone->start_bytes,
					      offset_bytes, request->data, request->length_bytes))
		status = -EBADMSG;
	if (status == 0)
		luks_convert_to_plain(&zone->converter, worker, LUKS_OLD, offset_bytes,
				      request->data, request->length_bytes);
	request_complete(request, status);
}

static void zone_submit(struct device *device, struct request *request)
{
	const struct zone *zone = CONTAINER_OF(device, struct zone, device);
	struct request *lower;

	if (request->op != REQUEST_READ) {
		request->extent = (struct extent){.length_bytes = request->length_bytes};
		request_complete(request, 0);
		return;
	}
	lower = request_clone(request, zone_was_read);
	lower->offset_bytes += zone->lower_offset_bytes;
	device_submit(zone->lower, lower);
}

static int zone_close(struct device *device, struct error *error)
{
	struct zone *zone = CONTAINER_OF(device, struct zone, device);

	luks_converter_free(&zone->converter);
	free(zone);
	return 0;
}

static struct device *zone_open(const struct line *line, const struct target_context *context,
				struct error *error)
{
	static const struct device_ops ops = {.submit = zone_submit, .close = zone_close};
	const struct zone_parameters *parameters = line->parameters;
	const struct line_input *area = &line->inputs[1];
	struct zone *zone = calloc(1, sizeof(*zone));

	if (!zone) {
		(void)error_no_memory(error);
		return NULL;
	}
	zone->lower = line->inputs->device;
	zone->lower_offset_bytes = line->inputs->offset_bytes;
	zone->start_bytes = parameters->state.hot.start_bytes;
	device_init_on(&zone->device, &ops, zone->lower, 0);
	zone->device.size_bytes = line->size_bytes;
	zone->device.block_bytes = zone->device.natural_block_bytes = parameters->state.block_bytes;
	zone->device.read_only = true;
	zone->device.discards = false;
	if (luks_converter_init(&zone->converter, &parameters->state, &parameters->keys,
				context->engine, line->size_bytes, error) < 0 ||
	    device_read(area->device, area->offset_bytes, zone->converter.checksums,
			luks_checksums_bytes(&zone->converter, line->size_bytes), error) < 0) {
		zone_close(&zone->device, error);
		return NULL;
	}
	zone->device.cost_ns_per_kib += 2 * block_hash_cost_ns_per_kib(zone->converter.hash);
	return &zone->device;
}

/* Linux has no such target, so no table can name it. */
static const struct target zone_target = {.name = "hot-zone",
					  .parameter_bytes = sizeof(struct zone_parameters),
					  .read_only = true,
					  .open = zone_open};

static struct node *add_zone(struct layer *layer, const struct luks_reencryption *state,
			     const struct luks_keys *keys, struct node *header, struct error *error)
{
	const uint64_t size_bytes = luks_range_bytes(state->hot);
	struct node *node;

	if (layer->setup->action == ACTION_TABLE) {
		error_format(error, ERROR_UNSUPPORTED,
			     "no table can describe %s until its reencryption is recovered; run "
			     "'lamina reencrypt --resume-only'",
			     layer->lower->name);
		return NULL;
	}
	node = graph_add_line(layer->graph, &zone_target, size_bytes, 2, error);
	if (!node)
		return NULL;
	*(struct zone_parameters *)node->line.parameters = (struct zone_parameters){*state, *keys};
	node->line.sector_bytes = luks_reencryption_sector_bytes(state);
	node->line.inputs[0] = (struct line_input){
		layer->input, luks_reencryption_place(state, LUKS_NEW, state->hot.start_bytes),
		size_bytes, .device = NULL};
	node->line.inputs[1] = (struct line_input){header, state->area_offset_bytes,
						   state->area_bytes, .device = NULL};
	return node;
}

static struct node *add_piece(struct layer *layer, const struct luks_reencryption *state,
			      const struct luks_keys *keys, struct node *header,
			      struct luks_piece piece, struct error *error)
{
	const uint64_t start_bytes = piece.range.start_bytes;
	const enum luks_form form = piece.form == LUKS_NEW ? LUKS_NEW : LUKS_OLD;
	struct keyed_range range = {{state->forms[form].cipher, start_bytes / LUKS_UNIT_BYTES,
				     .allow_discards = luks_allows_discards(state->header)},
				    state->forms[form].sector_bytes,
				    luks_reencryption_place(state, form, start_bytes),
				    luks_range_bytes(piece.range)};
	struct node *input = layer->input, *node;

	/* A hot zone that moves is still whole in its old place. */
	if (piece.form == LUKS_HOT && !luks_reencryption_distance(state, start_bytes)) {
		if (state->resilience == LUKS_RESILIENCE_CHECKSUM)
			return add_zone(layer, state, keys, header, error);
		input = header;
		range.offset_bytes = state->area_offset_bytes;
	}
	if (!state->digests[form])
		return graph_add_linear(layer->graph, input, range.offset_bytes, range.size_bytes,
					error);
	node = keyed_add_line(layer, &range, error);
	if (node) {
		node->line.key = keys->of[form];
		node->line.inputs->node = input;
	}
	return node;
}

struct node *luks_reencryption_view(struct layer *layer, const struct luks_reencryption *state,
				    const struct luks_keys *keys, struct node *header,
				    struct error *error)
{
	struct luks_piece pieces[LUKS_PIECES_MAX];
	const unsigned count = luks_reencryption_pieces(state, pieces);
	struct node *table = graph_add_table(layer->graph, count, error);

	for (unsigned i = 0; table && i < count; i++) {
		struct node *line = add_piece(layer, state, keys, header, pieces[i], error);

		if (!line)
			return NULL;
		node_append(table, line);
	}
	if (!table)
		return NULL;
	table->name = node_name(layer->input);
	if (luks_range_bytes(state->hot) || state->header->is_staged)
		table->unwritable = "its reencryption has crashed, and 'lamina reencrypt "
				    "--resume-only' has not recovered it yet";
	else if (luks_reencryption_is_done(state) && state->shift_bytes)
		table->unwritable = "its reencryption has yet to overwrite some old data; run "
				    "'lamina reencrypt --resume-only'";
	return table;
}

struct node *luks_reencryption_open(struct layer *layer, struct luks_header *header,
				    struct error *error)
{
	const char *path = layer_option(layer, "header").text;
	struct node *place = path ? setup_open_file(layer->setup, path, true, error) : layer->input;
	struct luks_reencryption state;
	struct luks_keys keys;
	int status;

	if (!place)
		return NULL;
	status = luks_reencryption_load(&state, header, layer->lower, error);
	/* No key vouches for such a header. */
	if (status == 0 && state.mode == LUKS_DECRYPT && luks_reencryption_is_done(&state))
		status = error_set(error, ERROR_UNSUPPORTED,
				   "it is decrypted already; open it without its header");
	if (status == 0 && luks_reencryption_unlock(layer, &state, &keys, error) == 0)
		return luks_reencryption_view(layer, &state, &keys, place, error);
	error_format_prefix(error, "%s", layer->lower->name);
	return NULL;
}
