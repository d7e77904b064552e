/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Sector ciphers' limits, contexts, costs and choice of a kernel. */
#include "support.h"

#include <pthread.h>

#define TEXT_BYTES 16384

static void impossible_sector_sizes_and_context_counts_are_refused(void **state)
{
	static const unsigned cases[][2] = {{0, 1},    {256, 1},
					    {1536, 1}, {8192, 1},
					    {512, 0},  {512, SECTOR_CIPHER_MAX_CONTEXTS + 1}};
	struct secret *key = random_key(64, (unsigned short[3]){1});
	struct error error;

	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
		const struct sector_cipher_spec spec = {"aes-xts-plain64", key, cases[i][0], false,
							cases[i][1]};

		assert_null(sector_cipher_new(&spec, &error));
	}
	secret_free(key);
}

static const struct xts_kernel *fastest_kernel(void)
{
	const struct xts_kernel *const *kernel = xts_kernels;

	while (*kernel && !(*kernel)->runs_here())
		kernel++;
	return *kernel;
}

static void assert_chosen(const struct xts_kernel *const *kernels, const char *expected)
{
	struct secret *key = random_key(64, (unsigned short[3]){2});
	const struct sector_cipher_spec spec = {"aes-xts-plain64", key, 512, false, 1};
	struct error error;
	struct sector_cipher *cipher = kernels ? sector_cipher_new_among(&spec, kernels, &error)
					       : sector_cipher_new(&spec, &error);

	assert_non_null(cipher);
	assert_string_equal(sector_cipher_kernel(cipher), expected);
	sector_cipher_free(cipher);
	secret_free(key);
}

static void the_fastest_kernel_is_chosen(void **state)
{
	const struct xts_kernel *kernel = fastest_kernel();

	assert_chosen(NULL, kernel ? kernel->name : "libgcrypt");
}

static void the_portable_setting_turns_kernels_off(void **state)
{
	assert_chosen(NULL, "libgcrypt");
}

static void spoil_last_bit(const struct sector_run *run)
{
	run->out[run->sectors * run->sector_bytes - 1] ^= 1;
}

static void encrypt_wrongly(const struct xts_key *key, const struct sector_run *run)
{
	fastest_kernel()->encrypt(key, run);
	spoil_last_bit(run);
}

static void decrypt_wrongly(const struct xts_key *key, const struct sector_run *run)
{
	fastest_kernel()->decrypt(key, run);
	spoil_last_bit(run);
}

static void expand_wrongly(struct xts_key *expanded, const unsigned char *key, size_t key_bytes)
{
	fastest_kernel()->expand(expanded, key, key_bytes);
	expanded->tweak.round_keys[1][0] ^= 1;
}

/* The last of these decrypts its own output, so only a comparison with libgcrypt catches it. */
static void a_wrong_kernel_is_passed_over(void **state)
{
	const struct xts_kernel *good = fastest_kernel();

	if (!good) {
		print_message("this CPU runs no kernel\n");
		skip();
		return;
	}

	struct xts_kernel wrong[] = {*good, *good, *good};

	wrong[0].encrypt = encrypt_wrongly;
	wrong[1].decrypt = decrypt_wrongly;
	wrong[2].expand = expand_wrongly;
	for (size_t i = 0; i < ARRAY_LENGTH(wrong); i++) {
		wrong[i].name = "wrong";
		assert_chosen((const struct xts_kernel *[]){&wrong[i], NULL}, "libgcrypt");
		assert_chosen((const struct xts_kernel *[]){&wrong[i], good, NULL}, good->name);
	}
}

struct context_job {
	struct sector_cipher *cipher;
	unsigned context;
	unsigned char text[TEXT_BYTES];
};

static void *encrypt_repeatedly(void *argument)
{
	struct context_job *job = argument;

	for (uint64_t i = 0; i < 30; i++)
		sector_cipher_encrypt(job->cipher, job->context, i, job->text, job->text,
				      TEXT_BYTES);
	return NULL;
}

static void check_contexts(const char *name, unsigned contexts)
{
	struct secret *key = random_key(32, (unsigned short[3]){3});
	const struct sector_cipher_spec spec = {name, key, 512, false, contexts};
	struct error error;
	struct sector_cipher *cipher = sector_cipher_new(&spec, &error);
	struct context_job alone = {.cipher = cipher, .context = 1};
	struct context_job first = {.cipher = cipher, .context = 0};
	struct context_job last = {.cipher = cipher, .context = contexts - 1};
	pthread_t thread;

	assert_non_null(cipher);
	encrypt_repeatedly(&alone);
	assert_int_equal(pthread_create(&thread, NULL, encrypt_repeatedly, &last), 0);
	encrypt_repeatedly(&first);
	assert_int_equal(pthread_join(thread, NULL), 0);
	assert_memory_equal(first.text, alone.text, TEXT_BYTES);
	assert_memory_equal(last.text, alone.text, TEXT_BYTES);
	sector_cipher_free(cipher);
	secret_free(key);
}

static void contexts_work_at_the_same_time(void **state)
{
	check_contexts("aes-xts-plain64", SECTOR_CIPHER_MAX_CONTEXTS);
	check_contexts("aes-cbc-essiv:sha256", 3);
	check_contexts("aes-lrw-benbi", 3);
	check_contexts("twofish-xts-plain64", 3);
	check_contexts("xchacha12,aes-adiantum-plain64", 3);
}

static void cost_grows_with_length_and_saturates(void **state)
{
	struct secret *key = random_key(32, (unsigned short[3]){4});
	struct sector_cipher *cipher =
		open_with(NULL, &(struct sector_cipher_spec){"aes-cbc-plain", key, 512, false, 1});

	assert_in_range(sector_cipher_cost_ns(cipher, 512), 1,
			sector_cipher_cost_ns(cipher, 4096) - 1);
	assert_int_equal(sector_cipher_cost_ns(cipher, 64 * GIB), UINT32_MAX);
	sector_cipher_free(cipher);
	secret_free(key);
}

static uint32_t cost_of_a_page(const char *name)
{
	struct secret *key = random_key(32, (unsigned short[3]){5});
	struct sector_cipher *cipher =
		open_with(NULL, &(struct sector_cipher_spec){name, key, 512, false, 1});
	const uint32_t cost_ns = sector_cipher_cost_ns(cipher, 4096);

	sector_cipher_free(cipher);
	secret_free(key);
	return cost_ns;
}

/* Else one worker would keep a queue of small requests to itself. */
static void slow_ciphers_say_that_they_are_slow(void **state)
{
	const uint32_t aes_ns = cost_of_a_page("aes-xts-plain64");

	assert_true(cost_of_a_page("serpent-xts-plain64") > 5 * aes_ns);
	assert_true(cost_of_a_page("twofish-lrw-benbi") > 5 * aes_ns);
	assert_true(cost_of_a_page("blowfish-ecb") > 5 * aes_ns);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(impossible_sector_sizes_and_context_counts_are_refused),
		cmocka_unit_test_setup(the_fastest_kernel_is_chosen, use_any_kernel),
		cmocka_unit_test_setup(the_portable_setting_turns_kernels_off, use_portable_code),
		cmocka_unit_test(a_wrong_kernel_is_passed_over),
		cmocka_unit_test_setup(contexts_work_at_the_same_time, use_any_kernel),
		cmocka_unit_test(cost_grows_with_length_and_saturates),
		cmocka_unit_test(slow_ciphers_say_that_they_are_slow),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
