/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Stand-alone dm-integrity, with integritysetup's options. */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "block/blocking.h"
#include "crypto/checksum.h"
#include "format/integrity/volume.h"
#include "format/keyed.h"

#define KEY_MAX_BYTES 4096

/* The layer's state. */
struct standalone {
	struct integrity_layout layout;
	struct node *data;
	struct integrity_journal_keys journal_keys;
	/* A new volume's. It is written last, when the key of its MAC is gone. */
	uint8_t super[INTEGRITY_SUPER_BYTES];
};

/* The options that name an algorithm and give its key. */
struct keyed_algorithm {
	const char *name, *key_file, *key_size;
	const char *with_key, *without_key; /* The defaults. */
};

static const struct keyed_algorithm tag_options = {"integrity", "integrity-key-file",
						   "integrity-key-size", "hmac-sha256", "crc32c"};
static const struct keyed_algorithm mac_options = {
	"journal-integrity", "journal-integrity-key-file", "journal-integrity-key-size",
	"hmac-sha256", "hmac-sha256"};
static const struct keyed_algorithm cipher_options = {"journal-crypt", "journal-crypt-key-file",
						      .key_size = "journal-crypt-key-size"};

/* clang-format off */
static const struct option_spec options[] = {
	{"integrity", "ALGORITHM", OPTION_IS_TEXT, FOR_ALL,
	 .help = "crc32c (default), xxhash64, sha256, hmac-sha256 and so on"},
	{"integrity-key-file", "FILE", OPTION_IS_KEY, FOR_ALL,
	 .help = "the key of an HMAC, as raw bytes"},
	{"integrity-key-size", "BYTES", OPTION_IS_NUMBER, FOR_ALL,
	 "use this much of that file (default: all)", .minimum = 1, KEY_MAX_BYTES},
	{"journal-integrity", "ALGORITHM", OPTION_IS_TEXT, FOR_ALL,
	 .help = "the journal's MAC, such as hmac-sha256"},
	{"journal-integrity-key-file", "FILE", OPTION_IS_KEY, FOR_ALL,
	 .help = "its key, as raw bytes"},
	{"journal-integrity-key-size", "BYTES", OPTION_IS_NUMBER, FOR_ALL,
	 "use this much of that file (default: all)", .minimum = 1, KEY_MAX_BYTES},
	{"journal-crypt", "CIPHER", OPTION_IS_TEXT, FOR_ALL,
	 .help = "the journal's cipher: cbc-aes, ctr-aes, chacha20"},
	{"journal-crypt-key-file", "FILE", OPTION_IS_KEY, FOR_ALL,
	 .help = "its key, as raw bytes"},
	{"journal-crypt-key-size", "BYTES", OPTION_IS_NUMBER, FOR_ALL,
	 "use this much of that file (default: all)", .minimum = 1, KEY_MAX_BYTES},
	{"data-device", "FILE", OPTION_IS_PATH, FOR_OPENING,
	 .help = "the data, if the image has only the tags"},
	INTEGRITY_NO_JOURNAL_OPTION,
	{"integrity-bitmap-mode", NULL, OPTION_IS_FLAG, FOR_ALL,
	 .help = "mark what is being written, in place of a journal"},
	{"bitmap-sectors-per-bit", "SECTORS", OPTION_IS_NUMBER, FOR_OPENING,
	 "how much one such mark covers", .minimum = 1, UINT32_MAX},
	{"integrity-recovery-mode", NULL, OPTION_IS_FLAG, FOR_OPENING,
	 .help = "read with no journal and no verification"},
	{"integrity-recalculate", NULL, OPTION_IS_FLAG, FOR_OPENING,
	 .help = "first calculate the tags that are missing"},
	{"integrity-recalculate-reset", NULL, OPTION_IS_FLAG, FOR_OPENING,
	 .help = "first calculate all tags anew"},
	{"integrity-legacy-recalculate", NULL, OPTION_IS_FLAG, FOR_OPENING,
	 .help = "allow those with an HMAC, which then trusts the data"},
	{"allow-discards", NULL, OPTION_IS_FLAG, FOR_OPENING,
	 .help = "accept the sectors that Linux has discarded"},
	{"tag-size", "BYTES", OPTION_IS_NUMBER, FOR_CREATING,
	 "of each tag (default: the algorithm's)", .minimum = 1, INTEGRITY_TAG_MAX_BYTES},
	{"sector-size", "BYTES", OPTION_IS_NUMBER, FOR_CREATING,
	 "512 (default) to 4096", .minimum = SECTOR_BYTES, INTEGRITY_BLOCK_MAX_BYTES},
	{"journal-size", "BYTES", OPTION_IS_BYTES, FOR_CREATING,
	 "of the journal (default: 1/128 of the volume, up to 64M)", .maximum = 1024 * GIB},
	{"interleave-sectors", "SECTORS", OPTION_IS_NUMBER, FOR_CREATING,
	 "the data between two runs of tags (default: 32768)", .minimum = 8, UINT32_MAX},
	{"no-wipe", NULL, OPTION_IS_FLAG, FOR_CREATING,
	 .help = "write no tags, so a sector fails until it is written"},
	{0},
};
/* clang-format on */

