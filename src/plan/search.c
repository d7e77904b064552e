/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "plan/search.h"

#include <stdlib.h>
#include <string.h>

#include "graph/walk.h"

static struct arena *arena_of(const struct search *search)
{
	return &search->plan->setup.graph.arena;
}

/* Takes the error as the found volume's problem, unless it must end the search. */
static int note_problem(struct search *search, struct found *found, struct error *error)
{
	if (error->kind == ERROR_MEMORY || error->kind == ERROR_CANCELLED)
		return -1;
	found->problem_kind = error->kind;
	found->problem = arena_print(arena_of(search), error, "%s", error->message);
	return found->problem ? 0 : -1;
}

/* The members of a group must all lie under the same layers, each in an image of its own. */
static const char *stack_below(struct found *const *parents, unsigned count, unsigned image_count)
{
	for (unsigned i = 0; i < count; i++) {
		if (!parents[i]->stack || strcmp(parents[i]->stack, parents[0]->stack) != 0)
			return NULL;
	}
	return count <= image_count ? parents[0]->stack : NULL;
}

static int spell(struct search *search, const char *below, const struct layer *layer,
		 const char **stack, struct error *error)
{
	const bool is_first = below && strcmp(below, "raw") == 0;

	*stack = NULL;
	if (!below || (layer->argument && strchr(layer->argument, ',')))
		return 0;
	*stack = arena_print(arena_of(search), error, "%s%s%s%s%s", is_first ? "" : below,
			     is_first ? "" : ",", layer->format->name, layer->argument ? "=" : "",
			     layer->argument ? layer->argument : "");
	return *stack ? 0 : -1;
}

static struct found *add(struct search *search, struct found *const *parents, unsigned count,
			 struct error *error)
{
	struct found *found = arena_allocate(arena_of(search), 1, sizeof(*found), error);

	if (found)
		found->parents =
			arena_allocate(arena_of(search), count, sizeof(struct found *), error);
	if (!found || !found->parents)
		return NULL;
	for (found->parent_count = 0; found->parent_count < count; found->parent_count++) {
		found->parents[found->parent_count] = parents[found->parent_count];
		found->depth =
			(unsigned)max_u64(found->depth, parents[found->parent_count]->depth + 1);
	}
	*(search->last ? &search->last->next : &search->first) = found;
	search->count++;
	return search->last = found;
}

/* Makes the layer's node and its device. After damage beyond repair, the node is NULL. */
static int open_checked(struct search *search, struct layer *layer, struct node **node,
			struct error *error)
{
	if (layer_open(layer, error) < 0 ||
	    (search->check && graph_check(layer->graph, layer->node, search->check, error) < 0) ||
	    (!layer->node->is_lost && !graph_open(layer->graph, layer->node, error)))
		return -1;
	*node = layer->node->is_lost ? NULL : layer->node;
	return 0;
}

static int check_headers(struct search *search, struct layer *layer, const char *stack,
			 struct error *error)
{
	search->stack = stack;
	if (!search->check || !layer->format->check)
		return 0;
	search->check->layer = layer->format->name;
	return layer->format->check(layer, search->check, error);
}

static int add_part(struct search *search, struct layer *layer, const struct part *part,
		    struct found *const *parents, unsigned count, struct error *error)
{
	struct found *found = add(search, parents, count, error);

	if (!found)
		return -1;
	found->format = layer->format;
	found->part = part;
	if (layer_set_argument(layer, part->argument, error) < 0)
		return note_problem(search, found, error);
	if (spell(search, stack_below(parents, count, search->plan->base_count), layer,
		  &found->stack, error) < 0)
		return -1;
	search->stack = found->stack;
	return open_checked(search, layer, &found->node, error) < 0
		       ? note_problem(search, found, error)
		       : 0;
}

static struct layer *make_layer(struct search *search, struct found *const *inputs, unsigned count,
				struct error *error)
{
	struct plan *plan = search->plan;
	struct layer *layer =
		stack_make_found_layer(&plan->stack, &plan->setup, inputs[0]->holds, error);
	struct node **nodes = arena_allocate(arena_of(search), count, sizeof(struct node *), error);

