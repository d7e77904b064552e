/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * libblkid reads files, not devices of a stack. So it is shown a sparse file in memory, into which
 * the parts that it will look at have been copied.
 */
#pragma once

#include "format/probe/probe.h"

struct partition {
	unsigned number; /* Linux's. */
	uint64_t offset_bytes;
	uint64_t size_bytes;
	bool is_extended;
	/* Each may be empty. */
	char type[40];
	char uuid[40];
	char name[PROBE_TEXT_BYTES];
};

struct partition_table {
	const char *scheme; /* "gpt" or "mbr". NULL if there is no table. */
	uint32_t sector_bytes;
	bool is_backup; /* The second copy of a GPT. */
	struct partition *partitions;
	unsigned count;
};

/* `ulimit -f` binds a file in memory too. */
uint64_t sparse_copy_limit_bytes(void);

/* Gives a descriptor, which the caller closes, or -1. */
int sparse_copy_create(uint64_t size_bytes, struct error *error);

int sparse_copy_resize(int fd, uint64_t size_bytes, struct error *error);

int sparse_copy_put(int fd, uint64_t offset_bytes, const void *bytes, size_t length,
		    struct error *error);

/* Copies a range to the same place in the file, as far as the device has it. */
int sparse_copy_fetch(int fd, struct device *device, uint64_t offset_bytes, uint64_t length_bytes,
		      struct error *error);

/* Adds to an empty table. The scheme stays NULL if the file has no partitions or no such table. */
int sparse_copy_find_table(int fd, bool gpt, uint32_t sector_bytes, struct partition_table *table,
			   struct error *error);

/* Leaves the contents as they are if it finds nothing. It does not look for LUKS. */
int sparse_copy_find_contents(int fd, struct contents *contents, struct error *error);
