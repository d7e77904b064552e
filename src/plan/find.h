/* SPDX-License-Identifier: GPL-2.0-or-later */
/* --volume: finding one volume anywhere in the images. */
#pragma once

#include "plan/plan.h"

/*
 * Looks inside the plan's layers, and adds those that lead to the volume that --volume names.
 * Without that option, it is the only file system.
 */
int plan_find_volume(struct plan *plan, struct error *error);
