/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The modes and their parts, against published vectors and libgcrypt's own constructions. */
#include "support.h"

#include "crypto/kuznyechik.h"
#include "crypto/libgcrypt.h"
#include "crypto/mode/adiantum_kernel.h"
#include "crypto/mode/mode.h"
#include "crypto/mode/poly1305.h"
#include "util/hex.h"

#include <stdio.h>

#define SECTOR_BYTES ((size_t)512)

static struct sector_cipher *open_named(const char *name, const struct secret *key,
					uint32_t sector_bytes)
{
	struct error error;
	struct sector_cipher *cipher = sector_cipher_new(
		&(struct sector_cipher_spec){name, key, sector_bytes, false, 1}, &error);

	if (!cipher)
		fail_msg("%s", error.message);
	return cipher;
}

/* Debian's kernel is built without these, so that no test can ask it. */
static void ciphers_match_their_standards(void **state)
{
	static const struct {
		const char *name, *key, *plain, *encrypted;
	} vectors[] = {
		/* GB/T 32907-2016, example 1 */
		{"sm4-ecb", "0123456789abcdeffedcba9876543210", "0123456789abcdeffedcba9876543210",
		 "681edf34d206965e86b3e94f536e4246"},
		/* RFC 4269, B.1 */
		{"seed-ecb", "00000000000000000000000000000000", "000102030405060708090a0b0c0d0e0f",
		 "5ebac6e0054e166819aff1cc6d346cdb"},
#if GCRYPT_VERSION_NUMBER >= 0x010b00
		/* RFC 5794, A.1 */
		{"aria-ecb", "000102030405060708090a0b0c0d0e0f", "00112233445566778899aabbccddeeff",
		 "d718fbd6ab644c739da95f3be6451778"},
#endif
	};
	struct secret *key = random_key(16, (unsigned short[3]){1});

	for (size_t i = 0; i < ARRAY_LENGTH(vectors); i++) {
		unsigned char text[SECTOR_BYTES] = {0};
		unsigned char expected[16];

		assert_true(hex_decode(vectors[i].key, 32, key->bytes) &&
			    hex_decode(vectors[i].plain, 32, text) &&
			    hex_decode(vectors[i].encrypted, 32, expected));

		struct sector_cipher *cipher = open_named(vectors[i].name, key, SECTOR_BYTES);

		sector_cipher_encrypt(cipher, 0, 0, text, text, sizeof(text));
		assert_memory_equal(text, expected, sizeof(expected));
		sector_cipher_free(cipher);
	}
	secret_free(key);
}

/* RFC 7801, section 5. Five blocks are more than it takes abreast. */
static void kuznyechik_matches_its_standard(void **state)
{
	uint8_t key[32], plain[16], encrypted[16], text[5][16];
	struct kuznyechik schedule;

	assert_true(hex_decode("8899aabbccddeeff0011223344556677fedcba98765432100123456789abcdef",
			       64, key) &&
		    hex_decode("1122334455667700ffeeddccbbaa9988", 32, plain) &&
		    hex_decode("7f679d90bebc24305a468d42b9d4edcd", 32, encrypted));
	for (size_t i = 0; i < ARRAY_LENGTH(text); i++)
		memcpy(text[i], plain, sizeof(plain));
	kuznyechik_set_key(&schedule, key);
	kuznyechik_encrypt(&schedule, sizeof(text), (uint8_t *)text, (uint8_t *)text);
	for (size_t i = 0; i < ARRAY_LENGTH(text); i++)
		assert_memory_equal(text[i], encrypted, sizeof(encrypted));
	kuznyechik_decrypt(&schedule, sizeof(text), (uint8_t *)text, (uint8_t *)text);
	for (size_t i = 0; i < ARRAY_LENGTH(text); i++)
		assert_memory_equal(text[i], plain, sizeof(plain));
}

static void compare_with_libgcrypt(const struct block_cipher *block, const struct chain_mode *mode,
				   int library_mode)
{
	enum {
		SECTORS = 17
	};
	static unsigned char plain[SECTORS * SECTOR_BYTES], ours[sizeof(plain)];
	unsigned short seed[3] = {2};
	const size_t key_bytes = gcry_cipher_get_algo_keylen(block->algorithm) * mode->cipher_keys;
	struct secret *key = random_key(key_bytes, seed);
	struct error error;
	char name[64];

	snprintf(name, sizeof(name), "%s-%s-plain64", block->name, mode->name);

	struct sector_cipher *cipher = open_named(name, key, SECTOR_BYTES);
	gcry_cipher_hd_t library = libgcrypt_open_cipher(block->algorithm, library_mode, key->bytes,
							 key_bytes, &error);

	assert_non_null(library);
	fill_random(plain, sizeof(plain), seed);
	sector_cipher_encrypt(cipher, 0, 0, ours, plain, sizeof(plain));
	for (size_t i = 0; i < SECTORS; i++) {
		const unsigned char iv[WIDE_BLOCK_BYTES] = {(unsigned char)i};
		unsigned char theirs[SECTOR_BYTES];

		gcry_cipher_setctr(library, iv, block->block_bytes);
		libgcrypt_run(library, true, iv, block->block_bytes, theirs,
			      plain + i * SECTOR_BYTES, SECTOR_BYTES);
		if (memcmp(ours + i * SECTOR_BYTES, theirs, SECTOR_BYTES) != 0)
			fail_msg("%s with %zu bytes of key differs in sector %zu", name, key_bytes,
				 i);
	}
	sector_cipher_decrypt(cipher, 0, 0, ours, ours, sizeof(ours));
	assert_memory_equal(ours, plain, sizeof(plain));
	gcry_cipher_close(library);
	sector_cipher_free(cipher);
	secret_free(key);
}

