/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Listing everything that is inside the images. */
#include "format/probe/noise.h"
#include "graph/walk.h"
#include "plan/actions.h"
#include "plan/names.h"
#include "util/describe.h"

static bool describe_parents(const struct found *found, struct json_object *item)
{
	struct json_object *parents = describe_array(item, "parents");

	for (unsigned i = 0; parents && i < found->parent_count; i++) {
		if (!describe_element(parents, json_object_new_string(found->parents[i]->name)))
			return false;
	}
	return parents;
}

/* Volumes that have no signature are on whole disks and in partitions. */
static const char *hint_for(const struct found *found)
{
	const struct format *below = found->layer ? found->layer->format : NULL;

	if (!found->node || !found->node->device || found->contents.class != CONTENTS_UNKNOWN ||
	    found->serves || found->is_claimed ||
	    (below && !below->is_range && !below->is_container))
		return NULL;
	return device_looks_random(found->node->device) ? NOISE_HINT : NULL;
}

static const char *name_served(const struct search *search, const struct found *found)
{
	for (const struct found *other = search->first; found->serves && other;
	     other = other->next) {
		if (other->is_claimed && other->part && other->layer == found->layer &&
		    strcmp(other->part->argument, found->serves) == 0)
			return other->name;
	}
	return NULL;
}

static int record_found(const struct search *search, const struct found *found, struct error *error)
{
	struct setup *setup = &search->plan->setup;
	const struct part *part = found->part;
	const struct part *entry = part && found->layer->format->is_range ? part : NULL;
	const char *problem = found->problem || !part ? found->problem : part->problem;
	const char *hint = problem ? NULL : hint_for(found);
	struct traits traits = {.is_writable = false};
	struct json_object *item;

	if (found->node && graph_traits(&setup->graph, found->node, &traits, error) < 0)
		return -1;
	if (!problem && !found->holds && found->contents.class == CONTENTS_CONTAINER &&
	    found->contents.word)
		problem = "that is opened only as an IMAGE of its own; copy it out with 'lamina "
			  "read'";
	/* Such as a member of an array of a kind that Lamina lacks. */
	if (!problem && !found->holds && !found->serves && found->contents.class >= CONTENTS_VOLUME)
		problem = found->contents.advice ? found->contents.advice : "that is not supported";
	item = json_object_new_object();
	return setup_record(
		setup, "volumes", item,
		item && describe_text(item, "name", found->name) && describe_parents(found, item) &&
			describe_if_set(item, "type", found->contents.type) &&
			describe_number(item, "size_bytes",
					found->node ? found->node->line.size_bytes
					: part	    ? part->size_bytes
						    : 0) &&
			describe_if_set(item, "uuid", found->contents.uuid) &&
			describe_if_set(item, "label", found->contents.label) &&
			describe_text(item, "partition_uuid", entry ? entry->uuid : NULL) &&
			describe_text(item, "partition_label", entry ? entry->label : NULL) &&
			describe_text(item, "partition_type", entry ? entry->type : NULL) &&
			describe_text(item, "verifies", name_served(search, found)) &&
			describe_text(item, "stack", found->node ? found->stack : NULL) &&
			describe_flag(item, "writable", traits.is_writable) &&
			describe_text(item, "problem", problem) &&
			(!hint || describe_text(item, "hint", hint)),
		error);
}

int plan_scan(struct plan *plan, struct error *error)
{
	struct setup *setup = &plan->setup;
	const struct key_request request = {&setup->credentials, &setup->options, .name = NULL};
	struct search search = {plan, .prompts = key_is_typed(&request)};

	plan->looks_further = plan->only_looks = true;
	if (setup_guard_standard_output(setup, error) < 0 ||
	    plan_open_bases(plan, true, error) < 0 ||
	    (plan->finds_volume && plan_choose_layers(plan, NULL, error) < 0) ||
	    stack_check_calls_heeded(&plan->stack, setup, error) < 0 ||
	    plan_climb(plan, plan->stack.count, NULL, NULL, error) < 0 ||
	    search_begin(&search, error) < 0 || search_run(&search, error) < 0 ||
	    search_name_all(&search, plan->volume_name, error) < 0)
		return -1;
	for (const struct found *found = search.first; found; found = found->next) {
		if (record_found(&search, found, error) < 0)
			return -1;
	}
	return 0;
}
