/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Requests wait whole, in a list for each client, and are cut as the policy calls for pieces. A
 * piece travels in a slot, of which there are as many as the policy can have in flight.
 *
 * While nobody waits, a request goes straight down. Otherwise pieces are started by the ends of
 * others, and by the dispatcher: a delayed work item that retries when the policy says, and that
 * each new request kicks, so that none waits for a timer that was set for someone else.
 *
 * The writes of a sender that has gone must not land over what others write afterwards. Mostly they
 * are hurried through. But if its client has limits and it can wait, it lingers: its requests keep
 * to the limits, and a change is cancelled if others have written there first.
 */
#include "export/fair/fair.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "work/task_list.h"

/* Of zeros that have to be written. A step is spread over the workers further down. */
#define ZERO_STEP_BYTES MIB
/* For each client. Each holds a connection, so the changes of any more are cancelled at once. */
#define LINGERERS_MAX 64

struct fair_client {
	struct device device;
	struct fair *fair;
	struct task_list waiting;      /* Owner: the mutex. Requests with pieces still to start. */
	LIST_HEAD(, sender) lingerers; /* Owner: the mutex. */
	unsigned lingerer_count;
};

/* A request's state. Owner: the mutex. */
struct fair_job {
	uint64_t next_bytes; /* Where its next piece starts. */
	unsigned in_flight;
	int status; /* The first error. */
	bool is_first;
	bool is_stepping; /* A ZERO for which the device has no quick way. */
	bool is_cut;
};

struct fair_slot {
	struct work_task link;
	struct fair_piece piece;
	uint64_t started_ns;
	struct request request; /* Last: the device's part of it follows. */
};

struct fair {
	/* Constant. */
	struct device *lower;
	struct lamina_scheduler *scheduler;
	struct lamina_queue *queue;
	uint64_t piece_bytes;
	struct fair_account *accounts;
	char *slots;
	struct lamina_delayed_work dispatcher;

	pthread_mutex_t mutex; /* Guards the rest. Never held across a call to a device. */
	struct fair_policy policy;
	struct work_task *free_slots; /* A stack, so that the warmest is used again. */
	uint64_t retry_ns;	      /* The dispatcher runs by then. FAIR_NEVER if it need not. */
	unsigned waiting_count;
	unsigned lingerer_count;
	struct fair_counts counts;
	struct fair_client clients[];
};

/* What was decided under the mutex, to be done once it is released. */
struct fair_batch {
	struct task_list slots;
	uint64_t retry_in_ns; /* 0: no need. */
};

static struct fair_client *client_of(const struct request *request)
{
	return CONTAINER_OF(request->device, struct fair_client, device);
}

static struct fair_account *account_of(const struct fair_client *client)
{
	return &client->fair->accounts[client - client->fair->clients];
}

static struct fair_piece next_piece(const struct fair *fair, struct request *request)
{
	const struct fair_job *job = request_state(request);
	struct fair_piece piece = {
		.op = request->op,
		.length_bytes = request_end(request) - job->next_bytes,
		.moves_data = request->op == REQUEST_READ || request->op == REQUEST_WRITE ||
			      job->is_stepping,
		.is_first = job->is_first,
	};
	uint64_t most_bytes = job->is_stepping ? ZERO_STEP_BYTES : fair->piece_bytes;

	if (piece.moves_data && request->length_bytes > most_bytes)
		piece.length_bytes =
			min_u64(piece.length_bytes, most_bytes - job->next_bytes % most_bytes);
	return piece;
}

static bool is_overtaken(const struct request *request, uint64_t from_bytes)
{
	const struct sender *sender = request->sender;

	return sender && request_modifies(request) && from_bytes < sender->changed_end_bytes &&
	       sender->changed_start_bytes < request_end(request);
}

/* Cancels the rest of the client's first request, if it has been overtaken. */
static bool cancel_first(struct fair_client *client)
{
	struct request *request = CONTAINER_OF(client->waiting.first, struct request, task);
	struct fair_job *job = request_state(request);

	if (!is_overtaken(request, job->next_bytes))
		return false;
	task_list_pop(&client->waiting);
	client->fair->waiting_count--;
	job->next_bytes = request_end(request);
	job->status = -ECANCELED;
	if (!job->in_flight)
		request_complete(request, job->status);
	return true;
}

static void offer_next(struct fair_client *client, uint64_t now_ns)
{
	struct fair_piece piece;

	while (client->waiting.first && cancel_first(client))
		fair_policy_withdraw(account_of(client));
	if (!client->waiting.first || account_of(client)->is_waiting)
		return;
	piece = next_piece(client->fair, CONTAINER_OF(client->waiting.first, struct request, task));
	fair_policy_offer(&client->fair->policy, account_of(client), &piece, now_ns);
}

