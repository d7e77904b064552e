/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The names of what is counted. The control socket, JSON and Prometheus share them. */
#pragma once

#include "block/request.h"
#include "stats/sample.h"

struct figure_term {
	const char *name;
	const char *help;
	bool is_total; /* It only rises. */
};

extern const char *const op_names[SAMPLE_OPS];
extern const char *const role_names[METER_ROLES];
extern const char *const latency_names[LATENCY_PARTS];
extern const struct figure_term figure_terms[FIGURE_COUNT];
