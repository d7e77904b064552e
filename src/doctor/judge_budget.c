/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Near dm-crypt's page limit, each allocation summed a counter over all CPUs under one lock. */
#include "doctor/judge.h"
#include "util/size.h"

/* The limit came with 5059353df86e, and 528b16bfc3ae ended the summing. */
#define FIRST_WITH_LIMIT SERIES(4, 17)
#define FIRST_FIXED SERIES(5, 15)
#define LIMIT_PERCENT 2

#define MANY_CPUS 16
#define SEEN_CRYPT_CPUS 2.0

#define NEVER UINT_MAX

/* The stable series that took either commit, and at which patch level. */
static const struct stable_series {
	unsigned series, limited, fixed;
} stable[] = {
	{SERIES(4, 14), 36, 247}, {SERIES(4, 16), 4, NEVER}, {SERIES(4, 19), 0, 207},
	{SERIES(5, 4), 0, 148},	  {SERIES(5, 10), 0, 67},    {SERIES(5, 13), 0, 19},
	{SERIES(5, 14), 0, 6},
};

static struct stable_series find_series(unsigned series)
{
	for (size_t i = 0; i < ARRAY_LENGTH(stable); i++) {
		if (stable[i].series == series)
			return stable[i];
	}
	return (struct stable_series){series, series < FIRST_WITH_LIMIT ? NEVER : 0,
				      series < FIRST_FIXED ? NEVER : 0};
}

static enum verdict judge_kernel(const struct kernel_facts *kernel, struct doctor_finding *finding)
{
	struct stable_series series = find_series(kernel->series);
	unsigned major = kernel->series / SERIES(1, 0), minor = kernel->series % SERIES(1, 0);

	if (finding_lacks(finding, &kernel->gap))
		return VERDICT_UNKNOWN;
	if (kernel->series >= FIRST_FIXED) {
		finding_note(finding, "Kernels from 5.15 have the fix.");
		return VERDICT_NOT_AFFECTED;
	}
	if (kernel->hides_patch || (kernel->is_packaged && series.fixed == NEVER)) {
		finding_lacks(finding, &(struct gap){"which fixes the distribution has put in this "
						     "kernel: its version does not tell"});
		finding_remedy(finding, NULL,
			       "Look in the kernel package's changelog for \"dm crypt: Avoid "
			       "percpu_counter spinlock contention\" (528b16bfc3ae).");
		return VERDICT_UNKNOWN;
	}
	if (kernel->patch < series.limited || kernel->patch >= series.fixed) {
		finding_note(finding, "Linux %u.%u.%u %s.", major, minor, kernel->patch,
			     kernel->patch < series.limited ? "has no such limit" : "has the fix");
		return VERDICT_NOT_AFFECTED;
	}
	finding_note(finding, "Linux %u.%u.%u has the limit, and lacks the fix (528b16bfc3ae)%s.",
		     major, minor, kernel->patch,
		     kernel->is_packaged ? " unless the distribution added it" : "");
	if (series.fixed == NEVER)
		finding_remedy(finding, NULL, "Move to Linux 5.15 or later.");
	else
		finding_remedy(finding, NULL, "Update to Linux %u.%u.%u, or to 5.15 or later.",
			       major, minor, series.fixed);
	return VERDICT_EXPOSED;
}

static bool is_seen(const struct facts *facts, struct doctor_finding *finding)
{
	const struct memory_facts *memory = &facts->memory;
	uint64_t limit_bytes = memory->total_bytes / 100 * LIMIT_PERCENT /
			       max_u64(1, count_devices(facts, TARGET_CRYPT));
	double used;

	if (finding_lacks(finding, &memory->gap))
		return false;
	finding_note(finding, "Each device may have %s of writes in flight; %s awaits writing.",
		     size_format(limit_bytes).text, size_format(memory->unwritten_bytes).text);
	if (!has_sample(facts, finding))
		return false;
	used = cpus_worth(facts, sum_threads(facts, TARGET_CRYPT).cpu_ticks);
	finding_note(finding, "In the sample dm-crypt used %.1f of the %u CPUs.", used,
		     facts->cpus.count);
	return memory->unwritten_bytes >= limit_bytes && used >= SEEN_CRYPT_CPUS;
}

enum verdict judge_budget(const struct facts *facts, struct doctor_finding *finding)
{
	const struct cpu_facts *cpus = &facts->cpus;
	bool is_fixed = !is_gap(&facts->kernel.gap) && facts->kernel.series >= FIRST_FIXED;
	enum verdict verdict;

	if (!is_fixed && !has_target(facts, TARGET_CRYPT, finding, &verdict))
		return verdict;
	if (!is_fixed && !is_gap(&cpus->gap) && cpus->count < MANY_CPUS) {
		finding_note(finding, "With fewer than %d CPUs (%u here), the sum costs little.",
			     MANY_CPUS, cpus->count);
		return VERDICT_NOT_AFFECTED;
	}
	verdict = judge_kernel(&facts->kernel, finding);
	if (verdict == VERDICT_NOT_AFFECTED)
		return verdict;
	if (finding_lacks(finding, &cpus->gap))
		return VERDICT_UNKNOWN;
	if (!is_seen(facts, finding))
		return verdict;
	finding_remedy(finding, "perf top",
		       "The load has the signs, but only a profile is proof: look for time in "
		       "__percpu_counter_sum.");
	return verdict == VERDICT_EXPOSED ? VERDICT_SEEN : verdict;
}
