/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The arguments of each target, as Linux 6.12 takes them. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "crypto/reed_solomon.h"
#include "crypto/sector_cipher.h"
#include "target/vdo/format/header.h"
#include "util/hex.h"
#include "volume/table/fields.h"

#define CRYPT_SECTOR_MAX_BYTES 4096
#define VDO_TABLE_VERSION 4

/* The list ends with NULL. */
static bool is_among(const char *word, const char *const *list)
{
	for (; *list; list++) {
		if (strcasecmp(word, *list) == 0)
			return true;
	}
	return false;
}

static bool starts_with(const char *word, const char *prefix)
{
	return strncasecmp(word, prefix, strlen(prefix)) == 0;
}

static int make_ranges(struct fields *fields, unsigned count)
{
	fields->line->ranges =
		table_allocate(fields->table, count, sizeof(struct table_range), fields->error);
	fields->line->range_count = count;
	return fields->line->ranges ? 0 : -1;
}

static int take_range(struct fields *fields, struct table_range *range, uint64_t length_bytes)
{
	range->length_bytes = length_bytes;
	if (field_device(fields, "device", &range->device) < 0)
		return -1;
	return field_bytes(fields, "offset", TABLE_SECTOR_BYTES, &range->offset_bytes);
}

static int check_length(struct fields *fields, uint64_t unit_bytes, const char *units)
{
	if (fields->line->size_bytes % unit_bytes)
		return error_set(fields->error, ERROR_USAGE,
				 "the length '%" PRIu64
				 "' is not whole %s; it must be a multiple of "
				 "%" PRIu64,
				 fields->line->size_bytes / TABLE_SECTOR_BYTES, units,
				 unit_bytes / TABLE_SECTOR_BYTES);
	return 0;
}

/* The kernel ignores words beyond the count. That would drop a flag that the user meant. */
static int take_option_count(struct fields *fields)
{
	uint64_t count;

	if (!fields->left)
		return 0;
	if (field_number(fields, "count of options", 0, UINT32_MAX, &count) < 0)
		return -1;
	if (count != fields->left)
		return error_set(fields->error, ERROR_USAGE,
				 "the count of options '%" PRIu64
				 "' must be %u, the number of words after it",
				 count, fields->left);
	return 0;
}

static int refuse_option(struct fields *fields, const char *word, const char *reason)
{
	return error_set(fields->error, ERROR_UNSUPPORTED, "the option %s is not supported%s",
			 field_quote(word).text, reason);
}

static int parse_linear(struct fields *fields)
{
	if (make_ranges(fields, 1) < 0)
		return -1;
	return take_range(fields, fields->line->ranges, fields->line->size_bytes);
}

static int parse_striped(struct fields *fields)
{
	struct table_line *line = fields->line;
	uint64_t stripes, chunk_sectors;

	if (field_number(fields, "count of stripes", 1, TABLE_TEXT_MAX_BYTES, &stripes) < 0 ||
	    field_number(fields, "chunk size", 1, INT32_MAX, &chunk_sectors) < 0)
		return -1;
	if (fields->left != 2 * stripes)
		return error_set(
			fields->error, ERROR_USAGE,
			"the count of stripes '%" PRIu64
			"' needs as many devices, each with an offset, but %u words follow",
			stripes, fields->left);
	line->chunk_bytes = chunk_sectors * TABLE_SECTOR_BYTES;
	if (check_length(fields, stripes * line->chunk_bytes, "chunks on every stripe") < 0 ||
	    make_ranges(fields, (unsigned)stripes) < 0)
		return -1;
	for (unsigned i = 0; i < stripes; i++) {
		if (take_range(fields, &line->ranges[i], line->size_bytes / stripes) < 0)
			return -1;
	}
	return 0;
}

static int parse_zero(struct fields *fields)
{
	return 0;
}

/* A device and an offset only lend the kernel's target their zones. */
static int parse_error(struct fields *fields)
{
	uint64_t offset_bytes;

	if (!fields->left)
		return 0;
	field_word(fields, "device");
	return field_bytes(fields, "offset", TABLE_SECTOR_BYTES, &offset_bytes);
}

