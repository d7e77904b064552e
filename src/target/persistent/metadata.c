/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/persistent/metadata.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define MAGIC_OFFSET 32
#define RUN_BLOCKS (DEVICE_PIECE_BYTES / PD_BLOCK_BYTES)

struct pd_metadata *pd_open(struct device *device, struct error *error)
{
	struct pd_metadata *metadata = calloc(1, sizeof(*metadata));

	if (!metadata) {
		(void)error_no_memory(error);
		return NULL;
	}
	metadata->device = device;
	metadata->call = blocking_call_create(device, error);
	if (metadata->call)
		return metadata;
	free(metadata);
	return NULL;
}

static void drop(struct pd_metadata *metadata, struct pd_page **link)
{
	struct pd_page *page = *link;

	*link = page->next_in_bucket;
	metadata->page_count--;
	free(page);
}

void pd_close(struct pd_metadata *metadata)
{
	if (!metadata)
		return;
	for (size_t i = 0; i < PD_BUCKETS; i++) {
		while (metadata->buckets[i])
			drop(metadata, &metadata->buckets[i]);
	}
	blocking_call_destroy(metadata->call);
	free(metadata);
}

int pd_damaged(struct pd_metadata *metadata, uint64_t block, const char *fault)
{
	metadata->status = -EBADMSG;
	return error_set(&metadata->error, ERROR_DAMAGED, "metadata block %" PRIu64 " of %s %s",
			 block, metadata->device->name, fault);
}

int pd_fail(struct pd_metadata *metadata, int status, const char *what)
{
	metadata->status = status;
	return error_set_errno(&metadata->error, status, "%s", what);
}

int pd_error(const struct pd_metadata *metadata, struct error *error)
{
	*error = metadata->error;
	return -1;
}

static void *allocate(struct pd_metadata *metadata, size_t bytes)
{
	void *memory = malloc(bytes);

	if (!memory) {
		metadata->status = -ENOMEM;
		(void)error_no_memory(&metadata->error);
	}
	return memory;
}

int pd_transfer(struct pd_metadata *metadata, struct blocking_call *call, enum request_op op,
		uint64_t offset_bytes, void *data, uint64_t length_bytes)
{
	if (blocking_call_start(call, op, offset_bytes, data, length_bytes, &metadata->error) ==
		    0 &&
	    blocking_call_wait(call, &metadata->error) == 0)
		return 0;
	metadata->status = call->request.status ? call->request.status : -EIO;
	return -1;
}

int pd_read(struct pd_metadata *metadata, uint64_t block, enum pd_kind kind, uint8_t *bytes)
{
	const char *fault;

	if (block >= metadata->device->size_bytes / PD_BLOCK_BYTES)
		return pd_damaged(metadata, block, "is beyond the end of the device");
	if (pd_transfer(metadata, metadata->call, REQUEST_READ, block * PD_BLOCK_BYTES, bytes,
			PD_BLOCK_BYTES) < 0)
		return -1;
	fault = pd_block_fault(bytes, kind, block);
	return fault ? pd_damaged(metadata, block, fault) : 0;
}

int pd_read_superblock(struct pd_metadata *metadata, enum pd_kind kind, uint64_t magic,
		       const char *owner, uint8_t *bytes)
{
	const struct device *device = metadata->device;
	const char *fault;

	if (pd_transfer(metadata, metadata->call, REQUEST_READ, 0, bytes, PD_BLOCK_BYTES) < 0)
		return -1;
	if (memcmp(bytes, device->engine->zeros, PD_BLOCK_BYTES) == 0)
		return 1;
	if (get_le64(bytes + MAGIC_OFFSET) != magic) {
		metadata->status = -EBADMSG;
		return error_set(&metadata->error, ERROR_UNSUPPORTED,
				 "%s does not hold the metadata of a %s", device->name, owner);
	}
	fault = pd_block_fault(bytes, kind, 0);
	return fault ? pd_damaged(metadata, 0, fault) : 0;
}

/* The link to that block's page, or the null one where it would go. */
static struct pd_page **link_to(struct pd_metadata *metadata, uint64_t block)
{
	struct pd_page **link = &metadata->buckets[block % PD_BUCKETS];

	while (*link && (*link)->block != block)
		link = &(*link)->next_in_bucket;
	return link;
}

static struct pd_page *add_page(struct pd_metadata *metadata, struct pd_page **link, uint64_t block,
				enum pd_kind kind)
{
	*link = allocate(metadata, sizeof(**link));
	if (*link) {
		**link = (struct pd_page){.block = block, .kind = kind};
		metadata->page_count++;
	}
	return *link;
}

struct pd_page *pd_get(struct pd_metadata *metadata, uint64_t block, enum pd_kind kind)
{
	struct pd_page **link = link_to(metadata, block);
	struct pd_page *page = *link;

	if (page && page->kind != kind) {
		pd_damaged(metadata, block, "is used for two purposes");
		return NULL;
	}
	if (page)
		return page;
	page = add_page(metadata, link, block, kind);
	if (page && pd_read(metadata, block, kind, page->bytes) < 0) {
		drop(metadata, link);
		return NULL;
	}
	return page;
}

