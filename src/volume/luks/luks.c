/* SPDX-License-Identifier: GPL-2.0-or-later */
/* While a volume is being created, the layer's state is its new header. An open one has none. */
#include "volume/luks/luks.h"

#include <inttypes.h>
#include <string.h>

#include "block/blocking.h"
#include "volume/keyed.h"
#include "volume/luks/format.h"
#include "volume/luks/report.h"
#include "volume/luks/unlock.h"

static struct luks_header *load_header(const struct layer *layer, struct error *error)
{
	const char *path = layer->options[OPTION_HEADER].text;
	struct luks_header *header;
	struct device *device;
	const char *type;

	if (luks_chosen_type(layer, &type, error) < 0)
		return NULL;
	if (path && luks_check_not_reencrypting(layer->lower, error) < 0)
		return NULL;
	device = path ? volume_open_file(layer->volume, path, true, error) : layer->lower;
	header = device ? luks_header_load(device, error) : NULL;
	if (header && type && strcmp(type, crypt_get_type(header->crypt)) != 0) {
		error_format(error, ERROR_UNSUPPORTED,
			     "%s has a %s header, not %s; leave out --type", device->name,
			     crypt_get_type(header->crypt), type);
		luks_header_free(header);
		return NULL;
	}
	return header;
}

/* Takes over the key, which is NULL after a failure. */
static struct device *open_data(struct layer *layer, const struct luks_segment *segment,
				struct secret *key, struct error *error)
{
	const struct crypt_layer_options options = {
		.cipher = segment->cipher,
		.sector_bytes = segment->sector_bytes,
		.offset_bytes = segment->offset_bytes,
		.size_bytes = segment->size_bytes,
		.allow_discards = segment->allow_discards ||
				  option_given(layer->options[OPTION_ALLOW_DISCARDS]),
	};

	return keyed_layer_open(layer, &options, key, error);
}

/* A LUKS2 header knows the key's size only from its keyslots. */
static int apply_key_size(const struct layer *layer, struct luks_segment *segment,
			  struct error *error)
{
	uint64_t key_bits = layer->options[OPTION_KEY_SIZE].number;

	if (!key_bits)
		return 0;
	if (!option_given(layer->options[OPTION_VOLUME_KEY_FILE]))
		return error_set(error, ERROR_USAGE,
				 "--key-size is used only when creating a LUKS volume, or with "
				 "--volume-key-file; leave it out");
	if (key_bits % 8)
		return error_set(error, ERROR_USAGE, "--key-size is in bits: a multiple of 8");
	if (segment->key_bytes && segment->key_bytes != key_bits / 8)
		return error_set(error, ERROR_USAGE,
				 "the header says that the key has %zu bits; leave out --key-size",
				 8 * segment->key_bytes);
	segment->key_bytes = key_bits / 8;
	return 0;
}

/* All that can refuse a volume, short of the passphrase: nobody should type one in vain. */
static int check_servable(const struct layer *layer, struct luks_header *header,
			  struct luks_segment *segment, struct error *error)
{
	luks_segment_read(header, segment);
	if (luks_segment_fit(segment, header, layer->lower, error) < 0 ||
	    apply_key_size(layer, segment, error) < 0)
		return -1;
	return luks_cipher_check(segment->cipher, segment->key_bytes, error);
}

static struct device *luks_open(struct layer *layer, struct error *error)
{
	struct luks_header *header = load_header(layer, error);
	struct device *device = NULL;
	struct luks_segment segment;

	if (!header)
		return NULL;
	if (check_servable(layer, header, &segment, error) == 0)
		device = open_data(layer, &segment,
				   layer->key ? layer->key
					      : luks_unlock(layer, header, &segment, error),
				   error);
	if (!device)
		error_format_prefix(error, "%s", layer->lower->name);
	luks_header_free(header);
	return device;
}

static int luks_describe(struct layer *layer, struct json_object *object, struct error *error)
{
	struct luks_header *header = load_header(layer, error);
	int status = header ? luks_report(header, layer->lower, object, error) : -1;

	luks_header_free(header);
	return status;
}

