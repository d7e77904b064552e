/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * An entry is NULL where nothing has changed, ALL_ZEROS, or a pointer to a branch or a leaf. Once
 * it is a pointer it stays, so a reader needs only the acquire that pairs with the exchange in
 * split.
 */
#include "target/snapshot/changes.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "util/macros.h"

#define LEAF_SHIFT 9
#define BRANCH_SHIFT 6
#define BRANCH_ENTRIES (1U << BRANCH_SHIFT)
/* Each chunk has two bits. */
#define WORD_CHUNKS 32
#define IN_EVERY_CHUNK UINT64_C(0x5555555555555555)

_Static_assert(1 << LEAF_SHIFT == CHANGES_LEAF_CHUNKS, "a leaf has that many chunks");

static char all_zeros;
#define ALL_ZEROS ((void *)&all_zeros)

struct leaf {
	_Atomic uint64_t slot; /* Its place in the store, counted in leaves from 1. 0 if none. */
	_Atomic uint64_t words[CHANGES_LEAF_CHUNKS / WORD_CHUNKS];
};

struct branch {
	void *_Atomic entries[BRANCH_ENTRIES];
};

struct changes {
	void *_Atomic root;
	unsigned root_shift; /* An entry with the shift N stands for 2^N chunks. */
	_Atomic uint64_t slots;
};

struct changes *changes_create(uint64_t chunks)
{
	struct changes *changes = calloc(1, sizeof(*changes));

	if (!changes)
		return NULL;
	changes->root_shift = LEAF_SHIFT;
	while (chunks >> changes->root_shift)
		changes->root_shift += BRANCH_SHIFT;
	return changes;
}

static bool is_uniform(const void *entry)
{
	return !entry || entry == ALL_ZEROS;
}

static void free_entry(void *entry, unsigned shift)
{
	if (is_uniform(entry))
		return;
	for (unsigned i = 0; shift > LEAF_SHIFT && i < BRANCH_ENTRIES; i++)
		free_entry(((struct branch *)entry)->entries[i], shift - BRANCH_SHIFT);
	free(entry);
}

void changes_destroy(struct changes *changes)
{
	if (changes)
		free_entry(changes->root, changes->root_shift);
	free(changes);
}

/* Gives the leaf, or NULL if the run is all that is left of an entry. */
static struct leaf *find_leaf(const struct changes *changes, uint64_t chunk, struct change_run *run)
{
	void *entry = changes->root;
	unsigned shift = changes->root_shift;
	uint64_t slot;

	while (shift > LEAF_SHIFT && !is_uniform(entry)) {
		shift -= BRANCH_SHIFT;
		entry = ((struct branch *)entry)->entries[(chunk >> shift) % BRANCH_ENTRIES];
	}
	*run = (struct change_run){.change = entry ? CHANGE_ZEROS : CHANGE_NONE,
				   .chunks = (((chunk >> shift) + 1) << shift) - chunk};
	if (is_uniform(entry))
		return NULL;
	slot = ((struct leaf *)entry)->slot;
	run->has_place = slot;
	run->store_chunk = (slot - 1) * CHANGES_LEAF_CHUNKS + chunk % CHANGES_LEAF_CHUNKS;
	return entry;
}

struct change_run changes_find_place(const struct changes *changes, uint64_t chunk)
{
	struct change_run run;

	find_leaf(changes, chunk, &run);
	return run;
}

struct change_run changes_find(const struct changes *changes, uint64_t chunk)
{
	struct change_run run;
	const struct leaf *leaf = find_leaf(changes, chunk, &run);
	const uint64_t first = chunk % CHANGES_LEAF_CHUNKS;

	if (!leaf)
		return run;
	run.change = (leaf->words[first / WORD_CHUNKS] >> 2 * (first % WORD_CHUNKS)) & 3;
	for (uint64_t at = first; at < CHANGES_LEAF_CHUNKS; at = round_up(at + 1, WORD_CHUNKS)) {
		const uint64_t differences =
			(leaf->words[at / WORD_CHUNKS] ^ run.change * IN_EVERY_CHUNK) >>
			2 * (at % WORD_CHUNKS);

		if (differences) {
			run.chunks = at + (unsigned)__builtin_ctzll(differences) / 2 - first;
			break;
		}
	}
	return run;
}

