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

static int lay_out(struct layer *layer, const struct bitlk_metadata *metadata,
		   struct bitlk_runs *volume, struct error *error)
{
	const struct hooks *hooks = &layer->setup->hooks;
	struct error cause;

	if (bitlk_lay_out(layer->lower, metadata, false, volume, error) == 0)
		return 0;
	cause = *error;
	volume->count = 0;
	if (cause.kind != ERROR_DAMAGED ||
	    bitlk_lay_out(layer->lower, metadata, true, volume, error) < 0)
		return -1;
	error_format(error, cause.kind, "%s; %s as encrypted, which turns any other into noise",
		     cause.message,
		     hooks->damaged ? "taking each doubtful sector"
				    : "'lamina read --salvage' takes each doubtful sector");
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
static int check_volume_key(struct layer *layer, const struct bitlk_metadata *metadata,
			    const struct secret *key, const struct bitlk_run *run,
			    struct error *error)
{
	const size_t bytes = min_u64(run->end_bytes - run->start_bytes, SAMPLE_BYTES);
	const struct sector_cipher_spec spec = {metadata->cipher->name, key, metadata->sector_bytes,
						.iv_large_sectors = true, .contexts = 1};
	struct sector_cipher *cipher = sector_cipher_new(&spec, error);
	uint8_t *sample = cipher ? layer_allocate(layer, bytes, error) : NULL;
	int status =
		sample ? device_read(layer->lower, run->start_bytes, sample, bytes, error) : -1;

	if (sample && status == 0) {
		sector_cipher_decrypt(cipher, 0, run->start_bytes / SECTOR_BYTES, sample, sample,
				      bytes);
		if (!has_order(sample, bytes))
			status = error_set(error, ERROR_DENIED,
					   "the volume key gives only noise, so it seems wrong; "
					   "--volume-key-file takes its %zu raw bytes, and --force "
					   "skips this test",
					   key->length);
		explicit_bzero(sample, bytes);
	}
	sector_cipher_free(cipher);
	return status;
}

/* The run is the volume's first that is encrypted. */
static int unlock(struct layer *layer, const struct bitlk_metadata *metadata,
		  const struct bitlk_run *run, struct error *error)
{
	struct secret *key;

	if (layer->key)
		return 0;
	if (layer->skips_key)
		return keyed_keep(layer, secret_new(metadata->cipher->key_bytes, error), error);
	if (!layer_has(layer, "volume-key-file"))
		return keyed_keep(layer, bitlk_unlock(layer, metadata, error), error);
	key = layer_read_key(layer, "volume-key-file", metadata->cipher->key_bytes, error);
	if (key && !setup_is_forced(layer->setup) &&
	    check_volume_key(layer, metadata, key, run, error) < 0) {
		secret_free(key);
		return -1;
	}
	return keyed_keep(layer, key, error);
}

static struct node *add_crypt(struct layer *layer, const struct bitlk_metadata *metadata,
			      const struct bitlk_run *run, struct error *error)
{
	const struct keyed_range range = {
		{.cipher = metadata->cipher->name,
		 .iv_large_sectors = metadata->sector_bytes > SECTOR_BYTES},
		metadata->sector_bytes,
		.size_bytes = volume_bytes(layer, metadata)};

	return unlock(layer, metadata, run, error) < 0 ? NULL
						       : keyed_add_line(layer, &range, error);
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

static struct node *add_table(struct layer *layer, const struct bitlk_metadata *metadata,
			      const struct bitlk_runs *volume, struct error *error)
{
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
			source = crypt = crypt ? crypt : add_crypt(layer, metadata, run, error);
		if (!source)
			return NULL;
		line = run->kind == BITLK_RUN_HIDDEN
			       ? graph_add_line(graph, hidden, bytes, 0, error)
			       : graph_add_linear(graph, source, run->start_bytes, bytes, error);
		if (!line)
			return NULL;
		node_append(table, line);
	}
	if (!bitlk_is_whole(metadata))
		table->unwritable = "BitLocker has encrypted only parts of it";
	table->name = layer->lower->name;
	table->identity = table->table_name =
		arena_print(&graph->arena, error, "bitlk-%s", print_guid(metadata->guid, guid));
	return table->identity ? table : NULL;
}

static struct node *bitlk_open(struct layer *layer, struct error *error)
{
	const struct bitlk_metadata *metadata = load_metadata(layer, error);
	struct bitlk_runs volume = {0};
	struct node *table = NULL;

	if (!metadata)
		return NULL;
	if (lay_out(layer, metadata, &volume, error) == 0)
		table = add_table(layer, metadata, &volume, error);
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
						    BITLK_COPY_BYTES, .repairable = true});
	}
	status = bitlk_lay_out(layer->lower, metadata, false, &volume, error);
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
