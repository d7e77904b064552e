/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A target moves data, and is told everything in a table line. It knows no option, no header and no
 * other target. To add one, see docs/design/extending.md.
 */
#pragma once

#include "block/fan_out.h"
#include "util/arena.h"
#include "util/hooks.h"

/* The unit of a table's starts, lengths and offsets. */
#define SECTOR_BYTES 512

struct check;
struct fields;
struct printer;

/* A range that a line needs of another device. The graph checks that it is there. */
struct line_input {
	struct node *node; /* The graph's name for that device. NULL: a member that is missing. */
	uint64_t offset_bytes, length_bytes;
	struct device *device;	 /* Adapted. Set before any operation but parse and print. */
	const struct line *line; /* Set with that, if the device is one line and nothing more. */
};

/* A table line, whether it came from text or from a format. */
struct line {
	const struct target *target;
	uint64_t size_bytes;
	void *parameters;	  /* The target's own structure. */
	const struct secret *key; /* Optional. It is gone once the volume is open. */
	struct line_input *inputs;
	unsigned input_count;
	uint32_t sector_bytes; /* The least that Linux lets anyone read of it. 0: as its inputs. */
	uint32_t tag_bytes;    /* What it keeps with each such sector: see REQUEST_TAGGED. */
};

/* What the graph lends to its targets. It outlives their devices. */
struct target_context {
	struct engine *engine;
	const struct hooks *hooks;
	struct arena *arena;
};

/* No operation is for a worker, except map. */
struct target {
	const char *name;
	size_t parameter_bytes; /* The size of the structure, which starts zeroed. */
	bool read_only;		/* Nothing is written through it. */
	bool caches_writes;	/* Until a flush, they may be only in this process's memory. */
	bool passes_flushes;	/* All that it does with a flush is to send it to its inputs. */
	bool hides_sectors;	/* Linux can give it small sectors, whatever its inputs have. */
	bool lacks_checksums;	/* So passing its check does not verify its data. */
	bool owns_inputs;	/* Its metadata is there, so no second such line may use them. */

	/* Fills fields->line, whose size is set, from the words after the target's name. */
	int (*parse)(struct fields *fields);
	/* Optional. The reverse: words that parse and the kernel both take. */
	void (*print)(const struct line *line, struct printer *printer);

	/*
	 * One of these two. A target that only redirects has map, and needs no device of its own.
	 * The device from open is at least as large as the line. The graph adapts and closes it.
	 */
	struct place (*map)(const struct line *line, uint64_t offset_bytes);
	struct device *(*open)(const struct line *line, const struct target_context *context,
			       struct error *error);

	/* The rest are optional. This one adds members to what `info` shows, and never a key. */
	int (*describe)(const struct line *line, struct json_object *object, struct error *error);
	/* Before it is opened. Hands what is wrong to check_report, which is no error. */
	int (*check)(const struct line *line, const struct target_context *context,
		     struct check *check, struct error *error);
	/* Before check, on writable inputs. */
	int (*repair)(const struct line *line, struct error *error);
};

/* Every target. It ends with NULL. */
extern const struct target *const targets[];

/* In any letter case. NULL if there is none. */
const struct target *target_find(const char *name);
