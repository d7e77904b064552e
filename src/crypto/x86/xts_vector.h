/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * AES-XTS on vectors of any width. Defines xts_encrypt and xts_decrypt in the including file, which
 * first includes one vector_N.h and defines VECTOR_CODE and vector_wipe_registers.
 *
 * AES takes several cycles a round but starts up to two rounds a cycle, so the work goes in groups
 * of eight vectors, round by round. While one group is in the AES units, the other units work out
 * the next group's tweaks, even across the end of a sector. The IVs of all sectors are encrypted
 * first, side by side, so no sector waits for its own.
 *
 * Block j of a sector has the tweak seed * x^j in GF(2^128), where the seed is the encrypted IV.
 * Vector operations work on each 128-bit block, or on each 64-bit half of one, separately.
 */
#pragma once

#include "crypto/xts.h"

#define INLINE VECTOR_CODE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

#define VECTOR_BLOCKS (sizeof(vector) / AES_BLOCK_BYTES)
#define GROUP_VECTORS 8
#define GROUP_BYTES (GROUP_VECTORS * sizeof(vector))
/* Tweaks this many vectors apart differ by x^8, a shift of one byte. */
#define BYTE_VECTORS (8 / VECTOR_BLOCKS)
/* About as far as the kernel gets while a line arrives from memory or another core. */
#define PREFETCH_BYTES 1024

_Static_assert(512 % GROUP_BYTES == 0, "a sector is whole groups");
_Static_assert(XTS_IV_PADDING % VECTOR_BLOCKS == 0, "IVs are padded to whole vectors");

/* Bits that leave the top come back multiplied by x^128 = x^7 + x^2 + x + 1. */
#define REDUCTION vector_repeat_half(0x87)

/* tweaks * x^(8 * bytes). A macro, because the shifts take constants. */
#define TIMES_BYTES(tweaks, bytes)                                                                 \
	(vector_bytes_left(tweaks, bytes) ^                                                        \
	 vector_carryless_multiply(vector_bytes_right(tweaks, AES_BLOCK_BYTES - (bytes)),          \
				   REDUCTION, 0x00))

/*
 * Makes the compiler forget what a pointer points at. Otherwise it keeps round keys in registers
 * from group to group, runs out of them, and spills keys to the stack.
 */
#define FORGET(pointer) __asm__ volatile("" : "+r"(pointer))

/* tweaks * x^power, where both halves of a block hold its power, which is at most 8. */
INLINE vector times_bits(vector tweaks, vector powers)
{
	vector carries = vector_bits_right(tweaks, vector_repeat_half(64) - powers);

	return vector_bits_left(tweaks, powers) ^ vector_bytes_left(carries, 8) ^
	       vector_carryless_multiply(carries, REDUCTION, 0x01);
}

/*
 * Vector `index` of a sector's first group. `tweaks` holds the ones before it. Working each out
 * from the seed would take more constants than there are registers.
 */
INLINE vector first_tweaks(const struct sector_iv *seed, const vector *tweaks, size_t index)
{
	if (index == 0)
		return times_bits(vector_repeat_block(seed), vector_block_numbers());
	if (index < BYTE_VECTORS)
		return times_bits(tweaks[index - 1], vector_repeat_half(VECTOR_BLOCKS));
	return TIMES_BYTES(tweaks[index - BYTE_VECTORS], 1);
}

/* Turns one vector of IVs into seeds. */
INLINE void encrypt_ivs(const struct xts_key *key, struct sector_iv *ivs)
{
	FORGET(key);

	vector state = vector_load(ivs) ^ vector_repeat_block(key->tweak.round_keys[0]);

	UNROLLED
	for (unsigned round = 1; round < 10; round++)
		state = vector_aes_encrypt(state,
					   vector_repeat_block(key->tweak.round_keys[round]));
	for (unsigned round = 10; round < key->rounds; round++)
		state = vector_aes_encrypt(state,
					   vector_repeat_block(key->tweak.round_keys[round]));
	vector_store(ivs, vector_aes_encrypt_last(
				  state, vector_repeat_block(key->tweak.round_keys[key->rounds])));
}

INLINE void run_round(vector *state, const unsigned char *round_key, bool decrypt)
{
	vector key = vector_repeat_block(round_key);

	UNROLLED
	for (size_t i = 0; i < GROUP_VECTORS; i++)
		state[i] = decrypt ? vector_aes_decrypt(state[i], key)
				   : vector_aes_encrypt(state[i], key);
}

/* Where a kernel has got to. It stays in registers. */
struct xts_cursor {
	const struct aes_schedule *schedule;
	unsigned rounds;
	unsigned char *out;
	const unsigned char *in;
	const unsigned char *last_group; /* Of the input. What follows may be another core's. */
	vector *tweaks;			 /* This group's. */
	vector *next_tweaks;
};

