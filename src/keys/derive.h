/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Keys from passphrases, several side by side: PBKDF2 in the lanes of the hash kernels, and both
 * that and Argon2 on all the workers. To find which of several ways opens a volume:
 *
 *	while ((job = derive_next(scheduler, jobs, count)) && !opens(job))
 *		;
 *	derive_abandon(scheduler, jobs, count);
 *
 * None of these calls is for a worker. With no scheduler, the calling thread does all the work.
 */
#pragma once

#include <lamina/work.h>

#include "crypto/argon2.h"
#include "crypto/pbkdf2.h"

/* A job. Set one of the first two, and the output. Leave the rest zero. */
struct derivation {
	struct pbkdf2_spec pbkdf2;
	struct argon2_spec argon2;
	struct secret *output;	  /* Filled to its length. With none, there is nothing to do. */
	uint32_t skipped_digests; /* For PBKDF2: the output starts this far into the key. */

	struct error error; /* Once it has ended: of kind ERROR_NONE, unless it failed. */

	/* Private. */
	bool has_ended, runs_alone;
	struct secret *chains;
	struct argon2 memory;
};

/*
 * Works until a job ends, and returns it; NULL if all have ended. Earlier jobs come first, and
 * later ones get the lanes, workers and memory that those leave. A job that has ended may be
 * replaced.
 */
struct derivation *derive_next(struct lamina_scheduler *scheduler, struct derivation *jobs,
			       size_t count);

/*
 * The same, but it comes back about every 50 ms, with NULL as the job that has ended. False once
 * all have ended.
 */
bool derive_awhile(struct lamina_scheduler *scheduler, struct derivation *jobs, size_t count,
		   struct derivation **ended);

/* From 0 to 1. */
double derive_share_done(const struct derivation *job);

/* The total by which the progress hook knows that a key is being sought, and no bytes are meant. */
#define DERIVE_PROGRESS_TOTAL ((UINT64_C(1) << 53) - 1)

/* Ends the jobs that have not, and wipes what they had. */
void derive_abandon(struct lamina_scheduler *scheduler, struct derivation *jobs, size_t count);

/* For a job on its own. */
int derive(struct lamina_scheduler *scheduler, struct derivation *job, struct error *error);

/* Argon2 fills all that it allocates: where memory is short, the kernel would kill the process. */
int derive_check_memory(uint32_t memory_kib, struct error *error);
