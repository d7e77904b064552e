/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "store/output.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "block/adapt.h"
#include "store/file.h"
#include "util/random.h"

struct remote_output {
	struct engine *engine;
	const char *name;
	struct store_options options;
	struct store_label label;
	bool is_unfinished; /* It was made here, and is not published. */
};

static char *join(const char *directory, const char *name)
{
	char *path;

	return asprintf(&path, "%s/%s", directory, name) < 0 ? NULL : path;
}

/* Sets the directory and the path from a name whose last part is no symbolic link. */
static int locate(struct output *output, const char *name, struct error *error)
{
	const char *slash = strrchr(name, '/');
	const char *last_part = slash ? slash + 1 : name;
	char *copy = strdup(name);
	int code;

	if (!copy)
		return error_no_memory(error);
	output->directory = realpath(dirname(copy), NULL);
	code = last_part[0] == '\0' ? ENOENT : output->directory ? 0 : errno;
	free(copy);
	if (!code && output->directory && access(output->directory, W_OK | X_OK) < 0)
		code = errno;
	if (code)
		return error_set_errno(error, code, "cannot create %s", output->name);
	output->path = join(output->directory, last_part);
	return output->path ? 0 : error_no_memory(error);
}

static int inspect_missing(struct output *output, struct error *error)
{
	struct stat link;

	if (lstat(output->name, &link) == 0)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"%s is a symbolic link to nothing; remove it, or name the file itself",
			output->name);
	output->kind = OUTPUT_NEW;
	return locate(output, output->name, error);
}

/* It is the file that a symbolic link leads to that is replaced, and the link stays. */
static int inspect_regular(struct output *output, struct error *error)
{
	char *resolved;
	int status;

	output->kind = OUTPUT_REPLACED;
	output->old_fd = file_open_locked(output->name, false, error);
	if (output->old_fd < 0)
		return -1;
	resolved = realpath(output->name, NULL);
	if (!resolved)
		return error_set_errno(error, errno, "cannot find %s", output->name);
	status = locate(output, resolved, error);
	free(resolved);
	return status;
}

/* Such as /dev/fd/3. Replacing its file would strand the descriptor that the user means. */
static bool leads_through_descriptor(const char *name)
{
	struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_MAGICLINKS};
	int fd = (int)syscall(SYS_openat2, AT_FDCWD, name, &how, sizeof(how));

	if (fd >= 0)
		close(fd);
	return fd < 0 && errno == ELOOP;
}

/* Found now, and not by the rename at the end of a long copy. */
static int check_replaceable(const struct output *output, const struct stat *file,
			     struct error *error)
{
	struct stat folder;
	uid_t user = geteuid();

	if (user != 0 && user != file->st_uid && stat(output->directory, &folder) == 0 &&
	    (folder.st_mode & S_ISVTX) && user != folder.st_uid)
		return error_set(
			error, ERROR_DENIED,
			"%s belongs to another user, so it cannot be replaced in that folder; "
			"name another file",
			output->name);
	return 0;
}

static int inspect(struct output *output, bool in_place, struct error *error)
{
	struct stat file;

	if (stat(output->name, &file) < 0) {
		if (errno == ENOENT)
			return inspect_missing(output, error);
		return error_set_errno(error, errno, "cannot write to %s", output->name);
	}
	if (S_ISDIR(file.st_mode))
		return error_set_errno(error, EISDIR, "cannot write to %s", output->name);
	in_place &= S_ISREG(file.st_mode) && file.st_size > 0;
	if (!in_place && S_ISREG(file.st_mode) && file.st_nlink > 0 &&
	    !leads_through_descriptor(output->name)) {
		output->old_bytes = (uint64_t)file.st_size;
		return inspect_regular(output, error) < 0 ? -1
							  : check_replaceable(output, &file, error);
	}
	if (in_place || S_ISBLK(file.st_mode)) {
		output->kind = OUTPUT_DEVICE;
		output->old_fd = file_open_locked(output->name, false, error);
		return output->old_fd < 0 ? -1 : 0;
	}
	output->kind = OUTPUT_STREAM;
	return 0;
}

struct output *output_open(const char *name, bool in_place, const struct hooks *hooks,
			   struct error *error)
{
	struct output *output = malloc(sizeof(*output));

	if (!output) {
		(void)error_no_memory(error);
		return NULL;
	}
	*output = (struct output){.name = name, .hooks = hooks, .old_fd = -1, .new_fd = -1};
	if (inspect(output, in_place, error) < 0) {
		output_close(output);
		return NULL;
	}
	return output;
}

struct output *output_open_remote(struct engine *engine, const char *name,
				  const struct store_options *options, struct error *error)
{
	int is_new = store_can_create(engine, name, options, error);
	struct output *output;
	struct remote_output *remote;

	if (is_new < 0)
		return NULL;
	output = malloc(sizeof(*output));
	remote = malloc(sizeof(*remote));
	if (!output || !remote) {
		free(output);
		free(remote);
		(void)error_no_memory(error);
		return NULL;
	}
	*remote = (struct remote_output){
		.engine = engine, .name = name, .options = *options, .label = store_label(name)};
	*output = (struct output){.kind = is_new ? OUTPUT_NEW_DISK : OUTPUT_DEVICE,
				  .name = remote->label.text,
				  .old_fd = -1,
				  .new_fd = -1,
				  .remote = remote};
	return output;
}

static int choose_temporary_path(struct output *output, struct error *error)
{
	uint64_t random;
	char name[32];

	if (random_fill(&random, sizeof(random), error) < 0)
		return -1;
	snprintf(name, sizeof(name), ".lamina-%016" PRIx64, random);
	output->temporary_path = join(output->directory, name);
	if (!output->temporary_path)
		return error_no_memory(error);
	if (output->hooks->temporary_file)
		output->hooks->temporary_file(output->hooks->context, output->temporary_path);
	return 0;
}

