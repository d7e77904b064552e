/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Prometheus's text exposition format, version 0.0.4. A family's lines have to be together. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/stats/stats.h"
#include "cli/terminal/text.h"
#include "export/control/terms.h"

/* One bound for each doubling, from about 1 µs to about 34 s. Each is the edge of a bucket. */
#define FIRST_BOUND_NS UINT64_C(1024)
#define LAST_BOUND_NS (UINT64_C(1) << 35)

struct metrics_page {
	FILE *file;
	const struct sample *total;
	char **labels; /* Of each meter. */
	char family[64];
};

static double seconds_of(uint64_t duration_ns)
{
	return (double)duration_ns / (double)NS_PER_S;
}

static uint64_t number_at(const void *structure, size_t offset)
{
	return *(const uint64_t *)(const void *)((const char *)structure + offset);
}

/* A value is UTF-8, and names that differ must give values that do: so \xNN, and not U+FFFD. */
static bool print_label(FILE *file, const char *key, const char *value)
{
	char *text = text_escape(value);

	fprintf(file, "%s=\"", key);
	for (const char *next = text; next && *next; next++) {
		if (*next == '\\' || *next == '"')
			fputc('\\', file);
		fputc(*next, file);
	}
	fputc('"', file);
	free(text);
	return text != NULL;
}

static char *labels_of(const struct meter_sample *meter)
{
	char *labels = NULL;
	size_t bytes;
	FILE *file = open_memstream(&labels, &bytes);
	bool printed;

	if (!file)
		return NULL;
	if (meter->role == METER_CLIENT) {
		printed = print_label(file, "client", meter->name);
	} else {
		fprintf(file, "id=\"%" PRIu64 "\",", meter->id);
		printed = print_label(file, "kind", meter->kind);
		fputc(',', file);
		printed &= print_label(file, "name", meter->name);
	}
	if (fclose(file) == 0 && printed)
		return labels;
	free(labels);
	return NULL;
}

/* A counter's name gets its ending here. */
static void begin_family(struct metrics_page *page, const char *subject, const char *name,
			 const char *type, const char *help)
{
	snprintf(page->family, sizeof(page->family), "lamina_%s%s%s%s", subject,
		 *subject ? "_" : "", name, strcmp(type, "counter") == 0 ? "_total" : "");
	fprintf(page->file, "# HELP %s %s\n# TYPE %s %s\n", page->family, help, page->family, type);
}

static void print_histogram(const struct metrics_page *page, const char *labels, const char *op,
			    const struct histogram *histogram)
{
	uint64_t count = 0;
	unsigned bucket = 0;

	for (uint64_t bound_ns = FIRST_BOUND_NS; bound_ns <= LAST_BOUND_NS; bound_ns *= 2) {
		while (histogram_floor_ns(bucket) < bound_ns)
			count += histogram->counts[bucket++];
		fprintf(page->file, "%s_bucket{%s,op=\"%s\",le=\"%.12g\"} %" PRIu64 "\n",
			page->family, labels, op, seconds_of(bound_ns), count);
	}
	count = histogram_count(histogram);
	fprintf(page->file, "%s_bucket{%s,op=\"%s\",le=\"+Inf\"} %" PRIu64 "\n", page->family,
		labels, op, count);
	fprintf(page->file, "%s_sum{%s,op=\"%s\"} %.9f\n", page->family, labels, op,
		seconds_of(histogram->sum_ns));
	fprintf(page->file, "%s_count{%s,op=\"%s\"} %" PRIu64 "\n", page->family, labels, op,
		count);
}

static void print_latencies(struct metrics_page *page, enum meter_role role, enum latency_part part)
{
	static const char *const helps[LATENCY_PARTS] = {
		[LATENCY_WHOLE] = "Time from arrival to completion, from a weighted sample.",
		[LATENCY_WAITING] = "The part of the latency spent in the server's queues.",
		[LATENCY_WORKING] = "The part of the latency spent on a CPU or in the store.",
	};
	char name[32];

	snprintf(name, sizeof(name), "%s_seconds", latency_names[part]);
	begin_family(page, role_names[role], name, "histogram", helps[part]);
	for (size_t i = 0; i < page->total->meter_count; i++) {
		const struct meter_sample *meter = &page->total->meters[i];

		for (unsigned op = 0; meter->role == role && op < SAMPLE_OPS; op++) {
			if (meter->ops[op].latency)
				print_histogram(page, page->labels[i], op_names[op],
						&meter->ops[op].latency[part]);
		}
	}
}

static void print_op_counter(struct metrics_page *page, enum meter_role role, const char *name,
			     size_t offset, const char *help)
{
	begin_family(page, role_names[role], name, "counter", help);
	for (size_t i = 0; i < page->total->meter_count; i++) {
		const struct meter_sample *meter = &page->total->meters[i];

		for (unsigned op = 0; meter->role == role && op < SAMPLE_OPS; op++)
			fprintf(page->file, "%s{%s,op=\"%s\"} %" PRIu64 "\n", page->family,
				page->labels[i], op_names[op], number_at(&meter->ops[op], offset));
	}
}

