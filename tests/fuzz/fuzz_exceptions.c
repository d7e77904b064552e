/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A snapshot's store and a write cache. An input picks one, and damages it. */
#include <string.h>

#include "block/adapt.h"
#include "block/blocking.h"
#include "disk.h"
#include "target/snapshot/snapshot.h"
#include "target/writecache.h"
#include "util/bytes.h"

#define ORIGIN_SECTORS 64
#define STORE_SECTORS 48
#define ENTRY_BYTES 16
#define AREA_ENTRIES (SECTOR_BYTES / ENTRY_BYTES)
#define CACHE_BLOCKS 20
#define CACHE_ENTRIES_OFFSET 64

enum {
	SNAPSHOT,
	WRITECACHE,
	STORE_COUNT
};

static struct fuzz_disk *origin, *stores[STORE_COUNT];
static struct device *origin_device;

static void make_snapshot(struct fuzz_disk *store)
{
	put_le32(put_le32(put_le32(mempcpy(fuzz_disk_edit(store, 0), "SnAp", 4), 1), 1), 1);
	for (uint64_t i = 0; i < AREA_ENTRIES + 4; i++) {
		const uint64_t area = 1 + i / AREA_ENTRIES * (AREA_ENTRIES + 1);
		uint8_t *entry = fuzz_disk_edit(store, area) + i % AREA_ENTRIES * ENTRY_BYTES;

		put_le64(put_le64(entry, i < 8 ? i : ORIGIN_SECTORS - i),
			 area + 1 + i % AREA_ENTRIES);
	}
}

static void make_writecache(struct fuzz_disk *store)
{
	uint8_t *start = fuzz_disk_edit(store, 0);

	put_le32(put_le32(put_le32(start, 0x23489321), 1), SECTOR_BYTES);
	put_le64(put_le64(start + 16, CACHE_BLOCKS), CACHE_BLOCKS - 2);
	for (uint64_t i = 0; i < CACHE_BLOCKS; i++)
		put_le64(put_le64(start + CACHE_ENTRIES_OFFSET + i * ENTRY_BYTES, i * 5 % 12), i);
}

void fuzz_set_up(void)
{
	origin = fuzz_disk_create(ORIGIN_SECTORS, SECTOR_BYTES);
	for (uint64_t i = 0; i < ORIGIN_SECTORS; i++)
		memset(fuzz_disk_edit(origin, i), (int)i + 1, SECTOR_BYTES);
	origin_device = fuzz_disk_present(origin, true, false);
	for (unsigned i = 0; i < STORE_COUNT; i++)
		stores[i] = fuzz_disk_create(STORE_SECTORS, SECTOR_BYTES);
	make_snapshot(stores[SNAPSHOT]);
	make_writecache(stores[WRITECACHE]);
}

static void seed(unsigned store, uint64_t sector, uint32_t offset_bytes, uint32_t length_bytes)
{
	fuzz_put_number(store, 1);
	fuzz_disk_put_damage(stores[store], sector, offset_bytes, length_bytes);
	fuzz_end_seed();
}

void fuzz_make_seeds(void)
{
	seed(SNAPSHOT, 0, 0, 16);
	seed(SNAPSHOT, 1, 0, 4 * ENTRY_BYTES);
	seed(SNAPSHOT, AREA_ENTRIES + 2, 0, 6 * ENTRY_BYTES);
	seed(WRITECACHE, 0, 0, 32);
	seed(WRITECACHE, 0, CACHE_ENTRIES_OFFSET, 4 * ENTRY_BYTES);
}

static bool is_from(const struct fuzz_disk *disk, uint64_t sector, const uint8_t *data)
{
	return memcmp(fuzz_disk_peek(disk, sector), data, SECTOR_BYTES) == 0;
}

/* Each sector is the origin's at that place, or one of the store's. */
static void check_contents(struct device *device, const struct fuzz_disk *store)
{
	static uint8_t contents[ORIGIN_SECTORS][SECTOR_BYTES];
	struct error error = {0};

	assert(device->read_only && device->size_bytes == sizeof(contents));
	if (device_read(device, 0, contents, sizeof(contents), &error) < 0) {
		fuzz_check_error(&error);
		return;
	}
	for (uint64_t i = 0; i < ORIGIN_SECTORS; i++) {
		bool is_known = is_from(origin, i, contents[i]);

		for (uint64_t j = 1; !is_known && j < STORE_SECTORS; j++)
			is_known = is_from(store, j, contents[i]);
		assert(is_known);
	}
}

void fuzz_run(struct fuzz_input *input)
{
	const uint64_t kind = fuzz_take_number(input, 1) % STORE_COUNT;
	struct fuzz_disk *store = fuzz_disk_copy(stores[kind]);
	struct snapshot_parameters snapshot = {0};
	struct writecache_parameters writecache = {.block_bytes = SECTOR_BYTES};
	struct line_input inputs[2] = {{.device = origin_device}};
	const struct line line = {
		.target = kind == SNAPSHOT ? &snapshot_target : &writecache_target,
		.size_bytes = origin_device->size_bytes,
		.parameters = kind == SNAPSHOT ? (void *)&snapshot : &writecache,
		.inputs = inputs,
		.input_count = ARRAY_LENGTH(inputs),
	};
	struct error error = {0};
	struct device *device;

	fuzz_disk_damage(store, input);
	inputs[1].device = fuzz_disk_present(store, false, false);
	device = device_adapt(
		line.target->open(&line, &(struct target_context){.engine = fuzz_engine()}, &error),
		&error);
	if (device)
		check_contents(device, store);
	else
		fuzz_check_error(&error);
	fuzz_expect(device_close(device, &error), &error);
	assert(!store->changes);
	fuzz_disk_destroy(store);
}