static struct standalone *state_of(struct layer *layer, struct error *error)
{
	if (!layer->state)
		layer->state = layer_allocate(layer, sizeof(struct standalone), error);
	return layer->state;
}

/* As Linux spells it: hmac-sha256 is hmac(sha256), but sha3-256 is itself. */
static char *spell(struct layer *layer, const char *given, bool is_nested, struct error *error)
{
	const char *dash = strchr(given, '-');
	char *name = is_nested && dash ? arena_print(&layer->graph->arena, error, "%.*s(%s)",
						     (int)(dash - given), given, dash + 1)
				       : arena_print(&layer->graph->arena, error, "%s", given);

	for (char *letter = name; letter && *letter; letter++)
		*letter = (char)tolower((unsigned char)*letter);
	return name;
}

static const char *choose_algorithm(struct layer *layer, const struct keyed_algorithm *names,
				    struct error *error)
{
	const bool has_key = layer_has(layer, names->key_file);
	const char *given = layer_option(layer, names->name).text, *name;

	if (!given)
		given = has_key ? names->with_key : names->without_key;
	name = spell(layer, given, strncasecmp(given, "hmac-", strlen("hmac-")) == 0, error);
	if (!name)
		return NULL;
	if (!checksum_bytes(name))
		error_format(error, ERROR_UNSUPPORTED,
			     "--%s %s is not supported; try crc32c, sha256 or hmac-sha256",
			     names->name, given);
	else if (has_key && !checksum_needs_key(name))
		error_format(error, ERROR_USAGE, "--%s %s takes no key; leave out --%s",
			     names->name, given, names->key_file);
	else if (!has_key && checksum_needs_key(name) && !layer->skips_key)
		error_format(error, ERROR_USAGE, "--%s %s needs --%s", names->name, given,
			     names->key_file);
	else
		return name;
	return NULL;
}

static struct secret *read_key(struct layer *layer, const struct keyed_algorithm *names,
			       struct error *error)
{
	const struct option_value file = layer_option(layer, names->key_file);
	uint64_t bytes = layer_option(layer, names->key_size).number;
	struct stat facts;

	if (!file.text)
		return secret_new(bytes ? bytes : 32, error);
	if (!bytes && file.key)
		bytes = file.key->length;
	/* If the file is missing, reading it says so. */
	if (!bytes)
		bytes = stat(file.text, &facts) == 0 ? (uint64_t)facts.st_size
						     : strcmp(file.text, "-") != 0;
	if (bytes && bytes <= KEY_MAX_BYTES)
		return layer_read_key(layer, names->key_file, bytes, error);
	error_format(error, ERROR_USAGE, "--%s is not a file of 1 to %d bytes; give --%s",
		     names->key_file, KEY_MAX_BYTES, names->key_size);
	return NULL;
}

