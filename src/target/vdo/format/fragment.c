/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/format/fragment.h"

#include <lz4.h>

#define VERSION 1
#define SIZES_OFFSET 8
#define HEADER_BYTES (VDO_BLOCK_BYTES - VDO_FRAGMENT_SPACE_BYTES)

/* From LZ4's block format. A sequence is a token, literal bytes, and a match with earlier ones. */
#define LENGTH_CONTINUES 15
#define MATCH_MIN_BYTES 4
#define LAST_LITERALS_BYTES 5
#define LAST_MATCH_MARGIN_BYTES 12

#define LONG_SEQUENCE_BYTES 128

static size_t size_of(const uint8_t *block, unsigned slot)
{
	return get_le16(block + SIZES_OFFSET + slot * sizeof(uint16_t));
}

const uint8_t *vdo_fragment_find(const uint8_t *block, unsigned slot, size_t *length_bytes)
{
	size_t offset_bytes = HEADER_BYTES;

	if (get_le64(block) != VERSION || slot >= VDO_FRAGMENTS_MAX)
		return NULL;
	for (unsigned earlier = 0; earlier < slot; earlier++)
		offset_bytes += size_of(block, earlier);
	*length_bytes = size_of(block, slot);
	if (!*length_bytes || offset_bytes + *length_bytes > VDO_BLOCK_BYTES)
		return NULL;
	return block + offset_bytes;
}

/* Completes a length from a token. If the fragment ends first, it is too long for any block. */
static size_t take_length(size_t length_bytes, const uint8_t **next, const uint8_t *end)
{
	if (length_bytes != LENGTH_CONTINUES)
		return length_bytes;
	while (*next < end) {
		length_bytes += **next;
		if (*(*next)++ != UINT8_MAX)
			return length_bytes;
	}
	return VDO_BLOCK_BYTES + 1;
}

/* Each copy doubles what the next can take. */
static void repeat(uint8_t *to, size_t back_bytes, size_t length_bytes)
{
	const uint8_t *from = to - back_bytes, *end = to + length_bytes;

	while (to < end)
		to = mempcpy(to, from, min_u64((size_t)(to - from), (size_t)(end - to)));
}

/*
 * LZ4 repeats a short pattern eight bytes at a time, each waiting for the last, so the zeros after
 * a file's end can take longer than three blocks of text. This expands fragments that have only
 * long sequences. It gives up on all else, and leaves LZ4 to say what is malformed.
 */
static bool expand_long_sequences(const uint8_t *next, const uint8_t *end, uint8_t *data)
{
	for (size_t at = 0; next < end;) {
		unsigned token = *next++;
		size_t literal_bytes = take_length(token >> 4, &next, end);
		size_t back_bytes, match_bytes;

		if (literal_bytes > min_u64((size_t)(end - next), VDO_BLOCK_BYTES - at))
			return false;
		memcpy(data + at, next, literal_bytes);
		next += literal_bytes;
		at += literal_bytes;
		if (end - next < 2 || at > VDO_BLOCK_BYTES - LAST_MATCH_MARGIN_BYTES)
			return next == end && at == VDO_BLOCK_BYTES;

		back_bytes = get_le16(next);
		next += 2;
		match_bytes = take_length(token & 0xfU, &next, end) + MATCH_MIN_BYTES;
		if (literal_bytes + match_bytes < LONG_SEQUENCE_BYTES || !back_bytes ||
		    back_bytes > at || match_bytes > VDO_BLOCK_BYTES - LAST_LITERALS_BYTES - at)
			return false;
		repeat(data + at, back_bytes, match_bytes);
		at += match_bytes;
	}
	return false;
}

bool vdo_fragment_expand(const uint8_t *block, unsigned slot, void *data)
{
	size_t length_bytes;
	const uint8_t *fragment = vdo_fragment_find(block, slot, &length_bytes);

	return fragment && (expand_long_sequences(fragment, fragment + length_bytes, data) ||
			    LZ4_decompress_safe((const char *)fragment, data, (int)length_bytes,
						VDO_BLOCK_BYTES) == VDO_BLOCK_BYTES);
}

void vdo_fragments_format(uint8_t *block)
{
	memset(block, 0, VDO_BLOCK_BYTES);
	put_le64(block, VERSION);
}

int vdo_fragment_append(uint8_t *block, const void *fragment, size_t length_bytes)
{
	size_t offset_bytes = HEADER_BYTES;
	unsigned slot = 0;

	while (slot < VDO_FRAGMENTS_MAX && size_of(block, slot))
		offset_bytes += size_of(block, slot++);
	if (slot == VDO_FRAGMENTS_MAX || offset_bytes + length_bytes > VDO_BLOCK_BYTES)
		return -1;
	put_le16(block + SIZES_OFFSET + slot * sizeof(uint16_t), (uint16_t)length_bytes);
	memcpy(block + offset_bytes, fragment, length_bytes);
	return (int)slot;
}
