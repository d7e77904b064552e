/* SPDX-License-Identifier: GPL-2.0-or-later */
/* From logical addresses to the device. */
#include <inttypes.h>

#include "files/btrfs/btrfs.h"
#include "util/bytes.h"

enum {
	CHUNK_LENGTH = 0,
	CHUNK_TYPE = 24,
	CHUNK_STRIPE_COUNT = 44,
	CHUNK_STRIPES = 48
};
enum {
	STRIPE_OFFSET = 8,
	STRIPE_BYTES = 32
};

#define TYPE_DUP 0x20

static size_t measure_chunk(const uint8_t *item)
{
	return CHUNK_STRIPES + (size_t)get_le16(item + CHUNK_STRIPE_COUNT) * STRIPE_BYTES;
}

/* The size is what there is to read, which may be more than this chunk. */
static int decode_chunk(uint64_t address, const uint8_t *item, size_t size_bytes,
			struct btrfs_chunk *chunk, struct error *error)
{
	unsigned stripes;

	if (size_bytes < CHUNK_STRIPES + STRIPE_BYTES || size_bytes < measure_chunk(item))
		return btrfs_damaged(error, "the chunk at %" PRIu64 " is cut short", address);
	*chunk = (struct btrfs_chunk){address, get_le64(item + CHUNK_LENGTH), {0}};
	stripes = get_le16(item + CHUNK_STRIPE_COUNT);
	if (stripes != (get_le64(item + CHUNK_TYPE) & TYPE_DUP ? 2 : 1))
		return file_system_refuse(error, "btrfs with RAID over %u stripes", stripes);
	for (size_t i = 0; i < stripes; i++)
		chunk->offsets_bytes[i] =
			get_le64(item + CHUNK_STRIPES + i * STRIPE_BYTES + STRIPE_OFFSET);
	if (chunk->length_bytes > UINT64_MAX - address ||
	    (chunk->length_bytes | chunk->offsets_bytes[0] | chunk->offsets_bytes[1]) > INT64_MAX)
		return btrfs_damaged(error, "the chunk at %" PRIu64 " is too large", address);
	return 0;
}

static int add_chunk(struct buffer *list, const struct btrfs_chunk *chunk, struct error *error)
{
	struct btrfs_chunk *place = buffer_extend(list, sizeof(*chunk), error);

	if (!place)
		return -1;
	/* Only the superblock's few come out of order. */
	for (; place != list->data && place[-1].address > chunk->address; place--)
		*place = place[-1];
	*place = *chunk;
	return 0;
}

int btrfs_load_chunks(struct btrfs *btrfs, const uint8_t *first_chunks, size_t size_bytes,
		      struct btrfs_pointer tree, struct error *error)
{
	struct btrfs_cursor cursor =
		btrfs_items(tree, BTRFS_FIRST_OBJECT, BTRFS_CHUNK, 0, UINT64_MAX);
	struct btrfs_chunk chunk;
	size_t first_bytes;
	struct error damage;
	int status;

	for (size_t at = BTRFS_KEY_BYTES; at <= size_bytes;
	     at += measure_chunk(first_chunks + at) + BTRFS_KEY_BYTES)
		if (decode_chunk(btrfs_decode_key(first_chunks + at - BTRFS_KEY_BYTES).offset,
				 first_chunks + at, size_bytes - at, &chunk, error) ||
		    add_chunk(&btrfs->chunks, &chunk, error))
			return -1;
	first_bytes = btrfs->chunks.bytes;
	error_format(&damage, ERROR_DAMAGED, "the tree of chunks is empty");
	/* The tree repeats those. A chunk that is lost costs only what lies in it. */
	while ((status = btrfs_next(btrfs, &cursor, &damage))) {
		if (status > 0 && !decode_chunk(cursor.offset, cursor.bytes, cursor.size_bytes,
						&chunk, &damage)) {
			if (add_chunk(&btrfs->chunks, &chunk, error))
				return -1;
		} else if (damage.kind == ERROR_MEMORY || damage.kind == ERROR_UNSUPPORTED) {
			break;
		}
	}
	if (!status && btrfs->chunks.bytes > first_bytes)
		return 0;
	*error = damage;
	return -1;
}

int btrfs_locate(const struct btrfs *btrfs, uint64_t address, uint64_t length_bytes,
		 uint64_t offsets_bytes[2], struct error *error)
{
	const struct btrfs_chunk *chunks = btrfs->chunks.data;
	size_t low = 0, high = btrfs->chunks.bytes / sizeof(*chunks);

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (chunks[middle].address <= address)
			low = middle + 1;
		else
			high = middle;
	}
	if (low) {
		const struct btrfs_chunk *chunk = &chunks[low - 1];
		uint64_t skip_bytes = address - chunk->address;

		offsets_bytes[0] = chunk->offsets_bytes[0] + skip_bytes;
		offsets_bytes[1] =
			chunk->offsets_bytes[1] ? chunk->offsets_bytes[1] + skip_bytes : 0;
		if (skip_bytes < chunk->length_bytes &&
		    length_bytes <= chunk->length_bytes - skip_bytes)
			return 0;
	}
	return btrfs_damaged(error, "no chunk holds the address %" PRIu64, address);
}
