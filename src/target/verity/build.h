/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Making an image's tree, on all workers and in bounded memory. */
#pragma once

#include "block/copy.h"
#include "target/verity/image.h"

/* Not on a worker. Writes the tree, but no superblock, and sets the root hash. */
int verity_build_tree(struct verity_image *image, const struct copy_options *options,
		      struct error *error);
