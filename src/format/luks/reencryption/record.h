/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Puts a reencryption's state into its header's JSON. The next commit writes that. */
#pragma once

#include "format/luks/reencryption/keys.h"

/* Those that there are now, and the backups. */
int luks_record_segments(struct luks_reencryption *state, struct error *error);

/* The requirement, the reencryption's keyslot, and its digest. */
int luks_record_parameters(const struct luks_reencryption *state, const struct luks_keys *keys,
			   struct error *error);

/* Leaves one segment in the new form, and neither the old keyslots nor the reencryption's. */
int luks_record_end(struct luks_reencryption *state, struct error *error);

/*
 * After luks_record_end, keeps the header unfinished with a reencryption that changes nothing, and
 * that has only its last sectors to go. It keeps the stale range. Not for a volume that ends up
 * plain.
 */
int luks_record_idling(const struct luks_reencryption *state, struct secret *key,
		       struct error *error);

/* A digest of the key, with the hash and the effort of the model. It lists nothing yet. */
struct json_object *luks_record_digest(struct luks_header *header, struct json_object *model,
				       const struct secret *key, struct error *error);

/* Gives the new keyslot the priority and the tokens of the old one. */
int luks_record_successor(struct luks_header *header, int old, int new, struct error *error);

/* The lowest number that no keyslot has, or -1. */
int luks_take_keyslot(const struct luks_header *header, struct error *error);

/* The first run of the room for keyslots, from that offset on, that none uses. It may be empty. */
struct luks_range luks_next_gap(const struct luks_header *header, uint64_t offset_bytes);
