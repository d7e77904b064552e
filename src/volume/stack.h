/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Which layers a volume has, and which options go to each. */
#pragma once

#include "volume/layer.h"

/* Starts zeroed. */
struct stack {
	struct layer layers[STACK_LAYERS_MAX]; /* From the store upward. */
	unsigned count;
	unsigned kept_count; /* In creating: the lowest layers, which are opened as they are. */
	bool takes_disk;     /* A whole disk is no error, and has no layers. */
	bool is_disk;
	bool may_grow;	 /* Layers may be found inside, so options for those are no error. */
	bool resizing;	 /* Its layers also take the options for that. */
	char words[256]; /* --stack, cut up. The layers' arguments point into it. */
};

/* From --stack, or an option that implies it: 1 if they settle the layers, 0 if not, or -1. */
int stack_from_options(struct stack *stack, const struct volume_options *options,
		       struct error *error);

/* The one layer whose signature the store bears. */
int stack_from_signature(struct stack *stack, struct device *store, struct error *error);

/* Adds a layer that was found inside the others, with the options that fit it. */
int stack_push_found(struct stack *stack, const struct layer_kind *kind, uint64_t number,
		     const struct volume_options *options, struct error *error);

/* Whether its top layer is one that is made over existing contents. */
bool stack_seals(const struct stack *stack);

/* Hands each option to its layer. One that fits no layer, or several, is an error. */
int stack_assign_options(struct stack *stack, const struct volume_options *options, bool creating,
			 struct error *error);
