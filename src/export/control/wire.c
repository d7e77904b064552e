/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Each structure is described once, by a function that either fills it from JSON or the reverse. */
#include "export/control/wire.h"

#include <errno.h>
#include <json.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "block/engine.h"
#include "export/control/terms.h"

/* An object or array that is being read or written. After a failure, nothing more happens. */
struct json_node {
	struct json_object *json;
	bool reads;
	bool *failed;
};

static void require(struct json_node node, bool condition)
{
	*node.failed |= !condition;
}

/* Takes over the value. With no key, it goes at the end of an array. */
static struct json_node add(struct json_node node, const char *key, struct json_object *value)
{
	require(node, value != NULL);
	if (!*node.failed)
		require(node, (key ? json_object_object_add(node.json, key, value)
				   : json_object_array_add(node.json, value)) == 0);
	if (*node.failed)
		json_object_put(value);
	return (struct json_node){*node.failed ? NULL : value, false, node.failed};
}

static struct json_node typed(struct json_node parent, struct json_object *value,
			      enum json_type type)
{
	require(parent, json_object_is_type(value, type));
	return (struct json_node){*parent.failed ? NULL : value, true, parent.failed};
}

static struct json_object *member_of(struct json_node node, const char *key)
{
	return json_object_object_get(node.json, key);
}

static size_t length_of(struct json_node array)
{
	return *array.failed ? 0 : json_object_array_length(array.json);
}

static struct json_object *item_of(struct json_node array, size_t index)
{
	return *array.failed ? NULL : json_object_array_get_idx(array.json, index);
}

static struct json_node object_in(struct json_node node, const char *key)
{
	return node.reads ? typed(node, member_of(node, key), json_type_object)
			  : add(node, key, json_object_new_object());
}

static struct json_node array_in(struct json_node node, const char *key)
{
	return node.reads ? typed(node, member_of(node, key), json_type_array)
			  : add(node, key, json_object_new_array());
}

static struct json_node object_at(struct json_node array, size_t index)
{
	return array.reads ? typed(array, item_of(array, index), json_type_object)
			   : add(array, NULL, json_object_new_object());
}

static uint64_t read_number(struct json_node parent, struct json_object *value)
{
	return json_object_get_uint64(typed(parent, value, json_type_int).json);
}

static void map_number(struct json_node node, const char *key, uint64_t *number)
{
	if (node.reads)
		*number = read_number(node, member_of(node, key));
	else
		add(node, key, json_object_new_uint64(*number));
}

static void map_text(struct json_node node, const char *key, char **text)
{
	if (!node.reads) {
		add(node, key, json_object_new_string(*text));
	} else if (typed(node, member_of(node, key), json_type_string).json) {
		*text = strdup(json_object_get_string(member_of(node, key)));
		require(node, *text != NULL);
	}
}

/* The buckets that are not empty, each as its number and then its count. */
static void map_histogram(struct json_node node, struct histogram *histogram)
{
	struct json_node counts = array_in(node, "counts");

	map_number(node, "sum_ns", &histogram->sum_ns);
	for (size_t i = 0; node.reads && i < length_of(counts); i += 2) {
		uint64_t bucket = read_number(counts, item_of(counts, i));

		require(counts, bucket < HISTOGRAM_BUCKETS);
		if (!*counts.failed)
			histogram->counts[bucket] = read_number(counts, item_of(counts, i + 1));
	}
	for (unsigned bucket = 0; !node.reads && bucket < HISTOGRAM_BUCKETS; bucket++) {
		if (!histogram->counts[bucket])
			continue;
		add(counts, NULL, json_object_new_uint64(bucket));
		add(counts, NULL, json_object_new_uint64(histogram->counts[bucket]));
	}
}

static void map_op(struct json_node node, struct op_sample *op)
{
	map_number(node, "requests", &op->requests);
	map_number(node, "bytes", &op->bytes);
	map_number(node, "errors", &op->errors);
	require(node, sample_add_latency(op));
	for (unsigned i = 0; i < LATENCY_PARTS && !*node.failed; i++)
		map_histogram(object_in(node, latency_names[i]), &op->latency[i]);
}

