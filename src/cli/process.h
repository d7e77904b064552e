/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the program changes about the process that it was started as. */
#pragma once

#include "util/error.h"

/* First of all: standard descriptors, text, core dumps, and signals that I/O raises. */
int process_prepare(struct error *error);

/* Whether that entry of environ is the program's own, which a command should not inherit. */
bool process_has_added(const char *entry);

/* Between fork and exec: undoes what a command would otherwise inherit. */
void process_restore(void);
