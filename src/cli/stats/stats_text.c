/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The text of `stats` and `top`. Only headings start with a capital, which `top` relies on. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/stats/stats.h"
#include "cli/terminal/text.h"
#include "export/control/interval.h"
#include "export/control/terms.h"
#include "util/size.h"

#define NAME_MIN_COLUMNS 12
#define NAME_MAX_COLUMNS 60
#define OP_COLUMNS 8
#define CELL_COLUMNS 6

struct cell {
	char text[32];
};

enum column_source {
	RATE,
	BYTE_RATE,
	REQUESTS,
	BYTES,
	ERRORS,
	QUANTILE
};

struct stats_column {
	const char *above, *heading;
	unsigned rank; /* Where room is short, those of the highest go first. */
	enum column_source source;
	enum latency_part part;
	double share;
};

static const struct stats_column columns[] = {
	{"", "IOPS", 0, .source = RATE},
	{"", "B/s", 0, .source = BYTE_RATE},
	{"total", "reqs", 3, .source = REQUESTS},
	{"total", "bytes", 3, .source = BYTES},
	{"total", "errs", 0, .source = ERRORS},
	{"whole", "p50", 2, QUANTILE, LATENCY_WHOLE, 0.5},
	{"whole", "p99", 0, QUANTILE, LATENCY_WHOLE, 0.99},
	{"whole", "p99.9", 4, QUANTILE, LATENCY_WHOLE, 0.999},
	{"wait", "p50", 2, QUANTILE, LATENCY_WAITING, 0.5},
	{"wait", "p99", 1, QUANTILE, LATENCY_WAITING, 0.99},
	{"work", "p50", 2, QUANTILE, LATENCY_WORKING, 0.5},
	{"work", "p99", 1, QUANTILE, LATENCY_WORKING, 0.99},
};

#define LAST_RANK 4

struct text_table {
	FILE *file;
	const struct stats *stats;
	int name_columns;
	unsigned rank; /* The highest that is shown. */
};

/* At most five characters. The units are each that many of the one before. */
static struct cell scaled(double value, double step, const char *const *units)
{
	struct cell cell;

	for (; units[1] && value >= 999.5; units++)
		value /= step;
	snprintf(cell.text, sizeof(cell.text), "%.*f%s", value > 0 && value < 9.95, value, *units);
	return cell;
}

static struct cell rate_cell(double rate)
{
	return scaled(rate, 1000, (const char *const[]){"", "k", "M", "G", "T", "P", "E", NULL});
}

static struct cell count_cell(uint64_t count)
{
	struct cell cell = rate_cell((double)count);

	if (count < 1000)
		snprintf(cell.text, sizeof(cell.text), "%" PRIu64, count);
	return cell;
}

static struct cell bytes_cell(double bytes)
{
	return scaled(bytes, 1024, (const char *const[]){"", "K", "M", "G", "T", "P", "E", NULL});
}

static struct cell quantile_cell(const struct op_sample *op, const struct stats_column *column)
{
	const struct histogram *histogram = op->latency ? &op->latency[column->part] : NULL;
	uint64_t duration_ns;

	if (!histogram || !histogram_count(histogram))
		return (struct cell){"-"};
	duration_ns = histogram_quantile_ns(histogram, column->share);
	if (!duration_ns)
		return (struct cell){"0"};
	return scaled((double)duration_ns, 1000,
		      (const char *const[]){"ns", "us", "ms", "s", NULL});
}

static struct cell cell_of(const struct stats *stats, size_t meter, unsigned op,
			   const struct stats_column *column)
{
	const struct op_sample *total = &stats->total->meters[meter].ops[op];
	const struct op_sample *change = &stats->interval->meters[meter].ops[op];

	switch (column->source) {
	case RATE:
		return rate_cell(interval_rate(stats->interval, change->requests));
	case BYTE_RATE:
		return bytes_cell(interval_rate(stats->interval, change->bytes));
	case REQUESTS:
		return count_cell(total->requests);
	case BYTES:
		return bytes_cell((double)total->bytes);
	case ERRORS:
		return count_cell(total->errors);
	case QUANTILE:
		break;
	}
	return quantile_cell(change, column);
}

/* Outside tables a layer has the image's name, which says nothing new. */
static bool shows_name(const struct text_table *table, const struct meter_sample *meter)
{
	const struct sample *total = table->stats->total;

	return meter->role != METER_LAYER ||
	       strcmp(meter->name, total->meters[total->meter_count - 1].name) != 0;
}

static int label_columns(const struct text_table *table, const struct meter_sample *meter)
{
	if (meter->role == METER_CLIENT)
		return text_columns(meter->name);
	return text_columns(meter->kind) +
	       (shows_name(table, meter) ? 1 + text_columns(meter->name) : 0);
}

