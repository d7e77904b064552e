/* SPDX-License-Identifier: GPL-2.0-or-later */
/* For five days, "run this disk's queue now" was lost behind a pending timer, which BFQ sets. */
#include <stdio.h>

#include "doctor/judge.h"

/* cb2ac2912a9c went in after 5.16-rc5, and 87959fa16cfb took it out before rc6. */
#define FAULTY_SERIES SERIES(5, 16)
#define FAULTY_CANDIDATE 5

/* Of flash that always has requests waiting. A rotating disk can be as slow with no fault. */
#define SEEN_IOPS 300

static bool is_stalled(const struct facts *facts, const struct block_device *disk,
		       struct doctor_finding *finding)
{
	const struct disk_counters *before = &disk->before, *after = &disk->after;
	bool is_busy = before->in_flight && after->in_flight;
	double iops;

	if (finding_lacks(finding, &facts->load.sample_gap) || !before->is_known ||
	    !after->is_known || after->completed < before->completed)
		return false;
	iops = (double)(after->completed - before->completed) * TICKS_PER_S /
	       (double)facts->load.elapsed_ticks;
	finding_note(finding, "In the sample %s finished %.0f requests a second%s.", disk->node,
		     iops, is_busy ? ", with more waiting" : "");
	return disk->is_flash && is_busy && iops < SEEN_IOPS;
}

enum verdict judge_delay(const struct facts *facts, struct doctor_finding *finding)
{
	const struct kernel_facts *kernel = &facts->kernel;
	const struct device_facts *devices = &facts->devices;
	bool has_bfq = false, is_seen = false;
	char command[sizeof(struct shell_word) + 32];

	if (!is_gap(&kernel->gap) &&
	    (kernel->series != FAULTY_SERIES || kernel->candidate != FAULTY_CANDIDATE)) {
		finding_note(finding, "Only snapshots between 5.16-rc5 and rc6 had the fault.");
		return VERDICT_NOT_AFFECTED;
	}
	for (size_t i = 0; i < devices->count; i++) {
		const struct block_device *disk = &devices->all[i];

		if (!disk->uses_bfq)
			continue;
		if (finding_lacks(finding, &kernel->gap))
			return VERDICT_UNKNOWN;
		has_bfq = true;
		finding_note(finding, "%s is below a mapped device, and uses BFQ.", disk->node);
		is_seen |= is_stalled(facts, disk, finding);
		snprintf(command, sizeof(command), "echo none > %s",
			 shell_word("/sys/block/", disk->node, "/queue/scheduler").text);
		finding_remedy(finding, command, "Take BFQ off %s.", disk->node);
	}
	if (has_bfq) {
		finding_note(finding, "Snapshots after 5.16-rc5 had the fault, though that tag "
				      "itself did not. This kernel may be one.");
		finding_remedy(finding, NULL, "Or boot any released kernel.");
		return is_seen ? VERDICT_SEEN : VERDICT_EXPOSED;
	}
	if (finding_lacks(finding, &devices->gap) || finding_lacks(finding, &devices->disks_gap))
		return VERDICT_UNKNOWN;
	finding_note(finding, "No disk below dm-crypt, dm-verity or dm-vdo uses BFQ.");
	return VERDICT_NOT_AFFECTED;
}
