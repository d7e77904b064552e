/* SPDX-License-Identifier: GPL-2.0-or-later */
/* While a volume is being created, the layer's state is a new_volume. An open one has none. */
#include "volume/luks/luks.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "block/blocking.h"
#include "volume/keyed.h"
#include "volume/luks/report.h"
#include "volume/luks/segment.h"
#include "volume/luks/settings.h"
#include "volume/passphrase.h"
#include "volume/refuse.h"

struct new_volume {
	struct luks_header *header;
	struct luks_segment segment;
	struct luks_cost cost;
	struct secret *key; /* Until the layer takes it. */
};

static struct luks_header *load_header(const struct layer *layer, struct error *error)
{
	const char *path = layer->options[OPTION_HEADER].text;
	int version = luks_chosen_version(layer, error);
	struct luks_signature signature;
	struct luks_header *header;
	struct device *device;

	if (version < 0 || (path && luks_check_not_reencrypting(layer->lower, error) < 0))
		return NULL;
	device = path ? volume_open_file(layer->volume, path, true, error) : layer->lower;
	header = device ? luks_header_load(device, error) : NULL;
	if (device && !header && error->kind == ERROR_DAMAGED &&
	    luks_signature_find(device, &signature, error) == 0)
		refuse_missing_luks(device, error);
	if (header && version && header->version != (unsigned)version) {
		error_format(error, ERROR_UNSUPPORTED,
			     "%s has a LUKS%u header, not LUKS%d; leave out --type", device->name,
			     header->version, version);
		luks_header_free(header);
		return NULL;
	}
	return header;
}

/* Takes over the key, which is NULL after a failure. */
static struct device *open_data(struct layer *layer, const struct luks_header *header,
				const struct luks_segment *segment, struct secret *key,
				struct error *error)
{
	const struct crypt_layer_options options = {
		.cipher = segment->cipher,
		.sector_bytes = segment->sector_bytes,
		.offset_bytes = segment->offset_bytes,
		.size_bytes = segment->size_bytes,
		.allow_discards = luks_allows_discards(header) ||
				  option_given(layer->options[OPTION_ALLOW_DISCARDS]),
	};

	return keyed_layer_open(layer, &options, key, error);
}

static struct device *luks_open(struct layer *layer, struct error *error)
{
	struct luks_header *header = load_header(layer, error);
	struct device *device = NULL;
	struct luks_segment segment;

	if (!header)
		return NULL;
	luks_warn_of_flaw(header);
	luks_header_segment(header, 0, &segment);
	if (luks_segment_fit(&segment, header, layer->lower, error) == 0 ||
	    (segment.size_bytes && layer_salvage_rest(layer, segment.size_bytes, error) == 0))
		device = open_data(layer, header, &segment,
				   layer->key ? layer->key : luks_ask_key(layer, header, error),
				   error);
	if (!device)
		error_format_prefix(error, "%s", layer->lower->name);
	luks_header_free(header);
	return device;
}

/* A key that is given is tried, and kept in case the layer is opened next. */
static int luks_describe(struct layer *layer, struct json_object *object, struct error *error)
{
	struct luks_header *header = load_header(layer, error);
	int status = header ? luks_report(header, layer->lower, object, error) : -1;

	if (header)
		luks_warn_of_flaw(header);
	if (status == 0 && (option_given(layer->options[OPTION_KEY_FILE]) ||
			    option_given(layer->options[OPTION_VOLUME_KEY_FILE]))) {
		layer->key = luks_ask_key(layer, header, error);
		status = layer->key ? 0 : error_prefix(error, "%s", layer->lower->name);
	}
	luks_header_free(header);
	return status;
}

static int luks_check(struct layer *layer, struct check *check, struct error *error)
{
	struct luks_header *header = load_header(layer, error);
	int status = header ? luks_report_damage(header, check, error) : -1;

	luks_header_free(header);
	return status;
}

static int luks_identify(struct layer *layer, uint32_t *mark, struct error *error)
{
	struct luks_header *header = load_header(layer, error);

	if (!header)
		return -1;
	volume_identity_add(mark, header->luks2.uuid,
			    strnlen(header->luks2.uuid, LUKS_UUID_BYTES - 1));
	luks_header_free(header);
	return 0;
}

/* As in cryptsetup, a size that large sectors do not divide gets small ones. */
static uint32_t fitting_sector_bytes(uint64_t size_bytes, uint64_t wanted_bytes)
{
	uint64_t bytes = min_u64(max_u64(wanted_bytes, LUKS_UNIT_BYTES), LUKS_SECTOR_MAX_BYTES);

	return size_bytes % bytes ? LUKS_UNIT_BYTES : (uint32_t)bytes;
}

static int start_volume(struct layer *layer, uint32_t sector_bytes, struct error *error)
{
	struct new_volume *new = layer->state = calloc(1, sizeof(*new));
	struct luks_parameters parameters;

	if (!new)
		return error_no_memory(error);
	if (luks_read_parameters(layer, sector_bytes, &parameters, error) < 0)
		return -1;
	new->cost = parameters.cost;
	new->key = luks_new_key(layer, parameters.segment.key_bytes, error);
	new->header = new->key ? luks_format(&parameters, new->key, error) : NULL;
	if (!new->header)
		return -1;
	luks_header_segment(new->header, 0, &new->segment);
	return 0;
}

