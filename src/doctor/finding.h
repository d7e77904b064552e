/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the judging says, built as JSON. Running out of memory is noted, and checked once. */
#pragma once

#include <json.h>

#include "doctor/facts.h"

/* In the order in which one outweighs another. */
enum verdict {
	VERDICT_NOT_AFFECTED,
	VERDICT_UNKNOWN,
	VERDICT_EXPOSED,
	VERDICT_SEEN,
};

struct doctor_finding {
	struct json_object *evidence, *unread, *remedies; /* Arrays. */
	bool lacks_memory;
};

void finding_note(struct doctor_finding *finding, const char *format, ...) PRINTF_LIKE(2, 3);

/* Lists a gap that leaves the verdict open, or weakens it. Returns whether it is one. */
bool finding_lacks(struct doctor_finding *finding, const struct gap *gap);

/* The command, for a root shell, may be NULL. */
void finding_remedy(struct doctor_finding *finding, const char *command, const char *format, ...)
	PRINTF_LIKE(3, 4);

/* Room for a name and the path around it, if every byte has to be escaped. */
struct shell_word {
	char text[4 * (NAME_BYTES + 64) + sizeof("$''")];
};

/* One word for a shell, in printable ASCII, so that it survives being shown and pasted. */
struct shell_word shell_word(const char *prefix, const char *name, const char *suffix);
