/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The header of TrueCrypt and VeraCrypt: one sector, of a salt and then encrypted fields. */
#pragma once

#include "format/tcrypt/cascade.h"

#define TCRYPT_SALT_BYTES 64
#define TCRYPT_FIELDS_BYTES 448
#define TCRYPT_KEYS_BYTES 256

/* Where headers are. The two backups, and the hidden header of old, count back from the end. */
#define TCRYPT_HIDDEN_OFFSET (64 * KIB)
#define TCRYPT_SYSTEM_OFFSET (31 * KIB)
#define TCRYPT_BACKUP_BACK_BYTES (128 * KIB)
#define TCRYPT_HIDDEN_BACKUP_BACK_BYTES (64 * KIB)
#define TCRYPT_OLD_HIDDEN_BACK_BYTES 1536

/* The version with which TrueCrypt 6 moved the data and the hidden header, and added backups. */
#define TCRYPT_MODERN_VERSION 4

/* Keep it in a secret. */
struct tcrypt_header {
	/* What has opened it. */
	const struct cascade *cascade;
	const char *hash; /* Or "argon2id". */
	uint32_t iterations, memory_kib;

	bool is_veracrypt;
	bool is_made_in_place; /* Of a volume that had data before. */
	uint16_t version;
	uint32_t sector_bytes; /* Its file system's. The cipher's always have 512 bytes. */
	uint64_t hidden_bytes, volume_bytes;
	uint64_t area_offset_bytes, area_bytes; /* What is encrypted so far. */
	uint8_t keys[TCRYPT_KEYS_BYTES];
};

/* Where a volume's bytes are. It may reach beyond the device. */
struct tcrypt_layout {
	uint64_t offset_bytes, size_bytes;
	uint64_t encrypted_bytes; /* From its start. The rest is in the clear. */
	uint64_t iv_offset_sectors;
	uint64_t repaired_bytes; /* At its start. Windows has put these in the clear again. */
};

/* Whether the first 8 bytes of the fields are those of a header. */
bool tcrypt_has_signature(const uint8_t *fields);

/* Fills in all but what has opened it, from the decrypted fields. */
int tcrypt_decode(const uint8_t *fields, struct tcrypt_header *header, struct error *error);

/* For any but a system volume, on a device of that size. */
int tcrypt_lay_out(const struct tcrypt_header *header, bool is_hidden, uint64_t device_bytes,
		   struct tcrypt_layout *layout, struct error *error);

/* For a range of a system disk. The layout's offset is from the start of that range. */
int tcrypt_lay_out_system(const struct tcrypt_header *header, uint64_t start_bytes,
			  uint64_t size_bytes, struct tcrypt_layout *layout, struct error *error);
