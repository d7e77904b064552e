/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Putting a header over plain data, which no single write can do. The header is first *staged* in
 * the device's spare part, and its first sector says where. Writing that one sector to the front
 * then turns the plain device into a LUKS volume. Until the rest has followed, the staged header
 * stands in for it.
 *
 * No order of writes does without that mark. A header counts only once 16 KiB match its checksum,
 * and both copies must lie in the first few MiB, over data. So for a while the front is neither the
 * data nor a header, and LUKS2 has no field that could lead from there to the data's copy.
 */
#pragma once

#include "format/format.h"
#include "format/luks/reencryption/state.h"

/* As large as the header's room, and right after the data that is kept. */
struct device *luks_staged_open(struct layer *layer, uint64_t offset_bytes, uint64_t size_bytes,
				struct error *error);

/* 1 if an earlier try has begun to stage a header there, 0 or -1. */
int luks_staged_find(struct device *spare, struct error *error);

/* Makes the header's first sector, in memory, say where the spare part is. */
void luks_staged_mark(const struct luks_reencryption *state);

/* For a new header whose device is the spare part. It also copies the data's start to its place. */
int luks_staged_write(const struct luks_reencryption *state, struct device *data,
		      struct error *error);

/* As luks_header_load, of the layer's input. A lone first sector leads to the staged header. */
struct luks_header *luks_staged_load(struct layer *layer, struct error *error);

/* Does whatever is left, if anything, until the header is wholly at the front. */
int luks_staged_resume(const struct luks_reencryption *state, struct device *data,
		       struct error *error);
