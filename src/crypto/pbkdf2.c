/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "crypto/pbkdf2.h"

#include <assert.h>
#include <pthread.h>

#include "crypto/kernel_choice.h"
#include "util/bytes.h"

/* 112 bits. libgcrypt refuses a shorter key for HMAC in FIPS mode. */
#define FIPS_KEY_MIN_BYTES 14
#define INNER_PAD 0x36
#define OUTER_PAD 0x5c
#define FAMILY_KERNELS_MAX 4

static const struct {
	int algorithm;
	uint32_t library_cost_ns; /* Rough, for an iteration. */
} families[SHA_FAMILIES] = {
	[SHA_FAMILY_NONE] = {GCRY_MD_NONE, 400},
	[SHA_FAMILY_1] = {GCRY_MD_SHA1, 400},
	[SHA_FAMILY_256] = {GCRY_MD_SHA256, 400},
	[SHA_FAMILY_512] = {GCRY_MD_SHA512, 460},
	[SHA_FAMILY_RIPEMD160] = {GCRY_MD_RMD160, 400},
	[SHA_FAMILY_BLAKE2S] = {GCRY_MD_BLAKE2S_256, 550},
	[SHA_FAMILY_WHIRLPOOL] = {GCRY_MD_WHIRLPOOL, 1400},
	[SHA_FAMILY_STREEBOG] = {GCRY_MD_STRIBOG512, 4200},
};

static size_t word_bytes(enum sha_family family)
{
	return sha_is_wide(family) ? 8 : 4;
}

static size_t chunk_bytes(enum sha_family family)
{
	return family == SHA_FAMILY_512 ? 128 : 64;
}

/* Ends the message that the HMAC has been given, and makes it ready for the next. */
static void add_hmac(struct pbkdf2_chain *chain)
{
	memcpy(chain->last, gcry_md_read(chain->hmac, 0), chain->digest_bytes);
	gcry_md_reset(chain->hmac);
	for (size_t i = 0; i < sizeof(chain->sum); i++)
		chain->sum[i] ^= chain->last[i];
}

int pbkdf2_start(struct pbkdf2_chain *chain, const struct pbkdf2_spec *spec, uint32_t number,
		 struct error *error)
{
	const struct secret *passphrase = spec->passphrase;
	uint8_t suffix[4];
	gcry_error_t code;

	*chain = (struct pbkdf2_chain){.iterations_left = spec->iterations - 1,
				       .digest_bytes = gcry_md_get_algo_dlen(spec->algorithm)};
	assert(spec->iterations && chain->digest_bytes <= sizeof(chain->sum));
	for (enum sha_family family = SHA_FAMILY_1; family < SHA_FAMILIES; family++) {
		if (families[family].algorithm == spec->algorithm)
			chain->family = family;
	}
	/* Not in secure memory, of which libgcrypt would then allocate more for each message. */
	code = gcry_md_open(&chain->hmac, spec->algorithm, GCRY_MD_FLAG_HMAC);
	if (!code)
		code = gcry_md_setkey(chain->hmac, passphrase->bytes, passphrase->length);
	if (gcry_err_code(code) == GPG_ERR_INV_VALUE && gcry_fips_mode_active() &&
	    passphrase->length < FIPS_KEY_MIN_BYTES)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"libgcrypt is in FIPS mode, where PBKDF2 takes no passphrase under %d "
			"bytes; use a longer one, or a machine that is not in FIPS mode",
			FIPS_KEY_MIN_BYTES);
	if (code)
		return libgcrypt_error(error, code, "PBKDF2 failed");
	if (passphrase->length <= chunk_bytes(chain->family))
		memcpy(chain->key, passphrase->bytes, passphrase->length);
	else if (chain->family)
		gcry_md_hash_buffer(spec->algorithm, chain->key, passphrase->bytes,
				    passphrase->length);
	put_be32(suffix, number + 1);
	gcry_md_write(chain->hmac, spec->salt, spec->salt_bytes);
	gcry_md_write(chain->hmac, suffix, sizeof(suffix));
	add_hmac(chain);
	secret_wipe_traces();
	return 0;
}

void pbkdf2_end(struct pbkdf2_chain *chain)
{
	gcry_md_close(chain->hmac);
	chain->hmac = NULL;
}

static void set_word(const struct sha_kernel *kernel, union sha_state *state, size_t at,
		     uint64_t word)
{
	if (sha_is_wide(kernel->family))
		state->wide[at] = word;
	else
		state->narrow[at] = (uint32_t)word;
}

/* The state after the one chunk that each lane's padded key is. */
static void absorb_keys(const struct sha_kernel *kernel, union sha_state *state,
			struct pbkdf2_chain *const *chains, size_t count, uint8_t pad)
{
	uint8_t keys[SHA_LANES_MAX][sizeof(chains[0]->key)] = {0};

	for (size_t l = 0; l < count; l++)
		for (size_t i = 0; i < sizeof(keys[l]); i++)
			keys[l][i] = chains[l]->key[i] ^ pad;
	for (size_t i = 0; i < SHA_STATE_WORDS * (size_t)kernel->lanes; i++)
		set_word(kernel, state, i, sha_initial[kernel->family][i / kernel->lanes]);
	kernel->compress(state, keys[0], sizeof(keys[0]), 1);
}

