/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The kernel's threads, the memory and the disks, and how they change in a second. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "doctor/facts.h"
#include "doctor/parse.h"

#define SAMPLE_SECONDS 1
#define PF_KTHREAD 0x00200000

/* Of /proc/PID/stat, counted from the state, which follows the name. */
enum {
	STAT_FLAGS = 6,
	STAT_USER_TICKS = 11,
	STAT_SYSTEM_TICKS = 12,
	STAT_START_TICKS = 19,
	STAT_LAST_CPU = 36,
};

/* Of /sys/block/DISK/stat. */
enum {
	DISK_READS = 0,
	DISK_WRITES = 4,
	DISK_IN_FLIGHT = 8,
};

/* A counter that went back has not moved. */
static uint64_t growth(uint64_t before, uint64_t after)
{
	return after > before ? after - before : 0;
}

/*
 * A worker is "kworker/u17:3+kcryptd-254:0-1" or "kworker/3:1H-kverityd". A rescuer is "kverityd"
 * or "kworker/R-kverityd", which some kernels cut to 15 bytes. VDO's are like "vdo0:logQ1".
 */
static void classify(struct kernel_thread *thread)
{
	const char *work = thread->name;
	const char *colon = strchr(work, ':');

	thread->kind = THREAD_OWN;
	if (parse_text(&work, "kworker/")) {
		if (*work != 'R')
			thread->kind = *work == 'u' ? THREAD_UNBOUND : THREAD_BOUND;
		work += strcspn(work, "-+");
		work += *work != '\0';
	}
	if (starts_with(work, "kcryp") || starts_with(work, "dmcrypt_write"))
		thread->target = TARGET_CRYPT;
	else if (starts_with(work, "kveri"))
		thread->target = TARGET_VERITY;
	else if (thread->kind == THREAD_OWN && colon && strstr(work, "vdo") && strchr(colon, 'Q'))
		thread->target = TARGET_VDO;
	else
		thread->target = TARGET_OTHER;
}

/* False for a user's process, whatever it calls itself, and for one that has gone. */
static bool read_thread(struct tree *tree, const char *pid, struct kernel_thread *thread)
{
	const char *text, *name, *fields;
	uint64_t flags, user_ticks, system_ticks, cpu;

	*thread = (struct kernel_thread){0};
	if (!parse_numbered(pid, "", &thread->pid))
		return false;
	tree->skips_record = true;
	text = tree_read(tree, "proc/%s/stat", pid);
	tree->skips_record = false;
	name = text ? strchr(text, '(') : NULL;
	fields = name ? strrchr(name, ')') : NULL;
	if (!fields || !parse_field(fields + 1, STAT_FLAGS, &flags) || !(flags & PF_KTHREAD) ||
	    !parse_field(fields + 1, STAT_USER_TICKS, &user_ticks) ||
	    !parse_field(fields + 1, STAT_SYSTEM_TICKS, &system_ticks) ||
	    !parse_field(fields + 1, STAT_START_TICKS, &thread->start_ticks) ||
	    !parse_field(fields + 1, STAT_LAST_CPU, &cpu) || cpu >= CPUS_MAX)
		return false;
	tree_record(tree, text, "proc/%s/stat", pid);
	snprintf(thread->name, sizeof(thread->name), "%.*s", (int)(fields - name - 1), name + 1);
	classify(thread);
	thread->last_cpu = (unsigned)cpu;
	thread->total.cpu_ticks = user_ticks + system_ticks;
	/* Any worker may have turned to one of the targets by the second look. */
	if (thread->kind == THREAD_OWN && thread->target == TARGET_OTHER)
		return true;
	text = tree_read(tree, "proc/%s/schedstat", pid);
	if (text && parse_field(text, 2, &thread->total.runs))
		parse_field(text, 1, &thread->total.wait_ns);
	return true;
}

static void read_threads(struct tree *tree, struct load_facts *load)
{
	struct tree_listing pids;

	tree->skips_record = true;
	if (!tree_list(tree, &pids, "proc"))
		load->threads_gap = tree->gap;
	tree->skips_record = false;
	load->threads = tree_allocate(tree, pids.count, sizeof(*load->threads));
	for (size_t i = 0; load->threads && i < pids.count; i++)
		load->thread_count += read_thread(tree, listing_name(&pids, i),
						  &load->threads[load->thread_count]);
	listing_free(&pids);
	if (load->thread_count == 0 && !is_gap(&load->threads_gap))
		snprintf(load->threads_gap.text, sizeof(load->threads_gap.text),
			 "the kernel's threads in /proc: a container, or hidepid, hides them");
}

static bool parse_kib(const char *text, const char *label, uint64_t *bytes)
{
	while (text && !parse_text(&text, label)) {
		text = strchr(text, '\n');
		text = text ? text + 1 : NULL;
	}
	if (!text || !parse_field(text, 0, bytes) || *bytes > PARSE_NUMBER_MAX / KIB)
		return false;
	*bytes *= KIB;
	return true;
}

