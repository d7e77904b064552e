/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "volume/plain/plain.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "crypto/libgcrypt.h"
#include "crypto/sector_cipher.h"
#include "util/describe.h"
#include "volume/keyed.h"
#include "volume/plain/key.h"

/* Of --offset and --skip, and the default sector. */
#define UNIT_BYTES 512

struct settings {
	struct crypt_layer_options
		crypt; /* Its size is 0 until it is fitted, unless it was given. */
	size_t key_bytes;
};

/* The layer's state, once it has been opened. */
struct key_mark {
	unsigned char bytes[4]; /* Of the key's digest: enough to tell a mistyped passphrase. */
};

static int check_sectors(const struct crypt_layer_options *crypt, struct error *error)
{
	uint32_t units = crypt->sector_bytes / UNIT_BYTES;

	if (!is_power_of_2(crypt->sector_bytes))
		return error_set(error, ERROR_USAGE,
				 "--sector-size must be 512, 1024, 2048 or 4096");
	if (crypt->iv_large_sectors && units == 1)
		return error_set(error, ERROR_USAGE,
				 "--iv-large-sectors needs a --sector-size above 512");
	if (crypt->iv_offset_sectors % units)
		return error_set(
			error, ERROR_USAGE,
			"--skip counts units of 512 bytes, and must be a multiple of %" PRIu32
			" for this --sector-size",
			units);
	if (crypt->size_bytes % crypt->sector_bytes)
		return error_set(error, ERROR_USAGE,
				 "--device-size must be whole sectors: a multiple of %" PRIu32
				 " bytes",
				 crypt->sector_bytes);
	return 0;
}

static int read_settings(const struct layer *layer, struct settings *settings, struct error *error)
{
	const struct option_value *options = layer->options;
	const char *type = options[OPTION_TYPE].text;
	uint64_t key_bits = options[OPTION_KEY_SIZE].number;

	settings->key_bytes = key_bits / 8;
	settings->crypt = (struct crypt_layer_options){
		.cipher = options[OPTION_CIPHER].text,
		.sector_bytes = (uint32_t)max_u64(options[OPTION_SECTOR_SIZE].number, UNIT_BYTES),
		.offset_bytes = options[OPTION_OFFSET].number * UNIT_BYTES,
		.size_bytes = options[OPTION_DEVICE_SIZE].number,
		.iv_offset_sectors = options[OPTION_SKIP].number,
		.iv_large_sectors = option_given(options[OPTION_IV_LARGE_SECTORS]),
		.allow_discards = option_given(options[OPTION_ALLOW_DISCARDS]),
	};
	if (type && strcmp(type, "plain") != 0)
		return error_set(error, ERROR_USAGE, "--type %s contradicts --stack plain", type);
	if (!settings->crypt.cipher || !key_bits)
		return error_set(error, ERROR_USAGE,
				 "plain mode has no header, so it needs --cipher and --key-size: "
				 "cryptsetup's defaults are aes-xts-plain64 and 256, or "
				 "aes-cbc-essiv:sha256 and 256 before 2.7");
	if (key_bits % 8)
		return error_set(error, ERROR_USAGE, "--key-size is in bits: a multiple of 8");
	if (check_sectors(&settings->crypt, error) < 0)
		return -1;
	return sector_cipher_check(settings->crypt.cipher, settings->key_bytes, error);
}

/* Reads the settings, and fits the data to the device below. */
static int settle(const struct layer *layer, struct settings *settings, struct error *error)
{
	struct crypt_layer_options *crypt = &settings->crypt;
	const struct device *lower = layer->lower;
	uint64_t room_bytes;

	if (read_settings(layer, settings, error) < 0)
		return -1;
	if (!device_contains(lower, crypt->offset_bytes, crypt->sector_bytes))
		return error_set(error, ERROR_USAGE,
				 "%s has %" PRIu64
				 " bytes, which leaves no sector after byte %" PRIu64
				 "; check --offset, which counts units of 512 bytes",
				 lower->name, lower->size_bytes, crypt->offset_bytes);
	/* The kernel does not see the part of a unit that a file may end with. */
	room_bytes = round_down(lower->size_bytes - crypt->offset_bytes, UNIT_BYTES);
	if (crypt->size_bytes == 0)
		crypt->size_bytes = room_bytes;
	if (crypt->size_bytes > room_bytes)
		error_format(error, ERROR_USAGE,
			     "--device-size is too large: %s has only %" PRIu64
			     " bytes for the data",
			     lower->name, room_bytes);
	else if (crypt->size_bytes % crypt->sector_bytes)
		error_format(error, ERROR_USAGE,
			     "%s has %" PRIu64 " bytes for the data, which is not whole sectors "
			     "of %" PRIu32 "; check --sector-size, or give --device-size",
			     lower->name, crypt->size_bytes, crypt->sector_bytes);
	else
		return 0;
	crypt->size_bytes = round_down(room_bytes, crypt->sector_bytes);
	return layer_salvage_rest(layer, crypt->size_bytes, error);
}

