/* SPDX-License-Identifier: GPL-2.0-or-later */
/* dm-crypt: encrypts the line's sectors with its key. It has one input. */
#pragma once

#include "crypto/sector_aead.h"
#include "target/target.h"

#define CRYPT_SECTOR_MAX_BYTES 4096

struct crypt_parameters {
	const char *cipher;	    /* Such as "aes-xts-plain64". */
	uint64_t iv_offset_sectors; /* In 512-byte units. */
	bool iv_large_sectors;
	bool allow_discards;
	uint32_t tag_bytes;	/* Not 0 if it is authenticated. */
	uint32_t mac_key_bytes; /* 0: the usual. */
};

extern const struct target crypt_target;
/* A crypt line that has tag_bytes. */
extern const struct target crypt_authenticated_target;

/* The target's open: its data path. */
struct device *crypt_open(const struct line *line, const struct target_context *context,
			  struct error *error);

struct sector_aead_spec crypt_aead_spec(const struct line *line);
struct device *crypt_open_authenticated(const struct line *line,
					const struct target_context *context, struct error *error);
int crypt_check_authenticated(const struct line *line, const struct target_context *context,
			      struct check *check, struct error *error);
