/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "crypto/argon2.h"

#include <assert.h>
#include <sys/mman.h>

#include "crypto/argon2_kernel.h"
#include "crypto/blake2b.h"
#include "util/bytes.h"
#include "util/size.h"

#define VERSION 0x13
/* Each lane starts with this many blocks that come straight from the inputs. */
#define SEEDED_BLOCKS 2
/* Where references do not depend on the data, they are fetched this many blocks early. */
#define PREFETCH_BLOCKS 2

static size_t memory_bytes(const struct argon2 *argon2)
{
	return sizeof(struct argon2_block) * ARGON2_SLICES * argon2->segment_blocks * argon2->lanes;
}

static struct argon2_block *lane_start(const struct argon2 *argon2, uint32_t lane)
{
	return argon2->blocks + (size_t)lane * ARGON2_SLICES * argon2->segment_blocks;
}

static void add_number(struct blake2b *hash, size_t number)
{
	uint8_t bytes[4];

	put_le32(bytes, (uint32_t)number);
	blake2b_add(hash, bytes, sizeof(bytes));
}

/* The specification's H': a hash of any length. */
static void stretch(uint8_t *out, size_t out_bytes, const void *in, size_t in_bytes)
{
	uint8_t digest[BLAKE2B_DIGEST_MAX_BYTES];
	struct blake2b hash;

	blake2b_start(&hash, min_u64(out_bytes, sizeof(digest)));
	add_number(&hash, out_bytes);
	blake2b_add(&hash, in, in_bytes);
	while (out_bytes > sizeof(digest)) {
		blake2b_finish(&hash, digest);
		out = mempcpy(out, digest, sizeof(digest) / 2);
		out_bytes -= sizeof(digest) / 2;
		blake2b_start(&hash, min_u64(out_bytes, sizeof(digest)));
		blake2b_add(&hash, digest, sizeof(digest));
	}
	blake2b_finish(&hash, out);
}

__attribute__((noinline)) static void seed(const struct argon2 *argon2,
					   const struct argon2_spec *spec)
{
	const size_t numbers[] = {spec->lanes, spec->output_bytes, spec->memory_kib, spec->passes,
				  VERSION,     spec->type};
	const struct argon2_input inputs[] = {spec->passphrase, spec->salt, spec->key,
					      spec->associated_data};
	uint8_t origin[BLAKE2B_DIGEST_MAX_BYTES + 8];
	struct blake2b hash;

	blake2b_start(&hash, BLAKE2B_DIGEST_MAX_BYTES);
	for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++)
		add_number(&hash, numbers[i]);
	for (size_t i = 0; i < ARRAY_LENGTH(inputs); i++) {
		add_number(&hash, inputs[i].length_bytes);
		blake2b_add(&hash, inputs[i].bytes, inputs[i].length_bytes);
	}
	blake2b_finish(&hash, origin);
	for (uint32_t lane = 0; lane < argon2->lanes; lane++) {
		for (uint32_t index = 0; index < SEEDED_BLOCKS; index++) {
			struct argon2_block *block = lane_start(argon2, lane) + index;

			put_le32(put_le32(origin + BLAKE2B_DIGEST_MAX_BYTES, index), lane);
			stretch((uint8_t *)block, sizeof(*block), origin, sizeof(origin));
			for (size_t i = 0; i < ARGON2_BLOCK_WORDS; i++)
				block->words[i] = le64toh(block->words[i]);
		}
	}
}

int argon2_start(struct argon2 *argon2, const struct argon2_spec *spec, struct error *error)
{
	assert(spec->passes && spec->lanes &&
	       spec->lanes <= spec->memory_kib / ARGON2_LANE_MIN_KIB);
	*argon2 = (struct argon2){
		.kernel = spec->kernel ? spec->kernel : argon2_choose_kernel(),
		.type = spec->type,
		.passes = spec->passes,
		.lanes = spec->lanes,
		.segment_blocks = spec->memory_kib / spec->lanes / ARGON2_SLICES,
		.index = SEEDED_BLOCKS,
	};
	if (spec->memory_kib * KIB <= PTRDIFF_MAX)
		argon2->blocks = secret_map(memory_bytes(argon2), error);
	if (!argon2->blocks)
		return error_set(error, ERROR_MEMORY,
				 "Argon2 needs %s of memory, which could not be had; free some, or "
				 "raise the limit",
				 size_format(spec->memory_kib * KIB).text);
	/* It touches every page, and reads at random: huge pages spare it faults and TLB misses. */
	if (!spec->avoids_huge_pages)
		madvise(argon2->blocks, memory_bytes(argon2), MADV_HUGEPAGE);
	seed(argon2, spec);
	secret_wipe_traces();
	return 0;
}

