/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * BitLocker. One crypt line covers the whole input, and a table picks each range from that line,
 * from the input itself, or from zeros. The layer's state is its metadata.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <uuid.h>

#include "block/blocking.h"
#include "crypto/sector_cipher.h"
#include "format/bitlk/boot.h"
#include "format/bitlk/layout.h"
#include "format/bitlk/secrets.h"
#include "format/bitlk/unlock.h"
#include "format/keyed.h"
#include "target/blank.h"
#include "target/check.h"
#include "target/reserved.h"
#include "util/bytes.h"
#include "util/describe.h"

#define SAMPLE_BYTES MIB
#define SAMPLE_ZEROS 96 /* In 512 bytes. Noise has about 2. */

/* Lasts while the layer is being opened. */
struct bitlk_opening {
	struct layer *layer;
	const struct bitlk_metadata *metadata;
	struct sector_cipher *cipher; /* Made on first use. */
};

static const struct option_spec bitlk_options[] = {FOREIGN_OPTIONS("bitlk"), {0}};

static const struct bitlk_metadata *load_metadata(struct layer *layer, struct error *error)
{
	struct bitlk_metadata *metadata = layer->state;

	if (metadata)
		return metadata;
	metadata = bitlk_read_metadata(layer->lower, &layer->graph->arena, error);
	if (!metadata) {
		error_format_prefix(error, "%s", layer->lower->name);
		return NULL;
	}
	/* A check has findings for these. */
	for (unsigned i = 0; layer->setup->action != ACTION_CHECK && i < BITLK_COPIES; i++) {
		if (metadata->is_damaged[i])
			engine_warn(
				layer->lower->engine,
				"%s: copy %u of the BitLocker metadata is damaged; using another",
				layer->lower->name, i + 1);
	}
	if ((bitlk_is_whole(metadata) && metadata->encrypted_bytes < layer->lower->size_bytes) ||
	    metadata->encrypted_bytes > layer->lower->size_bytes)
		engine_warn(layer->lower->engine,
			    "%s has %" PRIu64 " bytes, but BitLocker has encrypted %" PRIu64,
			    layer->lower->name, layer->lower->size_bytes,
			    metadata->encrypted_bytes);
	return layer->state = metadata;
}

static uint64_t volume_bytes(const struct layer *layer, const struct bitlk_metadata *metadata)
{
	return round_down(layer->lower->size_bytes, metadata->sector_bytes);
}

static int unlock(struct layer *layer, const struct bitlk_metadata *metadata, struct error *error)
{
	if (layer->key)
		return 0;
	if (!metadata->cipher)
		return error_set(error, ERROR_DAMAGED,
				 "BitLocker calls it decrypted, but has marked parts as encrypted");
	return keyed_keep(layer,
			  layer_has(layer, "volume-key-file")
				  ? layer_read_key(layer, "volume-key-file",
						   metadata->cipher->key_bytes, error)
				  : bitlk_unlock(layer, metadata, error),
			  error);
}

static struct sector_cipher *get_cipher(void *context, struct error *error)
{
	struct bitlk_opening *opening = context;
	const struct bitlk_metadata *metadata = opening->metadata;

	if (!opening->cipher && unlock(opening->layer, metadata, error) == 0)
		opening->cipher = sector_cipher_new(
			&(struct sector_cipher_spec){metadata->cipher->name, opening->layer->key,
						     metadata->sector_bytes,
						     .iv_large_sectors = true, .contexts = 1},
			error);
	return opening->cipher;
}

static int lay_out(struct bitlk_opening *opening, struct bitlk_runs *volume, struct error *error)
{
	struct bitlk_survey_options options = {.get_cipher = get_cipher, opening};
	struct device *lower = opening->layer->lower;
	const struct hooks *hooks = &opening->layer->setup->hooks;
	struct error cause;

	if (bitlk_lay_out(lower, opening->metadata, &options, volume, error) == 0)
		return 0;
	cause = *error;
	volume->count = 0;
	options.guesses = true;
	/* No key is asked for only to word a refusal. */
	if (!hooks->damaged)
		options.get_cipher = NULL;
	if (cause.kind != ERROR_DAMAGED ||
	    bitlk_lay_out(lower, opening->metadata, &options, volume, error) < 0)
		return -1;
	error_format(error, cause.kind, "%s; %s at each doubtful sector, so some may be noise",
		     cause.message,
		     hooks->damaged ? "guessing" : "'lamina read --salvage' guesses");
	if (!hooks->damaged)
		return -1;
	hooks->damaged(hooks->damage_context, error->message);
	return 0;
}

