/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/verity/disk_seal.h"

#include "format/partition/gpt.h"
#include "format/verity/partitions.h"
#include "format/verity/settings.h"

static int open_place(const struct layer *layer, const char *id, struct node **node,
		      struct error *error)
{
	const struct partition *other;

	if (!layer_has(layer, id))
		return 0;
	if (verity_names_image(layer, "hash-device") || verity_names_image(layer, "fec-device"))
		return error_set(error, ERROR_USAGE,
				 "with --%s, an offset in the image could lie in that partition; "
				 "give --hash-partition and --fec-partition, or other files",
				 id);
	*node = verity_open_partition(layer, id, error);
	if (!*node)
		return -1;
	other = partition_find_overlap((*node)->partition);
	if (other)
		return error_set(error, ERROR_DAMAGED,
				 "%s overlaps partition %u, which writing would destroy",
				 node_name(*node), other->number);
	return 0;
}

static bool are_one(const struct node *a, const struct node *b)
{
	return a && b && a->partition->entry == b->partition->entry;
}

/* The UUIDs as they were. */
static void list_changes(const struct disk_seal *seal, struct gpt_change changes[2])
{
	changes[PARTITION_DATA] = (struct gpt_change){.partition = seal->data->entry};
	changes[PARTITION_TREE] = (struct gpt_change){.partition = seal->tree->partition->entry};
	for (size_t i = 0; i < 2; i++)
		uuid_parse(changes[i].partition->uuid, changes[i].uuid);
}

static int plan_uuids(struct disk_seal *seal, const struct layer *layer,
		      const struct verity_geometry *geometry, struct error *error)
{
	const struct partition_site *site = layer->input->partition;
	const struct partition_kind tree = partition_kind_of(seal->tree->partition->entry);
	const struct partition_kind data =
		site ? partition_kind_of(site->entry) : (struct partition_kind){.family = NULL};
	struct gpt_change changes[2];

	if (!site || data.role != PARTITION_DATA || tree.role != PARTITION_TREE ||
	    data.family != tree.family) {
		if (data.is_verifiable || tree.is_verifiable)
			engine_warn(layer->lower->engine,
				    "the partitions' types are no pair, such as root-x86-64 and "
				    "root-x86-64-verity, so their UUIDs stay, and systemd will not "
				    "find the tree");
		return 0;
	}
	if (!geometry->parameters.has_superblock || geometry->parameters.hash_offset_bytes ||
	    geometry->digest_bytes <= sizeof(uuid_t))
		return error_set(
			error, ERROR_USAGE,
			"a partition of the type %s%s starts with a superblock, and needs a "
			"hash of over 128 bits; leave out --no-superblock, --hash-offset or "
			"--hash",
			tree.family, tree.suffix);
	seal->data = site;
	list_changes(seal, changes);
	return gpt_check_editable(site->disk->node->device, site->disk->table.sector_bytes, changes,
				  ARRAY_LENGTH(changes), error);
}

int disk_seal_prepare(struct disk_seal *seal, const struct layer *layer,
		      const struct verity_geometry *geometry, struct error *error)
{
	if (open_place(layer, "hash-partition", &seal->tree, error) < 0 ||
	    open_place(layer, "fec-partition", &seal->fec, error) < 0 ||
	    open_place(layer, "signature-partition", &seal->signature, error) < 0)
		return -1;
	if (are_one(seal->signature, seal->tree) || are_one(seal->signature, seal->fec))
		return error_set(error, ERROR_USAGE, "the signature needs a partition of its own");
	if (are_one(seal->fec, seal->tree))
		seal->fec = seal->tree;
	return seal->tree ? plan_uuids(seal, layer, geometry, error) : 0;
}

int disk_seal_set_uuids(const struct disk_seal *seal, const struct verity_root *root,
			struct error *error)
{
	struct gpt_change old[2], changes[2];
	const struct partition_disk *disk;

	if (!seal->data)
		return 0;
	disk = seal->data->disk;
	list_changes(seal, old);
	list_changes(seal, changes);
	for (enum partition_role role = PARTITION_DATA; role <= PARTITION_TREE; role++)
		memcpy(changes[role].uuid, verity_root_end(root, role), sizeof(uuid_t));
	if (gpt_set_uuids(disk->node->device, disk->table.sector_bytes, changes,
			  ARRAY_LENGTH(changes), error) == 0)
		return 0;
	gpt_set_uuids(disk->node->device, disk->table.sector_bytes, old, ARRAY_LENGTH(old),
		      &(struct error){0});
	return -1;
}
