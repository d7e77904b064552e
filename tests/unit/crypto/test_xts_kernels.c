/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Every kernel against IEEE 1619 and against libgcrypt. */
#include "support.h"

#include "util/hex.h"

#ifdef __x86_64__
#include "emulated_512.h"
#endif

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const size_t key_sizes[] = {32, 48, 64};

static const struct xts_kernel *kernel_or_skip(void **state)
{
	const struct xts_kernel *kernel = *state;

	if (kernel && !kernel->runs_here()) {
		print_message("this CPU lacks the instructions of %s\n", kernel->name);
		skip();
	}
	return kernel;
}

static void parse_hex(unsigned char *bytes, const char *hex)
{
	assert_true(hex_decode(hex, strlen(hex), bytes));
}

/* Vectors 4 and 10 of the standard: the first and last blocks of 512 bytes that count upward. */
static void matches_ieee_1619(void **state)
{
	static const struct {
		const char *key;
		uint64_t sector;
		const char *first;
		const char *last;
	} vectors[] = {
		{"27182818284590452353602874713526"
		 "31415926535897932384626433832795",
		 0, "27a7479befa1d476489f308cd4cfa6e2", "0a282df920147beabe421ee5319d0568"},
		{"2718281828459045235360287471352662497757247093699959574966967627"
		 "3141592653589793238462643383279502884197169399375105820974944592",
		 0xff, "1c3b3a102f770386e4836c99e370cf9b", "c4f36ffda9fcea70b9c6e693e148c151"},
	};
	const struct xts_kernel *kernel = kernel_or_skip(state);

	for (size_t i = 0; i < ARRAY_LENGTH(vectors); i++) {
		unsigned char key_bytes[64], plain[512], data[512], block[16];
		const struct secret key = {.bytes = key_bytes,
					   .length = strlen(vectors[i].key) / 2};

		parse_hex(key_bytes, vectors[i].key);
		for (size_t j = 0; j < sizeof(plain); j++)
			plain[j] = (unsigned char)j;

		struct sector_cipher *cipher =
			open_with(kernel, &(struct sector_cipher_spec){"aes-xts-plain64", &key, 512,
								       false, 1});

		sector_cipher_encrypt(cipher, 0, vectors[i].sector, data, plain, sizeof(data));
		parse_hex(block, vectors[i].first);
		assert_memory_equal(data, block, sizeof(block));
		parse_hex(block, vectors[i].last);
		assert_memory_equal(data + sizeof(data) - sizeof(block), block, sizeof(block));
		sector_cipher_decrypt(cipher, 0, vectors[i].sector, data, data, sizeof(data));
		assert_memory_equal(data, plain, sizeof(data));
		sector_cipher_free(cipher);
	}
}

/* Both directions, in place and not, at random alignments. The bytes around must not change. */
static void compare_run(struct sector_cipher *cipher, struct sector_cipher *oracle,
			uint64_t iv_sector, size_t length, unsigned short seed[3])
{
	const size_t room = length + 128;
	const size_t in_offset = (size_t)nrand48(seed) % 64;
	const size_t out_offset = (size_t)nrand48(seed) % 64;
	unsigned char *source = test_malloc(room);
	unsigned char *expected = test_calloc(1, room);
	unsigned char *actual = test_calloc(1, room);
	unsigned char *in = source + in_offset;
	unsigned char *out = actual + out_offset;

	fill_random(in, length, seed);
	for (int decrypt = 0; decrypt <= 1; decrypt++) {
		__auto_type transform = decrypt ? sector_cipher_decrypt : sector_cipher_encrypt;

		transform(oracle, 0, iv_sector, expected + out_offset, in, length);
		transform(cipher, 0, iv_sector, out, in, length);
		assert_true(memcmp(actual, expected, room) == 0);
		memcpy(out, in, length);
		transform(cipher, 0, iv_sector, out, out, length);
		assert_true(memcmp(actual, expected, room) == 0);
	}
	test_free(source);
	test_free(expected);
	test_free(actual);
}

static void compare(const struct xts_kernel *kernel, const struct sector_cipher_spec *spec,
		    uint64_t iv_sector, size_t sectors, unsigned short seed[3])
{
	struct sector_cipher *cipher = open_with(kernel, spec);
	struct sector_cipher *oracle = open_with(NULL, spec);

	compare_run(cipher, oracle, iv_sector, sectors * spec->sector_bytes, seed);
	sector_cipher_free(cipher);
	sector_cipher_free(oracle);
}

