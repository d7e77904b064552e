/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/write/parcels.h"

#include <lz4.h>

#include "target/vdo/format/fragment.h"

/* A longer fragment leaves no room for a second: a block of one byte repeated takes 26. */
#define FRAGMENT_BYTES_MAX (VDO_FRAGMENT_SPACE_BYTES - 26)
/* Few fragments are shorter, so a parcel with less room is as good as full. */
#define SLACK_BYTES 128
/* This many fragments of a piece say enough about the lengths of those to come. */
#define TELLING_FRAGMENTS 8

struct packing {
	struct vdo_parcels *parcels;
	uint8_t *buffer;
	unsigned count, fragments;
	size_t shortest_bytes; /* Of the fragments. */
};

static uint8_t *place_of(const struct packing *packing, const struct vdo_parcel *parcel)
{
	return packing->buffer + (size_t)(parcel - packing->parcels->parcels) * VDO_BLOCK_BYTES;
}

/* The fullest with that much room, or a new one. */
static struct vdo_parcel *best_fit(struct packing *packing, size_t length_bytes)
{
	struct vdo_parcel *end = packing->parcels->parcels + packing->count;
	struct vdo_parcel *best = NULL;

	for (struct vdo_parcel *parcel = packing->parcels->parcels; parcel < end; parcel++)
		if (parcel->free_bytes >= length_bytes &&
		    (!best || parcel->free_bytes < best->free_bytes))
			best = parcel;
	if (best)
		return best;
	packing->count++;
	*end = (struct vdo_parcel){
		.bytes = place_of(packing, end),
		.free_bytes = VDO_FRAGMENT_SPACE_BYTES,
	};
	vdo_fragments_format(place_of(packing, end));
	return end;
}

/* Returns the state of the blocks' mapping. */
static unsigned add(struct packing *packing, const uint8_t *block, uint32_t blocks, bool compresses)
{
	char fragment[FRAGMENT_BYTES_MAX];
	size_t length_bytes = 0;
	struct vdo_parcel *parcel;

	if (compresses)
		length_bytes = (size_t)LZ4_compress_default((const char *)block, fragment,
							    VDO_BLOCK_BYTES, sizeof(fragment));
	if (!length_bytes) {
		packing->parcels->parcels[packing->count++] =
			(struct vdo_parcel){.bytes = block, .blocks = blocks};
		return VDO_WHOLE;
	}
	parcel = best_fit(packing, length_bytes);
	vdo_fragment_append(place_of(packing, parcel), fragment, length_bytes);
	parcel->blocks |= blocks;
	parcel->free_bytes -= (uint16_t)length_bytes;
	if (++parcel->fragments == VDO_FRAGMENTS_MAX)
		parcel->free_bytes = 0;
	packing->fragments++;
	packing->shortest_bytes = min_u64(packing->shortest_bytes, length_bytes);
	return VDO_FIRST_FRAGMENT + parcel->fragments - 1U;
}

static bool is_loose(const struct packing *packing, const struct vdo_parcel *parcel)
{
	if (parcel->fragments == 1 && packing->fragments < TELLING_FRAGMENTS)
		return true;
	return parcel->free_bytes >= max_u64(packing->shortest_bytes, SLACK_BYTES);
}

/* A fragment that stays alone saves nothing, and is slower to read. */
static void make_whole(struct vdo_parcels *parcels, struct vdo_parcel *parcel, const uint8_t *data)
{
	for (uint32_t blocks = parcel->blocks; blocks;) {
		unsigned block = vdo_take_block(&blocks);

		parcels->states[block] = VDO_WHOLE;
		parcel->bytes = data + block * VDO_BLOCK_BYTES;
	}
	parcel->fragments = 0;
}

/* A copy is cheaper than a further write, so parcels that do not lie in a row are put in one. */
static void line_up(const struct packing *packing)
{
	struct vdo_parcel *parcels = packing->parcels->parcels;
	bool in_row = true;

	for (unsigned i = 1; i < packing->count; i++)
		in_row = in_row && parcels[i].bytes == parcels[i - 1].bytes + VDO_BLOCK_BYTES;
	for (unsigned i = 0; !in_row && i < packing->count; i++)
		if (!parcels[i].fragments)
			parcels[i].bytes = memcpy(place_of(packing, &parcels[i]), parcels[i].bytes,
						  VDO_BLOCK_BYTES);
}

void vdo_parcels_pack(struct vdo_parcels *parcels, const uint8_t *data, uint32_t blocks,
		      const uint32_t *twins, bool compresses, uint8_t *buffer)
{
	struct packing packing = {parcels, buffer, 0, 0, VDO_FRAGMENT_SPACE_BYTES};

	while (blocks) {
		unsigned first = (unsigned)__builtin_ctz(blocks);
		uint32_t equal = twins[first] & blocks;
		unsigned state = add(&packing, data + first * VDO_BLOCK_BYTES, equal, compresses);

		blocks &= ~equal;
		while (equal)
			parcels->states[vdo_take_block(&equal)] = (uint8_t)state;
	}
	parcels->kept = parcels->loose = 0;
	for (unsigned i = 0; i < packing.count; i++) {
		struct vdo_parcel *parcel = &parcels->parcels[i];

		if (is_loose(&packing, parcel)) {
			parcels->loose |= vdo_block_bit(i);
			continue;
		}
		parcels->kept |= vdo_block_bit(i);
		if (parcel->fragments == 1)
			make_whole(parcels, parcel, data);
	}
	line_up(&packing);
}
