/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * bench-reduce FILE: how fast the file's 4 KiB blocks are hashed and compressed once each, and
 * nothing more, from memory and on every permitted CPU. It prints MiB/s, then CPU seconds for each
 * GiB.
 */
#include <err.h>
#include <fcntl.h>
#include <lz4.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "../measure.h"
#include "target/vdo/index/name.h"

#define BATCH_BLOCKS 32
#define BATCH_BYTES (BATCH_BLOCKS * VDO_BLOCK_BYTES)

struct share {
	pthread_t thread;
	const char *data;
	size_t bytes;
};

static void *reduce(void *argument)
{
	const struct share *share = argument;
	const void *blocks[BATCH_BLOCKS];
	struct vdo_name names[BATCH_BLOCKS];
	char fragment[VDO_BLOCK_BYTES];

	for (size_t at = 0; at < share->bytes; at += BATCH_BYTES) {
		for (size_t i = 0; i < BATCH_BLOCKS; i++)
			blocks[i] = share->data + at + i * VDO_BLOCK_BYTES;
		vdo_name_blocks(blocks, BATCH_BLOCKS, names);
		for (size_t i = 0; i < BATCH_BLOCKS; i++)
			LZ4_compress_default(blocks[i], fragment, VDO_BLOCK_BYTES,
					     sizeof(fragment));
	}
	return NULL;
}

int main(int count, char **words)
{
	static struct share shares[CPU_SETSIZE];
	double start, cpu_start, total_bytes;
	size_t threads, share_bytes;
	const char *data;
	struct stat file;
	cpu_set_t cpus;
	int fd;

	if (count != 2)
		errx(1, "usage: bench-reduce FILE");
	fd = open(words[1], O_RDONLY | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &file) || sched_getaffinity(0, sizeof(cpus), &cpus))
		err(1, "%s", words[1]);
	data = mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_SHARED | MAP_POPULATE, fd, 0);
	if (data == MAP_FAILED)
		err(1, "%s", words[1]);
	threads = (size_t)CPU_COUNT(&cpus);
	share_bytes = round_down((size_t)file.st_size / threads, BATCH_BYTES);
	total_bytes = (double)(threads * share_bytes);

	start = seconds_on(CLOCK_MONOTONIC);
	cpu_start = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
	for (size_t i = 0; i < threads; i++) {
		shares[i] = (struct share){.data = data + i * share_bytes, .bytes = share_bytes};
		if (pthread_create(&shares[i].thread, NULL, reduce, &shares[i]))
			errx(1, "cannot start a thread");
	}
	for (size_t i = 0; i < threads; i++)
		pthread_join(shares[i].thread, NULL);
	printf("%f %f\n", total_bytes / (double)MIB / (seconds_on(CLOCK_MONOTONIC) - start),
	       (seconds_on(CLOCK_PROCESS_CPUTIME_ID) - cpu_start) / (total_bytes / (double)GIB));
	return 0;
}
