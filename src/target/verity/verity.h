/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The verity layer: dm-verity's data path. It is read-only. */
#pragma once

#include "target/verity/image.h"

struct verity_layer_options {
	bool ignore_corruption;	 /* Warn of a bad block, and use it as it is. */
	bool ignore_zero_blocks; /* Give zeros wherever the tree expects them. */
	bool check_at_most_once;
	bool probing; /* Only find what fails: no repairs, no warnings, and any root is taken. */
};

/*
 * The image is started, and outlives the layer. A root hash that the tree lacks is refused, and so
 * is a count of data blocks that is lower than the tree was made for.
 */
struct device *verity_layer_open(const struct verity_image *image,
				 const struct verity_layer_options *options, struct error *error);
