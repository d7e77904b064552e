/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "doctor/judge.h"

/*
 * The options that work inline used tasklets, which could corrupt memory (CVE-2024-26718), and then
 * fell back on the workqueue (0a9bab391e33). From here on they have BH workqueues.
 */
#define FIRST_WITH_BH SERIES(6, 9)

size_t count_devices(const struct facts *facts, enum target target)
{
	size_t count = 0;

	for (size_t i = 0; i < facts->devices.count; i++)
		count += facts->devices.all[i].target == target;
	return count;
}

/* A worker's name would not do: it outlasts the device. */
static bool has_own_thread(const struct load_facts *load, enum target target)
{
	for (size_t i = 0; i < load->thread_count; i++) {
		if (load->threads[i].target == target && load->threads[i].kind == THREAD_OWN)
			return true;
	}
	return false;
}

bool has_target(const struct facts *facts, enum target target, struct doctor_finding *finding,
		enum verdict *verdict)
{
	const struct device_facts *devices = &facts->devices;
	size_t unknown = count_devices(facts, TARGET_UNKNOWN);

	if (count_devices(facts, target) || (unknown && has_own_thread(&facts->load, target)))
		return true;
	*verdict = VERDICT_UNKNOWN;
	if (finding_lacks(finding, &devices->gap))
		return false;
	if (unknown && finding_lacks(finding, &facts->load.threads_gap)) {
		for (size_t i = 0; i < devices->count; i++) {
			if (devices->all[i].target == TARGET_UNKNOWN)
				finding_lacks(finding, &devices->all[i].table_gap);
		}
		return false;
	}
	finding_note(finding, "No device uses dm-%s.", target_names[target]);
	*verdict = VERDICT_NOT_AFFECTED;
	return false;
}

bool works_inline(const struct facts *facts)
{
	return !is_gap(&facts->kernel.gap) && facts->kernel.series >= FIRST_WITH_BH;
}

bool has_sample(const struct facts *facts, struct doctor_finding *finding)
{
	return !finding_lacks(finding, &facts->load.threads_gap) &&
	       !finding_lacks(finding, &facts->load.sample_gap) && facts->load.elapsed_ticks;
}

double cpus_worth(const struct facts *facts, uint64_t ticks)
{
	return (double)ticks / (double)facts->load.elapsed_ticks;
}

struct thread_counters sum_threads(const struct facts *facts, enum target target)
{
	struct thread_counters sum = {0};

	for (size_t i = 0; i < facts->load.thread_count; i++) {
		const struct kernel_thread *thread = &facts->load.threads[i];

		if (thread->target != target)
			continue;
		sum.cpu_ticks += thread->sampled.cpu_ticks;
		sum.wait_ns += thread->sampled.wait_ns;
		sum.runs += thread->sampled.runs;
	}
	return sum;
}
