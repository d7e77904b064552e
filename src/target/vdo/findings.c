/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/findings.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

/* A page with more leaves below it than this gets one range that spans them all. */
#define LISTED_LEAVES_MAX 16

void vdo_findings_flush(struct vdo_findings *findings)
{
	if (findings->last.message[0])
		findings->report(findings->context, &findings->last);
	findings->last.message[0] = '\0';
}

void vdo_found(struct vdo_findings *findings, enum vdo_part part, uint64_t first_lbn,
	       uint64_t blocks, const char *format, ...)
{
	struct vdo_finding finding = {.part = part, .first_lbn = first_lbn, .blocks = blocks};
	struct vdo_finding *last = &findings->last;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(finding.message, sizeof(finding.message), format, arguments);
	va_end(arguments);
	findings->map_is_damaged |= part == VDO_PART_MAP;
	if (first_lbn == last->first_lbn + last->blocks &&
	    strcmp(finding.message, last->message) == 0) {
		last->blocks += blocks;
	} else {
		vdo_findings_flush(findings);
		*last = finding;
	}
}

void vdo_found_page(struct vdo_findings *findings, enum vdo_part part,
		    const struct vdo_visit *visit, const char *fault)
{
	const uint64_t stride = VDO_TREES * VDO_PAGE_SLOTS;
	uint64_t lbn = visit->first_leaf * VDO_PAGE_SLOTS;
	uint64_t end_lbn =
		min_u64(lbn + (vdo_page_leaves(visit->height) - 1) * stride + VDO_PAGE_SLOTS,
			findings->logical_blocks);

	if (lbn >= end_lbn)
		vdo_found(findings, part, 0, 0, "the map page at block %" PRIu64 " %s", visit->pbn,
			  fault);
	else if (end_lbn - lbn > LISTED_LEAVES_MAX * stride)
		vdo_found(findings, part, lbn, end_lbn - lbn,
			  "the map page at block %" PRIu64 " %s; of this range, it maps the first "
			  "%u blocks in every %" PRIu64,
			  visit->pbn, fault, VDO_PAGE_SLOTS, stride);
	else
		for (; lbn < end_lbn; lbn += stride)
			vdo_found(findings, part, lbn, min_u64(VDO_PAGE_SLOTS, end_lbn - lbn),
				  "the map page at block %" PRIu64 " %s", visit->pbn, fault);
}
