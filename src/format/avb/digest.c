/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Its target has no row among the others, since device-mapper has none like it. */
#include "format/avb/digest.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "block/blocking.h"
#include "block/pass.h"
#include "crypto/block_hash.h"
#include "crypto/libgcrypt.h"
#include "store/file.h"
#include "target/check.h"
#include "util/zeros.h"

#define MISMATCH "the data does not match its hash in the vbmeta"

struct digest_line {
	const struct avb_descriptor *descriptor;
	int copy_fd; /* -1 until it is made. */
	bool is_hashed, matches;
};

static int refuse_copy(int code, struct error *error)
{
	return error_set_errno(error, code, "cannot copy the image to %s, to verify it",
			       file_temporary_folder());
}

/* Zeros stay holes. */
static int copy_and_hash(const struct line *line, const struct hooks *hooks, gcry_md_hd_t hash,
			 uint8_t *buffer, struct error *error)
{
	const struct digest_line *digest = line->parameters;
	struct device *device = line->inputs->device;
	struct pass pass;

	pass_init(&pass, hooks, line->size_bytes);
	if (ftruncate(digest->copy_fd, (off_t)line->size_bytes) < 0)
		return refuse_copy(errno, error);
	for (uint64_t at = 0; at < line->size_bytes; at += ENGINE_ZEROS_BYTES) {
		const size_t count = min_u64(ENGINE_ZEROS_BYTES, line->size_bytes - at);
		ssize_t written = (ssize_t)count;

		if (device_read(device, at, buffer, count, error) < 0 ||
		    copy_report(&pass.options, at + count, error) < 0)
			return -1;
		gcry_md_write(hash, buffer, count);
		if (!is_all_zeros(buffer, count))
			written = pwrite(digest->copy_fd, buffer, count, (off_t)at);
		if (written != (ssize_t)count)
			return refuse_copy(written < 0 ? errno : ENOSPC, error);
	}
	return 0;
}

static int verify(const struct line *line, const struct target_context *context,
		  struct error *error)
{
	struct digest_line *digest = line->parameters;
	const struct avb_descriptor *descriptor = digest->descriptor;
	gcry_md_hd_t hash;
	gcry_error_t code;
	uint8_t *buffer;
	int status;

	if (digest->is_hashed)
		return 0;
	if (digest->copy_fd < 0)
		digest->copy_fd = file_open_temporary(error);
	if (digest->copy_fd < 0)
		return -1;
	if (ftruncate(digest->copy_fd, 0) < 0)
		return refuse_copy(errno, error);
	code = gcry_md_open(&hash, block_hash_algorithm(descriptor->hash), 0);
	if (code)
		return libgcrypt_error(error, code, descriptor->hash);
	gcry_md_write(hash, descriptor->salt.at, descriptor->salt.length);
	buffer = malloc(ENGINE_ZEROS_BYTES);
	status = buffer ? copy_and_hash(line, context->hooks, hash, buffer, error)
			: error_no_memory(error);
	digest->is_hashed = status == 0;
	digest->matches = status == 0 && memcmp(gcry_md_read(hash, 0), descriptor->digest.at,
						descriptor->digest.length) == 0;
	free(buffer);
	gcry_md_close(hash);
	return status;
}

static struct device *digest_open(const struct line *line, const struct target_context *context,
				  struct error *error)
{
	const struct digest_line *digest = line->parameters;
	const char *name = line->inputs->device->name;

	if (verify(line, context, error) < 0)
		return NULL;
	if (digest->matches)
		return file_store_on(context->engine, digest->copy_fd, name,
				     &(struct file_store_options){.read_only = true}, error);
	error_format(error, ERROR_DAMAGED,
		     "%s: " MISMATCH "; a --stack without avb reads it unverified", name);
	return NULL;
}

static int digest_check(const struct line *line, const struct target_context *context,
			struct check *check, struct error *error)
{
	if (verify(line, context, error) < 0)
		return -1;
	if (!((struct digest_line *)line->parameters)->matches)
		check_report(check, &(struct finding){"data", MISMATCH, line->inputs->device,
						      .length_bytes = line->size_bytes});
	return 0;
}

static const struct target digest_target = {
	.name = "avb",
	.parameter_bytes = sizeof(struct digest_line),
	.read_only = true,
	.open = digest_open,
	.check = digest_check,
};

static void close_copy(void *parameters)
{
	const struct digest_line *digest = parameters;

	if (digest->copy_fd >= 0)
		close(digest->copy_fd);
}

struct node *avb_add_digest(struct graph *graph, struct node *input,
			    const struct avb_descriptor *descriptor, struct error *error)
{
	struct node *node;

	if (libgcrypt_start(error) < 0)
		return NULL;
	if (gcry_md_get_algo_dlen(block_hash_algorithm(descriptor->hash)) !=
		    descriptor->digest.length ||
	    !descriptor->image_bytes || descriptor->image_bytes > AVB_DIGEST_IMAGE_MAX_BYTES) {
		error_format(error, ERROR_UNSUPPORTED,
			     "one hash must be of a fixed size, and cover from 1 byte to %u GiB",
			     (unsigned)(AVB_DIGEST_IMAGE_MAX_BYTES / GIB));
		return NULL;
	}
	node = graph_add_line(graph, &digest_target, descriptor->image_bytes, 1, error);
	if (!node)
		return NULL;
	*node->line.inputs = (struct line_input){input, .length_bytes = descriptor->image_bytes};
	*(struct digest_line *)node->line.parameters =
		(struct digest_line){descriptor, .copy_fd = -1};
	return arena_adopt(&graph->arena, node->line.parameters, close_copy, error) ? node : NULL;
}
