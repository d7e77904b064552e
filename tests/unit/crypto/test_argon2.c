/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Argon2 on every kernel, against RFC 9106 and libargon2; and what it does with its memory. */
#include "support.h"

#include <argon2.h>
#include <string.h>

#include "crypto/argon2_kernel.h"
#include "keys/derive.h"
#include "keys/headroom.h"
#include "util/zeros.h"

#define WORKERS 4
#define WATCHED_KIB 2048

extern const struct argon2_kernel argon2_emulated_512;

static struct lamina_scheduler *scheduler;
static uint64_t headroom = UINT64_MAX, swap_bytes;
static unsigned wiped_memories;

/* In place of the real one. */
uint64_t headroom_bytes(const char *root, enum headroom_kind kind)
{
	return headroom + (kind == HEADROOM_RAM_AND_SWAP ? swap_bytes : 0);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*): the linker's names. */
int __real_munmap(void *start, size_t length);
int __wrap_munmap(void *start, size_t length);

int __wrap_munmap(void *start, size_t length)
{
	if (length >= WATCHED_KIB * KIB) {
		assert_true(is_all_zeros(start, length));
		wiped_memories++;
	}
	return __real_munmap(start, length);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl*) */

static void expect_on_kernel(struct argon2_spec spec, const struct argon2_kernel *kernel,
			     const void *expected)
{
	struct secret output = {.bytes = (uint8_t[256]){0}, .length = spec.output_bytes};
	struct derivation job = {.argon2 = spec, .output = &output};
	struct error error;

	if (!kernel->runs_here())
		return;
	job.argon2.kernel = kernel;
	assert_int_equal(derive(scheduler, &job, &error), 0);
	if (memcmp(output.bytes, expected, output.length) != 0)
		fail_msg("%s is wrong for type %d, %u passes, %u KiB, %u lanes and %zu bytes",
			 kernel->name, spec.type, spec.passes, spec.memory_kib, spec.lanes,
			 output.length);
}

static void expect(struct argon2_spec spec, const void *expected)
{
	for (size_t i = 0; argon2_kernels[i]; i++)
		expect_on_kernel(spec, argon2_kernels[i], expected);
#ifdef __x86_64__
	expect_on_kernel(spec, &argon2_emulated_512, expected);
#endif
}

static void ask_library(const struct argon2_spec *spec, uint8_t *output)
{
	assert_int_equal(
		argon2_hash(spec->passes, spec->memory_kib, spec->lanes, spec->passphrase.bytes,
			    spec->passphrase.length_bytes, spec->salt.bytes,
			    spec->salt.length_bytes, output, spec->output_bytes, NULL, 0,
			    spec->type == ARGON2_I ? Argon2_i : Argon2_id, ARGON2_VERSION_13),
		ARGON2_OK);
}

static void gives_the_rfcs_tags(void **state)
{
	uint8_t inputs[4][32];
	struct argon2_spec spec = {ARGON2_I,
				   3,
				   32,
				   4,
				   {inputs[0], 32},
				   {inputs[1], 16},
				   {inputs[2], 8},
				   {inputs[3], 12},
				   .output_bytes = 32};

	for (int i = 0; i < 4; i++)
		memset(inputs[i], i + 1, sizeof(inputs[i]));
	expect(spec, "\xc8\x14\xd9\xd1\xdc\x7f\x37\xaa\x13\xf0\xd7\x7f\x24\x94\xbd\xa1"
		     "\xc8\xde\x6b\x01\x6d\xd3\x88\xd2\x99\x52\xa4\xc4\x67\x2b\x6c\xe8");
	spec.type = ARGON2_ID;
	expect(spec, "\x0d\x64\x0d\xf5\x8d\x78\x76\x6c\x08\xc0\x37\xa3\x4a\x8b\x53\xc9"
		     "\xd0\x1e\xf0\x45\x2d\x75\xb6\x5e\xb5\x25\x20\xe9\x6b\x01\xe6\x59");
}

