/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/calibrate.h"

#include <errno.h>
#include <time.h>

#include "crypto/argon2_kernel.h"
#include "format/luks/cryptsetup.h"
#include "util/library.h"

#define ARGON2_CALIBRATED_MIN_KIB (64 * KIB)
/* On a busy machine the times may never settle. */
#define ARGON2_TRIALS_MAX 6
/* PBKDF2's time is in proportion to its iterations, so a trial of this length is enough. */
#define PBKDF2_TRIAL_MS 200

static unsigned char trial_passphrase[16]; /* Long enough for FIPS mode. */

/* Distributions build cryptsetup with OpenSSL, whose PBKDF2 can take twice as long as libgcrypt's.
 */
const void *EVP_get_digestbyname(const char *name);
int PKCS5_PBKDF2_HMAC(const char *passphrase, int passphrase_bytes, const unsigned char *salt,
		      int salt_bytes, int iterations, const void *hash, int key_bytes,
		      unsigned char *key);
#define OPENSSL_FUNCTIONS(EACH) EACH(EVP_get_digestbyname) EACH(PKCS5_PBKDF2_HMAC)
LIBRARY_DEFINE(openssl, "libcrypto.so.3", OPENSSL_FUNCTIONS);

/*
 * Its Argon2 is its own, libargon2's, OpenSSL's or libgcrypt's, with or without vector code. So its
 * library is asked.
 */
struct crypt_pbkdf_type {
	const char *type, *hash;
	uint32_t time_ms, iterations, max_memory_kb, parallel_threads, flags;
};
int crypt_benchmark_pbkdf(struct crypt_device *context, struct crypt_pbkdf_type *pbkdf,
			  const char *passphrase, size_t passphrase_bytes, const char *salt,
			  size_t salt_bytes, size_t key_bytes,
			  int (*progress)(uint32_t time_ms, void *argument), void *argument);
#define CRYPTSETUP_FUNCTIONS(EACH)                                                                 \
	EACH(crypt_init) EACH(crypt_free) EACH(crypt_set_log_callback) EACH(crypt_benchmark_pbkdf)
LIBRARY_DEFINE(cryptsetup, CRYPTSETUP_LIBRARY, CRYPTSETUP_FUNCTIONS);

static int run_pbkdf2_trial(const struct luks_kdf *kdf, struct secret *key, struct error *error)
{
	const void *hash =
		openssl_load(error) == 0 ? openssl.EVP_get_digestbyname(kdf->hash) : NULL;
	const int algorithm = luks_hash_find(kdf->hash, error);
	gcry_error_t code;

	if (algorithm < 0)
		return -1;
	if (hash &&
	    openssl.PKCS5_PBKDF2_HMAC((const char *)trial_passphrase, sizeof(trial_passphrase),
				      kdf->salt, sizeof(kdf->salt), (int)kdf->iterations, hash,
				      (int)key->length, key->bytes))
		return 0;
	code = gcry_kdf_derive(trial_passphrase, sizeof(trial_passphrase), GCRY_KDF_PBKDF2,
			       algorithm, kdf->salt, sizeof(kdf->salt), kdf->iterations,
			       key->length, key->bytes);
	return code ? libgcrypt_error(error, code, "PBKDF2 failed") : 0;
}

/* As cryptsetup usually runs it: with no vector code, in ordinary pages, on a thread for each lane.
 */
static int run_argon2_trial(const struct luks_kdf *kdf, struct secret *key, struct error *error)
{
	const struct secret input = {.bytes = trial_passphrase, .length = sizeof(trial_passphrase)};
	struct lamina_scheduler *scheduler;
	struct derivation job;
	int status = lamina_scheduler_create(
		&(struct lamina_scheduler_options){.workers = kdf->lanes}, &scheduler);

	if (status < 0)
		return error_set_errno(error, errno_of_start(-status),
				       "cannot start the threads that time Argon2");
	status = luks_kdf_plan(&job, kdf, &input, key, error);
	job.argon2.kernel = &argon2_portable;
	job.argon2.avoids_huge_pages = true;
	if (status == 0)
		status = derive(scheduler, &job, error);
	lamina_scheduler_destroy(scheduler);
	return status;
}

