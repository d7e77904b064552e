/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/kdf.h"

#include <argon2.h>
#include <inttypes.h>
#include <strings.h>
#include <sys/mman.h>
#include <time.h>

#include "crypto/block_hash.h"
#include "crypto/libgcrypt.h"
#include "keys/headroom.h"
#include "util/library.h"
#include "util/size.h"

/* For the threads and the page tables of a key derivation. */
#define DERIVATION_MARGIN_BYTES (4 * MIB)
/* cryptsetup makes at most 4 lanes. More of them take turns. */
#define ARGON2_THREADS_MAX 16
#define ARGON2_LANE_MIN_KIB 8
#define ARGON2_CALIBRATED_MIN_KIB (64 * KIB)
/* On a busy machine the times may never settle. */
#define ARGON2_TRIALS_MAX 6
/* PBKDF2's time is in proportion to its iterations, so a trial of this length is enough. */
#define PBKDF2_TRIAL_MS 200

const char *const luks_kdf_names[] = {"pbkdf2", "argon2i", "argon2id"};

bool luks_hash_is_flawed(const char *name)
{
	return strcasecmp(name, "whirlpool_gcryptbug") == 0;
}

int luks_hash_find(const char *name, struct error *error)
{
	int algorithm = luks_hash_is_flawed(name) ? GCRY_MD_WHIRLPOOL : block_hash_algorithm(name);

	if (libgcrypt_start(error) < 0)
		return -1;
	/* A cryptsetup that is built with libgcrypt takes any of its names. */
	if (!algorithm)
		algorithm = gcry_md_map_name(name);
	if (!algorithm || gcry_md_test_algo(algorithm) ||
	    gcry_md_get_algo_dlen(algorithm) < LUKS_DIGEST_MIN_BYTES)
		return error_set(error, ERROR_UNSUPPORTED, "the hash '%s' is not supported", name);
	return algorithm;
}

int luks_kdf_check(const struct luks_kdf *kdf, struct error *error)
{
	if (kdf->iterations == 0)
		return error_set(error, ERROR_DAMAGED, "the key derivation has no iterations");
	if (kdf->type == LUKS_KDF_PBKDF2)
		return luks_hash_find(kdf->hash, error) < 0 ? -1 : 0;
	if (kdf->lanes == 0 || kdf->lanes > ARGON2_MAX_LANES ||
	    kdf->lanes > kdf->memory_kib / ARGON2_LANE_MIN_KIB)
		return error_set(error, ERROR_DAMAGED,
				 "Argon2 cannot have %" PRIu32 " lanes in %" PRIu32 " KiB",
				 kdf->lanes, kdf->memory_kib);
	return 0;
}

int luks_check_memory(uint32_t memory_kib, struct error *error)
{
	uint64_t available_bytes = memory_kib ? headroom_bytes("") : UINT64_MAX;

	if (memory_kib * KIB + DERIVATION_MARGIN_BYTES > available_bytes)
		return error_set(
			error, ERROR_MEMORY,
			"Argon2 needs %s of memory, and only %s is available; free some, or "
			"raise the limit",
			size_format(memory_kib * KIB + DERIVATION_MARGIN_BYTES).text,
			size_format(available_bytes).text);
	return 0;
}

/* Argon2 touches every page, and reads at random: huge pages spare it faults and TLB misses. */
static int map_blocks(uint8_t **memory, size_t length)
{
	void *blocks =
		mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	*memory = NULL;
	if (blocks == MAP_FAILED)
		return ARGON2_MEMORY_ALLOCATION_ERROR;
	madvise(blocks, length, MADV_HUGEPAGE);
	madvise(blocks, length, MADV_DONTDUMP);
	*memory = blocks;
	return ARGON2_OK;
}

/* The library has wiped them. */
static void unmap_blocks(uint8_t *memory, size_t length)
{
	munmap(memory, length);
}

static int derive_argon2(const struct luks_kdf *kdf, const struct secret *input,
			 struct secret *output, bool huge_pages, struct error *error)
{
	argon2_context context = {
		.out = output->bytes,
		.outlen = (uint32_t)output->length,
		.pwd = input->bytes,
		.pwdlen = (uint32_t)input->length,
		.salt = (uint8_t *)kdf->salt,
		.saltlen = sizeof(kdf->salt),
		.t_cost = kdf->iterations,
		.m_cost = kdf->memory_kib,
		.lanes = kdf->lanes,
		.threads = (uint32_t)min_u64(kdf->lanes, ARGON2_THREADS_MAX),
		.version = ARGON2_VERSION_13,
		.allocate_cbk = huge_pages ? map_blocks : NULL,
		.free_cbk = huge_pages ? unmap_blocks : NULL,
	};
	int code;

	if (luks_check_memory(kdf->memory_kib, error) < 0)
		return -1;
	code = argon2_ctx(&context, kdf->type == LUKS_KDF_ARGON2I ? Argon2_i : Argon2_id);
	if (code == ARGON2_MEMORY_ALLOCATION_ERROR || code == ARGON2_THREAD_FAIL)
		return error_set(error, ERROR_MEMORY,
				 "Argon2 needs %s of memory and %" PRIu32 " threads, which could "
				 "not be had; free some, or raise the limit",
				 size_format(kdf->memory_kib * KIB).text, context.threads);
	if (code != ARGON2_OK)
		return error_set(error, ERROR_UNSUPPORTED, "Argon2 failed: %s",
				 argon2_error_message(code));
	return 0;
}

