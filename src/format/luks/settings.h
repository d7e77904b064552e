/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the user's options say, in the terms of the header. */
#pragma once

#include "format/format.h"
#include "format/luks/layout.h"

extern const struct option_spec luks_options[];

/* From --type: 0 if that leaves it open, or -1. */
int luks_chosen_version(const struct layer *layer, struct error *error);

/* An error if --key-slot is beyond that version's keyslots. */
int luks_check_named_slot(const struct layer *layer, bool luks1, struct error *error);

/* Unless the options say otherwise, LUKS2 gets sectors of the size given. */
int luks_read_parameters(const struct layer *layer, uint32_t sector_bytes,
			 struct luks_parameters *parameters, struct error *error);

/* The same, where what the options leave open stays as in that segment. */
int luks_read_changes(const struct layer *layer, const struct luks_segment *old,
		      struct luks_parameters *parameters, struct error *error);

/* Whether every build of cryptsetup has that hash. */
bool luks_hash_is_common(const char *name);

/* Of a new keyslot. */
int luks_read_cost(const struct layer *layer, bool luks1, struct luks_cost *cost,
		   struct error *error);

/* For a new volume: that of --volume-key-file, or a random one. */
struct secret *luks_new_key(const struct layer *layer, size_t key_bytes, struct error *error);
