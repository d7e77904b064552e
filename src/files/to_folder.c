/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Extraction to a folder. Every call names one entry of a folder that is open, and follows no
 * symbolic link, so nothing that an image holds can reach outside.
 *
 * Folders and regular files are created as the walk meets them. All else happens in the pump's
 * order, so a hard link comes after its file's data, and a folder's times after its contents.
 *
 * A file may replace another only once it is on the disk. So that one sync serves many, such files
 * wait in a queue, and all that comes after them waits too.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "files/attributes.h"
#include "files/item.h"

#define OPEN_FOLDER (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

struct open_folder {
	int fd;
	bool is_ours; /* Its attributes may be set. */
};

/* A folder that its owner may not search. Hard links may need to, so its mode is set last. */
struct closed_folder {
	char *relative_path;
	mode_t mode;
};

/* A file system that is written to. Others may be mounted inside the output. */
struct mount {
	dev_t device;
	int fd;
};

struct folder_output {
	struct extraction extraction;
	struct attribute_setter setter;
	const char *name;
	int fd;
	struct buffer open_folders; /* From the output itself down to where the walk is. */
	struct buffer closed_folders;
	struct buffer mounts;
	struct file *first_waiting, *last_waiting;
	unsigned waiting_count;
};

struct file {
	struct item item;
	int folder; /* It stays open until its own turn, which is later. */
	int fd;
	bool is_ours;
	bool is_unfinished; /* It has been created, and goes if it is given up. */
	char temporary[32]; /* Unless empty, its name until it is whole and replaces another. */
	struct file *next_waiting;
	bool is_due; /* It is to be completed when it has waited. */
};

static struct folder_output *output_of(const struct item *item)
{
	return CONTAINER_OF(item->extraction, struct folder_output, extraction);
}

static struct open_folder *current_folder(const struct folder_output *output)
{
	return (struct open_folder *)output->open_folders.data +
	       output->open_folders.bytes / sizeof(struct open_folder) - 1;
}

static const char *present_name(const struct file *file)
{
	return *file->temporary ? file->temporary : file->item.name;
}

/* A name that cannot be written costs only itself, unless nothing more can be. */
static int fail(struct folder_output *output, const char *path, const char *relative_path, int code,
		struct error *error)
{
	if (code == EEXIST)
		error_format(error, ERROR_USAGE, "%s/%s exists already; --force replaces it",
			     output->name, relative_path);
	else if (code == ETXTBSY)
		error_format(error, ERROR_USAGE, "%s/%s is in use as an input, and is not replaced",
			     output->name, relative_path);
	else
		error_format_errno(error, code, "cannot write %s/%s", output->name, relative_path);
	return errno_ends_output(code) ? -1 : walk_report(&output->extraction.walk, path, error);
}

/* 0 if the entry that is in the way may be replaced, or else an errno. */
static int may_replace(const struct folder_output *output, int folder, const char *name)
{
	const struct extract_options *options = output->extraction.options;
	struct stat old;

	if (!options->force)
		return EEXIST;
	if (fstatat(folder, name, &old, AT_SYMLINK_NOFOLLOW))
		return errno;
	return options->is_protected && options->is_protected(options->context, &old) ? ETXTBSY : 0;
}

/* Opens the folder that holds a path's last name, which it points to. Returns -errno on failure. */
static int open_parent(const struct folder_output *output, const char *path, const char **name)
{
	int fd = fcntl(output->fd, F_DUPFD_CLOEXEC, 0), code = errno;

	for (const char *slash; fd >= 0 && (slash = strchr(path, '/')); path = slash + 1) {
		char part[FILE_NAME_MAX_BYTES + 1];
		int parent = fd;

		snprintf(part, sizeof(part), "%.*s", (int)(slash - path), path);
		fd = openat(parent, part, OPEN_FOLDER | O_PATH);
		code = errno;
		close(parent);
	}
	*name = path;
	return fd < 0 ? -code : fd;
}

static int make_link(const struct file *file, const char *name)
{
	const char *first_name;
	int from =
		open_parent(output_of(&file->item), file->item.first->relative_path, &first_name);
	int code;

	if (from < 0)
		return -from;
	code = linkat(from, first_name, file->folder, name, 0) ? errno : 0;
	close(from);
	return code;
}

/* Anything but a folder. Returns 0 or an errno. */
static int make_named(struct file *file, const char *name)
{
	const struct inode *inode = &file->item.inode;
	int result;

	if (file->item.is_link)
		return make_link(file, name);
	if (S_ISREG(inode->mode))
		result = file->fd = openat(file->folder, name,
					   O_WRONLY | O_CREAT | O_EXCL | O_NOFOLLOW | O_CLOEXEC,
					   S_IRUSR | S_IWUSR);
	else if (S_ISLNK(inode->mode))
		result = symlinkat(file->item.target, file->folder, name);
	else
		result = mknodat(file->folder, name, (inode->mode & S_IFMT) | S_IRUSR | S_IWUSR,
				 makedev(inode->major, inode->minor));
	return result < 0 ? errno : 0;
}