/* One group. The next starts a sector with `next_seed` if ends_sector, a constant, is set. */
INLINE void run_group(struct xts_cursor *at, bool ends_sector, const struct sector_iv *next_seed,
		      bool decrypt)
{
	FORGET(at->schedule);

	const unsigned char(*keys)[AES_BLOCK_BYTES] = at->schedule->round_keys;
	const unsigned char *ahead =
		at->in + min_u64(PREFETCH_BYTES, (size_t)(at->last_group - at->in));
	vector *tweaks = at->tweaks;
	vector *next = at->next_tweaks;
	vector state[GROUP_VECTORS];
	vector key = vector_repeat_block(keys[0]);

	UNROLLED
	for (size_t i = 0; i < GROUP_VECTORS; i++)
		state[i] = vector_load(at->in + i * sizeof(vector)) ^ tweaks[i] ^ key;
	FORGET(tweaks);
	UNROLLED
	for (size_t i = 0; i < GROUP_VECTORS; i++) {
		run_round(state, keys[1 + i], decrypt);
		/* Holding all of them in registers would push AES state out to the stack. */
		if (ends_sector && i == BYTE_VECTORS)
			FORGET(next);
		if (ends_sector)
			next[i] = first_tweaks(next_seed, next, i);
		else
			next[i] = TIMES_BYTES(tweaks[i], VECTOR_BLOCKS);
		if (i < GROUP_BYTES / CACHE_LINE_BYTES)
			__builtin_prefetch(ahead + i * CACHE_LINE_BYTES);
	}
	run_round(state, keys[9], decrypt);
	if (at->rounds > 10) {
		run_round(state, keys[10], decrypt);
		run_round(state, keys[11], decrypt);
	}
	if (at->rounds > 12) {
		run_round(state, keys[12], decrypt);
		run_round(state, keys[13], decrypt);
	}
	/* The last round ends by adding its key, so the tweak joins that, off the critical path. */
	FORGET(tweaks);
	key = vector_repeat_block(keys[at->rounds]);
	UNROLLED
	for (size_t i = 0; i < GROUP_VECTORS; i++)
		vector_store(at->out + i * sizeof(vector),
			     decrypt ? vector_aes_decrypt_last(state[i], key ^ tweaks[i])
				     : vector_aes_encrypt_last(state[i], key ^ tweaks[i]));
	at->in += GROUP_BYTES;
	at->out += GROUP_BYTES;
	at->tweaks = next;
	at->next_tweaks = tweaks;
}

/* A call to explicit_bzero costs a few percent of a 4 KiB run. */
INLINE void wipe_tweaks(volatile vector *tweaks)
{
	UNROLLED
	for (size_t i = 0; i < GROUP_VECTORS; i++)
		tweaks[i] = vector_repeat_half(0);
}

INLINE void run_sectors(const struct xts_key *key, const struct sector_run *run, bool decrypt)
{
	struct sector_iv *const ivs = run->ivs;
	const size_t sectors = run->sectors;
	const size_t groups = run->sector_bytes / GROUP_BYTES;
	const size_t length_bytes = sectors * run->sector_bytes;
	vector tweaks[2][GROUP_VECTORS];
	struct xts_cursor at = {
		.schedule = decrypt ? &key->decrypt : &key->encrypt,
		.rounds = key->rounds,
		.out = run->out,
		.in = run->in,
		.last_group = run->in + length_bytes - GROUP_BYTES,
		.tweaks = tweaks[0],
		.next_tweaks = tweaks[1],
	};

	for (size_t i = 0; i < min_u64(length_bytes, PREFETCH_BYTES); i += CACHE_LINE_BYTES)
		__builtin_prefetch(at.in + i);
	for (size_t sector = 0; sector < sectors; sector += VECTOR_BLOCKS)
		encrypt_ivs(key, &ivs[sector]);
	UNROLLED
	for (size_t i = 0; i < GROUP_VECTORS; i++)
		at.tweaks[i] = first_tweaks(ivs, at.tweaks, i);
	for (size_t sector = 0; sector < sectors; sector++) {
		for (size_t group = 1; group < groups; group++)
			run_group(&at, false, NULL, decrypt);
		/* Nothing uses the tweaks that the very last group works out. */
		run_group(&at, true, &ivs[min_u64(sector + 1, sectors - 1)], decrypt);
	}
	wipe_tweaks(tweaks[0]);
	wipe_tweaks(tweaks[1]);
	vector_wipe_registers();
}

VECTOR_CODE static void xts_encrypt(const struct xts_key *key, const struct sector_run *run)
{
	run_sectors(key, run, false);
}

VECTOR_CODE static void xts_decrypt(const struct xts_key *key, const struct sector_run *run)
{
	run_sectors(key, run, true);
}
