/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the opaque bytes of a work item hold. */
#pragma once

#include <assert.h>
#include <stdatomic.h>

#include <lamina/work.h>

#include "work/loop.h"

/* Whoever sets ITEM_PENDING owns the item until it has reached a branch or the delays. */
#define ITEM_PENDING 1U
#define ITEM_DELAYED 2U	 /* Changes only under the lock of the delays. */
#define ITEM_DISABLED 4U /* The unit of a count, in all the higher bits. */

struct __attribute__((may_alias)) work_item {
	/* Owner: the branch's lock, once pushed. */
	struct work_item *next;
	struct work_item *previous;
	uint64_t epoch; /* The queue's, when it was queued. */
	uint8_t list;	/* Which of the branch's lists holds it, plus 1; or 0. */
	uint8_t rank;	/* Its priority, when it was queued. */

	_Atomic uint8_t priority; /* Relaxed. */
	atomic_uint state;
	_Atomic(struct work_branch *)
		branch;		   /* Set just after ITEM_PENDING, and cleared just before. */
	_Atomic uint64_t last_run; /* Stored before ITEM_PENDING is cleared. */
	void (*function)(struct lamina_work *work);
};

/* Owner of the last two: the lock of the delays. Meaningful only with ITEM_DELAYED. */
struct __attribute__((may_alias)) work_delayed_item {
	struct work_item item;
	struct work_timer timer;
	uint64_t promised_ns;
};

static_assert(sizeof(struct work_item) <= sizeof(struct lamina_work), "the public size is fixed");
static_assert(sizeof(struct work_delayed_item) <= sizeof(struct lamina_delayed_work),
	      "the public size is fixed");

/* Ends the pending state. Afterwards the item may be queued again, or freed, at any moment. */
static inline void work_item_let_go(struct work_item *item)
{
	atomic_store_explicit(&item->branch, NULL, memory_order_relaxed);
	atomic_fetch_and(&item->state, ~(ITEM_PENDING | ITEM_DELAYED));
}

/*
 * Sets those bits unless the item is pending or disabled, and returns the state from before. It
 * always writes, so that the run sees the caller's stores even if it was pending already.
 */
static inline unsigned work_item_claim(struct work_item *item, unsigned bits)
{
	unsigned state = 0;

	while (!atomic_compare_exchange_weak(&item->state, &state, state ? state : bits))
		continue;
	return state;
}
