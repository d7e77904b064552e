/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/lookup.h"

#include <errno.h>

#define SALVAGE_READS 3

static int validate_page(void *context, struct metadata_wait *wait, int status)
{
	const struct vdo_map *map = context;
	uint8_t *page = wait->block->bytes;

	if (map->salvages && status && wait->reads < SALVAGE_READS)
		return METADATA_READ_AGAIN;
	if (!status && vdo_replay_page(map->replay, map->disk->super.nonce,
				       vdo_disk_pbn(map->disk, wait->offset_bytes),
				       page) == VDO_PAGE_MISPLACED)
		status = -EBADMSG;
	if (map->salvages && status && status != -ENOMEM) {
		/* The last possible PBN is never a data block. */
		memset(page, UINT8_MAX, VDO_BLOCK_BYTES);
		return 0;
	}
	return status;
}

int vdo_map_open(struct vdo_map *map, bool gets_changed, struct error *error)
{
	const struct metadata_options options = {
		.device = map->disk->device,
		.block_bytes = VDO_BLOCK_BYTES,
		.validate = validate_page,
		.context = map,
		.gets_dirty = gets_changed,
	};

	map->pages = metadata_open(&options, error);
	return map->pages ? 0 : -1;
}

static void take_result(struct vdo_lookup *lookup)
{
	lookup->page = lookup->wait.block;
	lookup->status = lookup->wait.status;
}

static void page_came(struct metadata_wait *wait);

/* False if it has to wait. */
static bool get_page(struct vdo_lookup *lookup, uint64_t pbn)
{
	lookup->wait = (struct metadata_wait){
		.key = vdo_page_key(lookup->leaf, lookup->height),
		.offset_bytes = vdo_disk_offset(lookup->map->disk, pbn),
		.request = lookup->request,
		.done = page_came,
	};
	if (!metadata_get(lookup->map->pages, &lookup->wait))
		return false;
	take_result(lookup);
	return true;
}

/* From the page that is held, if any, as far down as the map goes. False if it has to wait. */
static bool descend(struct vdo_lookup *lookup)
{
	while (lookup->page && lookup->height) {
		struct vdo_mapping link = vdo_page_get(lookup->page->bytes,
						       vdo_page_slot(lookup->leaf, lookup->height));

		if (vdo_is_absent(link))
			break;
		metadata_release(lookup->page);
		lookup->page = NULL;
		lookup->height--;
		if (!vdo_is_valid_link(lookup->super, link))
			lookup->status = -EBADMSG;
		else if (!get_page(lookup, link.pbn))
			return false;
	}
	return true;
}

static void page_came(struct metadata_wait *wait)
{
	struct vdo_lookup *lookup = CONTAINER_OF(wait, struct vdo_lookup, wait);

	take_result(lookup);
	if (descend(lookup))
		lookup->resume(lookup);
}

bool vdo_lookup_leaf(struct vdo_lookup *lookup, uint64_t leaf)
{
	lookup->leaf = leaf;
	lookup->status = 0;
	for (lookup->height = 0; lookup->height < VDO_ROOT_HEIGHT; lookup->height++) {
		lookup->page =
			metadata_find(lookup->map->pages, vdo_page_key(leaf, lookup->height));
		if (lookup->page)
			return descend(lookup);
	}
	return get_page(lookup, lookup->super->roots_pbn + leaf % VDO_TREES) && descend(lookup);
}

void vdo_gaps_note(struct vdo_gaps *gaps, const struct vdo_lookup *lookup)
{
	unsigned slot = vdo_page_slot(lookup->leaf, lookup->height);
	uint64_t passed;

	while (slot < VDO_PAGE_SLOTS && vdo_is_absent(vdo_page_get(lookup->page->bytes, slot)))
		slot++;
	passed = vdo_page_first_leaf(lookup->leaf, lookup->height) / VDO_TREES +
		 slot * vdo_page_leaves(lookup->height - 1);
	gaps->leaves_passed[lookup->leaf % VDO_TREES] = (uint32_t)min_u64(passed, UINT32_MAX);
}

uint64_t vdo_gaps_next_leaf(const struct vdo_gaps *gaps, uint64_t after)
{
	uint64_t first = UINT64_MAX;

	for (uint64_t leaf = after + 1; leaf <= after + VDO_TREES; leaf++) {
		uint64_t tree = leaf % VDO_TREES;
		uint64_t known = (uint64_t)gaps->leaves_passed[tree] * VDO_TREES + tree;

		if (known <= leaf)
			return leaf;
		first = min_u64(first, known);
	}
	return first;
}
