/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Each test lays out /proc and /sys in a folder of its own, which is its state. */
#include "unit.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "keys/headroom.h"
#include "util/macros.h"

static int make_root(void **state)
{
	*state = strdup("/tmp/lamina-headroom-XXXXXX");
	return *state && mkdtemp(*state) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *place)
{
	return remove(path);
}

static int remove_root(void **state)
{
	int status = nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS);

	free(*state);
	return status;
}

static void put(const char *root, const char *name, const char *text)
{
	char path[PATH_MAX];
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", root, name);
	for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path, 0700);
		*slash = '/';
	}
	file = fopen(path, "w");
	assert_non_null(file);
	fputs(text, file);
	assert_int_equal(fclose(file), 0);
}

static void nothing_known_is_no_limit(void **state)
{
	assert_int_equal(headroom_bytes(*state, HEADROOM_RAM_AND_SWAP), UINT64_MAX);
}

static void machine_counts_available_memory_and_swap(void **state)
{
	put(*state, "proc/meminfo",
	    "MemTotal:  9000 kB\nMemFree:  10 kB\nMemAvailable:  300 kB\nSwapFree:  20 kB\n");
	put(*state, "proc/self/cgroup", "0::/job\n");
	put(*state, "sys/fs/cgroup/job/memory.max", "max\n");
	assert_int_equal(headroom_bytes(*state, HEADROOM_RAM_AND_SWAP), 320 * KIB);
	assert_int_equal(headroom_bytes(*state, HEADROOM_RAM), 300 * KIB);
}

/* A container that has read a large image is full of cache, and can still unlock. */
static void cache_in_a_cgroup_counts_as_free(void **state)
{
	put(*state, "proc/meminfo", "MemAvailable:  300 kB\n");
	put(*state, "proc/self/cgroup", "0::/job\n");
	put(*state, "sys/fs/cgroup/job/memory.max", "10000\n");
	put(*state, "sys/fs/cgroup/job/memory.current", "9000\n");
	put(*state, "sys/fs/cgroup/job/memory.stat",
	    "anon 500\nfile 8000\nshmem 1000\ninactive_file 5000\nactive_file 2000\n"
	    "slab_reclaimable 400\nslab_unreclaimable 100\n");
	assert_int_equal(headroom_bytes(*state, HEADROOM_RAM_AND_SWAP), 8400);
}

static void tightest_ancestor_counts(void **state)
{
	put(*state, "proc/self/cgroup", "0::/user/slice/job\n");
	put(*state, "sys/fs/cgroup/user/slice/job/memory.max", "9000\n");
	put(*state, "sys/fs/cgroup/user/memory.max", "20000\n");
	put(*state, "sys/fs/cgroup/user/memory.current", "15000\n");
	assert_int_equal(headroom_bytes(*state, HEADROOM_RAM_AND_SWAP), 5000);
}

static void group_over_its_limit_has_nothing_left(void **state)
{
	put(*state, "proc/self/cgroup", "0::/\n");
	put(*state, "sys/fs/cgroup/memory.max", "1000\n");
	put(*state, "sys/fs/cgroup/memory.current", "1500\n");
	assert_int_equal(headroom_bytes(*state, HEADROOM_RAM_AND_SWAP), 0);
}

static void version_1_container_sees_its_group_at_the_mount(void **state)
{
	put(*state, "proc/self/cgroup",
	    "5:cpu,cpuacct:/docker/1\n4:hugetlb,memory:/docker/1\n0::/\n");
	put(*state, "sys/fs/cgroup/memory/memory.limit_in_bytes", "10000\n");
	put(*state, "sys/fs/cgroup/memory/memory.usage_in_bytes", "4000\n");
	put(*state, "sys/fs/cgroup/memory/memory.stat",
	    "inactive_file 7\ntotal_inactive_file 500\n");
	assert_int_equal(headroom_bytes(*state, HEADROOM_RAM_AND_SWAP), 6500);
}

#define ROOT_TEST(name) cmocka_unit_test_setup_teardown(name, make_root, remove_root)

int main(void)
{
	const struct CMUnitTest tests[] = {
		ROOT_TEST(nothing_known_is_no_limit),
		ROOT_TEST(machine_counts_available_memory_and_swap),
		ROOT_TEST(cache_in_a_cgroup_counts_as_free),
		ROOT_TEST(tightest_ancestor_counts),
		ROOT_TEST(group_over_its_limit_has_nothing_left),
		ROOT_TEST(version_1_container_sees_its_group_at_the_mount),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
