/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * An unfinished reencryption, as LUKS2's metadata records it. Nothing here does I/O.
 *
 * Each byte of the volume is in the old form or the new one, except in the hot zone, which was
 * being rewritten. What is done is one range, and the hot zone lies next to that.
 */
#pragma once

#include "format/luks/layout.h"

/* cryptsetup's limit. */
#define LUKS_ZONE_MAX_BYTES GIB
#define LUKS_PIECES_MAX 5

enum luks_mode {
	LUKS_REENCRYPT,
	LUKS_ENCRYPT,
	LUKS_DECRYPT,
};

/* What protects a zone that is rewritten in place. One that moves is its own backup. */
enum luks_resilience {
	LUKS_RESILIENCE_NONE,
	LUKS_RESILIENCE_CHECKSUM,
	LUKS_RESILIENCE_JOURNAL,
};

enum luks_form {
	LUKS_OLD,
	LUKS_NEW,
	LUKS_HOT,
};

extern const char *const luks_mode_names[LUKS_DECRYPT + 1];
extern const char *const luks_resilience_names[LUKS_RESILIENCE_JOURNAL + 1];

/* Of the volume, unless it is said to be of a device. */
struct luks_range {
	uint64_t start_bytes, end_bytes;
};

struct luks_piece {
	struct luks_range range;
	enum luks_form form;
};

struct luks_reencryption {
	struct luks_header *header;
	enum luks_mode mode;
	bool is_backward;
	unsigned version; /* Of the header's requirement. */

	/* Old and new. Plain data has an empty cipher, and no digest. */
	struct luks_segment forms[2];
	struct json_object *digests[2];
	int segment_numbers[2];
	uint64_t shift_bytes;
	/* The start of the old data may have made way for a header, or have taken its place. */
	uint64_t moved_bytes, moved_offset_bytes;

	/* The reencryption's own keyslot, whose area holds the journal or the checksums. */
	int keyslot;
	uint64_t area_offset_bytes, area_bytes;
	enum luks_resilience resilience;
	char hash[LUKS_NAME_BYTES];
	uint32_t block_bytes; /* What one checksum covers. */

	uint64_t size_bytes;
	bool is_fixed; /* Otherwise the last segment reaches to the device's end. */
	struct luks_range done, hot;
	/* Of the device, once all is done: where the data's move has left some of its old form. */
	struct luks_range stale;
};

static inline uint64_t luks_range_bytes(struct luks_range range)
{
	return range.end_bytes - range.start_bytes;
}

static inline bool luks_is_reencrypting(const struct luks_header *header)
{
	return luks_json_listed(header->json, "config.requirements.mandatory", "online-reencrypt*");
}

static inline bool luks_reencryption_is_done(const struct luks_reencryption *state)
{
	return luks_range_bytes(state->done) == state->size_bytes;
}

/* Both forms are one, so it is done whatever its segments say. Only the wiping is left. */
bool luks_reencryption_is_idle(const struct luks_reencryption *state);

static inline uint32_t luks_reencryption_sector_bytes(const struct luks_reencryption *state)
{
	return (uint32_t)max_u64(state->forms[LUKS_OLD].sector_bytes,
				 state->forms[LUKS_NEW].sector_bytes);
}

/* Whatever the header says, all that the result names, but for stale, is within the two devices. */
int luks_reencryption_load(struct luks_reencryption *state, struct luks_header *header,
			   const struct device *data, struct error *error);

/* Where a byte of the volume is on the device, in the old form or the new. */
uint64_t luks_reencryption_place(const struct luks_reencryption *state, enum luks_form form,
				 uint64_t offset_bytes);

/* How far that byte moves. */
uint64_t luks_reencryption_distance(const struct luks_reencryption *state, uint64_t offset_bytes);

/* The largest zone that can start there and be recovered after a crash. */
uint64_t luks_reencryption_capacity(const struct luks_reencryption *state, uint64_t offset_bytes);

/* The volume, in order. Gives the count. */
unsigned luks_reencryption_pieces(const struct luks_reencryption *state,
				  struct luks_piece pieces[LUKS_PIECES_MAX]);

/* The word that the header has for the resilience. */
const char *luks_reencryption_area_type(const struct luks_reencryption *state);

/* Adds the member "reencryption". False if memory ran out. */
bool luks_reencryption_describe(const struct luks_reencryption *state, struct json_object *object);