static void agrees_on_every_key_and_sector_size(void **state)
{
	const struct xts_kernel *kernel = kernel_or_skip(state);
	unsigned short seed[3] = {1};

	for (size_t i = 0; i < ARRAY_LENGTH(key_sizes); i++) {
		for (uint32_t bytes = 512; bytes <= 4096; bytes *= 2) {
			for (size_t sectors = 0; sectors <= 10; sectors++) {
				struct secret *key = random_key(key_sizes[i], seed);
				const struct sector_cipher_spec spec = {"aes-xts-plain64", key,
									bytes, sectors % 2, 1};

				compare(kernel, &spec, (uint64_t)nrand48(seed) << 20, sectors,
					seed);
				secret_free(key);
			}
		}
	}
}

/* IVs are made 256 sectors at a time. */
static void agrees_on_runs_longer_than_a_batch(void **state)
{
	static const size_t lengths[] = {255, 256, 257, 515};
	const struct xts_kernel *kernel = kernel_or_skip(state);
	unsigned short seed[3] = {2};
	struct secret *key = random_key(64, seed);

	for (size_t i = 0; i < ARRAY_LENGTH(lengths); i++)
		compare(kernel, &(struct sector_cipher_spec){"aes-xts-plain64", key, 512, false, 1},
			77, lengths[i], seed);
	secret_free(key);
}

static void agrees_where_each_kind_of_iv_wraps(void **state)
{
	static const char *const names[] = {"aes-xts-plain", "aes-xts-plain64",
					    "aes-xts-essiv:sha256"};
	const struct xts_kernel *kernel = kernel_or_skip(state);
	unsigned short seed[3] = {3};
	struct secret *key = random_key(64, seed);

	for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
		const struct sector_cipher_spec spec = {names[i], key, 512, false, 1};

		for (uint64_t before = 0; before < 5; before++) {
			compare(kernel, &spec, UINT32_MAX - before, 7, seed);
			compare(kernel, &spec, UINT64_MAX - before, 7, seed);
		}
	}
	secret_free(key);
}

/* Linux takes such keys, though some libraries refuse them. */
static void agrees_on_equal_key_halves(void **state)
{
	const struct xts_kernel *kernel = kernel_or_skip(state);
	unsigned short seed[3] = {4};
	struct secret *key = random_key(64, seed);

	memcpy(key->bytes + 32, key->bytes, 32);
	compare(kernel, &(struct sector_cipher_spec){"aes-xts-plain64", key, 512, false, 1}, 0, 8,
		seed);
	secret_free(key);
}

/* A load beyond either end of the buffer would fault. */
static void stays_inside_its_buffer(void **state)
{
	const struct xts_kernel *kernel = kernel_or_skip(state);
	const size_t page = (size_t)sysconf(_SC_PAGESIZE);
	unsigned short seed[3] = {5};
	struct secret *key = random_key(64, seed);
	struct sector_cipher *cipher = open_with(
		kernel, &(struct sector_cipher_spec){"aes-xts-plain64", key, 512, false, 1});
	unsigned char *pages = mmap(NULL, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_ptr_not_equal(pages, MAP_FAILED);
	assert_int_equal(mprotect(pages + page, page, PROT_READ | PROT_WRITE), 0);
	sector_cipher_encrypt(cipher, 0, 0, pages + page, pages + page, page);
	sector_cipher_decrypt(cipher, 0, 0, pages + page, pages + page, page);
	for (size_t i = 0; i < page; i++)
		assert_int_equal(pages[page + i], 0);
	munmap(pages, 3 * page);
	sector_cipher_free(cipher);
	secret_free(key);
}

static int test_kernel(const struct xts_kernel *kernel)
{
	void *state = (void *)kernel;
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_prestate(matches_ieee_1619, state),
		cmocka_unit_test_prestate(agrees_on_every_key_and_sector_size, state),
		cmocka_unit_test_prestate(agrees_on_runs_longer_than_a_batch, state),
		cmocka_unit_test_prestate(agrees_where_each_kind_of_iv_wraps, state),
		cmocka_unit_test_prestate(agrees_on_equal_key_halves, state),
		cmocka_unit_test_prestate(stays_inside_its_buffer, state),
	};

	print_message("%s\n", kernel->name);
	return cmocka_run_group_tests_name(kernel->name, tests, NULL, NULL);
}

int main(void)
{
	const struct CMUnitTest oracle_tests[] = {cmocka_unit_test(matches_ieee_1619)};
	int failures = cmocka_run_group_tests_name("libgcrypt", oracle_tests, NULL, NULL);

	for (const struct xts_kernel *const *kernel = xts_kernels; *kernel; kernel++)
		failures += test_kernel(*kernel);
#ifdef __x86_64__
	failures += test_kernel(&xts_emulated_512);
#endif
	return failures != 0;
}
