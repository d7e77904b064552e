/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A round adds a key, substitutes each byte, and mixes them linearly. The last two steps are one
 * look-up for each byte. Decryption unmixes its keys beforehand, so that its rounds have that form.
 */
#include "crypto/kuznyechik.h"

#include <pthread.h>

#include "crypto/secret.h"
#include "util/macros.h"

#define BLOCK_BYTES 16
#define LAST (KUZNYECHIK_ROUND_KEYS - 1)
/* Blocks that take turns, since each round waits for the one before. */
#define ABREAST 4
#define unrolled_for(...) _Pragma("GCC unroll 16") for (__VA_ARGS__)

typedef uint8_t bytes128 __attribute__((vector_size(BLOCK_BYTES)));

static const uint8_t substitution[256] = {
	252, 238, 221, 17,  207, 110, 49,  22,	251, 196, 250, 218, 35,	 197, 4,   77,	233, 119,
	240, 219, 147, 46,  153, 186, 23,  54,	241, 187, 20,  205, 95,	 193, 249, 24,	101, 90,
	226, 92,  239, 33,  129, 28,  60,  66,	139, 1,	  142, 79,  5,	 132, 2,   174, 227, 106,
	143, 160, 6,   11,  237, 152, 127, 212, 211, 31,  235, 52,  44,	 81,  234, 200, 72,  171,
	242, 42,  104, 162, 253, 58,  206, 204, 181, 112, 14,  86,  8,	 12,  118, 18,	191, 114,
	19,  71,  156, 183, 93,	 135, 21,  161, 150, 41,  16,  123, 154, 199, 243, 145, 120, 111,
	157, 158, 178, 177, 50,	 117, 25,  61,	255, 53,  138, 126, 109, 84,  198, 128, 195, 189,
	13,  87,  223, 245, 36,	 169, 62,  168, 67,  201, 215, 121, 214, 246, 124, 34,	185, 3,
	224, 15,  236, 222, 122, 148, 176, 188, 220, 232, 40,  80,  78,	 51,  10,  74,	167, 151,
	96,  115, 30,  0,   98,	 68,  26,  184, 56,  130, 100, 159, 38,	 65,  173, 69,	70,  146,
	39,  94,  85,  47,  140, 163, 165, 125, 105, 213, 149, 59,  7,	 88,  179, 64,	134, 172,
	29,  247, 48,  55,  107, 228, 136, 217, 231, 137, 225, 27,  131, 73,  76,  63,	248, 254,
	141, 83,  170, 144, 202, 216, 133, 97,	32,  113, 103, 164, 45,	 43,  9,   91,	203, 155,
	37,  208, 190, 229, 108, 82,  89,  166, 116, 210, 230, 244, 180, 192, 209, 102, 175, 194,
	57,  75,  99,  182,
};

/* Constant after make_tables. */
static bits128 forward[BLOCK_BYTES][256], backward[BLOCK_BYTES][256];
static uint8_t inverse_substitution[256];

/* Modulo x^8 + x^7 + x^6 + x + 1. */
static uint8_t multiply(unsigned a, unsigned b)
{
	unsigned product = 0;

	for (; b; b >>= 1, a = a << 1 ^ (a & 0x80 ? 0x1c3 : 0))
		product ^= b & 1 ? a : 0;
	return (uint8_t)product;
}

/* Sixteen steps of a shift register, in either direction. */
static bits128 mix(bits128 block, bool is_inverse)
{
	static const uint8_t factors[BLOCK_BYTES] = {148, 32,  133, 16, 194, 192, 1,   251,
						     1,	  192, 194, 16, 133, 32,  148, 1};
	bytes128 ring = (bytes128)block;

	for (size_t step = 0; step < BLOCK_BYTES; step++) {
		const size_t last = is_inverse ? step : BLOCK_BYTES - 1 - step;

		for (size_t i = 0; i < BLOCK_BYTES - 1; i++)
			ring[last] ^= multiply(ring[(last + 1 + i) % BLOCK_BYTES], factors[i]);
	}
	return (bits128)ring;
}

