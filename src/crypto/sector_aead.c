/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "crypto/sector_aead.h"

#include <errno.h>
#include <stdio.h>
#include <sys/random.h>

#include "crypto/aegis.h"
#include "crypto/block_cipher.h"
#include "crypto/checksum.h"
#include "crypto/cipher_suite.h"
#include "crypto/gcm.h"
#include "crypto/iv.h"
#include "crypto/libgcrypt.h"
#include "crypto/sector_cipher.h"
#include "util/bytes.h"

#define UNIT_BYTES 512
#define NUMBER_BYTES 8
#define IV_MAX_BYTES 16
#define AEAD_MAC_BYTES 16
/* RFC 4309's nonce is the end of the key, and then the IV. */
#define CCM_SALT_BYTES 3
#define CCM_IV_BYTES 8
/* As much as getrandom always gives in one call. */
#define RANDOM_BYTES 256

/* What a name selects. */
struct construction {
	char mac[48];	 /* For authenc. */
	char cipher[96]; /* For authenc, as sector_cipher.h spells it. */
	bool is_aegis, is_aes_gcm;
	int algorithm, mode;	       /* libgcrypt's, if that does the encrypting. */
	const struct iv_generator *iv; /* NULL if IVs are random. */
	size_t cipher_key_bytes, iv_bytes, mac_bytes, tag_bytes;
	/* For ESSIV. Its key is a hash of both of authenc's, so sector_cipher.h cannot do it. */
	const char *essiv_name;
	const struct iv_hash *essiv_hash;
	int essiv_algorithm;
};

struct sector_aead {
	struct sector_aead_spec spec;
	struct construction is;
	struct checksum *mac;
	struct sector_cipher *cipher;
	struct secret *aegis_key;
	aegis_function *aegis;
	const struct gcm_kernel *gcm;
	struct secret *gcm_key; /* A struct gcm_key. */
	unsigned handle_count;
	struct secret *ccm_salt;
	gcry_cipher_hd_t *essiv_handles; /* They follow the others. */
	gcry_cipher_hd_t handles[];
};

static int refuse(const struct sector_aead_spec *spec, const char *reason, struct error *error)
{
	return error_set(error, ERROR_UNSUPPORTED,
			 "the authenticated cipher %.100s, with a key of %zu bits, is not "
			 "supported: %s",
			 spec->name, 8 * spec->key_bytes, reason);
}

static int choose_authenc(const struct sector_aead_spec *spec, const char *mode, const char *cipher,
			  struct construction *is, struct error *error)
{
	const bool is_xts = strcmp(mode, "xts") == 0;
	struct cipher_suite suite;
	size_t mac_key_bytes;

	is->mac_bytes = checksum_needs_key(is->mac) ? checksum_bytes(is->mac) : 0;
	mac_key_bytes = spec->mac_key_bytes ? spec->mac_key_bytes : is->mac_bytes;
	if (!is->mac_bytes || mac_key_bytes >= spec->key_bytes)
		return refuse(spec, "its MAC is unknown, or the key is too short", error);
	if (!is_xts && strcmp(mode, "cbc") != 0)
		return refuse(spec, "an HMAC goes with XTS or CBC", error);
	is->cipher_key_bytes -= mac_key_bytes;
	/* Outside parentheses, a cipher's name with dashes in it could choose another mode. */
	snprintf(is->cipher, sizeof(is->cipher), "capi:%s(%s)-%s", mode, cipher,
		 is->essiv_name ? is->essiv_name
		 : is->iv	? is->iv->name
				: "plain64");
	if (cipher_suite_parse(&suite, is->cipher, is->cipher_key_bytes, error) < 0)
		return -1;
	if (((!is->iv || is->essiv_name) && !suite.cipher->algorithm) ||
	    (is->essiv_name && !suite.iv_cipher->algorithm))
		return refuse(spec, "at that key size, its cipher takes only plain IVs", error);
	is->iv_bytes = suite.iv_bytes;
	if (is->essiv_name) {
		is->essiv_hash = suite.iv_hash;
		is->essiv_algorithm = suite.iv_cipher->algorithm;
	}
	if (!is->iv || is->essiv_name) {
		is->algorithm = suite.cipher->algorithm;
		is->mode = is_xts ? GCRY_CIPHER_MODE_XTS : GCRY_CIPHER_MODE_CBC;
	}
	return 0;
}

