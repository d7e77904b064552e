/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Moves files' data, many files at once, in bounded memory.
 *
 * The caller's thread maps each file, and packs the extents into batches (files/batch.h), which go
 * round a ring. A worker reads, decodes and perhaps writes a whole batch. The caller's thread then
 * retires the batches in order, and goes over whatever failed again, in small parts.
 */
#pragma once

#include "block/copy.h"
#include "files/file_system.h"

struct transfer;

/*
 * On the caller's thread, inside any later call of the pump, in the order of adding. They may not
 * use the file system. A failure stops the pump.
 */
struct transfer_ops {
	/* Unless there is a descriptor. In the file's order. Holes and losses are left out. */
	int (*take)(struct transfer *transfer, uint64_t offset_bytes, const void *data,
		    size_t length_bytes, struct error *error);
	/* Optional. After all its data. */
	int (*finish)(struct transfer *transfer, struct error *error);
	/* Optional. Last of all, even if the pump stopped before it could finish. */
	void (*release)(struct transfer *transfer);
};

/* One file on its way out. What the caller does not set is zeroed. */
struct transfer {
	const struct transfer_ops *ops;
	int fd;	       /* Unless it is -1, workers write the data to it, at the file's offsets. */
	bool salvages; /* Go on after damage. */

	/* Results. */
	struct error damage; /* The first, if its kind is not 0. */
	int write_errno;
	uint64_t end_bytes; /* Of its last extent that is not a hole. */

	/* The pump's. */
	struct transfer *next;
	uint64_t batches; /* It is complete once this many have retired. */
};

struct pump *pump_create(struct file_system *fs, struct error *error);
/* When it is drained or stopped. NULL is fine. */
void pump_destroy(struct pump *pump);

/* Who is told how many bytes have moved since this call. Only progress is used. NULL is fine. */
void pump_report_to(struct pump *pump, const struct copy_options *options);

/* How many it holds at once: no more than about a quarter of the limit on descriptors. */
unsigned pump_transfer_limit(const struct pump *pump);

/*
 * Takes the transfer, and queues that range of the file. With no file, it only takes its turn.
 * Damage is no failure of these calls. After one that fails, the pump has stopped.
 */
int pump_add(struct pump *pump, struct transfer *transfer, const struct inode *file,
	     uint64_t start_bytes, uint64_t end_bytes, struct error *error);

/* Finishes every transfer. */
int pump_drain(struct pump *pump, struct error *error);

/* Releases every transfer unfinished. The pump can then be used again. */
void pump_stop(struct pump *pump);

/* All of a tiny file, such as a link, at once and through the metadata's cache. */
int pump_read_here(struct pump *pump, const struct inode *file, void *data, struct error *error);

/* Says what is wrong with an extent that is LOST. */
int extent_refuse_lost(const struct file_extent *extent, struct error *error);
