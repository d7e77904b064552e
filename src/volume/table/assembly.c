/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Opens a table's devices from the bottom up. A line of crypt, verity or vdo is a device; the other
 * lines are only segments, which cost a few dozen bytes each.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "crypto/secret.h"
#include "target/blank.h"
#include "target/linear.h"
#include "target/segments.h"
#include "volume/builder.h"
#include "volume/check.h"
#include "volume/table/internal.h"

void assembly_add_holder(struct assembly *assembly, struct member *member)
{
	unsigned index = assembly->holder_count++;

	assembly->holders[index] = member->device;
	memset(member->holders, 0, sizeof(member->holders));
	member->holders[index / 64] = UINT64_C(1) << (index % 64);
}

static void share_holders(struct member *member, const struct member *lower)
{
	for (size_t i = 0; i < ARRAY_LENGTH(member->holders); i++)
		member->holders[i] |= lower->holders[i];
}

static int check_ranges(const struct assembly *assembly, const struct table_line *line,
			struct error *error)
{
	for (unsigned i = 0; i < line->range_count; i++) {
		const struct table_range *range = &line->ranges[i];
		const struct device *device = assembly_device(assembly, range);

		if (range->length_bytes &&
		    !device_contains(device, range->offset_bytes, range->length_bytes))
			return error_set(error, ERROR_DAMAGED,
					 "the device %s is too small: it has %" PRIu64
					 " sectors, and the line needs %" PRIu64
					 " from the offset %" PRIu64,
					 device->name, device->size_bytes / TABLE_SECTOR_BYTES,
					 range->length_bytes / TABLE_SECTOR_BYTES,
					 range->offset_bytes / TABLE_SECTOR_BYTES);
	}
	return 0;
}

static int prepare_line(struct assembly *assembly, const struct table_line *line,
			struct check *check, struct error *error)
{
	struct layer *layer;

	if (check_ranges(assembly, line, error) < 0)
		return -1;
	if (line->target != TABLE_VERITY && line->target != TABLE_VDO)
		return 0;
	if (check && check->repairs && line->target == TABLE_VDO && assembly->read_only)
		return error_set(error, ERROR_DENIED,
				 "a verity line makes the volume read-only; to repair this line, "
				 "open it alone, as with --table-name");
	layer = assembly_prepare_layer(assembly, line, error);
	if (!layer)
		return -1;
	return check ? check_one_layer(check, layer, error) : 0;
}

/* The result is adapted. NULL is a failure whose error is set. */
static struct device *push(struct assembly *assembly, const char *name, struct device *device,
			   struct error *error)
{
	if (device) {
		device->name = name;
		device->read_only |= assembly->read_only;
	}
	return volume_push(assembly->volume, device, error) < 0 ? NULL : assembly->volume->top;
}

static struct device *blank_of(struct assembly *assembly, enum table_target target,
			       struct error *error)
{
	struct device **blank = target == TABLE_ZERO ? &assembly->zero : &assembly->error;
	struct engine *engine = assembly->volume->engine;

	if (!*blank)
		*blank = volume_keep(assembly->volume, target == TABLE_ZERO
							       ? blank_open_zero(engine, error)
							       : blank_open_error(engine, error));
	return *blank;
}

/* For a line that is not linear or striped. */
static int open_line(struct assembly *assembly, const struct table_line *line, const char *name,
		     struct member *member, struct error *error)
{
	struct layer *layer = assembly_layer_of(assembly, line);

	*member = (struct member){.is_checkable = line->target != TABLE_ERROR};
	if (layer) {
		member->device = push(assembly, name, layer->kind->ops->open(layer, error), error);
		if (layer->kind->caches_writes)
			assembly_add_holder(assembly, member);
	} else if (line->target == TABLE_CRYPT) {
		*member = assembly->members[line->ranges->device->index];
		member->device =
			push(assembly, name, assembly_open_crypt(assembly, line, error), error);
	} else {
		member->device = blank_of(assembly, line->target, error);
	}
	return member->device ? 0 : table_blame(line, error);
}

static bool only_remaps(const struct table_line *line)
{
	return line->target == TABLE_LINEAR || line->target == TABLE_STRIPED;
}

static void add_leg(struct member *member, struct segment_leg *leg, const struct member *lower,
		    uint64_t offset_bytes)
{
	*leg = (struct segment_leg){lower->device, offset_bytes};
	share_holders(member, lower);
	member->is_checkable &= lower->is_checkable;
}

static int add_segment(struct assembly *assembly, const struct table_line *line, const char *name,
		       struct member *member, struct segment *segment, struct error *error)
{
	const unsigned leg_count = only_remaps(line) ? line->range_count : 1;
	struct segment_leg *legs =
		leg_count == 1 ? &segment->only_leg
			       : table_allocate(assembly->table, leg_count, sizeof(*legs), error);
	struct member own;

