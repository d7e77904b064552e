/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "files/attributes.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ACL_PREFIX "system.posix_acl_"

struct attribute_place {
	int fd, folder;
	const char *name;
};

bool errno_ends_output(int code)
{
	return code == ENOSPC || code == EDQUOT || code == EIO || code == EROFS || code == ENOMEM;
}

int shortfall_note(struct shortfall *shortfall, int code)
{
	if (errno_ends_output(code))
		return code;
	if (!shortfall->count++)
		shortfall->first_errno = code;
	return 0;
}

static int set_xattr(const struct attribute_place *place, const struct xattr *xattr)
{
	char path[FILE_NAME_MAX_BYTES + 32];

	if (place->fd >= 0)
		return fsetxattr(place->fd, xattr->name, xattr->value, xattr->value_bytes, 0);
	snprintf(path, sizeof(path), "/proc/self/fd/%d/%s", place->folder, place->name);
	return lsetxattr(path, xattr->name, xattr->value, xattr->value_bytes, 0);
}

static int set_xattrs(struct attribute_setter *setter, const struct attribute_place *place,
		      const struct buffer *xattrs, bool acls)
{
	struct xattr xattr;
	int code = 0;

	for (size_t position = 0; !code && xattrs_next(xattrs, &position, &xattr);) {
		bool is_acl = !strncmp(xattr.name, ACL_PREFIX, strlen(ACL_PREFIX));

		/* ENOSPC is also ext4's answer to attributes that need more than a block. */
		if (is_acl == acls && set_xattr(place, &xattr))
			code = shortfall_note(&setter->xattrs, errno == ENOSPC ? E2BIG : errno);
	}
	return code;
}

/* As with cp, a program never becomes set-user-ID or set-group-ID for someone else. */
static mode_t safe_mode(const struct attribute_place *place, const struct inode *inode)
{
	mode_t mode = inode->mode & ALLPERMS;
	struct stat file;

	if (!S_ISREG(inode->mode) || !(mode & (S_ISUID | S_ISGID)))
		return mode;
	if (fstat(place->fd, &file))
		return mode & ~(mode_t)(S_ISUID | S_ISGID);
	if (file.st_uid != inode->uid)
		mode &= ~(mode_t)S_ISUID;
	if (file.st_gid != inode->gid)
		mode &= ~(mode_t)S_ISGID;
	return mode;
}

/*
 * In this order: a new owner clears capabilities and set-ID bits, and an ACL or a mode may take
 * away the permission to set attributes.
 */
int attributes_set(struct attribute_setter *setter, int fd, int folder, const char *name,
		   const struct inode *inode, const struct buffer *xattrs)
{
	const struct attribute_place place = {fd, folder, name};
	const struct timespec times[] = {inode->accessed, inode->modified};
	int code = 0;

	if (!setter->user &&
	    (fd >= 0 ? fchown(fd, inode->uid, inode->gid)
		     : fchownat(folder, name, inode->uid, inode->gid, AT_SYMLINK_NOFOLLOW)))
		code = shortfall_note(&setter->owners, errno);
	if (!code)
		code = set_xattrs(setter, &place, xattrs, false);
	if (!code)
		code = set_xattrs(setter, &place, xattrs, true);
	if (!code && !S_ISLNK(inode->mode) &&
	    (fd >= 0 ? fchmod(fd, safe_mode(&place, inode))
		     : fchmodat(folder, name, safe_mode(&place, inode), AT_SYMLINK_NOFOLLOW)))
		code = shortfall_note(&setter->modes, errno);
	if (!code &&
	    (fd >= 0 ? futimens(fd, times) : utimensat(folder, name, times, AT_SYMLINK_NOFOLLOW)))
		code = shortfall_note(&setter->times, errno);
	return code;
}

static void warn_of(const struct shortfall *shortfall, const char *what,
		    const struct engine *engine)
{
	if (shortfall->count)
		engine_warn(engine, "some %s could not be kept (%" PRIu64 "): %s; --tar keeps them",
			    what, shortfall->count, strerror(shortfall->first_errno));
}

void attributes_warn(const struct attribute_setter *setter, const struct engine *engine)
{
	warn_of(&setter->owners, "owners", engine);
	warn_of(&setter->xattrs, "extended attributes", engine);
	warn_of(&setter->modes, "modes", engine);
	warn_of(&setter->times, "times", engine);
	warn_of(&setter->devices, "device nodes", engine);
}
