/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A pass over a volume, whose progress goes to the user's hook. */
#pragma once

#include "block/copy.h"
#include "util/hooks.h"

struct pass {
	struct copy_options options; /* For a copy or a sweep. It points to this structure. */
	const struct hooks *hooks;
	uint64_t total_bytes; /* 0 if it is not known. */
};

void pass_init(struct pass *pass, const struct hooks *hooks, uint64_t total_bytes);
