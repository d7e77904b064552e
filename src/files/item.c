/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "files/item.h"

#include <stdlib.h>
#include <string.h>

int extraction_run(struct extraction *extraction, struct file_system *fs, const char *path,
		   const struct inode *top, struct error *error)
{
	struct walk *walk = &extraction->walk;
	int status;

	walk->fs = fs;
	walk->recursive = true;
	walk->problem = extraction->options->problem;
	walk->context = extraction->options->context;
	pump_report_to(fs->pump, &extraction->options->progress);
	status = walk_run(walk, path, top, error) || pump_drain(fs->pump, error) ? -1 : 0;
	pump_stop(fs->pump);
	pump_report_to(fs->pump, NULL);
	return status;
}

void extraction_release(struct extraction *extraction)
{
	id_table_release(&extraction->first_names, free);
}

void item_destroy(struct item *item)
{
	buffer_release(&item->xattrs);
	free(item->target);
	free(item->path);
	free(item);
}

static int read_contents(struct item *item, struct error *error)
{
	char target[FILE_LINK_MAX_BYTES];

	if (S_ISREG(item->inode.mode))
		return files_check_contents(&item->inode, error);
	if (!S_ISLNK(item->inode.mode))
		return 0;
	if (files_read_link(item->extraction->walk.fs, &item->inode, target, error))
		return -1;
	item->target = strdup(target);
	return item->target ? 0 : error_no_memory(error);
}

static bool has_several_names(const struct inode *inode)
{
	return inode->links > 1 && !S_ISDIR(inode->mode);
}

int item_create(struct extraction *extraction, const struct walk_entry *entry, size_t bytes,
		const struct transfer_ops *ops, struct item **created, struct error *error)
{
	struct walk *walk = &extraction->walk;
	struct item *item = calloc(1, bytes);

	*created = NULL;
	if (item)
		item->path = strdup(entry->path);
	if (!item || !item->path) {
		free(item);
		return error_no_memory(error);
	}
	item->transfer.ops = ops;
	item->transfer.fd = -1;
	item->transfer.salvages = walk->fs->options.salvage;
	item->extraction = extraction;
	item->inode = *entry->inode;
	item->relative_path = item->path + (entry->relative_path - entry->path);
	item->name = item->path + (entry->name - entry->path);
	if (has_several_names(&item->inode))
		item->first = id_table_get(&extraction->first_names, item->inode.id);
	item->is_link = item->first != NULL;
	if (!item->is_link && read_contents(item, error)) {
		item_destroy(item);
		return walk_report_damage(walk, entry->path, error);
	}
	if (!item->is_link && files_get_xattrs(walk->fs, &item->inode, &item->xattrs, error)) {
		error_format_prefix(error, "cannot read its extended attributes");
		if (walk_report_damage(walk, entry->path, error)) {
			item_destroy(item);
			return -1;
		}
	}
	*created = item;
	return 0;
}

static int note_first_name(struct item *item, struct error *error)
{
	size_t path_bytes = strlen(item->relative_path) + 1;
	struct first_name *first = calloc(1, sizeof(*first) + path_bytes);

	if (!first || id_table_put(&item->extraction->first_names, item->inode.id, first, error)) {
		free(first);
		return error_no_memory(error);
	}
	memcpy(first->relative_path, item->relative_path, path_bytes);
	item->first = first;
	return 0;
}

int item_queue(struct item *item, struct error *error)
{
	if (has_several_names(&item->inode) && !item->is_link && note_first_name(item, error)) {
		item->transfer.ops->release(&item->transfer);
		return -1;
	}
	return pump_add(item->extraction->walk.fs->pump, &item->transfer,
			item_has_data(item) ? &item->inode : NULL, 0, UINT64_MAX, error);
}

void item_report_damage(struct item *item, bool is_kept)
{
	struct error *damage = &item->transfer.damage;

	if (!damage->kind)
		return;
	error_format_prefix(damage, is_kept ? "kept, with zeros for what cannot be read"
					    : "left out (--salvage keeps what can be read)");
	walk_report_damage(&item->extraction->walk, item->path, damage);
}

bool item_is_dangling(struct item *item)
{
	struct error cause;

	if (!item->is_link || item->first->is_written)
		return false;
	error_format(&cause, item->extraction->walk.problem_kind,
		     "left out: it is another name of %s", item->first->relative_path);
	walk_report(&item->extraction->walk, item->path, &cause);
	return true;
}
