/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "doctor/doctor.h"

#include <stdlib.h>

#include "doctor/judge.h"
#include "doctor/usable.h"
#include "util/describe.h"

static const struct report {
	const char *name, *summary;
	enum verdict (*judge)(const struct facts *facts, struct doctor_finding *finding);
} reports[] = {
	{"sockets", "is dm-crypt's work kept on one or two CPUs?", judge_sockets},
	{"budget", "is dm-crypt's memory limit checked under one lock?", judge_budget},
	{"zones", "does dm-vdo wait on one of its own threads?", judge_zones},
	{"latency", "does dm-verity's short work wait long for a CPU?", judge_latency},
	{"delay", "do requests under BFQ wait for a timer?", judge_delay},
};

static const char *const verdict_names[] = {
	[VERDICT_NOT_AFFECTED] = "not_affected",
	[VERDICT_UNKNOWN] = "unknown",
	[VERDICT_EXPOSED] = "exposed",
	[VERDICT_SEEN] = "seen",
};

static bool describe_report(const struct facts *facts, const struct report *report,
			    struct json_object *item)
{
	struct doctor_finding finding = {0};

	/* The verdict is known last, and keeps the place that it gets here. */
	if (!item || !describe_text(item, "name", report->name) ||
	    !describe_text(item, "summary", report->summary) ||
	    !describe_text(item, "verdict", NULL))
		return false;
	finding.evidence = describe_array(item, "evidence");
	finding.unread = describe_array(item, "unread");
	finding.remedies = describe_array(item, "remedies");
	return finding.evidence && finding.unread && finding.remedies &&
	       describe_text(item, "verdict", verdict_names[report->judge(facts, &finding)]) &&
	       !finding.lacks_memory;
}

static bool describe(const struct facts *facts, bool is_live, struct json_object *document)
{
	const struct kernel_facts *kernel = &facts->kernel;
	struct doctor_finding advice = {0};
	struct json_object *list;

	if (!describe_text(document, "kernel", is_gap(&kernel->gap) ? NULL : kernel->release) ||
	    !describe_number(document, "sample_ms", facts->load.elapsed_ticks * 1000 / TICKS_PER_S))
		return false;
	list = describe_array(document, "reports");
	for (size_t i = 0; i < ARRAY_LENGTH(reports); i++) {
		if (!list || !describe_report(facts, &reports[i], describe_item(list)))
			return false;
	}
	advice.remedies = describe_array(document, "advice");
	if (!advice.remedies)
		return false;
	judge_advice(facts, &advice);
	list = describe_array(document, "features");
	return !advice.lacks_memory && list && (!is_live || usable_describe(list));
}

static int gather(struct facts *facts, const char *replay, const char *record, struct error *error)
{
	struct tree *tree = tree_open(replay, record, error);

	if (!tree)
		return -1;
	gather_kernel(tree, &facts->kernel);
	gather_cpus(tree, &facts->cpus);
	gather_devices(tree, &facts->devices);
	gather_load(tree, facts);
	return tree_close(tree, error);
}

struct json_object *doctor_examine(const char *replay, const char *record, struct error *error)
{
	struct facts *facts = calloc(1, sizeof(*facts));
	struct json_object *document = NULL;

	if (!facts) {
		(void)error_no_memory(error);
		return NULL;
	}
	if (gather(facts, replay, record, error) == 0) {
		document = json_object_new_object();
		if (!document || !describe(facts, !replay, document)) {
			(void)error_no_memory(error);
			json_object_put(document);
			document = NULL;
		}
	}
	free(facts->devices.all);
	free(facts->devices.queues);
	free(facts->load.threads);
	free(facts);
	return document;
}