void pd_trim(struct pd_metadata *metadata, size_t pages)
{
	if (metadata->page_count <= pages)
		return;
	for (size_t i = 0; i < PD_BUCKETS; i++) {
		for (struct pd_page **link = &metadata->buckets[i]; *link;) {
			if ((*link)->is_fresh)
				link = &(*link)->next_in_bucket;
			else
				drop(metadata, link);
		}
	}
}

void pd_begin(struct pd_metadata *metadata, const struct pd_space *committed)
{
	metadata->committed = *committed;
	/* Block 0 is the superblock. */
	metadata->open = (struct pd_allocation){.space = *committed, .next_block = 1};
	metadata->before_step = metadata->open;
}

static void join_step(struct pd_metadata *metadata, struct pd_page *page)
{
	page->is_in_step = true;
	page->next_in_step = metadata->step_pages;
	metadata->step_pages = page;
}

struct pd_page *pd_make(struct pd_metadata *metadata, uint64_t block, enum pd_kind kind)
{
	struct pd_page **link = link_to(metadata, block);
	struct pd_page *page = *link ? *link : add_page(metadata, link, block, kind);

	if (!page)
		return NULL;
	/* One that is in memory already is left from an earlier transaction. */
	assert(!page->is_fresh);
	memset(page->bytes, 0, PD_BLOCK_BYTES);
	page->kind = kind;
	page->is_fresh = true;
	join_step(metadata, page);
	return page;
}

int pd_edit(struct pd_metadata *metadata, struct pd_page *page)
{
	assert(page->is_fresh);
	if (page->is_in_step)
		return 0;
	page->before_step = allocate(metadata, PD_BLOCK_BYTES);
	if (!page->before_step)
		return -1;
	memcpy(page->before_step, page->bytes, PD_BLOCK_BYTES);
	join_step(metadata, page);
	return 0;
}

void pd_end_step(struct pd_metadata *metadata, bool keeps)
{
	while (metadata->step_pages) {
		struct pd_page *page = metadata->step_pages;
		uint8_t *before = page->before_step;

		metadata->step_pages = page->next_in_step;
		page->is_in_step = false;
		page->before_step = NULL;
		if (!keeps && before)
			memcpy(page->bytes, before, PD_BLOCK_BYTES);
		else if (!keeps)
			drop(metadata, link_to(metadata, page->block));
		free(before);
	}
	if (keeps)
		metadata->before_step = metadata->open;
	else
		metadata->open = metadata->before_step;
}

/* Writes a fresh page together with those that follow it. Not if it is part of an earlier run. */
static int write_run(struct pd_metadata *metadata, const struct pd_page *page, uint8_t *buffer)
{
	const uint64_t first = page->block;
	const struct pd_page *previous = *link_to(metadata, first - 1);
	uint64_t count = 0;

	if (first % RUN_BLOCKS && previous && previous->is_fresh)
		return 0;
	do {
		uint8_t *bytes = buffer + count * PD_BLOCK_BYTES;

		memcpy(bytes, page->bytes, PD_BLOCK_BYTES);
		pd_block_seal(bytes, page->kind, page->block);
		page = *link_to(metadata, first + ++count);
	} while ((first + count) % RUN_BLOCKS && page && page->is_fresh);
	return pd_transfer(metadata, metadata->call, REQUEST_WRITE, first * PD_BLOCK_BYTES, buffer,
			   count * PD_BLOCK_BYTES);
}

int pd_write_fresh(struct pd_metadata *metadata, void (*written)(void *context, uint64_t block),
		   void *context)
{
	uint8_t *buffer = allocate(metadata, DEVICE_PIECE_BYTES);
	int status = buffer ? 0 : -1;

	for (size_t i = 0; i < PD_BUCKETS; i++) {
		for (const struct pd_page *page = metadata->buckets[i]; page && !status;
		     page = page->next_in_bucket) {
			if (page->is_fresh) {
				status = write_run(metadata, page, buffer);
				written(context, page->block);
			}
		}
	}
	free(buffer);
	return status;
}

int pd_commit(struct pd_metadata *metadata, uint8_t *superblock)
{
	const struct pd_space space = metadata->open.space;
	struct blocking_call *call = metadata->call;

	/* Only its first sector ever changes, so it cannot be torn. */
	if (pd_transfer(metadata, call, REQUEST_FLUSH, 0, NULL, 0) < 0 ||
	    pd_transfer(metadata, call, REQUEST_WRITE, 0, superblock, PD_BLOCK_BYTES) < 0 ||
	    pd_transfer(metadata, call, REQUEST_FLUSH, 0, NULL, 0) < 0)
		return -1;
	for (size_t i = 0; i < PD_BUCKETS; i++) {
		for (struct pd_page *page = metadata->buckets[i]; page; page = page->next_in_bucket)
			page->is_fresh = false;
	}
	pd_begin(metadata, &space);
	return 0;
}
