/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The ranges that may be written are handed down the graph, and each device is probed once. */
#include "plan/guard.h"

#include <stdlib.h>

#include "format/probe/refuse.h"
#include "graph/walk.h"
#include "target/linear.h"

struct spans {
	struct span *all;
	size_t count, room;
};

struct descent {
	const struct plan *plan;
	struct spans *written; /* For each node, by its index. */
	bool is_out_of_memory;
};

static void add(struct descent *descent, struct node *node, uint64_t start_bytes,
		uint64_t end_bytes)
{
	struct spans *spans = &descent->written[node_resolve(node)->index];

	if (spans->count == spans->room) {
		struct span *larger =
			reallocarray(spans->all, 2 * spans->room + 1, sizeof(*larger));

		descent->is_out_of_memory |= !larger;
		if (!larger)
			return;
		spans->all = larger;
		spans->room = 2 * spans->room + 1;
	}
	spans->all[spans->count++] = (struct span){start_bytes, end_bytes};
}

static int compare_starts(const void *left, const void *right)
{
	const struct span *a = left, *b = right;

	return (a->start_bytes > b->start_bytes) - (a->start_bytes < b->start_bytes);
}

static void merge(struct spans *spans)
{
	struct span *last = spans->all;

	qsort(spans->all, spans->count, sizeof(*last), compare_starts);
	for (size_t i = 1; i < spans->count; i++) {
		if (spans->all[i].start_bytes <= last->end_bytes)
			last->end_bytes = max_u64(last->end_bytes, spans->all[i].end_bytes);
		else
			*++last = spans->all[i];
	}
	spans->count = (size_t)(last - spans->all) + 1;
}

static void add_whole_inputs(struct descent *descent, const struct line *line)
{
	for (unsigned i = 0; i < line->input_count; i++) {
		const struct line_input *input = &line->inputs[i];

		if (input->node && input->length_bytes)
			add(descent, input->node, input->offset_bytes,
			    input->offset_bytes + input->length_bytes);
	}
}

static void add_to_lines(struct descent *descent, const struct line *table,
			 const struct spans *spans)
{
	size_t next = 0;

	for (unsigned i = 0; i < table->input_count; i++) {
		const uint64_t start_bytes = table->inputs[i].offset_bytes;
		const uint64_t end_bytes = start_bytes + table->inputs[i].length_bytes;

		for (; next < spans->count && spans->all[next].start_bytes < end_bytes; next++) {
			const struct span *span = &spans->all[next];

			add(descent, table->inputs[i].node,
			    max_u64(span->start_bytes, start_bytes) - start_bytes,
			    min_u64(span->end_bytes, end_bytes) - start_bytes);
			if (span->end_bytes > end_bytes)
				break;
		}
	}
}

/* The format of the layer that has made the node, or NULL. */
static const struct format *format_of(const struct plan *plan, const struct node *node)
{
	for (unsigned i = 0; i < plan->stack.count; i++) {
		if (plan->stack.layers[i].node == node)
			return plan->stack.layers[i].format;
	}
	return NULL;
}

/* Other lines lie where a header, or a partition table, has put them. */
static bool is_placed_by_user(const struct plan *plan, const struct node *node)
{
	const struct format *format = format_of(plan, node);

	if (node->kind != NODE_LINE)
		return false;
	return format ? format->is_range && !format->list : node->line_number;
}

static void hand_down(struct descent *descent, const struct node *node, const struct spans *spans)
{
	const struct line *line = &node->line;

	if (node->kind == NODE_TABLE) {
		add_to_lines(descent, line, spans);
	} else if (!is_placed_by_user(descent->plan, node) || !line->target->map) {
		return;
	} else if (line->target != &linear_target) {
		add_whole_inputs(descent, line);
	} else {
		for (size_t i = 0; i < spans->count; i++)
			add(descent, line->inputs->node,
			    line->inputs->offset_bytes + spans->all[i].start_bytes,
			    line->inputs->offset_bytes + spans->all[i].end_bytes);
	}
}

/* A table's line is seen in its table, and a table that only redirects in what is below it. */
static bool is_worth_probing(const struct node *node)
{
	if (node->kind != NODE_TABLE)
		return node->device && (node->kind == NODE_STORE || !node->line_number);
	for (unsigned i = 0; i < node->line.input_count; i++) {
		if (!node->line.inputs[i].node->line.target->map)
			return true;
	}
	return false;
}

/* Plain mode has already looked at the device that is directly below it. */
static bool is_bare_ciphertext(const struct plan *plan, const struct node *node)
{
	const struct format *format = format_of(plan, node);

	if (!node->line.key)
		return false;
	if (!format)
		return node->line_number;
	return !format->signatures && (node->line.inputs->node->kind == NODE_TABLE ||
				       is_placed_by_user(plan, node->line.inputs->node));
}

/* With a length of 0, it starts from the ciphertext instead of the top. */
static int descend(struct plan *plan, uint64_t length_bytes, struct error *error)
{
	struct node *top = node_resolve(plan_top(plan));
	struct descent descent = {.plan = plan};
	struct node_list list;
	int status = 0;

	if (graph_walk(&plan->setup.graph, top, NULL, &list, error) < 0)
		return -1;
	descent.written = calloc(list.count, sizeof(struct spans));
	descent.is_out_of_memory = !descent.written;
	if (descent.written && length_bytes)
		add(&descent, top, 0, min_u64(length_bytes, top->line.size_bytes));
	for (size_t i = list.count; descent.written && i-- > 0;) {
		const struct node *node = list.nodes[i];
		struct spans *spans = &descent.written[i];

		if (!length_bytes && is_bare_ciphertext(plan, node) && !node->device->read_only)
			add_whole_inputs(&descent, &node->line);
		if (status == 0 && spans->count) {
			merge(spans);
			if (node == top || is_worth_probing(node))
				status = refuse_overwriting_spans(node->device, spans->all,
								  spans->count, error);
			hand_down(&descent, node, spans);
		}
		free(spans->all);
	}
	free(descent.written);
	free(list.nodes);
	return descent.is_out_of_memory ? error_no_memory(error) : status;
}

int plan_guard_write(struct plan *plan, uint64_t length_bytes, struct error *error)
{
	return length_bytes ? descend(plan, length_bytes, error) : 0;
}

int plan_guard_ciphertext(struct plan *plan, struct error *error)
{
	return setup_is_forced(&plan->setup) ? 0 : descend(plan, 0, error);
}
