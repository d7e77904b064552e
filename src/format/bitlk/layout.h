/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Where each byte of a BitLocker volume is, and whether it is encrypted there. */
#pragma once

#include "format/bitlk/metadata.h"

#define BITLK_RUNS_MAX 200000

enum bitlk_run_kind {
	BITLK_RUN_PLAIN,
	BITLK_RUN_ENCRYPTED,
	BITLK_RUN_HIDDEN, /* BitLocker's own, which the volume shows as zeros. */
};

struct bitlk_run {
	enum bitlk_run_kind kind;
	uint64_t start_bytes, end_bytes; /* In the device. */
};

struct bitlk_runs {
	struct bitlk_run *runs;
	size_t count, room;
};

/*
 * Gives the volume's runs in order. The caller frees them, even after a failure. With `guesses`,
 * the volume's maps and an interrupted conversion are ignored, so some of the runs may be wrong.
 */
int bitlk_lay_out(struct device *device, const struct bitlk_metadata *metadata, bool guesses,
		  struct bitlk_runs *volume, struct error *error);
