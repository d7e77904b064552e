/* SPDX-License-Identifier: GPL-2.0-or-later */
/* partition=N. The layer's state is a struct place, so the table is read once. */
#include "volume/partition/partition.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "target/linear.h"
#include "util/describe.h"
#include "volume/builder.h"
#include "volume/partition/table.h"
#include "volume/refuse.h"
#include "volume/size.h"

#define SMALL_SECTOR_BYTES 512
#define LARGE_SECTOR_BYTES 4096

/* A device that should have a table. */
struct disk {
	struct device *device;
	struct partition_table table;
	bool sector_is_in_doubt;
};

struct place {
	const char *scheme;
	uint32_t sector_bytes;
	struct partition partition;
	char name[]; /* The device's. */
};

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

static int read_disk(const struct volume *volume, struct device *device, struct option_value given,
		     struct disk *disk, struct error *error)
{
	uint32_t sector_bytes = (uint32_t)given.number;

	*disk = (struct disk){.device = device};
	if (sector_bytes & (sector_bytes - 1))
		return error_set(error, ERROR_USAGE,
				 "--partition-sector-size must be 512, 1024, 2048 or 4096");
	if (!sector_bytes && device == volume->store)
		sector_bytes = store_sector_bytes(volume->request->image);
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
	return layer_salvage_rest(layer, partition->size_bytes, error);
}

static int choose(struct layer *layer, const struct disk *disk, struct error *error)
{
	const struct partition *partition = NULL;
	size_t name_bytes = strlen(disk->device->name) + sizeof("partition 4294967295 of ");
	struct partition usable;
	struct place *place;

	if (check_sector_size(disk, error) < 0)
		return -1;
	for (unsigned i = 0; !partition && i < disk->table.count; i++) {
		if (disk->table.partitions[i].number == layer->number)
			partition = &disk->table.partitions[i];
	}
	if (!partition)
		return refuse_number(&disk->table, layer->number, error);
	usable = *partition;
	if (partition_check(partition, disk->device, error) < 0 &&
	    salvage_start(layer, disk, &usable, error) < 0)
		return -1;
	if (!disk->device->read_only)
		warn_of_overlap(disk, partition);
	place = malloc(sizeof(*place) + name_bytes);
	if (!place)
		return error_no_memory(error);
	*place = (struct place){disk->table.scheme, disk->table.sector_bytes, usable};
	snprintf(place->name, name_bytes, "partition %u of %s", partition->number,
		 disk->device->name);
	layer->state = place;
	return 0;
}

static const struct place *locate(struct layer *layer, struct error *error)
{
	struct disk disk;

	if (layer->state)
		return layer->state;
	if (read_disk(layer->volume, layer->lower, layer->options[OPTION_PARTITION_SECTOR_SIZE],
		      &disk, error) == 0 &&
	    choose(layer, &disk, error) < 0)
		error_format_prefix(error, "%s", layer->lower->name);
	partition_table_release(&disk.table);
	return layer->state;
}

static struct device *partition_open(struct layer *layer, struct error *error)
{
	const struct place *place = locate(layer, error);
	struct device *device;

	if (!place || partition_check(&place->partition, layer->lower, error) < 0)
		return NULL;
	layer->range_start_bytes = place->partition.offset_bytes;
	device = linear_open(layer->lower, place->partition.offset_bytes,
			     place->partition.size_bytes, error);
	if (device)
		device->name = place->name;
	return device;
}

static bool describe_if_set(struct json_object *object, const char *key, const char *text)
{
	return describe_text(object, key, text[0] ? text : NULL);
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

static int partition_describe(struct layer *layer, struct json_object *object, struct error *error)
{
	const struct place *place = locate(layer, error);

	if (!place)
		return -1;
	if (!describe_text(object, "partition_table", place->scheme) ||
	    !describe_number(object, "sector_bytes", place->sector_bytes) ||
	    !describe_entry(&place->partition, object))
		return error_no_memory(error);
	return 0;
}

/* The number may since have been given to another range. */
static int partition_identify(struct layer *layer, uint32_t *mark, struct error *error)
{
	const struct place *place = layer->state;
	const uint64_t facts[] = {place->partition.offset_bytes, place->partition.size_bytes};

	volume_identity_add(mark, facts, sizeof(facts));
	volume_identity_add(mark, place->partition.uuid, strlen(place->partition.uuid));
	return 0;
}

static int partition_plan_growth(struct layer *layer, uint64_t *size_bytes, struct error *error)
{
	const struct place *place = locate(layer, error);

	if (!place)
		return -1;
	if (*size_bytes && *size_bytes < place->partition.size_bytes)
		return volume_refuse_shrinking("--size", place->partition.size_bytes, error);
	if (*size_bytes > place->partition.size_bytes)
		return error_set(error, ERROR_IO,
				 "no space in %s: it holds %" PRIu64 " bytes, and %" PRIu64
				 " are needed; enlarge the partition first",
				 place->name, place->partition.size_bytes, *size_bytes);
	*size_bytes = 0;
	return 0;
}

static void partition_release(struct layer *layer)
{
	free(layer->state);
}

static bool describe_listed(const struct disk *disk, unsigned index, struct json_object *item)
{
	const struct partition *partition = &disk->table.partitions[index];
	struct contents contents = {0};
	struct error problem;
	char stack[64];
	bool opens = check_sector_size(disk, &problem) == 0 &&
		     partition_check(partition, disk->device, &problem) == 0;
	const struct layer_kind *kind;

	if (opens && index < PARTITIONS_EXAMINED_MAX)
		opens = probe_range(disk->device, partition->offset_bytes, partition->size_bytes,
				    &contents, &problem) == 0 &&
			refuse_foreign_type(contents.word ? contents.word : "", &problem) == 0;
	if (!opens && problem.kind == ERROR_MEMORY)
		return false;
	kind = layer_kind_of(&contents);
	snprintf(stack, sizeof(stack), "partition=%u%s%s", partition->number, kind ? "," : "",
		 kind ? kind->name : "");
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

static bool describe_table(const struct disk *disk, struct json_object *description)
{
	struct json_object *list;

	if (!describe_text(description, "size_bytes", NULL) ||
	    !describe_text(description, "partition_table", disk->table.scheme) ||
	    !describe_number(description, "sector_bytes", disk->table.sector_bytes))
		return false;
	list = describe_array(description, "partitions");
	if (!list)
		return false;
	for (unsigned i = 0; i < disk->table.count; i++) {
		if (!describe_listed(disk, i, describe_item(list)))
			return false;
	}
	return true;
}

int partition_describe_disk(struct volume *volume, struct json_object *description,
			    struct error *error)
{
	struct disk disk;
	int status =
		read_disk(volume, volume->store,
			  volume_option(&volume->request->options, OPTION_PARTITION_SECTOR_SIZE),
			  &disk, error);

	if (status == 0 && !describe_table(&disk, description))
		status = error_no_memory(error);
	partition_table_release(&disk.table);
	return status;
}

static int parse_number(const char *argument, uint64_t *number, struct error *error)
{
	if (size_parse_number(argument, number, error) < 0)
		return -1;
	return *number ? 0 : error_set(error, ERROR_USAGE, "partitions are numbered from 1");
}

static const struct layer_ops partition_ops = {
	.open = partition_open,
	.describe = partition_describe,
	.identify = partition_identify,
	.plan_growth = partition_plan_growth,
	.release = partition_release,
};

const struct layer_kind partition_kind = {
	.name = "partition",
	.argument_name = "N",
	.parse_argument = parse_number,
	.user = USER_PARTITION,
	.is_range = true,
	.ops = &partition_ops,
};