static void map_meter(struct json_node node, struct meter_sample *meter)
{
	uint64_t role = meter->role;

	map_number(node, "id", &meter->id);
	map_number(node, "role", &role);
	require(node, role < METER_ROLES);
	map_text(node, "kind", &meter->kind);
	map_text(node, "name", &meter->name);
	map_number(node, "in_flight", &meter->in_flight);
	map_number(node, "stalled_ns", &meter->stalled_ns);
	if (node.reads && !*node.failed)
		meter->role = (enum meter_role)role;
	for (unsigned op = 0; op < SAMPLE_OPS; op++) {
		if (node.reads ? member_of(node, op_names[op]) != NULL
			       : meter->ops[op].latency != NULL)
			map_op(object_in(node, op_names[op]), &meter->ops[op]);
	}
	for (unsigned i = 0; i < FIGURE_COUNT; i++) {
		if (node.reads)
			meter->figures.present[i] = member_of(node, figure_terms[i].name) != NULL;
		if (meter->figures.present[i])
			map_number(node, figure_terms[i].name, &meter->figures.values[i]);
	}
}

static void map_worker(struct json_node node, struct worker_sample *worker)
{
	map_number(node, "busy_ns", &worker->busy_ns);
	map_number(node, "stalled_ns", &worker->stalled_ns);
	map_number(node, "short_of_memory_ns", &worker->short_of_memory_ns);
	map_number(node, "inline_tasks", &worker->inline_tasks);
	map_number(node, "handed_tasks", &worker->handed_tasks);
	map_number(node, "stolen_tasks", &worker->stolen_tasks);
	map_number(node, "wakeups", &worker->wakeups);
}

static void map_memory(struct json_node node, struct memory_sample *memory)
{
	map_number(node, "limit_bytes", &memory->limit_bytes);
	map_number(node, "used_bytes", &memory->used_bytes);
}

static void map_sample(struct json_node node, struct sample *sample)
{
	struct json_node workers = array_in(node, "workers"), meters = array_in(node, "meters");

	map_number(node, "started_ns", &sample->started_ns);
	map_number(node, "uptime_ns", &sample->uptime_ns);
	map_memory(object_in(node, "export_memory"), &sample->export_memory);
	map_memory(object_in(node, "layer_memory"), &sample->layer_memory);
	for (size_t i = 0; i < sample->worker_count && !*node.failed; i++)
		map_worker(object_at(workers, i), &sample->workers[i]);
	for (size_t i = 0; i < sample->meter_count && !*node.failed; i++) {
		map_meter(object_at(meters, i), &sample->meters[i]);
		require(node, i == 0 || sample->meters[i].id < sample->meters[i - 1].id);
	}
}

enum wire_progress wire_parse_request(const char *bytes, size_t length)
{
	if (length > WIRE_REQUEST_BYTES || memcmp(bytes, WIRE_REQUEST, length) != 0)
		return WIRE_INVALID;
	return length == WIRE_REQUEST_BYTES ? WIRE_WHOLE : WIRE_PARTIAL;
}

char *wire_format_reply(const struct sample *sample)
{
	struct json_object *root = json_object_new_object();
	struct sample unchanged = *sample;
	bool failed = !root;
	const char *document;
	char *reply;

	map_sample((struct json_node){root, false, &failed}, &unchanged);
	document = failed ? NULL : json_object_to_json_string_ext(root, JSON_C_TO_STRING_PLAIN);
	if (!document || asprintf(&reply, "%s\n", document) < 0)
		reply = NULL;
	json_object_put(root);
	return reply;
}

bool wire_may_be_reply(const char *bytes, size_t length)
{
	return length == 0 || (bytes[0] == '{' && length <= WIRE_REPLY_MAX_BYTES);
}

static struct sample *read_sample(struct json_object *root)
{
	bool failed = !root;
	const struct json_node node = {root, true, &failed};
	size_t worker_count = length_of(array_in(node, "workers"));
	size_t meter_count = length_of(array_in(node, "meters"));
	struct sample *sample;

	if (failed || worker_count == 0 || worker_count > ENGINE_THREADS_MAX)
		return NULL;
	sample = sample_new(worker_count, meter_count);
	if (sample)
		map_sample(node, sample);
	if (!failed)
		return sample;
	sample_free(sample);
	return NULL;
}

struct sample *wire_parse_reply(const char *bytes, size_t length, struct error *error)
{
	struct json_tokener *tokener = json_tokener_new();
	struct json_object *root = NULL;
	struct sample *sample;

	if (!tokener) {
		(void)error_no_memory(error);
		return NULL;
	}
	/* Only errno tells a failed allocation, json-c's too, from a bad reply. */
	errno = 0;
	if (length && wire_may_be_reply(bytes, length))
		root = json_tokener_parse_ex(tokener, bytes, (int)length);
	sample = read_sample(root);
	if (!sample && errno == ENOMEM)
		(void)error_no_memory(error);
	else if (!sample)
		error_format(error, ERROR_UNSUPPORTED,
			     "it does not answer as this version's control socket does; name the "
			     "PATH of 'lamina serve --control PATH'");
	json_object_put(root);
	json_tokener_free(tokener);
	return sample;
}
