/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/check.h"

#include <stdlib.h>

#include "block/adapt.h"
#include "block/blocking.h"
#include "block/pass.h"
#include "block/salvage.h"
#include "block/unreadable.h"

/* Reading the chunks that failed through a salvaging view finds the blocks in them that do. */
static int read_again(struct device *salvage, const struct losses *chunks, struct error *error)
{
	const uint64_t chunk_bytes = unreadable_chunk_bytes(salvage);
	void *chunk = malloc(chunk_bytes);
	int status = chunk ? 0 : error_no_memory(error);

	for (size_t i = 0; status == 0 && i < chunks->count; i++) {
		const struct lost_range range = chunks->ranges[i];

		for (uint64_t at = 0; status == 0 && at < range.length_bytes; at += chunk_bytes)
			status = device_read(salvage, range.offset_bytes + at, chunk,
					     min_u64(chunk_bytes, range.length_bytes - at), error);
	}
	free(chunk);
	return status;
}

static int report_blocks(struct device *salvage, const struct losses *chunks, struct check *check,
			 struct error *error)
{
	const int status = read_again(salvage, chunks, error);
	struct finding finding = {
		.part = "data",
		.message = "it does not match its tags, or was never written, or cannot be read"};
	const struct lost_range *losses;
	size_t count;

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
	struct losses chunks = LOSSES_NONE;
	struct device *salvage;
	struct pass pass;
	int status;

	device = device_adapt(device, error);
	if (!device)
		return -1;
	pass_init(&pass, hooks, device->size_bytes);
	status = unreadable_find(device, &pass.options, &chunks, error);
	if (status == 0) {
		salvage = salvage_open(device, error);
		status = salvage ? report_blocks(salvage, &chunks, check, error) : -1;
		status = device_close_after(salvage, status, error);
	}
	losses_release(&chunks);
	return device_close_after(device, status, error);
}
