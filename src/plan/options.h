/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The options that belong to no format, and finding any option by its name. */
#pragma once

#include "util/options.h"

/* Those that say what an action is to do, and those of any volume. */
extern const struct option_spec action_options[], volume_options[];

/* The name has no dashes in front, and may be qualified. NULL if there is no such option. */
const struct option_spec *options_find(const char *name);

/* Checks a value, which is NULL for a flag. Whether anything uses it is checked later. */
int options_parse(const char *name, const char *value, struct option_setting *setting,
		  struct error *error);