static int choose_ccm(const struct sector_aead_spec *spec, struct construction *is,
		      struct error *error)
{
	const struct block_cipher *block;

	is->cipher_key_bytes -= min_u64(is->cipher_key_bytes, CCM_SALT_BYTES);
	block = block_cipher_find("aes", is->cipher_key_bytes);
	if (!block)
		return refuse(spec, "it takes 152, 216 or 280", error);
	is->algorithm = block->algorithm;
	is->mode = GCRY_CIPHER_MODE_CCM;
	is->iv_bytes = CCM_IV_BYTES;
	return 0;
}

static int choose(const struct sector_aead_spec *spec, const char *name, struct construction *is,
		  struct error *error)
{
	const struct block_cipher *block;
	char hash[32], mode[16], cipher[32];
	int end = 0;

	if (sscanf(name, "capi:authenc(hmac(%31[^)]),%15[^(](%31[^)]))%n", hash, mode, cipher,
		   &end) == 3 &&
	    end && !name[end]) {
		snprintf(is->mac, sizeof(is->mac), "hmac(%s)", hash);
		return choose_authenc(spec, mode, cipher, is, error);
	}
	if (is->essiv_name)
		return refuse(spec, "ESSIV goes only with an HMAC", error);
	if (strcmp(name, "capi:rfc4309(ccm(aes))") == 0)
		return choose_ccm(spec, is, error);
	if (strcmp(name, "capi:aegis128") == 0) {
		is->is_aegis = true;
		is->iv_bytes = AEGIS_BYTES;
		return spec->key_bytes == AEGIS_BYTES ? 0 : refuse(spec, "it takes 128", error);
	}
	if (strcmp(name, "capi:rfc7539(chacha20,poly1305)") == 0) {
		is->algorithm = GCRY_CIPHER_CHACHA20;
		is->mode = GCRY_CIPHER_MODE_POLY1305;
		return spec->key_bytes == 32 ? 0 : refuse(spec, "it takes 256", error);
	}
	if (sscanf(name, "capi:gcm(%31[^)])%n", cipher, &end) != 1 || !end || name[end])
		return refuse(spec, "there are HMAC, GCM, CCM, ChaCha20-Poly1305 and AEGIS-128",
			      error);
	block = block_cipher_find(cipher, spec->key_bytes);
	if (!block || !block->algorithm || block->block_bytes != WIDE_BLOCK_BYTES)
		return refuse(spec, "GCM cannot use that cipher or key size", error);
	is->algorithm = block->algorithm;
	is->mode = GCRY_CIPHER_MODE_GCM;
	is->is_aes_gcm = block_cipher_is_aes(block);
	return 0;
}

static int parse(const struct sector_aead_spec *spec, struct construction *is, struct error *error)
{
	/* The name of ESSIV's hash may have a dash too. */
	const char *essiv = strstr(spec->name, "-essiv:");
	const char *dash = essiv ? essiv : strrchr(spec->name, '-');
	size_t stored_iv_bytes;
	char name[128];

	*is = (struct construction){.cipher_key_bytes = spec->key_bytes,
				    .iv_bytes = GCM_NONCE_BYTES,
				    .mac_bytes = AEAD_MAC_BYTES};
	if (essiv)
		is->essiv_name = essiv + 1;
	for (const struct iv_generator *iv = iv_generators; dash && iv->name; iv++) {
		if (strcmp(iv->name, is->essiv_name ? "plain64" : dash + 1) == 0 &&
		    strncmp(iv->name, "plain", 5) == 0)
			is->iv = iv;
	}
	if (!dash || (!is->iv && strcmp(dash, "-random") != 0))
		return refuse(spec, "its IV must be random, essiv, plain, plain64 or plain64be",
			      error);
	snprintf(name, sizeof(name), "%.*s", (int)(dash - spec->name), spec->name);
	if (choose(spec, name, is, error) < 0)
		return -1;
	stored_iv_bytes = is->iv ? 0 : is->iv_bytes;
	is->tag_bytes = spec->tag_bytes ? spec->tag_bytes : is->mac_bytes + stored_iv_bytes;
	if (is->tag_bytes < stored_iv_bytes + NUMBER_BYTES ||
	    is->tag_bytes > stored_iv_bytes + is->mac_bytes ||
	    (is->mode == GCRY_CIPHER_MODE_CCM && is->tag_bytes % 4))
		return refuse(spec, "the size of the tags does not suit it", error);
	is->mac_bytes = is->tag_bytes - stored_iv_bytes;
	return 0;
}

