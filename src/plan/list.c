/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Listing the files in a volume. */
#include "files/walk.h"
#include "plan/actions.h"
#include "plan/files.h"
#include "util/describe.h"

struct ls_lister {
	struct walk walk;
	const struct plan *plan;
	struct json_object *problems; /* Kept until the files have been listed. */
};

static const char *type_of(uint32_t mode)
{
	return S_ISREG(mode)	? "file"
	       : S_ISDIR(mode)	? "directory"
	       : S_ISLNK(mode)	? "symlink"
	       : S_ISCHR(mode)	? "character-device"
	       : S_ISBLK(mode)	? "block-device"
	       : S_ISFIFO(mode) ? "fifo"
				: "socket";
}

static bool describe_inode(struct json_object *object, const struct inode *inode)
{
	return describe_text(object, "type", type_of(inode->mode)) &&
	       describe_number(object, "size_bytes", inode->size_bytes) &&
	       describe_number(object, "mode", inode->mode & ALLPERMS) &&
	       describe_number(object, "uid", inode->uid) &&
	       describe_number(object, "gid", inode->gid) &&
	       describe_number(object, "links", inode->links) &&
	       describe_number(object, "inode", inode->id.number) &&
	       describe_value(object, "mtime", json_object_new_int64(inode->modified.tv_sec)) &&
	       describe_number(object, "mtime_ns", (uint64_t)inode->modified.tv_nsec) &&
	       describe_flag(object, "encrypted", inode->encrypted) &&
	       (!(S_ISCHR(inode->mode) || S_ISBLK(inode->mode)) ||
		(describe_number(object, "major", inode->major) &&
		 describe_number(object, "minor", inode->minor)));
}

static int list_entry(struct walk *walk, const struct walk_entry *entry, struct error *error)
{
	const struct ls_lister *lister = CONTAINER_OF(walk, struct ls_lister, walk);
	bool has_target = S_ISLNK(entry->inode->mode) && !entry->inode->encrypted;
	char target[FILE_LINK_MAX_BYTES];
	struct json_object *object;

	if (has_target && files_read_link(walk->fs, entry->inode, target, error) < 0) {
		if (walk_report_damage(walk, entry->path, error) < 0)
			return -1;
		has_target = false;
	}
	object = json_object_new_object();
	return setup_record(
		&lister->plan->setup, "files", object,
		object && describe_bytes(object, "path", "path_hex", entry->path) &&
			describe_text(object, "name", entry->name) &&
			describe_inode(object, entry->inode) &&
			(!has_target || describe_bytes(object, "target", "target_hex", target)),
		error);
}

static void keep_problem(void *context, const char *path, const struct error *cause)
{
	const struct ls_lister *lister = context;

	describe_element(lister->problems, describe_problem(path, cause));
}

static int list(struct ls_lister *lister, const char *path, struct error *error)
{
	struct file_system *fs = lister->walk.fs;
	struct inode top;

	/* As with ls(1), a link to a folder stands for the folder, and any other for itself. */
	if ((files_resolve(fs, path, true, &top, error) < 0 || !S_ISDIR(top.mode)) &&
	    files_resolve(fs, path, false, &top, error) < 0)
		return -1;
	if (setup_record_list(&lister->plan->setup, "files", error) < 0 ||
	    walk_run(&lister->walk, path, &top, error) < 0 ||
	    setup_record_list(&lister->plan->setup, "problems", error) < 0)
		return -1;
	return plan_record_items(lister->plan, "problems", lister->problems, error);
}

int plan_list(struct plan *plan, struct error *error)
{
	struct ls_lister lister = {
		.walk = {.recursive = option_given(&plan->setup.options, "recursive"),
			 .visit = list_entry,
			 .problem = keep_problem,
			 .context = &lister},
		.plan = plan,
	};
	int status;

	if (setup_guard_standard_output(&plan->setup, error) < 0)
		return -1;
	lister.walk.fs = plan_open_files(plan, error);
	if (!lister.walk.fs)
		return -1;
	plan_forget_keys(plan);
	lister.problems = json_object_new_array();
	status = lister.problems ? list(&lister, plan_path(plan), error) : error_no_memory(error);
	plan->has_verdict = status == 0;
	if (status == 0)
		status = walk_verdict(&lister.walk, "listed", error);
	json_object_put(lister.problems);
	file_system_close(lister.walk.fs);
	return status;
}
