/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/verity/pairs.h"

#include <stdlib.h>

#include "block/blocking.h"
#include "target/verity/image.h"
#include "util/zeros.h"

/* A superblock, and the top of the tree if its blocks have any size that Linux opens. */
#define START_BYTES (128 * KIB)
/* What systemd-sysupdate calls the partitions of a slot that is free. */
#define FREE_SLOT_LABEL "_empty"

struct pair_candidate {
	const struct partition *entry;
	struct partition_kind kind;
	/* Of a tree. */
	struct verity_root root;
	bool is_blank;
	bool is_taken; /* Its root hash begins with the UUID of some data. */
};

bool verity_root_names(const struct verity_root *root, enum partition_role role,
		       const struct partition *partition)
{
	uuid_t uuid;

	return root->length >= sizeof(uuid) && uuid_parse(partition->uuid, uuid) == 0 &&
	       memcmp(uuid, verity_root_end(root, role), sizeof(uuid)) == 0;
}

struct verity_root verity_pair_root(const struct verity_pair *pair, size_t digest_bytes)
{
	struct verity_root root = pair->root;

	root.length = digest_bytes;
	if (digest_bytes >= sizeof(uuid_t))
		uuid_parse(pair->tree->uuid, root.bytes + digest_bytes - sizeof(uuid_t));
	uuid_parse(pair->data->uuid, root.bytes);
	return root;
}

static int hash_top(struct verity_image *image, struct pair_candidate *tree, struct error *error)
{
	const struct verity_geometry *geometry = &image->geometry;
	const uint32_t block_bytes = geometry->parameters.hash_block_bytes;
	uint8_t *block;
	int status;

	if (!geometry->top || geometry->tree_offset_bytes + block_bytes > tree->entry->size_bytes)
		return 0;
	block = malloc(block_bytes);
	status = block ? device_read(image->data,
				     tree->entry->offset_bytes + geometry->tree_offset_bytes, block,
				     block_bytes, error)
		       : error_no_memory(error);
	if (status == 0)
		status = verity_image_start(image, error);
	if (status == 0) {
		verity_hash_blocks(image, verity_blocking_user(image), geometry->top, block, 1,
				   tree->root.bytes);
		tree->root.length = geometry->digest_bytes;
	}
	verity_image_stop(image);
	free(block);
	return status;
}

/* A failure only leaves the root hash unknown. Opening the pair says what is wrong. */
static int examine_tree(struct device *disk, struct pair_candidate *tree, struct error *error)
{
	const size_t length = min_u64(START_BYTES, tree->entry->size_bytes);
	struct verity_parameters parameters = {.has_superblock = true};
	struct verity_image image = {.data = disk};
	uint8_t *start = calloc(1, START_BYTES);
	int status = start ? device_read(disk, tree->entry->offset_bytes, start, length, error)
			   : error_no_memory(error);

	tree->is_blank = status == 0 && is_all_zeros(start, START_BYTES);
	if (status == 0 && verity_superblock_present(start) &&
	    (verity_superblock_decode(start, &parameters, error) < 0 ||
	     verity_geometry_init(&image.geometry, &parameters, ERROR_DAMAGED, error) < 0 ||
	     hash_top(&image, tree, error) < 0))
		status = -1;
	free(start);
	return status < 0 && error->kind == ERROR_MEMORY ? -1 : 0;
}

static bool is_version(uint8_t byte)
{
	return byte >> 4 == UUID_TYPE_DCE_RANDOM || byte >> 4 == UUID_TYPE_DCE_SHA1;
}

/*
 * Those that partitioning programs make have a variant and a version, as few hashes seem to. Some
 * programs, sfdisk among them, swap the two bytes that the version is in.
 */
static bool has_generated_uuid(const struct partition *partition)
{
	uuid_t uuid;

	return uuid_parse(partition->uuid, uuid) < 0 ||
	       (uuid_variant(uuid) == UUID_VARIANT_DCE &&
		(is_version(uuid[6]) || is_version(uuid[7])));
}

