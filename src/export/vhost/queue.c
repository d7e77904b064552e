/* SPDX-License-Identifier: GPL-2.0-or-later */
/* All happens in one task at the end of a batch: it publishes answers, and takes more requests. */
#include "export/vhost/queue.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "export/vhost/command.h"
#include "work/counts.h"

#define COMMANDS_MAX 512
/* Answering part of a deep queue early lets the guest refill it while the rest is served. */
#define BATCH_MAX 8
/* A kick costs the guest an exit, so a queue with pauses shorter than this watches its ring. */
#define POLL_NS (50 * NS_PER_US)

static void signal_fd(int fd)
{
	if (fd >= 0)
		eventfd_write(fd, 1);
}

void vhost_queue_break(struct vhost_queue *queue, const char *reason)
{
	if (!queue->has_warned && !vhost_memory_is_lost(queue->memory))
		engine_warn(queue->port.device->engine,
			    "vhost-user queue %u is stopped until the guest resets it: %s",
			    queue->index, reason);
	queue->has_warned = queue->is_broken = true;
	signal_fd(queue->error_fd);
}

void vhost_queue_schedule(struct vhost_queue *queue)
{
	if (!queue->is_scheduled)
		work_at_batch_end(&queue->service);
	queue->is_scheduled = true;
}

static bool has_room(const struct vhost_queue *queue)
{
	return !queue->is_broken && !queue->awaits_budget && queue->commands < COMMANDS_MAX &&
	       !work_timer_running(&queue->repayment) &&
	       queue->charged_bytes < vhost_queue_share_bytes(queue);
}

/* A request with no place for an error is left in the ring: an answer could pass for success. */
static bool take_request(struct vhost_queue *queue)
{
	int head = vhost_ring_peek(&queue->ring);
	const char *fault = "its ring holds an index that is out of range";
	struct vhost_chain chain;

	if (head == VHOST_RING_EMPTY)
		return false;
	if (head != VHOST_RING_BROKEN)
		fault = vhost_chain_read(&chain, &queue->ring, queue->memory, (uint16_t)head);
	if (fault) {
		vhost_queue_break(queue, fault);
		return false;
	}
	vhost_ring_take(&queue->ring, (uint16_t)head);
	vhost_command_start(queue, (uint16_t)head, &chain);
	return true;
}

static uint64_t idle_ns(struct vhost_queue *queue)
{
	uint64_t now_ns = work_now_ns(queue->port.device->engine->scheduler);

	if (!queue->idle_since_ns)
		queue->idle_since_ns = now_ns;
	return now_ns - queue->idle_since_ns;
}

static void take_requests(struct vhost_queue *queue)
{
	unsigned taken = 0;

	while (taken < BATCH_MAX && has_room(queue) && take_request(queue))
		taken++;
	if (taken && queue->idle_since_ns) {
		queue->polls = idle_ns(queue) < POLL_NS;
		queue->idle_since_ns = 0;
	}
	if (!has_room(queue))
		return;
	if (!taken && !queue->commands && idle_ns(queue) < POLL_NS && queue->polls)
		sched_yield(); /* The guest may be waiting for this very CPU. */
	else if (!taken && vhost_ring_await_kick(&queue->ring))
		return;
	vhost_queue_schedule(queue);
}

static void service(struct work_task *task)
{
	struct vhost_queue *queue = CONTAINER_OF(task, struct vhost_queue, service);
	bool has_halted = queue->is_halting && !queue->commands;

	queue->is_scheduled = false;
	vhost_memory_enter(queue->memory);
	if (!vhost_memory_is_lost(queue->memory)) {
		if (vhost_ring_publish(&queue->ring))
			signal_fd(queue->call_fd);
		if (has_halted)
			vhost_ring_close(&queue->ring);
		else if (!queue->is_halting)
			take_requests(queue);
	}
	vhost_memory_leave();
	work_memory_wait_note(&queue->is_short_of_memory,
			      queue->charged_bytes >= vhost_queue_share_bytes(queue));
	/* Whatever the halt is for: until it is over, the session would not see a hang-up. */
	export_port_note_drain(&queue->port, &queue->sender, queue->is_halting && !has_halted);
	if (vhost_memory_is_lost(queue->memory))
		shutdown(queue->socket_fd, SHUT_RDWR);
	if (has_halted)
		sem_post(&queue->halted);
}

static void kicked(struct work_watch *watch, unsigned events)
{
	struct vhost_queue *queue = CONTAINER_OF(watch, struct vhost_queue, kick);
	eventfd_t count;

	if (read(watch->fd, &count, sizeof(count)) < 0 && errno != EAGAIN) {
		work_watch_set(watch, 0);
		vhost_queue_break(queue, "its kick descriptor cannot be read");
	}
	vhost_queue_schedule(queue);
}

static void repaid(struct work_timer *timer)
{
	vhost_queue_schedule(CONTAINER_OF(timer, struct vhost_queue, repayment));
}

/* A kick or an interrupt may have been lost with an earlier server, so it assumes both. */
static void start(struct work_task *task)
{
	struct vhost_queue *queue = CONTAINER_OF(task, struct vhost_queue, start);
	uint64_t repaid_ns = export_port_repaid_ns(&queue->port);

	if (repaid_ns)
		work_timer_start(&queue->repayment, repaid_ns);
	queue->is_halting = false;
	queue->kick.fd = queue->kick_fd;
	if (work_watch_set(&queue->kick, POLLIN))
		vhost_queue_break(queue, "its kick descriptor cannot be watched");
	signal_fd(queue->call_fd);
	vhost_queue_schedule(queue);
}

static void halt(struct work_task *task)
{
	struct vhost_queue *queue = CONTAINER_OF(task, struct vhost_queue, halt);

	queue->is_halting = true;
	work_timer_stop(&queue->repayment);
	work_watch_set(&queue->kick, 0);
	vhost_queue_schedule(queue);
}

void vhost_queue_run(struct vhost_queue *queue)
{
	work_post(queue->port.device->engine->scheduler, queue->worker, &queue->start);
}

void vhost_queue_halt(struct vhost_queue *queue)
{
	work_post(queue->port.device->engine->scheduler, queue->worker, &queue->halt);
}

void vhost_queue_await_halt(struct vhost_queue *queue)
{
	while (sem_wait(&queue->halted))
		continue;
}

struct vhost_queue *vhost_queue_create(const struct export_port *port, struct vhost_memory *memory,
				       int socket_fd, unsigned index, unsigned worker)
{
	struct vhost_queue *queue =
		aligned_alloc(CACHE_LINE_BYTES, round_up(sizeof(*queue), CACHE_LINE_BYTES));

	if (!queue)
		return NULL;
	*queue = (struct vhost_queue){
		.port = *port,
		.memory = memory,
		.socket_fd = socket_fd,
		.index = index,
		.worker = worker,
		.kick_fd = -1,
		.call_fd = -1,
		.error_fd = -1,
		.start.run = start,
		.halt.run = halt,
		.service.run = service,
		.kick.ready = kicked,
		.repayment.expired = repaid,
	};
	flow_init(&queue->flow, port);
	sem_init(&queue->halted, 0, 0);
	return queue;
}

void vhost_queue_destroy(struct vhost_queue *queue)
{
	const int fds[] = {queue->kick_fd, queue->call_fd, queue->error_fd};

	for (size_t i = 0; i < ARRAY_LENGTH(fds); i++) {
		if (fds[i] >= 0)
			close(fds[i]);
	}
	sem_destroy(&queue->halted);
	free(queue);
}
