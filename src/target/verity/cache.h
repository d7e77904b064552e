/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Verified hash blocks, shared by all threads. A hit takes no lock and writes nothing shared.
 * Any block can vanish at any time, so what a caller needs is copied out.
 */
#pragma once

#include "target/verity/image.h"

/* Not on a worker. Takes about a 25th of the memory limit at most, from the layers' share. */
struct verity_cache *verity_cache_create(const struct verity_image *image, struct error *error);

/* Not on a worker. NULL is fine. */
void verity_cache_destroy(struct verity_cache *cache);

uint64_t verity_cache_bytes(const struct verity_cache *cache);

/* Any thread. Copies the slots of count siblings from first on. False if their parent is absent. */
bool verity_cache_read(const struct verity_cache *cache, struct verity_block first, size_t count,
		       uint8_t *slots);

/* Any thread. Keeps a hash block, unless another thread is filling its place. */
void verity_cache_add(struct verity_cache *cache, struct verity_block block,
		      const uint8_t *contents);
