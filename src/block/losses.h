/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The ranges of a device that could not be read. Its memory follows the separate ranges. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct lost_range {
	uint64_t offset_bytes, length_bytes;
};

/* Starts as LOSSES_NONE. */
struct losses {
	pthread_mutex_t lock; /* Guards the rest while ranges are being noted. */
	struct lost_range *ranges;
	size_t count, capacity;
};

#define LOSSES_NONE ((struct losses){.lock = PTHREAD_MUTEX_INITIALIZER})

/* Any thread, in any order. Ranges may overlap. Returns 0 or -ENOMEM. */
int losses_note(struct losses *losses, uint64_t offset_bytes, uint64_t length_bytes);

/* While none is being noted. Leaves the ranges in order, and no two touching. */
void losses_merge(struct losses *losses);

/* Once they are merged. */
bool losses_overlap(const struct losses *losses, uint64_t offset_bytes, uint64_t length_bytes);

void losses_release(struct losses *losses);
