/* SPDX-License-Identifier: GPL-2.0-or-later */
/* --admin: the socket through which the served volume is described, grown and backed up. */
#pragma once

#include "cli/serve/exports.h"

/* Listens at the path, with mode 0600. Whoever connects waits until admin_begin. */
struct admin *admin_create(const char *path, struct lamina_volume *volume, struct exports *exports,
			   struct error *error);

/* The exports have started. NULL is fine, here and below. */
void admin_begin(struct admin *admin);

/* Before the exports stop. It lets a resize finish, and ends a backup. */
void admin_destroy(struct admin *admin);
