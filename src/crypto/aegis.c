/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "crypto/aegis.h"

#include <pthread.h>

#include "crypto/kernel_choice.h"
#include "util/bytes.h"
#include "util/macros.h"

#define STATE_BLOCKS 5
#define ALWAYS_INLINE inline __attribute__((always_inline))

typedef uint8_t aes_block __attribute__((vector_size(AEGIS_BYTES)));
/* One round of AES, up to where the key is added. */
typedef aes_block aes_round(aes_block block);

static uint8_t substitutes[256];

static uint8_t doubled(uint8_t byte)
{
	return (uint8_t)(byte << 1 ^ (byte >> 7) * 0x1b);
}

/* AES's S-box: the inverse in GF(2^8), where 3 generates every element, and an affine map. */
static void make_substitutes(void)
{
	uint8_t powers[255] = {1};

	for (unsigned i = 1; i < 255; i++)
		powers[i] = powers[i - 1] ^ doubled(powers[i - 1]);
	substitutes[0] = 0x63;
	for (unsigned i = 0; i < 255; i++) {
		const unsigned inverse = powers[(255 - i) % 255];
		const unsigned sum =
			inverse ^ inverse << 1 ^ inverse << 2 ^ inverse << 3 ^ inverse << 4;

		substitutes[powers[i]] = (uint8_t)(sum ^ sum >> 8 ^ 0x63);
	}
}

static aes_block portable_round(aes_block block)
{
	aes_block result = {0};

	for (unsigned column = 0; column < 4; column++) {
		uint8_t bytes[4], sum = 0;

		for (unsigned row = 0; row < 4; row++) {
			bytes[row] = substitutes[block[(column + row) % 4 * 4 + row]];
			sum ^= bytes[row];
		}
		for (unsigned row = 0; row < 4; row++)
			result[4 * column + row] =
				bytes[row] ^ sum ^ doubled(bytes[row] ^ bytes[(row + 1) % 4]);
	}
	return result;
}

static ALWAYS_INLINE aes_block load(const uint8_t *bytes, size_t count)
{
	aes_block block = {0};

	memcpy(&block, bytes, count);
	return block;
}

static ALWAYS_INLINE void absorb(aes_block *state, aes_block block, aes_round *mix)
{
	const aes_block last = state[4];

	state[4] ^= mix(state[3]);
	state[3] ^= mix(state[2]);
	state[2] ^= mix(state[1]);
	state[1] ^= mix(state[0]);
	state[0] ^= mix(last) ^ block;
}

static ALWAYS_INLINE void run(const struct aegis_message *message, aes_round *mix)
{
	/* The Fibonacci numbers, modulo 256. */
	const aes_block low = {0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 233, 121, 98};
	const aes_block high = {219, 61, 24, 85, 109, 194, 47, 241,
				32,  17, 49, 66, 115, 181, 40, 221};
	const aes_block key = load(message->key, AEGIS_BYTES), iv = load(message->iv, AEGIS_BYTES);
	aes_block state[STATE_BLOCKS] = {key ^ iv, high, low, key ^ low, key ^ high};
	uint8_t lengths[AEGIS_BYTES];
	aes_block end;

	for (unsigned i = 0; i < 10; i++)
		absorb(state, i % 2 ? key ^ iv : key, mix);
	for (size_t at = 0; at < message->header_bytes; at += AEGIS_BYTES)
		absorb(state,
		       load(message->header + at, min_u64(AEGIS_BYTES, message->header_bytes - at)),
		       mix);
	for (size_t at = 0; at < message->length_bytes; at += AEGIS_BYTES) {
		const aes_block in = load(message->in + at, AEGIS_BYTES);
		const aes_block out = in ^ state[1] ^ state[4] ^ (state[2] & state[3]);

		memcpy(message->out + at, &out, AEGIS_BYTES);
		absorb(state, message->encrypts ? in : out, mix);
	}
	put_le64(put_le64(lengths, 8 * message->header_bytes), 8 * message->length_bytes);
	end = load(lengths, AEGIS_BYTES) ^ state[3];
	for (unsigned i = 0; i < 7; i++)
		absorb(state, end, mix);
	end = state[0] ^ state[1] ^ state[2] ^ state[3] ^ state[4];
	memcpy(message->tag, &end, AEGIS_BYTES);
}

static void run_portable(const struct aegis_message *message)
{
	run(message, portable_round);
}

#ifdef __x86_64__
#include <wmmintrin.h>

__attribute__((target("aes"))) static inline aes_block x86_round(aes_block block)
{
	return (aes_block)_mm_aesenc_si128((__m128i)block, _mm_setzero_si128());
}

__attribute__((target("aes"))) static void run_x86(const struct aegis_message *message)
{
	run(message, x86_round);
}
#endif

aegis_function *aegis_choose(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

#ifdef __x86_64__
	if (__builtin_cpu_supports("aes") && !kernels_portable())
		return run_x86;
#endif
	pthread_once(&once, make_substitutes);
	return run_portable;
}
