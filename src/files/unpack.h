/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Decompression, by libraries that are loaded on first use. */
#pragma once

#include "util/error.h"

enum packing {
	PACKING_LZ4,	   /* One block, with no frame. */
	PACKING_MICROLZMA, /* LZMA, as EROFS frames it. */
	PACKING_DEFLATE,   /* With no header. */
	PACKING_ZLIB,	   /* DEFLATE with zlib's header. */
	PACKING_ZSTD,	   /* One frame. */
	PACKING_LZO, /* One LZO1X block. Its input must end with it, and its output must fit. */
	PACKING_COUNT
};

/* Not on a worker. It must have succeeded before unpack is used. Cheap after the first time. */
int unpack_prepare(enum packing packing, struct error *error);

/* The decompressors' state, for one thread at a time. A decode function is given its worker's. */
struct unpacker *unpacker_create(struct error *error);
void unpacker_destroy(struct unpacker *unpacker);

/*
 * Stops when the output is full or the stream ends, and ignores what follows in the input. Returns
 * how many bytes it made, which the caller must check, or -1. Lengths are below 2 GiB.
 */
long unpack(struct unpacker *unpacker, enum packing packing, const void *input, size_t input_bytes,
	    void *output, size_t output_bytes, struct error *error);