static bool has_order(const uint8_t *sample, size_t bytes)
{
	unsigned zeros = 0;

	for (size_t i = 0; i < bytes && zeros < SAMPLE_ZEROS; i++)
		zeros = (i % SECTOR_BYTES ? zeros : 0) + (sample[i] == 0);
	return zeros == SAMPLE_ZEROS;
}

/* The metadata has no digest of the volume key. But a wrong one turns boot sectors into noise. */
static int check_volume_key(struct bitlk_opening *opening, const struct bitlk_run *run,
			    struct error *error)
{
	const struct layer *layer = opening->layer;
	const size_t bytes = min_u64(run->end_bytes - run->start_bytes, SAMPLE_BYTES);
	struct sector_cipher *cipher = get_cipher(opening, error);
	uint8_t *sample = cipher ? layer_allocate(layer, bytes, error) : NULL;
	bool is_right;

	if (!sample || device_read(layer->lower, run->start_bytes, sample, bytes, error) < 0)
		return -1;
	sector_cipher_decrypt(cipher, 0, run->start_bytes / SECTOR_BYTES, sample, sample, bytes);
	is_right = has_order(sample, bytes);
	explicit_bzero(sample, bytes);
	if (is_right)
		return 0;
	return error_set(error, ERROR_DENIED,
			 "the volume key gives only noise, so it seems wrong; --volume-key-file "
			 "takes its %zu raw bytes, and --force skips this test",
			 layer->key->length);
}

/* The run is the volume's first that is encrypted. */
static struct node *add_crypt(struct bitlk_opening *opening, const struct bitlk_run *run,
			      struct error *error)
{
	struct layer *layer = opening->layer;
	const struct bitlk_metadata *metadata = opening->metadata;
	struct keyed_range range = {{.iv_large_sectors = metadata->sector_bytes > SECTOR_BYTES},
				    metadata->sector_bytes,
				    .size_bytes = volume_bytes(layer, metadata)};

	if (layer->skips_key && !layer->key && metadata->cipher &&
	    keyed_keep(layer, secret_new(metadata->cipher->key_bytes, error), error) < 0)
		return NULL;
	if (unlock(layer, metadata, error) < 0 ||
	    (layer_has(layer, "volume-key-file") && !layer->skips_key &&
	     !setup_is_forced(layer->setup) && check_volume_key(opening, run, error) < 0))
		return NULL;
	range.crypt.cipher = metadata->cipher->name;
	return keyed_add_line(layer, &range, error);
}

static struct node *add_boot(const struct bitlk_opening *opening, struct error *error)
{
	const struct bitlk_metadata *metadata = opening->metadata;
	struct node *node;

	if (opening->layer->setup->action == ACTION_TABLE) {
		error_format(error, ERROR_UNSUPPORTED,
			     "no table can describe the BitLocker of Windows Vista, whose boot "
			     "sector has to be rebuilt");
		return NULL;
	}
	node = graph_add_line(opening->layer->graph, &bitlk_boot_target, metadata->sector_bytes, 0,
			      error);
	if (node)
		memcpy(node->line.parameters, metadata->vista_boot_sector, metadata->sector_bytes);
	return node;
}

/* Its first three fields are little-endian. */
static const char *print_guid(const uint8_t *guid, char text[UUID_STR_LEN])
{
	uuid_t uuid;

	memcpy(uuid, guid, sizeof(uuid));
	put_be16(put_be16(put_be32(uuid, get_le32(guid)), get_le16(guid + 4)), get_le16(guid + 6));
	uuid_unparse_lower(uuid, text);
	return text;
}

static struct node *add_table(struct bitlk_opening *opening, const struct bitlk_runs *volume,
			      struct error *error)
{
	const struct layer *layer = opening->layer;
	const struct bitlk_metadata *metadata = opening->metadata;
	struct graph *graph = layer->graph;
	struct node *table = graph_add_table(graph, (unsigned)volume->count, error);
	const struct target *hidden = layer_guards_writes(layer) && bitlk_is_whole(metadata)
					      ? &reserved_target
					      : &zero_target;
	struct node *crypt = NULL;
	char guid[UUID_STR_LEN];

