/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Reads in flight. A read may fetch from a block long after it found the mapping, so a freed block
 * must outlast the reads that began before it was freed. Each worker counts its own, unshared.
 */
#pragma once

#include "block/engine.h"

struct readers;

/* NULL if out of memory. Free it with free(). */
struct readers *readers_create(struct lamina_scheduler *scheduler);

/* Workers only, and both on the same one. The first returns what the second takes. */
unsigned readers_enter(struct readers *readers);
void readers_leave(struct readers *readers, unsigned phase);

/* One at a time. Calls done, on some worker, once all reads that began earlier have left. */
void readers_await(struct readers *readers, void (*done)(void *context), void *context);
