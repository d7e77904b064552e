/* SPDX-License-Identifier: GPL-2.0-or-later */
/* XTS: a block's mask is the sector's encrypted IV, doubled once for each block before it. */
#include "crypto/libgcrypt.h"
#include "crypto/mode/mode.h"
#include "util/bytes.h"

#define MASKS_NS_PER_KIB 80

struct xts {
	const struct block_cipher *cipher;
	/* libgcrypt's own XTS is the quicker for AES, and replaces the rest. */
	gcry_cipher_hd_t aes;
	struct block_key data;
	struct block_key tweak;
	unsigned char masks[BLOCK_STAGE_BYTES];
};

static int xts_open(void *state, const struct cipher_suite *suite, const unsigned char *key,
		    struct error *error)
{
	struct xts *xts = state;
	const size_t half = suite->key_bytes / 2;

	xts->cipher = suite->cipher;
	if (block_cipher_is_aes(suite->cipher)) {
		xts->aes = libgcrypt_open_cipher(suite->cipher->algorithm, GCRY_CIPHER_MODE_XTS,
						 key, suite->key_bytes, error);
		return xts->aes ? 0 : -1;
	}
	if (block_key_open(&xts->data, suite->cipher, key, half, error))
		return -1;
	return block_key_open(&xts->tweak, suite->cipher, key + half, half, error);
}

static void xts_close(void *state)
{
	struct xts *xts = state;

	gcry_cipher_close(xts->aes);
	block_key_close(&xts->data);
	block_key_close(&xts->tweak);
}

static void fill_masks(unsigned char *masks, const struct sector_iv *tweak, size_t sector_bytes)
{
	uint64_t low = le64toh(tweak->low);
	uint64_t high = le64toh(tweak->high);

	for (const unsigned char *end = masks + sector_bytes; masks < end;) {
		const uint64_t overflow = -(high >> 63) & 0x87;

		masks = put_le64(put_le64(masks, low), high);
		high = high << 1 | low >> 63;
		low = low << 1 ^ overflow;
	}
}

static void xts_run(void *state, enum cipher_direction direction, const struct sector_run *run)
{
	struct xts *xts = state;
	const size_t sector_bytes = run->sector_bytes;
	const size_t staged_sectors = BLOCK_STAGE_BYTES / sector_bytes;

	if (xts->aes) {
		for (size_t i = 0; i < run->sectors; i++)
			libgcrypt_run(xts->aes, direction == CIPHER_ENCRYPT, &run->ivs[i],
				      sizeof(run->ivs[i]), run->out + i * sector_bytes,
				      run->in + i * sector_bytes, sector_bytes);
		return;
	}
	block_key_run(&xts->tweak, CIPHER_ENCRYPT, run->ivs, run->ivs, NULL,
		      run->sectors * sizeof(*run->ivs));
	for (size_t done = 0; done < run->sectors; done += staged_sectors) {
		const struct sector_run part =
			part_of_run(run, WIDE_BLOCK_BYTES, done, staged_sectors);

		for (size_t i = 0; i < part.sectors; i++)
			fill_masks(xts->masks + i * sector_bytes, &part.ivs[i], sector_bytes);
		block_key_run(&xts->data, direction, part.out, part.in, xts->masks,
			      part.sectors * sector_bytes);
	}
}

static struct mode_traits xts_traits(const void *state)
{
	const struct xts *xts = state;

	return (struct mode_traits){block_cipher_library(xts->cipher),
				    xts->cipher->bulk_ns_per_kib +
					    (xts->aes ? 0 : MASKS_NS_PER_KIB)};
}

const struct chain_mode mode_xts = {
	.name = "xts",
	.cipher_keys = 2,
	.needs_wide_blocks = true,
	.state_bytes = sizeof(struct xts),
	.open = xts_open,
	.close = xts_close,
	.run = xts_run,
	.traits = xts_traits,
};