static int make(struct file *file)
{
	int code = make_named(file, file->item.name);
	uint64_t random;

	if (code == EEXIST) {
		code = may_replace(output_of(&file->item), file->folder, file->item.name);
		if (!code && getrandom(&random, sizeof(random), 0) < 0)
			code = errno;
		if (code)
			return code;
		snprintf(file->temporary, sizeof(file->temporary), ".lamina-%016" PRIx64, random);
		code = make_named(file, file->temporary);
	}
	file->is_unfinished = !code;
	return code;
}

/* An empty folder may be replaced, but no other. */
static int publish(struct file *file)
{
	const int folder = file->folder;
	const char *name = file->item.name;

	if (*file->temporary && renameat(folder, file->temporary, folder, name) &&
	    (errno != EISDIR || unlinkat(folder, name, AT_REMOVEDIR) ||
	     renameat(folder, file->temporary, folder, name)))
		return errno == EEXIST ? ENOTEMPTY : errno;
	file->is_unfinished = false;
	if (file->item.first)
		file->item.first->is_written = true;
	return 0;
}

/* Of a regular file: all but its name. */
static int close_file(struct file *file)
{
	const struct item *item = &file->item;
	const bool is_short = item->transfer.end_bytes < item->inode.size_bytes;
	int code = item->transfer.write_errno, fd = file->fd;

	if (!code && (is_short || item->transfer.damage.kind) &&
	    ftruncate(fd, (off_t)item->inode.size_bytes))
		code = errno;
	if (!code)
		code = attributes_set(&output_of(item)->setter, fd, -1, NULL, &item->inode,
				      &item->xattrs);
	file->fd = -1;
	return close(fd) && !code ? errno : code;
}

/* A link of either kind, or a special file. */
static int complete_node(struct file *file)
{
	const struct item *item = &file->item;
	struct attribute_setter *setter = &output_of(item)->setter;
	const bool is_device = S_ISCHR(item->inode.mode) || S_ISBLK(item->inode.mode);
	int code;

	if (is_device && item->is_link && !item->first->is_written)
		return shortfall_note(&setter->devices, EPERM);
	if (item_is_dangling(&file->item))
		return 0;
	code = make(file);
	if (code == EPERM && is_device && !item->is_link)
		return shortfall_note(&setter->devices, code);
	if (!code && !item->is_link)
		code = attributes_set(setter, -1, file->folder, present_name(file), &item->inode,
				      &item->xattrs);
	return code ? code : publish(file);
}

static int complete_folder(struct file *file)
{
	struct folder_output *output = output_of(&file->item);
	struct inode inode = file->item.inode;
	struct error error;

	if (!file->is_ours)
		return 0;
	if (output->setter.user && (~inode.mode & (S_IRUSR | S_IXUSR))) {
		const struct closed_folder closed = {strdup(file->item.relative_path),
						     inode.mode & ALLPERMS};

		if (!closed.relative_path ||
		    buffer_append(&output->closed_folders, &closed, sizeof(closed), &error)) {
			free(closed.relative_path);
			return ENOMEM;
		}
		inode.mode |= S_IRUSR | S_IXUSR;
	}
	return attributes_set(&output->setter, file->fd, -1, NULL, &inode, &file->item.xattrs);
}

static int complete(struct file *file, struct error *error)
{
	const struct item *item = &file->item;
	const int code = item_has_data(item)	     ? publish(file)
			 : S_ISDIR(item->inode.mode) ? complete_folder(file)
						     : complete_node(file);

	return code ? fail(output_of(item), item->path, item->relative_path, code, error) : 0;
}

static void destroy(struct file *file)
{
	if (file->fd >= 0)
		close(file->fd);
	if (file->is_unfinished)
		unlinkat(file->folder, present_name(file), 0);
	item_destroy(&file->item);
}

/* One call for all the files, which also reports any failure to write them back. */
static int sync_output(const struct folder_output *output, struct error *error)
{
	const struct mount *mounts = output->mounts.data;

	for (size_t i = 0; i < output->mounts.bytes / sizeof(*mounts); i++)
		if (syncfs(mounts[i].fd))
			return error_set_errno(error, errno, "cannot write to %s", output->name);
	return 0;
}

