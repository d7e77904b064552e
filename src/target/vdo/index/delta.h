/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Delta lists: entries sorted by key, as a stream of bits, the least significant first. An entry is
 * a value of fixed width, then its key's distance from the one before, in a Golomb code.
 *
 * The bytes must be followed by seven more, since they are accessed eight at a time.
 */
#pragma once

#include "target/vdo/index/shape.h"

struct delta_format {
	struct uds_code code;
	unsigned value_bits;
};

/* At most 56 bits, into bits that are zero. Returns the position after them. */
static inline uint64_t bits_put(uint8_t *bytes, uint64_t at, uint64_t value, unsigned bits)
{
	put_le64(bytes + at / 8, get_le64(bytes + at / 8) | value << at % 8);
	return at + bits;
}

static inline uint64_t bits_get(const uint8_t *bytes, uint64_t at, unsigned bits)
{
	return get_le64(bytes + at / 8) >> at % 8 & ((UINT64_C(1) << bits) - 1);
}

static inline unsigned delta_entry_bits(const struct delta_format *format, uint32_t distance)
{
	const struct uds_code *code = &format->code;

	return format->value_bits + code->bits +
	       (distance < code->small ? 0 : (distance - code->small) / code->step + 1);
}

/* Only the first entry of a list may have a distance of 0. Returns the position after it. */
static inline uint64_t delta_entry_put(const struct delta_format *format, uint8_t *bytes,
				       uint64_t at, uint32_t value, uint32_t distance)
{
	const struct uds_code *code = &format->code;
	uint32_t excess = distance - code->small;

	at = bits_put(bytes, at, value, format->value_bits);
	if (distance < code->small)
		return bits_put(bytes, at, distance, code->bits);
	at = bits_put(bytes, at, code->small + excess % code->step, code->bits);
	return bits_put(bytes, at + excess / code->step, 1, 1);
}

/* Returns the position after the entry, which is beyond end if the entry is cut short. */
static inline uint64_t delta_entry_get(const struct delta_format *format, const uint8_t *bytes,
				       uint64_t at, uint64_t end, uint32_t *value,
				       uint64_t *distance)
{
	const struct uds_code *code = &format->code;

	*value = 0;
	*distance = 0;
	if (at + format->value_bits + code->bits > end)
		return end + 1;
	*value = (uint32_t)bits_get(bytes, at, format->value_bits);
	*distance = bits_get(bytes, at + format->value_bits, code->bits);
	at += format->value_bits + code->bits;
	if (*distance < code->small)
		return at;
	for (; at < end && !bits_get(bytes, at, 1); at++)
		*distance += code->step;
	return at + 1;
}