static int take_key(struct fields *fields, struct table_crypt *crypt)
{
	const char *key = field_word(fields, "key");
	size_t digits;

	if (!key)
		return -1;
	if (strcmp(key, "-") == 0)
		return 0;
	if (key[0] == ':')
		return error_set(
			fields->error, ERROR_UNSUPPORTED,
			"the key is a reference to the kernel's keyring, which is not "
			"supported; put the key there in hex, or open the LUKS image itself");
	digits = strspn(key, "0123456789abcdefABCDEF");
	if (key[digits])
		return error_set(fields->error, ERROR_USAGE,
				 "the key must be hex digits, and its character %zu is not one",
				 digits + 1);
	if (digits % 2)
		return error_set(fields->error, ERROR_USAGE,
				 "the key has %zu hex digits, which is not whole bytes", digits);
	if (strspn(key, "0") == digits)
		return error_set(
			fields->error, ERROR_DENIED,
			"the key is all zeros, which is how dmsetup hides it; print the table "
			"with 'dmsetup table --showkeys'");
	crypt->key_digits = key;
	crypt->key_bytes = digits / 2;
	return 0;
}

/* It comes first, since it is also the reason for a cipher that would be refused. */
static int check_no_integrity(struct fields *fields)
{
	for (struct fields rest = *fields; rest.left;) {
		const char *word = field_word(&rest, "option");

		if (starts_with(word, "integrity:"))
			return refuse_option(fields, word, ": it needs dm-integrity's tags");
	}
	return 0;
}

static int take_cipher(struct fields *fields, struct table_crypt *crypt)
{
	char *cipher = field_word(fields, "cipher");

	if (!cipher)
		return -1;
	/* The cipher's own errors quote its name. */
	if (field_quote(cipher).text[0] != '\'')
		return error_set(fields->error, ERROR_USAGE,
				 "the cipher looks like a key; it comes first, and the key second");
	field_fold_case(cipher);
	crypt->cipher = field_copy(fields, cipher);
	if (!crypt->cipher || take_key(fields, crypt) < 0)
		return -1;
	return sector_cipher_check(crypt->cipher, crypt->key_bytes, fields->error);
}

static int take_crypt_option(struct fields *fields, struct table_crypt *crypt)
{
	static const char *const tuning[] = {"same_cpu_crypt",	       "high_priority",
					     "submit_from_crypt_cpus", "no_read_workqueue",
					     "no_write_workqueue",     NULL};
	const char *word = field_word(fields, "option");
	uint64_t bytes;

	if (strcasecmp(word, "allow_discards") == 0) {
		crypt->allow_discards = true;
	} else if (strcasecmp(word, "iv_large_sectors") == 0) {
		crypt->iv_large_sectors = true;
	} else if (starts_with(word, "sector_size:")) {
		if (field_parse_number(fields, "sector_size", strchr(word, ':') + 1,
				       TABLE_SECTOR_BYTES, CRYPT_SECTOR_MAX_BYTES, &bytes) < 0)
			return -1;
		if (!is_power_of_2(bytes))
			return error_set(fields->error, ERROR_USAGE,
					 "the sector_size '%" PRIu64 "' is not a power of two",
					 bytes);
		crypt->sector_bytes = (uint32_t)bytes;
	} else if (!is_among(word, tuning)) {
		return refuse_option(fields, word, "; check its spelling");
	}
	return 0;
}

static int parse_crypt(struct fields *fields)
{
	struct table_line *line = fields->line;
	struct table_crypt *crypt = table_allocate(fields->table, 1, sizeof(*crypt), fields->error);

	line->crypt = crypt;
	if (!crypt || check_no_integrity(fields) < 0 || take_cipher(fields, crypt) < 0 ||
	    field_number(fields, "IV offset", 0, UINT64_MAX, &crypt->iv_offset_sectors) < 0 ||
	    parse_linear(fields) < 0 || take_option_count(fields) < 0)
		return -1;
	crypt->sector_bytes = TABLE_SECTOR_BYTES;
	while (fields->left) {
		if (take_crypt_option(fields, crypt) < 0)
			return -1;
	}
	if (crypt->iv_offset_sectors % (crypt->sector_bytes / TABLE_SECTOR_BYTES))
		return error_set(fields->error, ERROR_USAGE,
				 "the IV offset '%" PRIu64 "' must be a multiple of %" PRIu32
				 " with this sector_size",
				 crypt->iv_offset_sectors,
				 crypt->sector_bytes / TABLE_SECTOR_BYTES);
	return check_length(fields, crypt->sector_bytes, "sectors of its sector_size");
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
	char *hash = field_word(fields, "hash");

	if (!hash)
		return -1;
	field_fold_case(hash);
	if (strlen(hash) > VERITY_HASH_NAME_BYTES || !block_hash_digest_bytes(hash))
		return error_set(fields->error, ERROR_UNSUPPORTED,
				 "the hash %s is not supported; sha256 and sha512 are usual",
				 field_quote(hash).text);
	snprintf(parameters->hash, sizeof(parameters->hash), "%s", hash);
	return 0;
}