static void enqueue(struct request *request, uint64_t now_ns)
{
	struct fair_client *client = client_of(request);

	request_waits(request);
	task_list_append(&client->waiting, &request->task);
	client->fair->waiting_count++;
	offer_next(client, now_ns);
}

static void piece_done(struct request *lower);

static unsigned flags_of_piece(const struct request *request, const struct fair_job *job)
{
	unsigned flags = request->flags;

	/* One flush at the end is cheaper than forcing out each piece. */
	if (job->is_cut)
		return (flags & ~(unsigned)REQUEST_FUA) | REQUEST_MOVABLE;
	/* Quick zeroing is tried first: it moves no data, and should not be charged for any. */
	if (request->op == REQUEST_ZERO && !job->is_stepping)
		return flags | REQUEST_FAST;
	return flags;
}

static struct fair_slot *cut_piece(struct fair_client *client, uint64_t now_ns)
{
	struct fair *fair = client->fair;
	struct request *request = CONTAINER_OF(client->waiting.first, struct request, task);
	struct fair_job *job = request_state(request);
	struct fair_slot *slot = CONTAINER_OF(fair->free_slots, struct fair_slot, link);

	assert(fair->free_slots);
	fair->free_slots = slot->link.next;
	slot->piece = account_of(client)->next;
	slot->started_ns = now_ns;
	job->is_cut = slot->piece.length_bytes < request->length_bytes;
	slot->request = (struct request){
		.op = request->op,
		.flags = flags_of_piece(request, job),
		.offset_bytes = job->next_bytes,
		.length_bytes = slot->piece.length_bytes,
		.done = piece_done,
		.owner = request,
	};
	if (request->op == REQUEST_READ || request->op == REQUEST_WRITE)
		slot->request.data =
			(char *)request->data + (job->next_bytes - request->offset_bytes);
	if (job->next_bytes == request->offset_bytes) {
		request_resumes(request);
		slot->request.stopwatch = request->stopwatch;
	}
	job->next_bytes += slot->piece.length_bytes;
	job->in_flight++;
	job->is_first = false;
	if (job->next_bytes == request_end(request)) {
		task_list_pop(&client->waiting);
		fair->waiting_count--;
	}
	offer_next(client, now_ns);
	return slot;
}

static struct fair_batch plan(struct fair *fair, uint64_t now_ns)
{
	struct fair_batch batch = {0};
	uint64_t retry_ns = FAIR_NEVER;

	while (fair->waiting_count) {
		struct fair_account *account = fair_policy_start(&fair->policy, now_ns, &retry_ns);

		if (!account)
			break;
		task_list_append(
			&batch.slots,
			&cut_piece(&fair->clients[account - fair->accounts], now_ns)->link);
	}
	if (fair->waiting_count && retry_ns < fair->retry_ns) {
		fair->retry_ns = retry_ns;
		fair->counts.retries++;
		batch.retry_in_ns = retry_ns - now_ns;
	}
	return batch;
}

static void carry_out(struct fair *fair, struct fair_batch batch, unsigned flags)
{
	if (batch.retry_in_ns)
		lamina_work_queue_within(fair->queue, &fair->dispatcher, batch.retry_in_ns);
	while (batch.slots.first) {
		struct fair_slot *slot =
			CONTAINER_OF(task_list_pop(&batch.slots), struct fair_slot, link);

		slot->request.flags |= flags;
		device_submit_timed(fair->lower, &slot->request, slot->request.stopwatch);
	}
}

/* Returns the time, which is read under the mutex so that the policy never sees it go back. */
static uint64_t lock(struct fair *fair)
{
	pthread_mutex_lock(&fair->mutex);
	return work_now_ns(fair->scheduler);
}

static void dispatch(struct lamina_work *work)
{
	struct fair *fair = CONTAINER_OF(work, struct fair, dispatcher.work);
	uint64_t now_ns = lock(fair);
	struct fair_batch batch;

	fair->retry_ns = FAIR_NEVER;
	fair->counts.runs++;
	batch = plan(fair, now_ns);
	pthread_mutex_unlock(&fair->mutex);
	carry_out(fair, batch, REQUEST_MOVABLE);
}

static void finish(struct fair *fair, struct request *request)
{
	const struct fair_job *job = request_state(request);
	struct request *flush;

	if (job->status || !job->is_cut || !(request->flags & REQUEST_FUA) ||
	    !request_modifies(request)) {
		request_complete(request, job->status);
		return;
	}
	flush = request_lower(request);
	*flush = (struct request){.op = REQUEST_FLUSH, .done = request_pass_up, .owner = request};
	device_submit_timed(fair->lower, flush, request->stopwatch);
}

