/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Numbers and sizes as users type and read them. */
#pragma once

#include "util/error.h"

/* The largest offset that a file can have. Below it, two sizes add up without overflow. */
#define SIZE_LIMIT_BYTES ((uint64_t)INT64_MAX)

/* Decimal digits and nothing else. */
int size_parse_number(const char *text, uint64_t *number, struct error *error);

/* A whole number and a unit: B, K, M, G or T in either case, or KiB, MiB, GiB or TiB. */
int size_parse(const char *text, uint64_t *bytes, struct error *error);

struct size_text {
	char text[24];
};

/* Rounded for people: "1.5 GiB". */
struct size_text size_format(uint64_t bytes);