/* Empties the queue. After a failure, the caller's or its own, the rest is given up. */
static int settle(struct folder_output *output, bool failed, struct error *error)
{
	failed = failed || (output->first_waiting && sync_output(output, error));
	while (output->first_waiting) {
		struct file *file = output->first_waiting;

		output->first_waiting = file->next_waiting;
		failed = failed || (file->is_due && complete(file, error));
		destroy(file);
	}
	output->waiting_count = 0;
	return failed ? -1 : 0;
}

static int finish(struct transfer *transfer, struct error *error)
{
	struct file *file = CONTAINER_OF(transfer, struct file, item.transfer);
	struct item *item = &file->item;
	struct folder_output *output = output_of(item);
	int code;

	/* Each may hold a descriptor, as a transfer does. */
	if (output->waiting_count >= pump_transfer_limit(item->extraction->walk.fs->pump) &&
	    settle(output, false, error))
		return -1;
	item_report_damage(item, transfer->salvages);
	if (transfer->damage.kind && !transfer->salvages)
		return 0;
	code = item_has_data(item) ? close_file(file) : 0;
	if (code)
		return fail(output, item->path, item->relative_path, code, error);
	file->is_due = output->first_waiting || *file->temporary ||
		       (item->is_link && item->extraction->options->force);
	return file->is_due ? 0 : complete(file, error);
}

/* Even a folder that was given up keeps its place, since those before it use its descriptor. */
static void release(struct transfer *transfer)
{
	struct file *file = CONTAINER_OF(transfer, struct file, item.transfer);
	struct folder_output *output = output_of(&file->item);

	if (!file->is_due && !output->first_waiting) {
		destroy(file);
		return;
	}
	*(output->first_waiting ? &output->last_waiting->next_waiting : &output->first_waiting) =
		file;
	output->last_waiting = file;
	output->waiting_count++;
}

static const struct transfer_ops file_ops = {.finish = finish, .release = release};

/* Completes all that has been queued, which also frees its descriptors. */
static int drain(struct folder_output *output, struct error *error)
{
	return settle(output, pump_drain(output->extraction.walk.fs->pump, error), error);
}

/* Returns 0 or an errno. */
static int note_mount(struct folder_output *output, int folder)
{
	const struct mount *mounts = output->mounts.data;
	struct mount mount;
	struct error ignored;
	struct stat status;

	if (fstat(folder, &status))
		return errno;
	for (size_t i = 0; i < output->mounts.bytes / sizeof(*mounts); i++)
		if (mounts[i].device == status.st_dev)
			return 0;
	mount = (struct mount){status.st_dev, fcntl(folder, F_DUPFD_CLOEXEC, 0)};
	if (mount.fd < 0)
		return errno;
	if (!buffer_append(&output->mounts, &mount, sizeof(mount), &ignored))
		return 0;
	close(mount.fd);
	return ENOMEM;
}

static void close_mounts(struct folder_output *output)
{
	const struct mount *mounts = output->mounts.data;

	for (size_t i = 0; i < output->mounts.bytes / sizeof(*mounts); i++)
		close(mounts[i].fd);
	buffer_release(&output->mounts);
}

/* Returns 0 or an errno. */
static int open_folder(struct folder_output *output, const char *name, struct open_folder *opened)
{
	const int parent = current_folder(output)->fd;
	bool is_new = !mkdirat(parent, name, S_IRWXU);
	int code;

	if (!is_new && errno != EEXIST)
		return errno;
	opened->is_ours = is_new || output->extraction.options->force;
	opened->fd = openat(parent, name, OPEN_FOLDER);
	/* An earlier run may have left it unreadable, or read-only. Its mode is set again later. */
	if (opened->fd < 0 && errno == EACCES && opened->is_ours) {
		fchmodat(parent, name, S_IRWXU, AT_SYMLINK_NOFOLLOW);
		opened->fd = openat(parent, name, OPEN_FOLDER);
	}
	if (opened->fd >= 0) {
		code = is_new ? 0 : note_mount(output, opened->fd);
		if (code)
			close(opened->fd);
		else if (!is_new && opened->is_ours)
			fchmod(opened->fd, S_IRWXU);
		return code;
	}
	code = errno;
	if (is_new)
		unlinkat(parent, name, AT_REMOVEDIR);
	if (is_new || (code != ENOTDIR && code != ELOOP))
		return code;
	code = may_replace(output, parent, name);
	if (code)
		return code;
	if (unlinkat(parent, name, 0) || mkdirat(parent, name, S_IRWXU))
		return errno;
	opened->fd = openat(parent, name, OPEN_FOLDER);
	return opened->fd < 0 ? errno : 0;
}

