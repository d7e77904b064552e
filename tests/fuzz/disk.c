/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "disk.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "block/adapt.h"

#define DAMAGES_MAX 64

/* Each is a byte of kind, then two bytes each for a block, an offset and a length. */
enum damage {
	DAMAGE_ZERO = 1,
	DAMAGE_MISPLACE,
	DAMAGE_UNREADABLE,
	DAMAGE_TRUNCATE,
	DAMAGE_KINDS = 8 /* All the others overwrite. */
};

const uint8_t *fuzz_disk_peek(const struct fuzz_disk *disk, uint64_t block)
{
	assert(block < disk->blocks);
	return disk->table[block].bytes ? disk->table[block].bytes : disk->device.engine->zeros;
}

uint8_t *fuzz_disk_edit(struct fuzz_disk *disk, uint64_t block)
{
	const uint8_t *before = fuzz_disk_peek(disk, block);
	struct fuzz_block *entry = &disk->table[block];

	if (!entry->is_own) {
		entry->bytes = malloc(disk->device.block_bytes);
		assert(entry->bytes);
		memcpy(entry->bytes, before, disk->device.block_bytes);
		entry->is_own = true;
	}
	return entry->bytes;
}

bool fuzz_disk_differs(const struct fuzz_disk *disk, const struct fuzz_disk *original,
		       uint64_t block)
{
	const uint8_t *is = fuzz_disk_peek(disk, block), *was = fuzz_disk_peek(original, block);

	return disk->table[block].is_unreadable ||
	       block >= disk->device.size_bytes / disk->device.block_bytes ||
	       (is != was && memcmp(is, was, disk->device.block_bytes));
}

static void punch(struct fuzz_block *entry)
{
	if (entry->is_own)
		free(entry->bytes);
	*entry = (struct fuzz_block){0};
}

static int carry_out(struct fuzz_disk *disk, struct request *request, uint64_t done_bytes)
{
	const uint32_t block_bytes = disk->device.block_bytes;
	const uint64_t block = (request->offset_bytes + done_bytes) / block_bytes;
	struct fuzz_block *entry = &disk->table[block];

	if (request->op == REQUEST_READ) {
		if (entry->is_unreadable)
			return -EIO;
		memcpy((char *)request->data + done_bytes, fuzz_disk_peek(disk, block),
		       block_bytes);
	} else if (request->op == REQUEST_WRITE) {
		memcpy(fuzz_disk_edit(disk, block), (char *)request->data + done_bytes,
		       block_bytes);
		entry->is_unreadable = false;
	} else if (request->op != REQUEST_EXTENT) {
		punch(entry);
	} else if (!done_bytes) {
		request->extent = (struct extent){block_bytes, !entry->bytes, !entry->bytes, false};
	} else if (request->extent.length_bytes == done_bytes &&
		   request->extent.hole == !entry->bytes) {
		request->extent.length_bytes += block_bytes;
	}
	return 0;
}

static void disk_submit(struct device *device, struct request *request)
{
	struct fuzz_disk *disk = CONTAINER_OF(device, struct fuzz_disk, device);
	int status = 0;

	disk->changes += request_modifies(request);
	for (uint64_t done_bytes = 0; !status && done_bytes < request->length_bytes;
	     done_bytes += device->block_bytes)
		status = carry_out(disk, request, done_bytes);
	request_complete(request, status);
}

static int disk_close(struct device *device, struct error *error)
{
	return 0;
}

struct device *fuzz_disk_present(struct fuzz_disk *disk, bool read_only, bool discards)
{
	struct error error;

	device_close(disk->adapted, &error);
	disk->device.read_only = read_only;
	disk->device.discards = discards;
	disk->adapted = device_adapt(&disk->device, &error);
	assert(disk->adapted);
	return disk->adapted;
}

struct fuzz_disk *fuzz_disk_create(uint64_t blocks, uint32_t block_bytes)
{
	static const struct device_ops ops = {.submit = disk_submit, .close = disk_close};
	struct fuzz_disk *disk = calloc(1, sizeof(*disk));

