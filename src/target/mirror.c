/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Where a region is out of sync, only the first leg has its true contents. */
#include "target/mirror.h"

#include <inttypes.h>

#include "block/blocking.h"
#include "target/array/array.h"
#include "target/check.h"
#include "target/fields.h"
#include "util/bytes.h"
#include "util/describe.h"

#define LOG_MAGIC 0x4d695272
#define LOG_VERSION 2
#define LOG_BITS_OFFSET_BYTES 1024
#define NOT_IN_SYNC "the mirror's first leg is missing, and no log says that the others are in sync"

static unsigned count_legs(const struct line *line)
{
	return line->input_count -
	       ((const struct mirror_parameters *)line->parameters)->has_disk_log;
}

static int parse_log(struct fields *fields, struct line_input *log)
{
	struct mirror_parameters *mirror = fields->line->parameters;
	const char *word = field_name(fields, "type of log");
	uint64_t count;

	if (!word)
		return -1;
	mirror->has_disk_log = strcmp(word, "disk") == 0;
	if (!mirror->has_disk_log && strcmp(word, "core") != 0)
		return error_set(fields->error, ERROR_UNSUPPORTED,
				 "the type of log %s is neither core nor disk",
				 field_quote(word).text);
	if (field_number(fields, "count of the log's arguments", 1U + mirror->has_disk_log,
			 2U + mirror->has_disk_log, &count) < 0 ||
	    (mirror->has_disk_log && field_device_or_none(fields, "log's device", log) < 0) ||
	    field_bytes(fields, "region size", SECTOR_BYTES, &mirror->region_bytes) < 0)
		return -1;
	if (!is_power_of_2(mirror->region_bytes))
		return error_set(fields->error, ERROR_USAGE,
				 "the region size '%" PRIu64 "' is not a power of two",
				 mirror->region_bytes / SECTOR_BYTES);
	if (count == 1U + mirror->has_disk_log)
		return 0;
	word = field_name(fields, "log's sync or nosync");
	if (!word)
		return -1;
	if (strcmp(word, "sync") != 0 && strcmp(word, "nosync") != 0)
		return field_refuse_option(fields, word, "; the log takes sync or nosync");
	mirror->sync = word[0] == 's' ? MIRROR_SYNC : MIRROR_NOSYNC;
	return 0;
}

/* core|disk COUNT [LOG] REGION_SECTORS [sync|nosync] LEGS, DEVICE OFFSET for each, [COUNT OPTIONS]
 */
static int mirror_parse(struct fields *fields)
{
	struct line *line = fields->line;
	struct mirror_parameters *mirror = line->parameters;
	struct line_input log = {0};
	uint64_t legs;

	if (parse_log(fields, &log) < 0 ||
	    field_number(fields, "count of legs", 2, MIRROR_LEGS_MAX, &legs) < 0 ||
	    fields_make_inputs(fields, (unsigned)legs + mirror->has_disk_log) < 0)
		return -1;
	if (mirror->has_disk_log)
		line->inputs[legs] = log;
	for (unsigned leg = 0; leg < legs; leg++) {
		struct line_input *input = &line->inputs[leg];

		input->length_bytes = line->size_bytes;
		if (field_device_or_none(fields, "device", input) < 0 ||
		    field_bytes(fields, "offset", SECTOR_BYTES, &input->offset_bytes) < 0)
			return -1;
	}
	if (field_option_count(fields) < 0)
		return -1;
	while (fields->left) {
		const char *word = field_word(fields, "option");

		if (strcasecmp(word, "handle_errors") == 0)
			mirror->handles_errors = true;
		else if (strcasecmp(word, "keep_log") == 0)
			mirror->keeps_log = true;
		else
			return field_refuse_option(fields, word, "");
	}
	return 0;
}

