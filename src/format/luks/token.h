/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Unlocking with the tokens of a LUKS2 header. */
#pragma once

#include "format/format.h"
#include "format/luks/unlock.h"

/* As luks_unlock_try, with the passphrase of each token in turn. One that fails gives a warning. */
bool luks_try_tokens(const struct layer *layer, const struct luks_unlocking *unlocking,
		     struct secret *key);

/* The same for any trial, with the tokens of those keyslots. */
bool luks_offer_tokens(const struct layer *layer, const struct luks_unlocking *unlocking,
		       passphrase_trial *trial, void *context);
