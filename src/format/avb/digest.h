/* SPDX-License-Identifier: GPL-2.0-or-later */
/* An image that one hash covers as a whole, as a boot image's does. */
#pragma once

#include "format/avb/vbmeta.h"
#include "graph/graph.h"

#define AVB_DIGEST_IMAGE_MAX_BYTES (4 * GIB)

/*
 * For a hash descriptor, which lasts as long as the graph. When the node is opened or checked, it
 * verifies the image while it makes a private copy, so that nothing can change afterwards.
 */
struct node *avb_add_digest(struct graph *graph, struct node *input,
			    const struct avb_descriptor *descriptor, struct error *error);
