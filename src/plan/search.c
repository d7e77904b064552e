/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "plan/search.h"

#include <errno.h>
#include <string.h>

#include "graph/walk.h"
#include "plan/images.h"

static struct arena *arena_of(const struct search *search)
{
	return &search->plan->setup.graph.arena;
}

/* These errors say nothing of the volume. */
static bool ends_search(const struct error *error)
{
	return error->kind == ERROR_MEMORY || error->kind == ERROR_CANCELLED ||
	       error->code == EMFILE || error->code == ENFILE;
}

static int keep_problem(struct search *search, struct found *found, struct error *error)
{
	found->problem_kind = error->kind;
	found->problem = arena_print(arena_of(search), error, "%s", error->message);
	return found->problem ? 0 : -1;
}

/* Takes the error as the found volume's problem, unless it must end the search. */
static int note_problem(struct search *search, struct found *found, struct error *error)
{
	return ends_search(error) ? -1 : keep_problem(search, found, error);
}

static const struct found *image_of(const struct found *found)
{
	while (found->parent_count)
		found = found->parents[0];
	return found;
}

/* The members of a group must all lie under the same layers, each in an image of its own. */
static const char *stack_below(struct found *const *parents, unsigned count)
{
	for (unsigned i = 0; i < count; i++) {
		if (!parents[i]->stack || strcmp(parents[i]->stack, parents[0]->stack) != 0 ||
		    (i && (parents[i]->parent_count > 1 ||
			   image_of(parents[i]) == image_of(parents[i - 1]))))
			return NULL;
	}
	return parents[0]->stack;
}

static int spell(struct search *search, const char *below, const struct format *format,
		 const char *argument, const char **stack, struct error *error)
{
	const bool is_first = below && strcmp(below, "raw") == 0;

	*stack = NULL;
	if (!below || (argument && strchr(argument, ',')))
		return 0;
	*stack = arena_print(arena_of(search), error, "%s%s%s%s%s", is_first ? "" : below,
			     is_first ? "" : ",", format->name, argument ? "=" : "",
			     argument ? argument : "");
	return *stack ? 0 : -1;
}

static bool is_covered(const struct plan *plan, const struct found *found)
{
	const struct format *demanded = format_demanded_by(&plan->setup.options);
	bool all_are = found->parent_count;

	for (unsigned i = 0; i < found->parent_count; i++)
		all_are &= found->parents[i]->is_covered;
	for (unsigned i = 0; !found->parent_count && i < plan->stack.count; i++)
		all_are |= plan->stack.layers[i].format == demanded;
	return all_are || (found->layer && found->layer->format == demanded);
}

/* Copies a volume whose parents last. */
static struct found *add(struct search *search, struct found volume, struct error *error)
{
	struct found *found = arena_allocate(arena_of(search), 1, sizeof(*found), error);

	if (!found)
		return NULL;
	*found = volume;
	for (unsigned i = 0; i < found->parent_count; i++)
		found->depth = (unsigned)max_u64(found->depth, found->parents[i]->depth + 1);
	if (!found->is_called) {
		found->is_called = found->parent_count;
		for (unsigned i = 0; i < found->parent_count; i++)
			found->is_called &= found->parents[i]->is_called;
	}
	found->is_covered = is_covered(search->plan, found);
	*(search->last ? &search->last->next : &search->first) = found;
	search->last = found;
	search->count++;
	if (search->notice)
		search->notice(search, found);
	return found;
}

