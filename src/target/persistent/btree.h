/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Reading btrees and arrays, for code that may wait. */
#pragma once

#include "target/persistent/metadata.h"

struct pd_entry {
	uint64_t key;
	const uint8_t *value; /* NULL if there is no entry. It lasts as its page does. */
};

/* The first entry whose key is at least that one. */
int pd_seek(struct pd_metadata *metadata, uint64_t root, unsigned value_bytes, uint64_t key,
	    struct pd_entry *entry);

/* The value of a key that has to be there. */
const uint8_t *pd_find(struct pd_metadata *metadata, uint64_t root, unsigned value_bytes,
		       uint64_t key);

/* A walk through a tree on the device, in order of keys. A callback's -1 ends it. */
struct pd_walk {
	struct pd_metadata *metadata;
	unsigned value_bytes;
	void *context;
	/* Optional. Whether to read that node, and what is below it. */
	bool (*enters)(const struct pd_walk *walk, uint64_t block);
	/* Optional. */
	int (*entry)(const struct pd_walk *walk, uint64_t key, const uint8_t *value);
	/* For a node that cannot be used. The metadata has the cause. */
	int (*lost)(const struct pd_walk *walk, const struct pd_place *place);
};

int pd_walk(const struct pd_walk *walk, uint64_t root);

/* Reads the block of an array, of that many values in all, that has that index. */
int pd_read_array(struct pd_metadata *metadata, uint64_t root, uint64_t values, uint64_t index,
		  uint8_t *bytes);

/* Of an array's value, from the block that has it. */
static inline uint64_t pd_array_value(const uint8_t *bytes, uint64_t value)
{
	return get_le64(bytes + PD_ARRAY_HEADER_BYTES + value % PD_ARRAY_ROOM * sizeof(uint64_t));
}
