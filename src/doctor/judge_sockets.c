/* SPDX-License-Identifier: GPL-2.0-or-later */
/* An affinity scope keeps dm-crypt's work in the pod where it arose, however small that is. */
#include <stdio.h>

#include "doctor/judge.h"

#define SCOPE_FILE "/sys/module/workqueue/parameters/default_affinity_scope"
#define FIRST_WITH_SCOPES SERIES(6, 6)
#define SMALL_POD_CPUS 2

/* Seen: the share of the work in one pod, how full that keeps it, and the CPUs idle meanwhile. */
#define SEEN_SHARE 0.75
#define SEEN_POD_USE 0.5
#define SEEN_IDLE_CPUS 0.5
/*
 * The work must want this much more than the pod, which one request at a time never does. Nor may
 * it have had that much more: threads that move can all end the sample in one pod by chance.
 */
#define SEEN_EXCESS_CPUS 0.25

struct pod_tally {
	const struct facts *facts;
	struct doctor_finding *finding;
	enum verdict verdict;
	enum scope exposed_scope;
	bool exposes_default;
};

static bool strands_work(const struct cpu_facts *cpus, enum scope scope)
{
	unsigned size = cpus->pods[scope].largest;

	return !is_gap(&cpus->pods[scope].gap) && size <= SMALL_POD_CPUS && 2 * size <= cpus->count;
}

/* Returns whether the device is exposed. */
static bool weigh(struct pod_tally *tally, const char *name, enum scope scope,
		  const struct gap *gap)
{
	const struct cpu_facts *cpus = &tally->facts->cpus;

	if (finding_lacks(tally->finding, gap) ||
	    finding_lacks(tally->finding, &cpus->pods[scope].gap)) {
		if (tally->verdict < VERDICT_UNKNOWN)
			tally->verdict = VERDICT_UNKNOWN;
		return false;
	}
	finding_note(tally->finding, "%s: scope %s steers its work to at most %u of the %u CPUs.",
		     name, scope_names[scope], cpus->pods[scope].largest, cpus->count);
	if (!strands_work(cpus, scope))
		return false;
	tally->verdict = VERDICT_EXPOSED;
	tally->exposed_scope = scope;
	return true;
}

static bool weigh_default(struct pod_tally *tally, const char *name)
{
	const struct cpu_facts *cpus = &tally->facts->cpus;
	bool is_exposed = weigh(tally, name, cpus->default_scope, &cpus->scope_gap);

	tally->exposes_default |= is_exposed;
	return is_exposed;
}

static bool asks_for_no_queue(const struct block_device *device)
{
	return device->options[TABLE_NO_READ_WORKQUEUE] &&
	       device->options[TABLE_NO_WRITE_WORKQUEUE];
}

static void weigh_device(struct pod_tally *tally, const struct block_device *device)
{
	const struct device_facts *devices = &tally->facts->devices;
	bool is_bound = device->options[TABLE_SAME_CPU_CRYPT];
	bool has_queue = false, is_exposed = false;

	if (asks_for_no_queue(device) && works_inline(tally->facts)) {
		finding_note(tally->finding, "%s: its table bypasses the workqueue.", device->name);
		return;
	}
	if (asks_for_no_queue(device))
		finding_note(tally->finding,
			     "%s: its table asks for no workqueue, but before Linux 6.9 reads that "
			     "end in an interrupt may still take it.",
			     device->name);
	for (size_t i = 0; i < devices->queue_count; i++) {
		const struct crypt_queue *queue = &devices->queues[i];

		if (queue->device != device)
			continue;
		has_queue = true;
		is_bound |= queue->is_bound;
		if (!queue->is_bound && weigh(tally, device->name, queue->scope, &queue->gap)) {
			is_exposed = true;
			tally->exposes_default |= queue->follows_default;
		}
	}
	if (is_bound) {
		finding_note(tally->finding, "%s: it has same_cpu_crypt, so no scope applies.",
			     device->name);
	} else if (!has_queue) {
		finding_lacks(tally->finding, &devices->queues_gap);
		is_exposed = weigh_default(tally, device->name);
	}
	/* It may have had one of those options. */
	if (is_exposed)
		finding_lacks(tally->finding, &device->table_gap);
}

static void add_queue_remedy(const struct pod_tally *tally, const struct crypt_queue *queue)
{
	const struct cpu_facts *cpus = &tally->facts->cpus;
	char command[sizeof(struct shell_word) + 32];

	if (queue->is_bound || is_gap(&queue->gap) ||
	    (asks_for_no_queue(queue->device) && works_inline(tally->facts)) ||
	    !strands_work(cpus, queue->scope))
		return;
	snprintf(command, sizeof(command), "echo system > %s",
		 shell_word("/sys/bus/workqueue/devices/", queue->name, "/affinity_scope").text);
	finding_remedy(tally->finding, command,
		       "%s %s alone use every CPU, until it is closed or refreshed.",
		       queue->follows_default ? "Or let" : "Let", queue->device->name);
}