static int mark_key(struct layer *layer, const struct secret *key, struct error *error)
{
	unsigned char digest[32];

	if (!layer->state)
		layer->state = malloc(sizeof(struct key_mark));
	if (!layer->state)
		return error_no_memory(error);
	if (libgcrypt_start(error) < 0)
		return -1;
	gcry_md_hash_buffer(GCRY_MD_SHA256, digest, key->bytes, key->length);
	memcpy(layer->state, digest, sizeof(struct key_mark));
	/* All of it could be the key of ESSIV. */
	explicit_bzero(digest, sizeof(digest));
	return 0;
}

static struct device *open_data(struct layer *layer, struct settings *settings, bool is_new,
				struct error *error)
{
	struct secret *key =
		layer->key ? layer->key : plain_key_read(layer, settings->key_bytes, is_new, error);

	if (key && mark_key(layer, key, error) < 0) {
		secret_free(key);
		key = layer->key = NULL;
	}
	return keyed_layer_open(layer, &settings->crypt, key, error);
}

static struct device *plain_open(struct layer *layer, struct error *error)
{
	struct settings settings;

	if (settle(layer, &settings, error) < 0)
		return NULL;
	return open_data(layer, &settings, false, error);
}

static int plain_describe(struct layer *layer, struct json_object *object, struct error *error)
{
	struct settings settings;
	const struct crypt_layer_options *crypt = &settings.crypt;

	if (settle(layer, &settings, error) < 0)
		return -1;
	if (!describe_text(object, "cipher", crypt->cipher) ||
	    !describe_number(object, "key_bits", 8 * settings.key_bytes) ||
	    !describe_number(object, "sector_bytes", crypt->sector_bytes) ||
	    !describe_number(object, "offset_bytes", crypt->offset_bytes) ||
	    !describe_number(object, "size_bytes", crypt->size_bytes) ||
	    !describe_number(object, "skip_sectors", crypt->iv_offset_sectors) ||
	    !describe_flag(object, "iv_large_sectors", crypt->iv_large_sectors))
		return error_no_memory(error);
	if (!option_given(layer->options[OPTION_KEY_FILE]) || layer->options[OPTION_KEY_FILE].key)
		return 0;
	/* It is kept in case the layer is opened next. */
	layer->key = plain_key_read(layer, settings.key_bytes, false, error);
	if (layer->key)
		engine_warn(layer->lower->engine,
			    "plain mode cannot tell whether the key is right");
	return layer->key ? 0 : -1;
}

/* What decides the bytes, however the options spell it and wherever the key came from. */
static int plain_identify(struct layer *layer, uint32_t *mark, struct error *error)
{
	struct settings settings;
	const struct crypt_layer_options *crypt = &settings.crypt;

	if (read_settings(layer, &settings, error) < 0)
		return -1;

	const uint64_t facts[] = {crypt->sector_bytes, crypt->offset_bytes,
				  crypt->iv_offset_sectors, crypt->iv_large_sectors};

	volume_identity_add(mark, facts, sizeof(facts));
	volume_identity_add(mark, crypt->cipher, strlen(crypt->cipher));
	volume_identity_add(mark, layer->state, sizeof(struct key_mark));
	return 0;
}

static int refuse_partial_sector(const struct settings *settings, struct error *error)
{
	return error_set(error, ERROR_USAGE,
			 "--size must be whole sectors: a multiple of %" PRIu32 " bytes",
			 settings->crypt.sector_bytes);
}

static int plain_measure(struct layer *layer, uint64_t *size_bytes, bool exact, struct error *error)
{
	struct settings settings;

	if (read_settings(layer, &settings, error) < 0)
		return -1;
	if (exact && *size_bytes % settings.crypt.sector_bytes)
		return refuse_partial_sector(&settings, error);
	*size_bytes =
		settings.crypt.offset_bytes + round_up(*size_bytes, settings.crypt.sector_bytes);
	return 0;
}

static struct device *plain_create(struct layer *layer, struct error *error)
{
	struct settings settings;

	return settle(layer, &settings, error) < 0 ? NULL
						   : open_data(layer, &settings, true, error);
}

static int plain_plan_growth(struct layer *layer, uint64_t *size_bytes, struct error *error)
{
	struct settings settings;
	const struct crypt_layer_options *crypt = &settings.crypt;

	if (settle(layer, &settings, error) < 0)
		return -1;
	if (*size_bytes == 0)
		return 0;
	if (*size_bytes < crypt->size_bytes)
		return volume_refuse_shrinking("--size", crypt->size_bytes, error);
	if (*size_bytes % crypt->sector_bytes)
		return refuse_partial_sector(&settings, error);
	if (*size_bytes > crypt->size_bytes && layer->options[OPTION_DEVICE_SIZE].number)
		return error_set(error, ERROR_USAGE,
				 "--device-size fixes the size; raise it, or leave it out");
	/* The part of a unit that the image may end with is no reason to shrink it. */
	*size_bytes =
		max_u64(*size_bytes + crypt->offset_bytes,
			layer->options[OPTION_DEVICE_SIZE].number ? 0 : layer->lower->size_bytes);
	return 0;
}

static void plain_release(struct layer *layer)
{
	free(layer->state);
}

static const struct layer_ops plain_ops = {
	.open = plain_open,
	.describe = plain_describe,
	.identify = plain_identify,
	.measure = plain_measure,
	.create = plain_create,
	.plan_growth = plain_plan_growth,
	.release = plain_release,
};

const struct layer_kind plain_kind = {.name = "plain", .user = USER_PLAIN, .ops = &plain_ops};