static void read_memory(struct tree *tree, struct memory_facts *memory)
{
	const char *text = tree_read(tree, "proc/meminfo");
	uint64_t dirty_bytes, writeback_bytes;

	if (text && parse_kib(text, "MemTotal:", &memory->total_bytes) &&
	    parse_kib(text, "Dirty:", &dirty_bytes) &&
	    parse_kib(text, "Writeback:", &writeback_bytes)) {
		memory->unwritten_bytes = dirty_bytes + writeback_bytes;
		return;
	}
	if (text)
		tree_reject(tree);
	memory->gap = tree->gap;
}

static void read_disks(struct tree *tree, struct device_facts *devices)
{
	for (size_t i = 0; i < devices->count; i++) {
		struct block_device *disk = &devices->all[i];
		struct disk_counters *counters = tree->is_later ? &disk->after : &disk->before;
		const char *text =
			disk->uses_bfq ? tree_read(tree, "sys/block/%s/stat", disk->node) : NULL;
		uint64_t reads = 0, writes = 0;

		counters->is_known = text && parse_field(text, DISK_READS, &reads) &&
				     parse_field(text, DISK_WRITES, &writes) &&
				     parse_field(text, DISK_IN_FLIGHT, &counters->in_flight);
		counters->completed = reads + writes;
	}
}

struct clocks {
	uint64_t uptime_ticks, idle_ticks;
};

static bool read_clocks(struct tree *tree, struct clocks *clocks)
{
	const char *text = tree_read(tree, "proc/uptime");
	uint64_t seconds, ticks, idle, iowait;

	if (!text)
		return false;
	if (!parse_number(&text, &seconds) || !parse_text(&text, ".") ||
	    !parse_number(&text, &ticks) || seconds > UINT32_MAX || ticks >= TICKS_PER_S)
		return tree_reject(tree);
	clocks->uptime_ticks = seconds * TICKS_PER_S + ticks;
	text = tree_read(tree, "proc/stat");
	if (!text)
		return false;
	if (!is_word(text, "cpu") || !parse_field(text, 4, &idle) || !parse_field(text, 5, &iowait))
		return tree_reject(tree);
	clocks->idle_ticks = idle + iowait;
	return true;
}

/* Both lists ascend. A thread that is not in the first has done all its work since. */
static void subtract_threads(struct load_facts *later, const struct load_facts *earlier,
			     uint64_t start_ticks)
{
	for (size_t i = 0, j = 0; i < later->thread_count; i++) {
		struct kernel_thread *thread = &later->threads[i];
		struct thread_counters before = {0};

		while (j < earlier->thread_count && earlier->threads[j].pid < thread->pid)
			j++;
		if (j < earlier->thread_count && earlier->threads[j].pid == thread->pid &&
		    earlier->threads[j].start_ticks == thread->start_ticks)
			before = earlier->threads[j].total;
		else if (thread->start_ticks < start_ticks)
			continue;
		thread->sampled = (struct thread_counters){
			.cpu_ticks = growth(before.cpu_ticks, thread->total.cpu_ticks),
			.wait_ns = growth(before.wait_ns, thread->total.wait_ns),
			.runs = growth(before.runs, thread->total.runs),
		};
	}
}

/* Replaces the first look at the threads, unless the second fails. */
static void look_again(struct tree *tree, struct facts *facts, const struct clocks *before)
{
	struct timespec pause = {.tv_sec = SAMPLE_SECONDS};
	struct load_facts later = {0};
	struct clocks after = {0};

	while (tree->is_live && nanosleep(&pause, &pause) < 0 && errno == EINTR)
		continue;
	tree->is_later = true;
	if (!read_clocks(tree, &after)) {
		facts->load.sample_gap = tree->gap;
		return;
	}
	read_disks(tree, &facts->devices);
	read_threads(tree, &later);
	later.elapsed_ticks = growth(before->uptime_ticks, after.uptime_ticks);
	later.idle_ticks = growth(before->idle_ticks, after.idle_ticks);
	if (later.elapsed_ticks == 0)
		snprintf(later.sample_gap.text, sizeof(later.sample_gap.text),
			 "/proc/uptime: it did not advance");
	/* With nothing to subtract, the threads would pass for idle. */
	if (is_gap(&facts->load.threads_gap))
		later.threads_gap = facts->load.threads_gap;
	subtract_threads(&later, &facts->load, before->uptime_ticks);
	free(facts->load.threads);
	facts->load = later;
}

void gather_load(struct tree *tree, struct facts *facts)
{
	bool may_have_targets = false, has_clocks;
	struct clocks before = {0};

	for (size_t i = 0; i < facts->devices.count; i++)
		may_have_targets |= facts->devices.all[i].target != TARGET_OTHER;
	if (!may_have_targets)
		return;
	read_memory(tree, &facts->memory);
	has_clocks = read_clocks(tree, &before);
	if (!has_clocks)
		facts->load.sample_gap = tree->gap;
	read_disks(tree, &facts->devices);
	read_threads(tree, &facts->load);
	if (has_clocks)
		look_again(tree, facts, &before);
	tree->is_later = false;
}
