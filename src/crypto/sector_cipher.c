/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "crypto/sector_cipher.h"

#include "crypto/iv.h"
#include "crypto/kernel_choice.h"
#include "crypto/libgcrypt.h"
#include "crypto/mode/mode.h"
#include "crypto/xts.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#define IV_UNIT_BYTES 512
#define MAX_SECTOR_BYTES 4096
/* Enough for two whole vectors of IVs and part of a third, at the greatest width. */
#define TRIAL_SECTORS (2 * XTS_IV_PADDING + 1)

_Static_assert(RUN_MAX_SECTORS % XTS_IV_PADDING == 0, "a run has room for its padding");
_Static_assert(RUN_MAX_SECTORS * sizeof(struct sector_iv) <= BLOCK_STAGE_BYTES,
	       "a run's IVs are encrypted in one call");
_Static_assert(MAX_SECTOR_BYTES <= BLOCK_STAGE_BYTES, "the modes stage whole sectors");

/* libgcrypt's handles change as they work, so each thread has its own, for each key. */
struct context_key {
	/* The mode's state. With a kernel, only context 0 has it, for the trial. */
	struct secret *mode;
	struct secret *essiv; /* A struct block_key, or NULL. */
};

/* Constant once made. */
struct sector_cipher {
	struct cipher_suite suite;
	const struct xts_kernel *kernel; /* NULL if the mode does the work. */
	struct secret *kernel_key;	 /* A struct xts_key. */
	uint32_t sector_bytes;
	unsigned iv_shift;
	unsigned context_count;
	size_t run_sectors;	   /* The most that go to the mode at once. */
	struct context_key keys[]; /* Those of context 0, then of context 1, and so on. */
};

static void run_kernel(const struct sector_cipher *cipher, enum cipher_direction direction,
		       const struct sector_run *run)
{
	const struct xts_key *key = (const void *)cipher->kernel_key->bytes;

	(direction == CIPHER_ENCRYPT ? cipher->kernel->encrypt : cipher->kernel->decrypt)(key, run);
}

static void transform(const struct sector_cipher *cipher, enum cipher_direction direction,
		      unsigned context, uint64_t iv_sector, void *out, const void *in,
		      size_t length_bytes)
{
	assert(context < cipher->context_count);
	assert((length_bytes & (cipher->sector_bytes - 1)) == 0);

	const struct cipher_suite *suite = &cipher->suite;
	const struct context_key *keys = &cipher->keys[(size_t)context * suite->key_count];
	struct iv_series series = {.first = iv_sector,
				   .step = cipher->sector_bytes / IV_UNIT_BYTES,
				   .shift = cipher->iv_shift,
				   .iv_bytes = suite->iv_bytes,
				   .block_bytes =
					   suite->mode->is_stream ? 1 : suite->cipher->block_bytes};
	_Alignas(CACHE_LINE_BYTES) struct sector_iv ivs[RUN_MAX_SECTORS];
	struct sector_run run = {
		.out = out, .in = in, .ivs = ivs, .sector_bytes = cipher->sector_bytes};

	for (size_t left = length_bytes / run.sector_bytes; left; left -= run.sectors) {
		run.sectors = min_u64(left, cipher->run_sectors);

		/* Linux picks the key by units of 512 bytes, even with iv_large_sectors. */
		const struct context_key *key = &keys[series.first & (suite->key_count - 1)];
		const size_t padded_bytes = round_up(run.sectors, XTS_IV_PADDING) * suite->iv_bytes;

		memset(ivs, 0, padded_bytes);
		if (suite->iv)
			suite->iv->fill((unsigned char *)ivs, run.sectors, series);
		if (key->essiv)
			block_key_run((void *)key->essiv->bytes, CIPHER_ENCRYPT, ivs, ivs, NULL,
				      run.sectors * suite->iv_bytes);
		if (cipher->kernel)
			run_kernel(cipher, direction, &run);
		else
			suite->mode->run(key->mode->bytes, direction, &run);
		explicit_bzero(ivs, padded_bytes);
		series.first += run.sectors * series.step;
		run.out += run.sectors * run.sector_bytes;
		run.in += run.sectors * run.sector_bytes;
	}
}

void sector_cipher_encrypt(struct sector_cipher *cipher, unsigned context, uint64_t iv_sector,
			   void *out, const void *in, size_t length_bytes)
{
	transform(cipher, CIPHER_ENCRYPT, context, iv_sector, out, in, length_bytes);
}

