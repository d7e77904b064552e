/* SPDX-License-Identifier: GPL-2.0-or-later */
/* dm-verity, as a target. */
#pragma once

#include "target/target.h"
#include "target/verity/verity.h"

/* The line's inputs. The last is there only with FEC. */
enum {
	VERITY_DATA,
	VERITY_HASH,
	VERITY_FEC,
	VERITY_INPUTS_MAX
};

struct verity_line {
	struct verity_image image; /* The target sets its devices, and starts it. */
	struct verity_layer_options options;
};

extern const struct target verity_target;

/* Sets the ranges and the count of the inputs from the geometry, and from FEC that is laid out. */
void verity_line_settle(struct line *line);

/* The target's parse and print. */
int verity_line_parse(struct fields *fields);
void verity_line_print(const struct line *line, struct printer *printer);