	if (!legs)
		return -1;
	*segment = (struct segment){
		.end_bytes = line->start_bytes + line->size_bytes,
		.chunk_bytes = leg_count > 1 ? line->chunk_bytes : line->size_bytes,
		.legs = legs,
		.leg_count = leg_count,
	};
	if (only_remaps(line)) {
		for (unsigned i = 0; i < leg_count; i++)
			add_leg(member, &legs[i], &assembly->members[line->ranges[i].device->index],
				line->ranges[i].offset_bytes);
		return 0;
	}
	if (open_line(assembly, line, name, &own, error) < 0)
		return -1;
	add_leg(member, legs, &own, 0);
	return 0;
}

static struct device *join(struct assembly *assembly, const struct member *member,
			   struct segments_options *options, struct error *error)
{
	size_t count = 0;
	struct device **holders;

	for (size_t i = 0; i < ARRAY_LENGTH(member->holders); i++)
		count += (size_t)__builtin_popcountll(member->holders[i]);
	holders = table_allocate(assembly->table, count, sizeof(struct device *), error);
	if (!holders)
		return NULL;
	for (unsigned i = 0; i < assembly->holder_count; i++) {
		if (member->holders[i / 64] >> (i % 64) & 1)
			holders[options->holder_count++] = assembly->holders[i];
	}
	options->holders = holders;
	return segments_open(options, error);
}

static int open_mapped(struct assembly *assembly, const struct table_device *mapped,
		       struct error *error)
{
	const char *name = *mapped->name ? mapped->name : assembly->name;
	struct member *member = &assembly->members[mapped->index];
	struct segment *segments =
		table_allocate(assembly->table, mapped->line_count, sizeof(*segments), error);
	struct segments_options options = {.name = name, .segments = segments};
	const struct segment_leg *leg = NULL;
	struct device *device;

	if (!segments)
		return -1;
	member->is_checkable = true;
	for (const struct table_line *line = mapped->lines; line; line = line->next) {
		if (add_segment(assembly, line, name, member, &segments[options.segment_count++],
				error) < 0)
			return -1;
	}
	if (options.segment_count == 1 && segments->leg_count == 1 && mapped->lines->range_count)
		leg = segments->legs;
	if (leg && !only_remaps(mapped->lines) && leg->device->size_bytes == mapped->size_bytes) {
		member->device = leg->device;
		return 0;
	}
	device = leg ? linear_open(leg->device, leg->offset_bytes, mapped->size_bytes, error)
		     : join(assembly, member, &options, error);
	member->device = push(assembly, name, device, error);
	return member->device ? 0 : -1;
}

static int open_devices(struct assembly *assembly, struct check *check, struct error *error)
{
	struct table *table = assembly->table;

	assembly->members =
		table_allocate(table, table->device_count, sizeof(struct member), error);
	if (!assembly->members || assembly_open_files(assembly, error) < 0)
		return -1;
	for (unsigned i = 0; i < table->device_count; i++) {
		const struct table_device *device = table->devices[i];

		for (const struct table_line *line = device->lines; line; line = line->next) {
			if (prepare_line(assembly, line, check, error) < 0)
				return table_blame(line, error);
		}
		if (check && check->unrepairable) {
			assembly->volume->top = NULL;
			return 0;
		}
		if (device->lines && open_mapped(assembly, device, error) < 0)
			return -1;
	}
	return 0;
}

int assembly_open(struct volume *volume, bool read_only, struct check *check, struct error *error)
{
	const char *name = volume_option(&volume->request->options, OPTION_TABLE_NAME).text;
	struct assembly *assembly = calloc(1, sizeof(*assembly));
	struct secret *text;
	int status = -1;

	if (!assembly)
		return error_no_memory(error);
	volume->assembly = assembly;
	assembly->volume = volume;
	text = assembly_read_text(assembly, error);
	if (text)
		assembly->table = table_parse((char *)text->bytes, text->length, name, error);
	if (assembly->table) {
		assembly->read_only = read_only || assembly->table->read_only;
		status = open_devices(assembly, check, error);
	}
	secret_free(text);
	secret_wipe_traces();
	return status < 0 ? table_conceal(error) : 0;
}

void assembly_free(struct assembly *assembly)
{
	if (!assembly)
		return;
	for (struct line_layer *item = assembly->layers; item; item = item->next) {
		if (item->layer.state)
			item->layer.kind->ops->release(&item->layer);
	}
	table_free(assembly->table);
	free(assembly);
}

bool assembly_is_checkable(const struct assembly *assembly)
{
	return assembly->layers &&
	       assembly->members[assembly->table->device_count - 1].is_checkable;
}
