/* SPDX-License-Identifier: GPL-2.0-or-later */
/* CTR: a sector is XORed with its IV, the IV plus one and so on, encrypted. They are big-endian. */
#include "crypto/mode/mode.h"
#include "crypto/xor.h"
#include "util/bytes.h"

#define COUNTERS_NS_PER_KIB 100

struct ctr {
	struct block_key key;
	unsigned char stream[BLOCK_STAGE_BYTES];
};

static void fill_counters(unsigned char *counters, const unsigned char *iv, size_t block_bytes,
			  size_t sector_bytes)
{
	uint64_t high = get_be64(iv);
	uint64_t low = get_be64(iv + block_bytes - sizeof(low));

	for (const unsigned char *end = counters + sector_bytes; counters < end;
	     high += ++low == 0) {
		if (block_bytes == WIDE_BLOCK_BYTES)
			counters = put_be64(counters, high);
		counters = put_be64(counters, low);
	}
}

static void ctr_run(void *state, enum cipher_direction direction, const struct sector_run *run)
{
	struct ctr *ctr = state;
	const size_t block_bytes = ctr->key.cipher->block_bytes;
	const size_t sector_bytes = run->sector_bytes;
	const size_t staged_sectors = BLOCK_STAGE_BYTES / sector_bytes;

	for (size_t done = 0; done < run->sectors; done += staged_sectors) {
		const struct sector_run part = part_of_run(run, block_bytes, done, staged_sectors);
		const size_t length_bytes = part.sectors * sector_bytes;

		for (size_t i = 0; i < part.sectors; i++)
			fill_counters(ctr->stream + i * sector_bytes,
				      (unsigned char *)part.ivs + i * block_bytes, block_bytes,
				      sector_bytes);
		block_key_run(&ctr->key, CIPHER_ENCRYPT, ctr->stream, ctr->stream, NULL,
			      length_bytes);
		xor_two(part.out, part.in, ctr->stream, length_bytes);
	}
}

static struct mode_traits ctr_traits(const void *state)
{
	const struct block_cipher *cipher = ((const struct ctr *)state)->key.cipher;

	return (struct mode_traits){block_cipher_library(cipher),
				    cipher->bulk_ns_per_kib + COUNTERS_NS_PER_KIB};
}

const struct chain_mode mode_ctr = {
	.name = "ctr",
	.cipher_keys = 1,
	.is_stream = true,
	.state_bytes = sizeof(struct ctr),
	.open = mode_open_key,
	.close = mode_close_key,
	.run = ctr_run,
	.traits = ctr_traits,
};
