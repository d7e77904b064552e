/* SPDX-License-Identifier: GPL-2.0-or-later */
/* dm-vdo never shipped on workqueues. The nearest symptom is one of its threads at its limit. */
#include "doctor/judge.h"
#include "doctor/parse.h"

#define SEEN_CPU_SHARE 0.85

/* The threads whose number a table sets, and the most that it may. */
static const struct {
	const char *thread, *parameter;
	unsigned most;
} groups[] = {
	{"logQ", "logical", 60}, {"physQ", "physical", 16}, {"hashQ", "hash", 100},
	{"cpuQ", "cpu", 100},	 {"bioQ", "bio", 100},	    {"ackQ", "ack", 100},
};

/* Those whose names start with that much of this one's. */
static unsigned count_alike(const struct load_facts *load, const char *name, size_t length)
{
	unsigned count = 0;

	for (size_t i = 0; i < load->thread_count; i++)
		count += strncmp(load->threads[i].name, name, length) == 0;
	return count;
}

static void add_remedy(const struct facts *facts, const char *name, struct doctor_finding *finding)
{
	const char *role = strchr(name, ':') + 1;
	int volume_length = (int)(role - name - 1);

	/* The kernel refuses a change of threads while the volume runs. */
	if (starts_with(role, "reqQ")) {
		finding_remedy(finding, NULL,
			       "One thread serves all zones of %.*s. Stop the volume, and start it "
			       "with \"logical 1 physical 1 hash 1\" in its table.",
			       volume_length, name);
		return;
	}
	for (size_t i = 0; i < ARRAY_LENGTH(groups); i++) {
		const char *rest = role;
		unsigned count;

		if (!parse_text(&rest, groups[i].thread))
			continue;
		count = count_alike(&facts->load, name, (size_t)(rest - name));
		if (count >= groups[i].most)
			break;
		finding_remedy(
			finding, NULL,
			"Stop %.*s, and start it with \"%s %u\" in its table; it has %u now.",
			volume_length, name, groups[i].parameter,
			(unsigned)min_u64(UINT64_C(2) * count, groups[i].most), count);
		return;
	}
	finding_remedy(finding, NULL,
		       "No setting adds threads to %s. Spread the load over more volumes.", name);
}

enum verdict judge_zones(const struct facts *facts, struct doctor_finding *finding)
{
	const struct kernel_thread *busiest = NULL;
	enum verdict verdict;
	double share;

	if (!has_target(facts, TARGET_VDO, finding, &verdict))
		return verdict;
	finding_note(finding,
		     "dm-vdo has threads of its own, so only a full one can hold it back.");
	if (!has_sample(facts, finding))
		return VERDICT_UNKNOWN;
	for (size_t i = 0; i < facts->load.thread_count; i++) {
		const struct kernel_thread *thread = &facts->load.threads[i];

		if (thread->target == TARGET_VDO &&
		    (!busiest || thread->sampled.cpu_ticks > busiest->sampled.cpu_ticks))
			busiest = thread;
	}
	if (!busiest) {
		finding_lacks(finding, &(struct gap){"dm-vdo's threads: /proc shows none"});
		return VERDICT_UNKNOWN;
	}
	if (busiest->sampled.cpu_ticks == 0) {
		finding_note(finding, "It was idle during the sample; look again under load.");
		return VERDICT_NOT_AFFECTED;
	}
	share = cpus_worth(facts, busiest->sampled.cpu_ticks);
	finding_note(finding, "In the sample the busiest, %s, used %.0f%% of a CPU.", busiest->name,
		     100 * share);
	if (share < SEEN_CPU_SHARE)
		return VERDICT_NOT_AFFECTED;
	add_remedy(facts, busiest->name, finding);
	return VERDICT_SEEN;
}
