/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Extracting a volume's files to a folder or a tar archive. */
#include <unistd.h>

#include "block/pass.h"
#include "plan/actions.h"
#include "plan/files.h"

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
