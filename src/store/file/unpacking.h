/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What unpack.c, which has the input and the temporary file, shares with the decoders. */
#pragma once

#include "block/pass.h"
#include "store/file/unpack.h"

#define UNPACKING_BUFFER_BYTES (256 * KIB)

struct unpacking {
	const struct packed *packed;
	struct pass pass;
	int fd;
	uint64_t taken_bytes, written_bytes;
	struct error *error;
	bool has_failed; /* In taking, which has set the error. */
	uint8_t input[UNPACKING_BUFFER_BYTES], output[UNPACKING_BUFFER_BYTES];
};

/* The next part of the input. 0 at its end, or -1. */
ssize_t unpacking_take(struct unpacking *unpacking, const void **bytes);

/* Appends to the file. Pages of zeros stay holes. */
int unpacking_give(struct unpacking *unpacking, const uint8_t *bytes, size_t length_bytes);

/* decompress.c. Takes all of the input, and gives what its method makes of it. */
int unpacking_decompress(struct unpacking *unpacking);
