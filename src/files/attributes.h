/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Giving a file that was extracted its owner, extended attributes, mode and times. */
#pragma once

#include "files/files.h"

/* What the output, or the user's privileges, did not allow. Zeroed at first. */
struct shortfall {
	uint64_t count;
	int first_errno;
};

struct attribute_setter {
	uid_t user; /* The effective one. */
	struct shortfall owners, xattrs, modes, times, devices;
};

/*
 * By the descriptor, or if that is -1, by the name in the folder, which is not followed. Returns an
 * errno only if the output is full or failing.
 */
int attributes_set(struct attribute_setter *setter, int fd, int folder, const char *name,
		   const struct inode *inode, const struct buffer *xattrs);

/* Counts the errno and returns 0; or returns it, if the output is full or failing. */
int shortfall_note(struct shortfall *shortfall, int code);

/* Whether the errno says that nothing more can be written. */
bool errno_ends_output(int code);

/* One warning for each kind of shortfall. */
void attributes_warn(const struct attribute_setter *setter, const struct engine *engine);
