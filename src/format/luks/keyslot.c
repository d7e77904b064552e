/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/keyslot.h"

#include <assert.h>
#include <string.h>
#include <unistd.h>

#include "crypto/libgcrypt.h"
#include "crypto/sector_cipher.h"
#include "util/bytes.h"
#include "util/random.h"

/* Whatever the data's sectors are. The IVs count them from the start of the material. */
#define MATERIAL_SECTOR_BYTES 512

size_t luks_material_bytes(size_t key_bytes)
{
	return round_up(key_bytes * LUKS_STRIPES, MATERIAL_SECTOR_BYTES);
}

int luks_digest_matches(const struct luks_digest *digest, const struct secret *key,
			struct key_budget *budget, struct error *error)
{
	struct secret *value = secret_new(digest->value_bytes, error);
	int result = -1;

	if (value && key_budget_spend(budget, luks_digest_steps(digest), error) == 0 &&
	    luks_kdf_derive(NULL, &digest->kdf, key, value, error) == 0)
		result = memcmp(value->bytes, digest->value, digest->value_bytes) == 0;
	secret_free(value);
	return result;
}

/* Each part of a digest's length becomes the hash of its number and itself. */
static void diffuse(gcry_md_hd_t hash, size_t digest_bytes, struct secret *sum)
{
	for (size_t at = 0; at < sum->length; at += digest_bytes) {
		size_t length = min_u64(digest_bytes, sum->length - at);
		uint8_t number[4];

		put_be32(number, (uint32_t)(at / digest_bytes));
		gcry_md_reset(hash);
		gcry_md_write(hash, number, sizeof(number));
		gcry_md_write(hash, sum->bytes + at, length);
		memcpy(sum->bytes + at, gcry_md_read(hash, 0), length);
	}
}

/* A piece at a time, since many systems let a process lock less memory than all the stripes. */
static void sum_stripes(const uint8_t *material, struct sector_cipher *cipher, gcry_md_hd_t hash,
			struct secret *piece, struct secret *sum)
{
	size_t digest_bytes = gcry_md_get_algo_dlen(gcry_md_get_algo(hash));
	size_t total_bytes = sum->length * LUKS_STRIPES;
	size_t filled = 0;

	memset(sum->bytes, 0, sum->length);
	for (size_t at = 0; at < total_bytes; at += piece->length) {
		size_t length = min_u64(piece->length, total_bytes - at);

		sector_cipher_decrypt(cipher, 0, at / MATERIAL_SECTOR_BYTES, piece->bytes,
				      material + at, round_up(length, MATERIAL_SECTOR_BYTES));
		for (size_t i = 0; i < length; i++) {
			if (filled == sum->length) {
				diffuse(hash, digest_bytes, sum);
				filled = 0;
			}
			sum->bytes[filled++] ^= piece->bytes[i];
		}
	}
}

/* Adds up the stripes, diffusing the sum between them. */
static int merge(const struct luks_keyslot *slot, const uint8_t *material,
		 struct sector_cipher *cipher, struct secret *sum, struct error *error)
{
	int algorithm = luks_hash_find(slot->stripe_hash, error);
	struct secret *piece = algorithm < 0 ? NULL : secret_new(4 * KIB, error);
	unsigned flags = luks_hash_is_flawed(slot->stripe_hash) ? GCRY_MD_FLAG_BUGEMU1 : 0;
	gcry_md_hd_t hash;
	gcry_error_t code;

	assert(sum->length == slot->key_bytes);
	if (!piece)
		return -1;
	code = gcry_md_open(&hash, algorithm, flags | libgcrypt_secure(GCRY_MD_FLAG_SECURE));
	if (!code) {
		sum_stripes(material, cipher, hash, piece, sum);
		gcry_md_close(hash);
	}
	secret_free(piece);
	return code ? libgcrypt_error(error, code, slot->stripe_hash) : 0;
}

static struct sector_cipher *open_cipher(const struct luks_keyslot *slot,
					 const struct secret *slot_key, struct error *error)
{
	const struct sector_cipher_spec spec = {.name = slot->cipher,
						.key = slot_key,
						.sector_bytes = MATERIAL_SECTOR_BYTES,
						.contexts = 1};

	return sector_cipher_new(&spec, error);
}

int luks_keyslot_open(const struct luks_keyslot *slot, const struct secret *slot_key,
		      const uint8_t *material, struct secret *key, struct error *error)
{
	struct sector_cipher *cipher = open_cipher(slot, slot_key, error);
	int status = cipher ? merge(slot, material, cipher, key, error) : -1;

	sector_cipher_free(cipher);
	return status;
}

static struct sector_cipher *derive_cipher(struct lamina_scheduler *scheduler,
					   const struct luks_keyslot *slot,
					   const struct secret *passphrase, struct error *error)
{
	struct secret *key = secret_new(slot->cipher_key_bytes, error);
	struct sector_cipher *cipher = NULL;

	if (key && luks_kdf_derive(scheduler, &slot->kdf, passphrase, key, error) == 0)
		cipher = open_cipher(slot, key, error);
	secret_free(key);
	return cipher;
}

/*
 * Random material decrypts to random stripes. The last of them is then changed so that they merge
 * into the key, and only its sectors are ever in the clear.
 */
int luks_keyslot_seal(struct lamina_scheduler *scheduler, const struct luks_keyslot *slot,
		      const struct secret *passphrase, const struct secret *key, uint8_t *material,
		      struct error *error)
{
	const size_t length = luks_material_bytes(slot->key_bytes);
	const size_t last = (LUKS_STRIPES - 1) * slot->key_bytes;
	const size_t sector = last / MATERIAL_SECTOR_BYTES;
	const size_t start = sector * MATERIAL_SECTOR_BYTES;
	struct secret *sum = secret_new(slot->key_bytes, error);
	struct secret *tail = sum ? secret_new(length - start, error) : NULL;
	struct sector_cipher *cipher =
		tail ? derive_cipher(scheduler, slot, passphrase, error) : NULL;
	int status = -1;

	if (cipher && random_fill(material, length, error) == 0)
		status = merge(slot, material, cipher, sum, error);
	if (status == 0) {
		sector_cipher_decrypt(cipher, 0, sector, tail->bytes, material + start,
				      tail->length);
		for (size_t i = 0; i < slot->key_bytes; i++)
			tail->bytes[last - start + i] ^= sum->bytes[i] ^ key->bytes[i];
		sector_cipher_encrypt(cipher, 0, sector, material + start, tail->bytes,
				      tail->length);
	}
	sector_cipher_free(cipher);
	secret_free(tail);
	secret_free(sum);
	return status;
}
