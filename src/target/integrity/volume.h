/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * An open integrity line. A write only joins the batch that is filling. One thread, the writer,
 * takes each batch in turn: it protects it with the journal or the bitmap, puts its blocks and
 * tags in their places, and then retires it. A read takes both batches over what the disk has.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "crypto/checksum.h"
#include "target/integrity/integrity.h"
#include "target/integrity/journal.h"
#include "work/task_list.h"

struct integrity {
	/* Constant once it is open. */
	struct device device;
	struct integrity_parameters parameters;
	struct integrity_layout layout; /* But for the writer's changes of the bitmap's fields. */
	struct device *data, *metadata;
	uint64_t data_offset_bytes, metadata_offset_bytes;
	struct checksum *checksum; /* NULL if tags are neither computed nor verified here. */
	size_t salt_bytes;
	struct work_pool *tag_pool;
	uint8_t *stale; /* NULL, or a crash's bitmap of the blocks whose tags may be old. */
	struct integrity_writer *writer; /* NULL if it is read-only. */

	struct integrity_journal journal; /* Owner: the writer. */

	pthread_mutex_t lock; /* Guards the rest, if there is a writer. */
	struct integrity_batch filling;
	struct integrity_batch draining; /* If it is read-only, what the journal has. */
	struct task_list flushes;	 /* Requests, by their tasks. */
	struct task_list blocked;	 /* Writes that wait for room. Their tasks are set. */
	int failure;			 /* The writer's, which is final. */
	/* Stored under the lock, in this order. A read loads them in the other. */
	_Atomic uint64_t retirements;
	atomic_bool has_blocks; /* In either batch. */
};

/* The target's open. With only_reads, nothing is recovered on the disk. */
struct device *integrity_open(const struct line *line, const struct target_context *context,
			      bool only_reads, struct error *error);

/* Any thread. */
void integrity_compute_tags(const struct integrity *volume, uint64_t first, uint64_t count,
			    const uint8_t *data, uint8_t *tags);

static inline bool integrity_is_stale(const struct integrity *volume, uint64_t block)
{
	const uint64_t bit = volume->stale ? block >> volume->layout.bitmap_shift : 0;

	return volume->stale && volume->stale[bit / 8] >> bit % 8 & 1;
}

/* Linux fills the tag of a discarded block with 0xf6. */
static inline bool integrity_is_discarded(const struct integrity *volume, const uint8_t *tag)
{
	return tag[0] == 0xf6 && memcmp(tag, tag + 1, volume->layout.tag_bytes - 1) == 0;
}

/* None of the rest is for a worker, unless it says so. */

/* Reads what a crash left, and makes sure of the algorithm. It writes nothing. */
int integrity_examine(struct integrity *volume, const struct hooks *hooks, struct error *error);

/* Leaves every block and tag in its place, and the journal empty. */
int integrity_recover(struct integrity *volume, struct error *error);

int integrity_flush_inputs(const struct integrity *volume, struct error *error);

/* Puts a batch's blocks and tags in their places, without a flush. */
int integrity_write_back(const struct integrity *volume, const struct integrity_batch *batch,
			 struct error *error);

/* Once the tags are durable, makes the bitmap a journal again. */
int integrity_drop_bitmap(struct integrity *volume, struct error *error);

/* Stop it even if this fails. */
int integrity_writer_start(struct integrity *volume, struct error *error);

/* Any thread. Has it take the batch that is filling, now or within some seconds. */
void integrity_writer_wake(const struct integrity *volume, bool is_urgent);

/* Writes what is left, and leaves the volume as Linux does when it closes one. */
int integrity_writer_stop(struct integrity *volume, struct error *error);