/* Returns whether that was the request's last piece. */
static bool note_result(struct request *request, const struct request *lower, uint64_t now_ns)
{
	struct fair_job *job = request_state(request);

	job->in_flight--;
	if (lower->status == -EOPNOTSUPP && (lower->flags & ~request->flags & REQUEST_FAST)) {
		*job = (struct fair_job){.next_bytes = request->offset_bytes, .is_stepping = true};
		enqueue(request, now_ns);
		return false;
	}
	if (!job->status)
		job->status = lower->status;
	if (request->op == REQUEST_EXTENT)
		request->extent = lower->extent;
	return !job->in_flight && job->next_bytes == request_end(request);
}

static void piece_done(struct request *lower)
{
	struct fair_slot *slot = CONTAINER_OF(lower, struct fair_slot, request);
	struct request *request = lower->owner;
	struct fair_client *client = client_of(request);
	struct fair *fair = client->fair;
	uint64_t now_ns = lock(fair);
	struct fair_batch batch;
	bool is_last;

	fair_policy_end(&fair->policy, account_of(client), &slot->piece,
			lower->status ? 0 : now_ns - slot->started_ns, now_ns);
	is_last = note_result(request, lower, now_ns);
	slot->link.next = fair->free_slots;
	fair->free_slots = &slot->link;
	batch = plan(fair, now_ns);
	pthread_mutex_unlock(&fair->mutex);

	if (is_last)
		finish(fair, request);
	carry_out(fair, batch, REQUEST_MOVABLE);
}

/* A change has arrived, which every lingerer has to keep out of. */
static void overtake_lingerers(struct fair *fair, const struct request *request, uint64_t now_ns)
{
	for (struct fair_client *client = fair->clients;
	     client < fair->clients + fair->policy.count; client++) {
		for (struct sender *sender = LIST_FIRST(&client->lingerers); sender;
		     sender = LIST_NEXT(sender, link)) {
			if (!sender->changed_end_bytes ||
			    request->offset_bytes < sender->changed_start_bytes)
				sender->changed_start_bytes = request->offset_bytes;
			sender->changed_end_bytes =
				max_u64(sender->changed_end_bytes, request_end(request));
		}
		offer_next(client, now_ns);
	}
}

static void client_submit(struct device *device, struct request *request)
{
	struct fair *fair = CONTAINER_OF(device, struct fair_client, device)->fair;
	struct fair_job *job = request_state(request);
	struct fair_batch batch = {0};
	uint64_t now_ns;
	bool kicks;

	/* It covers what has completed, and nothing that is queued here has. */
	if (request->op == REQUEST_FLUSH) {
		device_forward(fair->lower, request);
		return;
	}
	*job = (struct fair_job){.next_bytes = request->offset_bytes, .is_first = true};
	now_ns = lock(fair);
	if (is_overtaken(request, request->offset_bytes)) {
		pthread_mutex_unlock(&fair->mutex);
		request_complete(request, -ECANCELED);
		return;
	}
	kicks = fair->waiting_count > 0;
	/* A sender's drains flag changes only on this worker, which is its own. */
	if (fair->lingerer_count && request_modifies(request) &&
	    !(request->sender && request->sender->drains))
		overtake_lingerers(fair, request, now_ns);
	enqueue(request, now_ns);
	if (kicks)
		fair->counts.kicks++;
	else
		batch = plan(fair, now_ns);
	pthread_mutex_unlock(&fair->mutex);

	if (kicks)
		lamina_work_queue(fair->queue, &fair->dispatcher.work);
	carry_out(fair, batch, 0);
}

/* They go with the layer. */
static int client_close(struct device *device, struct error *error)
{
	return 0;
}

static const struct device_ops client_ops = {.submit = client_submit, .close = client_close};

static bool create_slots(struct fair *fair, unsigned count)
{
	size_t slot_bytes = round_up(
		offsetof(struct fair_slot, request) + fair->lower->request_bytes, CACHE_LINE_BYTES);

	fair->slots = aligned_alloc(CACHE_LINE_BYTES, count * slot_bytes);
	for (unsigned i = 0; fair->slots && i < count; i++) {
		struct fair_slot *slot = (struct fair_slot *)(void *)(fair->slots + i * slot_bytes);

		slot->link.next = fair->free_slots;
		fair->free_slots = &slot->link;
	}
	return fair->slots;
}

static void free_fair(struct fair *fair)
{
	free(fair->slots);
	free(fair->accounts);
	free(fair);
}

