/* SPDX-License-Identifier: GPL-2.0-or-later */
/* CBC, with one chain for each sector. */
#include "crypto/mode/mode.h"
#include "crypto/xor.h"

/* With fewer chains than this, libgcrypt's vector code has too little to work on. */
#define LEAST_CHAINS 16
#define MOST_CHAINS 64

/*
 * Each block waits for the one before, but the sectors do not wait for each other: so this takes
 * the first block of every sector, then the second. `links` starts as their IVs. Inlined, so that
 * the block's size is a constant.
 */
static inline __attribute__((always_inline)) void
encrypt_abreast(struct block_key *key, const struct sector_run *run, size_t block_bytes)
{
	unsigned char *links = (unsigned char *)run->ivs;
	const size_t sectors = run->sectors;
	const size_t sector_bytes = run->sector_bytes;

	for (size_t offset = 0; offset < sector_bytes; offset += block_bytes) {
		const unsigned char *in = run->in + offset;
		unsigned char *out = run->out + offset;

		for (size_t i = 0; i < sectors; i++)
			xor_two(links + i * block_bytes, links + i * block_bytes,
				in + i * sector_bytes, block_bytes);
		block_key_run(key, CIPHER_ENCRYPT, links, links, NULL, sectors * block_bytes);
		for (size_t i = 0; i < sectors; i++)
			memcpy(out + i * sector_bytes, links + i * block_bytes, block_bytes);
	}
}

static void cbc_run(void *state, enum cipher_direction direction, const struct sector_run *run)
{
	struct block_key *key = state;
	const size_t block_bytes = key->cipher->block_bytes;
	const bool abreast = direction == CIPHER_ENCRYPT &&
			     key->cipher->bulk_ns_per_kib * 3 < key->cipher->serial_ns_per_kib * 2;
	unsigned char *ivs = (unsigned char *)run->ivs;
	size_t done = 0;

	while (abreast && run->sectors - done >= LEAST_CHAINS) {
		const struct sector_run part = part_of_run(run, block_bytes, done, MOST_CHAINS);

		if (block_bytes == WIDE_BLOCK_BYTES)
			encrypt_abreast(key, &part, WIDE_BLOCK_BYTES);
		else
			encrypt_abreast(key, &part, WIDE_BLOCK_BYTES / 2);
		done += part.sectors;
	}
	for (; done < run->sectors; done++)
		block_key_chain(key, direction, ivs + done * block_bytes,
				run->out + done * run->sector_bytes,
				run->in + done * run->sector_bytes, run->sector_bytes);
}

/* Between the costs of a read and of a short write. */
static struct mode_traits cbc_traits(const void *state)
{
	const struct block_cipher *cipher = ((const struct block_key *)state)->cipher;

	return (struct mode_traits){block_cipher_library(cipher),
				    (cipher->bulk_ns_per_kib + cipher->serial_ns_per_kib) / 2};
}

const struct chain_mode mode_cbc = {
	.name = "cbc",
	.cipher_keys = 1,
	.state_bytes = sizeof(struct block_key),
	.open = mode_open_key,
	.close = mode_close_key,
	.run = cbc_run,
	.traits = cbc_traits,
};
