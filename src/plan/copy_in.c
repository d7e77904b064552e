/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Writing a file or a stream to the start of a volume. */
#include <inttypes.h>

#include "block/pass.h"
#include "format/probe/refuse.h"
#include "graph/walk.h"
#include "plan/actions.h"
#include "plan/guard.h"
#include "plan/source.h"

static int check_harm(struct plan *plan, struct source *source, struct error *error)
{
	uint64_t length_bytes = source->size_bytes;
	struct contents contents;

	if (source_probe(source, &contents, error) < 0)
		return -1;
	if (!length_bytes)
		length_bytes =
			source->head_bytes < PROBE_STREAM_BYTES ? source->head_bytes : UINT64_MAX;
	if (!length_bytes)
		return 0;
	if (plan_guard_write(plan, length_bytes, error) < 0)
		return -1;
	return refuse_sector_size(source->name, &contents,
				  node_sector_bytes(&plan->setup.graph, plan_top(plan)),
				  "give --force to write it anyway, or create the volume with "
				  "--sector-size",
				  error);
}

static int copy_in(struct plan *plan, struct source *source, struct error *error)
{
	struct device *to = plan_open(plan, error);
	struct error later_error;
	struct pass pass;

	if (!to)
		return -1;
	plan_forget_keys(plan);
	if (to->read_only)
		return error_set(error, ERROR_DENIED, "the volume in %s is read-only", to->name);
	if (source->size_bytes > to->size_bytes)
		return error_set(error, ERROR_IO,
				 "no space: %s is larger (%" PRIu64 " bytes) than the volume in %s "
				 "(%" PRIu64 " bytes); nothing was written",
				 source->name, source->size_bytes, to->name, to->size_bytes);
	if (!setup_is_forced(&plan->setup) && !option_given(&plan->setup.options, "snapshot") &&
	    check_harm(plan, source, error) < 0)
		return -1;
	pass_init(&pass, &plan->setup.hooks, source->size_bytes);
	if (source_copy(source, to, &pass.options, error) < 0) {
		/* The message may say that a part was written. */
		plan_flush_last(to, &later_error);
		return -1;
	}
	pass.total_bytes = source->size_bytes;
	return plan_flush_last(to, error) < 0 ? -1
					      : copy_report(&pass.options, pass.total_bytes, error);
}

int plan_copy_in(struct plan *plan, struct error *error)
{
	struct source source;
	int status;

	if (option_given(&plan->setup.options, "read-only"))
		return error_set(error, ERROR_USAGE, "write cannot be --read-only; leave it out");
	status = source_open(&source, option(&plan->setup.options, "input").text, &plan->setup,
			     error);
	if (status == 0)
		status = copy_in(plan, &source, error);
	source_close(&source);
	return status;
}
