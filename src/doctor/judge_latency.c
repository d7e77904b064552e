/* SPDX-License-Identifier: GPL-2.0-or-later */
/* dm-verity woke an unbound worker for each short hash, which was slow on unlike cores. */
#include <inttypes.h>

#include "doctor/judge.h"

#define FIRST_BOUND SERIES(6, 3) /* c25da5b7baf1 */

#define SEEN_WAIT_US 1000
#define SEEN_RUNS 20

/* The workers outrank the version, since the change has been backported. */
static enum verdict judge_queue(const struct facts *facts, struct doctor_finding *finding)
{
	const struct kernel_thread *worker = NULL;

	for (size_t i = 0; i < facts->load.thread_count; i++) {
		const struct kernel_thread *thread = &facts->load.threads[i];

		if (thread->target == TARGET_VERITY && thread->kind != THREAD_OWN)
			worker = thread;
	}
	if (worker) {
		finding_note(finding, "dm-verity's workers are %s: one is %s.",
			     worker->kind == THREAD_BOUND ? "bound" : "unbound", worker->name);
		return worker->kind == THREAD_BOUND ? VERDICT_NOT_AFFECTED : VERDICT_EXPOSED;
	}
	if (finding_lacks(finding, &facts->kernel.gap))
		return VERDICT_UNKNOWN;
	if (facts->kernel.series >= FIRST_BOUND) {
		finding_note(finding, "From Linux 6.3, dm-verity's workers are bound.");
		return VERDICT_NOT_AFFECTED;
	}
	finding_note(finding, "Before Linux 6.3, dm-verity's workers are unbound. None was in "
			      "sight, so a backport cannot be ruled out.");
	return VERDICT_EXPOSED;
}

static enum verdict judge_cpus(const struct facts *facts, struct doctor_finding *finding)
{
	const struct cpu_facts *cpus = &facts->cpus;

	if (cpus->count == 1) {
		finding_note(finding, "There is only one CPU.");
		return VERDICT_NOT_AFFECTED;
	}
	if (cpus->least_capacity != cpus->most_capacity) {
		finding_note(finding, "The CPUs' capacities range from %" PRIu64 " to %" PRIu64 ".",
			     cpus->least_capacity, cpus->most_capacity);
		return VERDICT_EXPOSED;
	}
	if (facts->kernel.is_arm) {
		finding_note(finding, "This is arm64, where the delay was measured.");
		return VERDICT_EXPOSED;
	}
	if (finding_lacks(finding, &facts->kernel.machine_gap) ||
	    finding_lacks(finding, &cpus->gap))
		return VERDICT_UNKNOWN;
	finding_note(finding, "The delay is known only on arm64 and on CPUs of unlike capacity.");
	return VERDICT_NOT_AFFECTED;
}

static bool is_seen(const struct facts *facts, struct doctor_finding *finding)
{
	struct thread_counters all = sum_threads(facts, TARGET_VERITY);
	uint64_t wait_us;

	if (all.runs == 0) {
		finding_note(finding, "The sample has no waits: dm-verity was idle, or the kernel "
				      "keeps no /proc/PID/schedstat.");
		return false;
	}
	wait_us = all.wait_ns / all.runs / NS_PER_US;
	finding_note(finding,
		     "In the sample its workers ran %" PRIu64 " times, and waited %" PRIu64
		     " us for a CPU on average.",
		     all.runs, wait_us);
	return all.runs >= SEEN_RUNS && wait_us >= SEEN_WAIT_US;
}

enum verdict judge_latency(const struct facts *facts, struct doctor_finding *finding)
{
	enum verdict verdict, of_cpus;

	if (!has_target(facts, TARGET_VERITY, finding, &verdict))
		return verdict;
	verdict = judge_queue(facts, finding);
	if (verdict == VERDICT_NOT_AFFECTED)
		return verdict;
	of_cpus = judge_cpus(facts, finding);
	if (of_cpus < verdict)
		verdict = of_cpus;
	if (verdict != VERDICT_EXPOSED)
		return verdict;
	/* Not --use-tasklets: on these kernels it does nothing, or can corrupt memory. */
	finding_remedy(finding, NULL, "Move to Linux 6.3 or later, or apply its c25da5b7baf1.");
	return has_sample(facts, finding) && is_seen(facts, finding) ? VERDICT_SEEN : verdict;
}