static bool is_seen(const struct facts *facts, const struct pods *pods,
		    struct doctor_finding *finding)
{
	struct thread_counters all = sum_threads(facts, TARGET_CRYPT);
	double used = cpus_worth(facts, all.cpu_ticks);
	double idle = cpus_worth(facts, facts->load.idle_ticks);
	double waiting = cpus_worth(facts, all.wait_ns / (NS_PER_S / TICKS_PER_S));
	uint64_t ticks[CPUS_MAX] = {0};
	unsigned busiest = 0;
	double share;

	if (all.cpu_ticks == 0) {
		finding_note(finding, "dm-crypt was idle during the sample.");
		return false;
	}
	for (size_t i = 0; i < facts->load.thread_count; i++) {
		const struct kernel_thread *thread = &facts->load.threads[i];
		unsigned pod = pods->of_cpu[thread->last_cpu];

		if (thread->target != TARGET_CRYPT)
			continue;
		ticks[pod] += thread->sampled.cpu_ticks;
		if (ticks[pod] > ticks[busiest])
			busiest = pod;
	}
	share = (double)ticks[busiest] / (double)all.cpu_ticks;
	finding_note(finding,
		     "In the sample dm-crypt used %.1f CPUs, %.0f%% of that by threads that last "
		     "ran in the pod of CPU %u. On average %.1f of its threads waited for a CPU, "
		     "while %.1f CPUs were idle.",
		     used, 100 * share, busiest, waiting, idle);
	return share >= SEEN_SHARE && idle >= SEEN_IDLE_CPUS &&
	       used >= SEEN_POD_USE * pods->largest && used < pods->largest + SEEN_EXCESS_CPUS &&
	       (all.runs == 0 || used + waiting >= pods->largest + SEEN_EXCESS_CPUS);
}

static void add_remedies(const struct pod_tally *tally)
{
	if (tally->exposes_default) {
		finding_remedy(tally->finding, "echo system > " SCOPE_FILE,
			       "Let all devices that have no scope of their own use every CPU, "
			       "until the next boot.");
		finding_remedy(tally->finding, NULL,
			       "To make that last, add workqueue.default_affinity_scope=system to "
			       "the kernel's command line.");
	}
	for (size_t i = 0; i < tally->facts->devices.queue_count; i++)
		add_queue_remedy(tally, &tally->facts->devices.queues[i]);
	if (tally->exposed_scope == SCOPE_CACHE || tally->exposed_scope == SCOPE_CACHE_SHARD)
		finding_remedy(tally->finding, NULL,
			       "Or, in a virtual machine, put the CPUs in one socket: give QEMU's "
			       "-smp the value %u,sockets=1,cores=%u.",
			       tally->facts->cpus.count, tally->facts->cpus.count);
}

static void warn_of_new_devices(const struct cpu_facts *cpus, struct doctor_finding *finding)
{
	if (!is_gap(&cpus->gap) && !is_gap(&cpus->scope_gap) &&
	    strands_work(cpus, cpus->default_scope))
		finding_note(finding,
			     "One would be exposed, with %u of the %u CPUs, until system is "
			     "written to " SCOPE_FILE ".",
			     cpus->pods[cpus->default_scope].largest, cpus->count);
}

enum verdict judge_sockets(const struct facts *facts, struct doctor_finding *finding)
{
	const struct cpu_facts *cpus = &facts->cpus;
	struct pod_tally tally = {.facts = facts, .finding = finding};

	/* The setting is the test, since it has been backported. */
	if (cpus->lacks_scope && !is_gap(&facts->kernel.gap) &&
	    facts->kernel.series < FIRST_WITH_SCOPES) {
		finding_note(finding, "This kernel has no affinity scopes, which came in 6.6.");
		return VERDICT_NOT_AFFECTED;
	}
	if (!has_target(facts, TARGET_CRYPT, finding, &tally.verdict)) {
		if (tally.verdict == VERDICT_NOT_AFFECTED)
			warn_of_new_devices(cpus, finding);
		return tally.verdict;
	}
	if (finding_lacks(finding, &cpus->gap))
		return VERDICT_UNKNOWN;
	if (cpus->count == 1) {
		finding_note(finding, "There is only one CPU.");
		return VERDICT_NOT_AFFECTED;
	}
	for (size_t i = 0; i < facts->devices.count; i++) {
		if (facts->devices.all[i].target == TARGET_CRYPT)
			weigh_device(&tally, &facts->devices.all[i]);
	}
	if (count_devices(facts, TARGET_CRYPT) == 0)
		weigh_default(&tally, "A dm-crypt device, known only by its threads");
	if (tally.verdict != VERDICT_EXPOSED)
		return tally.verdict;
	add_remedies(&tally);
	return has_sample(facts, finding) &&
			       is_seen(facts, &cpus->pods[tally.exposed_scope], finding)
		       ? VERDICT_SEEN
		       : VERDICT_EXPOSED;
}