static void mirror_print(const struct line *line, struct printer *printer)
{
	const struct mirror_parameters *mirror = line->parameters;
	const unsigned legs = count_legs(line);

	print_words(printer, "%s %d", mirror->has_disk_log ? "disk" : "core",
		    1 + mirror->has_disk_log + (mirror->sync != MIRROR_SYNC_AS_LOGGED));
	if (mirror->has_disk_log)
		print_device(printer, &line->inputs[legs]);
	print_bytes(printer, SECTOR_BYTES, mirror->region_bytes);
	if (mirror->sync != MIRROR_SYNC_AS_LOGGED)
		print_words(printer, "%s", mirror->sync == MIRROR_SYNC ? "sync" : "nosync");
	print_words(printer, "%u", legs);
	for (unsigned leg = 0; leg < legs; leg++)
		print_range(printer, &line->inputs[leg]);
	if (mirror->handles_errors || mirror->keeps_log)
		print_words(printer, "%d%s%s", mirror->handles_errors + mirror->keeps_log,
			    mirror->handles_errors ? " handle_errors" : "",
			    mirror->keeps_log ? " keep_log" : "");
}

struct mirror_survey {
	struct array_spec spec;
	unsigned missing; /* Legs. */
	bool lacks_log;	  /* It is missing, or cannot be read. */
	bool is_dirty;	  /* The log has regions that are out of sync. */
	bool needs_resync;
};

static int read_bits(const struct line *line, struct arena *arena, uint64_t logged_regions,
		     struct mirror_survey *survey, struct error *error)
{
	const struct mirror_parameters *mirror = line->parameters;
	const uint64_t regions = (line->size_bytes - 1) / mirror->region_bytes + 1;
	struct intent_holder *holder = arena_allocate(arena, 1, sizeof(*holder), error);
	struct array_spec *spec = &survey->spec;
	struct error ignored;
	uint8_t *bits;

	if (regions > INTENT_REGIONS_MAX)
		return error_set(error, ERROR_UNSUPPORTED,
				 "the mirror has %" PRIu64 " regions; the most is %" PRIu64,
				 regions, INTENT_REGIONS_MAX);
	bits = holder ? arena_allocate(arena, (regions + 7) / 8, 1, error) : NULL;
	if (!bits)
		return -1;
	*holder = (struct intent_holder){.input = count_legs(line),
					 .region_bytes = mirror->region_bytes,
					 .bits_offset_bytes = LOG_BITS_OFFSET_BYTES,
					 .clears_bits = true};
	survey->lacks_log = device_read(line->inputs[holder->input].device, LOG_BITS_OFFSET_BYTES,
					bits, (regions + 7) / 8, &ignored) < 0;
	if (survey->lacks_log)
		return 0;
	for (uint64_t region = 0; region < regions; region++) {
		const uint8_t bit = (uint8_t)(1U << region % 8);

		/* The mirror has grown. */
		if (region >= logged_regions)
			bits[region / 8] = mirror->sync == MIRROR_NOSYNC ? bits[region / 8] | bit
									 : bits[region / 8] & ~bit;
		survey->is_dirty |= !(bits[region / 8] & bit);
	}
	if (mirror->sync != MIRROR_SYNC) {
		spec->trusted_bytes = UINT64_MAX;
		spec->trusted_regions = survey->is_dirty ? bits : NULL;
		spec->region_bytes = mirror->region_bytes;
	}
	spec->holders = holder;
	spec->holder_count = 1;
	if (survey->is_dirty)
		spec->unwritable = "some regions are out of sync; 'lamina check --repair' or Linux "
				   "resyncs them";
	survey->needs_resync = survey->is_dirty && !survey->missing && logged_regions >= regions;
	return 0;
}

/* Linux starts a blank log afresh, as it does one in memory, so neither needs to hear of writes. */
static int read_log(const struct line *line, struct arena *arena, struct mirror_survey *survey,
		    struct error *error)
{
	const struct line_input *log = &line->inputs[count_legs(line)];
	uint8_t header[16];
	struct error ignored;

	survey->lacks_log =
		!log->node || device_read(log->device, 0, header, sizeof(header), &ignored) < 0;
	if (survey->lacks_log || get_le32(header) != LOG_MAGIC)
		return 0;
	if (!get_le32(header + 4) || get_le32(header + 4) > LOG_VERSION)
		return error_set(error, ERROR_UNSUPPORTED,
				 "the mirror's log, in %s, has the unknown version %" PRIu32,
				 log->device->name, get_le32(header + 4));
	return read_bits(line, arena, get_le64(header + 8), survey, error);
}

static int take_survey(const struct line *line, struct arena *arena, struct mirror_survey *survey,
		       struct error *error)
{
	const struct mirror_parameters *mirror = line->parameters;
	const unsigned legs = count_legs(line);
	struct array_spec *spec = &survey->spec;