static void agrees_with_libargon2(void **state)
{
	unsigned short seed[3] = {1};
	uint8_t text[300], expected[256];

	for (uint32_t i = 0; i < 160; i++) {
		/* Some have segments of several steps. The passphrases end all over a chunk. */
		const uint32_t lanes = 1 + (uint32_t)nrand48(seed) % 6;
		const uint32_t lane_kib = i % 20 < 2 ? 1400 : i % 3 ? 40 : 1;
		const struct argon2_spec spec = {
			.type = i % 2 ? ARGON2_I : ARGON2_ID,
			.passes = 1 + (uint32_t)nrand48(seed) % 3,
			.memory_kib = 8 * lanes + (uint32_t)nrand48(seed) % (lanes * lane_kib),
			.lanes = lanes,
			.passphrase = {text, i},
			.salt = {text + 200, 32},
			.output_bytes = 4 + i * 7 % 160,
		};

		fill_random(text, sizeof(text), seed);
		ask_library(&spec, expected);
		expect(spec, expected);
	}
}

/* A kernel that failed its trial would only be slow, and nobody would notice. */
static void the_fastest_kernel_is_chosen(void **state)
{
	size_t first = 0;

	while (!argon2_kernels[first]->runs_here())
		first++;
	use_portable_code(state);
	assert_ptr_equal(argon2_choose_kernel(), &argon2_portable);
	use_any_kernel(state);
	assert_ptr_equal(argon2_choose_kernel(), argon2_kernels[first]);
	print_message("it is %s\n", argon2_kernels[first]->name);
}

static struct derivation make_job(uint32_t passes, uint32_t memory_kib, uint32_t lanes,
				  struct secret *output)
{
	return (struct derivation){.argon2 = {ARGON2_ID,
					      passes,
					      memory_kib,
					      lanes,
					      {"secret", 6},
					      {"some salt", 9},
					      .output_bytes = output->length},
				   .output = output};
}

static void jobs_of_different_sizes_run_together(void **state)
{
	uint8_t actual[4][32], expected[32];
	struct secret outputs[4];
	struct derivation jobs[4], *job;
	unsigned ended = 0;

	for (uint32_t i = 0; i < 4; i++) {
		outputs[i] = (struct secret){.bytes = actual[i], .length = sizeof(expected)};
		jobs[i] = make_job(3 - i % 3, (uint32_t[]){1100, 3000, 8, 700}[i], 1 + i % 2,
				   &outputs[i]);
	}
	for (; (job = derive_next(scheduler, jobs, 4)); ended++) {
		assert_int_equal(job->error.kind, ERROR_NONE);
		ask_library(&job->argon2, expected);
		assert_memory_equal(job->output->bytes, expected, sizeof(expected));
	}
	assert_int_equal(ended, 4);
}

/* The later jobs would never end. Returns how many had memory, which must all have been wiped. */
static unsigned count_started(uint32_t lanes, uint64_t headroom_mib)
{
	struct secret output = {.bytes = (uint8_t[32]){0}, .length = 32};
	struct derivation jobs[] = {make_job(1, WATCHED_KIB, lanes, &output),
				    make_job(UINT32_MAX, 3 * WATCHED_KIB, lanes, &output),
				    make_job(UINT32_MAX, WATCHED_KIB, lanes, &output)};

	headroom = headroom_mib * MIB;
	wiped_memories = 0;
	assert_ptr_equal(derive_next(scheduler, jobs, ARRAY_LENGTH(jobs)), jobs);
	derive_abandon(scheduler, jobs, ARRAY_LENGTH(jobs));
	headroom = UINT64_MAX;
	swap_bytes = 0;
	return wiped_memories;
}

static void later_jobs_take_only_spare_workers_and_memory(void **state)
{
	assert_int_equal(count_started(1, 1024), 3);
	assert_int_equal(count_started(WORKERS / 2, 1024), 2);
	assert_int_equal(count_started(WORKERS, 1024), 1);
	assert_int_equal(count_started(1, 25), 2);
	assert_int_equal(count_started(1, 12), 1);
	assert_int_equal(count_started(1, 3), 0);
}

static void only_the_leading_job_may_count_on_swap(void **state)
{
	swap_bytes = 1024 * MIB;
	assert_int_equal(count_started(1, 3), 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(gives_the_rfcs_tags),
		cmocka_unit_test(agrees_with_libargon2),
		cmocka_unit_test(the_fastest_kernel_is_chosen),
		cmocka_unit_test(jobs_of_different_sizes_run_together),
		cmocka_unit_test(later_jobs_take_only_spare_workers_and_memory),
		cmocka_unit_test(only_the_leading_job_may_count_on_swap),
	};
	int failures;

	if (lamina_scheduler_create(&(struct lamina_scheduler_options){.workers = WORKERS},
				    &scheduler))
		return 1;
	failures = cmocka_run_group_tests(tests, NULL, NULL);
	lamina_scheduler_destroy(scheduler);
	return failures;
}
