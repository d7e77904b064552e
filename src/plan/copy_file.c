/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Reading one file of a volume to a file, a device, a stream or a terminal. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "block/blocking.h"
#include "block/pass.h"
#include "files/files.h"
#include "files/write.h"
#include "plan/files.h"
#include "util/describe.h"

/* Of text with no ASCII in it, this much is held back in the hope of ending on a character. */
#define TEXT_HELD_MAX_BYTES MIB

struct destination {
	struct setup *setup;
	const char *name;
	int fd;
	struct device *device;
	uint64_t offset_bytes;
	struct buffer text;
};

static int write_to_fd(void *context, const void *data, size_t length_bytes, struct error *error)
{
	const struct destination *to = context;
	int code = write_fully(to->fd, data, length_bytes);

	return code ? error_set_errno(error, code, "cannot write to %s", to->name) : 0;
}

static int write_to_device(void *context, const void *data, size_t length_bytes,
			   struct error *error)
{
	struct destination *to = context;

	to->offset_bytes += length_bytes;
	if (data == to->device->engine->zeros && to->setup->outputs[0]->kind != OUTPUT_DEVICE)
		return 0;
	return device_write(to->device, to->offset_bytes - length_bytes, data, length_bytes, error);
}

static int record_text(struct destination *to, size_t bytes, struct error *error)
{
	struct json_object *object = json_object_new_object();
	char *text = to->text.data;
	bool is_whole = object && describe_value(object, "text",
						 json_object_new_string_len(text, (int)bytes));

	to->text.bytes -= bytes;
	memmove(text, text + bytes, to->text.bytes);
	return setup_record(to->setup, "text", object, is_whole, error);
}

/* The program prints it, since only that knows how to make it safe. */
static int write_to_terminal(void *context, const void *data, size_t length_bytes,
			     struct error *error)
{
	struct destination *to = context;
	size_t bytes;

	if (buffer_append(&to->text, data, length_bytes, error) < 0)
		return -1;
	for (bytes = to->text.bytes; bytes && ((const char *)to->text.data)[bytes - 1] & 0x80;)
		bytes--;
	return record_text(to, to->text.bytes > TEXT_HELD_MAX_BYTES ? to->text.bytes : bytes,
			   error);
}

/* A copy that was salvaged is kept, and still fails. */
static int finish(struct destination *to, int status, struct error *error)
{
	int code;

	if (to->device &&
	    (device_flush(to->device, error) < 0 || setup_publish(to->setup, error) < 0))
		return -1;
	if (to->text.bytes && record_text(to, to->text.bytes, error) < 0)
		return -1;
	code = to->device ? 0 : write_flush(to->fd);
	return code ? error_set_errno(error, code, "cannot write to %s", to->name) : status;
}

static int copy(struct destination *to, struct file_system *fs, const struct inode *file,
		struct error *error)
{
	struct extract_options options = {.context = to};
	struct output *output = to->setup->outputs[0];
	const bool is_terminal = !output && to->setup->hooks.owns_process && isatty(STDOUT_FILENO);
	struct pass pass;
	int status;

	pass_init(&pass, &to->setup->hooks, file->size_bytes);
	if (!is_terminal)
		options.progress = pass.options;
	if (output && output->kind == OUTPUT_STREAM) {
		to->fd = open(output->name, O_WRONLY | O_TRUNC | O_CLOEXEC | O_NOCTTY);
		if (to->fd < 0)
			return error_set_errno(error, errno, "cannot write to %s", to->name);
		if (isatty(to->fd))
			return error_set(error, ERROR_USAGE, "%s is a terminal; leave out --output",
					 to->name);
	} else if (output) {
		to->device =
			output_start(output, fs->device->engine, file->size_bytes, false, error);
		if (!to->device)
			return -1;
	}
	status = extract_to_stream(fs, file,
				   to->device	 ? write_to_device
				   : is_terminal ? write_to_terminal
						 : write_to_fd,
				   &options, error);
	return status < 0 ? -1 : finish(to, status ? -1 : 0, error);
}

static int find_file(struct file_system *fs, const char *path, struct inode *file,
		     struct error *error)
{
	if (files_resolve(fs, path, true, file, error) < 0)
		return -1;
	if (S_ISDIR(file->mode))
		return error_set(error, ERROR_USAGE,
				 "%s is a folder; use 'lamina ls' or 'lamina extract'", path);
	if (!S_ISREG(file->mode))
		return error_set(error, ERROR_USAGE, "%s is not a regular file", path);
	return files_check_contents(file, error) < 0 ? error_prefix(error, "%s", path) : 0;
}

int plan_copy_file_out(struct plan *plan,
		       int (*check)(const struct setup *setup, uint64_t size_bytes,
				    struct error *error),
		       struct error *error)
{
	const struct output *output = plan->setup.outputs[0];
	struct destination to = {
		.setup = &plan->setup,
		.name = output ? output->name : "standard output",
		.fd = output ? -1 : STDOUT_FILENO,
	};
	struct file_system *fs = plan_open_files(plan, error);
	struct inode file;
	int status = -1;

	if (!fs)
		return -1;
	plan_forget_keys(plan);
	if (find_file(fs, plan_path(plan), &file, error) == 0 &&
	    check(&plan->setup, file.size_bytes, error) == 0)
		status = copy(&to, fs, &file, error) < 0
				 ? error_prefix(error, "%s", plan_path(plan))
				 : 0;
	if (output && to.fd >= 0 && close(to.fd) < 0 && status == 0)
		status = error_set_errno(error, errno, "cannot write to %s", to.name);
	buffer_release(&to.text);
	file_system_close(fs);
	return device_close_after(to.device, status, error);
}
