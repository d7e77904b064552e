/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Checking a volume from the bottom up. Without --stack, it goes on into what it finds. */
#include <stdio.h>
#include <stdlib.h>

#include "block/pass.h"
#include "block/unreadable.h"
#include "graph/walk.h"
#include "plan/actions.h"
#include "plan/search.h"
#include "util/describe.h"

struct checking {
	struct check check;
	struct plan *plan;
	struct search search;
	struct error failure; /* Of a record. */
};

/* A finding names a file only with that file's own offset. Inside LUKS, say, it names none. */
static const char *place_finding(const struct graph *graph, const struct finding *finding,
				 uint64_t *offset_bytes)
{
	struct node *node = finding->device ? graph_find_device(graph, finding->device) : NULL;

	*offset_bytes = finding->offset_bytes;
	if (node)
		node = node_locate(node, offset_bytes);
	if (node && ((node->store && node->store->origin <= STORE_PIPED) || node->line_number ||
		     node->kind == NODE_TABLE))
		return node_name(node);
	*offset_bytes = finding->offset_bytes;
	return NULL;
}

static bool describe_amount(struct json_object *item, const char *key, bool has_range,
			    uint64_t bytes)
{
	return has_range ? describe_number(item, key, bytes) : describe_text(item, key, NULL);
}

static void record_finding(struct check *check, const struct finding *finding)
{
	struct checking *checking = CONTAINER_OF(check, struct checking, check);
	const struct setup *setup = &checking->plan->setup;
	struct json_object *item = checking->failure.kind ? NULL : json_object_new_object();
	uint64_t offset_bytes;
	const char *file = place_finding(&setup->graph, finding, &offset_bytes);

	if (checking->failure.kind)
		return;
	setup_record(setup, "findings", item,
		     item && describe_text(item, "layer", check->layer) &&
			     describe_text(item, "stack", checking->search.stack) &&
			     describe_text(item, "part", finding->part) &&
			     describe_text(item, "file", file) &&
			     describe_amount(item, "offset_bytes", finding->length_bytes,
					     offset_bytes) &&
			     describe_amount(item, "length_bytes", finding->length_bytes,
					     finding->length_bytes) &&
			     describe_flag(item, "repairable", finding->repairable) &&
			     describe_text(item, "message", finding->message),
		     &checking->failure);
}

static int read_everything(struct checking *checking, struct node *node, struct error *error)
{
	struct setup *setup = &checking->plan->setup;
	struct device *device = graph_open(&setup->graph, node, error);
	struct finding finding = {.part = "data", .message = "some or all of it cannot be read"};
	struct losses losses = LOSSES_NONE;
	struct pass pass;
	int status;

	if (!device)
		return -1;
	pass_init(&pass, &setup->hooks, device->size_bytes);
	status = unreadable_find(device, &pass.options, &losses, error);
	for (size_t i = 0; status == 0 && i < losses.count; i++) {
		finding.offset_bytes = losses.ranges[i].offset_bytes;
		finding.length_bytes = losses.ranges[i].length_bytes;
		check_report(&checking->check, &finding);
	}
	losses_release(&losses);
	return status;
}

static int check_nodes(struct graph *graph, struct node *top, struct check *check,
		       struct error *error)
{
	struct traits traits = {0};

	if (check->repairs && graph->read_only && graph_traits(graph, top, &traits, error) < 0)
		return -1;
	if (!traits.repairable)
		return graph_check(graph, top, check, error);
	error_format(error, ERROR_DENIED,
		     "a verity or cache line makes the volume read-only; to repair this layer, "
		     "open it alone, "
		     "as with --table-name or a shorter --stack");
	return node_blame(traits.repairable, error);
}

static int check_layer(struct layer *layer, bool is_top, void *context, struct error *error)
{
	struct check *check = context;
	const uint64_t unrepairable = check->unrepairable;

	check->layer = layer->format->name;
	if (check->repairs && layer_guard_members(layer, error) < 0)
		return -1;
	if (layer->format->check && layer->format->check(layer, check, error) < 0)
		return layer_explain(layer, error);
	/* Its findings are then the cause. */
	if (layer_open(layer, error) < 0)
		return check->unrepairable > unrepairable && error->kind == ERROR_DAMAGED ? 1 : -1;
	if (check_nodes(layer->graph, layer->node, check, error) < 0)
		return -1;
	return layer->node->is_lost;
}

