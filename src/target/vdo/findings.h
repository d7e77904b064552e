/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a check finds wrong. Neighbouring blocks with the same fault become one finding. */
#pragma once

#include "target/vdo/walk.h"

enum vdo_part {
	VDO_PART_IMAGE,
	VDO_PART_JOURNAL,
	VDO_PART_MAP,
	VDO_PART_DATA,
	VDO_PART_COUNTS,
	VDO_PART_SUMMARY,
};

struct vdo_finding {
	enum vdo_part part;
	uint64_t first_lbn, blocks; /* No blocks if it concerns no contents in particular. */
	char message[ERROR_MESSAGE_BYTES];
};

typedef void vdo_reporter(void *context, const struct vdo_finding *finding);

struct vdo_findings {
	vdo_reporter *report;
	void *context;
	uint64_t logical_blocks;
	bool map_is_damaged;
	struct vdo_finding last; /* It may still grow, if its message is not empty. */
};

void vdo_found(struct vdo_findings *findings, enum vdo_part part, uint64_t first_lbn,
	       uint64_t blocks, const char *format, ...) PRINTF_LIKE(5, 6);

/* A fault of a page, which concerns all the logical blocks below it. */
void vdo_found_page(struct vdo_findings *findings, enum vdo_part part,
		    const struct vdo_visit *visit, const char *fault);

/* Reports the last finding. */
void vdo_findings_flush(struct vdo_findings *findings);
