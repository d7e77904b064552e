/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The journal is a ring of sections. Every sector ends with a mark, which says in which of four
 * laps it was written, so a section is committed once all its sectors agree. Recovery replays from
 * the oldest section up to the first that is not whole.
 *
 * One thread at a time, and never a worker.
 */
#pragma once

#include "target/integrity/batch.h"

struct integrity_journal {
	/* Set by the owner. */
	const struct integrity_layout *layout;
	struct device *device;
	uint64_t offset_bytes; /* Of the superblock. */

	uint32_t section; /* The next to be written. */
	unsigned lap;	  /* In which that will be. */
	bool is_used;	  /* It has entries, or a torn section. */
	uint8_t *buffer;  /* Allocated on first use. The owner frees it. */
};

/* Finds its place, and gives what is committed to a batch that is zeroed. */
int integrity_journal_load(struct integrity_journal *journal, struct integrity_batch *batch,
			   struct error *error);

static inline uint32_t integrity_journal_sections(const struct integrity_journal *journal,
						  uint32_t entries)
{
	return (entries + journal->layout->section_entries - 1) / journal->layout->section_entries;
}

/* Overwrites the oldest sections. The batch is committed by the next flush. */
int integrity_journal_append(struct integrity_journal *journal, const struct integrity_batch *batch,
			     struct error *error);

/* Empties it, durably. Wherever the power fails, no older entry outlives a newer one. */
int integrity_journal_erase(struct integrity_journal *journal, struct error *error);

/* Makes an empty one, durably, where nobody will look for a journal until then. */
int integrity_journal_format(struct integrity_journal *journal, struct error *error);
