/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A format turns options and a header into nodes, and moves no data. To add one, see
 * docs/design/extending.md.
 */
#pragma once

#include "format/setup.h"

struct check;

/* One use of a format in one volume. It, and all that it points to, lasts as long as the graph. */
struct layer {
	const struct format *format;
	const char *argument;	/* What follows the = in --stack, for a format that takes one. */
	uint64_t number;	/* What parse_argument made of it. */
	struct options options; /* Only those that are meant for this layer. */
	struct setup *setup;
	struct graph *graph; /* The setup's. Allocate from its arena. */

	/* What is below: one node, unless the format gathers. They are open, except in making. */
	struct node **inputs;
	unsigned input_count;
	struct node *input;   /* The first. */
	struct device *lower; /* Its device. Keep nodes, not devices: those can be opened anew. */

	void *state;	    /* The format's own. NULL at first. */
	struct secret *key; /* Where the format keeps a key that it has got, to open again. */
	bool skips_key;	    /* The nodes will only be printed, so zeros will do for a key. */
	struct node *node;  /* What open gave last. */
	bool is_edited;	    /* The action is for its header. */
	bool is_found;	    /* By --volume, which has chosen its inputs and made its node. */

	/* For a container. It shows only when it is opened whether it needs a key. */
	bool is_guessed;   /* From its signature: --stack has not named it. */
	bool shares_keys;  /* Its key files may be meant for other layers. */
	bool never_asks;   /* If it is locked and no key is given, that is an error. */
	bool has_used_key; /* Set by open. */
};

/* One of the things that a layer holds: a partition, a logical volume, an array. */
struct part {
	const char *argument;	  /* The layer's argument that opens it. */
	const char *name;	  /* For --volume, as in partition=2, vg/root and md=home. */
	const char *alias;	  /* Optional. Another such name. */
	const char *uuid, *label; /* As the layer's metadata has them. Either may be NULL. */
	const char *type;	  /* Optional. What that says it is for. */
	uint64_t size_bytes;
	const char *problem; /* Why it cannot be opened, or NULL. */
	/* For a format that gathers: the layer's inputs that belong to this part's group. */
	struct node **members;
	unsigned member_count;
	bool lacks_members; /* The group has more, which might yet be found elsewhere. */
};

/*
 * For a format that can be made. Each step is taken for every layer before the next. Nothing is
 * written before begin, so whatever can be refused is refused by then.
 */
struct format_maker {
	/* Its size does not follow from the one below, so measure also takes a size of 0. */
	bool is_thin;
	/*
	 * From the top down. Turns the size that this layer must offer into the size that it needs
	 * below. It is left out where the image's size is fixed, up to the lowest thin layer.
	 */
	int (*measure)(struct layer *layer, struct demand *demand, struct error *error);
	/* From the bottom up. Fills its input, which is not open yet. */
	struct node *(*create)(struct layer *layer, const struct demand *demand,
			       struct error *error);
	/* Optional, from the bottom up. Writes what must be there before the contents. */
	int (*begin)(struct layer *layer, struct error *error);
	/* Optional, from the top down. Writes the header, once the contents are durable. */
	int (*commit)(struct layer *layer, struct error *error);
	/* Optional. Before any format is made on a device, removes this one's headers beyond 4 KiB.
	 */
	int (*wipe)(struct device *device, struct error *error);
};

/*
 * For a format that is made over existing contents, at the top of a stack. Those never change, so
 * the images of a stack that names it are opened read-only, and can be shared.
 */
struct format_sealer {
	/* Asked before anything is open: whether the image must be writable. */
	bool (*writes_image)(const struct layer *layer);
	/* Leaves what it wrote durable. Adds what opens the volume to the result. */
	int (*seal)(struct layer *layer, struct json_object *result, struct error *error);
};

/* For a format that can grow. Its own device is closed. A size of 0 asks for no change. */
struct format_grower {
	/* From the top down. As measure, and it changes nothing. */
	int (*plan)(struct layer *layer, uint64_t *size_bytes, struct error *error);
	/*
	 * Optional, from the bottom up. For a format that does not simply fill its input. Gives 1
	 * if anything grew.
	 */
	int (*grow)(struct layer *layer, uint64_t size_bytes, struct error *error);
};

