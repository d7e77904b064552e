/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Reading a whole volume to a file, a device or a stream. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "block/adapt.h"
#include "block/blocking.h"
#include "block/pass.h"
#include "block/salvage.h"
#include "format/probe/refuse.h"
#include "plan/actions.h"
#include "plan/files.h"
#include "plan/served/ask.h"
#include "store/file.h"
#include "util/describe.h"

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

static int stream_to_path(struct device *from, const char *path, const struct copy_options *options,
			  struct error *error)
{
	int fd = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC | O_NOCTTY);
	int status;

	if (fd < 0)
		return error_set_errno(error, errno, "cannot write to %s", path);
	status = refuse_terminal(fd, path, error) < 0
			 ? -1
			 : copy_to_stream(from, fd, path, options, error);
	if (close(fd) < 0 && status == 0)
		return error_set_errno(error, errno, "cannot write to %s", path);
	return status;
}

static int copy_to_file(struct setup *setup, struct device *from, struct copy_options *options,
			struct error *error)
{
	struct output *output = setup->outputs[0];
	struct device *to = output_start(output, from->engine, from->size_bytes, false, error);
	int status = to ? 0 : -1;

	options->skip = output->kind == OUTPUT_DEVICE ? COPY_SKIP_NOTHING : COPY_SKIP_ZEROS;
	if (to && (copy_device(from, to, options, error) < 0 || device_flush(to, error) < 0))
		status = -1;
	return device_close_after(to, status, error) < 0 ? -1 : setup_publish(setup, error);
}

/* To standard output, unless the setup has an output. */
static int copy(struct setup *setup, struct device *from, struct error *error)
{
	const struct output *output = setup->outputs[0];
	struct pass pass;
	int status;

	pass_init(&pass, &setup->hooks, from->size_bytes);
	if (copy_report(&pass.options, 0, error) < 0)
		return -1;
	if (!output)
		status = copy_to_stream(from, STDOUT_FILENO, "standard output", &pass.options,
					error);
	else if (output->kind == OUTPUT_STREAM)
		status = stream_to_path(from, output->name, &pass.options, error);
	else
		status = copy_to_file(setup, from, &pass.options, error);
	/* It is too late to cancel. */
	if (status == 0)
		pass.options.progress(&pass, from->size_bytes);
	return status;
}

static int list_losses(const struct plan *plan, struct device *salvage, struct error *error)
{
	size_t count;
	const struct lost_range *losses = salvage_losses(salvage, &count);
	uint64_t lost_bytes = 0;

	for (size_t i = 0; i < count; i++) {
		struct json_object *item = json_object_new_object();

		if (setup_record(
			    &plan->setup, "unreadable", item,
			    item && describe_number(item, "offset_bytes", losses[i].offset_bytes) &&
				    describe_number(item, "length_bytes", losses[i].length_bytes),
			    error) < 0)
			return -1;
		lost_bytes += losses[i].length_bytes;
	}
	if (count)
		return error_set(
			error, ERROR_DAMAGED,
			"%s is damaged: the copy is complete, but has zeros for the %" PRIu64
			" bytes that could not be read",
			salvage->name, lost_bytes);
	if (plan->is_doubtful)
		return error_set(
			error, ERROR_DAMAGED,
			"%s is damaged: all that could be read was copied, but blocks may be "
			"missing, out of date, or zeros",
			salvage->name);
	return 0;
}

static int salvage(struct plan *plan, struct device *from, struct error *error)
{
	struct device *device = salvage_open(from, error);
	int status = device ? copy(&plan->setup, device, error) : -1;

	if (status == 0)
		status = list_losses(plan, device, error);
	return device_close_after(device, status, error);
}

static int choose_output(struct setup *setup, struct error *error)
{
	const char *path = option(&setup->options, "output").text;
	struct stat standard = {0}, file;

	if (setup->hooks.owns_process && fstat(STDOUT_FILENO, &standard) < 0)
		return error_set_errno(error, errno, "cannot write to standard output");
	if (!path && !setup->hooks.owns_process)
		return error_set(error, ERROR_USAGE, "--output is missing");
	if (!path || strcmp(path, "-") == 0)
		return !option_given(&setup->options, "path") &&
				       refuse_terminal(STDOUT_FILENO, "standard output", error) < 0
			       ? -1
			       : setup_guard_standard_output(setup, error);
	if (stat(path, &file) == 0) {
		if (setup_set_output(setup, &file, path, error) < 0)
			return -1;
		/* Such as /dev/stdout. Replacing the file would strand the shell's descriptor. */
		if (S_ISREG(file.st_mode) && store_same_file(&file, &standard))
			return 0;
	}
	setup->outputs[0] = output_open(path, false, &setup->hooks, error);
	setup->output_count = setup->outputs[0] != NULL;
	return setup->outputs[0] ? 0 : -1;
}

/* The shell may have opened standard output on a device. */
static int check_harm(const struct setup *setup, uint64_t size_bytes, struct error *error)
{
	const struct file_store_options options = {.read_only = true};
	const struct output *output = setup->outputs[0];
	const struct stat *file = &setup->graph.output;
	const char *name = output ? output->name : "standard output";
	/* A file that has a name is replaced whole. */
	uint64_t length_bytes = output && S_ISREG(file->st_mode) ? UINT64_MAX : size_bytes;
	struct device *old;
	int status, fd;

	if (setup_is_forced(setup) ||
	    (!S_ISBLK(file->st_mode) && !(S_ISREG(file->st_mode) && file->st_size > 0)))
		return 0;
	if (!output &&
	    (lseek(STDOUT_FILENO, 0, SEEK_CUR) > 0 || (fcntl(STDOUT_FILENO, F_GETFL) & O_APPEND)))
		return 0;
	fd = open(output ? name : "/proc/self/fd/1", O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return error_set_errno(error, errno,
				       "cannot see what %s holds (--force does not look)", name);
	old = device_adapt(file_store_on(setup->graph.context.engine, fd, name, &options, error),
			   error);
	status = old ? refuse_overwriting(old, 0, length_bytes, error) : -1;
	status = device_close_after(old, status, error);
	close(fd);
	return status;
}

/* The record tells whoever has frozen a file system that it may thaw. */
static int copy_instant(struct setup *setup, struct device *from, struct error *error)
{
	struct json_object *item;

	if (check_harm(setup, from->size_bytes, error) < 0)
		return -1;
	item = json_object_new_object();
	if (setup_record(setup, "instant", item,
			 item && describe_number(item, "size_bytes", from->size_bytes), error) < 0)
		return -1;
	return copy(setup, from, error);
}

int plan_copy_out(struct plan *plan, struct error *error)
{
	struct setup *setup = &plan->setup;
	struct device *from;

	if (choose_output(setup, error) < 0)
		return -1;
	if (option_given(&setup->options, "admin"))
		return ask_for_backup(setup, copy_instant, error);
	if (option_given(&setup->options, "path"))
		return plan_copy_file_out(plan, check_harm, error);
	from = plan_open(plan, error);
	if (!from || check_harm(setup, from->size_bytes, error) < 0)
		return -1;
	plan_forget_keys(plan);
	return setup->hooks.damaged ? salvage(plan, from, error) : copy(setup, from, error);
}
