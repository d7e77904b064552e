/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The data path of a crypt line that has tags, which the line below it keeps. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "target/check.h"
#include "target/crypt/crypt.h"
#include "work/memory/pool.h"

struct authenticated {
	struct device device;
	struct device *lower;
	struct sector_aead *aead; /* With a context for each worker. */
	struct work_pool *sealed;
	uint64_t offset_bytes;
	uint32_t tag_bytes;
};

static struct authenticated *authenticated_of(const struct request *request)
{
	return CONTAINER_OF(request->device, struct authenticated, device);
}

static size_t sealed_bytes(const struct authenticated *crypt, uint64_t length_bytes)
{
	return length_bytes + length_bytes / crypt->device.block_bytes * crypt->tag_bytes;
}

static void finish(struct request *request, int status)
{
	work_pool_give(authenticated_of(request)->sealed, request_state(request));
	request_complete(request, status);
}

static void transferred(struct request *lower)
{
	struct request *request = lower->owner;
	int status = lower->status;

	if (!status && request->op == REQUEST_READ)
		status = sector_aead_open(authenticated_of(request)->aead, request->worker,
					  request->offset_bytes / SECTOR_BYTES, request->data,
					  lower->data, request->length_bytes);
	finish(request, status);
}

static void transfer(struct work_task *task)
{
	struct work_pool_loan *loan = CONTAINER_OF(task, struct work_pool_loan, task);
	struct request *request = request_of_state(loan);
	const struct authenticated *crypt = authenticated_of(request);
	struct request *lower = request_clone(request, transferred);
	int status = 0;

	request_resumes(request);
	lower->flags |= REQUEST_TAGGED;
	lower->offset_bytes += crypt->offset_bytes;
	lower->data = loan->buffer;
	if (request->op == REQUEST_WRITE)
		status = sector_aead_seal(crypt->aead, request->worker,
					  request->offset_bytes / SECTOR_BYTES, loan->buffer,
					  request->data, request->length_bytes);
	if (status)
		finish(request, status);
	else
		device_submit_timed(crypt->lower, lower, request->stopwatch);
}

static void authenticated_submit(struct device *device, struct request *request)
{
	const struct authenticated *crypt = authenticated_of(request);
	struct work_pool_loan *loan = request_state(request);

	if (request->op == REQUEST_FLUSH) {
		device_forward(crypt->lower, request);
	} else if (request->op == REQUEST_READ || request->op == REQUEST_WRITE) {
		loan->task.run = transfer;
		if (work_pool_take(crypt->sealed, sealed_bytes(crypt, request->length_bytes), loan))
			transfer(&loan->task);
		else
			request_waits(request);
	} else {
		request->extent = (struct extent){.length_bytes = request->length_bytes};
		request_complete(request, request->op == REQUEST_ZERO ? -EOPNOTSUPP : 0);
	}
}

static int authenticated_close(struct device *device, struct error *error)
{
	struct authenticated *crypt = CONTAINER_OF(device, struct authenticated, device);

	sector_aead_free(crypt->aead);
	free(crypt);
	return 0;
}

static const struct device_ops authenticated_ops = {
	.kind = "crypt",
	.submit = authenticated_submit,
	.close = authenticated_close,
};

struct sector_aead_spec crypt_aead_spec(const struct line *line)
{
	const struct crypt_parameters *crypt = line->parameters;

	return (struct sector_aead_spec){crypt->cipher,		 line->key->length,
					 crypt->mac_key_bytes,	 crypt->tag_bytes,
					 line->sector_bytes,	 crypt->iv_offset_sectors,
					 crypt->iv_large_sectors};
}

struct device *crypt_open_authenticated(const struct line *line,
					const struct target_context *context, struct error *error)
{
	const struct sector_aead_spec spec = crypt_aead_spec(line);
	const struct line *below = line->inputs->line;
	struct device *lower = line->inputs->device;
	struct authenticated *crypt;

	if (!below || below->tag_bytes != spec.tag_bytes ||
	    below->sector_bytes != spec.sector_bytes ||
	    line->inputs->offset_bytes % spec.sector_bytes) {
		error_format(error, ERROR_USAGE,
			     "its device must be one integrity line, with no internal_hash, whose "
			     "tags have %" PRIu32 " bytes and whose blocks have %" PRIu32
			     ", and its offset whole blocks",
			     spec.tag_bytes, spec.sector_bytes);
		return NULL;
	}
	crypt = calloc(1, sizeof(*crypt));
	if (!crypt) {
		(void)error_no_memory(error);
		return NULL;
	}
	device_init_on(&crypt->device, &authenticated_ops, lower, sizeof(struct work_pool_loan));
	crypt->device.size_bytes = line->size_bytes;
	crypt->device.block_bytes = line->sector_bytes;
	crypt->lower = lower;
	crypt->offset_bytes = line->inputs->offset_bytes;
	crypt->tag_bytes = spec.tag_bytes;
	crypt->aead = sector_aead_new(&spec, line->key, lower->engine->options.threads, error);
	if (crypt->aead)
		crypt->sealed = engine_share_pool(lower->engine, crypt->device.request_bytes,
						  sealed_bytes(crypt, DEVICE_PIECE_BYTES), error);
	if (!crypt->sealed) {
		authenticated_close(&crypt->device, error);
		return NULL;
	}
	crypt->device.cost_ns_per_kib += sector_aead_cost_ns_per_kib(crypt->aead);
	return &crypt->device;
}

int crypt_check_authenticated(const struct line *line, const struct target_context *context,
			      struct check *check, struct error *error)
{
	return check_by_reading(crypt_open_authenticated(line, context, error), context->hooks,
				check, error);
}
