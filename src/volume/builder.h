/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The inside of a volume, shared by the files that open, describe and create one. */
#pragma once

#include "volume/stack.h"
#include "volume/table/table.h"
#include "volume/target.h"

/* A table also has a device for its zero lines, and one for its error lines. */
#define VOLUME_DEVICES_MAX                                                                         \
	(VOLUME_FILES_MAX + STACK_LAYERS_MAX + TABLE_FILES_MAX + TABLE_MAPPED_MAX +                \
	 TABLE_LAYERS_MAX + 2)

struct volume {
	const struct volume_request *request;
	struct engine *engine;
	struct stack stack;
	struct assembly *assembly; /* With --table. */
	struct device *store;	   /* The image, or the table's device. */
	struct device *top;	   /* The highest device so far. */
	/* What Linux would give the highest device. 0 if the user can choose, as for a file. */
	uint32_t sector_bytes;

	/* Files and layers, each after those that it uses. */
	struct device *devices[VOLUME_DEVICES_MAX];
	unsigned device_count;

	/* While creating. The image's comes first. */
	struct target *targets[VOLUME_FILES_MAX];
	unsigned target_count;
	bool force;
	bool is_wiped;
	unsigned erased_count; /* Of the layers, from the bottom. */
};

/* A volume with a running engine, and no devices or layers. */
struct volume *volume_new(const struct volume_request *request, struct error *error);

/* volume_close, after a failure whose error must stand. Returns NULL. */
struct volume *volume_abandon(struct volume *volume);

/* From the top down. The layers keep their state, and can be opened again. */
int volume_close_devices(struct volume *volume, struct error *error);

/* Takes over an adapted device, and returns it. NULL passes through. */
struct device *volume_keep(struct volume *volume, struct device *device);

/* For the image and its further files alike, so without --direct. */
struct store_options volume_store_options(const struct volume *volume, bool read_only);

/* Opens the image, and nothing more. */
int volume_open_image(struct volume *volume, bool read_only, struct error *error);

/* Opens the image or the table, and settles the layers and their options. */
int volume_open_store(struct volume *volume, bool read_only, struct error *error);

/* The same, checking a table's layers on the way. After damage beyond repair there is no store. */
int volume_open_checked_store(struct volume *volume, bool read_only, struct check *check,
			      struct error *error);

/* The layer at that height, ready for its operations, with the highest device so far below it. */
struct layer *volume_layer(struct volume *volume, unsigned index);

/* Adapts a layer's device and makes it the highest. NULL is a failure whose error is set. */
int volume_push(struct volume *volume, struct device *device, struct error *error);

/* Opens the layer at that height, on the highest device so far, and pushes it. */
int volume_open_layer(struct volume *volume, unsigned index, struct error *error);

/* Closes and forgets the layers from that height up, and the devices from that count on. */
int volume_drop_layers(struct volume *volume, unsigned layer_count, unsigned device_count,
		       struct error *error);

/* Before opening a layer that has no header below it: an error if writes would destroy a volume. */
int volume_guard_layer(struct layer *layer, struct error *error);

/* An error if the one layer was not named by --stack, and holds another. */
int volume_guard_inside(const struct volume *volume, struct error *error);

/* After a layer's failure: if the device below holds something else, says that. Returns -1. */
int volume_explain(const struct layer *layer, struct error *error);

/* Gives the files that were created their names, durably. */
int volume_publish(struct volume *volume, struct error *error);
