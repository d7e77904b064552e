/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What each cipher name means to Linux's dm-crypt, and which names are refused. */
#include "support.h"

#include "crypto/checksum.h"
#include "crypto/libgcrypt.h"
#include "crypto/sector_aead.h"
#include "util/hex.h"

#include <stdio.h>
#include <string.h>

#define TEXT_BYTES 16384
#define ANSWER_BYTES 8

/*
 * The start of the SHA-256 of what dm-crypt in Linux 6.12 stored for 16 KiB whose byte i is
 * i % 251. Most IV offsets are 16 short of where the IV or the sector number wraps. The keys that
 * are spelt out are weak ones, which libgcrypt would refuse, and one with equal halves.
 */
static const struct linux_answer {
	const char *name;
	size_t key_bytes;
	uint32_t sector_bytes;
	bool iv_large_sectors;
	uint64_t iv_offset;
	const char *digest;
	const char *key; /* If NULL, its byte i is i % 251. */
} linux_answers[] = {
	{"aes-xts-plain64", 32, 512, false, 0x0, "12f56e738eb30100", NULL},
	{"aes-xts-plain64", 48, 1024, false, 0xfffffff0, "8c4a9fcd70def9d8", NULL},
	{"aes-xts-plain64", 64, 512, false, 0xfffffffffffffff0, "d4f042e84675778b", NULL},
	{"aes-xts-plain64", 64, 4096, false, 0xfffffff0, "494b7fc76632470e", NULL},
	{"aes-xts-plain64", 64, 2048, true, 0xfffffff0, "b9ce815d322c1d2e", NULL},
	{"aes-xts-plain64", 64, 4096, true, 0xfffffffffffffff0, "b78c33780a21685c", NULL},
	{"aes-xts-plain64:sha256", 64, 512, false, 0x0, "8a6936cece955720", NULL},
	{"aes-xts-plain", 64, 512, false, 0xfffffff0, "89aeadbe587cdfaa", NULL},
	{"aes-xts-plain", 64, 4096, true, 0x7fffffff0, "297b1f51ce948293", NULL},
	{"aes-xts-essiv:sha256", 64, 512, false, 0xfffffff0, "4cf9949142a7c7a4", NULL},
	{"aes-cbc-plain", 32, 512, false, 0xfffffff0, "14db45a2c32c50e9", NULL},
	{"aes-cbc-plain64", 24, 4096, false, 0xfffffff0, "9de7c3ffb6e5fab7", NULL},
	{"aes-cbc-essiv:sha256", 16, 512, false, 0xfffffff0, "b179200f78037c11", NULL},
	{"aes-cbc-essiv:sha256", 32, 4096, true, 0xfffffff0, "01bf3db5de754640", NULL},
	{"aes-cbc-essiv:sha3-256", 32, 512, false, 0x8, "a85cff052008c8bb", NULL},
	{"aes-cbc-essiv:blake2b-256", 32, 512, false, 0x8, "8312f3c958590492", NULL},
	{"aes-cbc-essiv:streebog256", 32, 512, false, 0x8, "943f319da69c9f4b", NULL},
	{"aes-cbc-essiv:md5", 32, 512, false, 0x8, "304bf7e9be6c0184", NULL},
	{"aes-cbc-essiv:md4", 32, 512, false, 0x8, "71ad0f797843fcc5", NULL},
	{"serpent-xts-plain64", 64, 512, false, 0xfffffff0, "a8076ef3f366527f", NULL},
	{"serpent-xts-plain64", 48, 4096, false, 0xfffffff0, "9617d47c3adc61d7", NULL},
	{"serpent-xts-plain", 32, 1024, true, 0xfffffff0, "98e3f386c93feb02", NULL},
	{"serpent-cbc-essiv:sha1", 13, 512, false, 0x8, "62807b40431b86f3", NULL},
	{"serpent-cbc-essiv:rmd160", 31, 512, false, 0x8, "5d3606fcd5d3d086", NULL},
	{"serpent-cbc-essiv:sha224", 1, 512, false, 0x8, "34bca7bef0abb3ef", NULL},
	{"serpent-cbc-essiv:sha3-224", 20, 512, false, 0x8, "4c00bd6d30962d9d", NULL},
	{"serpent-cbc-essiv:blake2b-160", 32, 2048, false, 0x8, "d80e4010bf10caf4", NULL},
	{"twofish-xts-plain64be", 64, 512, false, 0xfffffffffffffff0, "2dc9c2439623c274", NULL},
	{"twofish-xts-essiv:wp256", 32, 512, false, 0x8, "77e7465879f9d5bd", NULL},
	{"twofish-cbc-null", 32, 512, false, 0x8, "46882085fa06222e", NULL},
	{"camellia-xts-benbi", 48, 512, false, 0xfffffff0, "91d756cb722bf9a8", NULL},
	{"camellia-cbc-plain64", 16, 512, false, 0xfffffff0, "46469851d7b4df75", NULL},
	{"camellia-lrw-plain64", 48, 512, false, 0xfffffff0, "c17257ef9ee2b63e", NULL},
	{"cast5-cbc-plain64be", 16, 512, false, 0xfffffff0, "b21cd857defdea17", NULL},
	{"cast5-cbc-essiv:md5", 11, 512, false, 0x8, "760f163b4716a396", NULL},
	{"blowfish-cbc-benbi", 4, 512, false, 0xfffffff0, "7182ad4d7d0adbf6", NULL},
	{"blowfish-cbc-essiv:sha384", 56, 4096, false, 0x8, "826ec0efe2100a52", NULL},
	{"blowfish-cbc-essiv:sha3-384", 16, 512, false, 0x8, "389bfafea96247e6", NULL},
	{"blowfish-cbc-essiv:wp384", 16, 512, false, 0x8, "6fc33ae3c5f3562a", NULL},
	{"blowfish-cbc-essiv:blake2b-384", 16, 512, false, 0x8, "8e0e9c1e7d9fe773", NULL},
	{"des-cbc-plain", 8, 512, false, 0xfffffff0, "091ed7f129fe499d", NULL},
	{"des3_ede-cbc-plain64", 24, 512, false, 0xfffffff0, "031361bd7b2997ea", NULL},
	{"des3_ede-ecb", 24, 512, false, 0x0, "9c6f3eafcffd07ed", NULL},
	{"aes-ecb", 32, 512, false, 0x8, "e7d8e13558939cb3", NULL},
	{"aes-lrw-benbi", 32, 512, false, 0xfffffffffffffff0, "40eaa4e1e3733ea9", NULL},
	{"aes-lrw-benbi", 48, 4096, true, 0xfffffff0, "35071578b3af548a", NULL},
	{"aes-lrw-benbi", 40, 4096, false, 0xfffffff0, "bc8f2d9af3de7102", NULL},
	{"aes-lrw-plain64be", 48, 512, false, 0xfffffffffffffff0, "acc771bf11113e94", NULL},
	{"aes-lrw-essiv:sha256", 48, 512, false, 0x8, "a1e744ec3ad60b47", NULL},
	{"serpent-lrw-plain", 48, 512, false, 0xfffffff0, "edd7bae548ecc8e1", NULL},
	{"aes-xts-plain64be", 64, 4096, true, 0xfffffff0, "670877b48f1024f7", NULL},
	{"aes-xts-null", 32, 512, false, 0x8, "0d830be18c084c42", NULL},
	{"xchacha12,aes-adiantum-plain64", 32, 512, false, 0xfffffff0, "78448c02bb01e6fe", NULL},
	{"xchacha12,aes-adiantum-plain64", 32, 4096, true, 0xfffffff0, "163df0dc0f75ad78", NULL},
	{"xchacha20,aes-adiantum-plain64", 32, 4096, false, 0xfffffffffffffff0, "8f4890a3ba293c92",
	 NULL},
	{"xchacha20,aes-adiantum-plain64be", 32, 1024, false, 0xfffffff0, "8e62648a1cd3b5c6", NULL},
	{"xchacha12,serpent-adiantum-benbi", 32, 2048, false, 0xfffffff0, "fa4a04a8f127b37a", NULL},
	{"aes:64-cbc-plain64", 2048, 512, false, 0xfffffff0, "4f8e57ea2e427b68", NULL},
	{"aes:4-xts-essiv:sha256", 128, 512, false, 0x3, "9b459343d331a6a1", NULL},
	{"twofish:16-cbc-plain", 256, 2048, true, 0x4, "6e518e60a2b47415", NULL},
	{"aes:2-xts-plain64", 65, 512, false, 0x1, "aa63ae19031addd7", NULL},
	{"des-cbc-plain", 8, 512, false, 0x0, "b1e14094d3d2310d", "\1\1\1\1\1\1\1\1"},
	{"des3_ede-cbc-plain", 24, 512, false, 0x0, "b1e14094d3d2310d",
	 "\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1"},
	{"blowfish-cbc-plain", 16, 512, false, 0x0, "7b932b8a38eeb9e7", "weak000000010361"},
	{"serpent-xts-plain64", 32, 512, false, 0x0, "8405f1d129bc8464",
	 "same halves, 128same halves, 128"},
	{"capi:essiv(xts(aes),sha256)-benbi", 64, 512, false, 0xfffffff0, "54c0517a07b02e03", NULL},
};