static struct found **copy_parents(struct search *search, struct found *const *parents,
				   unsigned count, struct error *error)
{
	struct found **copy =
		arena_allocate(arena_of(search), count, sizeof(struct found *), error);

	return copy ? memcpy(copy, parents, count * sizeof(struct found *)) : NULL;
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

static int check_headers(struct search *search, struct layer *layer, struct error *error)
{
	if (!search->check || !layer->format->check)
		return 0;
	search->check->layer = layer->format->name;
	return layer->format->check(layer, search->check, error);
}

static int open_part(struct search *search, struct found *found, struct error *error)
{
	struct layer *layer = found->layer;

	search->stack = found->stack;
	layer->node = NULL;
	if (layer_set_argument(layer, found->part->argument, error) < 0 ||
	    (layer->format->checks_parts && check_headers(search, layer, error) < 0))
		return -1;
	return open_checked(search, layer, &found->node, error);
}

static int heed_claims(struct search *search, struct found *found, struct error *error)
{
	const char *argument = NULL;

	for (const struct format *const *format = formats; !argument && *format; format++) {
		if ((*format)->claim &&
		    (*format)->claim(&search->plan->setup, found->node, &argument, error) < 0)
			return -1;
		found->is_claimed = argument && strcmp(argument, found->part->argument) == 0;
		if (argument)
			found->holds = found->is_claimed ? *format : NULL;
	}
	found->serves = found->is_claimed ? NULL : argument;
	return 0;
}

static int examine(struct search *search, struct found *found, struct error *error)
{
	const struct format *below = found->layer ? found->layer->format : NULL;
	struct device *device;

	found->is_examined = true;
	if (below && found->part && open_part(search, found, error) < 0)
		return note_problem(search, found, error);
	if (!found->node)
		return 0;
	device = graph_open(&search->plan->setup.graph, found->node, error);
	if (!device || probe_device(device, &found->contents, error) < 0) {
		/* It stays open, so what does read must not pass by a claim. */
		if (device && found->part && heed_claims(search, found, &(struct error){0}) < 0)
			found->node = NULL;
		return note_problem(search, found, error);
	}
	found->holds = format_of_contents(&found->contents);
	/* Linux does not look for partitions in a partition, whose boot sector may repeat them. */
	if (found->holds && found->holds->is_range && found->holds == below)
		found->holds = NULL;
	if (found->part && heed_claims(search, found, error) < 0) {
		found->node = NULL;
		return note_problem(search, found, error);
	}
	if (!found->holds || found->depth < STACK_LAYERS_MAX)
		return 0;
	found->is_entered = true;
	error_format(error, ERROR_UNSUPPORTED,
		     "there are too many layers inside it; the limit is %d", STACK_LAYERS_MAX);
	return note_problem(search, found, error);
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

/* Pays for the parts, and gives the share that each gets of what their parents have left. */
static int divide_share(struct search *search, struct found *const *parents, unsigned parent_count,
			size_t count, struct search_share *each, struct error *error)
{
	struct search_share all = {0};
	uint64_t own;

	for (unsigned i = 0; i < parent_count; i++) {
		all.volumes += parents[i]->share.volumes;
		all.key_steps += parents[i]->share.key_steps;
		parents[i]->share = (struct search_share){0};
	}
	if (count > all.volumes + search->common.volumes)
		return error_set(error, ERROR_UNSUPPORTED,
				 "there are too many volumes; the limit is %d", SEARCH_VOLUMES_MAX);
	own = min_u64(count, all.volumes);
	search->common.volumes -= count - own;
	*each = (struct search_share){(all.volumes - own) / max_u64(count, 1),
				      all.key_steps / max_u64(count, 1)};
	return 0;
}

static struct found *add_part(struct search *search, struct layer *layer, const struct part *part,
			      struct found **parents, unsigned count, struct search_share share,
			      struct error *error)
{
	struct found volume = {.parents = parents, count, .layer = layer, part, .share = share};

	if (spell(search, stack_below(parents, count), layer->format, part->argument, &volume.stack,
		  error) < 0)
		return NULL;
	return add(search, volume, error);
}

/* For a layer that wraps a single thing, which gets the rest of the share. */
static int open_inside(struct search *search, struct found *found, struct found inside,
		       struct error *error)
{
	struct credentials *credentials = &search->plan->setup.credentials;
	struct key_budget budget = {found->share.key_steps, search->common.key_steps, false};
	int status;

	credentials->budget = search->has_named ? NULL : &budget;
	status = open_checked(search, inside.layer, &inside.node, error);
	credentials->budget = NULL;
	search->common.key_steps = budget.common_steps;
	if (status < 0)
		return (budget.lacks_memory && error->kind == ERROR_MEMORY
				? keep_problem
				: note_problem)(search, found, error);
	inside.share = (struct search_share){found->share.volumes, budget.own_steps};
	found->inside = add(search, inside, error);
	search->has_unlocked |= found->inside && inside.layer->key;
	return found->inside ? 0 : -1;
}

/* For a layer that has one input. */
static int enter(struct search *search, struct found *found, struct error *error)
{
	struct found **parents = copy_parents(search, &found, 1, error);
	struct layer *layer = parents ? make_layer(search, parents, 1, error) : NULL;
	struct found inside = {.parents = parents, 1, .layer = layer};
	struct search_share share;
	struct part *parts;
	size_t count;

	found->is_entered = true;
	if (!layer || spell(search, found->stack, layer->format, NULL, &inside.stack, error) < 0)
		return note_problem(search, found, error);
	inside.is_called =
		found->is_claimed && search->called && search->called->format == layer->format;
	if (inside.is_called)
		layer->options = search->called->options;
	search->stack = found->inner_stack = inside.stack;
	if (check_headers(search, layer, error) < 0)
		return note_problem(search, found, error);
	if (format_takes_key(layer->format) && !search->prompts && !key_is_given(&layer->options)) {
		error_format(error, ERROR_USAGE, "it is locked; give --key-file");
		return note_problem(search, found, error);
	}
	if (!layer->format->list)
		return open_inside(search, found, inside, error);
	if (layer->format->list(layer, &parts, &count, error) < 0 ||
	    divide_share(search, parents, 1, count, &share, error) < 0)
		return note_problem(search, found, error);
	for (size_t i = 0; i < count; i++) {
		if (!add_part(search, layer, &parts[i], parents, 1, share, error))
			return -1;
	}
	return 0;
}

static bool is_wanted(struct search *search, struct found *found)
{
	return !search->wants || search->wants(search, found);
}

static bool is_waiting(struct search *search, struct found *found)
{
	return found->holds && !found->is_entered && is_wanted(search, found);
}

/* The parts of one group share their parents. */
static int add_group(struct search *search, struct layer *layer, struct found **members,
		     const struct part *parts, size_t count, struct error *error)
{
	const unsigned member_count = parts->member_count;
	struct found **parents =
		arena_allocate(arena_of(search), member_count, sizeof(struct found *), error);
	struct search_share share;
	struct found *found = NULL;

	if (!parents)
		return -1;
	for (unsigned i = 0; i < member_count; i++) {
		parents[i] = members[parts->members[i]->index];
		parents[i]->is_entered = true;
	}
	if (divide_share(search, parents, member_count, count, &share, error) < 0) {
		for (unsigned i = 0; i < member_count; i++) {
			if (note_problem(search, parents[i], error) < 0)
				return -1;
		}
		return 0;
	}
	for (size_t i = 0; i < count; i++) {
		found = add_part(search, layer, &parts[i], parents, member_count, share, error);
		if (!found)
			return -1;
	}
	for (unsigned i = 0; count == 1 && layer->format->argument_is_optional && i < member_count;
	     i++)
		parents[i]->inside = found;
	return 0;
}

/* The parts of one group come together. */
static int add_groups(struct search *search, struct layer *layer, struct found **members,
		      bool takes_partial, struct error *error)
{
	struct part *parts;
	size_t count;

	if (layer->format->list(layer, &parts, &count, error) < 0)
		return -1;
	for (unsigned i = 0; i < layer->input_count; i++)
		layer->inputs[i]->index = i;
	for (size_t first = 0, end = 0; first < count; first = end) {
		while (end < count && parts[end].members == parts[first].members)
			end++;
		if ((takes_partial || !parts[first].lacks_members) &&
		    add_group(search, layer, members, parts + first, end - first, error) < 0)
			return -1;
	}
	return 0;
}

/* For a member that no group has taken. On its own, its format says what is wrong with it. */
static int note_stray(struct search *search, struct found *member, struct error *error)
{
	struct layer *layer = make_layer(search, &member, 1, error);
	struct part *parts;
	size_t count;

	if (layer && layer->format->list(layer, &parts, &count, error) == 0)
		return 0;
	return note_problem(search, member, error);
}

/* An image, or the disk in its container. */
static bool is_image(const struct found *found)
{
	return !found->parent_count || found->layer->format->is_container;
}

/* Another image may be, or a partition of the same disk that holds nothing else. */
static bool may_be_bare_member(const struct found *found, const struct found *first)
{
	if (!found->node || !found->is_examined || found->holds == first->holds)
		return false;
	if (is_image(first))
		return is_image(found) && !found->is_entered;
	return found->layer == first->layer && first->layer->format->is_range &&
	       found->node->label && found->contents.class == CONTENTS_UNKNOWN;
}

/* For a group in which only that member has a signature. Gives 1. */
static int gather_around(struct search *search, struct found *first, struct error *error)
{
	struct found **members;
	struct layer *layer;
	unsigned count = 1;

	for (struct found *found = search->first; found; found = found->next)
		count += may_be_bare_member(found, first);
	members = arena_allocate(arena_of(search), count, sizeof(struct found *), error);
	if (!members)
		return -1;
	members[0] = first;
	count = 1;
	for (struct found *found = search->first; found; found = found->next) {
		if (may_be_bare_member(found, first))
			members[count++] = found;
	}
	first->is_entered = true;
	search->stack = first->stack;
	layer = make_layer(search, members, count, error);
	if (layer && check_headers(search, layer, error) == 0 &&
	    add_groups(search, layer, members, true, error) == 0)
		return 1;
	return note_problem(search, first, error) < 0 ? -1 : 1;
}

/*
 * Puts together the groups of that format whose members have all been found. With takes_partial, no
 * more can be found, and it takes the others too. 1 if it looked at any member.
 */
static int gather(struct search *search, const struct format *format, bool takes_partial,
		  struct error *error)
{
	struct found **members;
	struct layer *layer;
	unsigned count = 0;
	bool has_news = false;
	int status;

	for (struct found *found = search->first; found; found = found->next) {
		if (found->holds == format && is_waiting(search, found)) {
			if (format->has_bare_members)
				return gather_around(search, found, error);
			has_news |= takes_partial || !found->is_listed;
			count++;
		}
	}
	if (!has_news)
		return 0;
	members = arena_allocate(arena_of(search), count, sizeof(struct found *), error);
	if (!members)
		return -1;
	count = 0;
	for (struct found *found = search->first; found; found = found->next) {
		if (found->holds == format && is_waiting(search, found))
			members[count++] = found;
	}
	layer = make_layer(search, members, count, error);
	status = layer ? add_groups(search, layer, members, takes_partial, error) : -1;
	if (status < 0 && ends_search(error))
		return -1;
	for (unsigned i = 0; takes_partial && status < 0 && i < count; i++) {
		if (note_problem(search, members[i], error) < 0)
			return -1;
	}
	for (unsigned i = 0; i < count; i++) {
		if (takes_partial && count > 1 && !members[i]->is_entered &&
		    note_stray(search, members[i], error) < 0)
			return -1;
		members[i]->is_listed = true;
		members[i]->is_entered |= takes_partial;
	}
	return 1;
}

/* In the order of the formats, which has arrays before what usually lies on them. */
static int gather_any(struct search *search, bool takes_partial, struct error *error)
{
	int status = 0;

	for (const struct format *const *format = formats; status == 0 && *format; format++)
		status = (*format)->gathers ? gather(search, *format, takes_partial, error) : 0;
	return status;
}

/* All that needs no key and no other member. */
static int enter_open_layers(struct search *search, struct error *error)
{
	for (struct found *found = search->first; found; found = found->next) {
		if (!found->is_examined && is_wanted(search, found) &&
		    examine(search, found, error) < 0)
			return -1;
		if (is_waiting(search, found) && !found->holds->gathers &&
		    !format_takes_key(found->holds) && enter(search, found, error) < 0)
			return -1;
	}
	return 0;
}

/* It stops at the first that opens, and gives 1: what is inside may be all that is wanted. */
static int enter_locked_layer(struct search *search, struct error *error)
{
	const unsigned count = search->count;

	for (struct found *found = search->first; found && search->count == count;
	     found = found->next) {
		if (is_waiting(search, found) && !found->holds->gathers &&
		    enter(search, found, error) < 0)
			return -1;
	}
	return search->count > count;
}

/* A search has no size to report, but its caller may want to cancel. The program has signals. */
static int check_cancelled(const struct search *search, struct error *error)
{
	const struct hooks *hooks = &search->plan->setup.hooks;

	if (hooks->owns_process || !hooks->progress || hooks->progress(hooks->context, 0, 0))
		return 0;
	return error_set(error, ERROR_CANCELLED, "cancelled");
}

int search_run(struct search *search, struct error *error)
{
	int status;

	do {
		status = check_cancelled(search, error);
		if (status == 0)
			status = enter_open_layers(search, error);
		if (status == 0)
			status = gather_any(search, false, error);
		if (status == 0)
			status = enter_locked_layer(search, error);
		if (status == 0)
			status = gather_any(search, true, error);
	} while (status > 0);
	return status;
}

/* A container is opened with its image, and never by the search. This only lists the two. */
static int add_container(struct search *search, const struct plan_container *container,
			 struct found image, struct error *error)
{
	struct layer *layer = container->layer;
	struct found inside = {
		.parent_count = 1, .layer = layer, .share = image.share, .node = layer->node};
	struct found *found;

	image.node = layer->input;
	if (layer->input->store->origin == STORE_UNPACKED)
		image.stack = "unpack";
	image.holds = layer->format;
	image.contents = *container->contents;
	image.is_examined = image.is_entered = true;
	found = add(search, image, error);
	if (!found || spell(search, image.stack, layer->format, NULL, &inside.stack, error) < 0)
		return -1;
	found->inner_stack = inside.stack;
	if (container->obstacle) {
		*error = *container->obstacle;
		return note_problem(search, found, error);
	}
	search->has_unlocked |= layer->has_used_key;
	inside.parents = copy_parents(search, &found, 1, error);
	found->inside = inside.parents ? add(search, inside, error) : NULL;
	return found->inside ? 0 : -1;
}

static int add_top(struct search *search, unsigned index, struct error *error)
{
	struct plan *plan = search->plan;
	const bool lists_container = plan->containers[index].layer && !plan->stack.count;
	const char *below = lists_container ? NULL : images_stack(plan, index);
	struct found top = {.depth = plan->stack.count,
			    .stack = plan->stack.has_no_spelling ? NULL
				     : below			 ? below
								 : "raw",
			    .share = {SEARCH_VOLUMES_MAX / plan->top_count,
				      SEARCH_KEY_STEPS_MAX / plan->top_count},
			    .node = plan->tops[index],
			    .name = plan->volume_name ? plan->volume_name
						      : node_name(plan->tops[index])};

	for (unsigned i = 0; i < plan->stack.count; i++) {
		top.layer = &plan->stack.layers[i];
		if (spell(search, top.stack, top.layer->format, top.layer->argument, &top.stack,
			  error) < 0)
			return -1;
	}
	if (lists_container)
		return add_container(search, &plan->containers[index], top, error);
	return add(search, top, error) ? 0 : -1;
}

int search_begin(struct search *search, struct error *error)
{
	search->plan->setup.credentials.tries_all = true;
	search->common = (struct search_share){SEARCH_VOLUMES_MAX, SEARCH_KEY_STEPS_MAX};
	for (unsigned i = 0; i < search->plan->top_count; i++) {
		if (add_top(search, i, error) < 0)
			return -1;
	}
	return 0;
}