static void *make_like(void *uniform, unsigned shift)
{
	struct branch *branch;
	struct leaf *leaf;

	if (shift > LEAF_SHIFT) {
		branch = malloc(sizeof(*branch));
		for (unsigned i = 0; branch && i < BRANCH_ENTRIES; i++)
			atomic_init(&branch->entries[i], uniform);
		return branch;
	}
	leaf = calloc(1, sizeof(*leaf));
	for (size_t i = 0; leaf && uniform && i < ARRAY_LENGTH(leaf->words); i++)
		atomic_init(&leaf->words[i], CHANGE_ZEROS * IN_EVERY_CHUNK);
	return leaf;
}

/* Gives the branch or the leaf. If another thread has changed the entry, it has split it too. */
static void *split(void *_Atomic *entry, unsigned shift)
{
	void *seen = *entry, *made;

	if (!is_uniform(seen))
		return seen;
	made = make_like(seen, shift);
	if (!made || atomic_compare_exchange_strong(entry, &seen, made))
		return made;
	free(made);
	return seen;
}

bool changes_give_places(struct changes *changes, uint64_t chunk, uint64_t count)
{
	for (uint64_t at = chunk; at < chunk + count; at = round_up(at + 1, CHANGES_LEAF_CHUNKS)) {
		unsigned shift = changes->root_shift;
		void *entry = split(&changes->root, shift);
		struct leaf *leaf;
		uint64_t none = 0;

		while (entry && shift > LEAF_SHIFT) {
			shift -= BRANCH_SHIFT;
			entry = split(
				&((struct branch *)entry)->entries[(at >> shift) % BRANCH_ENTRIES],
				shift);
		}
		leaf = entry;
		if (!leaf)
			return false;
		/* The slot of whoever loses the race stays a hole. */
		if (!leaf->slot)
			atomic_compare_exchange_strong(&leaf->slot, &none, ++changes->slots);
	}
	return true;
}

static void mark_leaf(struct leaf *leaf, uint64_t start, uint64_t end, enum change change)
{
	for (uint64_t at = start, next; at < end; at = next) {
		_Atomic uint64_t *word = &leaf->words[at % CHANGES_LEAF_CHUNKS / WORD_CHUNKS];
		uint64_t mask;

		next = min_u64(end, round_up(at + 1, WORD_CHUNKS));
		mask = (UINT64_MAX >> 2 * (WORD_CHUNKS - (next - at))) << 2 * (at % WORD_CHUNKS);
		/* Other threads change only the other bits. */
		atomic_fetch_xor(word, (*word ^ change * IN_EVERY_CHUNK) & mask);
	}
}

/* The range lies inside the entry. */
static bool mark(void *_Atomic *entry, unsigned shift, uint64_t start, uint64_t end,
		 enum change change)
{
	void *seen = *entry;

	if (change == CHANGE_ZEROS && seen == ALL_ZEROS)
		return true;
	if (change == CHANGE_ZEROS && !seen && (end - start) >> shift) {
		*entry = ALL_ZEROS;
		return true;
	}
	seen = split(entry, shift);
	if (!seen)
		return false;
	if (shift == LEAF_SHIFT) {
		mark_leaf(seen, start, end, change);
		return true;
	}
	shift -= BRANCH_SHIFT;
	for (uint64_t at = start, next; at < end; at = next) {
		next = min_u64(end, ((at >> shift) + 1) << shift);
		if (!mark(&((struct branch *)seen)->entries[(at >> shift) % BRANCH_ENTRIES], shift,
			  at, next, change))
			return false;
	}
	return true;
}

bool changes_mark(struct changes *changes, uint64_t chunk, uint64_t count, enum change change)
{
	return mark(&changes->root, changes->root_shift, chunk, chunk + count, change);
}