int sector_aead_check(const struct sector_aead_spec *spec, struct error *error)
{
	struct construction is;

	return parse(spec, &is, error) < 0 ? -1 : (int)is.tag_bytes;
}

/* ChaCha20-Poly1305 takes the same nonce and header as GCM. */
static void run_library(gcry_cipher_hd_t handle, const struct gcm_message *message)
{
	gcry_cipher_setiv(handle, message->header + NUMBER_BYTES, GCM_NONCE_BYTES);
	gcry_cipher_authenticate(handle, message->header, GCM_HEADER_BYTES);
	(message->encrypts ? gcry_cipher_encrypt : gcry_cipher_decrypt)(
		handle, message->out, message->length_bytes, message->in, message->length_bytes);
	gcry_cipher_gettag(handle, message->mac, AEAD_MAC_BYTES);
}

/* A kernel may first meet a CPU, an emulator or a compiler on a user's machine. */
static int try_gcm_kernel(struct sector_aead *aead, const struct secret *key, struct error *error)
{
	const struct gcm_kernel *kernel = gcm_choose_kernel();
	uint8_t text[UNIT_BYTES], results[2][2][UNIT_BYTES + AEAD_MAC_BYTES];

	if (!kernel)
		return 0;
	aead->gcm_key = secret_new(sizeof(struct gcm_key), error);
	if (!aead->gcm_key)
		return -1;
	kernel->expand((void *)aead->gcm_key->bytes, key->bytes, key->length);
	for (size_t i = 0; i < sizeof(text); i++)
		text[i] = (uint8_t)(i % 251 + 1);
	for (size_t i = 0; i < 4; i++) {
		uint8_t *out = results[i / 2][i % 2];
		const struct gcm_message message = {text,	out,   text,
						    UNIT_BYTES, i % 2, out + UNIT_BYTES};

		if (i / 2)
			kernel->run((void *)aead->gcm_key->bytes, &message);
		else
			run_library(aead->handles[0], &message);
	}
	if (memcmp(results[0], results[1], sizeof(results[0])) == 0)
		aead->gcm = kernel;
	/* Two MACs with one nonce would give the hash key away. */
	explicit_bzero(results, sizeof(results));
	return 0;
}

static int set_key(struct sector_aead *aead, const struct secret *key, unsigned contexts,
		   struct error *error)
{
	const struct construction *is = &aead->is;
	const struct secret start = {key->bytes, .length = is->cipher_key_bytes};
	const struct secret end = {key->bytes + start.length, .length = key->length - start.length};

	if (is->is_aegis) {
		aead->aegis = aegis_choose();
		aead->aegis_key = secret_new(AEGIS_BYTES, error);
		if (!aead->aegis_key)
			return -1;
		memcpy(aead->aegis_key->bytes, key->bytes, AEGIS_BYTES);
		return 0;
	}
	if (is->mac[0]) {
		aead->mac = checksum_new(is->mac, &end, error);
		if (!aead->mac)
			return -1;
	}
	if (!is->algorithm) {
		aead->cipher = sector_cipher_new(
			&(struct sector_cipher_spec){is->cipher, &start, aead->spec.sector_bytes,
						     aead->spec.iv_large_sectors, contexts},
			error);
		return aead->cipher ? 0 : -1;
	}
	for (; aead->handle_count < contexts; aead->handle_count++) {
		aead->handles[aead->handle_count] = libgcrypt_open_cipher(
			is->algorithm, is->mode, start.bytes, start.length, error);
		if (!aead->handles[aead->handle_count])
			return -1;
	}
	return is->is_aes_gcm ? try_gcm_kernel(aead, key, error) : 0;
}

/* After set_key, for the constructions that make their IVs from the key. */
static int set_iv_key(struct sector_aead *aead, const struct secret *key, unsigned contexts,
		      struct error *error)
{
	const struct construction *is = &aead->is;
	struct secret *digest;

