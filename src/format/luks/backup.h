/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The jobs of `lamina header`, and mending a copy. A backup is the header's bytes, as cryptsetup's
 * is. */
#pragma once

#include "format/format.h"
#include "format/luks/header.h"

int luks_back_up(struct layer *layer, struct luks_header *header, struct error *error);

/* The layer's header need not be there any more. */
int luks_restore(struct layer *layer, struct error *error);

/* Rewrites a flawed copy from the other, if there is one and the device is writable. */
int luks_repair(struct luks_header *header, struct error *error);
