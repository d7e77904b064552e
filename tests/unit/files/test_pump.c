/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The pump, fed by a reader that makes up extents of every kind, against a model of each file. */
#include "unit.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../block/memory_device.h"
#include "files/files.h"
#include "files/metadata.h"
#include "files/pump.h"

#define DEVICE_BYTES (4 * MIB)
#define MIRROR_BYTES (DEVICE_BYTES / 2)
#define FILES 60
#define EXTENTS_MAX 90
#define BAD_BLOCK_BYTES 4096

struct file {
	struct transfer transfer;
	struct inode inode;
	struct file_extent extents[EXTENTS_MAX];
	uint8_t *expected, *got;
	unsigned count;
	bool is_damaged;
};

static struct file files[FILES];
static struct memory_device *memory;
static unsigned finished;
static const uint8_t note = 0x5a;

static uint8_t decoded_byte(const uint8_t *stored, size_t stored_bytes, size_t at)
{
	return (uint8_t)(stored[at % stored_bytes] ^ note ^ at / stored_bytes);
}

static int decode(const struct decoding *decoding, struct error *error)
{
	if (decoding->note_bytes != 1 || *(const uint8_t *)decoding->note != note)
		abort();
	for (size_t at = 0; at < decoding->decoded_bytes; at++)
		decoding->decoded[at] = decoded_byte(decoding->stored, decoding->stored_bytes, at);
	return 0;
}

static int map(struct file_system *fs, const struct inode *inode, struct extent_sink *sink,
	       struct error *error)
{
	const struct file *file = &files[inode->id.number];
	int status = 0;

	for (unsigned i = 0; !status && i < file->count; i++)
		status = sink->take(sink, &file->extents[i], error);
	return status;
}

/* Mostly small, and now and then more than a batch holds. */
static uint32_t random_length(uint64_t *seed)
{
	const uint64_t kind = next_random(seed) % 100;

	return 1 + (uint32_t)(next_random(seed) % (kind < 2 ? 700000 : kind < 15 ? 70000 : 5000));
}

static struct file_extent random_extent(uint64_t *seed, const struct file_extent *previous)
{
	static uint64_t place;
	struct file_extent extent = {.kind = next_random(seed) % FILE_EXTENT_LOST,
				     .length_bytes = random_length(seed)};
	uint32_t result_bytes;

	if (place > MIB || next_random(seed) % 4 == 0)
		place = next_random(seed) % MIB;
	extent.device_offset_bytes = place;
	place += extent.length_bytes;
	if (extent.kind == FILE_EXTENT_INLINE ||
	    (extent.kind == FILE_EXTENT_CODED && next_random(seed) % 8 == 0))
		extent.bytes = memory->bytes + extent.device_offset_bytes;
	if (extent.kind != FILE_EXTENT_CODED)
		return extent;
	extent.stored_bytes = (uint32_t)extent.length_bytes;
	extent.decoded_bytes = next_random(seed) % 3 ? random_length(seed) : 0;
	extent.decode = decode;
	extent.note = &note;
	extent.note_bytes = 1;
	extent.mirror_offset_bytes = MIRROR_BYTES + extent.device_offset_bytes;
	if (previous && previous->kind == FILE_EXTENT_CODED && next_random(seed) % 2)
		extent = *previous;
	result_bytes = extent.decoded_bytes ? extent.decoded_bytes : extent.stored_bytes;
	extent.skip_bytes =
		next_random(seed) % 2 ? (uint32_t)(next_random(seed) % result_bytes) : 0;
	extent.length_bytes = result_bytes - extent.skip_bytes;
	return extent;
}

/* A coded extent survives the bad block, by its mirror. */
static void expect(struct file *file, const struct file_extent *extent)
{
	const uint8_t *stored = memory->bytes + extent->device_offset_bytes;

	for (size_t at = 0; extent->kind != FILE_EXTENT_HOLE && at < extent->length_bytes; at++) {
		if (extent->kind == FILE_EXTENT_PLAIN &&
		    (extent->device_offset_bytes + at) / BAD_BLOCK_BYTES ==
			    memory->bad_offset_bytes / BAD_BLOCK_BYTES)
			file->is_damaged = true;
		else
			file->expected[extent->offset_bytes + at] =
				extent->decoded_bytes ? decoded_byte(stored, extent->stored_bytes,
								     extent->skip_bytes + at)
						      : stored[extent->skip_bytes + at];
	}
}

