/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The io_uring poller. Looking for events makes no system call unless there are some.
 *
 * A watch is a one-shot poll, made again after each event, which makes it level-triggered. The
 * kernel knows it by slot and generation, not by address, so its owner can free it while the poll
 * is still in flight. Changes are only noted, and told to the kernel with the next submission.
 *
 * io_uring reports POLLRDHUP unasked, so the poll of a half-closed socket would end at once, again
 * and again. Such a socket is watched through a sieve: an epoll instance of its own.
 */
#include "work/poller.h"

#include <errno.h>
#include <liburing.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "util/macros.h"

#define SUBMISSION_ENTRIES 256
#define COMPLETION_ENTRIES 1024

/* user_data is a work_ring_op's address, or odd for a poll, or this if nobody wants the result. */
#define IGNORED 0

/* Slots are numbered from 1, so that 0 can mean none. */
struct poll_slot {
	struct work_watch *watch; /* NULL once forgotten. */
	uint32_t generation;	  /* Of the poll in flight; those before it are stale. */
	unsigned polled;	  /* The events of the poll in flight, or 0. */
	unsigned next;		  /* In the changed list or the free list. */
	int sieve_fd;
	bool has_sieve;
	bool changed;
};

struct uring_poller {
	struct work_poller base;
	struct io_uring ring;
	struct poll_slot *slots;
	unsigned slot_count;
	unsigned first_free;
	unsigned first_changed;
};

static struct uring_poller *from_base(struct work_poller *base)
{
	return CONTAINER_OF(base, struct uring_poller, base);
}

static uint64_t poll_data(const struct uring_poller *poller, unsigned index)
{
	return (uint64_t)poller->slots[index].generation << 32 | (uint64_t)index << 1 | 1;
}

static void mark_changed(struct uring_poller *poller, unsigned index)
{
	struct poll_slot *slot = &poller->slots[index];

	if (slot->changed)
		return;
	slot->changed = true;
	slot->next = poller->first_changed;
	poller->first_changed = index;
}

static void free_slot(struct uring_poller *poller, unsigned index)
{
	if (poller->slots[index].has_sieve)
		close(poller->slots[index].sieve_fd);
	poller->slots[index].has_sieve = false;
	poller->slots[index].next = poller->first_free;
	poller->first_free = index;
}

static int add_slots(struct uring_poller *poller)
{
	unsigned count = poller->slot_count ? 2 * poller->slot_count : 16;
	struct poll_slot *slots = reallocarray(poller->slots, count, sizeof(*slots));

	if (!slots)
		return -ENOMEM;
	poller->slots = slots;
	for (unsigned index = count - 1; index >= poller->slot_count && index > 0; index--) {
		slots[index] = (struct poll_slot){0};
		free_slot(poller, index);
	}
	poller->slot_count = count;
	return 0;
}

static int set_watch(struct work_poller *base, struct work_watch *watch, unsigned events)
{
	struct uring_poller *poller = from_base(base);

	if (!watch->slot) {
		if (!poller->first_free && add_slots(poller))
			return -ENOMEM;
		watch->slot = poller->first_free;
		poller->first_free = poller->slots[watch->slot].next;
	}
	poller->slots[watch->slot].watch = events ? watch : NULL;
	mark_changed(poller, watch->slot);
	if (!events)
		watch->slot = 0;
	return 0;
}

static bool make_room(struct uring_poller *poller, unsigned entries)
{
	if (io_uring_sq_space_left(&poller->ring) < entries)
		io_uring_submit(&poller->ring);
	return io_uring_sq_space_left(&poller->ring) >= entries;
}

static bool set_sieve(const struct poll_slot *slot, int change)
{
	struct epoll_event event = {.events = slot->watch->events};

	return epoll_ctl(slot->sieve_fd, change, slot->watch->fd, &event) == 0;
}

/* If it fails, the next needless event brings another try. */
static void add_sieve(struct poll_slot *slot)
{
	slot->sieve_fd = epoll_create1(EPOLL_CLOEXEC);
	slot->has_sieve = slot->sieve_fd >= 0 && set_sieve(slot, EPOLL_CTL_ADD);
	if (slot->sieve_fd >= 0 && !slot->has_sieve)
		close(slot->sieve_fd);
}

static int sifted_events(const struct poll_slot *slot)
{
	struct epoll_event event;

	return epoll_wait(slot->sieve_fd, &event, 1, 0) == 1 ? (int)event.events : 0;
}

/* Takes up to two entries. A poll for too many events is left alone: its result is filtered. */
static void update_poll(struct uring_poller *poller, unsigned index)
{
	struct poll_slot *slot = &poller->slots[index];
	struct io_uring_sqe *entry;

	if (slot->polled && (!slot->watch || (slot->watch->events & ~slot->polled))) {
		entry = io_uring_get_sqe(&poller->ring);
		io_uring_prep_poll_remove(entry, poll_data(poller, index));
		io_uring_sqe_set_data64(entry, IGNORED);
		slot->generation++;
		slot->polled = 0;
	}
	if (!slot->watch) {
		free_slot(poller, index);
	} else if (!slot->polled) {
		slot->polled = slot->watch->events;
		entry = io_uring_get_sqe(&poller->ring);
		if (slot->has_sieve && set_sieve(slot, EPOLL_CTL_MOD))
			io_uring_prep_poll_add(entry, slot->sieve_fd, POLLIN);
		else
			io_uring_prep_poll_add(entry, slot->watch->fd, slot->polled);
		io_uring_sqe_set_data64(entry, poll_data(poller, index));
	}
}