static bool is_given(const struct layer *layer, const struct keyed_algorithm *names)
{
	return layer_has(layer, names->name) || layer_has(layer, names->key_file);
}

static int read_journal_keys(struct layer *layer, struct integrity_journal_keys *keys,
			     struct error *error)
{
	const char *cipher = layer_option(layer, cipher_options.name).text;

	if (is_given(layer, &mac_options) && !keys->mac) {
		keys->mac = choose_algorithm(layer, &mac_options, error);
		if (!keys->mac)
			return -1;
	}
	if (keys->mac && checksum_needs_key(keys->mac) && !keys->mac_key) {
		keys->mac_key =
			graph_keep_key(layer->graph, read_key(layer, &mac_options, error), error);
		if (!keys->mac_key)
			return -1;
	}
	if (!is_given(layer, &cipher_options) || keys->cipher_key)
		return 0;
	if (!cipher || (!layer_has(layer, cipher_options.key_file) && !layer->skips_key))
		return error_set(error, ERROR_USAGE,
				 "give both --journal-crypt and --journal-crypt-key-file");
	keys->cipher = spell(layer, cipher, true, error);
	if (keys->cipher)
		keys->cipher_key = graph_keep_key(layer->graph,
						  read_key(layer, &cipher_options, error), error);
	return keys->cipher_key ? 0 : -1;
}

static struct node *add_line(struct layer *layer, const char *algorithm, bool is_new,
			     struct error *error)
{
	struct standalone *volume = layer->state;
	const bool resets = layer_has(layer, "integrity-recalculate-reset");
	struct integrity_parameters parameters = {
		.mode = layer_has(layer, "integrity-recovery-mode") ? INTEGRITY_RECOVERY
			: layer_has(layer, "integrity-bitmap-mode") ? INTEGRITY_BITMAP
								    : INTEGRITY_JOURNAL,
		.algorithm = algorithm,
		.sectors_per_bit = layer_option(layer, "bitmap-sectors-per-bit").number,
		.allow_discards = layer_has(layer, "allow-discards"),
		.recalculates = resets || layer_has(layer, "integrity-recalculate"),
		.resets = resets,
		.legacy_recalculate = layer_has(layer, "integrity-legacy-recalculate"),
		.is_forced = setup_is_forced(layer->setup),
		.new_layout = is_new ? &volume->layout : NULL,
	};
	struct node *node;

	if (checksum_needs_key(algorithm) && !layer->key &&
	    keyed_keep(layer, read_key(layer, &tag_options, error), error) < 0)
		return NULL;
	if (read_journal_keys(layer, &volume->journal_keys, error) < 0)
		return NULL;
	parameters.journal_keys = volume->journal_keys;
	node = integrity_add_line(layer, &volume->layout, 0, volume->data, &parameters, error);
	if (node)
		node->line.key = layer->key;
	return node;
}

static int check_options(const struct layer *layer, const struct integrity_layout *layout,
			 const char *algorithm, struct error *error)
{
	const char *name = layer->lower->name;

	if (layer_has(layer, "data-device") == !!layout->interleave_shift)
		return error_set(error, ERROR_USAGE, "%s has %s --data-device", name,
				 layout->interleave_shift
					 ? "its data between its tags; leave out"
					 : "only the tags of a dm-integrity volume; give");
	if (!layer_has(layer, "integrity") && !layer_has(layer, "integrity-recovery-mode") &&
	    layout->tag_bytes != checksum_bytes(algorithm))
		return error_set(error, ERROR_USAGE,
				 "%s has tags of %" PRIu32
				 " bytes, and does not record their algorithm; name it with "
				 "--integrity, and any key with --integrity-key-file",
				 name, layout->tag_bytes);
	return 0;
}

