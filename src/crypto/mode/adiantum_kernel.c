/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The portable kernel, whose vectors the compiler turns into SSE2, NEON or plain arithmetic. */
#include "crypto/mode/adiantum_kernel.h"

#include "crypto/kernel_choice.h"
#include "crypto/xor.h"

typedef uint32_t words __attribute__((vector_size(16)));

#define VECTOR_CODE

static inline words rotate(words x, unsigned bits)
{
	return x << bits | x >> (32 - bits);
}

#include "crypto/mode/chacha_vector.h"

static void derive(struct chacha_key *subkeys, const struct chacha_key *key,
		   const unsigned char *nonces, unsigned rounds)
{
	for (size_t i = 0; i < HCHACHA_STRIDE; i += LANES)
		chacha_derive(subkeys + i, key, nonces + i * HCHACHA_NONCE_BYTES, rounds);
}

static void stream(unsigned char *out, const unsigned char *in, size_t length_bytes,
		   const struct chacha_key *key, uint32_t nonce, unsigned rounds)
{
	words numbers = {0, 1, 2, 3};

	for (size_t done = 0; done < length_bytes; done += LANES * 64, numbers += (uint32_t)LANES) {
		words x[16];

		chacha_blocks(x, key, numbers, nonce, rounds);
#pragma GCC unroll 4
		for (size_t i = 0; i < 16; i += 4) {
#pragma GCC unroll 4
			for (size_t lane = 0; lane < LANES; lane++) {
				const size_t at = done + 64 * lane + 4 * i;
				const words row = {htole32(x[i][lane]), htole32(x[i + 1][lane]),
						   htole32(x[i + 2][lane]),
						   htole32(x[i + 3][lane])};

				put_bits128(out + at, get_bits128(in + at) ^ (bits128)row);
			}
		}
	}
}

static void nh(uint64_t sums[NH_PASSES], const uint32_t *key, const unsigned char *message,
	       size_t length_bytes)
{
	uint64_t totals[NH_PASSES] = {0};

	for (size_t done = 0; done < length_bytes; done += NH_UNIT_BYTES, key += 4) {
		const uint32_t m[4] = {get_le32(message + done), get_le32(message + done + 8),
				       get_le32(message + done + 4), get_le32(message + done + 12)};

#pragma GCC unroll 4
		for (size_t pass = 0; pass < NH_PASSES; pass++) {
			const uint32_t *k = key + 4 * pass;

			totals[pass] += (uint64_t)(m[0] + k[0]) * (m[1] + k[1]) +
					(uint64_t)(m[2] + k[2]) * (m[3] + k[3]);
		}
	}
	memcpy(sums, totals, sizeof(totals));
}

const struct adiantum_kernel adiantum_portable = {
	.name = "portable",
	.hash_ns_per_kib = 600,
	.round_ns_per_kib = 45,
	.derive = derive,
	.stream = stream,
	.nh = nh,
};

#ifdef __x86_64__
struct adiantum_trial {
	struct chacha_key subkeys[HCHACHA_STRIDE];
	uint32_t text[3 * CHACHA_STRIDE_BYTES / 4];
	uint64_t sums[NH_PASSES];
};

static void run_trial(const struct adiantum_kernel *kernel, struct adiantum_trial *trial)
{
	static const struct chacha_key key = {{1, 2, 3, 4, 5, 6, 7, 8}};
	unsigned char *text = (unsigned char *)trial->text;

	memset(trial, 0, sizeof(*trial));
	kernel->stream(text, text, sizeof(trial->text), &key, 1, 12);
	kernel->derive(trial->subkeys, &key, text, 20);
	kernel->nh(trial->sums, trial->text + 1, text, NH_MESSAGE_BYTES - NH_UNIT_BYTES);
}

/* A kernel may first meet a CPU, an emulator or a compiler on a user's machine. */
static bool agrees(const struct adiantum_kernel *kernel)
{
	struct adiantum_trial expected, actual;

	run_trial(&adiantum_portable, &expected);
	run_trial(kernel, &actual);
	return memcmp(&expected, &actual, sizeof(actual)) == 0;
}
#endif

const struct adiantum_kernel *adiantum_choose_kernel(void)
{
#ifdef __x86_64__
	if (!kernels_portable() && __builtin_cpu_supports("avx2") && agrees(&adiantum_avx2))
		return &adiantum_avx2;
#endif
	return &adiantum_portable;
}
