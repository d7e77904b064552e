/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/raid/line.h"

#include <inttypes.h>
#include <string.h>

#include "target/fields.h"

#define DEFAULT_COPIES 2

static const struct type {
	const char *name;
	unsigned level, layout;
} types[] = {
	{"raid0", 0, 0},
	{"raid1", 1, 0},
	{"raid4", 5, LAYOUT_PARITY_FIRST},
	{"raid5_n", 5, LAYOUT_PARITY_LAST},
	{"raid5_la", 5, LAYOUT_LEFT_ASYMMETRIC},
	{"raid5_ra", 5, LAYOUT_RIGHT_ASYMMETRIC},
	{"raid5_ls", 5, LAYOUT_LEFT_SYMMETRIC},
	{"raid5_rs", 5, LAYOUT_RIGHT_SYMMETRIC},
	{"raid6_zr", 6, LAYOUT_ZERO_RESTART},
	{"raid6_nr", 6, LAYOUT_N_RESTART},
	{"raid6_nc", 6, LAYOUT_N_CONTINUE},
	{"raid6_n_6", 6, LAYOUT_PARITY_LAST},
	{"raid6_la_6", 6, LAYOUT_Q_LAST + LAYOUT_LEFT_ASYMMETRIC},
	{"raid6_ra_6", 6, LAYOUT_Q_LAST + LAYOUT_RIGHT_ASYMMETRIC},
	{"raid6_ls_6", 6, LAYOUT_Q_LAST + LAYOUT_LEFT_SYMMETRIC},
	{"raid6_rs_6", 6, LAYOUT_Q_LAST + LAYOUT_RIGHT_SYMMETRIC},
	/* Their layouts are only the flags. */
	{"raid10", 10, 0},
	{"raid10_near", 10, 0},
	{"raid10_far", 10, LAYOUT_FAR_SETS},
	{"raid10_offset", 10, LAYOUT_FAR_SETS | LAYOUT_OFFSET},
};

bool raid_set_type(struct array_shape *shape, const char *type, unsigned copies)
{
	for (size_t i = 0; i < ARRAY_LENGTH(types); i++) {
		if (strcasecmp(type, types[i].name) != 0)
			continue;
		shape->level = types[i].level;
		shape->layout = types[i].layout;
		if (shape->level == 10 && copies <= ARRAY_MEMBERS_MAX)
			shape->layout |= shape->layout ? copies << LAYOUT_FAR_SHIFT | 1
						       : 1 << LAYOUT_FAR_SHIFT | copies;
		return true;
	}
	return false;
}

const char *raid_type(const struct array_shape *shape)
{
	if (shape_far_copies(shape) > 1 &&
	    (shape_near_copies(shape) > 1 || (shape->layout & LAYOUT_OLD_FAR_SETS)))
		return NULL;
	for (size_t i = 0; i < ARRAY_LENGTH(types); i++) {
		if (types[i].level == shape->level &&
		    (!shape_parities(shape) || types[i].layout == shape->layout))
			return types[i].name;
	}
	return NULL;
}

int raid_check_line(const struct line *line, enum error_kind kind, struct error *error)
{
	const struct array_shape *shape =
		&((const struct raid_parameters *)line->parameters)->shape;
	uint64_t unit_bytes = shape->chunk_bytes;

	if (shape_check(shape, kind, error) < 0)
		return -1;
	if (shape->level == 1)
		unit_bytes = SECTOR_BYTES;
	else if (shape_near_copies(shape) == 1)
		unit_bytes *= shape->members - shape_parities(shape);
	if (!line->size_bytes || line->size_bytes % unit_bytes)
		return error_set(
			error, kind,
			"the length '%" PRIu64
			"' is not whole chunks on every leg; it must be a multiple of %" PRIu64,
			line->size_bytes / SECTOR_BYTES, unit_bytes / SECTOR_BYTES);
	return 0;
}

/* What the options say, beyond the parameters. */
struct choices {
	const char *format;
	uint64_t copies;
	bool uses_near_sets;
	unsigned least_legs; /* That the indexes need. */
};

static int parse_leg_index(struct fields *fields, bool *flags, struct choices *choices)
{
	uint64_t leg;

	if (field_number(fields, "index of a leg", 0, ARRAY_MEMBERS_MAX - 1, &leg) < 0)
		return -1;
	flags[leg] = true;
	choices->least_legs = (unsigned)max_u64(choices->least_legs, leg + 1);
	return 0;
}

