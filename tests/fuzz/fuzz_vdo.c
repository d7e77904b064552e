/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Small VDO volumes, which the input damages. Each is checked, and then used in one way. */
#include <stdlib.h>
#include <zlib.h>

#include "block/adapt.h"
#include "block/blocking.h"
#include "disk.h"
#include "target/vdo/check.h"
#include "target/vdo/format/slab.h"
#include "target/vdo/usage.h"
#include "target/vdo/write/recover.h"
#include "vdo/opened.h"

#define SLABS 2
#define ROW_BLOCKS (VDO_TREES * VDO_PAGE_SLOTS)
#define RUN_BLOCKS 8
#define EXTENTS_MAX 32
#define GEOMETRY_SIZE_OFFSET 20
#define SUPER_CHECKED_BYTES 434

enum sample {
	CLEAN,
	DIRTY,
	DIRTY_SLAB,
	TO_REBUILD,
	SAMPLES
};
enum use {
	READ,
	SALVAGE,
	MEASURE,
	WRITE,
	REPAIR,
	USES
};

/* Where the samples have data: in two trees, and in two leaves of the first. */
static const uint64_t runs[] = {0, VDO_PAGE_SLOTS - RUN_BLOCKS / 2, ROW_BLOCKS};

static struct fuzz_disk *samples[SAMPLES];
static struct vdo_disk headers;

/* What a volume holds in those runs. */
struct view {
	uint64_t size_bytes;
	bool is_read[ARRAY_LENGTH(runs)];
	uint8_t data[ARRAY_LENGTH(runs)][RUN_BLOCKS * VDO_BLOCK_BYTES];
};

/* What a check has found. */
struct verdict {
	unsigned parts; /* As bits. */
	uint64_t logical_blocks;
};

#define UNCHECKED (~0U)
#define REPAIRABLE (1U << VDO_PART_COUNTS | 1U << VDO_PART_SUMMARY)

static void note_finding(void *context, const struct vdo_finding *finding)
{
	struct verdict *verdict = context;

	assert(finding->message[0]);
	assert(!finding->blocks || finding->first_lbn + finding->blocks <= verdict->logical_blocks);
	verdict->parts |= 1U << finding->part;
}

/* Returns the parts with faults. */
static unsigned check(struct device *lower)
{
	struct verdict verdict = {0};
	struct error error = {0};
	struct vdo_disk disk;

	if (!vdo_disk_load(&disk, lower, &error)) {
		verdict.logical_blocks = disk.super.logical_blocks;
		if (!vdo_check(&disk, &(struct hooks){0}, note_finding, &verdict, &error))
			return verdict.parts;
	}
	fuzz_check_error(&error);
	return UNCHECKED;
}

static struct device *try_open(struct device *lower, const struct vdo_layer_options *options)
{
	struct error error = {0};
	struct device *device = device_adapt(vdo_layer_open(lower, options, &error), &error);

	if (!device)
		fuzz_check_error(&error);
	return device;
}

/* Values repeat, so that blocks are shared. */
static void fill_run(uint8_t *data, uint32_t first_value)
{
	for (uint32_t i = 0; i < RUN_BLOCKS; i++)
		fill_block(data + i * VDO_BLOCK_BYTES, first_value + i % (RUN_BLOCKS - 1));
}

static void write_samples(struct fuzz_disk *disk)
{
	struct device *device = try_open(disk->adapted, &(struct vdo_layer_options){0});
	uint8_t data[RUN_BLOCKS * VDO_BLOCK_BYTES];
	struct error error;

	assert(device);
	/* Enough changes for more than one block of the journal. */
	for (uint32_t i = 0; i < 36; i++) {
		fill_run(data, i % 5);
		fuzz_expect(device_write(device, runs[i % ARRAY_LENGTH(runs)] * VDO_BLOCK_BYTES,
					 data, sizeof(data), &error),
			    &error);
	}
	fuzz_expect(device_flush(device, &error), &error);
	samples[DIRTY] = fuzz_disk_freeze(disk);
	fuzz_expect(device_close(device, &error), &error);
	samples[CLEAN] = disk;
}

/* The kernel leaves slabs whose journals hold changes, even in a clean volume. */
static struct fuzz_disk *with_dirty_slab(struct fuzz_disk *clean)
{
	static const struct vdo_slab_entry entries[] = {
		{5, VDO_INCREMENT}, {600, VDO_INCREMENT}, {5, VDO_DECREMENT}, {600, VDO_DECREMENT}};
	const struct vdo_slab_journal_header header = {1, 1, 0, ARRAY_LENGTH(entries), false};
	const struct vdo_super *super = &headers.super;
	struct fuzz_disk *disk = fuzz_disk_freeze(clean);
	uint8_t *summary = fuzz_disk_edit(disk, super->partitions[VDO_PARTITION_SUMMARY].pbn);
	struct vdo_summary_entry entry = vdo_summary_get(summary, 1, SLABS - 1);

