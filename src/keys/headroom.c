/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "keys/headroom.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/macros.h"
#include "work/cgroup.h"

struct cgroup_files {
	const char *limit_file;
	const char *usage_file;
	const char *cache_keys[3]; /* In memory.stat: what the kernel frees when it must. */
};

static const struct cgroup_files version_1 = {"memory.limit_in_bytes",
					      "memory.usage_in_bytes",
					      {"total_inactive_file ", "total_active_file "}};
static const struct cgroup_files version_2 = {
	"memory.max", "memory.current", {"inactive_file ", "active_file ", "slab_reclaimable "}};

static FILE *open_in(const char *directory, const char *name)
{
	char path[PATH_MAX];

	if (snprintf(path, sizeof(path), "%s/%s", directory, name) >= (int)sizeof(path))
		return NULL;
	return fopen(path, "re");
}

/* The number after key at the start of a line. A word there, such as "max", counts as absent. */
static uint64_t read_number(const char *directory, const char *name, const char *key,
			    uint64_t if_absent)
{
	FILE *file = open_in(directory, name);
	uint64_t result = if_absent;
	char line[128];

	if (!file)
		return result;
	while (fgets(line, sizeof(line), file)) {
		char *end;
		uint64_t number;

		if (strncmp(line, key, strlen(key)) != 0)
			continue;
		number = strtoull(line + strlen(key), &end, 10);
		if (end != line + strlen(key))
			result = number;
		break;
	}
	fclose(file);
	return result;
}

static uint64_t machine_headroom(const char *root, enum headroom_kind kind)
{
	uint64_t available_kib = read_number(root, "proc/meminfo", "MemAvailable:", UINT64_MAX);

	if (available_kib == UINT64_MAX)
		return UINT64_MAX;
	if (kind == HEADROOM_RAM_AND_SWAP)
		available_kib += read_number(root, "proc/meminfo", "SwapFree:", 0);
	return available_kib * KIB;
}

static uint64_t group_headroom(const char *directory, bool unified)
{
	const struct cgroup_files *version = unified ? &version_2 : &version_1;
	uint64_t limit = read_number(directory, version->limit_file, "", UINT64_MAX);
	uint64_t used;

	if (limit >= INT64_MAX / 2) /* Version 1 writes a huge number for "none". */
		return UINT64_MAX;
	used = read_number(directory, version->usage_file, "", 0);
	for (size_t i = 0; i < ARRAY_LENGTH(version->cache_keys) && version->cache_keys[i]; i++)
		used -= min_u64(used,
				read_number(directory, "memory.stat", version->cache_keys[i], 0));
	return limit - min_u64(limit, used);
}

uint64_t headroom_bytes(const char *root, enum headroom_kind kind)
{
	char membership_path[PATH_MAX], mount_path[PATH_MAX];

	snprintf(membership_path, sizeof(membership_path), "%s/proc/self/cgroup", root);
	snprintf(mount_path, sizeof(mount_path), "%s/sys/fs/cgroup", root);
	return min_u64(machine_headroom(root, kind),
		       work_cgroup_least(membership_path, mount_path, "memory", group_headroom));
}
