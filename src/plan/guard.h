/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Keeping writes off the headers of other volumes. A table line or an offset can point anywhere, so
 * the volume's own start does not show all that would be lost. The plan's top is open.
 */
#pragma once

#include "plan/plan.h"

/* Refuses to write that much, or all there is room for, to the start of the volume. */
int plan_guard_write(struct plan *plan, uint64_t length_bytes, struct error *error);

/* Refuses encryption without a header of its own that lies over one: no client can see that. */
int plan_guard_ciphertext(struct plan *plan, struct error *error);
