/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/stats/stats.h"
#include "cli/terminal/text.h"
#include "export/control/interval.h"
#include "export/control/terms.h"
#include "util/describe.h"

static bool add_real(struct json_object *object, const char *key, double number)
{
	char text[64];

	snprintf(text, sizeof(text), "%.3f", number);
	return describe_value(object, key, json_object_new_double_s(number, text));
}

static bool add_latency(struct json_object *op, const char *key, const struct histogram *histogram)
{
	uint64_t count = histogram ? histogram_count(histogram) : 0;
	struct json_object *object;

	if (!count)
		return describe_text(op, key, NULL);
	object = describe_object(op, key);
	return object && describe_number(object, "mean_ns", histogram->sum_ns / count) &&
	       describe_number(object, "p50_ns", histogram_quantile_ns(histogram, 0.5)) &&
	       describe_number(object, "p90_ns", histogram_quantile_ns(histogram, 0.9)) &&
	       describe_number(object, "p99_ns", histogram_quantile_ns(histogram, 0.99)) &&
	       describe_number(object, "p999_ns", histogram_quantile_ns(histogram, 0.999));
}

static bool fill_op(struct json_object *object, const struct sample *interval,
		    const struct op_sample *total, const struct op_sample *change)
{
	bool filled = object && describe_number(object, "requests", total->requests) &&
		      describe_number(object, "bytes", total->bytes) &&
		      describe_number(object, "errors", total->errors) &&
		      add_real(object, "requests_per_second",
			       interval_rate(interval, change->requests)) &&
		      add_real(object, "bytes_per_second", interval_rate(interval, change->bytes));

	for (unsigned part = 0; part < LATENCY_PARTS && filled; part++)
		filled = add_latency(object, latency_names[part],
				     change->latency ? &change->latency[part] : NULL);
	return filled;
}

static bool fill_meter(struct json_object *object, const struct stats *stats, size_t index)
{
	const struct meter_sample *total = &stats->total->meters[index];
	bool filled = object && describe_text(object, "name", total->name) &&
		      (total->role == METER_CLIENT || (describe_text(object, "kind", total->kind) &&
						       describe_number(object, "id", total->id))) &&
		      describe_number(object, "in_flight", total->in_flight);

	for (unsigned i = 0; i < FIGURE_COUNT && filled; i++)
		filled = !total->figures.present[i] ||
			 describe_number(object, figure_terms[i].name, total->figures.values[i]);
	for (unsigned op = 0; op < SAMPLE_OPS && filled; op++)
		filled = fill_op(describe_object(object, op_names[op]), stats->interval,
				 &total->ops[op], &stats->interval->meters[index].ops[op]);
	return filled;
}

/* In the order of opening, so that layers go from the store upward, as in `info`. */
static bool fill_meters(struct json_object *array, const struct stats *stats, enum meter_role role)
{
	bool filled = array != NULL;

	for (size_t i = stats->total->meter_count; filled && i-- > 0;)
		filled = stats->total->meters[i].role != role ||
			 fill_meter(describe_item(array), stats, i);
	return filled;
}

static bool fill_worker(struct json_object *object, const struct stats *stats, size_t index)
{
	const struct worker_sample *total = &stats->total->workers[index];

	return object &&
	       add_real(object, "busy_share",
			interval_share(stats->interval, stats->interval->workers[index].busy_ns)) &&
	       describe_number(object, "busy_ns", total->busy_ns) &&
	       describe_number(object, "short_of_memory_ns", total->short_of_memory_ns) &&
	       describe_number(object, "tasks_inline", total->inline_tasks) &&
	       describe_number(object, "tasks_handed_off", total->handed_tasks) &&
	       describe_number(object, "tasks_stolen", total->stolen_tasks) &&
	       describe_number(object, "wakeups", total->wakeups);
}

static bool fill_workers(struct json_object *array, const struct stats *stats)
{
	bool filled = array != NULL;

	for (size_t i = 0; i < stats->total->worker_count && filled; i++)
		filled = fill_worker(describe_item(array), stats, i);
	return filled;
}

static bool fill_share(struct json_object *object, const struct memory_sample *memory)
{
	return object && describe_number(object, "limit_bytes", memory->limit_bytes) &&
	       describe_number(object, "used_bytes", memory->used_bytes);
}

static bool fill_memory(struct json_object *object, const struct sample *total)
{
	return object && fill_share(describe_object(object, "exports"), &total->export_memory) &&
	       fill_share(describe_object(object, "layers"), &total->layer_memory);
}

static bool fill(struct json_object *root, const struct stats *stats)
{
	return root &&
	       describe_text(root, "bottleneck", bottleneck_names[stats->bottleneck.kind]) &&
	       describe_text(root, "reason", stats->bottleneck.reason) &&
	       describe_number(root, "uptime_ns", stats->total->uptime_ns) &&
	       describe_number(root, "interval_ns", stats->interval->uptime_ns) &&
	       fill_memory(describe_object(root, "memory"), stats->total) &&
	       fill_meters(describe_array(root, "clients"), stats, METER_CLIENT) &&
	       fill_meters(describe_array(root, "layers"), stats, METER_LAYER) &&
	       fill_meters(describe_array(root, "stores"), stats, METER_STORE) &&
	       fill_workers(describe_array(root, "workers"), stats);
}

int stats_print_json(FILE *file, const struct stats *stats)
{
	struct json_object *root = json_object_new_object();
	int status = fill(root, stats) ? text_print_document(file, root) : -1;

	json_object_put(root);
	return status;
}