static int take_root_and_salt(struct fields *fields, uint8_t *root,
			      struct verity_parameters *parameters)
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
	word = field_word(fields, "salt");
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

/* What verity's options say beyond the line's own structure. */
struct verity_options {
	uint64_t fec_roots, fec_covered_bytes;
	const char *on_corruption;
};

static int take_verity_option(struct fields *fields, struct verity_options *options)
{
	static const char *const on_corruption[] = {"ignore_corruption", "restart_on_corruption",
						    "panic_on_corruption", NULL};
	/* Where the kernel would restart or panic, the read fails. */
	static const char *const harmless[] = {"restart_on_error", "panic_on_error",
					       "try_verify_in_tasklet", NULL};
	struct table_verity *verity = fields->line->verity;
	struct table_range *fec = &fields->line->ranges[TABLE_VERITY_FEC];
	const uint32_t block_bytes = verity->geometry.parameters.data_block_bytes;
	const char *word = field_word(fields, "option");

	if (strcasecmp(word, "use_fec_from_device") == 0 && fec->device)
		return error_set(fields->error, ERROR_USAGE, "use_fec_from_device is given twice");
	if (strcasecmp(word, "use_fec_from_device") == 0)
		return field_device(fields, "FEC device", &fec->device);
	if (strcasecmp(word, "fec_roots") == 0)
		return field_number(fields, "fec_roots value", RS_ROOTS_MIN, RS_ROOTS_MAX,
				    &options->fec_roots);
	if (strcasecmp(word, "fec_blocks") == 0)
		return field_bytes(fields, "fec_blocks value", block_bytes,
				   &options->fec_covered_bytes);
	if (strcasecmp(word, "fec_start") == 0)
		return field_bytes(fields, "fec_start value", block_bytes, &fec->offset_bytes);
	if (strcasecmp(word, "root_hash_sig_key_desc") == 0)
		return refuse_option(fields, word,
				     ": its signature is in the kernel's keyring; leave it out, or "
				     "open the image with --root-hash-signature");
	if (is_among(word, on_corruption)) {
		if (options->on_corruption)
			return error_set(fields->error, ERROR_USAGE,
					 "the options '%s' and '%s' conflict; keep one",
					 options->on_corruption, word);
		options->on_corruption = word;
		verity->ignore_corruption = strcasecmp(word, on_corruption[0]) == 0;
	} else if (strcasecmp(word, "ignore_zero_blocks") == 0) {
		verity->ignore_zero_blocks = true;
	} else if (strcasecmp(word, "check_at_most_once") == 0) {
		verity->check_at_most_once = true;
	} else if (!is_among(word, harmless)) {
		return refuse_option(fields, word, "; check its spelling");
	}
	return 0;
}

static int lay_out_fec(struct fields *fields, const struct verity_options *options)
{
	struct table_line *line = fields->line;
	const struct verity_geometry *geometry = &line->verity->geometry;
	const uint32_t block_bytes = geometry->parameters.data_block_bytes;
	const uint64_t least_blocks = geometry->parameters.data_blocks + geometry->tree_blocks;
	const uint64_t blocks = options->fec_covered_bytes / block_bytes;

	if (block_bytes != geometry->parameters.hash_block_bytes)
		return error_set(fields->error, ERROR_USAGE,
				 "FEC needs data and hash blocks of one size");
	if (!options->fec_roots || !blocks)
		return error_set(fields->error, ERROR_USAGE, "use_fec_from_device needs %s too",
				 blocks ? "fec_roots" : "fec_blocks");
	if (blocks < least_blocks)
		return error_set(fields->error, ERROR_USAGE,
				 "the fec_blocks value '%" PRIu64
				 "' is too small; the data and the "
				 "tree have %" PRIu64,
				 blocks, least_blocks);
	line->verity->fec_roots = (unsigned)options->fec_roots;
	line->ranges[TABLE_VERITY_HASH].length_bytes =
		options->fec_covered_bytes - geometry->data_bytes;
	line->ranges[TABLE_VERITY_FEC].length_bytes =
		((blocks - 1) / (RS_SYMBOLS - options->fec_roots) + 1) * options->fec_roots *
		block_bytes;
	return 0;
}

