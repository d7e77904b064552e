/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Finding a volume's file system, listing it and extracting from it. */
#include "plan/files.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "block/pass.h"
#include "files/unpack.h"
#include "files/walk.h"
#include "format/format.h"
#include "format/probe/noise.h"
#include "plan/actions.h"
#include "util/describe.h"

struct file_system *plan_open_files(struct plan *plan, struct error *error)
{
	const struct file_system_options options = {
		.salvage = option_given(&plan->setup.options, "salvage")};
	struct file_system *fs;
	struct contents contents;
	struct device *device;

	plan->finds_volume |= !plan->stack.is_named;
	device = plan_open(plan, error);
	if (!device || probe_device(device, &contents, error) < 0)
		return NULL;
	if (contents.class != CONTENTS_PLAIN && !file_system_is_known(contents.type)) {
		error_format(error, ERROR_UNSUPPORTED,
			     "%s has no file system there: it holds %s; %s", device->name,
			     contents.class == CONTENTS_UNKNOWN ? "nothing that Lamina recognises"
								: contents.title,
			     contents.class == CONTENTS_UNKNOWN && !plan_top(plan)->line.key &&
					     device_looks_random(device)
				     ? NOISE_HINT
				     : "see 'lamina scan'");
		return NULL;
	}
	fs = file_system_open(device, contents.type, &options, error);
	if (fs)
		fs->stale |= plan->is_doubtful;
	/* Whoever keeps it open, such as a server, may give up the right to load libraries. */
	for (int i = 0; fs && plan->setup.action == ACTION_BROWSE && i < PACKING_COUNT; i++)
		unpack_prepare((enum packing)i, &(struct error){0});
	return fs;
}

const char *plan_path(const struct plan *plan)
{
	const char *path = option(&plan->setup.options, "path").text;

	return path ? path : "/";
}

/* JSON cannot hold bytes that are not UTF-8, so any but ASCII are given in hex as well. */
static bool describe_bytes(struct json_object *object, const char *key, const char *hex_key,
			   const char *text)
{
	const size_t bytes = strlen(text);
	bool is_described = describe_text(object, key, text), is_ascii = true;
	char *hex;

	for (size_t i = 0; i < bytes; i++)
		is_ascii &= !(text[i] & 0x80);
	if (!is_described || is_ascii)
		return is_described;
	hex = malloc(2 * bytes + 1);
	for (size_t i = 0; hex && i < bytes; i++)
		sprintf(hex + 2 * i, "%02x", (unsigned char)text[i]);
	is_described = hex && describe_text(object, hex_key, hex);
	free(hex);
	return is_described;
}

/* NULL if memory ran out. */
static struct json_object *describe_problem(const char *path, const struct error *cause)
{
	struct json_object *object = json_object_new_object();

	if (object && describe_bytes(object, "path", "path_hex", path) &&
	    describe_text(object, "message", cause->message))
		return object;
	json_object_put(object);
	return NULL;
}

struct ls_lister {
	struct walk walk;
	const struct setup *setup;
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
		lister->setup, "files", object,
		object && describe_bytes(object, "path", "path_hex", entry->path) &&
			describe_text(object, "name", entry->name) &&
			describe_inode(object, entry->inode) &&
			(!has_target || describe_bytes(object, "target", "target_hex", target)),
		error);
}

static void keep_problem(void *context, const char *path, const struct error *cause)
{
	const struct ls_lister *lister = context;
	struct json_object *problem = describe_problem(path, cause);

	if (problem && json_object_array_add(lister->problems, problem) < 0)
		json_object_put(problem);
}

static int list(struct ls_lister *lister, const char *path, struct error *error)
{
	struct file_system *fs = lister->walk.fs;
	struct inode top;

	/* As with ls(1), a link to a folder stands for the folder, and any other for itself. */
	if ((files_resolve(fs, path, true, &top, error) < 0 || !S_ISDIR(top.mode)) &&
	    files_resolve(fs, path, false, &top, error) < 0)
		return -1;
	if (setup_record_list(lister->setup, "files", error) < 0 ||
	    walk_run(&lister->walk, path, &top, error) < 0 ||
	    setup_record_list(lister->setup, "problems", error) < 0)
		return -1;
	for (size_t i = 0; i < json_object_array_length(lister->problems); i++) {
		if (setup_record(lister->setup, "problems",
				 json_object_get(json_object_array_get_idx(lister->problems, i)),
				 true, error) < 0)
			return -1;
	}
	return 0;
}

int plan_list(struct plan *plan, struct error *error)
{
	struct ls_lister lister = {
		.walk = {.recursive = option_given(&plan->setup.options, "recursive"),
			 .visit = list_entry,
			 .problem = keep_problem,
			 .context = &lister},
		.setup = &plan->setup,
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

struct extractor {
	struct setup *setup;
	struct pass pass;
	uint64_t done_bytes;
	bool has_failed; /* A problem could not be passed on. */
};

static void record_problem(void *context, const char *path, const struct error *cause)
{
	struct extractor *extractor = context;
	struct error ignored;

	extractor->has_failed |= setup_record(extractor->setup, "problems",
					      describe_problem(path, cause), true, &ignored) < 0;
}

static bool report(void *context, uint64_t done_bytes)
{
	struct extractor *extractor = context;

	extractor->done_bytes = done_bytes;
	return !extractor->has_failed &&
	       extractor->pass.options.progress(extractor->pass.options.context, done_bytes);
}

static bool is_input(void *context, const struct stat *file)
{
	const struct setup *setup = ((const struct extractor *)context)->setup;
	struct error ignored;

	for (const struct node *node = setup->graph.stores; node; node = node->store->next) {
		if (store_same_file(&node->store->file, file))
			return true;
	}
	return setup_check_distinct(setup, file, "", &ignored) < 0;
}

static int check_destination(struct setup *setup, struct error *error)
{
	const bool is_tar = option_given(&setup->options, "tar");

	if (is_tar == option_given(&setup->options, "output"))
		return error_set(error, ERROR_USAGE,
				 "give either --output with a folder, or --tar for an archive on "
				 "standard output");
	if (is_tar && isatty(STDOUT_FILENO))
		return error_set(
			error, ERROR_USAGE,
			"standard output is a terminal; send the archive to a file or a pipe");
	return is_tar ? setup_guard_standard_output(setup, error) : 0;
}

int plan_extract(struct plan *plan, struct error *error)
{
	struct setup *setup = &plan->setup;
	const char *output = option(&setup->options, "output").text;
	struct extractor extractor = {.setup = setup};
	const struct extract_options options = {
		.force = setup_is_forced(setup),
		.progress = {.progress = report, .context = &extractor},
		.problem = record_problem,
		.is_protected = is_input,
		.has_verdict = &plan->has_verdict,
		.context = &extractor,
	};
	struct file_system *fs =
		check_destination(setup, error) < 0 ? NULL : plan_open_files(plan, error);
	int status;

	if (!fs)
		return -1;
	plan_forget_keys(plan);
	pass_init(&extractor.pass, &setup->hooks, 0);
	status = output ? extract_to_folder(fs, plan_path(plan), output, &options, error)
			: extract_to_tar(fs, plan_path(plan), STDOUT_FILENO, &options, error);
	extractor.pass.total_bytes = extractor.done_bytes;
	if (extractor.done_bytes)
		report(&extractor, extractor.done_bytes);
	file_system_close(fs);
	return status;
}
