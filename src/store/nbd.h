/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The NBD store: an export of any NBD server, through libnbd. NBD has no locks. */
#pragma once

#include "store/remote.h"

struct device *nbd_store_open(struct engine *engine, const char *uri,
			      const struct remote_options *options, struct error *error);

/*
 * A store on a connected socket, which this takes over. The server is optional. After a failure, it
 * is not stopped.
 */
struct local_server;
struct device *nbd_store_open_own(struct engine *engine, int fd, struct local_server *server,
				  const struct remote_options *options, struct error *error);
