/* SPDX-License-Identifier: GPL-2.0-or-later */
/* DEVICE OFFSET TAG_BYTES MODE [COUNT OPTIONS...] */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "target/check.h"
#include "target/fields.h"
#include "target/integrity/volume.h"
#include "util/describe.h"

/* Words that are only there or not. */
static const struct {
	const char *word;
	size_t offset;
} switches[] = {
	{"recalculate", offsetof(struct integrity_parameters, recalculates)},
	{"reset_recalculate", offsetof(struct integrity_parameters, resets)},
	{"allow_discards", offsetof(struct integrity_parameters, allow_discards)},
	{"fix_padding", offsetof(struct integrity_parameters, fix_padding)},
	{"fix_hmac", offsetof(struct integrity_parameters, fix_hmac)},
	{"legacy_recalculate", offsetof(struct integrity_parameters, legacy_recalculate)},
};

static bool *switch_in(const struct line *line, size_t index)
{
	return (bool *)((char *)line->parameters + switches[index].offset);
}

/* What follows a colon, as the only word of a line. */
static struct fields value_at(const struct fields *fields, char *colon)
{
	struct fields value = *fields;

	*colon = '\0';
	value.next = colon + 1;
	value.left = 1;
	return value;
}

/* ALGORITHM[:KEY] */
static int take_keyed(struct fields *value, const char *option, const char **algorithm,
		      const struct secret **key)
{
	const bool is_cipher = strcmp(option, "journal_crypt") == 0;
	const struct secret *line_key = value->line->key;
	char *colon = strchr(value->next, ':');
	struct fields digits = colon ? value_at(value, colon) : *value;
	const struct secret *taken;

	*algorithm = field_name(value, option);
	if (!*algorithm)
		return -1;
	if (!is_cipher && !checksum_bytes(*algorithm))
		return error_set(value->error, ERROR_UNSUPPORTED, "the %s %s is not supported",
				 option, field_quote(*algorithm).text);
	if ((is_cipher || checksum_needs_key(*algorithm)) != (colon != NULL))
		return error_set(value->error, ERROR_USAGE, "the %s takes a key%s", option,
				 is_cipher ? "" : " if it is an HMAC, and only then");
	if (colon && field_key(&digits) < 0)
		return -1;
	taken = colon ? value->line->key : NULL;
	value->line->key = line_key;
	*key = taken;
	return 0;
}

static void print_keyed(struct printer *printer, const char *option, const char *algorithm,
			const struct secret *key)
{
	if (algorithm)
		print_words(printer, "%s:%s%s", option, algorithm, key ? ":" : "");
	if (key)
		print_key_digits(printer, key);
}

static int take_option(struct fields *fields, struct integrity_parameters *integrity)
{
	static const char *const tuning[] = {"journal_sectors",
					     "interleave_sectors",
					     "buffer_sectors",
					     "journal_watermark",
					     "commit_time",
					     "bitmap_flush_interval",
					     NULL};
	struct integrity_journal_keys *keys = &integrity->journal_keys;
	struct line *line = fields->line;
	char *word = field_word(fields, "option");
	char *colon = strchr(word, ':');
	struct fields value;
	uint64_t number;

	for (size_t i = 0; i < ARRAY_LENGTH(switches); i++) {
		if (strcasecmp(word, switches[i].word) == 0) {
			*switch_in(line, i) = true;
			return 0;
		}
	}
	if (!colon)
		return field_refuse_option(fields, word, "; check its spelling");
	value = value_at(fields, colon);
	if (strcasecmp(word, "internal_hash") == 0)
		return take_keyed(&value, "internal_hash", &integrity->algorithm, &line->key);
	if (strcasecmp(word, "journal_crypt") == 0)
		return take_keyed(&value, "journal_crypt", &keys->cipher, &keys->cipher_key);
	if (strcasecmp(word, "journal_mac") == 0)
		return take_keyed(&value, "journal_mac", &keys->mac, &keys->mac_key);
	if (strcasecmp(word, "meta_device") == 0) {
		line->input_count = 2;
		line->inputs[1].node = fields->find(fields, "meta_device", value.next);
		return line->inputs[1].node ? 0 : -1;
	}
	if (strcasecmp(word, "sectors_per_bit") == 0)
		return field_number(&value, word, 0, UINT64_MAX, &integrity->sectors_per_bit);
	if (field_is_among(word, tuning))
		return field_number(&value, word, 0, UINT32_MAX, &number);
	if (strcasecmp(word, "block_size") != 0)
		return field_refuse_option(fields, word, "; check its spelling");
	if (field_number(&value, word, SECTOR_BYTES, INTEGRITY_BLOCK_MAX_BYTES, &number) < 0)
		return -1;
	line->sector_bytes = (uint32_t)number;
	if (!is_power_of_2(number))
		return error_set(fields->error, ERROR_USAGE,
				 "the block_size '%" PRIu64 "' is not a power of two", number);
	return 0;
}

