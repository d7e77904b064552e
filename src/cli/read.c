/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "block/adapt.h"
#include "block/blocking.h"
#include "block/salvage.h"
#include "cli/command.h"
#include "cli/terminal/message.h"
#include "cli/terminal/progress.h"
#include "store/file.h"
#include "volume/refuse.h"
#include "volume/store.h"
#include "volume/target.h"

static int refuse_terminal(int fd, const char *name, struct error *error)
{
	if (isatty(fd))
		return error_set(
			error, ERROR_USAGE,
			"%s is a terminal, and the contents are raw bytes; name a file with "
			"--output, or pipe them on",
			name);
	return 0;
}

static int stream_to(struct device *from, int fd, const char *name, struct error *error)
{
	struct progress progress = progress_start(from->size_bytes);
	const struct copy_options options = progress_copy_options(&progress, COPY_SKIP_NOTHING);
	int status;

	status = copy_to_stream(from, fd, name, &options, error);
	progress_finish(&progress);
	return status;
}

static int stream_to_path(struct device *from, const char *path, struct error *error)
{
	int fd = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC | O_NOCTTY);
	int status;

	if (fd < 0)
		return error_set_errno(error, errno, "cannot write to %s", path);
	status = refuse_terminal(fd, path, error) < 0 ? -1 : stream_to(from, fd, path, error);
	if (close(fd) < 0 && status == 0)
		return error_set_errno(error, errno, "cannot write to %s", path);
	return status;
}

static int copy_to_target(struct device *from, struct target *target, struct error *error)
{
	struct device *to = target_start(target, from->engine, from->size_bytes, false, error);
	struct progress progress = progress_start(from->size_bytes);
	const struct copy_options options = progress_copy_options(
		&progress, target->kind == TARGET_DEVICE ? COPY_SKIP_NOTHING : COPY_SKIP_ZEROS);
	int status;

	if (!to)
		return -1;
	status = copy_device(from, to, &options, error);
	if (status == 0)
		status = device_flush(to, error);
	progress_finish(&progress);
	if (command_close_device(to, status, error) < 0 || target_publish(target, error) < 0)
		return -1;
	return target_sync_name(target, error);
}

static int copy_out(struct device *from, struct target *target, struct error *error)
{
	if (!target)
		return stream_to(from, STDOUT_FILENO, "standard output", error);
	if (target->kind == TARGET_STREAM)
		return stream_to_path(from, target->name, error);
	return copy_to_target(from, target, error);
}

static void note_damage(void *is_doubtful, const char *text)
{
	*(bool *)is_doubtful = true;
	message("warning: %s", text);
}

static int list_losses(struct device *salvage, bool is_doubtful, struct error *error)
{
	size_t count;
	const struct lost_range *losses = salvage_losses(salvage, &count);
	uint64_t lost_bytes = 0;

	for (size_t i = 0; i < count; i++) {
		message("unreadable: %" PRIu64 " bytes at offset %" PRIu64, losses[i].length_bytes,
			losses[i].offset_bytes);
		lost_bytes += losses[i].length_bytes;
	}
	if (count)
		return error_set(
			error, ERROR_DAMAGED,
			"%s is damaged: the copy is complete, but has zeros for the %" PRIu64
			" bytes that could not be read",
			salvage->name, lost_bytes);
	if (is_doubtful)
		return error_set(error, ERROR_DAMAGED,
				 "%s is damaged: all that could be read was copied, but blocks "
				 "may be missing, out of date, or zeros",
				 salvage->name);
	return 0;
}

static int salvage_out(struct device *from, struct target *target, bool is_doubtful,
		       struct error *error)
{
	struct device *salvage = salvage_open(from, error);
	int status;

	if (!salvage)
		return -1;
	status = copy_out(salvage, target, error);
	if (status == 0)
		status = list_losses(salvage, is_doubtful, error);
	return command_close_device(salvage, status, error);
}