static void print_role(struct metrics_page *page, enum meter_role role)
{
	print_op_counter(page, role, "requests", offsetof(struct op_sample, requests),
			 "Requests completed, with or without an error.");
	print_op_counter(page, role, "bytes", offsetof(struct op_sample, bytes),
			 "Bytes covered by the requests that succeeded.");
	print_op_counter(page, role, "errors", offsetof(struct op_sample, errors),
			 "Requests that failed.");
	begin_family(page, role_names[role], "requests_in_flight", "gauge",
		     "Requests that have arrived and not completed.");
	for (size_t i = 0; i < page->total->meter_count; i++) {
		if (page->total->meters[i].role == role)
			fprintf(page->file, "%s{%s} %" PRIu64 "\n", page->family, page->labels[i],
				page->total->meters[i].in_flight);
	}
	for (unsigned part = 0; part < LATENCY_PARTS; part++)
		print_latencies(page, role, (enum latency_part)part);
}

static void print_figure(struct metrics_page *page, unsigned figure)
{
	const struct figure_term *term = &figure_terms[figure];
	bool has_begun = false;

	for (size_t i = 0; i < page->total->meter_count; i++) {
		const struct figures *figures = &page->total->meters[i].figures;

		if (!figures->present[figure])
			continue;
		if (!has_begun)
			begin_family(page, "layer", term->name,
				     term->is_total ? "counter" : "gauge", term->help);
		has_begun = true;
		fprintf(page->file, "%s{%s} %" PRIu64 "\n", page->family, page->labels[i],
			figures->values[figure]);
	}
}

static void print_worker_counter(struct metrics_page *page, const char *name, size_t offset,
				 const char *help)
{
	begin_family(page, "worker", name, "counter", help);
	for (size_t i = 0; i < page->total->worker_count; i++) {
		uint64_t number = number_at(&page->total->workers[i], offset);

		fprintf(page->file, "%s{worker=\"%zu\"} ", page->family, i);
		if (strstr(name, "_seconds"))
			fprintf(page->file, "%.9f\n", seconds_of(number));
		else
			fprintf(page->file, "%" PRIu64 "\n", number);
	}
}

static void print_workers(struct metrics_page *page)
{
	print_worker_counter(page, "busy_seconds", offsetof(struct worker_sample, busy_ns),
			     "Time spent neither asleep nor looking for work.");
	print_worker_counter(page, "short_of_memory_seconds",
			     offsetof(struct worker_sample, short_of_memory_ns),
			     "Time during which a request waited because of the memory limit.");
	print_worker_counter(page, "tasks_inline", offsetof(struct worker_sample, inline_tasks),
			     "Tasks that the worker made and ran itself.");
	print_worker_counter(page, "tasks_handed_off", offsetof(struct worker_sample, handed_tasks),
			     "Tasks sent to another worker or to a helper thread.");
	print_worker_counter(page, "tasks_stolen", offsetof(struct worker_sample, stolen_tasks),
			     "Tasks taken from another worker's backlog.");
	print_worker_counter(page, "wakeups", offsetof(struct worker_sample, wakeups),
			     "Times that the worker woke from sleep.");
}

static void print_memory(struct metrics_page *page, const char *name, size_t offset,
			 const char *help)
{
	begin_family(page, "memory", name, "gauge", help);
	fprintf(page->file, "%s{share=\"exports\"} %" PRIu64 "\n", page->family,
		number_at(&page->total->export_memory, offset));
	fprintf(page->file, "%s{share=\"layers\"} %" PRIu64 "\n", page->family,
		number_at(&page->total->layer_memory, offset));
}

static void print_page(struct metrics_page *page, enum bottleneck_kind bottleneck)
{
	begin_family(page, "", "uptime_seconds", "gauge", "Time since the server started.");
	fprintf(page->file, "%s %.3f\n", page->family, seconds_of(page->total->uptime_ns));
	begin_family(page, "", "bottleneck", "gauge",
		     "1 for what held the server back while it was watched.");
	for (unsigned kind = 0; kind < BOTTLENECK_KINDS; kind++)
		fprintf(page->file, "%s{cause=\"%s\"} %d\n", page->family, bottleneck_names[kind],
			kind == bottleneck);
	print_memory(page, "limit_bytes", offsetof(struct memory_sample, limit_bytes),
		     "The shares of --memory.");
	print_memory(page, "used_bytes", offsetof(struct memory_sample, used_bytes),
		     "Memory in use, or held ready by workers.");
	print_workers(page);
	for (unsigned role = 0; role < METER_ROLES; role++)
		print_role(page, (enum meter_role)role);
	for (unsigned figure = 0; figure < FIGURE_COUNT; figure++)
		print_figure(page, figure);
}

int stats_print_prometheus(FILE *file, const struct stats *stats)
{
	size_t count = stats->total->meter_count;
	struct metrics_page page = {.file = file,
				    .total = stats->total,
				    .labels = (char **)calloc(count + 1, sizeof(char *))};
	bool is_ready = page.labels != NULL;

	for (size_t i = 0; i < count && is_ready; i++) {
		page.labels[i] = labels_of(&stats->total->meters[i]);
		is_ready = page.labels[i] != NULL;
	}
	if (is_ready)
		print_page(&page, stats->bottleneck.kind);
	for (size_t i = 0; page.labels && i < count; i++)
		free(page.labels[i]);
	free((void *)page.labels);
	return is_ready ? 0 : -1;
}
