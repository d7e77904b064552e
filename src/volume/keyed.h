/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the kinds of layer that encrypt have in common. */
#pragma once

#include "target/crypt.h"
#include "volume/layer.h"

/*
 * Opens a crypt layer with the key, which is NULL after a failure. Takes the key over, and keeps it
 * in a layer that reopens.
 */
struct device *keyed_layer_open(struct layer *layer, const struct crypt_layer_options *options,
				struct secret *key, struct error *error);
