/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Resolving a path, as Linux would with the file system as its root. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "files/files.h"

/* Linux's limit. */
#define LINKS_MAX 40

struct resolver {
	struct file_system *fs;
	struct buffer trail; /* The ids of the folders above the current inode, for "..". */
	char *path;	     /* Owned. What is left of it starts at rest. */
	char *rest;
	unsigned links;
};

static int go_up(struct resolver *resolver, struct inode *inode, struct error *error)
{
	const struct inode_id *trail = resolver->trail.data;

	if (!resolver->trail.bytes)
		return 0;
	resolver->trail.bytes -= sizeof(*trail);
	return files_load(resolver->fs, trail[resolver->trail.bytes / sizeof(*trail)], inode,
			  error);
}

/* Puts the link's target in front of the rest. The inode is the link's folder. */
static int follow_link(struct resolver *resolver, const struct inode *link, struct inode *inode,
		       struct error *error)
{
	char target[FILE_LINK_MAX_BYTES], *path;

	if (++resolver->links > LINKS_MAX)
		return error_set(error, ERROR_UNSUPPORTED, "too many levels of symbolic links");
	if (files_read_link(resolver->fs, link, target, error))
		return -1;
	if (asprintf(&path, "%s%s", target, resolver->rest) < 0)
		return error_no_memory(error);
	free(resolver->path);
	resolver->path = resolver->rest = path;
	if (*target != '/')
		return 0;
	resolver->trail.bytes = 0;
	return files_load(resolver->fs, resolver->fs->root, inode, error);
}

static int take_step(struct resolver *resolver, bool follow, struct inode *inode,
		     struct error *error)
{
	const char *start = resolver->rest + strspn(resolver->rest, "/");
	size_t name_bytes = strcspn(start, "/");
	char name[FILE_NAME_MAX_BYTES + 2];
	struct inode next;
	int found;

	snprintf(name, sizeof(name), "%.*s", (int)min_u64(name_bytes, sizeof(name)), start);
	resolver->rest += start + name_bytes - resolver->rest;
	if (!S_ISDIR(inode->mode))
		return error_set(error, ERROR_UNSUPPORTED, "a part of that path is not a folder");
	if (!*name || !strcmp(name, "."))
		return 0;
	if (!strcmp(name, ".."))
		return go_up(resolver, inode, error);
	found = files_find(resolver->fs, inode, name, &next, error);
	if (found < 0)
		return error_prefix(error, "cannot look for '%s' in its folder", name);
	if (!found) {
		error_format(error, ERROR_UNSUPPORTED,
			     "no such file or folder in the volume: '%s' is missing", name);
		error->code = ENOENT;
		return -1;
	}
	if (S_ISLNK(next.mode) && (follow || *resolver->rest))
		return follow_link(resolver, &next, inode, error);
	if (buffer_append(&resolver->trail, &inode->id, sizeof(inode->id), error))
		return -1;
	*inode = next;
	return 0;
}

int files_resolve(struct file_system *fs, const char *path, bool follow, struct inode *found,
		  struct error *error)
{
	struct resolver resolver = {.fs = fs, .path = strdup(path)};
	int status =
		resolver.path ? files_load(fs, fs->root, found, error) : error_no_memory(error);

	if (!status && !S_ISDIR(found->mode))
		status = error_set(error, ERROR_DAMAGED, "the file system's root is not a folder");
	for (resolver.rest = resolver.path; !status && *resolver.rest;)
		status = take_step(&resolver, follow, found, error);
	free(resolver.path);
	buffer_release(&resolver.trail);
	return status ? error_prefix(error, "%s", path) : 0;
}
