/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A LUKS header of either version: finding it on a device, reading it and writing it. */
#pragma once

#include "block/device.h"
#include "format/luks/luks1.h"

#define LUKS_MAGIC "LUKS\xba\xbe"
#define LUKS_LABEL_BYTES 48
/* Those with higher numbers are kept, but not used, as in cryptsetup. */
#define LUKS2_KEYSLOTS 32
#define LUKS2_TOKENS 32

/* The start of either copy. Numbers are big-endian. LUKS1 has the same magic, version and UUID. */
struct luks2_binary {
	char magic[6];
	uint16_t version;
	uint64_t copy_bytes;
	uint64_t sequence; /* Each commit raises it. */
	char label[LUKS_LABEL_BYTES];
	char checksum_hash[LUKS_NAME_BYTES];
	uint8_t salt[64];
	char uuid[LUKS_UUID_BYTES];
	char subsystem[LUKS_LABEL_BYTES];
	uint64_t offset_bytes;
	uint8_t reserved[184];
	uint8_t checksum[64]; /* Of the whole copy, with zeros here. */
	uint8_t more_reserved[3584];
};

struct luks_header {
	struct device *device; /* Where it is, or will be. */
	bool is_staged;	       /* That is not its place yet: see reencryption/staged.h. */
	unsigned version;
	union {
		struct luks1_header luks1;
		struct luks2_binary luks2;
	};
	struct json_object *json; /* See metadata.h. For LUKS1 it follows from the above. */

	/* If one of LUKS2's copies was not used: which, and why. Otherwise the kind is ERROR_NONE.
	 */
	bool primary_is_flawed;
	struct error flaw;

	/* The encrypted stripes of keyslots that were added since the last commit. */
	uint8_t *new_material[LUKS2_KEYSLOTS];
};

typedef int luks_reader(void *source, uint64_t offset_bytes, struct luks2_binary *binary,
			struct error *error);

/* The offset of LUKS2's second copy, whose start is then in binary; 0 if there is none; or -1. */
int64_t luks_secondary_find(luks_reader *read, void *source, struct luks2_binary *binary,
			    struct error *error);

/* 1 if the signature of either copy is there, 0 or -1. Also tells how far the copies reach. */
int luks_header_find(struct device *device, uint64_t *metadata_bytes, struct error *error);

/* Zeroes any copy of the metadata. With its salts gone, the keyslots are useless. */
int luks_header_wipe(struct device *device, struct error *error);

/* Refuses a device whose LUKS1 header is marked as being reencrypted: no backup of it fits then. */
int luks_check_not_reencrypting(struct device *device, struct error *error);

/* Reads and validates the metadata, and none of the keyslots. It never writes. */
struct luks_header *luks_header_load(struct device *device, struct error *error);

/*
 * Writes the new keyslots and then the metadata, durably, and nothing else. That also mends a
 * flawed copy. After a crash at any point, LUKS2 has the old metadata or the new. LUKS1's spans two
 * sectors, which holds for each keyslot but 6: so add and remove keyslots in separate commits.
 */
int luks_header_commit(struct luks_header *header, struct error *error);

/* Where the room for keyslots ends. */
uint64_t luks_header_bytes(const struct luks_header *header);

void luks_header_segment(const struct luks_header *header, int number,
			 struct luks_segment *segment);

static inline int luks_header_keyslots(const struct luks_header *header)
{
	return header->version == 1 ? LUKS1_KEYSLOTS : LUKS2_KEYSLOTS;
}

/* NULL is fine. */
void luks_header_free(struct luks_header *header);

/* Has the arena free it. Returns it. NULL passes through. */
struct luks_header *luks_header_keep(struct arena *arena, struct luks_header *header,
				     struct error *error);
