/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Making a file that can be read in any order, of a stream or of compressed data. */
#pragma once

#include <sys/types.h>

#include "util/hooks.h"

struct packed {
	int fd;
	const char *name;
	uint64_t size_bytes; /* 0 if it is not known. */
	const char *method;  /* xz, zstd, gzip or bzip2. NULL: the bytes are taken as they are. */
	const void *head;    /* What has been read from it already. */
	size_t head_bytes;
};

/* Reads until the buffer is full or the input ends. Gives the count, or -1. */
ssize_t packed_read(const struct packed *packed, void *buffer, size_t length_bytes,
		    struct error *error);

/* Gives the descriptor of a sparse file in $TMPDIR that has no name, or -1. */
int packed_unpack(const struct packed *packed, const struct hooks *hooks, struct error *error);
