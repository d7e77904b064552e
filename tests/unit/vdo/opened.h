/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The vdo layer on a store that can be cut, and blocks whose contents follow from a number. */
#pragma once

#include "target/vdo/recount.h"
#include "target/vdo/vdo.h"
#include "vdo/small_volume.h"

/* A value's remainder says how well its block compresses. Value 0 is a block of zeros. */
enum value_kind {
	VALUE_NOISE,
	VALUE_THIRD, /* To about a third. */
	VALUE_TINY,
	VALUE_VARIED,
	VALUE_KINDS
};

static inline uint32_t value_of(enum value_kind kind, uint32_t number)
{
	return (number + 1) * VALUE_KINDS + kind;
}

void fill_block(uint8_t *block, uint32_t value);

/* Fails the test unless the block is that of some value. */
uint32_t value_in_block(const uint8_t *block);

/* Adapted, or NULL. With no options, the defaults. */
struct device *try_to_open(struct cut_store *store, const struct vdo_layer_options *options,
			   struct error *error);

/* These fail the test on an error. The second recovers in memory, and never writes. */
struct device *open_volume(struct cut_store *store, const struct vdo_layer_options *options);
struct device *open_to_read(struct cut_store *store);
void close_volume(struct device *device);

struct vdo_disk disk_of(struct cut_store *store);
struct vdo_usage usage_of(struct cut_store *store);

/* How many faults a check finds. Asserting that there are none prints them. */
unsigned faults_of(struct cut_store *store);
void assert_sound(struct cut_store *store);
