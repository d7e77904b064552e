/* SPDX-License-Identifier: GPL-2.0-or-later */
/* From what the user gives, through a protector and the master key, to the volume key. */
#pragma once

#include "format/bitlk/metadata.h"
#include "format/format.h"

/* Asks only if the volume has no clear key. The caller frees the result. */
struct secret *bitlk_unlock(struct layer *layer, const struct bitlk_metadata *metadata,
			    struct error *error);

const char *bitlk_protection_name(unsigned protection);