__attribute__((noinline)) static void run_kernel(const struct sha_kernel *kernel,
						 struct pbkdf2_chain *const *chains, size_t count,
						 uint32_t iterations)
{
	const size_t size = word_bytes(kernel->family), words = chains[0]->digest_bytes / size;
	struct sha_chains lanes = {0};

	absorb_keys(kernel, &lanes.pads[0], chains, count, INNER_PAD);
	absorb_keys(kernel, &lanes.pads[1], chains, count, OUTER_PAD);
	for (size_t l = 0; l < count; l++) {
		for (size_t i = 0; i < words; i++) {
			const uint8_t *word = chains[l]->last + i * size;

			set_word(kernel, &lanes.last, i * kernel->lanes + l,
				 size == 8 ? get_be64(word) : get_be32(word));
		}
	}
	kernel->iterate(&lanes, iterations);
	for (size_t l = 0; l < count; l++) {
		uint8_t sum[PBKDF2_DIGEST_MAX_BYTES] = {0};

		sha_store_digest(kernel, &lanes.last, l, chains[l]->last, words * size);
		sha_store_digest(kernel, &lanes.sum, l, sum, words * size);
		for (size_t i = 0; i < sizeof(sum); i++)
			chains[l]->sum[i] ^= sum[i];
	}
}

void pbkdf2_iterate(const struct sha_kernel *kernel, struct pbkdf2_chain *const *chains,
		    size_t count, uint32_t iterations)
{
	assert(count && count <= (kernel ? kernel->lanes : 1));
	if (kernel)
		run_kernel(kernel, chains, count, iterations);
	for (uint32_t i = 0; !kernel && i < iterations; i++) {
		gcry_md_write(chains[0]->hmac, chains[0]->last, chains[0]->digest_bytes);
		add_hmac(chains[0]);
	}
	for (size_t l = 0; l < count; l++)
		chains[l]->iterations_left -= iterations;
	secret_wipe_traces();
}

/* A kernel may first meet a CPU, an emulator or a compiler on a user's machine. */
static bool agrees_with_library(const struct sha_kernel *kernel)
{
	const struct pbkdf2_spec spec = {
		families[kernel->family].algorithm, 3,
		&(struct secret){.bytes = (unsigned char[32]){1}, .length = 32},
		(const uint8_t[16]){2}, 16};
	struct pbkdf2_chain expected, actual[SHA_LANES_MAX], *chains[SHA_LANES_MAX];
	struct error error;
	bool agrees = pbkdf2_start(&expected, &spec, 0, &error) == 0;

	for (size_t l = 0; l < SHA_LANES_MAX; l++) {
		actual[l] = expected;
		chains[l] = &actual[l];
	}
	if (agrees) {
		pbkdf2_iterate(kernel, chains, kernel->lanes, 2);
		pbkdf2_iterate(NULL, &(struct pbkdf2_chain *){&expected}, 1, 2);
	}
	for (size_t l = 0; agrees && l < kernel->lanes; l++)
		agrees = memcmp(actual[l].sum, expected.sum, sizeof(expected.sum)) == 0;
	pbkdf2_end(&expected);
	return agrees;
}

/* Any thread. Tries the family's kernels on first use. NULL ends the list. */
static const struct sha_kernel *const *usable_kernels(enum sha_family family)
{
	static const struct sha_kernel *const *const lists[] = {sha_kernels, pbkdf2_only_kernels};
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static const struct sha_kernel *usable[SHA_FAMILIES][FAMILY_KERNELS_MAX + 1];
	static bool is_tried[SHA_FAMILIES];
	size_t count = 0;

	pthread_mutex_lock(&lock);
	for (size_t i = 0; !is_tried[family] && i < ARRAY_LENGTH(lists); i++) {
		for (const struct sha_kernel *const *kernel = lists[i]; *kernel; kernel++) {
			if ((*kernel)->family == family && count < FAMILY_KERNELS_MAX &&
			    (*kernel)->runs_here() && agrees_with_library(*kernel))
				usable[family][count++] = *kernel;
		}
	}
	is_tried[family] = true;
	pthread_mutex_unlock(&lock);
	return usable[family];
}

uint32_t pbkdf2_cost_ns(enum sha_family family, const struct sha_kernel *kernel)
{
	if (!kernel)
		return families[family].library_cost_ns;
	return (uint32_t)(2 * chunk_bytes(family) * kernel->lanes * kernel->cost_ns_per_kib / KIB);
}

/*
 * The time until the last chain ends, plus the time until the first does: more lanes make each
 * chain slower, and the first keyslot is the likeliest.
 */
static uint64_t delay_ns(enum sha_family family, const struct sha_kernel *kernel, size_t chains,
			 unsigned cpus)
{
	const uint64_t at_once = (uint64_t)cpus * (kernel ? kernel->lanes : 1);

	return ((chains + at_once - 1) / at_once + 1) * pbkdf2_cost_ns(family, kernel);
}

const struct sha_kernel *pbkdf2_choose_kernel(enum sha_family family, size_t chains, unsigned cpus)
{
	const struct sha_kernel *best = NULL;

	if (kernels_portable())
		return NULL;
	for (const struct sha_kernel *const *kernel = usable_kernels(family); *kernel; kernel++) {
		if (delay_ns(family, *kernel, chains, cpus) < delay_ns(family, best, chains, cpus))
			best = *kernel;
	}
	return best;
}
