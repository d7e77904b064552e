/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The order in which large commands get memory.
 *
 * Whether a client will take its reply, or send its payload, shows only after it has been given the
 * memory, and takes seconds. In a budget's own queue, which is in order of arrival, a newcomer
 * would wait those seconds for every stalled client ahead of it. So large commands pass this gate
 * first, and it lets through no more than seven eighths of the budget: small ones have the rest.
 *
 * Turns go to the oldest and the newest waiter alternately, so a newcomer waits for two turns, and
 * nobody for ever. Meanwhile others may overtake, into room that the next in turn will not need.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "export/port.h"

/* A command's way through the gate. */
struct nbd_pass {
	uint64_t bytes; /* Set by the owner. */
	bool overtook;
};

struct nbd_gate_wait {
	struct work_task task; /* Its function is set by the owner. */
	struct nbd_pass *pass;
	unsigned worker;
	TAILQ_ENTRY(nbd_gate_wait) link;
};

struct nbd_gate {
	struct lamina_scheduler *scheduler;
	uint64_t limit_bytes;
	uint64_t small_bytes; /* A command of up to this much does not use the gate. */

	/*
	 * A waiter raises the count and then reads the bytes; a leaver lowers the bytes and then
	 * reads the count. So one sees the other, and while nobody waits the mutex is not taken.
	 */
	_Atomic uint64_t passed_bytes;
	atomic_uint waiter_count;
	_Atomic uint64_t overtaken_bytes; /* The part of passed_bytes that went out of turn. */

	pthread_mutex_t mutex;				 /* Guards the rest. */
	TAILQ_HEAD(nbd_gate_waits, nbd_gate_wait) waits; /* Oldest first. */
	bool is_turn_of_newest;
};

void nbd_gate_init(struct nbd_gate *gate, const struct export_port *port);
void nbd_gate_destroy(struct nbd_gate *gate);

/* Workers only. If false, the pass is granted later, and wait's task then runs on this worker. */
bool nbd_gate_enter(struct nbd_gate *gate, struct nbd_pass *pass, struct nbd_gate_wait *wait);

/* Workers only. */
void nbd_gate_leave(struct nbd_gate *gate, const struct nbd_pass *pass);

static inline bool nbd_gate_pressed(const struct nbd_gate *gate)
{
	return atomic_load(&gate->waiter_count);
}
