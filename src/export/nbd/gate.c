/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "export/nbd/gate.h"

#include "work/loop.h"

void nbd_gate_init(struct nbd_gate *gate, const struct export_port *port)
{
	*gate = (struct nbd_gate){
		.scheduler = port->device->engine->scheduler,
		.limit_bytes = port->budget_bytes / 8 * 7,
		.small_bytes = min_u64(2 * DEVICE_PIECE_BYTES, port->budget_bytes / 16),
	};
	pthread_mutex_init(&gate->mutex, NULL);
	TAILQ_INIT(&gate->waits);
}

void nbd_gate_destroy(struct nbd_gate *gate)
{
	pthread_mutex_destroy(&gate->mutex);
}

static bool take_room(struct nbd_gate *gate, const struct nbd_pass *pass)
{
	uint64_t bytes = atomic_load(&gate->passed_bytes);

	while (bytes + pass->bytes <= gate->limit_bytes)
		if (atomic_compare_exchange_weak(&gate->passed_bytes, &bytes, bytes + pass->bytes))
			return true;
	return false;
}

static struct nbd_gate_wait *next_in_turn(struct nbd_gate *gate)
{
	return gate->is_turn_of_newest ? TAILQ_LAST(&gate->waits, nbd_gate_waits)
				       : TAILQ_FIRST(&gate->waits);
}

/* The next in turn will still fit once those who had their turns have left. */
static bool overtake(struct nbd_gate *gate, struct nbd_pass *pass, const struct nbd_pass *next)
{
	if (atomic_load(&gate->overtaken_bytes) + pass->bytes + next->bytes > gate->limit_bytes ||
	    !take_room(gate, pass))
		return false;
	pass->overtook = true;
	atomic_fetch_add(&gate->overtaken_bytes, pass->bytes);
	return true;
}

static void wake(struct nbd_gate *gate, struct nbd_gate_wait *wait)
{
	TAILQ_REMOVE(&gate->waits, wait, link);
	atomic_fetch_sub(&gate->waiter_count, 1);
	work_post(gate->scheduler, wait->worker, &wait->task);
}

static void let_through(struct nbd_gate *gate)
{
	struct nbd_gate_wait *next;

	while ((next = next_in_turn(gate)) && take_room(gate, next->pass)) {
		wake(gate, next);
		gate->is_turn_of_newest = !gate->is_turn_of_newest;
	}
	if (!next)
		return;
	for (struct nbd_gate_wait *wait = TAILQ_LAST(&gate->waits, nbd_gate_waits), *older; wait;
	     wait = older) {
		older = TAILQ_PREV(wait, nbd_gate_waits, link);
		if (wait != next && overtake(gate, wait->pass, next->pass))
			wake(gate, wait);
	}
}

bool nbd_gate_enter(struct nbd_gate *gate, struct nbd_pass *pass, struct nbd_gate_wait *wait)
{
	const struct nbd_gate_wait *next;
	bool has_passed;

	pass->overtook = false;
	if (pass->bytes <= gate->small_bytes || (!nbd_gate_pressed(gate) && take_room(gate, pass)))
		return true;
	pthread_mutex_lock(&gate->mutex);
	next = next_in_turn(gate);
	has_passed = next && overtake(gate, pass, next->pass);
	if (!has_passed) {
		wait->pass = pass;
		wait->worker = work_self(gate->scheduler);
		TAILQ_INSERT_TAIL(&gate->waits, wait, link);
		atomic_fetch_add(&gate->waiter_count, 1);
		let_through(gate);
	}
	pthread_mutex_unlock(&gate->mutex);
	return has_passed;
}

void nbd_gate_leave(struct nbd_gate *gate, const struct nbd_pass *pass)
{
	if (pass->bytes <= gate->small_bytes)
		return;
	if (pass->overtook)
		atomic_fetch_sub(&gate->overtaken_bytes, pass->bytes);
	atomic_fetch_sub(&gate->passed_bytes, pass->bytes);
	if (!nbd_gate_pressed(gate))
		return;
	pthread_mutex_lock(&gate->mutex);
	let_through(gate);
	pthread_mutex_unlock(&gate->mutex);
}
