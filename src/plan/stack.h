/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Which layers a volume has, and which options go to each. */
#pragma once

#include "format/format.h"

#define STACK_LAYERS_MAX 8

/* Starts zeroed. */
struct stack {
	struct layer layers[STACK_LAYERS_MAX]; /* From the store upward. */
	unsigned count;
	unsigned kept_count; /* In creating or editing: the lowest layers, which are only opened. */
	bool is_named;	     /* By --stack. */
	bool has_no_spelling;	   /* --volume found it, and no --stack could say it. */
	bool is_used[OPTIONS_MAX]; /* Whether the setup's option in that place has gone to a layer.
				    */
};

/* From --stack, or an option that implies it: 1 if they settle the layers, 0 if not, or -1. */
int stack_from_options(struct stack *stack, struct setup *setup, struct error *error);

/* The argument may be NULL. */
int stack_push(struct stack *stack, struct setup *setup, const struct format *format,
	       const char *argument, struct error *error);

/* Hands each option to the layer that it fits. One that fits several is an error. */
int stack_assign_options(struct stack *stack, struct setup *setup, struct error *error);

/* An error if an option that calls for a layer has none. No layer that a search finds takes it. */
int stack_check_calls_heeded(const struct stack *stack, const struct setup *setup,
			     struct error *error);

/* An error if an option has gone to no layer, and is not for the action or the volume either. */
int stack_check_options_used(const struct stack *stack, const struct setup *setup,
			     struct error *error);

/* An error if an option that belongs to no format is not for the setup's action. */
int stack_check_action(const struct setup *setup, struct error *error);

/* A layer that was found, not named. It gets every option that its format can use. */
struct layer *stack_make_found_layer(struct stack *stack, struct setup *setup,
				     const struct format *format, struct error *error);

/* Sets the layer's argument, which may be NULL. */
int layer_set_argument(struct layer *layer, const char *argument, struct error *error);
