/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Restoring a block from FEC. Nothing is written to the image. */
#pragma once

#include "target/verity/image.h"

/*
 * The cache holds verified hash blocks, and the repairer adds to it. zero_digest is NULL, or that
 * of a data block of zeros, if such blocks are taken on trust.
 */
struct verity_repairer *verity_repairer_create(const struct verity_image *image,
					       struct metadata *cache, const uint8_t *zero_digest,
					       struct error *error);

/* NULL is fine. */
void verity_repairer_destroy(struct verity_repairer *repairer);

/*
 * Blocks, so not on a worker, and on one thread at a time. 0 if contents now have the digest.
 * Otherwise they are as they were: -EBADMSG if the damage is too much, or -ENOMEM or -EIO if the
 * repair lacked memory or a block, and so might succeed another time.
 */
int verity_repair(struct verity_repairer *repairer, struct verity_block block,
		  const uint8_t *digest, void *contents);

/* The same for workers. Repairs run one after another on a thread that may wait. */
struct verity_repair_job {
	struct verity_block block;
	const uint8_t *digest;
	void *contents;
	void (*done)(struct verity_repair_job *job, int status); /* On the worker that queued it. */
	bool was_sound; /* For done: reading it again was enough. */

	/* Private. */
	struct lamina_work work;
	struct work_task task;
	struct verity_repairer *repairer;
	struct verity_repair_job *next;
	unsigned worker;
	int status;
};

void verity_repair_queue(struct verity_repairer *repairer, struct verity_repair_job *job);