struct format {
	const char *name;	   /* In --stack, and in front of an option as in --luks.hash. */
	const char *argument_name; /* For help. NULL if it takes no argument. */
	bool argument_is_optional;
	/* Optional. Without it, any text is taken. */
	int (*parse_argument)(const char *argument, uint64_t *number, struct error *error);
	const struct option_spec *options;
	/* With one of these, a volume must come through such a layer. NULL ends them. */
	const char *const *demanding_options;
	const char *const *types; /* The values of --type that pick it. NULL ends them. */
	/* The types, as the probe names them, that it opens. NULL ends them. */
	const char *const *signatures;
	const char *signature_title; /* Completes "it has no ...", if they are at its start. */
	bool is_range; /* A part of its input. If the image exists, creating keeps this layer. */
	bool gathers;  /* Its inputs are the members of a group, in any order. */
	bool has_bare_members; /* Only one of those has a signature, and it names the others. */
	bool checks_parts;     /* Its check needs the argument, so it is done for each part. */
	/* Only an image can be one. Anywhere else, a guest may have written its signature. */
	bool is_container;

	/*
	 * Optional, for a container that can be split. Links the open images that are pieces of one
	 * by their next_piece, and leaves only the first of them in the list.
	 */
	int (*join)(struct node **images, unsigned *count, struct error *error);

	/* The node is not opened here. A layer with parts may be asked for each in turn. */
	struct node *(*open)(struct layer *layer, struct error *error);
	/* Adds what it can without a key, and "size_bytes" if that is known. */
	int (*describe)(struct layer *layer, struct json_object *object, struct error *error);
	/* Optional. The same while its node is in use: it opens nothing, and asks for no key. */
	int (*describe_in_use)(struct layer *layer, struct json_object *object,
			       struct error *error);
	/* Optional. Hands what is wrong with its headers to check_report, which is no error. */
	int (*check)(struct layer *layer, struct check *check, struct error *error);
	/* Optional. Gives its parts in order, in the arena. The layer has no argument. */
	int (*list)(struct layer *layer, struct part **parts, size_t *count, struct error *error);
	/* Optional. Does an action of FOR_EDITING, durably, and records the result. */
	int (*edit)(struct layer *layer, struct error *error);

	/*
	 * Optional, for a format whose volumes take several parts of one layer. If the open node is
	 * such a part, whatever it seems to hold, sets the argument of the one to open it on.
	 */
	int (*claim)(struct setup *setup, struct node *node, const char **argument,
		     struct error *error);
	/* Optional. Whether its options let it find those parts itself, in a whole disk. */
	bool (*takes_disk)(const struct layer *layer);

	const struct format_maker *maker;
	const struct format_sealer *sealer;
	const struct format_grower *grower;
};

/* Every format. It ends with NULL. */
extern const struct format *const formats[];

/* Each gives NULL if there is none. */
const struct format *format_find(const char *name, size_t name_length);
const struct format *format_of_contents(const struct contents *contents); /* Never a container. */
const struct format *format_of_container(const struct contents *contents);
const struct format *format_of_type(const char *type);
const struct format *format_demanded_by(const struct options *options);

/* The format whose header is edited, where nothing names one. */
static inline const struct format *format_to_edit(void)
{
	return format_of_type("luks");
}

static inline bool format_needs_argument(const struct format *format)
{
	return format->argument_name && !format->argument_is_optional;
}

/* The last value given of an option that the layer's format declares. */
struct option_value layer_option(const struct layer *layer, const char *name);

static inline bool layer_has(const struct layer *layer, const char *name)
{
	return layer_option(layer, name).text != NULL;
}

static inline bool layer_takes_disk(const struct layer *layer)
{
	return layer->format->takes_disk && layer->format->takes_disk(layer);
}

/* Whether it must refuse to open where writing through it would destroy another volume. */
static inline bool layer_guards_writes(const struct layer *layer)
{
	return !layer->lower->read_only && !setup_is_forced(layer->setup);
}

/* How the layer asks for keys. */
static inline struct key_request layer_key_request(const struct layer *layer)
{
	return (struct key_request){&layer->setup->credentials, &layer->options,
				    .name = layer->input ? node_name(layer->input) : "the volume"};
}

/* As key_read_raw. */
static inline struct secret *layer_read_key(const struct layer *layer, const char *option_name,
					    size_t key_bytes, struct error *error)
{
	const struct key_request request = layer_key_request(layer);

	return key_read_raw(&request, option_name, key_bytes, error);
}

/* Zeroed memory that lasts as long as the graph. */
static inline void *layer_allocate(const struct layer *layer, size_t bytes, struct error *error)
{
	return arena_allocate(&layer->graph->arena, 1, bytes, error);
}

/* For a container: an error unless the layer's input is an image. */
int layer_check_first(const struct layer *layer, struct error *error);

/* For a grower. Returns -1. */
int format_refuse_shrinking(const char *option, uint64_t present_bytes, struct error *error);
