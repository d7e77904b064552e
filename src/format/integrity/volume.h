/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Describing and making a dm-integrity volume, alone or under LUKS2. */
#pragma once

#include "format/format.h"
#include "target/integrity/integrity.h"

/* For the options of a format that has such a volume. */
/* clang-format off */
#define INTEGRITY_NO_JOURNAL_OPTION \
	{"integrity-no-journal", NULL, OPTION_IS_FLAG, FOR_OPENING, \
	 .help = "write faster, but a crash leaves wrong tags"}
/* clang-format on */

/* What is chosen for a new volume. What is 0 gets Linux's default. */
struct integrity_choices {
	uint32_t tag_bytes, block_bytes; /* Needed. */
	uint64_t journal_bytes, interleave_sectors;
	bool is_salted, has_journal_mac;
};

/* Lays out a new volume of at least that size, or with has_room one that fills that much room. */
int integrity_plan(struct integrity_layout *layout, const struct integrity_choices *choices,
		   uint64_t bytes, bool has_room, struct error *error);

/* For a maker's measure: turns the size of the contents into that of the volume. */
int integrity_measure(struct integrity_layout *layout, const struct integrity_choices *choices,
		      struct demand *demand, struct error *error);

/*
 * A line for the volume at that offset of the layer's input. It obeys --integrity-no-journal. The
 * data's node is NULL unless that is separate.
 */
struct node *integrity_add_line(struct layer *layer, const struct integrity_layout *layout,
				uint64_t offset_bytes, struct node *data,
				const struct integrity_parameters *parameters, struct error *error);

/* For a maker's begin: makes the journal, and with wipes writes zeros to the layer's node. */
int integrity_begin(struct layer *layer, const struct integrity_layout *layout,
		    uint64_t offset_bytes, bool wipes, struct error *error);

bool integrity_report(const struct integrity_layout *layout, struct json_object *object);
