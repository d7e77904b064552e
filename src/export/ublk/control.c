/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "export/ublk/control.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CONTROL_PATH "/dev/ublk-control"
#define INSTEAD "or use --mount or --socket"
#define PATIENCE_NS (200 * NS_PER_MS)

enum {
	CANCELLATION,
	COMMAND
};

void ublk_prepare_entry(struct io_uring_sqe *entry, int fd, unsigned op, const void *command,
			size_t command_bytes)
{
	*entry = (struct io_uring_sqe){
		.opcode = IORING_OP_URING_CMD,
		.fd = fd,
		.cmd_op = op,
		.user_data = entry->user_data,
	};
	memcpy((char *)entry + offsetof(struct io_uring_sqe, cmd), command, command_bytes);
}

static int send_command(struct ublk_control *control, unsigned op, uint32_t number, void *data,
			uint16_t data_bytes, uint64_t argument)
{
	const struct ublksrv_ctrl_cmd command = {
		.dev_id = number,
		.queue_id = UINT16_MAX,
		.len = data_bytes,
		.addr = (uintptr_t)data,
		.data[0] = argument,
	};
	struct io_uring_sqe *entry = io_uring_get_sqe(&control->ring);
	int result;

	if (!entry)
		return -EBUSY;
	ublk_prepare_entry(entry, control->fd, op, &command, sizeof(command));
	io_uring_sqe_set_data64(entry, COMMAND);
	result = io_uring_submit(&control->ring);
	return result < 0 ? result : 0;
}

/* -ETIME if there is a timeout and it passes. */
static int take_result(struct ublk_control *control, struct __kernel_timespec *timeout)
{
	for (;;) {
		struct io_uring_cqe *completion;
		int result = io_uring_wait_cqe_timeout(&control->ring, &completion, timeout);
		bool is_command;

		if (result == -EINTR)
			continue;
		if (result)
			return result;
		is_command = io_uring_cqe_get_data64(completion) == COMMAND;
		result = completion->res;
		io_uring_cqe_seen(&control->ring, completion);
		if (is_command)
			return result;
	}
}

int ublk_control_call(struct ublk_control *control, unsigned op, uint32_t number, void *data,
		      uint16_t data_bytes)
{
	int result = send_command(control, op, number, data, data_bytes, 0);

	return result ? result : take_result(control, NULL);
}

int ublk_control_set_size(struct ublk_control *control, uint32_t number, uint64_t sectors)
{
	int result = send_command(control, CONTROL_UPDATE_SIZE, number, NULL, 0, sectors);

	return result ? result : take_result(control, NULL);
}

static void cancel_command(struct ublk_control *control)
{
	struct io_uring_sqe *entry = io_uring_get_sqe(&control->ring);

	if (!entry)
		return;
	io_uring_prep_cancel64(entry, COMMAND, 0);
	io_uring_sqe_set_data64(entry, CANCELLATION);
	io_uring_submit(&control->ring);
}

int ublk_control_await(struct ublk_control *control, unsigned op, uint32_t number,
		       bool (*gives_up)(void *context), void *context)
{
	struct __kernel_timespec timeout = {.tv_nsec = PATIENCE_NS};
	/* Starting and recovering take the server's process. */
	int result = send_command(control, op, number, NULL, 0, (uint32_t)getpid());

	if (result)
		return result;
	while ((result = take_result(control, &timeout)) == -ETIME) {
		if (gives_up(context))
			cancel_command(control);
	}
	return result == -EINTR ? -ECANCELED : result;
}

static bool is_administrator(void)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

	return syscall(SYS_capget, &header, sets) == 0 &&
	       (sets[CAP_TO_INDEX(CAP_SYS_ADMIN)].effective & CAP_TO_MASK(CAP_SYS_ADMIN));
}

static int open_driver(struct ublk_control *control, struct error *error)
{
	control->fd = open(CONTROL_PATH, O_RDWR | O_CLOEXEC);
	if (control->fd < 0 && errno != EACCES && errno != EPERM)
		return error_set(error, ERROR_UNSUPPORTED,
				 "--ublk needs " CONTROL_PATH
				 " (%s); run 'modprobe ublk_drv', " INSTEAD,
				 strerror(errno));
	if (control->fd >= 0 && is_administrator())
		return 0;
	if (control->fd >= 0)
		close(control->fd);
	return error_set(error, ERROR_DENIED,
			 "--ublk needs CAP_SYS_ADMIN and access to " CONTROL_PATH
			 "; run it as root, " INSTEAD);
}

int ublk_control_open(struct ublk_control *control, struct error *error)
{
	const char *loop = getenv("LAMINA_LOOP");
	int status;

	if (loop && strcmp(loop, "epoll") == 0)
		return error_set(error, ERROR_UNSUPPORTED,
				 "--ublk needs io_uring; unset LAMINA_LOOP, " INSTEAD);
	if (open_driver(control, error))
		return -1;
	status = io_uring_queue_init(4, &control->ring, IORING_SETUP_SQE128);
	if (status) {
		close(control->fd);
		return error_set(error, ERROR_UNSUPPORTED,
				 "--ublk needs io_uring (%s); allow it, " INSTEAD,
				 strerror(-status));
	}
	control->features = 0;
	ublk_control_call(control, CONTROL_GET_FEATURES, UBLK_ANY_NUMBER, &control->features,
			  sizeof(control->features));
	if (control->features & UBLK_F_USER_COPY)
		return 0;
	ublk_control_close(control);
	return error_set(error, ERROR_UNSUPPORTED,
			 "--ublk needs Linux 6.5 or later; upgrade, " INSTEAD);
}

void ublk_control_close(struct ublk_control *control)
{
	io_uring_queue_exit(&control->ring);
	close(control->fd);
}
