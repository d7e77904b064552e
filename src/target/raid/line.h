/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The words of a raid line. */
#pragma once

#include "target/raid.h"

int raid_parse(struct fields *fields);
void raid_print(const struct line *line, struct printer *printer);

/* An error unless the shape is sound, and the length suits it. */
int raid_check_line(const struct line *line, enum error_kind kind, struct error *error);
