/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "crypto/block_hash.h"

#include "support.h"
#ifdef __x86_64__
#include "emulated_sha_512.h"
#endif

#include <string.h>

#define BLOCKS 35
#define BLOCK_MAX_BYTES 4096

static const struct {
	const char *name;
	enum sha_family family;
} hashes[] = {
	{"sha1", SHA_FAMILY_1},	    {"sha224", SHA_FAMILY_256}, {"sha256", SHA_FAMILY_256},
	{"sha384", SHA_FAMILY_512}, {"sha512", SHA_FAMILY_512},
};

/* Blocks that start at an odd address, and end where the array does. */
static uint8_t noise[1 + BLOCKS * BLOCK_MAX_BYTES];

static void digests_with(const struct sha_kernel *kernel, const struct block_hash_spec *spec,
			 size_t block_bytes, size_t count, uint8_t *digests)
{
	const struct sha_kernel *const kernels[] = {kernel, NULL};
	struct error error;
	struct block_hash *hash = block_hash_new_among(spec, kernels, &error);

	assert_non_null(hash);
	assert_string_equal(block_hash_kernel(hash), kernel ? kernel->name : "libgcrypt");
	block_hash_run(hash, 0, noise + sizeof(noise) - count * block_bytes, block_bytes, count,
		       digests, BLOCK_HASH_DIGEST_MAX_BYTES);
	block_hash_free(hash);
}

static void compare_for_every_salt(const struct sha_kernel *kernel, const char *name)
{
	for (size_t i = 0; i < 2 * (BLOCK_HASH_SALT_MAX_BYTES + 1); i++) {
		const struct block_hash_spec spec = {name, noise, i / 2, i % 2, 1};
		size_t block_bytes = i / 2 == 32 ? BLOCK_MAX_BYTES : 512;
		size_t count = i / 2 == 32 ? BLOCKS : kernel->lanes + 1;
		uint8_t actual[BLOCKS * BLOCK_HASH_DIGEST_MAX_BYTES] = {0};
		uint8_t expected[sizeof(actual)] = {0};

		digests_with(kernel, &spec, block_bytes, count, actual);
		digests_with(NULL, &spec, block_bytes, count, expected);
		assert_memory_equal(actual, expected, sizeof(actual));
	}
}

static void compare_kernels(const struct sha_kernel *const *kernels)
{
	bool any = false;

	for (; *kernels; kernels++) {
		for (size_t i = 0; i < ARRAY_LENGTH(hashes) && (*kernels)->runs_here(); i++) {
			if (hashes[i].family == (*kernels)->family)
				compare_for_every_salt(*kernels, hashes[i].name);
			any = true;
		}
	}
	if (!any) {
		print_message("this CPU runs none of these kernels\n");
		skip();
	}
}

static void kernels_agree_with_libgcrypt_for_every_salt(void **state)
{
	compare_kernels(sha_kernels);
}

static void emulated_avx512_agrees_with_libgcrypt_for_every_salt(void **state)
{
	static const struct sha_kernel *const kernels[] = {
#ifdef __x86_64__
		&sha1_emulated_512,
		&sha256_emulated_512,
		&sha512_emulated_512,
#endif
		NULL,
	};

	compare_kernels(kernels);
}

static bool always(void)
{
	return true;
}

static void do_nothing(union sha_state *state, const uint8_t *data, size_t stride_bytes,
		       size_t chunks)
{
}

static void a_wrong_kernel_is_passed_over(void **state)
{
	const struct sha_kernel wrong = {"wrong", SHA_FAMILY_256, 2, 0, always, do_nothing, NULL};
	const struct sha_kernel *const kernels[] = {&wrong, NULL};
	const struct block_hash_spec spec = {"sha256", noise, 32, false, 1};
	struct error error;
	struct block_hash *hash = block_hash_new_among(&spec, kernels, &error);

	assert_string_equal(block_hash_kernel(hash), "libgcrypt");
	block_hash_free(hash);
}

static void the_environment_can_ask_for_the_portable_path(void **state)
{
	const struct block_hash_spec spec = {"SHA256", noise, 32, false, 1};
	struct error error;
	struct block_hash *hash;

	setenv("LAMINA_KERNELS", "portable", 1);
	hash = block_hash_new(&spec, &error);
	unsetenv("LAMINA_KERNELS");
	assert_string_equal(block_hash_kernel(hash), "libgcrypt");
	block_hash_free(hash);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(kernels_agree_with_libgcrypt_for_every_salt),
		cmocka_unit_test(emulated_avx512_agrees_with_libgcrypt_for_every_salt),
		cmocka_unit_test(a_wrong_kernel_is_passed_over),
		cmocka_unit_test(the_environment_can_ask_for_the_portable_path),
	};

	fill_random(noise, sizeof(noise), (unsigned short[3]){1, 2, 3});
	return cmocka_run_group_tests(tests, NULL, NULL);
}
