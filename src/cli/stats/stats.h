/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The forms in which `stats` and `top` show a server. See docs/reference/monitoring.md. */
#pragma once

#include <stdio.h>

#include "cli/arguments.h"
#include "export/control/bottleneck.h"

struct stats {
	const struct sample *total; /* Since the server started. */
	const struct sample *interval;
	struct bottleneck bottleneck;
};

/* The lines at the top of the text, which `top` does not scroll. */
#define STATS_SUMMARY_LINES 3

/* Takes --control, and --interval or its default. */
int stats_options(const struct arguments *arguments, const char **path, uint64_t *interval_ns,
		  struct error *error);

/* Names are shortened, and columns left out, to fit that width. 0 is no limit. */
void stats_print_text(FILE *file, const struct stats *stats, unsigned width);

/* These two return -1 if memory ran out. */
int stats_print_json(FILE *file, const struct stats *stats);
int stats_print_prometheus(FILE *file, const struct stats *stats);