/* Leaves the target NULL for standard output. */
static int open_output(struct arguments *arguments, struct target **target, struct error *error)
{
	struct volume_request *request = &arguments->volume;
	const char *path = argument(arguments, ARGUMENT_OUTPUT);
	struct stat standard;
	struct stat file;

	if (fstat(STDOUT_FILENO, &standard) < 0)
		return error_set_errno(error, errno, "cannot write to standard output");
	if (!path || strcmp(path, "-") == 0)
		return refuse_terminal(STDOUT_FILENO, "standard output", error) < 0
			       ? -1
			       : volume_set_output(request, &standard, "standard output", error);
	if (stat(path, &file) == 0) {
		if (volume_set_output(request, &file, path, error) < 0)
			return -1;
		/* Such as /dev/stdout. Replacing the file would strand the shell's descriptor. */
		if (S_ISREG(file.st_mode) && store_same_file(&file, &standard))
			return 0;
	}
	*target = target_open(path, &request->hooks, error);
	return *target ? 0 : -1;
}

/* The target is NULL for standard output, which the shell may have opened on a device. */
static int check_harm(const struct device *from, const struct target *target,
		      const struct stat *output, struct error *error)
{
	const struct file_store_options options = {.read_only = true};
	const char *name = target ? target->name : "standard output";
	/* A file that has a name is replaced whole. */
	uint64_t length_bytes = target && S_ISREG(output->st_mode) ? UINT64_MAX : from->size_bytes;
	struct device *old;
	int status;
	int fd;

	if (!S_ISBLK(output->st_mode) && !(S_ISREG(output->st_mode) && output->st_size > 0))
		return 0;
	if (!target &&
	    (lseek(STDOUT_FILENO, 0, SEEK_CUR) > 0 || (fcntl(STDOUT_FILENO, F_GETFL) & O_APPEND)))
		return 0;
	fd = open(target ? target->name : "/proc/self/fd/1", O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return error_set_errno(error, errno,
				       "cannot see what %s holds (--force does not look)", name);
	old = device_adapt(file_store_on(from->engine, fd, name, &options, error), error);
	status = old ? refuse_overwriting(old, 0, length_bytes, error) : -1;
	status = command_close_device(old, status, error);
	close(fd);
	return status;
}

static int run(struct arguments *arguments, struct error *error)
{
	struct target *target = NULL;
	bool salvages = argument(arguments, ARGUMENT_SALVAGE) != NULL;
	bool is_doubtful = false;
	struct lamina_volume *volume;
	int status = -1;

	if (open_output(arguments, &target, error) < 0)
		return -1;
	arguments->volume.read_only = true;
	if (salvages) {
		arguments->volume.hooks.damaged = note_damage;
		arguments->volume.hooks.context = &is_doubtful;
	}
	volume = command_open(&arguments->volume, error);
	if (volume)
		status = argument(arguments, ARGUMENT_FORCE)
				 ? 0
				 : check_harm(volume_device(library_volume(volume)), target,
					      &arguments->volume.output, error);
	if (status == 0 && salvages)
		status = salvage_out(volume_device(library_volume(volume)), target, is_doubtful,
				     error);
	else if (status == 0)
		status = copy_out(volume_device(library_volume(volume)), target, error);
	target_close(target);
	return command_close(volume, status, error);
}

const struct command read_command = {
	.name = "read",
	.synopsis = "IMAGE [VOLUME OPTIONS] [--output FILE] [--salvage] [--force]",
	.summary = "copy a volume's contents to a file or standard output",
	.details =
		"Copies the volume's contents out, and never changes the image.\n"
		"A regular FILE appears, or is replaced, only once it is whole; it has mode 0600,\n"
		"and holes for zeros. A device or a pipe is written in place.\n"
		"One that holds a volume, such as LUKS, is overwritten only with --force.\n"
		"Damage stops the copy. With --salvage it goes on, and ends with status 6.\n",
	.example = "disk.luks --key-file key --output plain.img",
	.arguments = ARGUMENT_BIT(ARGUMENT_OUTPUT) | ARGUMENT_BIT(ARGUMENT_SALVAGE) |
		     ARGUMENT_BIT(ARGUMENT_FORCE),
	.run = run,
};
