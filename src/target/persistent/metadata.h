/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A metadata device, for code that may wait: one thread at a time, and never a worker. A call that
 * fails gives -1 or NULL, and leaves the cause in the structure.
 *
 * Blocks that have been asked for stay in memory, at the same address, until pd_trim. No block of
 * the committed state is ever changed. A transaction changes fresh ones, which were free when it
 * began, and a new superblock then commits them all at once. It is made of steps, each of which
 * can be undone, so that a failure leaves it as it was.
 */
#pragma once

#include "block/blocking.h"
#include "target/persistent/format.h"

#define PD_BUCKETS 1024

struct pd_page {
	uint8_t bytes[PD_BLOCK_BYTES];
	uint64_t block;
	enum pd_kind kind;
	bool is_fresh;

	/* Private. */
	bool is_in_step;
	uint8_t *before_step; /* NULL if the step made it. */
	struct pd_page *next_in_bucket, *next_in_step;
};

struct pd_allocation {
	struct pd_space space;
	uint64_t next_block; /* All fresh blocks are below it. */
};

struct pd_metadata {
	struct device *device;
	int status; /* Of the last failure: a negative errno. */
	struct error error;
	size_t page_count;

	/* For a writer: see pd_begin. */
	struct pd_space committed;
	struct pd_allocation open;

	/* Private. */
	struct pd_allocation before_step;
	struct pd_page *step_pages;
	struct blocking_call *call;
	struct pd_page *buckets[PD_BUCKETS];
};

/* The device is adapted. NULL is fine to close, which writes nothing. */
struct pd_metadata *pd_open(struct device *device, struct error *error);
void pd_close(struct pd_metadata *metadata);

/* These record a failure, and the third hands the last one on. Each gives -1. */
int pd_damaged(struct pd_metadata *metadata, uint64_t block, const char *fault);
int pd_fail(struct pd_metadata *metadata, int status, const char *what);
int pd_error(const struct pd_metadata *metadata, struct error *error);

/* Any request, and on another device too. A failure is recorded here. */
int pd_transfer(struct pd_metadata *metadata, struct blocking_call *call, enum request_op op,
		uint64_t offset_bytes, void *data, uint64_t length_bytes);

/* Reads and verifies a block. The first keeps nothing, and sees only what is on the device. */
int pd_read(struct pd_metadata *metadata, uint64_t block, enum pd_kind kind, uint8_t *bytes);
struct pd_page *pd_get(struct pd_metadata *metadata, uint64_t block, enum pd_kind kind);

/* Reads block 0, which must have that magic number. Gives 1 if it is all zeros instead. */
int pd_read_superblock(struct pd_metadata *metadata, enum pd_kind kind, uint64_t magic,
		       const char *owner, uint8_t *bytes);

/* Between steps. If it has more pages than that, it lets go of all that are not fresh. */
void pd_trim(struct pd_metadata *metadata, size_t pages);

/* Starts a transaction, on the space map that the superblock on the device has. */
void pd_begin(struct pd_metadata *metadata, const struct pd_space *committed);

/* A fresh page of zeros, for a block that the caller has found free. */
struct pd_page *pd_make(struct pd_metadata *metadata, uint64_t block, enum pd_kind kind);

/* Before a fresh page is changed. */
int pd_edit(struct pd_metadata *metadata, struct pd_page *page);

/* Keeps or undoes all that was made and edited since the last call. */
void pd_end_step(struct pd_metadata *metadata, bool keeps);

/* Writes the fresh pages, and tells of each. After a failure the transaction can go on. */
int pd_write_fresh(struct pd_metadata *metadata, void (*written)(void *context, uint64_t block),
		   void *context);

/*
 * Makes those durable, and then the sealed superblock. The next transaction starts. After a
 * failure nobody knows which state the device has, so nothing more may be written.
 */
int pd_commit(struct pd_metadata *metadata, uint8_t *superblock);
