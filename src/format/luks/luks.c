/* SPDX-License-Identifier: GPL-2.0-or-later */
/* LUKS1 and LUKS2. The layer's state is its header, or a struct new_volume while it is made. */
#include <inttypes.h>
#include <string.h>

#include "block/blocking.h"
#include "format/keyed.h"
#include "format/luks/ask.h"
#include "format/luks/backup.h"
#include "format/luks/integrity.h"
#include "format/luks/keys.h"
#include "format/luks/reencryption/job.h"
#include "format/luks/reencryption/staged.h"
#include "format/luks/reencryption/view.h"
#include "format/luks/report.h"
#include "format/luks/segment.h"
#include "format/luks/settings.h"
#include "format/probe/refuse.h"
#include "target/check.h"

struct new_volume {
	struct luks_header *header;
	struct luks_segment segment;
	struct luks_cost cost;
	struct integrity_layout integrity; /* If the segment has that. */
};

static struct luks_header *load_header(struct layer *layer, struct error *error)
{
	const char *path = layer_option(layer, "header").text;
	const int version = luks_chosen_version(layer, error);
	const struct node *place = layer->input;
	struct luks_header *header = layer->state;
	uint64_t metadata_bytes;

	if (header)
		return header;
	if (version < 0 || (path && luks_check_not_reencrypting(layer->lower, error) < 0))
		return NULL;
	if (path)
		place = setup_open_file(layer->setup, path, !luks_writes_header(layer), error);
	if (!place)
		return NULL;
	header = luks_header_keep(&layer->graph->arena,
				  path ? luks_header_load(place->device, error)
				       : luks_staged_load(layer, error),
				  error);
	/* With integrity, the data does start with a header: dm-integrity's. */
	if (path && layer_guards_writes(layer) &&
	    !(header && luks_json_member(header->json, "segments.0.integrity")) &&
	    refuse_other_header(layer->lower, place->device, error) < 0)
		return NULL;
	if (!header && error->kind == ERROR_DAMAGED &&
	    luks_header_find(place->device, &metadata_bytes, error) == 0)
		refuse_missing_luks(place->device, error);
	if (header && version && header->version != (unsigned)version) {
		error_format(error, ERROR_UNSUPPORTED,
			     "%s has a LUKS%u header, not LUKS%d; leave out --type",
			     place->device->name, header->version, version);
		return NULL;
	}
	/* A check has a finding for it. */
	if (header && !(layer->setup->action & (ACTION_CHECK | ACTION_RESIZE)))
		luks_warn_of_flaw(header);
	return layer->state = header;
}

static struct keyed_range range_of(const struct luks_header *header,
				   const struct luks_segment *segment)
{
	return (struct keyed_range){
		{.cipher = segment->cipher, .allow_discards = luks_allows_discards(header)},
		segment->sector_bytes,
		segment->offset_bytes,
		segment->size_bytes};
}

static struct node *add_line(struct layer *layer, const struct luks_header *header,
			     const struct luks_segment *segment,
			     const struct integrity_layout *new_layout, struct error *error)
{
	const struct keyed_range range = range_of(header, segment);
	struct node *node = segment->integrity[0] ? luks_integrity_add_lines(layer, header, segment,
									     new_layout, error)
						  : keyed_add_line(layer, &range, error);
	char *name = node ? arena_print(&layer->graph->arena, error, "luks-%.*s",
					LUKS_UUID_BYTES - 1, header->luks2.uuid)
			  : NULL;

	if (!name)
		return NULL;
	node->identity = name;
	/* The usual name, if the header's text is a UUID. */
	node->table_name = name[strspn(name, "luks-0123456789abcdefABCDEF")] ? "luks" : name;
	return node;
}

static int unlock(struct layer *layer, const struct luks_header *header, struct error *error)
{
	if (layer->key || keyed_keep(layer, luks_ask_key(layer, header, error), error) == 0)
		return 0;
	return error_prefix(error, "%s", layer->lower->name);
}

static struct node *luks_open(struct layer *layer, struct error *error)
{
	struct luks_header *header = load_header(layer, error);
	struct luks_segment segment;

