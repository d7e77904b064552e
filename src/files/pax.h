/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Two things that libarchive writes into a pax header, and that tar would restore wrongly. It
 * escapes an extended attribute's name as in a URL, where GNU tar knows only %25 and %3D. And it
 * puts the fraction of a time before 1970 on the wrong side of the second.
 */
#pragma once

#include "files/item.h"

bool pax_needs_mending(const struct item *item);

/* Replaces all the blocks that libarchive wrote as the item's header. */
int pax_mend(const struct item *item, struct buffer *header, struct error *error);
