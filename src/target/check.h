/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a check finds wrong. Targets and formats both report here. */
#pragma once

#include "block/device.h"
#include "util/hooks.h"

struct finding {
	const char *part;    /* What is at fault, as one of a few words that scripts can rely on. */
	const char *message; /* For people. It need not repeat the rest. */
	const struct device *device; /* What the range is in. NULL: the layer's own contents. */
	uint64_t offset_bytes;
	uint64_t length_bytes; /* 0 if there is no range. */
	bool repairable;       /* The true contents can be had. */
	bool repair_removes;   /* The target's repair would make this finding go away. */
};

struct check {
	/* On the caller's thread. The finding is only lent. */
	void (*found)(struct check *check, const struct finding *finding);
	bool repairs; /* Repair each line that can be, before checking it. Nothing else writes. */
	const char *layer; /* Who is reporting now. */
	/* Optional. A list, to which a layer adds who signed it, with a "message" for people. */
	struct json_object *signatures;
	uint64_t findings, unrepairable, removable;
};

static inline void check_report(struct check *check, const struct finding *finding)
{
	check->findings++;
	check->unrepairable += !finding->repairable;
	check->removable += finding->repair_removes;
	check->found(check, finding);
}

/*
 * For a target whose reads verify: reports each block that fails. Takes over a device that is not
 * adapted. NULL is a failure whose error is set.
 */
int check_by_reading(struct device *device, const struct hooks *hooks, struct check *check,
		     struct error *error);
