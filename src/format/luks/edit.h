/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Changes to the keyslots of a header that is on its device. Each is durable when it returns, and
 * after a power cut at any point the keys from before it, or those from after it, open the volume.
 */
#pragma once

#include "format/luks/layout.h"

/* What goes into a keyslot. */
struct luks_new_keyslot {
	struct luks_cost cost;
	const struct secret *passphrase, *key;
};

/* The first, or -1. */
int luks_free_keyslot(const struct luks_header *header);

/* Whether luks_replace_keyslot can keep the old passphrase until the new one is there. */
bool luks_has_spare_room(const struct luks_header *header, int number);

/* The keyslot keeps its number, priority and tokens. Without spare room, a power cut can lose it.
 */
int luks_replace_keyslot(struct luks_header *header, int number, const struct luks_new_keyslot *new,
			 struct error *error);

/* Overwrites its material too. */
int luks_remove_keyslot(struct luks_header *header, int number, struct error *error);

/* LUKS1: fills a free keyslot with a copy of one in a header of the same layout, or in this one. */
int luks1_copy_keyslot(struct luks_header *header, int number, const struct luks_header *source,
		       int source_number, struct error *error);