static int integrity_parse(struct fields *fields)
{
	struct line *line = fields->line;
	struct integrity_parameters *integrity = line->parameters;
	uint64_t tag_bytes = 0;
	const char *word;

	if (fields_make_inputs(fields, 2) < 0 || field_range(fields, line->inputs, 0) < 0)
		return -1;
	line->input_count = 1;
	line->sector_bytes = SECTOR_BYTES;
	word = field_word(fields, "tag size");
	if (!word ||
	    (strcmp(word, "-") != 0 && field_parse_number(fields, "tag size", word, 1,
							  INTEGRITY_TAG_MAX_BYTES, &tag_bytes) < 0))
		return -1;
	word = field_word(fields, "mode");
	if (!word)
		return -1;
	if (!field_is_among(word, (const char *const[]){"j", "b", "d", "r", NULL}))
		return error_set(fields->error, ERROR_USAGE, "the mode %s is none of J, B, D and R",
				 field_quote(word).text);
	integrity->mode = (enum integrity_mode)toupper((unsigned char)word[0]);
	if (field_option_count(fields) < 0)
		return -1;
	while (fields->left) {
		if (take_option(fields, integrity) < 0)
			return -1;
	}
	integrity->recalculates |= integrity->resets;
	if (!integrity->algorithm && (!tag_bytes || integrity->mode == INTEGRITY_BITMAP ||
				      integrity->allow_discards || integrity->recalculates))
		return error_set(fields->error, ERROR_USAGE,
				 "a tag size of -, the mode B, allow_discards and recalculate each "
				 "need an internal_hash");
	integrity->tag_bytes =
		(uint32_t)(tag_bytes ? tag_bytes : checksum_bytes(integrity->algorithm));
	/* The offset is always the superblock's. */
	if (line->input_count > 1) {
		line->inputs[1].offset_bytes = line->inputs->offset_bytes;
		line->inputs->offset_bytes = 0;
	}
	integrity_line_settle(line);
	return fields_check_length(fields, line->sector_bytes, "blocks of its block_size");
}

static void integrity_print(const struct line *line, struct printer *printer)
{
	const struct integrity_parameters *integrity = line->parameters;
	const struct integrity_journal_keys *keys = &integrity->journal_keys;
	const bool has_large_blocks = line->sector_bytes > SECTOR_BYTES;
	unsigned count = line->input_count - 1 + has_large_blocks + !!integrity->algorithm +
			 !!integrity->sectors_per_bit + !!keys->cipher + !!keys->mac;

	for (size_t i = 0; i < ARRAY_LENGTH(switches); i++)
		count += *switch_in(line, i);
	print_device(printer, line->inputs);
	print_bytes(printer, SECTOR_BYTES, line->inputs[line->input_count - 1].offset_bytes);
	print_words(printer, "%" PRIu32 " %c %u", integrity->tag_bytes, (char)integrity->mode,
		    count);
	if (line->input_count > 1) {
		print_words(printer, "meta_device:");
		printer->print_name(printer, line->inputs[1].node);
	}
	if (has_large_blocks)
		print_words(printer, "block_size:%" PRIu32, line->sector_bytes);
	if (integrity->sectors_per_bit)
		print_words(printer, "sectors_per_bit:%" PRIu64, integrity->sectors_per_bit);
	for (size_t i = 0; i < ARRAY_LENGTH(switches); i++) {
		if (*switch_in(line, i))
			print_words(printer, "%s", switches[i].word);
	}
	print_keyed(printer, "internal_hash", integrity->algorithm, line->key);
	print_keyed(printer, "journal_crypt", keys->cipher, keys->cipher_key);
	print_keyed(printer, "journal_mac", keys->mac, keys->mac_key);
}

static struct device *open_line(const struct line *line, const struct target_context *context,
				struct error *error)
{
	return integrity_open(line, context, false, error);
}

static int integrity_describe(const struct line *line, struct json_object *object,
			      struct error *error)
{
	const struct integrity_parameters *integrity = line->parameters;

	if (describe_text(object, "algorithm", integrity->algorithm) &&
	    describe_number(object, "tag_bytes", integrity->tag_bytes) &&
	    describe_number(object, "sector_bytes", line->sector_bytes) &&
	    describe_text(object, "mode", (char[]){(char)integrity->mode, '\0'}))
		return 0;
	return error_no_memory(error);
}

static int integrity_check(const struct line *line, const struct target_context *context,
			   struct check *check, struct error *error)
{
	const struct integrity_parameters *integrity = line->parameters;
	struct device *device = integrity_open(line, context, true, error);

	if (!device && error->kind == ERROR_DAMAGED) {
		check_report(check,
			     &(struct finding){.part = "metadata", .message = error->message});
		return 0;
	}
	if (device && (!integrity->algorithm || integrity->mode == INTEGRITY_RECOVERY))
		return device_close(device, error);
	return check_by_reading(device, context->hooks, check, error);
}

#define INTEGRITY_TARGET                                                                           \
	.name = "integrity", .parameter_bytes = sizeof(struct integrity_parameters),               \
	.caches_writes = true, .owns_inputs = true, .parse = integrity_parse,                      \
	.print = integrity_print, .open = open_line, .describe = integrity_describe,               \
	.check = integrity_check

const struct target integrity_target = {INTEGRITY_TARGET};
static const struct target unverified_target = {INTEGRITY_TARGET, .lacks_checksums = true};
static const struct target recovery_target = {INTEGRITY_TARGET, .lacks_checksums = true,
					      .read_only = true};

void integrity_line_settle(struct line *line)
{
	const struct integrity_parameters *integrity = line->parameters;

	if (!integrity->algorithm) {
		line->target = &unverified_target;
		line->tag_bytes = integrity->tag_bytes;
	}
	if (integrity->mode == INTEGRITY_RECOVERY)
		line->target = &recovery_target;
}
