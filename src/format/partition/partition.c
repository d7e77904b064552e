/* SPDX-License-Identifier: GPL-2.0-or-later */
/* partition=N. The layer's state is a struct partition_disk, so the table is read once. */
#include "format/partition/partition.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "format/format.h"
#include "format/partition/types.h"
#include "format/probe/refuse.h"
#include "util/describe.h"
#include "util/size.h"

#define SMALL_SECTOR_BYTES 512
#define LARGE_SECTOR_BYTES 4096

/* clang-format off */
static const struct option_spec options[] = {
	{"partition-sector-size", "BYTES", OPTION_IS_NUMBER, FOR_ALL,
	 "the unit of the table, if it is an MBR (default: 512)", .minimum = 512, 4096},
	{0},
};
/* clang-format on */

/* Whether the table's partition of that index holds anything known. */
static bool holds_something(struct device *device, const struct partition_table *table,
			    unsigned index, struct error *last)
{
	const struct partition *partition = &table->partitions[index];
	struct contents contents;

	return last->kind != ERROR_MEMORY && partition_check(partition, device, last) == 0 &&
	       probe_range(device, partition->offset_bytes, partition->size_bytes, &contents,
			   last) == 0 &&
	       contents.type[0];
}

/* Every partition is heard, since the one that is about to be created in is blank either way. */
static bool makes_more_sense(struct device *device, const struct partition_table *large,
			     const struct partition_table *small, struct error *last)
{
	for (unsigned i = 0; i < large->count; i++) {
		if (!device_contains(device, large->partitions[i].offset_bytes,
				     large->partitions[i].size_bytes))
			return false;
	}
	/* The chain of logical partitions is found only with the right size. */
	if (large->count != small->count)
		return large->count > small->count;
	for (unsigned i = 0; i < large->count; i++) {
		if (holds_something(device, large, i, last) &&
		    !holds_something(device, small, i, last))
			return true;
	}
	return false;
}

/* An MBR does not say what it counts in. Contents are no proof either, but grounds for asking. */
static int doubt_sector_size(struct partition_disk *disk, struct error *error)
{
	struct partition_table large;
	struct error last = {0}; /* The wrong size may fail in any way. Only memory matters. */

	disk->sector_is_in_doubt =
		partition_table_read(disk->node->device, LARGE_SECTOR_BYTES, &large, &last) == 0 &&
		makes_more_sense(disk->node->device, &large, &disk->table, &last);
	partition_table_release(&large);
	return last.kind == ERROR_MEMORY ? error_no_memory(error) : 0;
}

static void release_table(void *table)
{
	partition_table_release(table);
}

struct partition_disk *partition_disk_read(struct graph *graph, struct node *node,
					   uint32_t sector_bytes, struct error *error)
{
	struct partition_disk *disk = arena_allocate(&graph->arena, 1, sizeof(*disk), error);

	if (!disk || !arena_adopt(&graph->arena, &disk->table, release_table, error) ||
	    !graph_open(graph, node, error))
		return NULL;
	disk->node = node;
	if (!sector_bytes && node->store)
		sector_bytes = store_sector_bytes(node->store->image);
	if (partition_table_read(node->device, sector_bytes ? sector_bytes : SMALL_SECTOR_BYTES,
				 &disk->table, error) < 0)
		return NULL;
	if (!sector_bytes && disk->table.scheme && !partition_table_is_gpt(&disk->table) &&
	    doubt_sector_size(disk, error) < 0)
		return NULL;
	if (disk->table.is_backup)
		engine_warn(node->device->engine,
			    "%s: the primary GPT is damaged, so its backup is used; gdisk can mend "
			    "it",
			    node->device->name);
	return disk;
}

static struct partition_disk *disk_of(struct layer *layer, struct error *error)
{
	const uint32_t sector_bytes = (uint32_t)layer_option(layer, "partition-sector-size").number;
	struct partition_disk *disk = layer->state;

	if (disk)
		return disk;
	if (sector_bytes & (sector_bytes - 1)) {
		error_format(error, ERROR_USAGE,
			     "--partition-sector-size must be 512, 1024, 2048 or 4096");
		return NULL;
	}
	disk = partition_disk_read(layer->graph, layer->input, sector_bytes, error);
	if (!disk || disk->table.scheme)
		return layer->state = disk;
	error_format(error, ERROR_UNSUPPORTED,
		     "%s has no GPT or MBR partition table; check --stack", layer->lower->name);
	return NULL;
}

static int check_sector_size(const struct partition_disk *disk, struct error *error)
{
	if (disk->sector_is_in_doubt)
		return error_set(
			error, ERROR_USAGE,
			"the MBR may count sectors of 4096 bytes, since more is found where "
			"it would then point; give --partition-sector-size 4096 or 512");
	return 0;
}

