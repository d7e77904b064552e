/* SPDX-License-Identifier: GPL-2.0-or-later */
/* dm-delay: holds each request for a time, and may send reads, writes and flushes apart. */
#include <inttypes.h>
#include <stdlib.h>

#include "target/fields.h"
#include "util/describe.h"
#include "work/loop.h"

/* The order of the line's inputs. A class that the line leaves out is like the one before it. */
enum delay_class {
	DELAY_READ,
	DELAY_WRITE,
	DELAY_FLUSH,
	DELAY_CLASSES
};

struct delay_parameters {
	uint64_t delay_ms[DELAY_CLASSES];
};

struct delay {
	struct device device;
	struct delay_route {
		struct device *lower;
		uint64_t offset_bytes, delay_ns;
	} routes[DELAY_CLASSES];
};

static unsigned input_of(const struct line *line, enum delay_class class)
{
	return (unsigned)min_u64(class, line->input_count - 1);
}

static const struct delay_route *route_of(const struct request *request)
{
	const struct delay_route *routes = ((const struct delay *)request->device)->routes;

	if (request->op == REQUEST_FLUSH)
		return &routes[DELAY_FLUSH];
	return &routes[request_modifies(request) ? DELAY_WRITE : DELAY_READ];
}

/* Linux flushes only the flush device. Here a flush always makes the writes durable too. */
static void flush_written(struct request *lower)
{
	struct request *request = lower->owner;
	struct device *written = ((struct delay *)request->device)->routes[DELAY_WRITE].lower;

	if (lower->status < 0 || written == route_of(request)->lower)
		request_pass_up(lower);
	else
		device_submit(written, request_clone(request, request_pass_up));
}

static void pass_down(struct request *request)
{
	const struct delay_route *route = route_of(request);
	const bool is_flush = request->op == REQUEST_FLUSH;
	struct request *lower = request_clone(request, is_flush ? flush_written : request_pass_up);

	if (!is_flush)
		lower->offset_bytes += route->offset_bytes;
	device_submit_timed(route->lower, lower, request->stopwatch);
}

static void delay_expired(struct work_timer *timer)
{
	struct request *request = request_of_state(timer);

	request_resumes(request);
	pass_down(request);
}

static void delay_submit(struct device *device, struct request *request)
{
	const uint64_t delay_ns = route_of(request)->delay_ns;
	struct work_timer *timer = request_state(request);

	if (!delay_ns) {
		pass_down(request);
		return;
	}
	*timer = (struct work_timer){.expired = delay_expired};
	request_waits(request);
	work_timer_start(timer, work_now_ns(device->engine->scheduler) + delay_ns);
}

static int delay_close(struct device *device, struct error *error)
{
	free(device);
	return 0;
}

static const struct device_ops delay_ops = {
	.kind = "delay",
	.submit = delay_submit,
	.close = delay_close,
};

static struct device *delay_open(const struct line *line, const struct target_context *context,
				 struct error *error)
{
	const struct delay_parameters *parameters = line->parameters;
	struct delay *delay = calloc(1, sizeof(*delay));
	struct device *device;

	if (!delay) {
		error_no_memory(error);
		return NULL;
	}
	device = &delay->device;
	device_init_on(device, &delay_ops, line->inputs->device, sizeof(struct work_timer));
	for (enum delay_class class = 0; class < DELAY_CLASSES; class ++) {
		const unsigned i = input_of(line, class);
		struct device *lower = line->inputs[i].device;

		delay->routes[class] = (struct delay_route){lower, line->inputs[i].offset_bytes,
							    parameters->delay_ms[i] * NS_PER_MS};
		device->request_bytes = (uint32_t)max_u64(
			device->request_bytes, device->lower_offset_bytes + lower->request_bytes);
	}
	device->size_bytes = line->size_bytes;
	device->read_only = delay->routes[DELAY_WRITE].lower->read_only;
	device->discards = delay->routes[DELAY_WRITE].lower->discards;
	return device;
}

/* DEVICE OFFSET DELAY_MS, once, twice or three times */
static int delay_parse(struct fields *fields)
{
	struct line *line = fields->line;
	struct delay_parameters *parameters = line->parameters;

	if (fields->left != 3 && fields->left != 6 && fields->left != 9)
		return error_set(fields->error, ERROR_USAGE, "it takes 3, 6 or 9 arguments, not %u",
				 fields->left);
	if (fields_make_inputs(fields, fields->left / 3) < 0)
		return -1;
	for (unsigned i = 0; i < line->input_count; i++) {
		if (field_range(fields, &line->inputs[i], line->size_bytes) < 0 ||
		    field_number(fields, "delay", 0, UINT32_MAX, &parameters->delay_ms[i]) < 0)
			return -1;
	}
	return 0;
}

static void delay_print(const struct line *line, struct printer *printer)
{
	const struct delay_parameters *parameters = line->parameters;

	for (unsigned i = 0; i < line->input_count; i++) {
		print_range(printer, &line->inputs[i]);
		print_words(printer, "%" PRIu64, parameters->delay_ms[i]);
	}
}

static int delay_describe(const struct line *line, struct json_object *object, struct error *error)
{
	static const char *const names[] = {"read_delay_ms", "write_delay_ms", "flush_delay_ms"};
	const struct delay_parameters *parameters = line->parameters;

	for (enum delay_class class = 0; class < DELAY_CLASSES; class ++) {
		if (!describe_number(object, names[class],
				     parameters->delay_ms[input_of(line, class)]))
			return error_no_memory(error);
	}
	return 0;
}

const struct target delay_target = {
	.name = "delay",
	.parameter_bytes = sizeof(struct delay_parameters),
	.parse = delay_parse,
	.print = delay_print,
	.open = delay_open,
	.describe = delay_describe,
};
