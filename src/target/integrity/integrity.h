/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * dm-integrity: keeps a tag with each block. The first input has the data. The last, which is
 * usually the same, has the superblock at its offset. The line's key is that of an HMAC.
 */
#pragma once

#include "target/integrity/seal.h"

/* The values are a table's letters. */
enum integrity_mode {
	INTEGRITY_JOURNAL = 'J',
	INTEGRITY_BITMAP = 'B',
	INTEGRITY_DIRECT = 'D',
	INTEGRITY_RECOVERY = 'R', /* Read-only, with no journal and no verification. */
};

struct integrity_parameters {
	enum integrity_mode mode;
	const char *algorithm; /* Such as "crc32c". NULL: the line above supplies the tags. */
	uint32_t tag_bytes;
	uint64_t sectors_per_bit; /* 0: as the superblock has it. */
	bool allow_discards;	  /* Accept the tags of blocks that Linux has discarded. */
	bool recalculates, resets, legacy_recalculate;
	bool fix_padding, fix_hmac; /* Only printed: the superblock decides. */
	bool is_forced;		    /* Write even if no tag shows that the algorithm is right. */
	bool is_algorithm_certain;  /* Other metadata records it, so it is not tried on the tags. */
	struct integrity_journal_keys journal_keys; /* They last as long as the line's key. */
	/* While it is being made, this stands in for the superblock, and no journal is used. */
	const struct integrity_layout *new_layout;
};

extern const struct target integrity_target;

/* For a line whose parameters are set. Without an algorithm, it keeps tags for the line above. */
void integrity_line_settle(struct line *line);
