/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * library-load IMAGE KEY-FILE PATTERN BLOCK-KIB DEPTH SECONDS: loads a volume through liblamina,
 * from one thread. PATTERN is as fio's --rw. A depth of 1 uses the blocking calls.
 * Prints the bytes moved, the seconds, and the seconds of CPU.
 */
#include <err.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <lamina/lamina.h>

#include "../measure.h"
#include "util/macros.h"

#define DEPTH_MAX 256

static struct lamina_volume *volume;
static sem_t idle_slots;

static struct slot {
	void *buffer;
	atomic_bool is_busy;
} slots[DEPTH_MAX];

static void check(const struct lamina_error *error)
{
	if (error)
		errx(1, "%s", lamina_error_message(error));
}

static void done(void *context, const struct lamina_error *error)
{
	check(error);
	atomic_store(&((struct slot *)context)->is_busy, false);
	sem_post(&idle_slots);
}

static void submit(bool writes, size_t bytes, uint64_t offset_bytes, unsigned depth)
{
	struct lamina_error *error = NULL;
	struct slot *slot = slots;

	if (depth > 1) {
		sem_wait(&idle_slots);
		while (atomic_load(&slot->is_busy))
			slot++;
		atomic_store(&slot->is_busy, true);
	}
	if (depth > 1 && writes)
		lamina_volume_start_write(volume, slot->buffer, bytes, offset_bytes, 0, done, slot,
					  &error);
	else if (depth > 1)
		lamina_volume_start_read(volume, slot->buffer, bytes, offset_bytes, 0, done, slot,
					 &error);
	else if (writes)
		lamina_volume_write(volume, slot->buffer, bytes, offset_bytes, 0, &error);
	else
		lamina_volume_read(volume, slot->buffer, bytes, offset_bytes, 0, &error);
	check(error);
}

static void load(const char *pattern, size_t bytes, unsigned depth, double seconds)
{
	const bool writes = strstr(pattern, "write"), is_random = strstr(pattern, "rand");
	const uint64_t blocks = lamina_volume_size(volume) / bytes;
	const double start = seconds_on(CLOCK_MONOTONIC);
	const double cpu_start = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
	uint64_t count = 0;

	for (; seconds_on(CLOCK_MONOTONIC) < start + seconds; count++)
		submit(writes, bytes, (is_random ? (uint64_t)random() : count) % blocks * bytes,
		       depth);
	for (unsigned i = 0; i < depth; i++)
		sem_wait(&idle_slots);
	printf("%.0f %f %f\n", (double)(count * bytes), seconds_on(CLOCK_MONOTONIC) - start,
	       seconds_on(CLOCK_PROCESS_CPUTIME_ID) - cpu_start);
}

int main(int count, char **words)
{
	size_t bytes = count == 7 ? strtoul(words[4], NULL, 10) * KIB : 0;
	unsigned depth = count == 7 ? (unsigned)strtoul(words[5], NULL, 10) : 0;
	struct lamina_error *error = NULL;
	struct lamina_options *options;

	if (!bytes || !depth || depth > DEPTH_MAX)
		errx(1, "usage: IMAGE KEY-FILE PATTERN BLOCK-KIB DEPTH SECONDS");
	if (!lamina_options_create(&options, &error) &&
	    !lamina_options_set(options, "key-file", words[2], &error))
		lamina_volume_open(words[1], options, &volume, &error);
	check(error);
	lamina_options_destroy(options);
	for (unsigned i = 0; i < depth; i++) {
		slots[i].buffer = aligned_alloc(KIB, bytes);
		if (!slots[i].buffer)
			errx(1, "out of memory");
		memset(slots[i].buffer, 1, bytes);
	}
	sem_init(&idle_slots, 0, depth);
	load(words[3], bytes, depth, strtod(words[6], NULL));
	return lamina_volume_close(volume, NULL);
}
