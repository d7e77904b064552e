/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/crypt/crypt.h"

#include <errno.h>
#include <stdlib.h>

#include "crypto/sector_cipher.h"
#include "work/memory/pool.h"

/* Below this, decrypting is not worth offering to another worker, however many are waiting. */
#define QUEUE_MIN_COST_NS 4000

struct crypt {
	struct device device;
	struct device *lower;
	struct sector_cipher *cipher; /* With a context for each worker. */
	struct work_pool *ciphertexts;
	uint64_t offset_bytes;
	uint64_t iv_offset_sectors;
};

static struct crypt *crypt_of(const struct request *request)
{
	return CONTAINER_OF(request->device, struct crypt, device);
}

static uint64_t iv_sector_of(const struct request *request)
{
	return crypt_of(request)->iv_offset_sectors + request->offset_bytes / SECTOR_BYTES;
}

static void submit_lower(struct request *request, void *data, void (*done)(struct request *lower))
{
	const struct crypt *crypt = crypt_of(request);
	struct request *lower = request_clone(request, done);

	lower->offset_bytes += crypt->offset_bytes;
	lower->data = data;
	device_submit_timed(crypt->lower, lower, request->stopwatch);
}

static void decrypt(struct work_task *task)
{
	struct request *request = CONTAINER_OF(task, struct request, task);
	const struct crypt *crypt = crypt_of(request);

	request_resumes(request);
	sector_cipher_decrypt(crypt->cipher, work_self(crypt->device.engine->scheduler),
			      iv_sector_of(request), request->data, request->data,
			      request->length_bytes);
	request_complete(request, 0);
}

static void ciphertext_read(struct request *lower)
{
	struct request *request = lower->owner;
	uint32_t cost_ns = sector_cipher_cost_ns(crypt_of(request)->cipher, request->length_bytes);

	request->task.run = decrypt;
	request_waits(request);
	if (lower->status)
		request_complete(request, lower->status);
	else if (cost_ns < QUEUE_MIN_COST_NS)
		decrypt(&request->task);
	else
		work_continue(&request->task, cost_ns);
}

static void ciphertext_written(struct request *lower)
{
	struct request *request = lower->owner;

	work_pool_give(crypt_of(request)->ciphertexts, request_state(request));
	request_complete(request, lower->status);
}

static void encrypt_and_write(struct work_task *task)
{
	struct work_pool_loan *loan = CONTAINER_OF(task, struct work_pool_loan, task);
	struct request *request = request_of_state(loan);

	request_resumes(request);
	sector_cipher_encrypt(crypt_of(request)->cipher, request->worker, iv_sector_of(request),
			      loan->buffer, request->data, request->length_bytes);
	submit_lower(request, loan->buffer, ciphertext_written);
}

static void crypt_submit(struct device *device, struct request *request)
{
	const struct crypt *crypt = CONTAINER_OF(device, struct crypt, device);
	struct work_pool_loan *loan = request_state(request);

	switch (request->op) {
	case REQUEST_READ:
		submit_lower(request, request->data, ciphertext_read);
		break;
	case REQUEST_WRITE:
		loan->task.run = encrypt_and_write;
		if (work_pool_take(crypt->ciphertexts, request->length_bytes, loan))
			encrypt_and_write(&loan->task);
		else
			request_waits(request);
		break;
	case REQUEST_FLUSH:
		device_forward(crypt->lower, request);
		break;
	case REQUEST_DISCARD:
		if (device->discards)
			submit_lower(request, NULL, request_pass_up);
		else
			request_complete(request, 0);
		break;
	/* Zeros and holes below decrypt to noise: zeros must be written, and all of it is data. */
	case REQUEST_ZERO:
		request_complete(request, -EOPNOTSUPP);
		break;
	case REQUEST_EXTENT:
		request->extent = (struct extent){.length_bytes = request->length_bytes};
		request_complete(request, 0);
		break;
	}
}

static int crypt_close(struct device *device, struct error *error)
{
	struct crypt *crypt = CONTAINER_OF(device, struct crypt, device);

	sector_cipher_free(crypt->cipher);
	free(crypt);
	return 0;
}

static const struct device_ops crypt_ops = {
	.kind = "crypt",
	.submit = crypt_submit,
	.close = crypt_close,
};

struct device *crypt_open(const struct line *line, const struct target_context *context,
			  struct error *error)
{
	const struct crypt_parameters *parameters = line->parameters;
	struct device *lower = line->inputs->device;
	const struct sector_cipher_spec spec = {
		.name = parameters->cipher,
		.key = line->key,
		.sector_bytes = line->sector_bytes,
		.iv_large_sectors = parameters->iv_large_sectors,
		.contexts = lower->engine->options.threads,
	};
	struct crypt *crypt = calloc(1, sizeof(*crypt));

	if (!crypt) {
		error_no_memory(error);
		return NULL;
	}
	device_init_on(&crypt->device, &crypt_ops, lower, sizeof(struct work_pool_loan));
	crypt->device.size_bytes = line->size_bytes;
	crypt->device.block_bytes = line->sector_bytes;
	crypt->device.discards = lower->discards && parameters->allow_discards;
	crypt->lower = lower;
	crypt->offset_bytes = line->inputs->offset_bytes;
	crypt->iv_offset_sectors = parameters->iv_offset_sectors;

	crypt->cipher = sector_cipher_new(&spec, error);
	if (crypt->cipher)
		crypt->ciphertexts = engine_share_pool(lower->engine, crypt->device.request_bytes,
						       DEVICE_PIECE_BYTES, error);
	if (!crypt->ciphertexts) {
		crypt_close(&crypt->device, error);
		return NULL;
	}
	crypt->device.cost_ns_per_kib += sector_cipher_cost_ns(crypt->cipher, 64 * KIB) / 64;
	return &crypt->device;
}
