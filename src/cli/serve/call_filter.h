/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Where Landlock cannot reach all threads, seccomp can. A filter sees no paths, so it refuses whole
 * system calls: those that Landlock would refuse for every path.
 */
#pragma once

#include <stdbool.h>

#include "util/error.h"

struct call_filter_exceptions {
	bool reading;	/* Opening any file or folder, to read it. */
	bool debugging; /* Running programs, and tracing. */
};

/* Binds every thread of the process, libraries' included, and takes new privileges from each. */
int call_filter_install(const struct call_filter_exceptions *exceptions, struct error *error);