static int parse_option(struct fields *fields, struct choices *choices)
{
	static const char *const tunings[] = {"daemon_sleep",	  "min_recovery_rate",
					      "stripe_cache",	  "max_recovery_rate",
					      "max_write_behind", NULL};
	struct raid_parameters *raid = fields->line->parameters;
	const char *word = field_name(fields, "option");
	uint64_t unused;

	if (!word)
		return -1;
	if (strcmp(word, "sync") == 0 || strcmp(word, "nosync") == 0) {
		if (raid->sync)
			return error_set(fields->error, ERROR_USAGE,
					 "give only one of sync and nosync");
		raid->sync = word[0] == 's' ? RAID_SYNC : RAID_NOSYNC;
		return 0;
	}
	if (strcmp(word, "rebuild") == 0)
		return parse_leg_index(fields, raid->rebuilds, choices);
	if (strcmp(word, "write_mostly") == 0)
		return parse_leg_index(fields, raid->is_write_mostly, choices);
	if (strcmp(word, "region_size") == 0)
		return field_bytes(fields, "region size", SECTOR_BYTES, &raid->region_bytes);
	if (strcmp(word, "data_offset") == 0) {
		raid->has_data_offset = true;
		return field_bytes(fields, "data offset", SECTOR_BYTES, &raid->data_offset_bytes);
	}
	if (field_is_among(word, tunings))
		return field_number(fields, word, 0, INT32_MAX, &unused);
	if (strcmp(word, "delta_disks") == 0)
		return field_refuse_option(fields, word, ": it starts a reshape");
	if (field_starts_with(word, "journal_"))
		return field_refuse_option(fields, word, ": a journal can hold the newest data");
	if (raid->shape.level != 10)
		return field_refuse_option(fields, word, "");
	if (strcmp(word, "raid10_copies") == 0)
		return field_number(fields, "count of copies", 2, ARRAY_MEMBERS_MAX,
				    &choices->copies);
	if (strcmp(word, "raid10_format") == 0) {
		choices->format = field_name(fields, "raid10 format");
		return choices->format ? 0 : -1;
	}
	choices->uses_near_sets = strcmp(word, "raid10_use_near_sets") == 0;
	return choices->uses_near_sets ? 0 : field_refuse_option(fields, word, "");
}

/* As in the kernel, the option alone decides the format, whichever name the type has. */
static int settle_raid10(struct fields *fields, const struct choices *choices)
{
	struct array_shape *shape = &((struct raid_parameters *)fields->line->parameters)->shape;
	char type[32];

	snprintf(type, sizeof(type), "raid10_%s", choices->format);
	if (!raid_set_type(shape, type, (unsigned)choices->copies))
		return error_set(fields->error, ERROR_USAGE,
				 "the raid10 format %s is not near, far or offset",
				 field_quote(choices->format).text);
	if (choices->uses_near_sets)
		shape->layout &= ~LAYOUT_FAR_SETS;
	return 0;
}

static int parse_legs(struct fields *fields, unsigned least)
{
	struct line *line = fields->line;
	struct raid_parameters *raid = line->parameters;
	uint64_t legs;

	if (field_number(fields, "count of legs", least, ARRAY_MEMBERS_MAX, &legs) < 0)
		return -1;
	if (fields->left != 2 * legs)
		return error_set(fields->error, ERROR_USAGE,
				 "the count of legs '%" PRIu64
				 "' needs as many pairs of devices, but %u words follow",
				 legs, fields->left);
	raid->shape.members = (unsigned)legs;
	if (fields_make_inputs(fields, 2 * raid->shape.members) < 0)
		return -1;
	for (unsigned leg = 0; leg < legs; leg++) {
		if (field_device_or_none(fields, "metadata device", raid_metadata(line, leg)) < 0 ||
		    field_device_or_none(fields, "data device", raid_data(line, leg)) < 0)
			return -1;
		if (raid_metadata(line, leg)->node && !raid_data(line, leg)->node)
			return error_set(fields->error, ERROR_USAGE,
					 "leg %u has a metadata device, but no data device", leg);
	}
	return 0;
}