void sector_cipher_decrypt(struct sector_cipher *cipher, unsigned context, uint64_t iv_sector,
			   void *out, const void *in, size_t length_bytes)
{
	transform(cipher, CIPHER_DECRYPT, context, iv_sector, out, in, length_bytes);
}

static size_t context_key_count(const struct sector_cipher *cipher)
{
	return (size_t)cipher->context_count * cipher->suite.key_count;
}

static const unsigned char *part_of(const struct secret *key, const struct cipher_suite *suite,
				    size_t index)
{
	return key->bytes + index % suite->key_count * suite->key_bytes;
}

static int open_modes(struct sector_cipher *cipher, size_t count, const struct secret *key,
		      struct error *error)
{
	const struct cipher_suite *suite = &cipher->suite;

	for (size_t i = 0; i < count; i++) {
		struct secret **state = &cipher->keys[i].mode;

		if (*state)
			continue;
		*state = secret_new(suite->mode->state_bytes, error);
		if (!*state ||
		    suite->mode->open((*state)->bytes, suite, part_of(key, suite, i), error))
			return -1;
	}
	return 0;
}

static int open_essiv(struct context_key *context_key, const struct cipher_suite *suite,
		      const unsigned char *key, struct error *error)
{
	gcry_md_hd_t hash;
	gcry_error_t code;
	int result;

	context_key->essiv = secret_new(sizeof(struct block_key), error);
	if (!context_key->essiv)
		return -1;
	code = gcry_md_open(&hash, suite->iv_hash->algorithm,
			    libgcrypt_secure(GCRY_MD_FLAG_SECURE));
	if (code)
		return libgcrypt_error(error, code, "libgcrypt cannot set up the hash for essiv");
	gcry_md_write(hash, key, suite->key_bytes);
	result = block_key_open((void *)context_key->essiv->bytes, suite->iv_cipher,
				gcry_md_read(hash, 0), suite->iv_hash->digest_bytes, error);
	gcry_md_close(hash);
	return result;
}

/*
 * Sets the kernel if it encrypts as libgcrypt does, and decrypts that back. A kernel may first meet
 * a CPU, an emulator or a compiler on a user's machine, and a wrong one would destroy data.
 */
static int try_kernel(struct sector_cipher *cipher, const struct xts_kernel *kernel,
		      const struct secret *key, struct error *error)
{
	const size_t length = (size_t)TRIAL_SECTORS * cipher->sector_bytes;
	const uint64_t iv_sector = UINT32_MAX - 7;
	unsigned char *plain = malloc(3 * length);

	if (!plain)
		return error_no_memory(error);

	unsigned char *expected = plain + length;
	unsigned char *actual = expected + length;

	for (size_t i = 0; i < length; i++)
		plain[i] = (unsigned char)(i % 251);
	sector_cipher_encrypt(cipher, 0, iv_sector, expected, plain, length);
	cipher->kernel = kernel;
	kernel->expand((void *)cipher->kernel_key->bytes, key->bytes, cipher->suite.key_bytes);
	sector_cipher_encrypt(cipher, 0, iv_sector, actual, plain, length);

	bool encrypts = memcmp(actual, expected, length) == 0;

	sector_cipher_decrypt(cipher, 0, iv_sector, actual, actual, length);
	if (!encrypts || memcmp(actual, plain, length) != 0)
		cipher->kernel = NULL;
	/* No ciphertext of a known text is left for a core dump. */
	explicit_bzero(plain, 3 * length);
	free(plain);
	return 0;
}

static int choose_kernel(struct sector_cipher *cipher, const struct xts_kernel *const *kernels,
			 const struct secret *key, struct error *error)
{
	const struct cipher_suite *suite = &cipher->suite;

	if (!block_cipher_is_aes(suite->cipher) || suite->mode != &mode_xts || suite->key_count > 1)
		return 0;
	cipher->kernel_key = secret_new(sizeof(struct xts_key), error);
	if (!cipher->kernel_key || open_modes(cipher, 1, key, error))
		return -1;
	for (; *kernels && !cipher->kernel; kernels++)
		if ((*kernels)->runs_here() && try_kernel(cipher, *kernels, key, error))
			return -1;
	return 0;
}