static int take_verity_options(struct fields *fields)
{
	struct verity_options options = {0};

	if (take_option_count(fields) < 0)
		return -1;
	while (fields->left) {
		if (take_verity_option(fields, &options) < 0)
			return -1;
	}
	if (fields->line->ranges[TABLE_VERITY_FEC].device)
		return lay_out_fec(fields, &options);
	fields->line->range_count = TABLE_VERITY_FEC;
	return 0;
}

static int parse_verity(struct fields *fields)
{
	struct table_line *line = fields->line;
	struct table_verity *verity =
		table_allocate(fields->table, 1, sizeof(*verity), fields->error);
	struct verity_parameters parameters = {0};
	struct table_range *data, *hash;
	uint64_t format;

	line->verity = verity;
	if (!verity || make_ranges(fields, TABLE_VERITY_RANGES_MAX) < 0 ||
	    field_number(fields, "version", 0, 1, &format) < 0)
		return -1;
	parameters.format = (uint32_t)format;
	data = &line->ranges[TABLE_VERITY_DATA];
	hash = &line->ranges[TABLE_VERITY_HASH];
	if (field_device(fields, "data device", &data->device) < 0 ||
	    field_device(fields, "hash device", &hash->device) < 0 ||
	    take_block_size(fields, "data block size", &parameters.data_block_bytes) < 0 ||
	    take_block_size(fields, "hash block size", &parameters.hash_block_bytes) < 0 ||
	    field_number(fields, "count of data blocks", 1, UINT64_MAX, &parameters.data_blocks) <
		    0 ||
	    field_bytes(fields, "hash start", parameters.hash_block_bytes,
			&parameters.hash_offset_bytes) < 0 ||
	    take_hash(fields, &parameters) < 0 ||
	    take_root_and_salt(fields, verity->root, &parameters) < 0 ||
	    verity_geometry_init(&verity->geometry, &parameters, ERROR_USAGE, fields->error) < 0)
		return -1;
	data->length_bytes = verity->geometry.data_bytes;
	hash->offset_bytes = verity->geometry.tree_offset_bytes;
	hash->length_bytes = verity->geometry.tree_end_bytes - hash->offset_bytes;
	if (line->size_bytes > data->length_bytes)
		return error_set(fields->error, ERROR_USAGE,
				 "the length '%" PRIu64 "' is more than the %" PRIu64
				 " sectors of its data blocks",
				 line->size_bytes / TABLE_SECTOR_BYTES,
				 data->length_bytes / TABLE_SECTOR_BYTES);
	return take_verity_options(fields);
}

static int take_switch(struct fields *fields, const char *name, bool *is_on)
{
	const char *word = field_word(fields, name);

	if (!word)
		return -1;
	*is_on = strcasecmp(word, "on") == 0;
	if (!*is_on && strcasecmp(word, "off") != 0)
		return error_set(fields->error, ERROR_USAGE, "the %s %s is neither on nor off",
				 name, field_quote(word).text);
	return 0;
}

/* As in the kernel, any other name with a number is a count of threads, or a limit. */
static int take_vdo_option(struct fields *fields, struct table_vdo *vdo)
{
	const char *word = field_word(fields, "option");
	uint64_t number;

	if (strcasecmp(word, "deduplication") == 0)
		return take_switch(fields, "deduplication setting", &vdo->deduplication);
	if (strcasecmp(word, "compression") == 0)
		return take_switch(fields, "compression setting", &vdo->compression);
	if (field_number(fields, "value", 0, UINT32_MAX, &number) < 0)
		return error_prefix(fields->error, "the option %s", field_quote(word).text);
	return 0;
}

