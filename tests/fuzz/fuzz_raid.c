/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The metadata of md, dm-raid and dm-mirror. An input picks an array and some of its members, and
 * does the same damage to each of those. md's checksums are mended. The data starts as holes.
 */
#include <string.h>

#include "../unit/raid/metadata.h"
#include "../unit/raid/volume.h"
#include "block/blocking.h"
#include "disk.h"
#include "graph/walk.h"
#include "util/bytes.h"
#include "util/zeros.h"

#define BLOCK_BYTES METADATA_BYTES
#define MEMBER_BYTES (64 * KIB)
#define BLOCKS (2 * MEMBER_BYTES / BLOCK_BYTES)
#define MEMBERS_MAX 5
#define MD_BITMAP 1
#define MD_BAD_BLOCKS 8
#define MD_JOURNAL 512

static const struct sample {
	enum array_kind kind;
	struct array_shape shape;
	uint32_t features;
	bool is_old;
} samples[] = {
	{KIND_MD, {0, 0, 3, 4 * KIB}, 0, false},
	{KIND_MD, {1, 0, 2, 0}, MD_BITMAP, false},
	{KIND_MD, {1, 0, 2, 0}, 0, true},
	{KIND_MD, {5, LAYOUT_LEFT_SYMMETRIC, 3, 8 * KIB}, MD_JOURNAL, false},
	{KIND_MD, {6, LAYOUT_LEFT_SYMMETRIC, 5, 4 * KIB}, MD_BAD_BLOCKS, false},
	{KIND_MD, {10, 0x201, 3, 4 * KIB}, 0, true},
	{KIND_RAID, {1, 0, 2, 0}, 0, false},
	{KIND_RAID, {6, LAYOUT_ZERO_RESTART, 4, 4 * KIB}, 0, false},
	{KIND_MIRROR, {1, 0, 2, 0}, 0, false},
};

static struct fuzz_disk *disks[ARRAY_LENGTH(samples)][MEMBERS_MAX];

static unsigned disk_count(const struct sample *sample)
{
	return sample->shape.members +
	       (sample->kind == KIND_MIRROR || (sample->features & MD_JOURNAL));
}

static uint64_t superblock_of(const struct sample *sample)
{
	if (sample->kind != KIND_MD)
		return 0;
	return (sample->is_old ? MEMBER_BYTES : MD_SUPERBLOCK_AT) / BLOCK_BYTES;
}

/* A page of data and one of parity, both zeros. */
static void put_journal_record(uint8_t *block)
{
	put_le32(block, 0x6433c509);
	put_le32(put_le32(block + 8, 1), 72);
	put_le32(block + 36, 8);
	put_le32(put_le32(block + 52, 1), 8);
}

static void format_disk(const struct sample *sample, unsigned member, struct fuzz_disk *disk)
{
	const struct array_shape *shape = &sample->shape;
	uint8_t *block = fuzz_disk_edit(disk, superblock_of(sample));

	if (sample->kind == KIND_MIRROR) {
		put_mirror_log(block, MEMBER_BYTES / BLOCK_BYTES);
	} else if (sample->kind == KIND_RAID) {
		put_dm_superblock(block, shape, member, shape_size_bytes(shape, MEMBER_BYTES));
		put_bitmap(fuzz_disk_edit(disk, superblock_of(sample) + 1), BLOCK_BYTES);
	} else if (sample->is_old) {
		put_old_md_superblock(block, shape, member, MEMBER_BYTES);
	} else {
		put_md_superblock(block, shape, member, MEMBER_BYTES, sample->features);
	}
	if (sample->features & MD_BITMAP)
		put_bitmap(fuzz_disk_edit(disk, MD_BITMAP_AT / BLOCK_BYTES), BLOCK_BYTES);
	if (sample->features & MD_BAD_BLOCKS)
		put_le64(put_le64(fuzz_disk_edit(disk, MD_BAD_LIST_AT / BLOCK_BYTES),
				  (DATA_AT / 512 + 3 * (uint64_t)member) << 10 | 2),
			 UINT64_MAX);
	if (member == shape->members && sample->kind == KIND_MD)
		put_journal_record(fuzz_disk_edit(disk, DATA_AT / BLOCK_BYTES));
}

void fuzz_set_up(void)
{
	for (size_t i = 0; i < ARRAY_LENGTH(samples); i++) {
		for (unsigned member = 0; member < disk_count(&samples[i]); member++) {
			disks[i][member] = fuzz_disk_create(BLOCKS, BLOCK_BYTES);
			format_disk(&samples[i], member, disks[i][member]);
		}
	}
}

