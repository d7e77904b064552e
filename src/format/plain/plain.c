/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Plain mode: dm-crypt with no header, so the options say everything. */
#include <inttypes.h>
#include <string.h>

#include "crypto/libgcrypt.h"
#include "crypto/sector_cipher.h"
#include "format/keyed.h"
#include "format/plain/key.h"
#include "format/probe/refuse.h"
#include "util/bytes.h"
#include "util/describe.h"

/* clang-format off */
static const struct option_spec options[] = {
	PASSPHRASE_OPTIONS,
	ALLOW_DISCARDS_OPTION,
	{"type", "TYPE", OPTION_IS_TEXT, FOR_ALL, .help = "plain"},
	{"cipher", "CIPHER", OPTION_IS_TEXT, FOR_ALL, .help = "the data's cipher"},
	{"key-size", "BITS", OPTION_IS_NUMBER, FOR_ALL, "the key's size", .minimum = 8, 4096,
	 .may_be_spare = true},
	{"hash", "HASH", OPTION_IS_TEXT, FOR_ALL, .help = "what makes a key of a typed passphrase"},
	{"sector-size", "BYTES", OPTION_IS_NUMBER, FOR_ALL,
	 "512 (default), 1024, 2048 or 4096", .minimum = 512, 4096},
	{"offset", "SECTORS", OPTION_IS_NUMBER, FOR_ALL,
	 "where the data starts, in units of 512 bytes", .maximum = OFFSET_MAX_SECTORS},
	{"skip", "SECTORS", OPTION_IS_NUMBER, FOR_ALL, .help = "the first sector's number for the IV"},
	{"device-size", "BYTES", OPTION_IS_BYTES, FOR_OPENING,
	 .help = "use only this much of the data"},
	{"iv-large-sectors", NULL, OPTION_IS_FLAG, FOR_ALL,
	 .help = "IVs count whole sectors, not units of 512 bytes"},
	{0},
};
/* clang-format on */

struct settings {
	struct keyed_range range; /* Its size is 0 until it is fitted, unless it was given. */
	size_t key_bytes;
};

static int check_sectors(const struct keyed_range *range, struct error *error)
{
	uint32_t units = range->sector_bytes / SECTOR_BYTES;

	if (!is_power_of_2(range->sector_bytes))
		return error_set(error, ERROR_USAGE,
				 "--sector-size must be 512, 1024, 2048 or 4096");
	if (range->crypt.iv_large_sectors && units == 1)
		return error_set(error, ERROR_USAGE,
				 "--iv-large-sectors needs a --sector-size above 512");
	if (range->crypt.iv_offset_sectors % units)
		return error_set(
			error, ERROR_USAGE,
			"--skip counts units of 512 bytes, and must be a multiple of %" PRIu32
			" for this --sector-size",
			units);
	if (range->size_bytes % range->sector_bytes)
		return error_set(error, ERROR_USAGE,
				 "--device-size must be whole sectors: a multiple of %" PRIu32
				 " bytes",
				 range->sector_bytes);
	return 0;
}

static int read_settings(const struct layer *layer, struct settings *settings, struct error *error)
{
	const char *type = layer_option(layer, "type").text;
	uint64_t key_bits = layer_option(layer, "key-size").number;

	settings->key_bytes = key_bits / 8;
	settings->range = (struct keyed_range){
		.crypt = {.cipher = layer_option(layer, "cipher").text,
			  .iv_offset_sectors = layer_option(layer, "skip").number,
			  .iv_large_sectors = layer_has(layer, "iv-large-sectors")},
		.sector_bytes =
			(uint32_t)option_number_or(&layer->options, "sector-size", SECTOR_BYTES),
		.offset_bytes = layer_option(layer, "offset").number * SECTOR_BYTES,
		.size_bytes = layer_option(layer, "device-size").number,
	};
	if (type && strcmp(type, "plain") != 0)
		return error_set(error, ERROR_USAGE, "--type %s contradicts --stack plain", type);
	if (!settings->range.crypt.cipher || !key_bits)
		return error_set(error, ERROR_USAGE,
				 "plain mode has no header, so it needs --cipher and --key-size: "
				 "cryptsetup's defaults are aes-xts-plain64 and 256, or "
				 "aes-cbc-essiv:sha256 and 256 before 2.7");
	if (key_bits % 8)
		return error_set(error, ERROR_USAGE, "--key-size is in bits: a multiple of 8");
	if (check_sectors(&settings->range, error) < 0)
		return -1;
	return sector_cipher_check(settings->range.crypt.cipher, settings->key_bytes, error);
}