static int refuse_number(const struct partition_table *table, uint64_t number, struct error *error)
{
	char list[128] = "";
	size_t used = 0;

	for (unsigned i = 0; i < table->count && used < sizeof(list); i++) {
		bool is_full = used + 32 > sizeof(list);

		if (!table->partitions[i].is_extended)
			used += (size_t)snprintf(list + used, sizeof(list) - used, "%s%u%s",
						 used ? ", " : "", table->partitions[i].number,
						 is_full ? ", ..." : "");
		if (is_full)
			break;
	}
	return error_set(error, ERROR_UNSUPPORTED, "there is no partition %" PRIu64 "; it has %s",
			 number, used ? list : "none");
}

const struct partition *partition_find_overlap(const struct partition_site *site)
{
	const struct partition *partition = site->entry;

	for (unsigned i = 0; i < site->disk->table.count; i++) {
		const struct partition *other = &site->disk->table.partitions[i];

		if (other != partition && !other->is_extended &&
		    other->offset_bytes < partition->offset_bytes + partition->size_bytes &&
		    partition->offset_bytes < other->offset_bytes + other->size_bytes)
			return other;
	}
	return NULL;
}

const struct partition_site *partition_site_below(const struct node *node)
{
	while (node && !node->partition)
		node = node->line.input_count == 1 ? node->line.inputs->node : NULL;
	return node ? node->partition : NULL;
}

/* After partition_check has failed: a rescue goes on with the whole sectors that the disk has. */
static int salvage_start(const struct setup *setup, const struct device *device,
			 struct partition *partition, struct error *error)
{
	uint64_t whole_bytes;

	if (error->kind != ERROR_DAMAGED || partition->size_bytes == 0 ||
	    !device_contains(device, partition->offset_bytes, SMALL_SECTOR_BYTES))
		return -1;
	whole_bytes = round_down(device->size_bytes - partition->offset_bytes, SMALL_SECTOR_BYTES);
	if (hooks_salvage_start(&setup->hooks, whole_bytes, error) < 0)
		return -1;
	partition->size_bytes = whole_bytes;
	return 0;
}

/* The one of that number, if it can be opened. */
static const struct partition *choose_number(struct setup *setup, const struct partition_disk *disk,
					     uint64_t number, struct error *error)
{
	const struct device *device = disk ? graph_open(&setup->graph, disk->node, error) : NULL;
	struct partition *partition = NULL;

	if (!device)
		return NULL;
	for (unsigned i = 0; !partition && i < disk->table.count; i++) {
		if (disk->table.partitions[i].number == number)
			partition = &disk->table.partitions[i];
	}
	if (check_sector_size(disk, error) < 0)
		partition = NULL;
	else if (!partition)
		refuse_number(&disk->table, number, error);
	if (partition && (partition_check(partition, device, error) == 0 ||
			  salvage_start(setup, device, partition, error) == 0))
		return partition;
	error_format_prefix(error, "%s", device->name);
	return NULL;
}

static const struct partition *choose(struct layer *layer, struct error *error)
{
	return choose_number(layer->setup, disk_of(layer, error), layer->number, error);
}

struct node *partition_add_node(struct setup *setup, struct partition_disk *disk, uint64_t number,
				struct error *error)
{
	const struct partition *partition = choose_number(setup, disk, number, error), *other;
	struct arena *arena = &setup->graph.arena;
	struct partition_site *site =
		partition ? arena_allocate(arena, 1, sizeof(*site), error) : NULL;
	struct node *node =
		site ? graph_add_linear(&setup->graph, disk->node, partition->offset_bytes,
					partition->size_bytes, error)
		     : NULL;

	if (!node)
		return NULL;
	*site = (struct partition_site){disk, partition};
	node->partition = site;
	other = setup->graph.read_only ? NULL : partition_find_overlap(site);
	if (other)
		engine_warn(disk->node->device->engine,
			    "%s: partition %u overlaps partition %u, which writing can destroy",
			    disk->node->device->name, partition->number, other->number);
	node->name = arena_print(arena, error, "partition %u of %s", partition->number,
				 disk->node->device->name);
	node->label = partition->name[0] ? partition->name : NULL;
	node->table_name = arena_print(arena, error, "part%u", partition->number);
	/* The number may since have been given to another range. */
	node->identity =
		arena_print(arena, error, "%" PRIu64 " %" PRIu64 " %s", partition->offset_bytes,
			    partition->size_bytes, partition->uuid);
	return node->name && node->table_name && node->identity ? node : NULL;
}

static struct node *partition_open(struct layer *layer, struct error *error)
{
	return partition_add_node(layer->setup, disk_of(layer, error), layer->number, error);
}

static int partition_list(struct layer *layer, struct part **parts, size_t *count,
			  struct error *error)
{
	const struct partition_disk *disk = disk_of(layer, error);
	struct arena *arena = &layer->graph->arena;

