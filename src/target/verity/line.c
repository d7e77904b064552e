/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * VERSION DATA_DEVICE HASH_DEVICE DATA_BLOCK_BYTES HASH_BLOCK_BYTES DATA_BLOCKS HASH_START_BLOCK
 * HASH ROOT_HASH SALT [COUNT OPTIONS...]
 *
 * Or, in Chrome OS's kernels: payload=DEVICE hashtree=DEVICE hashstart=SECTOR alg=HASH
 * root_hexdigest=ROOT_HASH [salt=SALT]
 */
#include "target/verity/line.h"

#include <inttypes.h>
#include <string.h>

#include "crypto/reed_solomon.h"
#include "target/fields.h"
#include "util/hex.h"

#define CHROME_BLOCK_BYTES 4096

void verity_line_settle(struct line *line)
{
	const struct verity_image *image = &((struct verity_line *)line->parameters)->image;
	const struct verity_geometry *geometry = &image->geometry;
	struct line_input *inputs = line->inputs;

	inputs[VERITY_DATA].length_bytes = geometry->data_bytes;
	inputs[VERITY_HASH].offset_bytes = geometry->tree_offset_bytes;
	inputs[VERITY_HASH].length_bytes = geometry->tree_end_bytes - geometry->tree_offset_bytes;
	line->sector_bytes = geometry->parameters.data_block_bytes;
	line->input_count = image->fec.roots ? VERITY_INPUTS_MAX : VERITY_FEC;
	if (!image->fec.roots)
		return;
	inputs[VERITY_HASH].length_bytes = image->fec.covered_bytes - geometry->data_bytes;
	inputs[VERITY_FEC].offset_bytes = image->fec.offset_bytes;
	inputs[VERITY_FEC].length_bytes = verity_fec_bytes(&image->fec, geometry);
}

static int take_block_size(struct fields *fields, const char *name, uint32_t *block_bytes)
{
	uint64_t bytes;

	if (field_number(fields, name, VERITY_BLOCK_MIN_BYTES, VERITY_BLOCK_MAX_BYTES, &bytes) < 0)
		return -1;
	*block_bytes = (uint32_t)bytes;
	return 0;
}

static int take_hash(struct fields *fields, struct verity_parameters *parameters)
{
	const char *hash = field_name(fields, "hash");

	if (!hash)
		return -1;
	if (strlen(hash) > VERITY_HASH_NAME_BYTES || !block_hash_digest_bytes(hash))
		return error_set(fields->error, ERROR_UNSUPPORTED,
				 "the hash %s is not supported; sha256 and sha512 are usual",
				 field_quote(hash).text);
	snprintf(parameters->hash, sizeof(parameters->hash), "%s", hash);
	return 0;
}

static int take_root(struct fields *fields, uint8_t *root,
		     const struct verity_parameters *parameters)
{
	const size_t root_digits = 2 * block_hash_digest_bytes(parameters->hash);
	const char *word = field_word(fields, "root hash");

	if (!word)
		return -1;
	if (strlen(word) != root_digits || !hex_decode(word, root_digits, root))
		return error_set(
			fields->error, ERROR_USAGE,
			"the root hash %s, of %zu characters, is not the %zu hex digits of %s",
			field_quote(word).text, strlen(word), root_digits, parameters->hash);
	return 0;
}

static int take_salt(struct fields *fields, struct verity_parameters *parameters)
{
	const char *word = field_word(fields, "salt");

	if (!word || strcmp(word, "-") == 0)
		return word ? 0 : -1;
	if (strlen(word) > 2 * sizeof(parameters->salt) ||
	    !hex_decode(word, strlen(word), parameters->salt))
		return error_set(fields->error, ERROR_USAGE,
				 "the salt %s must be up to %zu pairs of hex digits, or - for none",
				 field_quote(word).text, sizeof(parameters->salt));
	parameters->salt_bytes = strlen(word) / 2;
	return 0;
}

/* What the options say, until all of them are known. */
struct pending {
	uint64_t fec_roots, fec_covered_bytes;
	const char *on_corruption;
};