static int luks_measure(struct layer *layer, uint64_t *size_bytes, bool exact, struct error *error)
{
	uint32_t sector_bytes =
		fitting_sector_bytes(round_up(*size_bytes, LUKS_UNIT_BYTES), LUKS_SECTOR_MAX_BYTES);
	const struct luks_segment *segment;

	if (start_volume(layer, sector_bytes, error) < 0)
		return -1;
	segment = &((struct new_volume *)layer->state)->segment;
	if (exact && *size_bytes % segment->sector_bytes)
		return error_set(error, ERROR_USAGE,
				 "--size must be whole sectors: a multiple of %" PRIu32 " bytes",
				 segment->sector_bytes);
	*size_bytes = segment->offset_bytes + round_up(*size_bytes, segment->sector_bytes);
	return 0;
}

static struct device *luks_create(struct layer *layer, struct error *error)
{
	const char *path = layer->options[OPTION_HEADER].text;
	struct device *lower = layer->lower;
	const uint64_t end_bytes = round_down(lower->size_bytes, LUKS_UNIT_BYTES);
	struct secret *passphrase, *key = NULL;
	struct new_volume *new;

	if (!layer->state &&
	    start_volume(layer, fitting_sector_bytes(end_bytes, lower->natural_block_bytes),
			 error) < 0)
		return NULL;
	new = layer->state;
	new->header->device = path ? volume_create_file(layer->volume, path,
							round_up(luks_header_bytes(new->header),
								 LUKS_ALIGNMENT_BYTES),
							error)
				   : lower;
	if (!new->header->device)
		return NULL;
	if (new->segment.offset_bytes >= end_bytes || end_bytes % new->segment.sector_bytes) {
		error_format(error, ERROR_USAGE,
			     "%s has %" PRIu64 " bytes, which is not %" PRIu64
			     " for the header and then whole sectors of %" PRIu32,
			     lower->name, lower->size_bytes, new->segment.offset_bytes,
			     new->segment.sector_bytes);
		return NULL;
	}
	new->segment.size_bytes = end_bytes - new->segment.offset_bytes;
	passphrase = passphrase_read(layer, true, error);
	if (passphrase && luks_add_keyslot(new->header, (int)layer->options[OPTION_KEY_SLOT].number,
					   0, &new->cost, passphrase, new->key, error) == 0) {
		key = new->key;
		new->key = NULL;
	}
	secret_free(passphrase);
	return open_data(layer, new->header, &new->segment, key, error);
}

/* The padding in front of the data too, as far as an older header could reach. */
static int luks_erase(struct layer *layer, struct error *error)
{
	const struct new_volume *new = layer->state;
	uint64_t end_bytes = luks_header_bytes(new->header);

	if (new->header->device == layer->lower)
		end_bytes = min_u64(new->segment.offset_bytes,
				    2 * LUKS2_COPY_MAX_BYTES + LUKS2_KEYSLOTS_MAX_BYTES);
	return device_zero(new->header->device, 0, end_bytes, error);
}

static int luks_commit(struct layer *layer, struct error *error)
{
	const struct new_volume *new = layer->state;

	return luks_fill_keyslots(new->header, error) < 0 ? -1
							  : luks_header_commit(new->header, error);
}

static int plan_segment_growth(const struct layer *layer, struct luks_header *header,
			       uint64_t *size_bytes, struct error *error)
{
	struct luks_segment segment;
	bool fills_device;

	luks_header_segment(header, 0, &segment);
	fills_device = segment.size_bytes == 0;
	if (luks_segment_fit(&segment, header, layer->lower, error) < 0)
		return error_prefix(error, "%s", layer->lower->name);
	if (*size_bytes == 0)
		return 0;
	if (*size_bytes < segment.size_bytes)
		return volume_refuse_shrinking("--size", segment.size_bytes, error);
	if (*size_bytes % segment.sector_bytes)
		return error_set(error, ERROR_USAGE,
				 "--size must be whole sectors: a multiple of %" PRIu32 " bytes",
				 segment.sector_bytes);
	if (*size_bytes > segment.size_bytes && !fills_device)
		return error_set(error, ERROR_UNSUPPORTED,
				 "the LUKS2 header of %s fixes its size, so it cannot grow",
				 layer->lower->name);
	/* The part of a unit that the image may end with is no reason to shrink it. */
	*size_bytes = max_u64(*size_bytes + segment.offset_bytes,
			      fills_device ? layer->lower->size_bytes : 0);
	return 0;
}

static int luks_plan_growth(struct layer *layer, uint64_t *size_bytes, struct error *error)
{
	struct luks_header *header = load_header(layer, error);
	int status = header ? plan_segment_growth(layer, header, size_bytes, error) : -1;

	luks_header_free(header);
	return status;
}

static void luks_release(struct layer *layer)
{
	struct new_volume *new = layer->state;

	luks_header_free(new->header);
	secret_free(new->key);
	free(new);
}

static const struct layer_ops luks_ops = {
	.open = luks_open,
	.describe = luks_describe,
	.identify = luks_identify,
	.check = luks_check,
	.measure = luks_measure,
	.create = luks_create,
	.erase = luks_erase,
	.commit = luks_commit,
	.plan_growth = luks_plan_growth,
	.release = luks_release,
};

const struct layer_kind luks_kind = {
	.name = "luks",
	.user = USER_LUKS,
	.checks_only_header = true,
	.type = TYPE_LUKS,
	.wipe = luks_header_wipe,
	.ops = &luks_ops,
};
