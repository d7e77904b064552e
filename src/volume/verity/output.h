/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Where a new tree or FEC goes. A file that it has to itself is made whole and then given its name.
 * One that holds other things, such as the data, is changed in place, and put back after a failure.
 * Meanwhile the signals that ask a process to end are held back.
 */
#pragma once

#include <signal.h>

#include "volume/layer.h"

struct output_range {
	uint64_t start_bytes, end_bytes;
};

struct output {
	/* Set by the owner. The rest starts zeroed. */
	const char *name; /* NULL if the owner sets the device. */
	bool named_twice; /* By both --hash-device and --fec-device. */
	/* What will be written, in order. Either may be empty. */
	struct output_range ranges[2];
	uint64_t file_min_bytes; /* For a file that has to grow anyway. */

	struct device *device; /* Set, or replaced, by output_open. The volume closes it. */

	/* Private. */
	bool in_place, was_blank, grown;
	int fd; /* If grown. */
	uint64_t old_bytes;
	sigset_t old_mask;
};

/* Without --force, bytes that are not zeros are refused. Files grow as needed. */
int output_open(struct output *output, const struct layer *layer, struct error *error);

/* Whether a signal is being held back. */
bool output_interrupted(void);

/* In the reverse order of opening. It need not have been opened. If failed, undoes what it can. */
void output_close(struct output *output, bool failed);
