/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/lookup.h"

#include <errno.h>

static bool get_page(struct vdo_lookup *lookup)
{
	lookup->page = vdo_cache_get(lookup->cache, vdo_page_key(lookup->leaf, lookup->height),
				     lookup->pbn, &lookup->wait, lookup->request);
	return lookup->page != NULL;
}

/* From the page that is held, as far down as the map goes. False if it has to wait. */
static bool descend(struct vdo_lookup *lookup)
{
	while (lookup->height) {
		struct vdo_mapping link = vdo_page_get(lookup->page->bytes,
						       vdo_page_slot(lookup->leaf, lookup->height));

		if (vdo_is_absent(link))
			break;
		vdo_cache_release(lookup->page);
		lookup->page = NULL;
		lookup->height--;
		lookup->pbn = link.pbn;
		if (!vdo_is_valid_link(lookup->super, link)) {
			lookup->status = -EBADMSG;
			break;
		}
		if (!get_page(lookup))
			return false;
	}
	return true;
}

static void wait_ended(struct work_task *task)
{
	struct vdo_lookup *lookup = CONTAINER_OF(task, struct vdo_lookup, wait.task);

	lookup->page = vdo_cache_resume(&lookup->wait);
	lookup->status = lookup->wait.status;
	if (lookup->status || ((lookup->page || get_page(lookup)) && descend(lookup)))
		lookup->resume(lookup);
}

bool vdo_lookup_leaf(struct vdo_lookup *lookup, uint64_t leaf)
{
	lookup->leaf = leaf;
	lookup->status = 0;
	lookup->wait.task.run = wait_ended;
	for (lookup->height = 0; lookup->height < VDO_ROOT_HEIGHT; lookup->height++) {
		lookup->page = vdo_cache_find(lookup->cache, vdo_page_key(leaf, lookup->height));
		if (lookup->page)
			return descend(lookup);
	}
	lookup->pbn = lookup->super->roots_pbn + leaf % VDO_TREES;
	return get_page(lookup) && descend(lookup);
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