	if (is->mode == GCRY_CIPHER_MODE_CCM) {
		aead->ccm_salt = secret_new(CCM_SALT_BYTES, error);
		if (!aead->ccm_salt)
			return -1;
		memcpy(aead->ccm_salt->bytes, key->bytes + is->cipher_key_bytes, CCM_SALT_BYTES);
	}
	if (!is->essiv_hash)
		return 0;
	if (gcry_md_test_algo(is->essiv_hash->algorithm))
		return refuse(&aead->spec, "libgcrypt does not allow ESSIV's hash", error);
	digest = secret_new(CHECKSUM_MAX_BYTES, error);
	if (!digest)
		return -1;
	gcry_md_hash_buffer(is->essiv_hash->algorithm, digest->bytes, key->bytes, key->length);
	aead->essiv_handles = aead->handles + contexts;
	for (; aead->handle_count < 2 * contexts; aead->handle_count++) {
		aead->handles[aead->handle_count] =
			libgcrypt_open_cipher(is->essiv_algorithm, GCRY_CIPHER_MODE_ECB,
					      digest->bytes, is->essiv_hash->digest_bytes, error);
		if (!aead->handles[aead->handle_count])
			break;
	}
	secret_free(digest);
	return aead->handle_count < 2 * contexts ? -1 : 0;
}

struct sector_aead *sector_aead_new(const struct sector_aead_spec *spec, const struct secret *key,
				    unsigned contexts, struct error *error)
{
	struct sector_aead *aead =
		calloc(1, sizeof(*aead) + 2 * (size_t)contexts * sizeof(gcry_cipher_hd_t));
	bool is_ready;

	if (!aead) {
		(void)error_no_memory(error);
		return NULL;
	}
	aead->spec = *spec;
	is_ready = parse(spec, &aead->is, error) == 0 && libgcrypt_start(error) == 0 &&
		   set_key(aead, key, contexts, error) == 0 &&
		   set_iv_key(aead, key, contexts, error) == 0;
	secret_wipe_deep_traces();
	if (is_ready)
		return aead;
	sector_aead_free(aead);
	return NULL;
}

void sector_aead_free(struct sector_aead *aead)
{
	if (!aead)
		return;
	for (unsigned i = 0; i < aead->handle_count; i++)
		gcry_cipher_close(aead->handles[i]);
	secret_free(aead->ccm_salt);
	checksum_free(aead->mac);
	sector_cipher_free(aead->cipher);
	secret_free(aead->aegis_key);
	secret_free(aead->gcm_key);
	free(aead);
}

/* Of the header, only the sector's number is authenticated as data. */
static void run_ccm(const struct sector_aead *aead, gcry_cipher_hd_t handle, bool encrypts,
		    const uint8_t *header, uint8_t *out, const uint8_t *in, uint8_t *mac)
{
	const size_t bytes = aead->spec.sector_bytes;
	uint64_t lengths[] = {bytes, NUMBER_BYTES, aead->is.mac_bytes};
	uint8_t nonce[CCM_SALT_BYTES + CCM_IV_BYTES];

	memcpy(mempcpy(nonce, aead->ccm_salt->bytes, CCM_SALT_BYTES), header + NUMBER_BYTES,
	       CCM_IV_BYTES);
	gcry_cipher_setiv(handle, nonce, sizeof(nonce));
	gcry_cipher_ctl(handle, GCRYCTL_SET_CCM_LENGTHS, lengths, sizeof(lengths));
	gcry_cipher_authenticate(handle, header, NUMBER_BYTES);
	(encrypts ? gcry_cipher_encrypt : gcry_cipher_decrypt)(handle, out, bytes, in, bytes);
	gcry_cipher_gettag(handle, mac, aead->is.mac_bytes);
}

