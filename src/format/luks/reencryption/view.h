/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The volume of an unfinished reencryption, as nodes. Nothing is recovered on the disk. */
#pragma once

#include "format/luks/reencryption/keys.h"

/* The header is on that node. The result is read-only while there is a hot zone. */
struct node *luks_reencryption_view(struct layer *layer, const struct luks_reencryption *state,
				    const struct luks_keys *keys, struct node *header,
				    struct error *error);

/* Loads the state, unlocks it, and gives the above. */
struct node *luks_reencryption_open(struct layer *layer, struct luks_header *header,
				    struct error *error);