/* In milliseconds, or -1. As in cryptsetup, PBKDF2 counts CPU time, and Argon2 real time. */
static double time_trial(const struct luks_kdf *kdf, struct secret *key, struct error *error)
{
	const bool is_pbkdf2 = kdf->type == LUKS_KDF_PBKDF2;
	const clockid_t clock = is_pbkdf2 ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC;
	struct timespec start, end;

	clock_gettime(clock, &start);
	if ((is_pbkdf2 ? run_pbkdf2_trial(kdf, key, error) : run_argon2_trial(kdf, key, error)) < 0)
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

/* Sets Argon2's cost from the product of its passes and its memory. */
static void spend(struct luks_kdf *kdf, double work_kib, uint32_t most_kib)
{
	kdf->memory_kib = clamp(work_kib / LUKS_ARGON2_PASSES_MIN,
				(uint32_t)min_u64(most_kib, ARGON2_CALIBRATED_MIN_KIB), most_kib);
	kdf->iterations = clamp(work_kib / kdf->memory_kib, LUKS_ARGON2_PASSES_MIN, UINT32_MAX);
}

static void drop_message(int level, const char *message, void *argument)
{
}

struct trials {
	unsigned count;
	uint32_t last_ms;
};

/* cryptsetup's first trials only find one that is long enough to time. */
static int stop_if_unsettled(uint32_t time_ms, void *argument)
{
	struct trials *trials = argument;

	trials->last_ms = time_ms;
	return ++trials->count == 2 * ARGON2_TRIALS_MAX;
}

/* Whether cryptsetup's library is there, and has set the cost. */
static bool ask_cryptsetup(struct luks_kdf *kdf, size_t key_bytes, uint32_t time_ms)
{
	struct crypt_pbkdf_type pbkdf = {luks_kdf_names[kdf->type], .time_ms = time_ms,
					 .max_memory_kb = kdf->memory_kib,
					 .parallel_threads = kdf->lanes};
	struct crypt_device *context;
	struct trials trials = {0};
	struct error ignored;
	int status;

	if (derive_check_memory(kdf->memory_kib, &ignored) < 0 || cryptsetup_load(&ignored) < 0 ||
	    cryptsetup.crypt_init(&context, NULL) < 0)
		return false;
	cryptsetup.crypt_set_log_callback(context, drop_message, NULL);
	status = cryptsetup.crypt_benchmark_pbkdf(
		context, &pbkdf, (const char *)trial_passphrase, sizeof(trial_passphrase),
		(const char *)kdf->salt, sizeof(kdf->salt), key_bytes, stop_if_unsettled, &trials);
	cryptsetup.crypt_free(context);
	if (status < 0 && status != -EINTR)
		return false;
	spend(kdf,
	      (double)pbkdf.iterations * pbkdf.max_memory_kb *
		      (status < 0 ? time_ms / (trials.last_ms + 1.0) : 1),
	      kdf->memory_kib);
	return true;
}

static int calibrate_argon2(struct luks_kdf *kdf, struct secret *key, uint32_t time_ms,
			    struct error *error)
{
	const uint32_t most_kib = kdf->memory_kib;

	if (ask_cryptsetup(kdf, key->length, time_ms))
		return 0;
	spend(kdf, 0, most_kib);
	for (unsigned trial = 0; trial < ARGON2_TRIALS_MAX; trial++) {
		const struct luks_kdf tried = *kdf;
		double ms = time_trial(kdf, key, error);
		double work_kib = (double)kdf->iterations * kdf->memory_kib * time_ms / ms;

		if (ms < 0)
			return -1;
		if (ms >= 0.95 * time_ms && ms <= 1.1 * time_ms)
			break;
		spend(kdf, work_kib, most_kib);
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
