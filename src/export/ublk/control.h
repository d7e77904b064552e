/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Commands to the kernel's ublk driver, one at a time. They block, so none is for a worker. */
#pragma once

#include <liburing.h>
#include <linux/ublk_cmd.h>
#include <sys/ioctl.h>

#include "util/error.h"

/* From Linux 6.5, whose headers are newer than some that this builds with. */
#ifndef UBLK_F_USER_COPY
#define UBLK_F_USER_COPY (1UL << 7)
#define UBLK_TAG_OFF 25
#define UBLK_QID_OFF 41
#endif
#define CONTROL_GET_FEATURES _IOR('u', 0x13, struct ublksrv_ctrl_cmd)

/* From Linux 6.16. */
#ifndef UBLK_F_UPDATE_SIZE
#define UBLK_F_UPDATE_SIZE (1ULL << 10)
#endif
#define CONTROL_UPDATE_SIZE _IOWR('u', 0x15, struct ublksrv_ctrl_cmd)

/* The numbers in the form that every kernel since then takes. */
#define CONTROL_QUERY(name) _IOR('u', UBLK_CMD_##name, struct ublksrv_ctrl_cmd)
#define CONTROL_CHANGE(name) _IOWR('u', UBLK_CMD_##name, struct ublksrv_ctrl_cmd)

#define UBLK_SECTOR_BYTES 512
#define UBLK_ANY_NUMBER UINT32_MAX

struct ublk_control {
	int fd;
	struct io_uring ring;
	uint64_t features; /* The driver's. */
};

/* Fails, and says what is missing, wherever this process could not make a device. */
int ublk_control_open(struct ublk_control *control, struct error *error);
void ublk_control_close(struct ublk_control *control);

/* These return 0 or a negative errno. number is the device's. */
int ublk_control_call(struct ublk_control *control, unsigned op, uint32_t number, void *data,
		      uint16_t data_bytes);

int ublk_control_set_size(struct ublk_control *control, uint32_t number, uint64_t sectors);

/*
 * For a command with no data that may wait for ever. Asks gives_up several times a second, and
 * returns -ECANCELED if that ended the wait.
 */
int ublk_control_await(struct ublk_control *control, unsigned op, uint32_t number,
		       bool (*gives_up)(void *context), void *context);

/* Fills an entry of any ring, whose user_data stays, with a command that fits it. */
void ublk_prepare_entry(struct io_uring_sqe *entry, int fd, unsigned op, const void *command,
			size_t command_bytes);
