/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A LUKS header, as libcryptsetup sees it: a copy in a memory file. That works on any device, and
 * keeps the library, which rewrites a damaged header whenever it loads one, away from the image.
 */
#pragma once

#include <libcryptsetup.h>

#include "block/device.h"
#include "volume/luks/metadata.h"

/* The unit of offsets in libcryptsetup, and the smallest sector. */
#define LUKS_UNIT_BYTES 512
#define LUKS_SECTOR_MAX_BYTES 4096
/* Two copies of the metadata and the keyslots, each as large as LUKS2 allows. */
#define LUKS_HEADER_MAX_BYTES ((2 * 4 + 128) * MIB)

struct luks_header {
	struct crypt_device *crypt;
	struct device *device; /* Where the real header is, or will be. */
	int fd;		       /* The copy. Only the parts that are needed are filled in. */
	char path[32];	       /* The copy's. */
	char complaint[256];   /* The library's first error message since this was emptied. */
	struct luks_metadata metadata;

	/* Of a new header. */
	struct secret *key; /* Until the layer takes it. */
	bool is_recast;
};

/* Zeroes any copy of the metadata. With its salts gone, the keyslots are useless. */
int luks_header_wipe(struct device *device, struct error *error);

/* Refuses a device whose LUKS1 header is marked as being reencrypted: no backup of it fits then. */
int luks_check_not_reencrypting(struct device *device, struct error *error);

/* Reads and validates the metadata, and none of the keyslots. */
struct luks_header *luks_header_load(struct device *device, struct error *error);

/* An empty copy, for crypt_format. */
struct luks_header *luks_header_new(struct error *error);

/* Sets the metadata, after the library has formatted or loaded the copy. */
int luks_header_parse(struct luks_header *header, struct error *error);

/* The length of a formatted copy. */
uint64_t luks_header_bytes(const struct luks_header *header);

/* Writes a formatted copy to its device. */
int luks_header_store(struct luks_header *header, struct error *error);

bool luks_header_is_luks2(const struct luks_header *header);

/* Adds to the error what the library said about a call that returned code. Returns -1. */
int luks_header_explain(const struct luks_header *header, int code, struct error *error);

/* NULL is fine. */
void luks_header_free(struct luks_header *header);
