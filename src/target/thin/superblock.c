/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/thin/superblock.h"

#include <errno.h>
#include <inttypes.h>

#include "target/persistent/btree.h"

#define VERSION_MAX 2
#define FLAG_NEEDS_CHECK 1U

enum {
	FLAGS = 4,
	VERSION = 40,
	TIME = 44,
	TRANSACTION_ID = 48,
	HELD_BLOCK = 56,
	DATA_SPACE = 64,
	METADATA_SPACE = 192,
	VOLUMES_ROOT = 320,
	DETAILS_ROOT = 328,
	BLOCK_SECTORS = 336,
	READ_ONLY_FEATURES = 356,
	INCOMPATIBLE_FEATURES = 360,
};

void thin_superblock_decode(struct thin_superblock *super)
{
	const uint8_t *bytes = super->bytes;

	super->roots = (struct thin_roots){
		.volumes = get_le64(bytes + VOLUMES_ROOT),
		.details = get_le64(bytes + DETAILS_ROOT),
		.data = pd_space_decode(bytes + DATA_SPACE, false),
	};
	super->metadata = pd_space_decode(bytes + METADATA_SPACE, true);
	super->block_bytes = (uint64_t)get_le32(bytes + BLOCK_SECTORS) * SECTOR_BYTES;
	super->transaction_id = get_le64(bytes + TRANSACTION_ID);
	super->held_block = get_le64(bytes + HELD_BLOCK);
	super->version = get_le32(bytes + VERSION);
	super->time = get_le32(bytes + TIME);
	super->read_only_features = get_le32(bytes + READ_ONLY_FEATURES);
	super->needs_check = get_le32(bytes + FLAGS) & FLAG_NEEDS_CHECK;
}

void thin_superblock_encode(struct thin_superblock *super)
{
	put_le64(super->bytes + VOLUMES_ROOT, super->roots.volumes);
	put_le64(super->bytes + DETAILS_ROOT, super->roots.details);
	pd_space_encode(super->bytes + DATA_SPACE, &super->roots.data);
	pd_space_encode(super->bytes + METADATA_SPACE, &super->metadata);
	pd_block_seal(super->bytes, PD_THIN_SUPERBLOCK, 0);
}

static int load(const struct line *line, struct pd_metadata *metadata,
		struct thin_superblock *super, struct error *error)
{
	const struct thin_pool_parameters *pool = line->parameters;
	const char *name = metadata->device->name;
	const int status = pd_read_superblock(metadata, PD_THIN_SUPERBLOCK, THIN_MAGIC, "thin pool",
					      super->bytes);

	if (status < 0)
		return pd_error(metadata, error);
	if (status)
		return error_set(error, ERROR_UNSUPPORTED,
				 "the thin pool's metadata in %s is blank, so it has no volumes",
				 name);
	thin_superblock_decode(super);
	if (super->version > VERSION_MAX || get_le32(super->bytes + INCOMPATIBLE_FEATURES))
		return error_set(error, ERROR_UNSUPPORTED,
				 "the thin pool's metadata in %s has version %u and the features "
				 "0x%x; only versions 1 and 2 with none are supported",
				 name, super->version,
				 get_le32(super->bytes + INCOMPATIBLE_FEATURES));
	if (super->block_bytes != pool->block_bytes)
		return error_set(error, ERROR_DAMAGED,
				 "the thin pool's blocks are given as %" PRIu64
				 " sectors, but its metadata in %s says %" PRIu64,
				 pool->block_bytes / SECTOR_BYTES, name,
				 super->block_bytes / SECTOR_BYTES);
	if (super->roots.data.blocks > line->size_bytes / pool->block_bytes)
		return error_set(error, ERROR_DAMAGED,
				 "the thin pool is too small: it has %" PRIu64
				 " blocks, but its metadata in %s says %" PRIu64,
				 line->size_bytes / pool->block_bytes, name,
				 super->roots.data.blocks);
	return 0;
}

struct pd_metadata *thin_metadata_open(const struct line *line, struct thin_superblock *super,
				       struct error *error)
{
	struct pd_metadata *metadata = pd_open(line->inputs[THIN_POOL_METADATA].device, error);

	if (metadata && load(line, metadata, super, error) < 0) {
		pd_close(metadata);
		return NULL;
	}
	return metadata;
}

int thin_details_read(struct pd_metadata *metadata, const struct thin_roots *roots, uint32_t id,
		      struct thin_details *details, struct error *error)
{
	struct pd_entry root;
	const uint8_t *value;

	if (pd_seek(metadata, roots->volumes, sizeof(uint64_t), id, &root) < 0)
		return pd_error(metadata, error);
	if (!root.value || root.key != id)
		return error_set(error, ERROR_UNSUPPORTED,
				 "the thin pool in %s has no volume with the device id %u",
				 metadata->device->name, id);
	*details = (struct thin_details){.root = get_le64(root.value)};
	value = pd_find(metadata, roots->details, THIN_DETAILS_BYTES, id);
	if (!value) {
		pd_error(metadata, error);
		return metadata->status == -ENOMEM ? -1 : 1;
	}
	details->mapped_blocks = get_le64(value + THIN_DETAILS_MAPPED_BLOCKS);
	details->snapshot_time = get_le32(value + THIN_DETAILS_SNAPSHOT_TIME);
	return 0;
}
