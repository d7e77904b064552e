/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The options that do a target's work inline. They belong to none of the reports. */
#include <stdio.h>
#include <string.h>

#include "doctor/judge.h"

/* A refresh clears each of these that it is not given. */
static const char *const refresh_flags[TABLE_OPTION_COUNT] = {
	[TABLE_ALLOW_DISCARDS] = " --allow-discards",
	[TABLE_SAME_CPU_CRYPT] = " --perf-same_cpu_crypt",
	[TABLE_HIGH_PRIORITY] = " --perf-high_priority",
	[TABLE_SUBMIT_FROM_CRYPT_CPUS] = " --perf-submit_from_crypt_cpus",
};

static void advise_crypt(const struct block_device *device, struct doctor_finding *finding)
{
	char command[sizeof(struct shell_word) + 256];
	char *end = command;

	if (!device->is_luks2 || !device->has_name || !device->is_on_flash ||
	    device->options[TABLE_INTEGRITY] || device->options[TABLE_NO_READ_WORKQUEUE] ||
	    device->options[TABLE_NO_WRITE_WORKQUEUE])
		return;
	end = stpcpy(end, "cryptsetup refresh --perf-no_read_workqueue --perf-no_write_workqueue");
	for (unsigned i = 0; i < TABLE_OPTION_COUNT; i++) {
		if (device->options[i] && refresh_flags[i])
			end = stpcpy(end, refresh_flags[i]);
	}
	stpcpy(stpcpy(end, " -- "), shell_word("", device->name, "").text);
	finding_remedy(finding, command,
		       "%s is on flash, where small requests may be quicker without dm-crypt's "
		       "queues. That gives up parallel encryption, so measure it; add --persistent "
		       "to keep it.",
		       device->name);
}

void judge_advice(const struct facts *facts, struct doctor_finding *finding)
{
	if (!works_inline(facts))
		return;
	for (size_t i = 0; i < facts->devices.count; i++) {
		const struct block_device *device = &facts->devices.all[i];

		if (is_gap(&device->table_gap))
			continue;
		if (device->target == TARGET_CRYPT)
			advise_crypt(device, finding);
		if (device->target == TARGET_VERITY &&
		    !device->options[TABLE_TRY_VERIFY_IN_TASKLET])
			finding_remedy(finding, NULL,
				       "Small reads of %s may be quicker if it is opened with "
				       "veritysetup's --use-tasklets.",
				       device->name);
	}
}
