/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The CPUs, and the pods that each affinity scope would make of them. */
#include <errno.h>

#include "doctor/facts.h"
#include "doctor/parse.h"

#define CPU_FOLDER "sys/devices/system/cpu"
#define NODE_FOLDER "sys/devices/system/node"

const char *const scope_names[SCOPE_COUNT] = {
	[SCOPE_CPU] = "cpu",	 [SCOPE_SMT] = "smt",
	[SCOPE_CACHE] = "cache", [SCOPE_CACHE_SHARD] = "cache_shard",
	[SCOPE_NUMA] = "numa",	 [SCOPE_SYSTEM] = "system",
};

bool scope_parse(const char *text, enum scope *scope)
{
	for (unsigned i = 0; i < SCOPE_COUNT; i++) {
		const char *rest = skip_space(text);

		if (parse_text(&rest, scope_names[i]) && (at_end(rest) || *rest == ')')) {
			*scope = (enum scope)i;
			return true;
		}
	}
	return false;
}

/* "0-3,8". The ranges must ascend, which bounds the work. The text is tree_read's result. */
static bool parse_list(struct tree *tree, const char *text, bool members[CPUS_MAX])
{
	uint64_t first, last, least = 0;

	if (!text)
		return false;
	memset(members, 0, CPUS_MAX * sizeof(*members));
	if (at_end(text))
		return true;
	do {
		if (!parse_number(&text, &first))
			return tree_reject(tree);
		last = first;
		if ((parse_text(&text, "-") && !parse_number(&text, &last)) || first < least ||
		    last < first || last >= CPUS_MAX)
			return tree_reject(tree);
		while (first <= last)
			members[first++] = true;
		least = first;
	} while (parse_text(&text, ","));
	return at_end(text) || tree_reject(tree);
}

/* Makes a pod of those members that are online and in none yet. */
static void add_pod(const struct cpu_facts *cpus, struct pods *pods, const bool *members,
		    bool *is_placed)
{
	unsigned size = 0;
	uint16_t first = 0;

	for (uint16_t cpu = 0; cpu < CPUS_MAX; cpu++) {
		if (!members[cpu] || !cpus->is_online[cpu] || is_placed[cpu])
			continue;
		if (size++ == 0)
			first = cpu;
		pods->of_cpu[cpu] = first;
		is_placed[cpu] = true;
	}
	if (size > pods->largest)
		pods->largest = size;
}

/* The list of the CPUs that share a core, or the last cache, with this one. */
static const char *read_siblings(struct tree *tree, enum scope scope, unsigned cpu)
{
	struct tree_listing caches;
	uint64_t last = 0, index;

	if (scope == SCOPE_SMT)
		return tree_read(tree, CPU_FOLDER "/cpu%u/topology/thread_siblings_list", cpu);
	if (!tree_list(tree, &caches, CPU_FOLDER "/cpu%u/cache", cpu))
		return NULL;
	for (size_t i = 0; i < caches.count; i++) {
		if (parse_numbered(listing_name(&caches, i), "index", &index))
			last = max_u64(last, index);
	}
	listing_free(&caches);
	return tree_read(tree, CPU_FOLDER "/cpu%u/cache/index%u/shared_cpu_list", cpu,
			 (unsigned)last);
}

static bool read_sibling_pods(struct tree *tree, struct cpu_facts *cpus, enum scope scope)
{
	bool members[CPUS_MAX], is_placed[CPUS_MAX] = {0};

	for (unsigned cpu = 0; cpu < CPUS_MAX; cpu++) {
		if (!cpus->is_online[cpu] || is_placed[cpu])
			continue;
		if (!parse_list(tree, read_siblings(tree, scope, cpu), members))
			return false;
		if (!members[cpu])
			return tree_reject(tree);
		add_pod(cpus, &cpus->pods[scope], members, is_placed);
	}
	return true;
}

static bool read_node_pods(struct tree *tree, struct cpu_facts *cpus)
{
	bool members[CPUS_MAX], is_placed[CPUS_MAX] = {0};
	/* A kernel that is built without NUMA has no such folder. */
	struct tree_listing nodes;
	bool is_read = tree_list(tree, &nodes, NODE_FOLDER) || tree->code == ENOENT;
	uint64_t number;

	for (size_t i = 0; is_read && i < nodes.count; i++) {
		const char *node = listing_name(&nodes, i);

		if (!parse_numbered(node, "node", &number))
			continue;
		is_read =
			parse_list(tree, tree_read(tree, NODE_FOLDER "/%s/cpulist", node), members);
		if (is_read)
			add_pod(cpus, &cpus->pods[SCOPE_NUMA], members, is_placed);
	}
	listing_free(&nodes);
	add_pod(cpus, &cpus->pods[SCOPE_NUMA], cpus->is_online, is_placed);
	return is_read;
}

static void read_capacity(struct tree *tree, struct cpu_facts *cpus, unsigned cpu)
{
	const char *text = tree_read(tree, CPU_FOLDER "/cpu%u/cpu_capacity", cpu);
	uint64_t capacity;

	if (!text || !parse_field(text, 0, &capacity) || capacity == 0)
		return;
	cpus->most_capacity = max_u64(cpus->most_capacity, capacity);
	if (!cpus->least_capacity || capacity < cpus->least_capacity)
		cpus->least_capacity = capacity;
}

static bool read_online(struct tree *tree, struct cpu_facts *cpus)
{
	if (!parse_list(tree, tree_read(tree, CPU_FOLDER "/online"), cpus->is_online))
		return false;
	for (unsigned cpu = 0; cpu < CPUS_MAX; cpu++)
		cpus->count += cpus->is_online[cpu];
	return cpus->count || tree_reject(tree);
}

void gather_cpus(struct tree *tree, struct cpu_facts *cpus)
{
	const char *text =
		tree_read(tree, "sys/module/workqueue/parameters/default_affinity_scope");

	if (!text || !(scope_parse(text, &cpus->default_scope) || tree_reject(tree))) {
		cpus->scope_gap = tree->gap;
		cpus->lacks_scope = tree->code == ENOENT;
	}
	if (!read_online(tree, cpus)) {
		cpus->gap = tree->gap;
		return;
	}
	for (uint16_t cpu = 0; cpu < CPUS_MAX; cpu++) {
		cpus->pods[SCOPE_CPU].of_cpu[cpu] = cpu;
		if (cpus->is_online[cpu])
			read_capacity(tree, cpus, cpu);
	}
	cpus->pods[SCOPE_CPU].largest = 1;
	cpus->pods[SCOPE_SYSTEM].largest = cpus->count;
	if (!read_sibling_pods(tree, cpus, SCOPE_SMT))
		cpus->pods[SCOPE_SMT].gap = tree->gap;
	if (!read_sibling_pods(tree, cpus, SCOPE_CACHE))
		cpus->pods[SCOPE_CACHE].gap = tree->gap;
	cpus->pods[SCOPE_CACHE_SHARD] = cpus->pods[SCOPE_CACHE];
	if (!read_node_pods(tree, cpus))
		cpus->pods[SCOPE_NUMA].gap = tree->gap;
}
