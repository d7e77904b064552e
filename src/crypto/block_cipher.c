/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Before 1.11, libgcrypt takes one block at a time in ECB and, but for AES, in XTS. It keeps its
 * vector code, which is up to seven times as fast, for the modes that OpenPGP and TLS use. Two of
 * those give the bare cipher once a neighbouring block is XORed away:
 *
 *	CBC decryption	out[i] = decrypt(in[i]) ^ in[i - 1]
 *	CFB decryption	out[i] = encrypt(in[i - 1]) ^ in[i]
 *
 * Those are the modes' definitions, so only the speed depends on libgcrypt's version.
 */
#include "crypto/block_cipher.h"

#include "crypto/kuznyechik.h"
#include "crypto/libgcrypt.h"
#include "crypto/secret.h"
#include "crypto/xor.h"
#include "util/library.h"

#include <assert.h>
#include <nettle/cbc.h>
#include <nettle/twofish.h>
#include <string.h>

#define PADDED_KEY_BYTES 32

#define NETTLE_FUNCTIONS(EACH)                                                                     \
	EACH(nettle_twofish_set_key)                                                               \
	EACH(nettle_twofish_encrypt)                                                               \
	EACH(nettle_twofish_decrypt) EACH(nettle_cbc_encrypt) EACH(nettle_cbc_decrypt)
LIBRARY_DEFINE(nettle, "libnettle.so.8", NETTLE_FUNCTIONS);

/* Linux also has CAST5 with 5 to 10 bytes of key, and then fewer rounds, which libgcrypt lacks. */
const struct block_cipher block_ciphers[] = {
	{"aes", GCRY_CIPHER_AES128, 16, 16, 16, 170, 950},
	{"aes", GCRY_CIPHER_AES192, 16, 24, 24, 185, 1100},
	{"aes", GCRY_CIPHER_AES256, 16, 32, 32, 200, 1300},
	{"serpent", GCRY_CIPHER_SERPENT256, 16, 1, 32, 1500, 10500},
	{"twofish", GCRY_CIPHER_TWOFISH128, 16, 16, 16, 3500, 5000},
	{"twofish", GCRY_CIPHER_NONE, 16, 24, 24, 5500, 5500},
	{"twofish", GCRY_CIPHER_TWOFISH, 16, 32, 32, 3500, 5000},
	{"camellia", GCRY_CIPHER_CAMELLIA128, 16, 16, 16, 850, 6500},
	{"camellia", GCRY_CIPHER_CAMELLIA192, 16, 24, 24, 1100, 8500},
	{"camellia", GCRY_CIPHER_CAMELLIA256, 16, 32, 32, 1100, 8500},
	{"kuznyechik", GCRY_CIPHER_NONE, 16, 32, 32, 5500, 8000},
	{"sm4", GCRY_CIPHER_SM4, 16, 16, 16, 1750, 12000},
	{"seed", GCRY_CIPHER_SEED, 16, 16, 16, 12000, 12000},
#if GCRYPT_VERSION_NUMBER >= 0x010b00
	{"aria", GCRY_CIPHER_ARIA128, 16, 16, 16, 1500, 7000},
	{"aria", GCRY_CIPHER_ARIA192, 16, 24, 24, 1700, 8000},
	{"aria", GCRY_CIPHER_ARIA256, 16, 32, 32, 1900, 9000},
#endif
	{"cast5", GCRY_CIPHER_CAST5, 8, 11, 16, 3200, 8000},
	{"blowfish", GCRY_CIPHER_BLOWFISH, 8, 4, 56, 2700, 7500},
	{"des", GCRY_CIPHER_DES, 8, 8, 8, 12500, 14000},
	{"des3_ede", GCRY_CIPHER_3DES, 8, 24, 24, 14000, 28000},
	{0},
};

const struct block_cipher *block_cipher_find(const char *name, size_t key_bytes)
{
	for (const struct block_cipher *cipher = block_ciphers; cipher->name; cipher++)
		if (!strcmp(cipher->name, name) && key_bytes >= cipher->least_key_bytes &&
		    key_bytes <= cipher->most_key_bytes)
			return cipher;
	return NULL;
}

bool block_cipher_is_aes(const struct block_cipher *cipher)
{
	return !strcmp(cipher->name, "aes");
}

bool block_cipher_is_kuznyechik(const struct block_cipher *cipher)
{
	return !strcmp(cipher->name, "kuznyechik");
}

const char *block_cipher_library(const struct block_cipher *cipher)
{
	if (cipher->algorithm != GCRY_CIPHER_NONE)
		return "libgcrypt";
	return block_cipher_is_kuznyechik(cipher) ? "portable" : "nettle";
}

static void encrypt_twofish(const void *schedule, size_t length, uint8_t *out, const uint8_t *in)
{
	nettle.nettle_twofish_encrypt(schedule, length, out, in);
}