/* The first version has no number. */
static int take_vdo_version(struct fields *fields, uint64_t *version)
{
	const char *word = fields->next;

	*version = 0;
	if (!fields->left || !starts_with(word, "V") || !field_is_digits(word + 1))
		return 0;
	field_word(fields, "version");
	return field_parse_number(fields, "version", word + 1, 1, VDO_TABLE_VERSION, version);
}

/* Older versions have fields that the kernel now passes over. */
static int skip_if(struct fields *fields, bool is_there, const char *name)
{
	return is_there && !field_word(fields, name) ? -1 : 0;
}

static int take_vdo_tuning(struct fields *fields, uint64_t version)
{
	uint64_t number;

	if (field_number(fields, "minimum I/O size", 0, UINT32_MAX, &number) < 0)
		return -1;
	if (number != TABLE_SECTOR_BYTES && number != VDO_BLOCK_BYTES)
		return error_set(fields->error, ERROR_USAGE,
				 "the minimum I/O size '%" PRIu64 "' is neither 512 nor 4096",
				 number);
	if (skip_if(fields, version <= 1, "read cache setting") < 0 ||
	    skip_if(fields, version <= 1, "read cache size") < 0 ||
	    field_number(fields, "cache size", 0, UINT32_MAX, &number) < 0 ||
	    field_number(fields, "era length", 1, UINT32_MAX, &number) < 0 ||
	    skip_if(fields, version <= 2, "RAID 5 setting") < 0 ||
	    skip_if(fields, version <= 3, "write policy") < 0 ||
	    skip_if(fields, version <= 2, "pool name") < 0)
		return -1;
	return skip_if(fields, version <= 1, "list of threads");
}

static int parse_vdo(struct fields *fields)
{
	struct table_line *line = fields->line;
	struct table_vdo *vdo = table_allocate(fields->table, 1, sizeof(*vdo), fields->error);
	uint64_t version;

	line->vdo = vdo;
	if (!vdo || make_ranges(fields, 1) < 0 || take_vdo_version(fields, &version) < 0)
		return -1;
	if (!version && fields->left != 10)
		return error_set(fields->error, ERROR_USAGE, "the version, V4, is missing");
	if (field_device(fields, "device", &line->ranges->device) < 0 ||
	    (version && field_number(fields, "physical size", 1, VDO_PHYSICAL_BLOCKS_MAX,
				     &vdo->physical_blocks) < 0) ||
	    take_vdo_tuning(fields, version) < 0)
		return -1;
	vdo->deduplication = true;
	while (fields->left) {
		if (take_vdo_option(fields, vdo) < 0)
			return -1;
	}
	return check_length(fields, VDO_BLOCK_BYTES, "blocks");
}

static const struct {
	const char *name;
	int (*parse)(struct fields *fields);
} targets[TABLE_TARGET_COUNT] = {
	[TABLE_LINEAR] = {"linear", parse_linear}, [TABLE_STRIPED] = {"striped", parse_striped},
	[TABLE_ZERO] = {"zero", parse_zero},	   [TABLE_ERROR] = {"error", parse_error},
	[TABLE_CRYPT] = {"crypt", parse_crypt},	   [TABLE_VERITY] = {"verity", parse_verity},
	[TABLE_VDO] = {"vdo", parse_vdo},
};

const char *table_target_name(enum table_target target)
{
	return targets[target].name;
}

int table_blame(const struct table_line *line, struct error *error)
{
	return error_prefix(error, "table line %u: %s", line->number, targets[line->target].name);
}

int fields_parse_target(struct fields *fields)
{
	struct table_line *line = fields->line;
	const char *name = field_word(fields, "target");

	for (unsigned i = 0; name && i < TABLE_TARGET_COUNT; i++) {
		if (strcasecmp(name, targets[i].name) != 0)
			continue;
		line->target = (enum table_target)i;
		if (targets[i].parse(fields) < 0 || fields_end(fields) < 0)
			return table_blame(line, fields->error);
		return 0;
	}
	if (name)
		error_format(fields->error, ERROR_UNSUPPORTED,
			     "the target %s is not supported; linear, striped, zero, error, crypt, "
			     "verity and vdo are",
			     field_quote(name).text);
	return error_prefix(fields->error, "table line %u", line->number);
}
