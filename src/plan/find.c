/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "plan/find.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "graph/walk.h"
#include "plan/names.h"

#define MATCHES_LISTED 4

/* A search for one volume. It has three steps: finding the name, unwrapping, and rivals. */
struct quest {
	struct search search;
	const char *name;
	/* These two stay NULL for LABEL= and UUID=, which have to look at everything. */
	struct found *start;  /* Of a name with a comma: the first volume that has its beginning. */
	struct found *match;  /* The first that has the whole name. */
	bool has_seen_header; /* A locked one that has the UUID. */

	struct found *unwrapping; /* While it is set, nothing else is looked at. */
	bool wants_layer;	  /* The layer that it holds is opened too. */
	bool is_unwrapped;
	/* A layer that an option calls for on top of the volume, if it has a format. */
	struct layer last;
};

/* What lies in a volume takes no name from that volume, or from those beside it. */
static bool has_name(const struct quest *quest, const struct found *found)
{
	const struct found *start = found_name_start(found, quest->name);

	return start && !(quest->start && found_is_inside_group_of(start, quest->start)) &&
	       !(quest->match && found_is_inside_group_of(found, quest->match));
}

static void notice(struct search *search, struct found *found)
{
	struct quest *quest = CONTAINER_OF(search, struct quest, search);

	if (!quest->start && found_begins_name(found, quest->name))
		quest->start = found;
	if (quest->match || !has_name(quest, found))
		return;
	quest->match = found;
	/* What else is locked matters only if it has that name too. Nobody is asked for that. */
	search->prompts = false;
}

static bool holds_lock(const struct found *found)
{
	return found->holds && format_takes_key(found->holds);
}

/* The UUID of a header that is in plain sight is not worth deriving other volumes' keys for. */
static bool is_needless_key(struct quest *quest, const struct found *found)
{
	if (!holds_lock(found) || !quest->name)
		return false;
	quest->has_seen_header |= strncasecmp(quest->name, "UUID=", strlen("UUID=")) == 0 &&
				  found_has_contents_named(found, quest->name);
	return quest->has_seen_header;
}

static bool holds_member(const struct found *found)
{
	return found->holds && found->holds->gathers;
}

static bool wants(struct search *search, struct found *found)
{
	struct quest *quest = CONTAINER_OF(search, struct quest, search);
	const struct found *match = quest->match, *unwrapping = quest->unwrapping;

	/* An array's other members can be anywhere. */
	if (unwrapping && quest->wants_layer)
		return !unwrapping->is_entered && (found == unwrapping || holds_member(unwrapping));
	if (unwrapping)
		return found == unwrapping && !found->is_examined;
	if (!match)
		return !is_needless_key(quest, found);
	/* The match may turn out to be a member too, and a group is put together only once. */
	if (holds_member(found) && !quest->is_unwrapped)
		return false;
	return found != match && !(found->parents && found->parents == match->parents) &&
	       !found_is_inside_group_of(found, match);
}

/* What wraps a single thing is opened too. */
static struct found *innermost(struct found *found)
{
	while (found->inside)
		found = found->inside;
	return found;
}

static bool is_file_system(const struct found *found)
{
	return found->contents.class == CONTENTS_PLAIN && found->contents.is_file_system;
}

static bool fits(const struct quest *quest, const struct found *found)
{
	if (!quest->name)
		return is_file_system(found);
	if (name_is_of_contents(quest->name))
		return found_has_contents_named(found, quest->name);
	return has_name(quest, found);
}

/* The likeliest reason for a volume to have been missed. */
static const struct found *find_obstacle(const struct search *search)
{
	const struct found *obstacle = NULL;

	for (const struct found *found = search->first; found; found = found->next) {
		if (found->problem &&
		    (!obstacle || (holds_lock(found) && obstacle->problem_kind != ERROR_DENIED)))
			obstacle = found;
	}
	return obstacle;
}

/* Where nothing was found, a layer that stayed locked is the likely cause, and so comes first. */
static int refuse_missing(struct quest *quest, const char *complaint, bool has_found,
			  struct error *error)
{
	const struct found *obstacle = find_obstacle(&quest->search);
	const char *name = quest->name ? quest->name : "";