/* What a finding calls the layer that gives the volume, even where there is none. */
static const char *layer_name_of(const struct plan *plan, const struct found *found)
{
	if (found->layer)
		return found->layer->format->name;
	return plan->setup.image_count ? "raw" : "table";
}

/* Reads each volume that no checksum covers, unless that is done through a layer inside it. */
static int read_found(struct checking *checking, bool *is_verified, struct error *error)
{
	struct plan *plan = checking->plan;

	*is_verified = true;
	for (struct found *found = checking->search.first; found; found = found->next) {
		struct traits traits = {0};

		/* A volume can fail where its parent does not, as an invalid snapshot does. */
		found->is_read = found->parent_count && found->parents[0]->is_read &&
				 !(found->part && found->layer->format->gathers &&
				   found->problem_kind == ERROR_IO);
		if (found->is_read || (found->inside && !found->inside->part))
			continue;
		found->is_read = true;
		if (found->node &&
		    graph_traits(&plan->setup.graph, found->node, &traits, error) < 0)
			return -1;
		if (!found->node || traits.is_verified)
			continue;
		*is_verified = false;
		checking->search.stack = found->parent_count ? found->stack : NULL;
		checking->check.layer = layer_name_of(plan, found);
		if (read_everything(checking, found->node, error) < 0)
			return -1;
	}
	return 0;
}

static bool is_damage(const struct found *found)
{
	return found->problem && (found->problem_kind == ERROR_DAMAGED ||
				  (found->problem_kind == ERROR_IO && found->holds));
}

/* Where options demand a layer, each volume that ends the search must have come through one. */
static void report_uncovered(struct checking *checking)
{
	const struct format *demanded = format_demanded_by(&checking->plan->setup.options);

	for (const struct found *found = checking->search.first; demanded && found;
	     found = found->next) {
		char message[2 * ERROR_MESSAGE_BYTES];

		if (found->is_covered || is_damage(found) ||
		    (!found->problem && (found->holds || found->is_entered)))
			continue;
		snprintf(message, sizeof(message), "%.1000s is not verified: %s",
			 found->node   ? node_name(found->node)
			 : found->part ? found->part->name
				       : "it",
			 found->problem ? found->problem
					: "it has no footer; --volume checks one volume alone");
		checking->check.layer = demanded->name;
		checking->search.stack = found->parent_count ? found->stack : NULL;
		check_report(&checking->check,
			     &(struct finding){.part = "signature", .message = message});
	}
}

/* What kept a layer that was found from opening is a finding if it is damage. */
static int report_problems(struct checking *checking, struct error *error)
{
	const struct search *search = &checking->search;
	const struct stack *stack = &checking->plan->stack;
	const struct found *denied = NULL;

	for (struct found *found = search->first; found; found = found->next) {
		if (found->problem && found->problem_kind == ERROR_DENIED)
			denied = found;
		if (!is_damage(found))
			continue;
		checking->check.layer =
			found->holds ? found->holds->name : layer_name_of(checking->plan, found);
		checking->search.stack = found->inner_stack ? found->inner_stack : found->stack;
		check_report(&checking->check,
			     &(struct finding){.part = "header", .message = found->problem});
	}
	report_uncovered(checking);
	if (checking->check.findings)
		return 0;
	/* A key that opened nothing is wrong, and one that met nothing is wrong usage. */
	if (denied && !search->has_unlocked &&
	    !(stack->count && key_is_given(&stack->layers[0].options)))
		return error_set(error, ERROR_DENIED, "%s", denied->problem);
	return checking->plan->finds_volume
		       ? 0
		       : stack_check_options_used(stack, &checking->plan->setup, error);
}

static int record_skipped(const struct checking *checking, struct error *error)
{
	const struct setup *setup = &checking->plan->setup;

	for (const struct found *found = checking->search.first; found; found = found->next) {
		const char *stack = found->inner_stack ? found->inner_stack : found->stack;
		char message[2 * ERROR_MESSAGE_BYTES];
		struct json_object *item;
		int used;

		if (is_damage(found) || found->problem_kind == ERROR_IO ||
		    (!found->problem &&
		     (found->holds || found->serves || !found->contents.header_bytes)))
			continue;
		used = snprintf(message, ERROR_MESSAGE_BYTES,
				"stopped at %.512s: ", stack ? stack : "a group");
		if (found->problem)
			snprintf(message + used, ERROR_MESSAGE_BYTES, "%s", found->problem);
		else
			snprintf(message + used, ERROR_MESSAGE_BYTES,
				 "it holds %s, which is not checked", found->contents.title);
		item = json_object_new_object();
		if (setup_record(setup, "skipped", item,
				 item && describe_text(item, "message", message), error) < 0)
			return -1;
	}
	return setup_record_list(setup, "skipped", error);
}