	if (!table)
		return NULL;
	for (size_t i = 0; i < volume->count; i++) {
		const struct bitlk_run *run = &volume->runs[i];
		const uint64_t bytes = run->end_bytes - run->start_bytes;
		struct node *source = layer->input, *line;

		if (run->kind == BITLK_RUN_ENCRYPTED)
			source = crypt = crypt ? crypt : add_crypt(opening, run, error);
		if (!source)
			return NULL;
		if (run->kind == BITLK_RUN_BOOT)
			line = add_boot(opening, error);
		else if (run->kind == BITLK_RUN_HIDDEN)
			line = graph_add_line(graph, hidden, bytes, 0, error);
		else
			line = graph_add_linear(graph, source, run->start_bytes, bytes, error);
		if (!line)
			return NULL;
		node_append(table, line);
	}
	if (!bitlk_is_whole(metadata))
		table->unwritable = "BitLocker has encrypted only parts of it";
	else if (metadata->is_vista)
		table->unwritable = "Lamina only reads the BitLocker of Windows Vista";
	table->name = layer->lower->name;
	table->identity = table->table_name =
		arena_print(&graph->arena, error, "bitlk-%s", print_guid(metadata->guid, guid));
	return table->identity ? table : NULL;
}

static struct node *bitlk_open(struct layer *layer, struct error *error)
{
	struct bitlk_opening opening = {layer, .metadata = load_metadata(layer, error)};
	struct bitlk_runs volume = {0};
	struct node *table = NULL;

	if (!opening.metadata)
		return NULL;
	if (lay_out(&opening, &volume, error) == 0)
		table = add_table(&opening, &volume, error);
	sector_cipher_free(opening.cipher);
	free(volume.runs);
	if (!table)
		error_format_prefix(error, "%s", layer->lower->name);
	return table;
}

static bool describe_protectors(const struct bitlk_metadata *metadata, struct json_object *object)
{
	struct json_object *list = describe_array(object, "protectors");
	char guid[UUID_STR_LEN];

	for (unsigned i = 0; list && i < metadata->protector_count; i++) {
		const struct bitlk_protector *protector = &metadata->protectors[i];
		struct json_object *item = describe_item(list);

		if (!item ||
		    !describe_text(item, "type", bitlk_protection_name(protector->protection)) ||
		    !describe_text(item, "uuid", print_guid(protector->guid, guid)))
			return false;
	}
	return list != NULL;
}

/* A key that is given is tried. */
static int bitlk_describe(struct layer *layer, struct json_object *object, struct error *error)
{
	const struct bitlk_metadata *metadata = load_metadata(layer, error);
	const char *description =
		metadata ? bitlk_decode_text(metadata->description, &layer->graph->arena, error)
			 : NULL;
	const struct bitlk_cipher *cipher;
	char guid[UUID_STR_LEN];

	if (!description)
		return -1;
	cipher = metadata->cipher;
	if (!describe_text(object, "uuid", print_guid(metadata->guid, guid)) ||
	    !describe_if_set(object, "description", description) ||
	    !describe_text(object, "cipher", cipher ? cipher->name : NULL) ||
	    !describe_number(object, "key_bits", cipher ? 8 * cipher->key_bytes : 0) ||
	    !describe_number(object, "sector_bytes", metadata->sector_bytes) ||
	    !describe_number(object, "size_bytes", volume_bytes(layer, metadata)) ||
	    !describe_flag(object, "to_go", metadata->is_to_go) ||
	    !describe_flag(object, "fully_encrypted", bitlk_is_whole(metadata)) ||
	    !describe_protectors(metadata, object))
		return error_no_memory(error);
	return key_is_given(&layer->options) && !bitlk_open(layer, error) ? -1 : 0;
}

static int bitlk_check(struct layer *layer, struct check *check, struct error *error)
{
	const struct bitlk_metadata *metadata = load_metadata(layer, error);
	struct bitlk_runs volume = {0};
	int status;

	if (!metadata)
		return -1;
	for (size_t i = 0; i < BITLK_COPIES; i++) {
		if (metadata->is_damaged[i])
			check_report(check, &(struct finding){
						    "header", "a copy of the metadata is damaged",
						    layer->lower, metadata->copy_offsets[i],
						    metadata->copy_bytes, .repairable = true});
	}
	status = bitlk_lay_out(layer->lower, metadata, &(struct bitlk_survey_options){0}, &volume,
			       error);
	free(volume.runs);
	return status < 0 ? error_prefix(error, "%s", layer->lower->name) : 0;
}

const struct format bitlk_format = {
	.name = "bitlk",
	.options = bitlk_options,
	.types = (const char *const[]){"bitlk", "bitlocker", NULL},
	.signatures = (const char *const[]){"BitLocker", NULL},
	.signature_title = "BitLocker header",
	.open = bitlk_open,
	.describe = bitlk_describe,
	.check = bitlk_check,
};
