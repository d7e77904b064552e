/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The two keys of a reencryption, and the digest by which they vouch for its parameters. */
#pragma once

#include "format/format.h"
#include "format/luks/reencryption/state.h"

/* The graph keeps them. NULL for plain data, and for old data of which none is left. */
struct luks_keys {
	struct secret *of[2];
};

/*
 * Gets both with one passphrase, and checks the digest. Without that check, anyone who could write
 * to the header could have the volume decrypted.
 */
int luks_reencryption_unlock(struct layer *layer, const struct luks_reencryption *state,
			     struct luks_keys *keys, struct error *error);

/* What the digest of the reencryption's keyslot is taken of. The caller frees it. */
struct secret *luks_reencryption_statement(const struct luks_reencryption *state,
					   const struct luks_keys *keys, struct error *error);
