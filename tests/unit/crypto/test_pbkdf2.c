/* SPDX-License-Identifier: GPL-2.0-or-later */
/* PBKDF2 on every kernel, and several jobs side by side, against the RFCs and libgcrypt. */
#include "support.h"

#include <string.h>

#include "emulated_sha_512.h"
#include "keys/derive.h"

#define JOBS 20
#define OUTPUT_MAX_BYTES 200

static struct lamina_scheduler *scheduler;

static void expect_vector(int algorithm, const char *passphrase, const char *salt,
			  uint32_t iterations, const char *expected, size_t length)
{
	const struct secret input = {.bytes = (uint8_t *)passphrase, .length = strlen(passphrase)};
	struct secret output = {.bytes = (uint8_t[64]){0}, .length = length};
	struct derivation job = {
		{algorithm, iterations, &input, (const uint8_t *)salt, strlen(salt)},
		.output = &output};
	struct error error;

	assert_int_equal(derive(scheduler, &job, &error), 0);
	assert_memory_equal(output.bytes, expected, length);
}

/* RFC 6070 and RFC 7914. */
static void gives_the_rfcs_keys(void **state)
{
	expect_vector(
		GCRY_MD_SHA1, "password", "salt", 1,
		"\x0c\x60\xc8\x0f\x96\x1f\x0e\x71\xf3\xa9\xb5\x24\xaf\x60\x12\x06\x2f\xe0\x37\xa6",
		20);
	expect_vector(GCRY_MD_SHA1, "passwordPASSWORDpassword",
		      "saltSALTsaltSALTsaltSALTsaltSALTsalt", 4096,
		      "\x3d\x2e\xec\x4f\xe4\x1c\x84\x9b\x80\xc8\xd8\x36\x62\xc0\xe4\x4a"
		      "\x8b\x29\x1a\x96\x4c\xf2\xf0\x70\x38",
		      25);
	expect_vector(GCRY_MD_SHA256, "Password", "NaCl", 80000,
		      "\x4d\xdc\xd8\xf6\x0b\x98\xbe\x21\x83\x0c\xee\x5e\xf2\x27\x01\xf9"
		      "\x64\x1a\x44\x18\xd0\x4c\x04\x14\xae\xff\x08\x87\x6b\x34\xab\x56"
		      "\xa1\xd4\x25\xa1\x22\x58\x33\x54\x9a\xdb\x84\x1b\x51\xc9\xb3\x17"
		      "\x6a\x27\x2b\xde\xbb\xa1\xd0\x78\x47\x8f\x62\xb3\x97\xf3\x3c\x8d",
		      64);
}

static void ask_library(const struct pbkdf2_spec *spec, uint8_t *output, size_t length)
{
	assert_int_equal(gcry_kdf_derive(spec->passphrase->bytes, spec->passphrase->length,
					 GCRY_KDF_PBKDF2, spec->algorithm, spec->salt,
					 spec->salt_bytes, spec->iterations, length, output),
			 0);
}

/* Each lane has a passphrase of its own: empty, or just shorter or longer than a chunk. */
static void check_lanes(const struct sha_kernel *kernel, size_t count, unsigned short seed[3])
{
	static const size_t lengths[] = {0, 1, 63, 64, 65, 127, 128, 129, 300};
	static const int algorithms[SHA_FAMILIES] = {
		[SHA_FAMILY_1] = GCRY_MD_SHA1,
		[SHA_FAMILY_256] = GCRY_MD_SHA256,
		[SHA_FAMILY_512] = GCRY_MD_SHA512,
		[SHA_FAMILY_RIPEMD160] = GCRY_MD_RMD160,
		[SHA_FAMILY_BLAKE2S] = GCRY_MD_BLAKE2S_256,
		[SHA_FAMILY_WHIRLPOOL] = GCRY_MD_WHIRLPOOL,
	};
	const int algorithm = algorithms[kernel->family];
	const size_t digest_bytes = gcry_md_get_algo_dlen(algorithm);
	const uint32_t iterations = 4 + (uint32_t)nrand48(seed) % 8;
	uint8_t salt[32], expected[SHA_LANES_MAX][2 * PBKDF2_DIGEST_MAX_BYTES];
	struct pbkdf2_chain chains[SHA_LANES_MAX], *lanes[SHA_LANES_MAX];
	struct error error;

	for (uint32_t l = 0; l < count; l++) {
		struct secret *passphrase =
			random_key(lengths[(size_t)nrand48(seed) % ARRAY_LENGTH(lengths)], seed);
		const struct pbkdf2_spec spec = {algorithm, iterations, passphrase, salt,
						 sizeof(salt)};

		fill_random(salt, sizeof(salt), seed);
		ask_library(&spec, expected[l], 2 * digest_bytes);
		lanes[l] = &chains[l];
		assert_int_equal(pbkdf2_start(lanes[l], &spec, l % 2, &error), 0);
		/* A chain can move between libgcrypt and a kernel. */
		pbkdf2_iterate(NULL, lanes + l, 1, 1);
		secret_free(passphrase);
	}
	pbkdf2_iterate(kernel, lanes, count, iterations - 3);
	for (size_t l = 0; l < count; l++) {
		pbkdf2_iterate(NULL, lanes + l, 1, 1);
		assert_int_equal(chains[l].iterations_left, 0);
		if (memcmp(chains[l].sum, expected[l] + l % 2 * digest_bytes, digest_bytes) != 0)
			fail_msg("%s is wrong for %s in lane %zu", kernel->name,
				 gcry_md_algo_name(algorithm), l);
		pbkdf2_end(&chains[l]);
	}
}

