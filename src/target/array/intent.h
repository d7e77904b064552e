/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The intent to write. A power cut can leave a mirror's members different, so before the first
 * change its headers say that it is dirty, and before the first change to a region its bitmaps say
 * where. Both are taken back when it is closed. This knows the metadata only as bytes and places.
 */
#pragma once

#include "target/target.h"

/* It lies in one sector, so a power cut cannot tear it. */
#define INTENT_HEADER_BYTES 256
#define INTENT_REGIONS_MAX (UINT64_C(1) << 29)

struct intent_header {
	uint64_t offset_bytes;
	uint8_t dirty[INTENT_HEADER_BYTES], clean[INTENT_HEADER_BYTES];
};

/* A device with metadata. */
struct intent_holder {
	unsigned input; /* Of the line. */
	struct intent_header headers[2];
	unsigned header_count;

	uint64_t region_bytes; /* What a bit stands for: a power of two, or 0 for no bitmap. */
	uint64_t bits_offset_bytes;
	bool clears_bits; /* A bit that is set means clean, and not dirty. */
};

/* What the holder's bits take for an array of that size. */
uint64_t intent_bitmap_bytes(const struct intent_holder *holder, uint64_t size_bytes);

/*
 * Adds md's bitmap at that offset of the device, which dm-raid has too. It is for an array whose
 * count of events is that now, one more when dirty, and two more when clean again.
 */
int intent_add_md_bitmap(struct intent_holder *holder, struct device *device, uint64_t offset_bytes,
			 uint64_t events, uint64_t size_bytes, struct error *error);

/* The holders and the line outlive it. It writes nothing yet. */
struct intent *intent_create(const struct intent_holder *holders, unsigned holder_count,
			     const struct line *line, struct error *error);

/* Any thread. Whether the request's range has been announced. */
bool intent_covers(const struct intent *intent, const struct request *request);

/* Workers only. The request's task then runs on its worker, with the result in its status. */
void intent_announce(struct intent *intent, struct request *request);

/* Any thread. The members may differ now, so the array must not be called clean. */
void intent_keep_dirty(struct intent *intent);

/* The rest are not for a worker. This one says whether intent_withdraw has anything to do. */
bool intent_is_open(const struct intent *intent);

/* Takes on all that the metadata says is dirty, as if it had been announced here. */
void intent_adopt(struct intent *intent);

/* Once all changes are durable on all members. */
int intent_withdraw(struct intent *intent, struct error *error);

/* NULL is fine. */
void intent_destroy(struct intent *intent);