static void every_cipher_agrees_with_libgcrypts_own_modes(void **state)
{
	for (const struct block_cipher *block = block_ciphers; block->name; block++) {
		if (block->algorithm == GCRY_CIPHER_NONE)
			continue;
		compare_with_libgcrypt(block, &mode_ctr, GCRY_CIPHER_MODE_CTR);
		compare_with_libgcrypt(block, &mode_ecb, GCRY_CIPHER_MODE_ECB);
		compare_with_libgcrypt(block, &mode_cbc, GCRY_CIPHER_MODE_CBC);
		if (block->block_bytes == WIDE_BLOCK_BYTES)
			compare_with_libgcrypt(block, &mode_xts, GCRY_CIPHER_MODE_XTS);
	}
}

/* The buffers are misaligned and end where their allocations do, for a sanitizer to watch. */
static void compare_with_single_sectors(struct sector_cipher *cipher, size_t sector_bytes,
					size_t sectors)
{
	const uint64_t first = UINT32_MAX - 63;
	const size_t length = sectors * sector_bytes;
	unsigned char *plain_room = malloc(length + 1);
	unsigned char *whole_room = malloc(length + 3);
	unsigned char *plain = plain_room + 1;
	unsigned char *whole = whole_room + 3;
	unsigned char *single = malloc(length);

	fill_random(plain, length, (unsigned short[3]){3});
	memcpy(single, plain, length);
	for (size_t at = 0; at < length; at += sector_bytes)
		sector_cipher_encrypt(cipher, 0, first + at / 512, single + at, single + at,
				      sector_bytes);
	sector_cipher_encrypt(cipher, 0, first, whole, plain, length);
	assert_memory_equal(whole, single, length);
	sector_cipher_decrypt(cipher, 0, first, whole, single, length);
	assert_memory_equal(whole, plain, length);
	sector_cipher_encrypt(cipher, 0, first, whole, whole, length);
	assert_memory_equal(whole, single, length);
	free(plain_room);
	free(whole_room);
	free(single);
}

/* 339 sectors end each kind of batch with part of one. */
static void a_long_run_is_its_sectors_one_by_one(void **state)
{
	static const char *const names[] = {
		"aes-cbc-essiv:sha256", "blowfish-cbc-essiv:md5",
		"blowfish-cbc-benbi",	"aes-ecb",
		"aes-lrw-benbi",	"twofish-xts-plain",
		"aes:2-cbc-plain64",	"xchacha12,aes-adiantum-plain64be"};
	struct secret *key = random_key(32, (unsigned short[3]){4});

	for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
		for (uint32_t sector_bytes = 512; sector_bytes <= 2048; sector_bytes *= 4) {
			struct sector_cipher *cipher = open_named(names[i], key, sector_bytes);

			compare_with_single_sectors(cipher, sector_bytes,
						    sector_bytes == 512 ? 339 : 19);
			sector_cipher_free(cipher);
		}
	}
	secret_free(key);
}

/* ESSIV can give this IV, after which the index wraps to 0, whose mask is zero. */
static void lrw_wraps_at_the_greatest_index(void **state)
{
	unsigned char wrapped[SECTOR_BYTES] = {0}, from_zero[SECTOR_BYTES] = {0};
	struct sector_iv greatest = {UINT64_MAX, UINT64_MAX}, zero = {0};
	struct secret *key = random_key(32, (unsigned short[3]){5});
	struct cipher_suite suite;
	struct error error;
	struct secret *lrw = secret_new(mode_lrw.state_bytes, &error);

	assert_int_equal(cipher_suite_parse(&suite, "aes-lrw-null", key->length, &error), 0);
	assert_int_equal(mode_lrw.open(lrw->bytes, &suite, key->bytes, &error), 0);
	mode_lrw.run(lrw->bytes, CIPHER_ENCRYPT,
		     &(struct sector_run){wrapped, wrapped, &greatest, 1, SECTOR_BYTES});
	mode_lrw.run(lrw->bytes, CIPHER_ENCRYPT,
		     &(struct sector_run){from_zero, from_zero, &zero, 1, SECTOR_BYTES});
	assert_memory_equal(wrapped + WIDE_BLOCK_BYTES, from_zero, SECTOR_BYTES - WIDE_BLOCK_BYTES);
	mode_lrw.close(lrw->bytes);
	secret_free(lrw);
	secret_free(key);
}

