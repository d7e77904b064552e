/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The NBD server on which one backup is read. None of this is for a worker. */
#pragma once

#include "cli/serve/clients.h"

/* Takes over the socket. The backup gives way to the clients as they do to each other. */
struct backup_export *backup_export_start(struct device *view, int fd, struct clients *clients,
					  struct error *error);

/* NULL is fine. */
void backup_export_stop(struct backup_export *export);