	if (search_name_all(&quest->search, false, error) < 0)
		return -1;
	if (!obstacle)
		return error_set(error, ERROR_UNSUPPORTED,
				 "%s%s; 'lamina scan' lists what there is", complaint, name);
	if (!has_found && holds_lock(obstacle))
		return error_set(
			error, obstacle->problem_kind,
			"%s could not be opened: %s; in what did open, %s%s ('lamina scan' "
			"lists what there is)",
			obstacle->name, obstacle->problem, complaint, name);
	return error_set(
		error, obstacle->problem_kind,
		"%s%s, as far as can be seen ('lamina scan' lists what there is); %s could "
		"not be opened: %s",
		complaint, name, obstacle->name, obstacle->problem);
}

static int refuse_ambiguous(struct quest *quest, struct error *error)
{
	char list[ERROR_MESSAGE_BYTES / 2] = "";
	unsigned count = 0;

	if (search_name_all(&quest->search, false, error) < 0)
		return -1;
	for (struct found *found = quest->search.first; found; found = found->next) {
		if (fits(quest, found) && count++ < MATCHES_LISTED)
			snprintf(list + strlen(list), sizeof(list) - strlen(list), "%s'%s'",
				 count > 1 ? ", " : "", found->name);
	}
	return error_set(error, ERROR_USAGE,
			 "%s%s: %s%s; name one of them with --volume ('lamina scan' lists all)",
			 quest->name ? quest->name : "there are several file systems",
			 quest->name ? " fits several volumes" : "", list,
			 count > MATCHES_LISTED ? " and more" : "");
}

static struct found *choose(struct quest *quest, struct error *error)
{
	const struct found *obstacle = find_obstacle(&quest->search);
	struct found *chosen = NULL;

	for (struct found *found = quest->search.first; found; found = found->next) {
		if (!fits(quest, found))
			continue;
		/* The members of an array all have its UUID. */
		if (chosen && innermost(chosen) != innermost(found)) {
			refuse_ambiguous(quest, error);
			return NULL;
		}
		chosen = chosen ? chosen : found;
	}
	if (!chosen && !quest->name && !obstacle && quest->search.count == 1)
		return quest->search.first; /* Whoever wanted the files can say more of it. */
	if (!chosen)
		refuse_missing(quest,
			       quest->name ? "there is no volume " : "there is no file system",
			       false, error);
	else if (!quest->name && obstacle && obstacle != chosen)
		refuse_missing(quest, "give --volume, since there may be more than one file system",
			       true, error);
	else
		return chosen;
	return NULL;
}

static int refuse_entering(const struct found *found, struct error *error)
{
	if (found->stack && !found->holds->gathers)
		return error_set(
			error, ERROR_USAGE,
			"%s holds %s; to write, give --stack %s%s%s for the inner volume, or "
			"--stack %s for the outer one",
			node_name(found->node), found->contents.title,
			found->depth ? found->stack : "", found->depth ? "," : "",
			found->holds->name, found->stack);
	return error_set(
		error, ERROR_USAGE,
		"%s holds %s; to write, name what is inside it, as 'lamina scan' lists it%s%s",
		node_name(found->node), found->contents.title,
		found->stack ? ", or give --stack " : "", found->stack ? found->stack : "");
}

static bool wraps_one(const struct format *format)
{
	return format && !format_needs_argument(format);
}

/* Opens the volume that has the name, and what wraps a single thing there. */
static struct found *unwrap(struct quest *quest, struct found *found, struct error *error)
{
	struct search *search = &quest->search;
	const struct setup *setup = &search->plan->setup;
	/* The UUID or the label of a header calls for its layer. */
	bool is_called_for = quest->name && name_is_of_contents(quest->name);

	search->prompts = true;
	for (;; found = found->inside, is_called_for = false) {
		quest->unwrapping = found;
		quest->wants_layer = false;
		if (search_run(search, error) < 0)
			return NULL;
		if (found->node && (setup->action & FOR_EDITING) && found->holds &&
		    found->holds->edit)
			return found;
		if (found->node && !found->is_claimed &&
		    (!wraps_one(found->holds) || found->holds == quest->last.format))
			return found;
		/* A root hash that is given is meant for the tree that the footer leads to. */
		if (found->contents.footer && quest->last.format && quest->last.format->sealer)
			return found;
		if (found->node && !setup->graph.read_only && !is_called_for &&
		    !node_find_unwritable(found->node) &&
		    found->holds != format_demanded_by(&setup->options) && !found->is_claimed &&
		    !found->holds->is_container &&
		    !(format_takes_key(found->holds) && key_is_given(&setup->options))) {
			refuse_entering(found, error);
			return NULL;
		}
		quest->wants_layer = true;
		search->has_named = quest->name && !holds_member(found);
		if (found->node && search_run(search, error) < 0)
			return NULL;
		if (!found->inside)
			break;
	}
	if (found->problem)
		error_format(error, found->problem_kind, "%s", found->problem);
	else
		error_format(error, ERROR_DAMAGED,
			     "%s holds %s, which belongs to nothing that opens",
			     node_name(found->node), found->contents.title);
	return NULL;
}