static int enter(struct folder_output *output, const struct walk_entry *entry, struct error *error)
{
	struct open_folder opened = {.fd = -1};
	int code = open_folder(output, entry->name, &opened);

	if (code == EMFILE) {
		if (drain(output, error))
			return -1;
		code = open_folder(output, entry->name, &opened);
	}
	if (code)
		return fail(output, entry->path, entry->relative_path, code, error) ? -1 : 1;
	if (!buffer_append(&output->open_folders, &opened, sizeof(opened), error))
		return 0;
	close(opened.fd);
	return -1;
}

static int leave(struct walk *walk, const struct walk_entry *entry, struct error *error)
{
	struct folder_output *output = CONTAINER_OF(walk, struct folder_output, extraction.walk);
	struct file *file;
	struct item *item;

	if (item_create(&output->extraction, entry, sizeof(*file), &file_ops, &item, error))
		return -1;
	file = CONTAINER_OF(item, struct file, item);
	file->fd = current_folder(output)->fd;
	file->is_ours = current_folder(output)->is_ours;
	output->open_folders.bytes -= sizeof(struct open_folder);
	/* If the pump stops, it releases the folder's files first. */
	return item_queue(item, error);
}

static int visit(struct walk *walk, const struct walk_entry *entry, struct error *error)
{
	struct folder_output *output = CONTAINER_OF(walk, struct folder_output, extraction.walk);
	struct file *file;
	struct item *item;
	int code;

	if (S_ISDIR(entry->inode->mode))
		return enter(output, entry, error);
	if (item_create(&output->extraction, entry, sizeof(*file), &file_ops, &item, error))
		return -1;
	if (!item)
		return 0;
	file = CONTAINER_OF(item, struct file, item);
	file->folder = current_folder(output)->fd;
	file->fd = -1;
	code = item_has_data(item) ? make(file) : 0;
	if (code == EMFILE) {
		if (drain(output, error)) {
			destroy(file);
			return -1;
		}
		code = make(file);
	}
	if (code) {
		destroy(file);
		return fail(output, entry->path, entry->relative_path, code, error);
	}
	item->transfer.fd = file->fd;
	return item_queue(item, error);
}

/* Those inside come first. */
static void close_folders(struct folder_output *output)
{
	struct closed_folder *folders = output->closed_folders.data;

	for (size_t i = 0; i < output->closed_folders.bytes / sizeof(*folders); i++) {
		const char *name;
		int parent = open_parent(output, folders[i].relative_path, &name);

		if (parent < 0 || fchmodat(parent, name, folders[i].mode, AT_SYMLINK_NOFOLLOW))
			shortfall_note(&output->setter.modes, parent < 0 ? -parent : errno);
		if (parent >= 0)
			close(parent);
		free(folders[i].relative_path);
	}
	buffer_release(&output->closed_folders);
}

int extract_to_folder(struct file_system *fs, const char *path, const char *name,
		      const struct extract_options *options, struct error *error)
{
	struct folder_output output = {
		.extraction = {.walk = {.in_disk_order = true, .visit = visit, .leave = leave},
			       .options = options},
		.setter.user = geteuid(),
		.name = name,
	};
	struct inode top;
	bool is_new, failed;
	int code;

	if (files_resolve(fs, path, true, &top, error))
		return -1;
	is_new = !mkdir(name, S_IRWXU);
	if (!is_new && errno != EEXIST)
		return error_set_errno(error, errno, "cannot make the folder %s", name);
	output.fd = open(name, is_new ? OPEN_FOLDER : OPEN_FOLDER & ~O_NOFOLLOW);
	code = output.fd < 0 ? errno : note_mount(&output, output.fd);
	if (code) {
		if (output.fd >= 0)
			close(output.fd);
		return error_set_errno(error, code, "cannot extract to %s", name);
	}
	failed = buffer_append(&output.open_folders, &(struct open_folder){output.fd, false},
			       sizeof(struct open_folder), error) ||
		 extraction_run(&output.extraction, fs, path, &top, error);
	failed = settle(&output, failed, error);
	extraction_release(&output.extraction);
	for (; output.open_folders.bytes > sizeof(struct open_folder);
	     output.open_folders.bytes -= sizeof(struct open_folder))
		close(current_folder(&output)->fd);
	buffer_release(&output.open_folders);
	close_folders(&output);
	if (is_new && S_ISDIR(top.mode))
		futimens(output.fd, (struct timespec[]){top.accessed, top.modified});
	failed = failed || sync_output(&output, error);
	close_mounts(&output);
	close(output.fd);
	if (failed)
		return -1;
	attributes_warn(&output.setter, fs->device->engine);
	if (options->has_verdict)
		*options->has_verdict = true;
	return walk_verdict(&output.extraction.walk, "extracted", error);
}
