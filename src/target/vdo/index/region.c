/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/index/region.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <uuid.h>

#include "block/blocking.h"
#include "block/sweep.h"

struct uds_region *uds_region_create(struct device *device, const struct uds_identity *identity)
{
	const struct uds_shape *shape = &identity->shape;
	struct uds_region *region = malloc(sizeof(*region));

	if (!region)
		return NULL;
	*region = (struct uds_region){
		.device = device,
		.identity = *identity,
		.chapter = aligned_alloc(VDO_BLOCK_BYTES, uds_chapter_bytes(shape)),
		.scratch = malloc(2 * sizeof(uint64_t) * shape->chapter_records),
		.page_map = calloc(1, uds_page_map_bytes(shape)),
	};
	if (region->chapter && region->scratch && region->page_map)
		return region;
	uds_region_destroy(region);
	return NULL;
}

void uds_region_destroy(struct uds_region *region)
{
	if (!region)
		return;
	free(region->page_map);
	free(region->scratch);
	free(region->chapter);
	free(region);
}

/* The super block comes next, so no mistake here may go unnoticed. */
static uint64_t device_offset(const struct uds_region *region, uint64_t offset_bytes,
			      uint64_t length_bytes)
{
	assert(offset_bytes + length_bytes <= region->identity.shape.blocks * VDO_BLOCK_BYTES);
	return region->identity.first_block * VDO_BLOCK_BYTES + offset_bytes;
}

int uds_region_read(const struct uds_region *region, uint64_t offset_bytes, void *data,
		    uint64_t length_bytes, struct error *error)
{
	return device_read(region->device, device_offset(region, offset_bytes, length_bytes), data,
			   length_bytes, error);
}

int uds_region_write(const struct uds_region *region, uint64_t offset_bytes, const void *data,
		     uint64_t length_bytes, struct error *error)
{
	return device_write(region->device, device_offset(region, offset_bytes, length_bytes), data,
			    length_bytes, error);
}

int uds_region_flush(struct uds_region *region, struct error *error)
{
	region->unsaving = false;
	return device_flush(region->device, error);
}

int uds_region_read_header(struct uds_region *region, enum uds_header_kind *kind,
			   struct error *error)
{
	if (uds_region_read(region, 0, region->chapter, UDS_HEADER_BYTES, error))
		return -1;
	*kind = uds_header_decode(&region->identity, region->chapter);
	return 0;
}

int uds_region_write_header(struct uds_region *region, struct error *error)
{
	uint8_t seed[UDS_SEED_BYTES];

	for (size_t at = 0; at < sizeof(seed); at += sizeof(uuid_t))
		uuid_generate_random(seed + at);
	uds_header_encode(&region->identity, seed, region->chapter);
	return uds_region_write(region, 0, region->chapter, UDS_HEADER_BYTES, error);
}

int uds_region_unsave(struct uds_region *region, unsigned save, struct error *error)
{
	if (!region->saved[save])
		return 0;
	region->saved[save] = false;
	region->unsaving = true;
	return uds_region_write(region,
				uds_save_block(&region->identity.shape, save) * VDO_BLOCK_BYTES,
				region->device->engine->zeros, VDO_BLOCK_BYTES, error);
}

static uint64_t chapter_offset(const struct uds_region *region, uint64_t number)
{
	return uds_chapter_block(&region->identity.shape, number) * VDO_BLOCK_BYTES;
}

struct chapter_search {
	struct sweep sweep; /* With a job for each place in the ring. */
	const struct uds_region *region;
	_Atomic uint64_t open_chapter;
};

static struct sweep_transfer search_place(const struct sweep *sweep, const struct sweep_job *job)
{
	struct chapter_search *search = CONTAINER_OF(sweep, struct chapter_search, sweep);
	const struct uds_region *region = search->region;
	uint64_t found, open = atomic_load(&search->open_chapter);

	if (!job->last)
		return (struct sweep_transfer){
			region->device, REQUEST_READ,
			device_offset(region, chapter_offset(region, job->number), VDO_BLOCK_BYTES),
			VDO_BLOCK_BYTES, job->memory};
	if (uds_chapter_number(job->memory, region->identity.nonce, &found) &&
	    found < UDS_CHAPTER_LIMIT && found % sweep->jobs == job->number) {
		while (open <= found &&
		       !atomic_compare_exchange_weak(&search->open_chapter, &open, found + 1))
			continue;
	}
	return (struct sweep_transfer){0};
}

/* A binary search would do, but for the gaps that a power cut can leave among the newest. */
int uds_region_find_open_chapter(struct uds_region *region, uint64_t *number, struct error *error)
{
	struct chapter_search search = {
		.sweep = {.devices = {region->device},
			  .jobs = region->identity.shape.chapters,
			  .job_bytes = VDO_BLOCK_BYTES,
			  .memory_bytes = VDO_BLOCK_BYTES,
			  .step = search_place},
		.region = region,
	};
	int status = sweep_run(&search.sweep, &(struct copy_options){0}, error);

	*number = atomic_load(&search.open_chapter);
	return status;
}

static void map_pages(struct uds_region *region, uint64_t number)
{
	const struct uds_shape *shape = &region->identity.shape;
	uint32_t pages = shape->index_pages - 1;
	uint8_t *to = region->page_map + number % shape->chapters * pages * sizeof(uint16_t);

	for (uint32_t page = 0; page < pages; page++)
		to = put_le16(to, uds_chapter_last_list(region->chapter, page));
}

int uds_region_read_chapter(struct uds_region *region, uint64_t number, bool *sound,
			    struct error *error)
{
	const struct uds_identity *identity = &region->identity;

	if (uds_region_read(region, chapter_offset(region, number), region->chapter,
			    uds_chapter_bytes(&identity->shape), error))
		return -1;
	*sound = uds_chapter_is_sound(&identity->shape, identity->nonce, number, region->chapter);
	if (*sound)
		map_pages(region, number);
	return 0;
}

int uds_region_write_chapter(struct uds_region *region, uint64_t number, struct uds_record *records,
			     struct error *error)
{
	const struct uds_identity *identity = &region->identity;

	for (unsigned save = 0; save < UDS_SAVES; save++)
		if (uds_region_unsave(region, save, error))
			return -1;
	/* Until the ring wraps around, nothing that a save describes is overwritten. */
	if (region->unsaving && number >= identity->shape.chapters &&
	    uds_region_flush(region, error))
		return -1;
	uds_chapter_encode(&identity->shape, identity->nonce, number, records, region->scratch,
			   region->chapter);
	uds_chapter_set_nonce(region->chapter, ~identity->nonce);
	map_pages(region, number);
	return uds_region_write(region, chapter_offset(region, number), region->chapter,
				uds_chapter_bytes(&identity->shape), error);
}

int uds_region_seal_chapter(struct uds_region *region, uint64_t number, struct error *error)
{
	uint64_t offset_bytes = chapter_offset(region, number);
	uint8_t block[VDO_BLOCK_BYTES];

	if (uds_region_read(region, offset_bytes, block, sizeof(block), error))
		return -1;
	uds_chapter_set_nonce(block, region->identity.nonce);
	return uds_region_write(region, offset_bytes, block, sizeof(block), error);
}