static void print_label(const struct text_table *table, const struct meter_sample *meter)
{
	int left = table->name_columns;

	fputc(' ', table->file);
	if (meter->role != METER_CLIENT)
		left -= text_print_within(table->file, meter->kind, left);
	if (meter->role != METER_CLIENT && left > 0)
		left -= fprintf(table->file, " ");
	if (shows_name(table, meter))
		left -= text_print_within(table->file, meter->name, left);
	fprintf(table->file, "%*s", left, "");
}

static void print_row(const struct text_table *table, size_t meter, unsigned op, bool is_first)
{
	if (is_first)
		print_label(table, &table->stats->total->meters[meter]);
	else
		fprintf(table->file, " %*s", table->name_columns, "");
	fprintf(table->file, " %-*s", OP_COLUMNS - 1, op_names[op]);
	for (size_t i = 0; i < ARRAY_LENGTH(columns); i++) {
		if (columns[i].rank <= table->rank)
			fprintf(table->file, "%*s", CELL_COLUMNS,
				cell_of(table->stats, meter, op, &columns[i]).text);
	}
	fputc('\n', table->file);
}

/* A row for each kind of request that it has ever had, so that rows do not come and go. */
static void print_meter(const struct text_table *table, size_t meter)
{
	bool is_first = true;

	for (unsigned op = 0; op < SAMPLE_OPS; op++) {
		if (!table->stats->total->meters[meter].ops[op].requests)
			continue;
		print_row(table, meter, op, is_first);
		is_first = false;
	}
	if (is_first)
		print_row(table, meter, REQUEST_READ, true);
}

/* Those that have never come are kept apart, so that they push no other off the screen. */
static void print_clients(const struct text_table *table, bool have_come)
{
	for (size_t i = table->stats->total->meter_count; i-- > 0;) {
		const struct meter_sample *meter = &table->stats->total->meters[i];

		if (meter->role == METER_CLIENT && sample_has_requests(meter) == have_come)
			print_meter(table, i);
	}
}

static void print_heading(const struct text_table *table, const char *title, bool is_above)
{
	fprintf(table->file, "%-*s", 1 + table->name_columns + OP_COLUMNS, title);
	for (size_t i = 0; i < ARRAY_LENGTH(columns); i++) {
		if (columns[i].rank <= table->rank)
			fprintf(table->file, "%*s", CELL_COLUMNS,
				is_above ? columns[i].above : columns[i].heading);
	}
	fputc('\n', table->file);
}

static int room_for_names(unsigned width, unsigned rank)
{
	int room = (int)width - 1 - OP_COLUMNS;

	for (size_t i = 0; i < ARRAY_LENGTH(columns); i++)
		room -= columns[i].rank <= rank ? CELL_COLUMNS : 0;
	return room;
}

static void fit(struct text_table *table, unsigned width)
{
	const struct sample *total = table->stats->total;
	int room;

	table->name_columns = NAME_MIN_COLUMNS;
	table->rank = LAST_RANK;
	while (width && table->rank && room_for_names(width, table->rank) < NAME_MIN_COLUMNS)
		table->rank--;
	room = width ? room_for_names(width, table->rank) : NAME_MAX_COLUMNS;
	for (size_t i = 0; i < total->meter_count; i++) {
		int wanted = label_columns(table, &total->meters[i]);

		if (wanted > table->name_columns && room > table->name_columns)
			table->name_columns = wanted < room ? wanted : room;
	}
}

static void print_table(FILE *file, const struct stats *stats, unsigned width)
{
	const struct sample *total = stats->total;
	struct text_table table = {.file = file, .stats = stats};

	fit(&table, width);
	print_heading(&table, "", true);
	print_heading(&table, "CLIENT", false);
	print_clients(&table, true);
	print_clients(&table, false);
	print_heading(&table, "LAYER OR STORE", false);
	for (unsigned role = METER_LAYER; role <= METER_STORE; role++) {
		for (size_t i = 0; i < total->meter_count; i++) {
			if (total->meters[i].role == role)
				print_meter(&table, i);
		}
	}
}

static double percent(uint64_t part, double whole)
{
	return whole > 0 ? 100 * (double)part / whole : 0;
}

static void print_verity(FILE *file, const uint64_t *total, const uint64_t *change)
{
	double lookups = (double)change[FIGURE_CACHE_HITS] + (double)change[FIGURE_CACHE_MISSES];

	fprintf(file, "verity: cache of %s", size_format(total[FIGURE_CACHE_BYTES]).text);
	if (lookups > 0)
		fprintf(file, ", %.1f%% hits", percent(change[FIGURE_CACHE_HITS], lookups));
	fprintf(file, "; blocks repaired %" PRIu64 ", failed %" PRIu64 "\n",
		total[FIGURE_REPAIRED_BLOCKS], total[FIGURE_FAILED_BLOCKS]);
}

