/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The LUKS1 header, as it is on disk. Nothing here does I/O. */
#pragma once

#include "format/luks/metadata.h"

#define LUKS1_KEYSLOTS 8
#define LUKS1_KEYSLOT_ENABLED 0x00ac71f3
#define LUKS1_KEYSLOT_DISABLED 0x0000dead
#define LUKS1_DIGEST_BYTES 20
#define LUKS_UUID_BYTES 40

/* Numbers are big-endian. Texts need not end within their fields. */
struct luks1_header {
	char magic[6];
	uint16_t version;
	char cipher[LUKS_NAME_BYTES];
	char mode[LUKS_NAME_BYTES];
	char hash[LUKS_NAME_BYTES];
	uint32_t data_sector;
	uint32_t key_bytes;
	uint8_t digest[LUKS1_DIGEST_BYTES];
	uint8_t digest_salt[LUKS_SALT_BYTES];
	uint32_t digest_iterations;
	char uuid[LUKS_UUID_BYTES];
	struct luks1_keyslot {
		uint32_t state;
		uint32_t iterations;
		uint8_t salt[LUKS_SALT_BYTES];
		uint32_t material_sector;
		uint32_t stripes;
	} keyslots[LUKS1_KEYSLOTS];
};

/* Validates any bytes as cryptsetup does, and gives them in the form of metadata.h. */
struct json_object *luks1_decode(const struct luks1_header *header, struct error *error);

/* Of an empty keyslot too. */
uint64_t luks1_keyslot_offset_bytes(const struct luks1_header *header, int number);

/* Where the last keyslot ends. */
uint64_t luks1_header_bytes(const struct luks1_header *header);

/* Places eight empty keyslots for a key of this size. */
void luks1_lay_out(struct luks1_header *header, size_t key_bytes);

/* The cipher's name has a dash, and both of its parts fit their fields. */
void luks1_set_data(struct luks1_header *header, const struct luks_segment *segment,
		    const struct luks_digest *digest);
void luks1_enable_keyslot(struct luks1_header *header, int number, const struct luks_kdf *kdf);
