/* SPDX-License-Identifier: GPL-2.0-or-later */
/* One sweep for each level: it reads the level below from its device, so nothing accumulates. */
#include "target/verity/build.h"

#include <stdlib.h>
#include <string.h>

#include "block/blocking.h"
#include "block/sweep.h"

#define JOB_MIN_BYTES MIB

/* A job reads the children of whole hash blocks, a chunk at a time, then writes those blocks. */
struct level_sweep {
	struct sweep sweep;
	const struct verity_image *image;
	unsigned level; /* Of the children. */
	size_t chunk_bytes;
};

static void hash_chunk(const struct level_sweep *pass, const struct sweep_job *job,
		       uint8_t *parents)
{
	const struct verity_geometry *geometry = &pass->image->geometry;
	const size_t block_bytes = verity_block_bytes(geometry, pass->level);
	const uint64_t end = job->moved_bytes / block_bytes;
	/* Counted from the job's start. */
	struct verity_block child = {
		pass->level, round_down(job->moved_bytes - 1, pass->chunk_bytes) / block_bytes};

	for (const uint8_t *blocks = job->memory; child.index < end;) {
		uint64_t count = min_u64(end - child.index, verity_siblings_left(geometry, child));
		uint8_t *parent = parents + verity_parent(geometry, child).index *
						    geometry->parameters.hash_block_bytes;

		verity_hash_blocks(pass->image, job->worker, pass->level, blocks, count,
				   parent + verity_slot_offset(geometry, child));
		child.index += count;
		blocks += count * block_bytes;
	}
}

static struct sweep_transfer step(const struct sweep *sweep, const struct sweep_job *job)
{
	const struct level_sweep *pass = CONTAINER_OF(sweep, struct level_sweep, sweep);
	const struct verity_geometry *geometry = &pass->image->geometry;
	const size_t block_bytes = verity_block_bytes(geometry, pass->level);
	const struct verity_block first = {pass->level,
					   job->number * sweep->job_bytes / block_bytes};
	const uint64_t children = min_u64(sweep->job_bytes / block_bytes,
					  geometry->level_blocks[pass->level] - first.index);
	const uint64_t input_bytes = children * block_bytes;
	const uint64_t output_bytes = (((children - 1) >> geometry->fanout_bits) + 1) *
				      geometry->parameters.hash_block_bytes;
	uint8_t *parents = job->memory + pass->chunk_bytes;

	if (job->moved_bytes > input_bytes)
		return (struct sweep_transfer){0};
	if (job->moved_bytes == 0)
		memset(parents, 0, output_bytes);
	else
		hash_chunk(pass, job, parents);
	if (job->moved_bytes == input_bytes)
		return (struct sweep_transfer){
			pass->image->hash, REQUEST_WRITE,
			verity_block_offset(geometry, verity_parent(geometry, first)), output_bytes,
			parents};
	return (struct sweep_transfer){sweep->devices[0], REQUEST_READ,
				       verity_block_offset(geometry, first) + job->moved_bytes,
				       min_u64(pass->chunk_bytes, input_bytes - job->moved_bytes),
				       job->memory};
}

static int hash_level(const struct verity_image *image, unsigned level,
		      const struct copy_options *options, struct error *error)
{
	const struct verity_geometry *geometry = &image->geometry;
	const uint64_t block_bytes = verity_block_bytes(geometry, level);
	const uint64_t family_bytes = block_bytes << geometry->fanout_bits;
	const uint64_t job_bytes = max_u64(JOB_MIN_BYTES, family_bytes);
	struct level_sweep pass = {.image = image,
				   .level = level,
				   .chunk_bytes = max_u64(DEVICE_PIECE_BYTES, block_bytes)};

	pass.sweep = (struct sweep){
		.devices = {verity_device_of(image, level), image->hash},
		.jobs = (geometry->level_blocks[level] * block_bytes - 1) / job_bytes + 1,
		.job_bytes = job_bytes,
		.memory_bytes = pass.chunk_bytes +
				job_bytes / family_bytes * geometry->parameters.hash_block_bytes,
		.step = step,
	};
	return sweep_run(&pass.sweep, options, error);
}

int verity_build_tree(struct verity_image *image, const struct copy_options *options,
		      struct error *error)
{
	static const struct copy_options unreported;
	const struct verity_geometry *geometry = &image->geometry;
	const struct verity_block top = {geometry->top, 0};
	const size_t top_bytes = verity_block_bytes(geometry, top.level);
	uint8_t *contents;
	int status;

	for (unsigned level = 0; level < top.level; level++)
		if (hash_level(image, level, level ? &unreported : options, error))
			return -1;
	contents = malloc(top_bytes);
	if (!contents)
		return error_no_memory(error);
	status = device_read(verity_device_of(image, top.level), verity_block_offset(geometry, top),
			     contents, top_bytes, error);
	if (!status)
		verity_hash_blocks(image, verity_blocking_user(image), top.level, contents, 1,
				   image->root);
	free(contents);
	return status;
}
