/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The arrays that no single line of the kernel's can describe. */
#pragma once

#include "format/md/assembly.h"

/* For a RAID 6 or 10. The legs are the members' data, with NULL for those that are missing. */
struct node *md_add_cycle(struct graph *graph, const struct md_array *array,
			  struct node *const *legs, struct error *error);
