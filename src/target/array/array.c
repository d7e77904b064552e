/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <assert.h>
#include <stdlib.h>

#include "block/blocking.h"
#include "crypto/galois.h"
#include "target/array/internal.h"

#define LOCK_REGION_BYTES (32 * KIB)

static void array_submit(struct device *device, struct request *request)
{
	if (request->op == REQUEST_READ)
		array_read(request);
	else if (request->op == REQUEST_EXTENT)
		array_extent(request);
	else
		array_change(request);
}

int array_mark_clean(const struct array_spec *spec, struct intent *intent, struct error *error)
{
	for (unsigned i = 0; i < spec->shape.members; i++) {
		if (device_flush(spec->members[i].device, error) < 0)
			return -1;
	}
	return intent_withdraw(intent, error);
}

static int array_close(struct device *device, struct error *error)
{
	struct array *array = CONTAINER_OF(device, struct array, device);
	int status = 0;

	if (array->intent && intent_is_open(array->intent))
		status = array_mark_clean(&array->spec, array->intent, error);
	intent_destroy(array->intent);
	if (array->writes)
		range_lock_destroy(array->writes);
	free(array);
	return status;
}

static void take_on(struct array *array, const struct device *member)
{
	struct device *device = &array->device;

	device->natural_block_bytes =
		(uint32_t)max_u64(device->natural_block_bytes, member->natural_block_bytes);
	device->cost_ns_per_kib =
		(uint32_t)max_u64(device->cost_ns_per_kib, member->cost_ns_per_kib);
	device->read_only |= member->read_only;
	device->discards |= member->discards;
	array->carrier_bytes = max_u64(array->carrier_bytes, member->request_bytes);
}

static int prepare_writing(struct array *array, const struct line *line, struct error *error)
{
	const struct array_spec *spec = &array->spec;

	assert(spec->shape.level == 1 && !array->is_degraded);
	array->writes = range_lock_create(array->device.engine->scheduler, LOCK_REGION_BYTES);
	if (!array->writes)
		return error_no_memory(error);
	if (!spec->holder_count)
		return 0;
	array->intent = intent_create(spec->holders, spec->holder_count, line, error);
	return array->intent ? 0 : -1;
}

static int prepare_parity(struct array *array, struct error *error)
{
	struct device *device = &array->device;

	device->block_bytes = SECTOR_BYTES;
	device->natural_block_bytes = (uint32_t)max_u64(device->natural_block_bytes, SECTOR_BYTES);
	device->cost_ns_per_kib = (uint32_t)min_u64(UINT32_MAX, (uint64_t)device->cost_ns_per_kib
									<< array->is_degraded);
	array->columns = array->spec.shape.members - shape_parities(&array->spec.shape);
	array->field = galois_field();
	array->scratch =
		engine_share_pool(device->engine, device->request_bytes, SCRATCH_BYTES, error);
	return array->scratch ? 0 : -1;
}

struct device *array_open(const struct array_spec *spec, const struct line *line,
			  struct engine *engine, struct error *error)
{
	struct array *array = calloc(1, sizeof(*array));
	struct device *device;
	struct error ignored;

	if (!array) {
		(void)error_no_memory(error);
		return NULL;
	}
	device = &array->device;
	array->spec = *spec;
	array->member_bytes = shape_member_bytes(&spec->shape, spec->size_bytes);
	array->chunk_shift =
		spec->shape.level == 1 ? 63 : (unsigned)__builtin_ctzll(spec->shape.chunk_bytes);
	array->ops = (struct device_ops){
		.kind = spec->kind, .submit = array_submit, .close = array_close};
	device_init(device, &array->ops, engine, NULL, sizeof(struct array_state));
	device->size_bytes = spec->size_bytes;
	for (unsigned i = spec->shape.members; i-- > 0;) {
		const struct device *member = spec->members[i].device;

		array->is_degraded |= !member;
		if (member) {
			take_on(array, member);
			device->name = member->name;
		}
	}
	for (unsigned i = 0; i < spec->holder_count; i++)
		device->read_only |= line->inputs[spec->holders[i].input].device->read_only;
	device->request_bytes += (uint32_t)array->carrier_bytes;
	array->carrier_bytes = round_up(array->carrier_bytes, CACHE_LINE_BYTES);

	if (spec->unwritable && !device->read_only)
		engine_warn(engine, "the %s in %s is read-only: %s", spec->kind, device->name,
			    spec->unwritable);
	device->read_only |= spec->unwritable != NULL;
	if ((!device->read_only && prepare_writing(array, line, error) < 0) ||
	    (shape_parities(&spec->shape) && prepare_parity(array, error) < 0)) {
		array_close(device, &ignored);
		return NULL;
	}
	return device;
}