	if (!layer || !nodes)
		return NULL;
	for (unsigned i = 0; i < count; i++)
		nodes[i] = inputs[i]->node;
	return layer_bind(layer, nodes, count, error) < 0 ? NULL : layer;
}

static bool takes_key(const struct format *format)
{
	return option_spec_find(format->options, "key-file");
}

static int check_room(const struct search *search, const struct found *found, size_t count,
		      struct error *error)
{
	if (found->depth >= STACK_LAYERS_MAX)
		return error_set(error, ERROR_UNSUPPORTED,
				 "there are too many layers inside it; the limit is %d",
				 STACK_LAYERS_MAX);
	if (count > SEARCH_VOLUMES_MAX - search->count)
		return error_set(error, ERROR_UNSUPPORTED,
				 "there are too many volumes; the limit is %d", SEARCH_VOLUMES_MAX);
	return 0;
}

/* For a layer that has one input. */
static int enter(struct search *search, struct found *found, struct error *error)
{
	struct layer *layer = make_layer(search, &found, 1, error);
	struct node *node = NULL;
	struct part *parts;
	size_t count;

	found->is_entered = true;
	if (!layer || spell(search, found->stack, layer, &found->inner_stack, error) < 0 ||
	    check_room(search, found, 1, error) < 0 ||
	    check_headers(search, layer, found->inner_stack, error) < 0)
		return note_problem(search, found, error);
	if (layer->format->list) {
		if (layer->format->list(layer, &parts, &count, error) < 0 ||
		    check_room(search, found, count, error) < 0)
			return note_problem(search, found, error);
		for (size_t i = 0; i < count; i++) {
			if (add_part(search, layer, &parts[i], &found, 1, error) < 0)
				return -1;
		}
		return 0;
	}
	if (takes_key(layer->format) && !search->prompts && !key_is_given(&layer->options)) {
		error_format(error, ERROR_USAGE, "it is locked; give --key-file");
		return note_problem(search, found, error);
	}
	if (open_checked(search, layer, &node, error) < 0)
		return note_problem(search, found, error);
	search->has_unlocked |= takes_key(layer->format);
	found->inside = add(search, &found, 1, error);
	if (!found->inside)
		return -1;
	found->inside->format = layer->format;
	found->inside->node = node;
	found->inside->stack = search->stack;
	return 0;
}

static int probe(struct search *search, struct found *found, struct error *error)
{
	struct device *device = graph_open(&search->plan->setup.graph, found->node, error);

	found->is_probed = true;
	if (!device || probe_device(device, &found->contents, error) < 0)
		return note_problem(search, found, error);
	found->holds = format_of_contents(&found->contents);
	/* Linux does not look for partitions in a partition, whose boot sector may repeat the
	 * table. */
	if (found->holds && found->holds->is_range && found->holds == found->format)
		found->holds = NULL;
	return 0;
}

static bool is_waiting(const struct found *found)
{
	return found->holds && !found->is_entered;
}

int search_begin(struct search *search, struct error *error)
{
	struct plan *plan = search->plan;
	const char *stack = "raw";

	plan->setup.credentials.tries_all = true;
	for (unsigned i = 0; i < plan->stack.count; i++) {
		if (spell(search, stack, &plan->stack.layers[i], &stack, error) < 0)
			return -1;
	}
	for (unsigned i = 0; i < plan->top_count; i++) {
		struct found *found = add(search, NULL, 0, error);

		if (!found)
			return -1;
		found->node = plan->tops[i];
		found->stack = stack;
		found->depth = plan->stack.count;
		found->format = found->depth ? plan->stack.layers[found->depth - 1].format : NULL;
	}
	return 0;
}

int search_run(struct search *search, struct error *error)
{
	for (struct found *found = search->first; found; found = found->next) {
		if (found->node && !found->is_probed && probe(search, found, error) < 0)
			return -1;
		if (is_waiting(found) && enter(search, found, error) < 0)
			return -1;
	}
	return 0;
}
