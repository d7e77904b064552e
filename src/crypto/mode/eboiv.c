/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * BitLocker's two kinds of CBC, which Linux counts as the IVs eboiv and elephant. Each sector's IV
 * arrives as its offset in bytes, and is encrypted here. Elephant also mixes the plaintext.
 */
#include "crypto/mode/mode.h"
#include "crypto/xor.h"

#define SECTOR_KEY_BYTES 32
#define MOST_WORDS (BLOCK_STAGE_BYTES / sizeof(uint32_t))
#define REACH 5 /* A diffuser's step uses words up to this far away. */
#define DIFFUSER_NS_PER_KIB 1500

struct eboiv {
	struct block_key data;
	struct block_key tweak; /* This and the rest are Elephant's. */
	unsigned char sector_key[SECTOR_KEY_BYTES];
	/* A sector is a ring. Its ends are repeated on either side, so that no index wraps. */
	uint32_t ring[REACH + MOST_WORDS + REACH];
};

static int eboiv_open(void *state, const struct cipher_suite *suite, const unsigned char *key,
		      struct error *error)
{
	struct eboiv *eboiv = state;
	const size_t bytes = suite->key_bytes / suite->mode->cipher_keys;

	if (block_key_open(&eboiv->data, suite->cipher, key, bytes, error))
		return -1;
	if (suite->mode != &mode_elephant)
		return 0;
	return block_key_open(&eboiv->tweak, suite->cipher, key + bytes, bytes, error);
}

static void eboiv_close(void *state)
{
	struct eboiv *eboiv = state;

	block_key_close(&eboiv->data);
	block_key_close(&eboiv->tweak);
}

static void eboiv_run(void *state, enum cipher_direction direction, const struct sector_run *run)
{
	struct eboiv *eboiv = state;

	block_key_run(&eboiv->data, CIPHER_ENCRYPT, run->ivs, run->ivs, NULL,
		      run->sectors * WIDE_BLOCK_BYTES);
	mode_cbc.run(&eboiv->data, direction, run);
}

static inline uint32_t rotate(uint32_t word, unsigned bits)
{
	return word << bits | word >> (-bits & 31);
}

/*
 * One round. Diffuser A takes from the words behind (side -1), and B from those ahead (side 1).
 * Decryption adds, from the first word on. Encryption undoes that, from the last.
 */
static inline __attribute__((always_inline)) void diffuse(uint32_t *words, ptrdiff_t count,
							  ptrdiff_t side, bool encrypts)
{
	const unsigned turns[2][4] = {{9, 0, 13, 0}, {0, 10, 0, 25}};
	uint32_t *const spare = side < 0 ? words - REACH : words + count;
	const uint32_t *const far_end = side < 0 ? words + count - REACH : words;

	memcpy(spare, far_end, REACH * sizeof(*words));
	for (ptrdiff_t done = 0; done < count; done += 4) {
		/* Where the far end is done first, the last steps need its new values. */
		if (done == 8)
			memcpy(spare, far_end, REACH * sizeof(*words));
#pragma GCC unroll 4
		for (ptrdiff_t step = 0; step < 4; step++) {
			uint32_t *word = words + (encrypts ? count - 1 - done - step : done + step);
			const uint32_t mix = word[2 * side] ^
					     rotate(word[REACH * side],
						    turns[side > 0][encrypts ? 3 - step : step]);

			*word = encrypts ? *word - mix : *word + mix;
		}
	}
}

static void mix_sector(struct eboiv *eboiv, bool encrypts, const unsigned char *offset,
		       unsigned char *out, const unsigned char *in, size_t sector_bytes)
{
	const size_t count = sector_bytes / sizeof(uint32_t);
	unsigned char *key = eboiv->sector_key;
	uint32_t *words = eboiv->ring + REACH;

	memcpy(key, offset, WIDE_BLOCK_BYTES);
	memcpy(key + WIDE_BLOCK_BYTES, offset, WIDE_BLOCK_BYTES);
	key[SECTOR_KEY_BYTES - 1] = 0x80;
	block_key_run(&eboiv->tweak, CIPHER_ENCRYPT, key, key, NULL, SECTOR_KEY_BYTES);
	for (size_t i = 0; i < count; i++)
		words[i] = get_le32(in + 4 * i) ^ (encrypts ? get_le32(key + i % 8 * 4) : 0);
	for (unsigned round = 0; round < 8; round++) {
		if (encrypts && round < 5)
			diffuse(words, (ptrdiff_t)count, -1, true);
		else if (encrypts)
			diffuse(words, (ptrdiff_t)count, 1, true);
		else if (round < 3)
			diffuse(words, (ptrdiff_t)count, 1, false);
		else
			diffuse(words, (ptrdiff_t)count, -1, false);
	}
	for (size_t i = 0; i < count; i++)
		put_le32(out + 4 * i, words[i] ^ (encrypts ? 0 : get_le32(key + i % 8 * 4)));
}

static void elephant_run(void *state, enum cipher_direction direction, const struct sector_run *run)
{
	const bool encrypts = direction == CIPHER_ENCRYPT;
	unsigned char offsets[RUN_MAX_SECTORS][WIDE_BLOCK_BYTES];
	struct sector_run chained = *run;

	memcpy(offsets, run->ivs, run->sectors * WIDE_BLOCK_BYTES);
	if (!encrypts)
		eboiv_run(state, direction, run);
	for (size_t i = 0; i < run->sectors; i++)
		mix_sector(state, encrypts, offsets[i], run->out + i * run->sector_bytes,
			   (encrypts ? run->in : run->out) + i * run->sector_bytes,
			   run->sector_bytes);
	chained.in = run->out;
	if (encrypts)
		eboiv_run(state, direction, &chained);
}

static struct mode_traits eboiv_traits(const void *state)
{
	const struct eboiv *eboiv = state;
	struct mode_traits traits = mode_cbc.traits(&eboiv->data);

	traits.cost_ns_per_kib += eboiv->tweak.cipher ? DIFFUSER_NS_PER_KIB : 0;
	return traits;
}

const struct chain_mode mode_eboiv = {
	.name = "eboiv",
	.cipher_keys = 1,
	.needs_wide_blocks = true,
	.state_bytes = sizeof(struct eboiv),
	.open = eboiv_open,
	.close = eboiv_close,
	.run = eboiv_run,
	.traits = eboiv_traits,
};

const struct chain_mode mode_elephant = {
	.name = "elephant",
	.cipher_keys = 2,
	.needs_wide_blocks = true,
	.state_bytes = sizeof(struct eboiv),
	.open = eboiv_open,
	.close = eboiv_close,
	.run = elephant_run,
	.traits = eboiv_traits,
};
