/* SPDX-License-Identifier: GPL-2.0-or-later */
/* ECB: every block by itself, with no IV. */
#include "crypto/mode/mode.h"

static void ecb_run(void *state, enum cipher_direction direction, const struct sector_run *run)
{
	const size_t length_bytes = run->sectors * run->sector_bytes;

	for (size_t done = 0; done < length_bytes; done += BLOCK_STAGE_BYTES)
		block_key_run(state, direction, run->out + done, run->in + done, NULL,
			      min_u64(length_bytes - done, BLOCK_STAGE_BYTES));
}

static struct mode_traits ecb_traits(const void *state)
{
	const struct block_key *key = state;

	return (struct mode_traits){block_cipher_library(key->cipher),
				    key->cipher->bulk_ns_per_kib};
}

const struct chain_mode mode_ecb = {
	.name = "ecb",
	.cipher_keys = 1,
	.state_bytes = sizeof(struct block_key),
	.open = mode_open_key,
	.close = mode_close_key,
	.run = ecb_run,
	.traits = ecb_traits,
};
