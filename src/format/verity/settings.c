/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/verity/settings.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <uuid.h>

#include "block/blocking.h"
#include "crypto/reed_solomon.h"
#include "format/partition/partition.h"
#include "graph/walk.h"
#include "store/store.h"
#include "util/hex.h"

#define DEFAULT_FORMAT 1
#define DEFAULT_BLOCK_BYTES 4096
#define DEFAULT_HASH "sha256"

static int check_whole_sectors(const struct layer *layer, const char *id, struct error *error)
{
	if (layer_option(layer, id).number % SECTOR_BYTES)
		return error_set(error, ERROR_USAGE, "--%s must be a multiple of %d bytes", id,
				 SECTOR_BYTES);
	return 0;
}

static int check_one_place(const struct layer *layer, struct error *error)
{
	static const char *const rivals[][2] = {{"hash-device", "hash-partition"},
						{"fec-device", "fec-partition"},
						{"root-hash-signature", "signature-partition"}};

	for (size_t i = 0; i < ARRAY_LENGTH(rivals); i++) {
		if (layer_has(layer, rivals[i][0]) && layer_has(layer, rivals[i][1]))
			return error_set(error, ERROR_USAGE, "give either --%s or --%s, not both",
					 rivals[i][0], rivals[i][1]);
	}
	return 0;
}

int verity_parse_salt(const char *text, struct verity_parameters *parameters, struct error *error)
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
	const char *uuid = layer_option(layer, "uuid").text;
	const char *hash =
		layer_has(layer, "hash") ? layer_option(layer, "hash").text : DEFAULT_HASH;

	*parameters = (struct verity_parameters){
		.format = (uint32_t)option_number_or(&layer->options, "format", DEFAULT_FORMAT),
		.data_block_bytes = (uint32_t)option_number_or(&layer->options, "data-block-size",
							       DEFAULT_BLOCK_BYTES),
		.hash_block_bytes = (uint32_t)option_number_or(&layer->options, "hash-block-size",
							       DEFAULT_BLOCK_BYTES),
		.data_blocks = layer_option(layer, "data-blocks").number,
		.has_superblock = !layer_has(layer, "no-superblock"),
		.hash_offset_bytes = layer_option(layer, "hash-offset").number,
	};
	/* The kernel knows names in lower case only. One that is cut short here is none of them. */
	for (size_t i = 0; hash[i] && i < VERITY_HASH_NAME_BYTES; i++)
		parameters->hash[i] = (char)tolower((unsigned char)hash[i]);
	if (check_one_place(layer, error) < 0 ||
	    check_whole_sectors(layer, "hash-offset", error) < 0)
		return -1;
	if (uuid && uuid_parse(uuid, parameters->uuid) < 0)
		return error_set(error, ERROR_USAGE, "--uuid: '%s' is not a UUID", uuid);
	if (layer_has(layer, "salt"))
		return verity_parse_salt(layer_option(layer, "salt").text, parameters, error);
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
		const char *id;
		bool agrees;
	} values[] = {
		{"format", given->format == stored->format},
		{"data-block-size", given->data_block_bytes == stored->data_block_bytes},
		{"hash-block-size", given->hash_block_bytes == stored->hash_block_bytes},
		{"data-blocks", !given->data_blocks || given->data_blocks == stored->data_blocks},
		{"hash", !strcasecmp(given->hash, stored->hash)},
		{"uuid", !uuid_compare(given->uuid, stored->uuid)},
		{"salt", given->salt_bytes == stored->salt_bytes &&
				 !memcmp(given->salt, stored->salt, given->salt_bytes)},
	};

	for (size_t i = 0; i < ARRAY_LENGTH(values); i++) {
		if (layer_has(layer, values[i].id) && !values[i].agrees)
			return error_set(error, ERROR_DAMAGED,
					 "it disagrees with --%s; 'lamina info' without that "
					 "option shows it",
					 values[i].id);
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
				 "; check --hash-device or --hash-partition, and --hash-offset, or "
				 "give --no-superblock",
				 image->hash->name, given->hash_offset_bytes);
	if (verity_superblock_decode(superblock, &stored, error) < 0 ||
	    verity_geometry_init(&image->geometry, &stored, ERROR_DAMAGED, error) < 0 ||
	    check_agreement(layer, given, &stored, error) < 0)
		return error_prefix(error, "the verity superblock of %s", image->hash->name);
	return 0;
}

