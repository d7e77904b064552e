/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The metadata of an Apple Core Storage volume that FileVault2 has encrypted. */
#pragma once

#include <uuid.h>

#include "target/target.h"

#define FVAULT2_BLOCK_BYTES 8192
#define FVAULT2_SALT_BYTES 16
#define FVAULT2_WRAPPED_BYTES 24
#define FVAULT2_KEYS_MAX 24 /* More than a block has room for. */

/* A key of 16 bytes, in AES key wrap. */
struct fvault2_key {
	uint8_t wrapped[FVAULT2_WRAPPED_BYTES];
	/* Only a user's: for PBKDF2, which gives the key that it is wrapped in. */
	uint8_t salt[FVAULT2_SALT_BYTES];
	uint32_t iterations;
};

struct fvault2_metadata {
	uuid_t physical_uuid, family_uuid;
	uint64_t offset_bytes, size_bytes; /* Of the logical volume. */
	/* A user's key unwraps the volume key. */
	struct fvault2_key users[FVAULT2_KEYS_MAX], volume_key;
	unsigned user_count;
};

int fvault2_read_metadata(struct device *device, struct fvault2_metadata *metadata,
			  struct error *error);
