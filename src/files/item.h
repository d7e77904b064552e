/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What extracting to a folder and to a tar have in common. */
#pragma once

#include "files/extract.h"
#include "files/id_table.h"
#include "files/pump.h"
#include "files/walk.h"

struct extraction {
	struct walk walk;
	const struct extract_options *options;
	struct id_table first_names; /* Of files with several. */
};

struct first_name {
	bool is_written;
	char relative_path[];
};

/* One name on its way out, with all that its turn will need from the file system. */
struct item {
	struct transfer transfer;
	struct extraction *extraction;
	struct inode inode;
	char *path;
	const char *relative_path, *name;
	char *target; /* Of a symbolic link. */
	struct buffer xattrs;
	struct first_name *first; /* If it has several names. */
	bool is_link;		  /* It is not that first one. */
};

/* Fills in the rest, but for the walk's visit and leave, and walks the tree. */
int extraction_run(struct extraction *extraction, struct file_system *fs, const char *path,
		   const struct inode *top, struct error *error);
/* When all its items have been destroyed. */
void extraction_release(struct extraction *extraction);

/*
 * Allocates a structure of that size that starts with an item, and is zeroed after it. Leaves NULL
 * if the file cannot be read, which it reports.
 */
int item_create(struct extraction *extraction, const struct walk_entry *entry, size_t bytes,
		const struct transfer_ops *ops, struct item **created, struct error *error);
void item_destroy(struct item *item);

static inline bool item_has_data(const struct item *item)
{
	return S_ISREG(item->inode.mode) && !item->is_link;
}

/* Gives it to the pump, with its data if it has any. */
int item_queue(struct item *item, struct error *error);

/* In its turn. Reports its damage, if any, and whether it is kept all the same. */
void item_report_damage(struct item *item, bool is_kept);

/* In its turn. Whether it is a hard link to something that was left out, which it reports. */
bool item_is_dangling(struct item *item);
