/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A table from inodes to pointers, which only grows. */
#pragma once

#include "files/file_system.h"

/* Empty when zeroed. */
struct id_table {
	struct id_slot *slots;
	size_t count, room;
	uint64_t salt;
};

/* NULL if it is not there. */
void *id_table_get(const struct id_table *table, struct inode_id id);

/* For an inode that is not there yet, and a value that is not NULL. */
int id_table_put(struct id_table *table, struct inode_id id, void *value, struct error *error);

/* Calls release, unless it is NULL, with each value. */
void id_table_release(struct id_table *table, void (*release)(void *value));