/* TYPE COUNT CHUNK_SECTORS [OPTIONS...] LEGS, then METADATA_DEVICE DATA_DEVICE for each leg */
int raid_parse(struct fields *fields)
{
	struct raid_parameters *raid = fields->line->parameters;
	struct choices choices = {"near", DEFAULT_COPIES, .least_legs = 1};
	const char *type = field_word(fields, "RAID type");
	uint64_t count, rest;

	if (!type)
		return -1;
	if (!raid_set_type(&raid->shape, type, DEFAULT_COPIES))
		return error_set(
			fields->error, ERROR_UNSUPPORTED,
			"the RAID type %s is not one of dm-raid's, such as raid1 or raid5_ls",
			field_quote(type).text);
	if (field_number(fields, "count of parameters", 1, fields->left - !!fields->left, &count) <
	    0)
		return -1;
	rest = fields->left - count;
	if (field_bytes(fields, "chunk size", SECTOR_BYTES, &raid->shape.chunk_bytes) < 0)
		return -1;
	while (fields->left > rest) {
		if (parse_option(fields, &choices) < 0)
			return -1;
	}
	if (fields->left < rest)
		return error_set(fields->error, ERROR_USAGE,
				 "the count of parameters '%" PRIu64
				 "' ends between an option and its value",
				 count);
	if ((raid->shape.level == 10 && settle_raid10(fields, &choices) < 0) ||
	    parse_legs(fields, choices.least_legs) < 0)
		return -1;
	return raid_check_line(fields->line, ERROR_USAGE, fields->error);
}

/* With no printer, it only counts the words. */
static unsigned print_option(struct printer *printer, bool is_given, const char *name,
			     const uint64_t *value)
{
	if (is_given && printer)
		print_words(printer, "%s", name);
	if (is_given && printer && value)
		print_words(printer, "%" PRIu64, *value);
	return is_given ? 1U + (value != NULL) : 0;
}

static unsigned print_options(const struct raid_parameters *raid, struct printer *printer)
{
	const struct array_shape *shape = &raid->shape;
	const bool is_far = shape_far_copies(shape) > 1, is_redundant = shape->level != 0;
	unsigned count =
		print_option(printer, raid->sync == RAID_SYNC && is_redundant, "sync", NULL);

	/* The kernel takes no nosync for RAID 6. */
	count += print_option(printer,
			      raid->sync == RAID_NOSYNC && is_redundant && shape->level != 6,
			      "nosync", NULL);
	for (uint64_t leg = 0; leg < shape->members; leg++) {
		count += print_option(printer, raid->rebuilds[leg], "rebuild", &leg);
		count += print_option(printer, raid->is_write_mostly[leg], "write_mostly", &leg);
	}
	count += print_option(printer, raid->region_bytes && is_redundant, "region_size",
			      &(uint64_t){raid->region_bytes / SECTOR_BYTES});
	count += print_option(printer, raid->has_data_offset, "data_offset",
			      &(uint64_t){raid->data_offset_bytes / SECTOR_BYTES});
	count += print_option(printer, shape->level == 10, "raid10_copies",
			      &(uint64_t){shape_copies(shape)});
	count += print_option(printer, is_far, "raid10_format", NULL);
	count += print_option(printer, is_far, shape->layout & LAYOUT_OFFSET ? "offset" : "far",
			      NULL);
	return count + print_option(printer, is_far && !(shape->layout & LAYOUT_FAR_SETS),
				    "raid10_use_near_sets", NULL);
}

void raid_print(const struct line *line, struct printer *printer)
{
	const struct raid_parameters *raid = line->parameters;
	const struct array_shape *shape = &raid->shape;
	const char *type = raid_type(shape);

	/* The kernel needs a raid10's copies to be whole sectors on each leg. */
	printer->is_inexact |=
		!type || (shape->level == 10 &&
			  line->size_bytes / SECTOR_BYTES * shape_copies(shape) % shape->members);
	print_words(printer, "%s %u", type ? type : "unknown", 1 + print_options(raid, NULL));
	print_bytes(printer, SECTOR_BYTES, shape->level == 1 ? 0 : shape->chunk_bytes);
	print_options(raid, printer);
	print_words(printer, "%u", shape->members);
	for (unsigned leg = 0; leg < shape->members; leg++) {
		if (raid->assembly || !raid_data(line, leg)->node)
			print_words(printer, "-");
		else
			print_device(printer, raid_metadata(line, leg));
		print_device(printer, raid_data(line, leg));
	}
}
