/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "volume/keyed.h"

#include "crypto/secret.h"

struct device *keyed_layer_open(struct layer *layer, const struct crypt_layer_options *options,
				struct secret *key, struct error *error)
{
	struct crypt_layer_options keyed = *options;
	struct device *device;

	keyed.key = key;
	device = key ? crypt_layer_open(layer->lower, &keyed, error) : NULL;
	layer->key = layer->reopens ? key : NULL;
	if (!layer->reopens)
		secret_free(key);
	secret_wipe_traces();
	if (device && !secret_all_locked())
		engine_warn(device->engine, "keys could not be locked in memory, and may reach "
					    "swap; raise 'ulimit -l'");
	return device;
}
