/* SPDX-License-Identifier: GPL-2.0-or-later */
/* From a passphrase to the key of a segment. */
#pragma once

#include "format/luks/header.h"

#define LUKS_ANY_SLOT (-1)
/* For luks_unlock_prepare: the keyslots that are marked to be ignored too, after the others. */
#define LUKS_EVERY_SLOT (-2)

struct luks_unlocking {
	const struct luks_header *header;
	struct luks_digest digest; /* Of the segment's key. */
	int slots[LUKS2_KEYSLOTS]; /* Those to try, in order. */
	unsigned slot_count;
	int *opened_slot;	   /* Optional. Gets the one that a passphrase has opened. */
	struct key_budget *budget; /* Optional. */
};

/* Fails if no passphrase could succeed, so that nobody types one in vain. */
int luks_unlock_prepare(struct luks_unlocking *unlocking, const struct luks_header *header,
			int segment_number, int slot, struct error *error);

/* Leaves only the keyslots that the digest or the token lists. */
void luks_unlock_narrow(struct luks_unlocking *unlocking, struct json_object *entry);

/*
 * Fills the key, which has the segment's size. 1 if the passphrase opened a keyslot, 0 if it is
 * wrong, -1 if that is not known. The keyslots are tried side by side, and one that cannot be
 * tried does not stop the others.
 */
int luks_unlock_try(const struct luks_unlocking *unlocking, const struct secret *passphrase,
		    struct secret *key, struct error *error);

/* A keyslot's encrypted stripes, to be freed. */
uint8_t *luks_read_material(const struct luks_header *header, const struct luks_keyslot *slot,
			    struct error *error);
