/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Which descriptor verifies a layer's input, and who vouches for it. */
#pragma once

#include "format/avb/vbmeta.h"
#include "format/format.h"

struct avb_choice {
	const struct avb_descriptor *descriptor; /* A hash tree or a hash. */
	const struct vbmeta *vbmeta;		 /* That holds it. */
	bool is_vouched;			 /* By --avb-key, directly or through a chain. */
	/* Where nobody vouches: one of those that were used, or NULL. */
	const struct vbmeta *broken, *disabling;
};

/* From the footer, --vbmeta and --avb-key. The result is in the graph's arena. */
int avb_choose(const struct layer *layer, struct avb_choice *choice, struct error *error);

/* What the layer's input is called, without a slot's suffix: by its label, or else its file. */
const char *avb_name_of_input(const struct layer *layer, struct error *error);
