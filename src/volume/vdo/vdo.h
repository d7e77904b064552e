/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The vdo layer, as a kind that --stack can name. */
#pragma once

#include "target/vdo/format/header.h"
#include "volume/layer.h"

extern const struct layer_kind vdo_kind;

int vdo_describe(struct layer *layer, struct json_object *object, struct error *error);
int vdo_check_layer(struct layer *layer, struct check *check, struct error *error);

/* The operations of creation and growth. */
int vdo_measure(struct layer *layer, uint64_t *size_bytes, bool exact, struct error *error);
struct device *vdo_create(struct layer *layer, struct error *error);
int vdo_commit(struct layer *layer, struct error *error);
void vdo_release(struct layer *layer);
int vdo_plan_growth(struct layer *layer, uint64_t *size_bytes, struct error *error);
int vdo_apply_growth(struct layer *layer, uint64_t size_bytes, struct error *error);

/* The geometry is NULL, unless the volume is new and has not been given its own yet. */
struct device *vdo_open_device(struct layer *layer, const struct vdo_geometry *geometry,
			       struct error *error);

/* An error that names the option, unless the size is whole blocks and within the limit. */
int vdo_size_to_blocks(const char *option, uint64_t bytes, uint64_t blocks_max, uint64_t *blocks,
		       struct error *error);
