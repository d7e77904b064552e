/* SPDX-License-Identifier: GPL-2.0-or-later */
/* --admin: having a running server do an action, through its admin socket. */
#pragma once

#include "admin/channel.h"
#include "format/setup.h"

/* An error if an image is named too, or an option that is for opening one. */
int ask_check_options(const struct setup *setup, struct error *error);

/* For info and resize. The server's records become the setup's. */
int ask_server(const struct setup *setup, enum admin_command command, struct error *error);

/* Calls copy with the served volume as it is at this instant, which can be read once. */
int ask_for_backup(struct setup *setup,
		   int (*copy)(struct setup *setup, struct device *from, struct error *error),
		   struct error *error);
