/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "block/metadata/stock.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHUNK_BYTES MIB

/* Blocks of one size, in the order of their bytes. */
struct metadata_chunk {
	struct metadata_chunk *next;
	struct metadata_block blocks[];
};

static struct metadata_block **unused_of(struct metadata_stock *stock, uint32_t block_bytes)
{
	return &stock->unused[__builtin_ctz(block_bytes / METADATA_BLOCK_MIN_BYTES)];
}

static void push(struct metadata_block **unused, struct metadata_block *block)
{
	block->is_unused = true;
	atomic_store_explicit(&block->next, *unused, memory_order_release);
	*unused = block;
}

static void add_chunk(struct metadata_stock *stock, uint32_t block_bytes)
{
	const size_t count = CHUNK_BYTES / block_bytes;
	struct metadata_chunk *chunk = calloc(1, sizeof(*chunk) + count * sizeof(chunk->blocks[0]));
	uint8_t *bytes = chunk ? mmap(NULL, CHUNK_BYTES, PROT_READ | PROT_WRITE,
				      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
			       : MAP_FAILED;

	if (bytes == MAP_FAILED) {
		free(chunk);
		return;
	}
	/* A huge page would bring back the memory of unused blocks. */
	madvise(bytes, CHUNK_BYTES, MADV_NOHUGEPAGE);
	chunk->next = stock->chunks;
	stock->chunks = chunk;
	for (size_t i = count; i-- > 0;) {
		chunk->blocks[i].bytes = bytes + i * block_bytes;
		push(unused_of(stock, block_bytes), &chunk->blocks[i]);
	}
}

struct metadata_block *metadata_stock_take(struct metadata_stock *stock, uint32_t block_bytes)
{
	struct metadata_block **unused = unused_of(stock, block_bytes), *block;

	pthread_mutex_lock(&stock->lock);
	if (!*unused)
		add_chunk(stock, block_bytes);
	block = *unused;
	if (block) {
		*unused = block->next;
		block->is_unused = false;
	}
	pthread_mutex_unlock(&stock->lock);
	return block;
}

/* A block that is smaller than a page can give it up only along with its neighbours. */
static void drop_pages(struct metadata_block *block, uint32_t block_bytes)
{
	const size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
	const struct metadata_block *first =
		block - (uintptr_t)block->bytes % page_bytes / block_bytes;

	for (size_t i = 0; i < page_bytes / block_bytes; i++) {
		if (!first[i].is_unused)
			return;
	}
	madvise(first->bytes, max_u64(page_bytes, block_bytes), MADV_DONTNEED);
}

void metadata_stock_give(struct metadata_stock *stock, struct metadata_block *block,
			 uint32_t block_bytes)
{
	pthread_mutex_lock(&stock->lock);
	push(unused_of(stock, block_bytes), block);
	drop_pages(block, block_bytes);
	pthread_mutex_unlock(&stock->lock);
}

void metadata_stock_empty(struct metadata_stock *stock)
{
	while (stock->chunks) {
		struct metadata_chunk *chunk = stock->chunks;

		stock->chunks = chunk->next;
		munmap(chunk->blocks[0].bytes, CHUNK_BYTES);
		free(chunk);
	}
	memset(stock->unused, 0, sizeof(stock->unused));
}