	assert(disk);
	device_init(&disk->device, &ops, fuzz_engine(), "disk", 0);
	disk->device.size_bytes = blocks * block_bytes;
	disk->device.block_bytes = disk->device.natural_block_bytes = block_bytes;
	disk->device.cost_ns_per_kib = 100;
	disk->blocks = blocks;
	disk->table = calloc(blocks, sizeof(*disk->table));
	assert(disk->table);
	return disk;
}

struct fuzz_disk *fuzz_disk_copy(const struct fuzz_disk *original)
{
	struct fuzz_disk *disk = fuzz_disk_create(original->blocks, original->device.block_bytes);

	for (uint64_t block = 0; block < disk->blocks; block++)
		disk->table[block].bytes = original->table[block].bytes;
	return disk;
}

static void replace_with_frozen(void *argument)
{
	struct fuzz_disk **place = argument;
	struct fuzz_disk *disk = *place = fuzz_disk_copy(*place);

	for (uint64_t block = 0; block < disk->blocks; block++)
		if (disk->table[block].bytes)
			fuzz_disk_edit(disk, block);
}

struct fuzz_disk *fuzz_disk_freeze(struct fuzz_disk *original)
{
	engine_call(fuzz_engine(), 0, replace_with_frozen, &original);
	return original;
}

void fuzz_disk_destroy(struct fuzz_disk *disk)
{
	struct error error;

	device_close(disk->adapted, &error);
	for (uint64_t block = 0; block < disk->blocks; block++)
		punch(&disk->table[block]);
	free(disk->table);
	free(disk);
}

void fuzz_disk_damage(struct fuzz_disk *disk, struct fuzz_input *input)
{
	const uint32_t block_bytes = disk->device.block_bytes;
	uint64_t *stored = malloc(disk->blocks * sizeof(*stored));
	size_t count = 0;

	assert(stored);
	for (uint64_t block = 0; block < disk->blocks; block++)
		if (disk->table[block].bytes)
			stored[count++] = block;
	for (unsigned i = 0; count && input->bytes && i < DAMAGES_MAX; i++) {
		const uint64_t kind = fuzz_take_number(input, 1) % DAMAGE_KINDS;
		const uint64_t block = stored[fuzz_take_number(input, 2) % count];
		const uint64_t offset_bytes = fuzz_take_number(input, 2) % block_bytes;
		const uint64_t length = fuzz_take_number(input, 2);
		const uint64_t length_bytes = min_u64(length, block_bytes - offset_bytes);
		uint8_t *bytes = fuzz_disk_edit(disk, block);

		if (kind == DAMAGE_ZERO)
			memset(bytes + offset_bytes, 0, length_bytes);
		else if (kind == DAMAGE_MISPLACE)
			memmove(bytes, fuzz_disk_peek(disk, stored[length % count]), block_bytes);
		else if (kind == DAMAGE_UNREADABLE)
			disk->table[block].is_unreadable = disk->was_made_unreadable = true;
		else if (kind == DAMAGE_TRUNCATE)
			disk->device.size_bytes = block * block_bytes;
		else
			fuzz_take(input, bytes + offset_bytes, min_u64(length_bytes, input->bytes));
	}
	free(stored);
}

void fuzz_disk_put_damage(const struct fuzz_disk *disk, uint64_t block, uint32_t offset_bytes,
			  uint32_t length_bytes)
{
	uint64_t number = 0;

	assert(disk->table[block].bytes);
	for (uint64_t earlier = 0; earlier < block; earlier++)
		number += disk->table[earlier].bytes != NULL;
	fuzz_put_number(0, 1);
	fuzz_put_number(number, 2);
	fuzz_put_number(offset_bytes, 2);
	fuzz_put_number(length_bytes, 2);
	fuzz_put(fuzz_disk_peek(disk, block) + offset_bytes, length_bytes);
}
