/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What can be done with a plan that has been started. Each takes what it needs from the options,
 * and gives its results to the record hook.
 */
#pragma once

#include "plan/plan.h"

int plan_probe(struct plan *plan, struct error *error);
int plan_scan(struct plan *plan, struct error *error);
int plan_describe(struct plan *plan, struct error *error);
int plan_table(struct plan *plan, struct error *error);
int plan_check(struct plan *plan, struct error *error);
int plan_create(struct plan *plan, struct error *error);
int plan_resize(struct plan *plan, struct error *error);
int plan_edit(struct plan *plan, struct error *error); /* Any action of FOR_EDITING. */
int plan_copy_out(struct plan *plan, struct error *error);
int plan_list(struct plan *plan, struct error *error);
int plan_extract(struct plan *plan, struct error *error);
int plan_copy_in(struct plan *plan, struct error *error);