/* Another volume of the same name may be in a group that was left until now. */
static int refuse_rivals(struct quest *quest, struct error *error)
{
	quest->unwrapping = NULL;
	quest->is_unwrapped = true;
	quest->search.prompts = quest->search.has_named = false;
	if (quest->match && (search_run(&quest->search, error) < 0 || !choose(quest, error)))
		return -1;
	return 0;
}

/* An image that is not the chosen one, and in which nothing was recognised or used. */
static bool is_stray(const struct search *search, const struct found *image,
		     const struct found *chosen)
{
	if (image == chosen || image->parent_count || image->depth || !image->is_examined ||
	    image->problem || image->holds || image->contents.class != CONTENTS_UNKNOWN)
		return false;
	for (const struct found *found = search->first; found; found = found->next) {
		for (unsigned i = 0; i < found->parent_count; i++) {
			if (found->parents[i] == image)
				return false;
		}
	}
	return true;
}

/*
 * Such an image is most likely a word that lacks its option, as in `ls IMAGE /etc/passwd`. One of a
 * disk's size may instead be a blank member, which must not keep a degraded array from opening.
 */
static int check_strays(const struct search *search, const struct found *chosen,
			struct error *error)
{
	for (const struct found *image = search->first; image; image = image->next) {
		uint64_t size_bytes;

		if (!is_stray(search, image, chosen))
			continue;
		size_bytes = image->node->line.size_bytes;
		error_format(
			error, ERROR_USAGE,
			"%s is given as an image, but holds nothing that Lamina recognises, so "
			"leave it out",
			node_name(image->node));
		plan_suggest_path(&search->plan->setup, node_name(image->node), error);
		if (size_bytes < MIB || size_bytes % SECTOR_BYTES)
			return -1;
		engine_warn(search->plan->engine, "%s", error->message);
	}
	return 0;
}

/* So that every action sees them as if --stack had named them. */
static int push_layers(struct stack *stack, const struct found *found, struct error *error)
{
	struct layer *layer;

	if (!found->parent_count)
		return 0;
	if (push_layers(stack, found->parents[0], error) < 0)
		return -1;
	layer = &stack->layers[stack->count++];
	*layer = *found->layer;
	layer->node = found->node;
	layer->is_found = true;
	return found->part ? layer_set_argument(layer, found->part->argument, error) : 0;
}

/*
 * An option such as --header or --root-hash calls for a layer. That lies on the image, unless the
 * image shows that it holds something else; then it is meant for the volume.
 */
static int set_last_aside(struct quest *quest, struct error *error)
{
	struct plan *plan = quest->search.plan;
	struct stack *stack = &plan->stack;
	struct contents contents;
	struct device *device;

	if (!stack->count || stack->is_named || (!quest->name && layer_takes_disk(stack->layers)))
		return 0;
	/* A system disk keeps its partition table, and its header says which partition is meant. */
	if (option_given(&plan->setup.options, "tcrypt-system") &&
	    (!quest->name || name_is_of_contents(quest->name)))
		return 0;
	device = graph_open(&plan->setup.graph, plan->bases[0], error);
	if (!device || probe_device(device, &contents, error) < 0)
		return -1;
	if (contents.class != CONTENTS_UNKNOWN &&
	    format_of_contents(&contents) != stack->layers[0].format)
		quest->last = stack->layers[--stack->count];
	quest->search.called = &quest->last;
	return 0;
}

/*
 * The header to edit is the one that the volume holds. One that is to be restored may be gone, and
 * one that is to encrypt it is not there yet. No header further down is meant then.
 */
static int choose_edited(struct quest *quest, const struct found *found, struct error *error)
{
	struct plan *plan = quest->search.plan;
	const enum action action = plan->setup.action;
	const struct layer *layer;

	if (!(action & FOR_EDITING) || quest->last.format ||
	    (action != ACTION_HEADER_RESTORE && !option_given(&plan->setup.options, "encrypt") &&
	     !(found->holds && found->holds->edit)))
		return 0;
	layer = stack_make_found_layer(&plan->stack, &plan->setup, format_to_edit(), error);
	if (layer)
		quest->last = *layer;
	return layer ? 0 : -1;
}

