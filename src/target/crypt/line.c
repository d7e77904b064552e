/* SPDX-License-Identifier: GPL-2.0-or-later */
/* CIPHER KEY IV_OFFSET DEVICE OFFSET [COUNT OPTIONS...] */
#include <inttypes.h>
#include <string.h>

#include "crypto/cipher_suite.h"
#include "crypto/secret.h"
#include "crypto/sector_cipher.h"
#include "target/crypt/crypt.h"
#include "target/fields.h"
#include "util/describe.h"

/* It is looked for first, since it decides what the cipher's name means. */
static bool has_integrity(const struct fields *fields)
{
	for (struct fields rest = *fields; rest.left;) {
		if (field_starts_with(field_word(&rest, "option"), "integrity:"))
			return true;
	}
	return false;
}

/* integrity:BYTES:aead */
static int take_integrity(struct fields *fields, char *word, struct crypt_parameters *crypt)
{
	char *size = strchr(word, ':') + 1, *type = strchr(size, ':');
	uint64_t bytes;

	if (!type || strcasecmp(type, ":aead") != 0)
		return field_refuse_option(fields, word, "; its type must be aead");
	*type = '\0';
	if (field_parse_number(fields, "size of a tag", size, 1, UINT8_MAX, &bytes) < 0)
		return -1;
	crypt->tag_bytes = (uint32_t)bytes;
	fields->line->target = &crypt_authenticated_target;
	return 0;
}

static int take_cipher(struct fields *fields, struct crypt_parameters *crypt)
{
	/* The cipher's own errors quote its name. */
	if (fields->left && field_quote(fields->next).text[0] != '\'')
		return error_set(fields->error, ERROR_USAGE,
				 "the cipher looks like a key; it comes first, and the key second");
	crypt->cipher = field_name(fields, "cipher");
	if (!crypt->cipher || field_key(fields) < 0)
		return -1;
	if (has_integrity(fields))
		return 0;
	return cipher_suite_parse_line(&(struct cipher_suite){0}, crypt->cipher,
				       fields->line->key->length, fields->error);
}

static int take_option(struct fields *fields, struct crypt_parameters *crypt)
{
	static const char *const tuning[] = {"same_cpu_crypt",	       "high_priority",
					     "submit_from_crypt_cpus", "no_read_workqueue",
					     "no_write_workqueue",     NULL};
	char *word = field_word(fields, "option");
	uint64_t bytes;

	if (field_starts_with(word, "integrity:"))
		return take_integrity(fields, word, crypt);
	if (strcasecmp(word, "allow_discards") == 0) {
		crypt->allow_discards = true;
	} else if (strcasecmp(word, "iv_large_sectors") == 0) {
		crypt->iv_large_sectors = true;
	} else if (field_starts_with(word, "sector_size:")) {
		if (field_parse_number(fields, "sector_size", strchr(word, ':') + 1, SECTOR_BYTES,
				       CRYPT_SECTOR_MAX_BYTES, &bytes) < 0)
			return -1;
		if (!is_power_of_2(bytes))
			return error_set(fields->error, ERROR_USAGE,
					 "the sector_size '%" PRIu64 "' is not a power of two",
					 bytes);
		fields->line->sector_bytes = (uint32_t)bytes;
	} else if (field_starts_with(word, "integrity_key_size:")) {
		if (field_parse_number(fields, "integrity_key_size", strchr(word, ':') + 1, 1,
				       4 * KIB, &bytes) < 0)
			return -1;
		crypt->mac_key_bytes = (uint32_t)bytes;
	} else if (!field_is_among(word, tuning)) {
		return field_refuse_option(fields, word, "; check its spelling");
	}
	return 0;
}

static int crypt_parse(struct fields *fields)
{
	struct line *line = fields->line;
	struct crypt_parameters *crypt = line->parameters;
	const bool has_tags = has_integrity(fields);

	if (take_cipher(fields, crypt) < 0 ||
	    field_number(fields, "IV offset", 0, UINT64_MAX, &crypt->iv_offset_sectors) < 0 ||
	    fields_make_inputs(fields, 1) < 0 ||
	    field_range(fields, line->inputs, line->size_bytes) < 0 ||
	    field_option_count(fields) < 0)
		return -1;
	line->sector_bytes = SECTOR_BYTES;
	while (fields->left) {
		if (take_option(fields, crypt) < 0)
			return -1;
	}
	if (has_tags && !crypt->tag_bytes)
		return error_set(fields->error, ERROR_USAGE,
				 "integrity: belongs among the options");
	if (has_tags) {
		const struct sector_aead_spec spec = crypt_aead_spec(line);

		if (sector_aead_check(&spec, fields->error) < 0)
			return -1;
	}
	if (crypt->iv_offset_sectors % (line->sector_bytes / SECTOR_BYTES))
		return error_set(fields->error, ERROR_USAGE,
				 "the IV offset '%" PRIu64 "' must be a multiple of %" PRIu32
				 " with this sector_size",
				 crypt->iv_offset_sectors, line->sector_bytes / SECTOR_BYTES);
	return fields_check_length(fields, line->sector_bytes, "sectors of its sector_size");
}

static void crypt_print(const struct line *line, struct printer *printer)
{
	const struct crypt_parameters *crypt = line->parameters;
	const bool has_large_sectors = line->sector_bytes > SECTOR_BYTES;
	const int count = crypt->allow_discards + has_large_sectors + crypt->iv_large_sectors +
			  !!crypt->tag_bytes + !!crypt->mac_key_bytes;

	print_words(printer, "%s", crypt->cipher);
	print_key(printer, line->key);
	print_words(printer, "%" PRIu64, crypt->iv_offset_sectors);
	print_range(printer, line->inputs);
	if (count)
		print_words(printer, "%d", count);
	if (crypt->allow_discards)
		print_words(printer, "allow_discards");
	if (crypt->tag_bytes)
		print_words(printer, "integrity:%" PRIu32 ":aead", crypt->tag_bytes);
	if (crypt->mac_key_bytes)
		print_words(printer, "integrity_key_size:%" PRIu32, crypt->mac_key_bytes);
	if (has_large_sectors)
		print_words(printer, "sector_size:%" PRIu32, line->sector_bytes);
	if (crypt->iv_large_sectors)
		print_words(printer, "iv_large_sectors");
}

static int crypt_describe(const struct line *line, struct json_object *object, struct error *error)
{
	const struct crypt_parameters *crypt = line->parameters;

	if (describe_text(object, "cipher", crypt->cipher) &&
	    describe_number(object, "key_bits", 8 * line->key->length) &&
	    describe_number(object, "sector_bytes", line->sector_bytes) &&
	    describe_number(object, "iv_offset_sectors", crypt->iv_offset_sectors) &&
	    describe_flag(object, "iv_large_sectors", crypt->iv_large_sectors) &&
	    describe_flag(object, "allow_discards", crypt->allow_discards))
		return 0;
	return error_no_memory(error);
}

const struct target crypt_target = {
	.name = "crypt",
	.parameter_bytes = sizeof(struct crypt_parameters),
	.passes_flushes = true,
	.parse = crypt_parse,
	.print = crypt_print,
	.open = crypt_open,
	.describe = crypt_describe,
};

const struct target crypt_authenticated_target = {
	.name = "crypt",
	.parameter_bytes = sizeof(struct crypt_parameters),
	.passes_flushes = true,
	.parse = crypt_parse,
	.print = crypt_print,
	.open = crypt_open_authenticated,
	.describe = crypt_describe,
	.check = crypt_check_authenticated,
};