/* A file with no name vanishes however the process ends. NFS, FAT and FUSE cannot make one. */
static int create_file(struct output *output, uint64_t size_bytes, struct error *error)
{
	output->new_fd = open(output->directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (output->new_fd < 0 && errno == EOPNOTSUPP) {
		if (choose_temporary_path(output, error) < 0)
			return -1;
		output->new_fd =
			open(output->temporary_path, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
	}
	if (output->new_fd < 0)
		return error_set_errno(error, errno, "%s: cannot create a file in %s", output->name,
				       output->directory);
	if (ftruncate(output->new_fd, (off_t)size_bytes) == 0)
		return 0;
	if (errno == EFBIG)
		return error_set(
			error, ERROR_IO,
			"cannot make %s %" PRIu64 " bytes long, even as a sparse file: that "
			"is too large for its file system, or for `ulimit -f` (ext4 stops at "
			"16 TiB; XFS, Btrfs and tmpfs go further)",
			output->name, size_bytes);
	return error_set_errno(error, errno, "cannot make %s %" PRIu64 " bytes long", output->name,
			       size_bytes);
}

static struct device *start_path(struct output *output, struct engine *engine, uint64_t size_bytes,
				 bool direct, struct error *error)
{
	const struct file_store_options options = {.direct = direct};
	bool in_place = output->kind == OUTPUT_DEVICE;

	if (!in_place && create_file(output, size_bytes, error) < 0)
		return NULL;
	return device_adapt(file_store_on(engine, in_place ? output->old_fd : output->new_fd,
					  output->name, &options, error),
			    error);
}

static struct device *start_remote(struct output *output, uint64_t size_bytes, struct error *error)
{
	struct remote_output *remote = output->remote;

	if (output->kind == OUTPUT_NEW_DISK) {
		if (store_create(remote->engine, remote->name, &remote->options, size_bytes,
				 error) < 0)
			return NULL;
		remote->is_unfinished = true;
	}
	return store_open(remote->engine, remote->name, &remote->options, error);
}

struct device *output_start(struct output *output, struct engine *engine, uint64_t size_bytes,
			    bool direct, struct error *error)
{
	struct device *device = output->remote
					? start_remote(output, size_bytes, error)
					: start_path(output, engine, size_bytes, direct, error);
	struct error ignored;

	if (device && device->size_bytes < size_bytes) {
		error_format(error, ERROR_IO,
			     "no space on %s: it holds %" PRIu64 " bytes, and %" PRIu64
			     " are needed",
			     output->name, device->size_bytes, size_bytes);
		device_close(device, &ignored);
		return NULL;
	}
	return device;
}

static int link_unnamed(const struct output *output, const char *path)
{
	char link[32];

	snprintf(link, sizeof(link), "/proc/self/fd/%d", output->new_fd);
	return linkat(AT_FDCWD, link, AT_FDCWD, path, AT_SYMLINK_FOLLOW);
}

/* Never over a file that appeared in the meantime. Returns like a system call. */
static int take_free_name(const struct output *output)
{
	if (!output->temporary_path)
		return link_unnamed(output, output->path);
	if (renameat2(AT_FDCWD, output->temporary_path, AT_FDCWD, output->path, RENAME_NOREPLACE) ==
	    0)
		return 0;
	if (errno != EINVAL)
		return -1;
	/* The filesystem does not know the flag, so look first. */
	if (access(output->path, F_OK) == 0) {
		errno = EEXIST;
		return -1;
	}
	return rename(output->temporary_path, output->path);
}

int output_publish(struct output *output, struct error *error)
{
	int status = 0;

	if (output->remote)
		output->remote->is_unfinished = false;
	if (!output->path)
		return 0;
	if (output->kind == OUTPUT_NEW) {
		status = take_free_name(output);
	} else {
		if (!output->temporary_path) {
			if (choose_temporary_path(output, error) < 0)
				return -1;
			status = link_unnamed(output, output->temporary_path);
		}
		if (status == 0)
			status = rename(output->temporary_path, output->path);
	}
	if (status < 0)
		return error_set_errno(error, errno, "cannot put %s in place", output->name);
	free(output->temporary_path);
	output->temporary_path = NULL;
	return 0;
}

int output_sync_name(const struct output *output, struct error *error)
{
	int directory;
	int code = 0;

	if (!output->path)
		return 0;
	/* A folder that may be written but not read cannot be opened. */
	directory = open(output->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if ((directory < 0 ? syncfs(output->new_fd) : fsync(directory)) < 0)
		code = errno;
	if (directory >= 0)
		close(directory);
	/* EINVAL: the filesystem has nothing to flush for a folder. */
	if (code && code != EINVAL)
		return error_set_errno(error, code, "cannot flush the folder of %s", output->name);
	return 0;
}

static void close_remote(struct remote_output *remote)
{
	struct error error;

	if (remote && remote->is_unfinished &&
	    store_remove(remote->engine, remote->name, &remote->options, &error) < 0)
		engine_warn(remote->engine, "an unfinished disk is left behind: %s", error.message);
	free(remote);
}

void output_close(struct output *output)
{
	if (!output)
		return;
	close_remote(output->remote);
	if (output->new_fd >= 0) {
		close(output->new_fd);
		if (output->temporary_path)
			unlink(output->temporary_path);
	}
	if (output->old_fd >= 0)
		close(output->old_fd);
	free(output->temporary_path);
	free(output->directory);
	free(output->path);
	free(output);
}
