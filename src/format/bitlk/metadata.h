/* SPDX-License-Identifier: GPL-2.0-or-later */
/* BitLocker's boot sector, and the metadata of which a volume has three copies. */
#pragma once

#include "target/target.h"

#define BITLK_COPIES 3
#define BITLK_COPY_BYTES (64 * KIB)
#define BITLK_SECTOR_MAX_BYTES 4096
#define BITLK_VISTA_PLAIN_BYTES (8 * KIB)
#define BITLK_GUID_BYTES 16
#define BITLK_PROTECTORS_MAX 64

enum bitlk_state {
	BITLK_DECRYPTED = 1,
	BITLK_CONVERTING = 2,
	BITLK_PAUSED = 3,
	BITLK_ENCRYPTED = 4,
	BITLK_SWITCHING = 5,
};

enum bitlk_protection {
	BITLK_CLEAR_KEY = 0,
	BITLK_TPM = 0x100, /* Also a bit, beside those of a PIN and a startup key. */
	BITLK_STARTUP_KEY = 0x200,
	BITLK_RECOVERY_PASSWORD = 0x800,
	BITLK_SMART_CARD = 0x1000,
	BITLK_PASSWORD = 0x2000,
};

/* What an entry's value is. */
enum bitlk_type {
	BITLK_KEY = 1,
	BITLK_TEXT = 2,
	BITLK_STRETCH = 3,
	BITLK_SEALED = 5,
	BITLK_PROTECTOR = 8,
	BITLK_EXTERNAL_KEY = 9,
};

/* A value, or a list of entries. Empty if it is absent. */
struct bitlk_bytes {
	const uint8_t *start;
	size_t length;
};

/* One way to the master key, which in turn unseals the volume key. */
struct bitlk_protector {
	const uint8_t *guid;
	unsigned protection;
	struct bitlk_bytes entries;
};

struct bitlk_cipher {
	const char *name; /* dm-crypt's. */
	size_t key_bytes;
	bool has_diffuser;
};

struct bitlk_metadata {
	uint32_t sector_bytes;
	bool is_to_go, is_vista;
	bool has_maps; /* Bitmaps say what is encrypted: Windows's "encrypt on write". */
	uint64_t map_offsets[2];
	uint64_t copy_offsets[BITLK_COPIES];
	uint32_t copy_bytes; /* That are reserved for each. */
	bool is_damaged[BITLK_COPIES];
	uint8_t vista_boot_sector[BITLK_SECTOR_MAX_BYTES]; /* As NTFS had it. */
	uint64_t vista_backup_offset_bytes;		   /* Of another marked one, or 0. */

	/* From the first sound copy. */
	unsigned state, next_state;
	uint64_t encrypted_bytes;  /* From the start. The volume's size, if it is all encrypted. */
	uint32_t converting_bytes; /* That were being rewritten. */
	uint64_t boot_offset_bytes, boot_bytes; /* Where the first sectors were moved to. */
	const uint8_t *guid;
	const struct bitlk_cipher *cipher; /* NULL only if the state is BITLK_DECRYPTED. */
	struct bitlk_bytes description;	   /* UTF-16. */
	struct bitlk_bytes sealed_key;
	struct bitlk_bytes hashed;
	/* No checksum covers these, so each sound copy's is kept. */
	struct bitlk_bytes sealed_hashes[BITLK_COPIES];
	struct bitlk_protector protectors[BITLK_PROTECTORS_MAX];
	unsigned protector_count;
};

/* The result is in the arena. */
struct bitlk_metadata *bitlk_read_metadata(struct device *device, struct arena *arena,
					   struct error *error);

/* The value of the first entry of that type. */
struct bitlk_bytes bitlk_find(struct bitlk_bytes entries, enum bitlk_type type);

static inline struct bitlk_bytes bitlk_skip(struct bitlk_bytes bytes, size_t count)
{
	return count < bytes.length
		       ? (struct bitlk_bytes){bytes.start + count, bytes.length - count}
		       : (struct bitlk_bytes){NULL, 0};
}

/* Whether all of it is encrypted, and is to stay so. */
static inline bool bitlk_is_whole(const struct bitlk_metadata *metadata)
{
	return !metadata->has_maps && metadata->state == BITLK_ENCRYPTED &&
	       metadata->next_state == BITLK_ENCRYPTED;
}
