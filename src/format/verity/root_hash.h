/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The root hash that a user gives, and the signature that vouches for it. */
#pragma once

#include "format/format.h"

/* From --root-hash or --root-hash-file. If there is a signature, it must be good. */
int root_hash_obtain(const struct layer *layer, uint8_t *root, size_t digest_bytes,
		     struct error *error);
