/* SPDX-License-Identifier: GPL-2.0-or-later */
/* dm-crypt: encrypts the line's sectors with its key. It has one input. */
#pragma once

#include "target/target.h"

#define CRYPT_SECTOR_MAX_BYTES 4096

struct crypt_parameters {
	const char *cipher;	    /* Such as "aes-xts-plain64". */
	uint64_t iv_offset_sectors; /* In 512-byte units. */
	bool iv_large_sectors;
	bool allow_discards;
};

extern const struct target crypt_target;

/* The target's open: its data path. */
struct device *crypt_open(const struct line *line, const struct target_context *context,
			  struct error *error);
