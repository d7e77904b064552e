/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Reaching the one layer whose keys or header an action is for. That layer is never opened. */
#include "graph/walk.h"
#include "plan/actions.h"

/* How many layers there are up to the highest that can be edited. 0 if there is none. */
static unsigned count_to_edited(const struct stack *stack)
{
	unsigned count = stack->count;

	while (count && !stack->layers[count - 1].format->edit)
		count--;
	return count;
}

/* Where the stack has no such layer, its top is taken to hold one. */
static int settle_stack(struct plan *plan, struct error *error)
{
	struct stack *stack = &plan->stack;
	const char *type = option(&plan->setup.options, "type").text;

	if (type && !stack->is_named && !count_to_edited(stack))
		return error_set(error, ERROR_UNSUPPORTED,
				 "this command is for LUKS, and is not supported with --type %s",
				 type);
	if (count_to_edited(stack))
		stack->count = count_to_edited(stack);
	else if (stack_push(stack, &plan->setup, format_to_edit(), NULL, error) < 0)
		return -1;
	stack->kept_count = stack->count - 1;
	plan->is_settled = true;
	return 0;
}

/* A volume that holds no header stands for the one that it lies in, if that is just one. */
static int settle_volume(struct plan *plan, struct error *error)
{
	struct stack *stack = &plan->stack;
	const char *name = option(&plan->setup.options, "volume").text;
	const unsigned count = count_to_edited(stack);

	if (!count)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"%s neither holds LUKS nor lies in it; 'lamina scan' lists what there is",
			name);
	for (; stack->count > count; stack->count--) {
		if (stack->layers[stack->count - 1].input_count > 1)
			return error_set(error, ERROR_USAGE,
					 "%s may lie in several LUKS volumes; name one, as 'lamina "
					 "scan' lists it",
					 name);
	}
	return 0;
}

static int edit_top(struct layer *layer, bool is_top, void *context, struct error *error)
{
	const bool *writes_images = context;
	const struct node *unwritable = node_find_unwritable(layer->input);

	if (!is_top)
		return layer_open(layer, error);
	if (*writes_images && unwritable &&
	    (!layer_has(layer, "header") || layer->setup->action == ACTION_REENCRYPT))
		return error_set(error, ERROR_DENIED, "%s is read-only: %s", node_name(unwritable),
				 unwritable->unwritable);
	if (layer_guard_members(layer, error) < 0)
		return -1;
	/* The images are open by now, so this concerns only a detached header. */
	if (layer->setup->action & FOR_REWRITING)
		layer->graph->read_only = false;
	layer->is_edited = true;
	return layer->format->edit(layer, error);
}

int plan_edit(struct plan *plan, struct error *error)
{
	struct setup *setup = &plan->setup;
	const bool writes = setup->action & FOR_REWRITING;
	bool writes_images = writes && (plan->finds_volume || setup->action == ACTION_REENCRYPT ||
					!option_given(&setup->options, "header"));

	if (writes && option_given(&setup->options, "read-only"))
		return error_set(error, ERROR_USAGE,
				 "this changes the header, so leave out --read-only");
	if ((setup->action & (ACTION_HEADER_BACKUP | ACTION_HEADER_RESTORE)) &&
	    !option_given(&setup->options, "header-backup-file"))
		return error_set(error, ERROR_USAGE, "name the backup with --header-backup-file");
	if (setup_guard_standard_output(setup, error) < 0 ||
	    (!plan->finds_volume && settle_stack(plan, error) < 0) ||
	    plan_open_bases(plan, !writes_images, error) < 0 ||
	    plan_choose_layers(plan, NULL, error) < 0 ||
	    (plan->finds_volume && settle_volume(plan, error) < 0))
		return -1;
	return plan_climb(plan, plan->stack.count, edit_top, &writes_images, error);
}
