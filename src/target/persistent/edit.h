/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Changing a btree, within a step. Each node on the way is first shadowed: copied to a fresh block,
 * unless it is one. If the original has other parents, all that it points to gains a reference.
 * As in the kernel, every node but the root stays at least a third full.
 */
#pragma once

#include "target/persistent/metadata.h"

struct pd_tree {
	struct pd_metadata *metadata;
	uint64_t root; /* It changes, and whoever points to it must follow. */
	unsigned value_bytes;
	bool is_shareable; /* Otherwise a node with two parents is damage. */
	/* Optional. Counts a new reference to what a value points to. */
	int (*share_value)(void *context, const uint8_t *value);
	void *context;
};

/* That key's value, to be changed before the tree is used again. A new one is zeros. */
uint8_t *pd_tree_edit(struct pd_tree *tree, uint64_t key, bool *is_new);

/* The key has to be there. What its value points to is the caller's to release. */
int pd_tree_remove(struct pd_tree *tree, uint64_t key);
