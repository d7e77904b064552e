/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/index/sort.h"

#define DIGIT_BITS 9U
#define DIGITS (1U << DIGIT_BITS)

static void distribute(const uint64_t *from, uint64_t *to, size_t count, unsigned shift)
{
	uint32_t places[DIGITS] = {0};
	uint32_t next = 0;

	for (size_t i = 0; i < count; i++)
		places[from[i] >> shift & (DIGITS - 1)]++;
	for (size_t digit = 0; digit < DIGITS; digit++) {
		next += places[digit];
		places[digit] = next - places[digit];
	}
	for (size_t i = 0; i < count; i++)
		to[places[from[i] >> shift & (DIGITS - 1)]++] = from[i];
}

void sort_by_high_bits(uint64_t *numbers, uint64_t *scratch, size_t count, unsigned low_bit,
		       unsigned bits)
{
	for (unsigned shift = low_bit; shift < low_bit + bits; shift += 2 * DIGIT_BITS) {
		distribute(numbers, scratch, count, shift);
		distribute(scratch, numbers, count, shift + DIGIT_BITS);
	}
}
