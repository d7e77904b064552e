/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A batch: pieces of files, and the few reads that bring them in. The pump's thread fills it; one
 * worker then owns it, and reads, decodes and writes it in its own cache; and the pump retires it.
 */
#pragma once

#include <semaphore.h>

#include "files/pump.h"

#define BATCH_BYTES (2 * DEVICE_PIECE_BYTES)
#define BATCH_PIECES_MAX 64

struct piece {
	struct transfer *transfer;
	struct file_extent extent; /* Its note and bytes are in the batch. */
	uint32_t stored_at;	   /* In the buffer. */
	uint32_t decoded_at;	   /* Counted from the end of the stored bytes. */
	int read;		   /* Its index, or -1. */
	bool shares;		   /* The one before it has the same result. */

	bool failed;
	int write_errno;
};

struct batch_read {
	uint64_t offset_bytes;
	uint32_t length_bytes, stored_at;
	bool failed;
};

/* Owner: that worker. */
struct batch_worker {
	alignas(CACHE_LINE_BYTES) struct unpacker *unpacker;
	uint8_t *buffer; /* NULL, or BATCH_BYTES that stay in its cache from batch to batch. */
	bool buffer_is_lent;
};

struct batch {
	const struct file_system *fs;
	struct batch_worker *workers;
	sem_t finished;
	uint8_t *own_buffer;
	size_t own_bytes;

	uint8_t *buffer;
	bool needs_own_buffer; /* The pump's thread puts data there, or takes it. */
	uint32_t stored_bytes, decoded_bytes, note_bytes;
	unsigned piece_count, read_count, next_read;
	struct piece pieces[BATCH_PIECES_MAX];
	struct batch_read reads[BATCH_PIECES_MAX];
	alignas(8) uint8_t notes[4 * FILE_NOTE_MAX_BYTES];

	struct request request; /* Last: the device's part of it follows. */
};

struct batch *batch_create(const struct file_system *fs, struct batch_worker *workers,
			   struct error *error);
void batch_destroy(struct batch *batch);

/* Makes it empty, with a buffer of the usual size. */
void batch_clear(struct batch *batch);

/*
 * Adds as much of the extent's start as fits, and returns that length: 0 if the batch is full, or
 * -1. An empty batch grows to take any coded extent.
 */
int64_t batch_add(struct batch *batch, struct transfer *transfer, const struct file_extent *extent,
		  struct error *error);

/* Gives it to that worker, or to any that is idle. It posts finished when it is done. */
void batch_start(struct batch *batch, unsigned worker);

/* Where a piece's data is, in a batch that has used its own buffer. */
uint8_t *batch_data(const struct batch *batch, const struct piece *piece);

/* Any thread. Runs a coded extent's function. */
int extent_decode(const struct file_system *fs, struct unpacker **unpacker,
		  const struct file_extent *extent, const uint8_t *stored, uint8_t *decoded,
		  struct error *error);
