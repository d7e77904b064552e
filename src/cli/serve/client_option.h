/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The value of --client: NAME[:SETTING,...]. */
#pragma once

#include "export/fair/policy.h"
#include "util/error.h"

#define CLIENT_NAME_MAX_BYTES 64

struct client_option {
	char name[CLIENT_NAME_MAX_BYTES + 1];
	struct fair_terms terms;
};

#define CLIENT_DEFAULT_TERMS                                                                       \
	((struct fair_terms){.weight = FAIR_WEIGHT_DEFAULT, .class = FAIR_BEST_EFFORT})

int client_option_parse(struct client_option *option, const char *text, struct error *error);