static void compare_poly1305(const unsigned char key[32], const unsigned char *text, size_t length)
{
	const struct poly1305_key our_key = poly1305_key_from(key);
	struct poly1305_sum sum = {0};
	unsigned char ours[16];
	gcry_mac_hd_t library;

	for (size_t at = 0; at < length; at += 16)
		poly1305_add(&sum, &our_key, get_le64(text + at), get_le64(text + at + 8));
	put_le64(put_le64(ours, (uint64_t)poly1305_result(&sum)),
		 (uint64_t)(poly1305_result(&sum) >> 64));
	assert_int_equal(gcry_mac_open(&library, GCRY_MAC_POLY1305, 0, NULL), 0);
	assert_int_equal(gcry_mac_setkey(library, key, 32), 0);
	assert_int_equal(gcry_mac_write(library, text, length), 0);
	assert_int_equal(gcry_mac_verify(library, ours, sizeof(ours)), 0);
	gcry_mac_close(library);
}

/* Random data almost never carries through a whole word, or lands between 2^130 - 5 and 2^130. */
static void poly1305_agrees_with_libgcrypt_where_it_carries(void **state)
{
	static const uint64_t words[] = {0, 1, 2, 4, UINT64_MAX, UINT64_MAX - 1, UINT64_MAX - 4};
	unsigned short seed[3] = {6};

	for (size_t round = 0; round < 3000; round++) {
		unsigned char key[32] = {0};
		unsigned char text[64];

		for (size_t at = 0; at < 16; at += 8)
			put_le64(key + at, words[(size_t)nrand48(seed) % ARRAY_LENGTH(words)]);
		for (size_t at = 0; at < sizeof(text); at += 8)
			put_le64(text + at, words[(size_t)nrand48(seed) % ARRAY_LENGTH(words)]);
		compare_poly1305(key, text, 16 * (1 + round % 4));
	}
}

static void chacha20_agrees_with_libgcrypt(void **state)
{
	const struct adiantum_kernel *kernels[] = {&adiantum_portable, adiantum_choose_kernel()};
	unsigned char bytes[32], plain[2 * CHACHA_STRIDE_BYTES], theirs[sizeof(plain)];
	unsigned short seed[3] = {7};
	struct chacha_key key;
	struct error error;

	fill_random(bytes, sizeof(bytes), seed);
	fill_random(plain, sizeof(plain), seed);
	for (size_t i = 0; i < CHACHA_KEY_WORDS; i++)
		key.words[i] = get_le32(bytes + 4 * i);

	gcry_cipher_hd_t library = libgcrypt_open_cipher(
		GCRY_CIPHER_CHACHA20, GCRY_CIPHER_MODE_STREAM, bytes, sizeof(bytes), &error);

	libgcrypt_run(library, true, (unsigned char[8]){1}, 8, theirs, plain, sizeof(plain));
	gcry_cipher_close(library);
	for (size_t i = 0; i < ARRAY_LENGTH(kernels); i++) {
		unsigned char ours[sizeof(plain)];

		kernels[i]->stream(ours, plain, sizeof(plain), &key, 1, 20);
		assert_memory_equal(ours, theirs, sizeof(theirs));
	}
}

/* A kernel that failed its trial would be passed over in silence. */
static void adiantum_takes_the_fastest_kernel(void **state)
{
	const char *expected = "portable";

#ifdef __x86_64__
	if (__builtin_cpu_supports("avx2"))
		expected = "avx2";
#endif
	assert_string_equal(adiantum_choose_kernel()->name, expected);
}

static void the_portable_setting_holds_for_adiantum(void **state)
{
	struct secret *key = random_key(32, (unsigned short[3]){8});
	struct sector_cipher *cipher = open_named("xchacha20,aes-adiantum-plain64", key, 512);

	assert_string_equal(sector_cipher_kernel(cipher), "portable");
	sector_cipher_free(cipher);
	secret_free(key);
}

static int start_libgcrypt(void **state)
{
	struct error error;

	return libgcrypt_start(&error);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ciphers_match_their_standards),
		cmocka_unit_test(kuznyechik_matches_its_standard),
		cmocka_unit_test(every_cipher_agrees_with_libgcrypts_own_modes),
		cmocka_unit_test(a_long_run_is_its_sectors_one_by_one),
		cmocka_unit_test(lrw_wraps_at_the_greatest_index),
		cmocka_unit_test(poly1305_agrees_with_libgcrypt_where_it_carries),
		cmocka_unit_test(chacha20_agrees_with_libgcrypt),
		cmocka_unit_test_setup(adiantum_takes_the_fastest_kernel, use_any_kernel),
		cmocka_unit_test_setup(the_portable_setting_holds_for_adiantum, use_portable_code),
	};

	return cmocka_run_group_tests(tests, start_libgcrypt, NULL);
}
