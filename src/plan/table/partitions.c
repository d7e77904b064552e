/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "plan/table/partitions.h"

#include <stdlib.h>
#include <unistd.h>
#include <uuid.h>

#include "format/partition/partition.h"
#include "graph/walk.h"
#include "target/fields.h"

#define BY_UUID "PARTUUID="
#define BY_LABEL "PARTLABEL="
#define NUMBER_OFFSET "/PARTNROFF="

/* A partition that has the UUID or the label, or one that many numbers after it. */
struct partition_name {
	const char *text;
	size_t length;
	bool is_label;
	long shift;
};

struct partition_finder {
	struct setup *setup;
	struct partition_disk *disks[IMAGES_MAX];
	unsigned disk_count;
};

/* Chrome OS's older kernels take a bare UUID, and then +N. */
static bool is_bare_uuid(const char *word)
{
	char text[UUID_STR_LEN] = "";
	uuid_t uuid;

	if (strcspn(word, "+") != UUID_STR_LEN - 1)
		return false;
	memcpy(text, word, UUID_STR_LEN - 1);
	return uuid_parse(text, uuid) == 0;
}

static bool has_tag(const char *word)
{
	return field_starts_with(word, BY_UUID) || field_starts_with(word, BY_LABEL);
}

static int parse_name(const char *word, struct partition_name *name, struct error *error)
{
	const char *text = has_tag(word) ? strchr(word, '=') + 1 : word;
	const char *rest = text + strcspn(text, has_tag(word) ? "/" : "+"), *digits = rest;
	char *end;

	*name = (struct partition_name){text, strlen(text), field_starts_with(word, BY_LABEL), 0};
	if (name->is_label || !*rest)
		return 0;
	name->length = (size_t)(rest - text);
	if (field_starts_with(rest, NUMBER_OFFSET))
		digits += strlen(NUMBER_OFFSET);
	name->shift = strtol(digits, &end, 10);
	if (end == digits || *end || name->shift < -INT32_MAX || name->shift > INT32_MAX)
		return error_set(error, ERROR_USAGE,
				 "in the device %s, only " NUMBER_OFFSET "N may follow the UUID",
				 field_quote(word).text);
	return 0;
}

static bool has_name(const struct partition *partition, const struct partition_name *name)
{
	const char *own = name->is_label ? partition->name : partition->uuid;

	return name->length && strlen(own) == name->length &&
	       (name->is_label ? strncmp : strncasecmp)(own, name->text, name->length) == 0;
}

static int refuse_missing(const char *word, struct error *error)
{
	return error_set(error, ERROR_UNSUPPORTED, "no partition of the images is %s; %s",
			 field_quote(word).text,
			 strpbrk(word, "%$")
				 ? "the boot loader fills that in, so put the UUID that "
				   "'lamina scan --json' gives in its place"
				 : "'lamina scan --json' lists them");
}

static struct node *find_partition(const struct partition_finder *finder, const char *word,
				   struct error *error)
{
	struct partition_site found = {0};
	struct partition_name name;

	if (parse_name(word, &name, error) < 0)
		return NULL;
	for (unsigned i = 0; i < finder->disk_count; i++) {
		struct partition_disk *disk = finder->disks[i];

		for (unsigned j = 0; j < disk->table.count; j++) {
			const struct partition *entry = &disk->table.partitions[j];

			if (!has_name(entry, &name))
				continue;
			if (found.entry) {
				error_format(error, ERROR_USAGE,
					     "the device %s fits partition %u of %s and partition "
					     "%u of %s",
					     field_quote(word).text, found.entry->number,
					     node_name(found.disk->node), entry->number,
					     node_name(disk->node));
				return NULL;
			}
			found = (struct partition_site){disk, entry};
		}
	}
	if (!found.entry || found.entry->number + name.shift < 1) {
		refuse_missing(word, error);
		return NULL;
	}
	return partition_add_node(finder->setup, found.disk,
				  (uint64_t)(found.entry->number + name.shift), error);
}

/* Leaves the partition NULL if the node is a file or a table. */
static int resolve(const struct partition_finder *finder, const struct node *node,
		   struct node **partition, struct error *error)
{
	const char *word = node->store ? node->store->image : "";

	if (finder->disk_count && (has_tag(word) || is_bare_uuid(word))) {
		*partition = find_partition(finder, word, error);
		return *partition ? 0 : node_blame(node, error);
	}
	if (!has_tag(word) || access(word, F_OK) == 0)
		return 0;
	error_format(error, ERROR_USAGE,
		     "the device %s is a partition; give its disk as IMAGE, beside --table",
		     field_quote(word).text);
	return node_blame(node, error);
}

/* Each node is listed after its inputs, so what stands for those is known by then. */
static int replace_all(const struct partition_finder *finder, const struct node_list *list,
		       struct node **partitions, struct error *error)
{
	bool has_any = false;

	for (size_t i = 0; i < list->count; i++) {
		const struct line *line = &list->nodes[i]->line;

		if (resolve(finder, list->nodes[i], &partitions[i], error) < 0)
			return -1;
		has_any |= partitions[i] != NULL;
		for (unsigned j = 0; j < line->input_count; j++) {
			struct node **input = &line->inputs[j].node;

			if (*input && partitions[(*input)->index])
				*input = partitions[(*input)->index];
		}
	}
	if (finder->disk_count && !has_any)
		return error_set(error, ERROR_USAGE,
				 "--table stands in place of an image, unless it names partitions "
				 "with " BY_UUID " or " BY_LABEL "; give only one of them");
	return 0;
}

int table_find_partitions(struct setup *setup, struct node *top, struct node *const *disks,
			  unsigned disk_count, struct error *error)
{
	struct partition_finder finder = {setup, .disk_count = disk_count};
	struct node **partitions;
	struct node_list list;
	int status;

	for (unsigned i = 0; i < disk_count; i++) {
		finder.disks[i] = partition_disk_read(&setup->graph, disks[i], 0, error);
		if (!finder.disks[i])
			return -1;
	}
	if (graph_walk(&setup->graph, top, NULL, &list, error) < 0)
		return -1;
	partitions = calloc(list.count, sizeof(struct node *));
	status = partitions ? replace_all(&finder, &list, partitions, error)
			    : error_no_memory(error);
	free(partitions);
	free(list.nodes);
	return status;
}
