/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "doctor/tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "doctor/parse.h"

#define LATER_FOLDER "later/"

static int find_recording(struct tree *tree, const char *folder, struct error *error)
{
	char path[PATH_MAX + sizeof("/proc")];

	if (!realpath(folder, tree->root))
		return error_set_errno(error, errno, "cannot open %s", folder);
	if (strcmp(tree->root, "/") == 0)
		tree->root[0] = '\0';
	for (int i = 0; i < 2; i++) {
		snprintf(path, sizeof(path), "%s/%s", tree->root, i ? "sys" : "proc");
		if (access(path, F_OK) == 0)
			return 0;
		if (errno == ENOTDIR)
			return error_set(error, ERROR_UNSUPPORTED,
					 "%s is not a folder; unpack it if it is an archive",
					 folder);
		if (errno == EACCES)
			return error_set_errno(error, errno, "cannot open %s", folder);
	}
	return error_set(error, ERROR_UNSUPPORTED,
			 "%s holds neither proc nor sys; make it with 'lamina doctor --record'",
			 folder);
}

static int start_recording(struct tree *tree, const char *folder, struct error *error)
{
	if (mkdir(folder, S_IRWXU) == 0)
		tree->record_fd = open(folder, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (tree->record_fd >= 0)
		return 0;
	if (errno == EEXIST)
		return error_set(error, ERROR_USAGE, "%s exists; --record takes a new name",
				 folder);
	return error_set_errno(error, errno, "cannot make %s", folder);
}

struct tree *tree_open(const char *replay, const char *record, struct error *error)
{
	struct tree *tree = calloc(1, sizeof(*tree));

	if (!tree) {
		(void)error_no_memory(error);
		return NULL;
	}
	tree->is_live = !replay;
	tree->record_fd = -1;
	if ((replay && find_recording(tree, replay, error) < 0) ||
	    (record && start_recording(tree, record, error) < 0)) {
		free(tree);
		return NULL;
	}
	return tree;
}

int tree_close(struct tree *tree, struct error *error)
{
	int status = tree->error.kind ? -1 : 0;

	if (status < 0)
		*error = tree->error;
	if (tree->record_fd >= 0)
		close(tree->record_fd);
	free(tree);
	return status;
}

void *tree_allocate(struct tree *tree, size_t count, size_t item_bytes)
{
	void *items = calloc(count ? count : 1, item_bytes);

	if (!items)
		(void)error_no_memory(&tree->error);
	return items;
}

/* Makes each folder that the path leads through. With a text, its last part is a file. */
static bool write_path(int folder_fd, char *path, const char *text)
{
	bool is_written;
	int fd;

	for (char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		is_written = mkdirat(folder_fd, path, S_IRWXU) == 0 || errno == EEXIST;
		*slash = '/';
		if (!is_written)
			return false;
	}
	if (!text)
		return true;
	fd = openat(folder_fd, path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR);
	if (fd < 0)
		return false;
	is_written = dprintf(fd, "%s\n", text) >= 0;
	return close(fd) == 0 && is_written;
}

/* Without a text, the entry is a folder. */
static void record(struct tree *tree, const char *entry, const char *text)
{
	char path[2 * PATH_MAX];

	if (tree->record_fd < 0 || tree->skips_record || tree->error.kind)
		return;
	snprintf(path, sizeof(path), "%s%s/%s%s", tree->is_later ? LATER_FOLDER : "", tree->path,
		 entry, entry[0] ? "/" : "");
	if (text)
		path[strlen(path) - 1] = '\0';
	if (!write_path(tree->record_fd, path, text))
		error_format_errno(&tree->error, errno, "cannot record %s", path);
}

#define SET_PATH(tree, format)                                                                     \
	do {                                                                                       \
		va_list values;                                                                    \
		va_start(values, format);                                                          \
		vsnprintf((tree)->path, sizeof((tree)->path), format, values);                     \
		va_end(values);                                                                    \
	} while (0)

void tree_record(struct tree *tree, const char *text, const char *format, ...)
{
	SET_PATH(tree, format);
	record(tree, "", text);
}

static bool fail(struct tree *tree, int code, const char *reason)
{
	tree->code = code;
	if (code == ENOMEM)
		(void)error_no_memory(&tree->error);
	snprintf(tree->gap.text, sizeof(tree->gap.text), "%s/%.300s: %s",
		 tree->is_later && !tree->is_live ? "/later" : "", tree->path,
		 reason ? reason : strerror(code));
	return false;
}

bool tree_reject(struct tree *tree)
{
	return fail(tree, EINVAL, "its contents make no sense");
}

/* A recording may be a stranger's, so its links must not lead to this host's files. */
static bool locate(struct tree *tree, char found[PATH_MAX])
{
	size_t root_length = strlen(tree->root);
	char path[PATH_MAX];

	if (snprintf(tree->is_live ? found : path, PATH_MAX, "%s/%s%s", tree->root,
		     tree->is_later && !tree->is_live ? LATER_FOLDER : "", tree->path) >= PATH_MAX)
		return fail(tree, ENAMETOOLONG, NULL);
	if (tree->is_live)
		return true;
	if (!realpath(path, found))
		return fail(tree, errno, NULL);
	if (strncmp(found, tree->root, root_length) != 0 || found[root_length] != '/')
		return fail(tree, EXDEV, "it leads out of the recording");
	return true;
}

static bool load(struct tree *tree, const char *path, size_t *length)
{
	struct stat status;
	ssize_t count = 0;
	int fd, code;

	/* Opening a device can set it going, and a pipe would wait. */
	if (stat(path, &status))
		return fail(tree, errno, NULL);
	if (!S_ISREG(status.st_mode))
		return fail(tree, EINVAL, "it is not a regular file");
	fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0)
		return fail(tree, errno, NULL);
	while (*length < TREE_FILE_BYTES &&
	       (count = read(fd, tree->text + *length, TREE_FILE_BYTES - *length)) > 0)
		*length += (size_t)count;
	code = errno;
	close(fd);
	if (count < 0)
		return fail(tree, code, NULL);
	return !memchr(tree->text, '\0', *length) || tree_reject(tree);
}

