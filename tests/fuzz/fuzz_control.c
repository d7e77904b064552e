/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Both ends of the control socket, and all that `stats` then makes of a reply. */
#include <json.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "cli/stats/stats.h"
#include "export/control/interval.h"
#include "export/control/wire.h"
#include "fuzz.h"

void fuzz_set_up(void)
{
	setlocale(LC_CTYPE, "C.UTF-8");
}

static void put_reply(uint64_t scale)
{
	struct sample *sample = sample_new(1, METER_ROLES);
	char *reply;

	sample->uptime_ns = scale * NS_PER_S;
	sample->workers[0] = (struct worker_sample){.stalled_ns = scale * NS_PER_S};
	for (unsigned i = 0; i < METER_ROLES; i++) {
		struct meter_sample *meter = &sample->meters[i];

		*meter = (struct meter_sample){
			.id = METER_ROLES - i,
			.role = (enum meter_role)i,
			.kind = strdup("kind"),
			.name = strdup("a \"long\" name\n\033[2J\xff\\ of \xe6\x97\xa5 disk"),
			.stalled_ns = scale * NS_PER_S,
		};
		meter->ops[i].requests = scale;
		sample_add_latency(&meter->ops[i]);
		meter->ops[i].latency[i].counts[100] = scale;
		for (unsigned figure = 0; i == METER_LAYER && figure < FIGURE_COUNT; figure++)
			figures_set(&meter->figures, (enum figure)figure, scale * figure);
	}
	reply = wire_format_reply(sample);
	fuzz_put_text(reply);
	free(reply);
	sample_free(sample);
}

/* An input is a width, and then what is sent: a request, or one or two replies. */
void fuzz_make_seeds(void)
{
	fuzz_put_number(0, 1);
	fuzz_put(WIRE_REQUEST, WIRE_REQUEST_BYTES);
	fuzz_end_seed();
	for (unsigned width = 0; width <= 80; width += 40) {
		fuzz_put_number(width, 1);
		put_reply(width + 1);
		if (width)
			put_reply(1000);
		fuzz_end_seed();
	}
}

static struct sample *take_reply(struct fuzz_input *input)
{
	char *reply = fuzz_take_text(input);
	struct error error = {0};
	struct sample *sample = wire_parse_reply(reply, strlen(reply), &error);

	if (!sample)
		fuzz_check_error(&error);
	free(reply);
	return sample;
}

static void check_round_trip(const struct sample *sample)
{
	char *first = wire_format_reply(sample), *second;
	struct error error;
	struct sample *copy = wire_parse_reply(first, strlen(first), &error);

	assert(copy);
	second = wire_format_reply(copy);
	assert(strcmp(first, second) == 0);
	free(second);
	free(first);
	sample_free(copy);
}

static void check_output(const struct stats *stats, unsigned width)
{
	struct json_object *document;
	char *text;
	size_t bytes;
	FILE *file = open_memstream(&text, &bytes);

	assert(stats_print_json(file, stats) == 0);
	fflush(file);
	document = json_tokener_parse(text);
	assert(document);
	json_object_put(document);

	assert(stats_print_prometheus(file, stats) == 0);
	stats_print_text(file, stats, width);
	fclose(file);
	assert(mbstowcs(NULL, text, 0) != (size_t)-1);
	for (size_t i = 0; i < bytes; i++)
		assert(text[i] == '\n' || (unsigned char)text[i] >= ' ');
	free(text);
}

void fuzz_run(struct fuzz_input *input)
{
	unsigned width = (unsigned)fuzz_take_number(input, 1);
	struct sample *first, *second, *interval;

	if (input->bytes &&
	    wire_parse_request((const char *)input->data, input->bytes) != WIRE_INVALID)
		assert(input->bytes <= WIRE_REQUEST_BYTES);
	first = take_reply(input);
	if (!first)
		return;
	check_round_trip(first);
	second = take_reply(input);
	interval = interval_between(second ? first : NULL, second ? second : first);
	check_output(&(struct stats){second ? second : first, interval, bottleneck_find(interval)},
		     width);
	sample_free(interval);
	sample_free(second);
	sample_free(first);
}