int luks_kdf_derive(const struct luks_kdf *kdf, const struct secret *input, struct secret *output,
		    struct error *error)
{
	gcry_error_t code;
	int algorithm;

	if (kdf->type != LUKS_KDF_PBKDF2)
		return derive_argon2(kdf, input, output, true, error);
	algorithm = luks_hash_find(kdf->hash, error);
	if (algorithm < 0)
		return -1;
	code = gcry_kdf_derive(input->bytes, input->length, GCRY_KDF_PBKDF2, algorithm, kdf->salt,
			       sizeof(kdf->salt), kdf->iterations, output->length, output->bytes);
	return code ? libgcrypt_error(error, code, "PBKDF2 failed") : 0;
}

/*
 * Distributions build cryptsetup with OpenSSL, whose PBKDF2 can take twice as long as libgcrypt's.
 * It is cryptsetup that unlocks a volume at boot, so that is the one to time, where it is
 * installed.
 */
const void *EVP_get_digestbyname(const char *name);
int PKCS5_PBKDF2_HMAC(const char *passphrase, int passphrase_bytes, const unsigned char *salt,
		      int salt_bytes, int iterations, const void *hash, int key_bytes,
		      unsigned char *key);
#define OPENSSL_FUNCTIONS(EACH) EACH(EVP_get_digestbyname) EACH(PKCS5_PBKDF2_HMAC)
LIBRARY_DEFINE(openssl, "libcrypto.so.3", OPENSSL_FUNCTIONS);

static int run_pbkdf2_trial(const struct luks_kdf *kdf, const struct secret *input,
			    struct secret *key, struct error *error)
{
	const void *hash =
		openssl_load(error) == 0 ? openssl.EVP_get_digestbyname(kdf->hash) : NULL;

	if (hash && openssl.PKCS5_PBKDF2_HMAC((const char *)input->bytes, (int)input->length,
					      kdf->salt, sizeof(kdf->salt), (int)kdf->iterations,
					      hash, (int)key->length, key->bytes))
		return 0;
	return luks_kdf_derive(kdf, input, key, error);
}

/*
 * In milliseconds, or -1. As in cryptsetup, PBKDF2 counts CPU time, and Argon2, which has threads,
 * real time. Argon2 runs in ordinary pages here, as it will when cryptsetup unlocks the volume.
 */
static double time_trial(const struct luks_kdf *kdf, struct secret *key, struct error *error)
{
	const bool is_pbkdf2 = kdf->type == LUKS_KDF_PBKDF2;
	const clockid_t clock = is_pbkdf2 ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC;
	const struct secret input = {.bytes = (unsigned char[8]){0}, .length = 8};
	struct timespec start, end;

	clock_gettime(clock, &start);
	if ((is_pbkdf2 ? run_pbkdf2_trial(kdf, &input, key, error)
		       : derive_argon2(kdf, &input, key, false, error)) < 0)
		return -1;
	clock_gettime(clock, &end);
	return (double)(end.tv_sec - start.tv_sec) * 1e3 +
	       (double)(end.tv_nsec - start.tv_nsec) / 1e6;
}

static uint32_t clamp(double value, uint32_t least, uint32_t most)
{
	return value < least ? least : value < most ? (uint32_t)value : most;
}

static int calibrate_pbkdf2(struct luks_kdf *kdf, struct secret *key, uint32_t time_ms,
			    struct error *error)
{
	for (kdf->iterations = 1 << 14;; kdf->iterations *= 2) {
		double ms = time_trial(kdf, key, error);

		if (ms < 0)
			return -1;
		if (ms >= PBKDF2_TRIAL_MS || kdf->iterations > UINT32_MAX / 2) {
			kdf->iterations = clamp(kdf->iterations / ms * time_ms,
						LUKS_PBKDF2_ITERATIONS_MIN, UINT32_MAX);
			return 0;
		}
	}
}

static int calibrate_argon2(struct luks_kdf *kdf, struct secret *key, uint32_t time_ms,
			    struct error *error)
{
	const uint32_t most_kib = kdf->memory_kib;
	const uint32_t least_kib = (uint32_t)min_u64(most_kib, ARGON2_CALIBRATED_MIN_KIB);

	kdf->iterations = LUKS_ARGON2_PASSES_MIN;
	kdf->memory_kib = least_kib;
	for (unsigned trial = 0; trial < ARGON2_TRIALS_MAX; trial++) {
		const struct luks_kdf tried = *kdf;
		double ms = time_trial(kdf, key, error);
		double work_kib = (double)kdf->iterations * kdf->memory_kib * time_ms / ms;

		if (ms < 0)
			return -1;
		if (ms >= 0.95 * time_ms && ms <= 1.1 * time_ms)
			break;
		kdf->memory_kib = clamp(work_kib / LUKS_ARGON2_PASSES_MIN, least_kib, most_kib);
		kdf->iterations =
			clamp(work_kib / kdf->memory_kib, LUKS_ARGON2_PASSES_MIN, UINT32_MAX);
		if (kdf->memory_kib == tried.memory_kib && kdf->iterations == tried.iterations)
			break;
	}
	return 0;
}

int luks_kdf_calibrate(struct luks_kdf *kdf, size_t key_bytes, uint32_t time_ms,
		       struct error *error)
{
	struct secret *key = secret_new(key_bytes, error);
	int status = -1;

	if (key)
		status = kdf->type == LUKS_KDF_PBKDF2 ? calibrate_pbkdf2(kdf, key, time_ms, error)
						      : calibrate_argon2(kdf, key, time_ms, error);
	secret_free(key);
	return status;
}
