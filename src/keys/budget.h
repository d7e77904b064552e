/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * How much key derivation headers may demand that the user has not named. A step is an iteration of
 * PBKDF2, or a KiB of one pass of Argon2. A keyslot that takes two seconds has about 2^23.
 */
#pragma once

#include "util/error.h"

#define KEY_STEPS_MAX (UINT64_C(1) << 28)

struct key_budget {
	uint64_t own_steps;    /* Of the layer that is being opened. They are spent first. */
	uint64_t common_steps; /* Whatever the others have left. */
	bool lacks_memory;     /* Set where the header asks for more than there is. */
};

/* Before a key is derived. A budget of NULL has no limit. */
int key_budget_spend(struct key_budget *budget, uint64_t steps, struct error *error);
