/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Devices that a table names as a kernel's command line does: by PARTUUID= or PARTLABEL=. */
#pragma once

#include "format/setup.h"

/* Puts partitions of the disks, which are open, in the place of such names. */
int table_find_partitions(struct setup *setup, struct node *top, struct node *const *disks,
			  unsigned disk_count, struct error *error);
