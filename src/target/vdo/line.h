/* SPDX-License-Identifier: GPL-2.0-or-later */
/* dm-vdo, as a target. It has one input, and uses it from its start. */
#pragma once

#include "target/target.h"
#include "target/vdo/usage.h"

struct vdo_parameters {
	uint64_t physical_blocks; /* 0: all of the input. */
	bool deduplication, compression;
	/* Only for the kernel. Lamina takes requests of any size, and sizes its own caches. */
	uint64_t sector_bytes, cache_blocks, era_blocks;
	/* Stands in for the geometry block of a volume that is still being made, or is NULL. */
	const struct vdo_geometry *geometry;
};

extern const struct target vdo_target;

/* Sets the line's size, and the parameters that the kernel needs, to suit the volume. */
void vdo_line_settle(struct line *line, const struct vdo_super *super);

/* What the line says, or else the size of its input, which is open. */
uint64_t vdo_line_physical_blocks(const struct line *line);

/* Adds to the object the kernel's table line, for a device of that name. */
int vdo_line_describe(const struct line *line, const char *device, struct json_object *object,
		      struct error *error);

/* Adds to the object the volume's shape, and how much of it is in use. */
int vdo_report(const struct vdo_disk *disk, const struct vdo_usage *usage,
	       struct json_object *object, struct error *error);

/* The same for an open line's device, as it is now. */
int vdo_report_in_use(struct device *device, struct json_object *object, struct error *error);

/* The target's parse and print. */
int vdo_line_parse(struct fields *fields);
void vdo_line_print(const struct line *line, struct printer *printer);