/* A blank tree is one that has yet to be made, unless the UUIDs show that there was one. */
static bool is_unused(const struct pair_candidate *data, const struct pair_candidate *tree)
{
	return strcmp(tree->entry->name, FREE_SLOT_LABEL) == 0 ||
	       strcmp(data->entry->name, FREE_SLOT_LABEL) == 0 ||
	       (tree->is_blank && has_generated_uuid(data->entry) &&
		has_generated_uuid(tree->entry));
}

static bool could_pair(const struct pair_candidate *data, const struct pair_candidate *tree)
{
	return data->kind.is_verifiable && data->kind.role == PARTITION_DATA &&
	       tree->kind.role == PARTITION_TREE && tree->kind.family == data->kind.family;
}

static bool is_tree_of(const struct pair_candidate *data, const struct pair_candidate *tree)
{
	return could_pair(data, tree) &&
	       verity_root_names(&tree->root, PARTITION_DATA, data->entry);
}

/*
 * Data that no tree names may have one whose top is damaged, and must not then pass for unverified.
 * So it gets the next tree that names no other.
 */
static const struct pair_candidate *find_tree(const struct pair_candidate *all, unsigned count,
					      unsigned index)
{
	const struct pair_candidate *data = &all[index], *spare = NULL;

	for (unsigned i = 1; i < count; i++) {
		const struct pair_candidate *tree = &all[(index + i) % count];

		if (is_tree_of(data, tree))
			return tree;
		if (!spare && could_pair(data, tree) && !tree->is_taken && !is_unused(data, tree))
			spare = tree;
	}
	return spare;
}

static int pair_up(struct device *device, struct pair_candidate *all, unsigned count,
		   struct verity_pairs *pairs, struct error *error)
{
	for (unsigned i = 0; i < count; i++) {
		if (all[i].kind.role != PARTITION_TREE)
			continue;
		if (examine_tree(device, &all[i], error) < 0)
			return -1;
		for (unsigned j = 0; j < count; j++)
			all[i].is_taken |= is_tree_of(&all[j], &all[i]);
	}
	for (unsigned i = 0; i < count; i++) {
		const struct pair_candidate *tree = find_tree(all, count, i);

		if (tree)
			pairs->all[pairs->count++] =
				(struct verity_pair){all[i].entry, tree->entry, tree->root};
	}
	return 0;
}

const struct verity_pairs *verity_pairs_of(struct setup *setup, struct partition_disk *disk,
					   struct error *error)
{
	const unsigned most = (unsigned)min_u64(disk->table.count, PARTITIONS_EXAMINED_MAX);
	struct arena *arena = &setup->graph.arena;
	struct pair_candidate *all;
	struct verity_pairs *pairs;
	struct device *device;
	unsigned count = 0;

	if (disk->pairs)
		return disk->pairs;
	all = arena_allocate(arena, most, sizeof(*all), error);
	pairs = all ? arena_allocate(arena, 1, sizeof(*pairs), error) : NULL;
	if (!pairs)
		return NULL;
	for (unsigned i = 0; i < disk->table.count && count < most; i++) {
		all[count].entry = &disk->table.partitions[i];
		all[count].kind = partition_kind_of(all[count].entry);
		count += all[count].kind.is_verifiable;
	}
	pairs->all = arena_allocate(arena, count, sizeof(*pairs->all), error);
	device = pairs->all ? graph_open(&setup->graph, disk->node, error) : NULL;
	if (!device || pair_up(device, all, count, pairs, error) < 0)
		return NULL;
	return disk->pairs = pairs;
}

const struct verity_pair *verity_pair_with(const struct verity_pairs *pairs,
					   const struct partition *partition)
{
	for (unsigned i = 0; i < pairs->count; i++) {
		if (pairs->all[i].data == partition || pairs->all[i].tree == partition)
			return &pairs->all[i];
	}
	return NULL;
}
