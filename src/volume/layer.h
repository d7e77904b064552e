/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A kind of layer: what turns options and a header into a device. To add one, define a
 * struct layer_kind in a file of its own, list it in layer_kinds, and add its options to their
 * table.
 */
#pragma once

#include "volume/volume.h"

struct check;

/* One layer of one volume. */
struct layer {
	const struct layer_kind *kind;
	const char *argument; /* What follows the = in --stack, for a kind that takes one. */
	uint64_t number;      /* What parse_argument made of it. */
	struct option_value options[OPTION_COUNT]; /* Only those that are meant for this layer. */
	struct volume *volume;
	const struct volume_request *request;
	struct device *lower;	    /* Adapted. Set before every operation but measure. */
	void *state;		    /* The kind's own. */
	uint64_t range_start_bytes; /* Set by a range as it opens: its place in lower. */
	bool lower_is_fixed; /* In measure: the size of the device below is settled already. */
	bool reopens; /* It will be opened again. It may leave its key for that, to be freed. */
	struct secret *key;
	bool has_grown; /* Set by grow, if it changed anything. */
};

/* Devices are returned as they are: the volume adapts and closes them. */
struct layer_ops {
	struct device *(*open)(struct layer *layer, struct error *error);
	/* Adds to the object what it can without a key, and "size_bytes" if that is known. */
	int (*describe)(struct layer *layer, struct json_object *object, struct error *error);
	/*
	 * Optional, once it is open. Passes what is unique to it, and no secret, to
	 * volume_identity_add. Without this, the layer is known by its options.
	 */
	int (*identify)(struct layer *layer, uint32_t *mark, struct error *error);
	/*
	 * Optional. Hands what is wrong to check_report (volume/check.h), which is no error. The
	 * layer is not open, but open may follow.
	 */
	int (*check)(struct layer *layer, struct check *check, struct error *error);
	/* Optional. Comes before check, on a writable device. */
	int (*repair)(struct layer *layer, struct error *error);

	/*
	 * The steps of creation, in order. Each is taken for every layer before the next.
	 *
	 * measure, from the top down, turns the size that this layer must offer into the size that
	 * it needs below. If exact is not set, it may round up. It is left out when the image's
	 * size is fixed, except for a thin layer and those above it. create, from the bottom up,
	 * fills the lower device and writes nothing before volume_start_writing. erase, which is
	 * optional, removes an old header, before contents overwrite a device. commit, from the top
	 * down, writes the header, if there is one, once the contents are durable.
	 */
	int (*measure)(struct layer *layer, uint64_t *size_bytes, bool exact, struct error *error);
	struct device *(*create)(struct layer *layer, struct error *error);
	int (*erase)(struct layer *layer, struct error *error);
	int (*commit)(struct layer *layer, struct error *error);

	/*
	 * Instead of those, for a kind that is made over existing contents, at the top of a stack.
	 * seals_in_place, asked before anything is open, says whether the image must be writable.
	 * seal leaves what it wrote durable.
	 */
	bool (*seals_in_place)(const struct layer *layer);
	int (*seal)(struct layer *layer, struct seal *result, struct error *error);

	/*
	 * The steps of growth, while the layer's device is closed. A size of 0 asks for no change.
	 *
	 * plan_growth, from the top down, turns the size that this layer must offer into the size
	 * that it needs below, and changes nothing. Without it the kind cannot grow. grow, from the
	 * bottom up, is for a kind that does not simply fill the device below.
	 */
	int (*plan_growth)(struct layer *layer, uint64_t *size_bytes, struct error *error);
	int (*grow)(struct layer *layer, uint64_t size_bytes, struct error *error);

	/* Frees the state, if one was set. The layer's device is closed by then. */
	void (*release)(struct layer *layer);
};

struct layer_kind {
	const char *name;
	const char *argument_name; /* NULL if it takes none. */
	int (*parse_argument)(const char *argument, uint64_t *number, struct error *error);
	unsigned user;	/* Its bit in the table of options, if it has any. */
	bool thin;	/* Its size does not follow from the one below, so measure also takes 0. */
	bool read_only; /* Nothing is written through it, so the image is opened read-only. */
	/* A part of the device below. If the image exists, creation keeps this and all below it. */
	bool is_range;
	bool checks_only_header; /* Its check says nothing of the data, which is then read. */
	bool caches_writes;	 /* Until a flush, they may be only in this process's memory. */
	const char *type;	 /* What the probe calls its header, if that is at the start. */
	/* Optional. Finds and removes its signatures, if they are not all in the first 4 KiB. */
	int (*wipe)(struct device *device, struct error *error);
	const struct layer_ops *ops;
};

/* Ends with NULL. */
extern const struct layer_kind *const layer_kinds[];

/* NULL if there is none. */
const struct layer_kind *layer_kind_find(const char *name, size_t name_length);

/* The kind that opens such contents, or NULL. */
const struct layer_kind *layer_kind_of(const struct contents *contents);

/*
 * For layers: a further file, such as a detached header. The device is adapted, and the volume
 * closes it after the layer. A name for the image itself gives the image's own device.
 */
struct device *volume_open_file(struct volume *volume, const char *name, bool read_only,
				struct error *error);

/* The same, for a file that is created and committed with the image. A device may be larger. */
struct device *volume_create_file(struct volume *volume, const char *name, uint64_t size_bytes,
				  struct error *error);

/* For a layer that must write in its create, once nothing is left that it could refuse. */
int volume_start_writing(struct layer *layer, struct error *error);

/*
 * For a layer that has just set an error because its device ends too early, with this much of it
 * whole. 0 if the volume is being salvaged, and the layer is to go on with that much. Otherwise -1.
 */
int layer_salvage_rest(const struct layer *layer, uint64_t whole_bytes, struct error *error);

/* For plan_growth. Returns -1. */
int volume_refuse_shrinking(const char *option, uint64_t present_bytes, struct error *error);

void volume_identity_add(uint32_t *mark, const void *bytes, size_t count);
