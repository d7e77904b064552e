/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * AES-256-XTS on one core: each kernel that this CPU runs, beside libgcrypt. Both go through
 * sector_cipher, in turns, so that a noisy machine slows them alike.
 */
#include "crypto/xts.h"
#include "crypto/sector_cipher.h"

#include <err.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../measure.h"

#define SAMPLES 201
#define SAMPLE_BYTES (2 * MIB)
/* More than the caches hold. */
#define COLD_BYTES (256 * MIB)
#define TARGET_KERNEL "vaes-512"
#define TARGET_RATIO 1.7

static const struct workload {
	uint32_t sector_bytes;
	uint32_t run_bytes;
	bool cold; /* The source comes from memory, as a mapped file's does. */
} workloads[] = {
	{512, 4 * KIB, false},	{512, 128 * KIB, false},  {512, 128 * KIB, true},
	{4096, 4 * KIB, false}, {4096, 128 * KIB, false}, {4096, 128 * KIB, true},
};

struct buffers {
	unsigned char *hot;
	unsigned char *cold;
	size_t cold_offset_bytes;
};

static double sample_gb_per_s(struct sector_cipher *cipher, const struct workload *work,
			      bool decrypt, struct buffers *buffers)
{
	const double start_ns = now_ns();

	for (size_t done = 0; done < SAMPLE_BYTES; done += work->run_bytes) {
		const unsigned char *in = buffers->hot;

		if (work->cold) {
			in = buffers->cold + buffers->cold_offset_bytes;
			buffers->cold_offset_bytes =
				(buffers->cold_offset_bytes + work->run_bytes) % COLD_BYTES;
		}
		(decrypt ? sector_cipher_decrypt : sector_cipher_encrypt)(
			cipher, 0, done / 512, buffers->hot, in, work->run_bytes);
	}
	return (double)SAMPLE_BYTES / (now_ns() - start_ns);
}

/* A NULL kernel is libgcrypt. */
static struct sector_cipher *open_cipher(const struct xts_kernel *kernel, uint32_t sector_bytes)
{
	const struct xts_kernel *const kernels[] = {kernel, NULL};
	struct error error;
	struct secret *key = secret_new(64, &error);

	if (!key)
		errx(1, "%s", error.message);
	for (size_t i = 0; i < key->length; i++)
		key->bytes[i] = (unsigned char)i;

	const struct sector_cipher_spec spec = {
		.name = "aes-xts-plain64", .key = key, .sector_bytes = sector_bytes, .contexts = 1};
	struct sector_cipher *cipher = sector_cipher_new_among(&spec, kernels, &error);

	secret_free(key);
	if (!cipher)
		errx(1, "%s", error.message);
	if (kernel && strcmp(sector_cipher_kernel(cipher), kernel->name) != 0)
		errx(1, "%s disagrees with libgcrypt", kernel->name);
	return cipher;
}

/* Prints one row and returns its ratio. */
static double compare(const struct xts_kernel *kernel, const struct workload *work, bool decrypt,
		      struct buffers *buffers)
{
	struct sector_cipher *ours = open_cipher(kernel, work->sector_bytes);
	struct sector_cipher *library = open_cipher(NULL, work->sector_bytes);
	double our_samples[SAMPLES];
	double library_samples[SAMPLES];

	for (size_t i = 0; i < SAMPLES; i++) {
		our_samples[i] = sample_gb_per_s(ours, work, decrypt, buffers);
		library_samples[i] = sample_gb_per_s(library, work, decrypt, buffers);
	}
	sector_cipher_free(ours);
	sector_cipher_free(library);

	double our_speed = median(our_samples, SAMPLES);
	double library_speed = median(library_samples, SAMPLES);

	printf("%-10s %6u %4zu KiB  %-6s  %-7s %7.2f %10.2f %6.2f\n", kernel->name,
	       work->sector_bytes, (size_t)(work->run_bytes / KIB), work->cold ? "memory" : "cache",
	       decrypt ? "decrypt" : "encrypt", our_speed, library_speed,
	       our_speed / library_speed);
	return our_speed / library_speed;
}

/* Returns the least ratio with data in cache. */
static double measure_kernel(const struct xts_kernel *kernel, struct buffers *buffers)
{
	double least = INFINITY;

	for (size_t i = 0; i < ARRAY_LENGTH(workloads); i++) {
		for (int decrypt = 0; decrypt <= 1; decrypt++) {
			double ratio = compare(kernel, &workloads[i], decrypt, buffers);

			if (!workloads[i].cold && ratio < least)
				least = ratio;
		}
	}
	return least;
}

static unsigned char *filled_buffer(size_t length)
{
	unsigned char *bytes = aligned_alloc(4 * KIB, length);

	if (!bytes)
		err(1, "cannot allocate %zu bytes", length);
	return memset(bytes, 0x5a, length);
}

int main(void)
{
	double target_ratio = 0;
	struct buffers buffers = {.hot = filled_buffer(128 * KIB),
				  .cold = filled_buffer(COLD_BYTES)};

	printf("AES-256-XTS on one core, GB/s, medians of %d\n", SAMPLES);
	printf("%-10s %6s %8s  %-6s  %-7s %7s %10s %6s\n", "kernel", "sector", "run", "source", "",
	       "lamina", "libgcrypt", "ratio");
	for (const struct xts_kernel *const *kernel = xts_kernels; *kernel; kernel++) {
		if (!(*kernel)->runs_here())
			continue;

		double least = measure_kernel(*kernel, &buffers);

		if (!strcmp((*kernel)->name, TARGET_KERNEL))
			target_ratio = least;
	}
	printf("target, %s at %.1f times libgcrypt with data in cache: ", TARGET_KERNEL,
	       TARGET_RATIO);
	if (target_ratio > 0)
		printf("%s (least ratio %.2f)\n", target_ratio >= TARGET_RATIO ? "met" : "missed",
		       target_ratio);
	else
		printf("not applicable without 512-bit VAES\n");
	free(buffers.hot);
	free(buffers.cold);
	return 0;
}
