/* SPDX-License-Identifier: GPL-2.0-or-later */
/* partition=N. The layer's state is a struct disk, so the table is read once. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "format/format.h"
#include "format/partition/table.h"
#include "format/probe/refuse.h"
#include "util/describe.h"
#include "util/size.h"

#define SMALL_SECTOR_BYTES 512
#define LARGE_SECTOR_BYTES 4096

/* A device that should have a table. */
struct disk {
	struct device *device;
	struct partition_table table;
	bool sector_is_in_doubt;
};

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
static int doubt_sector_size(struct disk *disk, struct error *error)
{
	struct partition_table large;
	struct error last = {0}; /* The wrong size may fail in any way. Only memory matters. */

	disk->sector_is_in_doubt =
		partition_table_read(disk->device, LARGE_SECTOR_BYTES, &large, &last) == 0 &&
		makes_more_sense(disk->device, &large, &disk->table, &last);
	partition_table_release(&large);
	return last.kind == ERROR_MEMORY ? error_no_memory(error) : 0;
}

static int read_disk(const struct layer *layer, struct disk *disk, struct error *error)
{
	uint32_t sector_bytes = (uint32_t)layer_option(layer, "partition-sector-size").number;
	struct device *device = disk->device = layer->lower;

	if (sector_bytes & (sector_bytes - 1))
		return error_set(error, ERROR_USAGE,
				 "--partition-sector-size must be 512, 1024, 2048 or 4096");
	if (!sector_bytes && layer->input->store)
		sector_bytes = store_sector_bytes(layer->input->store->image);
	if (partition_table_read(device, sector_bytes ? sector_bytes : SMALL_SECTOR_BYTES,
				 &disk->table, error) < 0)
		return -1;
	if (!disk->table.scheme)
		return error_set(error, ERROR_UNSUPPORTED,
				 "%s has no GPT or MBR partition table; check --stack",
				 device->name);
	if (!sector_bytes && strcmp(disk->table.scheme, "mbr") == 0 &&
	    doubt_sector_size(disk, error) < 0)
		return -1;
	if (disk->table.is_backup)
		engine_warn(device->engine,
			    "%s: the primary GPT is damaged, so its backup is used; gdisk can mend "
			    "it",
			    device->name);
	return 0;
}

static void release_table(void *table)
{
	partition_table_release(table);
}

static const struct disk *disk_of(struct layer *layer, struct error *error)
{
	struct disk *disk = layer->state;

	if (disk)
		return disk;
	disk = layer_allocate(layer, sizeof(*disk), error);
	if (!disk || !arena_adopt(&layer->graph->arena, &disk->table, release_table, error) ||
	    read_disk(layer, disk, error) < 0)
		return NULL;
	return layer->state = disk;
}

static int check_sector_size(const struct disk *disk, struct error *error)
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

static void warn_of_overlap(const struct disk *disk, const struct partition *partition)
{
	for (unsigned i = 0; i < disk->table.count; i++) {
		const struct partition *other = &disk->table.partitions[i];

		if (other != partition && !other->is_extended &&
		    other->offset_bytes < partition->offset_bytes + partition->size_bytes &&
		    partition->offset_bytes < other->offset_bytes + other->size_bytes) {
			engine_warn(disk->device->engine,
				    "%s: partition %u overlaps partition %u, which writing can "
				    "destroy",
				    disk->device->name, partition->number, other->number);
			return;
		}
	}
}

/* After partition_check has failed: a rescue goes on with the whole sectors that the disk has. */
static int salvage_start(const struct layer *layer, const struct disk *disk,
			 struct partition *partition, struct error *error)
{
	if (error->kind != ERROR_DAMAGED || partition->size_bytes == 0 ||
	    !device_contains(disk->device, partition->offset_bytes, SMALL_SECTOR_BYTES))
		return -1;
	partition->size_bytes =
		round_down(disk->device->size_bytes - partition->offset_bytes, SMALL_SECTOR_BYTES);
	return hooks_salvage_start(&layer->setup->hooks, partition->size_bytes, error);
}

/* The one that the layer's argument names, if it can be opened. */
static const struct partition *choose(struct layer *layer, struct error *error)
{
	const struct disk *disk = disk_of(layer, error);
	struct partition *partition = NULL;

	if (!disk)
		return NULL;
	for (unsigned i = 0; !partition && i < disk->table.count; i++) {
		if (disk->table.partitions[i].number == layer->number)
			partition = &disk->table.partitions[i];
	}
	if (check_sector_size(disk, error) < 0)
		partition = NULL;
	else if (!partition)
		refuse_number(&disk->table, layer->number, error);
	if (partition && (partition_check(partition, layer->lower, error) == 0 ||
			  salvage_start(layer, disk, partition, error) == 0))
		return partition;
	error_format_prefix(error, "%s", layer->lower->name);
	return NULL;
}

static struct node *partition_open(struct layer *layer, struct error *error)
{
	const struct partition *partition = choose(layer, error);
	struct arena *arena = &layer->graph->arena;
	struct node *node =
		partition ? graph_add_linear(layer->graph, layer->input, partition->offset_bytes,
					     partition->size_bytes, error)
			  : NULL;

	if (!node)
		return NULL;
	if (!layer->graph->read_only)
		warn_of_overlap(layer->state, partition);
	node->name = arena_print(arena, error, "partition %u of %s", partition->number,
				 layer->lower->name);
	node->table_name = arena_print(arena, error, "part%u", partition->number);
	/* The number may since have been given to another range. */
	node->identity =
		arena_print(arena, error, "%" PRIu64 " %" PRIu64 " %s", partition->offset_bytes,
			    partition->size_bytes, partition->uuid);
	return node->name && node->table_name && node->identity ? node : NULL;
}

static int partition_list(struct layer *layer, struct part **parts, size_t *count,
			  struct error *error)
{
	const struct disk *disk = disk_of(layer, error);
	struct arena *arena = &layer->graph->arena;

	*count = 0;
	*parts = disk ? arena_allocate(arena, disk->table.count, sizeof(**parts), error) : NULL;
	for (unsigned i = 0; *parts && i < disk->table.count; i++) {
		const struct partition *partition = &disk->table.partitions[i];
		const char *name = arena_print(arena, error, "partition=%u", partition->number);

		if (!name)
			return -1;
		if (!partition->is_extended)
			(*parts)[(*count)++] =
				(struct part){.argument = strchr(name, '=') + 1,
					      .name = name,
					      .uuid = partition->uuid[0] ? partition->uuid : NULL,
					      .label = partition->name[0] ? partition->name : NULL,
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

static bool describe_listed(const struct disk *disk, unsigned index, struct json_object *item)
{
	const struct partition *partition = &disk->table.partitions[index];
	struct contents contents = {0};
	struct error problem;
	char stack[64];
	bool opens = check_sector_size(disk, &problem) == 0 &&
		     partition_check(partition, disk->device, &problem) == 0;
	const struct format *format;

	if (opens && index < PARTITIONS_EXAMINED_MAX)
		opens = probe_range(disk->device, partition->offset_bytes, partition->size_bytes,
				    &contents, &problem) == 0 &&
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

static bool describe_all(const struct disk *disk, struct json_object *object)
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
	const struct disk *disk = disk_of(layer, error);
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
