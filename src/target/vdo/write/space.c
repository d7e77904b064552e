/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/write/space.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "target/vdo/recount.h"

#define COUNT_BUSY 255
#define LOAD_STEP_BLOCKS 4096

static size_t counts_bytes(const struct vdo_super *super)
{
	return super->slab_count * super->slab.blocks;
}

static uint8_t *count_of(const struct vdo_space *space, uint64_t pbn)
{
	return &space->counts[pbn - space->super->slabs_pbn];
}

int vdo_space_init(struct vdo_space *space, const struct vdo_super *super, struct error *error)
{
	void *counts = mmap(NULL, counts_bytes(super), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	*space = (struct vdo_space){
		.free_blocks = vdo_data_blocks(super),
		.super = super,
		.counts = counts == MAP_FAILED ? NULL : counts,
		.slab_free_blocks = calloc(super->slab_count, sizeof(uint32_t)),
	};
	if (!space->counts || !space->slab_free_blocks)
		return error_no_memory(error);
	for (uint32_t slab = 0; slab < super->slab_count; slab++)
		space->slab_free_blocks[slab] = (uint32_t)super->slab.data_blocks;
	return 0;
}

void vdo_space_release(struct vdo_space *space)
{
	if (space->counts)
		munmap(space->counts, counts_bytes(space->super));
	free(space->slab_free_blocks);
	free(space->freed.pbns);
}

void vdo_space_load(struct vdo_space *space, uint32_t slab, const uint8_t *counts)
{
	uint64_t blocks = space->super->slab.data_blocks;
	uint8_t *own = count_of(space, vdo_slab_pbn(space->super, slab));
	uint32_t *free_blocks = &space->slab_free_blocks[slab];

	if (*free_blocks != blocks)
		memset(own, 0, blocks);
	space->free_blocks -= *free_blocks;
	*free_blocks = (uint32_t)blocks;
	for (uint64_t first = 0; counts && first < blocks; first += LOAD_STEP_BLOCKS) {
		uint64_t length = min_u64(LOAD_STEP_BLOCKS, blocks - first);
		uint64_t used = vdo_counts_used(counts + first, length);

		if (used)
			memcpy(own + first, counts + first, length);
		*free_blocks -= (uint32_t)used;
	}
	space->free_blocks += *free_blocks;
}

const uint8_t *vdo_space_counts(const struct vdo_space *space, uint32_t slab)
{
	return count_of(space, vdo_slab_pbn(space->super, slab));
}

uint32_t vdo_space_slab_free(const struct vdo_space *space, uint32_t slab)
{
	return space->slab_free_blocks[slab];
}

/* An early slab keeps a sparse image small. One with little room would scatter the writes. */
static uint32_t choose_slab(const struct vdo_space *space)
{
	const uint32_t *free_blocks = space->slab_free_blocks;
	uint32_t best = 0;

	for (uint32_t slab = 0; slab < space->super->slab_count; slab++) {
		if (free_blocks[slab] > space->super->slab.data_blocks / 4)
			return slab;
		if (free_blocks[slab] > free_blocks[best])
			best = slab;
	}
	return best;
}

/* Moves next_pbn to a free block, if the rest of its slab has one. */
static bool find_free(struct vdo_space *space)
{
	const uint8_t *from, *found;

	if (space->next_pbn == space->end_pbn)
		return false;
	from = count_of(space, space->next_pbn);
	found = memchr(from, 0, space->end_pbn - space->next_pbn);
	if (found)
		space->next_pbn += (uint64_t)(found - from);
	return found != NULL;
}

uint64_t vdo_space_allocate(struct vdo_space *space)
{
	assert(space->free_blocks);
	while (!find_free(space)) {
		space->next_pbn = vdo_slab_pbn(space->super, choose_slab(space));
		space->end_pbn = space->next_pbn + space->super->slab.data_blocks;
	}
	*count_of(space, space->next_pbn) = COUNT_BUSY;
	space->slab_free_blocks[vdo_slab_of(space->super, space->next_pbn)]--;
	space->free_blocks--;
	return space->next_pbn++;
}

void vdo_space_settle(struct vdo_space *space, uint64_t pbn, unsigned count)
{
	assert(*count_of(space, pbn) == COUNT_BUSY && count <= VDO_COUNT_MAX);
	*count_of(space, pbn) = (uint8_t)count;
	if (count)
		return;
	space->slab_free_blocks[vdo_slab_of(space->super, pbn)]++;
	space->free_blocks++;
}

bool vdo_space_may_be_page(const struct vdo_space *space, uint64_t pbn)
{
	return *count_of(space, pbn) == VDO_COUNT_MAX;
}

bool vdo_space_can_hold(const struct vdo_space *space, uint64_t pbn, unsigned references)
{
	unsigned count = *count_of(space, pbn);

	return count && count + references <= VDO_COUNT_MAX;
}

void vdo_space_hold(struct vdo_space *space, uint64_t pbn, unsigned references)
{
	assert(vdo_space_can_hold(space, pbn, references));
	*count_of(space, pbn) += (uint8_t)references;
}

/* Without the memory to list it, a block stays busy until the volume is next opened. */
static void list_as_freed(struct vdo_pbn_list *list, uint64_t pbn)
{
	if (list->count == list->capacity) {
		size_t capacity = max_u64(2 * list->capacity, 1024);
		uint64_t *pbns = reallocarray(list->pbns, capacity, sizeof(*pbns));

		if (!pbns)
			return;
		list->pbns = pbns;
		list->capacity = capacity;
	}
	list->pbns[list->count++] = pbn;
}

bool vdo_space_drop(struct vdo_space *space, uint64_t pbn)
{
	uint8_t *count = count_of(space, pbn);

	if (!*count || *count == COUNT_BUSY)
		return false;
	if (!--*count) {
		*count = COUNT_BUSY;
		list_as_freed(&space->freed, pbn);
	}
	return true;
}
