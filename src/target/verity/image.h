/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A verified image: its geometry, devices and root hash. It is all that the layer, the builder and
 * the checker share.
 *
 * FEC covers the data and then the hash device, from the start of the tree. Those blocks are dealt
 * out to rounds in turn, so that neighbours fall into different ones. The same byte of each block
 * of a round makes a message, and the parity of one message follows that of another on the FEC
 * device.
 */
#pragma once

#include "block/metadata.h"
#include "target/verity/format.h"

struct verity_fec {
	struct device *device; /* NULL if there is no FEC. */
	uint64_t offset_bytes;
	unsigned roots;
	uint64_t covered_bytes; /* Whole blocks. Messages are filled up with zeros. */
	uint64_t rounds;
};

/* The devices are adapted and large enough. Constant while in use. */
struct verity_image {
	struct verity_geometry geometry;
	struct device *data, *hash;
	struct verity_fec fec;
	uint8_t root[BLOCK_HASH_DIGEST_MAX_BYTES];

	/* Made by verity_image_start. */
	struct block_hash
		*hasher; /* Each worker is a user, and verity_blocking_user is one more. */
	struct reed_solomon *code;
};

/* Sets what follows from the roots. FEC covers the hash device up to hash_end_bytes. */
void verity_fec_lay_out(struct verity_fec *fec, const struct verity_geometry *geometry,
			uint64_t hash_end_bytes);

/* The size of the parity. */
uint64_t verity_fec_bytes(const struct verity_fec *fec, const struct verity_geometry *geometry);

int verity_image_start(struct verity_image *image, struct error *error);

/* Also after a start that failed, or none. */
void verity_image_stop(struct verity_image *image);

static inline struct device *verity_device_of(const struct verity_image *image, unsigned level)
{
	return level ? image->hash : image->data;
}

/* The hasher's user for code off the workers, of which one thread runs at a time. */
static inline unsigned verity_blocking_user(const struct verity_image *image)
{
	return image->data->engine->options.threads;
}

/* The most that a request to any of its devices takes. */
static inline uint32_t verity_request_bytes(const struct verity_image *image)
{
	return (uint32_t)max_u64(max_u64(image->data->request_bytes, image->hash->request_bytes),
				 image->fec.device ? image->fec.device->request_bytes : 0);
}

/* Hashes adjacent blocks of that level into slots, as a hash block holds them. */
void verity_hash_blocks(const struct verity_image *image, unsigned user, unsigned level,
			const void *blocks, size_t count, uint8_t *slots);

bool verity_matches(const struct verity_image *image, unsigned user, unsigned level,
		    const void *contents, const uint8_t *digest);

/*
 * Whether a hash block has digests beyond those that the count of data blocks calls for. Only the
 * last of a level can. In a verified block, that proves that the tree was made for more data.
 */
bool verity_has_spare_digests(const struct verity_image *image, struct verity_block block,
			      const uint8_t *contents);

/* Not on a worker. False if any of them cannot be read. */
bool verity_read_blocks(const struct verity_image *image, struct verity_block first, size_t count,
			void *contents);

/*
 * Any thread. Copies the slots of count siblings from first on, if their parent is cached. A hash
 * block's key in the cache is its verity_tree_number.
 */
static inline bool verity_peek_slots(const struct verity_geometry *geometry, struct metadata *cache,
				     struct verity_block first, size_t count, uint8_t *slots)
{
	return metadata_peek(cache, verity_tree_number(geometry, verity_parent(geometry, first)),
			     verity_slot_offset(geometry, first), count * geometry->slot_bytes,
			     slots);
}

/* Where a byte that FEC covers is stored. */
struct verity_place {
	struct device *device;
	uint64_t offset_bytes;
	uint64_t left_bytes; /* Covered, on that device, from there on. */
};

struct verity_place verity_fec_place(const struct verity_image *image,
				     uint64_t covered_offset_bytes);

/* A block's place among those that FEC covers. */
static inline uint64_t verity_fec_number(const struct verity_geometry *geometry,
					 struct verity_block block)
{
	return (block.level ? geometry->level_blocks[0] : 0) + verity_tree_number(geometry, block);
}
