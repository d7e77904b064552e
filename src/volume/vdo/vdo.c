/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "volume/vdo/vdo.h"

#include "target/vdo/disk.h"
#include "target/vdo/format/header.h"
#include "target/vdo/vdo.h"
#include "target/vdo/write/recover.h"

static bool is_off(struct option_value value)
{
	return option_given(value) && !value.number;
}

struct device *vdo_open_device(struct layer *layer, const struct vdo_geometry *geometry,
			       struct error *error)
{
	const struct volume_hooks *hooks = &layer->request->hooks;
	const struct vdo_layer_options options = {
		.geometry = geometry,
		.damaged = hooks->damaged,
		.context = hooks->context,
		.no_deduplication = is_off(layer->options[OPTION_DEDUPLICATION]),
		.no_compression = is_off(layer->options[OPTION_COMPRESSION]),
	};

	return vdo_layer_open(layer->lower, &options, error);
}

static struct device *open_layer(struct layer *layer, struct error *error)
{
	return vdo_open_device(layer, NULL, error);
}

static int repair(struct layer *layer, struct error *error)
{
	return vdo_repair(layer->lower, error);
}

static int identify(struct layer *layer, uint32_t *mark, struct error *error)
{
	struct vdo_disk disk;

	if (vdo_disk_load(&disk, layer->lower, error) < 0)
		return -1;
	volume_identity_add(mark, disk.geometry.uuid, sizeof(disk.geometry.uuid));
	return 0;
}

static const struct layer_ops ops = {
	.open = open_layer,
	.describe = vdo_describe,
	.identify = identify,
	.check = vdo_check_layer,
	.repair = repair,
	.measure = vdo_measure,
	.create = vdo_create,
	.commit = vdo_commit,
	.plan_growth = vdo_plan_growth,
	.grow = vdo_apply_growth,
	.release = vdo_release,
};

const struct layer_kind vdo_kind = {.name = "vdo",
				    .user = USER_VDO,
				    .thin = true,
				    .caches_writes = true,
				    .type = TYPE_VDO,
				    .ops = &ops};
