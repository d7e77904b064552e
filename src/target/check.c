/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/check.h"

#include <stdlib.h>

#include "block/adapt.h"
#include "block/blocking.h"
#include "block/pass.h"
#include "block/salvage.h"
#include "block/unreadable.h"

/* Reads the chunks that failed again, block by block. */
static int report_blocks(struct device *salvage, const struct unreadable *unreadable,
			 struct check *check, struct error *error)
{
	void *chunk = malloc(unreadable->chunk_bytes);
	int status = chunk ? 0 : error_no_memory(error);
	struct finding finding = {
		.part = "data",
		.message = "it does not match its tags, or was never written, or cannot be read"};
	const struct lost_range *losses;
	size_t count;

	for (uint64_t at = 0; status == 0 && at < salvage->size_bytes;
	     at += unreadable->chunk_bytes) {
		if (unreadable_overlaps(unreadable, at, 1))
			status = device_read(
				salvage, at, chunk,
				min_u64(unreadable->chunk_bytes, salvage->size_bytes - at), error);
	}
	free(chunk);
	losses = salvage_losses(salvage, &count);
	for (size_t i = 0; status == 0 && i < count; i++) {
		finding.offset_bytes = losses[i].offset_bytes;
		finding.length_bytes = losses[i].length_bytes;
		check_report(check, &finding);
	}
	return status;
}

int check_by_reading(struct device *device, const struct hooks *hooks, struct check *check,
		     struct error *error)
{
	struct unreadable unreadable;
	struct device *salvage;
	struct pass pass;
	int status;

	device = device_adapt(device, error);
	if (!device)
		return -1;
	pass_init(&pass, hooks, device->size_bytes);
	status = unreadable_find(device, &pass.options, &unreadable, error);
	if (status == 0) {
		salvage = salvage_open(device, error);
		status = salvage ? report_blocks(salvage, &unreadable, check, error) : -1;
		status = device_close_after(salvage, status, error);
		free(unreadable.failures);
	}
	return device_close_after(device, status, error);
}
