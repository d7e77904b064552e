/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The jobs of `lamina key`. */
#pragma once

#include "format/luks/access.h"

/* Does the layer's action, and records the result. */
int luks_edit_keys(struct layer *layer, struct luks_header *header, struct error *error);
