/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/serve/backup_export.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "export/nbd/server.h"
#include "work/memory/budget.h"

/* It has memory of its own, so that the clients' parts are the same with and without it. */
#define MEMORY_MAX_BYTES (24 * MIB)
#define MEMORY_SHARES 4

struct backup_export {
	struct nbd_name name;
	struct nbd_server_options options;
	struct nbd_server *server;
};

void backup_export_stop(struct backup_export *export)
{
	if (!export)
		return;
	if (export->server)
		nbd_server_stop(export->server);
	if (export->name.port.budget) {
		struct engine *engine = export->name.port.device->engine;

		/* A budget may go only after each worker has run a task. */
		engine_await_workers(engine);
		work_budget_destroy(export->name.port.budget);
	}
	free(export);
}

static int set_up(struct backup_export *export, struct device *view, struct crowd *crowd,
		  struct error *error)
{
	struct export_port *port = &export->name.port;

	export->name.text = "";
	*port = export_port_whole(view, crowd);
	port->budget_bytes = min_u64(port->budget_bytes / MEMORY_SHARES, MEMORY_MAX_BYTES);
	port->budget = work_budget_create(view->engine->scheduler, port->budget_bytes);
	if (!port->budget)
		return error_no_memory(error);
	export->options = (struct nbd_server_options){.names = &export->name, .name_count = 1};
	export->server = nbd_server_start(&export->options, error);
	return export->server ? 0 : -1;
}

struct backup_export *backup_export_start(struct device *view, int fd, struct clients *clients,
					  struct error *error)
{
	struct backup_export *export = calloc(1, sizeof(*export));
	int status = export ? set_up(export, view, &clients->list[0].crowd, error)
			    : error_no_memory(error);

	if (status == 0 && fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
		status = error_set_errno(error, errno, "cannot use the backup's socket");
	if (status < 0)
		close(fd);
	else if (nbd_server_take(export->server, fd, error) == 0)
		return export;
	backup_export_stop(export);
	return NULL;
}
