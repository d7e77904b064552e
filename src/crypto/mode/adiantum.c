/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Adiantum (Crowley and Biggers, 2018). A sector is its bulk and a last block. Either way:
 *
 *	1. Add the hash of the IV and the bulk to the last block.
 *	2. Put that block through the block cipher.
 *	3. XOR the bulk with XChaCha, whose nonce is the block in its encrypted form.
 *	4. Subtract the hash of the IV and the new bulk from the block.
 */
#include "crypto/mode/adiantum_kernel.h"
#include "crypto/mode/mode.h"
#include "crypto/mode/poly1305.h"
#include "crypto/secret.h"

/* Each step is taken for this many sectors together. */
#define BATCH_SECTORS (2 * (size_t)HCHACHA_STRIDE)

struct adiantum {
	struct block_key block_key;
	uint32_t nh_key[NH_KEY_WORDS]; /* Here it starts a cache line. */
	const struct adiantum_kernel *kernel;
	unsigned rounds;
	struct chacha_key stream_key;
	struct poly1305_key iv_key;
	struct poly1305_key bulk_key;

	/* For the batch at work. */
	uint128 iv_hashes[BATCH_SECTORS];
	unsigned char before[BATCH_SECTORS * WIDE_BLOCK_BYTES]; /* Step 2. */
	unsigned char after[BATCH_SECTORS * WIDE_BLOCK_BYTES];
	struct chacha_key subkeys[BATCH_SECTORS];

	/* The stream for the nonce 1, which holds the other keys. */
	union {
		struct {
			unsigned char block_key[ADIANTUM_KEY_BYTES];
			unsigned char iv_key[16];
			unsigned char bulk_key[16];
			unsigned char nh_key[NH_KEY_WORDS][4];
		};
		unsigned char bytes[3 * CHACHA_STRIDE_BYTES];
	} derived;
};

static int adiantum_open(void *state, const struct cipher_suite *suite, const unsigned char *key,
			 struct error *error)
{
	static const unsigned char nonces[HCHACHA_STRIDE * HCHACHA_NONCE_BYTES] = {1};
	static const size_t nh_order[] = {0, 2, 1, 3};
	struct adiantum *self = state;

	self->kernel = adiantum_choose_kernel();
	self->rounds = suite->chacha_rounds;
	for (size_t i = 0; i < CHACHA_KEY_WORDS; i++)
		self->stream_key.words[i] = get_le32(key + 4 * i);
	self->kernel->derive(self->subkeys, &self->stream_key, nonces, self->rounds);
	self->kernel->stream(self->derived.bytes, self->derived.bytes, sizeof(self->derived.bytes),
			     &self->subkeys[0], 0, self->rounds);
	self->iv_key = poly1305_key_from(self->derived.iv_key);
	self->bulk_key = poly1305_key_from(self->derived.bulk_key);
	for (size_t i = 0; i < NH_KEY_WORDS; i++)
		self->nh_key[i] = get_le32(self->derived.nh_key[i - i % 4 + nh_order[i % 4]]);
	return block_key_open(&self->block_key, suite->cipher, self->derived.block_key,
			      ADIANTUM_KEY_BYTES, error);
}

static uint128 get_le128(const unsigned char *from)
{
	return (uint128)get_le64(from + 8) << 64 | get_le64(from);
}

static void put_le128(unsigned char *to, uint128 value)
{
	put_le64(put_le64(to, (uint64_t)value), (uint64_t)(value >> 64));
}

static void hash_ivs(struct adiantum *self, const unsigned char *ivs, size_t count,
		     size_t bulk_bytes)
{
	struct poly1305_sum length = {0};

	poly1305_add(&length, &self->iv_key, bulk_bytes * 8, 0);
	for (size_t i = 0; i < count; i++, ivs += ADIANTUM_TWEAK_BYTES) {
		struct poly1305_sum sum = length;

		poly1305_add(&sum, &self->iv_key, get_le64(ivs), get_le64(ivs + 8));
		poly1305_add(&sum, &self->iv_key, get_le64(ivs + 16), get_le64(ivs + 24));
		self->iv_hashes[i] = poly1305_result(&sum);
	}
}

static uint128 hash_bulk(const struct adiantum *self, const unsigned char *bulk, size_t bulk_bytes)
{
	struct poly1305_sum sum = {0};

	for (size_t done = 0; done < bulk_bytes; done += NH_MESSAGE_BYTES) {
		uint64_t nh[NH_PASSES];

		self->kernel->nh(nh, self->nh_key, bulk + done,
				 min_u64(bulk_bytes - done, NH_MESSAGE_BYTES));
		poly1305_add(&sum, &self->bulk_key, nh[0], nh[1]);
		poly1305_add(&sum, &self->bulk_key, nh[2], nh[3]);
	}
	return poly1305_result(&sum);
}

static void run_batch(struct adiantum *self, enum cipher_direction direction,
		      const struct sector_run *run)
{
	const size_t bulk_bytes = run->sector_bytes - WIDE_BLOCK_BYTES;
	const unsigned char *nonces = direction == CIPHER_ENCRYPT ? self->after : self->before;

	hash_ivs(self, (const unsigned char *)run->ivs, run->sectors, bulk_bytes);
	for (size_t i = 0; i < run->sectors; i++) {
		const unsigned char *in = run->in + i * run->sector_bytes;
		const uint128 hash = self->iv_hashes[i] + hash_bulk(self, in, bulk_bytes);

		put_le128(self->before + i * WIDE_BLOCK_BYTES, get_le128(in + bulk_bytes) + hash);
	}
	block_key_run(&self->block_key, direction, self->after, self->before, NULL,
		      run->sectors * WIDE_BLOCK_BYTES);
	for (size_t i = 0; i < run->sectors; i += HCHACHA_STRIDE)
		self->kernel->derive(self->subkeys + i, &self->stream_key,
				     nonces + i * HCHACHA_NONCE_BYTES, self->rounds);
	for (size_t i = 0; i < run->sectors; i++) {
		unsigned char *out = run->out + i * run->sector_bytes;

		/* The stream runs on over the last block, which is then replaced. */
		self->kernel->stream(out, run->in + i * run->sector_bytes, run->sector_bytes,
				     &self->subkeys[i], 1, self->rounds);

		const uint128 hash = self->iv_hashes[i] + hash_bulk(self, out, bulk_bytes);

		put_le128(out + bulk_bytes, get_le128(self->after + i * WIDE_BLOCK_BYTES) - hash);
	}
}

static void adiantum_run(void *state, enum cipher_direction direction, const struct sector_run *run)
{
	for (size_t done = 0; done < run->sectors; done += BATCH_SECTORS) {
		const struct sector_run batch =
			part_of_run(run, ADIANTUM_TWEAK_BYTES, done, BATCH_SECTORS);

		run_batch(state, direction, &batch);
	}
	/* ChaCha's state, with the key in it, spills from the registers to the stack. */
	secret_wipe_traces();
}

static struct mode_traits adiantum_traits(const void *state)
{
	const struct adiantum *self = state;

	return (struct mode_traits){self->kernel->name,
				    self->kernel->hash_ns_per_kib +
					    self->kernel->round_ns_per_kib * self->rounds};
}

const struct chain_mode mode_adiantum = {
	.name = "adiantum",
	.state_bytes = sizeof(struct adiantum),
	.open = adiantum_open,
	.close = mode_close_key,
	.run = adiantum_run,
	.traits = adiantum_traits,
};
