/* SPDX-License-Identifier: GPL-2.0-or-later */
/* V4 DEVICE PHYSICAL_BLOCKS 512|4096 CACHE_BLOCKS ERA_LENGTH [OPTION VALUE]..., or an older form */
#include "target/vdo/line.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "target/fields.h"
#include "util/describe.h"

#define VERSION 4
/* The kernel's recommended cache, and its longest era. */
#define CACHE_BLOCKS 32768
#define ERA_MAX_BLOCKS 16380

void vdo_line_settle(struct line *line, const struct vdo_super *super)
{
	struct vdo_parameters *vdo = line->parameters;
	const uint64_t usable_blocks =
		super->journal_blocks - min_u64(super->journal_blocks / 4, 11);

	line->size_bytes = super->logical_blocks * VDO_BLOCK_BYTES;
	vdo->physical_blocks = vdo_recorded_blocks(super);
	vdo->sector_bytes = VDO_BLOCK_BYTES;
	vdo->cache_blocks = CACHE_BLOCKS;
	/* The kernel's era counts blocks of 311 entries, and spans at most half the journal. */
	vdo->era_blocks = min_u64(ERA_MAX_BLOCKS, usable_blocks / 2 * 434 / 311);
}

/* As in the kernel, any other name with a number is a count of threads, or a limit. */
static int take_option(struct fields *fields, struct vdo_parameters *vdo)
{
	static const char *const fractions[] = {"0.25", "0.5", "0.50", "0.75", NULL};
	const char *word = field_word(fields, "option");
	uint64_t number;
	bool is_sparse;

	if (strcasecmp(word, "deduplication") == 0)
		return field_switch(fields, "deduplication setting", &vdo->deduplication);
	if (strcasecmp(word, "compression") == 0)
		return field_switch(fields, "compression setting", &vdo->compression);
	/* These two matter only when the kernel formats a blank device. */
	if (strcasecmp(word, "indexSparse") == 0)
		return field_switch(fields, "indexSparse setting", &is_sparse);
	if (strcasecmp(word, "indexMemory") == 0 && fields->left &&
	    field_is_among(fields->next, fractions))
		return field_word(fields, "value") ? 0 : -1;
	if (field_number(fields, "value", 0, UINT32_MAX, &number) < 0)
		return error_prefix(fields->error, "the option %s", field_quote(word).text);
	return 0;
}

/* The first version has no number. */
static int take_version(struct fields *fields, uint64_t *version)
{
	const char *word = fields->next;

	*version = 0;
	if (!fields->left || !field_starts_with(word, "V") || !field_is_digits(word + 1))
		return 0;
	field_word(fields, "version");
	return field_parse_number(fields, "version", word + 1, 1, VERSION, version);
}

/* Older versions have fields that the kernel now passes over. */
static int skip_if(struct fields *fields, bool is_there, const char *name)
{
	return is_there && !field_word(fields, name) ? -1 : 0;
}

static int take_tuning(struct fields *fields, struct vdo_parameters *vdo, uint64_t version)
{
	if (field_number(fields, "minimum I/O size", 0, UINT32_MAX, &vdo->sector_bytes) < 0)
		return -1;
	if (vdo->sector_bytes != SECTOR_BYTES && vdo->sector_bytes != VDO_BLOCK_BYTES)
		return error_set(fields->error, ERROR_USAGE,
				 "the minimum I/O size '%" PRIu64 "' is neither 512 nor 4096",
				 vdo->sector_bytes);
	if (skip_if(fields, version <= 1, "read cache setting") < 0 ||
	    skip_if(fields, version <= 1, "read cache size") < 0 ||
	    field_number(fields, "cache size", 0, UINT32_MAX, &vdo->cache_blocks) < 0 ||
	    field_number(fields, "era length", 1, UINT32_MAX, &vdo->era_blocks) < 0 ||
	    skip_if(fields, version <= 2, "RAID 5 setting") < 0 ||
	    skip_if(fields, version <= 3, "write policy") < 0 ||
	    skip_if(fields, version <= 2, "pool name") < 0)
		return -1;
	return skip_if(fields, version <= 1, "list of threads");
}

int vdo_line_parse(struct fields *fields)
{
	struct vdo_parameters *vdo = fields->line->parameters;
	uint64_t version;

	if (fields_make_inputs(fields, 1) < 0 || take_version(fields, &version) < 0)
		return -1;
	if (!version && fields->left != 10)
		return error_set(fields->error, ERROR_USAGE, "the version, V4, is missing");
	if (field_device(fields, "device", fields->line->inputs) < 0 ||
	    (version && field_number(fields, "physical size", 1, VDO_PHYSICAL_BLOCKS_MAX,
				     &vdo->physical_blocks) < 0) ||
	    take_tuning(fields, vdo, version) < 0)
		return -1;
	vdo->deduplication = true;
	while (fields->left) {
		if (take_option(fields, vdo) < 0)
			return -1;
	}
	return fields_check_length(fields, VDO_BLOCK_BYTES, "blocks");
}

uint64_t vdo_line_physical_blocks(const struct line *line)
{
	const struct vdo_parameters *vdo = line->parameters;

	return vdo->physical_blocks ? vdo->physical_blocks
				    : line->inputs->device->size_bytes / VDO_BLOCK_BYTES;
}

void vdo_line_print(const struct line *line, struct printer *printer)
{
	const struct vdo_parameters *vdo = line->parameters;

	print_words(printer, "V%d", VERSION);
	print_device(printer, line->inputs);
	print_words(printer, "%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "%s%s",
		    vdo_line_physical_blocks(line), vdo->sector_bytes, vdo->cache_blocks,
		    vdo->era_blocks, vdo->deduplication ? "" : " deduplication off",
		    vdo->compression ? " compression on" : "");
}

int vdo_line_describe(const struct line *line, const char *device, struct json_object *object,
		      struct error *error)
{
	const struct vdo_parameters *vdo = line->parameters;
	char text[PATH_MAX + 128];

	snprintf(text, sizeof(text),
		 "0 %" PRIu64 " vdo V%d %s %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64,
		 line->size_bytes / SECTOR_BYTES, VERSION, device, vdo_line_physical_blocks(line),
		 vdo->sector_bytes, vdo->cache_blocks, vdo->era_blocks);
	return describe_text(object, "table", text) ? 0 : error_no_memory(error);
}