	*count = 0;
	*parts = disk ? arena_allocate(arena, disk->table.count, sizeof(**parts), error) : NULL;
	for (unsigned i = 0; *parts && i < disk->table.count; i++) {
		const struct partition *partition = &disk->table.partitions[i];
		const char *name = arena_print(arena, error, "partition=%u", partition->number);
		const struct partition_kind kind = partition_kind_of(partition);
		const char *type =
			kind.family ? arena_print(arena, error, "%s%s", kind.family, kind.suffix)
				    : partition->type;

		if (!name || !type)
			return -1;
		if (!partition->is_extended)
			(*parts)[(*count)++] =
				(struct part){.argument = strchr(name, '=') + 1,
					      .name = name,
					      .uuid = partition->uuid[0] ? partition->uuid : NULL,
					      .label = partition->name[0] ? partition->name : NULL,
					      .type = type,
					      .size_bytes = partition->size_bytes};
	}
	return *parts ? 0 : -1;
}

static bool describe_entry(const struct partition *partition, struct json_object *object)
{
	return describe_number(object, "partition", partition->number) &&
	       describe_number(object, "offset_bytes", partition->offset_bytes) &&
	       describe_number(object, "size_bytes", partition->size_bytes) &&
	       describe_if_set(object, "type", partition->type) &&
	       describe_if_set(object, "uuid", partition->uuid) &&
	       describe_if_set(object, "name", partition->name);
}

static int partition_plan_growth(struct layer *layer, uint64_t *size_bytes, struct error *error)
{
	const struct partition *partition = choose(layer, error);

	if (!partition)
		return -1;
	if (*size_bytes && *size_bytes < partition->size_bytes)
		return format_refuse_shrinking("--size", partition->size_bytes, error);
	if (*size_bytes > partition->size_bytes)
		return error_set(error, ERROR_IO,
				 "no space in partition %u of %s: it holds %" PRIu64
				 " bytes, and %" PRIu64 " are needed; enlarge the partition first",
				 partition->number, layer->lower->name, partition->size_bytes,
				 *size_bytes);
	*size_bytes = 0;
	return 0;
}

static bool describe_listed(const struct partition_disk *disk, unsigned index,
			    struct json_object *item)
{
	const struct partition *partition = &disk->table.partitions[index];
	struct contents contents = {0};
	struct error problem;
	char stack[64];
	bool opens = check_sector_size(disk, &problem) == 0 &&
		     partition_check(partition, disk->node->device, &problem) == 0;
	const struct format *format;

	if (opens && index < PARTITIONS_EXAMINED_MAX)
		opens = probe_range(disk->node->device, partition->offset_bytes,
				    partition->size_bytes, &contents, &problem) == 0 &&
			refuse_foreign_type(contents.word ? contents.word : "", &problem) == 0;
	if (!opens && problem.kind == ERROR_MEMORY)
		return false;
	format = format_of_contents(&contents);
	if (format && format_needs_argument(format))
		format = NULL;
	snprintf(stack, sizeof(stack), "partition=%u%s%s", partition->number, format ? "," : "",
		 format ? format->name : "");
	return item && describe_entry(partition, item) &&
	       describe_if_set(item, "holds",
			       partition->is_extended ? "partitions"
			       : contents.word	      ? contents.word
						      : contents.type) &&
	       describe_if_set(item, "label", contents.label) &&
	       describe_text(item, "stack", opens ? stack : NULL) &&
	       describe_text(item, "problem",
			     opens || partition->is_extended ? NULL : problem.message);
}

static bool describe_all(const struct partition_disk *disk, struct json_object *object)
{
	struct json_object *list = describe_array(object, "partitions");

	for (unsigned i = 0; list && i < disk->table.count; i++) {
		if (!describe_listed(disk, i, describe_item(list)))
			return false;
	}
	return list;
}

static int partition_describe(struct layer *layer, struct json_object *object, struct error *error)
{
	const struct partition_disk *disk = disk_of(layer, error);
	const struct partition *partition = disk && layer->argument ? choose(layer, error) : NULL;

	if (!disk || (layer->argument && !partition))
		return -1;
	if (!describe_text(object, "partition_table", disk->table.scheme) ||
	    !describe_number(object, "sector_bytes", disk->table.sector_bytes) ||
	    !(partition ? describe_entry(partition, object) : describe_all(disk, object)))
		return error_no_memory(error);
	return 0;
}

static int parse_number(const char *argument, uint64_t *number, struct error *error)
{
	if (size_parse_number(argument, number, error) < 0)
		return -1;
	return *number ? 0 : error_set(error, ERROR_USAGE, "partitions are numbered from 1");
}

const struct format partition_format = {
	.name = "partition",
	.argument_name = "N",
	.parse_argument = parse_number,
	.options = options,
	.signatures = (const char *const[]){"gpt", "dos", NULL},
	.is_range = true,
	.open = partition_open,
	.describe = partition_describe,
	.list = partition_list,
	.grower = &(const struct format_grower){.plan = partition_plan_growth},
};