	assert(!entry.has_counts);
	entry.journal_offset = 2;
	entry.dirty = true;
	vdo_summary_set(summary, 1, SLABS - 1, entry);
	vdo_slab_journal_encode(
		super->nonce, &header, entries,
		fuzz_disk_edit(disk, vdo_slab_pbn(super, SLABS) - super->slab.journal_blocks + 1));
	return disk;
}

static struct fuzz_disk *with_state(struct fuzz_disk *original, enum vdo_state state)
{
	struct fuzz_disk *disk = fuzz_disk_freeze(original);
	uint8_t *block = fuzz_disk_edit(disk, headers.geometry.super_pbn);
	struct vdo_super super;
	struct error error;

	fuzz_expect(vdo_super_decode(block, &headers.geometry, &super, &error), &error);
	super.state = state;
	vdo_super_encode(&super, block);
	return disk;
}

void fuzz_set_up(void)
{
	const struct vdo_layout layout = small_layout(2 * ROW_BLOCKS, SLABS);
	struct fuzz_disk *disk = fuzz_disk_create(layout.physical_blocks, VDO_BLOCK_BYTES);
	struct error error;

	headers.device = fuzz_disk_present(disk, false, false);
	vdo_layout_plan(&layout, &headers);
	/* A corpus is of use only with the same nonce. */
	headers.geometry.nonce = headers.super.nonce = 0x1a31a;
	memset(headers.geometry.uuid, 1, sizeof(headers.geometry.uuid));
	fuzz_expect(vdo_layout_write(&headers, &error) || vdo_layout_publish(&headers, &error),
		    &error);
	write_samples(disk);
	samples[DIRTY_SLAB] = with_dirty_slab(disk);
	samples[TO_REBUILD] = with_state(samples[DIRTY], VDO_FORCE_REBUILD);
	for (unsigned i = 0; i < SAMPLES; i++)
		assert(!check(fuzz_disk_present(samples[i], true, false)));
}

/* Seeds hold the start of each block that is in use, since that is where its header is. */
void fuzz_make_seeds(void)
{
	const uint64_t summary_pbn = headers.super.partitions[VDO_PARTITION_SUMMARY].pbn;
	unsigned count = 0;

	for (unsigned sample = 0; sample < SAMPLES; sample++) {
		const struct fuzz_disk *disk = samples[sample];

		for (uint64_t pbn = 0; pbn <= summary_pbn; pbn++) {
			bool is_header = pbn <= headers.geometry.super_pbn;

			if (!disk->table[pbn].bytes ||
			    (sample && !fuzz_disk_differs(disk, samples[CLEAN], pbn)))
				continue;
			fuzz_put_number(sample, 1);
			fuzz_put_number(count++ % USES, 1);
			fuzz_disk_put_damage(disk, pbn, 0, is_header ? SUPER_CHECKED_BYTES : 80);
			if (pbn >= headers.super.partitions[VDO_PARTITION_JOURNAL].pbn)
				fuzz_disk_put_damage(disk, pbn, VDO_SECTOR_BYTES, 80);
			fuzz_end_seed();
		}
	}
}

static void mend_checksum(uint8_t *block, size_t checked_bytes)
{
	put_le32(block + checked_bytes, (uint32_t)crc32_z(UINT32_MAX, block, checked_bytes));
}

/* The sizes of a slab and of its journal are recorded twice, and no mutation would change both. */
static void mend_headers(struct fuzz_disk *disk)
{
	uint8_t *geometry = fuzz_disk_edit(disk, 0);
	uint8_t *super = fuzz_disk_edit(disk, headers.geometry.super_pbn);

	put_le64(super + 76, get_le64(super + 309));
	put_le64(super + 92, get_le64(super + 333));
	mend_checksum(geometry, (uint8_t)(geometry[GEOMETRY_SIZE_OFFSET] - sizeof(uint32_t)));
	mend_checksum(super, SUPER_CHECKED_BYTES);
}

/* Headers that were accepted are accepted again once encoded, and then encode to the same. */
static void check_identity(struct device *lower)
{
	uint8_t first[VDO_BLOCK_BYTES], second[VDO_BLOCK_BYTES];
	struct vdo_disk disk, again;
	struct error error;

	if (vdo_disk_load(&disk, lower, &error))
		return;
	vdo_geometry_encode(&disk.geometry, first);
	fuzz_expect(vdo_geometry_decode(first, &again.geometry, &error), &error);
	vdo_geometry_encode(&again.geometry, second);
	assert(!memcmp(first, second, sizeof(first)));
	vdo_super_encode(&disk.super, first);
	fuzz_expect(vdo_super_decode(first, &disk.geometry, &again.super, &error), &error);
	vdo_super_encode(&again.super, second);
	assert(!memcmp(first, second, sizeof(first)));
}