static int luks_identify(struct layer *layer, uint32_t *mark, struct error *error)
{
	struct luks_header *header = load_header(layer, error);
	const char *uuid;

	if (!header)
		return -1;
	uuid = crypt_get_uuid(header->crypt);
	if (uuid)
		volume_identity_add(mark, uuid, strlen(uuid));
	luks_header_free(header);
	return 0;
}

/* As in cryptsetup, a size that large sectors do not divide gets small ones. */
static uint32_t fitting_sector_bytes(uint64_t size_bytes, uint64_t wanted_bytes)
{
	uint64_t bytes = min_u64(max_u64(wanted_bytes, LUKS_UNIT_BYTES), LUKS_SECTOR_MAX_BYTES);

	return size_bytes % bytes ? LUKS_UNIT_BYTES : (uint32_t)bytes;
}

static int luks_measure(struct layer *layer, uint64_t *size_bytes, bool exact, struct error *error)
{
	uint32_t sector_bytes =
		fitting_sector_bytes(round_up(*size_bytes, LUKS_UNIT_BYTES), LUKS_SECTOR_MAX_BYTES);
	struct luks_segment segment;

	layer->state = luks_format(layer, sector_bytes, error);
	if (!layer->state)
		return -1;
	luks_segment_read(layer->state, &segment);
	if (exact && *size_bytes % segment.sector_bytes)
		return error_set(error, ERROR_USAGE,
				 "--size must be whole sectors: a multiple of %" PRIu32 " bytes",
				 segment.sector_bytes);
	*size_bytes = segment.offset_bytes + round_up(*size_bytes, segment.sector_bytes);
	return 0;
}

static int place_header(const struct layer *layer, struct luks_header *header, struct error *error)
{
	const char *path = layer->options[OPTION_HEADER].text;

	header->device = layer->lower;
	if (path)
		header->device =
			volume_create_file(layer->volume, path, luks_header_bytes(header), error);
	return header->device ? 0 : -1;
}

static struct device *luks_create(struct layer *layer, struct error *error)
{
	const struct device *lower = layer->lower;
	struct luks_segment segment;

	if (!layer->state)
		layer->state = luks_format(
			layer, fitting_sector_bytes(lower->size_bytes, lower->natural_block_bytes),
			error);
	if (!layer->state || place_header(layer, layer->state, error) < 0)
		return NULL;
	luks_segment_read(layer->state, &segment);
	if (segment.offset_bytes >= lower->size_bytes || lower->size_bytes % segment.sector_bytes) {
		error_format(error, ERROR_USAGE,
			     "%s has %" PRIu64 " bytes, which is not %" PRIu64
			     " for the header and then whole sectors of %" PRIu32,
			     lower->name, lower->size_bytes, segment.offset_bytes,
			     segment.sector_bytes);
		return NULL;
	}
	segment.size_bytes = lower->size_bytes - segment.offset_bytes;
	return open_data(layer, &segment, luks_format_keyslot(layer, layer->state, error), error);
}

static int luks_erase(struct layer *layer, struct error *error)
{
	struct luks_header *header = layer->state;

	return device_zero(header->device, 0, luks_header_bytes(header), error);
}

static int luks_commit(struct layer *layer, struct error *error)
{
	return luks_header_store(layer->state, error);
}

static int plan_segment_growth(const struct layer *layer, struct luks_header *header,
			       uint64_t *size_bytes, struct error *error)
{
	struct luks_segment segment;
	bool fills_device;

	luks_segment_read(header, &segment);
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
	*size_bytes += segment.offset_bytes;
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
	luks_header_free(layer->state);
}

static const struct layer_ops luks_ops = {
	.open = luks_open,
	.describe = luks_describe,
	.identify = luks_identify,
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
	.type = TYPE_LUKS,
	.wipe = luks_header_wipe,
	.ops = &luks_ops,
};
