/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A plan: what turns the user's images, --stack and --table into one graph. Every action starts
 * one, climbs its layers, and ends it. Nothing here is for a worker.
 */
#pragma once

#include "plan/stack.h"

/* It need last only for plan_start, except for the options' keys, which must until they are
 * forgotten. */
struct plan_request {
	enum action action;
	const char *const *images;
	unsigned image_count;
	struct options options;
	struct hooks hooks;
	struct engine *workers; /* To share, or NULL. */
	bool is_metered;	/* Keep statistics: see block/meter.h. */
};

/* The container that an image was found to be. */
struct plan_container {
	struct layer *layer;		 /* NULL if it is none. */
	const struct contents *contents; /* What the probe said of the image. */
	const struct error
		*obstacle; /* Why it has stayed closed, and the base is still the file. */
};

/* It starts zeroed, and never moves. */
struct plan {
	struct setup setup;
	struct engine *engine;
	struct stack stack;
	/* The images, or the table; and then what the layers so far have made of them. */
	struct node *bases[IMAGES_MAX], *tops[IMAGES_MAX];
	unsigned base_count, top_count;
	struct plan_container containers[IMAGES_MAX];
	bool only_looks; /* Set by an action that goes on when a container does not open. */
	bool is_settled; /* The options have said which layers there are. */
	bool is_assigned;
	bool keeps_volume_keys; /* Its layers may have to be opened again, in order to grow. */
	/* Set by --volume. An action that sets it without that option gets the only file system. */
	bool finds_volume;
	const char *volume_name; /* For a scan: the full name of the volume that was found. */
	bool is_doubtful;	 /* With --salvage: a layer has opened despite damage. */
	bool has_verdict;	 /* The result is whole. If the action fails, it says why. */
	bool looks_further; /* Set by an action that checks for unused options once it has searched.
			     */
};

/* Checks the options as far as it can, and starts the workers. It opens nothing. */
int plan_start(struct plan *plan, const struct plan_request *request, struct error *error);

/* Closes everything after work that gave that status, and returns the first failure. No flush. */
int plan_end(struct plan *plan, int status, struct error *error);

/* Once the layers are known, gives them their options. The two calls below do it themselves. */
int plan_assign_options(struct plan *plan, struct error *error);

/* Opens the images, or loads the table. They are read-only if anything calls for that. */
int plan_open_bases(struct plan *plan, bool read_only, struct error *error);

/*
 * Unless the options settle it, picks the one layer whose signature the images bear. If they hold
 * parts that a layer would have to name, that is an error unless parts is given, which then gets
 * their format and leaves the stack empty. If the plan finds a volume, adds the layers up to that.
 */
int plan_choose_layers(struct plan *plan, const struct format **parts, struct error *error);

/* Sets the layer's inputs, and opens them. */
int layer_bind(struct layer *layer, struct node *const *inputs, unsigned count,
	       struct error *error);

/* An error if the layer could write to one member of an array, behind the array's back. */
int layer_guard_members(const struct layer *layer, struct error *error);

/* Has the format make the layer's node. */
int layer_open(struct layer *layer, struct error *error);

/* After a failure of the layer's format: if its input holds something else, says that. Gives -1. */
int layer_explain(const struct layer *layer, struct error *error);

/* 0 to go on, with the layer's node set unless it is the last; 1 to stop; or -1. */
typedef int layer_visitor(struct layer *layer, bool is_top, void *context, struct error *error);

/*
 * Binds and visits the lowest layers of the stack in turn, and returns as the last visit did. Below
 * a layer that gathers, each is visited once for each image. A visitor of NULL only opens them.
 */
int plan_climb(struct plan *plan, unsigned layer_count, layer_visitor *visit, void *context,
	       struct error *error);

static inline struct node *plan_top(const struct plan *plan)
{
	return plan->tops[0];
}

/* All the steps above, and opens the volume's device, for writing unless the options forbid it. */
struct device *plan_open(struct plan *plan, struct error *error);

/* An error if the one layer was not named by --stack, and its device holds another volume. */
int plan_guard_inside(const struct plan *plan, struct device *device, struct error *error);

/* After refusing one of several images, which may be meant as a path in the volume. Gives -1. */
int plan_suggest_path(const struct setup *setup, const char *image, struct error *error);

/* Once nothing more will be opened. */
void plan_forget_keys(struct plan *plan);

/* The flush that ends the use of a volume. */
int plan_flush_last(struct device *device, struct error *error);

/* Records each item of the array, which stays the caller's, in that list. */
int plan_record_items(const struct plan *plan, const char *list, struct json_object *array,
		      struct error *error);

/* For messages. */
const char *plan_name(const struct plan *plan);
