/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The write journal of a RAID 4, 5 or 6, which can hold data that the members have yet to get. */
#pragma once

#include "format/md/assembly.h"

/* Whether the members have all that the journal does. The array has a journal, and is open. */
int md_journal_is_applied(const struct md_array *array, bool *is_applied, struct error *error);