char *tree_read(struct tree *tree, const char *format, ...)
{
	char path[PATH_MAX];
	char *text = tree->text;
	size_t length = 0;

	SET_PATH(tree, format);
	if (!locate(tree, path) || !load(tree, path, &length))
		return NULL;
	if (length && text[length - 1] == '\n')
		length--;
	/* A recording may have been through an editor. */
	if (!tree->is_live && length && text[length - 1] == '\r')
		length--;
	text[length] = '\0';
	if (!tree->is_live && starts_with(text, BYTE_ORDER_MARK))
		text += strlen(BYTE_ORDER_MARK);
	record(tree, "", text);
	return text;
}

static int is_shown(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

bool tree_list(struct tree *tree, struct tree_listing *listing, const char *format, ...)
{
	char path[PATH_MAX];
	int count;

	*listing = (struct tree_listing){0};
	SET_PATH(tree, format);
	if (!locate(tree, path))
		return false;
	count = scandir(path, &listing->entries, is_shown, versionsort);
	if (count < 0)
		return fail(tree, errno, NULL);
	listing->count = (size_t)count;
	record(tree, "", NULL);
	for (size_t i = 0; i < listing->count; i++) {
		unsigned char type = listing->entries[i]->d_type;

		/* The links of sysfs lead to folders. */
		if (type == DT_DIR || type == DT_LNK)
			record(tree, listing_name(listing, i), NULL);
	}
	return true;
}

const char *listing_name(const struct tree_listing *listing, size_t index)
{
	return listing->entries[index]->d_name;
}

void listing_free(struct tree_listing *listing)
{
	for (size_t i = 0; i < listing->count; i++)
		free(listing->entries[i]);
	free(listing->entries);
}
