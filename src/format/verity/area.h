/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Where a new tree or FEC goes. A file that it has to itself is made whole and then given its name.
 * One that holds other things, such as the data, is changed in place, and put back after a failure.
 * Meanwhile the signals that ask a process to end are held back.
 */
#pragma once

#include <signal.h>

#include "block/pass.h"
#include "format/format.h"

struct area_range {
	uint64_t start_bytes, end_bytes;
};

struct area {
	/* Set by the owner. The rest starts zeroed. */
	const char *name; /* NULL if the owner sets the node. */
	bool named_twice; /* By both --hash-device and --fec-device. */
	/* What will be written, in order. Either may be empty. */
	struct area_range ranges[2];
	uint64_t file_min_bytes; /* A file is grown to this. A device need not be. */
	bool is_unfinished; /* The ranges hold what an interrupted run left, so need no --force. */
	/* Optional. A file that has to grow does so by one write of these, its last bytes. */
	const void *ending;
	size_t ending_bytes;

	struct node *node; /* Open, once area_open has succeeded. */

	/* Private. */
	const struct layer *layer;
	bool in_place, was_blank;
	uint64_t old_bytes;
	sigset_t old_mask;
};

/* Without --force, bytes that are not zeros are refused. Files grow as needed. */
int area_open(struct area *area, const struct layer *layer, struct error *error);

/* Whether a signal is being held back. */
bool area_interrupted(void);

/* The options of the pass, but they also end it when a signal is being held back. */
struct copy_options area_interruptible(struct pass *pass);

/* In the reverse order of opening. It need not have been opened. If failed, undoes what it can. */
void area_close(struct area *area, bool failed);
