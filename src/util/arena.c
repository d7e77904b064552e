/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "util/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* In place of a length, for a block that holds a struct adoption. */
#define ADOPTION SIZE_MAX

struct arena_block {
	struct arena_block *older;
	size_t bytes;
	alignas(max_align_t) char contents[];
};

struct adoption {
	void *thing;
	void (*release)(void *thing);
};

void *arena_allocate(struct arena *arena, size_t count, size_t item_bytes, struct error *error)
{
	struct arena_block *block = NULL;
	size_t bytes;

	if (!__builtin_mul_overflow(count, item_bytes, &bytes) && bytes < SIZE_MAX / 2)
		block = calloc(1, sizeof(*block) + bytes);
	if (!block) {
		(void)error_no_memory(error);
		return NULL;
	}
	block->older = arena->newest;
	block->bytes = bytes;
	arena->newest = block;
	return block->contents;
}

char *arena_print(struct arena *arena, struct error *error, const char *format, ...)
{
	va_list arguments;
	size_t bytes;
	char *text;

	va_start(arguments, format);
	bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
	va_end(arguments);
	text = arena_allocate(arena, 1, bytes, error);
	va_start(arguments, format);
	if (text)
		vsnprintf(text, bytes, format, arguments);
	va_end(arguments);
	return text;
}

void *arena_adopt(struct arena *arena, void *thing, void (*release)(void *thing),
		  struct error *error)
{
	struct adoption *adoption;

	if (!thing)
		return NULL;
	adoption = arena_allocate(arena, 1, sizeof(*adoption), error);
	if (!adoption) {
		release(thing);
		return NULL;
	}
	*adoption = (struct adoption){thing, release};
	arena->newest->bytes = ADOPTION;
	return thing;
}

void arena_empty(struct arena *arena)
{
	while (arena->newest) {
		struct arena_block *block = arena->newest;
		const struct adoption *adoption = (void *)block->contents;

		arena->newest = block->older;
		if (block->bytes == ADOPTION)
			adoption->release(adoption->thing);
		else
			explicit_bzero(block->contents, block->bytes);
		free(block);
	}
}
