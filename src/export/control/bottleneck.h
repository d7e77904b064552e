/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What held a server back during an interval. docs/reference/monitoring.md gives the rules. */
#pragma once

#include "stats/sample.h"

enum bottleneck_kind {
	BOTTLENECK_STORE,
	BOTTLENECK_CPU,
	BOTTLENECK_MEMORY,
	BOTTLENECK_CLIENT,
	BOTTLENECK_KINDS
};

struct bottleneck {
	enum bottleneck_kind kind;
	char reason[128];		  /* The evidence, for people. */
	const struct meter_sample *meter; /* The store, layer or client in question, or NULL. */
};

extern const char *const bottleneck_names[BOTTLENECK_KINDS];

/* A pure function of an interval (interval.h), which the result points into. */
struct bottleneck bottleneck_find(const struct sample *interval);
