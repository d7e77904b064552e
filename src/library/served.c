/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the admin socket does to an open volume. */
#include "plan/served/served.h"

#include <json.h>

#include "block/valve.h"
#include "library/internal.h"

struct device *library_prepare_admin(struct lamina_volume *volume, struct device *device,
				     struct error *error)
{
	struct plan *plan = &volume->call.plan;
	struct error ignored;

	if (backup_prepare(error) < 0)
		return NULL;
	plan->keeps_volume_keys = plan_check_growable(plan, &ignored) == 0;
	volume->headers = plan_read_headers(plan);
	return volume->valve = valve_open(device, error);
}

static int check_open(const struct lamina_volume *volume, struct error *error)
{
	if (!valve_lower(volume->valve))
		return error_set(error, ERROR_IO,
				 "the volume did not open again after a resize; remove the cause, "
				 "which the server has logged, and resize again");
	return 0;
}

static int check_idle(const struct lamina_volume *volume, struct error *error)
{
	if (volume->backup)
		return error_set(error, ERROR_BUSY,
				 "a backup of this volume is running; try again when it has ended");
	return 0;
}

int library_describe(struct lamina_volume *volume, lamina_record_function *record, void *context,
		     struct error *error)
{
	int status = check_open(volume, error);

	call_set_record(&volume->call, record, context);
	if (status == 0)
		status = plan_describe_in_use(&volume->call.plan, volume->valve, volume->headers,
					      error);
	call_set_record(&volume->call, NULL, NULL);
	return status;
}

int library_resize(struct lamina_volume *volume, uint64_t size_bytes, uint64_t physical_bytes,
		   lamina_record_function *record, void *context, struct error *error)
{
	struct plan *plan = &volume->call.plan;
	const struct node *top = plan_top(plan);
	int status;

	if (check_idle(volume, error) < 0)
		return -1;
	call_set_record(&volume->call, record, context);
	status = plan_resize_in_use(plan, volume->valve, size_bytes, physical_bytes, error);
	call_set_record(&volume->call, NULL, NULL);
	/* Layers that were opened again have new nodes. */
	if (valve_lower(volume->valve) && plan_top(plan) != top) {
		json_object_put(volume->headers);
		volume->headers = plan_read_headers(plan);
	}
	return status;
}

struct device *library_start_backup(struct lamina_volume *volume, int fd, struct error *error)
{
	if (check_idle(volume, error) < 0 || check_open(volume, error) < 0)
		return NULL;
	volume->backup = backup_start(&volume->call.plan, volume->valve, fd, error);
	return volume->backup ? backup_view(volume->backup) : NULL;
}

void library_tend_backup(struct lamina_volume *volume)
{
	backup_tend(volume->backup);
}

int library_end_backup(struct lamina_volume *volume, struct error *error)
{
	struct backup *backup = volume->backup;

	volume->backup = NULL;
	return backup_end(backup, error);
}