/* Where the volume shows no sign of the demanded layer, that is put on top, and has its say. */
static int choose_demanded(struct quest *quest, const struct found *found, struct error *error)
{
	struct plan *plan = quest->search.plan;
	const struct format *format = format_demanded_by(&plan->setup.options);
	const struct layer *layer;

	if (!format || found->is_covered)
		return 0;
	if (quest->last.format)
		return error_set(
			error, ERROR_USAGE,
			"the options call for several layers; give their order with --stack");
	layer = stack_make_found_layer(&plan->stack, &plan->setup, format, error);
	if (layer)
		quest->last = *layer;
	return layer ? 0 : -1;
}

static int adopt(struct quest *quest, const struct found *found, struct error *error)
{
	struct plan *plan = quest->search.plan;
	struct stack *stack = &plan->stack;
	const struct found *first = found;

	if (found->is_called)
		quest->last.format = NULL;
	if (quest->last.format && found->depth == STACK_LAYERS_MAX)
		return error_set(error, ERROR_UNSUPPORTED,
				 "there are too many layers; the limit is %d", STACK_LAYERS_MAX);
	while (first->parent_count)
		first = first->parents[0];
	for (unsigned i = 0; i < stack->count; i++)
		stack->layers[i].is_found = true;
	if (stack->count)
		stack->layers[stack->count - 1].node = first->node;
	else
		plan->bases[0] = first->node;
	/* Any container is among the layers that were found. */
	if (!stack->count)
		plan->containers[0] = (struct plan_container){0};
	plan->base_count = 1;
	stack->has_no_spelling = !found->stack;
	if (push_layers(stack, found, error) < 0)
		return -1;
	if (quest->last.format)
		stack->layers[stack->count++] = quest->last;
	return 0;
}

/* For reading, a key that nothing needs is harmless. A writer would take plain text for safe. */
static int check_key_used(struct plan *plan, struct error *error)
{
	const struct options *options = &plan->setup.options;
	bool is_locked = false;

	for (unsigned i = 0; i < plan->stack.count; i++) {
		const struct layer *layer = &plan->stack.layers[i];

		is_locked |= layer->format->is_container ? layer->has_used_key
							 : key_is_given(&layer->options);
	}
	if (!plan->setup.graph.read_only && key_is_given(options) && !is_locked)
		return error_set(
			error, ERROR_USAGE,
			"a key was given, but that volume is not encrypted; check --volume, or "
			"leave the key out");
	for (unsigned i = 0; i < options->count; i++)
		plan->stack.is_used[i] |= options->settings[i].spec->may_be_spare;
	return plan->looks_further ? 0
				   : stack_check_options_used(&plan->stack, &plan->setup, error);
}

int plan_find_volume(struct plan *plan, struct error *error)
{
	const char *name = option(&plan->setup.options, "volume").text;
	struct quest quest = {{plan, .prompts = true, .wants = wants}, .name = name};
	struct graph *graph = &plan->setup.graph;
	struct found *found;

	if (name && !name_is_of_contents(name))
		quest.search.notice = notice;
	if (stack_check_calls_heeded(&plan->stack, &plan->setup, error) < 0 ||
	    set_last_aside(&quest, error) < 0 || graph_look(graph, true, error) < 0 ||
	    plan_climb(plan, plan->stack.count, NULL, NULL, error) < 0 ||
	    search_begin(&quest.search, error) < 0 || search_run(&quest.search, error) < 0)
		return -1;
	found = choose(&quest, error);
	found = found ? unwrap(&quest, found, error) : NULL;
	if (!found || refuse_rivals(&quest, error) < 0 ||
	    check_strays(&quest.search, found, error) < 0 ||
	    choose_edited(&quest, found, error) < 0 || choose_demanded(&quest, found, error) < 0 ||
	    adopt(&quest, found, error) < 0 || check_key_used(plan, error) < 0)
		return -1;
	if (plan->setup.action == ACTION_SCAN) {
		if (search_name_all(&quest.search, true, error) < 0)
			return -1;
		plan->volume_name = found->name;
	}
	/* What was opened only to be looked at is closed, and gives its memory back. */
	return graph_look(graph, false, error);
}
