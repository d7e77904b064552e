/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/raid.h"

#include <stdio.h>

#include "target/check.h"
#include "target/raid/legs.h"
#include "target/raid/line.h"
#include "util/describe.h"

#define DIRTY_AND_DEGRADED "the RAID is both dirty and degraded, so its parity may give wrong data"
#define UNFINISHED_WRITES                                                                          \
	"the RAID lacks a leg and stopped while it was being written, so its parity may be wrong " \
	"there"

static struct place locate_stripe(const void *context, uint64_t offset_bytes)
{
	const struct line *line = context;
	const struct array_shape *shape =
		&((const struct raid_parameters *)line->parameters)->shape;
	const struct spot spot = shape_locate(shape, 0, offset_bytes, 0);

	return (struct place){
		.device = raid_data(line, spot.member)->device,
		.offset_bytes = spot.offset_bytes,
		.length_bytes = shape->chunk_bytes - (offset_bytes & (shape->chunk_bytes - 1)),
		.stripes = shape->members,
		.chunk_bytes = shape->chunk_bytes,
		.span_bytes = line->size_bytes - offset_bytes,
	};
}

static struct device *open_raid0(const struct line *line, const struct target_context *context,
				 struct error *error)
{
	const unsigned count = line->input_count / 2;
	struct device **devices =
		arena_allocate(context->arena, count, sizeof(struct device *), error);
	const struct fan_out_options options = {
		.kind = "raid",
		.name = raid_data(line, 0)->device->name,
		.size_bytes = line->size_bytes,
		.locate = locate_stripe,
		.context = line,
		.lowers = devices,
		.lower_count = count,
		.holders = devices,
		.holder_count = count,
	};

	if (!devices)
		return NULL;
	for (unsigned leg = 0; leg < count; leg++)
		devices[leg] = raid_data(line, leg)->device;
	return fan_out_open(context->engine, &options, error);
}

static int refuse_uncovered(const struct legs *legs, struct error *error)
{
	char list[ERROR_MESSAGE_BYTES / 2] = "";
	size_t used = 0;

	for (unsigned leg = 0; leg < legs->spec.shape.members && used < sizeof(list); leg++) {
		if (legs->faults[leg])
			used += (size_t)snprintf(list + used, sizeof(list) - used, "%s leg %u %s",
						 used ? ";" : ":", leg, legs->faults[leg]);
	}
	return error_set(error, ERROR_DAMAGED, "too few of the RAID's %u legs are left%s",
			 legs->spec.shape.members, list);
}

static bool has_write_hole(const struct legs *legs)
{
	return shape_parities(&legs->spec.shape) && legs->is_dirty && legs->is_degraded;
}

static struct device *raid_open(const struct line *line, const struct target_context *context,
				struct error *error)
{
	const struct hooks *hooks = context->hooks;
	struct legs legs;

	if (raid_read_legs(line, context->arena, &legs, error) < 0)
		return NULL;
	if (!legs.is_covered) {
		refuse_uncovered(&legs, error);
		return NULL;
	}
	if (has_write_hole(&legs)) {
		if (!hooks->damaged) {
			error_format(error, ERROR_DAMAGED,
				     DIRTY_AND_DEGRADED
				     "; 'lamina read --salvage' reads it anyway");
			return NULL;
		}
		hooks->damaged(hooks->damage_context, DIRTY_AND_DEGRADED);
		legs.spec.trusted_bytes = UINT64_MAX;
	}
	if (legs.spec.trusted_regions && hooks->damaged) {
		hooks->damaged(hooks->damage_context, UNFINISHED_WRITES);
		legs.spec.trusted_regions = NULL;
	} else if (legs.spec.trusted_regions) {
		engine_warn(context->engine,
			    UNFINISHED_WRITES "; reads that need it fail, except with --salvage");
	}
	if (legs.spec.shape.level == 0)
		return open_raid0(line, context, error);
	for (unsigned leg = 0; leg < legs.spec.shape.members; leg++) {
		if (legs.faults[leg] && raid_data(line, leg)->node)
			engine_warn(context->engine,
				    "leg %u of the RAID, in %s, is left out: it %s", leg,
				    raid_data(line, leg)->device->name, legs.faults[leg]);
	}
	return array_open(&legs.spec, line, context->engine, error);
}

static int raid_describe(const struct line *line, struct json_object *object, struct error *error)
{
	const struct array_shape *shape =
		&((const struct raid_parameters *)line->parameters)->shape;

	if (!describe_text(object, "raid_type", raid_type(shape)) ||
	    !describe_number(object, "legs", shape->members) ||
	    (shape->level != 1 && !describe_number(object, "chunk_bytes", shape->chunk_bytes)))
		return error_no_memory(error);
	return 0;
}

static int raid_check(const struct line *line, const struct target_context *context,
		      struct check *check, struct error *error)
{
	const struct raid_parameters *raid = line->parameters;
	char message[128];
	struct legs legs;

	if (raid_read_legs(line, context->arena, &legs, error) < 0)
		return -1;
	/* The format that has assembled an array knows more of its members. */
	for (unsigned leg = 0; !raid->assembly && leg < raid->shape.members; leg++) {
		if (!legs.faults[leg])
			continue;
		snprintf(message, sizeof(message), "leg %u %s", leg, legs.faults[leg]);
		check_report(check,
			     &(struct finding){"member", message, raid_data(line, leg)->device,
					       .repairable = legs.is_covered});
	}
	if (legs.is_dirty)
		check_report(check,
			     &(struct finding){"state",
					       has_write_hole(&legs)
						       ? DIRTY_AND_DEGRADED
						       : "the RAID is dirty, and needs a resync",
					       .repairable = !has_write_hole(&legs),
					       .repair_removes = legs.needs_resync});
	if (legs.spec.trusted_regions)
		check_report(check,
			     &(struct finding){.part = "state", .message = UNFINISHED_WRITES});
	if (!legs.is_covered)
		return 0;
	return array_compare(&legs.spec, legs.synced_bytes, context->hooks, check, error);
}

static int raid_repair(const struct line *line, struct error *error)
{
	const struct raid_parameters *raid = line->parameters;
	struct arena arena = {0};
	struct legs legs;
	int status = raid_read_legs(line, &arena, &legs, error);

	if (status == 0 && legs.needs_resync) {
		status = array_resync(&legs.spec, line, error);
		if (status == 0 && raid->assembly)
			raid->assembly->synced_bytes = UINT64_MAX;
	}
	arena_empty(&arena);
	return status;
}

const struct target raid_target = {
	.name = "raid",
	.parameter_bytes = sizeof(struct raid_parameters),
	.lacks_checksums = true,
	.parse = raid_parse,
	.print = raid_print,
	.open = raid_open,
	.describe = raid_describe,
	.check = raid_check,
	.repair = raid_repair,
};
