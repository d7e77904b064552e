/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The trees are walked side by side, a row at a time: the page in the same place of each. */
#include "target/vdo/walk.h"

#include <search.h>
#include <stdlib.h>

struct map_row {
	uint8_t pages[VDO_TREES][VDO_BLOCK_BYTES];
};

struct vdo_walk {
	const struct vdo_disk *disk;
	const struct vdo_replay *replay;
	vdo_visitor *visitor;
	void *context;
	struct map_row *rows; /* By height. */
	void *seen;	      /* A tsearch tree of PBNs. */
};

/* 1 the first time for each PBN, then 0. -1 if memory ran out. */
static int is_first_link(struct vdo_walk *walk, uint64_t pbn)
{
	uint64_t *key = malloc(sizeof(*key));
	uint64_t **node = NULL;

	if (key) {
		*key = pbn;
		node = tsearch(key, &walk->seen, vdo_compare_pbns);
	}
	if (node && *node == key)
		return 1;
	free(key);
	return node ? 0 : -1;
}

static int read_page(const struct vdo_walk *walk, struct vdo_visit *visit, uint8_t *page,
		     struct error *error)
{
	static const enum vdo_visit_kind kinds[] = {
		[VDO_PAGE_WRITTEN] = VDO_VISIT_SOUND,
		[VDO_PAGE_BLANK] = VDO_VISIT_BLANK,
		[VDO_PAGE_MISPLACED] = VDO_VISIT_MISPLACED,
	};

	if (vdo_disk_read(walk->disk, visit->pbn, 1, page, error)) {
		visit->kind = VDO_VISIT_UNREADABLE;
		return error->kind == ERROR_MEMORY ? -1 : 0;
	}
	visit->kind =
		kinds[vdo_replay_page(walk->replay, walk->disk->super.nonce, visit->pbn, page)];
	return 0;
}

static int follow_link(struct vdo_walk *walk, struct vdo_mapping link, struct vdo_visit *visit,
		       uint8_t *page, struct error *error)
{
	const struct vdo_super *super = &walk->disk->super;
	int is_first;

	if (visit->height == VDO_ROOT_HEIGHT)
		return read_page(walk, visit, page, error);
	if (visit->first_leaf * VDO_PAGE_SLOTS >= super->logical_blocks) {
		visit->kind = VDO_VISIT_BEYOND_END;
		return 0;
	}
	if (!vdo_is_valid_link(super, link)) {
		visit->kind = VDO_VISIT_BAD_LINK;
		return 0;
	}
	is_first = is_first_link(walk, link.pbn);
	if (is_first < 0)
		return error_no_memory(error);
	visit->kind = VDO_VISIT_REPEATED;
	return is_first ? read_page(walk, visit, page, error) : 0;
}

/* There is a link for each tree. first_leaf is that of tree 0. */
static int walk_row(struct vdo_walk *walk, const struct vdo_mapping *links, unsigned height,
		    uint64_t first_leaf, struct error *error)
{
	struct map_row *row = &walk->rows[height];
	unsigned sound_trees[VDO_TREES];
	unsigned sound_count = 0;

	for (unsigned tree = 0; tree < VDO_TREES; tree++) {
		struct vdo_visit visit = {
			.pbn = links[tree].pbn,
			.height = height,
			.first_leaf = first_leaf + tree,
			.page = row->pages[tree],
		};

		if (vdo_is_absent(links[tree]))
			continue;
		if (follow_link(walk, links[tree], &visit, row->pages[tree], error) ||
		    walk->visitor(walk->context, &visit, error))
			return -1;
		if (visit.kind == VDO_VISIT_SOUND)
			sound_trees[sound_count++] = tree;
	}
	for (unsigned slot = 0; height && sound_count && slot < VDO_PAGE_SLOTS; slot++) {
		struct vdo_mapping children[VDO_TREES] = {0};
		bool has_children = false;

		for (unsigned i = 0; i < sound_count; i++) {
			children[sound_trees[i]] = vdo_page_get(row->pages[sound_trees[i]], slot);
			has_children |= !vdo_is_absent(children[sound_trees[i]]);
		}
		if (has_children &&
		    walk_row(walk, children, height - 1,
			     first_leaf + slot * vdo_page_leaves(height - 1) * VDO_TREES, error))
			return -1;
	}
	return 0;
}

int vdo_walk(const struct vdo_disk *disk, const struct vdo_replay *replay, vdo_visitor *visitor,
	     void *context, struct error *error)
{
	struct vdo_walk walk = {
		.disk = disk, .replay = replay, .visitor = visitor, .context = context};
	struct vdo_mapping roots[VDO_TREES];
	int status;

	walk.rows = aligned_alloc(VDO_BLOCK_BYTES, (VDO_ROOT_HEIGHT + 1) * sizeof(*walk.rows));
	if (!walk.rows)
		return error_no_memory(error);
	for (unsigned tree = 0; tree < VDO_TREES; tree++)
		roots[tree] = vdo_mapping_make(VDO_WHOLE, disk->super.roots_pbn + tree);
	status = walk_row(&walk, roots, VDO_ROOT_HEIGHT, 0, error);
	tdestroy(walk.seen, free);
	free(walk.rows);
	return status;
}
