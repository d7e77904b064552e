/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Before Windows encrypts or decrypts a chunk in place, it logs the first bytes of each sector's
 * ciphertext. It changes the chunk's bit afterwards, and logs an empty entry when it rests.
 */
#pragma once

#include "target/target.h"

#define BITLK_SAMPLE_BYTES 16
#define BITLK_SAMPLES_MAX_BYTES MIB

struct sector_cipher;

/* A region's log. */
struct bitlk_log {
	struct device *device;
	uint64_t offset_bytes;
	uint32_t bytes, entry_bytes;
};

/* The chunk that a log's newest entry names. */
struct bitlk_conversion {
	uint64_t offset_bytes; /* 0 if none was under way. */
	uint32_t sectors;
	uint8_t *samples; /* The caller's, with room for BITLK_SAMPLES_MAX_BYTES. */
};

enum bitlk_proof {
	BITLK_IS_PLAIN,
	BITLK_IS_ENCRYPTED,
	BITLK_IS_SKIPPED,   /* It holds BitLocker's metadata. */
	BITLK_IS_REWRITTEN, /* It is no longer what was logged, in either form. */
};

/* False if the log is damaged. */
bool bitlk_read_log(const struct bitlk_log *log, struct bitlk_conversion *conversion);

/* What one of the chunk's sectors is, as the device has it. It is overwritten. */
enum bitlk_proof bitlk_prove(const struct bitlk_conversion *conversion, uint32_t index,
			     uint8_t *sector, uint32_t sector_bytes, struct sector_cipher *cipher);
