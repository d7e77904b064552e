/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Opening and closing. */
#include <json.h>
#include <pthread.h>
#include <stdlib.h>

#include "format/partition/partition.h"
#include "format/probe/probe.h"
#include "graph/identity.h"
#include "graph/walk.h"
#include "library/intake.h"
#include "library/internal.h"
#include "plan/files.h"

static int free_volume(struct lamina_volume *volume, int status, struct error *error)
{
	file_system_close(volume->files.fs);
	json_object_put(volume->headers);
	status = device_close_after(volume->valve, status, error);
	status = plan_end(&volume->call.plan, status, error);
	intake_destroy(volume->intake);
	free(volume);
	return status;
}

static int set_up(struct lamina_volume *volume, enum action action, const char *image,
		  const struct lamina_options *options, struct error *error)
{
	struct plan *plan = &volume->call.plan;
	struct identity identity;
	struct traits traits;
	struct device *device;

	if (call_start(&volume->call, action, image, options, error) < 0)
		return -1;
	if (action == ACTION_BROWSE) {
		volume->files = (struct lamina_files){plan_open_files(plan, error),
						      PTHREAD_MUTEX_INITIALIZER};
		device = volume->files.fs ? volume->files.fs->device : NULL;
	} else {
		device = plan_open(plan, error);
	}
	if (!device || graph_identify(&plan->setup.graph, plan_top(plan), &identity, error) < 0 ||
	    graph_traits(&plan->setup.graph, plan_top(plan), &traits, error) < 0)
		return -1;
	if (options && options->allows_admin)
		device = library_prepare_admin(volume, device, error);
	if (!device)
		return -1;
	plan_forget_keys(plan);
	volume->served = (struct served_volume){device, identity.image, identity.contents,
						traits.caches_writes};
	volume->intake = intake_create(device, error);
	return volume->intake ? 0 : -1;
}

static int open_volume(enum action action, const char *image, const struct lamina_options *options,
		       struct lamina_volume **opened, struct lamina_error **error)
{
	struct error failure;
	int cancellation;

	*opened = NULL;
	if (library_check_may_wait(&failure) < 0)
		return library_fail(&failure, error);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	*opened = calloc(1, sizeof(**opened));
	if (!*opened) {
		(void)error_no_memory(&failure);
	} else if (set_up(*opened, action, image, options, &failure) < 0) {
		free_volume(*opened, -1, &failure);
		*opened = NULL;
	}
	pthread_setcancelstate(cancellation, NULL);
	return *opened ? 0 : library_fail_with_options(&failure, options, error);
}

int lamina_volume_open(const char *image, const struct lamina_options *options,
		       struct lamina_volume **opened, struct lamina_error **error)
{
	return open_volume(ACTION_OPEN, image, options, opened, error);
}

int lamina_files_open(const char *image, const struct lamina_options *options,
		      struct lamina_files **opened, struct lamina_error **error)
{
	struct lamina_volume *volume;
	int kind = open_volume(ACTION_BROWSE, image, options, &volume, error);

	*opened = volume ? &volume->files : NULL;
	return kind;
}

struct lamina_volume *lamina_files_volume(struct lamina_files *files)
{
	return CONTAINER_OF(files, struct lamina_volume, files);
}

int lamina_files_close(struct lamina_files *files, struct lamina_error **error)
{
	return files ? lamina_volume_close(lamina_files_volume(files), error) : 0;
}

int lamina_volume_close(struct lamina_volume *volume, struct lamina_error **error)
{
	struct error failure;
	int status, cancellation;

	if (!volume)
		return 0;
	if (library_check_may_wait(&failure) < 0)
		return library_fail(&failure, error);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	intake_drain(volume->intake);
	status = free_volume(volume, plan_flush_last(volume->served.device, &failure), &failure);
	pthread_setcancelstate(cancellation, NULL);
	return status < 0 ? library_fail_with_options(&failure, NULL, error) : 0;
}

uint64_t lamina_volume_size(const struct lamina_volume *volume)
{
	return device_size(volume->served.device);
}

uint32_t lamina_volume_block_size(const struct lamina_volume *volume)
{
	return volume->served.device->natural_block_bytes;
}

bool lamina_volume_is_read_only(const struct lamina_volume *volume)
{
	return volume->served.device->read_only;
}

const struct served_volume *library_serve(const struct lamina_volume *volume)
{
	return &volume->served;
}

/* One that was made on a dm-crypt device counts in that device's sectors, and does not say so. */
static int doubt_mbr(const struct served_volume *volume, struct error *error)
{
	struct plan *plan = &CONTAINER_OF(volume, struct lamina_volume, served)->call.plan;
	const struct partition_disk *disk =
		partition_disk_read(&plan->setup.graph, plan_top(plan), 0, error);

	if (disk && disk->sector_is_in_doubt)
		engine_warn(
			volume->device->engine,
			"the MBR of %s may count sectors of 4096 bytes, since more is found where "
			"it would then point; give --logical-sector-size 4096 or 512",
			volume->device->name);
	return disk ? 0 : -1;
}

uint32_t library_disk_sector_bytes(const struct served_volume *volume, struct error *error)
{
	struct contents contents;

	/* A damaged disk is served all the same. A lack of memory must not change its sector. */
	if (probe_device(volume->device, &contents, error) < 0 ||
	    (contents_are(&contents, "dos") && doubt_mbr(volume, error) < 0))
		return error->kind == ERROR_MEMORY ? 0 : SECTOR_BYTES;
	if (!contents_are(&contents, "gpt") || volume->device->size_bytes % contents.sector_bytes)
		return SECTOR_BYTES;
	return contents.sector_bytes;
}
