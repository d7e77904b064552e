/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What must hold before a header is changed: the user has a key, and the change harms nothing. */
#pragma once

#include "format/format.h"
#include "format/luks/unlock.h"

struct luks_proof {
	struct secret *key; /* The graph keeps it. */
	int slot;	    /* That gave it. LUKS_ANY_SLOT if the volume key itself was given. */
	/* That opened the keyslot, or NULL. It lasts until the credentials are forgotten. */
	const struct secret *passphrase;
};

/*
 * Gets a key from the user, for that keyslot or for any. Unlike opening, this needs no support for
 * the data's cipher or segments. With needs_passphrase, nothing else will do.
 */
int luks_prove(struct layer *layer, const struct luks_header *header, int slot,
	       bool needs_passphrase, struct luks_proof *proof, struct error *error);

/*
 * Sets a bit for each keyslot that holds the volume key and that the proof's passphrase opens,
 * whatever its priority. Fails if a keyslot cannot be tried; the bits found so far are then set.
 */
int luks_find_opened(const struct luks_header *header, const struct luks_proof *proof,
		     uint32_t *slots, struct error *error);

/* Whether the layer's detached header is to be opened for writing. */
bool luks_writes_header(const struct layer *layer);

/* An error if the device is read-only, or a commit would overwrite what has replaced the volume. */
int luks_guard_commit(const struct luks_header *header, struct error *error);
