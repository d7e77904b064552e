/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Reads in flight. A read may fetch from a block long after it found the mapping, so a freed block
 * must outlast the reads that began before it was freed. Each worker counts its own, unshared.
 */
#pragma once

#include "block/engine.h"

struct vdo_readers;

/* NULL if out of memory. Free it with free(). */
struct vdo_readers *vdo_readers_create(struct lamina_scheduler *scheduler);

/* Workers only, and both on the same one. The first returns what the second takes. */
unsigned vdo_readers_enter(struct vdo_readers *readers);
void vdo_readers_leave(struct vdo_readers *readers, unsigned phase);

/* One at a time. Calls done, on some worker, once all reads that began earlier have left. */
void vdo_readers_await(struct vdo_readers *readers, void (*done)(void *context), void *context);
