/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Seen as a table with one row for each position of a message, what FEC covers is stored row by
 * row, and each column is a message. A job takes a strip of columns, so that it reads long pieces.
 */
#include "target/verity/parity.h"

#include <stdlib.h>
#include <string.h>

#include "block/sweep.h"
#include "crypto/reed_solomon.h"

/* A strip's parity stays in the CPU's cache. */
#define STRIP_PARITY_BYTES (256 * KIB)
#define STRIP_MAX_BYTES (64 * KIB)

struct difference {
	uint32_t start_bytes, end_bytes; /* In a strip's parity. */
};

struct parity_sweep {
	struct sweep sweep;
	const struct verity_image *image;
	uint64_t row_bytes, strip_bytes;
	struct difference *differences; /* One for each job, if comparing. */
};

static void interleave(uint8_t *parity, const uint8_t *planes, unsigned roots, size_t width_bytes)
{
	for (unsigned root = 0; root < roots; root++)
		for (size_t i = 0; i < width_bytes; i++)
			parity[i * roots + root] = planes[root * width_bytes + i];
}

static struct difference compare(const uint8_t *a, const uint8_t *b, uint32_t length_bytes)
{
	struct difference difference = {0, length_bytes};

	if (!memcmp(a, b, length_bytes))
		return (struct difference){0};
	while (a[difference.start_bytes] == b[difference.start_bytes])
		difference.start_bytes++;
	while (a[difference.end_bytes - 1] == b[difference.end_bytes - 1])
		difference.end_bytes--;
	return difference;
}

static struct sweep_transfer step(const struct sweep *sweep, const struct sweep_job *job)
{
	const struct parity_sweep *pass = CONTAINER_OF(sweep, struct parity_sweep, sweep);
	const struct verity_fec *fec = &pass->image->fec;
	const uint64_t column = job->number * pass->strip_bytes, moved = job->moved_bytes;
	const uint64_t width = min_u64(pass->strip_bytes, pass->row_bytes - column);
	const uint64_t rest = fec->covered_bytes - column;
	const uint64_t input_bytes =
		rest / pass->row_bytes * width + min_u64(rest % pass->row_bytes, width);
	const uint32_t parity_bytes = (uint32_t)(width * fec->roots);
	uint8_t *row = job->memory, *planes = row + pass->strip_bytes,
		*parity = planes + parity_bytes;

	if (moved > input_bytes) {
		if (pass->differences)
			pass->differences[job->number] = compare(parity, planes, parity_bytes);
		return (struct sweep_transfer){0};
	}
	if (moved == 0) {
		memset(planes, 0, parity_bytes);
	} else if (moved % width == 0 || moved == input_bytes) {
		size_t filled = (moved - 1) % width + 1;

		memset(row + filled, 0, width - filled);
		reed_solomon_add_parity(pass->image->code, planes, (unsigned)((moved - 1) / width),
					row, width);
	}
	if (moved < input_bytes) {
		struct verity_place place = verity_fec_place(
			pass->image, moved / width * pass->row_bytes + column + moved % width);

		return (struct sweep_transfer){place.device, REQUEST_READ, place.offset_bytes,
					       min_u64(place.left_bytes, width - moved % width),
					       row + moved % width};
	}
	interleave(parity, planes, fec->roots, width);
	return (struct sweep_transfer){fec->device,
				       pass->differences ? REQUEST_READ : REQUEST_WRITE,
				       fec->offset_bytes + column * fec->roots, parity_bytes,
				       pass->differences ? planes : parity};
}

static struct parity_sweep plan(const struct verity_image *image)
{
	const unsigned roots = image->fec.roots;
	struct parity_sweep pass = {
		.image = image,
		.row_bytes = image->fec.rounds * image->geometry.parameters.data_block_bytes,
		.strip_bytes =
			min_u64(STRIP_MAX_BYTES, round_down(STRIP_PARITY_BYTES / roots, 4 * KIB)),
	};

	pass.sweep = (struct sweep){
		.devices = {image->data, image->hash, image->fec.device},
		.jobs = (pass.row_bytes - 1) / pass.strip_bytes + 1,
		.job_bytes = pass.strip_bytes * (RS_SYMBOLS - roots),
		.memory_bytes = pass.strip_bytes * (1 + 2 * roots),
		.step = step,
	};
	return pass;
}

int verity_write_parity(const struct verity_image *image, const struct copy_options *options,
			struct error *error)
{
	const struct parity_sweep pass = plan(image);

	return sweep_run(&pass.sweep, options, error);
}

int verity_compare_parity(const struct verity_image *image, const struct copy_options *options,
			  void (*differs)(void *context, uint64_t offset_bytes,
					  uint64_t length_bytes),
			  void *context, struct error *error)
{
	struct parity_sweep pass = plan(image);
	int status;

	pass.differences = calloc(pass.sweep.jobs, sizeof(*pass.differences));
	if (!pass.differences)
		return error_no_memory(error);
	status = sweep_run(&pass.sweep, options, error);
	for (uint64_t job = 0; !status && job < pass.sweep.jobs; job++) {
		struct difference difference = pass.differences[job];

		if (difference.end_bytes)
			differs(context,
				image->fec.offset_bytes +
					job * pass.strip_bytes * image->fec.roots +
					difference.start_bytes,
				difference.end_bytes - difference.start_bytes);
	}
	free(pass.differences);
	return status;
}