static int take_option(struct fields *fields, struct verity_line *verity, struct pending *pending)
{
	static const char *const on_corruption[] = {"ignore_corruption", "restart_on_corruption",
						    "panic_on_corruption", NULL};
	/* Where the kernel would restart or panic, the read fails. */
	static const char *const harmless[] = {"restart_on_error", "panic_on_error",
					       "try_verify_in_tasklet", NULL};
	struct line_input *fec = &fields->line->inputs[VERITY_FEC];
	const uint32_t block_bytes = verity->image.geometry.parameters.data_block_bytes;
	const char *word = field_word(fields, "option");

	if (strcasecmp(word, "use_fec_from_device") == 0 && fec->node)
		return error_set(fields->error, ERROR_USAGE, "use_fec_from_device is given twice");
	if (strcasecmp(word, "use_fec_from_device") == 0)
		return field_device(fields, "FEC device", fec);
	if (strcasecmp(word, "fec_roots") == 0)
		return field_number(fields, "fec_roots value", RS_ROOTS_MIN, RS_ROOTS_MAX,
				    &pending->fec_roots);
	if (strcasecmp(word, "fec_blocks") == 0)
		return field_bytes(fields, "fec_blocks value", block_bytes,
				   &pending->fec_covered_bytes);
	if (strcasecmp(word, "fec_start") == 0)
		return field_bytes(fields, "fec_start value", block_bytes,
				   &verity->image.fec.offset_bytes);
	if (strcasecmp(word, "root_hash_sig_key_desc") == 0)
		return field_refuse_option(fields, word,
					   ": its signature is in the kernel's keyring; leave it "
					   "out, or open the image with --root-hash-signature");
	if (field_is_among(word, on_corruption)) {
		if (pending->on_corruption)
			return error_set(fields->error, ERROR_USAGE,
					 "the options '%s' and '%s' conflict; keep one",
					 pending->on_corruption, word);
		pending->on_corruption = word;
		verity->options.ignore_corruption = strcasecmp(word, on_corruption[0]) == 0;
	} else if (strcasecmp(word, "ignore_zero_blocks") == 0) {
		verity->options.ignore_zero_blocks = true;
	} else if (strcasecmp(word, "check_at_most_once") == 0) {
		verity->options.check_at_most_once = true;
	} else if (!field_is_among(word, harmless)) {
		return field_refuse_option(fields, word, "; check its spelling");
	}
	return 0;
}

static int lay_out_fec(struct verity_image *image, const struct pending *pending,
		       struct error *error)
{
	const struct verity_geometry *geometry = &image->geometry;
	const uint32_t block_bytes = geometry->parameters.data_block_bytes;
	const uint64_t least_blocks = geometry->parameters.data_blocks + geometry->tree_blocks;
	const uint64_t blocks = pending->fec_covered_bytes / block_bytes;

	if (block_bytes != geometry->parameters.hash_block_bytes)
		return error_set(error, ERROR_USAGE, "FEC needs data and hash blocks of one size");
	if (!pending->fec_roots || !blocks)
		return error_set(error, ERROR_USAGE, "use_fec_from_device needs %s too",
				 blocks ? "fec_roots" : "fec_blocks");
	if (blocks < least_blocks)
		return error_set(error, ERROR_USAGE,
				 "the fec_blocks value '%" PRIu64
				 "' is too small; the data and the tree have %" PRIu64,
				 blocks, least_blocks);
	image->fec.roots = (unsigned)pending->fec_roots;
	verity_fec_lay_out(&image->fec, geometry,
			   geometry->tree_offset_bytes + pending->fec_covered_bytes -
				   geometry->data_bytes);
	return 0;
}

static int take_in_order(struct fields *fields, uint8_t *root, struct verity_parameters *parameters)
{
	struct line_input *inputs = fields->line->inputs;
	uint64_t format;

	if (field_number(fields, "version", 0, 1, &format) < 0)
		return -1;
	parameters->format = (uint32_t)format;
	if (field_device(fields, "data device", &inputs[VERITY_DATA]) < 0 ||
	    field_device(fields, "hash device", &inputs[VERITY_HASH]) < 0 ||
	    take_block_size(fields, "data block size", &parameters->data_block_bytes) < 0 ||
	    take_block_size(fields, "hash block size", &parameters->hash_block_bytes) < 0 ||
	    field_number(fields, "count of data blocks", 1, UINT64_MAX, &parameters->data_blocks) <
		    0 ||
	    field_bytes(fields, "hash start", parameters->hash_block_bytes,
			&parameters->hash_offset_bytes) < 0 ||
	    take_hash(fields, parameters) < 0 || take_root(fields, root, parameters) < 0)
		return -1;
	return take_salt(fields, parameters);
}

enum chrome_key {
	KEY_DATA,
	KEY_TREE,
	KEY_START,
	KEY_HASH,
	KEY_ROOT,
	KEY_SALT, /* From here on, they may be left out. */
	KEY_ON_ERROR,
	KEY_COUNT
};

static int sort_by_key(struct fields *fields, char *values[KEY_COUNT])
{
	static const char *const keys[KEY_COUNT] = {
		"payload=",	   "hashtree=", "hashstart=",	  "alg=",
		"root_hexdigest=", "salt=",	"error_behavior="};

	while (fields->left) {
		char *word = field_word(fields, "argument");
		size_t key = 0;

		while (key < KEY_COUNT && !field_starts_with(word, keys[key]))
			key++;
		if (key == KEY_COUNT || values[key])
			return field_refuse_option(
				fields, word, key == KEY_COUNT ? "; check its spelling" : " twice");
		values[key] = word + strlen(keys[key]);
	}
	for (size_t key = 0; key < KEY_SALT; key++) {
		if (!values[key] || !*values[key])
			return error_set(fields->error, ERROR_USAGE, "the argument %s is missing",
					 keys[key]);
	}
	return 0;
}