static int conclude(const struct checking *checking, bool is_verified, struct error *error)
{
	const struct check *check = &checking->check;
	const struct setup *setup = &checking->plan->setup;
	struct json_object *end;

	if (checking->failure.kind) {
		*error = checking->failure;
		return -1;
	}
	if (setup_record_list(setup, "findings", error) < 0 ||
	    record_skipped(checking, error) < 0 ||
	    plan_record_items(checking->plan, "signatures", check->signatures, error) < 0)
		return -1;
	end = json_object_new_object();
	if (setup_record(setup, NULL, end,
			 end && describe_flag(end, "verified", is_verified) &&
				 describe_text(end, "status",
					       check->unrepairable ? "damaged"
					       : check->findings   ? "repairable"
								   : "clean"),
			 error) < 0)
		return -1;
	checking->plan->has_verdict = true;
	if (!check->findings)
		return 0;
	return error_set(error, ERROR_DAMAGED, "%s failed its check%s", plan_name(checking->plan),
			 check->removable == check->findings && !check->repairs
				 ? "; --repair rebuilds a vdo layer's counts from its map, or "
				   "resyncs a mirror, so first copy out what matters"
			 : check->unrepairable ? "; the findings say what is at fault"
					       : ", but all the damage is repairable; 'lamina "
						 "read' gives the true contents");
}

static int check_repairable(struct plan *plan, struct error *error)
{
	struct traits traits;

	for (unsigned i = 0; i < plan->stack.count; i++) {
		if (plan->stack.layers[i].format->edit)
			return 0;
	}
	if (graph_traits(&plan->setup.graph, plan_top(plan), &traits, error) < 0)
		return -1;
	if (!traits.repairable)
		return error_set(error, ERROR_UNSUPPORTED,
				 "--repair is supported only for luks, vdo or a mirror, and the "
				 "stack of %s has none",
				 plan_name(plan));
	return 0;
}

static void release_list(void *list)
{
	json_object_put(list);
}

int plan_check(struct plan *plan, struct error *error)
{
	struct setup *setup = &plan->setup;
	struct checking checking = {
		.check = {record_finding, .repairs = option_given(&setup->options, "repair")},
		.plan = plan,
		.search = {plan, .check = &checking.check},
	};
	struct check *check = &checking.check;
	const struct format *parts;
	bool is_verified;
	int status;

	if (check->repairs && option_given(&setup->options, "read-only"))
		return error_set(error, ERROR_USAGE, "--repair writes, so leave out --read-only");
	check->signatures = json_object_new_array();
	if (!arena_adopt(&setup->graph.arena, check->signatures, release_list, error))
		return error_no_memory(error);
	plan->looks_further = setup->image_count && !check->repairs && !plan->stack.is_named;
	if (setup_guard_standard_output(setup, error) < 0 ||
	    plan_open_bases(plan, !check->repairs, error) < 0 ||
	    plan_choose_layers(plan, plan->looks_further ? &parts : NULL, error) < 0 ||
	    check_nodes(&setup->graph, plan->bases[0], check, error) < 0)
		return -1;
	status = plan->bases[0]->is_lost
			 ? 1
			 : plan_climb(plan, plan->stack.count, check_layer, check, error);
	if (status < 0 || (status == 0 && check->repairs && check_repairable(plan, error) < 0))
		return -1;
	/* Where a header stopped the check, no data has been looked at. */
	is_verified = plan_top(plan);
	if (status == 0 && (search_begin(&checking.search, error) < 0 ||
			    (plan->looks_further && search_run(&checking.search, error) < 0) ||
			    read_found(&checking, &is_verified, error) < 0 ||
			    report_problems(&checking, error) < 0))
		return -1;
	return conclude(&checking, is_verified, error);
}
