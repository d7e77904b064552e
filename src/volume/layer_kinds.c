/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Every kind of layer that --stack can name. */
#include "volume/layer.h"

#include <string.h>

#include "volume/luks/luks.h"
#include "volume/partition/partition.h"
#include "volume/plain/plain.h"
#include "volume/vdo/vdo.h"
#include "volume/verity/verity.h"

const struct layer_kind *const layer_kinds[] = {
	&partition_kind, &offset_kind, &plain_kind, &verity_kind, &vdo_kind, &luks_kind, NULL,
};

const struct layer_kind *layer_kind_find(const char *name, size_t name_length)
{
	for (const struct layer_kind *const *kind = layer_kinds; *kind; kind++) {
		if (strlen((*kind)->name) == name_length &&
		    memcmp((*kind)->name, name, name_length) == 0)
			return *kind;
	}
	return NULL;
}

const struct layer_kind *layer_kind_of(const struct contents *contents)
{
	for (const struct layer_kind *const *kind = layer_kinds; *kind; kind++) {
		if ((*kind)->type && contents_are(contents, (*kind)->type))
			return *kind;
	}
	return NULL;
}