static void make_file(struct file *file, uint64_t *seed)
{
	*file = (struct file){.inode.id.number = (uint64_t)(file - files)};
	file->count = (unsigned)(next_random(seed) % (next_random(seed) % 4 ? 4 : EXTENTS_MAX));
	for (unsigned i = 0; i < file->count; i++) {
		file->extents[i] = random_extent(seed, i ? &file->extents[i - 1] : NULL);
		file->extents[i].offset_bytes = file->inode.size_bytes;
		file->inode.size_bytes += file->extents[i].length_bytes;
	}
	file->expected = calloc(1, file->inode.size_bytes + 1);
	file->got = calloc(1, file->inode.size_bytes + 1);
	for (unsigned i = 0; i < file->count; i++)
		expect(file, &file->extents[i]);
}

static int take(struct transfer *transfer, uint64_t offset_bytes, const void *data,
		size_t length_bytes, struct error *error)
{
	assert_ptr_equal(transfer, &files[finished].transfer);
	memcpy(files[finished].got + offset_bytes, data, length_bytes);
	return 0;
}

static int finish(struct transfer *transfer, struct error *error)
{
	const struct file *file = &files[finished++];

	assert_ptr_equal(transfer, &file->transfer);
	if (transfer->fd >= 0) {
		assert_true(pread(transfer->fd, file->got, file->inode.size_bytes, 0) >= 0);
		close(transfer->fd);
	}
	assert_int_equal(transfer->damage.kind != ERROR_NONE, file->is_damaged);
	assert_memory_equal(file->got, file->expected, file->inode.size_bytes);
	return 0;
}

static void read_a_part(struct file_system *fs, const struct file *file, uint64_t *seed)
{
	const uint64_t start_bytes = next_random(seed) % file->inode.size_bytes;
	const uint64_t bytes = 1 + next_random(seed) % (file->inode.size_bytes - start_bytes);
	struct error error;

	assert_int_equal(files_read(fs, &file->inode, start_bytes, file->got, bytes, &error), 0);
	assert_memory_equal(file->got, file->expected + start_bytes, bytes);
}

static void pump_files(struct engine *engine, uint64_t seed, uint32_t block_bytes,
		       uint64_t bad_offset_bytes)
{
	static const struct file_system_type type = {.map = map};
	static const struct transfer_ops ops = {.take = take, .finish = finish};
	struct file_system fs = {.type = &type};
	struct error error;

	memory = memory_device_open(engine, DEVICE_BYTES, DEVICE_BYTES, block_bytes);
	memcpy(memory->bytes + MIRROR_BYTES, memory->bytes, MIRROR_BYTES);
	memory->bad_offset_bytes = bad_offset_bytes;
	fs.device = memory->adapted;
	fs.metadata = metadata_create(engine, &error);
	fs.pump = pump_create(&fs, &error);
	finished = 0;
	for (struct file *file = files; file < files + FILES; file++) {
		/* In runs, so that some batches have only files that workers write. */
		const int fd = (file - files) / 15 % 2 ? memfd_create("file", MFD_CLOEXEC) : -1;

		make_file(file, &seed);
		file->transfer = (struct transfer){.ops = &ops, .fd = fd, .salvages = true};
		assert_int_equal(
			pump_add(fs.pump, &file->transfer, &file->inode, 0, UINT64_MAX, &error), 0);
	}
	assert_int_equal(pump_drain(fs.pump, &error), 0);
	assert_int_equal(finished, FILES);
	for (struct file *file = files; file < files + FILES; file++) {
		if (file->count && !file->is_damaged)
			read_a_part(&fs, file, &seed);
		free(file->expected);
		free(file->got);
	}
	pump_destroy(fs.pump);
	metadata_destroy(fs.metadata);
	device_close(fs.device, &error);
}

static void every_kind_of_extent_arrives_in_its_place(void **state)
{
	pump_files(*state, 1, 512, UINT64_MAX);
	pump_files(*state, 2, 4096, UINT64_MAX);
}

/* Reads that were merged, or rounded out, must not spread it to their neighbours. */
static void a_bad_block_costs_only_its_own_bytes(void **state)
{
	pump_files(*state, 3, BAD_BLOCK_BYTES, MIB / 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_kind_of_extent_arrives_in_its_place),
		cmocka_unit_test(a_bad_block_costs_only_its_own_bytes),
	};

	return cmocka_run_group_tests(tests, engine_set_up, engine_tear_down);
}
