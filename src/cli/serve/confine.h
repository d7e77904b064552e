/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a server gives up once its exports are up. docs/reference/install.md says what that is. */
#pragma once

#include "cli/serve/exports.h"

/*
 * For every thread, for good: no new privileges, and where the kernel has Landlock, no opening,
 * making or removing of files. Whatever needs more must be open, or be a child, by now.
 * A failure is only a warning, since the volume is as safe as it was.
 */
void confine_server(const struct arguments *arguments, const struct exports *exports,
		    struct engine *engine);
