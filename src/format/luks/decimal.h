/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Numbers as text, for LUKS2's JSON. */
#pragma once

#include <inttypes.h>
#include <stdio.h>

struct decimal {
	char text[24];
};

/* Entries are named by numbers, and numbers of 64 bits are written as strings. */
static inline struct decimal decimal(uint64_t number)
{
	struct decimal result;

	snprintf(result.text, sizeof(result.text), "%" PRIu64, number);
	return result;
}
