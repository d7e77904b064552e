/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * One of the guest's queues, served by one worker.
 *
 * While it runs, that worker owns all of it. To change it, or the memory, the session's thread
 * halts it and waits until its requests are answered. So the data path has no lock.
 */
#pragma once

#include <semaphore.h>

#include "export/flow.h"
#include "export/vhost/chain.h"
#include "work/loop.h"

struct vhost_queue {
	/* Constant. */
	struct export_port port;
	struct vhost_memory *memory;
	int socket_fd; /* Shut down if the memory is lost, which ends the session. */
	unsigned index;
	unsigned worker;

	/* Set by the session while the queue is halted. A descriptor is -1 if there is none. */
	struct vhost_ring ring;
	int kick_fd, call_fd, error_fd;
	bool forces_writes;
	bool is_broken; /* It then takes no request. */

	struct work_task start, halt, service;
	sem_t halted;
	struct work_watch kick;
	bool is_scheduled; /* The service task is queued. */
	bool is_halting;
	struct sender sender;	     /* It drains while it is halting, and has requests. */
	struct work_timer repayment; /* While it runs, no request is taken. */
	bool has_warned;

	unsigned commands; /* Taken, and not yet answered. */
	uint64_t charged_bytes;
	bool is_short_of_memory; /* Its share is full. For the statistics. */
	bool awaits_budget;
	struct flow flow;

	uint64_t idle_since_ns; /* 0 while it has requests. */
	bool polls;		/* The last pause was short. */
};

/* These are for the session's thread. NULL if out of memory. */
struct vhost_queue *vhost_queue_create(const struct export_port *port, struct vhost_memory *memory,
				       int socket_fd, unsigned index, unsigned worker);
void vhost_queue_destroy(struct vhost_queue *queue);

/* The ring is open. */
void vhost_queue_run(struct vhost_queue *queue);

/* It takes no more requests. Once the wait is over, the ring is closed. */
void vhost_queue_halt(struct vhost_queue *queue);
void vhost_queue_await_halt(struct vhost_queue *queue);

/* For the queue's owner. Tells the front end, and the first time also the user. */
void vhost_queue_break(struct vhost_queue *queue, const char *reason);

/* For command.c. The queue has an answer to publish, or room for a request. */
void vhost_queue_schedule(struct vhost_queue *queue);