static void make_tables(void)
{
	for (unsigned byte = 0; byte < 256; byte++)
		inverse_substitution[substitution[byte]] = (uint8_t)byte;
	for (size_t place = 0; place < BLOCK_BYTES; place++) {
		for (unsigned bit = 0; bit < 8; bit++) {
			bytes128 unit = {0};

			unit[place] = (uint8_t)(1U << bit);

			const bits128 mixed = mix((bits128)unit, false);
			const bits128 unmixed = mix((bits128)unit, true);

			for (size_t byte = 0; byte < 256; byte++) {
				if (substitution[byte] >> bit & 1)
					forward[place][byte] ^= mixed;
				if (inverse_substitution[byte] >> bit & 1)
					backward[place][byte] ^= unmixed;
			}
		}
	}
}

static inline bits128 look_up(bits128 (*table)[256], bits128 block)
{
	const uint64_t low = le64toh(block[0]), high = le64toh(block[1]);
	bits128 sum = {0};

	unrolled_for(size_t i = 0; i < 8; i++)
		sum ^= table[i][low >> 8 * i & 0xff] ^ table[8 + i][high >> 8 * i & 0xff];
	return sum;
}

static inline bits128 substitute(const uint8_t *table, bits128 block)
{
	uint8_t bytes[BLOCK_BYTES];

	put_bits128(bytes, block);
	unrolled_for(size_t i = 0; i < BLOCK_BYTES; i++)
		bytes[i] = table[bytes[i]];
	return get_bits128(bytes);
}

static inline bits128 unmix(bits128 block)
{
	return look_up(backward, substitute(substitution, block));
}

void kuznyechik_set_key(struct kuznyechik *schedule, const uint8_t *key)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	bits128 *keys = schedule->encrypting;
	bits128 left = keys[0] = get_bits128(key), right = keys[1] = get_bits128(key + BLOCK_BYTES);

	pthread_once(&once, make_tables);
	for (size_t step = 1; step <= 32; step++) {
		const bits128 constant = forward[BLOCK_BYTES - 1][inverse_substitution[step]];
		const bits128 next = look_up(forward, left ^ constant) ^ right;

		right = left;
		left = next;
		if (step % 8 == 0) {
			keys[step / 4] = left;
			keys[step / 4 + 1] = right;
		}
	}
	for (size_t i = 0; i <= LAST; i++)
		schedule->decrypting[i] = i < LAST ? unmix(keys[LAST - i]) : keys[0];
}

static void run(const struct kuznyechik *schedule, bool decrypts, size_t length_bytes, uint8_t *out,
		const uint8_t *in)
{
	const bits128 *keys = decrypts ? schedule->decrypting : schedule->encrypting;
	bits128 blocks[ABREAST];

	for (size_t at = 0; at < length_bytes; at += sizeof(blocks)) {
		const size_t count = min_u64(ABREAST, (length_bytes - at) / BLOCK_BYTES);

		for (size_t i = 0; i < count; i++) {
			blocks[i] = get_bits128(in + at + i * BLOCK_BYTES);
			blocks[i] = decrypts ? unmix(blocks[i]) : blocks[i];
		}
		for (size_t round = 0; round < LAST; round++) {
			for (size_t i = 0; i < count; i++) {
				blocks[i] ^= keys[round];
				blocks[i] =
					decrypts && round == LAST - 1
						? substitute(inverse_substitution, blocks[i])
						: look_up(decrypts ? backward : forward, blocks[i]);
			}
		}
		for (size_t i = 0; i < count; i++)
			put_bits128(out + at + i * BLOCK_BYTES, blocks[i] ^ keys[LAST]);
	}
	secret_wipe_traces();
}

void kuznyechik_encrypt(const void *schedule, size_t length_bytes, uint8_t *out, const uint8_t *in)
{
	run(schedule, false, length_bytes, out, in);
}

void kuznyechik_decrypt(const void *schedule, size_t length_bytes, uint8_t *out, const uint8_t *in)
{
	run(schedule, true, length_bytes, out, in);
}