static void assert_digest(const unsigned char *text, const struct linux_answer *answer)
{
	unsigned char digest[32];
	struct hex hex;

	gcry_md_hash_buffer(GCRY_MD_SHA256, digest, text, TEXT_BYTES);
	hex = hex_encode(digest, ANSWER_BYTES);
	if (strcmp(hex.text, answer->digest) != 0)
		fail_msg("%s gave %s, not %s", answer->name, hex.text, answer->digest);
}

/* The key is freed at once, and the second context does half of the work. */
static void check_answer(const struct linux_answer *answer)
{
	static unsigned char plain[TEXT_BYTES];
	static unsigned char text[TEXT_BYTES];
	const size_t half = TEXT_BYTES / 2;
	struct error error;
	struct secret *key = secret_new(answer->key_bytes, &error);

	assert_non_null(key);
	for (size_t i = 0; i < key->length; i++)
		key->bytes[i] =
			answer->key ? (unsigned char)answer->key[i] : (unsigned char)(i % 251);
	for (size_t i = 0; i < TEXT_BYTES; i++)
		plain[i] = (unsigned char)(i % 251);

	const struct sector_cipher_spec spec = {answer->name, key, answer->sector_bytes,
						answer->iv_large_sectors, 2};
	struct sector_cipher *cipher = sector_cipher_new(&spec, &error);

	secret_free(key);
	if (!cipher)
		fail_msg("%s", error.message);
	sector_cipher_encrypt(cipher, 0, answer->iv_offset, text, plain, half);
	sector_cipher_encrypt(cipher, 1, answer->iv_offset + half / 512, text + half, plain + half,
			      half);
	assert_digest(text, answer);
	sector_cipher_decrypt(cipher, 1, answer->iv_offset, text, text, TEXT_BYTES);
	assert_memory_equal(text, plain, TEXT_BYTES);
	sector_cipher_free(cipher);
}

