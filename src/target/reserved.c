/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/reserved.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "util/zeros.h"

static void reserved_submit(struct device *device, struct request *request)
{
	int status = 0;

	if (request->op == REQUEST_READ)
		memset(request->data, 0, request->length_bytes);
	else if (request->op == REQUEST_EXTENT)
		request->extent =
			(struct extent){request->length_bytes, .hole = true, .zero = true};
	else if (request->op == REQUEST_WRITE &&
		 !is_all_zeros(request->data, request->length_bytes))
		status = -EPERM;
	request_complete(request, status);
}

static int reserved_close(struct device *device, struct error *error)
{
	free(device);
	return 0;
}

static struct device *reserved_open(const struct line *line, const struct target_context *context,
				    struct error *error)
{
	static const struct device_ops ops = {
		.discards_to_zeros = true, .submit = reserved_submit, .close = reserved_close};
	struct device *device = malloc(sizeof(*device));

	if (!device) {
		(void)error_no_memory(error);
		return NULL;
	}
	device_init(device, &ops, context->engine, "zero", 0);
	device->size_bytes = line->size_bytes;
	return device;
}

const struct target reserved_target = {
	.name = "zero", .passes_flushes = true, .open = reserved_open};
