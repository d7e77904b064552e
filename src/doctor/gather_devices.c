/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The device-mapper devices, their workqueues, and the disks below them. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sysmacros.h>

#include "doctor/live_table.h"
#include "doctor/parse.h"

#define QUEUE_FOLDER "sys/bus/workqueue/devices"
/* In a recording: a table's target and options. */
#define TABLE_FILE "tables/%s"
#define DM_NAME_BYTES 128
#define STACK_DEPTH_MAX 64

/* "254:0" */
static bool parse_device_number(const char **cursor, dev_t *number)
{
	uint64_t major, minor;

	if (!parse_number(cursor, &major) || !parse_text(cursor, ":") ||
	    !parse_number(cursor, &minor))
		return false;
	*number = makedev((unsigned)major, (unsigned)minor);
	return true;
}

/* By the habits of cryptsetup, LVM, multipath and kpartx. Other tools need follow none. */
static enum target target_of_uuid(const char *uuid)
{
	static const struct {
		const char *prefix;
		enum target target;
	} habits[] = {
		{"CRYPT-VERITY-", TARGET_VERITY},
		{"CRYPT-INTEGRITY-", TARGET_OTHER},
		{"CRYPT-SUBDEV-", TARGET_OTHER},
		{"CRYPT-", TARGET_CRYPT},
		{"VDO-", TARGET_VDO},
		{"LVM-", TARGET_OTHER},
		{"mpath-", TARGET_OTHER},
		{"part", TARGET_OTHER},
	};

	if (starts_with(uuid, "LVM-") && is_word(strrchr(uuid, '-'), "-vpool"))
		return TARGET_VDO;
	for (size_t i = 0; i < ARRAY_LENGTH(habits); i++) {
		if (starts_with(uuid, habits[i].prefix))
			return habits[i].target;
	}
	return TARGET_UNKNOWN;
}

static void record_table(struct tree *tree, const struct block_device *device)
{
	char line[256];
	int length =
		snprintf(line, sizeof(line), "%s",
			 device->target < TARGET_OTHER ? target_names[device->target] : "other");

	for (unsigned i = 0; i < TABLE_OPTION_COUNT; i++) {
		if (device->options[i])
			length += snprintf(line + length, sizeof(line) - (size_t)length, " %s",
					   table_option_names[i]);
	}
	tree_record(tree, line, TABLE_FILE, device->node);
}

static bool replay_table(struct tree *tree, struct block_device *device)
{
	const char *word = tree_read(tree, TABLE_FILE, device->node);
	unsigned target = 0;

	if (!word)
		return false;
	word = skip_space(word);
	while (target < TARGET_OTHER && !is_word(word, target_names[target]))
		target++;
	if (target == TARGET_OTHER && !is_word(word, "other"))
		return tree_reject(tree);
	device->target = (enum target)target;
	for (; *word; word = find_word(word, 1)) {
		for (unsigned i = 0; i < TABLE_OPTION_COUNT; i++)
			device->options[i] |= is_word(word, table_option_names[i]);
	}
	return true;
}

static void read_mapped(struct tree *tree, struct block_device *device)
{
	const char *text = tree_read(tree, "sys/block/%s/dm/name", device->node);

	device->has_name = text && text[0] && strlen(text) < DM_NAME_BYTES;
	snprintf(device->name, sizeof(device->name), "%s",
		 text && device->has_name ? text : device->node);
	text = tree_read(tree, "sys/block/%s/dm/uuid", device->node);
	device->target = text ? target_of_uuid(text) : TARGET_UNKNOWN;
	device->is_luks2 = text && starts_with(text, "CRYPT-LUKS2-");

	text = tree_read(tree, "sys/block/%s/dev", device->node);
	if (!text || !(parse_device_number(&text, &device->number) || tree_reject(tree)) ||
	    (!tree->is_live && !replay_table(tree, device))) {
		device->table_gap = tree->gap;
	} else if (tree->is_live) {
		live_table_read(device);
		if (!is_gap(&device->table_gap))
			record_table(tree, device);
	}
}

/* "cache", or "default (cache)". */
static bool read_queue_scope(struct tree *tree, struct crypt_queue *queue)
{
	const char *text = tree_read(tree, QUEUE_FOLDER "/%s/per_cpu", queue->name);

	queue->is_bound = text && is_word(skip_space(text), "1");
	if (queue->is_bound)
		return true;
	text = tree_read(tree, QUEUE_FOLDER "/%s/affinity_scope", queue->name);
	if (!text)
		return false;
	text = skip_space(text);
	queue->follows_default = parse_text(&text, "default (");
	return scope_parse(text, &queue->scope) || tree_reject(tree);
}