static void update_polls(struct uring_poller *poller)
{
	while (poller->first_changed && make_room(poller, 2)) {
		unsigned index = poller->first_changed;

		poller->first_changed = poller->slots[index].next;
		poller->slots[index].changed = false;
		update_poll(poller, index);
	}
}

/* Entries that the kernel has no memory for stay in the ring, and go with the next call. */
static void submit(struct work_poller *base)
{
	struct uring_poller *poller = from_base(base);

	if (io_uring_sq_ready(&poller->ring))
		io_uring_submit(&poller->ring);
}

static bool kernel_holds_completions(const struct io_uring *ring)
{
	return IO_URING_READ_ONCE(*ring->sq.kflags) & (IORING_SQ_TASKRUN | IORING_SQ_CQ_OVERFLOW);
}

static bool wait_for_events(struct work_poller *base, uint64_t timeout_ns)
{
	struct uring_poller *poller = from_base(base);
	struct io_uring *ring = &poller->ring;

	update_polls(poller);
	if (timeout_ns == 0 || poller->first_changed) {
		if (io_uring_sq_ready(ring) || kernel_holds_completions(ring))
			io_uring_submit_and_get_events(ring);
	} else if (timeout_ns == WORK_FOREVER) {
		io_uring_submit_and_wait(ring, 1);
	} else {
		struct __kernel_timespec timeout = {.tv_sec = (int64_t)(timeout_ns / NS_PER_S),
						    .tv_nsec = (int64_t)(timeout_ns % NS_PER_S)};
		struct io_uring_cqe *first;

		io_uring_submit_and_wait_timeout(ring, &first, 1, &timeout, NULL);
	}
	return io_uring_cq_ready(ring) > 0;
}

static void poll_completed(struct uring_poller *poller, uint64_t data, int result)
{
	unsigned index = (uint32_t)data >> 1;
	struct poll_slot *slot = &poller->slots[index];
	struct work_watch *watch = slot->watch;

	if (data != poll_data(poller, index))
		return;
	slot->polled = 0;
	mark_changed(poller, index);
	if (!watch)
		return;
	if (slot->has_sieve && result >= 0)
		result = sifted_events(slot);
	unsigned events =
		result < 0 ? POLLERR : (unsigned)result & (watch->events | POLLERR | POLLHUP);
	if (events)
		watch->ready(watch, events);
	else if (!slot->has_sieve && (result & POLLRDHUP))
		add_sieve(slot);
}

static void dispatch(struct work_poller *base)
{
	struct uring_poller *poller = from_base(base);
	struct io_uring_cqe *completion;

	for (unsigned left = io_uring_cq_ready(&poller->ring);
	     left > 0 && io_uring_peek_cqe(&poller->ring, &completion) == 0; left--) {
		uint64_t data = io_uring_cqe_get_data64(completion);
		struct work_ring_op *op = io_uring_cqe_get_data(completion);
		int result = completion->res;

		io_uring_cqe_seen(&poller->ring, completion);
		if (data & 1) {
			poll_completed(poller, data, result);
		} else if (data != IGNORED) {
			base->ring_ops--;
			op->completed(op, result);
		}
	}
}

static struct io_uring_sqe *ring_entry(struct work_poller *base, struct work_ring_op *op)
{
	struct uring_poller *poller = from_base(base);

	if (!make_room(poller, 1))
		return NULL;
	struct io_uring_sqe *entry = io_uring_get_sqe(&poller->ring);
	io_uring_sqe_set_data(entry, op);
	base->ring_ops++;
	return entry;
}

static void destroy(struct work_poller *base)
{
	struct uring_poller *poller = from_base(base);

	io_uring_queue_exit(&poller->ring);
	for (unsigned index = 1; index < poller->slot_count; index++)
		free_slot(poller, index);
	free(poller->slots);
	free(poller);
}

static int open_ring(struct io_uring *ring)
{
	/* Linux 6.1, 5.19 and 5.11. The newer modes finish I/O without interrupting the worker. */
	static const unsigned modes[] = {
		IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_TASKRUN_FLAG,
		IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG,
		0,
	};
	int error = -EINVAL;

	for (size_t i = 0; i < ARRAY_LENGTH(modes) && error == -EINVAL; i++) {
		struct io_uring_params parameters = {.flags = modes[i] | IORING_SETUP_CQSIZE,
						     .cq_entries = COMPLETION_ENTRIES};

		error = io_uring_queue_init_params(SUBMISSION_ENTRIES, ring, &parameters);
	}
	if (!error && !(ring->features & IORING_FEAT_EXT_ARG)) {
		io_uring_queue_exit(ring);
		return -ENOSYS;
	}
	return error;
}

int work_poller_create_uring(struct work_poller **created)
{
	static const struct work_poller_ops ops = {
		.wait = wait_for_events,
		.dispatch = dispatch,
		.watch = set_watch,
		.destroy = destroy,
		.ring_entry = ring_entry,
		.submit = submit,
	};
	struct uring_poller *poller = calloc(1, sizeof(*poller));

	if (!poller)
		return -ENOMEM;
	int error = open_ring(&poller->ring);
	if (error) {
		free(poller);
		return error;
	}
	poller->base.ops = &ops;
	*created = &poller->base;
	return 0;
}
