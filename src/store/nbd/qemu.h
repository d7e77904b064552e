/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The NBD store, on a qemu-nbd of its own that lives as long as the device. */
#pragma once

#include "crypto/secret.h"
#include "store/nbd/sandbox.h"
#include "store/remote.h"

/* What a description calls the passphrase, and the file with an index. */
#define QEMU_SECRET "key"
#define QEMU_FILE_PREFIX "/proc/self/fd/"
#define QEMU_FIRST_FD (SANDBOX_FIRST_FD + 2)
#define QEMU_FILE_FORMAT QEMU_FILE_PREFIX "%u"

/* Which blocks of a disk may hold data. The others read as zeros. */
struct block_map {
	uint64_t block_bytes, block_count;
	uint8_t *present; /* A bit for each. */
};

static inline void block_map_set(struct block_map *map, uint64_t block)
{
	map->present[block / 8] |= (uint8_t)(1U << block % 8);
}

struct qemu_image {
	const char *driver;	 /* QEMU's name for the format. */
	const char *description; /* json:{...} */
	/* They outlive the device. qemu-nbd shares their locks, and takes none of its own. */
	const struct sandbox_file *files;
	unsigned file_count;
	const struct secret *passphrase; /* Optional. A wrong one is ERROR_DENIED. */
	bool direct, discards;
	/* It may be filled before the first request, where QEMU knows no holes. The store keeps it
	 * true. */
	struct block_map *map;
};

/* Not adapted. */
struct device *qemu_store_open(struct engine *engine, const struct qemu_image *image,
			       const struct remote_options *options, struct error *error);
