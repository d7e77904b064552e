/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Memory that is freed all at once, for set-up code. One thread at a time. */
#pragma once

#include "util/error.h"

/* Empty when zeroed. */
struct arena {
	struct arena_block *newest;
};

/* Zeroed. */
void *arena_allocate(struct arena *arena, size_t count, size_t item_bytes, struct error *error);

char *arena_print(struct arena *arena, struct error *error, const char *format, ...)
	PRINTF_LIKE(3, 4);

/* Has the arena release the thing, at once if that fails. Returns it. NULL passes through. */
void *arena_adopt(struct arena *arena, void *thing, void (*release)(void *thing),
		  struct error *error);

/* Newest first. Everything is wiped, since a misplaced key may have been copied as a name. */
void arena_empty(struct arena *arena);
