/* SPDX-License-Identifier: GPL-2.0-or-later */
#pragma once

#include <isa-l/crc.h>
#include <stddef.h>
#include <stdint.h>

/* As Linux's function of that name: it inverts neither what it is given nor what it returns. */
static inline uint32_t crc32c(uint32_t crc, const void *bytes, size_t length_bytes)
{
	return crc32_iscsi((uint8_t *)bytes, (int)length_bytes, crc);
}
