/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the formats that encrypt have in common. */
#pragma once

#include "format/format.h"
#include "target/crypt/crypt.h"
#include "util/size.h"

/* The unit of cryptsetup's --offset and --skip is 512 bytes. */
#define OFFSET_MAX_SECTORS (SIZE_LIMIT_BYTES / 1024)

/* clang-format off */
#define ALLOW_DISCARDS_OPTION \
	{"allow-discards", NULL, OPTION_IS_FLAG, FOR_OPENING, \
	 .help = "pass discards down, which shows what space is unused"}

/* All the options of a format that another system makes, and whose header has every setting. */
#define FOREIGN_OPTIONS(type) \
	{"type", "TYPE", OPTION_IS_TEXT, FOR_ALL, .help = (type)}, \
	PASSPHRASE_OPTIONS, \
	TRIES_OPTION, \
	{"volume-key-file", "FILE", OPTION_IS_KEY, FOR_ALL, \
	 .help = "the volume key itself, as raw bytes"}, \
	ALLOW_DISCARDS_OPTION
/* clang-format on */

/* A range of the layer's input that is encrypted. */
struct keyed_range {
	struct crypt_parameters crypt;
	uint32_t sector_bytes;
	uint64_t offset_bytes, size_bytes;
};

/* Has the graph keep the key, as the layer's. NULL is a failure whose error is set. */
int keyed_keep(struct layer *layer, struct secret *key, struct error *error);

/* A crypt line with the layer's key, which obeys --allow-discards. The cipher's name is copied. */
struct node *keyed_add_line(struct layer *layer, const struct keyed_range *range,
			    struct error *error);

/*
 * For a volume whose header gives its size. If the input ends before the volume does, that is an
 * error, unless the job salvages: then the size is cut to the whole sectors that are there.
 */
int keyed_fit_input(const struct layer *layer, uint64_t offset_bytes, uint64_t *size_bytes,
		    struct error *error);

/* For a maker: turns the size of the contents into that of the input. */
int keyed_measure(const struct keyed_range *range, struct demand *demand, struct error *error);

/* The same for a grower, of a range that fills the input unless is_fixed says why it cannot. */
int keyed_plan_growth(const struct layer *layer, const struct keyed_range *range,
		      const char *is_fixed, uint64_t *size_bytes, struct error *error);
