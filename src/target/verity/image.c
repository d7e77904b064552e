/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/verity/image.h"

#include <stdlib.h>
#include <string.h>

#include "block/blocking.h"
#include "crypto/reed_solomon.h"

void verity_fec_lay_out(struct verity_fec *fec, const struct verity_geometry *geometry,
			uint64_t hash_end_bytes)
{
	uint32_t block_bytes = geometry->parameters.data_block_bytes;
	uint64_t end_bytes =
		max_u64(round_down(hash_end_bytes, block_bytes), geometry->tree_offset_bytes);

	fec->covered_bytes = geometry->data_bytes + (end_bytes - geometry->tree_offset_bytes);
	fec->rounds = (fec->covered_bytes / block_bytes - 1) / (RS_SYMBOLS - fec->roots) + 1;
}

uint64_t verity_fec_bytes(const struct verity_fec *fec, const struct verity_geometry *geometry)
{
	return fec->rounds * fec->roots * geometry->parameters.data_block_bytes;
}

struct verity_place verity_fec_place(const struct verity_image *image,
				     uint64_t covered_offset_bytes)
{
	const struct verity_geometry *geometry = &image->geometry;

	if (covered_offset_bytes < geometry->data_bytes)
		return (struct verity_place){image->data, covered_offset_bytes,
					     geometry->data_bytes - covered_offset_bytes};
	return (struct verity_place){image->hash,
				     geometry->tree_offset_bytes +
					     (covered_offset_bytes - geometry->data_bytes),
				     image->fec.covered_bytes - covered_offset_bytes};
}

int verity_image_start(struct verity_image *image, struct error *error)
{
	const struct verity_parameters *parameters = &image->geometry.parameters;
	const struct block_hash_spec spec = {
		.name = parameters->hash,
		.salt = parameters->salt,
		.salt_bytes = parameters->salt_bytes,
		.salt_last = parameters->format == 0,
		.users = verity_blocking_user(image) + 1,
	};

	if (image->fec.device) {
		image->code = reed_solomon_new(image->fec.roots);
		if (!image->code)
			return error_no_memory(error);
	}
	image->hasher = block_hash_new(&spec, error);
	return image->hasher ? 0 : -1;
}

void verity_image_stop(struct verity_image *image)
{
	block_hash_free(image->hasher);
	free(image->code);
}

void verity_hash_blocks(const struct verity_image *image, unsigned user, unsigned level,
			const void *blocks, size_t count, uint8_t *slots)
{
	block_hash_run(image->hasher, user, blocks, verity_block_bytes(&image->geometry, level),
		       count, slots, image->geometry.slot_bytes);
}

bool verity_matches(const struct verity_image *image, unsigned user, unsigned level,
		    const void *contents, const uint8_t *digest)
{
	uint8_t actual[BLOCK_HASH_DIGEST_MAX_BYTES];

	verity_hash_blocks(image, user, level, contents, 1, actual);
	return memcmp(actual, digest, image->geometry.digest_bytes) == 0;
}

bool verity_has_spare_digests(const struct verity_image *image, struct verity_block block,
			      const uint8_t *contents)
{
	const struct verity_geometry *geometry = &image->geometry;
	const size_t used_bytes =
		verity_siblings_left(geometry, verity_first_child(geometry, block)) *
		geometry->slot_bytes;

	return block.index + 1 == geometry->level_blocks[block.level] &&
	       memcmp(contents + used_bytes, image->data->engine->zeros,
		      geometry->parameters.hash_block_bytes - used_bytes) != 0;
}

bool verity_read_blocks(const struct verity_image *image, struct verity_block first, size_t count,
			void *contents)
{
	const struct verity_geometry *geometry = &image->geometry;
	struct error ignored;

	return device_read(verity_device_of(image, first.level),
			   verity_block_offset(geometry, first), contents,
			   count * verity_block_bytes(geometry, first.level), &ignored) == 0;
}