static void check_extents(struct device *device, const struct view *view)
{
	struct extent extent;
	struct error error;
	uint64_t at = 0;

	for (unsigned i = 0; i < EXTENTS_MAX && at < device->size_bytes; i++) {
		if (device_extent(device, at, device->size_bytes - at, &extent, &error))
			return;
		assert(extent.length_bytes && device_contains(device, at, extent.length_bytes));
		for (size_t run = 0; run < ARRAY_LENGTH(runs); run++) {
			uint64_t run_bytes = runs[run] * VDO_BLOCK_BYTES;
			uint64_t start = max_u64(at, run_bytes);
			uint64_t end = min_u64(at + extent.length_bytes,
					       run_bytes + sizeof(view->data[0]));

			if (start >= end || !view->is_read[run])
				continue;
			assert(!extent.damaged);
			assert(!extent.zero || !memcmp(view->data[run] + (start - run_bytes),
						       device->engine->zeros, end - start));
		}
		at += extent.length_bytes;
	}
}

static void look(struct device *device, bool is_sound, struct view *view)
{
	struct error error;

	view->size_bytes = device->size_bytes;
	for (size_t i = 0; i < ARRAY_LENGTH(runs); i++) {
		uint64_t at = runs[i] * VDO_BLOCK_BYTES;

		view->is_read[i] =
			!device_read(device, at, view->data[i], sizeof(view->data[i]), &error);
		assert(view->is_read[i] || !is_sound ||
		       !device_contains(device, at, sizeof(view->data[i])));
	}
}

static void expect_view(struct device *device, const struct view *expected)
{
	static struct view view;

	look(device, true, &view);
	assert(view.size_bytes == expected->size_bytes);
	for (size_t i = 0; i < ARRAY_LENGTH(runs); i++)
		assert(!view.is_read[i] ||
		       !memcmp(view.data[i], expected->data[i], sizeof(view.data[i])));
}

static void ignore_damage(void *context, const char *message)
{
}

/* Salvaging gets a writable disk, which it must leave alone. */
static void read_volume(struct fuzz_disk *disk, bool salvages, bool is_sound, struct view *view)
{
	const struct vdo_layer_options options = {.damaged = salvages ? ignore_damage : NULL};
	struct device *device = try_open(fuzz_disk_present(disk, !salvages, false), &options);
	struct error error;

	assert(device || !is_sound);
	if (!device)
		return;
	look(device, is_sound, view);
	check_extents(device, view);
	fuzz_expect(device_close(device, &error), &error);
}

static void measure(struct device *lower, bool is_sound)
{
	struct error error = {0};
	struct vdo_usage usage;
	struct vdo_disk disk;

	if (vdo_disk_load(&disk, lower, &error) || vdo_measure_usage(&disk, &usage, &error)) {
		assert(!is_sound);
		fuzz_check_error(&error);
	} else if (is_sound) {
		assert(usage.data_blocks + usage.map_pages <= vdo_data_blocks(&disk.super));
	}
}

static void expect_sound(struct fuzz_disk *disk, const struct view *view)
{
	struct device *lower = fuzz_disk_present(disk, true, false);
	struct device *device = try_open(lower, &(struct vdo_layer_options){0});
	struct error error;

	assert(device && !check(lower));
	expect_view(device, view);
	fuzz_expect(device_close(device, &error), &error);
}

static int write_run(struct device *device, size_t run, struct view *view, struct error *error)
{
	fill_run(view->data[run], 3);
	return device_write(device, runs[run] * VDO_BLOCK_BYTES, view->data[run],
			    sizeof(view->data[run]), error);
}

/* A volume that passes its check keeps its contents, takes new ones, and passes again. */
static void write_volume(struct fuzz_disk *disk, bool is_sound, struct view *view)
{
	struct device *device =
		try_open(fuzz_disk_present(disk, false, true), &(struct vdo_layer_options){0});
	struct error error;
	bool has_failed;

	if (!device)
		return;
	if (is_sound)
		expect_view(device, view);
	/* The second time, the index has advice. */
	has_failed = write_run(device, 1, view, &error) || write_run(device, 2, view, &error) ||
		     device_flush(device, &error);
	if (is_sound && !has_failed)
		expect_view(device, view);
	if (!device_close(device, &error) && is_sound && !has_failed)
		expect_sound(disk, view);
}

void fuzz_run(struct fuzz_input *input)
{
	static struct view view;
	struct fuzz_disk *disk = fuzz_disk_copy(samples[fuzz_take_number(input, 1) % SAMPLES]);
	const enum use use = (enum use)(fuzz_take_number(input, 1) % USES);
	struct error error = {0};
	unsigned faults;

	fuzz_disk_damage(disk, input);
	mend_headers(disk);
	check_identity(fuzz_disk_present(disk, false, false));
	faults = check(disk->adapted);
	if (use == MEASURE)
		measure(disk->adapted, !faults);
	else
		read_volume(disk, use == SALVAGE, !(faults & ~REPAIRABLE), &view);
	assert(!disk->changes);
	/* A write or a repair can bring unreadable metadata into use. */
	if (disk->was_made_unreadable)
		faults |= 1U << VDO_PART_IMAGE;
	if (use == WRITE) {
		write_volume(disk, !faults, &view);
	} else if (use == REPAIR) {
		if (vdo_repair(fuzz_disk_present(disk, false, false), &error))
			fuzz_check_error(&error);
		else if (!(faults & ~REPAIRABLE))
			expect_sound(disk, &view);
	}
	fuzz_disk_destroy(disk);
}