static void decrypt_twofish(const void *schedule, size_t length, uint8_t *out, const uint8_t *in)
{
	nettle.nettle_twofish_decrypt(schedule, length, out, in);
}

static int open_twofish(struct block_key *key, const unsigned char *bytes, size_t key_bytes,
			struct error *error)
{
	if (nettle_load(error) < 0)
		return error_prefix(error, "Twofish with a key of 192 bits");
	key->schedule = secret_new(sizeof(struct twofish_ctx), error);
	if (!key->schedule)
		return -1;
	nettle.nettle_twofish_set_key((void *)key->schedule->bytes, key_bytes, bytes);
	key->encrypt = encrypt_twofish;
	key->decrypt = decrypt_twofish;
	return 0;
}

static int open_kuznyechik(struct block_key *key, const unsigned char *bytes, struct error *error)
{
	key->schedule = secret_new(sizeof(struct kuznyechik), error);
	if (!key->schedule)
		return -1;
	kuznyechik_set_key((void *)key->schedule->bytes, bytes);
	key->encrypt = kuznyechik_encrypt;
	key->decrypt = kuznyechik_decrypt;
	return 0;
}

int block_key_open(struct block_key *key, const struct block_cipher *cipher,
		   const unsigned char *bytes, size_t key_bytes, struct error *error)
{
	unsigned char *padded = key->stage;

	key->cipher = cipher;
	if (block_cipher_is_kuznyechik(cipher))
		return open_kuznyechik(key, bytes, error);
	if (cipher->algorithm == GCRY_CIPHER_NONE)
		return open_twofish(key, bytes, key_bytes, error);
	/*
	 * Serpent's short keys go on with a one bit and zeros, and CAST5's with zeros. libgcrypt
	 * pads the former rightly only after whole words, and the latter not at all.
	 */
	if (cipher->algorithm == GCRY_CIPHER_SERPENT256 || cipher->algorithm == GCRY_CIPHER_CAST5) {
		bytes = memcpy(padded, bytes, key_bytes);
		padded[key_bytes] = cipher->algorithm == GCRY_CIPHER_SERPENT256;
		key_bytes = cipher->most_key_bytes;
	}
	key->cfb = libgcrypt_open_cipher(cipher->algorithm, GCRY_CIPHER_MODE_CFB, bytes, key_bytes,
					 error);
	if (key->cfb)
		key->cbc = libgcrypt_open_cipher(cipher->algorithm, GCRY_CIPHER_MODE_CBC, bytes,
						 key_bytes, error);
	explicit_bzero(padded, PADDED_KEY_BYTES + 1);
	return key->cbc ? 0 : -1;
}

void block_key_close(struct block_key *key)
{
	gcry_cipher_close(key->cfb);
	gcry_cipher_close(key->cbc);
	secret_free(key->schedule);
}

void block_key_run(struct block_key *key, enum cipher_direction direction, void *out,
		   const void *in, const void *masks, size_t length_bytes)
{
	const size_t block_bytes = key->cipher->block_bytes;
	unsigned char *blocks = key->stage + CACHE_LINE_BYTES;
	const unsigned char *neighbours;

	assert(length_bytes <= BLOCK_STAGE_BYTES);
	if (masks)
		xor_two(blocks, in, masks, length_bytes);
	else
		memcpy(blocks, in, length_bytes);

	if (key->schedule) {
		(direction == CIPHER_ENCRYPT ? key->encrypt : key->decrypt)(
			key->schedule->bytes, length_bytes, out, blocks);
		if (masks)
			xor_two(out, out, masks, length_bytes);
		return;
	}
	if (direction == CIPHER_ENCRYPT) {
		neighbours = blocks + block_bytes;
		libgcrypt_run(key->cfb, false, blocks, block_bytes, out, neighbours, length_bytes);
	} else {
		neighbours = blocks - block_bytes;
		libgcrypt_run(key->cbc, false, neighbours, block_bytes, out, blocks, length_bytes);
	}

	if (masks)
		xor_three(out, out, neighbours, masks, length_bytes);
	else
		xor_two(out, out, neighbours, length_bytes);
}

void block_key_chain(struct block_key *key, enum cipher_direction direction, void *iv, void *out,
		     const void *in, size_t length_bytes)
{
	const size_t block_bytes = key->cipher->block_bytes;

	if (!key->schedule)
		libgcrypt_run(key->cbc, direction == CIPHER_ENCRYPT, iv, block_bytes, out, in,
			      length_bytes);
	else if (direction == CIPHER_ENCRYPT)
		nettle.nettle_cbc_encrypt(key->schedule->bytes, key->encrypt, block_bytes, iv,
					  length_bytes, out, in);
	else
		nettle.nettle_cbc_decrypt(key->schedule->bytes, key->decrypt, block_bytes, iv,
					  length_bytes, out, in);
}