/* Reads the settings, and fits the data to the device below. */
static int settle(const struct layer *layer, struct settings *settings, struct error *error)
{
	struct keyed_range *range = &settings->range;
	const uint64_t input_bytes = layer->input->line.size_bytes;
	const char *name = node_name(layer->input);
	uint64_t room_bytes;

	if (read_settings(layer, settings, error) < 0)
		return -1;
	if (range->offset_bytes + range->sector_bytes > input_bytes)
		return error_set(error, ERROR_USAGE,
				 "%s has %" PRIu64
				 " bytes, which leaves no sector after byte %" PRIu64
				 "; check --offset, which counts units of 512 bytes",
				 name, input_bytes, range->offset_bytes);
	/* The kernel does not see the part of a unit that a file may end with. */
	room_bytes = round_down(input_bytes - range->offset_bytes, SECTOR_BYTES);
	if (range->size_bytes == 0)
		range->size_bytes = room_bytes;
	if (range->size_bytes > room_bytes)
		error_format(error, ERROR_USAGE,
			     "--device-size is too large: %s has only %" PRIu64
			     " bytes for the data",
			     name, room_bytes);
	else if (range->size_bytes % range->sector_bytes)
		error_format(error, ERROR_USAGE,
			     "%s has %" PRIu64 " bytes for the data, which is not whole sectors "
			     "of %" PRIu32 "; check --sector-size, or give --device-size",
			     name, range->size_bytes, range->sector_bytes);
	else
		return 0;
	range->size_bytes = round_down(room_bytes, range->sector_bytes);
	return hooks_salvage_start(&layer->setup->hooks, range->size_bytes, error);
}

/* What decides the bytes, however the options spell it and wherever the key came from. */
static int identify(struct layer *layer, const struct keyed_range *range, struct node *node,
		    struct error *error)
{
	unsigned char digest[32];

	if (libgcrypt_start(error) < 0)
		return -1;
	/* Four bytes tell a mistyped passphrase. All of it could be the key of ESSIV. */
	gcry_md_hash_buffer(GCRY_MD_SHA256, digest, layer->key->bytes, layer->key->length);
	node->identity = arena_print(
		&layer->graph->arena, error, "%s %" PRIu32 " %" PRIu64 " %" PRIu64 " %d %" PRIu32,
		range->crypt.cipher, range->sector_bytes, range->offset_bytes,
		range->crypt.iv_offset_sectors, range->crypt.iv_large_sectors, get_le32(digest));
	explicit_bzero(digest, sizeof(digest));
	return node->identity ? 0 : -1;
}

static struct node *add_line(struct layer *layer, const struct settings *settings, bool is_new,
			     struct error *error)
{
	struct node *node;

	if (!layer->key &&
	    keyed_keep(layer,
		       layer->skips_key ? secret_new(settings->key_bytes, error)
					: plain_key_read(layer, settings->key_bytes, is_new, error),
		       error) < 0)
		return NULL;
	node = keyed_add_line(layer, &settings->range, error);
	return node && identify(layer, &settings->range, node, error) == 0 ? node : NULL;
}

static struct node *plain_open(struct layer *layer, struct error *error)
{
	struct settings settings;

	if (settle(layer, &settings, error) < 0 ||
	    (layer_guards_writes(layer) &&
	     refuse_overwriting(layer->lower, settings.range.offset_bytes, UINT64_MAX, error) < 0))
		return NULL;
	return add_line(layer, &settings, false, error);
}

static int plain_describe(struct layer *layer, struct json_object *object, struct error *error)
{
	struct settings settings;
	const struct keyed_range *range = &settings.range;

	if (settle(layer, &settings, error) < 0)
		return -1;
	if (!describe_text(object, "cipher", range->crypt.cipher) ||
	    !describe_number(object, "key_bits", 8 * settings.key_bytes) ||
	    !describe_number(object, "sector_bytes", range->sector_bytes) ||
	    !describe_number(object, "offset_bytes", range->offset_bytes) ||
	    !describe_number(object, "size_bytes", range->size_bytes) ||
	    !describe_number(object, "skip_sectors", range->crypt.iv_offset_sectors) ||
	    !describe_flag(object, "iv_large_sectors", range->crypt.iv_large_sectors))
		return error_no_memory(error);
	if (!key_is_given(&layer->options))
		return 0;
	if (keyed_keep(layer, plain_key_read(layer, settings.key_bytes, false, error), error) < 0)
		return -1;
	engine_warn(layer->lower->engine, "plain mode cannot tell whether the key is right");
	return 0;
}

static int plain_measure(struct layer *layer, struct demand *demand, struct error *error)
{
	struct settings settings;

	return read_settings(layer, &settings, error) < 0
		       ? -1
		       : keyed_measure(&settings.range, demand, error);
}

static struct node *plain_create(struct layer *layer, const struct demand *demand,
				 struct error *error)
{
	struct settings settings;

	return settle(layer, &settings, error) < 0 ? NULL : add_line(layer, &settings, true, error);
}

static int plain_plan_growth(struct layer *layer, uint64_t *size_bytes, struct error *error)
{
	struct settings settings;

	if (settle(layer, &settings, error) < 0)
		return -1;
	return keyed_plan_growth(layer, &settings.range,
				 layer_option(layer, "device-size").number
					 ? "--device-size fixes the size; raise it, or leave it out"
					 : NULL,
				 size_bytes, error);
}

const struct format plain_format = {
	.name = "plain",
	.options = options,
	.types = (const char *const[]){"plain", NULL},
	.open = plain_open,
	.describe = plain_describe,
	.maker = &(const struct format_maker){.measure = plain_measure, .create = plain_create},
	.grower = &(const struct format_grower){.plan = plain_plan_growth},
};