struct verity_window verity_window_of(const struct layer *layer)
{
	struct verity_window window = {layer->input, 0, layer->input->line.size_bytes, true};

	for (;;) {
		uint64_t shift_bytes = 0;

		window.image = node_locate(window.image, &shift_bytes);
		window.start_bytes += shift_bytes;
		window.end_bytes += shift_bytes;
		if (window.image->kind != NODE_LINE || !window.image->line.inputs->node)
			return window;
		window.image = window.image->line.inputs->node;
		window = (struct verity_window){window.image, 0, window.image->line.size_bytes,
						false};
	}
}

/*
 * Where an offset in the file that an option names is on the device below the layer, or UINT64_MAX
 * if it is not on that device.
 */
static uint64_t offset_below(const struct layer *layer, const char *device_id,
			     const char *offset_id)
{
	const struct verity_window window = verity_window_of(layer);
	const uint64_t offset_bytes = layer_option(layer, offset_id).number;

	if (strcmp(device_id, "hash-device") == 0 && !layer_has(layer, device_id))
		return layer_has(layer, "hash-partition") ? UINT64_MAX : offset_bytes;
	if (!window.is_plain || !verity_names_image(layer, device_id))
		return UINT64_MAX;
	/* The image itself may yet grow to take it. */
	if (layer->input == window.image)
		return offset_bytes;
	return offset_bytes >= window.start_bytes && offset_bytes < window.end_bytes
		       ? offset_bytes - window.start_bytes
		       : UINT64_MAX;
}

uint64_t verity_data_limit_bytes(const struct layer *layer)
{
	uint64_t hash_bytes = offset_below(layer, "hash-device", "hash-offset");
	uint64_t fec_bytes = offset_below(layer, "fec-device", "fec-offset");

	return min_u64(hash_bytes ? hash_bytes : UINT64_MAX, fec_bytes ? fec_bytes : UINT64_MAX);
}

/* Whether two names, each of which may be NULL, are alike or for one existing file. */
static bool same_file(const char *a, const char *b)
{
	return a && b && store_same_name(a, b);
}

uint64_t verity_fec_offset_by_tree(const struct layer *layer, const struct node *tree_partition)
{
	const char *hash_name = layer_option(layer, "hash-device").text;

	if (tree_partition)
		return layer_option(layer, "fec-partition").number ==
				       tree_partition->partition->entry->number
			       ? layer_option(layer, "fec-offset").number
			       : UINT64_MAX;
	if (!hash_name)
		return offset_below(layer, "fec-device", "fec-offset");
	return same_file(hash_name, layer_option(layer, "fec-device").text)
		       ? layer_option(layer, "fec-offset").number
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

	if (!verity_has_fec(layer))
		return 0;
	if (parameters->data_block_bytes != parameters->hash_block_bytes)
		return error_set(error, ERROR_USAGE,
				 "FEC needs data and hash blocks of one size, not %" PRIu32
				 " and %" PRIu32,
				 parameters->data_block_bytes, parameters->hash_block_bytes);
	fec->offset_bytes = layer_option(layer, "fec-offset").number;
	fec->roots = (unsigned)option_number_or(&layer->options, "fec-roots", RS_ROOTS_MIN);
	return check_whole_sectors(layer, "fec-offset", error);
}

bool verity_lacks_fec_device(const struct layer *layer)
{
	return !verity_has_fec(layer) &&
	       (layer_has(layer, "fec-offset") || layer_has(layer, "fec-roots"));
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

bool verity_names_image(const struct layer *layer, const char *id)
{
	return same_file(layer_option(layer, id).text, layer->setup->images[0]);
}
