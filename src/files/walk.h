/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Going through a tree, past whatever is damaged. */
#pragma once

#include "files/files.h"

#define WALK_DEPTH_MAX 4096

struct walk_entry {
	const struct inode *inode;
	const char *path;	   /* The path that was given, and then the names below it. */
	const char *relative_path; /* Only those names; or the last one, if a file was given. */
	const char *name;
};

/* What the caller does not set is zeroed. */
struct walk {
	struct file_system *fs;
	bool recursive;
	bool in_disk_order; /* Otherwise by name. */

	/* A folder comes before what it holds. 0 goes on, 1 skips the folder, and -1 stops all. */
	int (*visit)(struct walk *walk, const struct walk_entry *entry, struct error *error);
	/* Optional. After the contents of a folder that was not skipped. */
	int (*leave)(struct walk *walk, const struct walk_entry *entry, struct error *error);
	/* Optional. */
	void (*problem)(void *context, const char *path, const struct error *cause);
	void *context;

	uint64_t problems;
	enum error_kind problem_kind; /* ERROR_DAMAGED if any was, and otherwise the first's. */
};

/* Visits what is in the folder, or else the one file. The inode is the path's. */
int walk_run(struct walk *walk, const char *path, const struct inode *top, struct error *error);

/* Something that costs one file, which it reports. It fails only for want of memory. */
int walk_report(struct walk *walk, const char *path, const struct error *cause);

/* The same for what could not be read: however that came about, the result is incomplete. */
int walk_report_damage(struct walk *walk, const char *path, const struct error *cause);

/* Fails if there were problems, or the file system is stale. The verb is such as "listed". */
int walk_verdict(const struct walk *walk, const char *verb, struct error *error);