static void stores_what_linux_stores(void **state)
{
	for (size_t i = 0; i < ARRAY_LENGTH(linux_answers); i++)
		check_answer(&linux_answers[i]);
}

static void portable_code_stores_what_linux_stores(void **state)
{
	stores_what_linux_stores(state);
}

static void odd_spellings_mean_what_they_mean_to_linux(void **state)
{
	static const struct {
		const char *digest;
		const char *names[6];
	} groups[] = {
		{"d4257a2c8d676362",
		 {"aes-cbc-plain", "aes", "aes-plain", "aes:1", "aes:1-cbc-plain:"}},
		{"e7d8e13558939cb3",
		 {"aes-ecb-", "aes-ecb-nonesuch", "aes-ecb-lmk", "capi:ecb(aes)",
		  "capi:ecb(aes)-plain64"}},
		{"9c1235b5bef9083d",
		 {"aes-xts-plain64", "capi:xts(aes)-plain64", "capi:xts(ecb(aes-generic))-plain64",
		  "capi:xts-aes-aesni-plain64"}},
		{"48c044f1a75ec6ea",
		 {"aes-cbc-essiv:sha256", "capi:cbc(aes)-essiv:sha256",
		  "capi:essiv(cbc(aes),sha256)-plain64"}},
		{"a85cff052008c8bb",
		 {"capi:cbc(aes)-essiv:sha3-256", "capi:essiv(cbc(aes),sha3-256)-plain64"}},
		{"f02cac9e06c6e7c5",
		 {"xchacha12,aes-adiantum-plain64", "capi:adiantum(xchacha12,aes)-plain64",
		  "capi:adiantum(xchacha12-generic,aes-generic,nhpoly1305-generic)-plain64"}},
	};

	for (size_t i = 0; i < ARRAY_LENGTH(groups); i++)
		for (const char *const *name = groups[i].names; *name; name++)
			check_answer(&(struct linux_answer){*name, 32, 512, false, 8,
							    groups[i].digest, NULL});
}

