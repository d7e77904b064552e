/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "export/ublk/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "export/request_limits.h"

#define CHANNEL_PREFIX "/dev/ublkc"
#define DISK_PREFIX "/dev/ublkb"

/* With a full queue, the kernel notices a dead server only when a request is 30 s old. */
#define RECOVERY_TRIES 2000
#define RECOVERY_PAUSE_US 20000

#define RECOVERY_FLAGS (UBLK_F_USER_RECOVERY | UBLK_F_USER_RECOVERY_REISSUE)

int ublk_disk_open_channel(uint32_t number)
{
	char path[32];

	snprintf(path, sizeof(path), CHANNEL_PREFIX "%" PRIu32, number);
	return open(path, O_RDWR | O_CLOEXEC);
}

static uint64_t marks_of(const struct ublk_server_options *options)
{
	return (uint64_t)options->image_mark << 32 | options->contents_mark;
}

static void describe(struct ublk_disk *disk, const struct ublksrv_ctrl_dev_info *info)
{
	disk->number = info->dev_id;
	disk->queue_count = info->nr_hw_queues;
	snprintf(disk->path, sizeof(disk->path), DISK_PREFIX "%" PRIu32, disk->number);
}

static struct ublk_params parameters_of(const struct ublk_server_options *options)
{
	const struct device *device = options->port.device;
	uint32_t natural_bytes =
		(uint32_t)max_u64(options->sector_bytes, device->natural_block_bytes);
	uint8_t natural_shift = (uint8_t)__builtin_ctz(natural_bytes);
	bool discards = device->discards && !device->read_only;

	return (struct ublk_params){
		.len = sizeof(struct ublk_params),
		.types = UBLK_PARAM_TYPE_BASIC | UBLK_PARAM_TYPE_DISCARD,
		.basic.attrs = device->read_only ? UBLK_ATTR_READ_ONLY
						 : UBLK_ATTR_VOLATILE_CACHE | UBLK_ATTR_FUA,
		.basic.logical_bs_shift = (uint8_t)__builtin_ctz(options->sector_bytes),
		.basic.physical_bs_shift = natural_shift,
		.basic.io_min_shift = natural_shift,
		.basic.io_opt_shift = natural_shift,
		.basic.max_sectors = UBLK_PAYLOAD_MAX_BYTES / UBLK_SECTOR_BYTES,
		.basic.dev_sectors = device->size_bytes / UBLK_SECTOR_BYTES,
		.discard.discard_granularity = natural_bytes,
		.discard.max_discard_sectors =
			discards ? EXPORT_DISCARD_MAX_BYTES / UBLK_SECTOR_BYTES : 0,
		.discard.max_discard_segments = 1,
		.discard.max_write_zeroes_sectors = EXPORT_ZERO_MAX_BYTES / UBLK_SECTOR_BYTES,
	};
}

static int add(struct ublk_disk *disk, struct ublk_control *control,
	       const struct ublk_server_options *options, struct error *error)
{
	struct ublk_params parameters = parameters_of(options);
	struct ublksrv_ctrl_dev_info info = {
		.nr_hw_queues = (uint16_t)options->port.device->engine->options.threads,
		.queue_depth = UBLK_QUEUE_DEPTH,
		.max_io_buf_bytes = UBLK_PAYLOAD_MAX_BYTES,
		.dev_id = UBLK_ANY_NUMBER,
		.flags = UBLK_F_USER_COPY | (control->features & UBLK_F_UPDATE_SIZE) |
			 (options->recovers ? RECOVERY_FLAGS : 0),
		.ublksrv_flags = marks_of(options),
	};
	int status = ublk_control_call(control, CONTROL_CHANGE(ADD_DEV), info.dev_id, &info,
				       sizeof(info));

	if (status)
		return error_set_errno(error, status, "cannot add a ublk device");
	describe(disk, &info);
	disk->sector_bytes = options->sector_bytes;
	status = ublk_control_call(control, CONTROL_CHANGE(SET_PARAMS), disk->number, &parameters,
				   sizeof(parameters));
	if (!status)
		return 0;
	ublk_control_call(control, CONTROL_CHANGE(DEL_DEV), disk->number, NULL, 0);
	return error_set_errno(error, status, "cannot set up %s", disk->path);
}