	if (!header)
		return NULL;
	if (luks_is_reencrypting(header))
		return luks_reencryption_open(layer, header, error);
	luks_header_segment(header, 0, &segment);
	if (luks_segment_fit_any(&segment, header, layer->lower, error) < 0 &&
	    (!segment.size_bytes ||
	     hooks_salvage_start(&layer->setup->hooks, segment.size_bytes, error) < 0)) {
		error_format_prefix(error, "%s", layer->lower->name);
		return NULL;
	}
	return unlock(layer, header, error) < 0 ? NULL
						: add_line(layer, header, &segment, NULL, error);
}

/* A key that is given is tried. */
static int luks_describe(struct layer *layer, struct json_object *object, struct error *error)
{
	struct luks_header *header = load_header(layer, error);

	if (!header || luks_report(header, layer->lower, object, error) < 0)
		return -1;
	if (key_is_given(&layer->options) && luks_is_reencrypting(header))
		return luks_reencryption_open(layer, header, error) ? 0 : -1;
	return key_is_given(&layer->options) ? unlock(layer, header, error) : 0;
}

static int luks_check(struct layer *layer, struct check *check, struct error *error)
{
	struct luks_header *header = load_header(layer, error);

	if (!header || (check->repairs && luks_repair(header, error) < 0))
		return -1;
	return luks_report_damage(header, check, error);
}

static int luks_edit(struct layer *layer, struct error *error)
{
	const enum action action = layer->setup->action;
	struct luks_header *header;

	if (action == ACTION_REENCRYPT)
		return luks_reencrypt(layer, error);
	if (action == ACTION_HEADER_RESTORE)
		return luks_restore(layer, error);
	header = load_header(layer, error);
	if (!header)
		return -1;
	return (action == ACTION_HEADER_BACKUP ? luks_back_up : luks_edit_keys)(layer, header,
										error);
}

/* The largest that the contents can use. As in cryptsetup, a size that it does not divide gets 512.
 */
static uint32_t choose_sector_bytes(const struct demand *demand, uint64_t size_bytes)
{
	const struct contents *contents = demand->contents;
	uint64_t bytes =
		min_u64(max_u64(demand->block_bytes, SECTOR_BYTES), CRYPT_SECTOR_MAX_BYTES);

	if (contents && !(contents->sector_sizes & SECTOR_BYTES))
		return contents->sector_bytes;
	if (contents)
		bytes = min_u64(bytes, contents->sector_bytes);
	return size_bytes % bytes ? SECTOR_BYTES : (uint32_t)bytes;
}

static struct new_volume *start_volume(struct layer *layer, uint32_t sector_bytes,
				       struct error *error)
{
	struct new_volume *new = layer_allocate(layer, sizeof(*new), error);
	struct luks_parameters parameters;

	if (!new || luks_read_parameters(layer, sector_bytes, &parameters, error) < 0 ||
	    keyed_keep(layer, luks_new_key(layer, parameters.segment.key_bytes, error), error) < 0)
		return NULL;
	new->cost = parameters.cost;
	new->header = luks_header_keep(&layer->graph->arena,
				       luks_header_make(&parameters, layer->key, error), error);
	if (!new->header)
		return NULL;
	luks_header_segment(new->header, 0, &new->segment);
	new->segment.key_bytes = layer->key->length; /* No keyslot says so yet. */
	return layer->state = new;
}

static int luks_measure(struct layer *layer, struct demand *demand, struct error *error)
{
	struct new_volume *new = start_volume(
		layer, choose_sector_bytes(demand, round_up(demand->size_bytes, SECTOR_BYTES)),
		error);
	struct keyed_range range;

	if (!new)
		return -1;
	if (new->segment.integrity[0])
		return luks_integrity_measure(&new->segment, &new->integrity, demand, error);
	range = range_of(new->header, &new->segment);
	return keyed_measure(&range, demand, error);
}

static struct node *luks_create(struct layer *layer, const struct demand *demand,
				struct error *error)
{
	const char *path = layer_option(layer, "header").text;
	const uint64_t end_bytes = round_down(layer->input->line.size_bytes, SECTOR_BYTES);
	const struct key_request request = layer_key_request(layer);
	struct new_volume *new = layer->state;
	struct secret *passphrase;
	int status = -1;

