/* SPDX-License-Identifier: GPL-2.0-or-later */
/* White space in text as people save it. */
#pragma once

#include <string.h>

#include "util/macros.h"

/*
 * The length of the one blank that starts at that place, or 0. An editor's byte order mark and a
 * web page's no-break space count as blanks.
 */
static inline size_t blank_bytes(const char *at, const char *end)
{
	static const char *const blanks[] = {
		" ", "\t", "\r", "\n", "\v", "\f", BYTE_ORDER_MARK, "\xc2\xa0"};

	for (size_t i = 0; at < end && i < ARRAY_LENGTH(blanks); i++) {
		if (*at == *blanks[i] && strlen(blanks[i]) <= (size_t)(end - at) &&
		    memcmp(at, blanks[i], strlen(blanks[i])) == 0)
			return strlen(blanks[i]);
	}
	return 0;
}
