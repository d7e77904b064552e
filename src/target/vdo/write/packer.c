/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/write/packer.h"

#include <errno.h>
#include <stdlib.h>

#include "block/failure.h"
#include "target/vdo/format/fragment.h"
#include "target/vdo/write/ledger.h"

/* As many as the kernel chooses among. The other bins are for writes in flight. */
#define OPEN_BINS_MAX 16

int vdo_packer_init(struct vdo_ledger *ledger, struct error *error)
{
	for (unsigned i = 0; i < VDO_BINS; i++) {
		struct vdo_bin *bin = &ledger->packer.bins[i];

		bin->job.ledger = ledger;
		bin->request = malloc(ledger->disk->device->request_bytes);
		bin->bytes = aligned_alloc(VDO_BLOCK_BYTES, VDO_BLOCK_BYTES);
		if (!bin->request || !bin->bytes)
			return error_no_memory(error);
	}
	return 0;
}

void vdo_packer_release(struct vdo_packer *packer)
{
	for (unsigned i = 0; i < VDO_BINS; i++) {
		free(packer->bins[i].request);
		free(packer->bins[i].bytes);
	}
}

int vdo_packer_find(const struct vdo_packer *packer, uint64_t pbn)
{
	for (unsigned i = 0; i < VDO_BINS; i++)
		if (atomic_load_explicit(&packer->pbns[i], memory_order_acquire) == pbn)
			return (int)i;
	return -1;
}

bool vdo_packer_expand(const struct vdo_packer *packer, int bin, struct vdo_mapping mapping,
		       void *data)
{
	return vdo_is_fragment(mapping) &&
	       vdo_fragment_expand(packer->bins[bin].bytes,
				   (unsigned)mapping.state - VDO_FIRST_FRAGMENT, data);
}

static uint64_t pbn_of(const struct vdo_packer *packer, const struct vdo_bin *bin)
{
	return atomic_load_explicit(&packer->pbns[bin - packer->bins], memory_order_relaxed);
}

static void set_pbn(struct vdo_packer *packer, const struct vdo_bin *bin, uint64_t pbn)
{
	atomic_store_explicit(&packer->pbns[bin - packer->bins], pbn, memory_order_release);
}

static void bin_written(struct vdo_job *job)
{
	struct vdo_bin *bin = CONTAINER_OF(job, struct vdo_bin, job);
	struct vdo_ledger *ledger = job->ledger;
	struct error error;

	ledger->writing_bins--;
	ledger->packer.awaited_count -= bin->awaited;
	bin->awaited = false;
	if (job->status) {
		/* Its writes have completed, so it stays for reads to find. */
		request_error(bin->request, ledger->disk->device, &error);
		vdo_ledger_fail(ledger, job->status, error.message);
	} else {
		set_pbn(&ledger->packer, bin, 0);
		vdo_ledger_wake(ledger);
	}
}

static void close_bin(struct vdo_packer *packer, struct vdo_bin *bin)
{
	bin->open = false;
	packer->open_count--;
	bin->job.ledger->writing_bins++;
	vdo_job_write(&bin->job, bin->request, pbn_of(packer, bin), bin->bytes, bin_written);
}

/* The fullest open bin with that much room, and whose block can take those references, if any. */
static struct vdo_bin *best_fit(struct vdo_ledger *ledger, size_t length_bytes, unsigned references)
{
	struct vdo_packer *packer = &ledger->packer;
	struct vdo_bin *best = NULL;

	for (struct vdo_bin *bin = packer->bins; bin < packer->bins + VDO_BINS; bin++)
		if (bin->open && bin->free_bytes >= length_bytes &&
		    (!best || bin->free_bytes < best->free_bytes) &&
		    (!references ||
		     vdo_space_can_hold(&ledger->space, pbn_of(packer, bin), references)))
			best = bin;
	return best;
}

static int open_bin(struct vdo_ledger *ledger, unsigned references, struct vdo_bin **opened)
{
	struct vdo_packer *packer = &ledger->packer;
	int idle = vdo_packer_find(packer, 0);
	struct vdo_bin *bin;

	if (!ledger->space.free_blocks)
		return -ENOSPC;
	if (idle < 0)
		return -EAGAIN;
	if (packer->open_count == OPEN_BINS_MAX)
		close_bin(packer, best_fit(ledger, 0, 0));
	*opened = bin = &packer->bins[idle];
	set_pbn(packer, bin, vdo_space_allocate(&ledger->space));
	vdo_space_settle(&ledger->space, pbn_of(packer, bin), references);
	vdo_fragments_format(bin->bytes);
	bin->free_bytes = VDO_FRAGMENT_SPACE_BYTES;
	bin->open = true;
	packer->open_count++;
	return 0;
}

int vdo_packer_add(struct vdo_ledger *ledger, const void *fragment, size_t length_bytes,
		   unsigned references, struct vdo_mapping *mapping)
{
	struct vdo_packer *packer = &ledger->packer;
	struct vdo_bin *bin = best_fit(ledger, length_bytes, references);
	unsigned slot;
	int status = 0;

	if (bin)
		vdo_space_hold(&ledger->space, pbn_of(packer, bin), references);
	else
		status = open_bin(ledger, references, &bin);
	if (status)
		return status;
	slot = (unsigned)vdo_fragment_append(bin->bytes, fragment, length_bytes);
	bin->free_bytes -= length_bytes;
	*mapping = vdo_mapping_make(VDO_FIRST_FRAGMENT + slot, pbn_of(packer, bin));
	if (slot + 1 == VDO_FRAGMENTS_MAX)
		close_bin(packer, bin);
	return 0;
}

void vdo_packer_drain(struct vdo_packer *packer)
{
	for (struct vdo_bin *bin = packer->bins; bin < packer->bins + VDO_BINS; bin++) {
		if (!pbn_of(packer, bin))
			continue;
		bin->awaited = true;
		packer->awaited_count++;
		if (bin->open)
			close_bin(packer, bin);
	}
}
