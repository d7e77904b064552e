/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "volume/verity/settings.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <uuid.h>

#include "block/blocking.h"
#include "crypto/reed_solomon.h"
#include "util/hex.h"
#include "volume/builder.h"
#include "volume/store.h"

#define DEFAULT_FORMAT 1
#define DEFAULT_BLOCK_BYTES 4096
#define DEFAULT_HASH "sha256"
#define SECTOR_BYTES 512

static uint64_t number_or(const struct layer *layer, enum option_id id, uint64_t otherwise)
{
	return option_given(layer->options[id]) ? layer->options[id].number : otherwise;
}

static int check_whole_sectors(const struct layer *layer, enum option_id id, struct error *error)
{
	if (layer->options[id].number % SECTOR_BYTES)
		return error_set(error, ERROR_USAGE, "--%s must be a multiple of %d bytes",
				 option_specs[id].name, SECTOR_BYTES);
	return 0;
}

static int parse_salt(const char *text, struct verity_parameters *parameters, struct error *error)
{
	size_t digits = strlen(text);

	if (strcmp(text, "-") == 0)
		return 0;
	if (digits > 2 * sizeof(parameters->salt))
		return error_set(error, ERROR_USAGE, "--salt is too long; the limit is %zu bytes",
				 sizeof(parameters->salt));
	if (!hex_decode(text, digits, parameters->salt))
		return error_set(error, ERROR_USAGE,
				 "--salt must be pairs of hex digits, or - for none");
	parameters->salt_bytes = digits / 2;
	return 0;
}

int verity_parameters_from_options(const struct layer *layer, struct verity_parameters *parameters,
				   struct error *error)
{
	const struct option_value *options = layer->options;
	const char *uuid = options[OPTION_UUID].text;
	const char *hash =
		option_given(options[OPTION_HASH]) ? options[OPTION_HASH].text : DEFAULT_HASH;

	*parameters = (struct verity_parameters){
		.format = (uint32_t)number_or(layer, OPTION_FORMAT, DEFAULT_FORMAT),
		.data_block_bytes =
			(uint32_t)number_or(layer, OPTION_DATA_BLOCK_SIZE, DEFAULT_BLOCK_BYTES),
		.hash_block_bytes =
			(uint32_t)number_or(layer, OPTION_HASH_BLOCK_SIZE, DEFAULT_BLOCK_BYTES),
		.data_blocks = options[OPTION_DATA_BLOCKS].number,
		.has_superblock = !option_given(options[OPTION_NO_SUPERBLOCK]),
		.hash_offset_bytes = options[OPTION_HASH_OFFSET].number,
	};
	/* The kernel knows names in lower case only. One that is cut short here is none of them. */
	for (size_t i = 0; hash[i] && i < VERITY_HASH_NAME_BYTES; i++)
		parameters->hash[i] = (char)tolower((unsigned char)hash[i]);
	if (check_whole_sectors(layer, OPTION_HASH_OFFSET, error) < 0)
		return -1;
	if (uuid && uuid_parse(uuid, parameters->uuid) < 0)
		return error_set(error, ERROR_USAGE, "--uuid: '%s' is not a UUID", uuid);
	if (option_given(options[OPTION_SALT]))
		return parse_salt(options[OPTION_SALT].text, parameters, error);
	if (!parameters->has_superblock)
		return error_set(error, ERROR_USAGE,
				 "with --no-superblock nothing records the salt; give --salt HEX, "
				 "or --salt - for none");
	return 0;
}

/* Nothing vouches for a superblock, so an option is a way to insist on a value. */
static int check_agreement(const struct layer *layer, const struct verity_parameters *given,
			   const struct verity_parameters *stored, struct error *error)
{
	const struct {
		enum option_id id;
		bool agrees;
	} values[] = {
		{OPTION_FORMAT, given->format == stored->format},
		{OPTION_DATA_BLOCK_SIZE, given->data_block_bytes == stored->data_block_bytes},
		{OPTION_HASH_BLOCK_SIZE, given->hash_block_bytes == stored->hash_block_bytes},
		{OPTION_DATA_BLOCKS,
		 !given->data_blocks || given->data_blocks == stored->data_blocks},
		{OPTION_HASH, !strcasecmp(given->hash, stored->hash)},
		{OPTION_UUID, !uuid_compare(given->uuid, stored->uuid)},
		{OPTION_SALT, given->salt_bytes == stored->salt_bytes &&
				      !memcmp(given->salt, stored->salt, given->salt_bytes)},
	};

	for (size_t i = 0; i < ARRAY_LENGTH(values); i++) {
		if (option_given(layer->options[values[i].id]) && !values[i].agrees)
			return error_set(error, ERROR_DAMAGED,
					 "it disagrees with --%s; 'lamina info' without that "
					 "option shows it",
					 option_specs[values[i].id].name);
	}
	return 0;
}