	if (!new)
		new = start_volume(layer, choose_sector_bytes(demand, end_bytes), error);
	if (new &&path) {
		const struct node *file = setup_create_file(
			layer->setup, path,
			round_up(luks_header_bytes(new->header), LUKS_ALIGNMENT_BYTES), error);

		new->header->device = file ? file->device : NULL;
	}
	if (!new || (path && !new->header->device))
		return NULL;
	if (new->segment.offset_bytes >= end_bytes || end_bytes % new->segment.sector_bytes) {
		error_format(error, ERROR_USAGE,
			     "%s has %" PRIu64 " bytes, which is not %" PRIu64
			     " for the header and then whole sectors of %" PRIu32,
			     request.name, layer->input->line.size_bytes, new->segment.offset_bytes,
			     new->segment.sector_bytes);
		return NULL;
	}
	new->segment.size_bytes = end_bytes - new->segment.offset_bytes;
	if (new->segment.integrity[0] &&
	    luks_integrity_plan(&new->segment, &new->integrity, end_bytes, error) < 0)
		return NULL;
	passphrase = key_read_passphrase(&request, true, error);
	if (passphrase)
		status = luks_add_keyslot(new->header, (int)layer_option(layer, "key-slot").number,
					  0, &new->cost, passphrase, layer->key, error);
	secret_free(passphrase);
	return status < 0 ? NULL
			  : add_line(layer, new->header, &new->segment, &new->integrity, error);
}

/* Erases an old header, and the padding in front of the data as far as one could reach. */
static int luks_begin(struct layer *layer, struct error *error)
{
	const struct new_volume *new = layer->state;
	uint64_t end_bytes = luks_header_bytes(new->header);

	if (!new->header->device) {
		new->header->device = layer->lower;
		end_bytes = min_u64(new->segment.offset_bytes,
				    2 * LUKS2_COPY_MAX_BYTES + LUKS2_KEYSLOTS_MAX_BYTES);
	}
	if (setup_overwrites_device(layer->setup) &&
	    device_zero(new->header->device, 0, end_bytes, error) < 0)
		return -1;
	if (!new->segment.integrity[0])
		return 0;
	return integrity_begin(layer, &new->integrity, new->segment.offset_bytes,
			       !layer_has(layer, "integrity-no-wipe"), error);
}

static int luks_commit(struct layer *layer, struct error *error)
{
	const struct new_volume *new = layer->state;

	if (new->segment.integrity[0] &&
	    integrity_layout_store(&new->integrity, layer->lower, new->segment.offset_bytes,
				   error) < 0)
		return -1;
	return luks_fill_keyslots(new->header, error) < 0 ? -1
							  : luks_header_commit(new->header, error);
}

static int luks_plan_growth(struct layer *layer, uint64_t *size_bytes, struct error *error)
{
	const struct luks_header *header = load_header(layer, error);
	struct luks_segment segment;
	struct keyed_range range;
	bool is_fixed;

	if (!header)
		return -1;
	luks_header_segment(header, 0, &segment);
	is_fixed = segment.size_bytes;
	if (luks_segment_fit(&segment, header, layer->lower, error) < 0)
		return error_prefix(error, "%s", layer->lower->name);
	range = range_of(header, &segment);
	return keyed_plan_growth(layer, &range, is_fixed ? "its LUKS2 header fixes its size" : NULL,
				 size_bytes, error);
}

const struct format luks_format = {
	.name = "luks",
	.options = luks_options,
	.types = (const char *const[]){"luks", "luks1", "luks2", NULL},
	.signatures = (const char *const[]){TYPE_LUKS, NULL},
	.signature_title = "LUKS header",
	.open = luks_open,
	.describe = luks_describe,
	.check = luks_check,
	.edit = luks_edit,
	.maker = &(const struct format_maker){.measure = luks_measure,
					      .create = luks_create,
					      .begin = luks_begin,
					      .commit = luks_commit,
					      .wipe = luks_header_wipe},
	.grower = &(const struct format_grower){.plan = luks_plan_growth},
};
