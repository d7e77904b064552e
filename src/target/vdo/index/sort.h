/* SPDX-License-Identifier: GPL-2.0-or-later */
#pragma once

#include <stddef.h>
#include <stdint.h>

/*
 * A stable radix sort by the bits from low_bit up, of which only that many may be set. It takes the
 * same time whatever names a client has made up. The scratch is as long as the numbers, and
 * low_bit + bits is at most 55.
 */
void sort_by_high_bits(uint64_t *numbers, uint64_t *scratch, size_t count, unsigned low_bit,
		       unsigned bits);
