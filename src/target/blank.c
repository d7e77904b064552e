/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/blank.h"

#include "target/fields.h"

static int zero_parse(struct fields *fields)
{
	return 0;
}

/* A device and an offset only lend the kernel's target their zones. */
static int error_parse(struct fields *fields)
{
	uint64_t offset_bytes;

	if (!fields->left)
		return 0;
	field_word(fields, "device");
	return field_bytes(fields, "offset", SECTOR_BYTES, &offset_bytes);
}

static struct place blank_map(const struct line *line, uint64_t offset_bytes)
{
	return (struct place){.length_bytes = line->size_bytes - offset_bytes,
			      .fails = line->target == &error_target};
}

const struct target zero_target = {
	.name = "zero", .passes_flushes = true, .parse = zero_parse, .map = blank_map};

const struct target error_target = {
	.name = "error", .passes_flushes = true, .parse = error_parse, .map = blank_map};