/* Makes it the one word that is left. */
static struct fields *only(struct fields *fields, char *word)
{
	fields->next = word;
	fields->left = 1;
	return fields;
}

/* The format is 0, and the data is all that comes before the tree's start. */
static int take_by_key(struct fields *fields, uint8_t *root, struct verity_parameters *parameters)
{
	struct line_input *inputs = fields->line->inputs;
	char *values[KEY_COUNT] = {0};
	uint64_t start_bytes;

	if (sort_by_key(fields, values) < 0 ||
	    field_device(only(fields, values[KEY_DATA]), "payload", &inputs[VERITY_DATA]) < 0 ||
	    field_device(only(fields, values[KEY_TREE]), "hashtree", &inputs[VERITY_HASH]) < 0 ||
	    field_bytes(only(fields, values[KEY_START]), "hashstart", SECTOR_BYTES, &start_bytes) <
		    0 ||
	    take_hash(only(fields, values[KEY_HASH]), parameters) < 0 ||
	    take_root(only(fields, values[KEY_ROOT]), root, parameters) < 0)
		return -1;
	parameters->data_block_bytes = parameters->hash_block_bytes = CHROME_BLOCK_BYTES;
	parameters->data_blocks = start_bytes / CHROME_BLOCK_BYTES;
	parameters->hash_offset_bytes = round_down(start_bytes, CHROME_BLOCK_BYTES);
	return values[KEY_SALT] ? take_salt(only(fields, values[KEY_SALT]), parameters) : 0;
}

int verity_line_parse(struct fields *fields)
{
	struct line *line = fields->line;
	struct verity_line *verity = line->parameters;
	struct verity_geometry *geometry = &verity->image.geometry;
	const bool has_keys = fields->left && strchr(fields->next, '=');
	struct verity_parameters parameters = {0};
	struct pending pending = {0};

	if (fields_make_inputs(fields, VERITY_INPUTS_MAX) < 0 ||
	    (has_keys ? take_by_key : take_in_order)(fields, verity->image.root, &parameters) < 0 ||
	    verity_geometry_init(geometry, &parameters, ERROR_USAGE, fields->error) < 0)
		return -1;
	if (line->size_bytes > geometry->data_bytes)
		return error_set(fields->error, ERROR_USAGE,
				 "the length '%" PRIu64 "' is more than the %" PRIu64
				 " sectors of its data blocks",
				 line->size_bytes / SECTOR_BYTES,
				 geometry->data_bytes / SECTOR_BYTES);
	if (field_option_count(fields) < 0)
		return -1;
	while (fields->left) {
		if (take_option(fields, verity, &pending) < 0)
			return -1;
	}
	if (line->inputs[VERITY_FEC].node &&
	    lay_out_fec(&verity->image, &pending, fields->error) < 0)
		return -1;
	verity_line_settle(line);
	return 0;
}

void verity_line_print(const struct line *line, struct printer *printer)
{
	const struct verity_line *verity = line->parameters;
	const struct verity_layer_options *options = &verity->options;
	const struct verity_geometry *geometry = &verity->image.geometry;
	const struct verity_parameters *parameters = &geometry->parameters;
	const struct verity_fec *fec = &verity->image.fec;
	const int count = options->ignore_corruption + options->ignore_zero_blocks +
			  options->check_at_most_once + (fec->roots ? 8 : 0);

	print_words(printer, "%" PRIu32, parameters->format);
	print_device(printer, &line->inputs[VERITY_DATA]);
	print_device(printer, &line->inputs[VERITY_HASH]);
	print_words(printer, "%" PRIu32 " %" PRIu32 " %" PRIu64, parameters->data_block_bytes,
		    parameters->hash_block_bytes, parameters->data_blocks);
	print_bytes(printer, parameters->hash_block_bytes, geometry->tree_offset_bytes);
	print_words(printer, "%s %s %s", parameters->hash,
		    hex_encode(verity->image.root, geometry->digest_bytes).text,
		    parameters->salt_bytes
			    ? hex_encode(parameters->salt, parameters->salt_bytes).text
			    : "-");
	if (count)
		print_words(printer, "%d%s%s%s", count,
			    options->ignore_corruption ? " ignore_corruption" : "",
			    options->ignore_zero_blocks ? " ignore_zero_blocks" : "",
			    options->check_at_most_once ? " check_at_most_once" : "");
	if (!fec->roots)
		return;
	print_words(printer, "use_fec_from_device");
	print_device(printer, &line->inputs[VERITY_FEC]);
	print_words(printer, "fec_start");
	print_bytes(printer, parameters->data_block_bytes, fec->offset_bytes);
	print_words(printer, "fec_blocks %" PRIu64 " fec_roots %u",
		    fec->covered_bytes / parameters->data_block_bytes, fec->roots);
}
