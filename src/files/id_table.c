/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "files/id_table.h"

#include <stdlib.h>
#include <sys/random.h>

struct id_slot {
	struct inode_id id;
	void *value;
};

static uint64_t mix(uint64_t value)
{
	value = (value ^ value >> 32) * UINT64_C(0x9e3779b97f4a7c15);
	value = (value ^ value >> 29) * UINT64_C(0xbf58476d1ce4e5b9);
	return value ^ value >> 32;
}

static struct id_slot *find_slot(const struct id_table *table, struct inode_id id)
{
	for (uint64_t hash = mix(mix(id.tree ^ table->salt) ^ id.number);; hash++) {
		struct id_slot *slot = &table->slots[hash & (table->room - 1)];

		if (!slot->value || inode_id_equal(slot->id, id))
			return slot;
	}
}

void *id_table_get(const struct id_table *table, struct inode_id id)
{
	return table->room ? find_slot(table, id)->value : NULL;
}

static int grow(struct id_table *table, struct error *error)
{
	struct id_table larger = {.count = table->count, .room = max_u64(64, 2 * table->room)};

	/* So that an image cannot choose numbers that collide. */
	if (getrandom(&larger.salt, sizeof(larger.salt), GRND_NONBLOCK) < 0)
		larger.salt = (uintptr_t)table;
	larger.slots = calloc(larger.room, sizeof(*larger.slots));
	if (!larger.slots)
		return error_no_memory(error);
	for (size_t i = 0; i < table->room; i++)
		if (table->slots[i].value)
			*find_slot(&larger, table->slots[i].id) = table->slots[i];
	free(table->slots);
	*table = larger;
	return 0;
}

int id_table_put(struct id_table *table, struct inode_id id, void *value, struct error *error)
{
	if (table->count >= table->room / 4 * 3 && grow(table, error))
		return -1;
	*find_slot(table, id) = (struct id_slot){id, value};
	table->count++;
	return 0;
}

void id_table_release(struct id_table *table, void (*release)(void *value))
{
	for (size_t i = 0; release && i < table->room; i++)
		if (table->slots[i].value)
			release(table->slots[i].value);
	free(table->slots);
	*table = (struct id_table){0};
}
