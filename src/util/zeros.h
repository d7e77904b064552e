/* SPDX-License-Identifier: GPL-2.0-or-later */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* True for a length of 0. It stops at the first other byte, so it is not for keys. */
static inline bool is_all_zeros(const uint8_t *bytes, size_t length_bytes)
{
	return !length_bytes || (bytes[0] == 0 && memcmp(bytes, bytes + 1, length_bytes - 1) == 0);
}