/* The percentage is rounded down, as in `info`. */
static void print_vdo(FILE *file, const uint64_t *total)
{
	uint64_t logical_bytes = total[FIGURE_LOGICAL_USED_BYTES];

	fprintf(file, "vdo: %s stored in %s, %u%% saved; %s free of %s\n",
		size_format(logical_bytes).text, size_format(total[FIGURE_DATA_USED_BYTES]).text,
		(unsigned)percent(min_u64(total[FIGURE_SAVED_BYTES], logical_bytes),
				  (double)logical_bytes),
		size_format(total[FIGURE_FREE_BYTES]).text,
		size_format(total[FIGURE_PHYSICAL_BYTES]).text);
}

static void print_figures(FILE *file, const struct stats *stats)
{
	for (size_t i = 0; i < stats->total->meter_count; i++) {
		const struct figures *total = &stats->total->meters[i].figures;

		if (total->present[FIGURE_CACHE_BYTES])
			print_verity(file, total->values,
				     stats->interval->meters[i].figures.values);
		if (total->present[FIGURE_PHYSICAL_BYTES])
			print_vdo(file, total->values);
	}
}

static void print_workers(FILE *file, const struct sample *interval)
{
	fputs("\nWORKER  busy  inline/s  handed/s  stolen/s  wake-ups/s\n", file);
	for (size_t i = 0; i < interval->worker_count; i++) {
		const struct worker_sample *worker = &interval->workers[i];

		fprintf(file, " %-6zu %3.0f%% %9s %9s %9s %11s\n", i,
			100 * interval_share(interval, worker->busy_ns),
			rate_cell(interval_rate(interval, worker->inline_tasks)).text,
			rate_cell(interval_rate(interval, worker->handed_tasks)).text,
			rate_cell(interval_rate(interval, worker->stolen_tasks)).text,
			rate_cell(interval_rate(interval, worker->wakeups)).text);
	}
}

static void print_bottleneck(FILE *file, const struct bottleneck *bottleneck, unsigned width)
{
	static const char *const titles[BOTTLENECK_KINDS] = {
		[BOTTLENECK_STORE] = "store",
		[BOTTLENECK_CPU] = "CPU",
		[BOTTLENECK_MEMORY] = "memory limit",
		[BOTTLENECK_CLIENT] = "client",
	};
	const struct meter_sample *meter = bottleneck->meter;
	bool is_layer = meter && meter->role == METER_LAYER;
	int used =
		fprintf(file, "Bottleneck: %s%s", titles[bottleneck->kind], is_layer ? " in" : "");
	int room = width ? (int)width - used - (int)strlen(bottleneck->reason) - (int)strlen("  ()")
			 : NAME_MAX_COLUMNS;

	if (meter && room > 0) {
		fputc(' ', file);
		text_print_within(file, is_layer ? meter->kind : meter->name, room);
	}
	fprintf(file, " (%s)\n", bottleneck->reason);
}

static void print_summary(FILE *file, const struct stats *stats)
{
	const struct sample *interval = stats->interval;
	uint64_t seconds = stats->total->uptime_ns / NS_PER_S, short_ns = 0;
	double busy_share = 0;

	for (size_t i = 0; i < interval->worker_count; i++) {
		busy_share += interval_share(interval, interval->workers[i].busy_ns);
		short_ns = max_u64(short_ns, interval->workers[i].short_of_memory_ns);
	}
	fprintf(file, "up %" PRIu64 ":%02u:%02u; in the last %.1f s, %zu worker%s %.0f%% busy\n",
		seconds / 3600, (unsigned)(seconds / 60 % 60), (unsigned)(seconds % 60),
		(double)interval->uptime_ns / (double)NS_PER_S, interval->worker_count,
		interval->worker_count == 1 ? " was" : "s were",
		100 * busy_share / (double)interval->worker_count);
	fprintf(file, "memory: exports %s of %s, layers %s of %s; short %.0f%% of the time\n",
		bytes_cell((double)interval->export_memory.used_bytes).text,
		bytes_cell((double)interval->export_memory.limit_bytes).text,
		bytes_cell((double)interval->layer_memory.used_bytes).text,
		bytes_cell((double)interval->layer_memory.limit_bytes).text,
		100 * interval_share(interval, short_ns));
}

void stats_print_text(FILE *file, const struct stats *stats, unsigned width)
{
	print_bottleneck(file, &stats->bottleneck, width);
	print_summary(file, stats);
	print_figures(file, stats);
	print_table(file, stats, width);
	print_workers(file, stats->interval);
}
