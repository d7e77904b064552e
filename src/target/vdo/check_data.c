/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/check_data.h"

#include <stdlib.h>

#include "block/sweep.h"
#include "util/zeros.h"

/* What one job reads. A set of its blocks is a uint32_t. */
#define JOB_BLOCKS 32U

struct vdo_data_check {
	const struct vdo_disk *disk;
	const struct hooks *hooks;
	struct vdo_findings *findings;
	/* For each job of a slab, the blocks that failed. NULL if none of the slab's did. */
	uint32_t *failures[VDO_SLABS_MAX];
	bool has_failures;
};

struct slab_sweep {
	struct sweep sweep;
	const struct vdo_data_check *check;
	uint64_t pbn, blocks;
	const uint8_t *counts;
	uint32_t *failures;
};

struct vdo_data_check *vdo_data_check_create(const struct vdo_disk *disk, const struct hooks *hooks,
					     struct error *error)
{
	struct vdo_data_check *check = calloc(1, sizeof(*check));

	if (!check) {
		error_no_memory(error);
		return NULL;
	}
	check->disk = disk;
	check->hooks = hooks;
	return check;
}

void vdo_data_check_destroy(struct vdo_data_check *check)
{
	for (uint32_t slab = 0; slab < check->disk->super.slab_count; slab++)
		free(check->failures[slab]);
	free(check);
}

static uint32_t used_blocks(const struct slab_sweep *slab, const struct sweep_job *job)
{
	const uint64_t first = job->number * JOB_BLOCKS;
	uint32_t used = 0;

	for (unsigned i = 0; i < min_u64(JOB_BLOCKS, slab->blocks - first); i++)
		used |= (uint32_t)(slab->counts[first + i] != 0) << i;
	return used;
}

/* From the lowest of a set of blocks to the highest. An empty set ends the job. */
static struct sweep_transfer read_span(const struct slab_sweep *slab, const struct sweep_job *job,
				       uint32_t blocks)
{
	const struct vdo_disk *disk = slab->check->disk;
	unsigned first, end;

	if (!blocks)
		return (struct sweep_transfer){0};
	first = (unsigned)__builtin_ctz(blocks);
	end = JOB_BLOCKS - (unsigned)__builtin_clz(blocks);
	return (struct sweep_transfer){
		disk->device, REQUEST_READ,
		vdo_disk_offset(disk, slab->pbn + job->number * JOB_BLOCKS + first),
		(end - first) * VDO_BLOCK_BYTES, job->memory};
}

static uint32_t lowest_of(uint32_t blocks)
{
	return blocks & (~blocks + 1);
}

/* A job makes one read. If that fails, it tries each block that is in use by itself. */
static struct sweep_transfer take_step(const struct sweep *sweep, const struct sweep_job *job)
{
	const struct slab_sweep *slab = CONTAINER_OF(sweep, struct slab_sweep, sweep);
	uint32_t *untried = (void *)(job->memory + sweep->job_bytes);

	if (!job->last)
		return read_span(slab, job, used_blocks(slab, job));
	if (job->moved_bytes == job->last->length_bytes) {
		*untried = job->failed ? used_blocks(slab, job) : 0;
	} else {
		if (job->failed)
			slab->failures[job->number] |= lowest_of(*untried);
		*untried &= *untried - 1;
	}
	return read_span(slab, job, lowest_of(*untried));
}

/* Progress is the place among the slabs, so it jumps over those that are empty. */
static bool show_progress(void *context, uint64_t done_bytes)
{
	const struct slab_sweep *slab = context;
	const struct vdo_super *super = &slab->check->disk->super;
	const struct hooks *hooks = slab->check->hooks;

	return !hooks->progress ||
	       hooks->progress(hooks->context,
			       (slab->pbn - super->slabs_pbn) * VDO_BLOCK_BYTES + done_bytes,
			       super->slab_count * super->slab.blocks * VDO_BLOCK_BYTES);
}

int vdo_data_check_read(struct vdo_data_check *check, uint32_t number, const uint8_t *counts,
			struct error *error)
{
	const struct vdo_disk *disk = check->disk;
	const uint64_t pbn = vdo_slab_pbn(&disk->super, number);
	/* What lies past the end of a truncated image is a finding already. */
	const uint64_t end_pbn = min_u64(pbn + disk->super.slab.data_blocks,
					 vdo_disk_pbn(disk, disk->device->size_bytes));
	struct slab_sweep slab = {.check = check, .pbn = pbn, .counts = counts};
	int status;

	if (end_pbn <= pbn)
		return 0;
	slab.blocks = end_pbn - pbn;
	slab.sweep = (struct sweep){
		.devices = {disk->device},
		.jobs = round_up(slab.blocks, JOB_BLOCKS) / JOB_BLOCKS,
		.job_bytes = JOB_BLOCKS * VDO_BLOCK_BYTES,
		.total_bytes = slab.blocks * VDO_BLOCK_BYTES,
		.memory_bytes = JOB_BLOCKS * VDO_BLOCK_BYTES + sizeof(uint32_t),
		.tolerant = true,
		.step = take_step,
	};
	slab.failures = calloc(slab.sweep.jobs, sizeof(*slab.failures));
	if (!slab.failures)
		return error_no_memory(error);
	status = sweep_run(&slab.sweep,
			   &(struct copy_options){.progress = show_progress, .context = &slab},
			   error);
	if (is_all_zeros((const uint8_t *)slab.failures,
			 slab.sweep.jobs * sizeof(*slab.failures))) {
		free(slab.failures);
	} else {
		check->failures[number] = slab.failures;
		check->has_failures = true;
	}
	return status;
}

static bool has_failed(const struct vdo_data_check *check, uint64_t pbn)
{
	const struct vdo_super *super = &check->disk->super;
	const uint32_t *failures;
	uint64_t block;

	if (!vdo_is_data_block(super, pbn) || !vdo_disk_holds(check->disk, pbn, 1))
		return false;
	failures = check->failures[vdo_slab_of(super, pbn)];
	block = (pbn - super->slabs_pbn) % super->slab.blocks;
	return failures && failures[block / JOB_BLOCKS] >> block % JOB_BLOCKS & 1;
}

static int report_leaf(void *context, const struct vdo_visit *visit, struct error *error)
{
	const struct vdo_data_check *check = context;

	if (visit->height || visit->kind != VDO_VISIT_SOUND)
		return 0;
	for (unsigned slot = 0; slot < vdo_leaf_slots(&check->disk->super, visit->first_leaf);
	     slot++) {
		struct vdo_mapping mapping = vdo_page_get(visit->page, slot);

		if (mapping.state == VDO_WHOLE && has_failed(check, mapping.pbn))
			vdo_found(check->findings, VDO_PART_DATA,
				  visit->first_leaf * VDO_PAGE_SLOTS + slot, 1,
				  "the data is unreadable");
	}
	return 0;
}

int vdo_data_check_report(struct vdo_data_check *check, const struct vdo_replay *replay,
			  struct vdo_findings *findings, struct error *error)
{
	check->findings = findings;
	return check->has_failures ? vdo_walk(check->disk, replay, report_leaf, check, error) : 0;
}