struct fair *fair_open(struct device *lower, const struct fair_terms *terms, unsigned count,
		       struct error *error)
{
	const struct lamina_queue_options options = {.flags = LAMINA_QUEUE_HIGH_PRIORITY,
						     .max_active = 1};
	struct fair *fair = calloc(1, sizeof(*fair) + count * sizeof(fair->clients[0]));
	int status = -ENOMEM;

	if (!fair) {
		error_no_memory(error);
		return NULL;
	}
	fair->lower = lower;
	fair->scheduler = lower->engine->scheduler;
	fair->piece_bytes = max_u64(device_piece_bytes(lower), lower->natural_block_bytes);
	fair->retry_ns = FAIR_NEVER;
	fair->accounts = calloc(count, sizeof(*fair->accounts));
	if (fair->accounts && create_slots(fair, FAIR_DEPTH_MAX + count))
		status = lamina_queue_create(fair->scheduler, &options, &fair->queue);
	if (status) {
		error_format_errno(error, errno_of_start(status), "cannot start sharing %s",
				   lower->name);
		free_fair(fair);
		return NULL;
	}
	for (unsigned i = 0; i < count; i++) {
		device_init_on(&fair->clients[i].device, &client_ops, lower,
			       sizeof(struct fair_job));
		fair->clients[i].fair = fair;
		fair->accounts[i].terms = terms[i];
	}
	fair_policy_init(&fair->policy, fair->accounts, count);
	pthread_mutex_init(&fair->mutex, NULL);
	lamina_work_init(&fair->dispatcher.work, dispatch);
	return fair;
}

struct device *fair_device(struct fair *fair, unsigned index)
{
	return &fair->clients[index].device;
}

void fair_lift(struct fair *fair)
{
	pthread_mutex_lock(&fair->mutex);
	fair->policy.is_lifted = true;
	pthread_mutex_unlock(&fair->mutex);
	lamina_work_queue(fair->queue, &fair->dispatcher.work);
}

static void cancel_all_of(struct fair_client *client, struct sender *sender, uint64_t now_ns)
{
	struct task_list kept = {0};

	sender->changed_start_bytes = 0;
	sender->changed_end_bytes = UINT64_MAX;
	fair_policy_withdraw(account_of(client));
	while (client->waiting.first)
		if (!cancel_first(client))
			task_list_append(&kept, task_list_pop(&client->waiting));
	client->waiting = kept;
	offer_next(client, now_ns);
}

static void linger(struct fair_client *client, struct sender *sender, uint64_t now_ns)
{
	if (!sender->drains) {
		LIST_REMOVE(sender, link);
		client->fair->lingerer_count--;
		client->lingerer_count--;
		return;
	}
	LIST_INSERT_HEAD(&client->lingerers, sender, link);
	client->fair->lingerer_count++;
	if (++client->lingerer_count > LINGERERS_MAX)
		cancel_all_of(client, sender, now_ns);
}

void fair_drain(struct device *device, struct sender *sender)
{
	struct fair_client *client = CONTAINER_OF(device, struct fair_client, device);
	struct fair_account *account = account_of(client);
	struct fair *fair = client->fair;
	uint64_t now_ns = lock(fair);

	if (sender->can_wait && (account->terms.iops || account->terms.bytes_per_s)) {
		linger(client, sender, now_ns);
	} else {
		assert(sender->drains || account->drains);
		account->drains = sender->drains ? account->drains + 1 : account->drains - 1;
	}
	pthread_mutex_unlock(&fair->mutex);
	lamina_work_queue(fair->queue, &fair->dispatcher.work);
}

uint64_t fair_repaid_ns(struct device *device)
{
	struct fair_client *client = CONTAINER_OF(device, struct fair_client, device);
	uint64_t repaid_ns;

	pthread_mutex_lock(&client->fair->mutex);
	repaid_ns = account_of(client)->repaid_ns;
	pthread_mutex_unlock(&client->fair->mutex);
	return repaid_ns;
}

struct fair_counts fair_counts(struct fair *fair)
{
	struct fair_counts counts;

	pthread_mutex_lock(&fair->mutex);
	counts = fair->counts;
	pthread_mutex_unlock(&fair->mutex);
	return counts;
}

void fair_close(struct fair *fair)
{
	if (!fair)
		return;
	/* The worker that ended a piece may be on its way out still, and set a retry. */
	engine_await_workers(fair->lower->engine);
	lamina_work_cancel_and_wait(&fair->dispatcher.work);
	lamina_queue_destroy(fair->queue);
	pthread_mutex_destroy(&fair->mutex);
	free_fair(fair);
}