static struct node *integrity_open(struct layer *layer, struct error *error)
{
	const char *path = layer_option(layer, "data-device").text;
	struct standalone *volume = state_of(layer, error);
	const char *algorithm = volume ? choose_algorithm(layer, &tag_options, error) : NULL;

	if (!algorithm || integrity_layout_load(&volume->layout, layer->lower, 0, error) < 0 ||
	    check_options(layer, &volume->layout, algorithm, error) < 0)
		return NULL;
	if (path && !volume->data) {
		volume->data = setup_open_file(layer->setup, path, layer->graph->read_only, error);
		if (!volume->data)
			return NULL;
	}
	return add_line(layer, algorithm, false, error);
}

static int integrity_describe(struct layer *layer, struct json_object *object, struct error *error)
{
	struct integrity_layout layout;

	if (integrity_layout_load(&layout, layer->lower, 0, error) < 0)
		return -1;
	return integrity_report(&layout, object) ? 0 : error_no_memory(error);
}

/* Gives the algorithm. */
static const char *read_choices(struct layer *layer, const struct demand *demand,
				struct integrity_choices *choices, struct error *error)
{
	const char *algorithm =
		state_of(layer, error) ? choose_algorithm(layer, &tag_options, error) : NULL;
	const struct contents *contents = demand->contents;

	if (!algorithm)
		return NULL;
	*choices = (struct integrity_choices){
		(uint32_t)option_number_or(&layer->options, "tag-size", checksum_bytes(algorithm)),
		(uint32_t)option_number_or(&layer->options, "sector-size",
					   contents && !(contents->sector_sizes & SECTOR_BYTES)
						   ? contents->sector_bytes
						   : SECTOR_BYTES),
		layer_option(layer, "journal-size").number,
		layer_option(layer, "interleave-sectors").number,
		.is_salted = true,
		.has_journal_mac = is_given(layer, &mac_options),
	};
	if (is_power_of_2(choices->block_bytes))
		return algorithm;
	error_format(error, ERROR_USAGE, "--sector-size must be 512, 1024, 2048 or 4096");
	return NULL;
}

static int measure(struct layer *layer, struct demand *demand, struct error *error)
{
	struct integrity_choices choices;

	if (!read_choices(layer, demand, &choices, error))
		return -1;
	return integrity_measure(&state_of(layer, error)->layout, &choices, demand, error);
}

static struct node *create(struct layer *layer, const struct demand *demand, struct error *error)
{
	struct integrity_choices choices;
	const char *algorithm = read_choices(layer, demand, &choices, error);
	struct standalone *volume = layer->state;
	struct node *node;

	if (!algorithm || integrity_plan(&volume->layout, &choices, layer->input->line.size_bytes,
					 true, error) < 0)
		return NULL;
	node = add_line(layer, algorithm, true, error);
	if (!node || integrity_seal_attach(&volume->layout, &volume->journal_keys, error) < 0)
		return NULL;
	integrity_layout_encode(&volume->layout, volume->super);
	integrity_seal_detach(&volume->layout);
	return node;
}

static int begin(struct layer *layer, struct error *error)
{
	const struct standalone *volume = layer->state;
	struct integrity_layout layout = volume->layout;
	int status = integrity_seal_attach(&layout, &volume->journal_keys, error);

	if (status == 0)
		status = integrity_begin(layer, &layout, 0, !layer_has(layer, "no-wipe"), error);
	integrity_seal_detach(&layout);
	return status;
}

static int commit(struct layer *layer, struct error *error)
{
	struct standalone *volume = layer->state;

	return device_write_durably(layer->lower, 0, volume->super, sizeof(volume->super), error);
}

const struct format integrity_format = {
	.name = "integrity",
	.options = options,
	.signatures = (const char *const[]){TYPE_INTEGRITY, NULL},
	.signature_title = "dm-integrity superblock",
	.open = integrity_open,
	.describe = integrity_describe,
	.maker =
		&(const struct format_maker){
			.measure = measure, .create = create, .begin = begin, .commit = commit},
};