static void unsupported_ciphers_are_refused_by_name(void **state)
{
	static const struct {
		const char *name;
		size_t key_bytes;
		const char *words;
	} cases[] = {
		{"cipher_null-ecb", 32, "null cipher is refused"},
		{"capi:ecb(cipher_null)-plain64", 0, "null cipher is refused"},
		{"rot13-xts-plain64", 64, "'rot13'"},
		{"aes-gcm-random", 32, "'gcm'"},
		{"aes-cbc-lmk", 32, "'lmk'"},
		{"aes-xts-plain64x", 64, "'plain64x'"},
		{"aes-cbc-essiv", 32, "needs a hash"},
		{"aes-cbc-essiv:sha1", 32, "'sha1'"},
		{"aes-xts-plain64", 16, "128 bits is not supported; it takes 256 or 384 or 512"},
		{"aes-xts-plain64", 65, "520 bits"},
		{"aes-cbc-plain", 64, "it takes 128 or 192 or 256"},
		{"aes-xts", 64, "needs an IV generator"},
		{"", 64, "block cipher ''"},
		{"null", 32, "null cipher is refused"},
		{"cast6-xts-plain64", 64, "'cast6'"},
#if GCRYPT_VERSION_NUMBER < 0x010b00
		{"aria-xts-plain64", 64, "libgcrypt 1.11"},
#endif
		{"AES-cbc-plain", 32, "'AES'"},
		{"aes-plain64", 32, "mode 'plain64'"},
		{"aes-ofb-plain64", 32, "'ofb'"},
		{"aes:64-cbc-lmk", 1040, "'lmk'"},
		{"aes-cbc-tcw", 64, "'tcw'"},
		{"aes-xts-eboiv", 32, "'eboiv'"},
		{"serpent-cbc-elephant", 64, "'elephant'"},
		{"aes-xts-random", 64, "'random'"},
		{"aes-ecb-essiv:sha256", 32, "essiv is not supported with ecb"},
		{"aes:3-cbc-plain", 48, "key count '3'"},
		{"aes:128-cbc-plain", 2048, "up to 64"},
		{"aes:-cbc-plain", 32, "key count ''"},
		{"aes:2x-cbc-plain", 32, "key count '2x'"},
		{"aes:2-cbc-plain", 16, "it takes 256 or 384 or 512 bits"},
		{"aes-lrw-benbi", 16, "it takes 256 or 320 or 384 bits"},
		{"twofish-xts-plain64", 40, "it takes 256 or 384 or 512 bits"},
		{"serpent-xts-plain64", 33, "a multiple of 16 from 16 to 512 bits"},
		{"serpent-cbc-plain", 0, "a key of 0 bits"},
		{"cast5-cbc-plain", 10, "from 88 to 128 bits"},
		{"blowfish-cbc-plain", 57, "from 32 to 448 bits"},
		{"des-xts-plain", 16, "xts is not supported with des"},
		{"blowfish-lrw-benbi", 32, "lrw is not supported with blowfish"},
		{"aes-adiantum-plain64", 32, "xchacha12,aes"},
		{"xchacha8,aes-adiantum-plain64", 32, "'xchacha8'"},
		{"xchacha12,sm4-adiantum-plain64", 32, "not supported with sm4"},
		{"xchacha12,blowfish-adiantum-plain64", 32, "not supported with blowfish"},
		{"xchacha12,aes,ghash-adiantum-plain64", 32, "'ghash'"},
		{"xchacha12,aes-adiantum-plain64", 64, "it takes 256 bits"},
		{"xchacha12,aes-adiantum-essiv:sha256", 32, "not supported with adiantum"},
		{"xts(aes)-plain64", 64, "prefix capi:"},
		{"capi:", 32, "capi:MODE(CIPHER)-IV"},
		{"capi:xts(aes-plain64", 32, "capi:MODE(CIPHER)-IV"},
		{"capi:cbc(aes)", 32, "needs an IV generator"},
		{"capi:ecb(aes)-lmk", 1024, "'lmk'"},
		{"kuznyechik-cbc-plain64", 32, "except with xts"},
		{"xchacha12,kuznyechik-adiantum-plain64", 32, "except with xts"},
		{"kuznyechik-xts-plain64", 64, "Linux lacks"},
		{"capi:xts(paes)-plain64", 64, "'paes'"},
		{"capi:gcm(aes)-random", 32, "'gcm'"},
		{"capi:authenc(hmac(sha256),xts(aes))-plain64", 96, "'authenc'"},
		{"capi:essiv(cbc(aes))-plain64", 32, "needs a hash"},
		{"capi:essiv(cbc(aes),md5)-essiv:md5", 32, "essiv within essiv"},
	};

	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
		struct error error;

		assert_int_equal(sector_cipher_check(cases[i].name, cases[i].key_bytes, &error),
				 -1);
		assert_int_equal(error.kind, ERROR_UNSUPPORTED);
		if (!strstr(error.message, cases[i].name) || !strstr(error.message, cases[i].words))
			fail_msg("no \"%s\" in: %s", cases[i].words, error.message);
	}
}

