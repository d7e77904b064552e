/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Growing a volume. Sizes are planned from the top down, so a refusal comes before any change. They
 * are applied from the bottom up, so a crash leaves each layer on one that is large enough.
 */
#pragma once

#include "plan/plan.h"

/* The caller sets the plan, and the rest starts zeroed. */
struct growth {
	struct plan *plan;
	/* What the store, and then each layer, must offer. 0: no more than now. */
	uint64_t sizes_bytes[1 + STACK_LAYERS_MAX];
	bool has_grown; /* The last that was visited. */
	unsigned grown_count;
};

/* An error if a layer is of a format that cannot grow. */
int growth_check_layers(const struct plan *plan, struct error *error);

/* Changes nothing. The input of each layer is open. With a size of 0, the volume keeps its own. */
int growth_plan(struct growth *growth, uint64_t size_bytes, struct error *error);

/* It starts by closing every layer. */
int growth_apply(struct growth *growth, struct error *error);