/* The pseudo-random words of this place and its neighbours, where they do not depend on data. */
static void make_addresses(struct argon2_block *addresses, const struct argon2_place *place)
{
	static const struct argon2_block zeros;
	const struct argon2 *argon2 = place->argon2;
	const struct argon2_block input = {{argon2->pass, place->lane, argon2->slice,
					    memory_bytes(argon2) / sizeof(zeros), argon2->passes,
					    argon2->type, place->index / ARGON2_BLOCK_WORDS + 1}};
	struct argon2_block once;

	argon2->kernel->mix(&once, &zeros, &input, false, NULL);
	argon2->kernel->mix(addresses, &zeros, &once, false, NULL);
}

/* The addresses are the lane's own, and last from block to block, once is_first has made them. */
static void fill_block(const struct argon2_place *place, struct argon2_block *addresses,
		       bool is_first)
{
	const struct argon2 *argon2 = place->argon2;
	const bool is_blind = argon2->type == ARGON2_I ||
			      (argon2->pass == 0 && argon2->slice < ARGON2_SLICES / 2);
	const uint32_t lane = place->lane, index = place->index;
	struct argon2_block *const row = lane_start(argon2, lane);
	struct argon2_block *block = row + (size_t)argon2->slice * argon2->segment_blocks + index;
	const struct argon2_block *previous =
		(block == row ? lane_start(argon2, lane + 1) : block) - 1;
	const struct argon2_place next = {argon2, lane, index + 1};
	const size_t at = index % ARGON2_BLOCK_WORDS;

	if (is_blind && (is_first || at == 0))
		make_addresses(addresses, place);
	if (is_blind && at + PREFETCH_BLOCKS < ARGON2_BLOCK_WORDS)
		argon2_prefetch(&(struct argon2_place){argon2, lane, index + PREFETCH_BLOCKS},
				addresses->words[at + PREFETCH_BLOCKS]);
	argon2->kernel->mix(
		block, previous,
		argon2_reference(place, is_blind ? addresses->words[at] : previous->words[0]),
		argon2->pass > 0, is_blind ? NULL : &next);
}

void argon2_fill(const struct argon2 *argon2, uint32_t first_lane, uint32_t lanes, uint32_t after,
		 uint32_t count)
{
	const uint32_t first = argon2->index + after;
	struct argon2_block addresses[ARGON2_FILL_LANES_MAX];

	assert(lanes <= ARGON2_FILL_LANES_MAX);
	for (uint32_t index = first; index < first + count; index++) {
		for (uint32_t i = 0; i < lanes; i++)
			fill_block(&(struct argon2_place){argon2, first_lane + i, index},
				   &addresses[i], index == first);
	}
	secret_wipe_traces();
}

void argon2_advance(struct argon2 *argon2, uint32_t count)
{
	argon2->index += count;
	if (argon2->index == argon2->segment_blocks) {
		argon2->index = 0;
		argon2->slice = (argon2->slice + 1) % ARGON2_SLICES;
		argon2->pass += argon2->slice == 0;
	}
}

__attribute__((noinline)) static void sum_lanes(const struct argon2 *argon2, struct secret *output)
{
	uint64_t sum[ARGON2_BLOCK_WORDS] = {0};

	for (uint32_t lane = 0; lane < argon2->lanes; lane++) {
		for (size_t i = 0; i < ARGON2_BLOCK_WORDS; i++)
			sum[i] ^= htole64(lane_start(argon2, lane + 1)[-1].words[i]);
	}
	stretch(output->bytes, output->length, sum, sizeof(sum));
}

void argon2_finish(const struct argon2 *argon2, struct secret *output)
{
	sum_lanes(argon2, output);
	secret_wipe_traces();
}

uint32_t argon2_used_blocks(const struct argon2 *argon2)
{
	return argon2->pass ? ARGON2_SLICES * argon2->segment_blocks
			    : argon2->slice * argon2->segment_blocks + argon2->index;
}

void argon2_wipe(const struct argon2 *argon2, uint32_t lane, uint32_t first, uint32_t count)
{
	explicit_bzero(lane_start(argon2, lane) + first, count * sizeof(struct argon2_block));
}

void argon2_unmap(struct argon2 *argon2)
{
	munmap(argon2->blocks, memory_bytes(argon2));
	argon2->blocks = NULL;
}
