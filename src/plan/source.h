/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The data that `write` and `create` put into a volume. */
#pragma once

#include "block/copy.h"
#include "format/setup.h"

struct source {
	const char *name;
	int fd;
	struct stat file;
	uint64_t size_bytes; /* What is left to read, or 0 if that is not known. */
	bool is_whole;	     /* A file or a device from its start: it can be read in any order. */
	char *head;	     /* Of a stream: what source_probe took from it. */
	size_t head_bytes;
};

/* NULL and - are standard input. Tells the setup. */
int source_open(struct source *source, const char *path, struct setup *setup, struct error *error);

/* Says what it holds. At most once, before source_copy. It waits for the start of a stream. */
int source_probe(struct source *source, struct contents *contents, struct error *error);

/* Afterwards size_bytes is how much there was. A stream skips nothing. */
int source_copy(struct source *source, struct device *to, const struct copy_options *given,
		struct error *error);

void source_close(struct source *source);
