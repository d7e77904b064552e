/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "files/walk.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "files/id_table.h"

/* A folder that is being gone through. */
struct level {
	struct inode inode;
	struct listing listing;
	size_t next;
	size_t path_bytes;
};

struct walker {
	struct walk *walk;
	struct buffer levels;
	struct buffer path; /* Its NUL is not counted. */
	size_t relative_at;
	struct id_table folders; /* All that were entered. */
};

int walk_report(struct walk *walk, const char *path, const struct error *cause)
{
	if (cause->kind == ERROR_MEMORY)
		return -1;
	if (!walk->problems++ || cause->kind == ERROR_DAMAGED)
		walk->problem_kind = cause->kind;
	if (walk->problem)
		walk->problem(walk->context, *path ? path : "/", cause);
	return 0;
}

int walk_report_damage(struct walk *walk, const char *path, const struct error *cause)
{
	int status = walk_report(walk, path, cause);

	walk->problem_kind = ERROR_DAMAGED;
	return status;
}

int walk_verdict(const struct walk *walk, const char *verb, struct error *error)
{
	if (walk->problems)
		return error_set(error, walk->fs->stale ? ERROR_DAMAGED : walk->problem_kind,
				 "%" PRIu64 " %s could not be %s in full; all the rest was",
				 walk->problems,
				 walk->problems == 1 ? "file or folder" : "files or folders", verb);
	if (walk->fs->stale)
		return error_set(error, ERROR_DAMAGED, "what was %s may be old or inconsistent",
				 verb);
	return 0;
}

static void cut_path(struct walker *walker, size_t bytes)
{
	walker->path.bytes = bytes;
	((char *)walker->path.data)[bytes] = '\0';
}

static int extend_path(struct walker *walker, const char *text, size_t bytes, struct error *error)
{
	char *end = buffer_extend(&walker->path, bytes + 1, error);

	if (!end)
		return -1;
	memcpy(end, text, bytes);
	cut_path(walker, walker->path.bytes - 1);
	return 0;
}

static struct walk_entry entry_of(const struct walker *walker, const struct inode *inode)
{
	const char *path = walker->path.data, *slash = memrchr(path, '/', walker->path.bytes);

	return (struct walk_entry){inode, path, path + walker->relative_at,
				   slash ? slash + 1 : path};
}

static struct level *deepest(const struct walker *walker)
{
	return (struct level *)walker->levels.data + walker->levels.bytes / sizeof(struct level) -
	       1;
}

static int compare_ids(const void *a, const void *b)
{
	const struct listed_name *left = a, *right = b;

	if (left->id.tree != right->id.tree)
		return left->id.tree < right->id.tree ? -1 : 1;
	if (left->id.number != right->id.number)
		return left->id.number < right->id.number ? -1 : 1;
	return strcmp(left->name, right->name);
}

static int enter(struct walker *walker, const struct inode *folder, struct error *error)
{
	struct walk *walk = walker->walk;
	struct level *level;

	if (id_table_put(&walker->folders, folder->id, walk, error))
		return -1;
	level = buffer_extend(&walker->levels, sizeof(*level), error);
	if (!level)
		return -1;
	*level = (struct level){.inode = *folder, .path_bytes = walker->path.bytes};
	if (files_list(walk->fs, folder, &level->listing, error) &&
	    walk_report_damage(walk, walker->path.data, error))
		return -1;
	if (walk->in_disk_order && level->listing.count)
		qsort(level->listing.names, level->listing.count, sizeof(struct listed_name),
		      compare_ids);
	return 0;
}

static int leave(struct walker *walker, struct error *error)
{
	struct level *level = deepest(walker);
	struct walk_entry entry;

	listing_release(&level->listing);
	walker->levels.bytes -= sizeof(*level);
	if (!walker->levels.bytes || !walker->walk->leave)
		return 0;
	entry = entry_of(walker, &level->inode);
	return walker->walk->leave(walker->walk, &entry, error);
}

static int check_folder(const struct walker *walker, const struct inode *folder,
			struct error *error)
{
	if (id_table_get(&walker->folders, folder->id))
		return error_set(error, ERROR_DAMAGED,
				 "it is a folder that has another name too, and may be a loop");
	if (walker->levels.bytes / sizeof(struct level) > WALK_DEPTH_MAX)
		return error_set(error, ERROR_DAMAGED,
				 "it lies deeper than the limit of %d folders", WALK_DEPTH_MAX);
	return 0;
}

static int visit(struct walker *walker, const struct listed_name *listed, struct error *error)
{
	struct walk *walk = walker->walk;
	struct walk_entry entry;
	struct inode inode;
	int status;

	if (extend_path(walker, "/", 1, error) ||
	    extend_path(walker, listed->name, strlen(listed->name), error))
		return -1;
	if (files_load(walk->fs, listed->id, &inode, error) ||
	    (walk->recursive && S_ISDIR(inode.mode) && check_folder(walker, &inode, error)))
		return walk_report_damage(walk, walker->path.data, error);
	entry = entry_of(walker, &inode);
	status = walk->visit(walk, &entry, error);
	if (status || !walk->recursive || !S_ISDIR(inode.mode))
		return status < 0 ? -1 : 0;
	return enter(walker, &inode, error);
}

static int run(struct walker *walker, const char *path, const struct inode *top,
	       struct error *error)
{
	size_t path_bytes;

	path += strspn(path, "/");
	for (path_bytes = strlen(path); path_bytes && path[path_bytes - 1] == '/';)
		path_bytes--;
	if (extend_path(walker, "/", path_bytes > 0, error) ||
	    extend_path(walker, path, path_bytes, error))
		return -1;
	if (!S_ISDIR(top->mode)) {
		struct walk_entry entry = entry_of(walker, top);

		entry.relative_path = entry.name;
		return walker->walk->visit(walker->walk, &entry, error) < 0 ? -1 : 0;
	}
	walker->relative_at = walker->path.bytes + 1;
	if (enter(walker, top, error))
		return -1;
	while (walker->levels.bytes) {
		struct level *level = deepest(walker);

		cut_path(walker, level->path_bytes);
		if (level->next < level->listing.count
			    ? visit(walker, &level->listing.names[level->next++], error)
			    : leave(walker, error))
			return -1;
	}
	return 0;
}

int walk_run(struct walk *walk, const char *path, const struct inode *top, struct error *error)
{
	struct walker walker = {.walk = walk};
	int status = run(&walker, path, top, error);

	for (; walker.levels.bytes; walker.levels.bytes -= sizeof(struct level))
		listing_release(&deepest(&walker)->listing);
	buffer_release(&walker.levels);
	buffer_release(&walker.path);
	id_table_release(&walker.folders, NULL);
	return status;
}