/* Gives one sector's whole MAC. Unless aead->cipher does that, it also encrypts or decrypts it. */
static void run_sector(struct sector_aead *aead, unsigned context, bool encrypts, uint64_t sector,
		       const uint8_t *tag, uint8_t *out, const uint8_t *in, uint8_t *mac)
{
	const struct construction *is = &aead->is;
	const size_t bytes = aead->spec.sector_bytes, header_bytes = NUMBER_BYTES + is->iv_bytes;
	uint8_t header[NUMBER_BYTES + IV_MAX_BYTES] = {0};
	uint8_t *iv = put_le64(header, sector);
	struct iv_series series = {.first = sector + aead->spec.iv_offset_sectors,
				   .iv_bytes = (unsigned)is->iv_bytes};

	if (aead->spec.iv_large_sectors)
		series.shift = (unsigned)__builtin_ctzll(bytes / UNIT_BYTES);
	if (is->iv)
		is->iv->fill(iv, 1, series);
	else
		memcpy(iv, tag + is->mac_bytes, is->iv_bytes);
	if (aead->essiv_handles)
		gcry_cipher_encrypt(aead->essiv_handles[context], iv, is->iv_bytes, NULL, 0);

	if (aead->ccm_salt) {
		run_ccm(aead, aead->handles[context], encrypts, header, out, in, mac);
	} else if (aead->aegis) {
		aead->aegis(&(struct aegis_message){aead->aegis_key->bytes, iv, header,
						    header_bytes, out, in, bytes, encrypts, mac});
	} else if (aead->mac) {
		if (!aead->cipher)
			libgcrypt_run(aead->handles[context], encrypts, iv, is->iv_bytes, out, in,
				      bytes);
		checksum_run(aead->mac, header, header_bytes, encrypts ? out : in, bytes, mac);
	} else {
		const struct gcm_message message = {header, out, in, bytes, encrypts, mac};

		if (aead->gcm)
			aead->gcm->run((void *)aead->gcm_key->bytes, &message);
		else
			run_library(aead->handles[context], &message);
	}
}

/* AEGIS's key and state stay in the registers, and spill to the stack. */
static int finish(const struct sector_aead *aead, int status)
{
	if (aead->aegis)
		secret_wipe_traces();
	return status;
}

int sector_aead_seal(struct sector_aead *aead, unsigned context, uint64_t sector, uint8_t *sealed,
		     const uint8_t *plain, size_t length_bytes)
{
	const struct construction *is = &aead->is;
	const size_t bytes = aead->spec.sector_bytes;
	uint8_t *tag = sealed + length_bytes;
	uint8_t mac[CHECKSUM_MAX_BYTES], noise[RANDOM_BYTES];
	size_t noise_bytes = 0;

	if (aead->cipher)
		sector_cipher_encrypt(aead->cipher, context, sector + aead->spec.iv_offset_sectors,
				      sealed, plain, length_bytes);
	for (size_t at = 0; at < length_bytes; at += bytes, tag += is->tag_bytes) {
		if (!is->iv && noise_bytes < is->iv_bytes) {
			noise_bytes =
				min_u64(sizeof(noise), (length_bytes - at) / bytes * is->iv_bytes);
			if (getrandom(noise, noise_bytes, 0) != (ssize_t)noise_bytes)
				return finish(aead, -EIO);
		}
		if (!is->iv) {
			noise_bytes -= is->iv_bytes;
			memcpy(tag + is->mac_bytes, noise + noise_bytes, is->iv_bytes);
		}
		run_sector(aead, context, true, sector + at / UNIT_BYTES, tag, sealed + at,
			   plain + at, mac);
		memcpy(tag, mac, is->mac_bytes);
	}
	return finish(aead, 0);
}

int sector_aead_open(struct sector_aead *aead, unsigned context, uint64_t sector, uint8_t *plain,
		     const uint8_t *sealed, size_t length_bytes)
{
	const uint8_t *tag = sealed + length_bytes;
	uint8_t mac[CHECKSUM_MAX_BYTES];

	for (size_t at = 0; at < length_bytes; at += aead->spec.sector_bytes) {
		run_sector(aead, context, false, sector + at / UNIT_BYTES, tag, plain + at,
			   sealed + at, mac);
		if (!checksums_match(mac, tag, aead->is.mac_bytes)) {
			memset(plain, 0, length_bytes);
			return finish(aead, -EBADMSG);
		}
		tag += aead->is.tag_bytes;
	}
	if (aead->cipher)
		sector_cipher_decrypt(aead->cipher, context, sector + aead->spec.iv_offset_sectors,
				      plain, sealed, length_bytes);
	return finish(aead, 0);
}

uint32_t sector_aead_cost_ns_per_kib(const struct sector_aead *aead)
{
	if (aead->gcm)
		return aead->gcm->cost_ns_per_kib;
	return (aead->cipher ? sector_cipher_cost_ns(aead->cipher, KIB) : 500) +
	       (aead->mac ? checksum_cost_ns_per_kib(aead->mac) : 0);
}