static void seed(size_t sample, unsigned members, uint64_t block, uint32_t offset_bytes,
		 uint32_t length_bytes)
{
	fuzz_put_number(sample, 1);
	fuzz_put_number(members, 1);
	fuzz_disk_put_damage(disks[sample][disk_count(&samples[sample]) - 1], block, offset_bytes,
			     length_bytes);
	fuzz_end_seed();
}

void fuzz_make_seeds(void)
{
	for (size_t i = 0; i < ARRAY_LENGTH(samples); i++) {
		const uint64_t block = superblock_of(&samples[i]);

		seed(i, 0xff, block, samples[i].kind == KIND_RAID ? 16 : 8, 144);
		seed(i, 1, block, 128, 144);
		seed(i, 0, block, 0, 1);
		if (samples[i].features & MD_BAD_BLOCKS)
			seed(i, 3, MD_BAD_LIST_AT / BLOCK_BYTES, 0, 24);
		if (samples[i].features & MD_BITMAP)
			seed(i, 3, MD_BITMAP_AT / BLOCK_BYTES, 0, 64);
		if (samples[i].features & MD_JOURNAL)
			seed(i, 8, DATA_AT / BLOCK_BYTES, 0, 72);
	}
}

static void ignore_finding(struct check *check, const struct finding *finding)
{
}

/* What is called zeros reads as zeros. */
static void read_array(struct device *device)
{
	static uint8_t data[MEMBERS_MAX * BLOCKS * BLOCK_BYTES];
	struct error error = {0};
	struct extent extent;

	assert(device->size_bytes <= sizeof(data));
	for (uint64_t at = 0; at < device->size_bytes; at += extent.length_bytes) {
		fuzz_expect(device_extent(device, at, device->size_bytes - at, &extent, &error),
			    &error);
		if (device_read(device, at, data, extent.length_bytes, &error) < 0)
			fuzz_check_error(&error);
		else if (extent.zero)
			assert(is_all_zeros(data, extent.length_bytes));
	}
}

/* Whether it opens. If it takes a write, that reads back. */
static bool use_array(const struct sample *sample, struct fuzz_disk **members, unsigned count,
		      bool writes)
{
	static const struct hooks hooks;
	struct check check = {.found = ignore_finding};
	struct node *nodes[MEMBERS_MAX], *node;
	struct error error = {0};
	struct device *device;
	struct graph graph;
	char text[] = "new";

	graph_init(&graph, fuzz_engine(), &hooks);
	for (unsigned i = 0; i < count; i++)
		nodes[i] = graph_borrow_store(&graph, members[i]->adapted, &error);
	node = add_array(&graph, sample->kind, &sample->shape,
			 shape_size_bytes(&sample->shape, MEMBER_BYTES), BLOCK_BYTES, nodes, count,
			 &error);
	device = node ? graph_open(&graph, node, &error) : NULL;
	if (!device) {
		fuzz_check_error(&error);
	} else if (!writes) {
		read_array(device);
		fuzz_expect(graph_check(&graph, node, &check, &error), &error);
	} else if (!device->read_only && device_write(device, 0, text, sizeof(text), &error) == 0 &&
		   device_read(device, 0, text, sizeof(text), &error) == 0) {
		assert(strcmp(text, "new") == 0);
	}
	if (graph_close_devices(&graph, &error) < 0)
		fuzz_check_error(&error);
	graph_free(&graph);
	return device;
}

void fuzz_run(struct fuzz_input *input)
{
	const size_t number = fuzz_take_number(input, 1) % ARRAY_LENGTH(samples);
	const struct sample *sample = &samples[number];
	const uint64_t damaged = fuzz_take_number(input, 1);
	struct fuzz_disk *members[MEMBERS_MAX] = {0};
	const unsigned count = disk_count(sample);
	bool is_sound = true, opens;

	for (unsigned i = 0; i < count; i++) {
		struct fuzz_input damage = *input;

		members[i] = fuzz_disk_copy(disks[number][i]);
		if (damaged >> i & 1) {
			fuzz_disk_damage(members[i], &damage);
			is_sound = false;
		}
		if (sample->kind == KIND_MD)
			mend_md_checksum(fuzz_disk_edit(members[i], superblock_of(sample)));
		fuzz_disk_present(members[i], false, false);
	}
	opens = use_array(sample, members, count, false);
	assert(opens || !is_sound);
	for (unsigned i = 0; i < count; i++)
		assert(!members[i]->changes);
	use_array(sample, members, count, true);
	for (unsigned i = 0; i < count; i++)
		fuzz_disk_destroy(members[i]);
}