static int read_superblock(const struct layer *layer, struct verity_image *image,
			   const struct verity_parameters *given, struct error *error)
{
	struct verity_parameters stored = *given;
	uint8_t superblock[VERITY_SUPERBLOCK_BYTES];

	if (!device_contains(image->hash, given->hash_offset_bytes, sizeof(superblock)))
		return error_set(error, ERROR_DAMAGED,
				 "the hash device is too small: %s has %" PRIu64
				 " bytes, and no room for a superblock at offset %" PRIu64,
				 image->hash->name, image->hash->size_bytes,
				 given->hash_offset_bytes);
	if (device_read(image->hash, given->hash_offset_bytes, superblock, sizeof(superblock),
			error) < 0)
		return -1;
	if (!verity_superblock_present(superblock))
		return error_set(error, ERROR_UNSUPPORTED,
				 "%s has no verity superblock at offset %" PRIu64
				 "; check --hash-device and --hash-offset, or give --no-superblock",
				 image->hash->name, given->hash_offset_bytes);
	if (verity_superblock_decode(superblock, &stored, error) < 0 ||
	    verity_geometry_init(&image->geometry, &stored, ERROR_DAMAGED, error) < 0 ||
	    check_agreement(layer, given, &stored, error) < 0)
		return error_prefix(error, "the verity superblock of %s", image->hash->name);
	return 0;
}

struct verity_window verity_window_of(const struct layer *layer)
{
	const struct stack *stack = &layer->volume->stack;
	struct verity_window window = {0};

	for (unsigned i = 0; i < stack->count; i++) {
		const struct layer *below = &stack->layers[i];

		/* A table's line is in no stack, and is opened before any of it. */
		if (!below->lower)
			break;
		window.end_bytes = window.start_bytes + below->lower->size_bytes;
		window.is_plain = below == layer;
		if (!below->kind->is_range)
			break;
		window.start_bytes += below->range_start_bytes;
	}
	return window;
}

uint64_t verity_offset_below(const struct layer *layer, enum option_id device_id,
			     enum option_id offset_id)
{
	const struct verity_window window = verity_window_of(layer);
	const uint64_t offset_bytes = layer->options[offset_id].number;

	if (device_id == OPTION_HASH_DEVICE && !option_given(layer->options[device_id]))
		return offset_bytes;
	if (!window.is_plain || !verity_names_image(layer, device_id))
		return UINT64_MAX;
	/* The image itself may yet grow to take it. */
	if (layer->lower == layer->volume->store)
		return offset_bytes;
	return offset_bytes >= window.start_bytes && offset_bytes < window.end_bytes
		       ? offset_bytes - window.start_bytes
		       : UINT64_MAX;
}

uint64_t verity_data_limit_bytes(const struct layer *layer)
{
	uint64_t hash_bytes = verity_offset_below(layer, OPTION_HASH_DEVICE, OPTION_HASH_OFFSET);
	uint64_t fec_bytes = verity_offset_below(layer, OPTION_FEC_DEVICE, OPTION_FEC_OFFSET);

	return min_u64(hash_bytes ? hash_bytes : UINT64_MAX, fec_bytes ? fec_bytes : UINT64_MAX);
}

uint64_t verity_fec_offset_by_tree(const struct layer *layer)
{
	const char *hash_name = layer->options[OPTION_HASH_DEVICE].text;

	if (!hash_name)
		return verity_offset_below(layer, OPTION_FEC_DEVICE, OPTION_FEC_OFFSET);
	return verity_same_file(hash_name, layer->options[OPTION_FEC_DEVICE].text)
		       ? layer->options[OPTION_FEC_OFFSET].number
		       : UINT64_MAX;
}

int verity_read_geometry(const struct layer *layer, struct verity_image *image, struct error *error)
{
	struct verity_parameters parameters;
	uint64_t data_bytes = min_u64(image->data->size_bytes, verity_data_limit_bytes(layer));

	if (verity_parameters_from_options(layer, &parameters, error) < 0)
		return -1;
	if (parameters.has_superblock)
		return read_superblock(layer, image, &parameters, error);
	if (!parameters.data_blocks)
		parameters.data_blocks = max_u64(1, data_bytes / parameters.data_block_bytes);
	return verity_geometry_init(&image->geometry, &parameters, ERROR_USAGE, error);
}

int verity_fec_from_options(const struct layer *layer, const struct verity_geometry *geometry,
			    struct verity_fec *fec, struct error *error)
{
	const struct verity_parameters *parameters = &geometry->parameters;
	const struct option_value *options = layer->options;

	if (!option_given(options[OPTION_FEC_DEVICE]))
		return 0;
	if (parameters->data_block_bytes != parameters->hash_block_bytes)
		return error_set(error, ERROR_USAGE,
				 "FEC needs data and hash blocks of one size, not %" PRIu32
				 " and %" PRIu32,
				 parameters->data_block_bytes, parameters->hash_block_bytes);
	fec->offset_bytes = options[OPTION_FEC_OFFSET].number;
	fec->roots = (unsigned)number_or(layer, OPTION_FEC_ROOTS, RS_ROOTS_MIN);
	return check_whole_sectors(layer, OPTION_FEC_OFFSET, error);
}

bool verity_lacks_fec_device(const struct layer *layer)
{
	const struct option_value *options = layer->options;

	return !option_given(options[OPTION_FEC_DEVICE]) &&
	       (option_given(options[OPTION_FEC_OFFSET]) ||
		option_given(options[OPTION_FEC_ROOTS]));
}

int verity_check_data_size(const struct verity_geometry *geometry, const struct device *data,
			   struct error *error)
{
	if (data->size_bytes < geometry->data_bytes)
		return error_set(error, ERROR_DAMAGED,
				 "the data device is too small: %s has %" PRIu64
				 " bytes, and the tree covers %" PRIu64,
				 data->name, data->size_bytes, geometry->data_bytes);
	return 0;
}

bool verity_same_file(const char *a, const char *b)
{
	return a && b && store_same_name(a, b);
}

bool verity_names_image(const struct layer *layer, enum option_id id)
{
	return verity_same_file(layer->options[id].text, layer->request->image);
}
