/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "block/range_lock.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "util/macros.h"
#include "work/task_list.h"

#define SLOTS 256U

/* A slot's state: the number of shared holders, and these. */
#define STATE_EXCLUSIVE (1U << 30)
/* Changes under the mutex. While it is set, only grant() admits. */
#define STATE_WAITERS (1U << 31)

struct range_slot {
	alignas(CACHE_LINE_BYTES) atomic_uint state;
	pthread_mutex_t mutex;
	struct task_list waiters; /* Owner: mutex. */
};

struct range_lock {
	struct lamina_scheduler *scheduler;
	unsigned region_shift;
	struct range_slot slots[SLOTS];
};

struct range_lock *range_lock_create(struct lamina_scheduler *scheduler, uint64_t region_bytes)
{
	struct range_lock *lock = aligned_alloc(alignof(struct range_lock), sizeof(*lock));

	if (!lock)
		return NULL;
	lock->scheduler = scheduler;
	lock->region_shift = (unsigned)__builtin_ctzll(region_bytes);
	for (unsigned i = 0; i < SLOTS; i++)
		lock->slots[i] = (struct range_slot){.mutex = PTHREAD_MUTEX_INITIALIZER};
	return lock;
}

void range_lock_destroy(struct range_lock *lock)
{
	free(lock);
}

/* A hold's slots in ascending order, even if its range wraps: that order rules out deadlock. */
static struct range_slot *slot_of(const struct range_hold *hold, unsigned index)
{
	unsigned end = hold->first_slot + hold->slots;
	unsigned wrapped = end > SLOTS ? end - SLOTS : 0;

	return &hold->lock->slots[index < wrapped ? index : hold->first_slot + index - wrapped];
}

static unsigned weight_of(const struct range_hold *hold)
{
	return hold->exclusive ? STATE_EXCLUSIVE : 1;
}

static bool fits(const struct range_hold *hold, unsigned state)
{
	return hold->exclusive ? state == 0 : state < STATE_EXCLUSIVE;
}

static bool try_slot(struct range_slot *slot, const struct range_hold *hold)
{
	unsigned state = atomic_load_explicit(&slot->state, memory_order_relaxed);

	while (fits(hold, state))
		if (atomic_compare_exchange_weak(&slot->state, &state, state + weight_of(hold)))
			return true;
	return false;
}

/* With the mutex held. */
static void grant(struct range_slot *slot)
{
	while (slot->waiters.first) {
		struct range_hold *hold =
			CONTAINER_OF(slot->waiters.first, struct range_hold, task);

		if (!fits(hold, atomic_load(&slot->state) & ~STATE_WAITERS))
			return;
		atomic_fetch_add(&slot->state, weight_of(hold));
		task_list_pop(&slot->waiters);
		hold->slots_held++;
		work_post(hold->lock->scheduler, hold->worker, &hold->task);
	}
	atomic_fetch_and(&slot->state, ~STATE_WAITERS);
}

static void wait_for_slot(struct range_slot *slot, struct range_hold *hold)
{
	hold->worker = work_self(hold->lock->scheduler);

	pthread_mutex_lock(&slot->mutex);
	task_list_append(&slot->waiters, &hold->task);
	atomic_fetch_or(&slot->state, STATE_WAITERS);
	grant(slot); /* The holder may have left before it could see the flag. */
	pthread_mutex_unlock(&slot->mutex);
}

static void take_slots(struct work_task *task)
{
	struct range_hold *hold = CONTAINER_OF(task, struct range_hold, task);

	for (; hold->slots_held < hold->slots; hold->slots_held++) {
		struct range_slot *slot = slot_of(hold, hold->slots_held);

		if (!try_slot(slot, hold)) {
			wait_for_slot(slot, hold);
			return;
		}
	}
	hold->granted(hold);
}

void range_lock_take(struct range_lock *lock, struct range_hold *hold, uint64_t offset_bytes,
		     uint64_t length_bytes)
{
	uint64_t first_region = offset_bytes >> lock->region_shift;
	uint64_t last_region = (offset_bytes + length_bytes - 1) >> lock->region_shift;

	hold->lock = lock;
	hold->first_slot = (unsigned)(first_region % SLOTS);
	hold->slots = (unsigned)min_u64(last_region - first_region + 1, SLOTS);
	hold->slots_held = 0;
	hold->task.run = take_slots;
	take_slots(&hold->task);
}

void range_lock_release(struct range_hold *hold)
{
	for (unsigned i = 0; i < hold->slots; i++) {
		struct range_slot *slot = slot_of(hold, i);

		if (atomic_fetch_sub(&slot->state, weight_of(hold)) & STATE_WAITERS) {
			pthread_mutex_lock(&slot->mutex);
			grant(slot);
			pthread_mutex_unlock(&slot->mutex);
		}
	}
}
