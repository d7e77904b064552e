/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/index/name.h"

#include <assert.h>
#include <pthread.h>

#include "crypto/kernel_choice.h"
#include "target/vdo/index/murmur.h"

/* Each step waits for the one before, so one block alone leaves the multiplier idle. */
#define LANES 4

static inline struct murmur absorb(struct murmur state, const uint8_t *from)
{
	uint64_t low = get_le64(from), high = get_le64(from + 8);

	MURMUR_STEP(state.first, state.second, low, high);
	return state;
}

static uint64_t avalanche(uint64_t value)
{
	value = (value ^ value >> 33) * UINT64_C(0xff51afd7ed558ccd);
	value = (value ^ value >> 33) * UINT64_C(0xc4ceb9fe1a85ec53);
	return value ^ value >> 33;
}

static struct vdo_name finish(struct murmur state, uint64_t length_bytes)
{
	uint64_t sum = (state.first ^ length_bytes) + (state.second ^ length_bytes);
	uint64_t second = avalanche(sum + (state.second ^ length_bytes));
	uint64_t first = avalanche(sum) + second;
	struct vdo_name name;

	put_le64(put_le64(name.bytes, first), first + second);
	return name;
}

struct vdo_name vdo_murmur(const void *data, size_t length_bytes, uint32_t seed)
{
	struct murmur state = {seed, seed};

	assert(length_bytes % MURMUR_STEP_BYTES == 0);
	for (size_t at = 0; at < length_bytes; at += MURMUR_STEP_BYTES)
		state = absorb(state, (const uint8_t *)data + at);
	return finish(state, length_bytes);
}

static void name_lanes(const void *const *blocks, struct vdo_name *names)
{
	struct murmur states[LANES];

#pragma GCC unroll 4
	for (size_t lane = 0; lane < LANES; lane++)
		states[lane] = (struct murmur){MURMUR_BLOCK_SEED, MURMUR_BLOCK_SEED};
	for (size_t at = 0; at < VDO_BLOCK_BYTES; at += MURMUR_STEP_BYTES) {
#pragma GCC unroll 4
		for (size_t lane = 0; lane < LANES; lane++)
			states[lane] = absorb(states[lane], (const uint8_t *)blocks[lane] + at);
	}
#pragma GCC unroll 4
	for (size_t lane = 0; lane < LANES; lane++)
		names[lane] = finish(states[lane], VDO_BLOCK_BYTES);
}

#ifdef __x86_64__
static bool uses_avx512;

static void choose_kernel(void)
{
	uses_avx512 = !kernels_portable() && murmur_avx512_runs_here();
}

/* Returns how many of the first blocks it named. */
static size_t name_on_vectors(const void *const *blocks, size_t count, struct vdo_name *names)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct murmur states[MURMUR_AVX512_BLOCKS];
	size_t done = 0;

	pthread_once(&once, choose_kernel);
	while (uses_avx512 && count - done >= MURMUR_AVX512_BLOCKS) {
		murmur_avx512_absorb(blocks + done, states);
		for (size_t i = 0; i < MURMUR_AVX512_BLOCKS; i++)
			names[done++] = finish(states[i], VDO_BLOCK_BYTES);
	}
	return done;
}
#endif

void vdo_name_blocks(const void *const *blocks, size_t count, struct vdo_name *names)
{
	size_t done = 0;

#ifdef __x86_64__
	done = name_on_vectors(blocks, count, names);
#endif
	for (; count - done >= LANES; done += LANES)
		name_lanes(blocks + done, names + done);
	for (; done < count; done++)
		names[done] = vdo_murmur(blocks[done], VDO_BLOCK_BYTES, MURMUR_BLOCK_SEED);
}
