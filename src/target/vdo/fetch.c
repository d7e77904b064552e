/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/fetch.h"

#include <errno.h>

#include "target/vdo/format/fragment.h"

static size_t request_bytes(const struct vdo_disk *disk)
{
	return round_up(disk->device->request_bytes, alignof(struct request));
}

struct work_pool *vdo_fetch_share_pool(const struct vdo_disk *disk, struct error *error)
{
	return engine_share_pool(disk->device->engine, vdo_disk_height(disk),
				 VDO_FETCH_BLOCKS * (VDO_BLOCK_BYTES + request_bytes(disk)), error);
}

/* Where a compressed block is in the list, or where it would go. Later ones are likelier. */
static unsigned packed_index(const struct vdo_fetch *fetch, uint64_t pbn)
{
	unsigned index = fetch->packed_count;

	while (index && fetch->packed_pbns[index - 1] >= pbn)
		index--;
	return index;
}

static void list_packed_block(struct vdo_fetch *fetch, uint64_t pbn)
{
	unsigned index = packed_index(fetch, pbn);
	uint64_t *place = &fetch->packed_pbns[index];

	if (index < fetch->packed_count && *place == pbn)
		return;
	memmove(place + 1, place, (fetch->packed_count++ - index) * sizeof(*place));
	*place = pbn;
}

static uint8_t *packed_block(const struct vdo_fetch *fetch, unsigned index)
{
	return (uint8_t *)fetch->loan.buffer + index * VDO_BLOCK_BYTES;
}

static int expand_fragments(struct vdo_fetch *fetch)
{
	int status = 0;

	for (unsigned i = 0; i < fetch->count; i++) {
		struct vdo_mapping mapping = fetch->mappings[i];

		if (!mapping.pbn)
			continue;
		if (vdo_is_fragment(mapping) &&
		    !vdo_fragment_expand(packed_block(fetch, packed_index(fetch, mapping.pbn)),
					 (unsigned)mapping.state - VDO_FIRST_FRAGMENT,
					 fetch->data + i * VDO_BLOCK_BYTES))
			status = -EBADMSG;
		else
			fetch->filled |= UINT32_C(1) << i;
	}
	return status;
}

static void read_done(struct request *request)
{
	struct vdo_fetch *fetch = request->owner;

	if (!fetch->status)
		fetch->status = request->status;
	if (--fetch->reads_left)
		return;
	if (!fetch->status)
		fetch->status = expand_fragments(fetch);
	if (fetch->loan.buffer)
		work_pool_give(fetch->pool, &fetch->loan);
	fetch->done(fetch);
}

static void submit_read(struct vdo_fetch *fetch, uint64_t pbn, unsigned blocks, uint8_t *data)
{
	struct request *request = fetch->request;

	if (fetch->reads_left)
		request = (void *)(packed_block(fetch, fetch->packed_count) +
				   (fetch->reads_left - 1) * request_bytes(fetch->disk));
	fetch->reads_left++;
	request->done = read_done;
	request->owner = fetch;
	vdo_disk_submit_read(fetch->disk, pbn, blocks, data, request);
}

/* How many whole blocks, from that mapping on, follow each other on the disk too. */
static unsigned whole_run(const struct vdo_fetch *fetch, unsigned first)
{
	uint64_t pbn = fetch->mappings[first].pbn;
	unsigned end = first;

	while (pbn && end < fetch->count && fetch->mappings[end].state == VDO_WHOLE &&
	       fetch->mappings[end].pbn == pbn + (end - first))
		end++;
	return end - first;
}

static unsigned packed_run(const struct vdo_fetch *fetch, unsigned first)
{
	unsigned end = first + 1;

	while (end < fetch->packed_count &&
	       fetch->packed_pbns[end] == fetch->packed_pbns[end - 1] + 1)
		end++;
	return end - first;
}

/* No read completes before this returns, since completions run later on this worker. */
static void submit_reads(struct work_task *task)
{
	struct vdo_fetch *fetch = CONTAINER_OF(task, struct vdo_fetch, loan.task);

	for (unsigned i = 0, blocks; i < fetch->count; i += blocks ? blocks : 1) {
		blocks = whole_run(fetch, i);
		if (blocks)
			submit_read(fetch, fetch->mappings[i].pbn, blocks,
				    fetch->data + i * VDO_BLOCK_BYTES);
	}
	for (unsigned i = 0, blocks; i < fetch->packed_count; i += blocks) {
		blocks = packed_run(fetch, i);
		submit_read(fetch, fetch->packed_pbns[i], blocks, packed_block(fetch, i));
	}
}

/* Fills in the zeros, lists the compressed blocks, and returns how many reads the rest takes. */
static unsigned plan(struct vdo_fetch *fetch)
{
	unsigned reads = 0;

	fetch->packed_count = 0;
	for (unsigned i = 0, blocks; i < fetch->count; i += blocks ? blocks : 1) {
		blocks = whole_run(fetch, i);
		if (blocks)
			reads++;
		else if (fetch->mappings[i].pbn)
			list_packed_block(fetch, fetch->mappings[i].pbn);
		else if (!vdo_mapping_equal(fetch->mappings[i], VDO_FETCH_SKIP))
			memset(fetch->data + i * VDO_BLOCK_BYTES, 0, VDO_BLOCK_BYTES);
	}
	for (unsigned i = 0; i < fetch->packed_count; i += packed_run(fetch, i))
		reads++;
	return reads;
}

void vdo_fetch_start(struct vdo_fetch *fetch)
{
	unsigned reads = plan(fetch);
	size_t loan_bytes;

	fetch->status = 0;
	fetch->filled = 0;
	fetch->reads_left = 0;
	fetch->loan = (struct work_pool_loan){.task.run = submit_reads};
	if (!reads) {
		fetch->done(fetch);
		return;
	}
	loan_bytes =
		fetch->packed_count * VDO_BLOCK_BYTES + (reads - 1) * request_bytes(fetch->disk);
	if (!loan_bytes || work_pool_take(fetch->pool, loan_bytes, &fetch->loan))
		submit_reads(&fetch->loan.task);
}