static int check_same(struct ublk_disk *disk, struct ublk_control *control,
		      const struct ublksrv_ctrl_dev_info *info,
		      const struct ublk_server_options *options, struct error *error)
{
	const struct ublk_params wanted = parameters_of(options);
	struct ublk_params found = {.len = sizeof(found)};
	const char *difference = NULL;
	int status = ublk_control_call(control, CONTROL_QUERY(GET_PARAMS), disk->number, &found,
				       sizeof(found));

	if (status)
		return error_set_errno(error, status, "cannot ask about %s", disk->path);
	disk->sector_bytes = 1U << found.basic.logical_bs_shift;
	if (found.basic.dev_sectors != wanted.basic.dev_sectors)
		difference = "another size";
	else if (info->ublksrv_flags != marks_of(options))
		difference = "other layers or headers";
	else if (found.basic.attrs != wanted.basic.attrs)
		difference = "another choice of --read-only";
	else if (info->queue_depth != UBLK_QUEUE_DEPTH ||
		 found.basic.max_sectors > wanted.basic.max_sectors)
		difference = "another version's queues";
	if (!difference)
		return 0;
	return error_set(error, ERROR_USAGE,
			 "%s was made from this image with %s; serve it as it was, or leave out "
			 "--ublk-recover for a new device",
			 disk->path, difference);
}

static int take_over(struct ublk_disk *disk, struct ublk_control *control, struct error *error)
{
	int status = -EBUSY;

	for (unsigned tries = 0; status == -EBUSY && tries < RECOVERY_TRIES; tries++) {
		if (tries)
			usleep(RECOVERY_PAUSE_US);
		status = ublk_control_call(control, CONTROL_CHANGE(START_USER_RECOVERY),
					   disk->number, NULL, 0);
	}
	if (status == -EBUSY)
		return error_set(error, ERROR_BUSY,
				 "%s still has a server; leave out --ublk-recover for a new device",
				 disk->path);
	disk->is_recovered = true;
	return status ? error_set_errno(error, status, "cannot take over %s", disk->path) : 0;
}

static bool at_once(void *context)
{
	return true;
}

/* A killed server leaves its device's number taken, and some kernels have only 64 of them. */
static void remove_if_abandoned(struct ublk_control *control,
				const struct ublksrv_ctrl_dev_info *info)
{
	int fd = info->ublksrv_pid == -1 ? ublk_disk_open_channel(info->dev_id) : -1;

	if (fd < 0)
		return;
	close(fd);
	ublk_control_await(control, CONTROL_CHANGE(DEL_DEV), info->dev_id, at_once, NULL);
}

/* Whether this image has a device that can be recovered. One with the same contents comes first. */
static bool survey(struct ublk_control *control, const struct ublk_server_options *options,
		   struct ublksrv_ctrl_dev_info *best)
{
	bool found = false;
	glob_t channels;

	if (glob(CHANNEL_PREFIX "[0-9]*", 0, NULL, &channels))
		return false;
	for (size_t i = 0; i < channels.gl_pathc; i++) {
		const char *digits = channels.gl_pathv[i] + strlen(CHANNEL_PREFIX);
		struct ublksrv_ctrl_dev_info info = {0};

		if (ublk_control_call(control, CONTROL_QUERY(GET_DEV_INFO),
				      (uint32_t)strtoul(digits, NULL, 10), &info, sizeof(info)) ||
		    info.ublksrv_flags >> 32 != options->image_mark)
			continue;
		if (info.state == UBLK_S_DEV_DEAD) {
			remove_if_abandoned(control, &info);
		} else if ((info.flags & RECOVERY_FLAGS) &&
			   (!found || info.ublksrv_flags == marks_of(options))) {
			*best = info;
			found = true;
		}
	}
	globfree(&channels);
	return found;
}

int ublk_disk_obtain(struct ublk_disk *disk, struct ublk_control *control,
		     const struct ublk_server_options *options, struct error *error)
{
	struct ublksrv_ctrl_dev_info info = {0};
	bool found;

	/* Or two servers could remove one number, the second after the first had used it again. */
	flock(control->fd, LOCK_EX);
	found = survey(control, options, &info);
	flock(control->fd, LOCK_UN);

	if (found && options->recovers) {
		describe(disk, &info);
		return check_same(disk, control, &info, options, error)
			       ? -1
			       : take_over(disk, control, error);
	}
	if (found && info.state == UBLK_S_DEV_QUIESCED)
		engine_warn(options->port.device->engine,
			    DISK_PREFIX "%" PRIu32 " is still waiting for a server of this image; "
					"do not recover it once the image has changed",
			    info.dev_id);
	return add(disk, control, options, error);
}
