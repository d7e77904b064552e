/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "stats/sample.h"

#include <stdlib.h>

struct sample *sample_new(size_t worker_count, size_t meter_count)
{
	struct sample *sample = calloc(1, sizeof(*sample));

	if (!sample)
		return NULL;
	sample->workers = calloc(worker_count + 1, sizeof(*sample->workers));
	sample->meters = calloc(meter_count + 1, sizeof(*sample->meters));
	if (!sample->workers || !sample->meters) {
		sample_free(sample);
		return NULL;
	}
	sample->worker_count = worker_count;
	sample->meter_count = meter_count;
	return sample;
}

void sample_free(struct sample *sample)
{
	if (!sample)
		return;
	for (size_t i = 0; i < sample->meter_count; i++) {
		struct meter_sample *meter = &sample->meters[i];

		free(meter->kind);
		free(meter->name);
		for (unsigned op = 0; op < SAMPLE_OPS; op++)
			free(meter->ops[op].latency);
	}
	free(sample->meters);
	free(sample->workers);
	free(sample);
}

bool sample_has_requests(const struct meter_sample *meter)
{
	for (unsigned op = 0; op < SAMPLE_OPS; op++) {
		if (meter->ops[op].requests)
			return true;
	}
	return meter->in_flight > 0;
}

bool sample_add_latency(struct op_sample *op)
{
	if (!op->latency)
		op->latency = calloc(LATENCY_PARTS, sizeof(*op->latency));
	return op->latency != NULL;
}

const struct meter_sample *sample_find(const struct sample *sample, uint64_t id, size_t *position)
{
	while (*position < sample->meter_count && sample->meters[*position].id > id)
		++*position;
	if (*position == sample->meter_count || sample->meters[*position].id != id)
		return NULL;
	return &sample->meters[*position];
}