static int set_key(struct sector_cipher *cipher, const struct xts_kernel *const *kernels,
		   const struct secret *key, struct error *error)
{
	const struct cipher_suite *suite = &cipher->suite;

	for (size_t i = 0; suite->iv_hash && i < context_key_count(cipher); i++)
		if (open_essiv(&cipher->keys[i], suite, part_of(key, suite, i), error))
			return -1;
	if (*kernels && choose_kernel(cipher, kernels, key, error))
		return -1;
	return cipher->kernel ? 0 : open_modes(cipher, context_key_count(cipher), key, error);
}

static size_t run_sectors(const struct cipher_suite *suite)
{
	if (suite->key_count > 1)
		return 1;
	return RUN_MAX_SECTORS * sizeof(struct sector_iv) /
	       max_u64(suite->iv_bytes, sizeof(struct sector_iv));
}

int sector_cipher_check(const char *name, size_t key_bytes, struct error *error)
{
	struct cipher_suite suite;

	return cipher_suite_parse(&suite, name, key_bytes, error);
}

static int check_limits(const struct sector_cipher_spec *spec, struct error *error)
{
	uint32_t bytes = spec->sector_bytes;

	if (bytes < IV_UNIT_BYTES || bytes > MAX_SECTOR_BYTES || !is_power_of_2(bytes))
		return error_set(error, ERROR_UNSUPPORTED,
				 "a sector of %u bytes is not supported; dm-crypt's are 512, 1024, "
				 "2048 or 4096",
				 bytes);
	if (spec->contexts < 1 || spec->contexts > SECTOR_CIPHER_MAX_CONTEXTS)
		return error_set(error, ERROR_USAGE, "a cipher serves 1 to %d threads, not %u",
				 SECTOR_CIPHER_MAX_CONTEXTS, spec->contexts);
	return 0;
}

struct sector_cipher *sector_cipher_new_among(const struct sector_cipher_spec *spec,
					      const struct xts_kernel *const *kernels,
					      struct error *error)
{
	struct cipher_suite suite;

	if (cipher_suite_parse_line(&suite, spec->name, spec->key->length, error) ||
	    check_limits(spec, error) || libgcrypt_start(error))
		return NULL;

	struct sector_cipher *cipher =
		calloc(1, sizeof(*cipher) + (size_t)spec->contexts * suite.key_count *
						    sizeof(struct context_key));

	if (!cipher) {
		(void)error_no_memory(error);
		return NULL;
	}
	cipher->suite = suite;
	cipher->sector_bytes = spec->sector_bytes;
	if (spec->iv_large_sectors)
		cipher->iv_shift = (unsigned)__builtin_ctz(spec->sector_bytes / IV_UNIT_BYTES);
	cipher->context_count = spec->contexts;
	cipher->run_sectors = run_sectors(&suite);

	int failed = set_key(cipher, kernels, spec->key, error);

	/* libgcrypt leaves parts of a key in registers, and of Blowfish's far down the stack. */
	secret_wipe_deep_traces();
	if (failed) {
		sector_cipher_free(cipher);
		return NULL;
	}
	return cipher;
}

struct sector_cipher *sector_cipher_new(const struct sector_cipher_spec *spec, struct error *error)
{
	static const struct xts_kernel *const no_kernels[] = {NULL};

	return sector_cipher_new_among(spec, kernels_portable() ? no_kernels : xts_kernels, error);
}

void sector_cipher_free(struct sector_cipher *cipher)
{
	if (!cipher)
		return;
	for (size_t i = 0; i < context_key_count(cipher); i++) {
		const struct context_key *key = &cipher->keys[i];

		if (key->mode)
			cipher->suite.mode->close(key->mode->bytes);
		if (key->essiv)
			block_key_close((void *)key->essiv->bytes);
		secret_free(key->mode);
		secret_free(key->essiv);
	}
	secret_free(cipher->kernel_key);
	free(cipher);
}

static struct mode_traits traits(const struct sector_cipher *cipher)
{
	if (cipher->kernel)
		return (struct mode_traits){cipher->kernel->name, cipher->kernel->cost_ns_per_kib};
	return cipher->suite.mode->traits(cipher->keys[0].mode->bytes);
}

uint32_t sector_cipher_cost_ns(const struct sector_cipher *cipher, size_t length_bytes)
{
	return (uint32_t)min_u64(length_bytes * traits(cipher).cost_ns_per_kib / KIB, UINT32_MAX);
}

const char *sector_cipher_kernel(const struct sector_cipher *cipher)
{
	return traits(cipher).kernel;
}
