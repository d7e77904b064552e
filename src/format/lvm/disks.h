/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Reads the disks that the layer was given, and sorts them into groups. */
#pragma once

#include "format/lvm/group.h"
#include "graph/graph.h"

/* For all the texts that differ. A text counts as at least 16 bytes for each value. */
#define LVM_ALL_TEXTS_MAX_BYTES (256 * MIB)

/* A metadata area. */
struct lvm_copy {
	uint64_t offset_bytes;
	struct lvm_ring ring;
	struct lvm_group *group; /* What its text says, if that is sound. Equal texts share it. */
	struct lvm_fault fault;
	uint64_t sequence_at_most; /* Of a text that is not sound. */
};

struct lvm_disk {
	struct node *node;
	const char *name;
	uint64_t size_bytes;
	struct lvm_fault fault; /* Why it is no physical volume. */
	struct lvm_label label;
	struct lvm_copy copies[LVM_AREAS_MAX];
	struct lvm_group *owner; /* As its own copies have it. NULL if they do not say. */
	struct lvm_pv *pv;	 /* What it is in a group, or NULL. */
	struct lvm_group *group; /* That group. */
	bool is_checked;
};

struct lvm_disks {
	struct lvm_disk *disks;
	struct lvm_group **groups; /* The newest of each, by name and then by UUID. */
	unsigned disk_count, group_count;
	bool has_warned;
};

/* The inputs are open. What is wrong with them is kept in the result, and is no error. */
struct lvm_disks *lvm_disks_read(struct node *const *inputs, unsigned count, struct arena *arena,
				 struct error *error);

/* Reads a copy's text, which lvm_disks_read leaves out if another had the same checksum. */
int lvm_copy_verify(struct device *device, const struct lvm_copy *copy, struct error *error);

/* The second half of lvm_disks_read, once the disks have their labels and copies. */
int lvm_disks_match(struct lvm_disks *disks, struct arena *arena, struct error *error);
