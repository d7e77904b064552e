/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "keys/budget.h"

int key_budget_spend(struct key_budget *budget, uint64_t steps, struct error *error)
{
	uint64_t own_steps;

	if (!budget)
		return 0;
	if (steps > min_u64(KEY_STEPS_MAX, budget->own_steps + budget->common_steps))
		return error_set(error, ERROR_UNSUPPORTED,
				 "%s for a search; name this volume with --volume, or its layers "
				 "with --stack",
				 steps > KEY_STEPS_MAX ? "its key takes too long to derive"
						       : "there are too many keys to derive");
	own_steps = min_u64(steps, budget->own_steps);
	budget->own_steps -= own_steps;
	budget->common_steps -= steps - own_steps;
	return 0;
}
