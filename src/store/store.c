/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "store/store.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "block/adapt.h"
#include "store/file.h"
#include "store/nbd.h"
#include "store/rbd.h"

/* A store on another machine. */
struct store_kind {
	const char *pattern; /* Of the image's name, for fnmatch. */
	const char *name;
	void (*remove_secrets)(char *name);
	/* NULL if it was left out of the build. */
	struct device *(*open)(struct engine *engine, const char *name,
			       const struct remote_options *options, struct error *error);
	/* Optional, all three. */
	int (*exists)(struct engine *engine, const char *name, const struct remote_options *options,
		      struct error *error);
	int (*create)(struct engine *engine, const char *name, const struct remote_options *options,
		      uint64_t size_bytes, struct error *error);
	int (*remove)(struct engine *engine, const char *name, const struct remote_options *options,
		      struct error *error);
};

static void cut_out(char *start, const char *end)
{
	memmove(start, end, strlen(end) + 1);
}

/* What stays says where the export is: no user, and of the query only the socket. */
static void remove_uri_secrets(char *uri)
{
	char *authority = strstr(uri, "://");
	char *query;

	if (!authority)
		return;
	authority += strlen("://");
	for (const char *at; (at = memchr(authority, '@', strcspn(authority, "/?")));)
		cut_out(authority, at + 1);
	query = strchr(authority, '?');
	if (!query)
		return;
	query++;
	while (*query && strncmp(query, "socket=", strlen("socket=")) != 0) {
		const char *end = query + strcspn(query, "&;");

		cut_out(query, *end ? end + 1 : end);
	}
	query[strcspn(query, "&;")] = '\0';
	if (!*query)
		query[-1] = '\0';
}

/* QEMU's names go on after a colon, with settings such as key=. */
static void remove_rbd_secrets(char *name)
{
	name += strlen("rbd:");
	name[strcspn(name, ":")] = '\0';
}

/* clang-format off */
static const struct store_kind store_kinds[] = {
	{"nbd*://*", "NBD", .remove_secrets = remove_uri_secrets,
#if HAVE_NBD_STORE
	 .open = nbd_store_open,
#endif
	},
	{"rbd:*", "RBD", .remove_secrets = remove_rbd_secrets,
#if HAVE_RBD_STORE
	 .open = rbd_store_open,
	 .exists = rbd_store_exists, .create = rbd_store_create, .remove = rbd_store_remove,
#endif
	},
};
/* clang-format on */

/* NULL for a path. */
static const struct store_kind *kind_of(const char *name)
{
	for (size_t i = 0; i < ARRAY_LENGTH(store_kinds); i++) {
		if (fnmatch(store_kinds[i].pattern, name, 0) == 0)
			return &store_kinds[i];
	}
	return NULL;
}

bool store_is_path(const char *name)
{
	return !kind_of(name);
}

struct store_label store_label(const char *name)
{
	const struct store_kind *kind = kind_of(name);
	struct store_label label;

	snprintf(label.text, sizeof(label.text), "%s", name);
	if (kind)
		kind->remove_secrets(label.text);
	return label;
}

/* The result points into the label, which this fills. */
static struct remote_options for_remote(const char *name, const struct store_options *options,
					struct store_label *label)
{
	unsigned seconds = options->timeout_seconds;

	*label = store_label(name);
	return (struct remote_options){
		.label = label->text,
		.read_only = options->read_only,
		.connect_seconds = seconds ? seconds : REMOTE_CONNECT_SECONDS,
		.request_seconds = seconds ? seconds : REMOTE_REQUEST_SECONDS,
	};
}

struct device *store_open(struct engine *engine, const char *name,
			  const struct store_options *options, struct error *error)
{
	const struct store_kind *kind = kind_of(name);
	struct store_label label;
	const struct remote_options remote = for_remote(name, options, &label);
	const struct file_store_options file = {.read_only = options->read_only,
						.direct = options->direct,
						.is_for_qemu = options->is_for_qemu};

	if (!kind) {
		struct device *device = file_store_open(engine, name, &file, error);

		if (device && options->descriptor)
			*options->descriptor = file_store_descriptor(device);
		return device_adapt(device, error);
	}
	if (!kind->open) {
		error_format(error, ERROR_UNSUPPORTED,
			     "%s: the %s store was left out of this build; if this is a file's "
			     "name, put ./ in front",
			     label.text, kind->name);
		return NULL;
	}
	return device_adapt(kind->open(engine, name, &remote, error), error);
}

struct device *store_open_socket(struct engine *engine, int fd, const char *name,
				 const struct store_options *options, struct error *error)
{
#if HAVE_NBD_STORE
	struct store_label label;
	const struct remote_options remote = for_remote(name, options, &label);

	return device_adapt(nbd_store_open_own(engine, fd, NULL, &remote, error), error);
#else
	close(fd);
	error_format(error, ERROR_UNSUPPORTED,
		     "this needs the NBD store; rebuild with -Dnbd-store=enabled");
	return NULL;
#endif
}

int store_refuse_growth(const char *name, uint64_t size_bytes, uint64_t needed_bytes,
			struct error *error)
{
	return error_set(error, ERROR_IO,
			 "no space on %s: it holds %" PRIu64 " bytes, and %" PRIu64
			 " are needed; enlarge it first",
			 name, size_bytes, needed_bytes);
}

int store_can_create(struct engine *engine, const char *name, const struct store_options *options,
		     struct error *error)
{
	const struct store_kind *kind = kind_of(name);
	struct store_label label;
	const struct remote_options remote = for_remote(name, options, &label);
	int exists = kind->exists ? kind->exists(engine, name, &remote, error) : 1;

	return exists < 0 ? -1 : !exists;
}

int store_create(struct engine *engine, const char *name, const struct store_options *options,
		 uint64_t size_bytes, struct error *error)
{
	struct store_label label;
	const struct remote_options remote = for_remote(name, options, &label);

	return kind_of(name)->create(engine, name, &remote, size_bytes, error);
}

int store_remove(struct engine *engine, const char *name, const struct store_options *options,
		 struct error *error)
{
	struct store_label label;
	const struct remote_options remote = for_remote(name, options, &label);

	return kind_of(name)->remove(engine, name, &remote, error);
}

uint32_t store_sector_bytes(const char *image)
{
	struct stat file;
	int bytes = 0;
	int fd;

	if (!image || !store_is_path(image) || stat(image, &file) < 0 || !S_ISBLK(file.st_mode))
		return 0;
	fd = open(image, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return 0;
	if (ioctl(fd, BLKSSZGET, &bytes) < 0)
		bytes = 0;
	close(fd);
	return (uint32_t)bytes;
}

bool store_same_file(const struct stat *a, const struct stat *b)
{
	if (S_ISBLK(a->st_mode) && S_ISBLK(b->st_mode))
		return a->st_rdev == b->st_rdev;
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

bool store_names_file(const char *name, const struct stat *file)
{
	struct stat named;

	return name && store_is_path(name) && stat(name, &named) == 0 &&
	       store_same_file(&named, file);
}

bool store_same_name(const char *a, const char *b)
{
	struct stat file;

	return strcmp(a, b) == 0 ||
	       (store_is_path(a) && stat(a, &file) == 0 && store_names_file(b, &file));
}
