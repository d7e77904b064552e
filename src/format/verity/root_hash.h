/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The root hash that a user gives. */
#pragma once

#include "format/format.h"
#include "format/verity/pairs.h"
#include "format/verity/signature.h"

/* The file that the option names, as setup_read_file gives it. */
int small_file_read(const struct layer *layer, const char *id, struct small_file *contents,
		    struct error *error);

static inline bool root_hash_is_given(const struct layer *layer)
{
	return layer_has(layer, "root-hash") || layer_has(layer, "root-hash-file");
}

/* From --root-hash or --root-hash-file. */
int root_hash_obtain(const struct layer *layer, size_t digest_bytes, struct verity_root *root,
		     struct error *error);

/* The same, before the hash function is known. The length is 0 if none is given. */
int root_hash_peek(const struct layer *layer, struct verity_root *root, struct error *error);