/* Cut short, this one would pass for a supported name. */
static void a_long_name_is_refused(void **state)
{
	char name[2000];
	struct error error;

	snprintf(name, sizeof(name), "aes-xts-plain64:%01900d", 0);
	assert_int_equal(sector_cipher_check(name, 64, &error), -1);
	assert_non_null(strstr(error.message, "too long"));
}

static int check_authenc(const char *rest, struct error *error)
{
	char name[128];

	snprintf(name, sizeof(name), "capi:authenc(hmac(sha256),%s", rest);
	return sector_aead_check(&(struct sector_aead_spec){name, .key_bytes = 64}, error);
}

/* Some of those modes have longer IVs than a tag has room for, and some have none. */
static void the_cipher_within_authenc_cannot_choose_another_mode(void **state)
{
	static const char *const refused[] = {
		"xts(xchacha12,aes-adiantum-plain:))-plain64be",
		"xts(aes-xts-plain64:))-essiv:sha256",
		"cbc(aes-cbc-elephant:))-plain64",
		"xts(aes-ecb))-random",
		"cbc(aes:2))-plain64",
		"xts(aes))-essiv:a)-plain64:b",
		"ecb(aes))-plain64",
	};
	struct error error;

	for (size_t i = 0; i < ARRAY_LENGTH(refused); i++) {
		assert_int_equal(check_authenc(refused[i], &error), -1);
		assert_int_equal(error.kind, ERROR_UNSUPPORTED);
	}
	assert_int_equal(check_authenc("xts(aes-generic))-random", &error), 48);
	assert_int_equal(check_authenc("cbc(aes))-essiv:sha3-256", &error), 32);
}

static void shake_is_no_checksum_in_any_spelling(void **state)
{
	assert_int_equal(checksum_bytes("SHA256"), 32);
	assert_int_equal(checksum_bytes("shake128"), 0);
	assert_int_equal(checksum_bytes("SHAKE-256"), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(stores_what_linux_stores, use_any_kernel),
		cmocka_unit_test_setup(portable_code_stores_what_linux_stores, use_portable_code),
		cmocka_unit_test(odd_spellings_mean_what_they_mean_to_linux),
		cmocka_unit_test(unsupported_ciphers_are_refused_by_name),
		cmocka_unit_test(a_long_name_is_refused),
		cmocka_unit_test(the_cipher_within_authenc_cannot_choose_another_mode),
		cmocka_unit_test(shake_is_no_checksum_in_any_spelling),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
