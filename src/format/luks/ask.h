/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Getting a volume's key from the user, in order to open it. */
#pragma once

#include "format/format.h"
#include "format/luks/unlock.h"

/* The keyslot that --key-slot names for this layer, or LUKS_ANY_SLOT. */
int luks_named_slot(const struct layer *layer);

/* Words the error for a passphrase that does not open that keyslot, which may be LUKS_ANY_SLOT. */
void luks_refuse_passphrase(int slot, struct error *error);

/* That of --volume-key-file, if it is the digest's. */
struct secret *luks_read_volume_key(const struct layer *layer, const struct luks_digest *digest,
				    size_t key_bytes, struct error *error);

/* Gets the passphrase or --volume-key-file, and gives the key of the first segment. */
struct secret *luks_ask_key(const struct layer *layer, const struct luks_header *header,
			    struct error *error);