	*survey = (struct mirror_survey){
		.spec = {.kind = "mirror",
			 .shape = {.level = 1, .members = legs},
			 .size_bytes = line->size_bytes,
			 .members = arena_allocate(arena, legs, sizeof(struct array_member), error),
			 .trusted_bytes = mirror->sync == MIRROR_NOSYNC ? UINT64_MAX : 0}};
	if (!spec->members)
		return -1;
	if (!is_power_of_2(mirror->region_bytes) || !line->size_bytes)
		return error_set(error, ERROR_DAMAGED,
				 "the mirror is empty, or its region size is not a power of two");
	for (unsigned leg = 0; leg < legs; leg++) {
		const struct line_input *input = &line->inputs[leg];

		spec->members[leg] = (struct array_member){input->device, input->offset_bytes};
		survey->missing += !input->node;
	}
	if (survey->missing == legs)
		return error_set(error, ERROR_DAMAGED, "all of the mirror's legs are missing");
	if (mirror->has_disk_log && read_log(line, arena, survey, error) < 0)
		return -1;
	if (survey->lacks_log)
		spec->unwritable = "its log is missing, or cannot be read";
	if (survey->missing)
		spec->unwritable = "a leg is missing";
	return 0;
}

static struct device *mirror_open(const struct line *line, const struct target_context *context,
				  struct error *error)
{
	const struct hooks *hooks = context->hooks;
	struct mirror_survey survey;
	struct array_spec *spec = &survey.spec;

	if (take_survey(line, context->arena, &survey, error) < 0)
		return NULL;
	if (!spec->members->device && (!spec->trusted_bytes || spec->trusted_regions)) {
		if (!hooks->damaged) {
			error_format(error, ERROR_DAMAGED,
				     NOT_IN_SYNC "; 'lamina read --salvage' reads them anyway");
			return NULL;
		}
		hooks->damaged(hooks->damage_context, NOT_IN_SYNC);
		spec->trusted_bytes = UINT64_MAX;
		spec->trusted_regions = NULL;
	}
	return array_open(spec, line, context->engine, error);
}

static int mirror_describe(const struct line *line, struct json_object *object, struct error *error)
{
	const struct mirror_parameters *mirror = line->parameters;

	if (!describe_number(object, "legs", count_legs(line)) ||
	    !describe_text(object, "log", mirror->has_disk_log ? "disk" : "core") ||
	    !describe_number(object, "region_bytes", mirror->region_bytes))
		return error_no_memory(error);
	return 0;
}

static int mirror_check(const struct line *line, const struct target_context *context,
			struct check *check, struct error *error)
{
	struct mirror_survey survey;
	char message[64];
	bool is_covered;

	if (take_survey(line, context->arena, &survey, error) < 0)
		return -1;
	is_covered = line->inputs->node || (survey.spec.trusted_bytes && !survey.is_dirty);
	for (unsigned leg = 0; leg < count_legs(line); leg++) {
		snprintf(message, sizeof(message), "leg %u is missing", leg);
		if (!line->inputs[leg].node)
			check_report(check, &(struct finding){"member", message,
							      .repairable = is_covered});
	}
	if (survey.lacks_log || survey.is_dirty)
		check_report(check,
			     &(struct finding){"state",
					       survey.is_dirty
						       ? "some regions are out of sync"
						       : "the log is missing, or cannot be read",
					       .repairable = is_covered,
					       .repair_removes = survey.needs_resync});
	return array_compare(&survey.spec, UINT64_MAX, context->hooks, check, error);
}

static int mirror_repair(const struct line *line, struct error *error)
{
	struct arena arena = {0};
	struct mirror_survey survey;
	int status = take_survey(line, &arena, &survey, error);

	if (status == 0 && survey.needs_resync)
		status = array_resync(&survey.spec, line, error);
	arena_empty(&arena);
	return status;
}

const struct target mirror_target = {
	.name = "mirror",
	.parameter_bytes = sizeof(struct mirror_parameters),
	.lacks_checksums = true,
	.parse = mirror_parse,
	.print = mirror_print,
	.open = mirror_open,
	.describe = mirror_describe,
	.check = mirror_check,
	.repair = mirror_repair,
};
