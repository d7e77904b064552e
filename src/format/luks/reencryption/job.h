/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the parts of `lamina reencrypt` share. */
#pragma once

#include "format/luks/reencryption/keys.h"

struct luks_job {
	struct layer *layer;
	struct luks_reencryption state;
	struct luks_keys keys;
	bool has_freed_end; /* An earlier try to encrypt has given up the device's end already. */
};

/* The whole command, on a LUKS layer that is bound to its input. */
int luks_reencrypt(struct layer *layer, struct error *error);

/* In begin.c. Each of these leaves a reencryption on the disk that has done nothing yet. */
int luks_begin_reencryption(struct luks_job *job, struct error *error);
int luks_begin_decryption(struct luks_job *job, struct error *error);

/* Applies --resilience and --resilience-hash to the state. */
int luks_choose_resilience(struct luks_job *job, struct error *error);

/* Once the forms and the other keyslots are settled: all the rest, in memory. */
int luks_plan_reencryption(struct luks_job *job, struct error *error);

/* In contents.c. Lowers the state's size, once its forms are settled. */
int luks_apply_device_size(struct luks_job *job, struct error *error);

/* All that the volume holds before it is rewritten, whatever part of that is kept. */
struct node *luks_old_contents(const struct luks_job *job, struct error *error);

/* An error if the state's size cuts into that, or Linux could not use it on the new sectors. */
int luks_check_contents(const struct luks_job *job, struct node *node, struct error *error);

/* In encrypt.c. As those in begin.c. */
int luks_begin_encryption(struct luks_job *job, struct error *error);

/* After the last zone. If a plain copy lies beyond the data, commits that as yet to be done. */
int luks_extend_encryption(struct luks_job *job, struct error *error);

/* In rewrite.c. Completes the hot zone, if there is one. */
int luks_rewrite_recover(struct luks_job *job, struct error *error);

/* Rewrites all that is left, and ends the reencryption. */
int luks_rewrite_rest(struct luks_job *job, struct error *error);

/* Durably. The ranges are apart. */
int luks_copy_range(struct device *from, uint64_t from_bytes, struct device *to, uint64_t to_bytes,
		    uint64_t length_bytes, struct error *error);
