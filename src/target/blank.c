/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/blank.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static void zero_submit(struct device *device, struct request *request)
{
	if (request->op == REQUEST_READ)
		memset(request->data, 0, request->length_bytes);
	request->extent =
		(struct extent){.length_bytes = request->length_bytes, .hole = true, .zero = true};
	request_complete(request, 0);
}

static void error_submit(struct device *device, struct request *request)
{
	bool succeeds = request->op == REQUEST_FLUSH || request->op == REQUEST_EXTENT;

	request->extent = (struct extent){.length_bytes = request->length_bytes, .damaged = true};
	request_complete(request, succeeds ? 0 : -EIO);
}

static int blank_close(struct device *device, struct error *error)
{
	free(device);
	return 0;
}

static struct device *blank_open(struct engine *engine, const struct device_ops *ops,
				 const char *name, struct error *error)
{
	struct device *device = malloc(sizeof(*device));

	if (!device) {
		error_no_memory(error);
		return NULL;
	}
	device_init(device, ops, engine, name, 0);
	device->size_bytes = INT64_MAX;
	return device;
}

struct device *blank_open_zero(struct engine *engine, struct error *error)
{
	static const struct device_ops ops = {.submit = zero_submit, .close = blank_close};

	return blank_open(engine, &ops, "zero", error);
}

struct device *blank_open_error(struct engine *engine, struct error *error)
{
	static const struct device_ops ops = {.submit = error_submit, .close = blank_close};

	return blank_open(engine, &ops, "error", error);
}