static void check_kernels(const struct sha_kernel *const *kernels)
{
	unsigned short seed[3] = {1};

	for (; *kernels; kernels++) {
		for (size_t i = 0; i < 32 && (*kernels)->runs_here(); i++)
			check_lanes(*kernels, 1 + i % (*kernels)->lanes, seed);
	}
}

static void every_kernel_agrees_with_libgcrypt(void **state)
{
	check_kernels(sha_kernels);
	check_kernels(pbkdf2_only_kernels);
#ifdef __x86_64__
	check_kernels((const struct sha_kernel *const[]){&sha1_emulated_512, &sha256_emulated_512,
							 &sha512_emulated_512, NULL});
#endif
}

/* A kernel that failed its trial would only be slow, and nobody would notice. */
static void many_chains_get_a_kernel(void **state)
{
	for (size_t i = 0; sha_kernels[i]; i++) {
		if (sha_kernels[i]->runs_here())
			assert_non_null(pbkdf2_choose_kernel(sha_kernels[i]->family, 64, 1));
	}
	for (size_t i = 0; pbkdf2_only_kernels[i]; i++) {
		if (pbkdf2_only_kernels[i]->runs_here())
			assert_non_null(
				pbkdf2_choose_kernel(pbkdf2_only_kernels[i]->family, 64, 1));
	}
}

static void mixed_jobs_agree_with_libgcrypt(void **state)
{
	static const int algorithms[] = {GCRY_MD_SHA256, GCRY_MD_SHA1,	      GCRY_MD_SHA512,
					 GCRY_MD_SHA256, GCRY_MD_SHA384,      GCRY_MD_WHIRLPOOL,
					 GCRY_MD_RMD160, GCRY_MD_BLAKE2S_256, GCRY_MD_STRIBOG512};
	static struct derivation jobs[JOBS];
	static uint8_t salts[JOBS][64], actual[JOBS][OUTPUT_MAX_BYTES];
	uint8_t expected[OUTPUT_MAX_BYTES];
	unsigned short seed[3] = {2};
	struct secret outputs[JOBS], *passphrase = random_key(70, seed);
	unsigned ended = 0;

	for (size_t i = 0; i < JOBS; i++) {
		fill_random(salts[i], sizeof(salts[i]), seed);
		outputs[i] = (struct secret){
			.bytes = actual[i], .length = 1 + (size_t)nrand48(seed) % OUTPUT_MAX_BYTES};
		jobs[i] = (struct derivation){{algorithms[i % ARRAY_LENGTH(algorithms)],
					       1 + (uint32_t)nrand48(seed) % 1500, passphrase,
					       salts[i], sizeof(salts[i])},
					      .output = &outputs[i]};
	}
	for (struct derivation *job; (job = derive_next(scheduler, jobs, JOBS)); ended++) {
		assert_int_equal(job->error.kind, ERROR_NONE);
		ask_library(&job->pbkdf2, expected, job->output->length);
		assert_memory_equal(job->output->bytes, expected, job->output->length);
	}
	assert_int_equal(ended, JOBS);
	secret_free(passphrase);
}

static void so_do_they_with_no_kernel(void **state)
{
	gives_the_rfcs_keys(state);
	mixed_jobs_agree_with_libgcrypt(state);
}

static void a_long_job_does_not_hold_up_a_short_one_beside_it(void **state)
{
	const struct secret passphrase = {.bytes = (uint8_t[8]){0}, .length = 8};
	struct secret output = {.bytes = (uint8_t[32]){0}, .length = 32};
	struct derivation jobs[] = {
		{{GCRY_MD_SHA256, UINT32_MAX, &passphrase, passphrase.bytes, 8}, .output = &output},
		{{GCRY_MD_SHA256, 3000, &passphrase, passphrase.bytes, 8}, .output = &output}};

	assert_ptr_equal(derive_next(scheduler, jobs, 2), &jobs[1]);
	derive_abandon(scheduler, jobs, 2);
	assert_null(derive_next(scheduler, jobs, 2));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(gives_the_rfcs_keys, use_any_kernel),
		cmocka_unit_test(every_kernel_agrees_with_libgcrypt),
		cmocka_unit_test(many_chains_get_a_kernel),
		cmocka_unit_test(mixed_jobs_agree_with_libgcrypt),
		cmocka_unit_test(a_long_job_does_not_hold_up_a_short_one_beside_it),
		cmocka_unit_test_setup(so_do_they_with_no_kernel, use_portable_code),
	};
	struct error error;
	int failures;

	if (libgcrypt_start(&error) ||
	    lamina_scheduler_create(&(struct lamina_scheduler_options){.workers = 3}, &scheduler))
		return 1;
	failures = cmocka_run_group_tests(tests, NULL, NULL);
	lamina_scheduler_destroy(scheduler);
	return failures;
}
