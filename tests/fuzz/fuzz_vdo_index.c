/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A tiny UDS index, which the input damages: its header, its chapters and its saves. */
#include "disk.h"
#include "target/vdo/index/index.h"
#include "target/vdo/index/region.h"
#include "vdo/small_volume.h"

#define CHAPTERS 4
#define SAMPLE_NAMES (2 * UDS_PAGE_RECORDS + 40)
#define PROBES 64

static struct uds_shape shape;
static struct vdo_disk volume;
static struct fuzz_disk *sample;

/* No two share a key, as a few would by chance in so small an index. */
static struct vdo_name name_of(uint64_t number)
{
	struct vdo_name name;

	put_be64(put_be64(name.bytes, number * UINT64_C(0x9e3779b97f4a7c15)),
		 number * UINT64_C(0xd1342543de82ef95));
	return name;
}

static struct vdo_mapping mapping_of(uint64_t number)
{
	return vdo_mapping_make(1 + (unsigned)(number % 15), volume.super.slabs_pbn + number % 797);
}

static struct vdo_index *open_index(struct fuzz_disk *disk)
{
	struct error error;
	struct vdo_index *index;

	volume.device = fuzz_disk_present(disk, false, false);
	index = vdo_index_open_shaped(&volume, &shape, &error);
	fuzz_expect(!index, &error);
	return index;
}

static void record(struct vdo_index *index, uint64_t first, uint64_t count)
{
	for (uint64_t number = first; number < first + count; number++) {
		struct vdo_name name = name_of(number);

		vdo_index_record(index, &name, mapping_of(number));
		assert(vdo_mapping_equal(vdo_index_lookup(index, &name), mapping_of(number)));
	}
}

/* A corpus is of use only with the same nonce, which comes from the header. */
static void write_header(void)
{
	struct uds_identity identity = {shape, volume.geometry.index_pbn, volume.geometry.nonce, 0};
	const uint8_t seed[UDS_SEED_BYTES] = {1};
	uint8_t blocks[UDS_HEADER_BYTES];

	uds_header_encode(&identity, seed, blocks);
	for (uint64_t i = 0; i < UDS_RING_BLOCK; i++)
		memcpy(fuzz_disk_edit(sample, identity.first_block + i),
		       blocks + i * VDO_BLOCK_BYTES, VDO_BLOCK_BYTES);
}

/* The same goes for a save's time. */
static void fix_save_time(struct fuzz_disk *disk)
{
	struct uds_identity identity = {shape, volume.geometry.index_pbn, volume.geometry.nonce, 0};
	uint8_t blocks[UDS_HEADER_BYTES];

	for (uint64_t i = 0; i < UDS_RING_BLOCK; i++)
		memcpy(blocks + i * VDO_BLOCK_BYTES, fuzz_disk_peek(disk, identity.first_block + i),
		       VDO_BLOCK_BYTES);
	assert(uds_header_decode(&identity, blocks) == UDS_HEADER_USUAL);
	uds_save_header_encode(
		&identity, 0, 1, SAMPLE_NAMES / UDS_PAGE_RECORDS,
		fuzz_disk_edit(disk, identity.first_block + uds_save_block(&shape, 0)));
}

void fuzz_set_up(void)
{
	struct vdo_layout layout = small_layout(1000, 1);
	struct vdo_index *index;

	shape = uds_shape_make(1, 2, CHAPTERS, false);
	layout.index_blocks = shape.blocks;
	layout.physical_blocks += shape.blocks;
	vdo_layout_plan(&layout, &volume);
	volume.geometry.nonce = volume.super.nonce = 0x1a31a;
	sample = fuzz_disk_create(volume.geometry.super_pbn + 1, VDO_BLOCK_BYTES);
	write_header();
	index = open_index(sample);
	record(index, 1, SAMPLE_NAMES);
	vdo_index_close(index);
	fix_save_time(sample);
}

void fuzz_make_seeds(void)
{
	for (uint64_t block = 0; block < sample->blocks; block++) {
		if (!memcmp(fuzz_disk_peek(sample, block), fuzz_engine()->zeros, VDO_BLOCK_BYTES))
			continue;
		fuzz_put_number(block, 1);
		fuzz_disk_put_damage(sample, block, 0, 300);
		fuzz_end_seed();
	}
}

void fuzz_run(struct fuzz_input *input)
{
	/* Mostly too few to close a chapter, which is slow. */
	static const uint64_t new_names[] = {0, 0, 0, 0, 1, 1, 50, UDS_PAGE_RECORDS};
	const uint64_t count = new_names[fuzz_take_number(input, 1) % ARRAY_LENGTH(new_names)];
	struct fuzz_disk *disk = fuzz_disk_copy(sample);
	struct vdo_index *index;
	bool is_intact = true;

	fuzz_disk_damage(disk, input);
	for (uint64_t block = 0; block < disk->blocks; block++)
		is_intact = is_intact && !fuzz_disk_differs(disk, sample, block);
	index = open_index(disk);
	for (uint64_t number = 1; number <= SAMPLE_NAMES; number += SAMPLE_NAMES / PROBES) {
		struct vdo_name name = name_of(number);
		struct vdo_mapping advice = vdo_index_lookup(index, &name);

		assert(!advice.pbn || vdo_is_valid_mapping(&volume.super, advice));
		assert(!is_intact || vdo_mapping_equal(advice, mapping_of(number)));
	}
	record(index, SAMPLE_NAMES + 1, count);
	vdo_index_close(index);
	/* The volume's own headers lie on either side. */
	assert(!disk->table[0].bytes && !disk->table[volume.geometry.super_pbn].bytes);
	fuzz_disk_destroy(disk);
}
