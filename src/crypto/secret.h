/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Memory for passphrases, keys and key schedules. */
#pragma once

#include "util/arena.h"

#include <stdbool.h>
#include <stddef.h>

struct secret {
	unsigned char *bytes; /* Page-aligned. */
	size_t length;	      /* The owner may lower it. */
	size_t mapped_bytes;  /* Private. */
};

/*
 * Any thread. The bytes are zeroed, locked in memory, left out of core dumps, and not mapped in a
 * forked child. A length of 0 is fine. Failing to lock is not an error, since containers allow
 * little or no locked memory: see secret_all_locked.
 */
struct secret *secret_new(size_t length, struct error *error);

/* The same for more memory than could be locked. The caller wipes it, and calls munmap. */
void *secret_map(size_t length, struct error *error);

/* Wipes all of it, whatever its length is now. NULL is fine. */
void secret_free(struct secret *secret);

/* Has the arena free it. Returns it. NULL passes through. */
struct secret *secret_keep(struct arena *arena, struct secret *secret, struct error *error);

/*
 * Reads to the end of the file, or of a line and its newline, but at most that many bytes. There is
 * room for one more byte after them.
 */
struct secret *secret_read(int fd, const char *name, size_t most_bytes, bool one_line,
			   struct error *error);

/* Whether every secret so far was locked. If not, a key may have reached swap. */
bool secret_all_locked(void);

/* Wipes what earlier calls on this thread left in scratch registers and 16K of the stack. */
void secret_wipe_traces(void);

/* The same, for twice as much of the stack. */
void secret_wipe_deep_traces(void);
