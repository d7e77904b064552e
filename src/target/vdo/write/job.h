/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Work that visits the ledger (ledger.h), one step at a time. */
#pragma once

#include "block/request.h"

struct vdo_ledger;

struct vdo_job {
	struct vdo_ledger *ledger; /* Set by the owner. */
	int status;		   /* The first failure. The owner starts it at 0. */

	/* Private. */
	void (*step)(struct vdo_job *job);
	struct lamina_work work;
	struct vdo_job *next_parked;
};

/* Any thread. Runs step in the ledger. The job is the ledger's from this call on. */
void vdo_job_enter(struct vdo_job *job, void (*step)(struct vdo_job *job));

/* The rest are for a step, as its last use of the job. */

/* Runs the step again once anything that it might be waiting for has happened. */
void vdo_job_park(struct vdo_job *job);

/* Writes one block, outside the ledger, and returns to it for step with the job's status set. */
void vdo_job_write(struct vdo_job *job, struct request *request, uint64_t pbn, void *data,
		   void (*step)(struct vdo_job *job));
