/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * LRW: a block's mask is its index times the key's last 16 bytes, in GF(2^128). The IV is the index
 * of the sector's first block. Both are big-endian numbers, whose bit i stands for x^i.
 */
#include "crypto/mode/mode.h"
#include "crypto/secret.h"
#include "crypto/xor.h"

#define MASKS_NS_PER_KIB 100

struct lrw {
	struct block_key data;
	bits128 powers[128]; /* The masks of the indexes with only bit i set. */
	bits128 steps[128];  /* How a mask changes when an increment flips bits 0 to i. */
	unsigned char masks[BLOCK_STAGE_BYTES];
};

static int lrw_open(void *state, const struct cipher_suite *suite, const unsigned char *key,
		    struct error *error)
{
	struct lrw *lrw = state;
	const size_t cipher_key_bytes = suite->key_bytes - WIDE_BLOCK_BYTES;
	uint64_t high = get_be64(key + cipher_key_bytes);
	uint64_t low = get_be64(key + cipher_key_bytes + 8);
	bits128 step = {0};

	for (size_t i = 0; i < 128; i++) {
		const uint64_t overflow = -(high >> 63) & 0x87;

		lrw->powers[i] = (bits128){htobe64(high), htobe64(low)};
		lrw->steps[i] = step ^= lrw->powers[i];
		high = high << 1 | low >> 63;
		low = low << 1 ^ overflow;
	}
	return block_key_open(&lrw->data, suite->cipher, key, cipher_key_bytes, error);
}

static bits128 sum_of_powers(const bits128 *powers, uint64_t bits)
{
	bits128 sum = {0};

	for (; bits; bits &= bits - 1)
		sum ^= powers[__builtin_ctzll(bits)];
	return sum;
}

static void fill_masks(const struct lrw *lrw, unsigned char *masks, const struct sector_iv *iv,
		       size_t sector_bytes)
{
	const uint64_t high = get_be64(&iv->low);
	uint64_t low = get_be64(&iv->high);
	/* The low half carries at most once in a sector, and all 128 bits may flip then. */
	const int carry_reach = 64 + __builtin_ctzll((high + 1) | UINT64_C(1) << 63);
	bits128 mask = sum_of_powers(lrw->powers, low) ^ sum_of_powers(lrw->powers + 64, high);

#pragma GCC unroll 4
	for (size_t offset = 0; offset < sector_bytes; offset += WIDE_BLOCK_BYTES) {
		put_bits128(masks + offset, mask);
		low++;
		mask ^= lrw->steps[low ? __builtin_ctzll(low) : carry_reach];
	}
}

static void lrw_run(void *state, enum cipher_direction direction, const struct sector_run *run)
{
	struct lrw *lrw = state;
	const size_t sector_bytes = run->sector_bytes;
	const size_t staged_sectors = BLOCK_STAGE_BYTES / sector_bytes;

	for (size_t done = 0; done < run->sectors; done += staged_sectors) {
		const struct sector_run part =
			part_of_run(run, WIDE_BLOCK_BYTES, done, staged_sectors);

		for (size_t i = 0; i < part.sectors; i++)
			fill_masks(lrw, lrw->masks + i * sector_bytes, &part.ivs[i], sector_bytes);
		block_key_run(&lrw->data, direction, part.out, part.in, lrw->masks,
			      part.sectors * sector_bytes);
	}
	/* Any mask gives away the key that it was made from. */
	secret_wipe_traces();
}

static struct mode_traits lrw_traits(const void *state)
{
	const struct lrw *lrw = state;

	return (struct mode_traits){block_cipher_library(lrw->data.cipher),
				    lrw->data.cipher->bulk_ns_per_kib + MASKS_NS_PER_KIB};
}

const struct chain_mode mode_lrw = {
	.name = "lrw",
	.cipher_keys = 1,
	.extra_key_bytes = WIDE_BLOCK_BYTES,
	.needs_wide_blocks = true,
	.state_bytes = sizeof(struct lrw),
	.open = lrw_open,
	.close = mode_close_key,
	.run = lrw_run,
	.traits = lrw_traits,
};
