/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/verity/partitions.h"

#include "format/verity/signature_record.h"

static struct node *open_number(const struct layer *layer, struct partition_disk *disk,
				uint64_t number, struct error *error)
{
	struct node *node = partition_add_node(layer->setup, disk, number, error);

	return node && graph_open(layer->graph, node, error) ? node : NULL;
}

struct node *verity_open_partition(const struct layer *layer, const char *id, struct error *error)
{
	const struct partition_site *site = partition_site_below(layer->input);
	const uint64_t number = layer_option(layer, id).number;

	if (!site)
		error_format(error, ERROR_USAGE,
			     "--%s is for data in a partition of the same disk; name that one too, "
			     "as in --stack partition=N,verity",
			     id);
	else if (site->entry->number == number)
		error_format(error, ERROR_USAGE, "--%s names the data's own partition, %u", id,
			     site->entry->number);
	else
		return open_number(layer, site->disk, number, error);
	return NULL;
}

bool verity_takes_disk(const struct layer *layer)
{
	return layer_has(layer, "hash-partition") ||
	       (!layer_has(layer, "hash-device") && !layer_has(layer, "hash-offset"));
}

/* By its UUID, whatever its type. Failing that, a pair whose UUIDs were never set will do. */
static const struct partition *find_by_root(const struct partition_disk *disk,
					    const struct verity_root *root,
					    enum partition_role role)
{
	for (unsigned i = 0; i < disk->table.count; i++) {
		if (verity_root_names(root, role, &disk->table.partitions[i]))
			return &disk->table.partitions[i];
	}
	for (unsigned i = 0; i < disk->pairs->count; i++) {
		const struct verity_pair *pair = &disk->pairs->all[i];

		if (verity_roots_match(&pair->root, root))
			return role == PARTITION_TREE ? pair->tree : pair->data;
	}
	return NULL;
}

static const struct partition *find_only_data(const struct layer *layer,
					      const struct verity_pairs *pairs, struct error *error)
{
	const uint64_t tree_number = layer_option(layer, "hash-partition").number;
	const struct partition *data = NULL;

	for (unsigned i = 0; i < pairs->count; i++) {
		if (tree_number && pairs->all[i].tree->number != tree_number)
			continue;
		if (data) {
			error_format(error, ERROR_USAGE,
				     "partitions %u and %u of %s both have a verity tree; choose "
				     "with --volume or --root-hash",
				     data->number, pairs->all[i].data->number, layer->lower->name);
			return NULL;
		}
		data = pairs->all[i].data;
	}
	if (!data)
		error_format(error, ERROR_UNSUPPORTED,
			     "no partition of %s is paired with a verity tree; name them, as in "
			     "--stack partition=N,verity --hash-partition M, or give --hash-device",
			     layer->lower->name);
	return data;
}

static int enter_disk(struct layer *layer, struct partition_disk *disk,
		      const struct verity_root *root, struct error *error)
{
	const struct partition *data = root->length ? find_by_root(disk, root, PARTITION_DATA)
						    : find_only_data(layer, disk->pairs, error);
	struct node *node;

	if (!data && root->length)
		return error_set(error, ERROR_DAMAGED,
				 "no partition of %s has that root hash, whose start would be its "
				 "UUID; check the hash, or name the parts, as in --stack "
				 "partition=N,verity --hash-partition M",
				 layer->lower->name);
	node = data ? open_number(layer, disk, data->number, error) : NULL;
	if (!node)
		return -1;
	layer->input = node;
	layer->lower = node->device;
	return 0;
}

/* The root hash decides, if there is one. Two slots with the same contents share their UUIDs. */
static const struct partition *choose_tree(const struct partition_disk *disk,
					   const struct verity_pair *pair,
					   const struct verity_root *root)
{
	const struct partition *tree = find_by_root(disk, root, PARTITION_TREE);

	return pair && (!tree || verity_root_names(root, PARTITION_TREE, pair->tree)) ? pair->tree
										      : tree;
}

static int find_in_gpt(struct layer *layer, struct partition_disk *disk, struct node **tree,
		       const struct verity_pair **pair, struct error *error)
{
	const struct partition *entry;
	struct verity_root root;

	if (!verity_pairs_of(layer->setup, disk, error) ||
	    root_hash_peek(layer, &root, error) < 0 ||
	    (!layer->input->partition && enter_disk(layer, disk, &root, error) < 0))
		return -1;
	*pair = verity_pair_with(disk->pairs, layer->input->partition->entry);
	if (*pair && (*pair)->data != layer->input->partition->entry)
		*pair = NULL;
	entry = choose_tree(disk, *pair, &root);
	if (!entry || layer_has(layer, "hash-partition"))
		return 0;
	*tree = open_number(layer, disk, entry->number, error);
	return *tree ? 0 : -1;
}

int verity_find_partitions(struct layer *layer, struct node **tree, const struct verity_pair **pair,
			   struct error *error)
{
	const bool is_named = layer_has(layer, "hash-partition");
	struct partition_disk *disk =
		layer->input->partition ? layer->input->partition->disk : NULL;

	if (!disk && !(is_named && partition_site_below(layer->input))) {
		disk = partition_disk_read(layer->graph, layer->input, 0, error);
		if (!disk)
			return -1;
	}
	if (disk && partition_table_is_gpt(&disk->table) &&
	    find_in_gpt(layer, disk, tree, pair, error) < 0)
		return -1;
	if (is_named) {
		*tree = verity_open_partition(layer, "hash-partition", error);
		if (!*tree)
			return -1;
	}
	if (*pair && (!*tree || (*pair)->tree != (*tree)->partition->entry))
		*pair = NULL;
	return 0;
}

/* A signature belongs to the data whose UUID its root hash starts with. */
static int find_signed(struct setup *setup, struct node *node, const struct verity_pairs *pairs,
		       const struct verity_pair **pair, struct error *error)
{
	struct signature_record record;

	if (signature_record_read(&setup->graph.arena, node->device, &record, error) < 0)
		return -1;
	for (unsigned i = 0; !*pair && i < pairs->count; i++) {
		if (verity_root_names(&record.root, PARTITION_DATA, pairs->all[i].data))
			*pair = &pairs->all[i];
	}
	return 0;
}

int verity_claim(struct setup *setup, struct node *node, const char **data_argument,
		 struct error *error)
{
	const struct partition_site *site = node->partition;
	const struct verity_pairs *pairs;
	const struct verity_pair *pair;

	if (!site || !partition_kind_of(site->entry).is_verifiable)
		return 0;
	pairs = verity_pairs_of(setup, site->disk, error);
	if (!pairs)
		return -1;
	pair = verity_pair_with(pairs, site->entry);
	if (partition_kind_of(site->entry).role == PARTITION_SIGNATURE &&
	    find_signed(setup, node, pairs, &pair, error) < 0)
		return -1;
	if (!pair)
		return 0;
	*data_argument = arena_print(&setup->graph.arena, error, "%u", pair->data->number);
	return *data_argument ? 0 : -1;
}