/* "kcryptd-254:0-1" also tells a user who is not root what that device is. */
static void read_queues(struct tree *tree, struct device_facts *devices)
{
	struct tree_listing queues;

	if (!tree_list(tree, &queues, QUEUE_FOLDER) && tree->code != ENOENT)
		devices->queues_gap = tree->gap;
	devices->queues = tree_allocate(tree, queues.count, sizeof(*devices->queues));
	for (size_t i = 0; devices->queues && i < queues.count; i++) {
		struct crypt_queue *queue = &devices->queues[devices->queue_count];
		const char *name = listing_name(&queues, i);
		dev_t number;

		if (!parse_text(&name, "kcryptd-") || !parse_device_number(&name, &number) ||
		    !number)
			continue;
		for (size_t j = 0; j < devices->count && !queue->device; j++) {
			if (devices->all[j].number == number) {
				devices->all[j].target = TARGET_CRYPT;
				queue->device = &devices->all[j];
			}
		}
		if (!queue->device)
			continue;
		devices->queue_count++;
		snprintf(queue->name, sizeof(queue->name), "%s", listing_name(&queues, i));
		if (!read_queue_scope(tree, queue))
			queue->gap = tree->gap;
	}
	listing_free(&queues);
}

static int compare_node(const void *node, const void *device)
{
	return strverscmp(node, ((const struct block_device *)device)->node);
}

/* The entry of /sys/block with that name, or the one that has it as a partition. */
static struct block_device *find_whole(const struct device_facts *devices, const char *name)
{
	struct block_device *found;
	char node[NAME_BYTES];
	size_t length;

	snprintf(node, sizeof(node), "%s", name);
	found = bsearch(node, devices->all, devices->count, sizeof(*found), compare_node);
	if (found)
		return found;
	/* sda1 is on sda. A disk whose own name ends in a digit has a p after it: nvme0n1p1. */
	for (length = strlen(node); length && isdigit((unsigned char)node[length - 1]);)
		length--;
	if (length > 1 && node[length - 1] == 'p' && isdigit((unsigned char)node[length - 2]))
		length--;
	node[length] = '\0';
	return bsearch(node, devices->all, devices->count, sizeof(*found), compare_node);
}

static void read_disk(struct tree *tree, struct device_facts *devices, struct block_device *disk)
{
	const char *text = tree_read(tree, "sys/block/%s/queue/rotational", disk->node);

	disk->is_flash = text && is_word(skip_space(text), "0");
	disk->is_on_flash = disk->is_flash;
	text = tree_read(tree, "sys/block/%s/queue/scheduler", disk->node);
	if (text && (strchr(text, '[') || is_word(skip_space(text), "none") || tree_reject(tree)))
		disk->uses_bfq = strstr(text, "[bfq]");
	else
		devices->disks_gap = tree->gap;
}

static void descend(struct tree *tree, struct device_facts *devices, struct block_device *device,
		    unsigned depth)
{
	struct tree_listing below;
	bool is_on_flash = true;

	if (device->is_visited)
		return;
	device->is_visited = true;
	if (!tree_list(tree, &below, "sys/block/%s/slaves", device->node) && device->name[0]) {
		devices->disks_gap = tree->gap;
		return;
	}
	for (size_t i = 0; i < below.count; i++) {
		struct block_device *next = find_whole(devices, listing_name(&below, i));

		if (next && depth < STACK_DEPTH_MAX)
			descend(tree, devices, next, depth + 1);
		else
			snprintf(devices->disks_gap.text, sizeof(devices->disks_gap.text),
				 "/sys/block: the disk of %s", listing_name(&below, i));
		is_on_flash &= next && next->is_on_flash;
	}
	if (below.count)
		device->is_on_flash = is_on_flash;
	else if (!device->name[0])
		read_disk(tree, devices, device);
	listing_free(&below);
}

void gather_devices(struct tree *tree, struct device_facts *devices)
{
	struct tree_listing nodes;
	uint64_t number;

	if (!tree_list(tree, &nodes, "sys/block"))
		devices->gap = tree->gap;
	devices->all = tree_allocate(tree, nodes.count, sizeof(*devices->all));
	if (!devices->all) {
		listing_free(&nodes);
		return;
	}
	for (size_t i = 0; i < nodes.count; i++) {
		struct block_device *device = &devices->all[devices->count++];

		snprintf(device->node, sizeof(device->node), "%s", listing_name(&nodes, i));
		device->target = TARGET_OTHER;
		if (parse_numbered(device->node, "dm-", &number))
			read_mapped(tree, device);
	}
	listing_free(&nodes);
	read_queues(tree, devices);
	for (size_t i = 0; i < devices->count; i++) {
		if (devices->all[i].target != TARGET_OTHER)
			descend(tree, devices, &devices->all[i], 0);
	}
}
