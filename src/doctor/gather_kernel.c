/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The kernel's version, as upstream would number it. */
#include <stdio.h>
#include <sys/utsname.h>

#include "doctor/facts.h"
#include "doctor/parse.h"

static bool parse_version(const char **cursor, unsigned *series, unsigned *patch)
{
	uint64_t major, minor, level = 0;

	if (!parse_number(cursor, &major) || !parse_text(cursor, ".") ||
	    !parse_number(cursor, &minor) ||
	    (parse_text(cursor, ".") && !parse_number(cursor, &level)) || major < 2 ||
	    major > 999 || minor > 999 || level > UINT16_MAX)
		return false;
	*series = SERIES((unsigned)major, (unsigned)minor);
	*patch = (unsigned)level;
	return true;
}

static bool take_patch(struct kernel_facts *kernel, const char *text)
{
	unsigned series, patch;

	if (!parse_version(&text, &series, &patch) || series != kernel->series)
		return false;
	kernel->patch = patch;
	return true;
}

static bool find_patch(struct tree *tree, struct kernel_facts *kernel)
{
	/* "#1 SMP Debian 5.10.46-4 (2021-08-03)" */
	const char *text = tree_read(tree, "proc/sys/kernel/version");

	text = text ? strstr(text, "Debian ") : NULL;
	if (text && take_patch(kernel, find_word(text, 1)))
		return true;
	/* "Ubuntu 5.4.0-12.15-generic 5.4.8" */
	text = tree_read(tree, "proc/version_signature");
	return text && take_patch(kernel, find_word(text, 2));
}

static bool read_release(struct tree *tree, struct kernel_facts *kernel)
{
	const char *text = tree_read(tree, "proc/sys/kernel/osrelease");
	const char *candidate;
	uint64_t number;

	if (!text)
		return false;
	text = skip_space(text);
	snprintf(kernel->release, sizeof(kernel->release), "%.*s", (int)strcspn(text, "\r\n"),
		 text);
	text = kernel->release;
	if (!parse_version(&text, &kernel->series, &kernel->patch))
		return tree_reject(tree);
	/* 5.16.0-rc5, Fedora's 5.16.0-0.rc5.35.fc36, Ubuntu's 5.16.0-051600rc5-generic. */
	for (candidate = strstr(text, "rc"); candidate; candidate = strstr(candidate, "rc")) {
		candidate += strlen("rc");
		if (kernel->patch == 0 && parse_number(&candidate, &number) && number < 100) {
			kernel->candidate = (unsigned)number;
			return true;
		}
	}
	kernel->is_packaged = text[0] == '-' && isdigit((unsigned char)text[1]);
	kernel->hides_patch =
		kernel->is_packaged && kernel->patch == 0 && !find_patch(tree, kernel);
	return true;
}

void gather_kernel(struct tree *tree, struct kernel_facts *kernel)
{
	struct utsname names;
	const char *machine;

	if (!read_release(tree, kernel))
		kernel->gap = tree->gap;
	/* Older kernels lack the file, so a recording gets it from here. */
	if (tree->is_live && uname(&names) == 0) {
		machine = names.machine;
		tree_record(tree, machine, "proc/sys/kernel/arch");
	} else {
		machine = tree_read(tree, "proc/sys/kernel/arch");
	}
	if (machine && (isalpha((unsigned char)*skip_space(machine)) || tree_reject(tree)))
		kernel->is_arm = strstr(machine, "aarch64") || strstr(machine, "armv8");
	else
		kernel->machine_gap = tree->gap;
}
