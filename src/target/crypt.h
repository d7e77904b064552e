/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The crypt layer: dm-crypt's data path. It knows nothing of headers. */
#pragma once

#include "block/device.h"

struct secret;

struct crypt_layer_options {
	const char *cipher;	  /* Such as "aes-xts-plain64". */
	const struct secret *key; /* Needed only during the call. */
	uint32_t sector_bytes;
	uint64_t offset_bytes;	    /* Of the data on the lower device. */
	uint64_t size_bytes;	    /* Whole sectors, inside the lower device. */
	uint64_t iv_offset_sectors; /* In 512-byte units. */
	bool iv_large_sectors;
	bool allow_discards;
};

struct device *crypt_layer_open(struct device *lower, const struct crypt_layer_options *options,
				struct error *error);
