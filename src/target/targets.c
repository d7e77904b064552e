/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/target.h"

#include <strings.h>

/* TARGETS is ROW(name) for each name in the rows of meson.build. */
#define ROW(name) extern const struct target name##_target;
TARGETS
#undef ROW

#define ROW(name) &name##_target,
const struct target *const targets[] = {TARGETS NULL};

const struct target *target_find(const char *name)
{
	const struct target *const *target = targets;

	while (*target && strcasecmp((*target)->name, name) != 0)
		target++;
	return *target;
}
