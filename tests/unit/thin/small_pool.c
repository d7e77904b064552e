/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "small_pool.h"

#include <assert.h>

#include "block/adapt.h"
#include "target/persistent/edit.h"
#include "target/persistent/space.h"
#include "target/thin/superblock.h"

/* What the first transaction starts from. */
enum {
	INDEX = 1,
	BITMAP,
	OVERFLOW,
	DATA_INDEX,
	DATA_OVERFLOW,
	VOLUMES,
	DETAILS,
	TREE,
	USED
};

static void must(bool succeeded)
{
	assert(succeeded);
}

static void put_block(struct device *device, uint64_t block, enum pd_kind kind, uint8_t *bytes)
{
	struct error error;

	pd_block_seal(bytes, kind, block);
	must(device_write(device, block * PD_BLOCK_BYTES, bytes, PD_BLOCK_BYTES, &error) == 0);
	memset(bytes, 0, PD_BLOCK_BYTES);
}

static void put_first_blocks(struct device *device)
{
	static const unsigned value_bytes[USED] = {
		[OVERFLOW] = 4, [DATA_INDEX] = PD_INDEX_ENTRY_BYTES, [DATA_OVERFLOW] = 4,
		[VOLUMES] = 8,	[DETAILS] = THIN_DETAILS_BYTES,	     [TREE] = 8};
	uint8_t bytes[PD_BLOCK_BYTES] = {0};

	put_le32(put_le64(bytes + PD_HEADER_BYTES, BITMAP), PD_BITMAP_BLOCKS - USED);
	put_block(device, INDEX, PD_INDEX, bytes);
	for (unsigned block = 0; block < USED; block++)
		pd_set_bits(bytes, block, 1);
	put_block(device, BITMAP, PD_BITMAP, bytes);
	for (unsigned block = OVERFLOW; block < USED; block++) {
		put_le32(bytes + PD_NODE_FLAGS, PD_LEAF);
		put_le32(bytes + PD_NODE_ROOM, 4064 / (8 + value_bytes[block]) / 3 * 3);
		put_le32(bytes + PD_NODE_VALUE_BYTES, value_bytes[block]);
		put_block(device, block, PD_NODE, bytes);
	}
}

static uint8_t *add(struct pd_tree *tree, uint64_t key)
{
	bool is_new;
	uint8_t *value = pd_tree_edit(tree, key, &is_new);

	must(value && is_new);
	return value;
}

static void add_volumes(struct pd_metadata *metadata, struct thin_roots *roots)
{
	struct pd_tree tree = {metadata, TREE, .value_bytes = 8};
	struct pd_tree volumes = {metadata, VOLUMES, .value_bytes = 8};
	struct pd_tree details = {metadata, DETAILS, .value_bytes = THIN_DETAILS_BYTES};

	must(pd_extend(metadata, &roots->data, SMALL_DATA_BLOCKS) == 0);
	for (uint64_t block = 0; block < SMALL_MAPPED_BLOCKS; block++) {
		put_le64(add(&tree, 2 * block), block << THIN_TIME_BITS);
		must(pd_count_up(metadata, &roots->data, block) == 0);
	}
	for (unsigned id = 0; id < SMALL_VOLUMES; id++) {
		uint8_t *value = add(&details, id);

		put_le64(value + THIN_DETAILS_MAPPED_BLOCKS, SMALL_MAPPED_BLOCKS);
		put_le32(value + THIN_DETAILS_SNAPSHOT_TIME, 1);
		put_le64(add(&volumes, id), tree.root);
		must(!id || pd_count_up(metadata, &metadata->open.space, tree.root) == 0);
	}
	roots->volumes = volumes.root;
	roots->details = details.root;
}

static void ignore_block(void *context, uint64_t block)
{
}

void small_pool_make(struct device *device)
{
	struct thin_superblock super = {.roots.data = {0, 0, DATA_INDEX, DATA_OVERFLOW, false}};
	struct error error;
	struct pd_metadata *metadata = pd_open(device, &error);
	struct pd_page *held;

	assert(metadata);
	put_first_blocks(device);
	pd_begin(metadata, &(struct pd_space){SMALL_METADATA_BLOCKS, USED, INDEX, OVERFLOW, true});
	add_volumes(metadata, &super.roots);
	held = pd_allocate(metadata, PD_THIN_SUPERBLOCK);
	assert(held);
	must(pd_count_up(metadata, &metadata->open.space, super.roots.volumes) == 0 &&
	     pd_count_up(metadata, &metadata->open.space, super.roots.details) == 0);
	pd_end_step(metadata, true);

	/* The magic number, the version, the time, the transaction id and the held snapshot. */
	put_le64(put_le64(put_le32(put_le32(put_le64(super.bytes + 32, THIN_MAGIC), 2), 1), 7),
		 held->block);
	put_le64(put_le32(put_le32(super.bytes + 336, SMALL_BLOCK_BYTES / SECTOR_BYTES), 8),
		 SMALL_METADATA_BLOCKS);
	super.metadata = metadata->open.space;
	thin_superblock_encode(&super);
	memcpy(held->bytes, super.bytes, PD_BLOCK_BYTES);
	must(pd_write_fresh(metadata, ignore_block, NULL) == 0 &&
	     pd_commit(metadata, super.bytes) == 0);
	pd_close(metadata);
}

int small_pool_open(struct small_pool *pool, struct device *metadata, struct device *data,
		    struct error *error)
{
	*pool = (struct small_pool){
		.line = {&thin_pool_target, SMALL_DATA_BLOCKS * SMALL_BLOCK_BYTES,
			 &pool->parameters, .inputs = pool->inputs,
			 .input_count = THIN_POOL_INPUTS},
		.inputs = {{.device = metadata}, {.device = data}},
		.parameters.block_bytes = SMALL_BLOCK_BYTES,
	};
	pool->device = thin_pool_target.open(&pool->line, NULL, error);
	if (!pool->device)
		return -1;
	for (unsigned id = 0; id < SMALL_VOLUMES; id++) {
		struct small_volume *volume = &pool->volumes[id];

		volume->line = (struct line){&thin_target, SMALL_VOLUME_BYTES, &volume->parameters,
					     .inputs = &volume->input, .input_count = 1};
		volume->input = (struct line_input){.device = pool->device, .line = &pool->line};
		volume->parameters.device_id = id;
		volume->device = device_adapt(thin_target.open(&volume->line, NULL, error), error);
		if (!volume->device)
			return -1;
	}
	return 0;
}

int small_pool_close(struct small_pool *pool, struct error *error)
{
	int status = 0;

	for (unsigned id = 0; id < SMALL_VOLUMES; id++)
		status |= device_close(pool->volumes[id].device, error);
	return status | device_close(pool->device, error);
}

static void ignore_finding(struct check *check, const struct finding *finding)
{
	assert(finding->message[0]);
}

int small_pool_check(struct small_pool *pool, struct error *error)
{
	struct check check = {.found = ignore_finding};
	int status = thin_pool_target.check(&pool->line, NULL, &check, error);

	for (unsigned id = 0; id < SMALL_VOLUMES && !status; id++)
		status = thin_target.check(&pool->volumes[id].line, NULL, &check, error);
	return status ? -1 : (int)min_u64(check.findings, INT32_MAX);
}
