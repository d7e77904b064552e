/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Where each byte of a BitLocker volume is, and whether it is encrypted there. */
#pragma once

#include "format/bitlk/metadata.h"

#define BITLK_RUNS_MAX 200000

enum bitlk_run_kind {
	BITLK_RUN_PLAIN,
	BITLK_RUN_ENCRYPTED,
	BITLK_RUN_HIDDEN, /* BitLocker's own, which the volume shows as zeros. */
	BITLK_RUN_BOOT,	  /* One sector, which shows as the metadata's vista_boot_sector. */
};

struct bitlk_run {
	enum bitlk_run_kind kind;
	uint64_t start_bytes, end_bytes; /* In the device. */
};

struct bitlk_runs {
	struct bitlk_run *runs;
	size_t count, room;
};

struct bitlk_survey_options {
	/* Whatever is in doubt is taken as its bit says, or else as encrypted. It may be wrong. */
	bool guesses;
	/*
	 * Called only if Windows stopped in the middle of a chunk. The cipher stays the context's.
	 * Without this, such a chunk is taken as its bit says.
	 */
	struct sector_cipher *(*get_cipher)(void *context, struct error *error);
	void *context;
};

/* Gives the volume's runs in order. The caller frees them, even after a failure. */
int bitlk_lay_out(struct device *device, const struct bitlk_metadata *metadata,
		  const struct bitlk_survey_options *options, struct bitlk_runs *volume,
		  struct error *error);
